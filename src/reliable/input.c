/*
 * Hands each packet to its channel, and handles the packets that open and end channels. A packet is
 * accepted only if its sender's address and both of its channel's numbers are right.
 */
#include <rdma/fi_errno.h>

#include "base/log.h"
#include "reliable/channel.h"

/* Half-open channels. Beyond this the oldest is forgotten, and its opener starts again. */
#define ACCEPTING_LIMIT 16384

void input_drop(struct reliable_link *link, const struct incoming_packet *packet, const char *why)
{
	char address[ADDRESS_MAX];

	link->dropped++;
	if (link->dropped > 8 && (link->dropped & (link->dropped - 1)))
		return;
	link->port->ops->print(link->port, packet->address, address, sizeof(address));
	log_warn(link->provider, FI_LOG_EP_DATA, "dropped a packet from %s: %s (%llu so far)\n",
		 address, why, (unsigned long long)link->dropped);
}

static bool read_parameters(struct reliable_link *link, const struct incoming_packet *packet,
			    struct packet_parameters *parameters)
{
	if (packet->length == sizeof(*parameters)) {
		memcpy(parameters, packet->payload, sizeof(*parameters));
		*parameters = packet_convert_parameters(*parameters);
		if (parameters->mtu >= PACKET_PAYLOAD_MIN && parameters->window &&
		    parameters->window <= WINDOW_MAX)
			return true;
	}
	input_drop(link, packet, "its MTU or its window is invalid");
	return false;
}

static void apply_parameters(struct reliable_channel *channel,
			     const struct packet_parameters *parameters)
{
	struct packet_port *port = reliable_link(channel)->port;

	sender_set_limits(&channel->sender, min_size(parameters->mtu, reliable_link(channel)->mtu),
			  parameters->window);
	channel->liveness_port = port->ops->liveness_address ? parameters->liveness_port : 0;
	channel->incarnation = parameters->incarnation;
	channel->behind_nat = port->ops->host_id &&
			      parameters->host != port->ops->host_id(port, channel->address);
}

static void take_open(struct reliable_link *link, struct reliable_channel *channel,
		      const struct packet_header *header, const struct incoming_packet *packet)
{
	struct packet_parameters parameters;

	if (!(header->kind & PACKET_FROM_OPENER) || !read_parameters(link, packet, &parameters))
		return;
	if (!channel) {
		if (link->accepting_count == ACCEPTING_LIMIT)
			reliable_free(list_first(&link->accepting, struct reliable_channel, entry));
		channel = reliable_new_acceptor(link, header->opener, packet);
		if (!channel)
			return;
		apply_parameters(channel, &parameters);
	}
	if (channel->phase == RELIABLE_ACCEPTING)
		reliable_queue_control(channel, PACKET_ACCEPT);
}

static void take_accept(struct reliable_channel *channel, const struct packet_header *header,
			const struct incoming_packet *packet)
{
	struct packet_parameters parameters;

	if (!header->acceptor || !read_parameters(reliable_link(channel), packet, &parameters))
		return;
	channel->acceptor = header->acceptor;
	channel->phase = RELIABLE_OPEN;
	channel->pending_control = 0;
	channel->migration.secret = parameters.secret;
	apply_parameters(channel, &parameters);
	watchdog_heard(channel);
	reliable_schedule(channel);
}

static void confirm(struct reliable_channel *channel)
{
	struct reliable_link *link = reliable_link(channel);

	link->accepting_count--;
	list_remove(&channel->entry);
	list_append(&link->channels, &channel->entry);
	channel->phase = RELIABLE_OPEN;
	link_channel_accepted(&channel->base);
}

/* The peer has closed the channel, does not know it, or has died. */
static void end_channel(struct reliable_channel *channel, int error)
{
	channel->peer_gone = true;
	if (channel->phase == RELIABLE_ACCEPTING)
		reliable_free(channel);
	else
		reliable_fail(channel,
			      channel->phase == RELIABLE_OPENING ? -FI_ECONNREFUSED : error);
}

/* A half-open channel ignores refusals, since its opener may already be using it. */
static void take_refusal(struct reliable_link *link, const struct packet_header *header,
			 const struct incoming_packet *packet)
{
	struct reliable_channel *channel =
		reliable_find(link, header, header->kind & PACKET_FROM_OPENER, packet->address);

	if (!channel || channel->phase == RELIABLE_ACCEPTING)
		return;
	if (packet_type(header) == PACKET_HOST_PROBE)
		watchdog_host_probe_refused(channel);
	else if (reliable_is_at(channel, packet->address) &&
		 (channel->phase != RELIABLE_OPEN || watchdog_refused(channel, header)))
		end_channel(channel, -FI_ECONNRESET);
}

/* A stateless RESET from the same incarnation means that the peer lives, but has given us up. */
static void take_reset(struct reliable_channel *channel, const struct packet_header *header,
		       const struct incoming_packet *packet, uint64_t now)
{
	bool stateless = header->kind & PACKET_STATELESS;
	bool aborted =
		stateless ? header->serial == channel->incarnation : header->kind & PACKET_ABORTED;

	if (channel->phase == RELIABLE_OPEN && !stateless)
		sender_acknowledge(channel, header, packet, now);
	reliable_send_reset(reliable_link(channel), header, packet);
	end_channel(channel, aborted ? -FI_ECONNABORTED : -FI_ECONNRESET);
}

static void take_traffic(struct reliable_channel *channel, const struct packet_header *header,
			 const struct incoming_packet *packet, uint64_t now)
{
	enum packet_type type = packet_type(header);

	if (unlikely(channel->phase == RELIABLE_ACCEPTING))
		confirm(channel);
	if (unlikely(channel->phase != RELIABLE_OPEN))
		return;
	if (unlikely(!sender_acknowledge(channel, header, packet, now))) {
		input_drop(reliable_link(channel), packet, "it acknowledges what was never sent");
		return;
	}
	watchdog_heard(channel);
	if (type == PACKET_DATA)
		receiver_take_data(channel, header, packet, now);
	else if (type == PACKET_PROBE)
		receiver_take_probe(channel, header);
	else if (type == PACKET_CHALLENGE)
		migration_take_challenge(channel, packet);
}

static void take_other_version(struct reliable_link *link, struct reliable_channel *channel,
			       const struct packet_header *header,
			       const struct incoming_packet *packet)
{
	input_drop(link, packet,
		   "it has another version of the protocol; use one release on every host");
	reliable_send_reset(link, header, packet);
	if (channel && channel->phase == RELIABLE_OPENING && packet_type(header) == PACKET_RESET)
		end_channel(channel, -FI_ECONNREFUSED);
}

void input_take(struct reliable_link *link, const struct incoming_packet *packet, uint64_t now)
{
	struct packet_header header;
	struct reliable_channel *channel;
	enum packet_type type;

	if (unlikely(packet->host_is_up)) {
		host_answered(link, packet->address);
		return;
	}
	header = packet_read(packet->header);
	type = packet_type(&header);
	if (unlikely(header.magic != PACKET_MAGIC)) {
		input_drop(link, packet, "it is not of this library's reliable protocol");
		return;
	}
	if (unlikely(packet->refused)) {
		take_refusal(link, &header, packet);
		return;
	}
	channel =
		reliable_find(link, &header, !(header.kind & PACKET_FROM_OPENER), packet->address);
	if (unlikely(header.version != PACKET_VERSION)) {
		take_other_version(link, channel, &header, packet);
	} else if (unlikely(type >= PACKET_HOST_PROBE || packet->length > link->mtu)) {
		input_drop(link, packet, "its type is unknown, or it is longer than the MTU");
	} else if (unlikely(type == PACKET_OPEN)) {
		take_open(link, channel, &header, packet);
	} else if (unlikely(!channel)) {
		reliable_send_reset(link, &header, packet);
	} else if (unlikely(!reliable_is_at(channel, packet->address))) {
		migration_take_packet(channel, &header, packet);
	} else if (unlikely(type == PACKET_RESET)) {
		take_reset(channel, &header, packet, now);
	} else if (unlikely(type == PACKET_ACCEPT)) {
		if (channel->phase == RELIABLE_OPENING)
			take_accept(channel, &header, packet);
	} else {
		take_traffic(channel, &header, packet, now);
	}
}
