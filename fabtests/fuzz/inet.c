/*
 * Fuzzes the address parser and the interface filter. An input is tried as a socket address, as a
 * filter, and as a node followed by an optional line with a service. No name server is asked.
 */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "inet/interface.h"

static void require(bool condition)
{
	if (!condition)
		abort();
}

/* An address that was accepted is canonical, and its text leads back to it. */
static void check_address(const union inet_address *address)
{
	union inet_address again;
	char text[128];

	require(inet_addresses.canonical(FI_SOCKADDR, address, &again) == (int)inet_size(address));
	require(memcmp(&again, address, inet_size(address)) == 0);
	require(inet_addresses.print(FI_SOCKADDR, address, text, sizeof(text)) < (int)sizeof(text));
	require(inet_resolve(AF_UNSPEC, text, NULL, FI_NUMERICHOST, &again) == 0);
	require(inet_same_host(&again, address) && inet_port(&again) == inet_port(address));
}

static void check_filter(const char *filter)
{
	static const char *const hosts[] = { "10.0.0.5", "10.0.1.5", "fd00::5", "127.0.0.1" };
	static struct fi_provider provider = { .name = "fuzz" };
	struct inet_interface items[] = {
		{ .name = "eth0" }, { .name = "eth0:1" }, { .name = "ib0" }, { .name = "lo" }
	};
	struct inet_interfaces list = { items, ARRAY_SIZE(items) };
	unsigned int seen = 0;

	for (size_t i = 0; i < list.count; i++) {
		require(inet_parse_host(hosts[i], &items[i].address));
		items[i].position = i;
	}
	if (inet_filter_interfaces(&provider, filter, &list))
		return;
	require(list.count >= 1 && list.count <= ARRAY_SIZE(items));
	for (size_t i = 0; i < list.count; i++) {
		require(!(seen & 1U << items[i].position));
		require(!i || items[i - 1].preference <= items[i].preference);
		seen |= 1U << items[i].position;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup(size ? (const char *)data : "", size), *service;
	union inet_address address;

	if (!text)
		return 0;
	if (inet_import(&address, data, size) == 0)
		check_address(&address);
	check_filter(text);
	service = strchr(text, '\n');
	if (service)
		*service++ = '\0';
	if (inet_resolve(AF_UNSPEC, text, service, FI_NUMERICHOST, &address) == 0)
		check_address(&address);
	free(text);
	return 0;
}
