/*
 * Spreading one payload over a main channel and its rails. It goes as pieces, each an operation of
 * the channel that carries it and a hold on the whole. A channel gets its next piece when an
 * earlier one is acknowledged, so each takes a share in proportion to its speed.
 *
 * On a channel with zcopy_pieces, each piece is a rendezvous of its own. That serves without rails
 * too: one piece is registered while the one before it moves.
 */
#ifndef WEFT_PROTOCOL_SESSION_STRIPE_H
#define WEFT_PROTOCOL_SESSION_STRIPE_H

#include "protocol/session/op.h"

/* Below this, the round trip that precedes striping costs more than another rail gains. */
#define STRIPE_SIZE ((size_t)512 * 1024)

/* Whether a payload is long enough to go by rendezvous and be striped over the rails. */
static inline bool stripe_suits(const struct channel *channel, size_t length)
{
	return length >= STRIPE_SIZE && (channel->link->rail_count || channel->zcopy_pieces);
}

/* Takes over a stream that transmit_stream() has prepared, or returns false. */
bool stripe_send(struct op *op);

/* The operation that takes the piece that a frame begins, or NULL if the channel has failed. */
struct op *stripe_receive(struct channel *channel, const struct frame *frame, size_t length);

#endif
