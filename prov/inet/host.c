/* The host_ops of IP addresses. Every address given here is canonical and aligned. */

#include <stdlib.h>

#include "inet/interface.h"
#include "inet/socket.h"
#include "link/settings.h"

static bool same_host(const void *one, const void *other)
{
	return inet_same_host(one, other);
}

static uint16_t port_of(const void *address)
{
	return inet_port(address);
}

static void set_port(void *address, uint16_t port)
{
	inet_set_port(address, port);
}

static bool is_local(const void *address)
{
	union inet_address host;

	inet_import(&host, address, sizeof(host));
	return inet_is_loopback(&host) || inet_can_bind(host);
}

static size_t list_aliases(struct fi_provider *provider, const void *place, const void *name,
			   void *aliases, size_t room)
{
	const union inet_address *own = name;
	struct inet_interfaces list;
	size_t count = 0;

	if (!inet_is_wildcard(place) || inet_list_interfaces(provider, &list))
		return 0;
	for (size_t i = 0; i < list.count && count < room; i++) {
		union inet_address *address = &list.items[i].address;

		if (address->any.sa_family != own->any.sa_family || inet_same_host(address, own) ||
		    inet_is_link_local(address))
			continue;
		inet_set_port(address, inet_port(own));
		memcpy((char *)aliases + count++ * inet_size(own), address, inet_size(own));
	}
	free(list.items);
	return count;
}

static bool is_guess(struct fi_provider *provider, const void *name)
{
	const struct inet_interface *own;
	struct inet_interfaces list;
	bool has_other = false;

	if (setting_string(provider, "iface") || inet_list_interfaces(provider, &list))
		return false;
	own = inet_find_interface(&list, name);
	for (size_t i = 0; own && own->rank == INET_DEFAULT_ROUTE && i < list.count; i++)
		has_other = has_other || list.items[i].rank == INET_ORDINARY;
	free(list.items);
	return has_other;
}

const struct host_ops inet_hosts = {
	.same_host = same_host,
	.port = port_of,
	.set_port = set_port,
	.is_local = is_local,
	.list_aliases = list_aliases,
	.is_guess = is_guess,
};
