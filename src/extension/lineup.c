/* Numbering the members of a set. */
#include "extension/lineup.h"

#include <stdlib.h>

#include "extension/plan.h"

static int compare_members(const void *left, const void *right)
{
	uint64_t a = ((const struct member *)left)->hash, b = ((const struct member *)right)->hash;

	return (a > b) - (a < b);
}

size_t lineup_find(const struct lineup *lineup, const void *name, size_t size)
{
	struct member wanted = { .hash = hash_bytes(name, size) };
	const struct member *found =
		bsearch(&wanted, lineup->members, lineup->count, sizeof(wanted), compare_members);

	return found ? (size_t)(found - lineup->members) : LINEUP_NONE;
}

/* Under the AV's lock. */
static int copy_members(struct lineup *lineup, const struct av_set *set)
{
	if (!set->count || set->count > PLAN_MEMBER_LIMIT)
		return -FI_EINVAL;
	lineup->members = calloc(set->count, sizeof(*lineup->members));
	lineup->numbers = calloc(set->count, sizeof(*lineup->numbers));
	if (!lineup->members || !lineup->numbers)
		return -FI_ENOMEM;
	for (size_t rank = 0; rank < set->count; rank++) {
		char name[ADDRESS_MAX];
		size_t size = av_table_get(&set->av->table, set->members[rank], name);
		uint64_t hash = hash_bytes(name, size);

		if (!size)
			return -FI_EINVAL;
		lineup->members[rank] =
			(struct member){ hash, set->members[rank], (uint32_t)rank, false };
		lineup->order = hash_word(lineup->order + hash);
	}
	lineup->count = set->count;
	return 0;
}

static int number_members(struct lineup *lineup)
{
	qsort(lineup->members, lineup->count, sizeof(*lineup->members), compare_members);
	for (size_t number = 0; number < lineup->count; number++) {
		const struct member *member = &lineup->members[number];

		if (number && member->hash == member[-1].hash)
			return -FI_EINVAL;
		lineup->numbers[member->rank] = (uint32_t)number;
		lineup->digest = hash_word(lineup->digest + member->hash);
	}
	return 0;
}

int lineup_init(struct lineup *lineup, struct av_set *set, const void *own_name, size_t size)
{
	int error;

	*lineup = (struct lineup){ 0 };
	lock_take(&set->av->lock);
	av_set_close_gaps(set);
	error = copy_members(lineup, set);
	lock_release(&set->av->lock);
	if (!error)
		error = number_members(lineup);
	if (error == -FI_EINVAL)
		return refuse(set->av->domain->provider, FI_LOG_EP_CTRL, error,
			      "a group needs 1 to %zu different addresses, all still in the AV\n",
			      PLAN_MEMBER_LIMIT);
	if (!error)
		lineup->self = lineup_find(lineup, own_name, size);
	return error;
}

void lineup_destroy(struct lineup *lineup)
{
	free(lineup->members);
	free(lineup->numbers);
}
