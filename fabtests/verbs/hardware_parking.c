/* Endpoints with more peers than connections, on the double. */
#include "hardware.h"

#define PEERS 5

struct star {
	struct node *hub, *peers[PEERS];
};

/* The hub has two connections, so it has parked at least the first peer's. */
static struct star open_star(struct options options)
{
	struct star star;

	for (size_t i = 0; i < PEERS; i++)
		star.peers[i] = open_node(options);
	set_number("FI_VERBS_MAX_CONNECTIONS", 2);
	star.hub = open_node(options);
	for (size_t i = 0; i < PEERS; i++) {
		insert(star.peers[i], &star.hub->name);
		EQUAL(insert(star.hub, &star.peers[i]->name), i);
		EXCHANGE(star.hub, star.peers[i], .len = 8, .peer = i);
	}
	AWAIT(counts.queue_pairs <= 4);
	return star;
}

MANUAL_TEST(hardware_parked_channel_is_woken_from_either_side, RDM)
{
	struct star star = open_star((struct options){ 0 });

	for (size_t round = 0; round < 4; round++) {
		for (size_t i = 0; i < PEERS; i++) {
			if (round % 2)
				EXCHANGE(star.hub, star.peers[i], .len = 30000 * i, .peer = i);
			else
				EXCHANGE(star.peers[i], star.hub, .len = 30000 * i);
		}
	}
	CHECK(counts.connections > 3 * (size_t)PEERS);
}

/* Both ask before either looks, and one then runs ahead by a varying number of rounds. */
MANUAL_TEST(hardware_parked_channel_is_woken_from_both_sides, RDM)
{
	struct star star = open_star((struct options){ 0 });

	for (size_t turn = 0; turn < 4 * (size_t)PEERS; turn++) {
		struct node *peer = star.peers[turn % PEERS], *late = turn % 2 ? peer : star.hub;
		struct operation *out = SEND(star.hub, .len = 8, .peer = turn % PEERS);
		struct operation *in = SEND(peer, .len = 8);

		late->paused = true;
		for (size_t i = 0; i < turn / 2; i++)
			idle(0);
		late->paused = false;
		DELIVERED(out, RECV(peer, .len = 8));
		DELIVERED(in, RECV(star.hub, .len = 8));
	}
}

/*
 * Everybody is short of room, and random nodes pause while the others go on. Time jumps, so that
 * busy connections are parked too, attempts are withdrawn, and rdma_cm gives up on requests.
 */
MANUAL_TEST(hardware_parking_loses_and_reorders_nothing, RDM)
{
	enum {
		MESSAGES = 1500
	};
	static const size_t sizes[] = { 0, 8, 3000, 16000, 16000, 70000 };
	static struct operation *sends[MESSAGES], *receives[MESSAGES];
	unsigned int seed = config.seed;
	struct node *nodes[PEERS];

	set_number("FI_VERBS_MAX_CONNECTIONS", 2);
	set_number("FI_WEFT_PEER_TIMEOUT_MS", 100000000);
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 100000000);
	device.slow = true;
	for (size_t i = 0; i < PEERS; i++)
		nodes[i] = NODE(.caps = FI_DIRECTED_RECV);
	for (size_t i = 0; i < (size_t)PEERS * PEERS; i++)
		insert(nodes[i / PEERS], &nodes[i % PEERS]->name);
	for (size_t i = 0; i < (size_t)PEERS * PEERS; i++)
		EXCHANGE(nodes[i / PEERS], nodes[i % PEERS], .len = 8, .peer = i % PEERS);
	for (size_t i = 0; i < MESSAGES; i++) {
		size_t from = (size_t)rand_r(&seed) % PEERS, to = (size_t)rand_r(&seed) % PEERS;
		size_t len = sizes[(size_t)rand_r(&seed) % COUNT(sizes)];

		receives[i] = RECV(nodes[to], .len = len, .directed = true, .peer = from);
		sends[i] = SEND(nodes[from], .len = len, .peer = to);
		nodes[from]->paused = rand_r(&seed) % 4 == 0;
		skip_ahead(rand_r(&seed) % 20 ? 5 : 1000);
		if (rand_r(&seed) % 30 == 0 && !device.iwarp)
			time_out_requests();
		for (int rounds = rand_r(&seed) % 8; rounds; rounds--)
			progress();
	}
	for (size_t i = 0; i < PEERS; i++)
		nodes[i]->paused = false;
	for (size_t i = 0; i < MESSAGES; i++) {
		AWAIT((skip_ahead(5), sends[i]->done && receives[i]->done));
		DELIVERED(sends[i], receives[i]);
	}
	CHECK(counts.connections > 10 * (size_t)PEERS * PEERS);
}

/* The other side has stopped waiting for the confirmation, so what was sent now would be lost. */
MANUAL_TEST(hardware_parked_channel_survives_an_answer_read_too_late, RDM)
{
	struct star star = open_star((struct options){ 0 });
	size_t pairs, connections = counts.connections;
	struct operation *send;

	if (device.iwarp)
		skip("its connection manager needs no confirmation");
	idle(5);
	pairs = counts.queue_pairs;
	star.hub->paused = true;
	send = SEND(star.peers[0], .len = 8);
	AWAIT(counts.queue_pairs > pairs);
	star.peers[0]->paused = true;
	star.hub->paused = false;
	AWAIT(counts.connections > connections);
	time_out_requests();
	idle(5);
	star.peers[0]->paused = false;
	DELIVERED(send, RECV(star.hub, .len = 8));
	EQUAL(counts.connections, connections + 2);
}

MANUAL_TEST(hardware_parked_peer_that_has_gone_fails_a_send, RDM)
{
	struct star star;

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(200));
	star = open_star((struct options){ 0 });
	close_node(star.peers[0]);
	FAILS(SEND(star.hub, .len = 8, .peer = 0), FI_ECONNRESET);
}

MANUAL_TEST(hardware_parked_peer_that_has_restarted_gets_no_old_stream, RDM)
{
	struct star star = open_star((struct options){ 0 });
	struct name name = star.peers[0]->name;
	struct node *successor;

	close_node(star.peers[0]);
	successor = NODE(.at = &name);
	FAILS(SEND(star.hub, .len = 8, .peer = 0), FI_ECONNRESET);
	EXCHANGE(star.hub, successor, .len = 8, .peer = 0);
}

MANUAL_TEST(hardware_parked_peer_is_watched_only_while_it_is_awaited, RDM)
{
	struct star star = open_star((struct options){ .caps = FI_DIRECTED_RECV });
	size_t connections = counts.connections;
	struct operation *receive;

	skip_ahead(60000);
	idle(20);
	EQUAL(counts.connections, connections);
	receive = RECV(star.hub, .len = 8, .directed = true, .peer = 0);
	close_node(star.peers[0]);
	AWAIT((skip_ahead(1000), receive->done));
	FAILS(receive, FI_ECONNRESET);
}

/* The budget has room, but the program's own registrations have taken it. */
MANUAL_TEST(hardware_refusal_of_a_queue_pair_parks_another, RDM)
{
	struct node *hub, *peers[8];

	if (tiny())
		skip("it has no inline data to give up first");
	capture_log();
	for (size_t i = 0; i < COUNT(peers); i++)
		peers[i] = NODE(0);
	hub = NODE(0);
	for (size_t i = 0; i < COUNT(peers); i++) {
		if (i == 3)
			device.memlock = counts.pinned + 64 * KIB * !shares_receives();
		EXCHANGE(hub, peers[i], .len = 8, .peer = insert(hub, &peers[i]->name));
	}
	LOGGED("its peers take turns");
}
