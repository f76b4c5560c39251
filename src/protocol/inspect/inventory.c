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
	/* The smallest there is, since a user's pipes share one budget. */
	fcntl(ends[0], F_SETPIPE_SZ, 1);
	snprintf(name, sizeof(name), INVENTORY_PREFIX "%x:%" PRIx64 ":%" PRIxPTR ":%x:%jx",
		 SNAPSHOT_VERSION, snapshot_layout(), (uintptr_t)inventory, ends[0],
		 (uintmax_t)status.st_ino);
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

static void answer(const struct inventory *inventory, const struct transport *transport)
{
	struct snapshot snapshot;

	if (snapshot_take(NULL, transport, &snapshot)) {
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
	struct transport *listener = container_of(watch, struct transport, inventory_entry.watch);
	struct fabric *fabric = fabric_of(listener);

	lock_take(&fabric->inventory_lock);
	list_for_each(&fabric->inventory->entries, struct transport, transport,
		      inventory_entry.entry) {
		if (transport->worker == listener->worker)
			answer(fabric->inventory, transport);
	}
	lock_release(&fabric->inventory_lock);
}

/* Fails, harmlessly, if another transport of the worker is listening. */
static void watch_query_pipe(struct transport *transport)
{
	transport->inventory_entry.watch =
		(struct watch){ .fd = transport->inventory_entry.inventory->query_pipe[0],
				.ready = query_arrived };
	worker_watch(transport->worker, &transport->inventory_entry.watch, EPOLLIN | EPOLLET);
}

void inventory_add(struct transport *transport)
{
	struct fabric *fabric = fabric_of(transport);
	int error;

	lock_take(&fabric->inventory_lock);
	error = fabric->inventory ? 0 : inventory_create(&fabric->inventory);
	if (!error) {
		transport->inventory_entry.inventory = fabric->inventory;
		list_append(&fabric->inventory->entries, &transport->inventory_entry.entry);
		fabric->inventory->count++;
		watch_query_pipe(transport);
	}
	lock_release(&fabric->inventory_lock);
	if (error)
		log_info(transport->provider, FI_LOG_EP_CTRL,
			 "fi_top will not see this endpoint: %s\n", fi_strerror(-error));
}

static void hand_over_watch(struct inventory *inventory, struct transport *transport)
{
	worker_watch(transport->worker, &transport->inventory_entry.watch, 0);
	list_for_each(&inventory->entries, struct transport, other, inventory_entry.entry) {
		if (other->worker == transport->worker) {
			watch_query_pipe(other);
			return;
		}
	}
}

void inventory_remove(struct transport *transport)
{
	struct inventory *inventory = transport->inventory_entry.inventory;
	struct fabric *fabric;

	if (!inventory)
		return;
	fabric = fabric_of(transport);
	lock_take(&fabric->inventory_lock);
	list_remove(&transport->inventory_entry.entry);
	transport->inventory_entry.inventory = NULL;
	if (transport->inventory_entry.watch.events)
		hand_over_watch(inventory, transport);
	if (--inventory->count == 0) {
		inventory_free(inventory);
		fabric->inventory = NULL;
	}
	lock_release(&fabric->inventory_lock);
}
