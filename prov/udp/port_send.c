/* Sends the packets of the reliable link. */
#include <errno.h>

#include "base/log.h"
#include "udp/port.h"

static_assert(PACKET_BURST <= 64, "older kernels cut a send into 64 packets at most");

struct batch {
	struct mmsghdr messages[PACKET_BURST];
	struct udp_control controls[PACKET_BURST];
	struct iovec iov[PACKET_BURST * (PACKET_IOV_MAX + 1)];
	uint8_t packets[PACKET_BURST]; /* in each message */
	unsigned int count;
};

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(size));
	header->cmsg_level = level;
	header->cmsg_type = type;
	header->cmsg_len = CMSG_LEN(size);
	memcpy(CMSG_DATA(header), data, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_local_address(struct msghdr *message, const union inet_address *local)
{
	if (inet_is_v6(local)) {
		struct in6_pktinfo info = { local->v6.sin6_addr, local->v6.sin6_scope_id };

		add_control(message, SOL_IPV6, IPV6_PKTINFO, &info, sizeof(info));
	} else {
		struct in_pktinfo info = { .ipi_spec_dst = local->v4.sin_addr };

		add_control(message, SOL_IP, IP_PKTINFO, &info, sizeof(info));
	}
}

/* How many packets can leave as one: all of one size, but for a shorter last one. */
static size_t run_length(const struct outgoing_packet *packets, size_t count)
{
	size_t most = min_size(count, UDP_PAYLOAD_MAX / (PACKET_HEADER_SIZE + packets[0].length));
	size_t run = 1;

	while (run < most && packets[run].address == packets[0].address &&
	       packets[run - 1].length == packets[0].length &&
	       packets[run].length <= packets[0].length)
		run++;
	return run;
}

static void fill_batch(struct udp_port *udp, struct batch *batch,
		       const struct outgoing_packet *packets, size_t count)
{
	struct iovec *iov = batch->iov;

	batch->count = 0;
	for (size_t first = 0, run; first < count; first += run) {
		struct msghdr *message = &batch->messages[batch->count].msg_hdr;
		uint16_t size = PACKET_HEADER_SIZE + packets[first].length;

		run = udp->segmenting ? run_length(packets + first, count - first) : 1;
		*message = (struct msghdr){ .msg_name = (void *)packets[first].address,
					    .msg_namelen = udp->port.address_size,
					    .msg_iov = iov,
					    .msg_control = &batch->controls[batch->count] };
		for (size_t i = first; i < first + run; i++) {
			*iov++ = (struct iovec){ (void *)packets[i].header, PACKET_HEADER_SIZE };
			for (size_t j = 0; j < packets[i].count; j++)
				*iov++ = packets[i].iov[j];
		}
		message->msg_iovlen = iov - message->msg_iov;
		if (run > 1)
			add_control(message, SOL_UDP, UDP_SEGMENT, &size, sizeof(size));
		if (packets[first].local)
			add_local_address(message, packets[first].local);
		batch->packets[batch->count++] = run;
	}
}

/* One system call. Returns the number of packets sent, or a negative errno. */
static int send_burst(struct udp_port *udp, const struct outgoing_packet *packets, size_t count)
{
	struct batch batch;
	int sent, total = 0;

	fill_batch(udp, &batch, packets, count);
	sent = sendmmsg(udp->socket.fd, batch.messages, batch.count, 0);
	if (sent < 0)
		return -errno;
	for (int i = 0; i < sent; i++)
		total += batch.packets[i];
	return total;
}

/* The kernel takes one short buffer a good deal faster than a list. */
static int send_short(struct udp_port *udp, const struct outgoing_packet *packet)
{
	uint8_t bytes[PACKET_HEADER_SIZE + PACKET_PAYLOAD_MIN];

	memcpy(bytes, packet->header, PACKET_HEADER_SIZE);
	iov_gather(bytes + PACKET_HEADER_SIZE, packet->iov, packet->count);
	if (sendto(udp->socket.fd, bytes, PACKET_HEADER_SIZE + packet->length, 0, packet->address,
		   udp->port.address_size) < 0)
		return -errno;
	return 1;
}

static void note_send_error(struct udp_port *udp, const struct outgoing_packet *packet, int error)
{
	if (error != udp->last_send_error)
		log_info(udp->provider, FI_LOG_EP_DATA, "cannot send to %s: %s; will try again\n",
			 inet_text(packet->address).text, fi_strerror(-error));
	udp->last_send_error = error;
}

size_t udp_port_send(struct packet_port *port, const struct outgoing_packet *packets, size_t count)
{
	struct udp_port *udp = udp_of(port);
	bool failed_before = false;
	size_t done = 0;

	while (done < count) {
		const struct outgoing_packet *next = packets + done;
		int result = count - done == 1 && next->length <= PACKET_PAYLOAD_MIN && !next->local
				     ? send_short(udp, next)
				     : send_burst(udp, next, count - done);

		if (result == -EAGAIN)
			break;
		if (likely(result > 0)) {
			done += result;
			failed_before = false;
			/* sendmmsg does not report the error that stopped it. */
			udp->errors_pending |= done < count;
		} else if (!failed_before) {
			/* The first failure may be the ICMP error of an earlier packet. */
			udp->errors_pending = true;
			failed_before = true;
		} else if ((result == -EIO || result == -EINVAL || result == -EMSGSIZE) &&
			   udp->segmenting && run_length(next, count - done) > 1) {
			udp->segmenting = false;
		} else {
			note_send_error(udp, next, result);
			done += udp->segmenting ? run_length(next, count - done) : 1;
			failed_before = false;
		}
	}
	return done;
}
