/*
 * The receiving half of a channel: putting packets in order, reading frames out of them, and
 * acknowledging. A packet that arrives in order is read in place; only early ones are copied.
 *
 * An ACK leaves at the end of the pass, since the program may never poll again. Only a busy channel
 * delays it a little, so that a reply can carry it or it covers more packets.
 */
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "reliable/channel.h"

/* For all of a link's early packets. Beyond it they are dropped, and so sent again. */
#define EARLY_SIZE_LIMIT ((size_t)32 << 20)

/* A channel is busy after this many packets in one round of the watchdog. */
#define BUSY_PACKETS 64
#define ACK_DELAY (200 * MICROSECOND)
#define PACKETS_PER_ACK 16

struct early_packet {
	struct list entry;
	uint32_t sequence;
	uint32_t length;
	uint8_t bytes[];
};

void receiver_init(struct reliable_receiver *receiver)
{
	*receiver = (struct reliable_receiver){ .next = FIRST_NUMBER,
						.serial = FIRST_NUMBER,
						.ack_at = NEVER };
	list_init(&receiver->early);
}

static void free_early(struct reliable_channel *channel, struct early_packet *early)
{
	reliable_link(channel)->early_size -= sizeof(*early) + early->length;
	free(early);
}

void receiver_destroy(struct reliable_channel *channel)
{
	list_for_each_safe(&channel->receiver.early, struct early_packet, early, entry)
		free_early(channel, early);
}

/* Starts the frame at `bytes`. Returns how much it has used. */
static size_t read_frame(struct reliable_channel *channel, const uint8_t *bytes, size_t length)
{
	uint64_t words[3];
	uint64_t control;

	if (unlikely(length < sizeof(words))) {
		log_warn(reliable_link(channel)->provider, FI_LOG_EP_DATA,
			 "a peer's packet ends inside a frame's header; closing the channel\n");
		reliable_fail(channel, -FI_EIO);
		return length;
	}
	memcpy(words, bytes, sizeof(words));
	control = le64toh(words[0]);
	if (likely(frame_length(control) <= length - sizeof(words))) {
		link_receive(&channel->base, control, le64toh(words[1]), le64toh(words[2]),
			     bytes + sizeof(words));
		return sizeof(words) + frame_length(control);
	}
	channel->receiver.sink =
		link_receive_begin(&channel->base, control, le64toh(words[1]), le64toh(words[2]));
	return sizeof(words);
}

static size_t continue_frame(struct reliable_channel *channel, const uint8_t *bytes, size_t length)
{
	struct sink *sink = channel->receiver.sink;
	size_t part = min_size(length, sink->left);

	sink_copy(sink, bytes, part);
	if (!sink->left) {
		channel->receiver.sink = NULL;
		link_receive_end(&channel->base);
	}
	return part;
}

static void read_packet(struct reliable_channel *channel, const uint8_t *bytes, size_t length)
{
	channel->receiver.next++;
	for (size_t done = 0; done < length && channel->phase == RELIABLE_OPEN;) {
		if (channel->receiver.sink)
			done += continue_frame(channel, bytes + done, length - done);
		else
			done += read_frame(channel, bytes + done, length - done);
	}
}

static void read_early_packets(struct reliable_channel *channel)
{
	list_for_each_safe(&channel->receiver.early, struct early_packet, early, entry) {
		if (early->sequence != channel->receiver.next)
			break;
		list_remove(&early->entry);
		read_packet(channel, early->bytes, early->length);
		free_early(channel, early);
	}
}

static void keep_early(struct reliable_channel *channel, uint32_t sequence,
		       const struct incoming_packet *packet)
{
	struct reliable_link *link = reliable_link(channel);
	struct reliable_receiver *receiver = &channel->receiver;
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

static void note_serial(struct reliable_receiver *receiver, uint32_t serial)
{
	if (number_before(receiver->serial, serial))
		receiver->serial = serial;
}

void receiver_take_data(struct reliable_channel *channel, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now)
{
	struct reliable_receiver *receiver = &channel->receiver;
	bool plain = header->sequence == receiver->next && list_empty(&receiver->early);

	note_serial(receiver, header->serial);
	receiver->recent += receiver->recent < BUSY_PACKETS;
	if (!plain || (header->kind & PACKET_URGENT) || receiver->recent < BUSY_PACKETS ||
	    ++receiver->unacknowledged >= PACKETS_PER_ACK) {
		reliable_queue_control(channel, PACKET_ACK);
	} else if (receiver->ack_at == NEVER) {
		receiver->ack_at = now + ACK_DELAY;
		reliable_wake_at(channel, receiver->ack_at, now);
	}
	if (likely(header->sequence == receiver->next)) {
		read_packet(channel, packet->payload, packet->length);
		read_early_packets(channel);
	} else if (number_before(header->sequence, receiver->next)) {
		receiver->saw_duplicate = true;
	} else if (header->sequence - receiver->next < reliable_link(channel)->window) {
		keep_early(channel, header->sequence, packet);
	}
}

void receiver_take_probe(struct reliable_channel *channel, const struct packet_header *header)
{
	note_serial(&channel->receiver, header->serial);
	channel->receiver.must_answer = true;
	reliable_queue_control(channel, PACKET_ACK);
}

static void acknowledged(struct reliable_channel *channel)
{
	channel->pending_control &= ~(1U << PACKET_ACK);
	channel->receiver.unacknowledged = 0;
	channel->receiver.saw_duplicate = false;
	channel->receiver.must_answer = false;
	channel->receiver.ack_at = NEVER;
}

static bool ack_is_plain(const struct reliable_receiver *receiver)
{
	return list_empty(&receiver->early) && !receiver->must_answer && !receiver->saw_duplicate;
}

void receiver_ack_carried(struct reliable_channel *channel)
{
	if (ack_is_plain(&channel->receiver))
		acknowledged(channel);
}

bool receiver_gather_ack(struct reliable_channel *channel, struct ack_batch *batch)
{
	struct outgoing_packet *packet = &batch->packets[batch->count];
	struct packet_header header = reliable_header(channel, PACKET_ACK);

	if (!ack_is_plain(&channel->receiver))
		return false;
	header.serial = channel->receiver.serial;
	*packet = (struct outgoing_packet){ .address = channel->address,
					    .local = reliable_local(channel) };
	packet_write(packet->header, header);
	batch->channels[batch->count++] = channel;
	acknowledged(channel);
	return true;
}

bool receiver_send_gathered(struct reliable_link *link, struct ack_batch *batch)
{
	size_t count = batch->count;
	size_t taken = count ? link->port->ops->send(link->port, batch->packets, count) : 0;

	for (size_t i = taken; i < count; i++)
		reliable_queue_control(batch->channels[i], PACKET_ACK);
	batch->count = 0;
	return taken == count;
}

bool receiver_send_ack(struct reliable_channel *channel)
{
	struct reliable_receiver *receiver = &channel->receiver;
	struct packet_header header = reliable_header(
		channel, PACKET_ACK | (receiver->saw_duplicate ? PACKET_SAW_DUPLICATE : 0));
	uint8_t bitmap[WINDOW_MAX / 8] = { 0 };
	size_t size = 0;

	list_for_each(&receiver->early, struct early_packet, early, entry) {
		uint32_t bit = early->sequence - receiver->next - 1;

		bitmap[bit / 8] |= 1U << (bit % 8);
		size = bit / 8 + 1;
	}
	header.serial = receiver->serial;
	if (!reliable_send(channel, header, bitmap, size))
		return false;
	acknowledged(channel);
	return true;
}
