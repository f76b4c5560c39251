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

void receive_queue_rewind(struct receive_queue *queue)
{
	queue->position = 0;
	queue->sequence = 1;
	queue->newest_buffer = queue->eager_head = 0;
}

static bool locate(const struct receive_queue *queue, const char *entry, uint64_t flags,
		   struct queue_entry *received)
{
	size_t header = field(flags, FLAGS_HEADER_WORD) * 4;
	size_t offset = field(flags, FLAGS_BUFFER_BLOCK) * BLOCK_SIZE;

	if (field(flags, FLAGS_ERRORS) || field(flags, FLAGS_TYPE) != TYPE_EAGER ||
	    field(flags, FLAGS_WORDS) < PACKET_OVERHEAD_WORDS ||
	    header + sizeof(struct opx_header) > queue->entry_size)
		return false;
	received->header = (const struct opx_header *)(entry + header);
	received->length = (field(flags, FLAGS_WORDS) - PACKET_OVERHEAD_WORDS) * 4;
	received->payload = queue->eager;
	if (!received->length)
		return true;
	if (!field(flags, FLAGS_HAS_BUFFER) || field(flags, FLAGS_BUFFER) >= queue->buffer_count ||
	    offset + received->length > queue->buffer_size)
		return false;
	received->payload = queue->eager + field(flags, FLAGS_BUFFER) * queue->buffer_size + offset;
	return true;
}

enum entry_kind receive_queue_take(struct receive_queue *queue, struct queue_entry *received)
{
	const char *entry = queue->headers + queue->position;
	const _Atomic uint64_t *word = (const _Atomic uint64_t *)(entry + queue->entry_size) - 1;
	/* Pairs with the adapter's store of the flags, the last of its stores for a packet. */
	uint64_t flags = le64toh(atomic_load_explicit(word, memory_order_acquire));

	if (field(flags, FLAGS_SEQUENCE) != queue->sequence)
		return ENTRY_NONE;
	queue->sequence = queue->sequence == LAST_SEQUENCE ? 1 : queue->sequence + 1;
	queue->position += queue->entry_size;
	if (queue->position == queue->queue_size)
		queue->position = 0;
	/* A damaged packet takes up room too, and a run of them must not leave the ring full. */
	if (field(flags, FLAGS_HAS_BUFFER) && field(flags, FLAGS_BUFFER) < queue->buffer_count)
		queue->newest_buffer = field(flags, FLAGS_BUFFER);
	return locate(queue, entry, flags, received) ? ENTRY_GOOD : ENTRY_DAMAGED;
}

/* Releases the memory that we have read to the adapter, which reads this before it writes there. */
static void write_register(struct receive_queue *queue, enum hfi1_ureg which, uint64_t value)
{
	__atomic_store_n(&queue->registers[which], htole64(value), __ATOMIC_RELEASE);
}

void receive_queue_publish(struct receive_queue *queue)
{
	write_register(queue, ur_rcvhdrhead, queue->position / 4 | INTERRUPT_AFTER_ONE);
}

/* The newest buffer stays ours, since the adapter is still adding packets to it. */
void receive_queue_release(struct receive_queue *queue)
{
	if (queue->eager_head == queue->newest_buffer)
		return;
	queue->eager_head = queue->newest_buffer;
	write_register(queue, ur_rcvegrindexhead, queue->eager_head);
}
