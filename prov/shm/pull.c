/*
 * Cross-memory copies, at the receiver. It reads the sender's memory with process_vm_readv, in
 * rounds that may span several messages. It asks the sender to write the second half of each iov
 * (see assist.c), so that two cores copy. If the sender has not started by the time that the first
 * halves are here, the receiver reads the second halves too.
 *
 * Each read ends with the sender's guard, which shows that the process is still our peer and has
 * not revoked its buffers. After any failure the engine fetches the data as frames.
 *
 * For an RMA write, that check is too late: bytes from a revoked buffer would already be in the
 * target region. So each read is also announced in shared memory, where the sender can cancel it or
 * wait for it; see shm_revoke().
 */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "hook/hook.h"
#include "shm/channel.h"

#define ROUND_SIZE ((size_t)2 << 20)
#define ROUNDS_PER_REQUEST 8
/* Waits for an assist between two looks at its thread. They outlast any usual one. */
#define WAITS_PER_CHECK 1024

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
		if (list->count)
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
	/* Pairs with the loads in assist.c. */
	atomic_store_explicit(&ours->reading_thread, 0, memory_order_release);
	return whole;
}

bool shm_verify_peer(struct shm_channel *channel)
{
	struct iovec from = their_guard(channel);

	return read_with_guard(channel, &(struct copy_list){ .count = 0 }, &from) != 0;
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

static struct iovec cut(struct iovec *whole, size_t kept)
{
	struct iovec rest = { (char *)whole->iov_base + kept, whole->iov_len - kept };

	whole->iov_len = kept;
	return rest;
}

static void request_assist(struct shm_channel *channel, struct copy_list *round)
{
	struct copy_list *assist = channel->assist = calloc(1, sizeof(*assist));

	if (!assist)
		return;
	assist->count = round->count;
	assist->epoch = round->epoch;
	for (size_t i = 0; i < round->count; i++) {
		size_t kept = round->to[i].iov_len / 2;

		assist->from[i] = cut(&round->from[i], kept);
		assist->to[i] = cut(&round->to[i], kept);
	}
	channel->ours->assist = *assist;
	/* Pairs with the exchange in shm_assist(). */
	atomic_store_explicit(&channel->ours->assist_state, ASSIST_REQUESTED, memory_order_release);
}

/* Withdraws the request, unless the sender has taken it. Returns the resulting state. */
static enum assist_state cancel_assist(struct shm_channel *channel)
{
	uint32_t state = atomic_load(&channel->ours->assist_state);

	if (state == ASSIST_REQUESTED &&
	    atomic_compare_exchange_strong(&channel->ours->assist_state, &state, ASSIST_NONE))
		return ASSIST_NONE;
	return (enum assist_state)state;
}

static void end_round(struct shm_channel *channel)
{
	uint64_t epoch = epoch_of_round(channel);
	bool failed = channel->round_failed;

	while (!list_empty(&channel->pulls)) {
		struct zcopy *zcopy = list_first(&channel->pulls, struct zcopy, link_entry);

		if (zcopy->remote.key != epoch || (!failed && zcopy->link_offset < zcopy->length))
			break;
		list_remove(&zcopy->link_entry);
		link_zcopy_done(&channel->base, zcopy, failed ? LINK_DECLINED : 0);
	}
}

bool shm_can_pull(const struct shm_channel *channel)
{
	return !list_empty(&channel->pulls) &&
	       !(channel->assist && atomic_load(&channel->ours->assist_state) == ASSIST_TAKEN);
}

/*
 * A request that the peer ignores costs us a second system call. So ask nothing of a peer that is
 * busy reading from us, and ask only now and then once it has ignored two in a row. Never ask a
 * peer that /proc does not show: shm_stop_pulling() could not tell when its write has ended.
 */
static bool should_request_assist(struct shm_channel *channel)
{
	unsigned int alone = channel->rounds_alone++;

	if (!channel->their_segment || !list_empty(&channel->registrations) ||
	    (alone >= 2 && alone % ROUNDS_PER_REQUEST))
		return false;
	if (!channel->looked_in_proc)
		channel->is_in_proc = shm_is_in_proc(channel->pid);
	channel->looked_in_proc = true;
	return channel->is_in_proc;
}

void shm_pull(struct shm_channel *channel)
{
	if (!channel->assist) {
		struct copy_list round;

		plan_round(channel, &round);
		if (should_request_assist(channel))
			request_assist(channel, &round);
		channel->round_failed = !read_peer(channel, &round);
	}
	if (channel->assist) {
		enum assist_state state = cancel_assist(channel);

		if (state == ASSIST_TAKEN)
			return;
		if (state == ASSIST_DONE)
			channel->rounds_alone = 0;
		else if (!channel->round_failed)
			channel->round_failed = !read_peer(channel, channel->assist);
		free(channel->assist);
		channel->assist = NULL;
	}
	end_round(channel);
}

void shm_finish_pulls(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	for (unsigned int waits = 0; !list_empty(&channel->pulls);) {
		if (shm_can_pull(channel)) {
			shm_pull(channel);
			waits = 0;
		} else if (++waits % WAITS_PER_CHECK) {
			sched_yield();
		} else if (shm_thread_is_outside(link, channel->pid,
						 atomic_load(&channel->ours->assist_thread),
						 SYS_process_vm_writev) &&
			   !shm_can_pull(channel)) {
			return;
		}
	}
}

/*
 * process_vm_writev reads its list of targets once, as it begins, and the sender passes it the list
 * in the rings. So after that is emptied, only a call that has already begun can write. Such a
 * call may wait for a processor or a page for any length of time, but no signal stops it midway.
 * We are safe when the sender ends the assist, dies, or is seen outside the call.
 */
void shm_stop_pulling(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	pid_t thread;

	if (!channel->assist || cancel_assist(channel) != ASSIST_TAKEN)
		return;
	/* Clear only the lengths: the kernel could read a half-cleared address, and write there. */
	for (size_t i = 0; i < COPY_IOV_LIMIT; i++)
		*(volatile size_t *)&channel->ours->assist.to[i].iov_len = 0;
	atomic_thread_fence(memory_order_seq_cst);
	/* Pairs with the store in shm_assist(). */
	thread = atomic_load(&channel->ours->assist_thread);
	while (cancel_assist(channel) == ASSIST_TAKEN && !shm_peer_is_gone(channel) &&
	       !shm_thread_is_outside(link, channel->pid, thread, SYS_process_vm_writev))
		poll(NULL, 0, 1);
}
