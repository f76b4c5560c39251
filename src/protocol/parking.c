/* Finds idle channels by comparing their traffic between two sweeps, which costs sends nothing. */
#include "protocol/parking.h"

#include <errno.h>
#include <sys/resource.h>

#include "protocol/channel.h"

#define SWEEP_PERIOD (100 * MILLISECOND)
/* The last eighth of the process's descriptors is left to the program, as far as possible. */
#define RESERVE_SHARE 8

static bool is_idle(struct channel *channel)
{
	struct channel_state *state = &channel->state;
	/* One more, so that a channel is never idle at its first sweep. */
	uint64_t traffic = state->traffic.sent + state->traffic.received + 1;
	bool quiet = traffic == state->swept_traffic;

	state->swept_traffic = traffic;
	return quiet && state->phase == PHASE_OPEN;
}

static void sweep(struct timer *timer)
{
	struct port *port = container_of(timer, struct port, sweep);
	bool any_busy = false;

	list_for_each(&port->channels, struct channel, channel, state.port_entry) {
		if (!channel->ops->park)
			continue;
		if (!is_idle(channel))
			any_busy = true;
		else if (port->descriptors_wanted && channel->ops->park(channel))
			port->descriptors_wanted--;
	}
	if (port->descriptors_wanted && any_busy)
		timer_start(port->worker, timer, SWEEP_PERIOD);
	else
		port->descriptors_wanted = 0;
}

void parking_init(struct port *port)
{
	timer_init(&port->sweep, sweep);
}

/* The kernel hands out the lowest free number, so a high one means a table that is nearly full. */
void link_note_descriptor(struct link *link, int fd)
{
	struct port *port = link->port;
	struct rlimit limit;
	size_t reserve;

	if (getrlimit(RLIMIT_NOFILE, &limit) || port->role->type != FI_EP_RDM)
		return;
	reserve = limit.rlim_cur / RESERVE_SHARE;
	if (fd < 0 ? fd != -EMFILE && fd != -ENFILE : (size_t)fd < limit.rlim_cur - reserve)
		return;
	port->descriptors_wanted = 2 * reserve;
	if (!timer_running(&port->sweep))
		timer_start(link->worker, &port->sweep, SWEEP_PERIOD);
}
