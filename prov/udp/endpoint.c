/*
 * FI_EP_DGRAM: one message is one UDP datagram, with nothing added. Datagrams wait in the kernel
 * until a receive is posted, and are read straight into it.
 */
#include "udp/endpoint.h"

#include <errno.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "object/offer.h"
#include "object/unsupported.h"

#define RECEIVE_BATCH 32

static int find_destination(struct udp_endpoint *udp, fi_addr_t destination, void *address)
{
	struct endpoint *endpoint = &udp->datagram.endpoint;
	struct udp_group *group =
		destination & GROUP_ADDRESS ? udp_find_group(udp, destination) : NULL;

	if (group && !(group->directions & FI_SEND))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EOPNOTSUPP,
			      "group %s was joined for receiving only\n",
			      inet_text(&group->address).text);
	if (group)
		memcpy(address, &group->address, sizeof(group->address));
	else if (!endpoint->av || !av_address(endpoint->av, destination, address))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "address %#llx is neither in the AV nor a group that was joined\n",
			      (unsigned long long)destination);
	return 0;
}

static int send_datagram(struct datagram *datagram, const struct request *send)
{
	struct udp_endpoint *udp = udp_endpoint_of(&datagram->endpoint);
	union {
		union inet_address inet;
		uint8_t room[ADDRESS_MAX];
	} address;
	struct msghdr message = { .msg_name = &address,
				  .msg_iov = (struct iovec *)send->iov,
				  .msg_iovlen = send->count };
	int error = find_destination(udp, send->address, &address);

	if (error)
		return error;
	message.msg_namelen = inet_size(&address.inet);
	if (likely(sendmsg(udp->socket.fd, &message, 0) >= 0))
		return 0;
	error = errno;
	if (error == EAGAIN || error == ENOBUFS || error == EINTR)
		return -FI_EAGAIN;
	return refuse(datagram->endpoint.provider, FI_LOG_EP_DATA, -error,
		      "cannot send from %s to %s: %s\n", inet_text(&udp->socket.name).text,
		      inet_text(&address.inet).text, fi_strerror(error));
}

/* Receiving */

static int drain_rx_socket(struct rx_socket *rx_socket)
{
	struct datagram *datagram = &rx_socket->endpoint->datagram;
	union inet_address senders[RECEIVE_BATCH];
	struct mmsghdr messages[RECEIVE_BATCH];
	unsigned int posted = 0;
	int count;

	list_for_each(&datagram->posted, struct datagram_receive, receive, entry) {
		messages[posted].msg_hdr = (struct msghdr){ .msg_name = &senders[posted],
							    .msg_namelen = sizeof(senders[0]),
							    .msg_iov = receive->iov,
							    .msg_iovlen = receive->count };
		if (++posted == rx_socket->batch)
			break;
	}
	count = posted ? recvmmsg(rx_socket->watch.fd, messages, posted, MSG_TRUNC, NULL) : 0;
	/* The kernel has dropped a datagram that it could not copy. */
	if (unlikely(count < 0 && errno == EFAULT)) {
		datagram_fail(datagram, datagram_next(datagram), -FI_EFAULT);
		return 1;
	}
	rx_socket->batch = count > 0 ? min_size(2 * (size_t)count, RECEIVE_BATCH) : 1;
	for (int i = 0; i < count; i++) {
		union inet_address sender = { 0 };

		inet_import(&sender, &senders[i], messages[i].msg_hdr.msg_namelen);
		datagram_received(datagram, datagram_next(datagram), messages[i].msg_len, &sender,
				  inet_size(&sender));
	}
	return count > 0;
}

static int poll_rx_sockets(struct poller *poller)
{
	struct udp_endpoint *udp = container_of(poller, struct udp_endpoint, poller);
	struct list *first = udp->rx_sockets.next;
	int work = 0;

	list_for_each(&udp->rx_sockets, struct rx_socket, rx_socket, entry)
		work |= drain_rx_socket(rx_socket);
	/* Rotate the sockets, or a busy one at the front would take every receive. */
	if (work) {
		list_remove(first);
		list_append(&udp->rx_sockets, first);
	}
	return work;
}

/* Watches the socket only while a receive is posted, or a waiting datagram would prevent sleep. */
static int watch_rx_socket(struct rx_socket *rx_socket)
{
	struct datagram *datagram = &rx_socket->endpoint->datagram;

	return worker_watch(datagram->endpoint.worker, &rx_socket->watch,
			    datagram_next(datagram) ? EPOLLIN : 0);
}

static void rx_socket_ready(struct watch *watch, uint32_t events)
{
	watch_rx_socket(container_of(watch, struct rx_socket, watch));
}

static bool arm_rx_sockets(struct poller *poller)
{
	struct udp_endpoint *udp = container_of(poller, struct udp_endpoint, poller);
	bool armed = true;

	list_for_each(&udp->rx_sockets, struct rx_socket, rx_socket, entry)
		armed = !watch_rx_socket(rx_socket) && armed;
	return armed;
}

void udp_add_rx_socket(struct udp_endpoint *udp, struct rx_socket *rx_socket, int fd)
{
	*rx_socket = (struct rx_socket){ .watch = { .fd = fd, .ready = rx_socket_ready },
					 .endpoint = udp,
					 .batch = 1 };
	list_append(&udp->rx_sockets, &rx_socket->entry);
}

void udp_remove_rx_socket(struct rx_socket *rx_socket)
{
	worker_watch(rx_socket->endpoint->datagram.endpoint.worker, &rx_socket->watch, 0);
	list_remove(&rx_socket->entry);
}

/* Names */

static int bind_once(struct udp_endpoint *udp)
{
	struct endpoint *endpoint = &udp->datagram.endpoint;

	return udp->socket.fd >= 0
		       ? 0
		       : udp_bind(endpoint->provider, endpoint->info, NULL, &udp->socket);
}

static int get_name(struct fid *fid, void *name, size_t *size)
{
	struct udp_endpoint *udp = udp_endpoint_of(endpoint_of(fid));
	int error = bind_once(udp);

	if (error)
		return error;
	return endpoint_copy_name(&udp->socket.name, inet_size(&udp->socket.name), name, size);
}

static int set_name(struct fid *fid, void *name, size_t size)
{
	struct endpoint *endpoint = endpoint_of(fid);
	struct udp_endpoint *udp = udp_endpoint_of(endpoint);
	union inet_address address;

	if (endpoint->enabled)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "an endpoint can be named only before it is enabled\n");
	if (!name || inet_import(&address, name, size))
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "the name is neither an IPv4 nor an IPv6 address\n");
	descriptor_close(udp->socket.fd);
	udp->socket.fd = -1;
	return udp_bind(endpoint->provider, endpoint->info, &address, &udp->socket);
}

static struct fi_ops_cm cm_ops = {
	CONNECTIONLESS_CM_OPS,
	.setname = set_name,
	.getname = get_name,
	.join = udp_join,
};

/* Life cycle */

static int enable(struct endpoint *endpoint)
{
	struct udp_endpoint *udp = udp_endpoint_of(endpoint);
	int error = bind_once(udp);

	if (error)
		return error;
	udp_add_rx_socket(udp, &udp->rx_socket, udp->socket.fd);
	worker_add_poller(endpoint->worker, &udp->poller);
	return 0;
}

static void disable(struct endpoint *endpoint)
{
	struct udp_endpoint *udp = udp_endpoint_of(endpoint);

	worker_remove_poller(&udp->poller);
	udp_remove_rx_socket(&udp->rx_socket);
}

static void destroy(struct endpoint *endpoint)
{
	struct udp_endpoint *udp = udp_endpoint_of(endpoint);

	descriptor_close(udp->socket.fd);
	datagram_destroy(&udp->datagram);
}

static const struct endpoint_class endpoint_class = {
	.enable = enable,
	.disable = disable,
	.destroy = destroy,
	DATAGRAM_CLASS,
};

int udp_open_datagram(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		      void *context)
{
	struct udp_endpoint *udp;

	if (info->ep_attr->type != FI_EP_DGRAM)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "udp has endpoints of FI_EP_RDM and FI_EP_DGRAM only\n");
	udp = datagram_new(sizeof(*udp), &endpoint_class, domain, info, context);
	if (!udp)
		return -FI_ENOMEM;
	endpoint_limit_sizes(&udp->datagram.endpoint, OFFER_INJECT_SIZE, UDP_PAYLOAD_MAX);
	udp->datagram.send = send_datagram;
	udp->socket.fd = -1;
	udp->poller = (struct poller){ .poll = poll_rx_sockets, .arm = arm_rx_sockets };
	list_init(&udp->rx_sockets);
	list_init(&udp->groups);
	udp->datagram.endpoint.handle.fid.cm = &cm_ops;
	*result = &udp->datagram.endpoint.handle.fid;
	return 0;
}
