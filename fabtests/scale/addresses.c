/* An address vector of a whole machine, of which an endpoint uses one entry. */
#include <netinet/in.h>
#include <stdio.h>

#include "../faults/system.h"

#define ADDRESSES 1000000
#define BATCH 16

/* One like `model` that nobody holds. Nothing is ever sent to these. */
static struct name invent(const struct node *node, const struct name *model, uint32_t number)
{
	struct name name = *model;

	if (node->info->addr_format == FI_ADDR_STR)
		snprintf(name.bytes + name.len - 9, 9, "_%07x", number);
	else if (node->info->addr_format == FI_SOCKADDR_IN)
		((struct sockaddr_in *)name.bytes)->sin_addr.s_addr = htonl(0x7f100000 + number);
	else
		((struct sockaddr_in6 *)name.bytes)->sin6_addr.s6_addr32[2] = number + 1;
	return name;
}

/* FI_SOURCE needs the way back from an address to its entry, so that is counted too. */
static void hold_a_million(const char *host)
{
	struct node *node = NODE(.caps = FI_SOURCE, .node = host), *other = NODE(.node = host);
	size_t before = status_bytes("VmRSS:"), each;
	struct operation *receive;
	struct name names[BATCH];
	fi_addr_t last;

	for (uint32_t first = 0; first < ADDRESSES; first += BATCH) {
		for (uint32_t i = 0; i < BATCH; i++)
			names[i] = invent(node, &other->name, first + i);
		EQUAL(insert_names(node, names, BATCH, NULL, 0, NULL), BATCH);
	}
	last = insert(node, &other->name);
	EQUAL(last, ADDRESSES);
	EXCHANGE(node, other, .len = 8, .peer = last);
	receive = RECV(node, .len = 8);
	DELIVERED(SEND(other, .len = 8, .peer = insert(other, &node->name)), receive);
	EQUAL(receive->source, last);
	each = (status_bytes("VmRSS:") - before + ADDRESSES - 1) / ADDRESSES;

	for (uint32_t number = 0; number < ADDRESSES; number += 997) {
		struct name wanted = invent(node, &other->name, number);
		struct name found = { .len = sizeof(found.bytes) };

		OK(fi_av_lookup(node->av, number, found.bytes, &found.len));
		CHECK(found.len == wanted.len && !memcmp(found.bytes, wanted.bytes, found.len));
	}
	if (config.verbose)
		printf("%zu bytes for each address of %zu bytes\n", each, other->name.len);
	trying("%zu bytes each", each);
	CHECK(sanitized() || each <= 64);
}

TEST(a_million_addresses, RDM)
{
	hold_a_million(NULL);
}

TEST(a_million_ipv6_addresses, RDM)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 }), *info;

	if (!runs_over_ip() || fi_getinfo(API_VERSION, "::1", NULL, FI_SOURCE, hints, &info))
		skip("the provider or the host has no IPv6");
	fi_freeinfo(info);
	fi_freeinfo(hints);
	hold_a_million("::1");
}
