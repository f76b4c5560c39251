/*
 * Programmed I/O: the CPU stores a packet straight into the adapter's ring of 64-byte blocks.
 *
 * The ring is write-combining device memory. Each of its words is stored once, whole and aligned,
 * and is never read, which rules out memcpy. A packet leaves when its last block is full.
 */
#include "opx/context.h"

#define BLOCK_WORDS (BLOCK_SIZE / sizeof(uint64_t))

/* Several times what the largest ring takes to drain at the link's speed */
#define CREDIT_TIMEOUT (30 * MICROSECOND)

#ifdef __x86_64__
void pio_fence(void)
{
	__asm__ volatile("sfence" ::: "memory");
}
#else
void pio_fence(void)
{
	atomic_thread_fence(memory_order_seq_cst);
}
#endif

static inline void store_block(struct pio *pio, volatile uint64_t *view, const void *bytes)
{
	volatile uint64_t *block = view + pio->position * BLOCK_WORDS;

	for (size_t i = 0; i < BLOCK_WORDS; i++) {
		uint64_t word;

		memcpy(&word, (const char *)bytes + i * sizeof(word), sizeof(word));
		block[i] = word;
	}
	if (++pio->position == pio->blocks)
		pio->position = 0;
}

/* Only a block that straddles two elements, or is the last, goes through a copy. */
static void store_payload(struct pio *pio, const struct iovec *iov, size_t count)
{
	char partial[BLOCK_SIZE];
	size_t held = 0;

	for (size_t i = 0; i < count; i++) {
		const char *next = iov[i].iov_base;

		for (size_t left = iov[i].iov_len, step; left; left -= step, next += step) {
			step = min_size(left, BLOCK_SIZE - held);
			if (step == BLOCK_SIZE) {
				store_block(pio, pio->rest_view, next);
				continue;
			}
			copy_bytes(partial + held, next, step);
			held = (held + step) % BLOCK_SIZE;
			if (!held)
				store_block(pio, pio->rest_view, partial);
		}
	}
	if (held) {
		memset(partial + held, 0, BLOCK_SIZE - held);
		store_block(pio, pio->rest_view, partial);
	}
}

static inline unsigned int count_room(const struct pio *pio)
{
	/* Pairs with the adapter's write-back, which follows its last read of the freed blocks. */
	uint64_t credits = le64toh(atomic_load_explicit(pio->credit_word, memory_order_acquire));

	if (unlikely(credits & CREDIT_HALTED))
		return 0;
	return pio->blocks - ((pio->written - credits) & CREDIT_COUNTER_MASK);
}

/*
 * A packet that finds no room waits for the program's next call, which may never come after an
 * inject. So spin briefly, unless the last spin timed out: then the fabric is congested.
 */
static out_of_line unsigned int await_room(struct pio *pio, unsigned int blocks)
{
	uint64_t deadline = pio->congested ? 0 : clock_now() + CREDIT_TIMEOUT;
	unsigned int room;

	while ((room = count_room(pio)) < blocks && deadline && clock_now() < deadline)
		;
	return room;
}

bool pio_send(struct hfi_context *context, struct opx_head *head,
	      const struct outgoing_packet *packet)
{
	struct pio *pio = &context->pio;
	unsigned int blocks = packet_blocks(packet->length), room = count_room(pio);

	assert(packet->length <= context->mtu);
	if (unlikely(room < blocks))
		room = await_room(pio, blocks);
	pio->congested = room < blocks;
	if (pio->congested)
		return false;
	/*
	 * The adapter reports freed blocks only once a third of the ring is unreported. Asking for
	 * a report whenever the largest packet would not fit next means that no wait is endless.
	 */
	if (room - blocks < packet_blocks(context->mtu))
		head->control |= htole64(PBC_RETURN_CREDITS);
	store_block(pio, pio->first_view, head);
	store_payload(pio, packet->iov, packet->count);
	pio->written += blocks;
	pio_fence();
	return true;
}
