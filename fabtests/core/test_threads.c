/* Several threads may make the first call at once, nest others in it, and fork meanwhile. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_ext.h>

#include "fixture.h"

/* Those of the built-in providers and of the installed ofi_rxm, and then the other names. */
#define ENTRIES (3 * 2 + 2 + 2)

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
		assert_int_equal(counts[i], ENTRIES);
	}
	assert_string_equal(fixture_initialised, "shm udp tcp ");
}

static atomic_bool in_logger, about_to_fork, forked;

static int log_all(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem, uint64_t flags)
{
	return 1;
}

/* The first line comes while the providers are being loaded, under the registry's lock. */
static void dawdle(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem, const char *function, int line,
		   const char *message)
{
	if (about_to_fork)
		return;
	in_logger = true;
	while (!about_to_fork)
		usleep(1000);
	usleep(50000);
	in_logger = false;
}

/* A thread that had ended before the fork would be one that the child never joins: a leak. */
static void *count_and_outlive_the_fork(void *count)
{
	count_entries(count);
	while (!forked)
		usleep(1000);
	return NULL;
}

static void fork_waits_for_another_threads_call(void **state)
{
	static struct fi_ops_log ops = { .size = sizeof(ops), .enabled = log_all, .log = dawdle };
	static struct fid_logging logger = { .ops = &ops };
	int count = 0, status;
	pthread_t thread;
	pid_t child;

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	assert_int_equal(fi_import_log(fi_version(), 0, &logger), 0);
	assert_int_equal(pthread_create(&thread, NULL, count_and_outlive_the_fork, &count), 0);
	while (!in_logger)
		usleep(1000);
	about_to_fork = true;
	child = fork();
	if (!child) {
		int own_count = 0;

		alarm(20);
		count_entries(&own_count);
		_exit(in_logger ? 0 : own_count);
	}
	forked = true;
	pthread_join(thread, NULL);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), ENTRIES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CORE_TEST(threads_race_for_the_first_call),
		CORE_TEST(fork_waits_for_another_threads_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
