/* The multimap. hash_word() gives each word a different hash, so the keys need not be kept. */
#include "base/multimap.h"

struct multimap_node *multimap_first(const struct multimap *map, const void *key)
{
	struct hash_node *hashed = hash_find(&map->table, hash_word((uintptr_t)key));

	return hashed ? container_of(hashed, struct multimap_node, hashed) : NULL;
}

void multimap_add(struct multimap *map, struct multimap_node *node, const void *key)
{
	struct multimap_node *first = multimap_first(map, key);

	node->first = !first;
	if (first) {
		list_append(&first->ring, &node->ring);
	} else {
		list_init(&node->ring);
		hash_insert(&map->table, &node->hashed, hash_word((uintptr_t)key));
	}
}

void multimap_remove(struct multimap *map, struct multimap_node *node)
{
	struct multimap_node *next = multimap_next(node);

	if (node->first && next) {
		hash_replace(&map->table, &node->hashed, &next->hashed);
		next->first = true;
	} else if (node->first) {
		hash_remove(&map->table, &node->hashed);
	}
	list_unlink(&node->ring);
}
