/*
 * Shows the hooks a transport's connections, its requests and what arrives. Call these under
 * HOOKED(), or for an operation whose `observed` is set.
 *
 * An arrow is named by its channel, its direction and the number of the message on that channel.
 * Both ends derive the channel's name from the token in the opener's HELLO, so frames carry nothing
 * for it.
 */
#ifndef WEFT_PROTOCOL_SESSION_OBSERVE_H
#define WEFT_PROTOCOL_SESSION_OBSERVE_H

#include "hook/transfer.h"
#include "protocol/session/transport.h"

/* Our HELLO is about to leave. If it opens the channel and has no token, it gets one. */
void observe_hello(struct channel *channel, struct token *token);
/* The peer's HELLO has been handled. */
void observe_answer(struct channel *channel, const struct token *token);
void observe_close(struct channel *channel);

/* A request's life. observe_end() may be called twice. */
void observe_post(struct op *op);
void observe_send(struct op *op, struct channel *channel);
void observe_end(struct op *op);

/* The header of a message, or a peer's access to our memory, has come. */
void observe_message(struct channel *channel, uint64_t control, uint64_t tag, size_t length);
void observe_access(struct channel *channel, uint64_t flags, size_t length);

/* The channel may be NULL. */
void observe_describe_peer(struct hook_peer *result, const struct peer *peer,
			   const struct channel *channel);

#endif
