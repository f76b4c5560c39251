/*
 * The owner's half of IPC: which allocations are listed in our segment for peers to map.
 *
 * A peer's mapping keeps an allocation's memory in use after the program has freed it, and the
 * runtime refuses to map a later allocation at the same address beside it. So an entry is withdrawn
 * as soon as its allocation is seen to be gone: by the timer, and before any other is listed.
 */
#include "shm/ipc.h"

/*
 * Opening a handle takes about 750 us, so an allocation is listed only once its transfers have cost
 * a fair part of that. The unit is a byte through the pipeline, and each transfer adds the price of
 * the copy that IPC would save. That makes it one transfer of 1 MiB, or the 16th of a few bytes.
 */
#define LISTING_COST ((size_t)1 << 20)
#define TRANSFER_COST ((size_t)64 << 10)

static bool is_same(const struct device_memory *one, const struct device_memory *other)
{
	return one->runtime == other->runtime && one->id == other->id && one->base == other->base;
}

static bool is_freed(const struct own_export *entry)
{
	const struct device_memory *listed = &entry->memory;
	struct device_memory now;
	struct device_error error;

	return listed->runtime->locate(listed->base, &now, &error) <= 0 || !is_same(listed, &now);
}

static struct shared_export *shared_of(const struct ipc *ipc, const struct own_export *entry)
{
	return &ipc->link->segment->exports[entry - ipc->exports];
}

static void withdraw(struct ipc *ipc, struct own_export *entry)
{
	/* This and the store in publish() pair with the loads in import.c. */
	atomic_store(&shared_of(ipc, entry)->serial, 0);
	atomic_thread_fence(memory_order_seq_cst);
	*entry = (struct own_export){ 0 };
}

static void publish(struct ipc *ipc, struct own_export *entry, const struct device_memory *memory,
		    const struct device_handle *handle)
{
	struct shared_export *shared = shared_of(ipc, entry);

	withdraw(ipc, entry);
	entry->memory = *memory;
	shared->kind = memory->runtime->kind;
	shared->handle = *handle;
	atomic_store(&shared->serial, ++ipc->uses);
	ipc->export_end = max_size(ipc->export_end, (size_t)(entry - ipc->exports) + 1);
	shm_ipc_plan_sweep(ipc);
}

bool shm_sweep_exports(struct ipc *ipc)
{
	size_t end = 0;

	for (size_t i = 0; i < ipc->export_end; i++) {
		struct own_export *entry = &ipc->exports[i];

		if (entry->memory.runtime && !entry->registrations && is_freed(entry))
			withdraw(ipc, entry);
		if (entry->memory.runtime)
			end = i + 1;
	}
	ipc->export_end = end;
	return end;
}

/* A free entry, or else the one that has been idle longest. NULL if all are in use. */
static struct own_export *find_room(struct ipc *ipc)
{
	struct own_export *oldest = NULL;

	for (struct own_export *entry = ipc->exports; entry < ipc->exports + EXPORT_LIMIT;
	     entry++) {
		if (!entry->registrations && (!oldest || entry->used_at < oldest->used_at))
			oldest = entry;
	}
	return oldest;
}

static bool is_worth_listing(struct ipc *ipc, const struct device_memory *memory, size_t length)
{
	struct candidate *candidate = &ipc->candidates[memory->id % CANDIDATES];

	if (candidate->id != memory->id)
		*candidate = (struct candidate){ memory->id, 0 };
	candidate->cost += TRANSFER_COST + min_size(length, LISTING_COST);
	if (candidate->cost < LISTING_COST)
		return false;
	candidate->cost = 0;
	return true;
}

static struct own_export *find_or_list(struct ipc *ipc, const struct device_memory *memory,
				       size_t length)
{
	struct device_handle handle;
	struct own_export *entry;
	struct device_error error;

	for (size_t i = 0; i < ipc->export_end; i++) {
		if (is_same(&ipc->exports[i].memory, memory))
			return &ipc->exports[i];
	}
	if (!memory->runtime->handle_export || !is_worth_listing(ipc, memory, length))
		return NULL;
	if (memory->runtime->handle_export(memory, &handle, &error)) {
		shm_ipc_log(ipc, SETBACK_EXPORT, &error);
		return NULL;
	}
	shm_sweep_exports(ipc);
	entry = find_room(ipc);
	if (entry)
		publish(ipc, entry, memory, &handle);
	return entry;
}

unsigned int *shm_export(struct shm_channel *channel, const struct buffer *buffer,
			 struct remote_buffer *key)
{
	struct ipc *ipc = shm_link(channel->base.link)->ipc;
	struct device_memory memory;
	struct own_export *entry;
	struct device_error error;
	size_t offset;

	if (device_locate(buffer->address, &memory, &error) <= 0)
		return NULL;
	offset = (uintptr_t)buffer->address - (uintptr_t)memory.base;
	if (offset > memory.size || buffer->length > memory.size - offset)
		return NULL;
	entry = find_or_list(ipc, &memory, buffer->length);
	if (!entry)
		return NULL;
	entry->used_at = ++ipc->uses;
	entry->registrations++;
	key->address = offset;
	key->key = KEY_DEVICE | (uint64_t)(entry - ipc->exports) << KEY_EXPORT_SHIFT |
		   channel->guard.epoch;
	return &entry->registrations;
}
