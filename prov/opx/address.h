/* An endpoint's address: its port's LID and its receive context. */
#ifndef WEFT_OPX_ADDRESS_H
#define WEFT_OPX_ADDRESS_H

#include <endian.h>

#include "link/transport_class.h"

#define OPX_ADDRESS_VERSION 2
#define LAST_UNICAST_LID 0xbfff

/*
 * Context 0 is the driver's own, so in a source address it stands for any. Mercury builds these
 * bytes from an address's text by itself, and this is where it puts the text's first two fields.
 */
struct opx_address {
	uint8_t magic[3]; /* "WO" and the version, to keep out other libraries' addresses */
	uint16_t context;
	uint16_t lid;
	uint8_t zero;
} __attribute__((packed));

static_assert(sizeof(struct opx_address) == 8, "little-endian, and part of the wire format");

static inline struct opx_address opx_address(uint16_t lid, uint8_t context)
{
	return (struct opx_address){
		{ 'W', 'O', OPX_ADDRESS_VERSION }, htole16(context), htole16(lid), 0
	};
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
