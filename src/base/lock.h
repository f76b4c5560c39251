/* A mutex that a threading model can excuse, and that pollers leave to those who wait for it. */
#ifndef WEFT_BASE_LOCK_H
#define WEFT_BASE_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"

struct lock {
	bool needed;
	atomic_uint waiters; /* only a hint, so it pairs with nothing */
	pthread_mutex_t mutex;
};

static inline void lock_init(struct lock *lock, bool needed)
{
	*lock = (struct lock){ .needed = needed, .mutex = PTHREAD_MUTEX_INITIALIZER };
}

static inline void lock_take(struct lock *lock)
{
	if (likely(!lock->needed) || pthread_mutex_trylock(&lock->mutex) == 0)
		return;
	atomic_fetch_add_explicit(&lock->waiters, 1, memory_order_relaxed);
	pthread_mutex_lock(&lock->mutex);
	atomic_fetch_sub_explicit(&lock->waiters, 1, memory_order_relaxed);
}

/* For polling loops, which would otherwise win the lock back before a waiter has woken. */
static inline bool lock_try(struct lock *lock)
{
	return likely(!lock->needed) ||
	       (!atomic_load_explicit(&lock->waiters, memory_order_relaxed) &&
		pthread_mutex_trylock(&lock->mutex) == 0);
}

static inline void lock_release(struct lock *lock)
{
	if (unlikely(lock->needed))
		pthread_mutex_unlock(&lock->mutex);
}

#endif
