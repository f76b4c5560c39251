/* A free list of equal objects that grows in blocks and shrinks only when destroyed. No lock. */
#ifndef WEFT_BASE_POOL_H
#define WEFT_BASE_POOL_H

#include "base/compiler.h"

/* AddressSanitizer is told which objects are free, or it could not see them being used. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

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
	ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
	pool->free = object->next;
	return object;
}

static inline void pool_put(struct pool *pool, void *object)
{
	struct pool_link *link = object;

	link->next = pool->free;
	pool->free = link;
	ASAN_POISON_MEMORY_REGION(object, pool->object_size);
}

#endif
