/* The calls of an AV set. A call that fails leaves the set as it was. */
#include "object/av_set.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "object/unsupported.h"

/* Every set serves every collective, so these restrict nothing. */
#define USE_FLAGS                                                                                  \
	(FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET | FI_ALLREDUCE_SET |                  \
	 FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET | FI_REDUCE_SET | FI_SCATTER_SET |               \
	 FI_GATHER_SET)

#define invalid(av, ...) refuse((av)->domain->provider, FI_LOG_AV, -FI_EINVAL, __VA_ARGS__)

static struct av_set *set_of(const struct fid_av_set *fid)
{
	return container_of(fid, struct av_set, fid);
}

static bool has(const struct av_set *set, fi_addr_t address)
{
	return address / 8 < set->present_size && (set->present[address / 8] >> address % 8 & 1);
}

static bool is_in_av(struct av *av, fi_addr_t address)
{
	char ignored[ADDRESS_MAX];

	return av_table_get(&av->table, address, ignored);
}

/* Makes room for `more` members, and for that many bytes of bits. */
static int reserve(struct av_set *set, size_t more, size_t present_size)
{
	if (set->count + more > set->capacity) {
		size_t capacity = 2 * set->count + more;
		fi_addr_t *members = reallocarray(set->members, capacity, sizeof(*members));

		if (!members)
			return -FI_ENOMEM;
		set->members = members;
		set->capacity = capacity;
	}
	if (present_size > set->present_size) {
		size_t size = max_size(present_size, 2 * set->present_size);
		uint8_t *present = realloc(set->present, size);

		if (!present)
			return -FI_ENOMEM;
		memset(present + set->present_size, 0, size - set->present_size);
		set->present = present;
		set->present_size = size;
	}
	return 0;
}

static void mark(struct av_set *set, fi_addr_t address)
{
	set->present[address / 8] |= 1U << address % 8;
}

static int append(struct av_set *set, fi_addr_t address)
{
	if (reserve(set, 1, address / 8 + 1))
		return -FI_ENOMEM;
	set->members[set->count++] = address;
	mark(set, address);
	return 0;
}

static void unmark(struct av_set *set, fi_addr_t address)
{
	set->present[address / 8] &= ~(1U << address % 8);
}

/* Its place in `members` stays, as a gap, so that a removal need not move all the others. */
static void take_out(struct av_set *set, fi_addr_t address)
{
	unmark(set, address);
	set->gaps++;
}

/* A member that was removed and inserted again is listed twice, and its last place counts. */
void av_set_close_gaps(struct av_set *set)
{
	size_t first = set->count;

	if (!set->gaps)
		return;
	for (size_t i = set->count; i--;) {
		if (has(set, set->members[i])) {
			unmark(set, set->members[i]);
			set->members[--first] = set->members[i];
		}
	}
	set->count -= first;
	set->gaps = 0;
	for (size_t i = 0; i < set->count; i++) {
		set->members[i] = set->members[first + i];
		mark(set, set->members[i]);
	}
}

static int check_pair(const struct av_set *set, const struct fid_av_set *other)
{
	if (other && set_of(other)->av == set->av)
		return 0;
	return invalid(set->av, "only sets of one AV can be combined\n");
}

static int set_union(struct fid_av_set *fid, const struct fid_av_set *other_fid)
{
	struct av_set *set = set_of(fid);
	struct av_set *other;
	int error = check_pair(set, other_fid);

	if (error)
		return error;
	other = set_of(other_fid);
	lock_take(&set->av->lock);
	av_set_close_gaps(other);
	error = reserve(set, other->count, other->present_size);
	for (size_t i = 0; !error && i < other->count; i++) {
		if (!has(set, other->members[i]))
			error = append(set, other->members[i]);
	}
	lock_release(&set->av->lock);
	return error;
}

/* Keeps the members that the other set has, or those that it lacks. */
static int filter(struct av_set *set, const struct fid_av_set *other, bool shared)
{
	int error = check_pair(set, other);

	if (error)
		return error;
	lock_take(&set->av->lock);
	av_set_close_gaps(set);
	for (size_t i = 0; i < set->count; i++) {
		if (has(set_of(other), set->members[i]) != shared)
			take_out(set, set->members[i]);
	}
	lock_release(&set->av->lock);
	return 0;
}

static int set_intersect(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return filter(set_of(fid), other, true);
}

static int set_diff(struct fid_av_set *fid, const struct fid_av_set *other)
{
	return filter(set_of(fid), other, false);
}

static int set_insert(struct fid_av_set *fid, fi_addr_t address)
{
	struct av_set *set = set_of(fid);
	int error;

	lock_take(&set->av->lock);
	error = is_in_av(set->av, address) && !has(set, address) ? append(set, address)
								 : -FI_EINVAL;
	lock_release(&set->av->lock);
	if (error != -FI_EINVAL)
		return error;
	return invalid(set->av, "fi_addr %#" PRIx64 " is in the set already, or not in its AV\n",
		       address);
}

static int set_remove(struct fid_av_set *fid, fi_addr_t address)
{
	struct av_set *set = set_of(fid);
	bool found;

	lock_take(&set->av->lock);
	found = has(set, address);
	if (found)
		take_out(set, address);
	if (set->gaps > set->count / 2)
		av_set_close_gaps(set);
	lock_release(&set->av->lock);
	return found ? 0 : invalid(set->av, "fi_addr %#" PRIx64 " is not in the set\n", address);
}

static int set_address(struct fid_av_set *fid, fi_addr_t *address)
{
	if (!address)
		return invalid(set_of(fid)->av, "coll_addr is NULL\n");
	*address = av_set_address(set_of(fid));
	return 0;
}

static int set_close(struct fid *fid)
{
	struct av_set *set = container_of(fid, struct av_set, fid.fid);

	set->av->references--;
	free(set->members);
	free(set->present);
	free(set);
	return 0;
}

static int check_attributes(const struct av *av, const struct fi_av_set_attr *attr)
{
	fi_addr_t start = attr->start_addr, end = attr->end_addr;

	if (attr->flags & ~(FI_UNIVERSE | USE_FLAGS))
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EBADFLAGS,
			      "a set's flags can be FI_UNIVERSE and those that end in _SET\n");
	if (attr->comm_key_size)
		return invalid(av, "there are no communication keys: list the members\n");
	if ((attr->flags & FI_UNIVERSE) || (start == FI_ADDR_NOTAVAIL && end == FI_ADDR_NOTAVAIL))
		return 0;
	if (start > end || end == FI_ADDR_NOTAVAIL || (!attr->stride && start != end))
		return invalid(av, "a set needs a range from start_addr up to end_addr with a "
				   "stride, or FI_ADDR_NOTAVAIL in both\n");
	return 0;
}

static int add_range(struct av_set *set, fi_addr_t start, fi_addr_t end, uint64_t stride)
{
	struct av *av = set->av;
	int error = 0;

	stride = min_size(max_size(stride, 1), AV_TABLE_LIMIT);
	lock_take(&av->lock);
	for (fi_addr_t at = start; !error && at <= end && at < av->table.header->end;
	     at += stride) {
		if (is_in_av(av, at))
			error = append(set, at);
	}
	lock_release(&av->lock);
	return error;
}

int av_set_open(struct fid_av *av_fid, struct fi_av_set_attr *attr, struct fid_av_set **result,
		void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = set_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	static struct fi_ops_av_set ops = { .size = sizeof(ops),
					    .set_union = set_union,
					    .intersect = set_intersect,
					    .diff = set_diff,
					    .insert = set_insert,
					    .remove = set_remove,
					    .addr = set_address };
	struct av *av = container_of(av_fid, struct av, fid);
	struct av_set *set;
	int error;

	if (!attr || !result)
		return invalid(av, "fi_av_set needs attributes and a place for the result\n");
	error = check_attributes(av, attr);
	if (error)
		return error;
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_av_set){ { FI_CLASS_AV_SET, context, &fid_ops }, &ops };
	set->av = av;
	av->references++;
	error = attr->flags & FI_UNIVERSE
			? add_range(set, 0, AV_TABLE_LIMIT, 1)
			: add_range(set, attr->start_addr, attr->end_addr, attr->stride);
	if (error)
		set_close(&set->fid.fid);
	else
		*result = &set->fid;
	return error;
}
