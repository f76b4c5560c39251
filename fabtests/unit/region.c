/* The table of regions: what a lookup without the lock may and may not see. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sched.h>

#include "memory/region.h"

#define READERS 3
#define CLOSINGS 200
#define STEADY_KEY 1
#define CHANGING_KEY 2
#define ENOUGH_TO_BE_HOT 300

static struct region_table table;
static struct region_reader reader;
static uint64_t words[READERS];

static int set_up(void **state)
{
	region_table_init(&table);
	region_reader_open(&reader, &table, NULL);
	return 0;
}

static int tear_down(void **state)
{
	region_reader_close(&reader);
	region_table_destroy(&table);
	return 0;
}

static struct region *open_region(uint64_t key)
{
	struct region *region =
		region_new(&table, &(struct iovec){ words, sizeof(words) }, 1, FI_REMOTE_WRITE);

	assert_non_null(region);
	assert_true(region_publish(&table, region, key));
	region_enable(region);
	return region;
}

static void close_region(struct region *region)
{
	region_disable(region);
	while (region_is_pinned(&table, region))
		sched_yield();
	region_free(&table, region);
}

static struct region *pin(struct region_reader *by, uint64_t key)
{
	const char *why;

	return region_pin(by, &(struct fi_rma_iov){ 0, sizeof(words), key }, FI_REMOTE_WRITE, &why);
}

static void use(struct region *region, uint64_t key, int times)
{
	while (times--) {
		assert_ptr_equal(pin(&reader, key), region);
		region_unpin(&reader, region);
	}
}

static void every_key_is_found_as_the_table_grows_and_shrinks(void **state)
{
	static struct region *regions[1000];

	for (size_t key = 0; key < ARRAY_SIZE(regions); key++)
		regions[key] = open_region(key);
	for (size_t key = 0; key < ARRAY_SIZE(regions); key += 2)
		close_region(regions[key]);
	for (size_t key = 0; key < ARRAY_SIZE(regions); key += 2) {
		assert_null(pin(&reader, key));
		use(regions[key + 1], key + 1, 1);
	}
	assert_null(pin(&reader, FI_KEY_NOTAVAIL));
}

/* The lock is not recursive, so a lookup that took it would never return. */
static void a_lookup_takes_no_lock(void **state)
{
	struct region *region = open_region(STEADY_KEY);

	lock_take(&table.lock);
	use(region, STEADY_KEY, ENOUGH_TO_BE_HOT);
	lock_release(&table.lock);
}

static void closing_sees_pins_of_both_kinds(void **state)
{
	struct region *region = open_region(STEADY_KEY);

	use(region, STEADY_KEY, ENOUGH_TO_BE_HOT);
	assert_ptr_equal(pin(&reader, STEADY_KEY), region);
	assert_int_equal(region->pins, can_fence_all_threads() ? 0 : 1);
	assert_true(region_disable(region));
	assert_true(region_is_pinned(&table, region));
	assert_null(pin(&reader, STEADY_KEY));
	region_enable(region);
	assert_ptr_equal(pin(&reader, STEADY_KEY), region);
	region_keep_pins(&reader);
	assert_int_equal(region->pins, 2);
	assert_true(region_disable(region));
	region_unpin(&reader, region);
	assert_true(region_is_pinned(&table, region));
	region_unpin(&reader, region);
	assert_false(region_is_pinned(&table, region));
}

static atomic_bool stopping;
static atomic_uint faults, accesses;
static bool closed; /* not atomic, so that ThreadSanitizer judges what closing orders */

static void *access_regions(void *word)
{
	struct region_reader own;

	region_reader_open(&own, &table, NULL);
	for (unsigned int round = 0; !stopping; round++) {
		struct region *region = pin(&own, STEADY_KEY);

		if (region)
			region_unpin(&own, region);
		else
			faults++;
		region = pin(&own, CHANGING_KEY);
		if (!region) {
			sched_yield();
			continue;
		}
		if (round % 8 == 0)
			region_keep_pins(&own);
		/* Gives the closing thread its turn while the region is pinned. */
		for (int turn = 0; round % 127 == 0 && turn < 10 && !*(volatile bool *)&closed;
		     turn++)
			sched_yield();
		++*(uint64_t *)word;
		if (*(volatile bool *)&closed)
			faults++;
		region_unpin(&own, region);
		atomic_fetch_add_explicit(&accesses, 1, memory_order_relaxed);
	}
	region_reader_close(&own);
	return NULL;
}

static void no_access_outlasts_closing_while_the_table_changes(void **state)
{
	struct region *region = open_region(CHANGING_KEY);
	pthread_t threads[READERS];

	open_region(STEADY_KEY);
	for (int i = 0; i < READERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, access_regions, &words[i]), 0);
	for (int i = 0; i < CLOSINGS; i++) {
		unsigned int goal = accesses + (i % 2 ? ENOUGH_TO_BE_HOT : 1);

		while (atomic_load_explicit(&accesses, memory_order_relaxed) < goal)
			sched_yield();
		close_region(region);
		*(volatile bool *)&closed = true;
		/* This reuses the closed region under another key, and makes the table grow. */
		open_region(CHANGING_KEY + 1 + i);
		sched_yield();
		*(volatile bool *)&closed = false;
		region = open_region(CHANGING_KEY);
	}
	stopping = true;
	for (int i = 0; i < READERS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
	assert_int_equal(faults, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_key_is_found_as_the_table_grows_and_shrinks),
		TEST(a_lookup_takes_no_lock),
		TEST(closing_sees_pins_of_both_kinds),
		TEST(no_access_outlasts_closing_while_the_table_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
