/*
 * Giving up a channel's socket, and going on with a new one.
 *
 * Neither side may send its stream on the new socket while the other could still read those bytes
 * as part of the handshake. The side that connected resumes last, so it sends first.
 */
#include <sys/socket.h>

#include "base/descriptor.h"
#include "tcp/channel.h"

void tcp_lose_socket(struct tcp_channel *channel)
{
	bool parked =
		!channel->error || (channel->parked_at && channel->parked_at == channel->taken);

	/* tcp_park() has set it already, and now the FIN would count as a byte too. */
	if (channel->error)
		channel->delivered = tcp_delivered(channel);
	/* Send a reset: a peer that cannot reconnect takes a FIN to mean that we exited. */
	if (!parked)
		setsockopt(channel->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
	descriptor_close(channel->watch.fd);
	channel->watch.fd = -1;
	channel->phase = TCP_PHASE_DOWN;
	channel->parked_at = 0;
	if (channel->error == -FI_ENOMEM)
		link_channel_down(&channel->base, channel->error);
	else
		link_channel_interrupted(&channel->base, parked ? 0 : channel->error);
}

uint64_t tcp_position(struct channel *channel)
{
	return tcp_channel(channel)->taken;
}

void tcp_cut(struct channel *channel)
{
	tcp_channel_break(tcp_channel(channel), -FI_ECONNRESET);
}

int tcp_resume(struct channel *base, struct channel *fresh_base, uint64_t position)
{
	struct tcp_channel *channel = tcp_channel(base), *fresh = tcp_channel(fresh_base);
	struct tcp_output *output = &channel->output;

	assert(channel->phase == TCP_PHASE_DOWN);
	tcp_flush(fresh);
	if (fresh->phase != TCP_PHASE_OPEN || tcp_has_output(fresh))
		return -FI_ECONNRESET;
	if (position < output->confirmed || position > output->end)
		return -FI_EPROTO;
	tcp_poller_forget(fresh);
	timer_stop(&fresh->timer);
	fresh->phase = TCP_PHASE_DOWN;
	channel->watch.fd = fresh->watch.fd;
	fresh->watch.fd = -1;
	channel->local = fresh->local;
	channel->remote = fresh->remote;
	channel->nagle = channel->kernel_holds = channel->suspect = false;
	channel->window = (struct tcp_window){
		.origin = fresh->window.origin + position - fresh->output.end,
		.established = true,
	};
	tcp_output_confirm(output, position);
	tcp_output_rewind(output);
	channel->refused_size = 0;
	tcp_channel_set_phase(channel, fresh->accepted ? TCP_PHASE_RESUMING : TCP_PHASE_OPEN);
	tcp_report(channel, TCP_REPORT_ASKS);
	if (output->borrowed && channel->phase < TCP_PHASE_BROKEN)
		tcp_recheck_soon(channel);
	task_schedule(channel->poller->worker, &channel->task);
	return 0;
}

/*
 * After the shutdown the kernel answers new data with a reset, and does not acknowledge it. So all
 * that the peer has seen acknowledged is in the socket, and is read before that closes.
 */
bool tcp_park(struct channel *base)
{
	struct tcp_channel *channel = tcp_channel(base);

	if (channel->phase != TCP_PHASE_OPEN || tcp_has_output(channel) || channel->refused ||
	    channel->output.borrowed || tcp_idle_time(channel) < TCP_PARK_IDLE_TIME ||
	    tcp_delivered(channel) < channel->output.end)
		return false;
	channel->delivered = channel->output.end;
	tcp_report(channel, TCP_REPORT_PARKS);
	tcp_flush(channel);
	shutdown(channel->watch.fd, SHUT_RDWR);
	tcp_channel_break(channel, 0);
	return true;
}
