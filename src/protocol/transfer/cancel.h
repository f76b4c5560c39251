/*
 * Cancelling sends, reads, writes and atomics, with no help from the peer. A receive that has been
 * matched is cancelled only when its receive context closes, since that loses its message.
 *
 * The program gets its completion and its memory at once. What the peer has already seen of the
 * operation is ended by a RECALL or an ABORT frame, whenever the link has room for one; until then
 * the operation lives on without memory. Frames that the link has already taken are sent from a
 * copy, so a cancelled operation may still take effect, but never with other bytes than its own.
 */
#ifndef WEFT_PROTOCOL_TRANSFER_CANCEL_H
#define WEFT_PROTOCOL_TRANSFER_CANCEL_H

#include "protocol/session/transport.h"

/* Cancels the endpoint's oldest operation with this context. Returns false if there is none. */
bool cancel_operation(struct transport *transport, const struct endpoint *endpoint,
		      const void *context);

/* Cancels every operation of one endpoint or context. The others on the transport go on. */
void cancel_all(struct transport *transport, const struct endpoint *endpoint);

/* Ends the reply to a read early, and gives its memory back now. May be called from an upcall. */
void cancel_reply(struct op *op);

void cancel_on_abort(struct channel *channel, struct frame *frame);

#endif
