/*
 * Polls all the sockets of a worker, at a cost that does not depend on the idle ones.
 *
 * While all input comes from one or two channels, as for a client of one server, those are hot:
 * each pass calls recv() on them, which finds and fetches a message in one system call. They leave
 * the epoll set, which spares the kernel a wake-up for each segment. No channel is hot while a
 * thread sleeps on the worker.
 */
#include <stdlib.h>

#include "tcp/channel.h"

/* Enough reads to repay the two epoll_ctl() calls that make a channel hot and cold again. */
#define STREAK_TO_HEAT 8
/* Some hundreds of microseconds. */
#define PASSES_TO_COOL 1024
/* How often epoll is asked while the traffic is on hot channels. A power of two. */
#define PASSES_PER_EPOLL 16
/* The same while another link has all the traffic. An idle worker asks sooner by itself. */
#define IDLE_EPOLL_INTERVAL (32 * MICROSECOND)
#define PASSES_PER_CLOCK_READ 256

static int watch_for(struct tcp_channel *channel, uint32_t events)
{
	struct tcp_poller *poller = channel->poller;
	uint32_t before = channel->watch.events;
	int error = worker_watch(poller->worker, &channel->watch, events);

	poller->quiet_until = 0;
	if (!error) {
		poller->readers += !!(events & EPOLLIN) - !!(before & EPOLLIN);
		poller->writers += !!(events & EPOLLOUT) - !!(before & EPOLLOUT);
	}
	return error;
}

int tcp_poller_watch(struct tcp_channel *channel)
{
	uint32_t input = channel->hot ? 0 : EPOLLIN;

	switch (channel->phase) {
	case TCP_PHASE_CONNECTING:
	case TCP_PHASE_PROBING:
		return watch_for(channel, EPOLLOUT | EPOLLRDHUP);
	case TCP_PHASE_RESUMING:
	case TCP_PHASE_OPEN:
		return watch_for(channel, input);
	case TCP_PHASE_BLOCKED:
		return watch_for(channel, input | EPOLLOUT);
	default:
		return watch_for(channel, 0);
	}
}

void tcp_poller_forget(struct tcp_channel *channel)
{
	for (size_t i = 0; i < TCP_HOT_LIMIT; i++) {
		if (channel->poller->recent[i] == channel)
			channel->poller->recent[i] = NULL;
	}
	channel->hot = false;
	watch_for(channel, 0);
	list_remove(&channel->unacked_entry);
	list_remove(&channel->unreported_entry);
}

static void set_hot(struct tcp_channel *channel, bool hot)
{
	if (!channel || channel->hot == hot)
		return;
	channel->hot = hot;
	channel->misses = 0;
	tcp_channel_set_phase(channel, channel->phase);
}

static void note_input(struct tcp_poller *poller, struct tcp_channel *channel)
{
	poller->idle_passes = 0;
	poller->quiet_until = 0;
	if (poller->recent[0] != channel) {
		if (poller->recent[1] != channel) {
			set_hot(poller->recent[1], false);
			poller->streak = 0;
		}
		poller->recent[1] = poller->recent[0];
		poller->recent[0] = channel;
	}
	if (poller->streak < STREAK_TO_HEAT)
		poller->streak++;
	else if (!poller->worker->sleepers)
		set_hot(channel, true);
}

void tcp_poller_read(struct tcp_channel *channel)
{
	if (tcp_receive(channel) && channel->phase < TCP_PHASE_BROKEN)
		note_input(channel->poller, channel);
}

/* If another link, such as shm, is on this worker, each of our system calls delays it. */
static bool shares_worker(const struct tcp_poller *poller)
{
	return poller->base.entry.next != poller->base.entry.previous;
}

static bool poll_hot(struct tcp_poller *poller, struct tcp_channel *channel, bool alone)
{
	if (tcp_receive(channel)) {
		channel->misses = 0;
		poller->idle_passes = 0;
		if (poller->streak < STREAK_TO_HEAT)
			poller->streak++;
		tcp_end_turn(channel);
		return true;
	}
	if (++channel->misses >= PASSES_TO_COOL && (!alone || shares_worker(poller)))
		set_hot(channel, false);
	return false;
}

static bool is_hot(const struct tcp_channel *channel)
{
	return channel && channel->hot;
}

/* The interval is a time, so a program that seldom polls has epoll asked on every poll. */
static bool epoll_is_due(struct tcp_poller *poller, bool idle)
{
	uint64_t passes = poller->worker->passes, now;

	if (!idle)
		return passes % PASSES_PER_EPOLL == 0;
	if (passes < poller->next_clock_pass)
		return false;
	now = poller->worker->clock();
	if (now - poller->epoll_checked_at < IDLE_EPOLL_INTERVAL) {
		poller->next_clock_pass = passes + PASSES_PER_CLOCK_READ;
		return false;
	}
	poller->next_clock_pass = passes + PASSES_PER_EPOLL;
	poller->epoll_checked_at = now;
	return true;
}

static out_of_line int look_at_sockets(struct tcp_poller *poller)
{
	unsigned int hot = is_hot(poller->recent[0]) + is_hot(poller->recent[1]);
	bool work = false, elsewhere;

	if (poller->idle_passes < PASSES_TO_COOL)
		poller->idle_passes++;
	for (size_t i = 0; i < TCP_HOT_LIMIT; i++) {
		if (is_hot(poller->recent[i]))
			work |= poll_hot(poller, poller->recent[i], hot == 1);
	}
	if (hot)
		elsewhere =
			poller->streak == STREAK_TO_HEAT || poller->idle_passes == PASSES_TO_COOL;
	else
		elsewhere = poller->idle_passes == PASSES_TO_COOL && shares_worker(poller);
	if (poller->writers || (poller->readers && (!elsewhere || epoll_is_due(poller, !hot))))
		worker_ask_epoll_next(poller->worker);
	if (elsewhere && !hot && !poller->writers)
		poller->quiet_until = poller->readers ? poller->next_clock_pass : UINT64_MAX;
	return work;
}

static int poll_sockets(struct poller *base)
{
	struct tcp_poller *poller = container_of(base, struct tcp_poller, base);

	return poller->worker->passes < poller->quiet_until ? 0 : look_at_sockets(poller);
}

/* The epoll set is level-triggered, so input that is already there wakes the sleeper. */
static bool arm_sockets(struct poller *base)
{
	struct tcp_poller *poller = container_of(base, struct tcp_poller, base);

	for (size_t i = 0; i < TCP_HOT_LIMIT; i++)
		set_hot(poller->recent[i], false);
	poller->streak = 0;
	return true;
}

struct tcp_poller *tcp_poller_hold(struct worker *worker, const struct settings *settings)
{
	struct tcp_poller *poller;

	list_for_each(&worker->pollers, struct poller, base, entry) {
		if (base->poll == poll_sockets) {
			poller = container_of(base, struct tcp_poller, base);
			poller->links++;
			return poller;
		}
	}
	poller = aligned_alloc(_Alignof(struct tcp_poller), sizeof(*poller));
	if (!poller)
		return NULL;
	memset(poller, 0, offsetof(struct tcp_poller, staging));
	poller->base.poll = poll_sockets;
	poller->base.arm = arm_sockets;
	poller->worker = worker;
	poller->links = 1;
	poller->peer_timeout = settings->peer_timeout;
	list_init(&poller->unacked);
	timer_init(&poller->watchdog, tcp_watchdog_expired);
	list_init(&poller->unreported);
	timer_init(&poller->report_timer, tcp_report_timer_expired);
	list_init(&poller->spares.chunks);
	worker_add_poller(worker, &poller->base);
	return poller;
}

void tcp_poller_release(struct tcp_poller *poller)
{
	if (!poller || --poller->links)
		return;
	assert(!poller->readers && !poller->writers && list_empty(&poller->unacked));
	timer_stop(&poller->watchdog);
	timer_stop(&poller->report_timer);
	worker_remove_poller(&poller->base);
	tcp_spares_destroy(&poller->spares);
	free(poller);
}
