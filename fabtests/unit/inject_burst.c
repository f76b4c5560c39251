/* Which injects a link may hold, for programs of several habits, on a clock that the test moves. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tcp/inject_burst.h"

#define WINDOW 64
#define COMPUTING (INJECT_PAUSE + 1)

static struct worker worker;
static struct inject_burst burst;
static uint64_t time_shown;

static uint64_t stopped_clock(void)
{
	return time_shown;
}

static int set_up(void **state)
{
	worker = (struct worker){ .clock = stopped_clock, .standby.duty = STANDBY_ASIDE };
	burst = (struct inject_burst){ 0 };
	time_shown = SECOND;
	return 0;
}

/* Injects `gap` apart, and polls `pause` after the last. Returns how many left at once. */
static int send_burst(int frames, uint64_t gap, uint64_t pause)
{
	int at_once = 0;

	for (int i = 0; i < frames; i++) {
		bool held;

		time_shown += gap;
		held = inject_burst_holds(&burst, &worker);
		assert_true(!held || (i > 0 && burst.watched));
		at_once += !held;
	}
	time_shown += pause;
	worker.passes++;
	inject_burst_end(&burst, &worker);
	return at_once;
}

static void stream(void)
{
	for (int i = 0; i < INJECT_STREAK_TO_HOLD_MORE; i++)
		assert_int_equal(send_burst(WINDOW, 0, 0),
				 i < INJECT_STREAK_TO_HOLD ? WINDOW : INJECT_BURST_FEW);
	assert_int_equal(send_burst(WINDOW, 0, 0), 1);
}

static void expect_none_held(int frames, uint64_t gap, uint64_t pause)
{
	for (int i = 0; i < 4 * INJECT_STREAK_TO_HOLD_MORE; i++)
		assert_int_equal(send_burst(frames, gap, pause), frames);
}

static void a_few_injects_never_wait(void **state)
{
	expect_none_held(INJECT_BURST_FEW, 0, 0);
}

static void a_program_that_computes_after_its_bursts_never_waits(void **state)
{
	expect_none_held(WINDOW, 0, COMPUTING);
}

static void one_wrong_guess_ends_the_holding(void **state)
{
	for (int frames = 2; frames <= WINDOW; frames *= 2) {
		stream();
		assert_int_equal(send_burst(frames, 0, COMPUTING), 1);
		expect_none_held(frames, 0, COMPUTING);
	}
}

static void a_lone_inject_leaves_at_once_and_changes_nothing(void **state)
{
	stream();
	expect_none_held(1, 0, COMPUTING);
	assert_int_equal(send_burst(WINDOW, 0, 0), 1);
}

static void injects_that_are_far_apart_do_not_wait(void **state)
{
	stream();
	expect_none_held(WINDOW, INJECT_GATHER_TIME, 0);
	assert_int_equal(send_burst(100, INJECT_GATHER_TIME / 10, 0), 10);
}

static void nothing_waits_unless_the_thread_stands_by(void **state)
{
	stream();
	for (enum standby_duty duty = STANDBY_NONE; duty <= STANDBY_PAUSED; duty++) {
		worker.standby.duty = duty;
		assert_int_equal(send_burst(WINDOW, 0, 0), duty == STANDBY_ASIDE ? 1 : WINDOW);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_few_injects_never_wait, set_up),
		cmocka_unit_test_setup(a_program_that_computes_after_its_bursts_never_waits,
				       set_up),
		cmocka_unit_test_setup(one_wrong_guess_ends_the_holding, set_up),
		cmocka_unit_test_setup(a_lone_inject_leaves_at_once_and_changes_nothing, set_up),
		cmocka_unit_test_setup(injects_that_are_far_apart_do_not_wait, set_up),
		cmocka_unit_test_setup(nothing_waits_unless_the_thread_stands_by, set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
