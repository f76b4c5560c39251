/*
 * An intrusive priority queue: a pairing heap. Adding takes constant time, and removing takes
 * logarithmic time, amortized. Equal keys come out in the order in which they were added. It
 * allocates nothing and has no lock. Nodes point at each other and at the heap, so neither a heap
 * that has nodes nor a node that is in a heap may be moved or copied.
 */
#ifndef WEFT_BASE_HEAP_H
#define WEFT_BASE_HEAP_H

#include "base/compiler.h"

/* A zeroed node is in no heap. */
struct heap_node {
	struct heap_node **link; /* the pointer that points at this node; NULL outside a heap */
	struct heap_node *child;
	struct heap_node *sibling;
	uint64_t key;
	uint64_t sequence; /* decides between equal keys */
};

/* A zeroed heap is empty. */
struct heap {
	struct heap_node *first; /* has the lowest key */
	uint64_t sequence;
};

static inline bool heap_empty(const struct heap *heap)
{
	return !heap->first;
}

static inline void heap_node_init(struct heap_node *node)
{
	node->link = NULL;
}

static inline bool heap_node_queued(const struct heap_node *node)
{
	return node->link;
}

/* Whether `node` would come out before `other`. */
static inline bool heap_node_precedes(const struct heap_node *node, const struct heap_node *other)
{
	return node->key != other->key ? node->key < other->key : node->sequence < other->sequence;
}

void heap_add(struct heap *heap, struct heap_node *node, uint64_t key);

/* Takes the node out of whichever heap it is in. Harmless for a node that is in none. */
void heap_remove(struct heap_node *node);

#endif
