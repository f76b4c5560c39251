/* Completion counters. */
#ifndef WEFT_OBJECT_COUNTER_H
#define WEFT_OBJECT_COUNTER_H

#include <rdma/providers/fi_peer.h>

#include "object/fabric.h"

struct counter {
	struct fid_cntr fid;
	/* Stores release what the operation wrote; they pair with the loads in fi_cntr_read. */
	_Atomic uint64_t value;
	_Atomic uint64_t errors;
	/* The lowest threshold that an operation waits for, or UINT64_MAX. */
	_Atomic uint64_t trigger_at;
	struct lock lock;		    /* held to change those three; it takes no other lock */
	struct fid_peer_cntr *peer_counter; /* with FI_PEER: counts too */
	bool counts_bytes;
	atomic_bool drives_domain;
	struct domain *domain;
	struct waitable wait;
	/* What the application last saw, for poll sets and fi_trywait. Hints. */
	_Atomic uint64_t seen_value;
	_Atomic uint64_t seen_errors;
	atomic_uint references;

	/* Under the domain's lock. */
	struct heap triggers[2]; /* by threshold; indexed by whether errors count toward it */
	struct list due_entry;
};

int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
		 void *context);

/* Counts one operation of `length` bytes. The caller is inside `worker`, or it is NULL. */
void counter_count(struct counter *counter, struct worker *worker, size_t length, bool failed);

/* The caller reads the values afterwards, since they may have reached the threshold already. */
void counter_set_trigger_at(struct counter *counter, uint64_t threshold);

void counter_mark_seen(struct counter *counter);

/* This and counter_mark_due() are called under the domain's lock. */
static inline bool counter_has_triggers(const struct counter *counter)
{
	return !heap_empty(&counter->triggers[false]) || !heap_empty(&counter->triggers[true]);
}

/* Has the next run of the domain's triggers look at this counter. */
void counter_mark_due(struct counter *counter);

/*
 * For a counter that any endpoint may change, such as a region's: from now on, reading it makes
 * progress on all the domain's workers. It takes each one's lock, and skips those that are busy.
 */
int counter_drive_domain(struct counter *counter);

#endif
