/*
 * The initiator's part in direct access: finding the peer's regions, checking an access against
 * them, and copying. exposure.c describes the protocol.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "shm/channel.h"

#define KNOWN_REGIONS 4
/* The most that one call copies, and so that closing a region has to wait for. */
#define COPY_LIMIT ((size_t)2 << 20)
/* A target that changes its regions more often than this during one step gets frames. */
#define ATTEMPTS 8
#define SMALLEST_PAGE 4096

struct known_region {
	const struct region *address; /* in the peer, or NULL if this entry is unused */
	uint64_t generation;
	struct region copy;
};

struct target {
	struct remote_table table;
	struct shm_channel *channel;
	struct segment *found_segment; /* mapped by us, because the peer had not sent it yet */
	struct access_page *page;
	const struct card *card_address; /* NULL until `card` has been read and checked */
	struct card card;
	size_t next_victim;
	struct known_region regions[KNOWN_REGIONS];
};

static void note_failure(struct shm_channel *channel, const char *call)
{
	if (!shm_is_denial(errno))
		return;
	channel->unreachable = true;
	log_info(shm_link(channel->base.link)->provider, FI_LOG_EP_DATA,
		 "%s of process %d: %s; reads and writes wait for it to poll\n", call,
		 (int)channel->pid, fi_strerror(errno));
}

bool shm_fetch(struct shm_channel *channel, void *to, const void *from, size_t size)
{
	ssize_t got = process_vm_readv(channel->pid, &(struct iovec){ to, size }, 1,
				       &(struct iovec){ (void *)from, size }, 1, 0);

	if (got < 0)
		note_failure(channel, "process_vm_readv");
	return got == (ssize_t)size;
}

static bool fetch(const struct remote_table *table, void *to, const void *from, size_t size)
{
	return shm_fetch(container_of(table, struct target, table)->channel, to, from, size);
}

void shm_forget_target(struct shm_channel *channel)
{
	struct target *target = channel->target;

	if (!target)
		return;
	if (target->found_segment)
		munmap(target->found_segment, SEGMENT_HEAD);
	explicit_bzero(target, sizeof(*target));
	free(target);
	channel->target = NULL;
}

static struct target *new_target(struct shm_channel *channel)
{
	struct target *target = calloc(1, sizeof(*target));
	struct segment *segment = channel->their_segment;

	if (target && !segment)
		segment = target->found_segment = shm_find_segment(channel);
	if (!target || !segment) {
		/* It is not worth a second search, since the peer will send its segment. */
		channel->name_hash = 0;
		free(target);
		return NULL;
	}
	target->table.fetch = fetch;
	target->channel = channel;
	target->page = &segment->access;
	return target;
}

/* A peer with another auth key is left to the handshake, which refuses it. */
static bool suits(const struct card *theirs, const struct card *ours)
{
	return theirs->build == ours->build && theirs->pid_space == ours->pid_space &&
	       theirs->exposure.has_key == ours->exposure.has_key &&
	       !memcmp(theirs->exposure.key, ours->exposure.key, sizeof(ours->exposure.key));
}

/* Reads the peer's card, if that has not been done. Returns false if there is none for us. */
static bool meet(struct shm_channel *channel)
{
	struct target *target = channel->target ? channel->target : new_target(channel);
	const struct card *address;

	channel->target = target;
	if (!target || target->card_address)
		return target;
	atomic_store(&target->page->visited, true);
	/* Pairs with the stores in exposure.c. */
	address = atomic_load(&target->page->card);
	/* An endpoint that has not answered yet may not have been enabled either. */
	if (!address && !channel->their_segment)
		return false;
	if (!address || !shm_fetch(channel, &target->card, address, sizeof(target->card)) ||
	    !target->card.cookie || target->card.cookie != target->page->cookie ||
	    !suits(&target->card, &shm_link(channel->base.link)->card)) {
		channel->unreachable = true;
		shm_forget_target(channel);
		return false;
	}
	target->card_address = address;
	target->table.address = target->card.exposure.regions;
	return true;
}

/* Whether the endpoint is still open, and the process id still its own. */
static bool is_still_there(struct target *target)
{
	struct shm_channel *channel = target->channel;
	uint64_t now = clock_now(), cookie = 0;

	if (atomic_load(&target->page->card) != target->card_address)
		return false;
	if (now - channel->verified_at < VERIFY_PERIOD)
		return true;
	if (!shm_fetch(channel, &cookie, &target->card_address->cookie, sizeof(cookie)) ||
	    cookie != target->card.cookie)
		return false;
	channel->verified_at = now;
	return true;
}

/* Returns 0, LINK_DECLINED, -FI_EAGAIN or -FI_ENOKEY. The result lasts until the next call. */
static int find_region(struct target *target, uint64_t key, struct known_region **result)
{
	/* Loaded first, so that any later change to what we read makes it old. */
	uint64_t generation = atomic_load(&target->page->generation);
	struct known_region *known;
	int error = -FI_EAGAIN;

	if (!is_still_there(target))
		return LINK_DECLINED;
	for (known = target->regions; known < target->regions + KNOWN_REGIONS; known++) {
		*result = known;
		if (known->address && known->copy.key == key && known->generation == generation &&
		    known->copy.state >= REGION_ENABLED)
			return 0;
	}
	*result = known = &target->regions[target->next_victim++ % KNOWN_REGIONS];
	known->generation = generation;
	for (int i = 0; i < ATTEMPTS && error == -FI_EAGAIN; i++)
		error = region_find_remote(&target->table, key, &known->copy, &known->address);
	/* The table of an endpoint that closed meanwhile may have been anything. */
	if (atomic_load(&target->page->card) != target->card_address)
		error = -FI_EIO;
	if (error)
		known->address = NULL;
	return error == -FI_EIO ? LINK_DECLINED : error;
}

/* One range of a request, and the region that it was checked against. */
struct step {
	const struct fi_rma_iov *range;
	bool writes;
	bool may_have_holes;
	const struct region *address;
	size_t count;
	struct iovec places[IOV_LIMIT];
};

static int refuse_access(struct zcopy *zcopy, const char *why)
{
	zcopy->why = why;
	return -FI_EACCES;
}

/* Fills in the rest of the step, and gives the generation in which that holds. */
static int check(struct target *target, struct zcopy *zcopy, struct step *step,
		 uint64_t *generation)
{
	const struct fi_rma_iov *range = step->range;
	struct buffer parts[IOV_LIMIT];
	struct known_region *known;
	int error = find_region(target, range->key, &known);
	const char *why;

	if (error)
		return error == -FI_ENOKEY ? refuse_access(zcopy, region_unknown_key) : error;
	why = region_check_remote(&known->copy, target->card.exposure.endpoint, range,
				  step->writes ? FI_REMOTE_WRITE : FI_REMOTE_READ);
	if (why)
		return refuse_access(zcopy, why);
	if (known->copy.kind != FI_HMEM_SYSTEM)
		return LINK_DECLINED;
	zcopy->counted |= step->writes && known->copy.counter;
	step->may_have_holes = !known->copy.mapped_length;
	step->address = known->address;
	step->count = buffer_slice(parts, known->copy.iov, known->copy.count,
				   range->addr - known->copy.base, range->len);
	memset(step->places, 0, sizeof(step->places));
	for (size_t i = 0; i < step->count; i++)
		step->places[i] = (struct iovec){ parts[i].address, parts[i].length };
	*generation = known->generation;
	return 0;
}

static int check_mappings(const struct target *target, struct zcopy *zcopy, const struct step *step)
{
	int error = 0;

	for (size_t i = 0; i < step->count && !error; i++)
		error = shm_check_mapping(target->channel->pid, &step->places[i], step->writes);
	return error == -FI_EACCES ? refuse_access(zcopy, region_hole) : error ? LINK_DECLINED : 0;
}

/* The second round takes over from a thread that has died. */
static struct claim *take_claim(struct target *target, bool writes)
{
	uint64_t us = claim_owner(shm_link(target->channel->base.link)->pid,
				  (pid_t)syscall(SYS_gettid), writes);

	for (size_t i = 0, first = hash_word(us); i < (size_t)2 * CLAIM_COUNT; i++) {
		struct claim *claim = &target->page->claims[(first + i) % CLAIM_COUNT];
		uint64_t owner = i < CLAIM_COUNT ? 0 : atomic_load(&claim->owner);

		if (owner && !shm_thread_is_gone(owner_process(owner), owner_thread(owner)))
			continue;
		if (atomic_compare_exchange_strong(&claim->owner, &owner, us))
			return claim;
	}
	return NULL;
}

/* One cross-memory call. Returns 0, LINK_DECLINED, or -FI_EAGAIN if the generation has passed. */
static int copy(struct target *target, const struct step *step, uint64_t generation,
		const struct iovec *local, size_t count, struct iovec remote)
{
	struct shm_channel *channel = target->channel;
	struct claim *claim = take_claim(target, step->writes);
	ssize_t copied = -1;

	if (!claim)
		return -FI_EAGAIN;
	*(volatile struct iovec *)&claim->range = remote;
	/* Either revoke_region() sees this store, or the load below sees its new generation. */
	atomic_store(&claim->region, step->address);
	errno = EINVAL;
	if (atomic_load(&target->page->generation) == generation)
		copied = (step->writes ? process_vm_writev : process_vm_readv)(
			channel->pid, local, count, &claim->range, 1, 0);
	atomic_store_explicit(&claim->region, NULL, memory_order_release);
	atomic_store_explicit(&claim->owner, 0, memory_order_release);
	if (copied == (ssize_t)remote.iov_len)
		return 0;
	if (copied < 0 && errno == EINVAL)
		return -FI_EAGAIN;
	if (copied < 0)
		note_failure(channel, step->writes ? "process_vm_writev" : "process_vm_readv");
	return LINK_DECLINED;
}

/* Copies between the zcopy at `offset` and one part of the step, if that is still its region. */
static int copy_part(struct target *target, struct zcopy *zcopy, const struct step *step,
		     size_t offset, struct iovec remote)
{
	struct iovec local[IOV_LIMIT];
	size_t count = buffer_to_iovec(local, zcopy->iov, zcopy->count, offset, remote.iov_len);
	int error = -FI_EAGAIN;

	for (int i = 0; i < ATTEMPTS && error == -FI_EAGAIN; i++) {
		struct step now = *step;
		uint64_t generation;

		error = check(target, zcopy, &now, &generation);
		if (!error && memcmp(now.places, step->places, sizeof(now.places)) != 0)
			return refuse_access(zcopy, "the region was closed during the access");
		if (!error)
			error = copy(target, &now, generation, local, count, remote);
	}
	/* Short of a hole, it may be memory that only its owner can copy, such as a device's. */
	if (error == LINK_DECLINED && step->may_have_holes && !target->channel->unreachable &&
	    check_mappings(target, zcopy, step) == -FI_EACCES)
		return -FI_EACCES;
	return error;
}

static int copy_step(struct target *target, struct zcopy *zcopy, const struct step *step,
		     size_t offset)
{
	int error = 0;

	for (const struct iovec *place = step->places; place < step->places + step->count;
	     place++) {
		for (size_t done = 0, length; done < place->iov_len && !error; done += length) {
			length = min_size(place->iov_len - done, COPY_LIMIT);
			error = copy_part(target, zcopy, step, offset + done,
					  (struct iovec){ (char *)place->iov_base + done, length });
		}
		offset += place->iov_len;
	}
	return error;
}

/* A write that meets a hole must change nothing. Within one page the kernel sees to that. */
static bool could_fail_midway(const struct step *step, const struct zcopy *zcopy)
{
	const struct iovec *first = step->places;

	return step->writes && step->may_have_holes &&
	       (first->iov_len != zcopy->length ||
		(uintptr_t)first->iov_base % SMALLEST_PAGE + first->iov_len > SMALLEST_PAGE);
}

int shm_reach(struct shm_channel *channel, struct zcopy *zcopy,
	      const struct direct_request *request, bool notifies)
{
	struct step steps[IOV_LIMIT];
	uint64_t generation;
	int error = 0;

	if (!meet(channel))
		return LINK_DECLINED;
	zcopy->counted = channel->target->card.exposure.counted & request->flags;
	if (request->repeats && zcopy->counted)
		return LINK_DECLINED;
	for (size_t i = 0; i < request->range_count && !error; i++) {
		steps[i] = (struct step){ .range = &request->ranges[i],
					  .writes = request->flags & FI_WRITE };
		error = check(channel->target, zcopy, &steps[i], &generation);
		if (!error && could_fail_midway(&steps[i], zcopy))
			error = check_mappings(channel->target, zcopy, &steps[i]);
	}
	if (!error && notifies && (zcopy->counted || (request->flags & FI_REMOTE_CQ_DATA)) &&
	    !shm_has_room_for_notice(channel))
		return -FI_EAGAIN;
	for (size_t i = 0, offset = 0; i < request->range_count && !error; i++) {
		error = copy_step(channel->target, zcopy, &steps[i], offset);
		offset += request->ranges[i].len;
	}
	return error;
}
