/* Processes that compute while a first connection is being made, as after an MPI_Isend. */
#include "../suite/fixture.h"

/* The least that a listener waits for a handshake. */
#define TIMEOUT_MS 1000
/* Each sender is interrupted after another number of steps. */
#define SENDERS 4
/* More than one pass reads. */
#define CROWD 80

static void open_senders(struct node **senders, size_t count, const struct name *to)
{
	for (size_t i = 0; i < count; i++) {
		senders[i] = NODE(0);
		insert(senders[i], to);
	}
}

static void post_sends(struct node *const *senders, size_t count, struct operation **sends)
{
	for (size_t i = 0; i < count; i++)
		sends[i] = SEND(senders[i], .len = 8, .tag = i + 1, .flags = FI_DELIVERY_COMPLETE);
}

static void stop_one_by_one(struct node *const *senders)
{
	for (size_t i = 0; i < SENDERS; i++) {
		senders[i]->paused = true;
		usleep(10000);
		progress();
	}
}

static void set_paused(struct node *const *nodes, size_t count, bool paused)
{
	for (size_t i = 0; i < count; i++)
		nodes[i]->paused = paused;
}

static void compute(struct node *const *nodes, size_t count)
{
	set_paused(nodes, count, true);
	for (int64_t end = now_ms() + TIMEOUT_MS + 500; now_ms() < end;)
		progress();
	set_paused(nodes, count, false);
}

static void expect_arrivals(struct operation *const *sends, size_t count, struct node *receiver)
{
	for (size_t i = 0; i < count; i++) {
		struct operation *receive = RECV(receiver, .len = 8, .tag = i + 1);

		trying("sender %zu", i);
		DONE(sends[i]);
		DELIVERED(sends[i], receive);
	}
}

MANUAL_TEST(silence_of_a_connecting_sender_loses_nothing, RDM)
{
	struct node *senders[SENDERS], *receiver;
	struct operation *sends[SENDERS];

	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", TIMEOUT_MS);
	receiver = NODE(0);
	open_senders(senders, SENDERS, &receiver->name);
	post_sends(senders, SENDERS, sends);
	for (int bout = 0; bout < 2; bout++) {
		receiver->paused = true;
		stop_one_by_one(senders);
		receiver->paused = false;
		compute(senders, SENDERS);
	}
	expect_arrivals(sends, SENDERS, receiver);
}

/* The refusal that such a sender reads is from a time when the grace period still ran. */
MANUAL_TEST(silence_of_a_refused_sender_loses_nothing, RDM)
{
	struct node *senders[SENDERS], *receiver, *holder = NODE(0);
	struct operation *sends[SENDERS];
	struct name name = holder->name;

	if (provider_is("opx"))
		skip("the device assigns addresses");
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", TIMEOUT_MS);
	open_senders(senders, SENDERS, &name);
	close_node(holder);
	post_sends(senders, SENDERS, sends);
	stop_one_by_one(senders);
	receiver = NODE(.at = &name);
	compute(senders, SENDERS);
	expect_arrivals(sends, SENDERS, receiver);
}

/* It has accepted them all, and their handshakes arrive while it is away. */
MANUAL_TEST(silence_of_an_accepting_receiver_loses_nothing, RDM)
{
	struct node *senders[CROWD], *receiver;
	struct operation *sends[CROWD];

	if (provider_is("udp") || provider_is("opx"))
		skip("only silence tells of a death");
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", TIMEOUT_MS);
	receiver = NODE(0);
	open_senders(senders, CROWD, &receiver->name);
	post_sends(senders, CROWD, sends);
	/* On verbs a request takes a few polls to leave. On tcp they would send the handshake. */
	receiver->paused = true;
	if (provider_is("verbs"))
		idle(50);
	receiver->paused = false;
	set_paused(senders, CROWD, true);
	idle(50);
	set_paused(senders, CROWD, false);
	compute(&receiver, 1);
	expect_arrivals(sends, CROWD, receiver);
}
