/*
 * What a process does while it should be asleep, in counts that a busy machine cannot raise.
 * Each turn of the library's wait loop reads the clock, so clock reads show a wait that spins.
 * Voluntary context switches show one that keeps waking up. Cases set FI_WEFT_SPIN_US to 0, since
 * the reads of a timed spin would depend on the speed of the machine.
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "harness.h"

typedef int clock_function(clockid_t clock, struct timespec *now);

/* Relaxed, so that it hides no race from ThreadSanitizer. */
static _Atomic int64_t clock_reads, skipped_ms;

void skip_ahead(int ms)
{
	atomic_fetch_add_explicit(&skipped_ms, ms, memory_order_relaxed);
}

__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
	static clock_function *_Atomic next;
	clock_function *real = atomic_load_explicit(&next, memory_order_relaxed);
	int64_t skipped = atomic_load_explicit(&skipped_ms, memory_order_relaxed);
	int result;

	if (!real) {
		real = (clock_function *)dlsym(RTLD_NEXT, "clock_gettime");
		atomic_store_explicit(&next, real, memory_order_relaxed);
	}
	atomic_fetch_add_explicit(&clock_reads, 1, memory_order_relaxed);
	result = real(clock, now);
	if (skipped && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)) {
		int64_t nanoseconds = now->tv_nsec + skipped * 1000000;

		*now = (struct timespec){ now->tv_sec + nanoseconds / 1000000000,
					  nanoseconds % 1000000000 };
	}
	return result;
}

struct idle_cost idle_cost_now(void)
{
	struct rusage usage;

	OK(getrusage(RUSAGE_SELF, &usage));
	return (struct idle_cost){ atomic_load_explicit(&clock_reads, memory_order_relaxed),
				   usage.ru_nvcsw };
}

void expect_idle_cost(struct idle_cost before, struct idle_cost limit)
{
	struct idle_cost now = idle_cost_now();
	int reads = (int)(now.clock_reads - before.clock_reads);
	int wake_ups = (int)(now.wake_ups - before.wake_ups);

	if (config.verbose)
		printf("  %d clock reads and %d wake-ups\n", reads, wake_ups);
	CHECK(reads > 0);
	if (reads > limit.clock_reads || wake_ups > limit.wake_ups)
		FAIL("an idle wait made %d clock reads and %d wake-ups", reads, wake_ups);
}
