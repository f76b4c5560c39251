/* Reading a ring. The engine gets each payload in place, in the ring or in the sender's pool. */
#include "shm/channel.h"

/*
 * Consumed lines are reported to the sender in batches. A sender cannot ask for a report, so a
 * drained small ring must have room for CHANNEL_SEND_MIN bytes without the unreported lines.
 */
#define REPORTS_PER_LAP 8
#define SMALL_RING_LINES ((SMALL_RINGS - sizeof(struct rings)) / CACHE_LINE / 2)
_Static_assert(SMALL_RING_LINES - SMALL_RING_LINES / REPORTS_PER_LAP - SPARE_LINES >
		       CHANNEL_SEND_MIN / CACHE_LINE,
	       "a drained small ring takes the longest send");

/* This many lines of a payload are prefetched, to arrive while the engine matches its message. */
#define LINES_DURING_MATCH 64

/* In place of an entry's lines: it has to wait. */
#define HELD_BACK UINT32_MAX

static out_of_line void report(struct shm_channel *channel)
{
	struct ring_cursor *in = &channel->in;

	if (in->index == in->capacity)
		cursor_wrap(in);
	channel->report_at =
		(uint32_t)min_size(in->index + in->capacity / REPORTS_PER_LAP, in->capacity);
	/* Pairs with the acquire in shm_reclaim(). */
	atomic_store_explicit(&channel->ours->consumed, cursor_position(in), memory_order_release);
	if (unlikely(shm_wants_notification(channel)))
		shm_notify_room(channel);
}

static void deliver_whole(struct shm_channel *channel, const struct line *line, uint64_t control,
			  const void *payload)
{
	size_t early = min_size(frame_length(control), (size_t)LINES_DURING_MATCH * CACHE_LINE);

	for (size_t at = 0; at < early; at += CACHE_LINE)
		__builtin_prefetch((const char *)payload + at);
	link_receive(&channel->base, control, line->tag, line->data, payload);
}

/* The bytes of the frame that is arriving that have yet to come. */
static size_t bytes_left(const struct shm_channel *channel, uint64_t control)
{
	return channel->sink ? channel->sink->left : frame_length(control);
}

static inline void deliver_piece(struct shm_channel *channel, const struct line *line,
				 uint64_t control, const void *bytes, size_t length)
{
	bool last = length == bytes_left(channel, control);

	if (!channel->sink && last) {
		deliver_whole(channel, line, control, bytes);
		return;
	}
	if (!channel->sink)
		channel->sink = link_receive_begin(&channel->base, control, line->tag, line->data);
	sink_copy(channel->sink, bytes, length);
	if (last) {
		channel->sink = NULL;
		link_receive_end(&channel->base);
	}
}

bool shm_receive_packet(struct shm_channel *channel, const struct packet *packet,
			const void *payload, size_t length)
{
	struct line line = { .tag = packet->tag, .data = packet->data };

	if (length > bytes_left(channel, packet->control))
		return false;
	deliver_piece(channel, &line, packet->control, payload, length);
	return true;
}

/* These return the lines of the entry, or 0 if it is malformed. */

static uint32_t lines_in_ring(const struct shm_channel *channel, size_t length)
{
	uint32_t count = entry_lines(length);

	return count <= channel->in.capacity - channel->in.index ? count : 0;
}

static uint32_t receive_piece(struct shm_channel *channel, const struct line *line,
			      uint64_t control)
{
	struct piece piece = *(const volatile struct piece *)&line->piece;
	bool pooled = piece.offset != IN_RING;
	uint32_t count = pooled ? 1 : lines_in_ring(channel, piece.length);
	const void *bytes = line + 1;

	if (!count || piece.length > bytes_left(channel, control))
		return 0;
	if (pooled) {
		if ((uint64_t)piece.offset + piece.length > POOL_SIZE)
			return 0;
		bytes = channel->their_pool + piece.offset;
		channel->report_at = 0; /* report at once, so that the sender gets its slots back */
	}
	deliver_piece(channel, line, control, bytes, piece.length);
	return count;
}

static bool take_offer(struct shm_channel *channel)
{
	/* These pair with the exchange and the stores in recall(). */
	uint64_t gate = atomic_load_explicit(&channel->ours->gate, memory_order_relaxed);

	channel->at_gate = (gate & GATE_HELD) ||
			   !atomic_compare_exchange_strong(&channel->ours->gate, &gate,
							   cursor_position(&channel->in) + 1);
	return !channel->at_gate;
}

/* The peer cannot recall an offer that we have taken, so we finish it before we return. */
static uint32_t receive_offer(struct shm_channel *channel, const struct line *line)
{
	const struct list *last_pull = channel->pulls.previous;
	const void *payload = line->payload;
	uint32_t count = 1;
	uint64_t control;
	size_t length;

	if (!take_offer(channel))
		return HELD_BACK;
	/* The peer may have marked it since we first looked. */
	control = atomic_load_explicit(&line->control, memory_order_relaxed);
	length = frame_length(control);
	if (control & ENTRY_PIECE) {
		uint64_t offset = *(const volatile uint32_t *)&line->piece.offset;

		if (offset + length > POOL_SIZE)
			return 0;
		payload = channel->their_pool + offset;
		channel->report_at = 0;
	} else if (length > LINE_PAYLOAD) {
		count = lines_in_ring(channel, length);
		payload = line + 1;
	}
	if (!count || channel->sink)
		return 0;
	if (!(control & ENTRY_VOID))
		deliver_whole(channel, line, control, payload);
	if (channel->pulls.previous != last_pull)
		shm_finish_pulls(channel);
	return count;
}

static out_of_line uint32_t receive_any(struct shm_channel *channel, const struct line *line,
					uint64_t control)
{
	uint32_t count;

	if (control & ENTRY_OFFER)
		return receive_offer(channel, line);
	if (control & ENTRY_SKIP)
		return channel->in.capacity - channel->in.index;
	if (control & ENTRY_PIECE)
		return receive_piece(channel, line, control);
	count = channel->sink ? 0 : lines_in_ring(channel, frame_length(control));
	if (count)
		deliver_whole(channel, line, control, line + 1);
	return count;
}

unsigned int shm_receive(struct shm_channel *channel, unsigned int budget)
{
	struct ring_cursor *in = &channel->in;
	unsigned int done = 0;

	for (; done < budget; done++) {
		const struct line *line = &in->lines[in->index];
		/* Pairs with the release in publish(). */
		uint64_t control = atomic_load_explicit(&line->control, memory_order_acquire);
		uint32_t count = 1;

		if ((control & ENTRY_LAP) != in->lap)
			break;
		annotate_ring_read();
		if (likely(!(control & (ENTRY_SKIP | ENTRY_PIECE | ENTRY_OFFER)) &&
			   frame_length(control) <= LINE_PAYLOAD && !channel->sink)) {
			/* In a burst, the sender has usually written that line already. */
			if (done)
				__builtin_prefetch(line + 3);
			link_receive(&channel->base, control, line->tag, line->data, line->payload);
		} else if (!(count = receive_any(channel, line, control))) {
			shm_channel_fail(channel, -FI_EPROTO);
			break;
		} else if (count == HELD_BACK) {
			break;
		}
		in->index += count;
		if (unlikely(in->index >= channel->report_at))
			report(channel);
	}
	return done;
}
