/* Finds and ranks the host's addresses. Nothing is cached, so nothing goes stale. */
#include "inet/interface.h"

#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "inet/socket.h"

/* IFF_LOWER_UP, which libc does not name. IFF_RUNNING can follow it by a second. */
#define HAS_CARRIER 0x10000

/* What container runtimes and hypervisors call the networks that they keep inside one host. */
static const char *const bridge_prefixes[] = {
	"br-", "cali", "cilium", "cni",	    "docker", "flannel", "kube-",
	"lxc", "lxd",  "podman", "vboxnet", "veth",   "virbr",	 "vmnet",
};

/* The columns of one of the kernel's routing tables. A default route has a mask of zero. */
struct route_table {
	const char *path;
	int name;
	int mask;
	int metric;
	int metric_base;
};

static const struct route_table route_tables[] = {
	{ "/proc/thread-self/net/route", .name = 0, .mask = 7, .metric = 6, .metric_base = 10 },
	{ "/proc/thread-self/net/ipv6_route", .name = 9, .mask = 1, .metric = 5,
	  .metric_base = 16 },
};

static void read_default_route(const struct route_table *table, char name[IF_NAMESIZE])
{
	FILE *file = fopen(table->path, "re");
	unsigned long best = ULONG_MAX;
	char line[256];

	if (!file)
		return;
	while (fgets(line, sizeof(line), file)) {
		char *columns[10], *rest = line;
		unsigned long metric;
		size_t count = 0;

		while (count < ARRAY_SIZE(columns) &&
		       (columns[count] = strtok_r(rest, " \t\n", &rest)))
			count++;
		/* Routes that refuse traffic are listed under loopback, or under no interface. */
		if (count < ARRAY_SIZE(columns) ||
		    columns[table->mask][strspn(columns[table->mask], "0")] ||
		    strcmp(columns[table->name], "lo") == 0 || *columns[table->name] == '*')
			continue;
		metric = strtoul(columns[table->metric], NULL, table->metric_base);
		if (metric < best) {
			best = metric;
			snprintf(name, IF_NAMESIZE, "%s", columns[table->name]);
		}
	}
	fclose(file);
}

static enum inet_rank rank(const struct inet_interface *interface, unsigned int flags,
			   const char *default_route)
{
	if (inet_is_link_local(&interface->address))
		return INET_LINK_LOCAL;
	if (flags & IFF_LOOPBACK)
		return INET_LOOPBACK;
	if (strcmp(interface->name, default_route) == 0)
		return INET_DEFAULT_ROUTE;
	for (size_t i = 0; i < ARRAY_SIZE(bridge_prefixes); i++) {
		if (strncmp(interface->name, bridge_prefixes[i], strlen(bridge_prefixes[i])) == 0)
			return INET_BRIDGE;
	}
	return INET_ORDINARY;
}

static unsigned int prefix_length(const union inet_address *address, const struct sockaddr *netmask)
{
	union inet_address mask;
	unsigned int length = 0;

	if (inet_import(&mask, netmask, inet_size(address)))
		return inet_is_v6(address) ? 128 : 32;
	if (!inet_is_v6(&mask))
		return (unsigned int)__builtin_popcount(mask.v4.sin_addr.s_addr);
	for (size_t i = 0; i < sizeof(mask.v6.sin6_addr); i++)
		length += (unsigned int)__builtin_popcount(mask.v6.sin6_addr.s6_addr[i]);
	return length;
}

static int compare_sizes(size_t a, size_t b)
{
	return (a > b) - (a < b);
}

static int compare_interfaces(const void *first, const void *second)
{
	const struct inet_interface *a = first, *b = second;

	if (a->preference != b->preference)
		return compare_sizes(a->preference, b->preference);
	if (a->rank != b->rank)
		return compare_sizes(a->rank, b->rank);
	if (inet_is_v6(&a->address) != inet_is_v6(&b->address))
		return inet_is_v6(&a->address) ? 1 : -1;
	return compare_sizes(a->position, b->position);
}

void inet_sort_interfaces(struct inet_interfaces *list)
{
	qsort(list->items, list->count, sizeof(*list->items), compare_interfaces);
}

int inet_list_interfaces(struct fi_provider *provider, struct inet_interfaces *list)
{
	char default_route[IF_NAMESIZE] = "";
	struct ifaddrs *all;
	size_t count = 1;

	*list = (struct inet_interfaces){ 0 };
	if (getifaddrs(&all)) {
		int error = errno;

		return refuse(provider, FI_LOG_CORE, -error,
			      "cannot list the network interfaces: %s\n", fi_strerror(error));
	}
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		count++;
	list->items = calloc(count, sizeof(*list->items));
	if (!list->items) {
		freeifaddrs(all);
		return -FI_ENOMEM;
	}
	for (size_t i = 0; i < ARRAY_SIZE(route_tables) && !*default_route; i++)
		read_default_route(&route_tables[i], default_route);
	for (struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		struct inet_interface *item = &list->items[list->count];

		if (!(entry->ifa_flags & (IFF_RUNNING | HAS_CARRIER)) ||
		    inet_import(&item->address, entry->ifa_addr, sizeof(item->address)))
			continue;
		/* An IPv6 address is listed even before it has passed the check for duplicates. */
		if (inet_is_v6(&item->address) && !inet_can_bind(item->address))
			continue;
		snprintf(item->name, sizeof(item->name), "%s", entry->ifa_name);
		item->prefix = prefix_length(&item->address, entry->ifa_netmask);
		item->rank = rank(item, entry->ifa_flags, default_route);
		item->position = list->count++;
	}
	freeifaddrs(all);
	inet_sort_interfaces(list);
	return 0;
}

const struct inet_interface *inet_find_interface(const struct inet_interfaces *list,
						 const union inet_address *address)
{
	for (size_t i = 0; i < list->count; i++) {
		const union inet_address *own = &list->items[i].address;

		if (inet_same_host(own, address) ||
		    (inet_is_loopback(own) && inet_in_subnet(address, own, list->items[i].prefix)))
			return &list->items[i];
	}
	return NULL;
}

struct inet_text inet_subnet_text(const struct inet_interface *interface)
{
	union inet_address subnet = interface->address;
	struct inet_text result;

	/* Programs and scripts know the loopback fabric as 127.0.0.1/32. */
	if (inet_is_loopback(&subnet) && !inet_is_v6(&subnet))
		return (struct inet_text){ "127.0.0.1/32" };
	inet_mask(&subnet, interface->prefix);
	snprintf(result.text, sizeof(result.text), "%.45s/%u", inet_host_text(&subnet).text,
		 interface->prefix);
	return result;
}

struct inet_listing inet_listing(const struct inet_interfaces *list)
{
	struct inet_listing listing = { "none" };
	size_t length = 0;

	for (size_t i = 0; i < list->count && length < sizeof(listing.text); i++) {
		const struct inet_interface *item = &list->items[i];

		length += (size_t)snprintf(listing.text + length, sizeof(listing.text) - length,
					   "%s%s %s/%u", i ? ", " : "", item->name,
					   inet_host_text(&item->address).text, item->prefix);
	}
	if (length >= sizeof(listing.text))
		memcpy(listing.text + sizeof(listing.text) - sizeof("..."), "...", sizeof("..."));
	return listing;
}
