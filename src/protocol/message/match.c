/* The matcher's indexes. Without memory for one, it walks the list. */
#include "protocol/message/match.h"

#include <stdlib.h>

/* In place of a posted receive's class. */
#define NO_CLASS UINT16_MAX
#define NOT_INDEXED (UINT16_MAX - 1)

/* The last class of waiting messages ignores every bit that any pattern without a class does. */
#define SHARED_CLASS MATCH_WAITING_CLASSES

struct waiting_node {
	struct match_node node;
	struct waiting *waiting;
	struct waiting_node *sibling;
};

struct catalog_entry {
	struct multimap_node by_context;
	struct multimap_node by_source;
	struct posted *posted;
};

void matcher_init(struct matcher *matcher, const void *(*context_of)(const struct posted *posted))
{
	*matcher = (struct matcher){ .context_of = context_of };
	list_init(&matcher->posted);
	list_init(&matcher->waiting);
	list_init(&matcher->classless);
	hash_init(&matcher->posted_index.keys);
	hash_init(&matcher->waiting_index.keys);
	pool_init(&matcher->waiting_nodes, sizeof(struct waiting_node));
	multimap_init(&matcher->by_context);
	multimap_init(&matcher->by_source);
	pool_init(&matcher->catalog_entries, sizeof(struct catalog_entry));
}

void matcher_destroy(struct matcher *matcher)
{
	hash_destroy(&matcher->posted_index.keys);
	hash_destroy(&matcher->waiting_index.keys);
	free(matcher->posted_index.classes);
	free(matcher->waiting_index.classes);
	pool_destroy(&matcher->waiting_nodes);
	multimap_destroy(&matcher->by_context);
	multimap_destroy(&matcher->by_source);
	pool_destroy(&matcher->catalog_entries);
}

struct key {
	uint64_t hash;
	uint64_t tag;
	const void *source;
	unsigned int class;
};

static inline struct key key_in_class(const struct match_index *index, unsigned int class,
				      uint64_t tag, const void *source)
{
	struct key key = { .tag = tag & ~index->classes[class].ignore,
			   .source = index->classes[class].directed ? source : NULL,
			   .class = class };

	key.hash =
		hash_word(key.tag + ((uintptr_t)key.source + class) * UINT64_C(0xff51afd7ed558ccd));
	return key;
}

static inline struct match_node *first_with_key(const struct match_index *index, struct key key)
{
	for (struct hash_node *hashed = hash_chain(&index->keys, key.hash); hashed;
	     hashed = hashed->next) {
		struct match_node *node = container_of(hashed, struct match_node, hashed);

		if (node->tag == key.tag && node->source == key.source && node->class == key.class)
			return node;
	}
	return NULL;
}

static inline void index_add(struct match_index *index, struct match_node *node, struct key key)
{
	struct match_node *first = first_with_key(index, key);

	node->tag = key.tag;
	node->source = key.source;
	node->class = (uint16_t)key.class;
	node->first = !first;
	index->classes[key.class].members++;
	if (first) {
		list_append(&first->ring, &node->ring);
	} else {
		list_init(&node->ring);
		hash_insert(&index->keys, &node->hashed, key.hash);
	}
}

static inline void index_remove(struct match_index *index, struct match_node *node)
{
	struct match_node *next = list_first(&node->ring, struct match_node, ring);

	if (node->first && next != node) {
		hash_replace(&index->keys, &node->hashed, &next->hashed);
		next->first = true;
	} else if (node->first) {
		hash_remove(&index->keys, &node->hashed);
	}
	list_remove(&node->ring);
	index->classes[node->class].members--;
	while (index->class_count && !index->classes[index->class_count - 1].members)
		index->class_count--;
}

static out_of_line bool add_class_room(struct match_index *index)
{
	unsigned int room = index->class_room ? 2 * index->class_room : 4;
	struct match_class *classes = reallocarray(index->classes, room, sizeof(*classes));

	if (classes) {
		index->classes = classes;
		index->class_room = room;
	}
	return classes;
}

/* The pattern's class, or else a free slot made ready for it, or else NO_CLASS. */
static inline unsigned int class_of(struct match_index *index, const struct pattern *pattern,
				    unsigned int limit)
{
	unsigned int vacant = index->class_count;
	bool directed = pattern->source;

	for (unsigned int class = 0; class < index->class_count; class ++) {
		const struct match_class *candidate = &index->classes[class];

		if (!candidate->members)
			vacant = class;
		else if (candidate->ignore == pattern->ignore && candidate->directed == directed)
			return class;
	}
	if (vacant >= limit || (vacant == index->class_room && !add_class_room(index)))
		return NO_CLASS;
	index->classes[vacant] = (struct match_class){ pattern->ignore, directed, 0 };
	if (vacant == index->class_count)
		index->class_count++;
	return vacant;
}

static struct posted *posted_of(struct list *entry)
{
	return container_of(entry, struct posted, entry);
}

static void index_posted(struct matcher *matcher, struct posted *posted)
{
	struct match_index *index = &matcher->posted_index;
	unsigned int class = class_of(index, &posted->pattern, MATCH_POSTED_CLASSES);

	if (!posted->sequence)
		posted->cataloged = NULL;
	posted->sequence = ++matcher->sequence;
	matcher->indexed_count++;
	if (class == NO_CLASS) {
		posted->node.class = NO_CLASS;
		list_append(&matcher->classless, &posted->node.ring);
		return;
	}
	index_add(index, &posted->node,
		  key_in_class(index, class, posted->pattern.tag, posted->pattern.source));
}

static bool catalog(struct matcher *matcher, struct posted *posted)
{
	struct catalog_entry *entry = pool_get(&matcher->catalog_entries);

	if (!entry)
		return false;
	if (!posted->sequence) {
		posted->sequence = ++matcher->sequence;
		posted->node.class = NOT_INDEXED;
	}
	posted->cataloged = entry;
	entry->posted = posted;
	multimap_add(&matcher->by_context, &entry->by_context, matcher->context_of(posted));
	multimap_add(&matcher->by_source, &entry->by_source, posted->pattern.source);
	matcher->cataloged_count++;
	return true;
}

static out_of_line void uncatalog(struct matcher *matcher, struct catalog_entry *entry)
{
	multimap_remove(&matcher->by_context, &entry->by_context);
	multimap_remove(&matcher->by_source, &entry->by_source);
	pool_put(&matcher->catalog_entries, entry);
	matcher->cataloged_count--;
}

/* Where the newest `count` receives start. */
static struct list *newest_posted(struct matcher *matcher, size_t count)
{
	struct list *entry = &matcher->posted;

	while (count--)
		entry = entry->previous;
	return entry;
}

/* Catalogs all but a few receives. Returns where the others start, which the caller walks. */
static struct list *update_catalog(struct matcher *matcher)
{
	size_t fresh = matcher->posted_count - matcher->cataloged_count;
	struct list *entry = newest_posted(matcher, fresh);

	for (; fresh > MATCH_SHALLOW && catalog(matcher, posted_of(entry)); fresh--)
		entry = entry->next;
	return entry;
}

struct posted *matcher_find_context(struct matcher *matcher, const void *context)
{
	struct list *entry = update_catalog(matcher);
	struct multimap_node *node = multimap_first(&matcher->by_context, context);

	if (node)
		return container_of(node, struct catalog_entry, by_context)->posted;
	for (; entry != &matcher->posted; entry = entry->next) {
		if (matcher->context_of(posted_of(entry)) == context)
			return posted_of(entry);
	}
	return NULL;
}

struct posted *matcher_find_source(struct matcher *matcher, const void *source)
{
	struct list *entry = update_catalog(matcher);
	struct multimap_node *node = multimap_first(&matcher->by_source, source);

	if (node)
		return container_of(node, struct catalog_entry, by_source)->posted;
	for (; entry != &matcher->posted; entry = entry->next) {
		if (posted_of(entry)->pattern.source == source)
			return posted_of(entry);
	}
	return NULL;
}

void matcher_unindex_posted(struct matcher *matcher, struct posted *posted)
{
	if (unlikely(posted->cataloged)) {
		uncatalog(matcher, posted->cataloged);
		if (posted->node.class == NOT_INDEXED)
			return;
	}
	if (posted->node.class == NO_CLASS)
		list_remove(&posted->node.ring);
	else
		index_remove(&matcher->posted_index, &posted->node);
	matcher->indexed_count--;
}

/* Takes every receive out of the index and the catalog, which later searches make anew. */
static void unindex_all(struct matcher *matcher)
{
	list_for_each(&matcher->posted, struct posted, posted, entry) {
		if (posted->sequence)
			matcher_unindex_posted(matcher, posted);
		posted->sequence = 0;
	}
}

size_t matcher_change_source(struct matcher *matcher, const void *from, void *to)
{
	struct match_index *index = &matcher->posted_index;
	struct posted *posted = matcher_find_source(matcher, from);
	size_t count = 0;

	if (!posted)
		return 0;
	/* Receives with one key must stay in the order of their posting. */
	if (matcher_find_source(matcher, to)) {
		unindex_all(matcher);
		list_for_each(&matcher->posted, struct posted, each, entry) {
			count += each->pattern.source == from;
			each->pattern.source =
				each->pattern.source == from ? to : each->pattern.source;
		}
		return count;
	}
	for (; posted; posted = matcher_find_source(matcher, from), count++) {
		unsigned int class = posted->sequence ? posted->node.class : NOT_INDEXED;

		posted->pattern.source = to;
		if (posted->sequence && posted->cataloged) {
			multimap_remove(&matcher->by_source, &posted->cataloged->by_source);
			multimap_add(&matcher->by_source, &posted->cataloged->by_source, to);
		}
		if (class != NOT_INDEXED && class != NO_CLASS) {
			/* Keep the class from being freed while its only member is out. */
			index->classes[class].members++;
			index_remove(index, &posted->node);
			index_add(index, &posted->node,
				  key_in_class(index, class, posted->pattern.tag, to));
			index->classes[class].members--;
		}
	}
	return count;
}

static struct posted *older(struct posted *best, struct posted *other)
{
	return best && best->sequence < other->sequence ? best : other;
}

static inline struct posted *search_index(const struct matcher *matcher, uint64_t tag,
					  const void *source)
{
	const struct match_index *index = &matcher->posted_index;
	struct posted *best = NULL;

	for (unsigned int class = 0; class < index->class_count; class ++) {
		struct match_node *node =
			first_with_key(index, key_in_class(index, class, tag, source));

		if (node)
			best = older(best, container_of(node, struct posted, node));
	}
	list_for_each(&matcher->classless, struct posted, posted, node.ring) {
		if (pattern_matches(&posted->pattern, tag, source))
			return older(best, posted);
	}
	return best;
}

/*
 * For more receives outside the index than are worth a walk, or for more classes than are worth a
 * probe each if the answer is near the front.
 */
static out_of_line struct posted *search_deeply(struct matcher *matcher, uint64_t tag,
						const void *source)
{
	size_t depth = matcher->posted_index.class_count;
	struct list *entry = matcher->posted.next;

	if (depth <= MATCH_SHALLOW)
		depth = matcher->indexed_count ? 0 : MATCH_SHALLOW;
	for (; depth--; entry = entry->next) {
		if (entry == &matcher->posted)
			return NULL;
		if (pattern_matches(&posted_of(entry)->pattern, tag, source))
			return posted_of(entry);
	}
	entry = newest_posted(matcher, matcher->posted_count - matcher->indexed_count);
	for (; entry != &matcher->posted; entry = entry->next)
		index_posted(matcher, posted_of(entry));
	return search_index(matcher, tag, source);
}

/* The newest receives are walked, so a short-lived one behind long-lived ones is never indexed. */
struct posted *matcher_search_posted(struct matcher *matcher, uint64_t tag, const void *source)
{
	size_t fresh = matcher->posted_count - matcher->indexed_count;
	struct posted *best;

	if (fresh > MATCH_SHALLOW || matcher->posted_index.class_count > MATCH_SHALLOW)
		return search_deeply(matcher, tag, source);
	best = search_index(matcher, tag, source);
	if (best)
		return best;
	for (struct list *entry = matcher->posted.previous; fresh--; entry = entry->previous) {
		if (pattern_matches(&posted_of(entry)->pattern, tag, source))
			best = posted_of(entry);
	}
	return best;
}

static bool index_waiting(struct matcher *matcher, struct waiting *waiting, unsigned int class)
{
	struct match_index *index = &matcher->waiting_index;
	struct waiting_node *node = pool_get(&matcher->waiting_nodes);

	if (!node)
		return false;
	node->waiting = waiting;
	node->sibling = waiting->nodes;
	waiting->nodes = node;
	index_add(index, &node->node, key_in_class(index, class, waiting->tag, waiting->source));
	return true;
}

static void unindex_waiting(struct matcher *matcher, struct waiting *waiting)
{
	while (waiting->nodes) {
		struct waiting_node *node = waiting->nodes;

		waiting->nodes = node->sibling;
		index_remove(&matcher->waiting_index, &node->node);
		pool_put(&matcher->waiting_nodes, node);
	}
}

/* A class must index every waiting message, so without memory all classes are dropped. */
static void drop_waiting_index(struct matcher *matcher)
{
	list_for_each(&matcher->waiting, struct waiting, waiting, entry)
		unindex_waiting(matcher, waiting);
	matcher->waiting_index.class_count = 0;
}

void matcher_hold(struct matcher *matcher, struct waiting *waiting)
{
	waiting->nodes = NULL;
	list_append(&matcher->waiting, &waiting->entry);
	matcher->waiting_count++;
	for (unsigned int class = 0; class < matcher->waiting_index.class_count; class ++) {
		if (!index_waiting(matcher, waiting, class))
			drop_waiting_index(matcher);
	}
}

void matcher_unhold(struct matcher *matcher, struct waiting *waiting)
{
	list_remove(&waiting->entry);
	matcher->waiting_count--;
	unindex_waiting(matcher, waiting);
}

static unsigned int fill_class(struct matcher *matcher, unsigned int class)
{
	list_for_each(&matcher->waiting, struct waiting, waiting, entry) {
		if (!index_waiting(matcher, waiting, class)) {
			drop_waiting_index(matcher);
			return NO_CLASS;
		}
	}
	return class;
}

/* Its node is the first of each message, since no class is made after it. */
static void empty_shared_class(struct matcher *matcher)
{
	list_for_each(&matcher->waiting, struct waiting, waiting, entry) {
		struct waiting_node *node = waiting->nodes;

		assert(node->node.class == SHARED_CLASS);
		waiting->nodes = node->sibling;
		index_remove(&matcher->waiting_index, &node->node);
		pool_put(&matcher->waiting_nodes, node);
	}
}

/* The shared class only ever widens, so it is rebuilt at most once for each bit. */
static out_of_line unsigned int shared_class(struct matcher *matcher, const struct pattern *pattern)
{
	struct match_index *index = &matcher->waiting_index;
	struct match_class wide = { pattern->ignore, pattern->source, 0 };

	if (index->class_count > SHARED_CLASS) {
		const struct match_class *old = &index->classes[SHARED_CLASS];

		wide.ignore |= old->ignore;
		wide.directed &= old->directed;
		if (wide.ignore == old->ignore && wide.directed == old->directed)
			return SHARED_CLASS;
		empty_shared_class(matcher);
	}
	if (index->class_count < SHARED_CLASS ||
	    (index->class_room == SHARED_CLASS && !add_class_room(index)))
		return NO_CLASS;
	index->classes[index->class_count++] = wide;
	return fill_class(matcher, SHARED_CLASS);
}

static unsigned int indexed_class(struct matcher *matcher, const struct pattern *pattern)
{
	unsigned int class = class_of(&matcher->waiting_index, pattern, MATCH_WAITING_CLASSES);

	if (class == NO_CLASS)
		return shared_class(matcher, pattern);
	return matcher->waiting_index.classes[class].members ? class : fill_class(matcher, class);
}

/* In any class but the shared one, the first message with the key is the answer. */
static struct waiting *search_class(const struct match_index *index, unsigned int class,
				    const struct pattern *pattern)
{
	struct match_node *node =
		first_with_key(index, key_in_class(index, class, pattern->tag, pattern->source));

	while (node) {
		struct waiting *waiting = container_of(node, struct waiting_node, node)->waiting;

		if (class != SHARED_CLASS ||
		    pattern_matches(pattern, waiting->tag, waiting->source))
			return waiting;
		node = list_first(&node->ring, struct match_node, ring);
		if (node->first)
			break;
	}
	return NULL;
}

struct waiting *matcher_find_waiting(struct matcher *matcher, const struct pattern *pattern)
{
	struct waiting *oldest = list_first(&matcher->waiting, struct waiting, entry);
	unsigned int class = NO_CLASS;

	if (matcher->waiting_count > MATCH_SHALLOW &&
	    !pattern_matches(pattern, oldest->tag, oldest->source))
		class = indexed_class(matcher, pattern);
	if (class != NO_CLASS)
		return search_class(&matcher->waiting_index, class, pattern);
	list_for_each(&matcher->waiting, struct waiting, waiting, entry) {
		if (pattern_matches(pattern, waiting->tag, waiting->source))
			return waiting;
	}
	return NULL;
}
