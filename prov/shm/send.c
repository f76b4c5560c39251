/*
 * Writing a ring. A payload goes into the ring itself, or piece by piece through the link's pool,
 * so that the receiver copies one piece out while the next is copied in. When the pool is empty the
 * pieces go through the ring too, and so a peer that has stalled holds up no other.
 */
#include "shm/channel.h"

/* The line after the last entry, which may need clearing, and one for a goodbye. */
#define SPARE_LINES 2
#define SLOTS_PER_PEER (SLOT_COUNT / 2)

static inline struct line *next_line(const struct shm_channel *channel)
{
	return &channel->out.lines[channel->out.index];
}

/* Makes an entry of `count` lines, whose payload has been written, exist. */
static inline void publish(struct shm_channel *channel, uint64_t control, uint64_t tag,
			   uint64_t data, uint32_t count)
{
	struct line *line = next_line(channel);
	uint32_t next = channel->out.index + count;
	uint64_t lap = channel->out.lap;

	if (count > 1)
		memset(channel->stale + channel->out.index + 1, true, count - 1);
	if (unlikely(channel->stale[next])) {
		atomic_store_explicit(&line[count].control, lap ^ ENTRY_LAP, memory_order_relaxed);
		channel->stale[next] = false;
	}
	line->tag = tag;
	line->data = data;
	/* Pairs with the acquires in shm_has_input() and shm_receive(). */
	atomic_store_explicit(&line->control, control | lap, memory_order_release);
	channel->out.index = next;
}

static inline int announce(struct shm_channel *channel)
{
	if (unlikely(shm_wants_attention(channel)))
		shm_announce_frame(channel);
	return 0;
}

void shm_reclaim(struct shm_channel *channel, bool all)
{
	struct shm_link *link = shm_link(channel->base.link);
	uint64_t consumed;

	if (!channel->theirs)
		return;
	/* Pairs with the release in report(): the peer has finished reading these lines. */
	consumed = atomic_load_explicit(&channel->theirs->consumed, memory_order_acquire);
	if (consumed >= channel->consumed && consumed <= cursor_position(&channel->out))
		channel->consumed = consumed;
	else if (!channel->failed)
		shm_channel_fail(channel, -FI_EPROTO);
	for (; channel->slot_count; channel->slot_count--) {
		struct slot *slot = list_first(&channel->slots, struct slot, entry);

		if (!all && slot->end > channel->consumed)
			break;
		slot->holder = NULL;
		list_remove(&slot->entry);
		list_append(link->free_slots.next, &slot->entry);
	}
}

static uint32_t free_lines(const struct shm_channel *channel)
{
	uint64_t used = cursor_position(&channel->out) - channel->consumed + SPARE_LINES -
			channel->base.state.parting;

	return used < channel->out.capacity ? (uint32_t)(channel->out.capacity - used) : 0;
}

static bool has_lines(struct shm_channel *channel, uint32_t count)
{
	channel->lines_wanted = count;
	if (free_lines(channel) < count)
		shm_reclaim(channel, false);
	return free_lines(channel) >= count && !channel->failed;
}

/* Finds `count` free lines in a row at the cursor. */
static bool reserve(struct shm_channel *channel, uint32_t count)
{
	struct cursor *out = &channel->out;
	uint32_t rest = out->capacity - out->index;

	if (out->index + count <= channel->limit)
		return true;
	channel->limit = 0;
	if (rest < count) {
		if (rest && !has_lines(channel, rest))
			return false;
		if (rest) {
			publish(channel, ENTRY_SKIP, 0, 0, rest);
			announce(channel);
		}
		cursor_wrap(out);
	}
	if (!has_lines(channel, count))
		return false;
	channel->limit = (uint32_t)min_size(out->capacity, out->index + free_lines(channel));
	return true;
}

/* The poller resumes the channel when lines_wanted are free. */
static int block(struct shm_channel *channel)
{
	channel->limit = 0;
	if (list_empty(&channel->blocked_entry))
		list_append(&shm_link(channel->base.link)->blocked, &channel->blocked_entry);
	return -FI_EAGAIN;
}

static bool is_open(const struct shm_channel *channel)
{
	return channel->introduced && !channel->failed && !channel->pending;
}

static struct slot *find_slot(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	if (channel->slot_count == SLOTS_PER_PEER)
		shm_reclaim(channel, false);
	if (channel->slot_count == SLOTS_PER_PEER)
		return NULL;
	for (size_t i = 0; i < SLOT_COUNT && list_empty(&link->free_slots); i++)
		shm_reclaim(link->slots[i].holder, false);
	return list_empty(&link->free_slots) ? NULL
					     : list_first(&link->free_slots, struct slot, entry);
}

/* Sends the next piece, through the slot if there is one. Returns false without room. */
static bool send_piece(struct shm_channel *channel, struct transfer *transfer, struct slot *slot)
{
	struct shm_link *link = shm_link(channel->base.link);
	size_t most = slot ? SLOT_SIZE : (size_t)channel->out.capacity / 4 * CACHE_LINE;
	size_t length = min_size(frame_length(transfer->control) - transfer->link_offset, most);
	uint32_t number = slot ? (uint32_t)(slot - link->slots) : NO_SLOT;
	uint32_t count = slot ? 1 : entry_lines(length);

	if (!reserve(channel, count))
		return false;
	iov_gather(slot ? link->home->pool[number] : (char *)(next_line(channel) + 1),
		   transfer->iov, transfer->count, transfer->link_offset, length);
	transfer->link_offset += length;
	next_line(channel)->piece = (struct piece){ (uint32_t)length, number };
	publish(channel, transfer->control | ENTRY_PIECE, transfer->tag, transfer->data, count);
	if (slot) {
		slot->holder = channel;
		slot->end = cursor_position(&channel->out);
		list_remove(&slot->entry);
		list_append(&channel->slots, &slot->entry);
		channel->slot_count++;
	}
	announce(channel);
	return true;
}

/* A peer that holds slots will free one sooner than the ring could do the work. */
static bool waits_for_slot(const struct shm_channel *channel)
{
	return channel->slot_count == SLOTS_PER_PEER;
}

static bool send_pieces(struct shm_channel *channel, struct transfer *transfer)
{
	while (transfer->link_offset < frame_length(transfer->control)) {
		struct slot *slot = find_slot(channel);

		channel->lines_wanted = 1;
		if (waits_for_slot(channel) || !send_piece(channel, transfer, slot))
			return false;
	}
	return true;
}

int shm_post(struct channel *base, struct transfer *transfer)
{
	struct shm_channel *channel = shm_channel(base);

	if (!is_open(channel))
		return block(channel);
	transfer->link_offset = 0;
	if (send_pieces(channel, transfer))
		return 0;
	channel->pending = transfer;
	block(channel);
	return LINK_PENDING;
}

/* A small ring holds one such payload at a time, and the pool holds many. */
static bool send_through_pool(struct shm_channel *channel, uint64_t control, uint64_t tag,
			      uint64_t data, const void *payload, size_t length)
{
	struct slot *slot = find_slot(channel);
	struct transfer transfer = { .control = control,
				     .tag = tag,
				     .data = data,
				     .iov = { { (void *)payload, length } },
				     .count = 1 };

	return slot && send_piece(channel, &transfer, slot);
}

static out_of_line int send_slowly(struct shm_channel *channel, uint64_t control, uint64_t tag,
				   uint64_t data, const void *payload, size_t length)
{
	uint32_t count = length <= LINE_PAYLOAD ? 1 : entry_lines(length);
	struct line *line;

	if (!is_open(channel))
		return block(channel);
	if (count > channel->out.capacity / 4 &&
	    send_through_pool(channel, control, tag, data, payload, length))
		return 0;
	if (!reserve(channel, count))
		return block(channel);
	line = next_line(channel);
	copy_bytes(count == 1 ? line->payload : (char *)(line + 1), payload, length);
	publish(channel, control, tag, data, count);
	return announce(channel);
}

int shm_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length)
{
	struct shm_channel *channel = shm_channel(base);

	if (unlikely(length > 32 || channel->out.index >= channel->limit))
		return send_slowly(channel, control, tag, data, payload, length);
	copy_bytes(next_line(channel)->payload, payload, length);
	publish(channel, control, tag, data, 1);
	return announce(channel);
}

bool shm_has_room(struct shm_channel *channel)
{
	if (!channel->introduced || channel->failed)
		return false;
	shm_reclaim(channel, false);
	return free_lines(channel) >= channel->lines_wanted &&
	       !(channel->pending && waits_for_slot(channel));
}

int shm_resume(struct shm_link *link)
{
	struct list due;
	int work = 0;

	list_init(&due);
	list_splice(&due, &link->blocked);
	while (!list_empty(&due)) {
		struct shm_channel *channel = list_first(&due, struct shm_channel, blocked_entry);
		struct transfer *transfer = channel->pending;
		bool room = shm_has_room(channel);

		list_remove(&channel->blocked_entry);
		work |= room;
		if (!room || (transfer && !send_pieces(channel, transfer))) {
			block(channel);
			continue;
		}
		channel->pending = NULL;
		if (atomic_load_explicit(&channel->ours->wants_room, memory_order_relaxed))
			atomic_store_explicit(&channel->ours->wants_room, false,
					      memory_order_relaxed);
		if (transfer)
			link_transfer_done(&channel->base, transfer);
		link_channel_writable(&channel->base);
	}
	return work;
}
