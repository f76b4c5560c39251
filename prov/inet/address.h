/*
 * IPv4 and IPv6 addresses, for every provider that is addressed by them.
 *
 * An address is canonical when its padding and flow label are zero, and its scope too unless it is
 * link-local. Every function here produces canonical addresses, so they compare as bytes.
 */
#ifndef WEFT_INET_ADDRESS_H
#define WEFT_INET_ADDRESS_H

#include <netinet/in.h>

#include "link/transport_class.h"

union inet_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* For FI_SOCKADDR, FI_SOCKADDR_IP, FI_SOCKADDR_IN and FI_SOCKADDR_IN6. */
extern const struct address_ops inet_addresses;
extern const struct host_ops inet_hosts;

/* AF_INET, AF_INET6, AF_UNSPEC for a format that allows both, or -1 for any other format. */
int inet_family(uint32_t format);

static inline bool inet_is_v6(const union inet_address *address)
{
	return address->any.sa_family == AF_INET6;
}

static inline uint32_t inet_format(const union inet_address *address)
{
	return inet_is_v6(address) ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

static inline socklen_t inet_size(const union inet_address *address)
{
	return inet_is_v6(address) ? sizeof(address->v6) : sizeof(address->v4);
}

/* In host order. Both families keep the port in the same place. */
static inline uint16_t inet_port(const union inet_address *address)
{
	return ntohs(address->v4.sin_port);
}

static inline void inet_set_port(union inet_address *address, uint16_t port)
{
	address->v4.sin_port = htons(port);
}

/* Reads a socket address of at most `size` bytes, aligned or not. Returns 0 or -FI_EINVAL. */
int inet_import(union inet_address *result, const void *address, size_t size);

bool inet_is_wildcard(const union inet_address *address);
bool inet_is_loopback(const union inet_address *address);
bool inet_is_link_local(const union inet_address *address);

/* These ignore ports and scopes. */
bool inet_same_host(const union inet_address *a, const union inet_address *b);
bool inet_in_subnet(const union inet_address *address, const union inet_address *subnet,
		    unsigned int prefix);

/* Clears all but the first `prefix` bits of the host. */
void inet_mask(union inet_address *address, unsigned int prefix);

/* A numeric host of either family, without brackets or scope. */
bool inet_parse_host(const char *text, union inet_address *result);

/*
 * The address of a node and a service, either of which may be NULL. The node is a host name, a
 * numeric address, or an address in the FI_ADDR_STR notation, which brings its own port. Where
 * both families would do, IPv4 wins. Of the flags, FI_NUMERICHOST forbids asking a name server,
 * and FI_SOURCE makes a missing node the wildcard instead of loopback.
 *
 * Returns 0, -FI_EINVAL for malformed text, or -FI_ENODATA if there is no such address.
 */
int inet_resolve(int family, const char *node, const char *service, uint64_t flags,
		 union inet_address *result);

/* Text by value, for log lines: `inet_text(&address).text`. */
struct inet_text {
	char text[64];
};

struct inet_text inet_text(const union inet_address *address);	    /* "[::1]:5000" */
struct inet_text inet_host_text(const union inet_address *address); /* "::1" */

#endif
