/*
 * Rendezvous: a payload waits at its source until the other side has a buffer for it. The side that
 * got the RTS then moves it with the link's get or put, or else it goes in DATA frames. A receiver
 * whose buffer is on a device may also invite a put, by a key in its CTS.
 */
#ifndef WEFT_PROTOCOL_TRANSFER_RENDEZVOUS_H
#define WEFT_PROTOCOL_TRANSFER_RENDEZVOUS_H

#include "protocol/session/op.h"

/* A wire_rts in host byte order. */
struct rts {
	uint64_t id;
	struct remote_buffer key;
	bool has_key;
};

/* Registers the payload for the peer's get or put. False if it is too short, or is refused. */
bool rendezvous_register(struct op *op, bool writable, struct remote_buffer *key);

/* Adds a wire_rts to the operation's own head. `key` may be NULL. */
void rendezvous_append_rts(struct op *op, const struct remote_buffer *key);

bool rendezvous_take_rts(struct frame *frame, struct rts *rts, size_t *length);

/* These move op->length bytes, from the peer or to it, and then release a hold. */
void rendezvous_pull(struct op *op, const struct rts *rts);
void rendezvous_push(struct op *op, const struct rts *rts);
/* A pull into one host buffer, which the link no longer has on return. */
void rendezvous_pull_at_once(struct op *op, const struct rts *rts);

/* Ends the peer's operation with no data. `why` is for an error. */
void rendezvous_say_done(struct channel *channel, uint64_t id, int error, const char *why);

void rendezvous_on_piece(struct channel *channel, struct frame *frame);
void rendezvous_on_cts(struct channel *channel, struct frame *frame);
void rendezvous_on_done(struct channel *channel, struct frame *frame);

#endif
