/*
 * How far the stream may go and still arrive without this process, and waiting for more room.
 *
 * Bytes inside the window that the peer has advertised need nothing from its program: they leave as
 * fast as its kernel acknowledges, and wait there for as long as it computes. Bytes beyond it wait
 * in our kernel, which drops them after we have exited: at the peer's first write, or when its
 * probes run out. So a send completes only if its frame ends inside the window, and close and exit
 * wait for the ACK. The window's edge only moves forward, so the kernel is seldom asked.
 */
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "tcp/channel.h"

/* A peer that reads and never confirms must not make us keep everything. */
#define UNCONFIRMED_LIMIT ((size_t)64 << 20)
/* The window that is assumed, once all earlier bytes have left, if the kernel does not show it. */
#define ASSUMED_WINDOW ((size_t)16 * 1024)
#define FIRST_RECHECK_DELAY MILLISECOND
#define LAST_RECHECK_DELAY (250 * MILLISECOND)

/* The kernel's struct tcp_info as far as Linux 5.4 has it, which the C library's may not reach. */
struct window_info {
	uint8_t state;
	uint8_t unused_1[119];
	uint64_t bytes_acked;
	uint8_t unused_2[16];
	uint32_t unsent_bytes;
	uint8_t unused_3[80];
	uint32_t send_window;
};

static_assert(sizeof(struct window_info) == 232, "the layout is the kernel's");

/* Half of the socket's free buffer, since the kernel also charges its own structures to it. */
static size_t buffer_room(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS];
	socklen_t size = sizeof(memory);

	if (getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &size))
		return ASSUMED_WINDOW;
	if (memory[SK_MEMINFO_WMEM_QUEUED] >= memory[SK_MEMINFO_SNDBUF])
		return 0;
	return (memory[SK_MEMINFO_SNDBUF] - memory[SK_MEMINFO_WMEM_QUEUED]) / 2;
}

bool tcp_measure_window(struct tcp_channel *channel)
{
	struct tcp_window *window = &channel->window;
	const struct tcp_output *output = &channel->output;
	struct window_info info = { 0 };
	socklen_t size = sizeof(info);

	getsockopt(channel->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size);
	window->established = info.state == TCP_ESTABLISHED;
	if (!window->established) {
		window->edge = 0;
		return false;
	}
	if (size == sizeof(info) && (info.bytes_acked || info.send_window))
		window->edge = window->origin + info.bytes_acked + info.send_window;
	else
		window->edge = output->written - info.unsent_bytes +
			       (info.unsent_bytes ? 0 : ASSUMED_WINDOW);
	window->edge = min_size(window->edge, output->confirmed + UNCONFIRMED_LIMIT);
	if (window->buffer_end < window->edge)
		window->buffer_end = output->written + buffer_room(channel->watch.fd);
	return true;
}

/* A frame larger than the whole window is accepted once the peer has confirmed all others. */
bool tcp_has_room(const struct tcp_channel *channel, size_t size)
{
	return tcp_fits(channel, size) ||
	       (channel->output.confirmed >= channel->completed && !channel->output.borrowed);
}

/* Completes the transfers that are inside the peer's window, by copying them. */
void tcp_release_transfers(struct tcp_channel *channel)
{
	struct tcp_output *output = &channel->output;

	if (channel->window.edge < output->written)
		tcp_measure_window(channel);
	tcp_output_copy(output, min_size(channel->window.edge, output->written));
}

/* Grows whenever the peer reads. */
static uint64_t peer_progress(const struct tcp_channel *channel)
{
	return channel->output.confirmed + channel->output.written + channel->window.edge;
}

void tcp_recheck_soon(struct tcp_channel *channel)
{
	if (timer_running(&channel->timer) && channel->recheck_delay == FIRST_RECHECK_DELAY)
		return;
	channel->recheck_delay = FIRST_RECHECK_DELAY;
	channel->rechecked = 0;
	timer_start(channel->poller->worker, &channel->timer, FIRST_RECHECK_DELAY);
}

void tcp_recheck(struct tcp_channel *channel)
{
	struct tcp_output *output = &channel->output;
	bool stalled = true;

	if (channel->phase != TCP_PHASE_RESUMING && (output->borrowed || channel->refused_size)) {
		tcp_measure_window(channel);
		/* While the peer is reading, its report will soon spare us the copy. */
		stalled = channel->rechecked == peer_progress(channel);
		if (stalled)
			tcp_release_transfers(channel);
		tcp_end_turn(channel);
	}
	if (channel->phase >= TCP_PHASE_BROKEN || timer_running(&channel->timer) ||
	    !(output->borrowed || channel->refused_size))
		return;
	channel->recheck_delay = stalled ? min_size(2 * channel->recheck_delay, LAST_RECHECK_DELAY)
					 : FIRST_RECHECK_DELAY;
	channel->rechecked = peer_progress(channel);
	timer_start(channel->poller->worker, &channel->timer, channel->recheck_delay);
}
