/* The limit on pinned memory, which on hardware covers the queues too. */
#include <sched.h>
#include <sys/resource.h>

#include "hardware.h"

TEST(hardware_full_memlock_evicts_and_then_copies, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });

	capture_log();
	device.memlock = counts.pinned + 3 * MIB;
	for (int i = 0; i < 6; i++)
		EXCHANGE(p.a, p.b, .len = MIB);
	CHECK(counts.bytes_sent < MIB && !warnings[0]);
	close_node(p.a);
	close_node(p.b);
	p = connected_pair((struct options){ 0 });
	device.memlock = counts.pinned;
	EXCHANGE(p.a, p.b, .len = 4 * MIB);
	CHECK(counts.bytes_sent > 4 * MIB);
	LOGGED("must be copied");
}

/* Each has had a peer, so it has the receives, and then its cache takes all that is left. */
TEST(hardware_full_memlock_evicts_for_a_queue_pair, RDM)
{
	struct pair first, second;

	/* Only the first attempt counts. */
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 1);
	first = connected_pair((struct options){ 0 });
	second = connected_pair((struct options){ 0 });
	EXCHANGE(first.a, first.b, .len = MIB);
	EXCHANGE(second.a, second.b, .len = MIB);
	close_node(first.b);
	close_node(second.b);
	AWAIT(counts.queue_pairs == 0);
	device.memlock = counts.pinned;
	EXCHANGE(first.a, second.a, .len = 8, .peer = insert(first.a, &second.a->name));
}

/* The peers stand for other processes, so their first buffers are not counted. */
static void expect_buffers_within_memlock(void)
{
	const rlim_t limit = 8 * MIB;
	struct node *hub, *peers[30];
	size_t before;

	if (!shares_receives())
		skip("the peers' own receives would be counted too");
	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ limit, limit }))
		skip("the memlock limit is lower already");
	for (size_t i = 0; i < COUNT(peers); i++)
		peers[i] = NODE(0);
	before = counts.pinned;
	hub = NODE(0);
	for (size_t i = 0; i < COUNT(peers); i++)
		EXCHANGE(hub, peers[i], .len = 8, .peer = insert(hub, &peers[i]->name));
	set_wire(WIRE_HELD);
	for (size_t i = 0; i < 20 * COUNT(peers); i++)
		SEND(hub, .len = 5000, .peer = i % COUNT(peers));
	idle(1);
	set_wire(WIRE_OPEN);
	for (size_t i = 0; i < 20 * COUNT(peers); i++)
		DONE(RECV(peers[i % COUNT(peers)], .len = 5000));
	CHECK(counts.pinned - before < limit);
}

TEST(hardware_buffers_leave_memlock_for_queue_pairs, RDM)
{
	drop_capabilities();
	expect_buffers_within_memlock();
}

/* There a process has every capability, and the limit still holds. */
TEST(hardware_buffers_leave_memlock_in_a_user_namespace, RDM)
{
	if (unshare(CLONE_NEWUSER))
		skip("no user namespace can be made");
	expect_buffers_within_memlock();
}

TEST(hardware_huge_pages_are_copied_and_the_cure_is_named, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });

	capture_log();
	device.huge_pages = true;
	EXCHANGE(p.a, p.b, .len = 100000);
	LOGGED("RDMAV_HUGEPAGES_SAFE=1");
}
