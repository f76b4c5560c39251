/*
 * The header queue and the eager buffers.
 *
 * The adapter writes a packet's payload, then its header, then the word of flags that ends the
 * entry. An entry is new when its flags hold the sequence number that is due. Entries and buffers
 * go back to the adapter in order, through two head registers.
 */
#include "opx/context.h"

#include <rdma/hfi/hfi1_user.h>

#define LAST_SEQUENCE 13
#define TYPE_EAGER 1

/* In the header head register: how many packets wake a sleeper at once */
#define INTERRUPT_AFTER_ONE (UINT64_C(1) << 32)

/* The fields of an entry's flags, as first bit and width */
#define FLAGS_WORDS 0, 12
#define FLAGS_TYPE 12, 3
#define FLAGS_HAS_BUFFER 15, 1
#define FLAGS_BUFFER 16, 11
#define FLAGS_SEQUENCE 28, 4
#define FLAGS_BUFFER_BLOCK 32, 12
#define FLAGS_HEADER_WORD 44, 9
#define FLAGS_ERRORS 53, 11

static inline size_t field(uint64_t flags, unsigned int first, unsigned int width)
{
	return (flags >> first) & ((1U << width) - 1);
}

void receiver_rewind(struct receiver *receiver)
{
	receiver->position = 0;
	receiver->sequence = 1;
	receiver->newest_buffer = receiver->eager_head = 0;
}

static bool locate(const struct receiver *receiver, const char *entry, uint64_t flags,
		   struct arrival *arrival)
{
	size_t header = field(flags, FLAGS_HEADER_WORD) * 4;
	size_t offset = field(flags, FLAGS_BUFFER_BLOCK) * BLOCK_SIZE;

	if (field(flags, FLAGS_ERRORS) || field(flags, FLAGS_TYPE) != TYPE_EAGER ||
	    field(flags, FLAGS_WORDS) < PACKET_OVERHEAD_WORDS ||
	    header + sizeof(struct packet_header) > receiver->entry_size)
		return false;
	arrival->header = (const struct packet_header *)(entry + header);
	arrival->length = (field(flags, FLAGS_WORDS) - PACKET_OVERHEAD_WORDS) * 4;
	arrival->payload = receiver->eager;
	if (!arrival->length)
		return true;
	if (!field(flags, FLAGS_HAS_BUFFER) ||
	    field(flags, FLAGS_BUFFER) >= receiver->buffer_count ||
	    offset + arrival->length > receiver->buffer_size)
		return false;
	arrival->payload =
		receiver->eager + field(flags, FLAGS_BUFFER) * receiver->buffer_size + offset;
	return true;
}

enum arrival_kind receiver_take(struct receiver *receiver, struct arrival *arrival)
{
	const char *entry = receiver->headers + receiver->position;
	const _Atomic uint64_t *word = (const _Atomic uint64_t *)(entry + receiver->entry_size) - 1;
	/* Pairs with the adapter's store of the flags, the last of its stores for a packet. */
	uint64_t flags = le64toh(atomic_load_explicit(word, memory_order_acquire));

	if (field(flags, FLAGS_SEQUENCE) != receiver->sequence)
		return ARRIVAL_NONE;
	receiver->sequence = receiver->sequence == LAST_SEQUENCE ? 1 : receiver->sequence + 1;
	receiver->position += receiver->entry_size;
	if (receiver->position == receiver->queue_size)
		receiver->position = 0;
	/* A damaged packet takes up room too, and a run of them must not leave the ring full. */
	if (field(flags, FLAGS_HAS_BUFFER) && field(flags, FLAGS_BUFFER) < receiver->buffer_count)
		receiver->newest_buffer = field(flags, FLAGS_BUFFER);
	return locate(receiver, entry, flags, arrival) ? ARRIVAL_GOOD : ARRIVAL_DAMAGED;
}

/* Releases the memory that we have read to the adapter, which reads this before it writes there. */
static void write_register(struct receiver *receiver, enum hfi1_ureg which, uint64_t value)
{
	__atomic_store_n(&receiver->registers[which], htole64(value), __ATOMIC_RELEASE);
}

void receiver_publish(struct receiver *receiver)
{
	write_register(receiver, ur_rcvhdrhead, receiver->position / 4 | INTERRUPT_AFTER_ONE);
}

/* The newest buffer stays ours, since the adapter is still adding packets to it. */
void receiver_release(struct receiver *receiver)
{
	if (receiver->eager_head == receiver->newest_buffer)
		return;
	receiver->eager_head = receiver->newest_buffer;
	write_register(receiver, ur_rcvegrindexhead, receiver->eager_head);
}
