/*
 * Choosing how a read or write travels, and recalling it. A target that polls answers a frame
 * several times sooner than a cross-memory call returns, and no flag could say whether it will poll
 * again. So the frame is offered, and the engine recalls it if no answer comes. From then until the
 * target passes that frame, we know that it is away, and go directly.
 *
 * An offer's ticket is its position in the ring, plus one. The target takes it by moving its gate
 * to the ticket. To recall it, we hold a gate that has not got that far, copy, and mark the entry.
 */
#include "shm/channel.h"

/* The target gets an offered write within one pass, which must not take too long. */
#define OFFERED_WRITE_LIMIT ((size_t)64 << 20)

static bool is_away(struct shm_channel *channel)
{
	/* Pairs with the exchange in take_offer(). */
	if (channel->recalled && atomic_load(&channel->theirs->gate) >= channel->recalled)
		channel->recalled = 0;
	return channel->recalled || !channel->their_segment || !list_empty(&channel->blocked_entry);
}

static bool can_offer(struct shm_channel *channel, uint64_t flags, size_t length)
{
	if (!channel->shared)
		return false;
	/* A long reply may dry up, and a read that the target counts cannot be done again. */
	if (flags & FI_READ)
		return length <= OFFER_DATA_LIMIT ||
		       (channel->their_segment && !channel->their_segment->access.counts_reads);
	return length >= channel->base.zcopy_size ? length <= OFFERED_WRITE_LIMIT
						  : shm_pool_suits_offer(channel, length);
}

static enum route route(struct channel *base, uint64_t flags, size_t length)
{
	struct shm_channel *channel = shm_channel(base);

	if (channel->unreachable || channel->may_not_read || channel->failed ||
	    !shm_link(base->link)->card.cookie || (!channel->their_segment && !channel->name_hash))
		return ROUTE_FRAMES;
	/* Too long for an offer of its data, and kept from a single copy by FI_SHM_CMA_SIZE. */
	if ((flags & FI_WRITE) && length > OFFER_DATA_LIMIT && length < base->zcopy_size)
		return ROUTE_FRAMES;
	if (!can_offer(channel, flags, length))
		return ROUTE_DIRECT;
	return is_away(channel) ? ROUTE_DIRECT_OR_OFFER : ROUTE_OFFER;
}

static int start_access(struct channel *base, struct zcopy *zcopy,
			const struct direct_request *request)
{
	return shm_reach(shm_channel(base), zcopy, request, true);
}

static struct line *line_at(const struct shm_channel *channel, uint64_t position)
{
	return &channel->out.lines[position % channel->out.capacity];
}

/* Looks through our own entries, from the start of one up to `end`. */
static bool has_frame(const struct shm_channel *channel, uint64_t position, uint64_t end,
		      bool (*matters)(uint64_t control))
{
	while (position < end) {
		const struct line *line = line_at(channel, position);
		uint64_t control = atomic_load_explicit(&line->control, memory_order_relaxed);
		struct piece piece = *(const volatile struct piece *)&line->piece;

		if (control & ENTRY_SKIP)
			position += channel->out.capacity - position % channel->out.capacity;
		else if (matters(control))
			return true;
		else if (control & ENTRY_PIECE)
			position += piece.offset == IN_RING ? entry_lines(piece.length) : 1;
		else
			position += frame_lines(frame_length(control));
	}
	return false;
}

/*
 * The peer reports its progress only in batches, so we read its cursor. A torn copy is a whole lap
 * out, and so fails the check of its range.
 */
static bool has_read(struct channel *base, uint64_t ticket, bool (*matters)(uint64_t control))
{
	struct shm_channel *channel = shm_channel(base);
	uint64_t end = min_size(ticket - 1, cursor_position(&channel->out));
	/* Pairs with the store in take_segment(). */
	const void *address = channel->shared ? atomic_load(&channel->theirs->cursor) : NULL;
	struct ring_cursor theirs;

	if (!address ||
	    (ticket == UINT64_MAX && channel->pending && matters(channel->pending->control)))
		return false;
	shm_reclaim(channel, false);
	if (!has_frame(channel, channel->consumed, end, matters))
		return true;
	return !channel->unreachable && shm_fetch(channel, &theirs, address, sizeof(theirs)) &&
	       cursor_position(&theirs) >= channel->consumed &&
	       cursor_position(&theirs) <= cursor_position(&channel->out) &&
	       !has_frame(channel, cursor_position(&theirs), end, matters);
}

/* Points the zcopy at the end of an offer's payload. Returns false if the entry is corrupt. */
static bool find_injected_data(const struct shm_channel *channel, const struct line *line,
			       struct zcopy *zcopy)
{
	uint64_t control = atomic_load_explicit(&line->control, memory_order_relaxed);
	uint64_t offset = *(const volatile uint32_t *)&line->piece.offset;
	size_t length = frame_length(control);
	const char *payload = length <= LINE_PAYLOAD ? line->payload : (const char *)(line + 1);
	bool fits = line + frame_lines(length) <= channel->out.lines + channel->out.capacity;

	if (control & ENTRY_PIECE) {
		payload = shm_link(channel->base.link)->segment->pool + min_size(offset, POOL_SIZE);
		fits = offset + length <= POOL_SIZE;
	}
	if (!fits || length < zcopy->length)
		return false;
	zcopy->iov[0] = host_buffer(payload + length - zcopy->length, zcopy->length);
	zcopy->count = 1;
	return true;
}

static int recall(struct channel *base, uint64_t ticket, struct zcopy *zcopy,
		  const struct direct_request *request)
{
	struct shm_channel *channel = shm_channel(base);
	struct line *line = line_at(channel, ticket - 1);
	uint64_t gate = atomic_load(&channel->theirs->gate);
	int result;

	if (channel->unreachable || channel->failed)
		return LINK_DECLINED;
	if (gate >= ticket || ticket <= channel->consumed)
		return -FI_EALREADY;
	/* Pairs with the exchange in take_offer(). */
	if (!atomic_compare_exchange_strong(&channel->theirs->gate, &gate, gate | GATE_HELD))
		return -FI_EAGAIN;
	if ((request->flags & FI_INJECT) && !find_injected_data(channel, line, zcopy))
		result = LINK_DECLINED;
	else
		result = shm_reach(channel, zcopy, request, false);
	if (result != LINK_DECLINED && result != -FI_EAGAIN) {
		uint64_t mark = result ? ENTRY_VOID : FRAME_CARRIED_OUT;

		atomic_store(&line->control,
			     (atomic_load(&line->control) | mark) & ~FRAME_WANTS_ACK);
		channel->recalled = max_size(channel->recalled, ticket);
	}
	atomic_store(&channel->theirs->gate, gate);
	if (shm_wants_notification(channel))
		shm_notify_frame(channel);
	return result;
}

const struct direct_ops shm_direct_ops = {
	.route = route,
	.access = start_access,
	.has_read = has_read,
	.offer = shm_offer,
	.recall = recall,
};
