/*
 * Sending frames by a channel's socket, until our descriptors have been sent. Whatever a Unix
 * socket accepts is at once in the receiver's queue, even before the connection is accepted, so it
 * outlives the sender just as a frame in the ring does.
 */
#include "shm/channel.h"

/* The kernel caps this at net.core.wmem_max and doubles it, which is more than the default. */
#define LARGER_BUFFER (1 << 20)

static bool is_open(const struct shm_channel *channel)
{
	return !channel->failed && !channel->pending && !channel->waits_for_peer;
}

static int block(struct shm_channel *channel)
{
	int error;

	channel->socket_blocked = true;
	error = shm_watch_socket(channel);
	if (error)
		shm_channel_fail(channel, error);
	return -FI_EAGAIN;
}

/* iov[0] is left for the header. Returns false if the packet was not taken. */
static bool send_packet(struct shm_channel *channel, struct packet packet, struct iovec *iov,
			size_t count)
{
	int fd = channel->socket.fd, error;

	iov[0] = (struct iovec){ &packet, sizeof(packet) };
	error = shm_socket_send(fd, iov, count, -1);
	/* The frame that announces a close must not be refused, so enlarge a full buffer for it. */
	if (error == -EAGAIN && channel->base.closing &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ LARGER_BUFFER }, sizeof(int)))
		error = shm_socket_send(fd, iov, count, -1);
	/*
	 * A peer that has hung up may have left frames, so the channel ends only when we have read
	 * those. An acceptor's replies to them are dropped, as they would be in a ring.
	 */
	if (error == -ENOTCONN)
		return !channel->connector;
	if (error && error != -EAGAIN)
		shm_channel_fail(channel, error);
	return !error;
}

int shm_send_by_socket(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
		       const void *payload, size_t length)
{
	struct shm_channel *channel = shm_channel(base);
	struct packet packet = { PACKET_FRAME, control, tag, data };
	struct iovec iov[2] = { [1] = { (void *)payload, length } };

	return is_open(channel) && send_packet(channel, packet, iov, 2) ? 0 : block(channel);
}

static bool send_pieces(struct shm_channel *channel, struct transfer *transfer)
{
	struct packet packet = { PACKET_FRAME, transfer->control, transfer->tag, transfer->data };

	while (transfer->link_offset < frame_length(transfer->control)) {
		struct iovec iov[1 + IOV_LIMIT];
		size_t count = buffer_to_iovec(iov + 1, transfer->iov, transfer->count,
					       transfer->link_offset, PACKET_PAYLOAD);

		if (!send_packet(channel, packet, iov, 1 + count))
			return false;
		transfer->link_offset += iov_length(iov + 1, count);
	}
	return true;
}

int shm_post_by_socket(struct channel *base, struct transfer *transfer)
{
	struct shm_channel *channel = shm_channel(base);

	if (!is_open(channel))
		return block(channel);
	transfer->link_offset = 0;
	if (send_pieces(channel, transfer))
		return 0;
	channel->pending = transfer;
	block(channel);
	return LINK_PENDING;
}

void shm_resume_by_socket(struct shm_channel *channel)
{
	struct transfer *transfer = channel->pending;

	/*
	 * Send our descriptors first, or a steady stream of frames would never leave room for them.
	 */
	shm_share(channel);
	if (channel->shared || channel->failed || (transfer && !send_pieces(channel, transfer)))
		return;
	channel->pending = NULL;
	channel->socket_blocked = false;
	shm_watch_socket(channel);
	if (transfer)
		link_transfer_done(&channel->base, transfer);
	link_channel_writable(&channel->base);
}
