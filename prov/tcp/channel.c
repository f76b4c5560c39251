/*
 * Creates and closes channels, and handles their events. A channel whose socket fails is first
 * marked broken, then read to the end by its task, and only then reported to the engine.
 */
#include "tcp/channel.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "inet/socket.h"

/* Replies wait behind a frame that is being sent: 50 microseconds at 10 GB/s. */
#define FRAME_SIZE ((size_t)512 * 1024)
/* Above this, the round trip of a rendezvous costs less than a few percent of the transfer. */
#define EAGER_SIZE ((size_t)4 << 20)

void tcp_channel_break(struct tcp_channel *channel, int error)
{
	if (channel->phase >= TCP_PHASE_BROKEN)
		return;
	channel->phase = TCP_PHASE_BROKEN;
	channel->error = error == -EPIPE ? -FI_ESHUTDOWN : error;
	timer_stop(&channel->timer);
	tcp_poller_forget(channel);
	task_schedule(channel->poller->worker, &channel->task);
}

void tcp_channel_set_phase(struct tcp_channel *channel, enum tcp_phase phase)
{
	int error;

	channel->phase = phase;
	error = tcp_poller_watch(channel);
	if (error)
		tcp_channel_break(channel, error);
}

static void run_task(struct task *task)
{
	struct tcp_channel *channel = container_of(task, struct tcp_channel, task);

	if (channel->phase == TCP_PHASE_BROKEN && tcp_receive(channel)) {
		task_schedule(channel->poller->worker, task);
		return;
	}
	tcp_end_turn(channel);
	/* If it broke during this turn, the task is scheduled again and must read it first. */
	if (channel->phase == TCP_PHASE_BROKEN && list_empty(&task->entry))
		tcp_lose_socket(channel);
}

static void timer_expired(struct timer *timer)
{
	struct tcp_channel *channel = container_of(timer, struct tcp_channel, timer);

	if (channel->phase <= TCP_PHASE_PROBING)
		tcp_connecting_expired(channel);
	else
		tcp_recheck(channel);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct tcp_channel *channel = container_of(watch, struct tcp_channel, watch);

	if (channel->phase <= TCP_PHASE_PROBING) {
		tcp_finish_connecting(channel, events);
	} else {
		if (channel->phase == TCP_PHASE_RESUMING ||
		    ((events & EPOLLOUT) && channel->phase == TCP_PHASE_BLOCKED))
			tcp_channel_set_phase(channel, TCP_PHASE_OPEN);
		if (events & ~EPOLLOUT)
			tcp_poller_read(channel);
	}
	tcp_end_turn(channel);
}

int tcp_channel_attach(struct tcp_channel *channel, struct tcp_poller *poller)
{
	int error;

	channel->poller = poller;
	channel->output.spares = &poller->spares;
	error = tcp_poller_watch(channel);
	if (error) {
		channel->poller = NULL;
		return error;
	}
	if (channel->phase != TCP_PHASE_DOWN)
		tcp_keep_alive(channel);
	if (channel->phase == TCP_PHASE_BROKEN || tcp_has_output(channel))
		task_schedule(poller->worker, &channel->task);
	return 0;
}

void tcp_channel_detach(struct tcp_channel *channel)
{
	if (!channel->poller)
		return;
	tcp_poller_forget(channel);
	task_cancel(&channel->task);
	timer_stop(&channel->timer);
	channel->poller = NULL;
}

static void close_channel(struct channel *base)
{
	struct tcp_channel *channel = tcp_channel(base);

	if (channel->phase < TCP_PHASE_BROKEN)
		tcp_prepare_to_close(channel);
	tcp_channel_detach(channel);
	/*
	 * Closing over unread input would reset the connection, and drop our own unsent data. The
	 * call is made directly, since a sanitizer's recv() would take it for a write to NULL.
	 */
	if (channel->phase < TCP_PHASE_BROKEN)
		syscall(SYS_recvfrom, channel->watch.fd, NULL, (size_t)INT_MAX, MSG_TRUNC, NULL,
			NULL);
	descriptor_close(channel->watch.fd);
	tcp_output_destroy(&channel->output);
	free(channel);
}

static void flush_channel(struct channel *base)
{
	tcp_flush(tcp_channel(base));
	tcp_push(tcp_channel(base));
}

static int describe(struct channel *base, char *text, size_t size)
{
	struct tcp_channel *channel = tcp_channel(base);

	return snprintf(text, size, "%s to %s", inet_text(&channel->local).text,
			inet_text(&channel->remote).text);
}

static size_t remote_address(struct channel *base, void *address, uint16_t *local_port)
{
	const union inet_address *remote = &tcp_channel(base)->remote;

	*local_port = inet_port(&tcp_channel(base)->local);
	memcpy(address, remote, inet_size(remote));
	return inet_size(remote);
}

static const struct resume_ops resume_ops = { tcp_position, tcp_resume, tcp_cut };

static const struct channel_ops channel_ops = {
	.send = tcp_send,
	.post = tcp_post,
	.drained = tcp_drained,
	.delivered = tcp_drained,
	.flush = flush_channel,
	.close = close_channel,
	.describe = describe,
	.remote_address = remote_address,
	.park = tcp_park,
	.resume = &resume_ops,
};

struct tcp_channel *tcp_channel_new(struct link *link, int fd, enum tcp_phase phase,
				    const union inet_address *remote)
{
	struct tcp_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->base.ops = &channel_ops;
	channel->base.link = link;
	channel->base.send_size = TCP_SEND_SIZE;
	channel->base.frame_size = FRAME_SIZE;
	channel->base.eager_size = EAGER_SIZE;
	channel->base.safety = SAFE_WHEN_ACCEPTED;
	channel->base.burst_size = TCP_WRITE_SIZE;
	channel->watch.fd = fd;
	channel->watch.ready = socket_ready;
	channel->phase = phase;
	channel->accepted = phase == TCP_PHASE_OPEN;
	channel->window.established = true;
	/* The kernel counts the SYN of the side that connects as an acknowledged byte. */
	channel->window.origin = channel->accepted ? 0 : UINT64_MAX;
	inet_import(&channel->remote, remote, sizeof(*remote));
	task_init(&channel->task, run_task);
	timer_init(&channel->timer, timer_expired);
	tcp_output_init(&channel->output);
	list_init(&channel->unreported_entry);
	list_init(&channel->unacked_entry);
	inet_socket_name(fd, &channel->local);
	inet_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	/* With no network in between, pacing, as by BBR, only delays. Every kernel has Reno. */
	if (tcp_within_host(channel))
		setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
	return channel;
}
