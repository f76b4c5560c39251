/*
 * Receives the packets of the reliable link.
 *
 * A host's "port unreachable" arrives in the socket's error queue. It is reported only after the
 * datagrams that came before it, so that a peer's last packets are not lost.
 *
 * A socket that is bound to every address learns where each datagram was sent (IP_PKTINFO), so that
 * the answer can leave from there and not from the address that the route prefers.
 */
#include <errno.h>
#include <time.h>

#include <linux/errqueue.h>

#include "base/log.h"
#include "udp/port.h"

/* Errors are read when the socket is empty, or at the latest after this many batches. */
#define BATCHES_PER_ERROR_READ 4096

void udp_prepare_message(struct udp_port *udp, unsigned int i)
{
	udp->iov[i] = (struct iovec){ udp->buffers + i * RECEIVE_BUFFER_SIZE, RECEIVE_BUFFER_SIZE };
	udp->messages[i].msg_hdr = (struct msghdr){ .msg_name = &udp->senders[i],
						    .msg_namelen = sizeof(udp->senders[i]),
						    .msg_iov = &udp->iov[i],
						    .msg_iovlen = 1,
						    .msg_control = &udp->controls[i],
						    .msg_controllen = sizeof(udp->controls[i]) };
}

static const void *find_control(struct msghdr *message, int level, int type)
{
	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level == level && header->cmsg_type == type)
			return CMSG_DATA(header);
	}
	return NULL;
}

static void make_canonical(union inet_address *address)
{
	if (inet_is_v6(address))
		inet_import(address, address, sizeof(*address));
}

/* Falls back to the socket's name if the kernel does not say. */
static void read_local_address(struct udp_port *udp, struct msghdr *message,
			       union inet_address *local)
{
	const struct in_pktinfo *v4 = find_control(message, SOL_IP, IP_PKTINFO);
	const struct in6_pktinfo *v6 = find_control(message, SOL_IPV6, IPV6_PKTINFO);

	*local = udp->socket.name;
	if (v4) {
		local->v4.sin_addr = v4->ipi_spec_dst;
	} else if (v6) {
		local->v6.sin6_addr = v6->ipi6_addr;
		local->v6.sin6_scope_id = v6->ipi6_ifindex;
		make_canonical(local);
	}
}

static bool is_refusal(struct msghdr *message)
{
	const struct sock_extended_err *error = find_control(message, SOL_IP, IP_RECVERR);

	if (!error)
		error = find_control(message, SOL_IPV6, IPV6_RECVERR);
	return error && error->ee_errno == ECONNREFUSED;
}

/* Other errors, such as an unreachable host, may pass, and are left to the link's time limits. */
static int read_refusals(struct udp_port *udp, struct incoming_packet *packets, size_t count)
{
	unsigned int found = 0;

	udp->errors_deferred = 0;
	for (unsigned int i = 0; i < min_size(count, RECEIVE_BATCH); i++) {
		struct msghdr *message = &udp->messages[i].msg_hdr;
		ssize_t length = recvmsg(udp->socket.fd, message, MSG_ERRQUEUE);

		if (length < 0) {
			udp->errors_pending = false;
			break;
		}
		make_canonical(&udp->senders[i]);
		if (length >= PACKET_HEADER_SIZE && is_refusal(message))
			packets[found++] = (struct incoming_packet){ .address = &udp->senders[i],
								     .header = udp->iov[i].iov_base,
								     .refused = true };
		udp_prepare_message(udp, i);
	}
	return (int)found;
}

static void drop_runt(struct udp_port *udp, const union inet_address *sender, size_t length)
{
	udp->runts++;
	if (!(udp->runts & (udp->runts - 1)))
		log_warn(udp->provider, FI_LOG_EP_DATA,
			 "dropped a datagram from %s: %zu bytes are too few for the reliable "
			 "protocol (%llu so far)\n",
			 inet_text(sender).text, length, (unsigned long long)udp->runts);
}

/* Hands out the next packets of the batch, cutting up the runs that the kernel has merged. */
static int hand_out(struct udp_port *udp, struct incoming_packet *packets, size_t count)
{
	size_t found = 0;

	while (found < count && udp->current < udp->received) {
		struct mmsghdr *message = &udp->messages[udp->current];
		const int *segment = find_control(&message->msg_hdr, SOL_UDP, UDP_GRO);
		const uint8_t *bytes = (uint8_t *)udp->iov[udp->current].iov_base + udp->offset;
		union inet_address *sender = &udp->senders[udp->current];
		union inet_address *local = udp->wildcard ? &udp->locals[udp->current] : NULL;
		size_t length = message->msg_len - udp->offset;

		if (segment && *segment > 0)
			length = min_size(length, (size_t)*segment);
		if (!udp->offset)
			make_canonical(sender);
		if (!udp->offset && local)
			read_local_address(udp, &message->msg_hdr, local);
		if (likely(length >= PACKET_HEADER_SIZE))
			packets[found++] =
				(struct incoming_packet){ .address = sender,
							  .header = bytes,
							  .payload = bytes + PACKET_HEADER_SIZE,
							  .length = length - PACKET_HEADER_SIZE,
							  .local = local };
		else
			drop_runt(udp, sender, length);
		udp->offset += length;
		if (udp->offset == message->msg_len) {
			udp_prepare_message(udp, udp->current++);
			udp->offset = 0;
		}
	}
	return (int)found;
}

int udp_port_receive(struct packet_port *port, struct incoming_packet *packets, size_t count)
{
	struct udp_port *udp = udp_of(port);
	int received;

	if (udp->current < udp->received)
		return hand_out(udp, packets, count);
	if (unlikely(pings_answered(&udp->pings))) {
		pings_take_answer(&udp->pings, &udp->senders[0]);
		*packets =
			(struct incoming_packet){ .address = &udp->senders[0], .host_is_up = true };
		return 1;
	}
	if (unlikely(udp->errors_pending) && ++udp->errors_deferred >= BATCHES_PER_ERROR_READ)
		return read_refusals(udp, packets, count);
	received = recvmmsg(udp->socket.fd, udp->messages, RECEIVE_BATCH, 0, NULL);
	if (received > 0) {
		udp->received = received;
		udp->current = 0;
		return hand_out(udp, packets, count);
	}
	if (unlikely(errno != EAGAIN))
		udp->errors_pending = true;
	else if (unlikely(udp->errors_pending))
		return read_refusals(udp, packets, count);
	return 0;
}
