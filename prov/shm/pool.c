/* The slots of a link's pool. A channel holds a slot until its peer has read every piece in it. */
#include "shm/channel.h"

/* No peer may hold more, so that one that stalls leaves the others some. */
#define SLOTS_PER_PEER (SLOT_COUNT / 2)
/*
 * A channel that sends short payloads tries to reuse its slots once it holds this many. Cycling
 * through more would push the program's data out of the cache.
 */
#define SLOTS_IN_TURN 8
/*
 * Each piece has a page of its own. The receiver's hardware prefetcher runs on to the end of a
 * page, and would take lines from the sender while it writes the next piece there. It even runs
 * some way into the next page, so a piece that ends close to that leaves it empty.
 */
#define PIECE_ALIGNMENT 4096
#define PIECE_GAP 512

static size_t lowest(uint64_t slots)
{
	return (size_t)__builtin_ctzll(slots);
}

void shm_reclaim(struct shm_channel *channel, bool all)
{
	struct shm_link *link = shm_link(channel->base.link);
	uint64_t consumed;

	if (!channel->theirs)
		return;
	/* Pairs with the release in report(): the peer has finished reading these lines. */
	consumed = atomic_load_explicit(&channel->theirs->consumed, memory_order_acquire);
	if (consumed == channel->consumed && !all)
		return;
	if (consumed >= channel->consumed && consumed <= cursor_position(&channel->out))
		channel->consumed = consumed;
	else if (!channel->failed)
		shm_channel_fail(channel, -FI_EPROTO);
	for (uint64_t slots = channel->slots; slots; slots &= slots - 1) {
		size_t slot = lowest(slots);

		if (all || link->slots[slot].end <= channel->consumed) {
			channel->slots ^= UINT64_C(1) << slot;
			link->held_slots ^= UINT64_C(1) << slot;
			channel->slot_count--;
		}
	}
}

bool shm_peer_still_reads(struct shm_channel *channel)
{
	shm_reclaim(channel, false);
	shm_end_relay(channel, false);
	return channel->slots || channel->relay.slots;
}

bool shm_holds_too_much(const struct shm_channel *channel)
{
	return channel->slot_count >= SLOTS_PER_PEER;
}

/* When every slot is held, asks their holders in turn until one comes free. */
static bool has_free_slot(struct shm_link *link)
{
	for (uint64_t unasked = UINT64_MAX; unasked && link->held_slots == UINT64_MAX;) {
		struct shm_channel *holder = link->slots[lowest(unasked)].holder;

		unasked &= ~(holder->slots | holder->relay.slots);
		shm_reclaim(holder, false);
	}
	return link->held_slots != UINT64_MAX;
}

/* Short pieces share a slot, so that a burst of them does not soon wait for the peer. */
static bool fits_behind_last(const struct shm_channel *channel, size_t length)
{
	return length <= align_up(channel->pool_end, SLOT_SIZE) - channel->pool_end &&
	       (channel->slots >> channel->pool_end / SLOT_SIZE % SLOT_COUNT & 1);
}

size_t shm_find_slots(struct shm_channel *channel, size_t length, size_t *offset)
{
	struct shm_link *link = shm_link(channel->base.link);
	size_t first, count = 0;

	if (fits_behind_last(channel, length)) {
		*offset = channel->pool_end;
		return length;
	}
	if (channel->slot_count >= (length < SLOT_SIZE ? SLOTS_IN_TURN : SLOTS_PER_PEER))
		shm_reclaim(channel, false);
	if (shm_holds_too_much(channel) || !has_free_slot(link))
		return 0;
	first = lowest(~link->held_slots);
	while (count * SLOT_SIZE < length && first + count < SLOT_COUNT &&
	       !(link->held_slots >> (first + count) & 1))
		count++;
	*offset = first * SLOT_SIZE;
	return min_size(count * SLOT_SIZE, length);
}

void shm_hold_slots(struct shm_channel *channel, size_t offset, size_t length)
{
	struct shm_link *link = shm_link(channel->base.link);

	for (size_t slot = offset / SLOT_SIZE; slot * SLOT_SIZE < offset + length; slot++) {
		uint64_t bit = UINT64_C(1) << slot;

		link->slots[slot] = (struct slot){ channel, cursor_position(&channel->out) };
		link->held_slots |= bit;
		channel->slot_count += !(channel->slots & bit);
		channel->slots |= bit;
	}
	channel->pool_end =
		(uint32_t)min_size(align_up(offset + length + PIECE_GAP, PIECE_ALIGNMENT),
				   align_up(offset + length, SLOT_SIZE));
}

/* Relays take only the top half of the pool, since they have another way and frames have none. */
uint64_t shm_hold_relay_slots(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	for (size_t first = SLOT_COUNT - RELAY_SLOTS; first >= SLOT_COUNT / 2;
	     first -= RELAY_SLOTS) {
		uint64_t slots = ((UINT64_C(1) << RELAY_SLOTS) - 1) << first;

		if (link->held_slots & slots)
			continue;
		for (size_t slot = first; slot < first + RELAY_SLOTS; slot++)
			link->slots[slot].holder = channel;
		link->held_slots |= slots;
		return slots;
	}
	return 0;
}
