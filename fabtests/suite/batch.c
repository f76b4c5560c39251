/* Batches: what FI_MORE holds back and what ends that, and injects that a link gathers. */
#include "fixture.h"

#include <poll.h>
#include <sys/socket.h>

#define BATCH 3
#define ROUNDS 50
/* Enough bursts for tcp to gather all but the first inject of the next; see inject_burst.h. */
#define BURSTS 80
#define BURST 16

/* Whether a receiver that is about to sleep would be woken just now. */
static bool is_woken(struct node *node)
{
	struct pollfd watch = { .events = POLLIN };

	OK(fi_control(&node->rx_cq->fid, FI_GETWAIT, &watch.fd));
	return poll(&watch, 1, 0);
}

/* A timer may wake the receiver at any time, so silence must hold in one round of many. */
MANUAL_TEST(batch_wakes_its_receiver_only_at_its_end, RELIABLE)
{
	struct pair p = PAIR(.wait = FI_WAIT_FD, .host_only = true);
	struct operation *sends[BATCH], *receives[BATCH];
	struct fid *cq = &p.b->rx_cq->fid;
	bool silent = false;

	for (int round = 0; round < ROUNDS && !silent; round++) {
		EXCHANGE(p.a, p.b, .len = 8, .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE);
		for (size_t i = 0; i < BATCH; i++)
			receives[i] = RECV(p.b, .len = 8);
		AWAIT(fi_trywait(p.b->fabric, &cq, 1) == 0 && !is_woken(p.b));
		for (size_t i = 0; i + 1 < BATCH; i++)
			sends[i] = SEND(p.a, .len = 8, .flags = FI_COMPLETION | FI_MORE);
		silent = !is_woken(p.b);
		sends[BATCH - 1] = SEND(p.a, .len = 8);
		for (size_t i = 0; i < BATCH; i++)
			DELIVERED(sends[i], receives[i]);
	}
	CHECK(silent);
}

/*
 * The sender does not poll, so only the call that ends the batch can have sent it. FI_INJECT rules
 * out a rendezvous.
 */
MANUAL_TEST(batch_ends_with_a_call_for_another_peer, RDM)
{
	struct pair p = PAIR(.host_only = true);
	struct node *other = NODE(.host_only = true);
	fi_addr_t address = insert(p.a, &other->name);
	struct operation *send, *receive, *last_send, *last_receive;

	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE);
	EXCHANGE(p.a, other, .len = 8, .peer = address,
		 .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE);
	receive = RECV(p.b, .len = 8);
	last_receive = RECV(other, .len = 8);
	send = SEND(p.a, .len = 8, .flags = FI_COMPLETION | FI_INJECT | FI_MORE);
	last_send = SEND(p.a, .len = 8, .peer = address, .flags = FI_COMPLETION | FI_INJECT);
	p.a->paused = true;
	AWAIT(receive->done && last_receive->done);
	p.a->paused = false;
	DELIVERED(send, receive);
	DELIVERED(last_send, last_receive);
}

TEST(batch_that_never_ends_leaves_with_the_next_poll, RELIABLE)
{
	struct pair p = PAIR(0);

	for (size_t len = 0; len <= MIB; len = 16 * len + 8)
		EXCHANGE(p.a, p.b, .len = len, .flags = FI_COMPLETION | FI_MORE);
}

static struct process partner;

/* Without the fixture's buffers, so that the injects follow each other closely. */
static void inject_burst(struct node *node, uint64_t number)
{
	for (uint64_t i = 0; i < BURST; i++)
		POST(fi_inject(node->ep, &(uint64_t){ number * BURST + i }, sizeof(uint64_t), 0));
}

static void take_burst(struct node *node, uint64_t number)
{
	for (uint64_t i = 0; i < BURST; i++) {
		uint64_t value = UINT64_MAX;

		DONE(RECV(node, .len = sizeof(value), .buf = &value));
		EQUAL(value, number * BURST + i);
	}
}

static void await_release(void)
{
	EQUAL(recv(partner.stream, &(char){ 0 }, 1, 0), 1);
}

static void leave_when_released(void)
{
	await_release();
	leave();
}

enum ending {
	STAYS_AWAY,
	PROMISES_MORE,
	EXITS
};

/* The child polls after each burst but the last, and then waits outside the library. */
static void stream_and_stop(enum ending ending)
{
	bool sends = in_child(&partner);
	struct node *node;

	/* It is registered before the library's handler, which pauses the thread, and runs after.
	 */
	if (sends && ending == EXITS)
		OK(atexit(leave_when_released));
	node = TOWARD(&partner, .progress = FI_PROGRESS_AUTO, .host_only = true);
	if (!sends) {
		for (uint64_t number = 0; number <= BURSTS; number++)
			take_burst(node, number);
		if (ending == PROMISES_MORE)
			BROUGHT(RECV(node, .len = 8), 8, 1);
		tell(&partner, "", 1);
		reap(&partner);
		return;
	}
	for (uint64_t number = 0; number < BURSTS; number++) {
		inject_burst(node, number);
		progress();
	}
	inject_burst(node, BURSTS);
	if (ending == PROMISES_MORE) {
		struct operation *send =
			SEND(node, .len = 8, .seed = 1, .flags = FI_COMPLETION | FI_MORE);

		await_release();
		DONE(send);
		leave();
	}
	if (ending == EXITS)
		exit(EXIT_FAILURE);
	leave_when_released();
}

TEST(thread_standby_sends_injects_that_a_link_has_gathered, RDM)
{
	stream_and_stop(STAYS_AWAY);
}

TEST(thread_standby_ends_a_batch, RDM)
{
	stream_and_stop(PROMISES_MORE);
}

TEST(thread_standby_leaves_no_inject_behind_at_exit, RDM)
{
	if (!provider_is("tcp"))
		skip("only tcp needs no thread to deliver what it has sent");
	stream_and_stop(EXITS);
}
