/* A free list of equal objects that grows in blocks and shrinks only when destroyed. No lock. */
#ifndef WEFT_BASE_POOL_H
#define WEFT_BASE_POOL_H

#include "base/compiler.h"

struct pool_link {
	struct pool_link *next;
};

struct pool {
	struct pool_link *free;
	struct pool_link *blocks;
	size_t object_size;
	size_t block_objects;
};

void pool_init(struct pool *pool, size_t object_size);
void pool_destroy(struct pool *pool);
bool pool_grow(struct pool *pool);

/* The object is not cleared. NULL when memory has run out. */
static inline void *pool_get(struct pool *pool)
{
	struct pool_link *object;

	if (unlikely(!pool->free) && !pool_grow(pool))
		return NULL;
	object = pool->free;
	pool->free = object->next;
	return object;
}

static inline void pool_put(struct pool *pool, void *object)
{
	struct pool_link *link = object;

	link->next = pool->free;
	pool->free = link;
}

#endif
