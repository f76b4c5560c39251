/* Sockets that are non-blocking, close-on-exec and adopted: close them with descriptor_close(). */
#ifndef WEFT_INET_SOCKET_H
#define WEFT_INET_SOCKET_H

#include <netinet/udp.h>

#include "inet/address.h"

/* From Linux 4.18, 4.20 and 5.0, which the headers may predate. An older kernel refuses them. */
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef IPV6_MULTICAST_ALL
#define IPV6_MULTICAST_ALL 29
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif

/* Returns the descriptor, or a negative error that has not been logged. */
int inet_socket(int family, int type);

static inline int inet_set_option(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

/* The canonical address of our own end. Returns 0 or a negative error. */
int inet_socket_name(int fd, union inet_address *result);

/* True for an address that this host can use now, whatever its port. */
bool inet_can_bind(union inet_address address);
/* The source address of the route to a destination. False if there is no route. */
bool inet_route(const union inet_address *destination, union inet_address *source);

/*
 * Chooses an endpoint's address: `name` if that is not NULL, else the entry's source, else the
 * address of the entry's domain. `place` is what to bind, and may be a wildcard. `host` is the same
 * but never a wildcard, for the endpoint's name. Logs a failure.
 */
int inet_place(struct fi_provider *provider, const struct fi_info *info, const void *name,
	       union inet_address *place, union inet_address *host);

/*
 * A bound SOCK_DGRAM socket or a listening SOCK_STREAM one. Port 0 stands for any free port in the
 * provider's range, and is replaced. Returns the descriptor, or a negative error after a warning.
 */
int inet_bind(struct fi_provider *provider, int type, union inet_address *address);

#endif
