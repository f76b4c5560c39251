/* The library's threads: how they start, and a fork that cannot have them at rest. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/launch.h"
#include "base/thread.h"

static struct lock busy;
static sem_t working, forked;

static void *(*start_routine)(void *);
static atomic_bool starting;

/* The linker sends the library's call to the first, and gives the second name to libc's. */
__typeof__(pthread_create) __wrap_pthread_create, __real_pthread_create;

static void *start_slowly(void *argument)
{
	usleep(50000);
	starting = false;
	return start_routine(argument);
}

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*routine)(void *),
			  void *argument)
{
	start_routine = routine;
	starting = true;
	return __real_pthread_create(id, attributes, start_slowly, argument);
}

static bool can_fork(void)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	return child > 0 && waitpid(child, NULL, 0) == child;
}

static void work_until_the_fork(void *argument)
{
	lock_take(&busy);
	sem_post(&working);
	sem_wait(&forked);
	lock_release(&busy);
}

static void fork_does_not_wait_for_ever(void **state)
{
	struct thread thread = { .run = work_until_the_fork, .busy = &busy };

	assert_int_equal(thread_start(&thread), 0);
	sem_wait(&working);
	assert_true(can_fork());
	assert_false(lock_try(&busy));
	sem_post(&forked);
	thread_join(&thread);
}

static void note_signals(void *mask)
{
	pthread_sigmask(SIG_SETMASK, NULL, mask);
}

static void only_the_thread_blocks_signals(void **state)
{
	sigset_t theirs, ours;
	struct thread thread = { .run = note_signals, .argument = &theirs };

	assert_int_equal(thread_start(&thread), 0);
	note_signals(&ours);
	thread_join(&thread);
	assert_true(sigismember(&theirs, SIGUSR1));
	assert_false(sigismember(&ours, SIGUSR1));
}

static void end_job(void *argument)
{
	launch_end_job();
}

static void the_thread_ends_a_job_by_sigterm(void **state)
{
	pid_t child = fork();
	int status;

	if (!child) {
		struct thread thread = { .run = end_job };

		if (!thread_start(&thread))
			thread_join(&thread);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGTERM);
}

static volatile sig_atomic_t faults;
static char *page;

static void allow_writing(int signal)
{
	faults++;
	mprotect(page, 1, PROT_READ | PROT_WRITE);
}

static void write_to_page(void *argument)
{
	*(volatile char *)page = 1;
}

static void a_fault_in_the_thread_reaches_the_handler(void **state)
{
	struct thread thread = { .run = write_to_page };
	struct sigaction handler = { .sa_handler = allow_writing }, before;

	page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(page != MAP_FAILED);
	assert_int_equal(sigaction(SIGSEGV, &handler, &before), 0);
	assert_int_equal(thread_start(&thread), 0);
	thread_join(&thread);
	sigaction(SIGSEGV, &before, NULL);
	assert_int_equal(faults, 1);
	assert_int_equal(*page, 1);
	munmap(page, 1);
}

static void do_nothing(void *argument)
{
}

static void start_returns_once_the_thread_runs(void **state)
{
	struct thread thread = { .run = do_nothing };

	assert_int_equal(thread_start(&thread), 0);
	assert_false(starting);
	thread_join(&thread);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fork_does_not_wait_for_ever),
		cmocka_unit_test(start_returns_once_the_thread_runs),
		cmocka_unit_test(only_the_thread_blocks_signals),
		cmocka_unit_test(the_thread_ends_a_job_by_sigterm),
		cmocka_unit_test(a_fault_in_the_thread_reaches_the_handler),
	};

	alarm(12 * FORK_TIMEOUT_SECONDS);
	lock_init(&busy);
	sem_init(&working, 0, 0);
	sem_init(&forked, 0, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
