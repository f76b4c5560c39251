/*
 * What hardware demands and soft devices hide. The double fails a case that breaks one of its
 * rules, so each case here only has to drive the provider to the edge and check the data.
 */
#include "hardware.h"

/* The linker sends the suite's calls of in_child() here. */
bool __wrap_in_child(struct process *process); /* NOLINT(bugprone-reserved-identifier) */
bool __wrap_in_child(struct process *process)
{
	skip("the double is one process");
}

/* Injects ask for no completion, so only the provider's own signals free their slots. */
TEST(hardware_send_queue_holds_back_and_resumes, RELIABLE)
{
	struct pair p = connected_pair((struct options){ 0 });
	size_t accepted = 0;

	set_wire(WIRE_HELD);
	for (; accepted < 100000; accepted++) {
		ssize_t status = TRY(p.a, FI_SEND, .len = 8, .seed = accepted + 1, .form = INJECT);

		if (status == -FI_EAGAIN)
			break;
		OK(status);
	}
	CHECK(accepted > 0 && accepted < 100000);
	set_wire(WIRE_OPEN);
	for (size_t i = 0; i < accepted + 2000; i++) {
		if (i >= accepted)
			SEND(p.a, .len = 8, .seed = i + 1, .form = INJECT);
		BROUGHT(RECV(p.b, .len = 8), 8, i + 1);
	}
}

MANUAL_TEST(hardware_close_waits_for_a_full_queue_of_injects, MSG)
{
	struct operation *receives[512];
	size_t accepted = 0;
	struct pair p;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	p = PAIR(0);
	while (accepted < COUNT(receives) &&
	       !TRY(p.a, FI_SEND, .len = 8, .seed = accepted + 1, .form = INJECT))
		accepted++;
	CHECK(accepted < COUNT(receives));
	set_wire(WIRE_HELD);
	for (size_t i = 0; i < accepted; i++)
		receives[i] = RECV(p.b, .len = 8);
	device.slow = true;
	set_wire(WIRE_OPEN);
	close_node(p.a);
	for (size_t i = 0; i < accepted; i++)
		BROUGHT(receives[i], 8, i + 1);
}

/* Both sides post before either looks, and one then runs ahead by a varying number of rounds. */
MANUAL_TEST(hardware_simultaneous_connect_keeps_order, RDM)
{
	for (int lead = 0; lead < 12; lead++) {
		struct pair p = PAIR(0);
		struct node *nodes[] = { p.a, p.b };
		size_t before = counts.connections;

		trying("a lead of %d", lead);
		device.loses_confirmation = lead % 3 == 0;
		for (size_t i = 0; i < 80; i++) {
			SEND(nodes[i % 2], .len = i * i * 4, .seed = i + 1);
			nodes[lead % 2]->paused = true;
			if (i > 0 && (int)i < lead)
				idle(0);
			nodes[lead % 2]->paused = false;
		}
		for (size_t i = 0; i < 80; i++)
			BROUGHT(RECV(nodes[!(i % 2)], .len = i * i * 4), i * i * 4, i + 1);
		EQUAL(counts.connections - before, 2);
		AWAIT(counts.queue_pairs == 2);
		EXCHANGE(p.a, p.b, .len = 8);
		close_node(p.a);
		close_node(p.b);
	}
}

/* Data has passed from a to b, whose rdma_cm still waits for the confirmation. */
static struct pair unconfirmed_pair(void)
{
	struct pair p;
	struct event request;

	if (device.iwarp)
		skip("iWARP has no confirmation");
	device.loses_confirmation = true;
	if (config.type == FI_EP_RDM)
		return connected_pair((struct options){ 0 });
	p = (struct pair){ NODE(0), DOMAIN(0) };
	start_listening(p.b);
	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	request = next_event(p.b);
	create_for_request(p.b, &request);
	OK(fi_accept(p.b->ep, NULL, 0));
	EQUAL(next_event(p.a).type, FI_CONNECTED);
	EXCHANGE(p.a, p.b, .len = 8);
	EQUAL(next_event(p.b).type, FI_CONNECTED);
	return p;
}

TEST(hardware_unconfirmed_connection_outlasts_the_wait_for_it, RELIABLE)
{
	struct pair p = unconfirmed_pair();

	time_out_requests();
	idle(1);
	EXCHANGE(p.b, p.a, .len = 8);
	EXCHANGE(p.a, p.b, .len = 8);
	EQUAL(counts.connections, 1);
}

/* On FI_EP_RDM the wire keeps the goodbye back, so only rdma_cm tells of the end. */
TEST(hardware_unconfirmed_connection_ends_as_any_other, RELIABLE)
{
	struct operation *send;
	struct pair p;

	capture_log();
	p = unconfirmed_pair();
	set_wire(WIRE_HELD);
	send = SEND(p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	close_node(p.b);
	FAILS(send, config.type == FI_EP_RDM ? FI_ECONNRESET : FI_ECANCELED);
	if (config.type == FI_EP_MSG)
		EQUAL(next_event(p.a).type, FI_SHUTDOWN);
	CHECK(!strstr(warnings, "refused"));
}

TEST(hardware_unconfirmed_shutdown_reaches_the_peer, MSG)
{
	struct pair p = unconfirmed_pair();

	OK(fi_shutdown(p.b->ep, 0));
	EQUAL(next_event(p.b).type, FI_SHUTDOWN);
	repeat_confirmations();
	EQUAL(next_event(p.a).type, FI_SHUTDOWN);
}

/* More peers than the shared receives cover, all sending at a receiver that is not looking. */
MANUAL_TEST(hardware_many_peers_share_the_queues, RDM)
{
	const size_t each = 70;
	struct node *hub = NODE(.caps = FI_DIRECTED_RECV), *peers[70];
	size_t count = tiny() || !shares_receives() ? 12 : COUNT(peers);

	for (size_t i = 0; i < count; i++) {
		peers[i] = NODE(0);
		insert(peers[i], &hub->name);
		EQUAL(insert(hub, &peers[i]->name), i);
	}
	EQUAL(counts.queue_pairs, 0);
	for (size_t i = 0; i < count; i++)
		EXCHANGE(peers[i], hub, .len = 8);
	hub->paused = true;
	for (size_t i = 0; i < count * each; i++)
		SEND(peers[i % count], .len = 300, .seed = i + 1);
	idle(1);
	EQUAL(counts.not_ready > 0, shares_receives());
	hub->paused = false;
	for (size_t i = 0; i < count * each; i++) {
		BROUGHT(RECV(hub, .len = 300, .directed = true, .peer = i % count), 300, i + 1);
		SEND(hub, .len = 8, .seed = i + 1, .peer = i % count);
	}
	for (size_t i = 0; i < count * each; i++)
		BROUGHT(RECV(peers[i % count], .len = 8), 8, i + 1);
}

MANUAL_TEST(hardware_credits_keep_a_lone_sender_within_the_receives, RDM)
{
	struct pair p = connected_pair((struct options){ 0 });

	p.b->paused = true;
	for (size_t i = 0; i < 300; i++)
		SEND(p.a, .len = 10000, .seed = i + 1);
	idle(5);
	p.b->paused = false;
	for (size_t i = 0; i < 300; i++)
		BROUGHT(RECV(p.b, .len = 10000), 10000, i + 1);
	EQUAL(counts.not_ready, 0);
}

/* Each new queue pair gets the number of the last one, whose segments were still arriving. */
TEST(hardware_churn_loses_no_shared_receive, RDM)
{
	struct node *hub = NODE(0);

	for (size_t i = 0; i < 40; i++) {
		struct node *peer = NODE(0);

		insert(peer, &hub->name);
		EXCHANGE(peer, hub, .len = 8, .tag = 1);
		for (size_t j = 0; j < i; j++)
			SEND(peer, .len = 5000, .tag = 2);
		close_node(peer);
		AWAIT(counts.queue_pairs == 0);
	}
}

TEST(hardware_address_and_route_queries_are_repeated, RELIABLE)
{
	device.failing_addresses = device.failing_routes = 3;
	connected_pair((struct options){ 0 });
	EQUAL(device.failing_addresses + device.failing_routes, 0);
}

TEST(hardware_reads_stay_within_what_the_peer_serves, RELIABLE)
{
	struct pair p;

	device.limits.max_qp_rd_atom = 2;
	device.limits.max_qp_init_rd_atom = 16;
	p = connected_pair((struct options){ 0 });
	EXCHANGE(p.b, p.a, .len = 50000);
}

TEST(hardware_delivery_is_more_than_an_acknowledgement, MSG)
{
	struct pair p = connected_pair((struct options){ .caps = FI_RMA });
	struct region *region = expose(p.b, 1000, REMOTE_ACCESS);

	device.places_late = true;
	DONE(WRITE(p.a, .len = 1000, .seed = 1, .region = region, .flags = FI_DELIVERY_COMPLETE));
	CHECK(holds(region->buf, 1000, 1));
}

MANUAL_TEST(hardware_accepting_side_does_not_probe_first_on_iwarp, MSG)
{
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", 40);
	p = PAIR(0);
	p.a->paused = true;
	idle(50);
	EQUAL(counts.empty > 0, !device.iwarp);
}

TEST(hardware_datagram_paths_go_with_their_addresses, DGRAM)
{
	struct node *hub = NODE(0);

	for (int i = 0; i < 5; i++) {
		struct node *peer = NODE(0);
		fi_addr_t address = insert(hub, &peer->name);

		EXCHANGE(hub, peer, .len = 8, .peer = address);
		EQUAL(counts.paths, 1);
		set_wire(WIRE_HELD);
		SEND(hub, .len = 8, .peer = address);
		OK(fi_av_remove(hub->av, &address, 1, 0));
		address = insert(hub, &hub->name);
		EQUAL(TRY(hub, FI_SEND, .len = 8, .peer = address), -FI_EAGAIN);
		OK(fi_av_remove(hub->av, &address, 1, 0));
		set_wire(WIRE_OPEN);
	}
}
