/* The first and the last frame of a channel. */
#ifndef WEFT_PROTOCOL_SESSION_HANDSHAKE_H
#define WEFT_PROTOCOL_SESSION_HANDSHAKE_H

#include "protocol/session/transport.h"

#define HELLO_LIMIT                                                                                \
	(sizeof(struct wire_hello) + ADDRESS_MAX + ALIAS_LIMIT * FI_NAME_MAX + PRIVATE_DATA_LIMIT)

/* The role of connectionless endpoints. */
extern const struct transport_role connectionless_role;

/* Private data past PRIVATE_DATA_LIMIT is cut off, as the manual asks. */
void handshake_send_hello(struct channel *channel, const void *private_data, size_t size);
void handshake_say_goodbye(struct channel *channel, enum goodbye reason, const void *private_data,
			   size_t size);

/* Says goodbye for a reason that is our refusal, and takes the channel down. */
void handshake_turn_away(struct channel *channel, enum goodbye reason);

/* Judges a new channel's first frame by its header. If false, the channel has been refused. */
bool handshake_admits(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data);

void handshake_on_hello(struct channel *channel, struct frame *frame);
void handshake_on_goodbye(struct channel *channel, struct frame *frame);

#endif
