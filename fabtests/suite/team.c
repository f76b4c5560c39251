/* Forming groups, and making collective calls whose results can be checked. */
#include "team.h"

struct world *open_world(size_t count, struct options options)
{
	struct world *world = allocate(sizeof(*world));

	options.caps |= FI_COLLECTIVE;
	world->count = count;
	for (size_t i = 0; i < count; i++)
		world->nodes[i] = open_node(options);
	for (size_t i = 0; i < count; i++) {
		for (size_t step = 1; step <= count; step++) {
			size_t other = (i + step) % count;

			world->addresses[i][other] =
				insert(world->nodes[i], &world->nodes[other]->name);
		}
	}
	return world;
}

struct fid_av_set *open_range(struct node *node, fi_addr_t start, fi_addr_t end, uint64_t stride)
{
	struct fi_av_set_attr attr = { .start_addr = start, .end_addr = end, .stride = stride };
	struct fid_av_set *set;

	OK(fi_av_set(node->av, &attr, &set, NULL));
	own(node, &set->fid);
	return set;
}

struct fid_av_set *open_set(struct node *node, const fi_addr_t *members, size_t count)
{
	struct fid_av_set *set = open_range(node, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0);

	for (size_t i = 0; i < count; i++)
		OK(fi_av_set_insert(set, members[i]));
	return set;
}

struct fid_mc *start_join(struct node *node, struct fid_av_set *set)
{
	struct fid_mc *group;
	fi_addr_t address;

	OK(fi_av_set_addr(set, &address));
	OK(fi_join_collective(node->ep, address, set, 0, &group, set));
	own(node, &group->fid);
	return group;
}

void await_join(struct node *node, struct fid_mc *group)
{
	struct event event = next_event(node);

	OK(-event.error);
	EQUAL(event.type, FI_JOIN_COMPLETE);
	CHECK(event.fid == &group->fid);
}

struct team start_team(struct world *world, size_t count)
{
	struct team team = { world, count, { 0 } };

	for (size_t i = 0; i < count; i++)
		team.groups[i] = start_join(world->nodes[i],
					    open_set(world->nodes[i], world->addresses[i], count));
	return team;
}

struct team form_team(struct world *world, size_t count)
{
	struct team team = start_team(world, count);

	for (size_t i = 0; i < count; i++)
		await_join(world->nodes[i], team.groups[i]);
	return team;
}

ssize_t try_call(struct node *node, struct fid_mc *group, enum fi_collective_op kind,
		 const struct part *part, size_t count, fi_addr_t root)
{
	struct fid_ep *ep = node->ep;
	fi_addr_t to = fi_mc_addr(group);
	void *in = on_device(node, part->input), *in_desc = device_descriptor(node, in);
	void *out = on_device(node, part->output), *out_desc = device_descriptor(node, out);
	void *context = part->operation;

	switch (kind) {
	case FI_BARRIER:
		return fi_barrier(ep, to, context);
	case FI_BROADCAST:
		return fi_broadcast(ep, out, count, out_desc, to, root, FI_UINT64, 0, context);
	case FI_ALLTOALL:
		return fi_alltoall(ep, in, count, in_desc, out, out_desc, to, FI_UINT64, 0,
				   context);
	case FI_ALLREDUCE:
		return fi_allreduce(ep, in, count, in_desc, out, out_desc, to, FI_UINT64, FI_SUM, 0,
				    context);
	case FI_ALLGATHER:
		return fi_allgather(ep, in, count, in_desc, out, out_desc, to, FI_UINT64, 0,
				    context);
	case FI_REDUCE_SCATTER:
		return fi_reduce_scatter(ep, in, count, in_desc, out, out_desc, to, FI_UINT64,
					 FI_SUM, 0, context);
	case FI_REDUCE:
		return fi_reduce(ep, in, count, in_desc, out, out_desc, to, root, FI_UINT64, FI_SUM,
				 0, context);
	case FI_SCATTER:
		return fi_scatter(ep, in, count, in_desc, out, out_desc, to, root, FI_UINT64, 0,
				  context);
	default:
		return fi_gather(ep, in, count, in_desc, out, out_desc, to, root, FI_UINT64, 0,
				 context);
	}
}

static uint64_t element(size_t rank, size_t index)
{
	return (rank + 1) * UINT64_C(0x9e3779b97f4a7c15) * (2 * index + 1) + index;
}

static uint64_t sum(size_t members, size_t index)
{
	uint64_t total = 0;

	for (size_t rank = 0; rank < members; rank++)
		total += element(rank, index);
	return total;
}

static uint64_t expected(struct shape shape, size_t rank, size_t index)
{
	switch (shape.kind) {
	case FI_BROADCAST:
		return element(shape.root, index);
	case FI_ALLTOALL:
		return element(index / shape.count, rank * shape.count + index % shape.count);
	case FI_ALLREDUCE:
	case FI_REDUCE:
		return sum(shape.members, index);
	case FI_REDUCE_SCATTER:
		return sum(shape.members, rank * shape.count + index);
	case FI_SCATTER:
		return element(shape.root, rank * shape.count + index);
	default:
		return element(index / shape.count, index % shape.count);
	}
}

/* Buffers that a member does not need are NULL. */
struct part make_part(struct node *node, struct shape shape, size_t rank)
{
	enum fi_collective_op kind = shape.kind;
	size_t whole = shape.count * shape.members, inputs = shape.count;
	bool is_root = rank == shape.root;
	struct part part = { .output_count = shape.count, .operation = new_operation(node) };

	if (kind == FI_ALLTOALL || kind == FI_REDUCE_SCATTER || kind == FI_SCATTER)
		inputs = kind == FI_SCATTER && !is_root ? 0 : whole;
	if (kind == FI_ALLTOALL || kind == FI_ALLGATHER || kind == FI_GATHER)
		part.output_count = whole;
	if (kind == FI_BARRIER || (!is_root && (kind == FI_GATHER || kind == FI_REDUCE)))
		part.output_count = 0;
	part.input = inputs ? allocate_buffer(inputs * 8) : NULL;
	part.output = part.output_count ? (uint64_t *)guarded(part.output_count * 8) : NULL;
	for (size_t i = 0; i < inputs; i++)
		(kind == FI_BROADCAST && is_root ? part.output : part.input)[i] = element(rank, i);
	return part;
}

struct part start_part(const struct team *team, struct shape shape, size_t rank)
{
	struct node *node = team->world->nodes[rank];
	struct part part = make_part(node, shape, rank);

	POST(try_call(node, team->groups[rank], shape.kind, &part, shape.count,
		      team->world->addresses[rank][shape.root]));
	return part;
}

void check_part(struct part part, struct shape shape, size_t rank)
{
	trying("collective %d of %zu elements from root %zu, at rank %zu of %zu", shape.kind,
	       shape.count, shape.root, rank, shape.members);
	CHECK(DONE(part.operation)->entry.flags & FI_COLLECTIVE);
	for (size_t i = 0; i < part.output_count; i++)
		EQUAL(part.output[i], expected(shape, rank, i));
	CHECK(!part.output || untouched(part.output + part.output_count, GUARD));
}

void perform(const struct team *team, enum fi_collective_op kind, size_t count, size_t root)
{
	struct shape shape = { kind, team->count, count, root };
	struct part parts[MOST];

	for (size_t rank = 0; rank < team->count; rank++)
		parts[rank] = start_part(team, shape, rank);
	for (size_t rank = 0; rank < team->count; rank++)
		check_part(parts[rank], shape, rank);
}
