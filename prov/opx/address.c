/*
 * Checks, parses and prints addresses. As text, one has the six hexadecimal fields that programs
 * expect of opx: fi_addr_opx://LID.CONTEXT.00.57.4f.02. People may write fi_addr_opx://LID:CONTEXT,
 * in decimal.
 */
#include "opx/address.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#define SCHEME "fi_addr_opx://"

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
	struct opx_address address, ours = opx_address(0, 0);

	memcpy(&address, bytes, sizeof(address));
	if (memcmp(address.magic, ours.magic, sizeof(ours.magic)) != 0)
		return -FI_EINVAL;
	return make_address(opx_address_lid(&address), opx_address_context(&address), result);
}

static int address_print(uint32_t format, const void *bytes, char *text, size_t size)
{
	struct opx_address address;

	memcpy(&address, bytes, sizeof(address));
	return snprintf(text, size, SCHEME "%04x.%04x.%02x.%02x.%02x.%02x",
			opx_address_lid(&address), opx_address_context(&address), address.zero,
			address.magic[0], address.magic[1], address.magic[2]);
}

/* The other four fields are constant, so printing the address again checks them. */
static int parse_fields(const char *text, void *result)
{
	char printed[ADDRESS_MAX], *end;
	unsigned long lid = strtoul(text + strlen(SCHEME), &end, 16);
	int size = *end == '.' ? make_address(lid, strtoul(end + 1, NULL, 16), result) : -FI_EINVAL;

	if (size < 0)
		return size;
	address_print(FI_ADDR_OPX, result, printed, sizeof(printed));
	return strcasecmp(text, printed) == 0 ? size : -FI_EINVAL;
}

/* Host names and IP addresses say nothing about LIDs, so the node is an address as text. */
static int address_resolve(uint32_t format, const char *node, const char *service, void *result)
{
	unsigned long lid, context;
	char *end;

	if (service || !node || strncmp(node, SCHEME, strlen(SCHEME)) != 0)
		return -FI_EINVAL;
	if (strchr(node, '.'))
		return parse_fields(node, result);
	lid = strtoul(node + strlen(SCHEME), &end, 10);
	if (end[0] != ':' || !isdigit((unsigned char)end[1]))
		return -FI_EINVAL;
	context = strtoul(end + 1, &end, 10);
	return *end ? -FI_EINVAL : make_address(lid, context, result);
}

const struct address_ops opx_address_ops = {
	.size = address_size,
	.canonical = address_canonical,
	.resolve = address_resolve,
	.print = address_print,
};
