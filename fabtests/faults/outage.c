/* A network that drops everything between two live peers, for less than the timeout or for more. */
#include "system.h"

#define TIMEOUT_MS 1000

TEST(outage_within_the_timeout_loses_nothing, RDM)
{
	static const size_t sizes[] = { 8, 1000, 100 * KIB, 5 * MIB, 8 };
	struct operation *sends[COUNT(sizes)], *receives[COUNT(sizes)];
	struct process other;
	struct node *node;
	bool child;

	need_hosts(2);
	/* This limit is only for peers that were never reached. */
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 100);
	child = in_child(&other);
	enter_host(child);
	node = TOWARD(&other, 0);
	receives[0] = RECV(node, .len = 8);
	DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
	DONE(receives[0]);
	synchronize(&other);
	if (child)
		cut_host(1, true);
	synchronize(&other);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		receives[i] = RECV(node, .len = sizes[i]);
		sends[i] = SEND(node, .len = sizes[i], .seed = 2 * i + 1 + child);
	}
	idle(200);
	/* One side has to connect anew, while the other still believes in the old connection. */
	if (child)
		reset_connections();
	idle(200);
	CHECK(!receives[0]->done);
	synchronize(&other);
	if (child)
		cut_host(1, false);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		DONE(sends[i]);
		BROUGHT(receives[i], sizes[i], 2 * i + 1 + !child);
	}
	synchronize(&other);
	child ? leave() : reap(&other);
}

/* Reads the queue itself, to see what comes first. */
static void receive_after_the_hole(struct node *node, struct process *sender, bool expects_error)
{
	struct operation *receive = RECV(node, .len = 8);
	struct fi_cq_err_entry entry = { 0 };
	ssize_t status;

	node->paused = true;
	tell(sender, "", 1);
	AWAIT_WITHIN(2 * PATIENCE_MS, (status = fi_cq_read(node->rx_cq, &entry, 1)) != -FI_EAGAIN);
	node->paused = false;
	EQUAL(status, expects_error ? -FI_EAVAIL : 1);
	if (expects_error) {
		EQUAL(fi_cq_readerr(node->rx_cq, &entry, 0), 1);
		CHECK(!entry.op_context && (entry.flags & FI_RECV));
		PEER_ERROR(entry.err);
	} else {
		file_completion(node, &entry, FI_ADDR_NOTAVAIL);
	}
	BROUGHT(receive, 8, 2);
	synchronize(sender);
	leave();
}

static void outlast_the_timeout(bool restarts)
{
	struct fi_cq_err_entry *entry;
	struct process receiver;
	struct node *node;
	struct name name;

	need_hosts(2);
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(TIMEOUT_MS));
	if (in_child(&receiver)) {
		enter_host(1);
		node = TOWARD(&receiver, 0);
		tell(&receiver, &node->name, sizeof(name));
		DONE(RECV(node, .len = 8));
		receive_after_the_hole(node, &receiver, true);
	}
	enter_host(0);
	node = TOWARD(&receiver, 0);
	hear(&receiver, &name, sizeof(name));
	DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
	hear(&receiver, &(char){ 0 }, 1);
	cut_host(1, true);
	SEND(node, .len = 8, .seed = 1, .form = INJECT);
	entry = &next_loose(node)->entry;
	CHECK(entry->flags & FI_SEND);
	PEER_ERROR(entry->err);
	if (restarts) {
		kill_child(&receiver);
		if (in_child(&receiver)) {
			enter_host(1);
			receive_after_the_hole(NODE(.at = &name), &receiver, false);
		}
		hear(&receiver, &(char){ 0 }, 1);
	}
	cut_host(1, false);
	/* The kernel may for a moment remember that the host was unreachable. */
	AWAIT(!send_outcome(node, (struct transfer){ .len = 8, .seed = 2 }));
	synchronize(&receiver);
	reap(&receiver);
}

MANUAL_TEST(outage_past_the_timeout_is_told_to_both_programs, RDM)
{
	outlast_the_timeout(false);
}

MANUAL_TEST(outage_past_the_timeout_is_not_told_to_a_restarted_peer, RDM)
{
	outlast_the_timeout(true);
}
