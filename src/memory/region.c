/* The table of regions, and the check that every remote access passes. */
#include "memory/region.h"

#include <stdlib.h>

#include "base/hash.h"
#include "memory/pages.h"

#define FIRST_BLOCK_SIZE 8
/* By now a region's atomic counts have cost about what one membarrier(2) does. */
#define USES_UNTIL_HOT 256

enum region_state {
	REGION_FREE,
	REGION_DISABLED,
	REGION_ENABLED,
	REGION_HOT,
};

/* Each block is twice the size of the one before. The newest one's buckets hash all regions. */
struct region_block {
	struct region_block *older;
	size_t size;
	size_t used;
	size_t mask;
	struct region *_Atomic *buckets;
	struct region regions[];
};

const char region_unknown_key[] = "no region has that key";

void region_table_init(struct region_table *table)
{
	*table = (struct region_table){ .spare = NULL };
	lock_init(&table->lock);
	list_init(&table->readers);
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
	for (; older; older = older->older) {
		for (size_t i = 0; i < older->size; i++) {
			if (older->regions[i].key != FI_KEY_NOTAVAIL)
				insert(block, &older->regions[i]);
		}
	}
	table->newest = block;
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
		*link = region->next;
		region->key = FI_KEY_NOTAVAIL;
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
		region->key = key;
		insert(table->newest, region);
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
	*why = region ? "the region has not been enabled" : region_unknown_key;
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
		return "the range is outside the region";
	count = buffer_to_iovec(parts, region->iov, region->count, range->addr - region->base,
				range->len);
	for (size_t i = 0; i < count; i++) {
		if (!pages_accessible(parts[i].iov_base, parts[i].iov_len, write))
			return "part of the range is not mapped, or its pages forbid that access";
	}
	return NULL;
}

/* Returns NULL, or the reason to refuse. */
static const char *check_access(const struct region *region, const struct endpoint *endpoint,
				const struct fi_rma_iov *range, uint64_t access)
{
	const struct endpoint *bound = region->endpoint;

	if (bound && bound != endpoint)
		return "the region is bound to another endpoint";
	if ((region->access & access) != access)
		return "the region was registered without that access right";
	if (likely(is_within(range->addr, range->len, region->base, region->mapped_length)))
		return NULL;
	return probe(region, range, access & FI_REMOTE_WRITE);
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
