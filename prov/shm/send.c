/*
 * Writing a ring. A short payload goes into the ring itself. A longer one goes piece by piece
 * through the link's pool, so that the receiver copies one piece out while the next is copied in.
 * When the pool has no free slot, pieces go through the ring, so that peers that have stalled with
 * the whole pool hold up no other.
 */
#include "shm/channel.h"

/*
 * The first pieces are small, so that the receiver starts early. Later ones grow, since the
 * receiver waits for a cache miss between pieces.
 */
#define PIECE_MIN ((size_t)16 * 1024)
#define PIECE_MAX ((size_t)128 * 1024)
#define CLAIM_LINES 8
/* From this size a payload crosses faster in a page of its own than in the ring. */
#define POOL_MIN 1024

static inline struct line *next_line(const struct shm_channel *channel)
{
	return &channel->out.lines[channel->out.index];
}

/*
 * Makes an entry of `count` lines visible to the peer; its payload has been written. If old payload
 * lies where the next header will be, that is cleared first, or the peer could take it for an
 * entry.
 */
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
	annotate_ring_write();
	/* Pairs with the acquires in shm_has_input() and shm_receive(). */
	atomic_store_explicit(&line->control, control | lap, memory_order_release);
	channel->out.index = next;
}

static inline int notify(struct shm_channel *channel)
{
	if (unlikely(shm_wants_notification(channel)))
		shm_notify_frame(channel);
	return 0;
}

static uint32_t free_lines(const struct shm_channel *channel)
{
	uint64_t used = cursor_position(&channel->out) - channel->consumed + SPARE_LINES -
			channel->base.closing;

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
	struct ring_cursor *out = &channel->out;
	uint32_t rest = out->capacity - out->index;

	if (out->index + count <= channel->limit)
		return true;
	channel->limit = 0;
	if (rest < count) {
		if (rest && !has_lines(channel, rest))
			return false;
		if (rest) {
			publish(channel, ENTRY_SKIP, 0, 0, rest);
			notify(channel);
		}
		cursor_wrap(out);
	}
	if (!has_lines(channel, count))
		return false;
	channel->limit = (uint32_t)min_size(out->capacity, out->index + free_lines(channel));
	return true;
}

/* The poller resumes the channel when lines_wanted are free, or the socket has room. */
static int block(struct shm_channel *channel)
{
	channel->limit = 0;
	if (!channel->shared)
		shm_block_on_socket(channel);
	else if (list_empty(&channel->blocked_entry))
		list_append(&shm_link(channel->base.link)->blocked, &channel->blocked_entry);
	return -FI_EAGAIN;
}

static bool is_open(const struct shm_channel *channel)
{
	return !channel->failed && !channel->pending && !channel->waits_for_peer;
}

static void fill_slots(struct shm_channel *channel, char *to, const struct transfer *transfer,
		       size_t length)
{
	size_t offset = transfer->link_offset;
	struct iovec iov[IOV_LIMIT];

	if (length >= POOL_MIN &&
	    buffer_to_iovec(iov, transfer->iov, transfer->count, offset, length) == 1)
		shm_copy(&channel->copy_method, to, iov->iov_base, length);
	else
		buffer_gather(to, transfer->iov, transfer->count, offset, length);
}

/* Sends `length` more bytes, through the pool at `offset` or through the ring. */
static bool send_piece(struct shm_channel *channel, struct transfer *transfer, size_t offset,
		       size_t length)
{
	struct shm_link *link = shm_link(channel->base.link);
	uint32_t count = offset == IN_RING ? entry_lines(length) : 1;
	struct line *line;

	if (!reserve(channel, count))
		return false;
	line = next_line(channel);
	if (offset == IN_RING)
		buffer_gather(line + 1, transfer->iov, transfer->count, transfer->link_offset,
			      length);
	else
		fill_slots(channel, link->segment->pool + offset, transfer, length);
	transfer->link_offset += length;
	line->piece = (struct piece){ (uint32_t)length, (uint32_t)offset };
	publish(channel, transfer->control | ENTRY_PIECE, transfer->tag, transfer->data, count);
	if (offset != IN_RING)
		shm_hold_slots(channel, offset, length);
	notify(channel);
	return true;
}

static size_t piece_size(struct shm_channel *channel, const struct transfer *transfer)
{
	if (!transfer->link_offset)
		shm_reclaim(channel, false);
	return min_size(max_size(channel->slot_count * SLOT_SIZE, PIECE_MIN), PIECE_MAX);
}

static bool send_pieces(struct shm_channel *channel, struct transfer *transfer)
{
	if (!channel->shared)
		return shm_send_packets(channel, transfer);
	while (transfer->link_offset < frame_length(transfer->control)) {
		size_t left = frame_length(transfer->control) - transfer->link_offset;
		size_t offset = IN_RING;
		size_t length = shm_find_slots(
			channel, min_size(left, piece_size(channel, transfer)), &offset);

		channel->lines_wanted = 1;
		/* Wait for this peer to free some of its slots, which is faster than the ring. */
		if (!length && shm_holds_too_much(channel))
			return false;
		if (!length)
			length = min_size(left, (size_t)channel->out.capacity / 4 * CACHE_LINE);
		if (!send_piece(channel, transfer, offset, length))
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

#ifdef __x86_64__
/* Compilers emit this instruction only with -march. Processors that lack it ignore it. */
static inline void prefetch_for_writing(const struct line *line)
{
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
}
#else
static inline void prefetch_for_writing(const struct line *line)
{
	__builtin_prefetch(line, 1);
}
#endif

static void claim_payload(struct line *lines, size_t length)
{
	for (size_t i = 0; i < entry_lines(length) - 1; i++)
		claim_line(lines + i);
}

/*
 * Cache misses overlap only if their stores are close together, so a burst claims its lines in
 * batches. It also prefetches the next batch, which helps on processors that honour that.
 */
static out_of_line void claim_batch(struct shm_channel *channel)
{
	uint32_t index = channel->out.index;

	channel->claimed = (uint32_t)min_size(index + CLAIM_LINES, channel->limit);
	for (; index < channel->claimed; index++)
		claim_line(channel->out.lines + index);
	for (; index < min_size(channel->claimed + CLAIM_LINES, channel->limit); index++)
		prefetch_for_writing(channel->out.lines + index);
}

/* Claims a batch unless the next line is in the last one. The subtraction wraps if it is past. */
static inline void claim_for_burst(struct shm_channel *channel)
{
	if (channel->claimed - channel->out.index - 1 >= CLAIM_LINES)
		claim_batch(channel);
}

/* False for the first frame since the program polled. */
static inline bool continues_burst(struct shm_channel *channel)
{
	uint64_t pass = channel->base.link->worker->passes;

	if (channel->pass == pass)
		return true;
	channel->pass = pass;
	channel->claimed = 0;
	return false;
}

/* These two claim the lines of the next payload, which will probably be as long as the last. */

static inline void claim_next(struct shm_channel *channel, struct line *last, uint32_t count,
			      size_t length, bool burst)
{
	if (burst && count <= CLAIM_LINES / 2)
		claim_for_burst(channel);
	else if (count > 1 && channel->out.index + count <= channel->limit)
		claim_payload(last + count + 1, length); /* not the header, which the peer polls */
}

static void claim_next_in_pool(struct shm_channel *channel, size_t length)
{
	char *pool = shm_link(channel->base.link)->segment->pool;
	size_t offset;

	if (shm_find_slots(channel, length, &offset) == length)
		claim_payload((struct line *)(pool + offset), length);
}

/*
 * A lone payload does best in lines that were claimed while the program waited. In a burst there is
 * no such time, and the payloads are copied like the pieces of a long one.
 */
static bool send_through_pool(struct shm_channel *channel, uint64_t control, uint64_t tag,
			      uint64_t data, const void *payload, bool burst)
{
	char *pool = shm_link(channel->base.link)->segment->pool;
	size_t length = frame_length(control), offset;

	if (!shm_find_slots(channel, length, &offset) || !reserve(channel, 1))
		return false;
	if (burst)
		shm_copy(&channel->copy_method, pool + offset, payload, length);
	else
		copy_long(pool + offset, payload, length);
	next_line(channel)->piece = (struct piece){ (uint32_t)length, (uint32_t)offset };
	publish(channel, control | ENTRY_PIECE, tag, data, 1);
	shm_hold_slots(channel, offset, length);
	notify(channel);
	if (!burst)
		claim_next_in_pool(channel, length);
	return true;
}

static out_of_line int send_slowly(struct shm_channel *channel, uint64_t control, uint64_t tag,
				   uint64_t data, const void *payload, size_t length)
{
	uint32_t count = frame_lines(length);
	bool burst = continues_burst(channel);
	struct line *line;

	if (!is_open(channel))
		return block(channel);
	if (!channel->shared) {
		struct packet packet = { PACKET_FRAME, control, tag, data };

		return shm_send_packet(channel, packet, payload, length) ? 0 : block(channel);
	}
	if (length >= POOL_MIN && send_through_pool(channel, control, tag, data, payload, burst))
		return 0;
	if (!reserve(channel, count))
		return block(channel);
	line = next_line(channel);
	copy_bytes(count == 1 ? line->payload : (char *)(line + 1), payload, length);
	publish(channel, control, tag, data, count);
	claim_next(channel, line, count, length, burst);
	return notify(channel);
}

int shm_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
	     const void *payload, size_t length)
{
	struct shm_channel *channel = shm_channel(base);

	/* `limit` is 0 while the channel is blocked, has failed, or still sends by its socket. */
	if (unlikely(length > COPY_INLINE_LIMIT || channel->out.index >= channel->limit))
		return send_slowly(channel, control, tag, data, payload, length);
	copy_inline(next_line(channel)->payload, payload, length);
	publish(channel, control, tag, data, 1);
	if (continues_burst(channel))
		claim_for_burst(channel);
	return notify(channel);
}

/* The pool's share of an offer, whose data is made to start a cache line. */
static size_t offer_size(size_t length)
{
	return length + CACHE_LINE;
}

static bool find_offer_slots(struct shm_channel *channel, size_t length, size_t *offset)
{
	if (shm_find_slots(channel, offer_size(length), offset) == offer_size(length))
		return true;
	shm_reclaim(channel, false);
	return shm_find_slots(channel, offer_size(length), offset) == offer_size(length);
}

bool shm_pool_suits_offer(struct shm_channel *channel, size_t length)
{
	size_t offset;

	length += IOV_LIMIT * sizeof(struct fi_rma_iov);
	return length <= channel->base.send_size || channel->slot_count ||
	       find_offer_slots(channel, length, &offset);
}

/* iov[0] is the frame's head. */
static void fill_offer(struct shm_channel *channel, struct line *line, size_t offset,
		       const struct buffer *iov, size_t count, size_t length)
{
	char *pool = shm_link(channel->base.link)->segment->pool;
	size_t head = iov->length;

	offset += align_up(head, CACHE_LINE) - head;
	if (count == 2 && length - head > channel->base.send_size) {
		copy_bytes(pool + offset, iov->address, head);
		shm_copy(&channel->copy_method, pool + offset + head, buffer_host_address(iov + 1),
			 length - head);
	} else {
		buffer_gather(pool + offset, iov, count, 0, length);
	}
	line->piece = (struct piece){ (uint32_t)length, (uint32_t)offset };
}

/* The peer polls the header's line, and would take it back between two slow stores. */
static inline void fill_lines(struct line *line, const struct buffer *iov, size_t count,
			      size_t length)
{
	char payload[LINE_PAYLOAD] = { 0 };

	buffer_gather(length <= LINE_PAYLOAD ? payload : (char *)(line + 1), iov, count, 0, length);
	if (length <= LINE_PAYLOAD)
		memcpy(line->payload, payload, LINE_PAYLOAD);
}

/* An offer is one entry, so that the peer takes all of it or nothing. */
int shm_offer(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
	      const struct buffer *iov, size_t count, uint64_t *ticket)
{
	struct shm_channel *channel = shm_channel(base);
	size_t length = frame_length(control), offset;
	bool burst = continues_burst(channel), pooled;
	struct line *line;
	uint32_t lines;

	if (!is_open(channel))
		return block(channel);
	pooled = length >= POOL_MIN && find_offer_slots(channel, length, &offset);
	if (!pooled && length > base->send_size) {
		channel->lines_wanted = 1;
		channel->slots_refused = (uint8_t)channel->slot_count;
		return block(channel);
	}
	lines = pooled ? 1 : frame_lines(length);
	if (!reserve(channel, lines))
		return block(channel);
	line = next_line(channel);
	if (pooled)
		fill_offer(channel, line, offset, iov, count, length);
	else
		fill_lines(line, iov, count, length);
	*ticket = cursor_position(&channel->out) + 1;
	publish(channel, control | ENTRY_OFFER | (pooled ? ENTRY_PIECE : 0), tag, data, lines);
	if (!pooled) {
		claim_next(channel, line, lines, length, burst);
		return notify(channel);
	}
	shm_hold_slots(channel, offset, offer_size(length));
	notify(channel);
	if (length <= base->send_size)
		claim_next_in_pool(channel, offer_size(length));
	return 0;
}

bool shm_has_room_for_notice(struct shm_channel *channel)
{
	if (!is_open(channel) || !list_empty(&channel->blocked_entry))
		return false;
	return channel->shared
		       ? reserve(channel, entry_lines(IOV_LIMIT * sizeof(struct fi_rma_iov)))
		       : !channel->socket_blocked;
}

bool shm_has_room(struct shm_channel *channel)
{
	if (channel->failed || !channel->shared)
		return !channel->failed;
	shm_reclaim(channel, false);
	if (channel->slots_refused && channel->slot_count >= channel->slots_refused)
		return false;
	channel->slots_refused = 0;
	return free_lines(channel) >= channel->lines_wanted &&
	       !(channel->pending && shm_holds_too_much(channel));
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
		if (transfer)
			link_transfer_done(&channel->base, transfer);
		link_channel_writable(&channel->base);
	}
	return work;
}
