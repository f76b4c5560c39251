/*
 * Writing frames, in as few system calls as their hints allow.
 *
 * Small frames are copied into the output buffer, and transfers queue behind it, so a small frame
 * is taken only when no transfer is queued. Output that is held back always has a flush coming:
 * from the channel's task, from the end of the upcall, or from EPOLLOUT.
 */
#include <errno.h>
#include <stdlib.h>

#include "tcp/channel.h"

/* Holding more than this saves no more, and keeps the receiver idle. */
#define HOLD_LIMIT ((size_t)256 * 1024)
#define TRANSFERS_PER_WRITE 64

static struct tcp_header make_header(uint64_t control, uint64_t tag, uint64_t data)
{
	return (struct tcp_header){ htole64(control), htole64(tag), htole64(data) };
}

static size_t unwritten(const struct transfer *transfer)
{
	return sizeof(struct tcp_header) + frame_length(transfer->control) - transfer->link_offset;
}

static bool take_output(struct tcp_channel *channel)
{
	struct tcp_hub *hub = channel->hub;

	channel->output = hub->spare_output ? hub->spare_output : malloc(TCP_OUTPUT_SIZE);
	hub->spare_output = NULL;
	return channel->output;
}

static void return_output(struct tcp_channel *channel)
{
	if (channel->hub->spare_output)
		free(channel->output);
	else
		channel->hub->spare_output = channel->output;
	channel->output = NULL;
	channel->output_start = 0;
	channel->output_end = 0;
}

/* One sendmsg() of the output buffer and the first transfers. */
static out_of_line ssize_t write_gathered(struct tcp_channel *channel, size_t *wanted)
{
	struct iovec iov[1 + TRANSFERS_PER_WRITE * (1 + IOV_LIMIT)];
	struct tcp_header headers[TRANSFERS_PER_WRITE], *header = headers;
	struct msghdr message = { .msg_iov = iov };
	size_t count = 0;

	if (channel->output)
		iov[count++] = (struct iovec){ channel->output + channel->output_start, *wanted };
	list_for_each(&channel->transfers, struct transfer, transfer, link_entry) {
		size_t skipped = min_size(transfer->link_offset, sizeof(*header));

		*header = make_header(transfer->control, transfer->tag, transfer->data);
		if (skipped < sizeof(*header))
			iov[count++] = (struct iovec){ (char *)header + skipped,
						       sizeof(*header) - skipped };
		count += iov_slice(&iov[count], transfer->iov, transfer->count,
				   transfer->link_offset - skipped,
				   unwritten(transfer) - (sizeof(*header) - skipped));
		*wanted += unwritten(transfer);
		if (++header == headers + TRANSFERS_PER_WRITE)
			break;
	}
	message.msg_iovlen = count;
	return sendmsg(channel->watch.fd, &message, MSG_NOSIGNAL);
}

static void consume(struct tcp_channel *channel, size_t length)
{
	size_t part = min_size(length, channel->output_end - channel->output_start);

	channel->output_start += part;
	if (channel->output && channel->output_start == channel->output_end)
		return_output(channel);
	for (length -= part; length; length -= part) {
		struct transfer *transfer =
			list_first(&channel->transfers, struct transfer, link_entry);

		part = min_size(length, unwritten(transfer));
		transfer->link_offset += part;
		channel->transfer_bytes -= part;
		if (!unwritten(transfer)) {
			list_remove(&transfer->link_entry);
			list_append(&channel->written, &transfer->link_entry);
		}
	}
}

void tcp_flush(struct tcp_channel *channel)
{
	while (channel->phase == TCP_PHASE_OPEN && tcp_has_output(channel)) {
		size_t wanted = channel->output_end - channel->output_start;
		ssize_t length;

		if (list_empty(&channel->transfers))
			length = send(channel->watch.fd, channel->output + channel->output_start,
				      wanted, MSG_NOSIGNAL);
		else
			length = write_gathered(channel, &wanted);
		if (unlikely(length < 0) && errno == EINTR)
			continue;
		if (unlikely(length < 0) && errno != EAGAIN) {
			tcp_channel_break(channel, -errno);
			return;
		}
		if (unlikely(list_empty(&channel->unconfirmed_entry)))
			tcp_await_confirmation(channel);
		if (length > 0)
			consume(channel, (size_t)length);
		if (length != (ssize_t)wanted)
			tcp_channel_set_phase(channel, TCP_PHASE_BLOCKED);
	}
}

static void schedule_turn(struct tcp_channel *channel)
{
	if (!channel->corked)
		task_schedule(channel->hub->worker, &channel->task);
}

/* A flush from inside one of the engine's calls, which must leave the upcalls for later. */
static void flush_in_call(struct tcp_channel *channel)
{
	tcp_flush(channel);
	if (!list_empty(&channel->written))
		schedule_turn(channel);
}

/* The first message of a burst leaves at once, because it may be the only one. */
static bool may_hold(struct tcp_channel *channel, uint64_t control)
{
	uint64_t pass = channel->hub->worker->passes;
	bool in_burst = channel->last_pass == pass;

	if (channel->corked || (control & FRAME_CONTINUES))
		return channel->corked || (control & FRAME_MAY_WAIT);
	channel->last_pass = pass;
	return in_burst && (control & FRAME_MAY_WAIT);
}

static int refuse_frame(struct tcp_channel *channel)
{
	channel->refused = true;
	return -FI_EAGAIN;
}

int tcp_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length)
{
	struct tcp_channel *channel = tcp_channel(base);
	struct tcp_header header = make_header(control, tag, data);
	size_t size = sizeof(header) + length;

	if (!list_empty(&channel->transfers) || channel->output_end + size > TCP_OUTPUT_SIZE)
		flush_in_call(channel);
	if (unlikely(channel->phase != TCP_PHASE_OPEN))
		return refuse_frame(channel);
	if (!channel->output && !take_output(channel)) {
		tcp_channel_break(channel, -FI_ENOMEM);
		return refuse_frame(channel);
	}
	memcpy(channel->output + channel->output_end, &header, sizeof(header));
	copy_bytes(channel->output + channel->output_end + sizeof(header), payload, length);
	channel->output_end += size;
	if (may_hold(channel, control)) {
		schedule_turn(channel);
		return 0;
	}
	tcp_flush(channel);
	return likely(channel->phase != TCP_PHASE_BROKEN) ? 0 : refuse_frame(channel);
}

int tcp_post(struct channel *base, struct transfer *transfer)
{
	struct tcp_channel *channel = tcp_channel(base);

	if (unlikely(channel->phase != TCP_PHASE_OPEN))
		return refuse_frame(channel);
	transfer->link_offset = 0;
	list_append(&channel->transfers, &transfer->link_entry);
	channel->transfer_bytes += unwritten(transfer);
	if (may_hold(channel, transfer->control) && channel->transfer_bytes < HOLD_LIMIT) {
		schedule_turn(channel);
		return LINK_PENDING;
	}
	tcp_flush(channel);
	if (!unwritten(transfer))
		list_remove(&transfer->link_entry);
	if (!list_empty(&channel->written))
		schedule_turn(channel);
	return unwritten(transfer) ? LINK_PENDING : 0;
}

void tcp_settle(struct tcp_channel *channel)
{
	for (;;) {
		tcp_flush(channel);
		if (list_empty(&channel->written) &&
		    !(channel->refused && channel->phase == TCP_PHASE_OPEN))
			return;
		channel->corked = true;
		while (!list_empty(&channel->written)) {
			struct transfer *transfer =
				list_first(&channel->written, struct transfer, link_entry);

			list_remove(&transfer->link_entry);
			link_transfer_done(&channel->base, transfer);
		}
		if (channel->refused && channel->phase == TCP_PHASE_OPEN) {
			channel->refused = false;
			link_channel_writable(&channel->base);
		}
		channel->corked = false;
	}
}
