/*
 * A packet as the adapter sees it: a control word (PBC) that never leaves the host, a 9B header of
 * three parts (LRH, BTH, KDETH), and a payload of whole 4-byte words.
 *
 * Every packet is an eager one, which leaves the sequence number field to software. We keep there
 * what the hardware's header lacks. The opcode doubles as the version of this format.
 */
#ifndef WEFT_OPX_PACKET_H
#define WEFT_OPX_PACKET_H

#include <endian.h>

#include "reliable/port.h"

/* The unit of PIO credits and of offsets in eager buffers */
#define BLOCK_SIZE 64

/* User contexts may send 0xc0 and up. */
#define PACKET_OPCODE 0xf7

/* In 4-byte words: a packet's length counts its header and the CRC that the adapter appends. */
#define PACKET_OVERHEAD_WORDS 15

#define PBC_LANE_SHIFT 12
#define PBC_RETURN_CREDITS (UINT64_C(1) << 25)
#define PBC_CLASS_BIT_4 (UINT64_C(1) << 30)

#define LRH_NEXT_IS_BTH 2
#define KDETH_VERSION_1 (UINT32_C(1) << 30)

/* Our use of the sequence number field */
#define ORIGIN_CONTEXT_MASK 0xff
#define ORIGIN_PADDING_SHIFT 8 /* two bits: bytes added to the payload */
#define ORIGIN_PADDING_MASK 3
#define ORIGIN_REFUSAL (UINT32_C(1) << 10) /* the header is returned to a sender of another job */

struct opx_header {
	/* LRH, big-endian */
	uint16_t route; /* service class, service level, next header */
	uint16_t destination_lid;
	uint16_t words;
	uint16_t source_lid;

	/* BTH, big-endian */
	uint8_t opcode;
	uint8_t flags;
	uint16_t pkey;
	uint8_t congestion;
	uint8_t queue_prefix;
	uint8_t flow;
	uint8_t destination_context;
	uint32_t origin;

	/* KDETH, little-endian */
	uint32_t placement;
	uint16_t job_key; /* the kernel's, one for each user */
	uint16_t checksum;
	uint8_t reliable[PACKET_HEADER_SIZE];
	uint32_t job; /* ours */
};

/* The first block of a packet that is being sent */
struct opx_head {
	uint64_t control;
	struct opx_header header;
};

static_assert(sizeof(struct opx_head) == BLOCK_SIZE, "the adapter's layout");

static inline size_t packet_padding(size_t length)
{
	return -length % 4;
}

static inline unsigned int packet_blocks(size_t length)
{
	return 1 + (length + BLOCK_SIZE - 1) / BLOCK_SIZE;
}

#endif
