/*
 * A chunk is a piece of host memory through which device memory passes on its way to or from a
 * link. A pool pins a limited number, whose copies run in the background. Past that limit, and
 * under an override, a chunk is plain memory and its copy has ended when it has been started.
 *
 * A pool is for one thread at a time. Errors are as in memory/hmem.h.
 */
#ifndef WEFT_MEMORY_CHUNK_H
#define WEFT_MEMORY_CHUNK_H

#include "memory/hmem.h"

#define CHUNK_SIZE ((size_t)256 * 1024)
#define CHUNK_POOL_LIMIT 32

struct chunk {
	char *bytes;
	/* The part of a list of buffers that it holds. Both start as 0. */
	size_t offset;
	size_t length;

	/* Private. */
	struct chunk_pool *pool; /* NULL if it is past the limit */
	struct chunk *next;
	const struct device_runtime *pinned_by;
	const struct device_runtime *copier;
	struct device_copy *copy; /* under way */
	enum device_direction direction;
	const struct hmem *hmem;
};

/* Starts as zeroes. */
struct chunk_pool {
	struct chunk *idle;
	size_t count;
	bool cannot_pin;
};

/* All its chunks have been put back. */
void chunk_pool_destroy(struct chunk_pool *pool);

static inline bool chunk_pool_has_more(const struct chunk_pool *pool)
{
	return pool->idle || pool->count < CHUNK_POOL_LIMIT;
}

/* A chunk for a list that has device memory, or NULL without memory. */
struct chunk *chunk_get(struct chunk_pool *pool, const struct buffer *iov, size_t count);

/* Waits for its copy, and ignores the result. Harmless for NULL. */
void chunk_put(struct chunk *chunk);

/* Starts to copy the chunk's part of the list, or as much of that as the list has. */
int chunk_start(struct chunk *chunk, enum device_direction direction, const struct buffer *iov,
		size_t count, struct device_error *error);
int chunk_wait(struct chunk *chunk, struct device_error *error);

#endif
