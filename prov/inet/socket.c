/* Choosing an endpoint's address and port, and binding them. */
#include "inet/socket.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "base/log.h"
#include "inet/interface.h"
#include "link/settings.h"

#define FIRST_UNPRIVILEGED_PORT 1024

int inet_socket(int family, int type)
{
	return descriptor_adopt(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int inet_socket_name(int fd, union inet_address *result)
{
	union inet_address address = { 0 };
	socklen_t size = sizeof(address);

	return getsockname(fd, &address.any, &size) ? -errno : inet_import(result, &address, size);
}

bool inet_can_bind(union inet_address address)
{
	int fd = inet_socket(address.any.sa_family, SOCK_DGRAM);
	bool bound;

	inet_set_port(&address, 0);
	bound = fd >= 0 && !bind(fd, &address.any, inet_size(&address));
	descriptor_close(fd);
	return bound;
}

/* Connecting a datagram socket consults the routing table, and sends nothing. */
bool inet_route(const union inet_address *destination, union inet_address *source)
{
	int fd = inet_socket(destination->any.sa_family, SOCK_DGRAM);
	bool routed = fd >= 0 && !connect(fd, &destination->any, inet_size(destination)) &&
		      !inet_socket_name(fd, source);

	descriptor_close(fd);
	return routed;
}

/* The best address of the entry's domain, or failing that of the host. */
static int default_host(struct fi_provider *provider, const struct fi_info *info, int family,
			union inet_address *host)
{
	const char *domain = info && info->domain_attr ? info->domain_attr->name : NULL;
	const struct inet_interface *best = NULL;
	struct inet_interfaces list;
	int error = inet_list_interfaces(provider, &list);

	if (error)
		return error;
	if (inet_filter_interfaces(provider, setting_string(provider, "iface"), &list)) {
		free(list.items);
		return -FI_EADDRNOTAVAIL;
	}
	for (size_t i = 0; i < list.count; i++) {
		const struct inet_interface *item = &list.items[i];
		bool named = domain && strcmp(item->name, domain) == 0;

		if (family > AF_UNSPEC && family != item->address.any.sa_family)
			continue;
		if (!best || named)
			best = item;
		if (named)
			break;
	}
	if (best)
		*host = best->address;
	else
		error = refuse(provider, FI_LOG_EP_CTRL, -FI_EADDRNOTAVAIL,
			       "an IPv%d address is needed, and the choice is %s\n",
			       family == AF_INET ? 4 : 6, inet_listing(&list).text);
	free(list.items);
	return error;
}

int inet_place(struct fi_provider *provider, const struct fi_info *info, const void *name,
	       union inet_address *place, union inet_address *host)
{
	size_t size = sizeof(*place);
	int error;

	if (!name && info && info->src_addr) {
		name = info->src_addr;
		size = info->src_addrlen;
	}
	if (!name) {
		error = default_host(provider, info, info ? inet_family(info->addr_format) : 0,
				     host);
		if (!error)
			*place = *host;
		return error;
	}
	if (inet_import(place, name, size))
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "the endpoint's source address is neither IPv4 nor IPv6\n");
	*host = *place;
	error = inet_is_wildcard(place) ? default_host(provider, info, place->any.sa_family, host)
					: 0;
	inet_set_port(host, inet_port(place));
	return error;
}

/* With SO_REUSEADDR, two sockets can bind one port, and the conflict shows only in listen(). */
static int bind_once(int type, union inet_address *address)
{
	int fd = inet_socket(address->any.sa_family, type);
	int error;

	if (fd < 0)
		return fd;
	if (type == SOCK_STREAM)
		inet_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (inet_is_v6(address))
		inet_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (bind(fd, &address->any, inet_size(address)) ||
	    (type == SOCK_STREAM && listen(fd, INT_MAX)))
		error = -errno;
	else
		error = inet_socket_name(fd, address);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

/* Processes that start together begin at different ports, so most succeed at once. */
static int bind_in_range(int type, union inet_address *address, int low, int high)
{
	unsigned int count = (unsigned int)(high - low + 1);
	unsigned int first = hash_word((uint64_t)getpid()) % count;
	int fd = -EADDRINUSE;

	for (unsigned int i = 0; i < count && (fd == -EADDRINUSE || fd == -EACCES); i++) {
		inet_set_port(address, (uint16_t)(low + (first + i) % count));
		fd = bind_once(type, address);
	}
	return fd;
}

int inet_bind(struct fi_provider *provider, int type, union inet_address *address)
{
	int low = 0, high = 0, fd;

	if (!inet_port(address)) {
		fi_param_get_int(provider, "port_low_range", &low);
		fi_param_get_int(provider, "port_high_range", &high);
	}
	if (!low && !high) {
		fd = bind_once(type, address);
		if (fd < 0)
			log_warn(provider, FI_LOG_EP_CTRL, "cannot bind %s: %s\n",
				 inet_text(address).text, fi_strerror(-fd));
		return fd;
	}
	low = low ? low : FIRST_UNPRIVILEGED_PORT;
	high = high ? high : UINT16_MAX;
	if (low < 0 || high < low || high > UINT16_MAX)
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "PORT_LOW_RANGE and PORT_HIGH_RANGE give %d to %d; they must be in "
			      "order, from 1 to 65535\n",
			      low, high);
	fd = bind_in_range(type, address, low, high);
	if (fd < 0)
		log_warn(provider, FI_LOG_EP_CTRL,
			 "cannot bind %s at any port from %d to %d: %s; each endpoint needs one "
			 "between PORT_LOW_RANGE and PORT_HIGH_RANGE\n",
			 inet_host_text(address).text, low, high, fi_strerror(-fd));
	return fd;
}
