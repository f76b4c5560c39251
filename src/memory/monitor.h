/*
 * Tells registration caches which memory has lost its pages, through userfaultfd. A mapping can
 * have only one watcher, so the caches of a process share one monitor. It never calls them: each
 * reads the changes at its own pace, by their numbers. Any thread may call.
 */
#ifndef WEFT_MEMORY_MONITOR_H
#define WEFT_MEMORY_MONITOR_H

#include "base/compiler.h"

struct monitor;

/* Whole pages, from `start` up to `end`. */
struct page_range {
	uintptr_t start;
	uintptr_t end;
};

/* Returns 0, or a negative errno where the kernel or a sandbox does not allow watching. */
int monitor_hold(struct monitor **monitor);
void monitor_release(struct monitor *monitor);

/* Whether every loss of these pages would be reported: they are private, and of no file. */
bool monitor_can_watch(struct page_range range);

/*
 * Starts to watch such memory, or returns false if the kernel refuses. Call it
 * after taking monitor_count(): changes from that number on apply to the memory.
 */
bool monitor_watch(struct monitor *monitor, struct page_range range);

/* Stops watching, which counts as a change, since another cache may have relied on it. */
void monitor_unwatch(struct monitor *monitor, struct page_range range);

/* False while some thread is changing watched memory, so that the changes may be incomplete. */
bool monitor_settled(struct monitor *monitor);

/* How many changes there have been. */
uint64_t monitor_count(struct monitor *monitor);

/*
 * Change number *number, which is below the count. Those too old to be remembered are one change
 * that covers all memory, and *number moves on to the last of them.
 */
struct page_range monitor_change(struct monitor *monitor, uint64_t *number);

#endif
