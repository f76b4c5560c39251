/*
 * The members of a group. A member's rank is its place in the AV set. Its number is its place in
 * the order of the addresses' hashes, on which members agree even when their sets are ordered
 * differently; so that mistake can be found and reported.
 */
#ifndef WEFT_EXTENSION_LINEUP_H
#define WEFT_EXTENSION_LINEUP_H

#include "object/av_set.h"

#define LINEUP_NONE SIZE_MAX

struct member {
	uint64_t hash;
	fi_addr_t address;
	uint32_t rank;
	bool alarmed;
};

struct lineup {
	struct member *members; /* by number */
	uint32_t *numbers;	/* by rank */
	size_t count;
	size_t self;	 /* a number, or LINEUP_NONE */
	uint64_t digest; /* of who they are */
	uint64_t order;	 /* and of their ranks too */
};

/* Copies the set. Logs a refusal. Either way, lineup_destroy() follows. */
int lineup_init(struct lineup *lineup, struct av_set *set, const void *own_name, size_t size);
void lineup_destroy(struct lineup *lineup);

/* The number of the member with this canonical address, or LINEUP_NONE. */
size_t lineup_find(const struct lineup *lineup, const void *name, size_t size);

#endif
