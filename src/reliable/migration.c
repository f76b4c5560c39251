/*
 * Follows a channel's opener to a new address, which a NAT gives it after losing its mapping.
 *
 * Packets from the new address are dropped, and sent again later like any that are lost. The
 * acceptor challenges that address, and moves once the answer has the challenge's nonce, which
 * shows that the address is reachable, and the secret from ACCEPT, which shows that the opener is
 * there. So the channel's numbers, which every packet shows, are not enough to take it over.
 */
#include "base/log.h"
#include "base/random.h"
#include "reliable/channel.h"

static bool read_challenge(const struct incoming_packet *packet, struct packet_challenge *challenge)
{
	if (packet->length != sizeof(*challenge))
		return false;
	memcpy(challenge, packet->payload, sizeof(*challenge));
	*challenge =
		(struct packet_challenge){ le64toh(challenge->nonce), le64toh(challenge->secret) };
	return true;
}

static void move(struct reliable_channel *channel)
{
	struct reliable_link *link = reliable_link(channel);
	char from[ADDRESS_MAX], to[ADDRESS_MAX];

	link->port->ops->print(link->port, channel->address, from, sizeof(from));
	link->port->ops->print(link->port, channel->migration.address, to, sizeof(to));
	log_info(link->provider, FI_LOG_EP_DATA, "the peer at %s has moved to %s\n", from, to);
	memcpy(channel->address, channel->migration.address, link->port->address_size);
	channel->migration.nonce = 0;
	channel->pending_control &= ~(1U << PACKET_CHALLENGE);
	channel->behind_nat = true;
	watchdog_heard(channel);
	/* Both ends learn at once what was lost meanwhile. */
	if (channel->phase == RELIABLE_OPEN)
		reliable_queue_control(channel, PACKET_PROBE);
}

void migration_take_packet(struct reliable_channel *channel, const struct packet_header *header,
			   const struct incoming_packet *packet)
{
	struct reliable_link *link = reliable_link(channel);
	struct migration *migration = &channel->migration;
	size_t size = link->port->address_size;
	bool challenged = migration->nonce && !memcmp(migration->address, packet->address, size);
	struct packet_challenge challenge;

	if (channel->is_opener) {
		input_drop(link, packet, "its channel was opened with another address");
	} else if (packet_type(header) == PACKET_RESPONSE && challenged) {
		if (read_challenge(packet, &challenge) && challenge.nonce == migration->nonce &&
		    challenge.secret == migration->secret)
			move(channel);
		else
			input_drop(link, packet,
				   "it is a wrong answer to the challenge of a peer's new address");
	} else if (packet_type(header) != PACKET_RESET) {
		if (!challenged) {
			memcpy(migration->address, packet->address, size);
			random_fill(&migration->nonce, sizeof(migration->nonce));
		}
		reliable_queue_control(channel, PACKET_CHALLENGE);
	}
}

void migration_take_challenge(struct reliable_channel *channel,
			      const struct incoming_packet *packet)
{
	struct packet_challenge challenge;

	if (!channel->is_opener || !read_challenge(packet, &challenge))
		return;
	channel->migration.nonce = challenge.nonce;
	reliable_queue_control(channel, PACKET_RESPONSE);
}

bool migration_send(struct reliable_channel *channel, enum packet_type type)
{
	const struct migration *migration = &channel->migration;
	bool is_response = type == PACKET_RESPONSE;
	struct packet_challenge challenge = { htole64(migration->nonce),
					      is_response ? htole64(migration->secret) : 0 };

	return reliable_send_to(channel, is_response ? channel->address : migration->address,
				reliable_header(channel, type), &challenge, sizeof(challenge));
}
