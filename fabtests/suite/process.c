/* What only separate processes can show: other address spaces, and closing while data is in flight.
 */
#include "fixture.h"

#include <stdio.h>

TEST(process_ping_pong, ALL)
{
	struct process other;
	bool child = in_child(&other);
	struct node *node = TOWARD(&other, 0);

	for (size_t len = 0; len <= largest_message(node); len = next_size(len)) {
		struct operation *receive = RECV(node, .len = len, .form = len % INJECT);

		synchronize(&other);
		DONE(SEND(node, .len = len, .seed = len + 1 + child, .form = len / 2 % INJECT));
		BROUGHT(receive, len, len + 1 + !child);
	}
	synchronize(&other);
	child ? leave() : reap(&other);
}

TEST(process_rma, RELIABLE)
{
	struct process other;
	bool child = in_child(&other);
	struct node *node = TOWARD(&other, .caps = FI_RMA);
	struct region *mine = expose(node, 2 * MIB, REMOTE_ACCESS), theirs;

	tell(&other, mine, sizeof(*mine));
	hear(&other, &theirs, sizeof(theirs));
	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		DONE(WRITE(node, .len = len, .seed = len + child, .region = &theirs,
			   .flags = FI_DELIVERY_COMPLETE));
		BROUGHT(READ(node, .len = len, .region = &theirs, .form = VECTOR), len,
			len + child);
		synchronize(&other);
		CHECK(holds(mine->buf, len, len + !child));
		synchronize(&other);
	}
	child ? leave() : reap(&other);
}

/* The receiver is asleep until the sender has posted everything and begun to close. */
static void send_and_close(size_t count, size_t len, enum form form)
{
	struct process child;
	struct node *node;
	char token = 0;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	trying("%zu messages of %zu bytes", count, len);
	if (in_child(&child)) {
		node = TOWARD(&child, 0);
		tell(&child, &token, 1);
		for (size_t i = 0; i < count; i++)
			SEND(node, .len = len, .seed = i + 1, .form = form);
		close_node(node);
		leave();
	}
	node = TOWARD(&child, 0);
	hear(&child, &token, 1);
	sleep_ms(10);
	for (size_t i = 0; i < count; i++)
		BROUGHT(RECV(node, .len = len), len, i + 1);
	reap(&child);
	close_node(node);
}

MANUAL_TEST(close_right_after_injects, RELIABLE)
{
	send_and_close(1, 8, INJECT);
	send_and_close(1500, on_bare_queue_pair() ? 256 : 4096, INJECT);
}

MANUAL_TEST(close_right_after_sends, FRAMED)
{
	send_and_close(50, 1000, PLAIN);
	send_and_close(2, 3 * MIB, PLAIN);
}

/* With a completion in hand the sender may go, however late the receive comes. */
TEST(close_before_the_receive_is_posted, FRAMED)
{
	struct process child;
	struct node *node;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED);
		DONE(SEND(node, .len = 100, .seed = 1, .tag = 1, .flags = FI_INJECT));
		leave();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	reap(&child);
	idle(2);
	BROUGHT(RECV(node, .len = 100, .tag = 1), 100, 1);
}

/* A close that waited out this limit would run past the time limit of the case. */
TEST(close_does_not_linger_when_all_is_delivered, RELIABLE)
{
	struct pair p;

	set_number("FI_WEFT_LINGER_MS", 1000000000);
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8, .flags = FI_DELIVERY_COMPLETE);
	EXCHANGE(p.b, p.a, .len = 100000, .flags = FI_DELIVERY_COMPLETE);
	idle(30);
	close_node(p.a);
	close_node(p.b);
}

TEST(close_with_work_outstanding, RELIABLE)
{
	for (int first = 0; first < 2; first++) {
		struct pair p = PAIR(.caps = FI_TAGGED | FI_MULTI_RECV | FI_RMA);
		struct node *closing = first ? p.a : p.b, *staying = first ? p.b : p.a;
		struct operation *send =
			SEND(p.a, .len = MIB, .tag = 1, .flags = FI_MATCH_COMPLETE);

		RECV(p.b, .len = 100000, .flags = FI_MULTI_RECV);
		RECV(p.b, .len = 8, .tag = 2);
		SEND(p.a, .len = 8, .tag = 3);
		let_arrive(p.a, p.b);
		DONE(RECV(p.b, .tag = 3, .flags = FI_PEEK | FI_CLAIM));
		READ(closing, .len = MIB, .region = expose(staying, MIB, FI_REMOTE_READ));
		close_node(closing);
		if (staying == p.a)
			CHECK(outcome(send) != 0);
		idle(2);
		staying->loose = NULL;
		close_node(staying);
	}
}

/* The child sends to an address that only the parent inserted. */
TEST(process_shares_a_named_av, RDM)
{
	struct process child;
	struct node *node;
	char name[32];

	snprintf(name, sizeof(name), "suite-%d", (int)getpid());
	if (in_child(&child)) {
		synchronize(&child);
		node = NODE(.caps = FI_SHARED_AV, .av_name = name, .av_flags = FI_READ);
		CHECK(insert_names(node, &node->name, 1, NULL, 0, NULL) < 1);
		DONE(SEND(node, .len = 8, .seed = 1, .peer = 0));
		synchronize(&child);
		leave();
	}
	node = NODE(.caps = FI_SHARED_AV, .av_name = name);
	EQUAL(insert(node, &node->name), 0);
	synchronize(&child);
	BROUGHT(RECV(node, .len = 8), 8, 1);
	synchronize(&child);
	reap(&child);
}
