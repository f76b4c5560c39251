/*
 * A channel's outgoing stream, from the first byte that the peer has not confirmed to the last
 * that was queued. It is the buffer that writes are gathered from, and also what a new connection
 * sends again, so keeping it costs small frames no further copy. Positions count the stream's
 * bytes.
 */
#ifndef WEFT_TCP_OUTPUT_H
#define WEFT_TCP_OUTPUT_H

#include "link/link.h"

/* Bytes of our own, and then perhaps a payload that stays in the program's memory. */
struct tcp_chunk {
	struct list entry;
	uint64_t start;
	size_t size;
	size_t capacity;
	struct transfer *transfer;
	char bytes[];
};

/* Unused full-sized chunks, kept because free() would return their pages to the kernel. */
struct tcp_spares {
	struct list chunks;
	size_t count;
};

struct tcp_output {
	struct tcp_chunk *tail;	     /* the last chunk, if bytes may be added to it */
	struct tcp_chunk *unwritten; /* the first that the socket has not taken whole */
	uint64_t end;
	uint64_t written;
	uint64_t confirmed;
	size_t borrowed; /* transfers in `chunks` */
	struct list chunks;
	struct list finished; /* transfers that await link_transfer_done() */
	struct tcp_spares *spares;
};

void tcp_output_init(struct tcp_output *output);
void tcp_output_destroy(struct tcp_output *output);
void tcp_spares_destroy(struct tcp_spares *spares);

bool tcp_output_grow(struct tcp_output *output, size_t capacity);

static inline bool tcp_output_has_room(const struct tcp_output *output, size_t size)
{
	return output->tail && output->tail->size + size <= output->tail->capacity;
}

/*
 * Adds `size` bytes to the stream, for the caller to fill in. If that takes a new chunk, it gets
 * room for `expected` more. NULL without memory.
 */
static inline char *tcp_output_append(struct tcp_output *output, size_t size, size_t expected)
{
	struct tcp_chunk *tail;

	if (unlikely(!tcp_output_has_room(output, size)) &&
	    !tcp_output_grow(output, size + expected))
		return NULL;
	tail = output->tail;
	if (!output->unwritten)
		output->unwritten = tail;
	tail->size += size;
	output->end += size;
	return tail->bytes + tail->size - size;
}

/* The same for a transfer's header, which its payload follows. */
char *tcp_output_borrow(struct tcp_output *output, struct transfer *transfer, size_t header_size);

/* Removes the last bytes, from `position` on. They are unwritten, and none is a transfer's. */
void tcp_output_truncate(struct tcp_output *output, uint64_t position);

/* Describes the first of the unwritten bytes in at most `room` elements, and returns how many. */
size_t tcp_output_gather(const struct tcp_output *output, struct iovec *iov, size_t room);
void tcp_output_advance(struct tcp_output *output, size_t length);

/* The peer has all before `position`, which is from `confirmed` to `written`. */
void tcp_output_confirm(struct tcp_output *output, uint64_t position);

/* Marks everything that is not confirmed as unwritten. */
void tcp_output_rewind(struct tcp_output *output);

/*
 * Finishes the transfers that end by `limit`, at most `written`, by copying their payloads. Without
 * memory they just stay borrowed.
 */
void tcp_output_copy(struct tcp_output *output, uint64_t limit);

#endif
