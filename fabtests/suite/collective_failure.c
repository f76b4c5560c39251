/* Groups that break, and members that are replaced. */
#include "team.h"

#include <stdio.h>

#define NOBODY SIZE_MAX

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
		DONE(SEND(world->nodes[i], .len = 8, .peer = world->addresses[i][5],
			  .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE));
	}
	kill_child(&child);
	world->nodes[world->count++] = NODE(.caps = FI_COLLECTIVE, .at = &names[5]);
	for (size_t i = 0; i < 6; i++)
		world->addresses[5][i] = insert(world->nodes[5], &names[i]);
	team = form_team(world, 6);
	for (size_t i = 0; i < 5; i++)
		EXCHANGE(world->nodes[i], world->nodes[5], .len = 8,
			 .peer = world->addresses[i][5]);
	perform(&team, FI_ALLTOALL, 1, 0);
}
