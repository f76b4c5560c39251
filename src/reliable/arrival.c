/*
 * Hands each packet to its session, and takes the packets that open and end sessions.
 *
 * A packet is believed only if its sender's address and both of its session's numbers are right.
 */
#include <rdma/fi_errno.h>

#include "base/log.h"
#include "reliable/session.h"

/* Half-open sessions. Beyond this the oldest is forgotten, and its opener starts again. */
#define ACCEPTING_LIMIT 16384

void arrival_drop(struct reliable_link *link, const struct incoming_packet *packet, const char *why)
{
	char address[ADDRESS_MAX];

	link->strays++;
	if (link->strays > 8 && (link->strays & (link->strays - 1)))
		return;
	link->port->ops->print(link->port, packet->address, address, sizeof(address));
	log_warn(link->provider, FI_LOG_EP_DATA, "dropped a packet from %s: %s (%llu so far)\n",
		 address, why, (unsigned long long)link->strays);
}

static bool read_terms(struct reliable_link *link, const struct incoming_packet *packet,
		       struct packet_terms *terms)
{
	if (packet->length == sizeof(*terms)) {
		memcpy(terms, packet->payload, sizeof(*terms));
		*terms = (struct packet_terms){ le32toh(terms->mtu),  le32toh(terms->window),
						le32toh(terms->door), le32toh(terms->incarnation),
						le64toh(terms->host), le64toh(terms->secret) };
		if (terms->mtu >= PACKET_PAYLOAD_MIN && terms->window &&
		    terms->window <= WINDOW_MAX)
			return true;
	}
	arrival_drop(link, packet, "its terms are impossible");
	return false;
}

static void agree(struct session *session, const struct packet_terms *terms)
{
	struct packet_port *port = session_link(session)->port;

	sender_agree(&session->sender, min_size(terms->mtu, session->sender.mtu), terms->window);
	session->door = port->ops->door_address ? terms->door : 0;
	session->incarnation = terms->incarnation;
	session->translated =
		port->ops->host_id && terms->host != port->ops->host_id(port, session->address);
}

static void take_open(struct reliable_link *link, struct session *session,
		      const struct packet_header *header, const struct incoming_packet *packet)
{
	struct packet_terms terms;

	if (!(header->kind & PACKET_FROM_OPENER) || !read_terms(link, packet, &terms))
		return;
	if (!session) {
		if (link->accepting_count == ACCEPTING_LIMIT)
			session_free(list_first(&link->accepting, struct session, entry));
		session = session_new_acceptor(link, header->opener, packet);
		if (!session)
			return;
		agree(session, &terms);
	}
	if (session->phase == SESSION_ACCEPTING)
		session_owe(session, PACKET_ACCEPT);
}

static void take_accept(struct session *session, const struct packet_header *header,
			const struct incoming_packet *packet)
{
	struct packet_terms terms;

	if (!header->acceptor || !read_terms(session_link(session), packet, &terms))
		return;
	session->acceptor = header->acceptor;
	session->phase = SESSION_OPEN;
	session->owed = 0;
	session->migration.secret = terms.secret;
	agree(session, &terms);
	watchdog_heard(session);
	session_schedule(session);
}

static void confirm(struct session *session)
{
	struct reliable_link *link = session_link(session);

	link->accepting_count--;
	list_remove(&session->entry);
	list_append(&link->sessions, &session->entry);
	session->phase = SESSION_OPEN;
	link_channel_accepted(&session->channel);
}

/* The peer has ended the session, or has no such session, or is no more. */
static void end_session(struct session *session, int error)
{
	session->peer_gone = true;
	if (session->phase == SESSION_ACCEPTING)
		session_free(session);
	else
		session_fail(session, session->phase == SESSION_OPENING ? -FI_ECONNREFUSED : error);
}

/* A half-open session is left to its timeout, since the opener may already take it for open. */
static void take_refusal(struct reliable_link *link, const struct packet_header *header,
			 const struct incoming_packet *packet)
{
	struct session *session =
		session_find(link, header, header->kind & PACKET_FROM_OPENER, packet->address);

	if (!session || session->phase == SESSION_ACCEPTING)
		return;
	if (packet_type(header) == PACKET_KNOCK)
		watchdog_knock_refused(session);
	else if (session_is_at(session, packet->address) &&
		 (session->phase != SESSION_OPEN || watchdog_refused(session, header)))
		end_session(session, -FI_ECONNRESET);
}

/* A link that has forgotten the session, but is the one that opened it with us, has not died. */
static void take_reset(struct session *session, const struct packet_header *header,
		       const struct incoming_packet *packet, uint64_t now)
{
	bool stranger = header->kind & PACKET_STRANGER;
	bool aborted =
		stranger ? header->serial == session->incarnation : header->kind & PACKET_ABORTED;

	if (session->phase == SESSION_OPEN && !stranger)
		sender_acknowledge(session, header, packet, now);
	session_send_reset(session_link(session), header, packet);
	end_session(session, aborted ? -FI_ECONNABORTED : -FI_ECONNRESET);
}

static void take_traffic(struct session *session, const struct packet_header *header,
			 const struct incoming_packet *packet, uint64_t now)
{
	enum packet_type type = packet_type(header);

	if (unlikely(session->phase == SESSION_ACCEPTING))
		confirm(session);
	if (unlikely(session->phase != SESSION_OPEN))
		return;
	if (unlikely(!sender_acknowledge(session, header, packet, now))) {
		arrival_drop(session_link(session), packet, "it acknowledges what was never sent");
		return;
	}
	watchdog_heard(session);
	if (type == PACKET_DATA)
		receiver_take_data(session, header, packet, now);
	else if (type == PACKET_PROBE)
		receiver_take_probe(session, header);
	else if (type == PACKET_CHALLENGE)
		migration_take_challenge(session, packet);
}

static void take_foreign(struct reliable_link *link, struct session *session,
			 const struct packet_header *header, const struct incoming_packet *packet)
{
	arrival_drop(link, packet,
		     "it has another version of the protocol; use one release on every host");
	session_send_reset(link, header, packet);
	if (session && session->phase == SESSION_OPENING && packet_type(header) == PACKET_RESET)
		end_session(session, -FI_ECONNREFUSED);
}

void arrival_take(struct reliable_link *link, const struct incoming_packet *packet, uint64_t now)
{
	struct packet_header header;
	struct session *session;
	enum packet_type type;

	if (unlikely(packet->host_is_up)) {
		host_answered(link, packet->address);
		return;
	}
	header = packet_read(packet->header);
	type = packet_type(&header);
	if (unlikely(header.magic != PACKET_MAGIC)) {
		arrival_drop(link, packet, "it is not of this library's reliable protocol");
		return;
	}
	if (unlikely(packet->refused)) {
		take_refusal(link, &header, packet);
		return;
	}
	session = session_find(link, &header, !(header.kind & PACKET_FROM_OPENER), packet->address);
	if (unlikely(header.version != PACKET_VERSION)) {
		take_foreign(link, session, &header, packet);
	} else if (unlikely(type >= PACKET_KNOCK || packet->length > link->mtu)) {
		arrival_drop(link, packet, "its type or its length is impossible");
	} else if (unlikely(type == PACKET_OPEN)) {
		take_open(link, session, &header, packet);
	} else if (unlikely(!session)) {
		session_send_reset(link, &header, packet);
	} else if (unlikely(!session_is_at(session, packet->address))) {
		migration_take_packet(session, &header, packet);
	} else if (unlikely(type == PACKET_RESET)) {
		take_reset(session, &header, packet, now);
	} else if (unlikely(type == PACKET_ACCEPT)) {
		if (session->phase == SESSION_OPENING)
			take_accept(session, &header, packet);
	} else {
		take_traffic(session, &header, packet, now);
	}
}
