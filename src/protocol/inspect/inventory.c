/* A fabric's inventory, which exists while it has transports, and the answers to its query pipe. */
#include "protocol/inspect/inventory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "protocol/inspect/snapshot.h"
#include "protocol/session/transport.h"

static struct fabric *fabric_of(const struct transport *transport)
{
	return transport->config.domain->fabric;
}

static void inventory_free(struct inventory *inventory)
{
	descriptor_close(inventory->answers);
	descriptor_close(inventory->query_pipe[0]);
	descriptor_close(inventory->query_pipe[1]);
	inventory->self = NULL;
	free(inventory);
}

static int open_descriptors(struct inventory *inventory)
{
	struct stat status;
	char name[128];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	inventory->query_pipe[0] = descriptor_adopt(ends[0]);
	inventory->query_pipe[1] = descriptor_adopt(ends[1]);
	if (inventory->query_pipe[0] < 0 || inventory->query_pipe[1] < 0 || fstat(ends[0], &status))
		return -FI_ENOMEM;
	/* The smallest size, since the kernel limits the pipe memory of each user. */
	fcntl(ends[0], F_SETPIPE_SZ, 1);
	snprintf(name, sizeof(name), INVENTORY_PREFIX "%x:%" PRIx64 ":%" PRIxPTR ":%x:%jx:%x:%x",
		 SNAPSHOT_VERSION, snapshot_build_id(), (uintptr_t)inventory, ends[0],
		 (uintmax_t)status.st_ino, launch_rank_number() + 1, launch_rank_count());
	inventory->answers = descriptor_adopt(memfd_create(name, MFD_CLOEXEC));
	if (inventory->answers < 0)
		return inventory->answers;
	return fcntl(inventory->answers, F_SETFL, O_APPEND) ? -errno : 0;
}

static int inventory_create(struct inventory **result)
{
	struct inventory *inventory = malloc(sizeof(*inventory));
	int error;

	if (!inventory)
		return -FI_ENOMEM;
	*inventory =
		(struct inventory){ .self = inventory, .answers = -1, .query_pipe = { -1, -1 } };
	list_init(&inventory->entries);
	error = open_descriptors(inventory);
	if (error)
		inventory_free(inventory);
	else
		*result = inventory;
	return error;
}

/* Writing past `ulimit -f` would raise SIGXFSZ. */
static bool may_grow(int fd, size_t size)
{
	struct rlimit limit;
	struct stat status;

	return !getrlimit(RLIMIT_FSIZE, &limit) && !fstat(fd, &status) &&
	       (rlim_t)status.st_size + size <= limit.rlim_cur;
}

static void answer(const struct inventory *inventory, const struct inventory_entry *entry)
{
	struct snapshot snapshot;

	if (snapshot_take(NULL, entry, &snapshot)) {
		struct snapshot_endpoint *head = &snapshot.endpoint;
		struct iovec parts[] = {
			{ head, sizeof(*head) },
			{ snapshot.peers, head->peer_count * sizeof(*snapshot.peers) },
			{ snapshot.operations,
			  head->operation_count * sizeof(*snapshot.operations) },
		};

		head->inventory_count = (uint32_t)inventory->count;
		if (may_grow(inventory->answers, iov_length(parts, ARRAY_SIZE(parts))))
			(void)!writev(inventory->answers, parts, ARRAY_SIZE(parts));
	}
	snapshot_free(&snapshot);
}

static void query_arrived(struct watch *watch, uint32_t events)
{
	const struct transport *watcher =
		container_of(watch, struct inventory_entry, watch)->transport;
	struct fabric *fabric = fabric_of(watcher);

	lock_take(&fabric->inventory_lock);
	list_for_each(&fabric->inventory->entries, struct inventory_entry, listed, entry) {
		if (listed->transport->worker == watcher->worker)
			answer(fabric->inventory, listed);
	}
	lock_release(&fabric->inventory_lock);
}

/* Fails, harmlessly, if another entry of the same worker is watching the pipe. */
static void watch_query_pipe(const struct inventory *inventory, struct inventory_entry *entry)
{
	entry->watch = (struct watch){ .fd = inventory->query_pipe[0], .ready = query_arrived };
	worker_watch(entry->transport->worker, &entry->watch, EPOLLIN | EPOLLET);
}

void inventory_add(struct inventory_entry *entry, const struct transport *transport)
{
	struct fabric *fabric = fabric_of(transport);
	int error;

	lock_take(&fabric->inventory_lock);
	error = fabric->inventory ? 0 : inventory_create(&fabric->inventory);
	if (!error) {
		entry->transport = transport;
		list_append(&fabric->inventory->entries, &entry->entry);
		fabric->inventory->count++;
		watch_query_pipe(fabric->inventory, entry);
	}
	lock_release(&fabric->inventory_lock);
	if (error)
		log_info(transport->provider, FI_LOG_EP_CTRL,
			 "fi_top will not see this endpoint: %s\n", fi_strerror(-error));
}

static void hand_over_watch(struct inventory *inventory, struct inventory_entry *leaving)
{
	struct worker *worker = leaving->transport->worker;

	worker_watch(worker, &leaving->watch, 0);
	list_for_each(&inventory->entries, struct inventory_entry, other, entry) {
		if (other->transport->worker == worker) {
			watch_query_pipe(inventory, other);
			return;
		}
	}
}

void inventory_remove(struct inventory_entry *entry)
{
	struct fabric *fabric;

	if (!entry->transport)
		return;
	fabric = fabric_of(entry->transport);
	lock_take(&fabric->inventory_lock);
	list_remove(&entry->entry);
	if (entry->watch.events)
		hand_over_watch(fabric->inventory, entry);
	entry->transport = NULL;
	if (--fabric->inventory->count == 0) {
		inventory_free(fabric->inventory);
		fabric->inventory = NULL;
	}
	lock_release(&fabric->inventory_lock);
}
