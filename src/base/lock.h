/*
 * A biased lock. It starts as a mutex. A thread that takes it many times in a row is given the
 * bias, and from then on takes and releases it with plain loads and stores. Any other thread takes
 * the mutex and revokes the bias; lock.c has that side.
 *
 * The biased thread marks itself inside and then reads `revoked`. A revoking thread sets `revoked`
 * and then reads the mark. Each needs a full fence between its two steps, and the revoking thread
 * supplies both with membarrier(2). So at least one of them sees the other.
 *
 * It is not recursive, and must not be moved or copied once it is initialised.
 */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "base/compiler.h"

#define LOCK_SLOTS 4
#define LOCK_INSIDE 1

/*
 * One thread's bias. A thread may be preempted just before it marks itself inside, and make that
 * store long after the bias has gone to another. So each has a slot of its own, which only it can
 * free. The members are not _Atomic because gcc would spend an instruction more on each access.
 */
struct lock_slot {
	/* The thread, plus LOCK_INSIDE while it is; 0 if free. Only that thread writes it. */
	uintptr_t state;
	bool revoked; /* written under the mutex */
};

struct lock {
	pthread_mutex_t mutex;
	atomic_uint waiters; /* only a hint, so it pairs with nothing */
	/* Under the mutex. */
	unsigned int streak;	    /* how often in a row `last_thread` has released it */
	unsigned int streak_needed; /* for the bias */
	uintptr_t last_thread;
	uint64_t biased_at;
	_Atomic uintptr_t mutex_holder; /* compared only with the reader itself, so relaxed */

	struct lock_slot slots[LOCK_SLOTS];
	/* The latest bias. Changes only while the lock is held through the mutex. */
	struct lock_slot *_Atomic bias;
	bool by_mutex; /* how the lock is held; only its holder may look */
};

/* An even, nonzero number that no other running thread has. It needs no thread-local variable. */
#if defined(__x86_64__)
static inline uintptr_t this_thread(void)
{
	uintptr_t pointer;

	__asm__("mov %%fs:0, %0" : "=r"(pointer));
	return pointer;
}
#elif defined(__aarch64__)
static inline uintptr_t this_thread(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}
#else
static inline uintptr_t this_thread(void)
{
	return (uintptr_t)pthread_self();
}
#endif

void lock_init(struct lock *lock);

/* A full fence in every thread, by membarrier(2). The first lock_init() finds out if it works. */
bool can_fence_all_threads(void);
void fence_all_threads(void);

/* Whether a thread is inside by bias. Only a hint, unless the bias has been revoked. */
bool lock_is_held_by_bias(struct lock *lock);

/* The mutex side of the functions below, for callers such as the worker that add steps. */
void lock_take_by_mutex(struct lock *lock);
bool lock_try_by_mutex(struct lock *lock);
void lock_release_by_mutex(struct lock *lock);

/* Returns false, having changed nothing, unless this thread has the bias and is not yet inside. */
static inline bool lock_take_by_bias(struct lock *lock)
{
	/* Relaxed: a slot can match only if this thread filled it. */
	struct lock_slot *slot = atomic_load_explicit(&lock->bias, memory_order_relaxed);

	if (unlikely(slot->state != this_thread()))
		return false;
	/* Not for ordering: it makes gcc compare and add in memory, saving two instructions. */
	atomic_signal_fence(memory_order_seq_cst);
	slot->state += LOCK_INSIDE;
	/* Pairs with fence_all_threads() in revoke_bias(), which makes a full fence of it. */
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(slot->revoked)) {
		slot->state -= LOCK_INSIDE;
		return false;
	}
	atomic_signal_fence(memory_order_seq_cst);
	return true;
}

static inline void lock_release_by_bias(struct lock *lock)
{
	struct lock_slot *slot = atomic_load_explicit(&lock->bias, memory_order_relaxed);

	/* Pairs with the acquire in lock_is_held_by_bias(). */
	atomic_thread_fence(memory_order_release);
	slot->state -= LOCK_INSIDE;
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void lock_take(struct lock *lock)
{
	if (unlikely(!lock_take_by_bias(lock)))
		lock_take_by_mutex(lock);
}

/* Returns false if the lock is still taken at that time of day, or at once if the caller has it. */
bool lock_take_by(struct lock *lock, const struct timespec *deadline);

/* For polling loops. It fails while a thread waits, since they would otherwise starve that one. */
static inline bool lock_try(struct lock *lock)
{
	return likely(lock_take_by_bias(lock)) || lock_try_by_mutex(lock);
}

static inline void lock_release(struct lock *lock)
{
	if (unlikely(lock->by_mutex))
		lock_release_by_mutex(lock);
	else
		lock_release_by_bias(lock);
}

#endif
