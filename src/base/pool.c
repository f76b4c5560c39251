/* Pool growth. A block's first cache line chains it to the others. */
#include "base/pool.h"

#include <stdlib.h>

#define FIRST_BLOCK_OBJECTS 8
#define BLOCK_BYTES_LIMIT ((size_t)64 * 1024)

void pool_init(struct pool *pool, size_t object_size)
{
	*pool = (struct pool){ .object_size = align_up(object_size, 16),
			       .block_objects = FIRST_BLOCK_OBJECTS };
}

void pool_destroy(struct pool *pool)
{
	while (pool->blocks) {
		struct pool_link *block = pool->blocks;

		pool->blocks = block->next;
		free(block);
	}
	pool->free = NULL;
}

bool pool_grow(struct pool *pool)
{
	size_t bytes = pool->block_objects * pool->object_size;
	struct pool_link *block =
		aligned_alloc(CACHE_LINE, CACHE_LINE + align_up(bytes, CACHE_LINE));

	if (!block)
		return false;
	block->next = pool->blocks;
	pool->blocks = block;
	for (size_t i = pool->block_objects; i-- > 0;)
		pool_put(pool, (char *)block + CACHE_LINE + i * pool->object_size);
	if (2 * bytes <= BLOCK_BYTES_LIMIT)
		pool->block_objects *= 2;
	return true;
}
