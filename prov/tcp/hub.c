/*
 * Decides how a worker's sockets are polled, at a cost that does not depend on idle ones.
 *
 * While all input comes from one or two channels, those are hot: each pass calls recv() on them,
 * which finds and fetches a message in one system call, and they leave the epoll set, which spares
 * the kernel a wake-up for each segment. All others are epoll's. Only recent channels are hot, and
 * none is while anybody sleeps on the worker.
 */
#include <stdlib.h>

#include "tcp/channel.h"

/* Enough reads to repay the two epoll_ctl() calls of heating and cooling. */
#define STREAK_TO_HEAT 8
/* Some hundreds of microseconds. */
#define PASSES_TO_COOL 1024
/* How often epoll is asked when the traffic is elsewhere. A power of two. */
#define PASSES_PER_GLANCE 16
/*
 * And at most how often while another link has all the traffic. When that is idle too, the worker
 * asks sooner by itself.
 */
#define GLANCE_PAUSE (32 * MICROSECOND)
#define PASSES_PER_CLOCK_READ 256

static int watch_for(struct tcp_channel *channel, uint32_t events)
{
	struct tcp_hub *hub = channel->hub;
	uint32_t before = channel->watch.events;
	int error = worker_watch(hub->worker, &channel->watch, events);

	if (!error) {
		hub->readers += !!(events & EPOLLIN) - !!(before & EPOLLIN);
		hub->writers += !!(events & EPOLLOUT) - !!(before & EPOLLOUT);
	}
	return error;
}

int tcp_hub_watch(struct tcp_channel *channel)
{
	uint32_t input = channel->hot ? 0 : EPOLLIN;

	switch (channel->phase) {
	case TCP_PHASE_CONNECTING:
	case TCP_PHASE_KNOCKING:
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

void tcp_hub_forget(struct tcp_channel *channel)
{
	for (size_t i = 0; i < TCP_HOT_LIMIT; i++) {
		if (channel->hub->recent[i] == channel)
			channel->hub->recent[i] = NULL;
	}
	channel->hot = false;
	watch_for(channel, 0);
	list_remove(&channel->unconfirmed_entry);
	list_remove(&channel->owing_entry);
}

static void set_hot(struct tcp_channel *channel, bool hot)
{
	if (!channel || channel->hot == hot)
		return;
	channel->hot = hot;
	channel->misses = 0;
	tcp_channel_set_phase(channel, channel->phase);
}

static void note_input(struct tcp_hub *hub, struct tcp_channel *channel)
{
	hub->idle_passes = 0;
	if (hub->recent[0] != channel) {
		if (hub->recent[1] != channel) {
			set_hot(hub->recent[1], false);
			hub->streak = 0;
		}
		hub->recent[1] = hub->recent[0];
		hub->recent[0] = channel;
	}
	if (hub->streak < STREAK_TO_HEAT)
		hub->streak++;
	else if (!hub->worker->sleepers)
		set_hot(channel, true);
}

void tcp_hub_read(struct tcp_channel *channel)
{
	if (tcp_receive(channel) && channel->phase < TCP_PHASE_BROKEN)
		note_input(channel->hub, channel);
}

/* Another link, such as shm, would feel each of our system calls in its latency. */
static bool has_neighbours(const struct tcp_hub *hub)
{
	return hub->poller.entry.next != hub->poller.entry.previous;
}

static bool poll_hot(struct tcp_hub *hub, struct tcp_channel *channel, bool alone)
{
	if (tcp_receive(channel)) {
		channel->misses = 0;
		hub->idle_passes = 0;
		if (hub->streak < STREAK_TO_HEAT)
			hub->streak++;
		tcp_settle(channel);
		return true;
	}
	if (++channel->misses >= PASSES_TO_COOL && (!alone || has_neighbours(hub)))
		set_hot(channel, false);
	return false;
}

static void set_urgent(struct tcp_hub *hub, bool urgent)
{
	hub->worker->urgent += (unsigned int)urgent - hub->urgent;
	hub->urgent = urgent;
}

static bool is_hot(const struct tcp_channel *channel)
{
	return channel && channel->hot;
}

/* A program that polls seldom finds the pause over each time, and gets a glance each time. */
static bool glance_is_due(struct tcp_hub *hub, bool idle)
{
	uint64_t passes = hub->worker->passes, now;

	if (!idle)
		return passes % PASSES_PER_GLANCE == 0;
	if (passes < hub->next_look)
		return false;
	now = hub->worker->clock();
	if (now - hub->glanced < GLANCE_PAUSE) {
		hub->next_look = passes + PASSES_PER_CLOCK_READ;
		return false;
	}
	hub->next_look = passes + PASSES_PER_GLANCE;
	hub->glanced = now;
	return true;
}

static int poll_hub(struct poller *poller)
{
	struct tcp_hub *hub = container_of(poller, struct tcp_hub, poller);
	unsigned int hot = is_hot(hub->recent[0]) + is_hot(hub->recent[1]);
	bool work = false, elsewhere;

	if (hub->idle_passes < PASSES_TO_COOL)
		hub->idle_passes++;
	for (size_t i = 0; i < TCP_HOT_LIMIT; i++) {
		if (is_hot(hub->recent[i]))
			work |= poll_hot(hub, hub->recent[i], hot == 1);
	}
	if (hot)
		elsewhere = hub->streak == STREAK_TO_HEAT || hub->idle_passes == PASSES_TO_COOL;
	else
		elsewhere = hub->idle_passes == PASSES_TO_COOL && has_neighbours(hub);
	set_urgent(hub, hub->writers || (hub->readers && (!elsewhere || glance_is_due(hub, !hot))));
	return work;
}

/* The epoll set is level-triggered, so input that is already there wakes the sleeper. */
static bool arm_hub(struct poller *poller)
{
	struct tcp_hub *hub = container_of(poller, struct tcp_hub, poller);

	for (size_t i = 0; i < TCP_HOT_LIMIT; i++)
		set_hot(hub->recent[i], false);
	hub->streak = 0;
	return true;
}

struct tcp_hub *tcp_hub_hold(struct worker *worker, const struct settings *settings)
{
	struct tcp_hub *hub;

	list_for_each(&worker->pollers, struct poller, poller, entry) {
		if (poller->poll == poll_hub) {
			hub = container_of(poller, struct tcp_hub, poller);
			hub->links++;
			return hub;
		}
	}
	hub = aligned_alloc(_Alignof(struct tcp_hub), sizeof(*hub));
	if (!hub)
		return NULL;
	memset(hub, 0, offsetof(struct tcp_hub, staging));
	hub->poller.poll = poll_hub;
	hub->poller.arm = arm_hub;
	hub->worker = worker;
	hub->links = 1;
	hub->peer_timeout = settings->peer_timeout;
	list_init(&hub->unconfirmed);
	timer_init(&hub->watchdog, tcp_watchdog_expired);
	list_init(&hub->owing);
	timer_init(&hub->report_timer, tcp_report_timer_expired);
	list_init(&hub->spares.chunks);
	worker_add_poller(worker, &hub->poller);
	return hub;
}

void tcp_hub_release(struct tcp_hub *hub)
{
	if (!hub || --hub->links)
		return;
	assert(!hub->readers && !hub->writers && list_empty(&hub->unconfirmed));
	set_urgent(hub, false);
	timer_stop(&hub->watchdog);
	timer_stop(&hub->report_timer);
	worker_remove_poller(&hub->poller);
	tcp_spares_destroy(&hub->spares);
	free(hub);
}
