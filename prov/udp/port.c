/* Opens and closes the packet port, and answers its questions about hosts. */
#include "udp/port.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "base/hash.h"

/* Four of these fill one segmented send. */
#define DATAGRAM_MAX (UDP_PAYLOAD_MAX / 4)
/* With a small socket buffer, packets shrink until it holds this many. */
#define CAPACITY_MIN 32
/* The kernel charges a datagram up to twice its length, and this much besides. */
#define DATAGRAM_CHARGE 768
#define FALLBACK_MTU 1500
/* As on tcp: above this, the round trip of a rendezvous is a small part of the transfer. */
#define EAGER_SIZE ((size_t)4 << 20)

static_assert(sizeof(union inet_address) <= PACKET_ADDRESS_MAX, "addresses fit");

static void socket_ready(struct watch *watch, uint32_t events)
{
	if (events & EPOLLERR)
		container_of(watch, struct udp_port, watch)->errors_pending = true;
}

/* Being in an epoll set slows delivery to a socket, so it joins only when a thread first sleeps. */
static bool arm_port(struct packet_port *port)
{
	struct udp_port *udp = udp_of(port);

	return !worker_watch(udp->worker, &udp->watch, EPOLLIN) && udp->current == udp->received &&
	       !udp->errors_pending && !pings_answered(&udp->pings);
}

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

static void route(struct packet_port *port, const void *address, void *local)
{
	union inet_address chosen;

	if (udp_of(port)->wildcard && inet_route(address, &chosen))
		memcpy(local, &chosen, port->address_size);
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
	.send = udp_port_send,
	.receive = udp_port_receive,
	.arm = arm_port,
	.host_id = host_id,
	.route = route,
	.ping_host = ping_host,
	.liveness_address = liveness_address,
	.print = print_address,
	.close = close_port,
};

/*
 * The liveness port is a socket that is connected to itself, so the kernel refuses everybody else's
 * datagrams there. If it cannot be opened, peers do without it.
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
	udp->port.eager_size = EAGER_SIZE;
	udp->port.address_size = inet_size(&udp->socket.name);
	memcpy(udp->port.address, &udp->socket.name, udp->port.address_size);
	udp->watch = (struct watch){ .fd = udp->socket.fd, .ready = socket_ready };
	for (unsigned int i = 0; i < RECEIVE_BATCH; i++)
		udp_prepare_message(udp, i);
	choose_sizes(udp);
	set_options(udp);
	open_liveness_port(udp);
	return reliable_open_link(config, &udp->port, link);
}
