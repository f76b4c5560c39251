/*
 * fi_join for datagram endpoints, on the endpoint's own interface.
 *
 * A socket hears only what is sent to the address that it is bound to. So a group normally gets a
 * socket of its own, whose port other members on the host can share. Sends leave from the
 * endpoint's socket, and so carry its name as their source.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "inet/socket.h"
#include "object/unsupported.h"
#include "udp/endpoint.h"

struct udp_group *udp_find_group(struct udp_endpoint *udp, fi_addr_t address)
{
	list_for_each(&udp->groups, struct udp_group, group, entry) {
		if (group->fid.fi_addr == address)
			return group;
	}
	return NULL;
}

static bool is_multicast(const union inet_address *address)
{
	return inet_is_v6(address) ? IN6_IS_ADDR_MULTICAST(&address->v6.sin6_addr)
				   : IN_MULTICAST(ntohl(address->v4.sin_addr.s_addr));
}

static int change_membership(const struct udp_group *group, int option)
{
	struct group_req request = { .gr_interface = group->interface };
	int level = inet_is_v6(&group->address) ? IPPROTO_IPV6 : IPPROTO_IP;

	memcpy(&request.gr_group, &group->address, inet_size(&group->address));
	return setsockopt(group->member_fd, level, option, &request, sizeof(request)) ? -errno : 0;
}

static bool has_own_socket(const struct udp_group *group)
{
	return group->member_fd >= 0 && group->member_fd != group->endpoint->socket.fd;
}

static int open_member_socket(struct udp_group *group)
{
	const struct udp_socket *own = &group->endpoint->socket;
	union inet_address place = group->address;
	int fd;

	if (inet_port(&own->place) == inet_port(&place) &&
	    (inet_is_wildcard(&own->place) || inet_same_host(&own->place, &place))) {
		group->member_fd = own->fd;
		return 0;
	}
	fd = inet_socket(place.any.sa_family, SOCK_DGRAM);
	if (fd < 0)
		return fd;
	group->member_fd = fd;
	if (inet_is_v6(&place))
		place.v6.sin6_scope_id = group->interface;
	udp_size_buffers(group->endpoint->datagram.endpoint.provider, fd);
	inet_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return bind(fd, &place.any, inet_size(&place)) ? -errno : 0;
}

static int start_receiving(struct udp_group *group)
{
	int error = open_member_socket(group);

	if (error)
		return error;
	/* By default a socket also hears the groups that other sockets have joined. */
	if (inet_is_v6(&group->address))
		inet_set_option(group->member_fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
	else
		inet_set_option(group->member_fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
	return change_membership(group, MCAST_JOIN_GROUP);
}

static int start_sending(const struct udp_group *group)
{
	struct ip_mreqn request = { .imr_ifindex = (int)group->interface };
	int fd = group->endpoint->socket.fd;
	int failed;

	if (inet_is_v6(&group->address))
		failed = inet_set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, request.imr_ifindex);
	else
		failed = setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof(request));
	return failed ? -errno : 0;
}

static void free_group(struct udp_group *group)
{
	if (has_own_socket(group))
		descriptor_close(group->member_fd);
	free(group);
}

static int leave(struct fid *fid)
{
	struct udp_group *group = container_of(fid, struct udp_group, fid.fid);
	struct endpoint *endpoint = &group->endpoint->datagram.endpoint;

	if (fabric_inherited(endpoint->domain->fabric))
		return 0;
	worker_enter(endpoint->worker);
	list_remove(&group->entry);
	if (has_own_socket(group))
		udp_remove_rx_socket(&group->rx_socket);
	else if (group->member_fd >= 0)
		change_membership(group, MCAST_LEAVE_GROUP);
	worker_leave(endpoint->worker);
	eq_forget(endpoint->eq, fid);
	free_group(group);
	atomic_fetch_sub(&endpoint->references, 1);
	return 0;
}

static struct fi_ops group_ops = {
	FID_OPS_BASE,
	.close = leave,
	UNSUPPORTED(fi_ops, bind),
	UNSUPPORTED(fi_ops, control),
};

static int check_join(struct udp_endpoint *udp, const void *address, uint64_t flags,
		      union inet_address *group)
{
	struct endpoint *endpoint = &udp->datagram.endpoint;
	struct fi_provider *provider = endpoint->provider;

	if (!endpoint->enabled)
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "enable the endpoint before joining a group\n");
	if (!endpoint->eq)
		return refuse(provider, FI_LOG_EP_CTRL, -FI_ENOEQ,
			      "bind an EQ to the endpoint before joining a group\n");
	if (flags & ~(endpoint->caps & (FI_SEND | FI_RECV)))
		return refuse(
			provider, FI_LOG_EP_CTRL, -FI_EBADFLAGS,
			"fi_join takes FI_SEND and FI_RECV, as far as the endpoint has them\n");
	if (!address || inet_import(group, address, inet_size(&udp->socket.name)) ||
	    inet_is_v6(group) != inet_is_v6(&udp->socket.name) || !is_multicast(group) ||
	    !inet_port(group))
		return refuse(
			provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"a group is a multicast address of the endpoint's family, with a port\n");
	return 0;
}

static void add_group(struct udp_endpoint *udp, struct udp_group *group)
{
	struct endpoint *endpoint = &udp->datagram.endpoint;

	atomic_fetch_add(&endpoint->references, 1);
	worker_enter(endpoint->worker);
	group->fid.fi_addr = GROUP_ADDRESS | udp->groups_joined++;
	list_append(&udp->groups, &group->entry);
	if (has_own_socket(group))
		udp_add_rx_socket(udp, &group->rx_socket, group->member_fd);
	worker_leave(endpoint->worker);
}

int udp_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **result,
	     void *context)
{
	struct endpoint *endpoint = endpoint_of(&fid->fid);
	struct udp_endpoint *udp = udp_endpoint_of(endpoint);
	char interface[IF_NAMESIZE];
	union inet_address place;
	struct udp_group *group;
	int error = check_join(udp, address, flags, &place);

	if (error)
		return error;
	group = malloc(sizeof(*group));
	if (!group)
		return -FI_ENOMEM;
	udp_interface_of(endpoint->provider, &udp->socket.name, interface);
	*group = (struct udp_group){ .fid.fid = { FI_CLASS_MC, context, &group_ops },
				     .endpoint = udp,
				     .address = place,
				     .directions = flags ? flags : endpoint->caps,
				     .interface = if_nametoindex(interface),
				     .member_fd = -1 };
	if (group->directions & FI_SEND)
		error = start_sending(group);
	if (!error && (group->directions & FI_RECV))
		error = start_receiving(group);
	if (error) {
		free_group(group);
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, error,
			      "%s cannot join group %s: %s\n", inet_text(&udp->socket.name).text,
			      inet_text(&place).text, fi_strerror(-error));
	}
	add_group(udp, group);
	*result = &group->fid;
	error = eq_write_event(endpoint->eq, FI_JOIN_COMPLETE, &group->fid.fid, context, 0);
	if (error)
		leave(&group->fid.fid);
	return error;
}
