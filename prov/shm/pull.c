/*
 * Single copies, at the receiver. It reads the sender's memory with process_vm_readv, in rounds
 * that may span several messages. The second half of each stretch is offered to the sender as an
 * errand (see errand.c), so that two cores copy; if the sender has not taken it by the time that
 * the first halves are here, the receiver reads those too.
 *
 * Each read ends with the sender's proof, which shows that the process is still our peer and has
 * not taken its buffers back. After any failure the engine fetches the data as frames.
 *
 * That is too late for a write, whose bytes are in the region by then. So each read is also
 * announced in shared memory, where the sender can call it off or wait for it; see shm_revoke().
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "shm/channel.h"

#define ROUND_SIZE ((size_t)2 << 20)
#define ROUNDS_PER_PLEA 8

int shm_get(struct channel *base, struct bulk *bulk)
{
	struct shm_channel *channel = shm_channel(base);

	if (channel->may_not_read)
		return -FI_EPERM;
	bulk->link_offset = 0;
	list_append(&channel->pulls, &bulk->link_entry);
	shm_enlist_copying(channel);
	return LINK_PENDING;
}

static struct iovec their_proof(const struct shm_channel *channel)
{
	return (struct iovec){ channel->their_introduction.proof_address, sizeof(struct proof) };
}

/*
 * `from` ends with the proof, after the sources of the stretches. Returns the sender's epoch as of
 * the end of the copy, or 0 unless all came from our peer.
 */
static uint64_t read_with_proof(struct shm_channel *channel, const struct stretches *stretches,
				const struct iovec *from)
{
	struct iovec to[STRETCH_LIMIT + 1];
	size_t count = stretches->count;
	struct proof proof = { 0 };

	memcpy(to, stretches->to, count * sizeof(*to));
	to[count++] = (struct iovec){ &proof, sizeof(proof) };
	if (process_vm_readv(channel->pid, to, count, from, count, 0) < 0 && shm_is_denial(errno)) {
		channel->may_not_read = true;
		log_info(shm_link(channel->base.link)->provider, FI_LOG_EP_DATA,
			 "process_vm_readv from process %d: %s; large transfers take two copies\n",
			 (int)channel->pid, fi_strerror(errno));
	}
	return proof.cookie == channel->their_introduction.cookie ? proof.epoch : 0;
}

static bool read_peer(struct shm_channel *channel, const struct stretches *stretches)
{
	struct iovec *sources = shm_link(channel->base.link)->home->sources;
	struct side *ours = channel->ours;
	bool whole;

	memcpy(sources, stretches->from, stretches->count * sizeof(struct iovec));
	sources[stretches->count] = their_proof(channel);
	/* Until both sides have the segment, only messages are registered. */
	if (!channel->segment)
		return stretches->epoch &&
		       read_with_proof(channel, stretches, sources) == stretches->epoch;
	/* Either shm_revoke() sees this store, or the load below sees its new epoch. */
	atomic_store(&ours->reading_thread, (int32_t)syscall(SYS_gettid));
	whole = stretches->epoch && atomic_load(&channel->theirs->epoch) <= stretches->epoch &&
		read_with_proof(channel, stretches, sources) == stretches->epoch;
	/* Pairs with the loads in errand.c. */
	atomic_store_explicit(&ours->reading_thread, 0, memory_order_release);
	return whole;
}

bool shm_prove_peer(struct shm_channel *channel)
{
	struct iovec from = their_proof(channel);

	return read_with_proof(channel, &(struct stretches){ .count = 0 }, &from) != 0;
}

/* A round takes only buffers that were registered in one epoch, so that it fails no later one. */
static uint64_t epoch_of_round(const struct shm_channel *channel)
{
	return list_first(&channel->pulls, struct bulk, link_entry)->remote.key;
}

static void plan_round(struct shm_channel *channel, struct stretches *round)
{
	size_t room = ROUND_SIZE;

	round->count = 0;
	round->epoch = epoch_of_round(channel);
	list_for_each(&channel->pulls, struct bulk, bulk, link_entry) {
		if (bulk->remote.key != round->epoch)
			return;
		while (bulk->link_offset < bulk->length) {
			struct iovec to[IOV_LIMIT];

			if (!room || round->count == STRETCH_LIMIT)
				return;
			iov_slice(to, bulk->iov, bulk->count, bulk->link_offset, room);
			round->to[round->count] = to[0];
			round->from[round->count++] =
				(struct iovec){ (char *)(uintptr_t)bulk->remote.address +
							bulk->link_offset,
						to->iov_len };
			bulk->link_offset += to->iov_len;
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

static void offer_errand(struct shm_channel *channel, struct stretches *round)
{
	struct stretches *errand = channel->errand = calloc(1, sizeof(*errand));

	if (!errand)
		return;
	errand->count = round->count;
	errand->epoch = round->epoch;
	for (size_t i = 0; i < round->count; i++) {
		size_t kept = round->to[i].iov_len / 2;

		errand->from[i] = cut(&round->from[i], kept);
		errand->to[i] = cut(&round->to[i], kept);
	}
	channel->ours->errand = *errand;
	/* Pairs with the exchange in shm_run_errand(). */
	atomic_store_explicit(&channel->ours->errand_state, ERRAND_OFFERED, memory_order_release);
}

/* Takes the errand back, unless the sender has taken it. Returns its state. */
static enum errand_state recall_errand(struct shm_channel *channel)
{
	uint32_t state = atomic_load(&channel->ours->errand_state);

	if (state == ERRAND_OFFERED &&
	    atomic_compare_exchange_strong(&channel->ours->errand_state, &state, ERRAND_NONE))
		return ERRAND_NONE;
	return (enum errand_state)state;
}

static void end_round(struct shm_channel *channel)
{
	uint64_t epoch = epoch_of_round(channel);
	bool failed = channel->round_failed;

	while (!list_empty(&channel->pulls)) {
		struct bulk *bulk = list_first(&channel->pulls, struct bulk, link_entry);

		if (bulk->remote.key != epoch || (!failed && bulk->link_offset < bulk->length))
			break;
		list_remove(&bulk->link_entry);
		if (failed)
			link_bulk_declined(&channel->base, bulk);
		else
			link_bulk_done(&channel->base, bulk, 0);
	}
}

bool shm_can_pull(const struct shm_channel *channel)
{
	return !list_empty(&channel->pulls) &&
	       !(channel->errand && atomic_load(&channel->ours->errand_state) == ERRAND_TAKEN);
}

/*
 * A peer that is reading from us has no time for errands. One that has let several go is probably
 * not running, and each that it leaves costs us a second system call. And only a peer that
 * shm_stop_pulling() can observe may write to our memory.
 */
static bool may_get_help(struct shm_channel *channel)
{
	unsigned int alone = channel->rounds_alone++;

	if (!channel->their_home || !list_empty(&channel->registrations) ||
	    (alone >= 2 && alone % ROUNDS_PER_PLEA))
		return false;
	if (!channel->looked_in_proc)
		channel->is_in_proc = shm_is_in_proc(channel->pid);
	channel->looked_in_proc = true;
	return channel->is_in_proc;
}

void shm_pull(struct shm_channel *channel)
{
	if (!channel->errand) {
		struct stretches round;

		plan_round(channel, &round);
		if (may_get_help(channel))
			offer_errand(channel, &round);
		channel->round_failed = !read_peer(channel, &round);
	}
	if (channel->errand) {
		enum errand_state state = recall_errand(channel);

		if (state == ERRAND_TAKEN)
			return;
		if (state == ERRAND_DONE)
			channel->rounds_alone = 0;
		else if (!channel->round_failed)
			channel->round_failed = !read_peer(channel, channel->errand);
		free(channel->errand);
		channel->errand = NULL;
	}
	end_round(channel);
}

/*
 * process_vm_writev reads its list of targets once, as it begins, and the sender passes it the list
 * in the segment. So after that is emptied, only a call that has already begun can write. Such a
 * call may wait for a processor or a page for any length of time, but no signal stops it midway.
 * We are safe when the sender ends the errand, dies, or is seen outside the call.
 */
void shm_stop_pulling(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	pid_t thread;

	if (!channel->errand || recall_errand(channel) != ERRAND_TAKEN)
		return;
	/* Only the lengths: an address that the kernel found half cleared would be a wild one. */
	for (size_t i = 0; i < STRETCH_LIMIT; i++)
		*(volatile size_t *)&channel->ours->errand.to[i].iov_len = 0;
	atomic_thread_fence(memory_order_seq_cst);
	/* Pairs with the store in shm_run_errand(). */
	thread = atomic_load(&channel->ours->errand_thread);
	while (recall_errand(channel) == ERRAND_TAKEN && !shm_peer_is_gone(channel) &&
	       !shm_thread_is_outside(link, channel->pid, thread, SYS_process_vm_writev))
		poll(NULL, 0, 1);
}
