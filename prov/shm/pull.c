/*
 * Gets of host memory, in rounds that may span several messages. The receiver asks the sender to
 * relay a round (see relay.c), and reads what that leaves with process_vm_readv.
 *
 * Each read ends with the sender's guard, which shows that the process is still our peer and has
 * not revoked its buffers. After any failure the engine fetches the data as frames.
 *
 * For an RMA write, that check is too late: bytes from a revoked buffer would already be in the
 * target region. So each read is also announced in shared memory, where the sender can cancel it or
 * wait for it; see shm_revoke().
 */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "hook/hook.h"
#include "shm/channel.h"

#define ROUND_SIZE ((size_t)2 << 20)
#define ROUNDS_PER_REQUEST 8

static bool has_device_memory(const struct zcopy *zcopy)
{
	for (size_t i = 0; i < zcopy->count; i++) {
		if (!buffer_is_host(&zcopy->iov[i]))
			return true;
	}
	return false;
}

int shm_get(struct channel *base, struct zcopy *zcopy)
{
	struct shm_channel *channel = shm_channel(base);

	if (unlikely(zcopy->remote.key & KEY_DEVICE))
		return shm_get_device(base, zcopy);
	if (channel->may_not_read)
		HOOKED(hook_slow_path(SLOW_CROSS_MEMORY, "shm"));
	if (channel->may_not_read || has_device_memory(zcopy))
		return -FI_EPERM;
	zcopy->link_offset = 0;
	list_append(&channel->pulls, &zcopy->link_entry);
	shm_add_to_copying(channel);
	return LINK_PENDING;
}

static struct iovec their_guard(const struct shm_channel *channel)
{
	return (struct iovec){ channel->their_preamble.guard_address, sizeof(struct guard) };
}

/*
 * `from` has the list's sources and then the guard. Returns the sender's epoch as of the end of the
 * copy, or 0 if the copy was incomplete or the process is no longer our peer.
 */
static uint64_t read_with_guard(struct shm_channel *channel, const struct copy_list *list,
				const struct iovec *from)
{
	struct iovec to[COPY_IOV_LIMIT + 1];
	size_t count = list->count;
	struct guard guard = { 0 };

	memcpy(to, list->to, count * sizeof(*to));
	to[count++] = (struct iovec){ &guard, sizeof(guard) };
	if (process_vm_readv(channel->pid, to, count, from, count, 0) < 0 && shm_is_denial(errno)) {
		channel->may_not_read = true;
		HOOKED(hook_slow_path(SLOW_CROSS_MEMORY, "shm"));
		log_info(shm_link(channel->base.link)->provider, FI_LOG_EP_DATA,
			 "process_vm_readv from process %d: %s; large transfers take two copies\n",
			 (int)channel->pid, fi_strerror(errno));
	}
	return guard.cookie == channel->their_preamble.cookie ? guard.epoch : 0;
}

static bool read_peer(struct shm_channel *channel, const struct copy_list *list)
{
	struct iovec *sources = shm_link(channel->base.link)->segment->sources;
	struct side *ours = channel->ours;
	bool whole;

	memcpy(sources, list->from, list->count * sizeof(struct iovec));
	sources[list->count] = their_guard(channel);
	/*
	 * Without rings the read cannot be announced. The sender then registers only messages, for
	 * which the guard is enough.
	 */
	if (!channel->rings)
		return list->epoch && read_with_guard(channel, list, sources) == list->epoch;
	/* Either shm_revoke() sees this store, or the load below sees its new epoch. */
	atomic_store(&ours->reading_thread, (int32_t)syscall(SYS_gettid));
	whole = list->epoch && atomic_load(&channel->theirs->epoch) <= list->epoch &&
		read_with_guard(channel, list, sources) == list->epoch;
	/* Pairs with the loads in lend.c. */
	atomic_store_explicit(&ours->reading_thread, 0, memory_order_release);
	return whole;
}

/*
 * A buffer's key is the epoch of its registration. A round takes buffers of one epoch only, so that
 * a revocation does not fail those that were registered after it.
 */
static uint64_t epoch_of_round(const struct shm_channel *channel)
{
	return list_first(&channel->pulls, struct zcopy, link_entry)->remote.key;
}

static void plan_round(struct shm_channel *channel, struct copy_list *round)
{
	size_t room = ROUND_SIZE;

	round->count = 0;
	round->epoch = epoch_of_round(channel);
	list_for_each(&channel->pulls, struct zcopy, zcopy, link_entry) {
		if (zcopy->remote.key != round->epoch)
			return;
		while (zcopy->link_offset < zcopy->length) {
			struct iovec to[IOV_LIMIT];

			if (!room || round->count == COPY_IOV_LIMIT)
				return;
			buffer_to_iovec(to, zcopy->iov, zcopy->count, zcopy->link_offset, room);
			round->to[round->count] = to[0];
			round->from[round->count++] =
				(struct iovec){ (char *)(uintptr_t)zcopy->remote.address +
							zcopy->link_offset,
						to->iov_len };
			zcopy->link_offset += to->iov_len;
			room -= to->iov_len;
		}
	}
}

static void end_round(struct shm_channel *channel, bool failed)
{
	uint64_t epoch = epoch_of_round(channel);

	while (!list_empty(&channel->pulls)) {
		struct zcopy *zcopy = list_first(&channel->pulls, struct zcopy, link_entry);

		if (zcopy->remote.key != epoch || (!failed && zcopy->link_offset < zcopy->length))
			break;
		list_remove(&zcopy->link_entry);
		link_zcopy_done(&channel->base, zcopy, failed ? LINK_DECLINED : 0);
	}
}

/*
 * A request that the peer ignores costs us a wait. So ask nothing of a peer that sleeps, and ask
 * only now and then once it has left two in a row unfinished.
 */
static bool should_ask_for_relay(struct shm_channel *channel)
{
	unsigned int alone = channel->rounds_alone++;

	return channel->their_segment && (alone < 2 || alone % ROUNDS_PER_REQUEST == 0) &&
	       !atomic_load_explicit(&channel->their_segment->asleep, memory_order_relaxed);
}

void shm_pull(struct shm_channel *channel)
{
	struct copy_list round;
	bool relayed;

	plan_round(channel, &round);
	relayed = should_ask_for_relay(channel) && shm_relay(channel, &round);
	if (relayed)
		channel->rounds_alone = 0;
	end_round(channel, !relayed && !read_peer(channel, &round));
}

void shm_finish_pulls(struct shm_channel *channel)
{
	while (!list_empty(&channel->pulls))
		shm_pull(channel);
}
