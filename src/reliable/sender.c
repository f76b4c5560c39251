/*
 * The sending half of a channel: cutting frames into packets, the window, and loss recovery.
 *
 * Nothing is sent again on a timeout alone, because under manual progress silence usually means a
 * busy peer. A timeout sends a probe. Every transmission has a serial number and every ACK names
 * the newest one seen, so a packet is lost exactly when later serials have arrived and it has not.
 *
 * The congestion window doubles with each round trip until the first loss, then grows by a packet,
 * and shrinks to 70% once for each round trip with losses.
 */
#include <rdma/fi_errno.h>

#include "protocol/session/wire.h"
#include "reliable/channel.h"

/* A frame up to this size is copied, and a longer one is borrowed until it is acknowledged. */
#define COPY_LIMIT ((size_t)16 * 1024)
/* Nothing tells a program whether its injects have arrived, so little of them is under way. */
#define INJECTED_LIMIT ((size_t)256 * 1024)
/* What a packet costs the network beyond its payload. */
#define PACKET_OVERHEAD 96

#define INITIAL_WINDOW_PACKETS 32
#define MINIMUM_WINDOW_PACKETS 4
#define REORDERING_MIN 3
#define REORDERING_MAX 64
#define BLACK_HOLE_TRANSMISSIONS 16

#define FIRST_ROUND_TRIP (200 * MICROSECOND)
/* Covers the time for which a receiver holds an acknowledgement back. */
#define PROBE_MARGIN (400 * MICROSECOND)
#define PROBE_DELAY_MAX (500 * MILLISECOND)
#define BACKOFF_MAX 12
#define PROBES_UNANSWERED 4

/* See sender_drained(). */
#define ACK_LINGER SECOND

static uint32_t slot_length(const struct send_slot *slot)
{
	return slot->copied + slot->borrowed;
}

static uint32_t slot_cost(const struct send_slot *slot)
{
	return slot_length(slot) + PACKET_OVERHEAD;
}

static uint32_t packets_cost(const struct reliable_sender *sender, uint32_t packets)
{
	return packets * (sender->mtu + PACKET_OVERHEAD);
}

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

/* The sequence number after the last that has left. */
static uint32_t sent_end(const struct reliable_sender *sender)
{
	return sender->unsent ? sender->unsent->sequence : sender->next;
}

void sender_init(struct reliable_sender *sender)
{
	*sender = (struct reliable_sender){ .acked = FIRST_NUMBER,
					    .next = FIRST_NUMBER,
					    .serial = FIRST_NUMBER,
					    .recovery = FIRST_NUMBER,
					    .probe_serial = FIRST_NUMBER,
					    .payload_end = FIRST_NUMBER,
					    .slow_start_threshold = UINT32_MAX,
					    .round_trip = FIRST_ROUND_TRIP,
					    .variation = FIRST_ROUND_TRIP / 2,
					    .reordering = REORDERING_MIN,
					    .probe_at = NEVER };
	list_init(&sender->slots);
}

void sender_set_limits(struct reliable_sender *sender, uint32_t mtu, uint32_t window)
{
	sender->mtu = mtu;
	sender->window = window;
	sender->congestion_window = packets_cost(sender, INITIAL_WINDOW_PACKETS);
	sender->backoff = 0;
	sender->probe_at = NEVER;
}

void sender_destroy(struct reliable_channel *channel)
{
	list_for_each_safe(&channel->sender.slots, struct send_slot, slot, entry)
		pool_put(&reliable_link(channel)->slots, slot);
}

/* Timing */

static uint64_t probe_delay(const struct reliable_sender *sender)
{
	uint64_t delay = sender->round_trip + 4 * (uint64_t)sender->variation + PROBE_MARGIN;

	delay <<= sender->backoff;
	return delay < PROBE_DELAY_MAX ? delay : PROBE_DELAY_MAX;
}

static void probe_after(struct reliable_channel *channel, uint64_t delay, uint64_t now)
{
	channel->sender.probe_at = now + delay;
	reliable_wake_at(channel, now + delay, now);
}

void sender_back_off(struct reliable_channel *channel, uint64_t now)
{
	struct reliable_sender *sender = &channel->sender;

	if (sender->backoff < BACKOFF_MAX)
		sender->backoff++;
	probe_after(channel, probe_delay(sender), now);
}

/*
 * A long sample is more often a process that did not poll than a slow network, so one sample can
 * move the estimate only so far. A network that is really slow gets there in a few steps.
 */
static void sample_round_trip(struct reliable_sender *sender, uint64_t sample)
{
	uint64_t most = 4 * (uint64_t)sender->round_trip + PROBE_MARGIN;
	int64_t error;

	most = most < PROBE_DELAY_MAX ? most : PROBE_DELAY_MAX;
	error = (int64_t)(sample < most ? sample : most) - sender->round_trip;
	sender->round_trip += error / 8;
	sender->variation += ((error < 0 ? -error : error) - sender->variation) / 4;
}

/* Transmission */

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
		packet->count += iov_slice(packet->iov + packet->count, transfer->iov,
					   transfer->count, slot->offset, slot->borrowed);
	packet->length = slot_length(slot);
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
		/* The oldest holds up everything else, so it never waits. */
		if (count == PACKET_BURST ||
		    (in_flight >= sender->congestion_window && slot->sequence != sender->acked))
			return count;
		burst[count++] = slot;
		in_flight += slot_cost(slot);
	}
	/* A copied frame was admitted whole, and its sender may not call again. */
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
		probe_after(channel, probe_delay(sender), now);
		if (taken < count)
			return false;
	}
	return true;
}

/* Its serial leaves a gap, so that the answer settles the fate of every packet before it. */
bool sender_probe(struct reliable_channel *channel)
{
	struct packet_header header = reliable_header(channel, PACKET_PROBE);
	struct reliable_sender *sender = &channel->sender;

	header.serial = sender->serial + REORDERING_MAX;
	if (!reliable_send(channel, header, NULL, 0))
		return false;
	sender->serial = header.serial;
	sender->probe_serial = header.serial;
	return true;
}

/* A closing channel cannot wait to learn what was lost, such as the engine's goodbye. */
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

/* Taking frames */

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
	return -FI_EAGAIN;
}

/* Part of a frame is queued, so the stream cannot go on. */
static int out_of_memory(struct reliable_channel *channel)
{
	reliable_fail(channel, -FI_ENOMEM);
	return -FI_EAGAIN;
}

static void transmit_or_schedule(struct reliable_channel *channel, uint64_t control)
{
	if (!(control & FRAME_CONTINUES) || frame_length(control))
		channel->sender.payload_end = channel->sender.next;
	if ((control & FRAME_MAY_WAIT) || reliable_link(channel)->in_turn ||
	    !sender_transmit(channel))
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
	if (frame_may_be_inject(control)) {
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
	} else {
		for (size_t i = 0; added && i < transfer->count; i++)
			added = add_copy(channel, transfer->iov[i].iov_base,
					 transfer->iov[i].iov_len);
	}
	if (unlikely(!added))
		return out_of_memory(channel);
	transmit_or_schedule(channel, transfer->control);
	return length > COPY_LIMIT ? LINK_PENDING : 0;
}

/*
 * The engine's own acknowledgements do not hold a close up for long. They have been sent, and if
 * they are lost a silent peer sees an error, but loses no data.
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

/* Acknowledgements */

/* What one packet from the peer has told us. */
struct ack_summary {
	uint32_t arrived; /* bytes */
	uint64_t sent_at; /* of the newest arrival that left only once, or NEVER */
};

static void mark_arrived(struct reliable_sender *sender, struct send_slot *slot,
			 struct ack_summary *summary)
{
	if (slot->state == SLOT_ARRIVED)
		return;
	if (slot->state == SLOT_LOST)
		sender->lost--;
	else
		sender->in_flight -= slot_cost(slot);
	slot->state = SLOT_ARRIVED;
	sender->backlog -= slot_cost(slot);
	summary->arrived += slot_cost(slot);
	summary->sent_at = slot->transmissions == 1 ? slot->sent_at : NEVER;
}

static void mark_lost(struct reliable_sender *sender, struct send_slot *slot)
{
	uint32_t least = packets_cost(sender, MINIMUM_WINDOW_PACKETS);

	slot->state = SLOT_LOST;
	sender->in_flight -= slot_cost(slot);
	sender->lost++;
	if (number_before(slot->serial, sender->recovery))
		return;
	sender->recovery = sender->serial + 1;
	sender->congestion_window = max_size((size_t)sender->congestion_window / 10 * 7, least);
	sender->slow_start_threshold = sender->congestion_window;
}

static void grow_window(struct reliable_sender *sender, uint32_t arrived)
{
	uint64_t step = arrived;

	if (sender->congestion_window >= sender->slow_start_threshold)
		step = step * packets_cost(sender, 1) / sender->congestion_window + 1;
	sender->congestion_window =
		min_size(sender->congestion_window + step, packets_cost(sender, WINDOW_MAX));
}

static void retire_acked(struct reliable_channel *channel, uint32_t ack,
			 struct ack_summary *summary)
{
	struct reliable_sender *sender = &channel->sender;

	while (sender->acked != ack) {
		struct send_slot *slot = list_first(&sender->slots, struct send_slot, entry);
		struct transfer *done = slot->ends_transfer ? slot->transfer : NULL;

		mark_arrived(sender, slot, summary);
		sender->injected -= slot->injected;
		list_remove(&slot->entry);
		pool_put(&reliable_link(channel)->slots, slot);
		sender->payload_end += sender->payload_end == sender->acked;
		sender->acked++;
		channel->probing.stalled_time = 0;
		if (done)
			link_transfer_done(&channel->base, done);
	}
}

/* Returns true if a packet has been overtaken, but not by enough to be called lost. */
static bool apply_sack(struct reliable_sender *sender, uint32_t newest, const uint8_t *bitmap,
		       size_t size, struct ack_summary *summary)
{
	bool overtaken = false;

	list_for_each(&sender->slots, struct send_slot, slot, entry) {
		uint32_t bit = slot->sequence - sender->acked - 1;

		if (slot->state == SLOT_UNSENT ||
		    (slot->transmissions == 1 && number_before(newest, slot->serial)))
			break;
		if (bit / 8 < size && (bitmap[bit / 8] >> (bit % 8) & 1)) {
			mark_arrived(sender, slot, summary);
		} else if (slot->state == SLOT_IN_FLIGHT && !number_before(newest, slot->serial)) {
			if (newest - slot->serial >= sender->reordering)
				mark_lost(sender, slot);
			else
				overtaken = true;
		}
	}
	return overtaken;
}

static bool take_ack(struct reliable_sender *sender, const struct packet_header *header,
		     const struct incoming_packet *packet, struct ack_summary *summary)
{
	bool answers_probe = header->serial == sender->probe_serial;
	uint32_t lost = sender->lost;
	bool overtaken;

	if (header->kind & PACKET_SAW_DUPLICATE)
		sender->reordering = min_size((size_t)sender->reordering * 2, REORDERING_MAX);
	overtaken = apply_sack(sender, header->serial, packet->payload, packet->length, summary);
	/* It took a probe to find this loss, so the allowance for reordering has a price. */
	if (answers_probe && sender->lost > lost && sender->reordering > REORDERING_MIN)
		sender->reordering--;
	/* One packet that never passes must not keep the network busy. */
	if (answers_probe && !sender_black_holed(sender))
		sender->backoff = 0;
	return overtaken;
}

bool sender_acknowledge(struct reliable_channel *channel, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now)
{
	struct reliable_sender *sender = &channel->sender;
	bool is_ack = packet_type(header) == PACKET_ACK;
	bool window_used = sender->backlog >= sender->congestion_window / 2;
	struct ack_summary summary = { 0, NEVER };
	bool overtaken = false;

	if (number_before(header->ack, sender->acked))
		return true;
	if (header->ack - sender->acked > sent_end(sender) - sender->acked ||
	    (is_ack && number_before(sender->serial, header->serial)))
		return false;
	/* Serials are compared across half their range at most. */
	if (sender->acked == sent_end(sender) || sender->serial - sender->recovery > (1U << 30))
		sender->recovery = sender->serial + 1;
	retire_acked(channel, header->ack, &summary);
	if (is_ack)
		overtaken = take_ack(sender, header, packet, &summary);
	if (summary.sent_at <= now)
		sample_round_trip(sender, now - summary.sent_at);
	if (summary.arrived) {
		sender->backoff = 0;
		if (window_used && !sender->lost)
			grow_window(sender, summary.arrived);
	}
	if (sender->acked == sent_end(sender)) {
		sender->probe_at = NEVER;
		sender->draining = false;
	} else if (summary.arrived) {
		probe_after(channel,
			    overtaken ? 2 * (uint64_t)sender->round_trip : probe_delay(sender),
			    now);
	}
	if (sender->unsent || sender->lost || sender->blocked)
		reliable_schedule(channel);
	return true;
}

bool sender_black_holed(const struct reliable_sender *sender)
{
	return !list_empty(&sender->slots) &&
	       list_first(&sender->slots, struct send_slot, entry)->transmissions >=
		       BLACK_HOLE_TRANSMISSIONS;
}

bool sender_unanswered(const struct reliable_sender *sender)
{
	return sender->acked != sent_end(sender) && sender->backoff >= PROBES_UNANSWERED;
}
