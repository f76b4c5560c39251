/* The biased lock: who gets the bias, how it is taken away, and a kernel that refuses to help. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/lock.h"

/* More takes in a row than any bias needs. */
#define MANY 70000

static struct lock lock;
static atomic_uint membarriers;
static atomic_bool refusing;

/* The linker sends the lock's calls to the first, and gives the second name to libc's. */
long __wrap_syscall(long number, int command, int flags, int cpu);
long __real_syscall(long number, ...);
uint64_t __wrap_clock_now(void);

long __wrap_syscall(long number, int command, int flags, int cpu)
{
	membarriers++;
	if (!refusing)
		return __real_syscall(number, command, flags, cpu);
	errno = EPERM;
	return -1;
}

/* 40 us for each reading, so that how long a bias has lasted does not depend on the load. */
uint64_t __wrap_clock_now(void)
{
	static _Atomic uint64_t now;

	return atomic_fetch_add(&now, 40000);
}

static void take_often(int times)
{
	for (int i = 0; i < times; i++) {
		lock_take(&lock);
		lock_release(&lock);
	}
}

static bool has_bias(void)
{
	if (!lock_take_by_bias(&lock))
		return false;
	lock_release(&lock);
	return true;
}

/* A second thread, which makes one call at a time. */
static struct {
	pthread_t id;
	sem_t asked, answered;
	bool (*function)(void);
	bool result;
} other;

static void *serve(void *argument)
{
	while (!sem_wait(&other.asked) && other.function) {
		other.result = other.function();
		sem_post(&other.answered);
	}
	return NULL;
}

static bool in_other_thread(bool (*function)(void))
{
	other.function = function;
	sem_post(&other.asked);
	sem_wait(&other.answered);
	return other.result;
}

static int start(void **state)
{
	lock_init(&lock);
	sem_init(&other.asked, 0, 0);
	sem_init(&other.answered, 0, 0);
	return pthread_create(&other.id, NULL, serve, NULL);
}

static int stop(void **state)
{
	other.function = NULL;
	sem_post(&other.asked);
	return pthread_join(other.id, NULL);
}

static bool earn_bias(void)
{
	take_often(MANY);
	return has_bias();
}

#if defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED __has_feature(thread_sanitizer)
#else
#define SANITIZED false
#endif

static void need_bias(void)
{
	const int private_expedited = 1 << 3;
	long commands = __real_syscall(SYS_membarrier, 0, 0, 0);

	if (SANITIZED || commands < 0 || !(commands & private_expedited))
		skip();
	assert_true(earn_bias());
}

static bool can_take(void)
{
	if (!lock_try(&lock))
		return false;
	lock_release(&lock);
	return true;
}

static bool can_take_by(time_t deadline)
{
	if (!lock_take_by(&lock, &(struct timespec){ deadline, 0 }))
		return false;
	lock_release(&lock);
	return true;
}

static bool can_take_by_now(void)
{
	return can_take_by(time(NULL));
}

static void assert_held_excludes(void)
{
	lock_take(&lock);
	assert_false(can_take());
	/* As at an exit from a signal handler. Waiting for this deadline would meet the alarm. */
	assert_false(can_take_by(time(NULL) + 3600));
	assert_false(in_other_thread(can_take));
	assert_false(in_other_thread(can_take_by_now));
	lock_release(&lock);
	assert_true(in_other_thread(can_take));
	assert_true(can_take_by_now());
}

static void mutex_excludes(void **state)
{
	assert_held_excludes();
}

static void bias_excludes(void **state)
{
	need_bias();
	assert_held_excludes();
	assert_false(has_bias());
}

static void bias_follows_the_thread_that_uses_the_lock(void **state)
{
	need_bias();
	for (int round = 0; round < 2 * LOCK_SLOTS; round++) {
		assert_true(in_other_thread(earn_bias));
		assert_false(has_bias());
		assert_true(earn_bias());
		assert_false(in_other_thread(has_bias));
	}
}

static bool take(void)
{
	lock_take(&lock);
	return true;
}

static bool release(void)
{
	lock_release(&lock);
	return true;
}

/* This thread is preempted as it takes the lock, and goes on when another has the bias. */
static void late_store_lets_nobody_in(void **state)
{
	struct lock_slot *slot;

	need_bias();
	slot = lock.bias;
	assert_true(in_other_thread(earn_bias));
	in_other_thread(take);
	slot->state = this_thread() + LOCK_INSIDE;
	assert_true(slot->revoked);
	slot->state = this_thread();
	assert_false(can_take());
	in_other_thread(release);
}

static bool take_a_turn(void)
{
	take_often(100);
	return true;
}

static void shared_lock_settles_into_a_mutex(void **state)
{
	need_bias();
	membarriers = 0;
	for (int round = 0; round < 50; round++) {
		in_other_thread(take_a_turn);
		take_a_turn();
	}
	assert_in_range(membarriers, 1, 4);
}

static struct {
	struct lock lock;
	volatile unsigned int count;
} contested[200];

static bool count_under_each_lock(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(contested); i++) {
		for (int round = 0; round < 5000; round++) {
			unsigned int count;

			lock_take(&contested[i].lock);
			count = contested[i].count;
			/* Lets the other thread come while this one is inside, even on one core. */
			if (round == 100 && i % 8 == 0)
				sched_yield();
			contested[i].count = count + 1;
			lock_release(&contested[i].lock);
		}
	}
	return true;
}

static void no_update_is_lost(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(contested); i++)
		lock_init(&contested[i].lock);
	other.function = count_under_each_lock;
	sem_post(&other.asked);
	count_under_each_lock();
	sem_wait(&other.answered);
	for (size_t i = 0; i < ARRAY_SIZE(contested); i++)
		assert_int_equal(contested[i].count, 2 * 5000);
}

static void forked_child_can_revoke_and_earn_a_bias(void **state)
{
	pid_t child;
	int status;

	need_bias();
	assert_true(in_other_thread(earn_bias));
	child = fork();
	if (!child)
		_exit(!earn_bias());
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

/* It comes last, since the process then grants no bias again. */
static void refusal_leaves_a_mutex(void **state)
{
	need_bias();
	refusing = true;
	assert_held_excludes();
	assert_false(earn_bias());
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(mutex_excludes),
		TEST(bias_excludes),
		TEST(bias_follows_the_thread_that_uses_the_lock),
		TEST(late_store_lets_nobody_in),
		TEST(shared_lock_settles_into_a_mutex),
		TEST(no_update_is_lost),
		TEST(forked_child_can_revoke_and_earn_a_bias),
		TEST(refusal_leaves_a_mutex),
	};

	alarm(300);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
