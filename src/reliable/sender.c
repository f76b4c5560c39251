/*
 * Cuts frames into packets, and transmits them as the windows allow. Each packet stays in a slot
 * until recovery.c sees it acknowledged.
 *
 * A frame that is held for the link's flush task shares a packet with those that follow it. The
 * first message of a burst leaves at once, because it may be the only one. So does an inject
 * without FI_MORE, because the program may end by _exit() right after it.
 */
#include <rdma/fi_errno.h>

#include "reliable/channel.h"

/* A frame up to this size is copied, and a longer one is borrowed until it is acknowledged. */
#define COPY_LIMIT ((size_t)16 * 1024)
/* A program cannot learn whether its injects have arrived, so bound how much of them is at risk. */
#define INJECTED_LIMIT ((size_t)256 * 1024)

#define ACK_LINGER SECOND

static struct send_slot *slot_after(struct reliable_sender *sender, struct list *entry)
{
	return entry->next == &sender->slots ? NULL : list_first(entry, struct send_slot, entry);
}

static struct send_slot *oldest_slot(struct reliable_sender *sender)
{
	return slot_after(sender, &sender->slots);
}

static struct send_slot *newest_slot(struct reliable_sender *sender)
{
	return container_of(sender->slots.previous, struct send_slot, entry);
}

void sender_destroy(struct reliable_channel *channel)
{
	list_for_each_safe(&channel->sender.slots, struct send_slot, slot, entry)
		pool_put(&reliable_link(channel)->slots, slot);
}

static void describe_slot(struct reliable_channel *channel, const struct send_slot *slot,
			  uint32_t serial, bool urgent, struct outgoing_packet *packet)
{
	struct packet_header header =
		reliable_header(channel, PACKET_DATA | (urgent ? PACKET_URGENT : 0));
	const struct transfer *transfer = slot->transfer;

	header.serial = serial;
	header.sequence = slot->sequence;
	packet_write(packet->header, header);
	packet->address = channel->address;
	packet->local = reliable_local(channel);
	packet->iov[0] = (struct iovec){ (void *)slot->bytes, slot->copied };
	packet->count = slot->copied != 0;
	if (transfer)
		packet->count += buffer_to_iovec(packet->iov + packet->count, transfer->iov,
						 transfer->count, slot->offset, slot->borrowed);
	packet->length = slot->copied + slot->borrowed;
	packet->stable = true;
}

/* Chooses the next burst: what was lost, then what is new. Changes nothing. */
static size_t choose_burst(struct reliable_sender *sender, struct send_slot *burst[PACKET_BURST])
{
	uint32_t in_flight = sender->in_flight;
	struct send_slot *slot;
	size_t count = 0;

	for (slot = oldest_slot(sender); count < sender->lost;
	     slot = slot_after(sender, &slot->entry)) {
		if (slot->state != SLOT_LOST)
			continue;
		/* The oldest packet holds up all others, so it ignores the congestion window. */
		if (count == PACKET_BURST ||
		    (in_flight >= sender->congestion_window && slot->sequence != sender->acked))
			return count;
		burst[count++] = slot;
		in_flight += slot_cost(slot);
	}
	/* Copied frames ignore the congestion window: their sender may never call again. */
	for (slot = sender->unsent;
	     slot && count < PACKET_BURST && slot->sequence - sender->acked < sender->window &&
	     (in_flight < sender->congestion_window || !slot->transfer);
	     slot = slot_after(sender, &slot->entry)) {
		burst[count++] = slot;
		in_flight += slot_cost(slot);
	}
	return count;
}

static void mark_in_flight(struct reliable_sender *sender, struct send_slot *slot, uint64_t now)
{
	if (slot->state == SLOT_LOST)
		sender->lost--;
	else
		sender->unsent = slot_after(sender, &slot->entry);
	slot->state = SLOT_IN_FLIGHT;
	slot->serial = ++sender->serial;
	slot->sent_at = now;
	slot->transmissions += slot->transmissions < UINT16_MAX;
	sender->in_flight += slot_cost(slot);
}

/* A late acknowledgement would hold up a completion or the window. */
static bool is_urgent(const struct reliable_sender *sender, const struct send_slot *slot)
{
	return slot->ends_transfer || slot->state == SLOT_LOST ||
	       sender->backlog > sender->congestion_window / 2 ||
	       sender->injected > INJECTED_LIMIT / 2 ||
	       slot->sequence - sender->acked >= sender->window / 2;
}

bool sender_transmit(struct reliable_channel *channel)
{
	struct packet_port *port = reliable_link(channel)->port;
	struct reliable_sender *sender = &channel->sender;
	struct outgoing_packet packets[PACKET_BURST];
	struct send_slot *burst[PACKET_BURST];

	while (sender->unsent || sender->lost) {
		size_t count = choose_burst(sender, burst);
		size_t taken;
		uint64_t now;

		if (!count)
			break;
		for (size_t i = 0; i < count; i++)
			describe_slot(channel, burst[i], sender->serial + 1 + (uint32_t)i,
				      is_urgent(sender, burst[i]), &packets[i]);
		taken = port->ops->send(port, packets, count);
		if (!taken)
			return false;
		now = reliable_now(channel);
		for (size_t i = 0; i < taken; i++)
			mark_in_flight(sender, burst[i], now);
		receiver_ack_carried(channel);
		sender_restart_probe_timer(channel, now);
		if (taken < count)
			return false;
	}
	return true;
}

/* A closing channel cannot wait to learn what was lost, so it repeats its unacknowledged copies. */
void sender_repeat_unacked(struct reliable_channel *channel)
{
	struct packet_port *port = reliable_link(channel)->port;
	struct outgoing_packet packets[MINIMUM_WINDOW_PACKETS];
	size_t count = 0;

	list_for_each(&channel->sender.slots, struct send_slot, slot, entry) {
		if (count == ARRAY_SIZE(packets) || slot->transfer)
			break;
		describe_slot(channel, slot, ++channel->sender.serial, false, &packets[count]);
		packets[count++].stable = false;
	}
	if (count)
		port->ops->send(port, packets, count);
}

static bool has_room(const struct reliable_channel *channel)
{
	const struct reliable_sender *sender = &channel->sender;

	return channel->phase == RELIABLE_OPEN && sender->backlog < sender->congestion_window &&
	       sender->next - sender->acked < sender->window && sender->injected < INJECTED_LIMIT;
}

void sender_notify_writable(struct reliable_channel *channel)
{
	if (channel->sender.blocked && has_room(channel)) {
		channel->sender.blocked = false;
		link_channel_writable(&channel->base);
	}
}

/* A slot with room for `length` more bytes: the last one if it has not left, or a new one. */
static struct send_slot *open_slot(struct reliable_channel *channel, size_t length)
{
	struct reliable_sender *sender = &channel->sender;
	struct send_slot *slot;

	if (sender->unsent) {
		slot = newest_slot(sender);
		if (!slot->transfer && slot->copied + length <= sender->mtu)
			return slot;
	}
	slot = pool_get(&reliable_link(channel)->slots);
	if (unlikely(!slot))
		return NULL;
	*slot = (struct send_slot){ .sequence = sender->next++ };
	list_append(&sender->slots, &slot->entry);
	sender->backlog += PACKET_OVERHEAD;
	if (!sender->unsent)
		sender->unsent = slot;
	return slot;
}

static bool add_words(struct reliable_channel *channel, uint64_t control, uint64_t tag,
		      uint64_t data)
{
	const uint64_t words[] = { htole64(control), htole64(tag), htole64(data) };
	struct send_slot *slot = open_slot(channel, sizeof(words));

	if (unlikely(!slot))
		return false;
	memcpy(slot->bytes + slot->copied, words, sizeof(words));
	slot->copied += sizeof(words);
	channel->sender.backlog += sizeof(words);
	return true;
}

static bool add_copy(struct reliable_channel *channel, const char *bytes, size_t length)
{
	while (length) {
		struct send_slot *slot = open_slot(channel, 1);
		size_t part;

		if (unlikely(!slot))
			return false;
		part = min_size(length, channel->sender.mtu - slot->copied);
		copy_bytes(slot->bytes + slot->copied, bytes, part);
		slot->copied += part;
		channel->sender.backlog += part;
		bytes += part;
		length -= part;
	}
	return true;
}

static bool add_borrowed(struct reliable_channel *channel, struct transfer *transfer, size_t length)
{
	for (size_t offset = 0; offset < length;) {
		struct send_slot *slot = open_slot(channel, 1);

		if (unlikely(!slot))
			return false;
		slot->transfer = transfer;
		slot->offset = offset;
		slot->borrowed = min_size(length - offset, channel->sender.mtu - slot->copied);
		channel->sender.backlog += slot->borrowed;
		offset += slot->borrowed;
		slot->ends_transfer = offset == length;
	}
	return true;
}

static int refuse_frame(struct reliable_channel *channel)
{
	channel->sender.blocked = true;
	/* The start of a long message may be waiting for a rest that cannot follow yet. */
	if (channel->phase == RELIABLE_OPEN && !reliable_link(channel)->in_turn)
		sender_transmit(channel);
	return -FI_EAGAIN;
}

/* Part of a frame is queued, so the stream cannot go on. */
static int out_of_memory(struct reliable_channel *channel)
{
	reliable_fail(channel, -FI_ENOMEM);
	return -FI_EAGAIN;
}

static bool may_hold(struct reliable_channel *channel, uint64_t control)
{
	struct reliable_link *link = reliable_link(channel);
	struct reliable_sender *sender = &channel->sender;
	struct worker *worker = link->link.worker;
	bool first = sender->burst != worker_burst(worker);

	if (link->in_turn || ((control & FRAME_MAY_WAIT) && (control & FRAME_CONTINUES)))
		return true;
	sender->burst = worker_burst(worker);
	if ((control & FRAME_MAY_WAIT) && !first)
		return true;
	if (unlikely(worker->more))
		task_schedule_after_batch(worker, &link->flush);
	return worker->more;
}

static void transmit_or_schedule(struct reliable_channel *channel, uint64_t control)
{
	if (!(control & FRAME_CONTINUES) || frame_length(control))
		channel->sender.payload_end = channel->sender.next;
	if (may_hold(channel, control) || !sender_transmit(channel))
		reliable_schedule(channel);
}

int sender_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
		const void *payload, size_t length)
{
	struct reliable_channel *channel = reliable_channel(base);

	if (unlikely(!has_room(channel)))
		return refuse_frame(channel);
	if (unlikely(!add_words(channel, control, tag, data) ||
		     !add_copy(channel, payload, length)))
		return out_of_memory(channel);
	/* An empty inject counts too. */
	if (control & FRAME_COMPLETED) {
		newest_slot(&channel->sender)->injected += max_size(length, 1);
		channel->sender.injected += max_size(length, 1);
	}
	transmit_or_schedule(channel, control);
	return 0;
}

int sender_post(struct channel *base, struct transfer *transfer)
{
	struct reliable_channel *channel = reliable_channel(base);
	size_t length = frame_length(transfer->control);
	bool added;

	if (unlikely(!has_room(channel)))
		return refuse_frame(channel);
	added = add_words(channel, transfer->control, transfer->tag, transfer->data);
	if (length > COPY_LIMIT) {
		added = added && add_borrowed(channel, transfer, length);
		if (reliable_link(channel)->port->reads_later)
			transfer->memory = TRANSFER_PINNED;
	} else {
		for (size_t i = 0; added && i < transfer->count; i++)
			added = add_copy(channel, buffer_host_address(&transfer->iov[i]),
					 transfer->iov[i].length);
	}
	if (unlikely(!added))
		return out_of_memory(channel);
	transmit_or_schedule(channel, transfer->control);
	return length > COPY_LIMIT ? LINK_PENDING : 0;
}

/*
 * If only the engine's acknowledgements are outstanding, a silent peer delays a close by ACK_LINGER
 * at most. Should they be lost, that peer sees an error but loses no data.
 */
bool sender_drained(struct reliable_channel *channel)
{
	struct reliable_sender *sender = &channel->sender;

	if (list_empty(&sender->slots) ||
	    (sender->payload_end == sender->acked && !sender->unsent &&
	     channel->probing.silence >= ACK_LINGER))
		return true;
	if (!sender->draining && channel->phase == RELIABLE_OPEN) {
		sender->draining = true;
		reliable_queue_control(channel, PACKET_PROBE);
	}
	return false;
}
