/*
 * The receiving half of a session: putting packets in order, reading frames out of them, and
 * acknowledging. A packet that comes in its turn is read where it lies; only early ones are copied.
 *
 * Acknowledgements leave at the end of the pass, since the application may never poll again. Only
 * in brisk traffic do they wait a little, for a reply to carry them or for more to cover.
 */
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "reliable/session.h"

/* For all of a link's early packets. Beyond it they are dropped, and so sent again. */
#define EARLY_SIZE_LIMIT ((size_t)32 << 20)

/* Traffic is brisk after this many packets in one round of the watchdog. */
#define BRISK_PACKETS 64
#define ACK_DELAY (200 * MICROSECOND)
#define PACKETS_PER_ACK 16

struct early_packet {
	struct list entry;
	uint32_t sequence;
	uint32_t length;
	uint8_t bytes[];
};

void receiver_init(struct receiver *receiver)
{
	*receiver =
		(struct receiver){ .next = FIRST_NUMBER, .serial = FIRST_NUMBER, .ack_at = NEVER };
	list_init(&receiver->early);
}

static void free_early(struct session *session, struct early_packet *early)
{
	session_link(session)->early_size -= sizeof(*early) + early->length;
	free(early);
}

void receiver_destroy(struct session *session)
{
	list_for_each_safe(&session->receiver.early, struct early_packet, early, entry)
		free_early(session, early);
}

/* Starts the frame at `bytes`. Returns how much it has used. */
static size_t read_frame(struct session *session, const uint8_t *bytes, size_t length)
{
	uint64_t words[3];
	uint64_t control;

	if (unlikely(length < sizeof(words))) {
		log_warn(session_link(session)->provider, FI_LOG_EP_DATA,
			 "a peer's packet ends inside a frame's header; closing the channel\n");
		session_fail(session, -FI_EIO);
		return length;
	}
	memcpy(words, bytes, sizeof(words));
	control = le64toh(words[0]);
	if (likely(frame_length(control) <= length - sizeof(words))) {
		link_receive(&session->channel, control, le64toh(words[1]), le64toh(words[2]),
			     bytes + sizeof(words));
		return sizeof(words) + frame_length(control);
	}
	session->receiver.sink = link_receive_begin(&session->channel, control, le64toh(words[1]),
						    le64toh(words[2]));
	return sizeof(words);
}

static size_t continue_frame(struct session *session, const uint8_t *bytes, size_t length)
{
	struct sink *sink = session->receiver.sink;
	size_t part = min_size(length, sink->left);

	sink_copy(sink, bytes, part);
	if (!sink->left) {
		session->receiver.sink = NULL;
		link_receive_end(&session->channel);
	}
	return part;
}

static void read_packet(struct session *session, const uint8_t *bytes, size_t length)
{
	session->receiver.next++;
	for (size_t done = 0; done < length && session->phase == SESSION_OPEN;) {
		if (session->receiver.sink)
			done += continue_frame(session, bytes + done, length - done);
		else
			done += read_frame(session, bytes + done, length - done);
	}
}

static void read_early_packets(struct session *session)
{
	list_for_each_safe(&session->receiver.early, struct early_packet, early, entry) {
		if (early->sequence != session->receiver.next)
			break;
		list_remove(&early->entry);
		read_packet(session, early->bytes, early->length);
		free_early(session, early);
	}
}

static void keep_early(struct session *session, uint32_t sequence,
		       const struct incoming_packet *packet)
{
	struct reliable_link *link = session_link(session);
	struct receiver *receiver = &session->receiver;
	size_t size = sizeof(struct early_packet) + packet->length;
	struct list *position = &receiver->early;
	struct early_packet *early;

	for (; position->previous != &receiver->early; position = position->previous) {
		early = container_of(position->previous, struct early_packet, entry);
		if (early->sequence == sequence) {
			receiver->saw_duplicate = true;
			return;
		}
		if (number_before(early->sequence, sequence))
			break;
	}
	early = link->early_size + size <= EARLY_SIZE_LIMIT ? malloc(size) : NULL;
	if (!early)
		return;
	early->sequence = sequence;
	early->length = packet->length;
	memcpy(early->bytes, packet->payload, packet->length);
	list_append(position, &early->entry);
	link->early_size += size;
}

static void note_serial(struct receiver *receiver, uint32_t serial)
{
	if (number_before(receiver->serial, serial))
		receiver->serial = serial;
}

void receiver_take_data(struct session *session, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now)
{
	struct receiver *receiver = &session->receiver;
	bool plain = header->sequence == receiver->next && list_empty(&receiver->early);

	note_serial(receiver, header->serial);
	receiver->recent += receiver->recent < BRISK_PACKETS;
	if (!plain || (header->kind & PACKET_URGENT) || receiver->recent < BRISK_PACKETS ||
	    ++receiver->unacknowledged >= PACKETS_PER_ACK) {
		session_owe(session, PACKET_ACK);
	} else if (receiver->ack_at == NEVER) {
		receiver->ack_at = now + ACK_DELAY;
		session_wake_at(session, receiver->ack_at, now);
	}
	if (likely(header->sequence == receiver->next)) {
		read_packet(session, packet->payload, packet->length);
		read_early_packets(session);
	} else if (number_before(header->sequence, receiver->next)) {
		receiver->saw_duplicate = true;
	} else if (header->sequence - receiver->next < session_link(session)->window) {
		keep_early(session, header->sequence, packet);
	}
}

void receiver_take_probe(struct session *session, const struct packet_header *header)
{
	note_serial(&session->receiver, header->serial);
	session->receiver.must_answer = true;
	session_owe(session, PACKET_ACK);
}

static void acknowledged(struct session *session)
{
	session->owed &= ~(1U << PACKET_ACK);
	session->receiver.unacknowledged = 0;
	session->receiver.saw_duplicate = false;
	session->receiver.must_answer = false;
	session->receiver.ack_at = NEVER;
}

void receiver_ack_carried(struct session *session)
{
	const struct receiver *receiver = &session->receiver;

	if (list_empty(&receiver->early) && !receiver->must_answer && !receiver->saw_duplicate)
		acknowledged(session);
}

bool receiver_send_ack(struct session *session)
{
	struct receiver *receiver = &session->receiver;
	struct packet_header header = session_header(
		session, PACKET_ACK | (receiver->saw_duplicate ? PACKET_SAW_DUPLICATE : 0));
	uint8_t bitmap[WINDOW_MAX / 8] = { 0 };
	size_t size = 0;

	list_for_each(&receiver->early, struct early_packet, early, entry) {
		uint32_t bit = early->sequence - receiver->next - 1;

		bitmap[bit / 8] |= 1U << (bit % 8);
		size = bit / 8 + 1;
	}
	header.serial = receiver->serial;
	if (!session_send(session, header, bitmap, size))
		return false;
	acknowledged(session);
	return true;
}
