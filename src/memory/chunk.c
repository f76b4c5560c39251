/* The pool of pinned host buffers, and their copies. */
#include "memory/chunk.h"

#include <stdlib.h>

#include "base/log.h"

static void chunk_free(struct chunk *chunk)
{
	if (chunk->pinned_by)
		chunk->pinned_by->host_free(chunk->bytes, CHUNK_SIZE);
	else
		free(chunk->bytes);
	free(chunk);
}

void chunk_pool_destroy(struct chunk_pool *pool)
{
	for (struct chunk *chunk = pool->idle, *next; chunk; chunk = next) {
		next = chunk->next;
		chunk_free(chunk);
		pool->count--;
	}
	assert(!pool->count);
}

/* Pins it for the list's first device buffer. A failure only costs speed. */
static void pin(struct chunk_pool *pool, struct chunk *chunk, const struct buffer *iov,
		size_t count)
{
	struct device_memory memory;
	struct device_error error;
	void *bytes;

	for (; count && buffer_is_host(iov); count--)
		iov++;
	if (!count || pool->cannot_pin || iov->region->hmem->has_override ||
	    device_locate(iov->address, &memory, &error) <= 0)
		return;
	if (memory.runtime->host_alloc(&memory, CHUNK_SIZE, &bytes, &error)) {
		pool->cannot_pin = true;
		log_warn(
			iov->region->hmem->provider, FI_LOG_EP_DATA,
			"cannot pin host memory, so device copies will not overlap transfers: %s\n",
			error.reason);
		return;
	}
	chunk->bytes = bytes;
	chunk->pinned_by = memory.runtime;
}

struct chunk *chunk_get(struct chunk_pool *pool, const struct buffer *iov, size_t count)
{
	struct chunk *chunk = pool->idle;

	if (chunk) {
		pool->idle = chunk->next;
		chunk->offset = chunk->length = 0;
		return chunk;
	}
	chunk = calloc(1, sizeof(*chunk));
	if (!chunk)
		return NULL;
	if (pool->count < CHUNK_POOL_LIMIT) {
		chunk->pool = pool;
		pin(pool, chunk, iov, count);
	}
	if (!chunk->bytes && !(chunk->bytes = malloc(CHUNK_SIZE))) {
		free(chunk);
		return NULL;
	}
	pool->count += chunk->pool != NULL;
	return chunk;
}

void chunk_put(struct chunk *chunk)
{
	struct device_error error;

	if (!chunk)
		return;
	chunk_wait(chunk, &error);
	if (chunk->pool) {
		chunk->next = chunk->pool->idle;
		chunk->pool->idle = chunk;
	} else {
		chunk_free(chunk);
	}
}

int chunk_start(struct chunk *chunk, enum device_direction direction, const struct buffer *iov,
		size_t count, struct device_error *error)
{
	struct buffer part[IOV_LIMIT];
	bool reads = direction == DEVICE_TO_HOST;
	struct device_memory memory;
	struct device_copy *copy;
	int status;

	assert(!chunk->copy && chunk->length <= CHUNK_SIZE);
	/* Only the few chunks that straddle two buffers need more than one copy. */
	if (!chunk->pinned_by ||
	    buffer_slice(part, iov, count, chunk->offset, chunk->length) != 1 ||
	    buffer_is_host(part) || part->region->hmem->has_override)
		return reads ? hmem_gather(chunk->bytes, iov, count, chunk->offset, chunk->length,
					   error)
			     : hmem_scatter(iov, count, chunk->offset, chunk->bytes, chunk->length,
					    error);
	status = hmem_locate(part, &memory, error);
	if (status)
		return status;
	chunk->hmem = part->region->hmem;
	chunk->copier = memory.runtime;
	chunk->direction = direction;
	status = memory.runtime->copy_start(
		&memory, direction, reads ? chunk->bytes : part->address,
		reads ? part->address : chunk->bytes, part->length, &copy, error);
	chunk->copy = status ? NULL : copy;
	return hmem_check_copy(chunk->hmem, status, direction, error);
}

int chunk_wait(struct chunk *chunk, struct device_error *error)
{
	struct device_copy *copy = chunk->copy;

	if (!copy)
		return 0;
	chunk->copy = NULL;
	return hmem_check_copy(chunk->hmem, chunk->copier->copy_finish(copy, true, error),
			       chunk->direction, error);
}
