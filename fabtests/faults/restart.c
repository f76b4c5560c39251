/* Peers that start late, come back, and come and go. */
#include "system.h"

#include <arpa/inet.h>
#include <stdio.h>

TEST(late_server_gets_a_grace_period, RDM)
{
	struct node *client = NODE(0), *server;
	struct name name = vacant_name();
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
		struct node *client = NODE(0);
		struct name name = vacant_name();
		struct operation *send =
			prepare(client, FI_SEND,
				(struct transfer){ .len = 8, .form = injects ? INJECT : PLAIN });
		int64_t start = now_ms();
		ssize_t status;

		trying("%s", injects ? "an inject" : "a send");
		insert(client, &name);
		AWAIT_WITHIN(300 + DEATH_MS, (status = try_post(send)) != -FI_EAGAIN);
		AWAIT_WITHIN(300 + DEATH_MS, injects || send->done);
		PEER_ERROR(injects ? (int)-status : outcome(send));
		CHECK(now_ms() - start >= scaled(250));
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
	node = NODE(.caps = FI_DIRECTED_RECV | FI_TAGGED);
	name = vacant_name();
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

/*
 * A lost datagram is sent again only while its sender lives. So a udp client sends a marker behind
 * its last message, and is killed once that has come.
 */
#define MARKER_TAG 1

static bool needs_marker(void)
{
	return provider_is("udp");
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
			if (needs_marker())
				POST(fi_tinject(client->ep, NULL, 0, 0, MARKER_TAG));
			tell(parent, "", 1);
			pause();
		}
		close_node(client);
	}
}

/*
 * An adapter sends on its own, so about one client in 750 dies before a byte of its message has
 * left. More than two in one run point to a fault, as does a single one on any other provider.
 */
static int cancels_allowed(void)
{
	return provider_is("opx") || provider_is("verbs") ? 2 : 0;
}

/* Only a receive that no message has matched can be cancelled. Any other must end of itself. */
static void end_or_cancel(struct node *server, struct operation *receive, int *cancels)
{
	for (int64_t deadline = deadline_in(DEATH_MS); !receive->done && keep_waiting(&deadline);)
		continue;
	if (receive->done)
		return;
	if (++*cancels > cancels_allowed())
		FAIL("%d receives outlived their clients, and only %d may", *cancels,
		     cancels_allowed());
	OK(fi_cancel(&server->ep->fid, receive));
	FAILS(receive, FI_ECANCELED);
}

static void serve_clients(struct node *server, struct operation *receive, int batches, int each,
			  int *cancels)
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
		if (needs_marker())
			DONE(RECV(server, .tag = MARKER_TAG));
		kill_child(&child);
		end_or_cancel(server, receive, cancels);
		RECV(server, .len = MIB, .buf = receive->buf, .reuse = receive);
		OK(fi_av_remove(server->av, &client, 1, 0));
		server->loose = NULL;
		server->loose_end = &server->loose;
	}
	idle(20);
}

TEST(churn_leaves_resources_flat, RDM)
{
	/* A sanitizer is slow, and finds a leak by itself. */
	const int clients = sanitized() ? 400 : 2000, batches = sees_hang_ups() ? 20 : 4;
	size_t descriptors, mappings, heap;
	struct operation *receive;
	struct node *server;
	int cancels = 0;

	allow_seconds(120);
	shorten_silence();
	server = NODE(.caps = FI_TAGGED);
	receive = RECV(server, .len = MIB);
	serve_clients(server, receive, 2, 50, &cancels);
	descriptors = count_descriptors();
	mappings = count_mappings();
	heap = heap_in_use();
	serve_clients(server, receive, batches, clients / batches, &cancels);
	AWAIT(count_descriptors() <= descriptors && count_mappings() <= mappings);
	trying("the heap grew from %zu to %zu bytes", heap, heap_in_use());
	AWAIT(heap_in_use() < heap + 64 * KIB);
}
