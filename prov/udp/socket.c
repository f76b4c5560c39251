/* What reliable and datagram endpoints share: the parameters, and a bound socket. */
#include "inet/socket.h"

#include <limits.h>
#include <stdlib.h>

#include "inet/discovery.h"
#include "reliable/port.h"
#include "udp/udp.h"

#define BUFFER_SIZE ((size_t)4 << 20)

void udp_define_parameters(struct fi_provider *provider)
{
	inet_define_parameters(provider);
	reliable_define_parameters(provider);
	fi_param_define(provider, "buffer_size", FI_PARAM_SIZE_T,
			"Size of each socket's send and receive buffers, as far as "
			"net.core.wmem_max and rmem_max allow (default: 4MiB)");
	fi_param_define(provider, "mtu", FI_PARAM_SIZE_T,
			"Largest IP packet that a reliable endpoint sends, for a path that carries "
			"less than the interface (default: the interface's MTU)");
	fi_param_define(provider, "offload", FI_PARAM_BOOL,
			"Let the kernel cut and merge a reliable endpoint's runs of packets "
			"(default: yes)");
}

size_t udp_size_buffers(struct fi_provider *provider, int fd)
{
	int size = (int)min_size(setting_size(provider, "buffer_size", BUFFER_SIZE), INT_MAX / 2);
	socklen_t length = sizeof(size);

	inet_set_option(fd, SOL_SOCKET, SO_SNDBUF, size);
	inet_set_option(fd, SOL_SOCKET, SO_RCVBUF, size);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &length);
	return (size_t)size;
}

int udp_bind(struct fi_provider *provider, const struct fi_info *info, const void *name,
	     struct udp_socket *result)
{
	struct udp_socket socket = { 0 };
	int error = inet_place(provider, info, name, &socket.place, &socket.name);

	if (error)
		return error;
	socket.fd = inet_bind(provider, SOCK_DGRAM, &socket.place);
	if (socket.fd < 0)
		return socket.fd;
	inet_set_port(&socket.name, inet_port(&socket.place));
	socket.receive_size = udp_size_buffers(provider, socket.fd);
	*result = socket;
	return 0;
}

void udp_interface_of(struct fi_provider *provider, const union inet_address *address,
		      char name[IF_NAMESIZE])
{
	const struct inet_interface *interface;
	struct inet_interfaces list;

	name[0] = '\0';
	if (inet_list_interfaces(provider, &list))
		return;
	interface = inet_find_interface(&list, address);
	if (interface)
		memcpy(name, interface->name, IF_NAMESIZE);
	free(list.items);
}
