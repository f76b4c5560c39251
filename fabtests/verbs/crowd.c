/* More peers than connections, and than the backlog holds, against the kernel's own rdma_cm. */
#include <stdio.h>

#include "logged.h"

#define PEERS 4
/* rdma_cm sends a request 16 times, almost 5 s apart. */
#define REQUEST_PATIENCE_MS 100000

MANUAL_TEST(crowd_takes_turns_at_two_connections, RDM)
{
	struct node *hub, *peers[PEERS];

	for (size_t i = 0; i < PEERS; i++)
		peers[i] = NODE(0);
	set_number("FI_VERBS_MAX_CONNECTIONS", 2);
	hub = NODE(.caps = FI_DIRECTED_RECV);
	for (size_t i = 0; i < PEERS; i++) {
		insert(peers[i], &hub->name);
		EQUAL(insert(hub, &peers[i]->name), i);
	}
	for (size_t len = 8; len < 100000; len *= 20) {
		struct operation *in[PEERS], *out[PEERS];

		for (size_t i = 0; i < PEERS; i++) {
			in[i] = SEND(peers[i], .len = len);
			out[i] = SEND(hub, .len = len, .peer = i);
		}
		for (size_t i = 0; i < PEERS; i++) {
			DELIVERED(in[i], RECV(hub, .len = len, .directed = true, .peer = i));
			DELIVERED(out[i], RECV(peers[i], .len = len));
		}
	}
	/* Only a parked channel has to connect to learn that its peer has gone. */
	close_node(peers[0]);
	idle(50);
	FAILS(SEND(hub, .len = 8, .peer = 0), FI_ECONNRESET);
}

static void set_backlog(int count)
{
	FILE *file = fopen("/proc/sys/net/rdma_ucm/max_backlog", "we");

	CHECK(file && fprintf(file, "%d\n", count) > 0 && !fclose(file));
}

MANUAL_TEST(crowd_outlasts_a_full_backlog, RDM)
{
	struct operation *sends[2];
	struct node *hub;

	if (access("/sys/class/net/rxenet", F_OK))
		skip("it changes a setting of the kernel, so it runs only in the guest");
	capture_log();
	set_backlog(1);
	hub = NODE(0);
	set_backlog(1024);
	hub->paused = true;
	for (size_t i = 0; i < COUNT(sends); i++) {
		struct node *peer = NODE(0);

		sends[i] = SEND(peer, .len = 8, .tag = i + 1, .peer = insert(peer, &hub->name));
	}
	AWAIT_WITHIN(REQUEST_PATIENCE_MS, strstr(warnings, "its host is up"));
	hub->paused = false;
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], RECV(hub, .len = 8, .tag = i + 1));
}
