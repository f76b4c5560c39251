/*
 * The core's locks and fork handlers. Before a fork, in this order: the calls of other threads
 * end, the engines lock their descriptor tables, and the core takes its own short locks.
 */
#include "core/fork.h"

#include "base/descriptor.h"
#include "base/thread.h"

static pthread_mutex_t locks[] = {
	[LOCK_REGISTRY] = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
	[LOCK_PARAMETERS] = PTHREAD_MUTEX_INITIALIZER,
	[LOCK_LOG] = PTHREAD_MUTEX_INITIALIZER,
};

static struct {
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	struct list active;
	unsigned int forks; /* runs of wait_for_calls() whose fork is not over */
} calls = { .mutex = PTHREAD_MUTEX_INITIALIZER,
	    .changed = PTHREAD_COND_INITIALIZER,
	    .active = { &calls.active, &calls.active } };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool watching;

static bool is_own(const struct core_call *call)
{
	return pthread_equal(call->thread, pthread_self());
}

static bool inside_call(void)
{
	list_for_each(&calls.active, struct core_call, call, entry) {
		if (is_own(call))
			return true;
	}
	return false;
}

static struct core_call *call_to_wait_for(void)
{
	list_for_each(&calls.active, struct core_call, call, entry) {
		if (!is_own(call) && !call->overdue)
			return call;
	}
	return NULL;
}

/* The wait is bounded: a call may hang on a name server, or wait for the forking thread. */
static void wait_for_calls(void)
{
	struct timespec deadline;
	struct core_call *call;
	int cancel_state;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += FORK_TIMEOUT_SECONDS;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&calls.mutex);
	calls.forks++;
	while (call_to_wait_for() &&
	       !pthread_cond_timedwait(&calls.changed, &calls.mutex, &deadline))
		continue;
	while ((call = call_to_wait_for()))
		call->overdue = true;
	pthread_mutex_unlock(&calls.mutex);
	pthread_setcancelstate(cancel_state, NULL);
}

static void admit_calls(void)
{
	pthread_mutex_lock(&calls.mutex);
	calls.forks--;
	pthread_cond_broadcast(&calls.changed);
	pthread_mutex_unlock(&calls.mutex);
}

static void take_locks(void)
{
	pthread_mutex_lock(&locks[LOCK_PARAMETERS]);
	pthread_mutex_lock(&locks[LOCK_LOG]);
	pthread_mutex_lock(&calls.mutex);
}

static void release_locks(void)
{
	pthread_mutex_unlock(&calls.mutex);
	pthread_mutex_unlock(&locks[LOCK_LOG]);
	pthread_mutex_unlock(&locks[LOCK_PARAMETERS]);
}

static void restart_in_child(void)
{
	list_for_each_safe(&calls.active, struct core_call, call, entry) {
		if (!is_own(call))
			list_remove(&call->entry);
	}
	calls.forks = 0;
	calls.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	/* An overdue call may hold it. */
	locks[LOCK_REGISTRY] = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	watching = true;
	release_locks();
}

void core_fork_wait_first(void)
{
	pthread_atfork(wait_for_calls, admit_calls, NULL);
}

/* A fork during this makes the child run it again; the handlers must not be installed twice. */
static void watch_forks(void)
{
	if (!watching)
		pthread_atfork(take_locks, release_locks, restart_in_child);
	descriptor_watch_forks();
	core_fork_wait_first();
}

void core_lock(enum core_lock lock)
{
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&locks[lock]);
}

bool core_try_lock(enum core_lock lock)
{
	return !pthread_mutex_trylock(&locks[lock]);
}

void core_unlock(enum core_lock lock)
{
	pthread_mutex_unlock(&locks[lock]);
}

void core_call_begin(struct core_call *call)
{
	*call = (struct core_call){ .thread = pthread_self() };
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	pthread_once(&once, watch_forks);
	pthread_mutex_lock(&calls.mutex);
	while (calls.forks && !inside_call())
		pthread_cond_wait(&calls.changed, &calls.mutex);
	list_append(&calls.active, &call->entry);
	pthread_mutex_unlock(&calls.mutex);
}

void core_call_end(struct core_call *call)
{
	pthread_mutex_lock(&calls.mutex);
	list_remove(&call->entry);
	pthread_cond_broadcast(&calls.changed);
	pthread_mutex_unlock(&calls.mutex);
	pthread_setcancelstate(call->cancel_state, NULL);
}
