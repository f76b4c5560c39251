/*
 * Payloads that wait at their source until the other side has a place for them. That side copies
 * them itself if the link has zcopies, and otherwise asks for DATA frames.
 */
#ifndef WEFT_PROTOCOL_TRANSFER_RENDEZVOUS_H
#define WEFT_PROTOCOL_TRANSFER_RENDEZVOUS_H

#include "protocol/session/op.h"

/* A wire_rts, read. */
struct rts {
	uint64_t id;
	struct remote_buffer key;
	bool has_key;
};

/* Lets the peer at the operation's payload, if the link can and it is long enough to pay. */
bool rendezvous_register(struct op *op, bool writable, struct remote_buffer *key);

/* Adds a wire_rts to the operation's own head. `key` may be NULL. */
void rendezvous_append_rts(struct op *op, const struct remote_buffer *key);

bool rendezvous_take_rts(struct frame *frame, struct rts *rts, size_t *length);

/* These move op->length bytes, from the peer or to it, and then release a hold. */
void rendezvous_pull(struct op *op, const struct rts *rts);
void rendezvous_push(struct op *op, const struct rts *rts);

/* Ends the peer's operation with no data. `why` is for an error. */
void rendezvous_say_done(struct channel *channel, uint64_t id, int error, const char *why);

/*
 * An inject toward a peer that throttles us is copied and offered. These are for a transport that
 * is closing: they send such payloads unasked, and tell whether the peer still needs one.
 */
void rendezvous_unload_injects(struct channel *channel);
bool rendezvous_holds_injects(const struct channel *channel);

void rendezvous_on_cts(struct channel *channel, struct frame *frame);
void rendezvous_on_done(struct channel *channel, struct frame *frame);

#endif
