/* Reads and writes that the NIC carries out alone, and what a refused one must not cost. */
#include "hardware.h"

#define SIZE (64 * KIB)

/* Returns when both ends have finished the handshake. */
static struct pair direct_pair(struct options options)
{
	struct pair p;

	if (device.iwarp)
		skip("on iWARP the target's CPU serves reads and writes");
	options.caps |= FI_RMA;
	options.progress = FI_PROGRESS_MANUAL;
	p = connected_pair(options);
	EXCHANGE(p.b, p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	return p;
}

static void write_and_read_alone(struct pair p, const struct region *region, size_t len)
{
	struct operation *write;

	p.b->paused = true;
	write = DONE(WRITE(p.a, .len = len, .region = region, .flags = FI_DELIVERY_COMPLETE));
	CHECK(holds(region->buf, len, write->transfer.seed));
	BROUGHT(READ(p.a, .len = len, .region = region), len, write->transfer.seed);
	p.b->paused = false;
}

static struct region closed_region(struct node *node)
{
	struct region *region = expose(node, SIZE, REMOTE_ACCESS);

	close_owned(node, &region->mr->fid);
	return *region;
}

/* A round trip of frames comes after the fragments that renew the queue pair. */
static void let_recover(struct pair p)
{
	for (int i = 0; i < 2; i++) {
		EXCHANGE(p.a, p.b, .len = 8, .flags = FI_DELIVERY_COMPLETE);
		EXCHANGE(p.b, p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	}
}

MANUAL_TEST(hardware_direct_needs_no_call_by_the_target, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *there = expose(p.b, 3 * MIB, REMOTE_ACCESS);

	device.places_late = true;
	for (size_t len = 0; len <= there->len; len = next_size(len)) {
		trying("%zu bytes", len);
		write_and_read_alone(p, there, len);
	}
	write_and_read_alone((struct pair){ p.b, p.a }, expose(p.a, 8, REMOTE_ACCESS), 8);
	EQUAL(counts.too_early, 0);
}

MANUAL_TEST(hardware_direct_follows_messages_that_the_target_has_not_read, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);
	struct double_counts before = counts;

	p.b->paused = true;
	set_wire(WIRE_HELD);
	SEND(p.a, .len = 8, .seed = 1, .form = INJECT);
	EQUAL(TRY(p.a, FI_WRITE, .len = 8, .region = region, .form = INJECT), -FI_EAGAIN);
	READ(p.a, .len = 8, .region = region);
	idle(1);
	EQUAL(counts.reads + counts.writes, before.reads + before.writes);
	set_wire(WIRE_OPEN);
	SEND(p.a, .len = 8, .seed = 2, .form = INJECT);
	WRITE(p.a, .len = 8, .seed = 3, .region = region, .form = INJECT);
	BROUGHT(READ(p.a, .len = 8, .region = region), 8, 3);
	p.b->paused = false;
	BROUGHT(RECV(p.b, .len = 8), 8, 1);
	BROUGHT(RECV(p.b, .len = 8), 8, 2);
}

MANUAL_TEST(hardware_direct_write_is_placed_before_what_follows_it, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);

	device.places_late = true;
	for (uint64_t seed = 1; seed < 50; seed++) {
		DONE(WRITE(p.a, .len = 100, .seed = seed, .region = region));
		EXCHANGE(p.a, p.b, .len = 8);
		CHECK(holds(region->buf, 100, seed));
	}
	p.b->paused = true;
	DONE(WRITE(p.a, .len = SIZE, .seed = 50, .region = region, .data = 7));
	p.b->paused = false;
	EQUAL(next_loose(p.b)->entry.data, 7);
	CHECK(holds(region->buf, SIZE, 50));
}

TEST(hardware_direct_accesses_overlap_and_a_write_waits_for_reads, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);
	struct double_counts before = counts;
	struct operation *reads[2];

	device.demands_fences = true;
	set_wire(WIRE_HELD);
	for (size_t i = 0; i < COUNT(reads); i++) {
		WRITE(p.a, .len = SIZE, .seed = i + 1, .region = region);
		reads[i] = READ(p.a, .len = SIZE, .region = region);
	}
	EQUAL(counts.reads + counts.writes - before.reads - before.writes, 2 * COUNT(reads));
	set_wire(WIRE_OPEN);
	for (size_t i = 0; i < COUNT(reads); i++)
		BROUGHT(reads[i], SIZE, i + 1);
}

TEST(hardware_direct_mistaken_keys_do_not_reach_the_nic, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, SIZE, FI_REMOTE_READ);

	FAILS(WRITE(p.a, .len = 8, .region = region), FI_EACCES);
	for (int bit = 0; bit < 64; bit++) {
		struct region wrong = *region;

		wrong.key ^= UINT64_C(1) << bit;
		FAILS(READ(p.a, .len = 8, .region = &wrong), FI_EACCES);
	}
	EQUAL(counts.refused_accesses, 0);
	CHECK(untouched(region->buf, SIZE));
}

/* Messages and accesses are under way in both directions when a NIC refuses one, or both do. */
MANUAL_TEST(hardware_direct_refusal_costs_nothing_else, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct node *nodes[] = { p.a, p.b };
	struct region *good[] = { expose(p.b, SIZE, REMOTE_ACCESS),
				  expose(p.a, SIZE, REMOTE_ACCESS) };
	struct region stale[] = { closed_region(p.b), closed_region(p.a) };
	size_t connections = counts.connections, pairs = counts.queue_pairs;

	for (unsigned int round = 1; round < 8; round++) {
		struct operation *sends[2][2], *reads[2], *wrong[2] = { NULL, NULL };
		size_t len = round & 4 ? SIZE : 8, refused = counts.refused_accesses;

		trying("round %u", round);
		for (int i = 0; i < 2; i++) {
			sends[i][0] = SEND(nodes[i], .len = len);
			WRITE(nodes[i], .len = len, .region = good[i]);
			if (round >> i & 1)
				wrong[i] = WRITE(nodes[i], .len = len, .region = &stale[i]);
			WRITE(nodes[i], .len = len, .seed = round, .region = good[i]);
			reads[i] = READ(nodes[i], .len = len, .region = good[i]);
			sends[i][1] = SEND(nodes[i], .len = len);
		}
		for (int i = 0; i < 2; i++) {
			DELIVERED(sends[i][0], RECV(nodes[!i], .len = len));
			DELIVERED(sends[i][1], RECV(nodes[!i], .len = len));
			BROUGHT(reads[i], len, round);
			CHECK(!wrong[i] || outcome(wrong[i]) == FI_EACCES);
			CHECK(untouched(stale[i].buf, SIZE));
		}
		EQUAL(counts.refused_accesses > refused, (round & 3) != 0);
		let_recover(p);
		write_and_read_alone(p, good[0], 8);
		write_and_read_alone((struct pair){ p.b, p.a }, good[1], 8);
	}
	FAILS(READ(p.a, .len = 8, .offset = SIZE - 7, .region = good[0]), FI_EACCES);
	let_recover(p);
	EQUAL(counts.connections, connections);
	EQUAL(counts.queue_pairs, pairs);
	EQUAL(counts.too_early, 0);
}

static size_t rings_too_large(const struct ibv_qp_init_attr *pair)
{
	return (size_t)1 << 30;
}

TEST(hardware_direct_goes_on_without_a_new_queue_pair, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS), stale = closed_region(p.b);

	device.memlock = counts.pinned + 16 * MIB;
	device.rings = rings_too_large;
	FAILS(READ(p.a, .len = 8, .region = &stale), FI_EACCES);
	let_recover(p);
	EQUAL(counts.queue_pairs, 2);
	DONE(WRITE(p.a, .len = SIZE, .seed = 1, .region = region));
	BROUGHT(READ(p.a, .len = SIZE, .region = region), SIZE, 1);
}

MANUAL_TEST(hardware_direct_binding_holds_for_a_key_that_is_out, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *counted = expose(p.b, SIZE, REMOTE_ACCESS),
		      *bound = expose(p.b, SIZE, REMOTE_ACCESS);
	struct fid_cntr *counter = open_counter(p.b);
	struct fid_ep *other;

	write_and_read_alone(p, counted, 8);
	write_and_read_alone(p, bound, 8);
	OK(fi_endpoint(p.b->domain, p.b->info, &other, NULL));
	OK(fi_mr_bind(bound->mr, &other->fid, 0));
	OK(fi_mr_bind(counted->mr, &counter->fid, FI_REMOTE_WRITE));
	FAILS(READ(p.a, .len = 8, .region = bound), FI_EACCES);
	for (uint64_t i = 1; i < 5; i++) {
		let_recover(p);
		DONE(WRITE(p.a, .len = SIZE, .seed = i, .region = counted));
		EQUAL(fi_cntr_read(counter), i);
		CHECK(holds(counted->buf, SIZE, i));
	}
	EQUAL(counts.refused_accesses, 1);
	close_owned(p.b, &counted->mr->fid);
	close_owned(p.b, &bound->mr->fid);
	OK(fi_close(&other->fid));
}

MANUAL_TEST(hardware_direct_is_counted_when_the_target_next_polls, RDM)
{
	struct pair p = direct_pair((struct options){ .caps = FI_RMA_EVENT, .counters = true });
	struct pair q = direct_pair((struct options){ .caps = FI_RMA_EVENT });
	struct region region = { .buf = guarded(8) };
	struct fid_cntr *counter = open_counter(q.b);

	write_and_read_alone(p, expose(p.b, 8, REMOTE_ACCESS), 8);
	AWAIT(fi_cntr_read(p.b->counters[REMOTE_READS]) == 1);
	EQUAL(fi_cntr_read(p.b->counters[REMOTE_WRITES]), 1);

	OK(fi_mr_reg(q.b->domain, region.buf, 8, REMOTE_ACCESS, 0, 0, FI_RMA_EVENT, &region.mr,
		     NULL));
	own(q.b, &region.mr->fid);
	OK(fi_mr_bind(region.mr, &counter->fid, FI_REMOTE_WRITE));
	region.key = fi_mr_key(region.mr);
	region.addr = (uintptr_t)region.buf;
	write_and_read_alone(q, &region, 8);
	AWAIT(fi_cntr_read(counter) == 1);
}

MANUAL_TEST(hardware_direct_waits_for_the_proof_of_the_auth_key, RDM)
{
	const struct options options = { .caps = FI_RMA, .auth_key = "one" };
	struct pair p = direct_pair(options), strangers;
	size_t before;

	write_and_read_alone(p, expose(p.b, SIZE, REMOTE_ACCESS), SIZE);
	EXCHANGE(p.b, p.a, .len = SIZE);
	before = counts.pairs_opened_to_peers;
	strangers = open_pair((struct options){ .caps = FI_RMA, .auth_key = "other" }, options);
	FAILS(READ(strangers.a, .len = 8, .region = expose(strangers.b, 8, REMOTE_ACCESS)),
	      FI_EACCES);
	CHECK(before > 0 && counts.pairs_opened_to_peers == before);
}

/* The usual probe is an empty write, which a queue pair that awaits the proof would refuse. */
TEST(hardware_direct_probes_a_busy_peer_that_awaits_the_proof, RDM)
{
	struct operation *send;
	size_t before;
	struct pair p;

	if (device.iwarp)
		skip("on iWARP a queue pair allows RDMA from the start");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", 40);
	p = PAIR(.auth_key = "one", .progress = FI_PROGRESS_MANUAL);
	send = SEND(p.a, .len = 8);
	AWAIT(counts.connections);
	p.b->paused = true;
	before = counts.sends;
	AWAIT(counts.sends >= before + 2);
	p.b->paused = false;
	DELIVERED(send, RECV(p.b, .len = 8));
	EQUAL(counts.connections, 1);
	EQUAL(counts.refused_accesses, 0);
}

TEST(hardware_direct_needs_the_basic_modes_at_both_ends, RDM)
{
	struct pair p = open_pair(
		(struct options){ .caps = FI_RMA },
		(struct options){ .caps = FI_RMA, .mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY });
	struct region *region = expose(p.b, SIZE, REMOTE_ACCESS);

	DONE(WRITE(p.a, .len = SIZE, .seed = 1, .region = region));
	BROUGHT(READ(p.a, .len = SIZE, .region = region), SIZE, 1);
	EQUAL(counts.queue_pairs, 2);
}

TEST(hardware_direct_outlasts_parking, RDM)
{
	struct node *hub, *peers[4];
	struct region *regions[COUNT(peers)];

	set_number("FI_VERBS_MAX_CONNECTIONS", 2);
	hub = NODE(.caps = FI_RMA);
	for (size_t i = 0; i < COUNT(peers); i++) {
		peers[i] = NODE(.caps = FI_RMA);
		regions[i] = expose(peers[i], SIZE, REMOTE_ACCESS);
		insert(hub, &peers[i]->name);
	}
	device.places_late = true;
	for (uint64_t seed = 1; seed < 4 * COUNT(peers); seed++) {
		size_t i = seed % COUNT(peers), writes;

		trying("turn %zu", (size_t)seed);
		DONE(READ(hub, .len = 8, .region = regions[i], .peer = i));
		CHECK(seed <= COUNT(peers) || holds(regions[i]->buf, SIZE, seed - COUNT(peers)));
		writes = counts.writes;
		DONE(WRITE(hub, .len = SIZE, .seed = seed, .region = regions[i], .peer = i));
		CHECK(device.iwarp || counts.writes > writes);
	}
	CHECK(counts.connections > COUNT(peers));
}

MANUAL_TEST(hardware_direct_copies_what_cannot_be_registered, RDM)
{
	struct pair p = direct_pair((struct options){ 0 });
	struct region *region = expose(p.b, 3 * MIB, REMOTE_ACCESS);

	device.memlock = counts.pinned;
	write_and_read_alone(p, region, region->len);
}
