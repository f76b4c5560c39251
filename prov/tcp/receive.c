/*
 * Reading frames. Input passes through the poller's staging buffer, except for the rest of a frame
 * that has begun, which goes straight to its sink. Each read empties that buffer, so a channel
 * keeps at most a part of one header.
 */
#include <errno.h>
#include <netinet/tcp.h>

#include "inet/socket.h"
#include "tcp/channel.h"

/* From here on, copying a payload out of staging costs more than a system call of its own. */
#define LARGE_FRAME ((size_t)32 * 1024)
/* The read size when a large frame is expected, so that little of its payload is staged. */
#define SHORT_READ 512
#define READS_PER_TURN 8

/* Hands the sink its share of the bytes, and returns how many that was. */
static size_t fill_sink(struct tcp_channel *channel, const char *bytes, size_t length)
{
	size_t part = min_size(length, channel->sink->left);

	sink_copy(channel->sink, bytes, part);
	if (!channel->sink->left) {
		channel->sink = NULL;
		link_receive_end(&channel->base);
	}
	return part;
}

static void deliver(struct tcp_channel *channel, const char *bytes, size_t length)
{
	const char *end = bytes + length;
	bool frames = channel->sink;

	if (channel->sink)
		bytes += fill_sink(channel, bytes, length);
	while ((size_t)(end - bytes) >= sizeof(struct tcp_header)) {
		struct tcp_header header;
		uint64_t control, tag, data;
		size_t size;

		memcpy(&header, bytes, sizeof(header));
		bytes += sizeof(header);
		control = le64toh(header.control);
		tag = le64toh(header.tag);
		data = le64toh(header.data);
		size = frame_length(control);
		if (unlikely(control & TCP_REPORT)) {
			tcp_take_report(channel, tag, data);
			continue;
		}
		frames = true;
		if (unlikely(size > CHANNEL_SEND_MIN) && (control & FRAME_WANTS_ACK))
			channel->awaited = channel->taken - (size_t)(end - bytes) + size;
		channel->quick_ack = control & TCP_WANTS_QUICK_ACK;
		/* A bare acknowledgement says nothing about the size of the next frame. */
		if (size || !(control >> FRAME_ACKS_SHIFT & FRAME_ACKS_MAX))
			channel->large = size >= LARGE_FRAME;
		if (likely(size <= (size_t)(end - bytes))) {
			link_receive(&channel->base, control, tag, data, bytes);
			bytes += size;
		} else {
			channel->sink = link_receive_begin(&channel->base, control, tag, data);
			bytes += fill_sink(channel, bytes, (size_t)(end - bytes));
		}
	}
	if (frames && unlikely(list_empty(&channel->unreported_entry)))
		tcp_schedule_report(channel);
	channel->partial_size = (uint8_t)(end - bytes);
	if (unlikely(channel->partial_size))
		memcpy(channel->partial, bytes, channel->partial_size);
}

/* One system call. Leaves in *staged how much of staging holds input, and in *room its limit. */
static ssize_t read_socket(struct tcp_channel *channel, size_t *staged, size_t *room)
{
	char *staging = channel->poller->staging;
	struct iovec iov[IOV_LIMIT + 1];
	struct msghdr message = { .msg_iov = iov };
	size_t kept = channel->partial_size, direct = 0;
	ssize_t length;

	*room = channel->large ? SHORT_READ : TCP_STAGING_SIZE;
	if (likely(!channel->sink)) {
		if (unlikely(kept))
			memcpy(staging, channel->partial, kept);
		length = recv(channel->watch.fd, staging + kept, *room - kept, 0);
	} else {
		size_t count = sink_iov(channel->sink, iov);

		direct = iov_length(iov, count);
		if (direct < channel->sink->left)
			*room = TCP_STAGING_SIZE;
		iov[count] = (struct iovec){ staging, *room };
		message.msg_iovlen = count + 1;
		length = recvmsg(channel->watch.fd, &message, 0);
		if (length > 0) {
			direct = min_size(direct, (size_t)length);
			sink_advance(channel->sink, direct);
		}
	}
	*staged = length > 0 ? kept + (size_t)length - direct : 0;
	return length;
}

bool tcp_receive(struct tcp_channel *channel)
{
	bool input = false;

	for (int reads = 0; reads < READS_PER_TURN; reads++) {
		size_t staged, room;
		ssize_t length = read_socket(channel, &staged, &room);

		if (length < 0 && errno == EINTR)
			continue;
		if (length <= 0) {
			if (!length || errno != EAGAIN)
				tcp_channel_break(channel, length ? -errno : -FI_ESHUTDOWN);
			break;
		}
		input = true;
		channel->taken += (size_t)length;
		channel->corked = true;
		deliver(channel, channel->poller->staging, staged);
		channel->corked = false;
		/* A short read has emptied the socket, and asking again would only cost time. */
		if (staged < room)
			break;
	}
	if (unlikely(channel->must_report))
		tcp_report(channel, 0);
	if (input && unlikely(channel->quick_ack))
		inet_set_option(channel->watch.fd, IPPROTO_TCP, TCP_QUICKACK, 1);
	return input;
}
