/*
 * The standby thread makes progress on a domain's workers while the program does not.
 *
 * It never asks a program that is polling whether it still is. Each worker has a timer, which the
 * program's own passes keep pushing back. So the thread sleeps, and leaves the worker's lock alone,
 * until the program has been away for up to about a millisecond. Then it takes over: it sleeps on
 * the worker as a blocking read would, and makes passes when there is work. The program's next poll
 * dismisses it without waking it.
 */
#ifndef WEFT_LINK_STANDBY_H
#define WEFT_LINK_STANDBY_H

#include "base/thread.h"

struct worker;

struct standby {
	/* Held for all the thread's work, and to add or remove a worker. Comes before a worker's.
	 */
	struct lock lock;
	struct thread thread;
	bool running;
	bool stopping;
	int epoll_fd; /* each worker's timer, and its descriptor while the thread serves it */
	int stop_fd;
};

enum standby_duty {
	STANDBY_NONE,	 /* the worker has no thread */
	STANDBY_ASIDE,	 /* the program is polling, and the timer runs */
	STANDBY_SERVING, /* the thread is one of the worker's sleepers */
	STANDBY_RESTING, /* the program is blocked on the worker, and the timer is off */
	STANDBY_PAUSED,	 /* the thread makes no pass until the program's next call */
};

/* A queue that passes fill and only the program empties. The thread pauses while it is full. */
struct standby_queue {
	struct list entry;
	bool (*is_full)(const struct standby_queue *queue);
};

/* A worker's part, under the worker's lock. */
struct standby_state {
	enum standby_duty duty;
	unsigned int stride; /* passes between two looks at the clock, while aside */
	uint64_t next_look;  /* the pass that takes the next, or NEVER */
	uint64_t looked_at;  /* by the program; fi_top tells from it whether that polls */
	uint64_t passes;     /* the worker's, when the thread last left it */
	unsigned int calls;  /* by the program, since the thread left */
	uintptr_t thread;    /* this_thread() of the standby thread */
	struct list queues;
	bool overfilled; /* a pass has added to a full queue that is not among them */

	/* Hints, which are also used outside the lock and order nothing. */
	_Atomic uint64_t away_until; /* the thread keeps out until this time */
	atomic_bool inside;	     /* it is making passes */

	/* Under the thread's lock, and constant while the duty is not STANDBY_NONE. */
	unsigned int users;
	int timer_fd;
	int epoll_fd;
};

void standby_init(struct standby *standby);
/* Ends the thread, if it has started. Every worker has been removed. */
void standby_stop(struct standby *standby);

/*
 * The thread stands by for a worker until that is removed as often as it was added. The first
 * worker starts it. Both are called outside any worker, by one thread at a time. Returns 0 or a
 * negative errno.
 */
int standby_add(struct standby *standby, struct worker *worker);
void standby_remove(struct standby *standby, struct worker *worker);

/*
 * Keeps the thread from making passes until the program next calls. The caller holds the worker's
 * lock, and ends with lock_release(), since worker_leave() would count as that call.
 */
void standby_pause(struct worker *worker);

/* ---- For worker.c ---- */

/* A pass has reached `next_look` while the thread is aside. */
void standby_note_poll(struct worker *worker);
/* Some thread is leaving a worker that the standby thread serves, rests from or has paused in. */
void standby_note_call(struct worker *worker);
/* A poll has found the worker taken. Called outside it. */
void standby_make_way(struct worker *worker);

#endif
