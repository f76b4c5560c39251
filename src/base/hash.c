/* Hash table growth, and the hash of a byte string. */
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

uint64_t hash_bytes(const void *bytes, size_t size)
{
	uint64_t hash = size;

	for (size_t done = 0; done < size; done += sizeof(hash)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + done, min_size(size - done, sizeof(word)));
		hash = hash_word(hash_word(hash) ^ word);
	}
	return hash_word(hash);
}

void hash_init(struct hash *table)
{
	*table = (struct hash){ .buckets = &table->first_bucket };
}

void hash_destroy(struct hash *table)
{
	if (table->mask)
		free(table->buckets);
	hash_init(table);
}

/* Without memory the chains just get longer. */
void hash_grow(struct hash *table)
{
	size_t mask = table->mask ? 2 * table->mask + 1 : 15;
	struct hash_node **buckets = calloc(mask + 1, sizeof(struct hash_node *));

	if (!buckets)
		return;
	for (size_t i = 0; i <= table->mask; i++) {
		while (table->buckets[i]) {
			struct hash_node *node = table->buckets[i];

			table->buckets[i] = node->next;
			node->next = buckets[node->hash & mask];
			buckets[node->hash & mask] = node;
		}
	}
	if (table->mask)
		free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}
