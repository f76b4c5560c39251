/*
 * Sending frames by a channel's socket, until our descriptors have been sent. Whatever a Unix
 * socket accepts is at once in the receiver's queue, even before the connection is accepted, so it
 * outlives the sender just as a frame in the ring does.
 */
#include "shm/channel.h"

/* The kernel caps this at net.core.wmem_max and doubles it, which is more than the default. */
#define LARGER_BUFFER (1 << 20)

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

bool shm_send_packet(struct shm_channel *channel, struct packet packet, const void *payload,
		     size_t length)
{
	return send_packet(channel, packet, (struct iovec[2]){ [1] = { (void *)payload, length } },
			   2);
}

bool shm_send_packets(struct shm_channel *channel, struct transfer *transfer)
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

void shm_block_on_socket(struct shm_channel *channel)
{
	int error;

	channel->socket_blocked = true;
	error = shm_watch_socket(channel);
	if (error)
		shm_channel_fail(channel, error);
}

void shm_unblock_socket(struct shm_channel *channel)
{
	if (!channel->socket_blocked)
		return;
	channel->socket_blocked = false;
	shm_watch_socket(channel);
	if (list_empty(&channel->blocked_entry))
		list_append(&shm_link(channel->base.link)->blocked, &channel->blocked_entry);
}
