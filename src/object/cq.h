/*
 * Completion queues. They grow, so they never overrun. The ring belongs to one worker, the owner,
 * and is guarded by its lock. Other workers' completions, and all errors, are overflow entries, on
 * a list with a lock of its own.
 */
#ifndef WEFT_OBJECT_CQ_H
#define WEFT_OBJECT_CQ_H

#include <rdma/providers/fi_peer.h>

#include "object/fabric.h"

struct completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
};

struct cq {
	struct fid_cq fid;
	struct worker *_Atomic owner; /* set once, by the first endpoint that is enabled */
	struct completion *ring;
	size_t mask;
	/* Written inside the owner. Others read them only as hints. */
	atomic_size_t head;
	atomic_size_t tail;
	atomic_size_t overflow_count; /* written under overflow_lock; read as a hint */
	size_t entry_size;
	unsigned int reads_without_progress;
	bool writes_slowly; /* a reader may be asleep, or it has FI_PEER */
	struct domain *domain;
	struct waitable wait;

	struct fid_peer_cq *peer_cq; /* with FI_PEER: takes every completion */
	struct lock overflow_lock;
	struct list overflow;
	struct overflow_entry
		*last_error; /* holds the err_data that the application was last shown */
	atomic_bool signalled;
	atomic_bool lost; /* memory ran out, and a completion with it */
	atomic_uint references;
	size_t standby_limit;	      /* the standby thread pauses at this many unread entries */
	struct standby_queue standby; /* among the owner's, once the ring can hold that many */
};

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
	    void *context);

void cq_write_slowly(struct cq *cq, struct worker *worker, const struct completion *completion);

/* Whether the worker may write the ring and tell nobody. Fixed once the CQ has an owner. */
static inline bool cq_is_plain(const struct cq *cq, const struct worker *worker)
{
	return worker == atomic_load_explicit(&cq->owner, memory_order_relaxed) &&
	       !cq->writes_slowly;
}

/* The caller of the next two is inside the CQ's owner, and of cq_write() inside `worker`. */

static inline bool cq_has_room(const struct cq *cq)
{
	return atomic_load_explicit(&cq->tail, memory_order_relaxed) -
		       atomic_load_explicit(&cq->head, memory_order_relaxed) <=
	       cq->mask;
}

static inline void cq_write_quickly(struct cq *cq, struct completion completion)
{
	size_t tail = atomic_load_explicit(&cq->tail, memory_order_relaxed);

	cq->ring[tail & cq->mask] = completion;
	atomic_store_explicit(&cq->tail, tail + 1, memory_order_relaxed);
}

static inline void cq_write(struct cq *cq, struct worker *worker, struct completion completion)
{
	if (likely(cq_is_plain(cq, worker) && cq_has_room(cq))) {
		cq_write_quickly(cq, completion);
	} else {
		struct completion copy = completion;

		cq_write_slowly(cq, worker, &copy);
	}
}

/* `err` is positive. err_data is copied; text there is what fi_cq_strerror shows. */
void cq_write_error(struct cq *cq, const struct fi_cq_err_entry *error);

/*
 * Makes the unread error entry of an operation say FI_ECANCELED, unless it tells of a message that
 * arrived. Returns whether it changed one.
 */
bool cq_cancel_error(struct cq *cq, const void *context);

const char *cq_strerror(struct fid_cq *cq, int prov_errno, const void *data, char *buffer,
			size_t size);

#endif
