/* An endpoint's address: its port's LID and its receive context. */
#ifndef WEFT_OPX_ADDRESS_H
#define WEFT_OPX_ADDRESS_H

#include <endian.h>

#include "object/transport.h"

/* "WO" and the version. It keeps out the addresses of other libraries' opx providers. */
#define OPX_ADDRESS_MAGIC 0x014f57

/* Context 0 is the driver's own, so in a source address it stands for any. */
struct opx_address {
	uint32_t magic;
	uint16_t lid;
	uint16_t context;
};

static_assert(sizeof(struct opx_address) == 8, "little-endian, and part of the wire format");

static inline struct opx_address opx_address(uint16_t lid, uint8_t context)
{
	return (struct opx_address){ htole32(OPX_ADDRESS_MAGIC), htole16(lid), htole16(context) };
}

static inline uint16_t opx_address_lid(const struct opx_address *address)
{
	return le16toh(address->lid);
}

static inline uint16_t opx_address_context(const struct opx_address *address)
{
	return le16toh(address->context);
}

extern const struct address_ops opx_address_ops;

#endif
