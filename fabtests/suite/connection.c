/* Connected endpoints: requests, private data, rejection and shutdown. */
#include "fixture.h"

static struct pair open_client_and_listener(void)
{
	struct pair p = { NODE(0), DOMAIN(0) };

	start_listening(p.b);
	return p;
}

static size_t private_data_size(struct fid *fid)
{
	size_t size = 0, len = sizeof(size);

	OK(fi_getopt(fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &len));
	CHECK(size > 0);
	return size < 256 ? size : 256;
}

static void expect_event(struct node *node, uint32_t type)
{
	struct event event = next_event(node);

	OK(-event.error);
	EQUAL(event.type, type);
	CHECK(event.fid == &node->ep->fid);
}

TEST(connection_private_data, MSG)
{
	struct pair p = open_client_and_listener();
	size_t size = private_data_size(&p.b->listener->fid);
	struct event event;
	char data[256];

	fill(data, size, 1);
	OK(fi_connect(p.a->ep, p.b->name.bytes, data, size));
	event = next_event(p.b);
	CHECK(event.fid == &p.b->listener->fid && event.len >= size && holds(event.data, size, 1));
	create_for_request(p.b, &event);
	fill(data, size, 2);
	OK(fi_accept(p.b->ep, data, size));
	event = next_event(p.a);
	CHECK(event.type == FI_CONNECTED && event.len >= size && holds(event.data, size, 2));
	expect_event(p.b, FI_CONNECTED);
	EXCHANGE(p.b, p.a, .len = 8);
}

TEST(connection_private_data_past_the_limit_is_cut_off, MSG)
{
	struct pair p = open_client_and_listener();
	size_t size = private_data_size(&p.b->listener->fid);
	struct event event;
	char data[1000];

	fill(data, sizeof(data), 1);
	OK(fi_connect(p.a->ep, p.b->name.bytes, data, sizeof(data)));
	event = next_event(p.b);
	CHECK(event.len == size && holds(event.data, size, 1));
	OK(fi_reject(p.b->listener, event.info->handle, data, sizeof(data)));
	fi_freeinfo(event.info);
	event = next_event(p.a);
	CHECK(event.len == size && holds(event.data, size, 1));
}

TEST(connection_rejected, MSG)
{
	struct pair p = open_client_and_listener();
	struct event event;

	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	event = next_event(p.b);
	EQUAL(event.type, FI_CONNREQ);
	OK(fi_reject(p.b->listener, event.info->handle, "no room", 8));
	fi_freeinfo(event.info);
	event = next_event(p.a);
	EQUAL(event.error, FI_ECONNREFUSED);
	CHECK(event.fid == &p.a->ep->fid && event.len >= 8 && !strcmp(event.data, "no room"));
}

static void reject(struct node *server, fid_t handle)
{
	OK(fi_reject(server->listener, handle, NULL, 0));
}

static void expect_refusal(struct node *client)
{
	AMONG(-next_event(client).error, -FI_ECONNREFUSED, -FI_ECONNRESET);
}

/* What a server does when its set-up fails half way, in either order. */
TEST(connection_rejected_after_its_endpoint_was_opened, MSG)
{
	for (int closes_first = 0; closes_first < 2; closes_first++) {
		struct pair p = open_client_and_listener();
		struct event request;
		fid_t handle;

		trying("%s first", closes_first ? "close" : "reject");
		OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
		request = next_event(p.b);
		handle = request.info->handle;
		create_for_request(p.b, &request);
		if (closes_first) {
			close_owned(p.b, &p.b->ep->fid);
			expect_refusal(p.a);
			reject(p.b, handle);
		} else {
			reject(p.b, handle);
			expect_refusal(p.a);
			EQUAL(fi_accept(p.b->ep, NULL, 0), -FI_EOPBADSTATE);
		}
	}
}

TEST(connection_is_unharmed_by_a_rejection_that_comes_too_late, MSG)
{
	struct pair p = open_client_and_listener();
	struct event request;
	fid_t handle;

	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	request = next_event(p.b);
	handle = request.info->handle;
	create_for_request(p.b, &request);
	OK(fi_accept(p.b->ep, NULL, 0));
	reject(p.b, handle);
	expect_event(p.a, FI_CONNECTED);
	expect_event(p.b, FI_CONNECTED);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(connection_refused_without_a_listener, MSG)
{
	struct pair p = open_client_and_listener();
	int status;

	close_owned(p.b, &p.b->listener->fid);
	status = fi_connect(p.a->ep, p.b->name.bytes, NULL, 0);
	EQUAL(status ? status : -next_event(p.a).error, -FI_ECONNREFUSED);
}

TEST(connection_receives_posted_beforehand, MSG)
{
	struct pair p = open_client_and_listener();
	struct operation *at_a = RECV(p.a, .len = 8), *at_b;
	struct event request;

	AMONG(TRY(p.a, FI_SEND, .len = 8), -FI_ENOTCONN, -FI_EOPBADSTATE);
	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	request = next_event(p.b);
	create_for_request(p.b, &request);
	at_b = RECV(p.b, .len = 8);
	OK(fi_accept(p.b->ep, NULL, 0));
	expect_event(p.b, FI_CONNECTED);
	expect_event(p.a, FI_CONNECTED);
	DELIVERED(SEND(p.b, .len = 8), at_a);
	DELIVERED(SEND(p.a, .len = 8), at_b);
	CHECK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0) < 0);
}

TEST(connection_names, MSG)
{
	struct pair p = PAIR(0);
	struct name client = name_of(&p.a->ep->fid), peer = { .len = sizeof(peer.bytes) };

	OK(fi_getpeer(p.a->ep, peer.bytes, &peer.len));
	CHECK(peer.len == p.b->name.len && !memcmp(peer.bytes, p.b->name.bytes, peer.len));
	OK(fi_getpeer(p.b->ep, peer.bytes, &peer.len));
	CHECK(peer.len == client.len && !memcmp(peer.bytes, client.bytes, peer.len));
}

TEST(connection_ends_by_shutdown_or_close, MSG)
{
	for (int closing = 0; closing < 2; closing++) {
		struct pair p = PAIR(0);
		struct operation *receive = RECV(p.b, .len = 8), *send = DONE(SEND(p.a, .len = 8)),
				 *late;
		uint64_t seed = send->transfer.seed;

		trying("%s", closing ? "close" : "shutdown");
		closing ? close_node(p.a) : OK(fi_shutdown(p.a->ep, 0));
		expect_event(p.b, FI_SHUTDOWN);
		BROUGHT(receive, 8, seed);
		late = prepare(p.b, FI_SEND, (struct transfer){ .len = 8 });
		CHECK(try_post(late) < 0 || outcome(late) != 0);
	}
}

TEST(connection_shut_down_by_both_tells_each_once, MSG)
{
	struct pair p = PAIR(0);
	struct fi_eq_cm_entry entry;
	uint32_t type;

	OK(fi_shutdown(p.a->ep, 0));
	OK(fi_shutdown(p.b->ep, 0));
	expect_event(p.a, FI_SHUTDOWN);
	expect_event(p.b, FI_SHUTDOWN);
	OK(fi_shutdown(p.a->ep, 0));
	EQUAL(fi_eq_read(p.a->eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
	EQUAL(fi_eq_read(p.b->eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

TEST(connection_many_clients, MSG)
{
	struct node *server = DOMAIN(0), *clients[8];
	struct fid_ep *accepted[COUNT(clients)] = { 0 };

	start_listening(server);
	for (uint8_t i = 0; i < (uint8_t)COUNT(clients); i++)
		OK(fi_connect((clients[i] = NODE(0))->ep, server->name.bytes, &i, 1));
	for (size_t connected = 0; connected < COUNT(clients);) {
		struct event event = next_event(server);

		if (event.type == FI_CONNECTED) {
			connected++;
			continue;
		}
		create_for_request(server, &event);
		accepted[(uint8_t)event.data[0] % COUNT(clients)] = server->ep;
		OK(fi_accept(server->ep, NULL, 0));
	}
	for (size_t i = 0; i < COUNT(clients); i++) {
		expect_event(clients[i], FI_CONNECTED);
		EXCHANGE(server, clients[i], .len = 8, .ep = accepted[i]);
	}
}

/* A server that accepts one client at a time expects this order, which is that of the causes. */
MANUAL_TEST(connection_is_reported_before_the_request_that_follows_it, MSG)
{
	struct pair p = open_client_and_listener();
	struct node *next = NODE(0);
	struct fi_eq_cm_entry entry;
	struct event event;
	uint32_t type;

	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	event = next_event(p.b);
	create_for_request(p.b, &event);
	OK(fi_accept(p.b->ep, NULL, 0));
	p.b->paused = true;
	expect_event(p.a, FI_CONNECTED);
	OK(fi_connect(next->ep, p.b->name.bytes, NULL, 0));
	for (int i = 0; i < 5; i++) {
		EQUAL(fi_eq_read(next->eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
		idle(5);
	}
	expect_event(p.b, FI_CONNECTED);
	p.b->paused = false;
	event = next_event(p.b);
	EQUAL(event.type, FI_CONNREQ);
	OK(fi_reject(p.b->listener, event.info->handle, NULL, 0));
	fi_freeinfo(event.info);
}

/* One client leaves, and the receives that are posted stay for the other. */
TEST(connection_shares_a_receive_context, MSG)
{
	struct node *server = DOMAIN(0), *clients[2];
	struct operation *receives[3];
	struct fid_ep *shared;

	if (!server->info->domain_attr->max_ep_srx_ctx)
		skip("shared receive contexts are not offered");
	OK(fi_srx_context(server->domain, server->info->rx_attr, &shared, NULL));
	own(server, &shared->fid);
	start_listening(server);
	for (size_t i = 0; i < COUNT(clients); i++) {
		struct event request;

		OK(fi_connect((clients[i] = NODE(0))->ep, server->name.bytes, NULL, 0));
		request = next_event(server);
		EQUAL(request.type, FI_CONNREQ);
		request.info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
		server->ep = create_endpoint(server, request.info);
		fi_freeinfo(request.info);
		OK(fi_ep_bind(server->ep, &shared->fid, 0));
		OK(fi_accept(server->ep, NULL, 0));
		expect_event(server, FI_CONNECTED);
		expect_event(clients[i], FI_CONNECTED);
	}
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(server, .len = 100000, .ep = shared);
	DELIVERED(SEND(clients[0], .len = 8), receives[0]);
	DELIVERED(SEND(clients[1], .len = 100000), receives[1]);
	close_node(clients[1]);
	expect_event(server, FI_SHUTDOWN);
	DELIVERED(SEND(clients[0], .len = 8), receives[2]);
}

/* Both processes do nothing but sleep on their EQs. */
MANUAL_TEST(connection_with_blocking_reads, MSG)
{
	struct process other;
	bool child = in_child(&other);
	struct node *node = child ? NODE(.wait = FI_WAIT_UNSPEC) : DOMAIN(.wait = FI_WAIT_FD);
	struct fi_eq_cm_entry entry;
	struct event event = { 0 };

	if (child) {
		hear(&other, &node->name, sizeof(node->name));
		OK(fi_connect(node->ep, node->name.bytes, NULL, 0));
	} else {
		start_listening(node);
		tell(&other, &node->name, sizeof(node->name));
		CHECK(fi_eq_sread(node->eq, &event.type, &entry, sizeof(entry), -1, 0) > 0);
		event.info = entry.info;
		create_for_request(node, &event);
		OK(fi_accept(node->ep, NULL, 0));
	}
	CHECK(fi_eq_sread(node->eq, &event.type, &entry, sizeof(entry), -1, 0) > 0);
	EQUAL(event.type, FI_CONNECTED);
	if (child) {
		sleep_ms(10);
		leave();
	}
	CHECK(fi_eq_sread(node->eq, &event.type, &entry, sizeof(entry), -1, 0) > 0);
	EQUAL(event.type, FI_SHUTDOWN);
	reap(&other);
}

TEST(connection_request_that_was_read_outlives_the_listener, MSG)
{
	struct pair p = open_client_and_listener();
	struct event event;

	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	event = next_event(p.b);
	close_owned(p.b, &p.b->listener->fid);
	create_for_request(p.b, &event);
	OK(fi_accept(p.b->ep, NULL, 0));
	expect_event(p.a, FI_CONNECTED);
	expect_event(p.b, FI_CONNECTED);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(connection_fails_if_the_listener_closes_unanswered, MSG)
{
	struct pair p = open_client_and_listener();
	struct fi_eq_cm_entry entry;
	uint32_t type;

	OK(fi_connect(p.a->ep, p.b->name.bytes, NULL, 0));
	AWAIT((fi_eq_read(p.a->eq, &type, &entry, sizeof(entry), FI_PEEK),
	       fi_eq_read(p.b->eq, &type, &entry, sizeof(entry), FI_PEEK) > 0));
	close_node(p.b);
	CHECK(next_event(p.a).error != 0);
}
