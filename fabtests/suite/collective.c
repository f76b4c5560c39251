/* AV sets, and collectives among members that stay well. */
#include "team.h"

#include <math.h>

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
