/* The list of threads that a fork waits for. It is per process because fork is. */
#include "base/thread.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/signals.h"

#define SHORTEST_SLICE_NANOSECONDS 100000
/* Nine tenths of a shared core, so that a flood of work cannot stop the program. */
#define NICE_STEPS 10

/* The first version of the kernel's struct sched_attr, which the C library lacks. */
struct scheduling {
	uint32_t size;
	uint32_t policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime;
	uint64_t deadline;
	uint64_t period;
};

static struct {
	pthread_once_t once;
	pthread_mutex_t mutex;
	struct list all;
	bool forked; /* so the handlers are there, even if the fork cut `once` short */
} threads = { PTHREAD_ONCE_INIT, PTHREAD_MUTEX_INITIALIZER, { &threads.all, &threads.all }, false };

static void hold_threads(void)
{
	struct timespec deadline;

	pthread_mutex_lock(&threads.mutex);
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += FORK_TIMEOUT_SECONDS;
	list_for_each(&threads.all, struct thread, thread, entry) {
		thread->held = !pthread_equal(thread->id, pthread_self()) &&
			       lock_take_by(thread->busy, &deadline);
	}
}

static void release_threads(void)
{
	list_for_each(&threads.all, struct thread, thread, entry) {
		if (thread->held)
			lock_release(thread->busy);
	}
	pthread_mutex_unlock(&threads.mutex);
}

static void forget_threads(void)
{
	release_threads();
	list_init(&threads.all);
	threads.forked = true;
}

/*
 * A thread's work may open descriptors, so a fork must stop it before locking the descriptor table.
 * It does: descriptor.c installed its handlers earlier, and the newest handler runs first.
 */
static void watch_forks(void)
{
	if (!threads.forked)
		pthread_atfork(hold_threads, release_threads, forget_threads);
}

static void *enter(void *argument)
{
	struct thread *thread = argument;

	if (thread->name)
		pthread_setname_np(pthread_self(), thread->name);
	sem_post(&thread->started);
	thread->run(thread->argument);
	return NULL;
}

int thread_start(struct thread *thread)
{
	sigset_t blocked, old;
	int error;

	sem_init(&thread->started, 0, 0);
	signals_fill_but_faults(&blocked);
	pthread_sigmask(SIG_SETMASK, &blocked, &old);
	error = -pthread_create(&thread->id, NULL, enter, thread);
	/* Wait for enter(): thread start-up may allocate, which must not overlap a fork. */
	while (!error && sem_wait(&thread->started))
		continue;
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (error || !thread->busy)
		return error;
	pthread_once(&threads.once, watch_forks);
	pthread_mutex_lock(&threads.mutex);
	list_append(&threads.all, &thread->entry);
	pthread_mutex_unlock(&threads.mutex);
	return 0;
}

void thread_join(struct thread *thread)
{
	pthread_join(thread->id, NULL);
	sem_destroy(&thread->started);
	if (!thread->busy)
		return;
	pthread_mutex_lock(&threads.mutex);
	list_remove(&thread->entry);
	pthread_mutex_unlock(&threads.mutex);
}

/*
 * Since Linux 6.12, a thread that wakes preempts one with a longer time slice, unless it has just
 * had more than its share. Older kernels ignore the slice. A lower nice value works on both, but
 * needs CAP_SYS_NICE or RLIMIT_NICE.
 */
bool thread_ask_to_preempt(void)
{
	struct scheduling scheduling = { 0 };

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) ||
	    scheduling.policy != SCHED_OTHER)
		return false;
	scheduling.runtime = SHORTEST_SLICE_NANOSECONDS;
	syscall(SYS_sched_setattr, 0, &scheduling, 0);
	/* On Linux this changes only the calling thread. */
	return !setpriority(PRIO_PROCESS, 0, scheduling.nice - NICE_STEPS);
}
