/*
 * The library's own threads. The program does not know of them, so they take none of its signals,
 * and a fork waits until each is between two pieces of work. Otherwise the child of a program with
 * one thread could inherit a lock that nobody will release: an allocator's, or one that a callback
 * has taken.
 */
#ifndef WEFT_BASE_THREAD_H
#define WEFT_BASE_THREAD_H

#include <semaphore.h>

#include "base/list.h"
#include "base/lock.h"

/* A fork waits no longer than this, since a thread may be waiting for the one that forks. */
#define FORK_TIMEOUT_SECONDS 5

struct thread {
	const char *name; /* as ps and debuggers show it, or NULL */
	void (*run)(void *argument);
	void *argument;
	/* Held for all work that allocates or calls back. NULL if there is none. */
	struct lock *busy;

	pthread_t id;
	sem_t started;
	struct list entry;
	bool held; /* `busy`, by a fork */
};

/* Set the first four members. Returns 0 once the thread is running, or a negative errno. */
int thread_start(struct thread *thread);

/* Waits for `run` to return. Not for a thread that was started before a fork, in the child. */
void thread_join(struct thread *thread);

/*
 * Has the calling thread run as soon as it wakes, even on a core where another is computing.
 * Returns true if it also gets most of such a core, which takes a privilege.
 */
bool thread_ask_to_preempt(void);

#endif
