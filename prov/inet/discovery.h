/* The addressing half of fi_getinfo(), for providers that run over IP interfaces. */
#ifndef WEFT_INET_DISCOVERY_H
#define WEFT_INET_DISCOVERY_H

#include "inet/interface.h"

/* The arguments of fi_getinfo(). */
struct inet_query {
	const char *node;
	const char *service;
	uint64_t flags;
	const struct fi_info *hints;
};

/* Defines "iface", "port_low_range" and "port_high_range". Call it from the entry point. */
void inet_define_parameters(struct fi_provider *provider);

/*
 * Makes the offers for hints_select(): for each of a list of templates in turn, one copy for each
 * address that suits the query. A copy has its addresses and their format, the subnet as its
 * fabric's name, the interface as its domain's, and both FI_LOCAL_COMM and FI_REMOTE_COMM, on
 * loopback too, so that a host with no network still runs programs that ask for it.
 *
 * - A source in the query is taken as it is, whatever "iface" says.
 * - A source that is only a port stays a wildcard, unless "iface" is set.
 * - With a destination alone, the source is the one that routes there, if "iface" allows it.
 * - Hints that ask for FI_REMOTE_COMM and choose no interface get loopback, bridges and link-local
 *   addresses only if there is nothing else.
 *
 * Returns 0, -FI_ENOMEM, or another error after one warning. The templates stay the caller's.
 */
int inet_discover(struct fi_provider *provider, const struct inet_query *query,
		  const struct fi_info *templates, struct fi_info **offers);

/* The same among a sorted list of the caller's, which it may shorten and change. */
int inet_discover_among(struct fi_provider *provider, const struct inet_query *query,
			struct inet_interfaces *list, const struct fi_info *templates,
			struct fi_info **offers);

#endif
