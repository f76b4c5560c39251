/* Peers, wires and devices that fail, on the double. */
#include "hardware.h"

static void expect_failure(struct operation *const *operations, size_t count)
{
	for (size_t i = 0; i < count; i++)
		CHECK(outcome(operations[i]) != 0);
}

/* Unsignalled requests complete too when they are flushed. */
TEST(hardware_flush_fits_the_completion_queue, RELIABLE)
{
	struct pair p = connected_pair((struct options){ .caps = FI_RMA });
	struct region *region = expose(p.b, 90000, REMOTE_ACCESS);
	struct operation *operations[2];

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 1);
	set_wire(WIRE_HELD);
	operations[0] = READ(p.a, .len = 90000, .region = region);
	operations[1] = SEND(p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	for (int i = 0; i < 100000 && !TRY(p.a, FI_SEND, .len = 8, .form = INJECT); i++)
		continue;
	set_wire(WIRE_CUT);
	expect_failure(operations, COUNT(operations));
	idle(1);
	p.a->loose = NULL;
}

/* A request that the NIC has not carried out would die with the process. */
MANUAL_TEST(hardware_send_completes_when_the_peers_nic_has_it, RDM)
{
	static const size_t sizes[] = { 0, 8, 1000, 16 * KIB };
	struct pair p = connected_pair((struct options){ 0 });

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		size_t len = sizes[i / 2];
		struct operation *send;

		trying("%zu bytes", len);
		p.b->paused = true;
		set_wire(WIRE_HELD);
		send = SEND(p.a, .len = len, .flags = i % 2 && len < KIB ? FI_INJECT : 0);
		idle(2);
		CHECK(!send->done);
		set_wire(WIRE_OPEN);
		DONE(send);
		p.b->paused = false;
		DELIVERED(send, RECV(p.b, .len = len));
	}
}

TEST(hardware_send_that_never_left_fails, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });

	set_wire(WIRE_CUT);
	CHECK(outcome(SEND(p.a, .len = 8)) != 0);
}

TEST(hardware_idle_connection_notices_a_dead_host, RELIABLE)
{
	struct operation *receive;
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", 100);
	p = connected_pair(
		(struct options){ .caps = config.type == FI_EP_RDM ? FI_DIRECTED_RECV : 0 });
	receive = RECV(p.a, .len = 8, .directed = true);
	idle(120);
	CHECK(!receive->done);
	set_wire(WIRE_CUT);
	expect_failure(&receive, 1);
}

TEST(hardware_lost_region_of_a_dying_peer_is_a_reset, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });
	struct operation *receive = RECV(p.b, .len = 100000);

	set_wire(WIRE_DYING);
	SEND(p.a, .len = 100000);
	FAILS(receive, FI_ECONNRESET);
}

TEST(hardware_lost_receive_buffer_of_a_dying_peer_is_a_reset, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });

	set_wire(WIRE_BARE);
	FAILS(SEND(p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE), FI_ECONNRESET);
}

TEST(hardware_device_failure_wakes_and_fails_everything, RELIABLE)
{
	struct fi_cq_tagged_entry entry;
	struct operation *send;
	struct pair p;

	capture_log();
	p = connected_pair((struct options){ .wait = FI_WAIT_UNSPEC });
	set_wire(WIRE_HELD);
	send = SEND(p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	raise_event(IBV_EVENT_DEVICE_FATAL);
	EQUAL(fi_cq_sread(p.a->tx_cq, &entry, 1, NULL, scaled(PATIENCE_MS)), -FI_EAVAIL);
	FAILS(send, FI_EIO);
	LOGGED("see dmesg");
	set_wire(WIRE_CUT);
}

static void overrun_queue(void)
{
	raise_event(IBV_EVENT_CQ_ERR);
}

static void unplug(void)
{
	device.removed = true;
	raise_event(IBV_EVENT_PORT_ACTIVE);
}

TEST(hardware_loss_of_a_queue_or_the_device_fails_operations, RELIABLE)
{
	static void (*const losses[])(void) = { overrun_queue, announce_removal, unplug };

	for (size_t i = 0; i < COUNT(losses); i++) {
		struct pair p = connected_pair((struct options){ 0 });
		struct operation *send;

		trying("loss %zu", i);
		set_wire(WIRE_HELD);
		send = SEND(p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
		losses[i]();
		expect_failure(&send, 1);
		set_wire(WIRE_CUT);
		close_node(p.a);
		close_node(p.b);
		set_wire(WIRE_OPEN);
	}
}

/* The endpoints of such a domain have a worker each, and one of those reads the event. */
TEST(hardware_device_failure_reaches_every_endpoint, DGRAM)
{
	struct fid_cq *queues[2];
	struct fi_cq_tagged_entry entry;
	struct node *node;
	char buffer[8];

	set_number("FI_WEFT_PEER_TIMEOUT_MS", 100);
	node = NODE(.threading = FI_THREAD_SAFE);
	for (size_t i = 0; i < COUNT(queues); i++) {
		struct fid_ep *ep;

		queues[i] = open_cq(node);
		OK(fi_endpoint(node->domain, node->info, &ep, NULL));
		own(node, &ep->fid);
		OK(fi_ep_bind(ep, &node->av->fid, 0));
		OK(fi_ep_bind(ep, &queues[i]->fid, FI_SEND | FI_RECV));
		OK(fi_enable(ep));
		OK(fi_recv(ep, buffer, sizeof(buffer), NULL, FI_ADDR_UNSPEC, new_operation(node)));
	}
	raise_event(IBV_EVENT_DEVICE_FATAL);
	for (size_t i = 0; i < COUNT(queues); i++)
		AWAIT(fi_cq_read(queues[i], &entry, 1) == -FI_EAVAIL);
}

TEST(hardware_port_event_is_logged_and_survived, RELIABLE)
{
	struct pair p;

	capture_log();
	p = connected_pair((struct options){ 0 });
	raise_event(IBV_EVENT_PORT_ERR);
	AWAIT(strstr(warnings, "check the cable"));
	raise_event(IBV_EVENT_GID_CHANGE);
	AWAIT(strstr(warnings, "open the domain again"));
	EXCHANGE(p.a, p.b, .len = 8);
}
