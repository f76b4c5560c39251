/* Numbering the members of a set. */
#include "extension/rank_map.h"

#include <stdlib.h>

#include "extension/schedule.h"

static int compare_members(const void *left, const void *right)
{
	uint64_t a = ((const struct group_member *)left)->hash,
		 b = ((const struct group_member *)right)->hash;

	return (a > b) - (a < b);
}

size_t rank_map_find(const struct rank_map *rank_map, const void *name, size_t size)
{
	struct group_member wanted = { .hash = hash_bytes(name, size) };
	const struct group_member *found = bsearch(&wanted, rank_map->members, rank_map->count,
						   sizeof(wanted), compare_members);

	return found ? (size_t)(found - rank_map->members) : NO_MEMBER;
}

/* Under the AV's lock. */
static int copy_members(struct rank_map *rank_map, const struct av_set *set)
{
	if (!set->count || set->count > SCHEDULE_MEMBER_LIMIT)
		return -FI_EINVAL;
	rank_map->members = calloc(set->count, sizeof(*rank_map->members));
	rank_map->numbers = calloc(set->count, sizeof(*rank_map->numbers));
	if (!rank_map->members || !rank_map->numbers)
		return -FI_ENOMEM;
	for (size_t rank = 0; rank < set->count; rank++) {
		char name[ADDRESS_MAX];
		size_t size = av_table_get(&set->av->table, set->members[rank], name);
		uint64_t hash = hash_bytes(name, size);

		if (!size)
			return -FI_EINVAL;
		rank_map->members[rank] =
			(struct group_member){ hash, set->members[rank], (uint32_t)rank, false };
		rank_map->order = hash_word(rank_map->order + hash);
	}
	rank_map->count = set->count;
	return 0;
}

static int number_members(struct rank_map *rank_map)
{
	qsort(rank_map->members, rank_map->count, sizeof(*rank_map->members), compare_members);
	for (size_t number = 0; number < rank_map->count; number++) {
		const struct group_member *member = &rank_map->members[number];

		if (number && member->hash == member[-1].hash)
			return -FI_EINVAL;
		rank_map->numbers[member->rank] = (uint32_t)number;
		rank_map->digest = hash_word(rank_map->digest + member->hash);
	}
	return 0;
}

int rank_map_init(struct rank_map *rank_map, struct av_set *set, const void *own_name, size_t size)
{
	int error;

	*rank_map = (struct rank_map){ 0 };
	lock_take(&set->av->lock);
	av_set_close_gaps(set);
	error = copy_members(rank_map, set);
	lock_release(&set->av->lock);
	if (!error)
		error = number_members(rank_map);
	if (error == -FI_EINVAL)
		return refuse(set->av->domain->provider, FI_LOG_EP_CTRL, error,
			      "a group needs 1 to %zu different addresses, all still in the AV\n",
			      SCHEDULE_MEMBER_LIMIT);
	if (!error)
		rank_map->self = rank_map_find(rank_map, own_name, size);
	return error;
}

void rank_map_destroy(struct rank_map *rank_map)
{
	free(rank_map->members);
	free(rank_map->numbers);
}
