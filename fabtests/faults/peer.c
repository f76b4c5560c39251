/*
 * Peers that die, vanish, start late and come back.
 *
 * SIGPIPE and SIGBUS keep their default actions here, so a case that provokes one fails.
 */
#include "system.h"

#include <arpa/inet.h>
#include <stdio.h>

#define CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC)

static struct options with_everything(void)
{
	return (struct options){ .caps = CAPS | (config.type == FI_EP_RDM ? FI_DIRECTED_RECV : 0) };
}

/* The child's part: answer one message, show a region, and serve until killed. */
__attribute__((noreturn)) static void serve(struct process *parent, struct options options)
{
	struct node *node = open_toward(parent, options);
	struct region *region = expose(node, 2 * MIB, REMOTE_ACCESS);

	DONE(RECV(node, .len = 8));
	DONE(SEND(node, .len = 8));
	for (int i = 0; i < 4; i++)
		RECV(node, .len = 2 * MIB, .tag = 1);
	tell(parent, region, sizeof(*region));
	for (;;)
		progress();
}

static struct node *open_toward_server(struct process *child, struct region *region)
{
	struct node *node = open_toward(child, with_everything());

	DONE(SEND(node, .len = 8));
	DONE(RECV(node, .len = 8));
	hear(child, region, sizeof(*region));
	return node;
}

struct load {
	struct operation *operations[20];
	size_t count;
};

/* The first two can never succeed: nothing matches the one, and nothing is sent to the other. */
static struct load post_load(struct node *node, const struct region *region)
{
	static uint64_t one = 1, before;
	struct load load = { .count = 0 };
	struct operation *add = new_operation(node);

	load.operations[load.count++] = SEND(node, .len = 8, .tag = 2, .flags = FI_MATCH_COMPLETE);
	load.operations[load.count++] = RECV(node, .len = 8, .tag = 2, .directed = true);
	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		load.operations[load.count++] = SEND(node, .len = len, .tag = 1);
		load.operations[load.count++] =
			WRITE(node, .len = len, .region = region, .flags = FI_DELIVERY_COMPLETE);
		load.operations[load.count++] = READ(node, .len = len, .region = region);
	}
	POST(fi_fetch_atomic(node->ep, &one, 1, NULL, &before, NULL, 0, region->addr, region->key,
			     FI_UINT64, FI_SUM, add));
	load.operations[load.count++] = add;
	load.operations[load.count++] = SEND(node, .len = 8, .tag = 3, .flags = FI_FENCE);
	return load;
}

static bool all_done(struct operation *const *operations, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!operations[i]->done)
			return false;
	return true;
}

static void expect_load_to_end(struct load *load, int within_ms)
{
	AWAIT_WITHIN(within_ms, all_done(load->operations, load->count));
	for (size_t i = 0; i < load->count; i++) {
		int error = load->operations[i]->entry.err;

		if ((error || i < 2) && !(config.type == FI_EP_MSG && error == FI_ECANCELED))
			PEER_ERROR(error);
	}
}

TEST(death_completes_every_operation_once, RELIABLE)
{
	shorten_timeouts();
	for (int rounds = 0; rounds < 1000; rounds = rounds * 4 + 1) {
		struct process child;
		struct region region;
		struct node *node;
		struct load load;

		if (in_child(&child))
			serve(&child, with_everything());
		node = open_toward_server(&child, &region);
		trying("killed after %d rounds", rounds);
		load = post_load(node, &region);
		for (int i = 0; i < rounds; i++)
			progress();
		kill_child(&child);
		expect_load_to_end(&load, DEATH_MS);
		if (config.type == FI_EP_MSG)
			EQUAL(next_event(node).type, FI_SHUTDOWN);
		CHECK(send_outcome(node, (struct transfer){ .len = 8 }) != 0);
		close_node(node);
	}
}

/* Whatever completes well is whole. */
TEST(death_in_mid_write, RELIABLE)
{
	static const size_t sizes[] = { 3000, 70000, 900000 };
	uint64_t state = config.seed;

	shorten_timeouts();
	for (size_t round = 0; round < 3 * COUNT(sizes); round++) {
		size_t len = sizes[round % COUNT(sizes)];
		struct operation *receives[8];
		struct process child;
		struct node *node;
		size_t fatal = COUNT(receives) + next_random(&state) % 20;

		if (in_child(&child)) {
			struct operation *send;

			node = open_toward(&child, with_everything());
			for (send = DONE(SEND(node, .len = len, .seed = 1, .tag = 1));;)
				DONE(SEND(node, .len = len, .buf = send->buf, .tag = 1,
					  .reuse = send));
		}
		node = open_toward(&child, with_everything());
		trying("%zu bytes, killed at message %zu", len, fatal);
		for (size_t i = 0; i < COUNT(receives); i++)
			receives[i] = RECV(node, .len = len, .tag = 1, .directed = true);
		for (size_t i = 0; i < fatal; i++) {
			BROUGHT(receives[i % COUNT(receives)], len, 1);
			receives[i % COUNT(receives)] =
				RECV(node, .len = len, .tag = 1, .directed = true);
		}
		kill_child(&child);
		AWAIT_WITHIN(DEATH_MS, all_done(receives, COUNT(receives)));
		for (size_t i = 0; i < COUNT(receives); i++)
			if (!outcome(receives[i]))
				BROUGHT(receives[i], len, 1);
		close_node(node);
	}
}

TEST(death_spares_other_peers, RDM)
{
	struct operation *any, *directed, *send;
	struct node *node, *other;
	struct process child;
	struct region region;
	struct load load;

	shorten_timeouts();
	if (in_child(&child))
		serve(&child, with_everything());
	node = open_toward_server(&child, &region);
	other = NODE(0);
	insert(other, &node->name);
	EQUAL(insert(node, &other->name), 1);
	any = RECV(node, .len = 8, .tag = 5);
	directed = RECV(node, .len = 8, .tag = 6, .directed = true, .peer = 1);
	send = SEND(node, .len = MIB, .tag = 7, .peer = 1, .flags = FI_MATCH_COMPLETE);
	load = post_load(node, &region);
	kill_child(&child);
	expect_load_to_end(&load, DEATH_MS);
	DELIVERED(SEND(other, .len = 8, .tag = 5), any);
	DELIVERED(SEND(other, .len = 8, .tag = 6), directed);
	DELIVERED(send, RECV(other, .len = MIB, .tag = 7));
}

/* The grace period is for a peer that was never up, and is left at its default here. */
TEST(death_fails_later_sends_promptly, RDM)
{
	struct operation *directed;
	struct process child;
	struct region region;
	struct node *node;
	int64_t deadline;
	ssize_t status;

	if (!sees_hang_ups())
		skip("only silence tells of a death");
	if (in_child(&child))
		serve(&child, with_everything());
	node = open_toward_server(&child, &region);
	directed = RECV(node, .len = 8, .directed = true);
	kill_child(&child);
	PEER_ERROR(outcome(directed));
	deadline = deadline_in(DEATH_MS);
	for (size_t len = 8; len < MIB; len *= 100)
		PEER_ERROR(send_outcome(node, (struct transfer){ .len = len }));
	AWAIT((status = TRY(node, FI_SEND, .len = 8, .form = INJECT)) != -FI_EAGAIN);
	PEER_ERROR(-status);
	CHECK(now_ms() <= deadline);
}

TEST(death_wakes_a_blocked_read, RELIABLE)
{
	struct fi_cq_tagged_entry entry;
	struct operation *send;
	struct process child;
	struct node *node;

	shorten_timeouts();
	if (in_child(&child)) {
		DONE(RECV(TOWARD(&child, .caps = FI_TAGGED), 0));
		sleep_ms(20);
		_exit(0);
	}
	node = TOWARD(&child, .caps = FI_TAGGED, .wait = FI_WAIT_UNSPEC);
	send = SEND(node, .tag = 1, .flags = FI_MATCH_COMPLETE);
	DONE(SEND(node, 0));
	if (!send->done)
		EQUAL(fi_cq_sread(node->tx_cq, &entry, 1, NULL, scaled(PATIENCE_MS)), -FI_EAVAIL);
	PEER_ERROR(outcome(send));
	reap(&child);
}

TEST(clean_close_keeps_directed_receives, RDM)
{
	struct pair p = PAIR(.caps = FI_DIRECTED_RECV);
	struct operation *directed;
	struct name name = p.b->name;

	EXCHANGE(p.b, p.a, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	directed = RECV(p.a, .len = 8, .directed = true);
	close_node(p.b);
	idle(50);
	CHECK(!directed->done);
	p.b = NODE(.at = &name);
	insert(p.b, &p.a->name);
	DELIVERED(SEND(p.b, .len = 8), directed);
}

/* One peer has work in flight when its host vanishes, and the other is only waited for. */
TEST(silence_fails_operations_in_the_time_set, RELIABLE)
{
	const int timeout_ms = 1000, slack_ms = 3000;
	struct process children[2], watcher;
	struct operation *waiting;
	struct node *busy, *quiet;
	struct region region;
	struct load load;

	if (!runs_over_ip())
		skip("the provider does not run between network namespaces");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(timeout_ms));
	make_hosts(2);
	for (size_t i = 0; i < COUNT(children); i++) {
		if (in_child(&children[i])) {
			enter_host(1);
			serve(&children[i], with_everything());
		}
	}
	if (!in_child(&watcher)) {
		synchronize(&watcher);
		cut_host(1, true);
		synchronize(&watcher);
		reap(&watcher);
		return;
	}
	enter_host(0);
	quiet = open_toward_server(&children[0], &region);
	busy = open_toward_server(&children[1], &region);
	waiting = RECV(quiet, .len = 8, .directed = true);
	synchronize(&watcher);
	synchronize(&watcher);
	load = post_load(busy, &region);
	expect_load_to_end(&load, timeout_ms + slack_ms);
	AWAIT_WITHIN(slack_ms, waiting->done);
	CHECK(outcome(waiting) != 0);
	leave();
}

/* A process that computes for longer than the limit, with its link full, has not vanished. */
TEST(silence_of_a_busy_peer_is_not_death, RELIABLE)
{
	struct operation *receive, *send;
	struct pair p;

	if (!sees_hang_ups())
		skip("only silence tells of a death");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", 500);
	set_number("FI_WEFT_EAGER_SIZE", 1 << 30);
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	receive = RECV(p.b, .len = 16 * MIB);
	p.b->paused = true;
	send = SEND(p.a, .len = 16 * MIB, .flags = FI_DELIVERY_COMPLETE);
	for (int64_t end = now_ms() + 1500; now_ms() < end;)
		progress();
	p.b->paused = false;
	DELIVERED(send, receive);
}

TEST(late_server_gets_a_grace_period, RDM)
{
	struct name name = vacant_name();
	struct node *client = NODE(0), *server;
	struct operation *sends[3];

	insert(client, &name);
	/* Its caller might never come back to push it out, so an inject is not queued. */
	EQUAL(TRY(client, FI_SEND, .len = 8, .form = INJECT), -FI_EAGAIN);
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(client, .len = i * 100000);
	idle(100);
	server = NODE(.at = &name);
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], RECV(server, .len = i * 100000));
	EXCHANGE(client, server, .len = 8, .form = INJECT);
}

TEST(late_server_past_the_grace_period, RDM)
{
	shorten_timeouts();
	for (int injects = 0; injects < 2; injects++) {
		struct name name = vacant_name();
		struct node *client = NODE(0);
		struct operation *send =
			prepare(client, FI_SEND,
				(struct transfer){ .len = 8, .form = injects ? INJECT : PLAIN });
		int64_t start = now_ms();
		ssize_t status;

		trying("%s", injects ? "an inject" : "a send");
		insert(client, &name);
		AWAIT((status = try_post(send)) != -FI_EAGAIN);
		PEER_ERROR(injects ? (int)-status : outcome(send));
		CHECK(now_ms() - start >= scaled(250) && now_ms() - start < scaled(300 + DEATH_MS));
		EXCHANGE(client, NODE(.at = &name), .len = 8, .form = send->transfer.form);
	}
}

TEST(failed_connection_names_both_addresses, RDM)
{
	const struct sockaddr_in *address;
	struct node *client;
	struct name name;
	char text[32];

	if (!provider_is("tcp") || strcmp(config.node, "127.0.0.1") != 0)
		skip("needs tcp on loopback");
	shorten_timeouts();
	capture_log();
	name = vacant_name();
	address = (const struct sockaddr_in *)name.bytes;
	client = NODE(.node = "127.0.0.2");
	insert(client, &name);
	PEER_ERROR(send_outcome(client, (struct transfer){ .len = 8 }));
	snprintf(text, sizeof(text), "127.0.0.1:%d", ntohs(address->sin_port));
	trying("the log says: %s", warnings);
	CHECK(strstr(warnings, text) && strstr(warnings, "127.0.0.2"));
}

/* Each life of the peer reports the number in the first message that it gets. */
TEST(restart_at_the_same_address, RDM)
{
	struct node *node;
	struct name name;

	shorten_timeouts();
	name = vacant_name();
	node = NODE(.caps = FI_DIRECTED_RECV | FI_TAGGED);
	insert(node, &name);
	for (uint64_t life = 1; life <= 6; life++) {
		bool removes = life % 2, peer_speaks_first = life / 2 % 2;
		struct operation *unmatched, *directed;
		struct process child;
		fi_addr_t address = 0;

		trying("life %d", (int)life);
		if (in_child(&child)) {
			struct node *peer = NODE(.at = &name, .caps = FI_TAGGED);

			insert(peer, &node->name);
			synchronize(&child);
			if (peer_speaks_first)
				DONE(SEND(peer, .len = 8, .seed = life));
			BROUGHT(RECV(peer, .len = 8, .ignore = UINT64_MAX), 8, life);
			if (!peer_speaks_first)
				DONE(SEND(peer, .len = 8, .seed = life));
			for (;;)
				progress();
		}
		synchronize(&child);
		directed = RECV(node, .len = 8, .directed = true);
		if (peer_speaks_first)
			DONE(directed);
		OK(send_outcome(node, (struct transfer){ .len = 8, .tag = 1, .seed = life }));
		BROUGHT(directed, 8, life);
		unmatched = SEND(node, .len = 8, .tag = 1, .flags = FI_MATCH_COMPLETE);
		kill_child(&child);
		PEER_ERROR(outcome(unmatched));
		if (removes)
			OK(fi_av_remove(node->av, &address, 1, 0) || insert(node, &name));
	}
}

/* Opens endpoints one after another, each for one request, and dies in mid-transfer on the last. */
__attribute__((noreturn)) static void come_and_go(struct process *parent, const struct name *server,
						  int count)
{
	for (int i = 1;; i++) {
		struct node *client = NODE(.caps = FI_TAGGED);

		insert(client, server);
		DONE(SEND(client, .buf = &client->name, .len = sizeof(client->name)));
		DONE(RECV(client, 0));
		if (i == count) {
			SEND(client, .len = MIB);
			tell(parent, "", 1);
			pause();
		}
		close_node(client);
	}
}

static void serve_clients(struct node *server, struct operation *receive, int batches, int each)
{
	for (int batch = 0; batch < batches; batch++) {
		fi_addr_t client = FI_ADDR_NOTAVAIL;
		struct process child;
		char token;

		if (in_child(&child))
			come_and_go(&child, &server->name, each);
		for (int i = 0; i < each; i++) {
			DONE(receive);
			if (i)
				OK(fi_av_remove(server->av, &client, 1, 0));
			client = insert(server, (struct name *)receive->buf);
			RECV(server, .len = MIB, .buf = receive->buf, .reuse = receive);
			POST(fi_inject(server->ep, NULL, 0, client));
		}
		hear(&child, &token, 1);
		kill_child(&child);
		idle(sees_hang_ups() ? 2 : DEATH_MS);
		if (receive->done)
			RECV(server, .len = MIB, .buf = receive->buf, .reuse = receive);
		OK(fi_av_remove(server->av, &client, 1, 0));
		server->loose = NULL;
		server->loose_end = &server->loose;
	}
	idle(20);
}

TEST(churn_leaves_resources_flat, RDM)
{
	const int batches = sees_hang_ups() ? 20 : 2;
	size_t descriptors, mappings, heap;
	struct operation *receive;
	struct node *server;

	allow_seconds(120);
	shorten_timeouts();
	server = NODE(.caps = FI_TAGGED);
	receive = RECV(server, .len = MIB);
	serve_clients(server, receive, 2, 50);
	descriptors = count_descriptors();
	mappings = count_mappings();
	heap = heap_in_use();
	serve_clients(server, receive, batches, 2000 / batches);
	AWAIT(count_descriptors() <= descriptors && count_mappings() <= mappings);
	trying("the heap grew from %zu to %zu bytes", heap, heap_in_use());
	CHECK(heap_in_use() < heap + 64 * KIB);
}
