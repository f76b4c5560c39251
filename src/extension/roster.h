/*
 * The members of a group. A member's rank is its place in the AV set. Its number is its place in
 * the order of the addresses' hashes, on which members agree even when their sets are ordered
 * differently; so that mistake can be found and reported.
 */
#ifndef WEFT_EXTENSION_ROSTER_H
#define WEFT_EXTENSION_ROSTER_H

#include "object/av_set.h"

#define ROSTER_NONE SIZE_MAX

struct member {
	uint64_t hash;
	fi_addr_t address;
	uint32_t rank;
	bool alarmed;
};

struct roster {
	struct member *members; /* by number */
	uint32_t *numbers;	/* by rank */
	size_t count;
	size_t self;	 /* a number, or ROSTER_NONE */
	uint64_t digest; /* of who they are */
	uint64_t order;	 /* and of their ranks too */
};

/* Copies the set. Logs a refusal. Either way, roster_destroy() follows. */
int roster_init(struct roster *roster, const struct av_set *set, const void *own_name, size_t size);
void roster_destroy(struct roster *roster);

/* The number of the member with this canonical address, or ROSTER_NONE. */
size_t roster_find(const struct roster *roster, const void *name, size_t size);

#endif
