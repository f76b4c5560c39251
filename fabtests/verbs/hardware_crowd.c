/* Large jobs, on the double: full backlogs, a swamped subnet manager, and peers that stall. */
#include <sys/resource.h>

#include "hardware.h"

#define CROWD 2000
#define MEMLOCK (64 * MIB)
/* A queue, its events and its connections' events. */
#define DESCRIPTORS_EACH 3

/* The endpoints share one domain and have the shortest queues, so that so many are quick to open.
 */
static struct node *open_crowd(struct fid_ep **members, size_t count)
{
	const struct ibv_device_attr limits = device.limits;
	struct rlimit files;
	struct node *crowd;

	OK(getrlimit(RLIMIT_NOFILE, &files));
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files) || files.rlim_max < (count + 100) * DESCRIPTORS_EACH)
		skip("\"ulimit -n\" is too low");
	device.limits.max_qp_wr = 15;
	device.limits.max_cqe = 31;
	crowd = DOMAIN(0);
	for (size_t i = 0; i < count; i++) {
		members[i] = create_endpoint(crowd, crowd->info);
		OK(fi_enable(members[i]));
	}
	device.limits = limits;
	return crowd;
}

/*
 * Rank 0 computes for longer than rdma_cm waits, and has room for only some of its peers. No limit
 * of the grace period applies to it, since its host answers.
 */
MANUAL_TEST(crowd_connects_to_a_busy_rank_within_memlock, RDM)
{
	static struct operation *sends[CROWD], *receives[CROWD];
	static struct fid_ep *members[CROWD];
	struct node *crowd, *hub;

	if (tiny())
		skip("its few receives would make it slow");
	crowd = open_crowd(members, CROWD);
	drop_capabilities();
	set_process_memlock(MEMLOCK);
	hub = NODE(.caps = FI_DIRECTED_RECV);
	insert(crowd, &hub->name);
	hub->paused = true;
	for (size_t i = 0; i < CROWD; i++) {
		struct name name = name_of(&members[i]->fid);

		EQUAL(insert(hub, &name), i);
		sends[i] = SEND(crowd, .ep = members[i], .len = 1000, .seed = i + 1);
	}
	AWAIT(counts.dropped_requests >= CROWD - device.backlog);
	if (!device.iwarp) {
		time_out_requests();
		AWAIT(counts.dropped_requests == CROWD - device.backlog + CROWD);
	}
	/* It accepts the requests that have timed out too, and must not wait for those. */
	hub->paused = false;
	for (size_t i = 0; i < CROWD; i++) {
		BROUGHT(RECV(hub, .len = 1000, .directed = true, .peer = i), 1000, i + 1);
		DONE(sends[i]);
	}
	for (size_t i = 0; i < CROWD; i++) {
		receives[i] = RECV(crowd, .ep = members[i], .len = 1000);
		sends[i] = SEND(hub, .len = 1000, .peer = i);
	}
	for (size_t i = 0; i < CROWD; i++)
		DELIVERED(sends[i], receives[i]);
	CHECK(counts.queue_pairs < 2 * (size_t)CROWD);
	EQUAL(counts.refused_pins, 0);
	CHECK(counts.most_pinned <= MEMLOCK * 3 / 4);
}

/* These are the figures of fi_verbs(7). */
static void expect_connections_within(uint64_t caps, size_t large, size_t small)
{
	struct node *hub, *peers[24];

	if (tiny())
		skip("its queues are shorter");
	drop_capabilities();
	for (size_t i = 0; i < COUNT(peers); i++)
		peers[i] = NODE(.caps = caps);
	/* The large connections get a quarter of the room, and the shared receives stop early. */
	set_process_memlock(shares_receives() ? 4 * MIB : (caps ? 10 : 8) * MIB);
	hub = NODE(.caps = caps);
	for (size_t i = 0; i < COUNT(peers); i++) {
		size_t before = counts.most_pinned;

		trying("peer %zu", i);
		EXCHANGE(hub, peers[i], .len = 8, .peer = insert(hub, &peers[i]->name));
		if (i >= 2)
			CHECK(counts.most_pinned - before <= (i < 8 ? large : small));
	}
	EQUAL(counts.queue_pairs, (caps ? 4 : 2) * COUNT(peers));
}

MANUAL_TEST(hardware_connections_pin_no_more_than_is_budgeted, RDM)
{
	if (shares_receives())
		expect_connections_within(0, 64 * KIB, 20 * KIB);
	else
		expect_connections_within(0, 368 * KIB, 124 * KIB);
}

MANUAL_TEST(hardware_connections_with_rma_pin_no_more_than_is_budgeted, RDM)
{
	if (device.iwarp)
		skip("there is no second queue pair");
	if (shares_receives())
		expect_connections_within(FI_RMA, 84 * KIB, 40 * KIB);
	else
		expect_connections_within(FI_RMA, 408 * KIB, 164 * KIB);
}

MANUAL_TEST(hardware_silent_host_is_given_up, RDM)
{
	struct operation *send;
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", 50);
	p = PAIR(0);
	device.answers_no_request = true;
	send = SEND(p.a, .len = 8);
	AWAIT((time_out_requests(), send->done));
	FAILS(send, FI_ETIMEDOUT);
}

/* The queries fail for longer than the grace period, which is for peers that have not started. */
MANUAL_TEST(hardware_swamped_subnet_manager_gets_the_peer_timeout, RDM)
{
	struct operation *send;
	struct pair p = PAIR(0);

	device.failing_routes = UINT32_MAX;
	send = SEND(p.a, .len = 8);
	AWAIT(device.failing_routes < UINT32_MAX);
	skip_ahead(15000);
	AWAIT(device.failing_routes < UINT32_MAX - 4 || send->done);
	device.failing_routes = 0;
	DELIVERED(send, RECV(p.b, .len = 8));
}

/* Each stalled peer holds all that it is allowed, of buffers or of requests. */
static void expect_progress_past_stalled_peers(size_t len)
{
	struct node *hub = NODE(0), *peers[80], *lively = NODE(0);
	const size_t count = COUNT(peers);

	if (tiny())
		skip("its completion queue has no entry to spare");
	for (size_t i = 0; i < count; i++) {
		peers[i] = NODE(0);
		EXCHANGE(hub, peers[i], .len = 8, .peer = insert(hub, &peers[i]->name));
	}
	stall_connections(true);
	for (size_t i = 0; i < count; i++) {
		for (int tries = 0; tries < 200; tries++)
			AMONG(TRY(hub, FI_SEND, .len = len, .peer = i, .form = INJECT), 0,
			      -FI_EAGAIN);
		progress();
	}
	EQUAL(insert(hub, &lively->name), count);
	for (int i = 0; i < 200; i++)
		EXCHANGE(hub, lively, .len = len, .peer = count);
	stall_connections(false);
}

MANUAL_TEST(hardware_stalled_peers_leave_buffers_for_others, RDM)
{
	expect_progress_past_stalled_peers(1000);
}

MANUAL_TEST(hardware_stalled_peers_leave_requests_for_others, RDM)
{
	expect_progress_past_stalled_peers(1);
}
