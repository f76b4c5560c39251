/*
 * The link's send side. A small segment rides inside its request, unsignalled. A larger one is
 * copied to a registered buffer and signalled, so that an idle channel holds no buffer.
 *
 * A request dies with its process, so a transfer is given back only when its last segment has
 * completed. That segment is then in the peer's receive queue, whether or not the peer polls.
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
		verbs_channel_fail(channel, error);
		return error;
	}
	channel->slots[number % CHANNEL_DEPTH] = slot;
	link->outstanding++;
	return 0;
}

/* A segment that is being put together, on the stack if it will be sent inline. */
struct segment {
	uint8_t *bytes;
	size_t size;
	struct verbs_buffer *buffer;
	struct transfer *ends; /* the transfer of which it is the last */
	_Alignas(8) uint8_t small[VERBS_INLINE_LIMIT];
};

static inline bool begin_segment(struct verbs_channel *channel, struct segment *segment,
				 size_t size)
{
	struct verbs_buffers *bounces = &channel->link->bounces;

	if (!verbs_channel_has_room(channel))
		return false;
	segment->size = size;
	segment->buffer = NULL;
	segment->ends = NULL;
	segment->bytes = segment->small;
	if (size <= channel->sends.inline_size)
		return true;
	if (unlikely(!bounces->free) && verbs_buffers_grow(channel->link, bounces)) {
		stall(channel);
		return false;
	}
	segment->buffer = bounces->free;
	segment->bytes = segment->buffer->bytes;
	return true;
}

/* Writes the first word, with the credits that are owed, and sends. */
static inline bool end_segment(struct verbs_channel *channel, struct segment *segment,
			       uint64_t word)
{
	struct verbs_buffer *buffer = segment->buffer;
	struct ibv_sge piece = { (uintptr_t)segment->bytes, (uint32_t)segment->size,
				 buffer ? buffer->key : 0 };
	struct ibv_send_wr request = { .sg_list = &piece,
				       .num_sge = 1,
				       .opcode = IBV_WR_SEND,
				       .send_flags = buffer ? IBV_SEND_SIGNALED : IBV_SEND_INLINE };

	if (segment->ends)
		request.send_flags |= IBV_SEND_SIGNALED;
	word = htole64(word | (uint64_t)channel->owed << FRAME_LINK_SHIFT);
	memcpy(segment->bytes, &word, sizeof(word));
	if (verbs_channel_submit(
		    channel, &request,
		    (struct verbs_slot){ .buffer = buffer, .transfer = segment->ends }))
		return false;
	if (buffer)
		channel->link->bounces.free = buffer->next;
	channel->owed = 0;
	return true;
}

static inline bool end_first_segment(struct verbs_channel *channel, struct segment *segment,
				     uint64_t control, uint64_t tag, uint64_t data)
{
	const uint64_t words[] = { htole64(tag), htole64(data) };

	memcpy(segment->bytes + sizeof(control), words, sizeof(words));
	return end_segment(channel, segment, control & ((UINT64_C(1) << FRAME_LINK_SHIFT) - 1));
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
	struct segment segment;

	if (unlikely(!channel->credits || channel->transfer) ||
	    !begin_segment(channel, &segment, SEGMENT_HEADER_SIZE + length))
		return refuse_frame(channel);
	copy_bytes(segment.bytes + SEGMENT_HEADER_SIZE, payload, length);
	if (!end_first_segment(channel, &segment, control, tag, data))
		return refuse_frame(channel);
	channel->credits--;
	if (control & FRAME_COMPLETED)
		channel->until_injects_end = verbs_sends_outstanding(&channel->sends);
	return 0;
}

static bool send_next_segment(struct verbs_channel *channel, struct transfer *transfer)
{
	size_t offset = transfer->link_offset;
	size_t header = offset ? sizeof(uint64_t) : SEGMENT_HEADER_SIZE;
	size_t length = min_size(frame_length(transfer->control) - offset, SEGMENT_SIZE - header);
	struct segment segment;

	if (!channel->credits || !begin_segment(channel, &segment, header + length))
		return false;
	buffer_gather(segment.bytes + header, transfer->iov, transfer->count, offset, length);
	if (offset + length == frame_length(transfer->control))
		segment.ends = transfer;
	if (offset ? !end_segment(channel, &segment, SEGMENT_CONTINUES)
		   : !end_first_segment(channel, &segment, transfer->control, transfer->tag,
					transfer->data))
		return false;
	channel->credits--;
	transfer->link_offset += length;
	return true;
}

static bool send_rest(struct verbs_channel *channel, struct transfer *transfer)
{
	while (transfer->link_offset < frame_length(transfer->control)) {
		if (!send_next_segment(channel, transfer))
			return false;
	}
	return true;
}

int verbs_channel_post(struct channel *base, struct transfer *transfer)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	transfer->link_offset = 0;
	if (channel->transfer || !send_next_segment(channel, transfer))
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
	struct segment segment;

	if (unlikely(transfer) && send_rest(channel, transfer))
		channel->transfer = NULL;
	if (unlikely(!list_empty(&channel->waiting_zcopies)))
		verbs_zcopies_resume(channel);
	if (unlikely(channel->refused) && channel->credits && !channel->transfer &&
	    verbs_channel_has_room(channel)) {
		channel->refused = false;
		link_channel_writable(&channel->channel);
	}
	if (unlikely(channel->owed >= channel->link->window / 2) &&
	    begin_segment(channel, &segment, sizeof(uint64_t)))
		end_segment(channel, &segment, SEGMENT_CONTINUES);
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
		if (slot.buffer) {
			slot.buffer->next = link->bounces.free;
			link->bounces.free = slot.buffer;
		}
		if (slot.transfer && channel->phase != VERBS_DOWN)
			link_transfer_done(&channel->channel, slot.transfer);
		if (slot.zcopy && channel->phase != VERBS_DOWN)
			verbs_zcopy_finish(channel, slot.zcopy);
	}
}
