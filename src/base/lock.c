/*
 * The slow side of the biased lock: the mutex, and granting and revoking the bias.
 *
 * A revocation interrupts every core that is running one of the process's threads. So each bias
 * that is short-lived doubles the streak that earns the next, and a lock that threads share settles
 * into a mutex.
 */
#include "base/lock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

#define SHORTEST_STREAK 16
#define LONGEST_STREAK 65536
/*
 * A bias that lasts this long has paid for its revocation many times over. A program that has
 * dismissed the standby thread keeps its next bias longer than this, so taking turns never raises
 * the streak.
 */
#define LONG_LIVED (400 * MICROSECOND)

#define YIELDS_BEFORE_SLEEPING 16
#define PAUSE (50 * MICROSECOND)
/* Far longer than any processor keeps a store to itself. */
#define STORE_DRAIN_TIME (20 * MILLISECOND)

/* Commands of membarrier(2), which headers before Linux 4.14 lack. */
#define PRIVATE_EXPEDITED (1 << 3)
#define REGISTER_PRIVATE_EXPEDITED (1 << 4)

/* ThreadSanitizer does not know what membarrier orders, so it is shown only the mutex. */
#if defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED __has_feature(thread_sanitizer)
#else
#define SANITIZED false
#endif

/* Whether the kernel lets this process use membarrier. It guards no data, so it is relaxed. */
static _Atomic enum {
	UNASKED,
	ALLOWED,
	REFUSED
} support;

static bool membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0) == 0;
}

bool can_fence_all_threads(void)
{
	return atomic_load_explicit(&support, memory_order_relaxed) == ALLOWED;
}

void fence_all_threads(void)
{
	uint64_t start;

	/* Linux hands the registration down to a forked child, but does not promise to. */
	if (membarrier(PRIVATE_EXPEDITED) ||
	    (membarrier(REGISTER_PRIVATE_EXPEDITED) && membarrier(PRIVATE_EXPEDITED)))
		return;
	/* A seccomp filter now refuses it. Grant no more biases, and wait for stores to drain. */
	atomic_store_explicit(&support, REFUSED, memory_order_relaxed);
	atomic_thread_fence(memory_order_seq_cst);
	for (start = clock_now(); clock_now() - start < STORE_DRAIN_TIME;)
		nanosleep(&(struct timespec){ 0, MILLISECOND }, NULL);
}

void lock_init(struct lock *lock)
{
	/* Registering can take milliseconds, so it is not left to a data call. */
	if (atomic_load_explicit(&support, memory_order_relaxed) == UNASKED) {
		bool allowed = !SANITIZED && membarrier(REGISTER_PRIVATE_EXPEDITED);

		atomic_store_explicit(&support, allowed ? ALLOWED : REFUSED, memory_order_relaxed);
	}
	*lock = (struct lock){ .mutex = PTHREAD_MUTEX_INITIALIZER,
			       .streak_needed = SHORTEST_STREAK,
			       .slots[0].revoked = true,
			       .bias = &lock->slots[0] };
}

static struct lock_slot *latest_bias(struct lock *lock)
{
	return atomic_load_explicit(&lock->bias, memory_order_relaxed);
}

static uintptr_t state_of(const struct lock_slot *slot)
{
	return __atomic_load_n(&slot->state, __ATOMIC_RELAXED);
}

bool lock_is_held_by_bias(struct lock *lock)
{
	/* Pairs with the release in lock_release_by_bias(). */
	return __atomic_load_n(&latest_bias(lock)->state, __ATOMIC_ACQUIRE) & LOCK_INSIDE;
}

/* Under the mutex. Afterwards the biased thread may still be inside, but cannot enter again. */
static void revoke_bias(struct lock *lock)
{
	struct lock_slot *slot = latest_bias(lock);

	if (slot->revoked)
		return;
	__atomic_store_n(&slot->revoked, true, __ATOMIC_RELAXED);
	/* Pairs with the first fence in lock_take_by_bias(). */
	fence_all_threads();
	if (clock_now() - lock->biased_at >= LONG_LIVED)
		lock->streak_needed = SHORTEST_STREAK;
	else if (lock->streak_needed < LONGEST_STREAK)
		lock->streak_needed *= 2;
}

static struct lock_slot *find_slot(struct lock *lock, uintptr_t state)
{
	for (int i = 0; i < LOCK_SLOTS; i++) {
		if (state_of(&lock->slots[i]) == state)
			return &lock->slots[i];
	}
	return NULL;
}

/* Under the mutex. No bias is granted while former holders still own all the slots. */
static void grant_bias(struct lock *lock)
{
	struct lock_slot *slot = find_slot(lock, 0);

	if (!slot || !can_fence_all_threads())
		return;
	__atomic_store_n(&slot->state, this_thread(), __ATOMIC_RELAXED);
	__atomic_store_n(&slot->revoked, false, __ATOMIC_RELAXED);
	atomic_store_explicit(&lock->bias, slot, memory_order_relaxed);
	lock->biased_at = clock_now();
}

/* The caller has the mutex, and nobody is inside by bias. */
static void become_holder(struct lock *lock)
{
	lock->by_mutex = true;
	atomic_store_explicit(&lock->mutex_holder, this_thread(), memory_order_relaxed);
	if (lock->last_thread != this_thread()) {
		lock->last_thread = this_thread();
		lock->streak = 0;
	}
	/* If this thread lost a bias, it can no longer store to that slot, so free the slot. */
	if (lock->streak == 0) {
		struct lock_slot *slot = find_slot(lock, this_thread());

		if (slot)
			__atomic_store_n(&slot->state, 0, __ATOMIC_RELAXED);
	}
}

static bool has_passed(const struct timespec *deadline)
{
	return clock_read(CLOCK_REALTIME) >=
	       (uint64_t)deadline->tv_sec * SECOND + (uint64_t)deadline->tv_nsec;
}

/* The biased thread wakes nobody when it leaves, so this polls. The deadline may be NULL. */
static bool wait_for_biased_thread(struct lock *lock, const struct timespec *deadline)
{
	for (int yields = 0; lock_is_held_by_bias(lock);) {
		if (deadline && has_passed(deadline))
			return false;
		if (yields < YIELDS_BEFORE_SLEEPING) {
			yields++;
			sched_yield();
		} else {
			nanosleep(&(struct timespec){ 0, PAUSE }, NULL);
		}
	}
	return true;
}

void lock_take_by_mutex(struct lock *lock)
{
	if (pthread_mutex_trylock(&lock->mutex)) {
		atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
		pthread_mutex_lock(&lock->mutex);
		atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
	}
	revoke_bias(lock);
	wait_for_biased_thread(lock, NULL);
	become_holder(lock);
}

static bool caller_has_bias_inside(struct lock *lock)
{
	return state_of(latest_bias(lock)) == this_thread() + LOCK_INSIDE;
}

bool lock_try_by_mutex(struct lock *lock)
{
	if (atomic_load_explicit(&lock->waiters, memory_order_relaxed) ||
	    caller_has_bias_inside(lock) || pthread_mutex_trylock(&lock->mutex))
		return false;
	revoke_bias(lock);
	if (lock_is_held_by_bias(lock)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	become_holder(lock);
	return true;
}

bool lock_take_by(struct lock *lock, const struct timespec *deadline)
{
	int error;

	if (lock_take_by_bias(lock))
		return true;
	if (caller_has_bias_inside(lock) ||
	    atomic_load_explicit(&lock->mutex_holder, memory_order_relaxed) == this_thread())
		return false;
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	error = pthread_mutex_timedlock(&lock->mutex, deadline);
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
	if (error)
		return false;
	revoke_bias(lock);
	if (!wait_for_biased_thread(lock, deadline)) {
		pthread_mutex_unlock(&lock->mutex);
		return false;
	}
	become_holder(lock);
	return true;
}

void lock_release_by_mutex(struct lock *lock)
{
	lock->by_mutex = false;
	atomic_store_explicit(&lock->mutex_holder, 0, memory_order_relaxed);
	if (++lock->streak >= lock->streak_needed) {
		lock->streak = 0;
		if (!atomic_load_explicit(&lock->waiters, memory_order_relaxed))
			grant_bias(lock);
	}
	pthread_mutex_unlock(&lock->mutex);
}
