/* Turns a query and the host's interfaces into offers. It sends nothing on the network. */
#include "inet/discovery.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "inet/socket.h"
#include "link/settings.h"
#include "object/info.h"

/* The addresses that a query names. One that it does not name has the family AF_UNSPEC. */
struct inet_ends {
	union inet_address source;
	union inet_address destination;
};

void inet_define_parameters(struct fi_provider *provider)
{
	fi_param_define(provider, "iface", FI_PARAM_STRING,
			"Interfaces to use, best first: names, globs, addresses and subnets, "
			"separated by commas. '!' before one excludes it, and a leading '^' "
			"excludes them all (default: every interface, the default route's first)");
	fi_param_define(
		provider, "port_low_range", FI_PARAM_INT,
		"Lowest port for an endpoint that names none (default: the kernel chooses)");
	fi_param_define(provider, "port_high_range", FI_PARAM_INT,
			"Highest port for an endpoint that names none (default: the kernel "
			"chooses)");
}

static bool given(const union inet_address *address)
{
	return address->any.sa_family != AF_UNSPEC;
}

/* Takes one of the hints' addresses, which settles the family of the other end too. */
static int hinted_end(struct fi_provider *provider, const char *field, const void *address,
		      size_t size, int *family, union inet_address *result)
{
	if (!address)
		return 0;
	if (inet_import(result, address, size) || (*family && *family != result->any.sa_family))
		return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: the hints' %s, of %zu bytes, is not an %s address\n",
			      field, size,
			      *family == AF_UNSPEC ? "IP"
			      : *family == AF_INET ? "IPv4"
						   : "IPv6");
	*family = result->any.sa_family;
	return 0;
}

static int read_ends(struct fi_provider *provider, const struct inet_query *query,
		     struct inet_ends *ends)
{
	const struct fi_info *hints = query->hints;
	bool named = query->node || query->service;
	bool names_source = named && (query->flags & FI_SOURCE);
	int family = hints ? inet_family(hints->addr_format) : AF_UNSPEC;
	int error = 0;

	memset(ends, 0, sizeof(*ends));
	/* hints_select() refuses a format that is not ours, and logs why. */
	if (family < 0)
		return 0;
	if (hints && !names_source)
		error = hinted_end(provider, "src_addr", hints->src_addr, hints->src_addrlen,
				   &family, &ends->source);
	if (hints && !error && (!named || names_source))
		error = hinted_end(provider, "dest_addr", hints->dest_addr, hints->dest_addrlen,
				   &family, &ends->destination);
	if (error || !named)
		return error;
	error = inet_resolve(family, query->node, query->service, query->flags,
			     names_source ? &ends->source : &ends->destination);
	if (error)
		return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: node \"%.200s\" with service \"%.40s\" %s\n",
			      query->node ? query->node : "", query->service ? query->service : "",
			      error == -FI_EINVAL ? "is malformed, or its port is above 65535"
			      : family == AF_INET ? "has no IPv4 address"
			      : family		  ? "has no IPv6 address"
						  : "has no IP address");
	return 0;
}

static void keep_only(struct inet_interfaces *list, const struct inet_interface *interface)
{
	memmove(list->items, interface, sizeof(*interface));
	list->count = 1;
}

static int keep_source(struct fi_provider *provider, const union inet_address *source,
		       struct inet_interfaces *list)
{
	const struct inet_interface *interface = inet_find_interface(list, source);
	union inet_address address = *source;

	if (!interface)
		return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: the source %s is not an address of this host, which has "
			      "%s\n",
			      inet_host_text(source).text, inet_listing(list).text);
	if (inet_is_v6(&address) && !address.v6.sin6_scope_id)
		address.v6.sin6_scope_id = interface->address.v6.sin6_scope_id;
	keep_only(list, interface);
	list->items->address = address;
	return 0;
}

static int keep_family(struct fi_provider *provider, int family, struct inet_interfaces *list)
{
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++) {
		if (list->items[i].address.any.sa_family == family)
			list->items[kept++] = list->items[i];
	}
	if (!kept)
		return refuse(provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: an IPv%d address is needed, and the choice is %s\n",
			      family == AF_INET ? 4 : 6, inet_listing(list).text);
	list->count = kept;
	return 0;
}

static bool names_interface(const struct fi_info *hints)
{
	return hints && ((hints->domain_attr && hints->domain_attr->name) ||
			 (hints->fabric_attr && hints->fabric_attr->name));
}

/* Open MPI spreads a host's ranks over all the entries, so each must reach other hosts. */
static void keep_reachable(struct inet_interfaces *list)
{
	size_t count = 0;

	while (count < list->count && list->items[count].rank < INET_LOOPBACK)
		count++;
	if (count)
		list->count = count;
}

/* Leaves in the list the addresses to offer, as sources. */
static int choose_sources(struct fi_provider *provider, const struct inet_ends *ends,
			  const struct fi_info *hints, struct inet_interfaces *list)
{
	const union inet_address *source = &ends->source, *destination = &ends->destination;
	const char *filter = setting_string(provider, "iface");
	int family = given(source) ? source->any.sa_family : destination->any.sa_family;
	const struct inet_interface *routed = NULL;
	union inet_address route;
	int error;

	if (given(source) && !inet_is_wildcard(source))
		return keep_source(provider, source, list);
	error = inet_filter_interfaces(provider, filter, list);
	if (!error && family)
		error = keep_family(provider, family, list);
	if (error)
		return error;
	/* Without a route the entries still open, and the route may be there by the first send. */
	if (given(destination) && !names_interface(hints) && inet_route(destination, &route))
		routed = inet_find_interface(list, &route);
	if (routed)
		keep_only(list, routed);
	else if (hints && (hints->caps & FI_REMOTE_COMM) && !filter && !names_interface(hints))
		keep_reachable(list);
	for (size_t i = 0; given(source) && i < list->count; i++)
		inet_set_port(&list->items[i].address, inet_port(source));
	return 0;
}

static int copy_address(void **copy, size_t *size, const union inet_address *address)
{
	*copy = malloc(inet_size(address));
	if (!*copy)
		return -FI_ENOMEM;
	*size = inet_size(address);
	memcpy(*copy, address, *size);
	return 0;
}

static int place_offer(struct fi_info *offer, const struct inet_interface *interface,
		       const union inet_address *source, const union inet_address *destination)
{
	offer->caps |= FI_LOCAL_COMM | FI_REMOTE_COMM;
	offer->addr_format = inet_format(source);
	if (info_copy_text(&offer->fabric_attr->name, inet_subnet_text(interface).text) ||
	    info_copy_text(&offer->domain_attr->name, interface->name) ||
	    copy_address(&offer->src_addr, &offer->src_addrlen, source) ||
	    (given(destination) &&
	     copy_address(&offer->dest_addr, &offer->dest_addrlen, destination)))
		return -FI_ENOMEM;
	return 0;
}

int inet_discover_among(struct fi_provider *provider, const struct inet_query *query,
			struct inet_interfaces *list, const struct fi_info *templates,
			struct fi_info **offers)
{
	struct fi_info **tail = offers;
	struct inet_ends ends;
	bool wildcard;
	int error = read_ends(provider, query, &ends);

	*offers = NULL;
	if (!error)
		error = choose_sources(provider, &ends, query->hints, list);
	wildcard = given(&ends.source) && inet_is_wildcard(&ends.source) &&
		   !setting_string(provider, "iface");
	for (const struct fi_info *model = templates; model && !error; model = model->next) {
		for (size_t i = 0; i < list->count && !error; i++) {
			const struct inet_interface *interface = &list->items[i];

			*tail = info_copy(model);
			if (!*tail) {
				error = -FI_ENOMEM;
				break;
			}
			error = place_offer(*tail, interface,
					    wildcard ? &ends.source : &interface->address,
					    &ends.destination);
			tail = &(*tail)->next;
		}
	}
	if (error) {
		info_free(*offers);
		*offers = NULL;
	}
	return error;
}

int inet_discover(struct fi_provider *provider, const struct inet_query *query,
		  const struct fi_info *templates, struct fi_info **offers)
{
	struct inet_interfaces list;
	int error = inet_list_interfaces(provider, &list);

	*offers = NULL;
	if (!error)
		error = inet_discover_among(provider, query, &list, templates, offers);
	free(list.items);
	return error;
}
