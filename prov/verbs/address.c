/* Datagram addresses. Every other format is inet's. */
#include "verbs/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "fi_addr_ib_ud://"

/* An IPv4 address is the end of a GID that begins so. */
static const uint8_t v4_prefix[12] = { [10] = 0xff, [11] = 0xff };

struct verbs_ud_address verbs_ud_at_port(const struct verbs_port *port, uint16_t service)
{
	struct verbs_ud_address result = { .lid = port->attributes.lid,
					   .partition = port->partition,
					   .service = service };

	memcpy(result.gid, &port->gid, sizeof(result.gid));
	return result;
}

struct verbs_ud_address verbs_ud_from_inet(const union inet_address *address)
{
	struct verbs_ud_address result = { .service = inet_port(address) };

	if (inet_is_v6(address)) {
		memcpy(result.gid, &address->v6.sin6_addr, sizeof(result.gid));
	} else {
		memcpy(result.gid, v4_prefix, sizeof(v4_prefix));
		memcpy(result.gid + sizeof(v4_prefix), &address->v4.sin_addr,
		       sizeof(struct in_addr));
	}
	return result;
}

union inet_address verbs_ud_to_inet(const struct verbs_ud_address *address)
{
	union inet_address result;

	memset(&result, 0, sizeof(result));
	if (memcmp(address->gid, v4_prefix, sizeof(v4_prefix)) != 0) {
		result.v6.sin6_family = AF_INET6;
		memcpy(&result.v6.sin6_addr, address->gid, sizeof(address->gid));
	} else {
		result.v4.sin_family = AF_INET;
		memcpy(&result.v4.sin_addr, address->gid + sizeof(v4_prefix),
		       sizeof(struct in_addr));
	}
	inet_set_port(&result, address->service);
	return result;
}

bool verbs_ud_names_port(const struct verbs_ud_address *address, const struct verbs_port *port)
{
	union inet_address host = verbs_ud_to_inet(address);

	return inet_same_host(&host, &port->interface.address) ||
	       (!memcmp(address->gid, &port->gid, sizeof(address->gid)) &&
		(!address->partition || address->partition == port->partition));
}

static size_t size_of(uint32_t format)
{
	return format == FI_ADDR_IB_UD ? sizeof(struct verbs_ud_address)
				       : inet_addresses.size(format);
}

static int canonical(uint32_t format, const void *address, void *result)
{
	static const struct verbs_ud_address nowhere;
	struct verbs_ud_address copy = nowhere;

	if (format != FI_ADDR_IB_UD)
		return inet_addresses.canonical(format, address, result);
	memcpy(&copy, address, offsetof(struct verbs_ud_address, padding));
	if (!copy.lid && !memcmp(copy.gid, nowhere.gid, sizeof(copy.gid)))
		return -FI_EINVAL;
	memcpy(result, &copy, sizeof(copy));
	return sizeof(copy);
}

/* Reads what print() writes after the scheme. */
static bool parse(const char *text, struct verbs_ud_address *address)
{
	static const char separators[] = "///";
	static const unsigned long limits[] = { 0xffffff, UINT16_MAX, UINT16_MAX, UINT8_MAX };
	const char *at = strrchr(text, ':');
	unsigned long numbers[ARRAY_SIZE(limits)];
	char gid[INET6_ADDRSTRLEN];

	if (!at || (size_t)(at - text) >= sizeof(gid))
		return false;
	snprintf(gid, sizeof(gid), "%.*s", (int)(at - text), text);
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
		char *end;

		numbers[i] = strtoul(at + 1, &end, 16);
		if (end == at + 1 || *end != separators[i] || numbers[i] > limits[i])
			return false;
		at = end;
	}
	*address = (struct verbs_ud_address){ .queue_pair = (uint32_t)numbers[0],
					      .lid = (uint16_t)numbers[1],
					      .partition = (uint16_t)numbers[2],
					      .level = (uint8_t)numbers[3] };
	return inet_pton(AF_INET6, gid, address->gid) == 1;
}

static int resolve(uint32_t format, const char *node, const char *service, void *result)
{
	struct verbs_ud_address address;
	union inet_address host;
	int error;

	if (format != FI_ADDR_IB_UD)
		return inet_addresses.resolve(format, node, service, result);
	if (node && !strncmp(node, SCHEME, strlen(SCHEME)))
		return parse(node + strlen(SCHEME), &address) ? canonical(format, &address, result)
							      : -FI_EINVAL;
	error = inet_resolve(AF_UNSPEC, node, service, 0, &host);
	if (error)
		return error;
	address = verbs_ud_from_inet(&host);
	return canonical(format, &address, result);
}

static int print(uint32_t format, const void *address, char *text, size_t size)
{
	struct verbs_ud_address copy;
	char gid[INET6_ADDRSTRLEN];

	if (format != FI_ADDR_IB_UD)
		return inet_addresses.print(format, address, text, size);
	memcpy(&copy, address, sizeof(copy));
	return snprintf(text, size, SCHEME "%s:%x/%x/%x/%x",
			inet_ntop(AF_INET6, copy.gid, gid, sizeof(gid)), copy.queue_pair, copy.lid,
			copy.partition, copy.level);
}

const struct address_ops verbs_addresses = {
	.size = size_of, .canonical = canonical, .resolve = resolve, .print = print
};
