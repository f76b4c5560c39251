/* The pairing heap: a tree in which every node precedes its children. */
#include "base/heap.h"

static void attach(struct heap_node **link, struct heap_node *node)
{
	*link = node;
	if (node)
		node->link = link;
}

/* Joins two trees. The caller sets the `link` and `sibling` of the root that is returned. */
static struct heap_node *join(struct heap_node *one, struct heap_node *other)
{
	struct heap_node *parent = heap_node_precedes(one, other) ? one : other;
	struct heap_node *child = parent == one ? other : one;

	attach(&child->sibling, parent->child);
	attach(&parent->child, child);
	return parent;
}

/* Joining in pairs, and then the pairs from last to first, is what keeps later removals cheap. */
static struct heap_node *join_siblings(struct heap_node *next)
{
	struct heap_node *pairs = NULL, *root;

	while (next) {
		struct heap_node *pair = next, *second = next->sibling;

		next = second ? second->sibling : NULL;
		if (second)
			pair = join(pair, second);
		pair->sibling = pairs;
		pairs = pair;
	}
	root = pairs;
	for (next = pairs->sibling; next;) {
		struct heap_node *pair = next;

		next = pair->sibling;
		root = join(root, pair);
	}
	return root;
}

void heap_add(struct heap *heap, struct heap_node *node, uint64_t key)
{
	assert(!heap_node_queued(node));
	*node = (struct heap_node){ .key = key, .sequence = heap->sequence++ };
	attach(&heap->first, heap->first ? join(heap->first, node) : node);
	heap->first->sibling = NULL;
}

/* The node's children, joined into one tree, take its place. */
void heap_remove(struct heap_node *node)
{
	struct heap_node *replacement = node->sibling;

	if (!heap_node_queued(node))
		return;
	if (node->child) {
		replacement = join_siblings(node->child);
		attach(&replacement->sibling, node->sibling);
	}
	attach(node->link, replacement);
	node->link = NULL;
}
