/*
 * Who is at the other end of a channel, and under which addresses the program may know it.
 *
 * A handshake claims a name, and the connection shows an address. If they agree, the name is the
 * peer's. If not, there is a NAT or a tunnel in between, and others may claim the same name. The
 * peer is then known by its public address: the host that we see, with the port that it claims, or
 * with the port that we see if another live endpoint has that address already.
 *
 * Every other address of the endpoint is an alias: the claimed name behind a NAT, and the other
 * addresses of a host that listens on all of them. An alias is a peer of its own that shares the
 * identity of its primary, so directed receives and FI_SOURCE work with either. An address that two
 * live endpoints claim is an alias of neither, and a send to it fails rather than go astray.
 */
#ifndef WEFT_PROTOCOL_SESSION_IDENTITY_H
#define WEFT_PROTOCOL_SESSION_IDENTITY_H

#include "protocol/session/transport.h"

/* Finds the transport's own aliases, once it has its link. */
void identity_start(struct transport *transport);

/* Where an accepted channel comes from, as far as its session is concerned. */
struct origin {
	size_t size; /* 0 if we cannot connect to it */
	_Alignas(8) uint8_t address[ADDRESS_MAX];
};

/*
 * A handshake has come. Gives an accepted channel its peer and fills in `origin`, and for any
 * channel binds the aliases. Returns false without memory.
 */
bool identity_establish(struct channel *channel, const struct peer_hello *peer_hello,
			struct origin *origin);

/* For a channel that is about to close. */
void identity_release(struct channel *channel);

/* The peer whose channel carries sends to this one. */
static inline struct peer *identity_carrier(struct peer *peer)
{
	struct peer *primary = peer->primary;

	return unlikely(primary) && peer->forwards && !peer->channel && primary->channel ? primary
											 : peer;
}

/* For a peer without a channel: 0, or the logged reason why it must not be connected to. */
int identity_forbids_connecting(const struct peer *peer);

/* Whether the program has inserted any of the peer's addresses with FI_FIREWALL_ADDR. */
bool identity_is_firewalled(const struct peer *peer);

/* The peer itself or an alias, whichever the AV has; or NULL. */
const struct peer *identity_in_av(const struct peer *peer);

#endif
