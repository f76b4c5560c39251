/* TCP connections that are closed while they are idle, and opened again on demand. */
#include "user.h"

#define RANKS 24
#define RANK_LIMIT 20 /* descriptors */

/* The peer is inserted again once the connection is gone, and gets its old address. */
static void park(struct node *node, const struct name *peer, size_t descriptors_after)
{
	OK(fi_av_remove(node->av, &(fi_addr_t){ 0 }, 1, 0));
	AWAIT(count_descriptors() == descriptors_after);
	EQUAL(insert(node, peer), 0);
}

TEST(parked_connection_works_again_from_either_side, RDM)
{
	size_t descriptors;
	struct pair p;

	need_tcp();
	p = PAIR(0);
	descriptors = count_descriptors();
	EXCHANGE(p.a, p.b, .len = 8);
	for (int round = 0; round < 4; round++) {
		struct node *parker = round & 1 ? p.a : p.b, *other = round & 1 ? p.b : p.a;
		struct node *first = round & 2 ? p.a : p.b, *second = round & 2 ? p.b : p.a;

		trying("round %d", round);
		EQUAL(count_descriptors(), descriptors + 2);
		park(parker, &other->name, descriptors);
		EXCHANGE(first, second, .len = 100 * KIB);
		EXCHANGE(second, first, .len = 8);
	}
}

/* The client may be told to try again. Once its inject is accepted, it makes no further call. */
MANUAL_TEST(parked_connection_takes_an_inject_from_a_client_that_was_away, RDM)
{
	struct operation *receive;
	size_t descriptors;
	struct pair p;

	need_tcp();
	p = PAIR(0);
	descriptors = count_descriptors();
	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	p.a->paused = true;
	park(p.b, &p.a->name, descriptors + 1);
	receive = RECV(p.b, .len = 8);
	p.a->paused = false;
	SEND(p.a, .len = 8, .seed = 1, .form = INJECT);
	p.a->paused = true;
	BROUGHT(receive, 8, 1);
}

/* Returns a node whose connection to a child, at address 0, has been parked by the child. */
static struct node *be_parked_by(struct process *child, struct name *name)
{
	size_t descriptors;
	struct node *node;

	need_tcp();
	if (in_child(child)) {
		node = TOWARD(child, 0);
		tell(child, &node->name, sizeof(*name));
		DONE(RECV(node, .len = 8));
		OK(fi_av_remove(node->av, &(fi_addr_t){ 0 }, 1, 0));
		synchronize(child);
		FAIL("the child was meant to be killed");
	}
	node = TOWARD(child, .caps = FI_DIRECTED_RECV);
	hear(child, name, sizeof(*name));
	descriptors = count_descriptors();
	DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
	AWAIT(count_descriptors() == descriptors);
	return node;
}

TEST(parked_peer_that_dies_fails_a_directed_receive, RDM)
{
	struct process child;
	struct name name;
	struct operation *receive = RECV(be_parked_by(&child, &name), .len = 8, .directed = true);

	idle(100);
	CHECK(!receive->done);
	kill_child(&child);
	expect_peer_gone(receive);
}

TEST(parked_peer_that_restarts_is_reached_without_an_error, RDM)
{
	struct process child;
	struct name name;
	struct node *node = be_parked_by(&child, &name), *successor;

	kill_child(&child);
	successor = NODE(.at = &name);
	EXCHANGE(node, successor, .len = 1000, .flags = FI_DELIVERY_COMPLETE);
	EXCHANGE(node, successor, .len = 8, .form = INJECT);
}

static void be_a_rank(struct process *parent, size_t rank)
{
	struct operation *sends[RANKS], *receives[RANKS];
	struct name names[RANKS];
	struct node *node;

	/* The streams to the earlier ranks would count against the limit. */
	EQUAL(dup2(parent->stream, 3), 3);
	parent->stream = 3;
	for (int fd = 4; fd < 4 * RANKS; fd++)
		close(fd);
	limit_descriptors(RANK_LIMIT);
	node = NODE(.caps = FI_TAGGED);
	tell(parent, &node->name, sizeof(node->name));
	hear(parent, names, sizeof(names));
	for (size_t peer = 0; peer < RANKS; peer++) {
		EQUAL(insert(node, &names[peer]), peer);
		receives[peer] = RECV(node, .len = 1000, .tag = peer + 1);
	}
	for (size_t step = 0; step < RANKS; step++) {
		size_t peer = (rank + step) % RANKS;

		sends[peer] = SEND(node, .len = 1000, .tag = rank + 1, .peer = peer,
				   .seed = 1 + rank * RANKS + peer);
	}
	for (size_t peer = 0; peer < RANKS; peer++) {
		trying("rank %zu with %zu", rank, peer);
		for (int64_t end = deadline_in(6 * PATIENCE_MS);
		     !(sends[peer]->done && receives[peer]->done) && now_ms() < end; sleep_ms(2))
			progress();
		DONE(sends[peer]);
		BROUGHT(receives[peer], 1000, 1 + peer * RANKS + rank);
	}
	synchronize(parent);
	leave();
}

TEST(parked_connections_carry_an_all_to_all_past_the_limit, RDM)
{
	struct process ranks[RANKS];
	struct name names[RANKS];

	need_tcp();
	allow_seconds(120);
	for (size_t rank = 0; rank < RANKS; rank++) {
		if (in_child(&ranks[rank]))
			be_a_rank(&ranks[rank], rank);
		hear(&ranks[rank], &names[rank], sizeof(names[rank]));
	}
	for (size_t rank = 0; rank < RANKS; rank++)
		tell(&ranks[rank], names, sizeof(names));
	for (size_t rank = 0; rank < RANKS; rank++)
		hear(&ranks[rank], &(char){ 0 }, 1);
	for (size_t rank = 0; rank < RANKS; rank++)
		tell(&ranks[rank], "", 1);
	for (size_t rank = 0; rank < RANKS; rank++)
		reap(&ranks[rank]);
}
