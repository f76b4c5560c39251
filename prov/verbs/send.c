/*
 * The link's send side. A small fragment rides inside its request, unsignalled. A larger one is
 * copied to a registered buffer and signalled, so that an idle channel holds no buffer.
 *
 * A request dies with its process, so a transfer is given back only when its last fragment has
 * completed. That fragment is then in the peer's receive queue, whether or not the peer polls.
 *
 * The channels share the buffers and the completion queue, and one whose peer has stalled keeps
 * what it holds. So the last quarter of each goes only to channels that hold little, and a channel
 * that holds nothing gets one more even after that.
 */
#include "verbs/direct.h"

#define SMALL_SHARE 4

/* Whether a channel that holds so many of a shared resource may have another. */
static inline bool is_within_share(size_t held, size_t used, size_t limit)
{
	return likely(used < limit - limit / 4) || held < (used < limit ? SMALL_SHARE : 1);
}

static void stall(struct verbs_channel *channel)
{
	if (list_empty(&channel->stalled_entry))
		list_append(&channel->link->stalled, &channel->stalled_entry);
}

/* The last slot is kept for closing. A channel with a completion coming resumes at that one. */
bool verbs_channel_has_slot(struct verbs_channel *channel, const struct verbs_sends *sends)
{
	const struct verbs_link *link = channel->link;

	if (unlikely(verbs_sends_outstanding(sends) >= sends->depth - 1) ||
	    !is_within_share(sends->signalled - sends->retired, link->outstanding, link->budget))
		return false;
	if (likely(link->outstanding < link->outstanding_limit))
		return true;
	stall(channel);
	return false;
}

bool verbs_channel_has_room(struct verbs_channel *channel)
{
	if (likely(channel->phase == VERBS_OPEN))
		return verbs_channel_has_slot(channel, &channel->sends);
	verbs_channel_wake(channel);
	return false;
}

/* After a failure it waits for the next tick: trying at every send is slower than having fewer. */
static out_of_line bool add_bounces(struct verbs_link *link)
{
	struct verbs_buffers *bounces = &link->bounces;
	size_t limit = bounces->count < bounces->limit ? bounces->limit : SIZE_MAX;

	if (link->bounces_refused)
		return false;
	link->bounces_refused = verbs_buffers_grow(link, bounces, limit);
	if (link->bounces_refused)
		bounces->limit = min_size(bounces->limit, bounces->count);
	return !link->bounces_refused;
}

struct verbs_buffer *verbs_channel_take_buffer(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;
	struct verbs_buffers *bounces = &link->bounces;
	struct verbs_buffer *buffer;

	if (!is_within_share(channel->bounces_used, link->bounces_used, bounces->limit))
		return NULL;
	if (unlikely(!bounces->free) && !add_bounces(link)) {
		stall(channel);
		return NULL;
	}
	buffer = bounces->free;
	bounces->free = buffer->next;
	link->bounces_used++;
	channel->bounces_used++;
	return buffer;
}

void verbs_channel_return_buffer(struct verbs_channel *channel, struct verbs_buffer *buffer)
{
	buffer->next = channel->link->bounces.free;
	channel->link->bounces.free = buffer;
	channel->link->bounces_used--;
	channel->bounces_used--;
}

static inline bool peer_is_guarded(struct verbs_channel *channel)
{
	if (unlikely(channel->peer_guarded))
		channel->peer_guarded = !link_channel_is_open(&channel->channel);
	return channel->peer_guarded;
}

int verbs_channel_submit(struct verbs_channel *channel, struct ibv_send_wr *request,
			 struct verbs_slot slot)
{
	struct verbs_link *link = channel->link;
	uint32_t number = channel->sends.posted;
	int error;

	/* Requests that no completion will retire thus never hold more than half of the budget, and
	 * none needs a probe that the peer would refuse. */
	if (unlikely(link->outstanding >= link->budget / 2) || peer_is_guarded(channel))
		request->send_flags |= IBV_SEND_SIGNALED;
	request->wr_id = verbs_send_id(channel, number);
	error = verbs_sends_post(&channel->sends, request);
	if (unlikely(error)) {
		verbs_slot_release(channel, &slot, false);
		verbs_channel_lose(channel, error);
		return error;
	}
	channel->slots[number % CHANNEL_DEPTH] = slot;
	link->outstanding++;
	return 0;
}

/* A fragment that is being put together, on the stack if it will be sent inline. */
struct fragment {
	uint8_t *bytes;
	size_t size;
	struct verbs_buffer *buffer;
	struct transfer *ends; /* the transfer of which it is the last */
	_Alignas(8) uint8_t small[VERBS_INLINE_LIMIT];
};

static inline bool place_fragment(struct verbs_channel *channel, struct fragment *fragment,
				  size_t size)
{
	fragment->size = size;
	fragment->buffer = NULL;
	fragment->ends = NULL;
	fragment->bytes = fragment->small;
	if (size <= channel->sends.inline_size)
		return true;
	fragment->buffer = verbs_channel_take_buffer(channel);
	if (!fragment->buffer)
		return false;
	fragment->bytes = fragment->buffer->bytes;
	return true;
}

static inline bool begin_fragment(struct verbs_channel *channel, struct fragment *fragment,
				  size_t size)
{
	return verbs_channel_has_room(channel) && place_fragment(channel, fragment, size);
}

/* Writes the first word, with the credits that are owed, and sends. */
static inline bool end_fragment(struct verbs_channel *channel, struct fragment *fragment,
				uint64_t word)
{
	struct verbs_buffer *buffer = fragment->buffer;
	struct ibv_sge piece = { (uintptr_t)fragment->bytes, (uint32_t)fragment->size,
				 buffer ? buffer->key : 0 };
	struct ibv_send_wr request = { .sg_list = &piece,
				       .num_sge = 1,
				       .opcode = IBV_WR_SEND,
				       .send_flags = buffer ? IBV_SEND_SIGNALED : IBV_SEND_INLINE };

	if (fragment->ends)
		request.send_flags |= IBV_SEND_SIGNALED;
	word = htole64(word | (uint64_t)channel->owed << FRAME_LINK_SHIFT);
	memcpy(fragment->bytes, &word, sizeof(word));
	if (verbs_channel_submit(
		    channel, &request,
		    (struct verbs_slot){ .buffer = buffer, .transfer = fragment->ends }))
		return false;
	channel->owed = 0;
	return true;
}

static inline bool end_first_fragment(struct verbs_channel *channel, struct fragment *fragment,
				      uint64_t control, uint64_t tag, uint64_t data)
{
	const uint64_t words[] = { htole64(tag), htole64(data) };

	memcpy(fragment->bytes + sizeof(control), words, sizeof(words));
	return end_fragment(channel, fragment, control & ((UINT64_C(1) << FRAME_LINK_SHIFT) - 1));
}

static int refuse_frame(struct verbs_channel *channel)
{
	channel->refused = true;
	if (channel->unplaced)
		verbs_direct_confirm(channel);
	return -FI_EAGAIN;
}

static inline bool holds_frames_back(const struct verbs_channel *channel)
{
	return channel->transfer || (channel->unplaced && !channel->channel.closing);
}

int verbs_channel_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
		       const void *payload, size_t length)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct fragment fragment;

	if (unlikely(!channel->credits || holds_frames_back(channel)) ||
	    !begin_fragment(channel, &fragment, FRAGMENT_HEADER_SIZE + length))
		return refuse_frame(channel);
	copy_bytes(fragment.bytes + FRAGMENT_HEADER_SIZE, payload, length);
	if (!end_first_fragment(channel, &fragment, control, tag, data))
		return refuse_frame(channel);
	channel->credits--;
	if (control & FRAME_COMPLETED)
		channel->until_injects_end = verbs_sends_outstanding(&channel->sends);
	return 0;
}

static bool send_next_fragment(struct verbs_channel *channel, struct transfer *transfer)
{
	size_t offset = transfer->link_offset;
	size_t header = offset ? sizeof(uint64_t) : FRAGMENT_HEADER_SIZE;
	size_t length = min_size(frame_length(transfer->control) - offset, FRAGMENT_SIZE - header);
	struct fragment fragment;

	if (!channel->credits || !begin_fragment(channel, &fragment, header + length))
		return false;
	buffer_gather(fragment.bytes + header, transfer->iov, transfer->count, offset, length);
	if (offset + length == frame_length(transfer->control))
		fragment.ends = transfer;
	if (offset ? !end_fragment(channel, &fragment, FRAGMENT_CONTINUES)
		   : !end_first_fragment(channel, &fragment, transfer->control, transfer->tag,
					 transfer->data))
		return false;
	channel->credits--;
	transfer->link_offset += length;
	return true;
}

static bool send_rest(struct verbs_channel *channel, struct transfer *transfer)
{
	while (transfer->link_offset < frame_length(transfer->control)) {
		if (!send_next_fragment(channel, transfer))
			return false;
	}
	return true;
}

int verbs_channel_post(struct channel *base, struct transfer *transfer)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	transfer->link_offset = 0;
	if (holds_frames_back(channel) || !send_next_fragment(channel, transfer))
		return refuse_frame(channel);
	if (!send_rest(channel, transfer))
		channel->transfer = transfer;
	else
		transfer->memory = TRANSFER_COPIED;
	return LINK_PENDING;
}

bool verbs_channel_send_word(struct verbs_channel *channel, uint64_t flags)
{
	struct fragment fragment;

	return verbs_channel_has_slot(channel, &channel->sends) &&
	       place_fragment(channel, &fragment, sizeof(uint64_t)) &&
	       end_fragment(channel, &fragment, FRAGMENT_CONTINUES | flags);
}

bool verbs_channel_probe(struct verbs_channel *channel)
{
	struct ibv_send_wr probe = verbs_probe();

	if (channel->phase < VERBS_CONFIRMING || channel->phase > VERBS_PARKING)
		return false;
	/* On iWARP only a read shows that earlier requests have arrived. */
	if (channel->link->port->iwarp && channel->phase != VERBS_OPEN)
		probe.opcode = IBV_WR_RDMA_READ;
	if (!verbs_sends_need_probe(&channel->sends))
		return true;
	if (peer_is_guarded(channel))
		return verbs_direct_send_state(channel);
	return (verbs_channel_has_slot(channel, &channel->sends) &&
		!verbs_channel_submit(channel, &probe, (struct verbs_slot){ 0 }));
}

bool verbs_channel_drained(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	if (!verbs_sends_outstanding(&channel->sends))
		return !channel->transfer && verbs_direct_is_idle(channel);
	verbs_channel_probe(channel);
	return false;
}

bool verbs_channel_delivered(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	if (channel->until_injects_end)
		verbs_channel_probe(channel);
	return !channel->until_injects_end && verbs_direct_is_idle(channel);
}

void verbs_channel_resume(struct verbs_channel *channel)
{
	struct transfer *transfer = channel->transfer;

	if (unlikely(transfer) && send_rest(channel, transfer))
		channel->transfer = NULL;
	if (unlikely(!list_empty(&channel->zcopies.waiting)))
		verbs_zcopies_resume(channel);
	if (channel->direct)
		verbs_direct_resume(channel);
	if (unlikely(channel->refused) && channel->credits && !channel->transfer &&
	    verbs_channel_has_room(channel)) {
		channel->refused = false;
		link_channel_writable(&channel->channel);
	}
	if (unlikely(channel->owed >= channel->window / 2) && channel->phase == VERBS_OPEN)
		verbs_channel_send_word(channel, 0);
	if (unlikely(channel->phase != VERBS_OPEN || channel->peer_parks))
		verbs_parking_advance(channel);
}

/* In turn, and until one of them stalls again for what they all need. */
void verbs_link_resume(struct verbs_link *link)
{
	while (!list_empty(&link->stalled)) {
		struct verbs_channel *channel =
			list_first(&link->stalled, struct verbs_channel, stalled_entry);

		list_remove(&channel->stalled_entry);
		verbs_channel_resume(channel);
		if (!list_empty(&channel->stalled_entry))
			break;
	}
}

void verbs_channel_retire(struct verbs_channel *channel, uint32_t count)
{
	struct verbs_link *link = channel->link;

	while (channel->sends.retired != count) {
		struct verbs_slot slot = channel->slots[channel->sends.retired++ % CHANNEL_DEPTH];

		link->outstanding--;
		if (channel->until_injects_end && channel->phase != VERBS_DOWN)
			channel->until_injects_end--;
		if (slot.buffer || slot.hold)
			verbs_slot_release(channel, &slot, channel->phase != VERBS_DOWN);
		if (slot.transfer && channel->phase != VERBS_DOWN)
			link_transfer_done(&channel->channel, slot.transfer);
		if (slot.zcopy && channel->phase != VERBS_DOWN)
			link_zcopy_done(&channel->channel, slot.zcopy, 0);
	}
}
