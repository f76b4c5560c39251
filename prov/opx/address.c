/* Checks, parses and prints addresses. As text, one is fi_addr_opx://LID:CONTEXT. */
#include "opx/address.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#define SCHEME "fi_addr_opx://"
#define LAST_UNICAST_LID 0xbfff

static size_t address_size(uint32_t format)
{
	return sizeof(struct opx_address);
}

static int make_address(unsigned long lid, unsigned long context, void *result)
{
	struct opx_address address = opx_address(lid, context);

	if (!lid || lid > LAST_UNICAST_LID || context > UINT8_MAX)
		return -FI_EINVAL;
	memcpy(result, &address, sizeof(address));
	return sizeof(address);
}

static int address_canonical(uint32_t format, const void *bytes, void *result)
{
	struct opx_address address;

	memcpy(&address, bytes, sizeof(address));
	if (le32toh(address.magic) != OPX_ADDRESS_MAGIC)
		return -FI_EINVAL;
	return make_address(opx_address_lid(&address), opx_address_context(&address), result);
}

/* Host names and IP addresses say nothing about LIDs, so the node is an address as text. */
static int address_resolve(uint32_t format, const char *node, const char *service, void *result)
{
	unsigned long lid, context;
	char *end;

	if (service || !node || strncmp(node, SCHEME, strlen(SCHEME)) != 0)
		return -FI_EINVAL;
	lid = strtoul(node + strlen(SCHEME), &end, 10);
	if (end[0] != ':' || !isdigit((unsigned char)end[1]))
		return -FI_EINVAL;
	context = strtoul(end + 1, &end, 10);
	return *end ? -FI_EINVAL : make_address(lid, context, result);
}

static int address_print(uint32_t format, const void *bytes, char *text, size_t size)
{
	struct opx_address address;

	memcpy(&address, bytes, sizeof(address));
	return snprintf(text, size, SCHEME "%u:%u", opx_address_lid(&address),
			opx_address_context(&address));
}

const struct address_ops opx_address_ops = {
	.size = address_size,
	.canonical = address_canonical,
	.resolve = address_resolve,
	.print = address_print,
};
