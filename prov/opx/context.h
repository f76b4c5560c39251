/*
 * One hardware context, which is one open file of /dev/hfi1_N: a PIO ring and an SDMA queue to
 * send through, and a header queue and eager buffers to receive in. It loses packets whenever that
 * is the simple thing to do, since the link above it sends them again. No lock: one worker owns it.
 */
#ifndef WEFT_OPX_CONTEXT_H
#define WEFT_OPX_CONTEXT_H

#include <stdatomic.h>

#include "opx/adapter.h"
#include "opx/address.h"
#include "opx/packet.h"

#define CONTEXT_MAPPINGS 9
#define SDMA_SLOT_LIMIT 128

/* The credit word: blocks freed, modulo 2048, and a flag */
#define CREDIT_COUNTER_MASK 0x7ff
#define CREDIT_HALTED (1U << 11)

/* Two write-only views of one ring of blocks */
struct pio {
	volatile uint64_t *first_view; /* takes a packet's first block */
	volatile uint64_t *rest_view;
	const _Atomic uint64_t *credit_word;
	unsigned int blocks;
	unsigned int position;
	unsigned int written; /* compared with the credit word, so modulo 2048 as well */
	bool congested;
};

struct sdma {
	const _Atomic uint32_t *ring; /* a status and an error code for each slot */
	unsigned int slots;	      /* 0 while SDMA is not in use */
	unsigned int oldest;
	unsigned int in_flight;
	uint32_t padding; /* zeros */
	struct opx_address destinations[SDMA_SLOT_LIMIT];
};

struct receive_queue {
	const char *headers;
	const char *eager;
	volatile uint64_t *registers;
	size_t entry_size, queue_size;
	size_t buffer_size, buffer_count;
	size_t position; /* in bytes */
	unsigned int sequence;
	unsigned int newest_buffer; /* the last eager buffer that we have taken a packet from */
	unsigned int eager_head;    /* the last value written to its register */
};

struct hfi_context {
	struct pio pio;
	struct receive_queue queue;
	const _Atomic uint64_t *events;
	const _Atomic uint64_t *status;
	int fd;
	uint8_t number;
	size_t mtu;
	struct opx_head template; /* all that is the same in every packet */

	/* Recovery */
	bool stopped;	     /* nothing may be sent */
	bool needs_reset;    /* the driver has not yet restarted the send side */
	bool frozen;	     /* reception has to be restarted too */
	bool maybe_unfrozen; /* the last reset may have dealt with this freeze already */
	unsigned int failed_resets;
	int error;

	struct adapter adapter;
	struct sdma sdma;
	struct iovec mappings[CONTEXT_MAPPINGS];
	size_t mapping_count;
};

/* A packet in the header queue. The header is valid until receive_queue_publish(). */
struct queue_entry {
	const struct opx_header *header;
	const void *payload; /* valid until receive_queue_release() or hfi_recover() */
	size_t length;	     /* with the padding */
};

/* context.c. A context that failed to open needs no closing. */
int hfi_open(struct hfi_context *context, const struct adapter *adapter, uint32_t job);
void hfi_close(struct hfi_context *context);

static inline void hfi_make_head(const struct hfi_context *context, struct opx_head *head,
				 const struct outgoing_packet *packet)
{
	uint32_t padding = packet_padding(packet->length);
	uint16_t words = PACKET_OVERHEAD_WORDS + (packet->length + padding) / 4;
	struct opx_address to;

	memcpy(&to, packet->address, sizeof(to));
	*head = context->template;
	/* This length has the control word's two words, and not the CRC's one. */
	head->control |= htole64(words + 1);
	head->header.words = htobe16(words);
	head->header.destination_lid = htobe16(opx_address_lid(&to));
	head->header.destination_context = opx_address_context(&to);
	head->header.origin |= htobe32(padding << ORIGIN_PADDING_SHIFT);
	memcpy(head->header.reliable, packet->header, PACKET_HEADER_SIZE);
}

/* recovery.c */
bool hfi_needs_recovery(const struct hfi_context *context);
/* Takes recovery as far as it can go now. Returns a negative error once there is no hope. */
int hfi_recover(struct hfi_context *context);

/* pio.c. False if the ring lacks the credits; they come back without being asked for. */
bool pio_send(struct hfi_context *context, struct opx_head *head,
	      const struct outgoing_packet *packet);
void pio_fence(void);

/* sdma.c. Returns how many of the packets it took, or a negative error if PIO must take them. */
ssize_t sdma_send(struct hfi_context *context, const struct outgoing_packet *packets, size_t count);
bool sdma_busy_with(struct sdma *sdma, const void *address);

/* receive_queue.c */
enum entry_kind {
	ENTRY_NONE,
	ENTRY_DAMAGED,
	ENTRY_GOOD
};

void receive_queue_rewind(struct receive_queue *queue);
enum entry_kind receive_queue_take(struct receive_queue *queue, struct queue_entry *received);
/* These return to the adapter the queue entries, and the eager buffers, that have been taken. */
void receive_queue_publish(struct receive_queue *queue);
void receive_queue_release(struct receive_queue *queue);

#endif
