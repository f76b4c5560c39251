/* Several threads may make the first call at once, and nest others in it. */
#include <pthread.h>

#include "fixture.h"

static void *count_entries(void *count)
{
	struct fi_info *list;

	fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &list);
	for (struct fi_info *entry = list; entry; entry = entry->next)
		++*(int *)count;
	fi_freeinfo(list);
	return NULL;
}

static void threads_race_for_the_first_call(void **state)
{
	pthread_t threads[8];
	int counts[8] = { 0 };

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	for (int i = 0; i < 8; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, count_entries, &counts[i]), 0);
	for (int i = 0; i < 8; i++) {
		pthread_join(threads[i], NULL);
		assert_int_equal(counts[i], 3 * 2 + 2);
	}
	assert_string_equal(fixture_initialised, "shm udp tcp ");
}

int main(void)
{
	const struct CMUnitTest tests[] = { CORE_TEST(threads_race_for_the_first_call) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
