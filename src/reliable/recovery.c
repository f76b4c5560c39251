/*
 * What a sender makes of acknowledgements: loss detection, probes and congestion control.
 *
 * Nothing is sent again on a timeout alone, because under manual progress silence usually means a
 * busy peer. A timeout sends a probe. Every transmission has a serial number and every ACK names
 * the newest one seen, so a packet is lost exactly when later serials have arrived and it has not.
 *
 * The congestion window doubles with each round trip until the first loss, then grows by a packet
 * or by 1%, whichever is more, and shrinks to 70% once for each round trip with losses.
 */
#include "reliable/channel.h"

#define INITIAL_WINDOW_PACKETS 32
#define REORDERING_MIN 3
#define REORDERING_MAX 64
#define BLACK_HOLE_TRANSMISSIONS 16

#define FIRST_ROUND_TRIP (200 * MICROSECOND)
/* Covers the time for which a receiver holds an acknowledgement back. */
#define PROBE_MARGIN (400 * MICROSECOND)
#define PROBE_DELAY_MAX (500 * MILLISECOND)
#define BACKOFF_MAX 12
#define PROBES_UNANSWERED 4

static uint32_t packets_cost(const struct reliable_sender *sender, uint32_t packets)
{
	return packets * (sender->mtu + PACKET_OVERHEAD);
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

void sender_restart_probe_timer(struct reliable_channel *channel, uint64_t now)
{
	probe_after(channel, probe_delay(&channel->sender), now);
}

void sender_back_off(struct reliable_channel *channel, uint64_t now)
{
	struct reliable_sender *sender = &channel->sender;

	if (sender->backoff < BACKOFF_MAX)
		sender->backoff++;
	sender_restart_probe_timer(channel, now);
}

/* A probe's serial skips ahead, so that its ACK marks every earlier packet as arrived or lost. */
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
		step = max_size(step * packets_cost(sender, 1) / sender->congestion_window + 1,
				step / 100);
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
	/* Only a probe found this loss, so tolerate less reordering. */
	if (answers_probe && sender->lost > lost && sender->reordering > REORDERING_MIN)
		sender->reordering--;
	/* Keep backing off from a black hole, so that it does not keep the network busy. */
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
	/* Keep `recovery` recent: serials compare correctly only within half their range. */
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
