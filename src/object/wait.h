/*
 * What CQs, EQs, counters and wait sets share: the workers that reading them drives, and sleeping
 * until one of those, or another thread, has something to say.
 *
 * Locks nest in this order: a waitable's, one worker's, then those of queues and tables.
 */
#ifndef WEFT_OBJECT_WAIT_H
#define WEFT_OBJECT_WAIT_H

#include <rdma/fi_eq.h>

#include "link/worker.h"

struct fabric;

/* Neither a worker nor NULL, so that a read chooses its fast path with one comparison. */
#define NO_SOLE_WORKER ((struct worker *)1)

struct wait_source {
	struct worker *worker;
	unsigned int users;
	unsigned int sleepers; /* this waitable's share of the worker's */
	bool blocked;	       /* one of them is in a blocking call, and not in fi_trywait */
};

struct waitable {
	/* Nonzero while anybody may be asleep. Pairs with the fence in waitable_notify(). */
	atomic_uint sleepers;
	bool can_sleep;
	bool shared; /* any thread may be asleep on its descriptor, whichever armed it */
	/* The worker, while waitable_progress() would only pass over that one. Read as a hint. */
	struct worker *_Atomic sole;
	enum fi_wait_obj kind;

	struct lock lock; /* guards the sources and `armed` */
	struct wait_source *sources;
	size_t source_count;
	bool armed;	    /* fi_trywait has succeeded since the last read */
	uintptr_t armed_by; /* the thread that called it, or 0 for several */
	int epoll_fd;
	int event_fd;
	/* Whether a read would find something. Called with no lock held. */
	bool (*pending)(struct waitable *waitable);

	struct fabric *fabric;
	struct waitable *set; /* the wait set that sleeps on its behalf */
	struct list set_entry;
	struct list follower_entry;
	struct list members; /* of a wait set, under its lock */
};

/* A wait set; the only waitable that is no more than that. */
struct wait_set {
	struct fid_wait fid;
	struct waitable wait;
};

int waitable_init(struct waitable *waitable, struct fabric *fabric, enum fi_wait_obj kind,
		  struct fid_wait *set, bool shared, bool (*pending)(struct waitable *));
void waitable_destroy(struct waitable *waitable);

/* Reading the waitable drives this worker, until detached as often. Called outside any worker. */
int waitable_attach(struct waitable *waitable, struct worker *worker);
void waitable_detach(struct waitable *waitable, struct worker *worker);

/* One pass over each worker, except `skip`, that no other thread is in. Nonzero for any work. */
int waitable_progress(struct waitable *waitable, const struct worker *skip);
/* The same, and each asks epoll. */
void waitable_progress_fully(struct waitable *waitable);

void waitable_wake(struct waitable *waitable);

/* Call after making something readable. */
static inline void waitable_notify(struct waitable *waitable)
{
	if (unlikely(waitable->can_sleep))
		waitable_wake(waitable);
}

/*
 * Makes progress until `ready` is true, spinning briefly and then sleeping. The timeout is in
 * milliseconds, and negative for none. Returns 0, -FI_ETIMEDOUT, -FI_EINTR if a signal handler has
 * run, or another error.
 */
int waitable_wait(struct waitable *waitable, bool (*ready)(void *argument), void *argument,
		  int timeout);

/*
 * The same, but signals do not end it, and FI_WAIT_NONE is no error: it spins and yields. Not for a
 * member of a wait set.
 */
int waitable_wait_anyhow(struct waitable *waitable, bool (*ready)(void *argument), void *argument,
			 int timeout);

/* fi_trywait for one object. */
int waitable_arm(struct waitable *waitable);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int waitable_control(struct waitable *waitable, int command, void *argument);

#endif
