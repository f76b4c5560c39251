/* Shows the hooks the lives of receives and of unexpected messages. Call these under HOOKED(). */
#ifndef WEFT_PROTOCOL_MESSAGE_OBSERVE_RECEIVE_H
#define WEFT_PROTOCOL_MESSAGE_OBSERVE_RECEIVE_H

#include "protocol/message/message.h"
#include "protocol/session/observe.h"

void observe_receive_post(const struct receive *receive);

/* The envelope is NULL if the receive ends with no message. */
void observe_receive_end(const struct receive *receive, const struct envelope *envelope, int error);

/* EVENT_BEGIN when the message is kept, and EVENT_END when it is freed. */
void observe_unexpected(const struct message *message, enum event_phase phase);

#endif
