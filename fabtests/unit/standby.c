/* Handing a worker between the program and the standby thread, and what that does to its lock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <unistd.h>

#include "link/worker.h"

#define ROUNDS 24

static struct standby standby;
static struct worker *worker;

static int set_up(void **state)
{
	standby_init(&standby);
	return worker_create(clock_now, &worker) || standby_add(&standby, worker);
}

static int tear_down(void **state)
{
	standby_remove(&standby, worker);
	standby_stop(&standby);
	worker_release(worker);
	return 0;
}

/* Returns once the thread has taken over and gone to sleep. */
static void stay_away(void)
{
	for (bool serving = false; !serving; usleep(200)) {
		lock_take(&standby.lock);
		serving = worker->standby.duty == STANDBY_SERVING;
		lock_release(&standby.lock);
	}
}

/* Returns the sleepers that the call found. */
static unsigned int call(bool polls)
{
	unsigned int sleepers;

	worker_enter(worker);
	sleepers = worker->sleepers;
	if (polls)
		worker_progress(worker);
	worker_leave(worker);
	return sleepers;
}

static bool has_bias(void)
{
	if (!lock_take_by_bias(&worker->lock))
		return false;
	lock_release_by_bias(&worker->lock);
	return true;
}

/*
 * In these tests the program may lose the processor at any point, and the thread then rightly takes
 * over. So what depends on that not happening must hold in one round of many.
 */
static void a_poll_dismisses_the_thread_and_a_lone_call_does_not(void **state)
{
	bool dismissed = false;

	for (int round = 0; round < ROUNDS; round++) {
		stay_away();
		assert_int_equal(call(false), 1);
		assert_int_equal(call(true), 1);
		dismissed |= !call(true);
	}
	assert_true(dismissed);
}

static void a_burst_of_calls_dismisses_the_thread(void **state)
{
	bool dismissed = false;

	for (int round = 0; round < ROUNDS; round++) {
		stay_away();
		for (int i = 0; i < 8; i++)
			call(false);
		dismissed |= !call(false);
	}
	assert_true(dismissed);
}

/* If each takeover made the bias harder to earn, the later rounds would never have it. */
static void the_program_soon_has_the_bias_back(void **state)
{
	bool regained = false;

	if (!can_fence_all_threads())
		skip();
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < 40; i++)
			call(true);
		regained |= round >= ROUNDS / 2 && has_bias();
		while (!has_bias())
			call(true);
		stay_away();
	}
	assert_true(regained);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_poll_dismisses_the_thread_and_a_lone_call_does_not, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_burst_of_calls_dismisses_the_thread, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(the_program_soon_has_the_bias_back, set_up,
						tear_down),
	};

	alarm(60);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
