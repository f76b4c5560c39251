/* The host's usable IP addresses, best first, and the filter with which a user chooses. */
#ifndef WEFT_INET_INTERFACE_H
#define WEFT_INET_INTERFACE_H

#include <net/if.h>

#include "inet/address.h"

/* Best first. Bridges rank below loopback: other hosts often have the same address on theirs. */
enum inet_rank {
	INET_DEFAULT_ROUTE,
	INET_ORDINARY,
	INET_LOOPBACK,
	INET_BRIDGE,
	INET_LINK_LOCAL,
};

/* One address of one interface. */
struct inet_interface {
	char name[IF_NAMESIZE];
	union inet_address address; /* with port 0 */
	unsigned int prefix;
	enum inet_rank rank;
	size_t preference; /* the position of the filter's term that chose it */
	size_t position;   /* in the kernel's list */
};

struct inet_interfaces {
	struct inet_interface *items; /* from malloc() */
	size_t count;
};

/* Every address that can be bound now, by rank, and IPv4 first within one. Logs a failure. */
int inet_list_interfaces(struct fi_provider *provider, struct inet_interfaces *list);
void inet_sort_interfaces(struct inet_interfaces *list);

/*
 * Keeps what the filter chooses, in the order of its terms. NULL keeps everything.
 *
 * Terms are separated by commas, semicolons or spaces. Each is an interface's name, an address,
 * a glob on either, or a subnet. "!" or "^" before a term excludes what it matches, and "^" before
 * the first makes the whole list exclusions.
 *
 * When nothing is left, it returns -FI_ENODATA after one warning that begins "no match: " and
 * gives the filter as the provider's "iface" parameter.
 */
int inet_filter_interfaces(struct fi_provider *provider, const char *filter,
			   struct inet_interfaces *list);

/* The interface that has this address, or NULL. Loopback has all of its subnet. */
const struct inet_interface *inet_find_interface(const struct inet_interfaces *list,
						 const union inet_address *address);

/* "10.0.0.0/24": the name of the interface's fabric. */
struct inet_text inet_subnet_text(const struct inet_interface *interface);

/* "eth0 10.0.0.5/24, lo 127.0.0.1/8", for log lines. A very long list ends in "...". */
struct inet_listing {
	char text[640];
};

struct inet_listing inet_listing(const struct inet_interfaces *list);

#endif
