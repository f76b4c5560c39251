/*
 * Included ahead of each file of prov/shm that the interleaving test compiles for itself. The test
 * can then switch to another host just before and just after any atomic access.
 */
#ifndef FABTESTS_SHM_PREEMPT_H
#define FABTESTS_SHM_PREEMPT_H

#include <stdatomic.h>

/* May let other hosts run. */
void preempt(void);

/* Only one host runs at a time, so plain operators on the atomic objects are enough. */
#define ACCESS(object, change)                                                                     \
	({                                                                                         \
		preempt();                                                                         \
		__auto_type old_value = *(object) + 0;                                             \
		change;                                                                            \
		preempt();                                                                         \
		old_value;                                                                         \
	})

#undef atomic_load
#undef atomic_load_explicit
#undef atomic_store
#undef atomic_store_explicit
#undef atomic_exchange
#undef atomic_fetch_or
#undef atomic_compare_exchange_strong

#define atomic_load(object) ACCESS(object, )
#define atomic_load_explicit(object, order) atomic_load(object)
#define atomic_exchange(object, value) ACCESS(object, *(object) = (value))
#define atomic_fetch_or(object, value) ACCESS(object, *(object) |= (value))
#define atomic_store_explicit(object, value, order) atomic_store(object, value)
/* The value is computed first, since that may take several steps of its own. */
#define atomic_store(object, value)                                                                \
	({                                                                                         \
		__auto_type new_value = (value);                                                   \
		(void)atomic_exchange(object, new_value);                                          \
	})
#define atomic_compare_exchange_strong(object, expected, value)                                    \
	({                                                                                         \
		__auto_type wanted = *(expected);                                                  \
		*(expected) = ACCESS(object, if (old_value == wanted) * (object) = (value));       \
		*(expected) == wanted;                                                             \
	})

#endif
