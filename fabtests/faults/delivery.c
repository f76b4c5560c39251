/* What has been reported as sent arrives, whatever its sender does next. */
#include "system.h"

/* A sender that gets nowhere for this long has filled what lies between it and its peer. */
#define STUCK_MS 20

enum ending {
	CLOSES,
	EXITS,
	EXITS_ABRUPTLY, /* by _exit(), which runs no destructor */
	FALLS_SILENT,
};

__attribute__((noreturn)) static void end(enum ending ending)
{
	if (ending == CLOSES)
		leave();
	if (ending == EXITS)
		exit(EXIT_SUCCESS);
	if (ending == EXITS_ABRUPTLY)
		_exit(EXIT_SUCCESS);
	for (;;)
		pause();
}

/* The fixture allows next to none. */
static void allow_lingering(void)
{
	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
}

static bool gets_sent(struct node *node, struct transfer transfer)
{
	struct operation *send = prepare(node, FI_SEND, transfer);
	int64_t deadline = now_ms() + STUCK_MS;
	ssize_t status;

	while ((status = try_post(send)) == -FI_EAGAIN && now_ms() < deadline)
		progress();
	if (status == -FI_EAGAIN)
		return false;
	OK(status);
	while (transfer.form != INJECT && !send->done && now_ms() < deadline)
		progress();
	return transfer.form == INJECT || (send->done && DONE(send));
}

/* Some traffic first, since a new connection has a window too small for a large message. */
static void fill_and_end(struct process *receiver, struct transfer transfer, enum ending ending)
{
	struct node *node = TOWARD(receiver, 0);
	/* On udp the receiver's library goes on reading, so nothing would fill up. */
	size_t most = (sees_hang_ups() ? 16 * MIB : MIB / 2) / transfer.len, count = 0;

	DONE(SEND(node, .len = MIB, .flags = FI_DELIVERY_COMPLETE));
	synchronize(receiver);
	for (transfer.seed = 1; count < most && gets_sent(node, transfer); transfer.seed++)
		count++;
	tell(receiver, &count, sizeof(count));
	end(ending);
}

static size_t receive_late(struct transfer transfer, enum ending ending, bool writes_first)
{
	struct process sender;
	struct node *node;
	size_t count;

	if (in_child(&sender)) {
		/* A close would spend all that time on the send that got stuck. */
		if (ending == EXITS || !sees_hang_ups())
			allow_lingering();
		fill_and_end(&sender, transfer, ending);
	}
	node = TOWARD(&sender, 0);
	DONE(RECV(node, .len = MIB));
	hear(&sender, &(char){ 0 }, 1);
	node->paused = true;
	tell(&sender, "", 1);
	hear(&sender, &count, sizeof(count));
	if (ending != FALLS_SILENT)
		reap(&sender);
	/* A closed socket answers with a reset, and drops what it had not sent. */
	if (writes_first)
		TRY(node, FI_SEND, .len = 8, .form = INJECT);
	node->paused = false;
	for (size_t i = 0; i < count; i++) {
		trying("%s %zu of %zu, of %zu bytes%s", transfer.form == INJECT ? "inject" : "send",
		       i + 1, count, transfer.len, writes_first ? ", after a write" : "");
		BROUGHT(RECV(node, .len = transfer.len), transfer.len, i + 1);
	}
	if (ending == FALLS_SILENT)
		kill_child(&sender);
	while (writes_first && node->loose)
		CHECK(next_loose(node)->entry.flags & FI_SEND);
	close_node(node);
	return count;
}

/*
 * Bytes inside the window can still wait in the sender's kernel for a delayed ACK, and only a
 * sender that lingers outlasts that. Without such delays, the window alone must protect them.
 */
static void acknowledge_at_once(void)
{
	make_hosts(1);
	enter_host(0);
	ip("route replace local %s dev eth0 table local quickack 1", config.node);
}

static void expect_delivery(enum ending ending)
{
	static const struct transfer transfers[] = {
		{ .len = 2000, .form = INJECT },
		{ .len = 2000 },
		{ .len = 256 * KIB },
	};
	size_t count = 0;

	if (!runs_over_ip() && !provider_is("shm"))
		skip("the device takes frames only while the receiver polls");
	if (ending != EXITS && provider_is("tcp"))
		acknowledge_at_once();
	for (size_t i = 0; i < 2 * COUNT(transfers); i++)
		count += receive_late(transfers[i / 2], ending, i % 2);
	CHECK(count > 0);
}

MANUAL_TEST(delivery_outlives_a_close, RDM)
{
	expect_delivery(CLOSES);
}

MANUAL_TEST(delivery_outlives_an_exit, RDM)
{
	expect_delivery(EXITS);
}

MANUAL_TEST(delivery_outlives_an_abrupt_exit, RDM)
{
	expect_delivery(EXITS_ABRUPTLY);
}

MANUAL_TEST(delivery_needs_no_further_call, RDM)
{
	expect_delivery(FALLS_SILENT);
}

/* The receiver polls all the time, and posts its receives only when the sender is gone. */
static void expect_held_injects(enum ending ending)
{
	const size_t count = 200, len = 1000;
	struct process sender;
	struct node *node;

	if (!runs_over_ip() && !provider_is("shm"))
		skip("an emulated device would take too long");
	set_number("FI_WEFT_UNEXPECTED_SIZE", 16 * KIB);
	if (in_child(&sender)) {
		allow_lingering();
		node = TOWARD(&sender, .caps = FI_TAGGED);
		for (size_t i = 0; i < count; i++) {
			SEND(node, .len = len, .seed = i + 1, .form = INJECT);
			/* The acknowledgement comes after the request to keep payloads. */
			if (i == count / 4)
				DONE(SEND(node, .tag = 1, .flags = FI_DELIVERY_COMPLETE));
		}
		end(ending);
	}
	node = NODE(.caps = FI_TAGGED);
	RECV(node, .tag = 1);
	meet(node, &sender);
	reap(&sender);
	for (size_t i = 0; i < count; i++) {
		trying("inject %zu", i + 1);
		BROUGHT(RECV(node, .len = len), len, i + 1);
	}
}

TEST(delivery_of_held_injects_outlives_a_close, RDM)
{
	expect_held_injects(CLOSES);
}

TEST(delivery_of_held_injects_outlives_an_exit, RDM)
{
	expect_held_injects(EXITS);
}

/* The network loses the injects, and on tcp the reset then takes them from the kernel too. */
TEST(delivery_outlives_an_exit_right_after_a_reset, RDM)
{
	const size_t count = 4;
	struct process sender;
	struct node *node;

	need_hosts(2);
	if (in_child(&sender)) {
		allow_lingering();
		enter_host(1);
		node = TOWARD(&sender, 0);
		DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
		cut_host(1, true);
		for (size_t i = 0; i < count; i++)
			SEND(node, .len = 100, .seed = i + 1, .form = INJECT);
		EQUAL(reset_connections(), !provider_is("udp"));
		cut_host(1, false);
		end(EXITS);
	}
	enter_host(0);
	node = TOWARD(&sender, 0);
	DONE(RECV(node, .len = 8));
	for (size_t i = 0; i < count; i++)
		BROUGHT(RECV(node, .len = 100), 100, i + 1);
	reap(&sender);
}
