/* A program that forks while it has endpoints. */
#include "system.h"

#include <pthread.h>
#include <signal.h>

/* Each kind of child comes and goes while a large message is under way. */
TEST(fork_does_not_disturb_the_parent, RELIABLE)
{
	for (int round = 0; round < 6; round++) {
		struct pair p = PAIR(.progress = round % 2 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL);
		struct operation *receive, *send;
		struct process child;

		trying("round %d", round);
		EXCHANGE(p.b, p.a, .len = 8);
		receive = RECV(p.b, .len = 2 * MIB);
		send = SEND(p.a, .len = 2 * MIB);
		if (in_child(&child)) {
			if (round / 2 == 0)
				execlp("true", "true", NULL);
			if (round / 2 == 1 && !sanitized())
				exit(0);
			p = PAIR(0);
			EXCHANGE(p.a, p.b, .len = 100000);
			leave();
		}
		reap(&child);
		DELIVERED(send, receive);
		EXCHANGE(p.b, p.a, .len = 8);
		close_nodes();
	}
}

static void send_to_a_paused_node(struct pair p)
{
	struct operation *receive = RECV(p.b, .len = 2 * MIB), *send;

	p.b->paused = true;
	send = DONE(SEND(p.a, .len = 2 * MIB, .flags = FI_DELIVERY_COMPLETE));
	p.b->paused = false;
	DELIVERED(send, receive);
}

TEST(fork_leaves_each_side_a_standby_thread, RELIABLE)
{
	struct pair p = PAIR(.progress = FI_PROGRESS_AUTO);
	struct process child;

	send_to_a_paused_node(p);
	if (in_child(&child)) {
		send_to_a_paused_node(PAIR(.progress = FI_PROGRESS_AUTO));
		leave();
	}
	reap(&child);
	send_to_a_paused_node(p);
}

TEST(fork_does_not_hold_the_address, ADDRESSED)
{
	struct node *node = NODE(0), *other;
	struct name name = node->name;
	struct process child;

	if (!has_socket_address(node) && !provider_is("shm"))
		skip("the device assigns addresses");
	if (in_child(&child)) {
		synchronize(&child);
		pause();
	}
	synchronize(&child);
	close_node(node);
	node = NODE(.at = &name);
	other = NODE(0);
	EXCHANGE(other, node, .len = 8, .peer = insert(other, &name));
	kill_child(&child);
}

TEST(fork_does_not_hide_a_death, RELIABLE)
{
	struct operation *unmatched;
	struct process child;
	struct node *node;
	int lifeline[2];
	char token;

	shorten_timeouts();
	OK(pipe(lifeline));
	if (in_child(&child)) {
		node = TOWARD(&child, 0);
		DONE(RECV(node, 0));
		/* The grandchild outlives its parent, and ends with this case. */
		if (fork() == 0) {
			close(lifeline[1]);
			tell(&child, "", 1);
			_exit(read(lifeline[0], &token, 1) != 0);
		}
		for (;;)
			progress();
	}
	node = TOWARD(&child, 0);
	unmatched = post_unanswered(node);
	DONE(SEND(node, 0));
	hear(&child, &token, 1);
	kill_child(&child);
	AWAIT_WITHIN(DEATH_MS, unmatched->done);
	expect_peer_gone(unmatched);
}

static atomic_bool in_callback, about_to_fork;

static void dawdle(const char *warning)
{
	in_callback = true;
	while (!about_to_fork)
		sleep_ms(1);
	sleep_ms(50);
	in_callback = false;
}

/* The callback stands for all that takes a lock, such as an allocator that ignores forks. */
TEST(fork_finds_the_progress_thread_at_rest, RDM)
{
	struct operation *unmatched;
	struct process peer, child;
	struct node *node;
	int64_t deadline;

	shorten_silence();
	if (in_child(&peer)) {
		DONE(RECV(TOWARD(&peer, 0), 0));
		for (;;)
			progress();
	}
	node = TOWARD(&peer, .progress = FI_PROGRESS_AUTO);
	unmatched = post_unanswered(node);
	OK(send_outcome(node, (struct transfer){ 0 }));
	divert_log(dawdle);
	OK(kill(peer.pid, SIGKILL));
	/* Nobody polls, so it is the thread that tells of the death. */
	for (deadline = deadline_in(PATIENCE_MS); !in_callback; sleep_ms(1))
		CHECK(now_ms() < deadline);
	about_to_fork = true;
	if (in_child(&child)) {
		CHECK(!in_callback);
		leave();
	}
	reap(&child);
	kill_child(&peer);
	expect_peer_gone(unmatched);
}

static atomic_bool done_asking;

static void *ask_again_and_again(void *hints)
{
	while (!done_asking) {
		struct fi_param *params;
		struct fi_info *info;
		int count;

		OK(query(API_VERSION, hints, &info));
		fi_freeinfo(info);
		OK(fi_getparams(&params, &count));
		fi_freeparams(params);
	}
	return NULL;
}

/* The first forks meet the loading of the providers. exit() runs the library's destructors. */
TEST(fork_during_getinfo, RDM)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 });
	struct process child;
	pthread_t thread;

	if (sanitized())
		skip("the sanitizers' own locks do not survive a fork beside a running thread");
	OK(pthread_create(&thread, NULL, ask_again_and_again, hints));
	for (int round = 0; round < 40; round++) {
		if (in_child(&child)) {
			if (round % 2)
				exit(0);
			NODE(0);
			leave();
		}
		reap(&child);
	}
	done_asking = true;
	OK(pthread_join(thread, NULL));
	fi_freeinfo(hints);
}
