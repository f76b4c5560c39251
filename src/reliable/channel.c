/* Making, finding and freeing channels, and the control packets that they send. */
#include <stdlib.h>

#include "base/random.h"
#include "reliable/channel.h"

#define FRAME_SIZE ((size_t)256 * 1024)
#define EAGER_SIZE ((size_t)128 * 1024)

/* Never 0, which stands for a number that is not known yet. */
static uint32_t new_number(void)
{
	uint32_t number;

	do
		random_fill(&number, sizeof(number));
	while (!number);
	return number;
}

static struct reliable_channel *new_channel(struct reliable_link *link, const void *address,
					    uint32_t opener, bool is_opener)
{
	struct reliable_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->base =
		(struct channel){ .ops = &reliable_channel_ops,
				  .link = &link->link,
				  .send_size = CHANNEL_SEND_MIN,
				  .frame_size = FRAME_SIZE,
				  .eager_size = max_size(link->port->eager_size, EAGER_SIZE),
				  .safety = SAFE_WHEN_ACKED };
	channel->opener = opener;
	channel->is_opener = is_opener;
	channel->created_at = reliable_now(channel);
	channel->phase = is_opener ? RELIABLE_OPENING : RELIABLE_ACCEPTING;
	memcpy(channel->address, address, link->port->address_size);
	sender_init(&channel->sender);
	receiver_init(&channel->receiver);
	list_init(&channel->ready_entry);
	list_init(&channel->waiting_entry);
	list_append(is_opener ? &link->channels : &link->accepting, &channel->entry);
	link->accepting_count += !is_opener;
	hash_insert(&link->table, &channel->node, hash_word(opener));
	watchdog_start(link);
	return channel;
}

struct reliable_channel *reliable_new_opener(struct reliable_link *link, const void *address)
{
	return new_channel(link, address, new_number(), true);
}

struct reliable_channel *reliable_new_acceptor(struct reliable_link *link, uint32_t opener,
					       const struct incoming_packet *packet)
{
	struct reliable_channel *channel = new_channel(link, packet->address, opener, false);

	if (!channel)
		return NULL;
	channel->acceptor = new_number();
	random_fill(&channel->migration.secret, sizeof(channel->migration.secret));
	channel->has_local = packet->local != NULL;
	if (packet->local)
		memcpy(channel->local, packet->local, link->port->address_size);
	return channel;
}

void reliable_free(struct reliable_channel *channel)
{
	struct reliable_link *link = reliable_link(channel);

	link->accepting_count -= channel->phase == RELIABLE_ACCEPTING;
	hash_remove(&link->table, &channel->node);
	list_remove(&channel->entry);
	list_remove(&channel->ready_entry);
	list_remove(&channel->waiting_entry);
	host_release(channel);
	sender_destroy(channel);
	receiver_destroy(channel);
	free(channel);
}

void reliable_free_all(struct list *channels)
{
	list_for_each_safe(channels, struct reliable_channel, channel, entry)
		reliable_free(channel);
}

void reliable_fail(struct reliable_channel *channel, int error)
{
	if (channel->phase == RELIABLE_DOWN)
		return;
	channel->phase = RELIABLE_DOWN;
	channel->failed = true;
	link_channel_down(&channel->base, error);
}

struct reliable_channel *reliable_find(struct reliable_link *link,
				       const struct packet_header *header, bool is_opener,
				       const void *address)
{
	bool is_open = !is_opener && packet_type(header) == PACKET_OPEN;

	for (struct hash_node *node = hash_chain(&link->table, hash_word(header->opener)); node;
	     node = node->next) {
		struct reliable_channel *channel =
			container_of(node, struct reliable_channel, node);

		if (channel->opener != header->opener || channel->is_opener != is_opener)
			continue;
		if (is_open || !channel->acceptor ? reliable_is_at(channel, address)
						  : channel->acceptor == header->acceptor)
			return channel;
	}
	return NULL;
}

/* Control packets */

struct packet_header reliable_header(const struct reliable_channel *channel, unsigned int kind)
{
	return (struct packet_header){ .magic = PACKET_MAGIC,
				       .version = PACKET_VERSION,
				       .kind = kind | (channel->is_opener ? PACKET_FROM_OPENER : 0),
				       .opener = channel->opener,
				       .acceptor = channel->acceptor,
				       .ack = channel->receiver.next };
}

static bool send_packet(struct packet_port *port, const void *address, const void *local,
			struct packet_header header, const void *payload, size_t length)
{
	struct outgoing_packet packet = { .address = address,
					  .local = local,
					  .iov = { { (void *)payload, length } },
					  .count = length != 0,
					  .length = length };

	packet_write(packet.header, header);
	return port->ops->send(port, &packet, 1) == 1;
}

bool reliable_send_to(struct reliable_channel *channel, const void *address,
		      struct packet_header header, const void *payload, size_t length)
{
	return send_packet(reliable_link(channel)->port, address, reliable_local(channel), header,
			   payload, length);
}

bool reliable_send(struct reliable_channel *channel, struct packet_header header,
		   const void *payload, size_t length)
{
	return reliable_send_to(channel, channel->address, header, payload, length);
}

/* Our host's id. The peer compares it with that of the address it sees, to detect a NAT. */
static uint64_t own_host_id(struct reliable_channel *channel)
{
	struct packet_port *port = reliable_link(channel)->port;
	_Alignas(8) uint8_t local[PACKET_ADDRESS_MAX];

	if (!port->ops->host_id)
		return 0;
	if (channel->has_local)
		return port->ops->host_id(port, channel->local);
	memcpy(local, port->address, port->address_size);
	if (port->ops->route)
		port->ops->route(port, channel->address, local);
	return port->ops->host_id(port, local);
}

static bool send_parameters(struct reliable_channel *channel, enum packet_type type)
{
	struct reliable_link *link = reliable_link(channel);
	struct packet_parameters parameters = packet_convert_parameters((struct packet_parameters){
		link->mtu, link->window, link->port->liveness_port, link->incarnation,
		own_host_id(channel), channel->migration.secret });

	return reliable_send(channel, reliable_header(channel, type), &parameters,
			     sizeof(parameters));
}

static bool send_host_probe(struct reliable_channel *channel)
{
	struct packet_port *port = reliable_link(channel)->port;
	_Alignas(8) uint8_t liveness_port[PACKET_ADDRESS_MAX];

	port->ops->liveness_address(port, channel->address, channel->liveness_port, liveness_port);
	return reliable_send_to(channel, liveness_port, reliable_header(channel, PACKET_HOST_PROBE),
				NULL, 0);
}

bool reliable_send_control(struct reliable_channel *channel, enum packet_type type)
{
	switch (type) {
	case PACKET_ACK:
		return receiver_send_ack(channel);
	case PACKET_PROBE:
		return sender_probe(channel);
	case PACKET_CHALLENGE:
	case PACKET_RESPONSE:
		return migration_send(channel, type);
	case PACKET_HOST_PROBE:
		return send_host_probe(channel);
	default:
		return send_parameters(channel, type);
	}
}

void reliable_send_reset(struct reliable_link *link, const struct packet_header *cause,
			 const struct incoming_packet *packet)
{
	struct packet_header header = { .magic = PACKET_MAGIC,
					.version = PACKET_VERSION,
					.kind = PACKET_RESET | PACKET_STATELESS |
						(~cause->kind & PACKET_FROM_OPENER),
					.opener = cause->opener,
					.acceptor = cause->acceptor,
					.serial = link->incarnation };

	if (packet_type(cause) != PACKET_RESET ||
	    (link->port->close_timeout && !(cause->kind & PACKET_STATELESS)))
		send_packet(link->port, packet->address, packet->local, header, NULL, 0);
}
