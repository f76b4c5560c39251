/*
 * The reliable link's packets. Every number is little-endian.
 *
 * A channel is named by two random numbers, one from each end, so no packet of an earlier channel
 * is taken for one of a later. The opener repeats OPEN until it has ACCEPT, and the acceptor opens
 * the channel when a packet brings its own number back. A sender that cannot read the traffic has
 * 64 bits to guess.
 *
 * The payloads of DATA packets, in sequence, are a stream of frames: three words, then the frame's
 * payload. The three words never straddle two packets.
 */
#ifndef WEFT_RELIABLE_PACKET_H
#define WEFT_RELIABLE_PACKET_H

#include "reliable/port.h"

#define PACKET_MAGIC 0xf7e5
#define PACKET_VERSION 2

/* Sequence and serial numbers start just short of wrapping, so that every channel tests that. */
#define FIRST_NUMBER UINT32_C(0xffffff00)

/* The most packets beyond the first unacknowledged one, and so the bits in an ACK. */
#define WINDOW_MAX 2048

#define FRAME_WORDS_SIZE (3 * sizeof(uint64_t))

enum packet_type {
	PACKET_RESET,  /* the channel has ended or is unknown; the same in every version */
	PACKET_OPEN,   /* carries struct packet_parameters; `acceptor` is 0 */
	PACKET_ACCEPT, /* likewise, with both numbers */
	PACKET_DATA,
	/* `serial` is the newest one seen. Bit i of the payload: packet ack + 1 + i has arrived. */
	PACKET_ACK,
	PACKET_PROBE,	   /* asks for an ACK */
	PACKET_CHALLENGE,  /* to an opener's new address; carries struct packet_challenge, no secret
			    */
	PACKET_RESPONSE,   /* the same nonce, with the secret */
	PACKET_HOST_PROBE, /* to the peer's liveness port, where its host refuses it */
	PACKET_TYPES
};

#define PACKET_TYPE_MASK 0x0f
#define PACKET_FROM_OPENER 0x10
#define PACKET_URGENT 0x20	  /* DATA: the sender is waiting for the acknowledgement */
#define PACKET_SAW_DUPLICATE 0x40 /* ACK: a packet has arrived twice */
#define PACKET_ABORTED 0x20	  /* RESET: the channel has failed, but its endpoint lives on */
/* RESET: the channel is unknown, `ack` means nothing, and `serial` is the link's incarnation. */
#define PACKET_STATELESS 0x80

/* The first five fields keep their places in every version. */
struct packet_header {
	uint16_t magic;
	uint8_t version;
	uint8_t kind; /* the type and the flags */
	uint32_t opener;
	uint32_t acceptor;
	uint32_t serial;   /* counts transmissions, so a packet sent again has a new one */
	uint32_t sequence; /* of a DATA packet */
	uint32_t ack;	   /* every packet before this one has arrived */
};

struct packet_parameters {
	uint32_t mtu;
	uint32_t window;
	uint32_t liveness_port;
	uint32_t incarnation; /* random; tells a link from the next one at its address */
	uint64_t host;	      /* the port's host_id of the address that this packet left from */
	uint64_t secret;      /* in ACCEPT: what the opener must show to move the channel */
};

struct packet_challenge {
	uint64_t nonce;
	uint64_t secret;
};

static_assert(sizeof(struct packet_header) == PACKET_HEADER_SIZE, "wire layout");
static_assert(sizeof(struct packet_parameters) == 32, "wire layout");
static_assert(sizeof(struct packet_challenge) == 16, "wire layout");
static_assert(WINDOW_MAX / 8 <= PACKET_PAYLOAD_MIN, "an ACK fits in any packet");

/* Between host and wire order, in either direction. */
static inline struct packet_header packet_convert(struct packet_header header)
{
	header.magic = htole16(header.magic);
	header.opener = htole32(header.opener);
	header.acceptor = htole32(header.acceptor);
	header.serial = htole32(header.serial);
	header.sequence = htole32(header.sequence);
	header.ack = htole32(header.ack);
	return header;
}

static inline struct packet_parameters packet_convert_parameters(struct packet_parameters from)
{
	return (struct packet_parameters){ htole32(from.mtu),		htole32(from.window),
					   htole32(from.liveness_port), htole32(from.incarnation),
					   htole64(from.host),		htole64(from.secret) };
}

static inline struct packet_header packet_read(const void *bytes)
{
	struct packet_header header;

	memcpy(&header, bytes, sizeof(header));
	return packet_convert(header);
}

static inline void packet_write(void *bytes, struct packet_header header)
{
	header = packet_convert(header);
	memcpy(bytes, &header, sizeof(header));
}

static inline enum packet_type packet_type(const struct packet_header *header)
{
	return header->kind & PACKET_TYPE_MASK;
}

/* For numbers that wrap. */
static inline bool number_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

#endif
