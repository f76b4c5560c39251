/*
 * Watching for targets that have stopped polling. When none of a channel's offers has been answered
 * for a moment, they are recalled and carried out directly. A read whose reply has dried up is done
 * again in that way. Nothing tells us when a peer reads a
 * message, so an access that waits for that is tried again from here too.
 */
#ifndef WEFT_PROTOCOL_SESSION_RECALL_H
#define WEFT_PROTOCOL_SESSION_RECALL_H

#include "protocol/session/op.h"

/* A transport's. The poller is in the worker only while there are channels to watch. */
struct recaller {
	struct poller poller;
	struct timer alarm; /* ends a sleep */
	struct list channels;
	uint64_t next_look;
};

void recall_init(struct recaller *recaller);
void recall_stop(struct recaller *recaller);

/* Marks a started request as an offer, and no longer. */
void recall_watch(struct op *op);
void recall_forget(struct op *op);

/* Pumps the channel again soon, and then less and less often. */
void recall_retry_later(struct channel *channel);

#endif
