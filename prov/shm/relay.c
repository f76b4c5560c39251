/*
 * Relaying a get through the sender's pool. A sender that is polling copies pieces in while the
 * receiver copies them out. That beats a cross-memory call, which pins every page and has one core
 * do all the work, most of all for data that the program has just written.
 *
 * Neither side depends on the other. The receiver waits a little for each piece, and then
 * reads the rest by itself (see pull.c). The sender never waits, and writes only its own pool.
 */
#include "shm/channel.h"

/* The pieces that the slots hold at a time, and the room for each. */
#define PLACES 4
#define PLACE_SIZE (RELAY_SLOTS / PLACES * SLOT_SIZE)

/*
 * The receiver waits for the sender's answer for this long, plus about a quarter of what a read of
 * its own would take. After an answer it waits longer, since the sender is at work.
 */
#define ANSWER_TIME (10 * MICROSECOND)
#define BYTES_PER_NANOSECOND_OF_WAIT 64
#define PIECE_TIME (100 * MICROSECOND)

static uint64_t serial_of(uint64_t word)
{
	return word >> RELAY_SERIAL_SHIFT;
}

static size_t piece_offset(size_t first_slot, size_t piece)
{
	return first_slot * SLOT_SIZE + piece % PLACES * PLACE_SIZE;
}

/* Short at first, so that the receiver starts early, and then long, for fewer cache misses. */
static size_t piece_length(size_t piece, size_t left)
{
	return min_size(left, min_size(SLOT_SIZE * (1 + piece / 2), PLACE_SIZE));
}

/* ---- The sender ---- */

void shm_end_relay(struct shm_channel *channel, bool surely)
{
	struct relay_cursor *cursor = &channel->relay;

	/* Pairs with the releases in shm_relay(): the peer has finished reading the slots. */
	if (!cursor->slots ||
	    (!surely && serial_of(atomic_load(&channel->theirs->relay.request)) == cursor->serial))
		return;
	shm_link(channel->base.link)->held_slots &= ~cursor->slots;
	cursor->slots = 0;
}

static void answer(struct shm_channel *channel, bool refused)
{
	const struct relay_cursor *cursor = &channel->relay;
	uint64_t first_slot = cursor->slots ? (uint64_t)__builtin_ctzll(cursor->slots) : 0;

	channel->relay.refused = refused;
	/* Pairs with the acquire in await_piece(). */
	atomic_store_explicit(
		&channel->theirs->relay.answer,
		cursor->serial << RELAY_SERIAL_SHIFT | first_slot << RELAY_SLOT_SHIFT |
			(refused ? RELAY_REFUSED : 0) | (cursor->pieces & RELAY_PIECES),
		memory_order_release);
}

static void take_request(struct shm_channel *channel, uint64_t serial)
{
	shm_end_relay(channel, true);
	channel->relay = (struct relay_cursor){ .serial = serial };
	if (!serial)
		return;
	channel->relay.slots = shm_hold_relay_slots(channel);
	answer(channel, !channel->relay.slots);
	/* The peer is polling, so it is worth asking too. */
	channel->rounds_alone = 0;
}

/* Returns false if there is nothing to do for now. */
static bool fill_piece(struct shm_channel *channel)
{
	const volatile struct relay *relay = &channel->theirs->relay;
	char *pool = shm_link(channel->base.link)->segment->pool;
	struct relay_cursor *cursor = &channel->relay;
	/* Pairs with the releases in shm_relay(). */
	uint64_t request =
		atomic_load_explicit(&channel->theirs->relay.request, memory_order_acquire);
	struct iovec range, piece;

	if (serial_of(request) != cursor->serial)
		take_request(channel, serial_of(request));
	if (!cursor->slots || cursor->refused ||
	    cursor->pieces - (request & RELAY_PIECES) >= PLACES ||
	    cursor->range >= min_size(relay->count, COPY_IOV_LIMIT))
		return false;
	range = relay->ranges[cursor->range];
	piece.iov_base = (void *)((uintptr_t)range.iov_base + cursor->offset);
	piece.iov_len = piece_length(cursor->pieces, range.iov_len - cursor->offset);
	/* The epoch matters because a revoked buffer may be registered again, with other data. */
	if (relay->epoch != channel->guard.epoch || !shm_is_registered(channel, &piece)) {
		answer(channel, true);
		return false;
	}
	shm_copy(&channel->copy_method,
		 pool + piece_offset((size_t)__builtin_ctzll(cursor->slots), cursor->pieces++),
		 piece.iov_base, piece.iov_len);
	cursor->offset += piece.iov_len;
	if (cursor->offset == range.iov_len) {
		cursor->range++;
		cursor->offset = 0;
	}
	answer(channel, false);
	return true;
}

bool shm_serve_relays(struct shm_link *link)
{
	bool work = false;

	list_for_each(&link->copying, struct shm_channel, channel, copying_entry)
		work |= channel->their_segment && fill_piece(channel);
	return work;
}

/* ---- The receiver ---- */

/*
 * Returns the piece after those that `request` counts, or NULL if it does not come. We serve our
 * own peers meanwhile, since the sender may be waiting for one of them, or for us.
 */
static const char *await_piece(struct shm_channel *channel, uint64_t request, uint64_t answer_time)
{
	uint64_t since = 0;

	for (;;) {
		uint64_t answer, first_slot, now;
		bool answered;

		shm_serve_relays(shm_link(channel->base.link));
		/* Pairs with the release in answer(). */
		answer = atomic_load_explicit(&channel->ours->relay.answer, memory_order_acquire);
		answered = serial_of(answer) == serial_of(request);
		first_slot = (uint8_t)(answer >> RELAY_SLOT_SHIFT);
		if (answered && (answer & RELAY_PIECES) > (request & RELAY_PIECES) &&
		    first_slot <= SLOT_COUNT - RELAY_SLOTS)
			return channel->their_pool +
			       piece_offset(first_slot, request & RELAY_PIECES);
		now = clock_now();
		since = since ? since : now;
		if (answered ? (answer & RELAY_REFUSED) || now - since > PIECE_TIME
			     : now - since > answer_time)
			return NULL;
	}
}

static void advance(struct iovec *iov, size_t length)
{
	*iov = (struct iovec){ (void *)((uintptr_t)iov->iov_base + length), iov->iov_len - length };
}

bool shm_relay(struct shm_channel *channel, struct copy_list *round)
{
	struct relay *relay = &channel->ours->relay;
	uint64_t request = ++channel->relays_asked << RELAY_SERIAL_SHIFT;
	uint64_t answer_time =
		ANSWER_TIME + iov_length(round->from, round->count) / BYTES_PER_NANOSECOND_OF_WAIT;
	size_t range = 0;

	relay->count = round->count;
	relay->epoch = round->epoch;
	memcpy(relay->ranges, round->from, round->count * sizeof(struct iovec));
	for (; range < round->count; request++) {
		size_t length = piece_length(request & RELAY_PIECES, round->to[range].iov_len);
		const char *piece;

		/* This and the last store pair with the acquire in fill_piece(). */
		atomic_store_explicit(&relay->request, request, memory_order_release);
		piece = await_piece(channel, request, answer_time);
		if (!piece)
			break;
		copy_bytes(round->to[range].iov_base, piece, length);
		advance(&round->from[range], length);
		advance(&round->to[range], length);
		range += !round->to[range].iov_len;
	}
	atomic_store_explicit(&relay->request, 0, memory_order_release);
	return range == round->count;
}
