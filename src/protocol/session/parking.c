/* Finds idle channels by comparing their traffic between two sweeps, which costs sends nothing. */
#include "protocol/session/parking.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "protocol/session/channel.h"
#include "protocol/session/rail.h"
#include "protocol/session/session.h"

#define SWEEP_PERIOD (100 * MILLISECOND)
#define WATCH_PERIOD (500 * MILLISECOND)
/* The last eighth of the process's descriptors is left to the program, as far as possible. */
#define RESERVE_SHARE 8
/* A link may find a channel busy that the engine finds idle. It is asked this many times. */
#define PARK_TRIES 20

static void sweep_within(struct transport *transport, uint64_t delay)
{
	if (!timer_running(&transport->sweep) ||
	    transport->sweep.deadline > transport->worker->clock() + delay + 1)
		timer_start(transport->worker, &transport->sweep, delay);
}

/* Returns true if the channel is worth another look soon. */
static bool try_to_park(struct transport *transport, struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	/* Plus one, so that a channel never looks idle at its first sweep. */
	uint64_t traffic = state->traffic.sent + state->traffic.received + 1;
	bool unwanted = state->peer && state->peer->removed;

	if (!channel->ops->park || state->phase != PHASE_OPEN || !session_may_park(channel) ||
	    !(unwanted || transport->descriptors_wanted))
		return false;
	if (traffic != state->swept_traffic) {
		state->swept_traffic = traffic;
		state->park_tries = 0;
		return true;
	}
	if (channel->ops->park(channel)) {
		transport->descriptors_wanted -= transport->descriptors_wanted != 0;
		state->park_tries = PARK_TRIES;
	} else if (state->park_tries < PARK_TRIES) {
		state->park_tries++;
	}
	return state->park_tries < PARK_TRIES;
}

static void visit(struct transport *transport, struct channel *channel, uint64_t now,
		  uint64_t *delay)
{
	if (session_watch_parked(channel, now))
		*delay = min_size(*delay, WATCH_PERIOD);
	else if (try_to_park(transport, channel))
		*delay = SWEEP_PERIOD;
}

static void sweep(struct timer *timer)
{
	struct transport *transport = container_of(timer, struct transport, sweep);
	uint64_t now = transport->worker->clock(), delay = NEVER;

	for_each_channel(&transport->channels, channel, transport_entry) {
		visit(transport, channel, now, &delay);
		if (!state_of(channel)->rail_set)
			continue;
		for_each_channel(&state_of(channel)->rail_set->rails, rail, peer_entry)
			visit(transport, rail, now, &delay);
	}
	if (delay != SWEEP_PERIOD)
		transport->descriptors_wanted = 0;
	if (delay != NEVER)
		sweep_within(transport, delay);
}

void parking_init(struct transport *transport)
{
	timer_init(&transport->sweep, sweep);
}

void parking_sweep_soon(struct transport *transport)
{
	sweep_within(transport, SWEEP_PERIOD);
}

void parking_watch(struct transport *transport)
{
	sweep_within(transport, WATCH_PERIOD);
}

static size_t descriptor_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? SIZE_MAX : limit.rlim_cur;
}

/* The kernel hands out the lowest free number, so a high one means a table that is nearly full. */
void link_note_descriptor(struct link *link, int fd)
{
	struct transport *transport = link->transport;
	size_t limit = descriptor_limit(), reserve = limit / RESERVE_SHARE;

	if (!transport->av ||
	    (fd < 0 ? fd != -EMFILE && fd != -ENFILE : (size_t)fd < limit - reserve))
		return;
	transport->short_of_descriptors = true;
	/* With no channel to park, waiting for descriptors would be in vain. */
	if (fd < 0 && list_empty(&transport->channels))
		return;
	transport->descriptors_wanted = 2 * reserve + 1;
	sweep_within(transport, SWEEP_PERIOD);
}

/* If every process spent its last descriptors on connecting, none could accept another's. */
bool parking_may_connect(struct transport *transport)
{
	size_t limit;
	int fd;

	if (!transport->short_of_descriptors || !transport->unanswered)
		return true;
	limit = descriptor_limit();
	fd = fcntl(transport->worker->epoll_fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return false;
	close(fd);
	transport->short_of_descriptors = (size_t)fd >= limit - limit / RESERVE_SHARE;
	return (size_t)fd < limit - limit / RESERVE_SHARE / 2;
}
