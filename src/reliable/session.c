/* Making, finding and freeing sessions, and the control packets that they send. */
#include <stdlib.h>

#include "base/random.h"
#include "reliable/session.h"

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

static uint32_t mtu_toward(struct reliable_link *link, const void *address)
{
	struct packet_port *port = link->port;

	if (!port->ops->path_mtu)
		return link->mtu;
	return max_size(min_size(port->ops->path_mtu(port, address), link->mtu),
			PACKET_PAYLOAD_MIN);
}

static struct session *session_new(struct reliable_link *link, const void *address, uint32_t opener,
				   bool is_opener)
{
	struct session *session = calloc(1, sizeof(*session));

	if (!session)
		return NULL;
	session->channel = (struct channel){ .ops = link->channel_ops,
					     .link = &link->link,
					     .send_size = CHANNEL_SEND_MIN,
					     .frame_size = FRAME_SIZE,
					     .eager_size = EAGER_SIZE,
					     .needs_sender = true,
					     .lends_to_device = link->port->reads_later };
	session->opener = opener;
	session->is_opener = is_opener;
	session->born_at = session_now(session);
	session->phase = is_opener ? SESSION_OPENING : SESSION_ACCEPTING;
	memcpy(session->address, address, link->port->address_size);
	sender_init(&session->sender);
	session->sender.mtu = mtu_toward(link, address);
	receiver_init(&session->receiver);
	list_init(&session->ready_entry);
	list_init(&session->waiting_entry);
	list_append(is_opener ? &link->sessions : &link->accepting, &session->entry);
	link->accepting_count += !is_opener;
	hash_insert(&link->table, &session->node, hash_word(opener));
	watchdog_start(link);
	return session;
}

struct session *session_new_opener(struct reliable_link *link, const void *address)
{
	return session_new(link, address, new_number(), true);
}

struct session *session_new_acceptor(struct reliable_link *link, uint32_t opener,
				     const struct incoming_packet *packet)
{
	struct session *session = session_new(link, packet->address, opener, false);

	if (!session)
		return NULL;
	session->acceptor = new_number();
	random_fill(&session->migration.secret, sizeof(session->migration.secret));
	session->has_local = packet->local != NULL;
	if (packet->local)
		memcpy(session->local, packet->local, link->port->address_size);
	return session;
}

void session_free(struct session *session)
{
	struct reliable_link *link = session_link(session);

	link->accepting_count -= session->phase == SESSION_ACCEPTING;
	hash_remove(&link->table, &session->node);
	list_remove(&session->entry);
	list_remove(&session->ready_entry);
	list_remove(&session->waiting_entry);
	host_release(session);
	sender_destroy(session);
	receiver_destroy(session);
	free(session);
}

void session_fail(struct session *session, int error)
{
	if (session->phase == SESSION_DOWN)
		return;
	session->phase = SESSION_DOWN;
	session->failed = true;
	link_channel_down(&session->channel, error);
}

struct session *session_find(struct reliable_link *link, const struct packet_header *header,
			     bool is_opener, const void *address)
{
	bool is_open = !is_opener && packet_type(header) == PACKET_OPEN;

	for (struct hash_node *node = hash_chain(&link->table, hash_word(header->opener)); node;
	     node = node->next) {
		struct session *session = container_of(node, struct session, node);

		if (session->opener != header->opener || session->is_opener != is_opener)
			continue;
		if (is_open || !session->acceptor ? session_is_at(session, address)
						  : session->acceptor == header->acceptor)
			return session;
	}
	return NULL;
}

/* Control packets */

struct packet_header session_header(const struct session *session, unsigned int kind)
{
	return (struct packet_header){ .magic = PACKET_MAGIC,
				       .version = PACKET_VERSION,
				       .kind = kind | (session->is_opener ? PACKET_FROM_OPENER : 0),
				       .opener = session->opener,
				       .acceptor = session->acceptor,
				       .ack = session->receiver.next };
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

bool session_send_to(struct session *session, const void *address, struct packet_header header,
		     const void *payload, size_t length)
{
	return send_packet(session_link(session)->port, address, session_local(session), header,
			   payload, length);
}

bool session_send(struct session *session, struct packet_header header, const void *payload,
		  size_t length)
{
	return session_send_to(session, session->address, header, payload, length);
}

/* The peer compares it with the host that it sees, and so learns of a NAT between us. */
static uint64_t own_host_id(struct session *session)
{
	struct packet_port *port = session_link(session)->port;
	_Alignas(8) uint8_t local[PACKET_ADDRESS_MAX];

	if (!port->ops->host_id)
		return 0;
	if (session->has_local)
		return port->ops->host_id(port, session->local);
	memcpy(local, port->address, port->address_size);
	if (port->ops->route)
		port->ops->route(port, session->address, local);
	return port->ops->host_id(port, local);
}

static bool send_terms(struct session *session, enum packet_type type)
{
	struct reliable_link *link = session_link(session);
	struct packet_terms terms = { .mtu = htole32(session->sender.mtu),
				      .window = htole32(link->window),
				      .door = htole32(link->port->door),
				      .incarnation = htole32(link->incarnation),
				      .host = htole64(own_host_id(session)),
				      .secret = htole64(session->migration.secret) };

	return session_send(session, session_header(session, type), &terms, sizeof(terms));
}

static bool send_knock(struct session *session)
{
	struct packet_port *port = session_link(session)->port;
	_Alignas(8) uint8_t door[PACKET_ADDRESS_MAX];

	port->ops->door_address(port, session->address, session->door, door);
	return session_send_to(session, door, session_header(session, PACKET_KNOCK), NULL, 0);
}

bool session_send_control(struct session *session, enum packet_type type)
{
	switch (type) {
	case PACKET_ACK:
		return receiver_send_ack(session);
	case PACKET_PROBE:
		return sender_probe(session);
	case PACKET_CHALLENGE:
	case PACKET_RESPONSE:
		return migration_send(session, type);
	case PACKET_KNOCK:
		return send_knock(session);
	default:
		return send_terms(session, type);
	}
}

void session_send_reset(struct reliable_link *link, const struct packet_header *cause,
			const struct incoming_packet *packet)
{
	struct packet_header header = { .magic = PACKET_MAGIC,
					.version = PACKET_VERSION,
					.kind = PACKET_RESET | PACKET_STRANGER |
						(~cause->kind & PACKET_FROM_OPENER),
					.opener = cause->opener,
					.acceptor = cause->acceptor,
					.serial = link->incarnation };

	if (packet_type(cause) != PACKET_RESET ||
	    (link->port->parting_time && !(cause->kind & PACKET_STRANGER)))
		send_packet(link->port, packet->address, packet->local, header, NULL, 0);
}
