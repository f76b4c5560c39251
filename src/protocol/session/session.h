/*
 * A session is the stream of frames between two endpoints. On a link with resume_ops it outlives
 * its connection, and its channel then has a struct session.
 *
 * It is named by a secret token from the handshake. When its connection breaks, each side that can
 * reach the other connects anew, and they exchange the token and their positions; the link then
 * goes on from there, and the operations notice nothing. A refusal shows that the peer has died.
 * A parked session has no connection on purpose, and gets one when there is something to send.
 *
 * The functions here do nothing for a channel without a struct session.
 */
#ifndef WEFT_PROTOCOL_SESSION_SESSION_H
#define WEFT_PROTOCOL_SESSION_SESSION_H

#include "protocol/session/transport.h"

/*
 * Before our handshake. `token` is the peer's, or NULL if we are the opener. `address` is where to
 * connect again; with a size of 0 we wait for the peer to. Without memory, the channel fails.
 */
void session_open(struct channel *channel, const struct token *token, const void *address,
		  size_t size);
/* For any channel that is about to close, which may also be an attempt to resume one. */
void session_close(struct channel *channel);

/* Fills in the session's part of our handshake. */
void session_describe(const struct channel *channel, struct wire_hello *hello);

/* Whether a handshake with this token has been overtaken by an attempt to resume it. */
bool session_is_known(const struct channel *channel, const struct token *token);

/*
 * Whether the peer's host is known to hold the connection. One whose listener has a full queue
 * lets a connection seem to succeed, and then drops what comes on it.
 */
bool session_has_arrived(struct channel *channel);

/* There is something to send, so a parked session needs a connection. */
void session_wake(struct channel *channel);

/* From the task of any channel. */
void session_run(struct channel *channel);

void session_forbid_parking(struct channel *channel);
bool session_may_park(const struct channel *channel);

/* Checks now and then that a parked session's peer lives. Returns false if it is not parked. */
bool session_watch_parked(struct channel *channel, uint64_t now);

void session_on_resume(struct channel *channel, struct frame *frame);
/* A goodbye in answer to our RESUME. */
void session_on_refusal(struct channel *channel, struct frame *frame);

#endif
