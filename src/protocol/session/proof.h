/*
 * Proving the auth key, in both directions, before the handshake. The key never crosses the wire.
 *
 *   opener to acceptor   CHALLENGE  its nonce
 *   acceptor to opener   CHALLENGE  its nonce, HMAC-SHA-256(key, "acceptor" + both nonces)
 *   opener to acceptor   PROOF      HMAC-SHA-256(key, "opener" + both nonces), then its handshake
 *
 * That takes one round trip. Each proof depends on a fresh nonce of the side that checks it, so a
 * recording is of no use, and the two words keep either proof from passing for the other.
 */
#ifndef WEFT_PROTOCOL_SESSION_PROOF_H
#define WEFT_PROTOCOL_SESSION_PROOF_H

#include "protocol/session/transport.h"

enum proof {
	PROOF_NONE,
	PROOF_CHALLENGED, /* our nonce is on its way */
	PROOF_DONE,
};

/* Whether the peer has yet to prove the key. */
static inline bool proof_is_due(const struct channel *channel)
{
	return state_of(channel)->transport->has_key && state_of(channel)->proof != PROOF_DONE;
}

static inline bool proof_holds_back(const struct channel *channel, uint64_t control)
{
	return !state_of(channel)->hello_sent && proof_is_due(channel) &&
	       !frame_needs_no_proof(control);
}

/* Challenges the peer on a channel that we have opened, if there is a key. */
void proof_begin(struct channel *channel);

void proof_on_challenge(struct channel *channel, struct frame *frame);
void proof_on_proof(struct channel *channel, struct frame *frame);

#endif
