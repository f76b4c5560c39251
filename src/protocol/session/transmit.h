/* Turning operations into frames, in order, as fast as the link takes them. */
#ifndef WEFT_PROTOCOL_SESSION_TRANSMIT_H
#define WEFT_PROTOCOL_SESSION_TRANSMIT_H

#include "protocol/session/direct.h"

/*
 * Sends a request at once, if nothing is ahead of it and the link takes its first frame; it then
 * belongs to the engine. If false, it is still the caller's, to enqueue or to discard.
 */
bool transmit_try(struct op *op);

/* Puts a request behind the peer's others, and connects if need be. */
void transmit_enqueue(struct op *op);

/* A reply, which is copied. It carries the acknowledgements owed, and passes all requests. */
void transmit_control(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		      const void *payload, size_t size);

/* Sends the operation's payload as DATA for the peer's `remote_id`, and then releases a hold. */
void transmit_stream(struct op *op, uint64_t remote_id);

void transmit_pump(struct channel *channel);

/* The peer has carried out that many more of the frames that wanted an acknowledgement. */
void transmit_acknowledged(struct channel *channel, size_t count);

/*
 * Sends the only frame of a read, write or atomic that has no operation yet, as an offer if there
 * is a place for a `ticket`. Returns false, with nothing changed, if the link refuses it.
 */
bool transmit_early(struct channel *channel, uint64_t control, uint64_t flags, uint64_t tag,
		    struct buffer payload, uint64_t *ticket);
/* Starts that frame's operation, as one that has been sent. */
void transmit_catch_up(struct op *op, struct channel *channel, enum plan plan);

/* For a request whose only frame the caller has sent itself. */
void transmit_await_ack(struct op *op, struct channel *channel);

/*
 * An inject toward a peer that throttles us is copied, and only its RTS is sent. A transport
 * that is closing sends such payloads unasked.
 */
void transmit_held_injects(struct channel *channel);
/* Whether an inject is held like that, is a pending direct access, or has come back from one. */
bool transmit_holds_injects(const struct channel *channel);

#endif
