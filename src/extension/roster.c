/* Numbering the members of a set. */
#include "extension/roster.h"

#include <stdlib.h>

#include "extension/plan.h"

static int compare_members(const void *left, const void *right)
{
	uint64_t a = ((const struct member *)left)->hash, b = ((const struct member *)right)->hash;

	return (a > b) - (a < b);
}

size_t roster_find(const struct roster *roster, const void *name, size_t size)
{
	struct member wanted = { .hash = hash_bytes(name, size) };
	const struct member *found =
		bsearch(&wanted, roster->members, roster->count, sizeof(wanted), compare_members);

	return found ? (size_t)(found - roster->members) : ROSTER_NONE;
}

/* Under the AV's lock. */
static int copy_members(struct roster *roster, const struct av_set *set)
{
	if (!set->count || set->count > PLAN_MEMBER_LIMIT)
		return -FI_EINVAL;
	roster->members = calloc(set->count, sizeof(*roster->members));
	roster->numbers = calloc(set->count, sizeof(*roster->numbers));
	if (!roster->members || !roster->numbers)
		return -FI_ENOMEM;
	for (size_t rank = 0; rank < set->count; rank++) {
		char name[ADDRESS_MAX];
		size_t size = av_table_get(&set->av->table, set->members[rank], name);
		uint64_t hash = hash_bytes(name, size);

		if (!size)
			return -FI_EINVAL;
		roster->members[rank] =
			(struct member){ hash, set->members[rank], (uint32_t)rank, false };
		roster->order = hash_word(roster->order + hash);
	}
	roster->count = set->count;
	return 0;
}

static int number_members(struct roster *roster)
{
	qsort(roster->members, roster->count, sizeof(*roster->members), compare_members);
	for (size_t number = 0; number < roster->count; number++) {
		const struct member *member = &roster->members[number];

		if (number && member->hash == member[-1].hash)
			return -FI_EINVAL;
		roster->numbers[member->rank] = (uint32_t)number;
		roster->digest = hash_word(roster->digest + member->hash);
	}
	return 0;
}

int roster_init(struct roster *roster, const struct av_set *set, const void *own_name, size_t size)
{
	int error;

	*roster = (struct roster){ 0 };
	lock_take(&set->av->lock);
	error = copy_members(roster, set);
	lock_release(&set->av->lock);
	if (!error)
		error = number_members(roster);
	if (error == -FI_EINVAL)
		return refuse(set->av->domain->provider, FI_LOG_EP_CTRL, error,
			      "a group needs 1 to %zu different addresses, all still in the AV\n",
			      PLAN_MEMBER_LIMIT);
	if (!error)
		roster->self = roster_find(roster, own_name, size);
	return error;
}

void roster_destroy(struct roster *roster)
{
	free(roster->members);
	free(roster->numbers);
}
