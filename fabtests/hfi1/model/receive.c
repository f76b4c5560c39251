/*
 * The receive context: the header queue, the eager buffers, and the readiness of the descriptor.
 *
 * The registers are plain memory, read when a packet arrives. An entry's flags are stored last.
 */
#include "model.h"

#include <string.h>
#include <sys/eventfd.h>

/* Receive header flags */
#define FLAGS_EAGER (UINT64_C(1) << 12)
#define FLAGS_ERROR (UINT64_C(3) << 12)
#define FLAGS_IN_BUFFER (UINT64_C(1) << 15)
#define FLAGS_BAD_VERSION (UINT64_C(4) << 56)
#define FLAGS_TID_ERROR (UINT64_C(1) << 59)
#define FLAGS_ICRC_ERROR (UINT64_C(1) << 63)

enum {
	STORED_HEADER = 56,
	LAST_SEQUENCE = 13
};

static _Atomic uint64_t *registers(const struct context *context)
{
	return region_words(context, REGION_REGISTERS);
}

/* Starting a context that is running changes nothing. */
void receive_start(struct context *context)
{
	if (context->receiving)
		return;
	memset(region_address(context, REGION_HEADERS), 0,
	       (size_t)context->sizes.headers * context->sizes.header_size);
	for (int index = 0; index < ur_maxreg; index++)
		registers(context)[index] = 0;
	context->header_tail = context->eager_tail = context->eager_offset = 0;
	context->sequence = 1;
	context->receiving = true;
}

static unsigned header_head(const struct context *context)
{
	return bits(registers(context)[ur_rcvhdrhead], 18, 0) * 4 / context->sizes.header_size;
}

static void raise_signal(struct context *context)
{
	if (!context->signalled)
		eventfd_write(context->handle - 1, 1);
	context->signalled = true;
}

void receive_clear_signal(struct context *context)
{
	eventfd_t count;

	if (context->signalled)
		eventfd_read(context->handle - 1, &count);
	context->signalled = false;
}

/* The driver compares the head register with the tail each time that it is polled. */
void receive_refresh(struct context *context)
{
	if (context->urgent_only)
		return;
	if (header_head(context) == context->header_tail)
		receive_clear_signal(context);
	else
		raise_signal(context);
}

static uint64_t store_eager(struct context *context, const struct packet *packet, bool overflow)
{
	size_t length = payload_length(&packet->header);
	bool fits = context->eager_offset + length <= context->sizes.eager_size;
	unsigned next = (context->eager_tail + 1) % context->sizes.eager_buffers;
	uint64_t flags;

	if (!length)
		return FLAGS_EAGER;
	if (overflow || (!fits && next == bits(registers(context)[ur_rcvegrindexhead], 10, 0))) {
		host_note(EVENT_OVERFLOW);
		return FLAGS_EAGER | FLAGS_TID_ERROR;
	}
	if (!fits) {
		context->eager_tail = next;
		context->eager_offset = 0;
	}
	memcpy((char *)region_address(context, REGION_EAGER) +
		       (size_t)context->eager_tail * context->sizes.eager_size +
		       context->eager_offset,
	       packet->payload, length);
	flags = FLAGS_EAGER | FLAGS_IN_BUFFER | (uint64_t)context->eager_tail << 16 |
		(uint64_t)(context->eager_offset / BLOCK) << 32;
	context->eager_offset += round_up(length, BLOCK);
	registers(context)[ur_rcvegrindextail] = context->eager_tail;
	registers(context)[ur_rcvegroffsettail] = context->eager_offset / BLOCK;
	return flags;
}

static void store_header(struct context *context, const struct hfi1_pkt_header *header,
			 uint64_t flags)
{
	size_t size = context->sizes.header_size, start = size - sizeof(flags) - STORED_HEADER;
	char *entry = (char *)region_address(context, REGION_HEADERS) + context->header_tail * size;

	memcpy(entry + start, (const char *)header + sizeof(header->pbc), STORED_HEADER);
	flags |= bits(be16toh(header->lrh[2]), 11, 0) | (uint64_t)context->sequence << 28 |
		 (uint64_t)bits(le16toh(header->pbc[1]), 14, 14) << 27 | (uint64_t)start / 4 << 44;
	context->sequence = context->sequence % LAST_SEQUENCE + 1;
	context->header_tail = (context->header_tail + 1) % context->sizes.headers;
	registers(context)[ur_rcvhdrtail] = context->header_tail * size / 4;
	/* Pairs with the client's load of the flags, after which it reads header and payload. */
	*(_Atomic uint64_t *)(entry + size - sizeof(flags)) = htole64(flags);
	if (!context->urgent_only || bits(le32toh(header->kdeth.ver_tid_offset), 28, 28))
		raise_signal(context);
}

static struct context *find_destination(const struct hfi1_pkt_header *header)
{
	for (struct context *context = NULL; (context = next_context(context));) {
		if (unit_lid(context->unit) == be16toh(header->lrh[1]) &&
		    context->number == bits(be32toh(header->bth[1]), 7, 0))
			return context;
	}
	return NULL;
}

/* Flips a bit of what the client would go on to use, in case it overlooks the error flag. */
static const struct packet *damage(const struct packet *packet)
{
	static struct packet damaged;
	size_t length = payload_length(&packet->header);

	memcpy(&damaged, packet, sizeof(packet->header) + length);
	if (length)
		damaged.payload[host_random() % length] ^= 0x10;
	else
		damaged.header.kdeth.swdata[host_random() % 7] ^= 0x10;
	return &damaged;
}

void receive_packet(const struct packet *packet, bool corrupt)
{
	struct context *context = find_destination(&packet->header);
	uint32_t kdeth = le32toh(packet->header.kdeth.ver_tid_offset);
	uint64_t flags = 0;
	bool overflow;

	if (!context || !context->receiving || host.units[context->unit].down ||
	    le16toh(packet->header.kdeth.jkey) != context->job_key)
		return;
	/* An injected overflow is of the header queue or of the eager ring, by the toss of a coin.
	 */
	overflow = fault_chance(EVENT_OVERFLOW);
	if ((overflow && host_random() % 2) ||
	    (context->header_tail + 1) % context->sizes.headers == header_head(context)) {
		host_note(EVENT_OVERFLOW);
		return;
	}
	if (corrupt) {
		packet = damage(packet);
		flags = FLAGS_ICRC_ERROR;
	}
	if (bits(kdeth, 31, 30) != 1)
		flags |= FLAGS_ERROR | FLAGS_BAD_VERSION;
	else if (!bits(kdeth, 27, 26))
		flags |= store_eager(context, packet, overflow);
	else if (corrupt || !expected_receive(context, packet, &flags))
		return;
	store_header(context, &packet->header, flags);
}
