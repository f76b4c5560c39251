/*
 * Gets and puts of a peer's device memory. They are done in rounds: start the copies of several
 * transfers, and wait for all of them. So no copy outlasts the link's turn, and closing a channel
 * finds none under way.
 *
 * A round is announced in shared memory, like a cross-memory read. A peer that revokes its buffers
 * waits for the round, and later rounds see its new epoch; see shm_revoke().
 */
#include "shm/ipc.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"

#define ROUND_SIZE ((size_t)64 << 20)
#define ROUND_COPIES 32
#define SWEEP_PERIOD SECOND

/* The value of zcopy->link_state for a put. A get has NULL. */
static char put_mark;

struct copy {
	struct zcopy *zcopy;
	struct buffer local;
	struct import *import; /* NULL if the copy cannot be made, or has failed */
	char *remote;
	struct device_copy *started;
};

struct round {
	struct copy copies[ROUND_COPIES];
	size_t count;
	size_t size;
};

void shm_ipc_log(struct ipc *ipc, enum ipc_setback setback, const struct device_error *error)
{
	static const char *const what[] = {
		[SETBACK_EXPORT] = "cannot share device memory with a peer",
		[SETBACK_OPEN] = "cannot map a peer's device memory",
		[SETBACK_COPY] = "cannot copy a peer's device memory",
	};

	if (!(ipc->logged & 1U << setback))
		log_info(ipc->link->provider, FI_LOG_EP_DATA,
			 "%s, so it may go through host buffers: %s\n", what[setback],
			 error->reason);
	ipc->logged |= 1U << setback;
}

void shm_ipc_plan_sweep(struct ipc *ipc)
{
	if (!timer_running(&ipc->sweep))
		timer_start(ipc->link->base.worker, &ipc->sweep, SWEEP_PERIOD);
}

static void sweep(struct timer *timer)
{
	struct ipc *ipc = container_of(timer, struct ipc, sweep);

	shm_sweep_imports(ipc);
	if (shm_sweep_exports(ipc) || ipc->import_count)
		shm_ipc_plan_sweep(ipc);
}

/* The link's imports have gone with their channels. */
void shm_ipc_free(struct shm_link *link)
{
	if (link->ipc)
		timer_stop(&link->ipc->sweep);
	free(link->ipc);
}

/* A process cannot open its own handles. */
bool shm_takes_device(struct channel *channel, const struct buffer *buffer)
{
	struct shm_link *link = shm_link(channel->link);

	if (!link->ipc && (link->ipc = calloc(1, sizeof(*link->ipc)))) {
		link->ipc->link = link;
		link->ipc->pid = getpid();
		timer_init(&link->ipc->sweep, sweep);
		list_init(&link->ipc->imports);
	}
	return link->ipc && shm_channel(channel)->pid != link->ipc->pid;
}

static bool is_revoked(const struct shm_channel *channel, const struct zcopy *zcopy)
{
	/* Pairs with the store in shm_revoke(). */
	return atomic_load(&channel->theirs->epoch) > (zcopy->remote.key & KEY_EPOCH_MASK);
}

/* Adds as much of the transfer as the round has room for, and returns whether that was all. */
static bool plan(struct shm_channel *channel, struct round *round, struct zcopy *zcopy)
{
	while (zcopy->link_offset < zcopy->length) {
		struct remote_buffer remote = { zcopy->remote.address + zcopy->link_offset,
						zcopy->remote.key };
		struct copy *copy = &round->copies[round->count];
		struct buffer parts[IOV_LIMIT];

		if (round->count == ROUND_COPIES || round->size == ROUND_SIZE)
			return false;
		buffer_slice(parts, zcopy->iov, zcopy->count, zcopy->link_offset,
			     ROUND_SIZE - round->size);
		*copy = (struct copy){ .zcopy = zcopy, .local = parts[0] };
		round->count++;
		if (!is_revoked(channel, zcopy))
			copy->import = shm_import(channel, remote, parts->length, parts);
		if (!copy->import)
			break;
		copy->remote = (char *)copy->import->mapped.base + remote.address;
		zcopy->link_offset += parts->length;
		round->size += parts->length;
	}
	return true;
}

static void check_copy(struct ipc *ipc, struct copy *copy, int status,
		       const struct device_error *error)
{
	if (!status)
		return;
	shm_ipc_log(ipc, SETBACK_COPY, error);
	copy->import->failed = true;
	copy->import = NULL;
}

/* A lone copy is quickest in one step, and the runtime takes unpinned host memory only so. */
static void start_copy(struct ipc *ipc, struct copy *copy, bool alone)
{
	const struct device_memory *mapped = &copy->import->mapped;
	bool puts = copy->zcopy->link_state, on_host = buffer_is_host(&copy->local);
	enum device_direction direction = puts ? HOST_TO_DEVICE : DEVICE_TO_HOST;
	void *to = puts ? copy->remote : copy->local.address;
	const void *from = puts ? copy->local.address : copy->remote;
	size_t length = copy->local.length;
	struct device_error error;
	int status;

	if (!on_host)
		direction = DEVICE_TO_DEVICE;
	if (alone || on_host)
		status = mapped->runtime->copy(mapped, direction, to, from, length, &error);
	else
		status = mapped->runtime->copy_start(mapped, direction, to, from, length,
						     &copy->started, &error);
	check_copy(ipc, copy, status, &error);
}

static void run(struct shm_channel *channel, struct round *round)
{
	struct ipc *ipc = shm_link(channel->base.link)->ipc;
	struct copy *end = round->copies + round->count;
	struct device_error error;

	/* Either shm_revoke() sees this store, or is_revoked() sees its new epoch. */
	atomic_store(&channel->ours->reading_thread, DEVICE_COPYING);
	for (struct copy *copy = round->copies; copy < end; copy++) {
		if (is_revoked(channel, copy->zcopy))
			copy->import = NULL;
		if (copy->import)
			start_copy(ipc, copy, round->count == 1);
	}
	for (struct copy *copy = round->copies; copy < end; copy++) {
		if (copy->started)
			check_copy(ipc, copy,
				   copy->import->mapped.runtime->copy_finish(copy->started, true,
									     &error),
				   &error);
		/* The peer gives up waiting if this process is stopped for long. */
		if (is_revoked(channel, copy->zcopy))
			copy->import = NULL;
	}
	/* Pairs with the loads in lend.c. */
	atomic_store_explicit(&channel->ours->reading_thread, 0, memory_order_release);
	ipc->round++;
}

static bool has_failed(const struct round *round, const struct zcopy *zcopy)
{
	for (size_t i = 0; i < round->count; i++) {
		if (round->copies[i].zcopy == zcopy && !round->copies[i].import)
			return true;
	}
	return false;
}

void shm_copy_on_device(struct shm_channel *channel)
{
	struct round round;

	round.count = round.size = 0;
	list_for_each(&channel->device_copies, struct zcopy, zcopy, link_entry) {
		if (!plan(channel, &round, zcopy))
			break;
	}
	run(channel, &round);
	/* Each transfer is looked at with the last of its copies. */
	for (size_t i = 0; i < round.count; i++) {
		struct zcopy *zcopy = round.copies[i].zcopy;
		bool is_last = i + 1 == round.count || round.copies[i + 1].zcopy != zcopy;
		bool failed = is_last && has_failed(&round, zcopy);

		if (failed || (is_last && zcopy->link_offset == zcopy->length)) {
			list_remove(&zcopy->link_entry);
			link_zcopy_done(&channel->base, zcopy, failed ? LINK_DECLINED : 0);
		}
	}
}

static bool admit(struct channel *channel, struct zcopy *zcopy, void *direction)
{
	zcopy->link_offset = 0;
	zcopy->link_state = direction;
	return (zcopy->remote.key & KEY_DEVICE) && shm_channel(channel)->their_segment &&
	       link_may_use_device(channel) && shm_takes_device(channel, NULL);
}

static int enqueue(struct channel *base, struct zcopy *zcopy, void *direction)
{
	struct shm_channel *channel = shm_channel(base);

	if (!admit(base, zcopy, direction))
		return -FI_EOPNOTSUPP;
	list_append(&channel->device_copies, &zcopy->link_entry);
	shm_add_to_copying(channel);
	return LINK_PENDING;
}

int shm_get_device(struct channel *channel, struct zcopy *zcopy)
{
	return enqueue(channel, zcopy, NULL);
}

int shm_put(struct channel *channel, struct zcopy *zcopy)
{
	return enqueue(channel, zcopy, &put_mark);
}

int shm_get_at_once(struct channel *base, struct zcopy *zcopy)
{
	struct round round;

	round.count = round.size = 0;
	if (!admit(base, zcopy, NULL) || !plan(shm_channel(base), &round, zcopy))
		return -FI_EOPNOTSUPP;
	run(shm_channel(base), &round);
	return has_failed(&round, zcopy) ? -FI_EIO : 0;
}
