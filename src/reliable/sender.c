/*
 * The sending half of a session: cutting frames into packets, the window, and loss recovery.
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
#include "reliable/session.h"

/* A frame up to this size is copied, and a longer one is borrowed until it is acknowledged. */
#define COPY_LIMIT ((size_t)16 * 1024)
/* Nothing tells a program whether its injects have arrived, so little of them is under way. */
#define INJECTED_LIMIT ((size_t)256 * 1024)
/* What a packet costs the network beyond its payload. */
#define PACKET_OVERHEAD 96

#define FIRST_ALLOWANCE_PACKETS 32
#define LEAST_ALLOWANCE_PACKETS 4
#define REORDERING_LEAST 3
#define REORDERING_MOST 64
#define TRANSMISSIONS_IN_VAIN 16

#define FIRST_ROUND_TRIP (200 * MICROSECOND)
/* Covers the time for which a receiver holds an acknowledgement back. */
#define PROBE_MARGIN (400 * MICROSECOND)
#define PROBE_DELAY_MOST (500 * MILLISECOND)
#define BACKOFF_MOST 12
#define PROBES_UNANSWERED 4

/* See note_frame(). */
#define REPLIES_BEFORE_HOLDING 16
#define REPLIES_AFTER_MISS 128
/* See sender_drained(). */
#define ACK_LINGER SECOND

static uint32_t segment_length(const struct segment *segment)
{
	return segment->copied + segment->borrowed;
}

static uint32_t segment_cost(const struct segment *segment)
{
	return segment_length(segment) + PACKET_OVERHEAD;
}

static uint32_t packets_cost(const struct sender *sender, uint32_t packets)
{
	return packets * (sender->mtu + PACKET_OVERHEAD);
}

static struct segment *segment_after(struct sender *sender, struct list *entry)
{
	return entry->next == &sender->segments ? NULL : list_first(entry, struct segment, entry);
}

static struct segment *oldest_segment(struct sender *sender)
{
	return segment_after(sender, &sender->segments);
}

static struct segment *newest_segment(struct sender *sender)
{
	return container_of(sender->segments.previous, struct segment, entry);
}

/* The sequence number after the last that has left. */
static uint32_t sent_end(const struct sender *sender)
{
	return sender->unsent ? sender->unsent->sequence : sender->next;
}

void sender_init(struct sender *sender)
{
	*sender = (struct sender){ .acked = FIRST_NUMBER,
				   .next = FIRST_NUMBER,
				   .serial = FIRST_NUMBER,
				   .recovery = FIRST_NUMBER,
				   .probe_serial = FIRST_NUMBER,
				   .payload_end = FIRST_NUMBER,
				   .replies_wanted = REPLIES_BEFORE_HOLDING,
				   .threshold = UINT32_MAX,
				   .round_trip = FIRST_ROUND_TRIP,
				   .variation = FIRST_ROUND_TRIP / 2,
				   .reordering = REORDERING_LEAST,
				   .probe_at = NEVER };
	list_init(&sender->segments);
}

void sender_agree(struct sender *sender, uint32_t mtu, uint32_t window)
{
	sender->mtu = mtu;
	sender->window = window;
	sender->allowance = packets_cost(sender, FIRST_ALLOWANCE_PACKETS);
	sender->backoff = 0;
	sender->probe_at = NEVER;
}

void sender_destroy(struct session *session)
{
	list_for_each_safe(&session->sender.segments, struct segment, segment, entry)
		pool_put(&session_link(session)->segments, segment);
}

/* Timing */

static uint64_t probe_delay(const struct sender *sender)
{
	uint64_t delay = sender->round_trip + 4 * (uint64_t)sender->variation + PROBE_MARGIN;

	delay <<= sender->backoff;
	return delay < PROBE_DELAY_MOST ? delay : PROBE_DELAY_MOST;
}

static void probe_after(struct session *session, uint64_t delay, uint64_t now)
{
	session->sender.probe_at = now + delay;
	session_wake_at(session, now + delay, now);
}

void sender_back_off(struct session *session, uint64_t now)
{
	struct sender *sender = &session->sender;

	if (sender->backoff < BACKOFF_MOST)
		sender->backoff++;
	probe_after(session, probe_delay(sender), now);
}

/*
 * A long sample is more often a process that did not poll than a slow network, so one sample can
 * move the estimate only so far. A network that is really slow gets there in a few steps.
 */
static void measure(struct sender *sender, uint64_t sample)
{
	uint64_t most = 4 * (uint64_t)sender->round_trip + PROBE_MARGIN;
	int64_t error;

	most = most < PROBE_DELAY_MOST ? most : PROBE_DELAY_MOST;
	error = (int64_t)(sample < most ? sample : most) - sender->round_trip;
	sender->round_trip += error / 8;
	sender->variation += ((error < 0 ? -error : error) - sender->variation) / 4;
}

/* Transmission */

static void describe_segment(struct session *session, const struct segment *segment,
			     uint32_t serial, bool urgent, struct outgoing_packet *packet)
{
	struct packet_header header =
		session_header(session, PACKET_DATA | (urgent ? PACKET_URGENT : 0));
	const struct transfer *transfer = segment->transfer;

	header.serial = serial;
	header.sequence = segment->sequence;
	packet_write(packet->header, header);
	packet->address = session->address;
	packet->local = session_local(session);
	packet->iov[0] = (struct iovec){ (void *)segment->bytes, segment->copied };
	packet->count = segment->copied != 0;
	if (transfer)
		packet->count += iov_slice(packet->iov + packet->count, transfer->iov,
					   transfer->count, segment->offset, segment->borrowed);
	packet->length = segment_length(segment);
	packet->stable = true;
}

/* Chooses the next burst: what was lost, then what is new. Changes nothing. */
static size_t choose_burst(struct sender *sender, struct segment *burst[PACKET_BURST])
{
	uint32_t flight = sender->flight;
	struct segment *segment;
	size_t count = 0;

	for (segment = oldest_segment(sender); count < sender->lost;
	     segment = segment_after(sender, &segment->entry)) {
		if (segment->state != SEGMENT_LOST)
			continue;
		/* The oldest holds up everything else, so it never waits. */
		if (count == PACKET_BURST ||
		    (flight >= sender->allowance && segment->sequence != sender->acked))
			return count;
		burst[count++] = segment;
		flight += segment_cost(segment);
	}
	/* A copied frame was admitted whole, and its sender may not call again. */
	for (segment = sender->unsent; segment && count < PACKET_BURST &&
				       segment->sequence - sender->acked < sender->window &&
				       (flight < sender->allowance || !segment->transfer);
	     segment = segment_after(sender, &segment->entry)) {
		burst[count++] = segment;
		flight += segment_cost(segment);
	}
	return count;
}

static void mark_flying(struct sender *sender, struct segment *segment, uint64_t now)
{
	if (segment->state == SEGMENT_LOST)
		sender->lost--;
	else
		sender->unsent = segment_after(sender, &segment->entry);
	segment->state = SEGMENT_FLYING;
	segment->serial = ++sender->serial;
	segment->sent_at = now;
	segment->transmissions += segment->transmissions < UINT16_MAX;
	sender->flight += segment_cost(segment);
}

/* A late acknowledgement would hold up a completion or the window. */
static bool is_urgent(const struct sender *sender, const struct segment *segment)
{
	return segment->ends_transfer || segment->state == SEGMENT_LOST ||
	       sender->backlog > sender->allowance / 2 || sender->injected > INJECTED_LIMIT / 2 ||
	       segment->sequence - sender->acked >= sender->window / 2;
}

bool sender_transmit(struct session *session)
{
	struct packet_port *port = session_link(session)->port;
	struct sender *sender = &session->sender;
	struct outgoing_packet packets[PACKET_BURST];
	struct segment *burst[PACKET_BURST];

	while (sender->unsent || sender->lost) {
		size_t count = choose_burst(sender, burst);
		size_t taken;
		uint64_t now;

		if (!count)
			break;
		for (size_t i = 0; i < count; i++)
			describe_segment(session, burst[i], sender->serial + 1 + (uint32_t)i,
					 is_urgent(sender, burst[i]), &packets[i]);
		taken = port->ops->send(port, packets, count);
		if (!taken)
			return false;
		now = session_now(session);
		for (size_t i = 0; i < taken; i++)
			mark_flying(sender, burst[i], now);
		if (sender->held_until && now >= sender->held_until)
			sender->replies_wanted = REPLIES_AFTER_MISS;
		sender->held_until = 0;
		receiver_ack_carried(session);
		probe_after(session, probe_delay(sender), now);
		if (taken < count)
			return false;
	}
	return true;
}

/* Its serial leaves a gap, so that the answer settles the fate of every packet before it. */
bool sender_probe(struct session *session)
{
	struct packet_header header = session_header(session, PACKET_PROBE);
	struct sender *sender = &session->sender;

	header.serial = sender->serial + REORDERING_MOST;
	if (!session_send(session, header, NULL, 0))
		return false;
	sender->serial = header.serial;
	sender->probe_serial = header.serial;
	return true;
}

/* A closing session cannot wait to learn what was lost, such as the engine's goodbye. */
void sender_repeat_last_words(struct session *session)
{
	struct packet_port *port = session_link(session)->port;
	struct outgoing_packet packets[LEAST_ALLOWANCE_PACKETS];
	size_t count = 0;

	list_for_each(&session->sender.segments, struct segment, segment, entry) {
		if (count == ARRAY_SIZE(packets) || segment->transfer)
			break;
		describe_segment(session, segment, ++session->sender.serial, false,
				 &packets[count]);
		packets[count++].stable = false;
	}
	if (count)
		port->ops->send(port, packets, count);
}

/* Taking frames */

static bool has_room(const struct session *session)
{
	const struct sender *sender = &session->sender;

	return session->phase == SESSION_OPEN && sender->backlog < sender->allowance &&
	       sender->next - sender->acked < sender->window && sender->injected < INJECTED_LIMIT;
}

void sender_offer_room(struct session *session)
{
	if (session->sender.blocked && has_room(session)) {
		session->sender.blocked = false;
		link_channel_writable(&session->channel);
	}
}

/* A segment with room for `length` more bytes: the last one if it has not left, or a new one. */
static struct segment *open_segment(struct session *session, size_t length)
{
	struct sender *sender = &session->sender;
	struct segment *segment;

	if (sender->unsent) {
		segment = newest_segment(sender);
		if (!segment->transfer && segment->copied + length <= sender->mtu)
			return segment;
	}
	segment = pool_get(&session_link(session)->segments);
	if (unlikely(!segment))
		return NULL;
	*segment = (struct segment){ .sequence = sender->next++ };
	list_append(&sender->segments, &segment->entry);
	sender->backlog += PACKET_OVERHEAD;
	if (!sender->unsent)
		sender->unsent = segment;
	return segment;
}

static bool add_words(struct session *session, uint64_t control, uint64_t tag, uint64_t data)
{
	const uint64_t words[] = { htole64(control), htole64(tag), htole64(data) };
	struct segment *segment = open_segment(session, sizeof(words));

	if (unlikely(!segment))
		return false;
	memcpy(segment->bytes + segment->copied, words, sizeof(words));
	segment->copied += sizeof(words);
	session->sender.backlog += sizeof(words);
	return true;
}

static bool add_copy(struct session *session, const char *bytes, size_t length)
{
	while (length) {
		struct segment *segment = open_segment(session, 1);
		size_t part;

		if (unlikely(!segment))
			return false;
		part = min_size(length, session->sender.mtu - segment->copied);
		copy_bytes(segment->bytes + segment->copied, bytes, part);
		segment->copied += part;
		session->sender.backlog += part;
		bytes += part;
		length -= part;
	}
	return true;
}

static bool add_borrowed(struct session *session, struct transfer *transfer, size_t length)
{
	for (size_t offset = 0; offset < length;) {
		struct segment *segment = open_segment(session, 1);

		if (unlikely(!segment))
			return false;
		segment->transfer = transfer;
		segment->offset = offset;
		segment->borrowed =
			min_size(length - offset, session->sender.mtu - segment->copied);
		session->sender.backlog += segment->borrowed;
		offset += segment->borrowed;
		segment->ends_transfer = offset == length;
	}
	return true;
}

static int refuse_frame(struct session *session)
{
	session->sender.blocked = true;
	return -FI_EAGAIN;
}

/* Part of a frame is queued, so the stream cannot go on. */
static int out_of_memory(struct session *session)
{
	session_fail(session, -FI_ENOMEM);
	return -FI_EAGAIN;
}

/*
 * The engine acknowledges every message that has a completion. In a ping-pong that would double
 * the packets, so its acknowledgement waits for the reply, for as long as our own ACK would. A
 * wait in vain delays the peer's completion, so it takes a run of prompt replies to earn one.
 *
 * Returns true if the frame that was just added may wait.
 */
static bool note_frame(struct session *session, uint64_t control)
{
	struct sender *sender = &session->sender;
	bool is_ack = (control & FRAME_CONTINUES) && !frame_length(control);
	bool follows_ack = sender->awaits_reply;

	sender->awaits_reply = is_ack;
	if (!is_ack) {
		sender->payload_end = sender->next;
		sender->replies_wanted -= follows_ack && sender->replies_wanted;
		return false;
	}
	if (follows_ack && sender->replies_wanted < REPLIES_BEFORE_HOLDING)
		sender->replies_wanted = REPLIES_BEFORE_HOLDING;
	/* With a frame of ours under way, the peer might be waiting just as we are. */
	return !sender->replies_wanted && session->receiver.ack_at != NEVER &&
	       sender->backlog == PACKET_OVERHEAD + FRAME_WORDS_SIZE &&
	       session_link(session)->has_thread;
}

static void dispatch(struct session *session, uint64_t control)
{
	if (note_frame(session, control))
		session->sender.held_until = session->receiver.ack_at;
	else if ((control & FRAME_MAY_WAIT) || session_link(session)->in_turn ||
		 !sender_transmit(session))
		session_schedule(session);
}

int sender_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		const void *payload, size_t length)
{
	struct session *session = session_of(channel);

	if (unlikely(!has_room(session)))
		return refuse_frame(session);
	if (unlikely(!add_words(session, control, tag, data) ||
		     !add_copy(session, payload, length)))
		return out_of_memory(session);
	/* An empty inject counts too. */
	if (frame_may_be_inject(control)) {
		newest_segment(&session->sender)->injected += max_size(length, 1);
		session->sender.injected += max_size(length, 1);
	}
	dispatch(session, control);
	return 0;
}

int sender_post(struct channel *channel, struct transfer *transfer)
{
	struct session *session = session_of(channel);
	size_t length = frame_length(transfer->control);
	bool added;

	if (unlikely(!has_room(session)))
		return refuse_frame(session);
	added = add_words(session, transfer->control, transfer->tag, transfer->data);
	if (length > COPY_LIMIT) {
		added = added && add_borrowed(session, transfer, length);
	} else {
		for (size_t i = 0; added && i < transfer->count; i++)
			added = add_copy(session, transfer->iov[i].iov_base,
					 transfer->iov[i].iov_len);
	}
	if (unlikely(!added))
		return out_of_memory(session);
	dispatch(session, transfer->control);
	return length > COPY_LIMIT ? LINK_PENDING : 0;
}

/*
 * The engine's own acknowledgements do not hold a close up for long. They have been sent, and if
 * they are lost a silent peer sees an error, but loses no data.
 */
bool sender_drained(struct session *session)
{
	struct sender *sender = &session->sender;

	if (list_empty(&sender->segments) ||
	    (sender->payload_end == sender->acked && !sender->unsent &&
	     session->vigil.silence >= ACK_LINGER))
		return true;
	if ((!sender->draining || sender->held_until) && session->phase == SESSION_OPEN) {
		sender->draining = true;
		session_owe(session, PACKET_PROBE);
	}
	return false;
}

/* Acknowledgements */

/* What one packet from the peer has told us. */
struct news {
	uint32_t arrived; /* bytes */
	uint64_t sent_at; /* of the newest arrival that left only once, or NEVER */
};

static void mark_arrived(struct sender *sender, struct segment *segment, struct news *news)
{
	if (segment->state == SEGMENT_ARRIVED)
		return;
	if (segment->state == SEGMENT_LOST)
		sender->lost--;
	else
		sender->flight -= segment_cost(segment);
	segment->state = SEGMENT_ARRIVED;
	sender->backlog -= segment_cost(segment);
	news->arrived += segment_cost(segment);
	news->sent_at = segment->transmissions == 1 ? segment->sent_at : NEVER;
}

static void mark_lost(struct sender *sender, struct segment *segment)
{
	uint32_t least = packets_cost(sender, LEAST_ALLOWANCE_PACKETS);

	segment->state = SEGMENT_LOST;
	sender->flight -= segment_cost(segment);
	sender->lost++;
	if (number_before(segment->serial, sender->recovery))
		return;
	sender->recovery = sender->serial + 1;
	sender->allowance = max_size((size_t)sender->allowance / 10 * 7, least);
	sender->threshold = sender->allowance;
}

static void grow(struct sender *sender, uint32_t arrived)
{
	uint64_t step = arrived;

	if (sender->allowance >= sender->threshold)
		step = step * packets_cost(sender, 1) / sender->allowance + 1;
	sender->allowance = min_size(sender->allowance + step, packets_cost(sender, WINDOW_MAX));
}

static void retire(struct session *session, uint32_t ack, struct news *news)
{
	struct sender *sender = &session->sender;

	while (sender->acked != ack) {
		struct segment *segment = list_first(&sender->segments, struct segment, entry);
		struct transfer *done = segment->ends_transfer ? segment->transfer : NULL;

		mark_arrived(sender, segment, news);
		sender->injected -= segment->injected;
		list_remove(&segment->entry);
		pool_put(&session_link(session)->segments, segment);
		sender->payload_end += sender->payload_end == sender->acked;
		sender->acked++;
		session->vigil.standstill = 0;
		if (done)
			link_transfer_done(&session->channel, done);
	}
}

/* Returns true if a packet has been overtaken, but not by enough to be called lost. */
static bool survey(struct sender *sender, uint32_t newest, const uint8_t *bitmap, size_t size,
		   struct news *news)
{
	bool doubt = false;

	list_for_each(&sender->segments, struct segment, segment, entry) {
		uint32_t bit = segment->sequence - sender->acked - 1;

		if (segment->state == SEGMENT_UNSENT ||
		    (segment->transmissions == 1 && number_before(newest, segment->serial)))
			break;
		if (bit / 8 < size && (bitmap[bit / 8] >> (bit % 8) & 1)) {
			mark_arrived(sender, segment, news);
		} else if (segment->state == SEGMENT_FLYING &&
			   !number_before(newest, segment->serial)) {
			if (newest - segment->serial >= sender->reordering)
				mark_lost(sender, segment);
			else
				doubt = true;
		}
	}
	return doubt;
}

static bool take_ack(struct sender *sender, const struct packet_header *header,
		     const struct incoming_packet *packet, struct news *news)
{
	bool answers_probe = header->serial == sender->probe_serial;
	uint32_t lost = sender->lost;
	bool doubt;

	if (header->kind & PACKET_SAW_DUPLICATE)
		sender->reordering = min_size((size_t)sender->reordering * 2, REORDERING_MOST);
	doubt = survey(sender, header->serial, packet->payload, packet->length, news);
	/* It took a probe to find this loss, so the allowance for reordering has a price. */
	if (answers_probe && sender->lost > lost && sender->reordering > REORDERING_LEAST)
		sender->reordering--;
	/* One packet that never passes must not keep the network busy. */
	if (answers_probe && !sender_in_vain(sender))
		sender->backoff = 0;
	return doubt;
}

bool sender_acknowledge(struct session *session, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now)
{
	struct sender *sender = &session->sender;
	bool is_ack = packet_type(header) == PACKET_ACK;
	bool window_used = sender->backlog >= sender->allowance / 2;
	struct news news = { 0, NEVER };
	bool doubt = false;

	if (number_before(header->ack, sender->acked))
		return true;
	if (header->ack - sender->acked > sent_end(sender) - sender->acked ||
	    (is_ack && number_before(sender->serial, header->serial)))
		return false;
	/* Serials are compared across half their range at most. */
	if (sender->acked == sent_end(sender) || sender->serial - sender->recovery > (1U << 30))
		sender->recovery = sender->serial + 1;
	retire(session, header->ack, &news);
	if (is_ack)
		doubt = take_ack(sender, header, packet, &news);
	if (news.sent_at <= now)
		measure(sender, now - news.sent_at);
	if (news.arrived) {
		sender->backoff = 0;
		if (window_used && !sender->lost)
			grow(sender, news.arrived);
	}
	if (sender->acked == sent_end(sender)) {
		sender->probe_at = NEVER;
		sender->draining = false;
	} else if (news.arrived) {
		probe_after(session, doubt ? 2 * (uint64_t)sender->round_trip : probe_delay(sender),
			    now);
	}
	if (sender->unsent || sender->lost || sender->blocked)
		session_schedule(session);
	return true;
}

bool sender_in_vain(const struct sender *sender)
{
	return !list_empty(&sender->segments) &&
	       list_first(&sender->segments, struct segment, entry)->transmissions >=
		       TRANSMISSIONS_IN_VAIN;
}

bool sender_unanswered(const struct sender *sender)
{
	return sender->acked != sent_end(sender) && sender->backoff >= PROBES_UNANSWERED;
}
