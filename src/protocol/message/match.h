/*
 * Tag matching. Posted receives and waiting messages each stay in order, and the oldest is tried
 * first. Once a search goes deep they are also indexed by class, which is an ignore mask and
 * whether a source is named. A search then costs one hash probe for each class in use, whatever the
 * depth, and a walk over the few receives posted since. The answer is always that of a plain walk.
 *
 * Posted receives are also found by context, to cancel one, and by source, to fail those of a dead
 * peer. That is a catalog of its own, which also starts only once a search goes deep.
 */
#ifndef WEFT_PROTOCOL_MESSAGE_MATCH_H
#define WEFT_PROTOCOL_MESSAGE_MATCH_H

#include "base/multimap.h"
#include "base/pool.h"

#define MATCH_SHALLOW 8
/* MPI uses about four classes. Receives of classes beyond this many are walked. */
#define MATCH_POSTED_CLASSES 2048
/* Each of these costs memory for every waiting message. Further classes share one more. */
#define MATCH_WAITING_CLASSES 16

/* What a receive asks for. A NULL source is any. */
struct pattern {
	uint64_t tag;
	uint64_t ignore;
	void *source;
};

/* Entries with the same key form a ring in their order, whose first is in the hash table. */
struct match_node {
	struct hash_node hashed;
	struct list ring;
	uint64_t tag;
	const void *source;
	uint16_t class;
	bool first;
};

struct posted {
	struct list entry;
	struct pattern pattern;
	uint64_t sequence; /* 0, and the rest is undefined, unless it is indexed or cataloged */
	struct catalog_entry *cataloged;
	struct match_node node;
};

struct waiting {
	struct list entry;
	uint64_t tag;
	void *source;
	struct waiting_node *nodes; /* one for each class that has been searched deeply */
};

struct match_class {
	uint64_t ignore;
	bool directed;
	size_t members; /* 0: the slot is free */
};

struct match_index {
	struct hash keys;
	struct match_class *classes;
	unsigned int class_count; /* slots from here on are free */
	unsigned int class_room;
};

struct matcher {
	struct list posted;
	struct list waiting;
	size_t posted_count;
	size_t waiting_count;
	size_t indexed_count; /* of posted receives: the oldest, which a deep search has met */

	uint64_t sequence;
	struct list classless;
	struct match_index posted_index;
	struct match_index waiting_index;
	struct pool waiting_nodes;

	size_t cataloged_count; /* of posted receives: again the oldest */
	const void *(*context_of)(const struct posted *posted);
	struct multimap by_context;
	struct multimap by_source;
	struct pool catalog_entries;
};

void matcher_init(struct matcher *matcher, const void *(*context_of)(const struct posted *posted));
void matcher_destroy(struct matcher *matcher);

void matcher_unindex_posted(struct matcher *matcher, struct posted *posted);
struct posted *matcher_search_posted(struct matcher *matcher, uint64_t tag, const void *source);

static inline bool pattern_matches(const struct pattern *pattern, uint64_t tag, const void *source)
{
	return !((pattern->tag ^ tag) & ~pattern->ignore) &&
	       (!pattern->source || pattern->source == source);
}

static inline void matcher_post(struct matcher *matcher, struct posted *posted)
{
	posted->sequence = 0;
	list_append(&matcher->posted, &posted->entry);
	matcher->posted_count++;
}

/* For a receive that is about to be freed: its entry is left undefined. */
static inline void matcher_unpost_unindexed(struct matcher *matcher, struct posted *posted)
{
	list_unlink(&posted->entry);
	matcher->posted_count--;
}

static inline void matcher_unpost(struct matcher *matcher, struct posted *posted)
{
	if (unlikely(posted->sequence))
		matcher_unindex_posted(matcher, posted);
	matcher_unpost_unindexed(matcher, posted);
	list_init(&posted->entry);
}

/* The oldest receive that takes this message, or NULL. It stays posted. */
static inline struct posted *matcher_find_posted(struct matcher *matcher, uint64_t tag,
						 const void *source)
{
	struct posted *oldest = list_first(&matcher->posted, struct posted, entry);

	if (unlikely(!matcher->posted_count))
		return NULL;
	if (likely(pattern_matches(&oldest->pattern, tag, source)))
		return oldest;
	return matcher_search_posted(matcher, tag, source);
}

/* The oldest receive that has this context, or that names this source; or NULL. It stays posted. */
struct posted *matcher_find_context(struct matcher *matcher, const void *context);
struct posted *matcher_find_source(struct matcher *matcher, const void *source);

/* Has the receives that name one source name another. Returns how many there were. */
size_t matcher_change_source(struct matcher *matcher, const void *from, void *to);

void matcher_hold(struct matcher *matcher, struct waiting *waiting);
void matcher_unhold(struct matcher *matcher, struct waiting *waiting);

/* The oldest message that this receive takes, or NULL. It stays held. */
struct waiting *matcher_find_waiting(struct matcher *matcher, const struct pattern *pattern);

#endif
