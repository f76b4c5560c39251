/* The chunks of an outgoing stream. A transfer's link_offset is the position of its end. */
#include "tcp/output.h"

#include <stdlib.h>

/* A payload of 64 KiB fits with its header. */
#define FULL_CAPACITY ((size_t)64 * 1024 + 128)
#define MINIMUM_CAPACITY ((size_t)256)
#define SPARE_LIMIT 64

static uint64_t chunk_end(const struct tcp_chunk *chunk)
{
	return chunk->transfer ? chunk->transfer->link_offset : chunk->start + chunk->size;
}

static struct tcp_chunk *chunk_after(const struct tcp_output *output, const struct list *entry)
{
	return entry->next == &output->chunks ? NULL : list_first(entry, struct tcp_chunk, entry);
}

static struct tcp_chunk *new_chunk(struct tcp_spares *spares, uint64_t start, size_t capacity)
{
	struct tcp_chunk *chunk;

	if (capacity > FULL_CAPACITY / 4)
		capacity = FULL_CAPACITY;
	if (capacity == FULL_CAPACITY && spares->count) {
		chunk = container_of(spares->chunks.previous, struct tcp_chunk, entry);
		list_remove(&chunk->entry);
		spares->count--;
	} else if (!(chunk = malloc(sizeof(*chunk) + capacity))) {
		return NULL;
	}
	*chunk = (struct tcp_chunk){ .start = start, .capacity = capacity };
	return chunk;
}

static void free_chunks(struct list *chunks)
{
	list_for_each_safe(chunks, struct tcp_chunk, chunk, entry)
		free(chunk);
}

static void drop_chunk(struct tcp_output *output, struct tcp_chunk *chunk)
{
	struct tcp_spares *spares = output->spares;

	list_remove(&chunk->entry);
	if (chunk->transfer) {
		list_append(&output->finished, &chunk->transfer->link_entry);
		output->borrowed--;
	}
	if (chunk == output->tail)
		output->tail = NULL;
	if (chunk->capacity < FULL_CAPACITY || spares->count == SPARE_LIMIT) {
		free(chunk);
		return;
	}
	list_append(&spares->chunks, &chunk->entry);
	spares->count++;
}

void tcp_output_init(struct tcp_output *output)
{
	list_init(&output->chunks);
	list_init(&output->finished);
}

void tcp_output_destroy(struct tcp_output *output)
{
	free_chunks(&output->chunks);
}

void tcp_spares_destroy(struct tcp_spares *spares)
{
	free_chunks(&spares->chunks);
}

bool tcp_output_grow(struct tcp_output *output, size_t capacity)
{
	struct tcp_chunk *chunk =
		new_chunk(output->spares, output->end, capacity + MINIMUM_CAPACITY);

	if (chunk) {
		list_append(&output->chunks, &chunk->entry);
		output->tail = chunk;
	}
	return chunk;
}

char *tcp_output_borrow(struct tcp_output *output, struct transfer *transfer, size_t header_size)
{
	struct tcp_chunk *chunk = new_chunk(output->spares, output->end, header_size);

	if (!chunk)
		return NULL;
	chunk->size = header_size;
	chunk->transfer = transfer;
	list_append(&output->chunks, &chunk->entry);
	output->tail = NULL;
	if (!output->unwritten)
		output->unwritten = chunk;
	output->borrowed++;
	output->end += header_size + frame_length(transfer->control);
	transfer->link_offset = output->end;
	return chunk->bytes;
}

void tcp_output_truncate(struct tcp_output *output, uint64_t position)
{
	while (output->end > position) {
		struct tcp_chunk *last =
			container_of(output->chunks.previous, struct tcp_chunk, entry);
		size_t length = min_size(last->size, output->end - position);

		last->size -= length;
		output->end -= length;
		if (!last->size)
			drop_chunk(output, last);
	}
	if (output->written == output->end)
		output->unwritten = NULL;
}

size_t tcp_output_gather(const struct tcp_output *output, struct iovec *iov, size_t room)
{
	const struct tcp_chunk *chunk = output->unwritten;
	size_t done = output->written - chunk->start, count = 0;

	for (; chunk && count + 1 + IOV_LIMIT <= room; chunk = chunk_after(output, &chunk->entry)) {
		const struct transfer *transfer = chunk->transfer;
		size_t own = min_size(done, chunk->size);

		if (own < chunk->size)
			iov[count++] =
				(struct iovec){ (char *)chunk->bytes + own, chunk->size - own };
		if (transfer)
			count += buffer_to_iovec(&iov[count], transfer->iov, transfer->count,
						 done - own,
						 frame_length(transfer->control) - (done - own));
		done = 0;
	}
	return count;
}

void tcp_output_advance(struct tcp_output *output, size_t length)
{
	output->written += length;
	if (likely(output->written == output->end))
		output->unwritten = NULL;
	while (output->unwritten && chunk_end(output->unwritten) <= output->written)
		output->unwritten = chunk_after(output, &output->unwritten->entry);
}

void tcp_output_confirm(struct tcp_output *output, uint64_t position)
{
	output->confirmed = position;
	list_for_each_safe(&output->chunks, struct tcp_chunk, chunk, entry) {
		if (chunk_end(chunk) > position)
			break;
		drop_chunk(output, chunk);
	}
}

void tcp_output_rewind(struct tcp_output *output)
{
	output->written = output->confirmed;
	output->unwritten = chunk_after(output, &output->chunks);
}

static bool copy_chunk(struct tcp_output *output, struct tcp_chunk *chunk)
{
	const struct transfer *transfer = chunk->transfer;
	struct buffer iov[1 + IOV_LIMIT] = { host_buffer(chunk->bytes, chunk->size) };
	size_t length = chunk_end(chunk) - chunk->start;
	struct list copies;

	memcpy(iov + 1, transfer->iov, transfer->count * sizeof(*iov));
	list_init(&copies);
	for (size_t done = 0; done < length;) {
		struct tcp_chunk *copy =
			new_chunk(output->spares, chunk->start + done, length - done);

		if (!copy) {
			free_chunks(&copies);
			return false;
		}
		copy->size =
			buffer_gather(copy->bytes, iov, 1 + transfer->count, done, copy->capacity);
		done += copy->size;
		list_append(&copies, &copy->entry);
	}
	list_splice(&chunk->entry, &copies);
	drop_chunk(output, chunk);
	return true;
}

void tcp_output_copy(struct tcp_output *output, uint64_t limit)
{
	list_for_each_safe(&output->chunks, struct tcp_chunk, chunk, entry) {
		if (!output->borrowed || chunk_end(chunk) > limit ||
		    (chunk->transfer && !copy_chunk(output, chunk)))
			return;
	}
}
