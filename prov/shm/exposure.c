/*
 * The target's part in direct access: showing its regions, and taking them away again.
 *
 * Keys never enter shared memory. The segment only says where the link's card is, and the card says
 * where the domain's own table is. A peer reads both by cross-memory calls, which the kernel allows
 * only to a process that could read any of our memory anyway. It may keep what it has learnt for as
 * long as the segment's generation stays the same.
 *
 * For each copy a peer takes a claim, writes the range there, checks the generation, and passes
 * that very range to the kernel. To revoke, we raise the generation and then spoil the range. So
 * only a call that has already begun can still copy, and no signal stops one midway: we are safe
 * once the claim is given up, or its thread is seen outside the call, be it stopped or dead.
 */
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/random.h"
#include "shm/channel.h"

extern const uint32_t engine_checksum; /* src/Makefile.include generates it */

uint64_t shm_build(void)
{
	return (uint64_t)sizeof(struct region) << 32 | engine_checksum;
}

/* Returns false if the claim's copy may be under way. */
static bool stop(struct claim *claim)
{
	uint64_t owner;

	/* The kernel refuses a negative length. */
	*(volatile size_t *)&claim->range.iov_len |= ~(SIZE_MAX >> 1);
	atomic_thread_fence(memory_order_seq_cst);
	/* Pairs with the exchange and the store in access.c. */
	owner = atomic_load(&claim->owner);
	return !owner ||
	       shm_thread_is_outside(NULL, owner_process(owner), owner_thread(owner),
				     owner & 1 ? SYS_process_vm_writev : SYS_process_vm_readv);
}

/* NULL stands for every region. */
static bool revoke_region(struct region_watcher *watcher, const struct region *region)
{
	struct access_page *page =
		&container_of(watcher, struct shm_link, watcher)->segment->access;
	bool stopped = true;

	/* Pairs with the store in meet(): a peer that comes later finds the region as it is now. */
	if (!atomic_load(&page->visited))
		return true;
	/* Either a peer in copy() sees this, or the loads below see its claim. */
	page->generation++;
	for (struct claim *claim = page->claims; claim < page->claims + CLAIM_COUNT; claim++) {
		const void *claimed = atomic_load(&claim->region);

		if (claimed && (claimed == region || !region))
			stopped = stop(claim) && stopped;
	}
	return stopped;
}

void shm_expose(struct shm_link *link)
{
	struct access_page *page = &link->segment->access;
	struct card *card = &link->card;

	if (link->pull_size == SIZE_MAX)
		return;
	*card = (struct card){ 0, shm_build(), shm_pid_space(), link_exposure(&link->base) };
	if (!card->pid_space || !card->exposure.regions)
		return;
	random_fill(&card->cookie, sizeof(card->cookie));
	card->cookie |= 1;
	link->pid = getpid();
	link->watcher.revoke = revoke_region;
	region_watch(card->exposure.regions, &link->watcher);
	page->cookie = card->cookie;
	page->counts_reads = (card->exposure.counted & FI_READ) != 0;
	/* Pairs with the loads in access.c. */
	atomic_store(&page->card, card);
}

void shm_end_exposure(struct shm_link *link)
{
	struct card *card = &link->card;

	if (card->cookie) {
		atomic_store(&link->segment->access.card, NULL);
		while (!revoke_region(&link->watcher, NULL))
			poll(NULL, 0, 1);
		region_unwatch(card->exposure.regions, &link->watcher);
	}
	explicit_bzero(card, sizeof(*card));
}
