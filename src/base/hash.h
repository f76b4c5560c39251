/* An intrusive chained hash table. The caller hashes and compares keys. No lock. */
#ifndef WEFT_BASE_HASH_H
#define WEFT_BASE_HASH_H

#include "base/compiler.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

/* Starts with one bucket of its own, so an insertion cannot fail; it must not be moved. */
struct hash {
	struct hash_node **buckets;
	size_t mask;
	size_t count;
	struct hash_node *first_bucket;
};

static inline uint64_t hash_word(uint64_t word)
{
	word = (word ^ (word >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
	return word ^ (word >> 29);
}

uint64_t hash_bytes(const void *bytes, size_t size);

void hash_init(struct hash *table);
void hash_destroy(struct hash *table);
void hash_grow(struct hash *table);

/* The first of the nodes that may have this hash; follow `next` for the others. */
static inline struct hash_node *hash_chain(const struct hash *table, uint64_t hash)
{
	return table->buckets[hash & table->mask];
}

/* The node with this hash, or NULL. For keys whose hashes never collide, as with hash_word(). */
static inline struct hash_node *hash_find(const struct hash *table, uint64_t hash)
{
	struct hash_node *node = hash_chain(table, hash);

	while (node && node->hash != hash)
		node = node->next;
	return node;
}

static inline void hash_insert(struct hash *table, struct hash_node *node, uint64_t hash)
{
	struct hash_node **bucket;

	if (unlikely(++table->count > table->mask / 2))
		hash_grow(table);
	bucket = &table->buckets[hash & table->mask];
	node->hash = hash;
	node->next = *bucket;
	*bucket = node;
}

static inline struct hash_node **hash_link_to(struct hash *table, const struct hash_node *node)
{
	struct hash_node **link = &table->buckets[node->hash & table->mask];

	while (*link != node)
		link = &(*link)->next;
	return link;
}

static inline void hash_remove(struct hash *table, struct hash_node *node)
{
	*hash_link_to(table, node) = node->next;
	table->count--;
}

/* Puts another node with the same key in a node's place. */
static inline void hash_replace(struct hash *table, struct hash_node *node, struct hash_node *other)
{
	*other = *node;
	*hash_link_to(table, node) = other;
}

#endif
