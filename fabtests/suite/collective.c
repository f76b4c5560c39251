/* AV sets and collectives. Most groups are nodes of one process, which share one thread. */
#include "device_memory.h"

#include <math.h>
#include <stdio.h>

#include <rdma/fi_collective.h>

#define MOST 11
#define NOBODY SIZE_MAX

/* Every AV has the nodes in an order of its own, so that no address equals a rank by luck. */
struct world {
	size_t count;
	struct node *nodes[MOST];
	fi_addr_t addresses[MOST][MOST]; /* by whose AV, then by node */
};

/* The world's first nodes, in that order. */
struct team {
	struct world *world;
	size_t count;
	struct fid_mc *groups[MOST];
};

/* One member's part in one call, on 64-bit sums. */
struct part {
	uint64_t *input, *output;
	size_t output_count;
	struct operation *operation;
};

static struct world *open_world(size_t count, struct options options)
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

#define WORLD(count, ...) MARKED(open_world(count, (struct options){ __VA_ARGS__ }))

static struct fid_av_set *open_range(struct node *node, fi_addr_t start, fi_addr_t end,
				     uint64_t stride)
{
	struct fi_av_set_attr attr = { .start_addr = start, .end_addr = end, .stride = stride };
	struct fid_av_set *set;

	OK(fi_av_set(node->av, &attr, &set, NULL));
	own(node, &set->fid);
	return set;
}

static struct fid_av_set *open_set(struct node *node, const fi_addr_t *members, size_t count)
{
	struct fid_av_set *set = open_range(node, FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0);

	for (size_t i = 0; i < count; i++)
		OK(fi_av_set_insert(set, members[i]));
	return set;
}

static struct fid_mc *start_join(struct node *node, struct fid_av_set *set)
{
	struct fid_mc *group;
	fi_addr_t address;

	OK(fi_av_set_addr(set, &address));
	OK(fi_join_collective(node->ep, address, set, 0, &group, set));
	own(node, &group->fid);
	return group;
}

static void await_join(struct node *node, struct fid_mc *group)
{
	struct event event = next_event(node);

	OK(-event.error);
	EQUAL(event.type, FI_JOIN_COMPLETE);
	CHECK(event.fid == &group->fid);
}

static struct team start_team(struct world *world, size_t count)
{
	struct team team = { world, count, { 0 } };

	for (size_t i = 0; i < count; i++)
		team.groups[i] = start_join(world->nodes[i],
					    open_set(world->nodes[i], world->addresses[i], count));
	return team;
}

static struct team form_team(struct world *world, size_t count)
{
	struct team team = start_team(world, count);

	for (size_t i = 0; i < count; i++)
		await_join(world->nodes[i], team.groups[i]);
	return team;
}

static ssize_t try_call(struct node *node, struct fid_mc *group, enum fi_collective_op kind,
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

struct shape {
	enum fi_collective_op kind;
	size_t members, count, root;
};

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
static struct part make_part(struct node *node, struct shape shape, size_t rank)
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

static struct part start_part(const struct team *team, struct shape shape, size_t rank)
{
	struct node *node = team->world->nodes[rank];
	struct part part = make_part(node, shape, rank);

	POST(try_call(node, team->groups[rank], shape.kind, &part, shape.count,
		      team->world->addresses[rank][shape.root]));
	return part;
}

static void check_part(struct part part, struct shape shape, size_t rank)
{
	trying("collective %d of %zu elements from root %zu, at rank %zu of %zu", shape.kind,
	       shape.count, shape.root, rank, shape.members);
	CHECK(DONE(part.operation)->entry.flags & FI_COLLECTIVE);
	for (size_t i = 0; i < part.output_count; i++)
		EQUAL(part.output[i], expected(shape, rank, i));
	CHECK(!part.output || untouched(part.output + part.output_count, GUARD));
}

static void perform(const struct team *team, enum fi_collective_op kind, size_t count, size_t root)
{
	struct shape shape = { kind, team->count, count, root };
	struct part parts[MOST];

	for (size_t rank = 0; rank < team->count; rank++)
		parts[rank] = start_part(team, shape, rank);
	for (size_t rank = 0; rank < team->count; rank++)
		check_part(parts[rank], shape, rank);
}

TEST(collective_results, RDM)
{
	static const size_t sizes[] = { 1, 2, 3, 4, 6, MOST }, counts[] = { 0, 1, 131, 8209 };
	struct world *world = WORLD(MOST, 0);
	size_t turn = 0;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		struct team team = form_team(world, sizes[i]);

		for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++) {
			for (size_t j = 0; j < COUNT(counts) - (sizes[i] == MOST); j++)
				perform(&team, kind, counts[j], turn++ % team.count);
		}
	}
}

TEST(collective_with_members_that_make_no_call, RDM)
{
	struct world *world = WORLD(4, .progress = FI_PROGRESS_AUTO);
	struct team team = form_team(world, 4);

	for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++) {
		struct shape shape = { kind, team.count, 8209, 0 };
		struct part parts[MOST];

		for (size_t rank = 0; rank < team.count; rank++) {
			parts[rank] = start_part(&team, shape, rank);
			world->nodes[rank]->paused = true;
		}
		for (size_t rank = 0; rank < team.count; rank++) {
			world->nodes[rank]->paused = false;
			check_part(parts[rank], shape, rank);
		}
	}
}

/* Every message waits at its sender for its receive. */
TEST(collective_by_rendezvous, RDM)
{
	struct team team;

	set_number("FI_WEFT_EAGER_SIZE", 0);
	team = form_team(WORLD(3, 0), 3);
	for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++)
		perform(&team, kind, 1, 1);
	perform(&team, FI_ALLREDUCE, 300007, 0);
	perform(&team, FI_BROADCAST, 300007, 2);
}

/* Whichever copy it is, every member ends, and one of them has the reason. */
TEST(device_copy_that_fails_breaks_a_group, RDM)
{
	struct shape shape = { FI_ALLREDUCE, 2, 1, 0 };
	struct world *world;

	config.memory = config.memory == HOST_MEMORY ? OVERRIDE_MEMORY : config.memory;
	world = WORLD(2, 0);
	for (int after = 0; after < 6; after++) {
		struct team team = form_team(world, 2);
		const char *reason = fail_a_copy(after, false);
		struct part parts[] = { start_part(&team, shape, 0), start_part(&team, shape, 1) };
		bool told = false;

		trying("copy %d", after);
		for (size_t rank = 0; rank < 2; rank++) {
			if (outcome(parts[rank].operation))
				told |= strstr(parts[rank].operation->entry.err_data, reason) !=
					NULL;
			else
				check_part(parts[rank], shape, rank);
		}
		CHECK(told);
	}
}

TEST(collective_waits_for_the_last_member, RDM)
{
	struct team team = form_team(WORLD(4, 0), 4);

	for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++) {
		struct shape shape = { kind, 4, 1, 0 };
		struct part parts[4];

		for (size_t rank = 0; rank < 3; rank++)
			parts[rank] = start_part(&team, shape, rank);
		idle(1);
		for (size_t rank = 0; rank < 3; rank++)
			CHECK(!parts[rank].operation->done);
		parts[3] = start_part(&team, shape, 3);
		for (size_t rank = 0; rank < 4; rank++)
			check_part(parts[rank], shape, rank);
	}
}

/* Two groups of the same members, and ordinary receives that must get none of their messages. */
TEST(collective_calls_queue_and_groups_overlap, RDM)
{
	struct world *world = WORLD(3, .caps = FI_TAGGED);
	struct team teams[] = { form_team(world, 3), form_team(world, 3) };
	struct operation *untagged = RECV(world->nodes[1], .len = 8);
	struct operation *tagged = RECV(world->nodes[1], .len = 8, .ignore = UINT64_MAX);
	struct part parts[2][FI_GATHER + 1][3];

	for (size_t rank = 0; rank < 3; rank++) {
		for (size_t turn = 0; turn < 2; turn++) {
			size_t i = (turn + rank) % 2;

			for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++)
				parts[i][kind][rank] = start_part(
					&teams[i], (struct shape){ kind, 3, 5 + i, i }, rank);
		}
	}
	for (size_t i = 0; i < 2; i++) {
		for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++) {
			for (size_t rank = 0; rank < 3; rank++)
				check_part(parts[i][kind][rank],
					   (struct shape){ kind, 3, 5 + i, i }, rank);
		}
	}
	DELIVERED(SEND(world->nodes[0], .len = 8, .peer = world->addresses[0][1]), untagged);
	DELIVERED(SEND(world->nodes[0], .len = 8, .tag = 1, .peer = world->addresses[0][1]),
		  tagged);
}

/* Signed zeros, NaNs and rounding all depend on the order of the operands. */
TEST(collective_allreduce_gives_all_the_same_bits, RDM)
{
	struct team team = form_team(WORLD(5, 0), 5);

	for (enum fi_op op = FI_MIN; op <= FI_PROD; op++) {
		static const double last[] = { 1, 5, 15, 120 };
		struct operation *operations[5];
		double values[5][4];

		for (size_t i = 0; i < 5; i++) {
			struct node *node = team.world->nodes[i];

			values[i][0] = i % 2 ? 0.0 : -0.0;
			values[i][1] = i == 1 ? NAN : 1;
			values[i][2] = i == 2 ? 1e16 : 0.7 + (double)i;
			values[i][3] = (double)i + 1;
			operations[i] = new_operation(node);
			POST(fi_allreduce(node->ep, values[i], 4, NULL, values[i], NULL,
					  fi_mc_addr(team.groups[i]), FI_DOUBLE, op, 0,
					  operations[i]));
		}
		for (size_t i = 0; i < 5; i++) {
			DONE(operations[i]);
			CHECK(!memcmp((void *)values[i], (void *)values[0], sizeof(values[0])));
		}
		CHECK(values[0][3] == last[op]);
	}
}

TEST(collective_counts_and_completes_selectively, RDM)
{
	struct team team =
		form_team(WORLD(1, .counters = true, .bind_flags = FI_SELECTIVE_COMPLETION), 1);
	struct node *node = team.world->nodes[0];
	struct operation *quiet = new_operation(node), *loud = new_operation(node);

	OK(fi_barrier(node->ep, fi_mc_addr(team.groups[0]), quiet));
	OK(fi_barrier2(node->ep, fi_mc_addr(team.groups[0]), FI_COMPLETION, loud));
	DONE(loud);
	CHECK(!quiet->done);
	EQUAL(fi_cntr_read(node->counters[SENDS]), 2);
	OK(fi_cntr_read(node->counters[RECEIVES]));
}

/* Each process sleeps on its EQ, and then on its CQ. */
TEST(collective_blocking_reads_make_progress, RDM)
{
	struct process other;
	bool child = in_child(&other);
	struct node *node = TOWARD(&other, .caps = FI_COLLECTIVE, .wait = FI_WAIT_UNSPEC);
	fi_addr_t self = insert(node, &node->name), members[2];
	struct shape shape = { FI_ALLREDUCE, 2, 100000, 0 };
	struct part part = make_part(node, shape, child);
	struct fi_cq_err_entry completion = { 0 };
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_mc *group;
	uint32_t event;

	members[child] = self;
	members[!child] = 0;
	set = open_set(node, members, 2);
	group = start_join(node, set);
	EQUAL(fi_eq_sread(node->eq, &event, &entry, sizeof(entry), scaled(PATIENCE_MS), 0),
	      sizeof(entry));
	CHECK(event == FI_JOIN_COMPLETE && entry.context == set);
	POST(try_call(node, group, shape.kind, &part, shape.count, 0));
	EQUAL(fi_cq_sread(node->tx_cq, &completion, 1, NULL, scaled(PATIENCE_MS)), 1);
	file_completion(node, &completion, 0);
	check_part(part, shape, child);
	child ? leave() : reap(&other);
}

/* A team whose last member is a child process. That repeats a call, if any, or only progresses. */
static struct team team_with_victim(size_t count, struct process *victim, const struct shape *work)
{
	struct name names[MOST];
	struct world *world;
	struct team team = { 0 };

	if (in_child(victim)) {
		struct node *node = NODE(.caps = FI_COLLECTIVE);
		struct fid_mc *group;

		tell(victim, &node->name, sizeof(node->name));
		hear(victim, names, sizeof(names));
		for (size_t i = 0; i < count; i++)
			insert(node, &names[i]);
		group = start_join(node, open_range(node, 0, count - 1, 1));
		await_join(node, group);
		synchronize(victim);
		for (int round = 0; work && round < 100; round++) {
			struct part part = make_part(node, *work, count - 1);

			POST(try_call(node, group, work->kind, &part, work->count, work->root));
			check_part(part, *work, count - 1);
		}
		synchronize(victim);
		leave();
	}
	team.world = world = WORLD(count - 1, 0);
	team.count = count;
	hear(victim, &names[count - 1], sizeof(names[0]));
	for (size_t i = 0; i < count - 1; i++) {
		names[i] = world->nodes[i]->name;
		world->addresses[i][count - 1] = insert(world->nodes[i], &names[count - 1]);
		team.groups[i] = start_join(world->nodes[i],
					    open_set(world->nodes[i], world->addresses[i], count));
	}
	tell(victim, names, sizeof(names));
	for (size_t i = 0; i < count - 1; i++)
		await_join(world->nodes[i], team.groups[i]);
	synchronize(victim);
	return team;
}

static void expect_blame(const struct team *team, size_t rank, struct operation *operation,
			 size_t culprit, const char *words)
{
	struct node *node = team->world->nodes[rank];
	char text[256], wanted[32];

	CHECK(outcome(operation) != 0);
	fi_cq_strerror(node->tx_cq, operation->entry.prov_errno, operation->entry.err_data, text,
		       sizeof(text));
	if (!strstr(text, words))
		FAIL("the explanation is: %s", text);
	if (culprit == NOBODY)
		return;
	snprintf(wanted, sizeof(wanted), "rank %zu ", culprit);
	CHECK(strstr(text, wanted));
	EQUAL(operation->entry.src_addr, team->world->addresses[rank][culprit]);
}

static void close_world(struct world *world)
{
	for (size_t i = 0; i < world->count; i++)
		close_node(world->nodes[i]);
}

/* The victim is killed before the call or during it, or closes its endpoint in good order. */
TEST(collective_fails_everywhere_when_a_member_goes, RDM)
{
	/* With verbs, a member that goes before it has accepted looks like a late one. */
	if (provider_is("verbs"))
		set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(1000));
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	set_number("FI_WEFT_EAGER_SIZE", 1024);
	for (enum fi_collective_op kind = FI_BARRIER; kind <= FI_GATHER; kind++) {
		struct shape shape = { kind, 5, kind % 2 ? 9000 : 1, kind == FI_SCATTER ? 4 : 1 };
		struct process victim;
		struct team team = team_with_victim(5, &victim, NULL);
		struct part parts[4];

		trying("collective %d", kind);
		if (kind % 3 == 0)
			kill_child(&victim);
		for (size_t rank = 0; rank < 4; rank++)
			parts[rank] = start_part(&team, shape, rank);
		idle(1);
		if (kind % 3 == 1)
			kill_child(&victim);
		if (kind % 3 == 2) {
			synchronize(&victim);
			reap(&victim);
		}
		for (size_t rank = 0; rank < 4; rank++)
			expect_blame(&team, rank, parts[rank].operation, 4, "broke");
		expect_blame(&team, 2, start_part(&team, shape, 2).operation, 4, "broke");
		team = form_team(team.world, 4);
		perform(&team, kind, 3, 0);
		close_world(team.world);
	}
}

/* Whatever succeeds is right, and the victim cannot have begun the third call. */
TEST(collective_member_dies_at_work, RDM)
{
	uint64_t random = config.seed;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	set_number("FI_WEFT_EAGER_SIZE", 1024);
	for (enum fi_collective_op kind = FI_BROADCAST; kind <= FI_GATHER; kind++) {
		struct shape shape = { kind, 4, 9000, next_random(&random) % 4 };
		struct process victim;
		struct team team = team_with_victim(4, &victim, &shape);
		struct part parts[3];

		for (int round = 0; round < 3; round++) {
			for (size_t rank = 0; rank < 3; rank++)
				parts[rank] = start_part(&team, shape, rank);
			for (uint64_t left = next_random(&random) % 32; round == 0 && left; left--)
				progress();
			if (round == 0)
				kill_child(&victim);
			for (size_t rank = 0; rank < 3; rank++) {
				if (round == 2 || outcome(parts[rank].operation))
					expect_blame(&team, rank, parts[rank].operation, 3,
						     "broke");
				else
					check_part(parts[rank], shape, rank);
			}
		}
		close_world(team.world);
	}
}

/* One survivor never calls, and the others must not wait for it. */
TEST(collective_failure_does_not_wait_for_latecomers, RDM)
{
	struct shape shape = { FI_ALLTOALL, 4, 9000, 0 };
	struct process victim;
	struct team team;
	struct part parts[2];

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	set_number("FI_WEFT_EAGER_SIZE", 1024);
	team = team_with_victim(4, &victim, NULL);
	for (size_t rank = 0; rank < 2; rank++)
		parts[rank] = start_part(&team, shape, rank);
	kill_child(&victim);
	for (size_t rank = 0; rank < 2; rank++)
		expect_blame(&team, rank, parts[rank].operation, 3, "broke");
}

TEST(collective_closing_cancels_for_everyone, RDM)
{
	struct shape shape = { FI_ALLGATHER, 3, 100000, 0 };
	struct team team = form_team(WORLD(3, 0), 3);
	struct part first = start_part(&team, shape, 0), second = start_part(&team, shape, 1);

	EQUAL(fi_close(&team.world->nodes[0]->ep->fid), -FI_EBUSY);
	close_owned(team.world->nodes[0], &team.groups[0]->fid);
	FAILS(first.operation, FI_ECANCELED);
	expect_blame(&team, 1, second.operation, 0, "closed the group");
	expect_blame(&team, 2, start_part(&team, shape, 2).operation, 0, "closed the group");

	/* Nobody progresses, so the endpoints close with all this still under way. */
	team = form_team(team.world, 3);
	start_part(&team, shape, 0);
	start_part(&team, shape, 1);
	close_world(team.world);
}

TEST(collective_disagreement_is_an_error, RDM)
{
	struct world *world = WORLD(3, 0);
	struct team team = form_team(world, 3);
	struct part parts[3];

	for (size_t rank = 0; rank < 3; rank++)
		parts[rank] = start_part(
			&team, (struct shape){ FI_ALLREDUCE, 3, rank == 1 ? 2 : 3, 0 }, rank);
	for (size_t rank = 0; rank < 3; rank++) {
		FAILS(parts[rank].operation, FI_EINVAL);
		expect_blame(&team, rank, parts[rank].operation, NOBODY, "different counts");
	}
	for (size_t rank = 0; rank < 3; rank++)
		start_join(world->nodes[rank], open_range(world->nodes[rank], 0, 2, 1));
	for (size_t rank = 0; rank < 3; rank++) {
		struct event event = next_event(world->nodes[rank]);

		EQUAL(event.error, FI_EINVAL);
		CHECK(strstr(event.data, "different orders"));
	}
}

TEST(collective_join_fails_without_a_member, RDM)
{
	struct world *world;

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(100));
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	world = WORLD(4, 0);
	close_node(world->nodes[3]);
	for (size_t i = 0; i < 3; i++)
		start_join(world->nodes[i], open_set(world->nodes[i], world->addresses[i], 4));
	for (size_t i = 0; i < 3; i++) {
		struct event event = next_event(world->nodes[i]);

		CHECK(event.error && strstr(event.data, "rank 3 "));
	}
}

/* Puts new nodes at the addresses of the first ones, before the others can notice the close. */
static void replace_nodes(struct world *world, size_t count)
{
	struct name names[MOST];

	for (size_t i = 0; i < world->count; i++)
		names[i] = world->nodes[i]->name;
	for (size_t i = 0; i < count; i++)
		close_node(world->nodes[i]);
	for (size_t i = 0; i < count; i++) {
		world->nodes[i] = NODE(.caps = FI_COLLECTIVE, .at = &names[i]);
		for (size_t other = 0; other < world->count; other++)
			world->addresses[i][other] = insert(world->nodes[i], &names[other]);
	}
}

/* From one member to all but one, so that some replacements hear only from other replacements. */
TEST(collective_members_are_replaced_at_their_addresses, RDM)
{
	struct shape shape = { FI_ALLREDUCE, 4, 3, 0 };

	if (provider_is("opx"))
		skip("the device assigns addresses");
	for (size_t replaced = 1; replaced < 4; replaced++) {
		struct world *world = WORLD(4, 0);
		struct team team = form_team(world, 4), second;
		struct part part = start_part(&team, shape, 0);

		/* The group breaks, and stays at the survivors to answer its messages with alarms.
		 */
		close_owned(world->nodes[0], &team.groups[0]->fid);
		FAILS(part.operation, FI_ECANCELED);
		for (size_t rank = 1; rank < 4; rank++)
			expect_blame(&team, rank, start_part(&team, shape, rank).operation, 0,
				     "broke");
		replace_nodes(world, replaced);
		trying("%zu replaced", replaced);
		team = start_team(world, 4);
		second = start_team(world, 4);
		for (size_t i = 0; i < 8; i++)
			EQUAL(next_event(world->nodes[i / 2]).error, 0);
		perform(&team, FI_ALLREDUCE, 3, 0);
		perform(&second, FI_ALLGATHER, 3, 0);
		team = form_team(world, 4);
		perform(&team, FI_BROADCAST, 3, 0);
		close_world(world);
	}
}

static void greet(struct world *world, size_t from, size_t to)
{
	DONE(SEND(world->nodes[from], .len = 8, .peer = world->addresses[from][to],
		  .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE));
}

/* Among six, the join has no message between members that are three places apart. */
TEST(collective_member_is_replaced_before_its_death_is_noticed, RDM)
{
	struct name names[6];
	struct process child;
	struct world *world;
	struct team team;

	if (provider_is("opx"))
		skip("the device assigns addresses");
	if (in_child(&child)) {
		struct node *node = NODE(.caps = FI_COLLECTIVE);

		tell(&child, &node->name, sizeof(node->name));
		for (;;)
			DONE(RECV(node, .len = 8));
	}
	hear(&child, &names[5], sizeof(names[5]));
	world = WORLD(5, 0);
	for (size_t i = 0; i < 5; i++) {
		names[i] = world->nodes[i]->name;
		world->addresses[i][5] = insert(world->nodes[i], &names[5]);
		greet(world, i, 5);
	}
	kill_child(&child);
	world->nodes[world->count++] = NODE(.caps = FI_COLLECTIVE, .at = &names[5]);
	for (size_t i = 0; i < 6; i++)
		world->addresses[5][i] = insert(world->nodes[5], &names[i]);
	team = form_team(world, 6);
	for (size_t i = 0; i < 5; i++)
		greet(world, i, 5);
	perform(&team, FI_ALLTOALL, 1, 0);
}

TEST(collective_subgroup_of_a_parent, RDM)
{
	struct world *world = WORLD(3, 0);
	struct team parent = form_team(world, 3), team = { world, 2, { 0 } };

	for (size_t i = 0; i < 3; i++) {
		struct node *node = world->nodes[i];

		OK(fi_join_collective(node->ep, fi_mc_addr(parent.groups[i]),
				      open_set(node, world->addresses[i], 2), 0, &team.groups[i],
				      NULL));
		own(node, &team.groups[i]->fid);
	}
	for (size_t i = 0; i < 3; i++)
		await_join(world->nodes[i], team.groups[i]);
	perform(&team, FI_ALLGATHER, 1, 0);
	EQUAL(fi_barrier(world->nodes[2]->ep, fi_mc_addr(team.groups[2]), NULL), -FI_EINVAL);
}

TEST(collective_refuses_bad_calls, RDM)
{
	struct world *world = WORLD(2, 0);
	struct node *node = world->nodes[0];
	struct fid_mc *group = form_team(world, 1).groups[0], *other;
	fi_addr_t to = fi_mc_addr(group), self = world->addresses[0][0];
	fi_addr_t stranger = world->addresses[0][1], twice[] = { self, insert(node, &node->name) };
	struct fid_av_set *unfit[] = { NULL, open_set(node, NULL, 0), open_set(node, &stranger, 1),
				       open_set(node, twice, 2),
				       open_range(world->nodes[1], 0, 1, 1) };
	struct fid_ep *ep = node->ep;
	uint64_t x = 0;

	for (size_t i = 0; i < COUNT(unfit); i++)
		EQUAL(fi_join_collective(ep, FI_ADDR_NOTAVAIL, unfit[i], 0, &other, NULL),
		      -FI_EINVAL);
	EQUAL(fi_join(ep, &x, 0, &other, NULL), -FI_EBADFLAGS);
	EQUAL(fi_barrier(ep, self, NULL), -FI_EINVAL);
	EQUAL(fi_barrier2(ep, to, FI_TRIGGER, NULL), -FI_EBADFLAGS);
	EQUAL(fi_broadcast(ep, &x, 1, NULL, to, stranger, FI_UINT64, 0, NULL), -FI_EINVAL);
	EQUAL(fi_broadcast(ep, &x, 1, NULL, to, FI_ADDR_UNSPEC, FI_UINT64, 0, NULL), -FI_EINVAL);
	EQUAL(fi_broadcast(ep, NULL, 1, NULL, to, self, FI_UINT64, 0, NULL), -FI_EINVAL);
	EQUAL(fi_broadcast(ep, &x, 1, NULL, to, self, FI_VOID, 0, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_broadcast(ep, &x, SIZE_MAX / 4, NULL, to, self, FI_UINT64, 0, NULL), -FI_EMSGSIZE);
	EQUAL(fi_gather(ep, &x, 1, NULL, NULL, NULL, to, self, FI_UINT64, 0, NULL), -FI_EINVAL);
	EQUAL(fi_allreduce(ep, &x, 1, NULL, &x, NULL, to, FI_DOUBLE, FI_BOR, 0, NULL),
	      -FI_EOPNOTSUPP);
	close_owned(node, &group->fid);
	EQUAL(fi_barrier(ep, to, NULL), -FI_EINVAL);
}

TEST(collective_query, RDM)
{
	struct node *node = DOMAIN(.caps = FI_COLLECTIVE);
	struct fi_collective_attr attr = { .op = FI_NOOP, .datatype = FI_VOID };

	OK(fi_query_collective(node->domain, FI_BARRIER, &attr, 0));
	CHECK(attr.max_members >= 1000000);
	for (enum fi_collective_op kind = FI_BROADCAST; kind <= FI_GATHER; kind++) {
		bool reduces =
			kind == FI_ALLREDUCE || kind == FI_REDUCE || kind == FI_REDUCE_SCATTER;

		attr = (struct fi_collective_attr){ .op = FI_CSWAP, .datatype = FI_FLOAT };
		EQUAL(fi_query_collective(node->domain, kind, &attr, 0),
		      reduces ? -FI_EOPNOTSUPP : 0);
		attr.op = FI_MAX;
		OK(fi_query_collective(node->domain, kind, &attr, 0));
		CHECK(attr.datatype_attr.size == sizeof(float) && attr.datatype_attr.count > MIB);
		attr.datatype = FI_VOID;
		EQUAL(fi_query_collective(node->domain, kind, &attr, 0), -FI_EOPNOTSUPP);
	}
	attr.datatype = FI_FLOAT;
	EQUAL(fi_query_collective(node->domain, FI_GATHER + 1, &attr, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_query_collective(node->domain, FI_BARRIER, NULL, 0), -FI_EINVAL);
}

/* A set's order shows only in a group's ranks, so the members gather their own numbers. */
static void expect_members(struct node **nodes, struct fid_av_set **sets, const char *order)
{
	size_t count = strlen(order);
	struct operation *operations[MOST];
	struct fid_mc *groups[MOST];
	char results[MOST][MOST] = { 0 };

	trying("the members %s", order);
	for (size_t i = 0; i < count; i++)
		groups[i] = start_join(nodes[order[i] - '0'], sets[order[i] - '0']);
	for (size_t i = 0; i < count; i++) {
		struct node *node = nodes[order[i] - '0'];

		await_join(node, groups[i]);
		operations[i] = new_operation(node);
		POST(fi_allgather(node->ep, &order[i], 1, NULL, results[i], NULL,
				  fi_mc_addr(groups[i]), FI_UINT8, 0, operations[i]));
	}
	for (size_t i = 0; i < count; i++) {
		DONE(operations[i]);
		CHECK(!strcmp(results[i], order));
	}
}

TEST(collective_set_algebra, RDM)
{
	struct fid_av_set *sets[6], *all[6];
	struct node *nodes[6];

	for (size_t i = 0; i < 6; i++)
		nodes[i] = NODE(.caps = FI_COLLECTIVE);
	for (size_t i = 0; i < 6; i++) {
		for (size_t j = 0; j < 6; j++)
			insert(nodes[i], &nodes[j]->name);
		OK(fi_av_set(nodes[i]->av, &(struct fi_av_set_attr){ .flags = FI_UNIVERSE },
			     &all[i], NULL));
		own(nodes[i], &all[i]->fid);
		sets[i] = open_range(nodes[i], 1, 1000, 2);
	}
	expect_members(nodes, all, "012345");
	expect_members(nodes, sets, "135");
	for (size_t i = 0; i < 6; i++) {
		OK(fi_av_set_union(sets[i], all[i]));
		OK(fi_av_set_union(sets[i], sets[i]));
	}
	expect_members(nodes, sets, "135024");
	for (size_t i = 0; i < 6; i++) {
		OK(fi_av_set_intersect(sets[i], open_range(nodes[i], 0, 4, 1)));
		OK(fi_av_set_diff(sets[i], open_range(nodes[i], 2, 2, 0)));
		OK(fi_av_set_remove(sets[i], 1));
		OK(fi_av_set_insert(sets[i], 1));
	}
	expect_members(nodes, sets, "3041");

	EQUAL(fi_av_set_insert(sets[0], 1), -FI_EINVAL);
	EQUAL(fi_av_set_insert(sets[0], 6), -FI_EINVAL);
	EQUAL(fi_av_set_insert(sets[0], FI_ADDR_NOTAVAIL), -FI_EINVAL);
	EQUAL(fi_av_set_remove(sets[0], 2), -FI_EINVAL);
	EQUAL(fi_av_set_union(sets[0], sets[1]), -FI_EINVAL);
	EQUAL(fi_av_set(nodes[0]->av, &(struct fi_av_set_attr){ .end_addr = 3 }, all, NULL),
	      -FI_EINVAL);
	EQUAL(fi_av_set(nodes[0]->av, &(struct fi_av_set_attr){ .start_addr = 1, .stride = 1 }, all,
			NULL),
	      -FI_EINVAL);
}
