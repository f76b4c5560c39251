/* An endpoint's groups: joining and leaving them, and checking the calls that it makes on them. */
#include "extension/collective.h"

#include <inttypes.h>
#include <stdlib.h>

#include "extension/join_sequence.h"
#include "object/unsupported.h"

/* Leaves room for scratch memory of twice the size. */
#define BUFFER_LIMIT ((size_t)PTRDIFF_MAX / 4)
/* Above every index of an AV, and below its receive contexts. */
#define FIRST_GROUP_ADDRESS (UINT64_C(1) << 40)

#define invalid(endpoint, error, ...)                                                              \
	refuse((endpoint)->provider, FI_LOG_EP_DATA, error, __VA_ARGS__)

/* What an endpoint with FI_COLLECTIVE has besides the usual. Used inside the worker. */
struct collectives {
	struct list groups;
	struct hash open_groups; /* by hash_word() of the address, which never collides */
	fi_addr_t next_address;
	struct list sequences;
	struct hash sequence_table; /* by the rank map's digest */
};

static struct collectives *collectives_of(struct endpoint *endpoint)
{
	return protocol_endpoint_of(endpoint)->collectives;
}

static struct join_sequence *get_sequence(struct collectives *collectives,
					  const struct group *group)
{
	uint64_t digest = group->rank_map.digest;
	struct hash_node *node = hash_find(&collectives->sequence_table, digest);
	struct join_sequence *sequence;

	if (node)
		return container_of(node, struct join_sequence, node);
	sequence = join_sequence_new(group->context, &group->rank_map);
	if (sequence) {
		hash_insert(&collectives->sequence_table, &sequence->node, digest);
		list_append(&collectives->sequences, &sequence->entry);
	}
	return sequence;
}

/* While a join is unfinished, reading the EQ progresses the worker. Call both outside the worker.
 */
static int attach_eq(struct group *group)
{
	struct endpoint *endpoint = &group->context->endpoint;
	int error = waitable_attach(&endpoint->eq->wait, endpoint->worker);

	group->driven_by_eq = !error;
	return error;
}

static void detach_eq(struct group *group)
{
	struct endpoint *endpoint = &group->context->endpoint;

	if (group->driven_by_eq && atomic_exchange(&group->driven_by_eq, false))
		waitable_detach(&endpoint->eq->wait, endpoint->worker);
}

static int leave(struct fid *fid)
{
	struct group *group = container_of(fid, struct group, fid.fid);
	struct endpoint *endpoint = &group->context->endpoint;

	if (fabric_inherited(endpoint->domain->fabric))
		return 0;
	detach_eq(group);
	worker_enter(endpoint->worker);
	hash_remove(&collectives_of(endpoint)->open_groups, &group->node);
	eq_forget(endpoint->eq, fid);
	if (group_close(group)) {
		list_remove(&group->entry);
		group_destroy(group);
	}
	worker_leave(endpoint->worker);
	endpoint->references--;
	return 0;
}

/* The join is a barrier. For an endpoint outside the set, it is a barrier of one. */
static int start_join(struct group *group, void *user_context)
{
	struct endpoint *endpoint = &group->context->endpoint;
	struct collectives *collectives = collectives_of(endpoint);
	const struct rank_map *rank_map = &group->rank_map;
	bool member = rank_map->self != NO_MEMBER;
	struct collective_op *op = collective_op_new(
		&(struct collective_call){ .kind = FI_BARRIER,
					   .rank = member ? rank_map->self : 0,
					   .members = member ? rank_map->count : 1 },
		0, user_context);
	struct join_sequence *sequence;

	if (!op)
		return -FI_ENOMEM;
	worker_enter(endpoint->worker);
	sequence = get_sequence(collectives, group);
	if (sequence) {
		group->fid.fi_addr = collectives->next_address++;
		hash_insert(&collectives->open_groups, &group->node, hash_word(group->fid.fi_addr));
		list_append(&collectives->groups, &group->entry);
		endpoint->references++;
		join_sequence_start_group(sequence, group, op);
	} else {
		collective_op_free(op);
	}
	worker_leave(endpoint->worker);
	return sequence ? 0 : -FI_ENOMEM;
}

static int check_join(const struct endpoint *endpoint, const struct fi_collective_addr *wanted,
		      uint64_t flags, const void *result)
{
	if (!(flags & FI_COLLECTIVE) || (flags & ~(FI_COLLECTIVE | CALL_DIRECTIONS)))
		return invalid(endpoint, -FI_EBADFLAGS,
			       "this endpoint joins only through fi_join_collective, whose flags "
			       "can only be directions\n");
	if (!endpoint->enabled)
		return invalid(endpoint, -FI_EOPBADSTATE, "call fi_enable first\n");
	if (!endpoint->eq)
		return invalid(endpoint, -FI_ENOEQ, "a join needs an EQ bound to the endpoint\n");
	if (!result || !wanted || !wanted->set || wanted->set->fid.fclass != FI_CLASS_AV_SET ||
	    container_of(wanted->set, struct av_set, fid)->av != endpoint->av)
		return invalid(
			endpoint, -FI_EINVAL,
			"a join needs a set of the endpoint's AV, and a place for the result\n");
	return 0;
}

static int fill_rank_map(struct group *group, const struct fi_collective_addr *wanted)
{
	struct av_set *set = container_of(wanted->set, struct av_set, fid);
	const struct link *link = group->context->transport->link;
	bool has_parent =
		wanted->coll_addr != FI_ADDR_NOTAVAIL && wanted->coll_addr != av_set_address(set);
	int error = rank_map_init(&group->rank_map, set, link->name, link->name_size);

	/* With a parent group, an endpoint outside the set may call the join too. */
	if (error || has_parent || group->rank_map.self != NO_MEMBER)
		return error;
	return invalid(&group->context->endpoint, -FI_EINVAL,
		       "the set lacks the endpoint's own address, as fi_getname gives it\n");
}

static int join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **result,
		void *user_context)
{
	static struct fi_ops ops = { FID_OPS_BASE, .close = leave, UNSUPPORTED(fi_ops, bind),
				     UNSUPPORTED(fi_ops, control) };
	struct context *context = context_of(ep);
	int error = check_join(&context->endpoint, address, flags, result);
	struct group *group = error ? NULL : calloc(1, sizeof(*group));

	if (!group)
		return error ? error : -FI_ENOMEM;
	group->fid.fid = (struct fid){ FI_CLASS_MC, user_context, &ops };
	group->context = context;
	error = fill_rank_map(group, address);
	if (!error)
		error = attach_eq(group);
	/* Another thread may read the event before this call has returned. */
	*result = &group->fid;
	if (!error)
		error = start_join(group, user_context);
	if (error) {
		*result = NULL;
		detach_eq(group);
		rank_map_destroy(&group->rank_map);
		free(group);
	}
	return error;
}

static bool reduces(enum fi_collective_op kind)
{
	return kind == FI_ALLREDUCE || kind == FI_REDUCE || kind == FI_REDUCE_SCATTER;
}

static bool has_root(enum fi_collective_op kind)
{
	return kind == FI_BROADCAST || kind == FI_REDUCE || kind == FI_SCATTER || kind == FI_GATHER;
}

static bool has_slices(enum fi_collective_op kind)
{
	return kind != FI_BROADCAST && kind != FI_ALLREDUCE && kind != FI_REDUCE;
}

static bool is_supported(enum fi_collective_op kind, enum fi_datatype datatype, enum fi_op op)
{
	if (kind == FI_BARRIER)
		return true;
	if ((unsigned int)kind > FI_GATHER || !datatype_size(datatype))
		return false;
	return !reduces(kind) || (op <= FI_BXOR && arithmetic_valid(ARITHMETIC_BASE, datatype, op));
}

int collective_query(struct fid_domain *fid, enum fi_collective_op kind,
		     struct fi_collective_attr *attr, uint64_t flags)
{
	const struct domain *domain = container_of(fid, struct domain, fid);
	size_t size;

	if (!attr || attr->mode || flags)
		return invalid(domain, -FI_EINVAL,
			       "fi_query_collective needs attributes, with no mode and no flags\n");
	if (!domain_has_link_for(domain, FI_EP_RDM) ||
	    (domain->info->ep_attr && domain->info->ep_attr->type != FI_EP_RDM))
		return -FI_ENOSYS;
	if (!is_supported(kind, attr->datatype, attr->op))
		return -FI_EOPNOTSUPP;
	size = kind == FI_BARRIER ? 0 : datatype_size(attr->datatype);
	attr->datatype_attr = (struct fi_atomic_attr){ size ? BUFFER_LIMIT / size : 0, size };
	attr->max_members = SCHEDULE_MEMBER_LIMIT;
	return 0;
}

static int place_in_group(const struct group *group, struct collective_call *call, fi_addr_t root)
{
	const struct endpoint *endpoint = &group->context->endpoint;
	const struct rank_map *rank_map = &group->rank_map;
	char name[ADDRESS_MAX];
	size_t number;

	if (rank_map->self == NO_MEMBER)
		return invalid(endpoint, -FI_EINVAL, "the endpoint is no member of this group\n");
	call->rank = rank_map->members[rank_map->self].rank;
	call->members = rank_map->count;
	if (!has_root(call->kind))
		return 0;
	number = rank_map_find(rank_map, name, av_address(endpoint->av, root, name));
	if (number == NO_MEMBER)
		return invalid(endpoint, -FI_EINVAL,
			       "the root, fi_addr %#" PRIx64 ", is no member of the group\n", root);
	call->root = rank_map->members[number].rank;
	return 0;
}

static int check_buffers(const struct endpoint *endpoint, const struct collective_call *call)
{
	bool is_root = call->rank == call->root;
	bool gives = is_root || call->kind != FI_SCATTER;
	bool takes = is_root || (call->kind != FI_GATHER && call->kind != FI_REDUCE);

	if (!call->count)
		return 0;
	if (call->count > BUFFER_LIMIT / datatype_size(call->datatype) /
				  (has_slices(call->kind) ? call->members : 1))
		return invalid(endpoint, -FI_EMSGSIZE, "no buffer has that many elements\n");
	if ((gives && !call->input) || (takes && !call->output))
		return invalid(endpoint, -FI_EINVAL, "a buffer that this member needs is NULL\n");
	return 0;
}

static int start_call(struct group *group, struct collective_call *call, fi_addr_t root,
		      uint64_t flags, void *context)
{
	struct endpoint *endpoint = &group->context->endpoint;
	int error = place_in_group(group, call, root);
	struct collective_op *op;

	if (!error)
		error = check_buffers(endpoint, call);
	if (error)
		return error;
	if (group->op_count >= group->context->transport->request_limit)
		return -FI_EAGAIN;
	if (endpoint->domain->uses_descriptors)
		call->regions = &endpoint->domain->regions;
	if (endpoint->domain->hmem.active)
		call->hmem = &endpoint->domain->hmem;
	call->may_ask = !endpoint->no_device_calls;
	op = collective_op_new(call, (flags & FI_COMPLETION) | endpoint->tx_always, context);
	if (!op)
		return -FI_ENOMEM;
	group_submit(group, op);
	return 0;
}

ssize_t collective_submit(struct endpoint *endpoint, struct collective_call call, fi_addr_t address,
			  fi_addr_t root, uint64_t flags, void *context)
{
	struct hash_node *node;
	struct group *group;
	bool joined;
	int error;

	if (!is_supported(call.kind, call.datatype, call.op))
		return invalid(endpoint, -FI_EOPNOTSUPP,
			       "no such collective for datatype %d and operation %d\n",
			       (int)call.datatype, (int)call.op);
	worker_enter(endpoint->worker);
	node = hash_find(&collectives_of(endpoint)->open_groups, hash_word(address));
	group = node ? container_of(node, struct group, node) : NULL;
	joined = group && group->joined;
	error = group ? start_call(group, &call, root, flags, context)
		      : invalid(endpoint, -FI_EINVAL,
				"coll_addr must be what fi_mc_addr gives for an open group of this "
				"endpoint\n");
	if (error == -FI_EAGAIN)
		worker_progress(endpoint->worker);
	worker_leave(endpoint->worker);
	if (joined)
		detach_eq(group);
	return error;
}

/* Only broken groups are left, since the others keep their endpoint from closing. */
static void disable(struct endpoint *endpoint)
{
	struct collectives *collectives = collectives_of(endpoint);

	list_for_each(&collectives->groups, struct group, group, entry)
		group_stop(group);
	list_for_each(&collectives->sequences, struct join_sequence, sequence, entry)
		join_sequence_stop(sequence);
	protocol_endpoint_disable(endpoint);
	list_for_each_safe(&collectives->groups, struct group, group, entry)
		group_destroy(group);
}

static void destroy(struct endpoint *endpoint)
{
	struct collectives *collectives = collectives_of(endpoint);

	protocol_endpoint_destroy(endpoint);
	list_for_each_safe(&collectives->sequences, struct join_sequence, sequence, entry)
		free(sequence);
	hash_destroy(&collectives->sequence_table);
	hash_destroy(&collectives->open_groups);
	free(collectives);
}

int collective_open_endpoint(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			     void *context)
{
	static const struct endpoint_class class = { .enable = protocol_endpoint_enable,
						     .disable = disable,
						     .destroy = destroy,
						     .bind = protocol_endpoint_bind,
						     CONTEXT_CLASS };
	static struct fi_ops_cm cm_ops = { CONNECTIONLESS_CM_OPS,
					   .setname = protocol_endpoint_set_name,
					   .getname = protocol_endpoint_get_name, .join = join };
	struct collectives *collectives = calloc(1, sizeof(*collectives));
	int error = collectives ? connectionless_open(domain, info, result, context) : -FI_ENOMEM;
	struct endpoint *endpoint;

	if (error) {
		free(collectives);
		return error;
	}
	endpoint = handle_of(*result)->endpoint;
	collectives->next_address = FIRST_GROUP_ADDRESS;
	list_init(&collectives->groups);
	list_init(&collectives->sequences);
	hash_init(&collectives->open_groups);
	hash_init(&collectives->sequence_table);
	protocol_endpoint_of(endpoint)->collectives = collectives;
	endpoint->class = &class;
	endpoint->calls |= FI_COLLECTIVE;
	(*result)->cm = &cm_ops;
	return 0;
}
