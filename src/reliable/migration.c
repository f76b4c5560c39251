/*
 * Follows a session's opener to a new address, which a NAT gives it after losing its mapping.
 *
 * Packets from the new address are dropped, and sent again later like any that are lost. The
 * acceptor challenges that address, and moves once the answer has the challenge's nonce, which
 * shows that the address is reachable, and the secret from ACCEPT, which shows that the opener is
 * there. So the session's numbers, which every packet shows, are not enough to take it over.
 */
#include "base/log.h"
#include "base/random.h"
#include "reliable/session.h"

static bool read_proof(const struct incoming_packet *packet, struct packet_proof *proof)
{
	if (packet->length != sizeof(*proof))
		return false;
	memcpy(proof, packet->payload, sizeof(*proof));
	*proof = (struct packet_proof){ le64toh(proof->nonce), le64toh(proof->secret) };
	return true;
}

static void move(struct session *session)
{
	struct reliable_link *link = session_link(session);
	char from[ADDRESS_MAX], to[ADDRESS_MAX];

	link->port->ops->print(link->port, session->address, from, sizeof(from));
	link->port->ops->print(link->port, session->migration.address, to, sizeof(to));
	log_info(link->provider, FI_LOG_EP_DATA, "the peer at %s has moved to %s\n", from, to);
	memcpy(session->address, session->migration.address, link->port->address_size);
	session->migration.nonce = 0;
	session->owed &= ~(1U << PACKET_CHALLENGE);
	session->translated = true;
	watchdog_heard(session);
	/* Both ends learn at once what was lost meanwhile. */
	if (session->phase == SESSION_OPEN)
		session_owe(session, PACKET_PROBE);
}

void migration_take_packet(struct session *session, const struct packet_header *header,
			   const struct incoming_packet *packet)
{
	struct reliable_link *link = session_link(session);
	struct migration *migration = &session->migration;
	size_t size = link->port->address_size;
	bool challenged = migration->nonce && !memcmp(migration->address, packet->address, size);
	struct packet_proof proof;

	if (session->is_opener) {
		arrival_drop(link, packet, "its session was opened with another address");
	} else if (packet_type(header) == PACKET_RESPONSE && challenged) {
		if (read_proof(packet, &proof) && proof.nonce == migration->nonce &&
		    proof.secret == migration->secret)
			move(session);
		else
			arrival_drop(link, packet, "it does not prove that its session has moved");
	} else if (packet_type(header) != PACKET_RESET) {
		if (!challenged) {
			memcpy(migration->address, packet->address, size);
			random_fill(&migration->nonce, sizeof(migration->nonce));
		}
		session_owe(session, PACKET_CHALLENGE);
	}
}

void migration_take_challenge(struct session *session, const struct incoming_packet *packet)
{
	struct packet_proof proof;

	if (!session->is_opener || !read_proof(packet, &proof))
		return;
	session->migration.nonce = proof.nonce;
	session_owe(session, PACKET_RESPONSE);
}

bool migration_send(struct session *session, enum packet_type type)
{
	const struct migration *migration = &session->migration;
	bool is_response = type == PACKET_RESPONSE;
	struct packet_proof proof = { htole64(migration->nonce),
				      is_response ? htole64(migration->secret) : 0 };

	return session_send_to(session, is_response ? session->address : migration->address,
			       session_header(session, type), &proof, sizeof(proof));
}
