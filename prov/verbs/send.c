/*
 * The link's send side. A small fragment rides inside its request, unsignalled. A larger one is
 * copied to a registered buffer and signalled, so that an idle channel holds no buffer.
 *
 * A request dies with its process, so a transfer is given back only when its last fragment has
 * completed. That fragment is then in the peer's receive queue, whether or not the peer polls.
 */
#include "verbs/channel.h"

static void stall(struct verbs_channel *channel)
{
	if (list_empty(&channel->stalled_entry))
		list_append(&channel->link->stalled, &channel->stalled_entry);
}

/* The last slot is kept for closing. A full queue resumes at its own next completion. */
bool verbs_channel_has_room(struct verbs_channel *channel)
{
	if (unlikely(channel->phase != VERBS_OPEN ||
		     verbs_sends_outstanding(&channel->sends) >= channel->sends.depth - 1))
		return false;
	if (likely(channel->link->outstanding < channel->link->budget))
		return true;
	stall(channel);
	return false;
}

struct verbs_buffer *verbs_channel_take_buffer(struct verbs_channel *channel)
{
	struct verbs_buffers *bounces = &channel->link->bounces;
	struct verbs_buffer *buffer;

	if (unlikely(!bounces->free) && verbs_buffers_grow(channel->link, bounces)) {
		stall(channel);
		return NULL;
	}
	buffer = bounces->free;
	bounces->free = buffer->next;
	return buffer;
}

void verbs_channel_return_buffer(struct verbs_channel *channel, struct verbs_buffer *buffer)
{
	buffer->next = channel->link->bounces.free;
	channel->link->bounces.free = buffer;
}

int verbs_channel_submit(struct verbs_channel *channel, struct ibv_send_wr *request,
			 struct verbs_slot slot)
{
	struct verbs_link *link = channel->link;
	uint32_t number = channel->sends.posted;
	int error;

	/* Requests that no completion will retire thus never hold more than half of the budget. */
	if (unlikely(link->outstanding >= link->budget / 2))
		request->send_flags |= IBV_SEND_SIGNALED;
	request->wr_id = verbs_send_id(channel, number);
	error = verbs_sends_post(&channel->sends, request);
	if (unlikely(error)) {
		verbs_slot_release(channel, &slot, false);
		verbs_channel_fail(channel, error);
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

static inline bool begin_fragment(struct verbs_channel *channel, struct fragment *fragment,
				  size_t size)
{
	if (!verbs_channel_has_room(channel))
		return false;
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
	return -FI_EAGAIN;
}

int verbs_channel_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
		       const void *payload, size_t length)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct fragment fragment;

	if (unlikely(!channel->credits || channel->transfer) ||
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
	if (channel->transfer || !send_next_fragment(channel, transfer))
		return refuse_frame(channel);
	if (!send_rest(channel, transfer))
		channel->transfer = transfer;
	else
		transfer->memory = TRANSFER_COPIED;
	return LINK_PENDING;
}

void verbs_channel_probe(struct verbs_channel *channel)
{
	struct ibv_send_wr probe = verbs_probe();

	if (verbs_sends_need_probe(&channel->sends) && verbs_channel_has_room(channel))
		verbs_channel_submit(channel, &probe, (struct verbs_slot){ 0 });
}

bool verbs_channel_drained(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	if (!verbs_sends_outstanding(&channel->sends))
		return !channel->transfer;
	verbs_channel_probe(channel);
	return false;
}

bool verbs_channel_delivered(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	if (channel->until_injects_end)
		verbs_channel_probe(channel);
	return !channel->until_injects_end;
}

void verbs_channel_resume(struct verbs_channel *channel)
{
	struct transfer *transfer = channel->transfer;
	struct fragment fragment;

	if (unlikely(transfer) && send_rest(channel, transfer))
		channel->transfer = NULL;
	if (unlikely(!list_empty(&channel->zcopies.waiting)))
		verbs_zcopies_resume(channel);
	if (unlikely(channel->refused) && channel->credits && !channel->transfer &&
	    verbs_channel_has_room(channel)) {
		channel->refused = false;
		link_channel_writable(&channel->channel);
	}
	if (unlikely(channel->owed >= channel->link->window / 2) &&
	    begin_fragment(channel, &fragment, sizeof(uint64_t)))
		end_fragment(channel, &fragment, FRAGMENT_CONTINUES);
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
