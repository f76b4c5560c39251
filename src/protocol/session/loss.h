/*
 * Telling both programs when a session between live endpoints has ended with messages missing.
 *
 * Sends that have completed are past failing, so a loss is an error entry without a context. A
 * side that ends a session remembers whether its own frames may not have arrived, and whether it
 * has thrown away the peer's. The next handshake between the same two incarnations carries both
 * doubts, so the receiver's entry comes before any later message. A restarted peer hears nothing.
 * If that handshake is over already, a LOSS frame goes ahead of the requests instead.
 */
#ifndef WEFT_PROTOCOL_SESSION_LOSS_H
#define WEFT_PROTOCOL_SESSION_LOSS_H

#include "protocol/session/transport.h"

/* For a channel that is about to close, while it still has its link and its operations. */
void loss_note(struct channel *channel);

/* For one that its endpoint is about to close, having waited for as long as it may. */
void loss_note_close(struct channel *channel);

/* Whether requests on `next` could reach the peer after some on `current` have been lost. */
bool loss_could_be_overtaken(struct channel *current, const struct channel *next);

/* After that channel has closed: tells the peer of the loss, if it is known to be alive. */
void loss_follow_up(struct peer *peer, const struct channel_state *ended);
void loss_on_notice(struct channel *channel, struct frame *frame);

/* Both handshakes of a new channel have been composed. */
void loss_report(struct channel *channel, const struct peer_hello *peer_hello);

#endif
