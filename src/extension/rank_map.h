/*
 * The members of a group. A member's rank is its place in the AV set. Its number is its place in
 * the order of the addresses' hashes, on which members agree even when their sets are ordered
 * differently, so that such a mistake can be detected.
 */
#ifndef WEFT_EXTENSION_RANK_MAP_H
#define WEFT_EXTENSION_RANK_MAP_H

#include "object/av_set.h"

#define NO_MEMBER SIZE_MAX

struct group_member {
	uint64_t hash;
	fi_addr_t address;
	uint32_t rank;
	bool failure_sent;
};

struct rank_map {
	struct group_member *members; /* by number */
	uint32_t *numbers;	      /* by rank */
	size_t count;
	size_t self;	 /* a number, or NO_MEMBER */
	uint64_t digest; /* a hash of the members' addresses */
	uint64_t order;	 /* a hash of the addresses in rank order */
};

/* Copies the set. Logs a refusal. Either way, rank map_destroy() follows. */
int rank_map_init(struct rank_map *rank_map, struct av_set *set, const void *own_name, size_t size);
void rank_map_destroy(struct rank_map *rank_map);

/* The number of the member with this canonical address, or NO_MEMBER. */
size_t rank_map_find(const struct rank_map *rank_map, const void *name, size_t size);

#endif
