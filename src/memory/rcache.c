/*
 * The registration cache. Read-only and writable entries have an index each, in which no entry
 * contains another. So an index is sorted by start and by end alike, and one binary search finds
 * the entry that covers a buffer, or the first that a change touches.
 */
#include "memory/rcache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "hook/hook.h"

struct index {
	struct rcache_entry **entries;
	size_t count;
};

struct rcache {
	struct rcache_config config;
	size_t page_size;

	pthread_mutex_t mutex;
	struct monitor *monitor; /* started by the first registration */
	uint64_t changes_seen;
	struct index indexes[2]; /* by `writable` */
	struct list idle;	 /* the longest unused first */
	size_t bytes;
};

int rcache_open(const struct rcache_config *config, struct rcache **result)
{
	struct rcache *cache = calloc(1, sizeof(*cache));

	if (!cache)
		return -FI_ENOMEM;
	cache->config = *config;
	cache->page_size = (size_t)sysconf(_SC_PAGESIZE);
	pthread_mutex_init(&cache->mutex, NULL);
	list_init(&cache->idle);
	*result = cache;
	return 0;
}

static void start_monitor(struct rcache *cache)
{
	struct rcache_entry **entries = calloc(2 * cache->config.max_count, sizeof(void *));
	int error = entries ? monitor_hold(&cache->monitor) : -FI_ENOMEM;

	if (error) {
		log_warn(cache->config.provider, FI_LOG_MR,
			 "the registration cache is off, so large transfers are slower: cannot "
			 "watch memory with userfaultfd: %s; it needs Linux 5.11 (6.10 on Arm), "
			 "/proc, and a seccomp profile that allows the call\n",
			 fi_strerror(-error));
		free(entries);
		cache->config.max_count = 0;
		return;
	}
	cache->indexes[false].entries = entries;
	cache->indexes[true].entries = entries + cache->config.max_count;
	cache->changes_seen = monitor_count(cache->monitor);
}

/* The position of the first entry that ends at `end` or later. */
static size_t search(const struct index *index, uintptr_t end)
{
	size_t low = 0, high = index->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (index->entries[middle]->range.end < end)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void destroy(struct rcache *cache, struct rcache_entry *entry)
{
	cache->config.deregister(entry->registration);
	free(entry);
}

/* Takes an entry out of the cache. One that is in use lasts until it is put back. */
static void drop(struct rcache *cache, struct rcache_entry *entry)
{
	struct index *index = &cache->indexes[entry->writable];
	size_t position = search(index, entry->range.end);

	assert(index->entries[position] == entry);
	memmove(&index->entries[position], &index->entries[position + 1],
		(--index->count - position) * sizeof(void *));
	cache->bytes -= entry->range.end - entry->range.start;
	entry->cached = false;
	list_remove(&entry->lru);
	if (!entry->users)
		destroy(cache, entry);
}

/* Watches split the kernel's mappings, of which a process may have only so many. */
static void drop_and_unwatch(struct rcache *cache, struct rcache_entry *entry)
{
	monitor_unwatch(cache->monitor, entry->range);
	drop(cache, entry);
}

static bool evict(struct rcache *cache)
{
	if (list_empty(&cache->idle))
		return false;
	drop_and_unwatch(cache, list_first(&cache->idle, struct rcache_entry, lru));
	return true;
}

/*
 * Drops the entries that a change touches. The rest of their pages stay watched: unwatching counts
 * as a change, so it would drop the entries that share those pages, and then their neighbours.
 */
static void apply_change(struct rcache *cache, struct index *index, struct page_range change,
			 uint64_t number)
{
	size_t position = search(index, change.start + 1);

	while (position < index->count && index->entries[position]->range.start < change.end) {
		if (index->entries[position]->since <= number)
			drop(cache, index->entries[position]);
		else
			position++;
	}
}

static void catch_up(struct rcache *cache)
{
	uint64_t count = cache->monitor ? monitor_count(cache->monitor) : 0;

	for (; cache->changes_seen < count; cache->changes_seen++) {
		struct page_range change = monitor_change(cache->monitor, &cache->changes_seen);

		apply_change(cache, &cache->indexes[false], change, cache->changes_seen);
		apply_change(cache, &cache->indexes[true], change, cache->changes_seen);
	}
}

static struct rcache_entry *find(struct rcache *cache, struct page_range range, bool writable)
{
	const struct index *index = &cache->indexes[writable];
	size_t position = search(index, range.end);

	if (position == index->count || index->entries[position]->range.start > range.start)
		return NULL;
	return index->entries[position];
}

static bool make_room(struct rcache *cache, size_t size)
{
	while (cache->indexes[false].count + cache->indexes[true].count >=
		       cache->config.max_count ||
	       size > cache->config.max_bytes - cache->bytes) {
		if (!evict(cache))
			return false;
	}
	return true;
}

/* For an entry that no other in the cache covers. */
static void insert(struct rcache *cache, struct rcache_entry *entry)
{
	struct index *index = &cache->indexes[entry->writable];
	size_t size = entry->range.end - entry->range.start;
	size_t position = search(index, entry->range.end + 1);

	while (position && index->entries[position - 1]->range.start >= entry->range.start)
		drop(cache, index->entries[--position]);
	if (!make_room(cache, size))
		return;
	entry->since = monitor_count(cache->monitor);
	if (!monitor_watch(cache->monitor, entry->range))
		return;
	position = search(index, entry->range.end);
	memmove(&index->entries[position + 1], &index->entries[position],
		(index->count++ - position) * sizeof(void *));
	index->entries[position] = entry;
	cache->bytes += size;
	entry->cached = true;
}

static int create(struct rcache *cache, struct page_range range, bool writable,
		  struct rcache_entry **result)
{
	struct rcache_entry *entry = malloc(sizeof(*entry));
	void *start = (void *)range.start; /* NOLINT(performance-no-int-to-ptr) */
	int error;

	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct rcache_entry){ .range = range, .writable = writable };
	list_init(&entry->lru);
	for (size_t batch = 1;; batch *= 2) {
		error = cache->config.register_pages(cache->config.device, start,
						     range.end - range.start, writable,
						     &entry->registration);
		if (error != -FI_ENOMEM || list_empty(&cache->idle))
			break;
		for (size_t i = 0; i < batch; i++)
			evict(cache);
	}
	if (error)
		free(entry);
	else
		*result = entry;
	return error;
}

int rcache_get(struct rcache *cache, const void *start, size_t length, bool writable,
	       struct rcache_entry **result)
{
	struct page_range range = { (uintptr_t)start & ~(cache->page_size - 1),
				    align_up((uintptr_t)start + length, cache->page_size) };
	struct rcache_entry *entry = NULL;
	bool usable;
	int error = 0;

	pthread_mutex_lock(&cache->mutex);
	if (unlikely(!cache->monitor && cache->config.max_count))
		start_monitor(cache);
	if (!cache->monitor)
		HOOKED(hook_slow_path(SLOW_REGISTRATION, cache->config.provider->name));
	usable = cache->monitor && monitor_settled(cache->monitor);
	if (usable) {
		catch_up(cache);
		entry = find(cache, range, writable);
	}
	if (!entry) {
		usable = usable && range.end - range.start <= cache->config.max_bytes &&
			 monitor_can_watch(range);
		error = usable || length <= RCACHE_UNCACHED_LIMIT
				? create(cache, range, writable, &entry)
				: -FI_E2BIG;
		if (entry && usable)
			insert(cache, entry);
	}
	if (entry) {
		entry->users++;
		list_remove(&entry->lru);
	}
	pthread_mutex_unlock(&cache->mutex);
	*result = entry;
	return error;
}

void rcache_put(struct rcache *cache, struct rcache_entry *entry)
{
	pthread_mutex_lock(&cache->mutex);
	if (--entry->users == 0) {
		if (entry->cached)
			list_append(&cache->idle, &entry->lru);
		else
			destroy(cache, entry);
	}
	pthread_mutex_unlock(&cache->mutex);
}

void rcache_sweep(struct rcache *cache)
{
	pthread_mutex_lock(&cache->mutex);
	catch_up(cache);
	pthread_mutex_unlock(&cache->mutex);
}

bool rcache_trim(struct rcache *cache)
{
	bool evicted = false;

	pthread_mutex_lock(&cache->mutex);
	while (evict(cache))
		evicted = true;
	pthread_mutex_unlock(&cache->mutex);
	return evicted;
}

void rcache_close(struct rcache *cache)
{
	if (!cache)
		return;
	rcache_trim(cache);
	assert(!cache->bytes);
	if (cache->monitor)
		monitor_release(cache->monitor);
	free(cache->indexes[false].entries);
	free(cache);
}
