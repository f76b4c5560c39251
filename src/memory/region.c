/* The table of regions, and the check that every remote access passes. */
#include "memory/region.h"

#include <stdlib.h>

#include "base/hash.h"
#include "memory/pages.h"

#define FIRST_BLOCK_SIZE 8
/* By now a region's atomic counts have cost about what one membarrier(2) does. */
#define USES_UNTIL_HOT 256
/* Buckets outnumber regions, so a longer chain is one that changed while it was being read. */
#define CHAIN_LIMIT 64

const char region_unknown_key[] = "no region has that key";
const char region_hole[] = "part of the range is not mapped, or its pages forbid that access";
static const char not_enabled[] = "the region has not been enabled";
static const char out_of_bounds[] = "the range is outside the region";

void region_table_init(struct region_table *table)
{
	*table = (struct region_table){ .spare = NULL };
	lock_init(&table->lock);
	list_init(&table->readers);
	list_init(&table->watchers);
}

void region_table_destroy(struct region_table *table)
{
	for (struct region_block *block = table->newest, *older; block; block = older) {
		older = block->older;
		free(block);
	}
}

void region_reader_open(struct region_reader *reader, struct region_table *table,
			const struct endpoint *endpoint)
{
	*reader = (struct region_reader){ .table = table, .endpoint = endpoint };
	lock_take(&table->lock);
	list_append(&table->readers, &reader->entry);
	lock_release(&table->lock);
}

void region_reader_close(struct region_reader *reader)
{
	if (!reader->table)
		return;
	lock_take(&reader->table->lock);
	list_remove(&reader->entry);
	lock_release(&reader->table->lock);
}

void region_watch(struct region_table *table, struct region_watcher *watcher)
{
	lock_take(&table->lock);
	list_append(&table->watchers, &watcher->entry);
	lock_release(&table->lock);
}

void region_unwatch(struct region_table *table, struct region_watcher *watcher)
{
	lock_take(&table->lock);
	list_remove(&watcher->entry);
	lock_release(&table->lock);
}

bool region_revoke(struct region_table *table, const struct region *region)
{
	bool unused = true;

	if (region->key == FI_KEY_NOTAVAIL)
		return true;
	lock_take(&table->lock);
	list_for_each(&table->watchers, struct region_watcher, watcher, entry)
		unused = watcher->revoke(watcher, region) && unused;
	lock_release(&table->lock);
	return unused;
}

static struct region *_Atomic *bucket_of(const struct region_block *block, uint64_t key)
{
	return &block->buckets[hash_word(key) & block->mask];
}

/* Without the lock, a change to the table can make this miss, or return a region that is closed. */
static inline struct region *find(const struct region_table *table, uint64_t key)
{
	const struct region_block *block = table->newest;
	struct region *region = block ? *bucket_of(block, key) : NULL;

	while (region && region->key != key)
		region = region->next;
	return region;
}

static void insert(struct region_block *block, struct region *region)
{
	struct region *_Atomic *bucket = bucket_of(block, region->key);

	region->next = *bucket;
	*bucket = region;
}

static bool grow(struct region_table *table)
{
	struct region_block *older = table->newest;
	size_t size = older ? 2 * older->size : FIRST_BLOCK_SIZE;
	struct region_block *block =
		calloc(1, sizeof(*block) + size * (sizeof(struct region) + 2 * sizeof(void *)));

	if (!block)
		return false;
	block->older = older;
	block->size = size;
	block->mask = 2 * size - 1;
	block->buckets = (struct region * _Atomic *)&block->regions[size];
	table->changes++;
	for (; older; older = older->older) {
		for (size_t i = 0; i < older->size; i++) {
			if (older->regions[i].key != FI_KEY_NOTAVAIL)
				insert(block, &older->regions[i]);
		}
	}
	table->newest = block;
	table->changes++;
	return true;
}

static struct region *allocate(struct region_table *table)
{
	struct region *region = table->spare;

	if (region) {
		table->spare = region->next;
	} else if ((table->newest && table->newest->used < table->newest->size) || grow(table)) {
		region = &table->newest->regions[table->newest->used++];
		region->key = FI_KEY_NOTAVAIL;
	}
	return region;
}

struct region *region_new(struct region_table *table, const struct iovec *iov, size_t count,
			  uint64_t access)
{
	struct region *region;

	lock_take(&table->lock);
	region = allocate(table);
	lock_release(&table->lock);
	if (!region)
		return NULL;
	memset(&region->was_hot, 0, sizeof(*region) - offsetof(struct region, was_hot));
	region->kind = FI_HMEM_SYSTEM;
	region->access = access;
	region->count = count;
	for (size_t i = 0; i < count; i++)
		region->iov[i] = (struct buffer){ iov[i].iov_base, iov[i].iov_len, region };
	region->length = iov_length(iov, count);
	/* No buffer starts at NULL or has SIZE_MAX bytes: such a region is the address space. */
	if (region->length != SIZE_MAX && !iov_has_null(iov, count))
		region->mapped_length = region->length;
	atomic_store_explicit(&region->uses, 0, memory_order_relaxed);
	atomic_store_explicit(&region->state, REGION_DISABLED, memory_order_release);
	return region;
}

void region_free(struct region_table *table, struct region *region)
{
	lock_take(&table->lock);
	if (region->key != FI_KEY_NOTAVAIL) {
		struct region *_Atomic *link = bucket_of(table->newest, region->key);

		while (*link != region)
			link = &(*link)->next;
		table->changes++;
		*link = region->next;
		region->key = FI_KEY_NOTAVAIL;
		table->changes++;
	}
	region->state = REGION_FREE;
	region->next = table->spare;
	table->spare = region;
	lock_release(&table->lock);
}

bool region_publish(struct region_table *table, struct region *region, uint64_t key)
{
	bool taken;

	lock_take(&table->lock);
	taken = find(table, key);
	if (!taken && (region->access & REMOTE_ACCESS)) {
		table->changes++;
		region->key = key;
		insert(table->newest, region);
		table->changes++;
	}
	lock_release(&table->lock);
	return !taken;
}

void region_enable(struct region *region)
{
	unsigned int disabled = REGION_DISABLED;

	atomic_compare_exchange_strong(&region->state, &disabled, REGION_ENABLED);
}

/*
 * A reader announces its pin and then reads the state. Closing changes the state and then looks
 * for pins. With a full fence between the two steps of each, one of them sees the other.
 */
bool region_disable(struct region *region)
{
	unsigned int before = atomic_exchange(&region->state, REGION_DISABLED);

	if (before == REGION_HOT) {
		region->was_hot = true;
		/* Pairs with the signal fence in pin_by_hazard(), and makes a full fence of it. */
		fence_all_threads();
	}
	return before >= REGION_ENABLED;
}

bool region_is_pinned(struct region_table *table, const struct region *region)
{
	bool pinned = false;

	if (region->was_hot) {
		lock_take(&table->lock);
		list_for_each(&table->readers, struct region_reader, reader, entry)
			pinned = pinned || reader->hazard == region;
		lock_release(&table->lock);
	}
	/* Read last, since region_keep_pins() may be turning a hazard pointer into a count. */
	return pinned || region->pins;
}

static bool is_within(uint64_t start, size_t length, uint64_t base, size_t room)
{
	return start >= base && length <= room && start - base <= room - length;
}

static bool contains(const struct region *region, const void *address, size_t length)
{
	for (size_t i = 0; i < region->count; i++) {
		if (is_within((uintptr_t)address, length, (uintptr_t)region->iov[i].address,
			      region->iov[i].length))
			return true;
	}
	return false;
}

const struct region *region_of(const struct region_table *table, const void *descriptor,
			       const void *address, size_t length)
{
	const struct region_block *block = table->newest;
	const struct region *region = descriptor;

	while (block && !is_within((uintptr_t)region, sizeof(*region), (uintptr_t)block->regions,
				   block->size * sizeof(*region)))
		block = block->older;
	if (!block || ((uintptr_t)region - (uintptr_t)block->regions) % sizeof(*region) ||
	    region->state == REGION_FREE)
		return NULL;
	return contains(region, address, length) ? region : NULL;
}

bool region_hold(const struct buffer *buffer)
{
	struct region *region = (struct region *)buffer->region;

	if (!region)
		return false;
	region->pins++;
	if (region->state >= REGION_ENABLED && contains(region, buffer->address, buffer->length))
		return true;
	region->pins--;
	return false;
}

/* These two read the key again, since the region may have been reused after find() returned it. */

static inline bool pin_by_hazard(struct region_reader *reader, struct region *region, uint64_t key)
{
	if (atomic_load_explicit(&reader->hazard, memory_order_relaxed))
		return false;
	atomic_store_explicit(&reader->hazard, region, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (region->state == REGION_HOT && region->key == key)
		return true;
	atomic_store_explicit(&reader->hazard, NULL, memory_order_release);
	return false;
}

static bool pin_by_count(struct region *region, uint64_t key)
{
	unsigned int uses, enabled = REGION_ENABLED;

	region->pins++;
	if (region->state < REGION_ENABLED || region->key != key) {
		region->pins--;
		return false;
	}
	uses = atomic_load_explicit(&region->uses, memory_order_relaxed);
	if (uses < USES_UNTIL_HOT)
		atomic_store_explicit(&region->uses, uses + 1, memory_order_relaxed);
	else if (region->state == REGION_ENABLED && can_fence_all_threads())
		atomic_compare_exchange_strong(&region->state, &enabled, REGION_HOT);
	return true;
}

/* A miss without the lock proves nothing, so an access is refused only under the lock. */
static out_of_line struct region *pin_slowly(struct region_table *table, struct region *region,
					     uint64_t key, const char **why)
{
	if (region && pin_by_count(region, key))
		return region;
	lock_take(&table->lock);
	region = find(table, key);
	*why = region ? not_enabled : region_unknown_key;
	if (region && !pin_by_count(region, key))
		region = NULL;
	lock_release(&table->lock);
	return region;
}

static out_of_line const char *probe(const struct region *region, const struct fi_rma_iov *range,
				     bool write)
{
	struct iovec parts[IOV_LIMIT];
	size_t count;

	if (!is_within(range->addr, range->len, region->base, region->length))
		return out_of_bounds;
	count = buffer_to_iovec(parts, region->iov, region->count, range->addr - region->base,
				range->len);
	for (size_t i = 0; i < count; i++) {
		if (!pages_accessible(parts[i].iov_base, parts[i].iov_len, write))
			return region_hole;
	}
	return NULL;
}

/* These return NULL, or the reason to refuse. */

static const char *check_rights(const struct region *region, const struct endpoint *endpoint,
				uint64_t access)
{
	const struct endpoint *bound = region->endpoint;

	if (bound && bound != endpoint)
		return "the region is bound to another endpoint";
	if ((region->access & access) != access)
		return "the region was registered without that access right";
	return NULL;
}

static const char *check_access(const struct region *region, const struct endpoint *endpoint,
				const struct fi_rma_iov *range, uint64_t access)
{
	const char *why = check_rights(region, endpoint, access);

	if (why)
		return why;
	if (likely(is_within(range->addr, range->len, region->base, region->mapped_length)))
		return NULL;
	return probe(region, range, access & FI_REMOTE_WRITE);
}

const char *region_check_remote(const struct region *copy, const struct endpoint *endpoint,
				const struct fi_rma_iov *range, uint64_t access)
{
	const char *why =
		copy->state < REGION_ENABLED ? not_enabled : check_rights(copy, endpoint, access);

	if (!why && !is_within(range->addr, range->len, copy->base, copy->length))
		return out_of_bounds;
	return why;
}

struct region *region_pin(struct region_reader *reader, const struct fi_rma_iov *range,
			  uint64_t access, const char **why)
{
	struct region *region = find(reader->table, range->key);

	if (unlikely(!region || !pin_by_hazard(reader, region, range->key))) {
		region = pin_slowly(reader->table, region, range->key, why);
		if (!region)
			return NULL;
	}
	*why = check_access(region, reader->endpoint, range, access);
	if (likely(!*why))
		return region;
	region_unpin(reader, region);
	return NULL;
}

void region_keep_pins(struct region_reader *reader)
{
	struct region *region = atomic_load_explicit(&reader->hazard, memory_order_relaxed);

	if (region) {
		region->pins++;
		atomic_store_explicit(&reader->hazard, NULL, memory_order_release);
	}
}

/* find(), by fetches. A fetch may fail, or bring nonsense, if the table changes meanwhile. */
static int follow_chain(const struct remote_table *table, const struct region_block *newest,
			uint64_t key, struct region *copy, const struct region **address)
{
	struct region_block block;

	*address = NULL;
	if (newest && (!table->fetch(table, &block, newest, sizeof(block)) ||
		       !table->fetch(table, address, bucket_of(&block, key), sizeof(void *))))
		return -FI_EIO;
	for (int steps = 0; *address; *address = copy->next) {
		if (steps++ == CHAIN_LIMIT || !table->fetch(table, copy, *address, sizeof(*copy)))
			return -FI_EIO;
		if (copy->key == key)
			return copy->count <= IOV_LIMIT ? 0 : -FI_EIO;
	}
	return -FI_ENOKEY;
}

int region_find_remote(const struct remote_table *table, uint64_t key, struct region *copy,
		       const struct region **address)
{
	const size_t size = offsetof(struct region_table, lock);
	struct region_table before, after;
	int result;

	if (!table->fetch(table, &before, table->address, size))
		return -FI_EIO;
	result = follow_chain(table, before.newest, key, copy, address);
	if (!table->fetch(table, &after, table->address, size))
		return -FI_EIO;
	if (before.changes % 2 || after.changes != before.changes || after.newest != before.newest)
		return -FI_EAGAIN;
	return result;
}
