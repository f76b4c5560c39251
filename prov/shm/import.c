/*
 * The other half of IPC: a cache of the peers' allocations that we have mapped. A mapping lasts
 * until its owner withdraws the entry, its channel closes, or it is the oldest of too many. A
 * failure is cached too, until the next sweep.
 */
#include <stdlib.h>

#include "shm/ipc.h"

#define IMPORT_LIMIT 256

static void close_import(struct ipc *ipc, struct import *import)
{
	if (import->is_open)
		import->mapped.runtime->handle_close(&import->mapped);
	list_remove(&import->entry);
	ipc->import_count--;
	free(import);
}

/* The loads of `serial` in this file pair with the stores in export.c. */
static bool is_withdrawn(const struct import *import)
{
	return atomic_load(&import->source->serial) != import->serial;
}

void shm_sweep_imports(struct ipc *ipc)
{
	list_for_each_safe(&ipc->imports, struct import, import, entry) {
		if (import->failed || is_withdrawn(import))
			close_import(ipc, import);
	}
}

void shm_close_imports(struct shm_channel *channel)
{
	struct ipc *ipc = shm_link(channel->base.link)->ipc;

	if (!ipc)
		return;
	list_for_each_safe(&ipc->imports, struct import, import, entry) {
		if (import->channel == channel)
			close_import(ipc, import);
	}
}

/* A mapping of freed memory would stand in the way of the next allocation at its address. */
static void make_room(struct ipc *ipc)
{
	list_for_each_safe(&ipc->imports, struct import, import, entry) {
		if (import->round != ipc->round && is_withdrawn(import))
			close_import(ipc, import);
	}
	/* A round uses far fewer than the limit, and those are the first in the list. */
	if (ipc->import_count == IMPORT_LIMIT)
		close_import(ipc, container_of(ipc->imports.previous, struct import, entry));
}

static struct import *open_import(struct shm_channel *channel, const struct shared_export *source,
				  uint64_t serial, const struct device_memory *local)
{
	struct ipc *ipc = shm_link(channel->base.link)->ipc;
	struct device_handle handle = *(const volatile struct device_handle *)&source->handle;
	struct device_error error;
	struct import *import;

	/* The owner may have reused the entry meanwhile, if it has revoked the buffer. */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&source->serial) != serial || !(import = malloc(sizeof(*import))))
		return NULL;
	make_room(ipc);
	*import = (struct import){ .channel = channel, .source = source, .serial = serial };
	import->failed = local->runtime->handle_open(&handle, local, &import->mapped, &error) != 0;
	import->is_open = !import->failed;
	if (import->failed) {
		import->mapped = *local;
		shm_ipc_log(ipc, SETBACK_OPEN, &error);
	}
	list_append(&ipc->imports, &import->entry);
	ipc->import_count++;
	shm_ipc_plan_sweep(ipc);
	return import;
}

static struct import *find_import(const struct ipc *ipc, const struct shared_export *source,
				  uint64_t serial, const struct device_memory *local)
{
	list_for_each(&ipc->imports, struct import, import, entry) {
		if (import->source == source && import->serial == serial &&
		    import->mapped.context == local->context)
			return import;
	}
	return NULL;
}

/* Finds the context of a copy between our buffer and memory of that kind. */
static bool find_context(struct ipc *ipc, const struct buffer *buffer, uint64_t kind,
			 struct device_memory *local)
{
	struct device_error error;
	const struct device_runtime *runtime = device_runtime_get((enum fi_hmem_iface)kind, &error);

	if (!runtime || !runtime->handle_open)
		return false;
	if (!buffer_is_host(buffer))
		return runtime->locate(buffer->address, local, &error) > 0;
	if (!runtime->any_context(local, &error))
		return true;
	shm_ipc_log(ipc, SETBACK_OPEN, &error);
	return false;
}

struct import *shm_import(struct shm_channel *channel, struct remote_buffer remote, size_t length,
			  const struct buffer *local)
{
	struct ipc *ipc = shm_link(channel->base.link)->ipc;
	const struct shared_export *source =
		&channel->their_segment->exports[(remote.key >> KEY_EXPORT_SHIFT) % EXPORT_LIMIT];
	uint64_t serial = atomic_load(&source->serial);
	struct device_memory memory;
	struct import *import;

	if (!serial ||
	    !find_context(ipc, local, *(const volatile uint64_t *)&source->kind, &memory))
		return NULL;
	import = find_import(ipc, source, serial, &memory);
	if (!import && !(import = open_import(channel, source, serial, &memory)))
		return NULL;
	list_remove(&import->entry);
	list_append(ipc->imports.next, &import->entry);
	import->round = ipc->round;
	if (import->failed || remote.address > import->mapped.size ||
	    length > import->mapped.size - remote.address)
		return NULL;
	return import;
}
