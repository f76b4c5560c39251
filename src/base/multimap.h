/*
 * An intrusive map from a pointer to any number of nodes, which stay in the order in which they
 * were added. Every call takes constant time, however many nodes share a key. None can fail. No
 * lock, and it must not be moved.
 */
#ifndef WEFT_BASE_MULTIMAP_H
#define WEFT_BASE_MULTIMAP_H

#include "base/hash.h"
#include "base/list.h"

/* The nodes with one key form a ring, whose first is in the hash table. */
struct multimap_node {
	struct hash_node hashed;
	struct list ring;
	bool first;
};

struct multimap {
	struct hash table;
};

static inline void multimap_init(struct multimap *map)
{
	hash_init(&map->table);
}

static inline void multimap_destroy(struct multimap *map)
{
	hash_destroy(&map->table);
}

void multimap_add(struct multimap *map, struct multimap_node *node, const void *key);
void multimap_remove(struct multimap *map, struct multimap_node *node);

/* The oldest node with this key, or NULL. */
struct multimap_node *multimap_first(const struct multimap *map, const void *key);

/* The next node with the same key, or NULL. */
static inline struct multimap_node *multimap_next(const struct multimap_node *node)
{
	struct multimap_node *next = list_first(&node->ring, struct multimap_node, ring);

	return next->first ? NULL : next;
}

#endif
