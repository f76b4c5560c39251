/*
 * A cache of one device's registrations of the program's memory, bounded in count and in bytes.
 * Memory that the monitor cannot watch is registered for each use. Any thread may call.
 */
#ifndef WEFT_MEMORY_RCACHE_H
#define WEFT_MEMORY_RCACHE_H

#include <rdma/providers/fi_prov.h>

#include "base/list.h"
#include "memory/monitor.h"

/*
 * Longer memory that cannot be cached is registered in pieces, so that the device moves one while
 * the next is being pinned.
 */
#define RCACHE_UNCACHED_LIMIT ((size_t)2 << 20)

struct rcache;

struct rcache_config {
	struct fi_provider *provider;
	size_t max_count; /* 0 turns caching off */
	size_t max_bytes;
	void *device;
	/* Registers whole pages. After -FI_ENOMEM the cache evicts entries and tries again. */
	int (*register_pages)(void *device, void *start, size_t size, bool writable,
			      void **registration);
	void (*deregister)(void *registration);
};

struct rcache_entry {
	void *registration;

	/* Private to the cache. */
	struct page_range range;
	uint64_t since; /* the monitor's first change that applies to it */
	bool writable;
	bool cached;
	size_t users;
	struct list lru;
};

int rcache_open(const struct rcache_config *config, struct rcache **cache);
void rcache_close(struct rcache *cache);

/*
 * Finds or makes an entry that covers the memory, and holds it until rcache_put(). Entries for
 * reading are separate from writable ones, so that read-only memory can be sent. Returns 0, the
 * device's error, or -FI_E2BIG for more than RCACHE_UNCACHED_LIMIT bytes that cannot be cached.
 */
int rcache_get(struct rcache *cache, const void *start, size_t length, bool writable,
	       struct rcache_entry **entry);
void rcache_put(struct rcache *cache, struct rcache_entry *entry);

/* Deregisters the memory that the program has unmapped. */
void rcache_sweep(struct rcache *cache);

/* Deregisters every entry that is not in use. Returns false if there was none. */
bool rcache_trim(struct rcache *cache);

#endif
