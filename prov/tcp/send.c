/*
 * Writing frames, in as few system calls as their hints allow.
 *
 * A small frame is copied into the stream, and accepted only if it ends inside the peer's window;
 * see window.c. Output that is held back is flushed by the channel's task, at the end of the
 * upcall, or on EPOLLOUT.
 *
 * A transfer is written from the program's memory, which is needed until the peer reports it. So
 * that a send does not wait for a peer that is computing, a lone transfer of moderate size is
 * copied once it is written, and so is any other whose report is late.
 *
 * An inject is never held here, since the program may end by _exit() at once. The kernel holds it
 * instead, until our next pass: by MSG_MORE if inject_burst.h allows, and otherwise, in a long
 * burst, by Nagle's algorithm, which gathers what is written while a packet lacks its ACK. Those
 * frames ask for a quick ACK, so none waits out a delayed one.
 */
#include <errno.h>
#include <netinet/tcp.h>

#include "inet/socket.h"
#include "tcp/channel.h"

/* Copied frames are held until there are this many bytes of them, and this many frames. */
#define COPIES_HOLD_LIMIT ((size_t)64 * 1024)
#define COPIES_HELD 64
/* Holding more whole messages than this saves little more, and keeps the receiver idle. */
#define HOLD_LIMIT ((size_t)1 << 20)
/* A program may post a few large messages and then compute, so those do not wait for its poll. */
#define FEW_MESSAGES 8
#define FEW_MESSAGES_HOLD_LIMIT ((size_t)256 * 1024)
/* A program that takes this long between two transfers is computing, and the next is a lone one. */
#define BURST_PAUSE (100 * MICROSECOND)
#define ELEMENTS_PER_WRITE (64 * (1 + IOV_LIMIT))
/* A shorter burst would not repay the peer's extra ACK. */
#define BURST_BEFORE_NAGLE 16
/* Beyond this, the peer's report costs less than a copy. */
#define LONE_COPY_LIMIT ((size_t)256 * 1024)
/* Bytes sent before we ask for a report, and read before a reply carries one unasked. */
#define ASK_INTERVAL ((size_t)384 * 1024)
#define REPORT_INTERVAL ((size_t)8 * 1024)
/* What the kernel charges a socket's buffer for a write, beyond its bytes. */
#define WRITE_OVERHEAD 1024

static size_t unwritten(const struct tcp_channel *channel)
{
	return channel->output.end - channel->output.written;
}

static out_of_line ssize_t write_gathered(struct tcp_channel *channel, int flags, size_t *wanted)
{
	struct iovec iov[ELEMENTS_PER_WRITE];
	struct msghdr message = { .msg_iov = iov };
	ssize_t length;

	message.msg_iovlen = tcp_output_gather(&channel->output, iov, ARRAY_SIZE(iov));
	*wanted = iov_length(iov, message.msg_iovlen);
	length = sendmsg(channel->watch.fd, &message, flags);
	if (channel->output.borrowed)
		channel->busy_at = channel->poller->worker->clock();
	return length;
}

static bool report_is_due(const struct tcp_channel *channel)
{
	return channel->must_ask || channel->taken - channel->reported >= REPORT_INTERVAL ||
	       (channel->reported < channel->awaited && channel->awaited <= channel->taken);
}

static inline void write_output(struct tcp_channel *channel, bool more)
{
	struct tcp_output *output = &channel->output;
	int flags = MSG_NOSIGNAL | (more ? MSG_MORE : 0);

	if (channel->phase != TCP_PHASE_OPEN || !output->unwritten)
		return;
	if (unlikely(report_is_due(channel)))
		tcp_report(channel, 0);
	channel->last_write =
		output->borrowed ? 0 : max_size(unwritten(channel), channel->last_write / 2);
	while (channel->phase == TCP_PHASE_OPEN && output->unwritten) {
		const struct tcp_chunk *tail = output->tail;
		size_t wanted = unwritten(channel);
		ssize_t length;

		if (output->unwritten == tail)
			length = send(channel->watch.fd, tail->bytes + tail->size - wanted, wanted,
				      flags);
		else
			length = write_gathered(channel, flags, &wanted);
		if (unlikely(length < 0) && errno == EINTR)
			continue;
		if (unlikely(length < 0) && errno != EAGAIN) {
			tcp_channel_break(channel, -errno);
			return;
		}
		if (unlikely(list_empty(&channel->unacked_entry)))
			tcp_watch_acks(channel);
		if (length > 0) {
			tcp_output_advance(output, (size_t)length);
			channel->kernel_holds = more;
		}
		if (length != (ssize_t)wanted)
			tcp_channel_set_phase(channel, TCP_PHASE_BLOCKED);
		channel->window.buffer_end -= min_size(WRITE_OVERHEAD, channel->window.buffer_end);
	}
}

void tcp_flush(struct tcp_channel *channel)
{
	write_output(channel, false);
}

static void schedule_turn(struct tcp_channel *channel)
{
	if (!channel->corked)
		task_schedule(channel->poller->worker, &channel->task);
}

static uint64_t current_poll(const struct tcp_channel *channel)
{
	return worker_burst(channel->poller->worker);
}

/* The first message of a burst leaves at once, because it may be the only one. */
static bool follows_in_burst(struct tcp_channel *channel, uint64_t control)
{
	uint64_t poll = current_poll(channel);
	struct tcp_burst *burst = &channel->burst;
	bool may_wait = control & FRAME_MAY_WAIT;

	if (burst->poll != poll)
		*burst = (struct tcp_burst){ .poll = poll };
	burst->bytes += frame_length(control);
	if (control & FRAME_CONTINUES)
		return may_wait;
	return ++burst->messages > 1 && may_wait &&
	       (burst->messages > FEW_MESSAGES || burst->bytes < FEW_MESSAGES_HOLD_LIMIT);
}

static bool may_hold(struct tcp_channel *channel, uint64_t control)
{
	struct worker *worker = channel->poller->worker;

	if (channel->corked || follows_in_burst(channel, control))
		return true;
	if (unlikely(worker->more))
		task_schedule_after_batch(worker, &channel->task);
	return worker->more;
}

static bool kernel_may_hold(struct tcp_channel *channel)
{
	bool held = inject_burst_holds(&channel->injects, channel->poller->worker);

	if (channel->injects.watched)
		schedule_turn(channel);
	channel->burst.immediate += !held;
	return held;
}

static void notice_pause(struct tcp_channel *channel)
{
	uint64_t now = channel->poller->worker->clock();

	if (now - channel->busy_at >= BURST_PAUSE)
		channel->burst.messages = channel->burst.bytes = 0;
	channel->busy_at = now;
}

static void set_nagle(struct tcp_channel *channel, bool nagle)
{
	channel->nagle = nagle;
	channel->kernel_holds &= nagle;
	channel->burst.immediate = 0;
	inet_set_option(channel->watch.fd, IPPROTO_TCP, TCP_NODELAY, !nagle);
}

/* Setting TCP_NODELAY also sends what MSG_MORE has held back. */
void tcp_push(struct tcp_channel *channel)
{
	if (unlikely(channel->nagle || channel->kernel_holds))
		set_nagle(channel, false);
}

static int refuse_frame(struct tcp_channel *channel)
{
	channel->refused = true;
	return -FI_EAGAIN;
}

/*
 * The peer may have parked the connection while this program was not polling, and then the caller
 * must check the socket before it accepts a frame. A long burst skips even the clock.
 */
static bool may_be_parked(struct tcp_channel *channel, uint64_t control)
{
	uint64_t last = channel->sent_at;

	if ((control & FRAME_MAY_WAIT) && channel->burst.messages > FEW_MESSAGES &&
	    channel->burst.poll == current_poll(channel))
		return false;
	channel->sent_at = clock_coarse();
	return channel->sent_at - last > TCP_PARK_IDLE_TIME / 2;
}

/* No event signals that the window has opened, so ask for a report and start a timer. */
static out_of_line bool find_room(struct tcp_channel *channel, uint64_t control, size_t size)
{
	if (!tcp_measure_window(channel))
		return false;
	/* Such frames complete no send, so they may lie beyond the window. */
	if ((control & FRAME_CONTINUES) || channel->base.closing || tcp_has_room(channel, size))
		return true;
	channel->refused_size = size;
	if (channel->asked < channel->completed || channel->must_ask)
		tcp_report(channel, TCP_REPORT_ASKS);
	schedule_turn(channel);
	if (!timer_running(&channel->timer))
		tcp_recheck_soon(channel);
	return false;
}

static void ask_if_due(struct tcp_channel *channel)
{
	const struct tcp_output *output = &channel->output;

	if (unlikely(output->end - max_size(channel->asked, output->confirmed) >= ASK_INTERVAL))
		channel->must_ask = true;
}

/* Sizes a new chunk for a burst like the last, so a quiet channel gets a small one. */
static size_t bytes_expected(const struct tcp_channel *channel)
{
	return 2 * max_size(channel->output.end - channel->output.confirmed, channel->last_write);
}

static out_of_line int send_any(struct tcp_channel *channel, uint64_t control, uint64_t tag,
				uint64_t data, const void *payload, size_t length)
{
	size_t size = sizeof(struct tcp_header) + length;
	uint64_t start, completed = channel->completed;
	bool held, more, long_burst;
	char *bytes;

	/* Check for a pause now: a flush would update busy_at and hide it from tcp_post(). */
	if (unlikely(channel->output.borrowed) && unwritten(channel))
		notice_pause(channel);
	if (unlikely(unwritten(channel) + size > max_size(COPIES_HOLD_LIMIT, COPIES_HELD * size))) {
		ask_if_due(channel);
		tcp_flush(channel);
	}
	if (unlikely(channel->phase != TCP_PHASE_OPEN) ||
	    (unlikely(may_be_parked(channel, control) || !tcp_fits(channel, size)) &&
	     !find_room(channel, control, size)))
		return refuse_frame(channel);
	start = channel->output.end;
	bytes = tcp_output_append(&channel->output, size, bytes_expected(channel));
	if (unlikely(!bytes)) {
		tcp_channel_break(channel, -FI_ENOMEM);
		return refuse_frame(channel);
	}
	if (!(control & FRAME_CONTINUES))
		channel->completed = start + size;
	held = may_hold(channel, control);
	more = !held && !(control & FRAME_MAY_WAIT) && kernel_may_hold(channel);
	/* If a thread sleeps on the worker, our task ends Nagle's algorithm at once anyway. */
	long_burst = channel->nagle || (!held && channel->burst.immediate >= BURST_BEFORE_NAGLE &&
					!channel->poller->worker->sleepers);
	tcp_put_header(bytes, control | (long_burst ? TCP_WANTS_QUICK_ACK : 0), tag, data);
	copy_bytes(bytes + sizeof(struct tcp_header), payload, length);
	if (held) {
		schedule_turn(channel);
		return 0;
	}
	ask_if_due(channel);
	write_output(channel, more);
	if (unlikely(long_burst) && !channel->nagle) {
		set_nagle(channel, true);
		schedule_turn(channel);
	}
	if (likely(channel->output.written > start))
		return 0;
	/* The socket took none of it: remove the frame, and any report behind it. */
	tcp_output_truncate(&channel->output, start);
	channel->completed = completed;
	channel->asked = channel->reported = 0;
	channel->must_ask = true;
	return refuse_frame(channel);
}

/* The fast path of send_any(), for the middle of a long burst whose flush is scheduled. */
int tcp_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length)
{
	struct tcp_channel *channel = tcp_channel(base);
	struct tcp_output *output = &channel->output;
	size_t size = sizeof(struct tcp_header) + length;
	char *bytes;

	if ((control & (FRAME_MAY_WAIT | FRAME_CONTINUES)) != FRAME_MAY_WAIT ||
	    channel->burst.messages <= FEW_MESSAGES ||
	    channel->burst.poll != current_poll(channel) || channel->phase != TCP_PHASE_OPEN ||
	    channel->nagle || !tcp_fits(channel, size) || !tcp_output_has_room(output, size) ||
	    output->unwritten != output->tail)
		return send_any(channel, control, tag, data, payload, length);
	bytes = tcp_output_append(output, size, 0);
	channel->completed = output->end;
	tcp_put_header(bytes, control, tag, data);
	copy_bytes(bytes + sizeof(struct tcp_header), payload, length);
	return 0;
}

/* Returns true if the transfer, which is the only one, has been written and copied. */
static bool send_lone(struct tcp_channel *channel, struct transfer *transfer)
{
	ask_if_due(channel);
	tcp_flush(channel);
	if (channel->phase == TCP_PHASE_OPEN)
		tcp_release_transfers(channel);
	if (channel->output.borrowed)
		return false;
	list_remove(&transfer->link_entry);
	channel->completed = transfer->link_offset;
	return true;
}

int tcp_post(struct channel *base, struct transfer *transfer)
{
	struct tcp_channel *channel = tcp_channel(base);
	struct tcp_output *output = &channel->output;
	uint64_t control = transfer->control;
	size_t limit = control & FRAME_CONTINUES ? TCP_WRITE_SIZE : HOLD_LIMIT;
	/* Only these ask for a report. For the others a later frame or the peer's reply does. */
	bool ends_send = !(control & (FRAME_CONTINUES | FRAME_WANTS_ACK));
	bool lone = !output->borrowed && list_empty(&output->finished), held;
	char *header;

	if (unlikely(channel->phase != TCP_PHASE_OPEN) ||
	    (unlikely(may_be_parked(channel, control)) && !tcp_measure_window(channel)))
		return refuse_frame(channel);
	if (unlikely(channel->nagle || channel->kernel_holds))
		set_nagle(channel, false);
	notice_pause(channel);
	header = tcp_output_borrow(output, transfer, sizeof(struct tcp_header));
	if (!header) {
		tcp_channel_break(channel, -FI_ENOMEM);
		return refuse_frame(channel);
	}
	tcp_put_header(header, control, transfer->tag, transfer->data);
	held = may_hold(channel, control) && unwritten(channel) < limit;
	lone = lone && !held && ends_send && channel->burst.messages <= 1 &&
	       frame_length(control) <= LONE_COPY_LIMIT;
	if (lone && send_lone(channel, transfer))
		return 0;
	channel->must_ask |= ends_send;
	if (lone)
		tcp_report(channel, 0);
	if (held)
		schedule_turn(channel);
	else
		tcp_flush(channel);
	if (channel->phase < TCP_PHASE_BROKEN)
		tcp_recheck_soon(channel);
	return LINK_PENDING;
}

static bool is_writable_again(struct tcp_channel *channel)
{
	return channel->refused && channel->phase == TCP_PHASE_OPEN &&
	       channel->window.established &&
	       (!channel->refused_size || tcp_has_room(channel, channel->refused_size));
}

void tcp_end_turn(struct tcp_channel *channel)
{
	struct list *finished = &channel->output.finished;

	tcp_push(channel);
	inject_burst_end(&channel->injects, channel->poller->worker);
	for (;;) {
		if (tcp_has_output(channel)) {
			if (!channel->output.borrowed)
				ask_if_due(channel);
			tcp_flush(channel);
		}
		if (list_empty(finished) && !is_writable_again(channel))
			return;
		channel->corked = true;
		while (!list_empty(finished)) {
			struct transfer *transfer =
				list_first(finished, struct transfer, link_entry);

			list_remove(&transfer->link_entry);
			channel->completed = max_size(channel->completed, transfer->link_offset);
			link_transfer_done(&channel->base, transfer);
		}
		if (is_writable_again(channel)) {
			channel->refused = false;
			channel->refused_size = 0;
			link_channel_writable(&channel->base);
		}
		channel->corked = false;
	}
}
