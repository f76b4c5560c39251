/*
 * Peers that die, vanish or stall.
 *
 * SIGPIPE and SIGBUS keep their default actions here, so a case that provokes one fails.
 */
#include "system.h"

#include <signal.h>
#include <sys/wait.h>

#define CAPS (FI_TAGGED | FI_RMA | FI_ATOMIC)

static struct options with_everything(void)
{
	if (on_bare_queue_pair())
		return (struct options){ .caps = FI_RMA };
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
		RECV(node, .len = 2 * MIB, .tag = last_tag(node));
	tell(parent, region, sizeof(*region));
	for (;;)
		progress();
}

static struct node *open_toward_server(struct process *child, struct region *region,
				       struct options options)
{
	struct node *node = open_toward(child, options);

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
	uint64_t tag = last_tag(node);

	load.operations[load.count++] = post_unanswered(node);
	load.operations[load.count++] = RECV(node, .len = 8, .tag = 2 * tag, .directed = true);
	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		load.operations[load.count++] = SEND(node, .len = len, .tag = tag);
		load.operations[load.count++] =
			WRITE(node, .len = len, .region = region, .flags = FI_DELIVERY_COMPLETE);
		load.operations[load.count++] = READ(node, .len = len, .region = region);
	}
	if (!on_bare_queue_pair()) {
		POST(fi_fetch_atomic(node->ep, &one, 1, NULL, &before, NULL, 0, region->addr,
				     region->key, FI_UINT64, FI_SUM, add));
		load.operations[load.count++] = add;
	}
	load.operations[load.count++] = SEND(node, .len = 8, .tag = 3 * tag, .flags = FI_FENCE);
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

		/* Where keys are the program's, a region that went with its process is a wrong key.
		 */
		if (on_bare_queue_pair() && (load->operations[i]->kind & FI_RMA) &&
		    error == FI_EACCES)
			continue;
		if ((error || i < 2) && !(config.type == FI_EP_MSG && error == FI_ECANCELED))
			PEER_ERROR(error);
	}
}

/* An RPC library such as Mercury sees its request fail, and then cancels the reply's receive. */
MANUAL_TEST(death_lets_an_unread_failure_be_cancelled, RDM)
{
	struct operation *request, *reply, *bystander;
	struct fi_cq_tagged_entry entry;
	struct process child;
	struct region region;
	struct node *node;

	shorten_timeouts();
	if (in_child(&child))
		serve(&child, with_everything());
	node = open_toward_server(&child, &region, with_everything());
	reply = RECV(node, .len = 8, .tag = 2, .directed = true);
	bystander = RECV(node, .len = 8, .tag = 3, .directed = true);
	request = post_unanswered(node);
	node->paused = true;
	kill_child(&child);
	AWAIT(fi_cq_read(node->rx_cq, &entry, 1) == -FI_EAVAIL);
	OK(fi_cancel(&node->ep->fid, reply));
	OK(fi_cancel(&node->ep->fid, request));
	node->paused = false;
	FAILS(reply, FI_ECANCELED);
	FAILS(request, FI_ECANCELED);
	PEER_ERROR(outcome(bystander));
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
		node = open_toward_server(&child, &region, with_everything());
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
	uint64_t state = config.seed, tag = !on_bare_queue_pair();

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
			for (send = DONE(SEND(node, .len = len, .seed = 1, .tag = tag));;)
				DONE(SEND(node, .len = len, .buf = send->buf, .tag = tag,
					  .reuse = send));
		}
		node = open_toward(&child, with_everything());
		trying("%zu bytes, killed at message %zu", len, fatal);
		for (size_t i = 0; i < COUNT(receives); i++)
			receives[i] = RECV(node, .len = len, .tag = tag, .directed = true);
		for (size_t i = 0; i < fatal; i++) {
			BROUGHT(receives[i % COUNT(receives)], len, 1);
			receives[i % COUNT(receives)] =
				RECV(node, .len = len, .tag = tag, .directed = true);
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
	node = open_toward_server(&child, &region, with_everything());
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

/* The grace period is for a peer that was never up, so it is longer here than any case. */
TEST(death_fails_later_sends_promptly, RDM)
{
	struct operation *directed;
	struct process child;
	struct region region;
	struct node *node;
	ssize_t status;

	if (!sees_hang_ups())
		skip("only silence tells of a death");
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 3600000);
	if (in_child(&child))
		serve(&child, with_everything());
	node = open_toward_server(&child, &region, with_everything());
	directed = RECV(node, .len = 8, .directed = true);
	kill_child(&child);
	PEER_ERROR(outcome(directed));
	for (size_t len = 8; len < MIB; len *= 100)
		PEER_ERROR(send_outcome(node, (struct transfer){ .len = len }));
	AWAIT((status = TRY(node, FI_SEND, .len = 8, .form = INJECT)) != -FI_EAGAIN);
	PEER_ERROR(-status);
}

/* The peer's endpoint is open, but it is stopped and then killed before it sees a connection. */
MANUAL_TEST(death_before_the_first_answer, RDM)
{
	struct operation *operations[4];
	struct process child;
	struct node *node;

	/* With verbs the kernel accepts nothing by itself, so this peer looks like a late one. */
	if (!sees_hang_ups() || provider_is("verbs"))
		shorten_timeouts();
	if (in_child(&child)) {
		open_toward(&child, with_everything());
		pause();
	}
	node = open_toward(&child, with_everything());
	OK(kill(child.pid, SIGSTOP));
	EQUAL(waitpid(child.pid, NULL, WUNTRACED), child.pid);
	operations[0] = RECV(node, .len = 8, .directed = true);
	for (size_t i = 1, len = 8; i < COUNT(operations); i++, len *= 300)
		operations[i] = SEND(node, .len = len);
	idle(10);
	kill_child(&child);
	AWAIT_WITHIN(DEATH_MS, all_done(operations, COUNT(operations)));
	for (size_t i = 0; i < COUNT(operations); i++)
		PEER_ERROR(outcome(operations[i]));
}

/* One receive is posted before the death and one after, on the endpoint or on a shared context. */
TEST(death_fails_directed_receives_whenever_posted, RDM)
{
	shorten_timeouts();
	for (int shares = 0; shares < 2; shares++) {
		struct fid_ep *receives = NULL;
		struct operation *early;
		struct process child;
		struct node *node;

		trying("%s", shares ? "a shared context" : "an endpoint");
		if (in_child(&child)) {
			DONE(SEND(TOWARD(&child, 0), .flags = FI_DELIVERY_COMPLETE));
			for (;;)
				progress();
		}
		node = DOMAIN(.caps = FI_DIRECTED_RECV);
		node->info->ep_attr->rx_ctx_cnt = shares ? FI_SHARED_CONTEXT : 1;
		if (shares) {
			OK(fi_srx_context(node->domain, node->info->rx_attr, &receives, NULL));
			own(node, &receives->fid);
		}
		create_endpoint(node, node->info);
		OK(shares ? fi_ep_bind(node->ep, &receives->fid, 0) : 0);
		enable(node);
		meet(node, &child);
		DONE(RECV(node, .directed = true, .ep = receives));
		early = RECV(node, .directed = true, .ep = receives);
		kill_child(&child);
		PEER_ERROR(outcome(early));
		PEER_ERROR(outcome(RECV(node, .directed = true, .ep = receives)));
	}
}

TEST(death_under_a_progress_thread, RELIABLE)
{
	struct options options = with_everything();
	struct process child;
	struct region region;
	struct node *node;
	struct load load;

	shorten_timeouts();
	if (in_child(&child))
		serve(&child, options);
	options.progress = FI_PROGRESS_AUTO;
	node = open_toward_server(&child, &region, options);
	load = post_load(node, &region);
	kill_child(&child);
	expect_load_to_end(&load, DEATH_MS);
}

MANUAL_TEST(death_wakes_a_blocked_read, RELIABLE)
{
	struct fi_cq_tagged_entry entry;
	struct operation *waiting;
	struct process child;
	struct node *node;
	char token = 0;

	shorten_timeouts();
	if (in_child(&child)) {
		DONE(RECV(TOWARD(&child, 0), 0));
		hear(&child, &token, 1);
		sleep_ms(20);
		_exit(0);
	}
	node = TOWARD(&child, .wait = FI_WAIT_UNSPEC);
	waiting = post_unanswered(node);
	DONE(SEND(node, 0));
	tell(&child, &token, 1);
	/* With a time limit, its last look would find the death that had failed to wake it. */
	EQUAL(fi_cq_sread(waiting->inbound ? node->rx_cq : node->tx_cq, &entry, 1, NULL, -1),
	      -FI_EAVAIL);
	expect_peer_gone(waiting);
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
	quiet = open_toward_server(&children[0], &region, with_everything());
	busy = open_toward_server(&children[1], &region, with_everything());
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
MANUAL_TEST(silence_of_a_busy_peer_is_not_death, RELIABLE)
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
	/* tcp raises the limit to two seconds. */
	for (int64_t end = now_ms() + 3000; now_ms() < end;)
		progress();
	p.b->paused = false;
	DELIVERED(send, receive);
}

/* All that the link can hold waits for one peer, which reads nothing for now. */
MANUAL_TEST(stalled_peer_holds_up_no_other, RDM)
{
	struct node *node = NODE(0), *stalled = NODE(0), *other = NODE(0);
	struct operation *sends[200];

	EXCHANGE(node, stalled, .len = 8, .peer = insert(node, &stalled->name));
	stalled->paused = true;
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(node, .len = 60000);
	insert(node, &other->name);
	for (size_t len = 8; len <= 2 * MIB; len *= 8)
		EXCHANGE(node, other, .len = len, .peer = 1);
	stalled->paused = false;
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], RECV(stalled, .len = 60000));
}
