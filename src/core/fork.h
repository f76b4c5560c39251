/*
 * Keeps the core usable in a child that is forked while other threads are in it. The child has
 * only the thread that forked, so a lock that another thread held would never be released.
 */
#ifndef CORE_FORK_H
#define CORE_FORK_H

#include <pthread.h>

#include "base/list.h"

/* Every lock of the core, in the order in which they may be taken. */
enum core_lock {
	LOCK_REGISTRY, /* recursive, and taken only inside a core_call */
	LOCK_PARAMETERS,
	LOCK_LOG,
};

void core_lock(enum core_lock lock);
bool core_try_lock(enum core_lock lock);
void core_unlock(enum core_lock lock);

/*
 * Marks the time in which a thread loads or queries providers. They take locks that we cannot
 * reach, in the loader, the resolver and libibverbs, so a fork waits for such calls to end and
 * holds new ones back. Calls may nest. The thread cannot be cancelled meanwhile.
 */
struct core_call {
	struct list entry;
	pthread_t thread;
	int cancel_state;
	bool overdue; /* a fork has given up waiting for it */
};

void core_call_begin(struct core_call *call);
void core_call_end(struct core_call *call);

/*
 * Call this when a plug-in has been loaded. Fork handlers run newest first, and the wait for calls
 * must come before the plug-in's handlers, which take locks that those calls need.
 */
void core_fork_wait_first(void);

#endif
