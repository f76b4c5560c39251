/*
 * A UDP socket as the packet port of the reliable link. Both directions go in batches, and a run of
 * equal packets to one peer crosses the kernel as one (UDP_SEGMENT and UDP_GRO).
 *
 * The host's "port unreachable" comes back through the socket's error queue. It is reported only
 * after the datagrams that came before it, so that a peer's last words are not lost.
 *
 * A socket that is bound to every address learns where each datagram was sent (IP_PKTINFO), so that
 * the answer can leave from there and not from the address that the route prefers.
 */
#include "reliable/port.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include <linux/errqueue.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/log.h"
#include "inet/socket.h"
#include "udp/ping.h"
#include "udp/udp.h"

#define RECEIVE_BATCH 16
#define RECEIVE_BUFFER_SIZE ((size_t)65536)
/* Four of these fill one segmented send. */
#define DATAGRAM_MAX (UDP_PAYLOAD_MAX / 4)
/* With a small socket buffer, packets shrink until it holds this many. */
#define CAPACITY_MIN 32
/* The kernel charges a datagram up to twice its length, and this much besides. */
#define DATAGRAM_CHARGE 768
#define FALLBACK_MTU 1500
/* A socket that never runs dry still has its errors read after this many batches. */
#define BATCHES_PER_ERROR_READ 4096

static_assert(sizeof(union inet_address) <= PACKET_ADDRESS_MAX, "addresses fit");
static_assert(PACKET_BURST <= 64, "older kernels cut a send into 64 packets at most");

/* Room for a local address, and a segment size or an extended error with its offender. */
struct control {
	_Alignas(struct cmsghdr) char bytes[128];
};

struct udp_port {
	struct packet_port port;
	struct fi_provider *provider;
	struct worker *worker;
	struct udp_socket socket;
	struct watch watch;
	struct pings pings;
	int liveness_fd;
	bool wildcard;
	bool segmenting;
	bool errors_pending;
	unsigned int errors_deferred;
	int last_send_error;

	/* The last batch, and how far it has been handed out. */
	unsigned int received;
	unsigned int current;
	size_t offset;
	struct mmsghdr messages[RECEIVE_BATCH];
	struct iovec iov[RECEIVE_BATCH];
	union inet_address senders[RECEIVE_BATCH];
	union inet_address locals[RECEIVE_BATCH];
	struct control controls[RECEIVE_BATCH];
	uint8_t *buffers;
	uint64_t runts;
};

static struct udp_port *udp_of(struct packet_port *port)
{
	return container_of(port, struct udp_port, port);
}

/* Sending */

struct batch {
	struct mmsghdr messages[PACKET_BURST];
	struct control controls[PACKET_BURST];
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

/* Sends what it can of a burst with one call. Returns the number of packets, or a negative errno.
 */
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
	iov_gather(bytes + PACKET_HEADER_SIZE, packet->iov, packet->count, 0, packet->length);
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

static size_t send_packets(struct packet_port *port, const struct outgoing_packet *packets,
			   size_t count)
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
			/* sendmmsg keeps quiet about the error that stopped it. */
			udp->errors_pending |= done < count;
		} else if (!failed_before) {
			/* The first failure may be the news of some earlier packet's fate. */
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

/* Receiving */

static void prepare_message(struct udp_port *udp, unsigned int i)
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
	union inet_address copy;

	if (inet_is_v6(address)) {
		copy = *address;
		inet_import(address, &copy, sizeof(copy));
	}
}

/* Leaves our own name there if the kernel does not say. */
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
		prepare_message(udp, i);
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
			prepare_message(udp, udp->current++);
			udp->offset = 0;
		}
	}
	return (int)found;
}

static int receive_packets(struct packet_port *port, struct incoming_packet *packets, size_t count)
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

static void socket_ready(struct watch *watch, uint32_t events)
{
	if (events & EPOLLERR)
		container_of(watch, struct udp_port, watch)->errors_pending = true;
}

/* A socket in an epoll set costs its senders time, so it joins only when somebody first sleeps. */
static bool arm_port(struct packet_port *port)
{
	struct udp_port *udp = udp_of(port);

	return !worker_watch(udp->worker, &udp->watch, EPOLLIN) && udp->current == udp->received &&
	       !udp->errors_pending && !pings_answered(&udp->pings);
}

/* Hosts */

/* A link-local address has another scope on each host, so that is left out. */
static uint64_t host_id(struct packet_port *port, const void *address)
{
	const union inet_address *host = address;
	uint64_t halves[2];

	if (!inet_is_v6(host))
		return ntohl(host->v4.sin_addr.s_addr);
	memcpy(halves, &host->v6.sin6_addr, sizeof(halves));
	return hash_word(be64toh(halves[0])) ^ be64toh(halves[1]);
}

/* Connecting a datagram socket sends nothing, and makes the kernel choose its address. */
static void route(struct packet_port *port, const void *address, void *local)
{
	const union inet_address *peer = address;
	int fd = udp_of(port)->wildcard ? inet_socket(peer->any.sa_family, SOCK_DGRAM) : -1;
	union inet_address chosen;

	if (fd < 0)
		return;
	if (!connect(fd, &peer->any, port->address_size) && !inet_socket_name(fd, &chosen))
		memcpy(local, &chosen, port->address_size);
	descriptor_close(fd);
}

static bool ping_host(struct packet_port *port, const void *address)
{
	struct udp_port *udp = udp_of(port);
	union inet_address peer = { 0 };

	memcpy(&peer, address, port->address_size);
	return pings_send(&udp->pings, udp->worker, &udp->socket.place, &peer);
}

static void liveness_address(struct packet_port *port, const void *address, uint32_t liveness_port,
			     void *result)
{
	memcpy(result, address, port->address_size);
	inet_set_port(result, (uint16_t)liveness_port);
}

/* Opening */

static int start_port(struct packet_port *port, struct worker *worker)
{
	udp_of(port)->worker = worker;
	return 0;
}

static int print_address(struct packet_port *port, const void *address, char *text, size_t size)
{
	return snprintf(text, size, "%s", inet_text(address).text);
}

static void close_port(struct packet_port *port)
{
	struct udp_port *udp = udp_of(port);

	if (udp->worker)
		worker_watch(udp->worker, &udp->watch, 0);
	pings_destroy(&udp->pings);
	descriptor_close(udp->liveness_fd);
	descriptor_close(udp->socket.fd);
	free(udp->buffers);
	free(udp);
}

static const struct packet_port_ops port_ops = {
	.start = start_port,
	.send = send_packets,
	.receive = receive_packets,
	.arm = arm_port,
	.host_id = host_id,
	.route = route,
	.ping_host = ping_host,
	.liveness_address = liveness_address,
	.print = print_address,
	.close = close_port,
};

/*
 * The liveness port is a socket that is connected to itself: it holds its port, and the kernel
 * refuses everybody else's datagrams there. Peers do without one if it cannot be had.
 */
static void open_liveness_port(struct udp_port *udp)
{
	union inet_address liveness_port = udp->socket.name;

	inet_set_port(&liveness_port, 0);
	udp->liveness_fd = inet_bind(udp->provider, SOCK_DGRAM, &liveness_port);
	if (udp->liveness_fd >= 0 &&
	    connect(udp->liveness_fd, &liveness_port.any, inet_size(&liveness_port)) == 0)
		udp->port.liveness_port = inet_port(&liveness_port);
}

static size_t interface_mtu(struct udp_port *udp)
{
	struct ifreq request = { 0 };

	udp_interface_of(udp->provider, &udp->socket.name, request.ifr_name);
	return ioctl(udp->socket.fd, SIOCGIFMTU, &request) ? FALLBACK_MTU : (size_t)request.ifr_mtu;
}

static void choose_sizes(struct udp_port *udp)
{
	size_t headers = (inet_is_v6(&udp->socket.name) ? 40 : 20) + sizeof(struct udphdr);
	size_t mtu = interface_mtu(udp);
	size_t size;

	mtu = min_size(mtu, setting_size(udp->provider, "mtu", mtu));
	size = min_size(max_size(mtu, headers) - headers, DATAGRAM_MAX);
	size = min_size(size, udp->socket.receive_size / CAPACITY_MIN / 2);
	size = max_size(size, PACKET_HEADER_SIZE + PACKET_PAYLOAD_MIN);
	udp->port.mtu = size - PACKET_HEADER_SIZE;
	udp->port.capacity = udp->socket.receive_size / (2 * size + DATAGRAM_CHARGE);
}

static void set_options(struct udp_port *udp)
{
	int fd = udp->socket.fd;

	udp->port.reports_refusal = inet_is_v6(&udp->socket.name)
					    ? !inet_set_option(fd, SOL_IPV6, IPV6_RECVERR, 1)
					    : !inet_set_option(fd, SOL_IP, IP_RECVERR, 1);
	if (inet_is_wildcard(&udp->socket.place))
		udp->wildcard = inet_is_v6(&udp->socket.name)
					? !inet_set_option(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1)
					: !inet_set_option(fd, SOL_IP, IP_PKTINFO, 1);
	if (setting_bool(udp->provider, "offload", true)) {
		udp->segmenting = !inet_set_option(fd, SOL_UDP, UDP_SEGMENT, 0);
		inet_set_option(fd, SOL_UDP, UDP_GRO, 1);
	}
}

int udp_open_link(const struct link_config *config, struct link **link)
{
	struct udp_port *udp = calloc(1, sizeof(*udp));
	int error = -FI_ENOMEM;

	if (!udp)
		return error;
	udp->provider = config->provider;
	udp->socket.fd = -1;
	udp->liveness_fd = -1;
	pings_init(&udp->pings);
	udp->buffers = aligned_alloc(CACHE_LINE, RECEIVE_BATCH * RECEIVE_BUFFER_SIZE);
	if (udp->buffers)
		error = udp_bind(config->provider, config->info, config->name, &udp->socket);
	if (error) {
		close_port(&udp->port);
		return error;
	}
	udp->port.ops = &port_ops;
	udp->port.kind = "udp";
	udp->port.address_size = inet_size(&udp->socket.name);
	memcpy(udp->port.address, &udp->socket.name, udp->port.address_size);
	udp->watch = (struct watch){ .fd = udp->socket.fd, .ready = socket_ready };
	for (unsigned int i = 0; i < RECEIVE_BATCH; i++)
		prepare_message(udp, i);
	choose_sizes(udp);
	set_options(udp);
	open_liveness_port(udp);
	return reliable_open_link(config, &udp->port, link);
}
