/*
 * Tells registration caches which memory has lost its pages, through userfaultfd. A mapping can
 * have only one watcher, so the caches of a process share one monitor. It never calls them: each
 * reads the changes at its own pace, by their numbers. Any thread may call.
 */
#ifndef WEFT_VERBS_MONITOR_H
#define WEFT_VERBS_MONITOR_H

#include "base/compiler.h"

struct verbs_monitor;

/* Whole pages, from `start` up to `end`. */
struct verbs_range {
	uintptr_t start;
	uintptr_t end;
};

/* Returns 0, or a negative errno where the kernel or a sandbox does not allow watching. */
int verbs_monitor_hold(struct verbs_monitor **monitor);
void verbs_monitor_release(struct verbs_monitor *monitor);

/*
 * Starts to watch resident memory, or returns false where changes could go unreported. Call it
 * after taking verbs_monitor_count(): changes from that number on apply to the memory.
 */
bool verbs_monitor_watch(struct verbs_monitor *monitor, struct verbs_range range);

/* Stops watching, which counts as a change, since another cache may have relied on it. */
void verbs_monitor_unwatch(struct verbs_monitor *monitor, struct verbs_range range);

/* False while some thread is changing watched memory, so that the changes may be incomplete. */
bool verbs_monitor_settled(struct verbs_monitor *monitor);

/* How many changes there have been. */
uint64_t verbs_monitor_count(struct verbs_monitor *monitor);

/*
 * Change number *number, which is below the count. Those too old to be remembered are one change
 * that covers all memory, and *number moves on to the last of them.
 */
struct verbs_range verbs_monitor_change(struct verbs_monitor *monitor, uint64_t *number);

#endif
