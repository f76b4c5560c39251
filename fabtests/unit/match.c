/* The matcher against a plain list: after any history, both must give the same answer. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <inttypes.h>

#include "protocol/message/match.h"

#define SEEDS 200
#define STEPS 2000
#define DEPTH_LIMIT 300

/* Entries are never reused, so the list is the live ones in the order of the array. */
struct entry {
	bool live;
	const void *context;
	struct posted posted;
	struct waiting waiting;
};

struct side {
	bool receives;
	struct entry entries[STEPS];
	size_t used;
	size_t live;
	size_t oldest; /* none before this is live */
};

static struct trial {
	uint64_t seed;
	uint64_t random;
	uint64_t tags, masks, sources; /* how many of each are in use */
	struct matcher matcher;
	struct side receives, messages;
} trial;

/* Which of the matcher's modes the trials have been through. */
static struct {
	size_t shallow, indexed, mixed, many_classes, waiting_indexed, waiting_classes_full;
	size_t cataloged_further, indexed_further;
} seen;

static uint64_t draw(uint64_t bound)
{
	trial.random += UINT64_C(0x9e3779b97f4a7c15);
	return hash_word(hash_word(trial.random)) % bound;
}

/* Few bits, at both ends of the word, so that tags collide under masks. */
static uint64_t spread(uint64_t bits)
{
	return (bits & 0xf) | (bits >> 4) << 60;
}

static void *draw_source(void)
{
	static char sources[8];

	return &sources[draw(trial.sources)];
}

static const void *draw_context(void)
{
	static char contexts[DEPTH_LIMIT];

	return draw(8) ? &contexts[draw(ARRAY_SIZE(contexts))] : NULL;
}

static const void *context_of(const struct posted *posted)
{
	return container_of(posted, struct entry, posted)->context;
}

static struct pattern draw_pattern(void)
{
	uint64_t mask = draw(trial.masks), tag = spread(draw(trial.tags));

	return (struct pattern){ tag, mask == 5 ? UINT64_MAX : spread(mask * 23 % 256),
				 draw(2) ? draw_source() : NULL };
}

static bool takes(const struct pattern *pattern, uint64_t tag, const void *source)
{
	return (pattern->tag | pattern->ignore) == (tag | pattern->ignore) &&
	       (pattern->source == NULL || pattern->source == source);
}

static struct entry *walk(struct side *side, const struct pattern *pattern, uint64_t tag,
			  const void *source)
{
	while (side->oldest < side->used && !side->entries[side->oldest].live)
		side->oldest++;
	for (size_t i = side->oldest; i < side->used; i++) {
		struct entry *entry = &side->entries[i];

		if (entry->live &&
		    (side->receives ? takes(&entry->posted.pattern, tag, source)
				    : takes(pattern, entry->waiting.tag, entry->waiting.source)))
			return entry;
	}
	return NULL;
}

static void add(struct side *side)
{
	struct entry *entry = &side->entries[side->used++];

	entry->live = true;
	side->live++;
	if (side->receives) {
		entry->posted.pattern = draw_pattern();
		entry->context = draw_context();
		matcher_post(&trial.matcher, &entry->posted);
	} else {
		entry->waiting.tag = spread(draw(trial.tags));
		entry->waiting.source = draw_source();
		matcher_hold(&trial.matcher, &entry->waiting);
	}
}

static void take_out(struct side *side, struct entry *entry)
{
	if (!entry || !entry->live)
		return;
	entry->live = false;
	side->live--;
	if (side->receives)
		matcher_unpost(&trial.matcher, &entry->posted);
	else
		matcher_unhold(&trial.matcher, &entry->waiting);
}

static struct entry *search(struct side *side)
{
	struct pattern pattern = draw_pattern();
	void *source = draw_source();
	struct entry *expected = walk(side, &pattern, pattern.tag, source);
	bool same = side->receives ? matcher_find_posted(&trial.matcher, pattern.tag, source) ==
					     (expected ? &expected->posted : NULL)
				   : matcher_find_waiting(&trial.matcher, &pattern) ==
					     (expected ? &expected->waiting : NULL);

	if (!same)
		fail_msg("with seed %" PRIu64 ", the answer is not the list's", trial.seed);
	return expected;
}

/* As a cancel does, or the death of a peer. */
static struct entry *search_catalog(struct side *side)
{
	bool by_source = draw(2);
	const void *key = by_source ? draw_source() : draw_context();
	struct entry *expected = NULL;

	for (size_t i = side->oldest; i < side->used && !expected; i++) {
		struct entry *entry = &side->entries[i];

		if (entry->live &&
		    (by_source ? entry->posted.pattern.source : entry->context) == key)
			expected = entry;
	}
	if ((by_source ? matcher_find_source : matcher_find_context)(&trial.matcher, key) !=
	    (expected ? &expected->posted : NULL))
		fail_msg("with seed %" PRIu64 ", the catalog's answer is not the list's",
			 trial.seed);
	return expected;
}

/* Drifts toward a depth: by adding, or else by matching, peeking and cancelling. */
static void step(struct side *side, size_t depth)
{
	uint64_t choice = draw(10);

	if (choice < (side->live < depth ? 7 : 1))
		add(side);
	else if (side->receives && trial.seed % 2 && !draw(8))
		take_out(side, search_catalog(side));
	else if (choice == 9)
		search(side);
	else if (choice % 2 && side->used > side->oldest)
		take_out(side, &side->entries[side->oldest + draw(side->used - side->oldest)]);
	else
		take_out(side, search(side));
}

static void note_modes(const struct matcher *matcher)
{
	seen.shallow += !matcher->indexed_count && matcher->posted_count > 1;
	seen.indexed += matcher->indexed_count > 0;
	seen.mixed += matcher->indexed_count && matcher->indexed_count < matcher->posted_count;
	seen.many_classes += matcher->posted_index.class_count > MATCH_SHALLOW;
	seen.cataloged_further += matcher->cataloged_count > matcher->indexed_count;
	seen.indexed_further +=
		matcher->cataloged_count && matcher->cataloged_count < matcher->indexed_count;
	seen.waiting_indexed += matcher->waiting_index.class_count > 0;
	seen.waiting_classes_full += matcher->waiting_index.class_count > MATCH_WAITING_CLASSES;
}

static void empty(struct side *side)
{
	for (size_t i = 0; i < side->used; i++)
		take_out(side, &side->entries[i]);
}

static void run_trial(uint64_t seed)
{
	const struct matcher *matcher = &trial.matcher;
	size_t depth = 0;

	trial = (struct trial){ .seed = seed, .random = seed, .receives.receives = true };
	trial.tags = (uint64_t)1 << draw(9);
	trial.masks = 1 + draw(24);
	trial.sources = 1 + draw(8);
	matcher_init(&trial.matcher, context_of);
	for (int i = 0; i < STEPS; i++) {
		if (i % 200 == 0)
			depth = draw(2) ? draw((uint64_t)2 * MATCH_SHALLOW) : draw(DEPTH_LIMIT);
		step(&trial.receives, depth);
		step(&trial.messages, depth);
		assert_int_equal(matcher->posted_count, trial.receives.live);
		assert_int_equal(matcher->waiting_count, trial.messages.live);
		note_modes(matcher);
	}
	empty(&trial.receives);
	empty(&trial.messages);
	assert_int_equal(matcher->indexed_count + matcher->cataloged_count, 0);
	assert_int_equal(matcher->by_context.table.count + matcher->by_source.table.count, 0);
	assert_int_equal(matcher->posted_index.keys.count + matcher->waiting_index.keys.count, 0);
	assert_int_equal(matcher->posted_index.class_count + matcher->waiting_index.class_count, 0);
	matcher_destroy(&trial.matcher);
}

static void answers_are_those_of_a_list(void **state)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		run_trial(seed);
	assert_true(seen.shallow && seen.indexed && seen.mixed && seen.many_classes);
	assert_true(seen.cataloged_further && seen.indexed_further);
	assert_true(seen.waiting_indexed && seen.waiting_classes_full);
}

static void receives_beyond_the_last_class_are_found(void **state)
{
	static struct entry entries[MATCH_POSTED_CLASSES + 100];
	struct matcher matcher;

	matcher_init(&matcher, context_of);
	/* Each tag is posted twice, with different masks, and for the last 100 the second is
	 * walked. */
	for (uint64_t i = 0; i < ARRAY_SIZE(entries); i++) {
		entries[i].posted.pattern =
			(struct pattern){ i % (ARRAY_SIZE(entries) / 2), i << 32, NULL };
		matcher_post(&matcher, &entries[i].posted);
	}
	assert_null(matcher_find_posted(&matcher, UINT32_MAX, NULL));
	assert_false(list_empty(&matcher.classless));
	for (size_t tag = ARRAY_SIZE(entries) / 2; tag--;) {
		for (size_t i = tag; i < ARRAY_SIZE(entries); i += ARRAY_SIZE(entries) / 2) {
			assert_ptr_equal(matcher_find_posted(&matcher, tag, NULL),
					 &entries[i].posted);
			matcher_unpost(&matcher, &entries[i].posted);
		}
	}
	matcher_destroy(&matcher);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(answers_are_those_of_a_list),
		cmocka_unit_test(receives_beyond_the_last_class_are_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
