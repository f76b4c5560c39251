/*
 * Messages as they arrive: matched to a receive, or kept until one is posted.
 *
 * The engine never stops reading a channel, since the message that is wanted may be the next. To
 * bound the memory of unexpected messages, it asks senders to use rendezvous once they pass
 * FI_WEFT_UNEXPECTED_SIZE.
 */
#ifndef WEFT_PROTOCOL_MESSAGE_MESSAGE_H
#define WEFT_PROTOCOL_MESSAGE_MESSAGE_H

#include "protocol/message/receive.h"
#include "protocol/transfer/rendezvous.h"

enum message_state {
	MESSAGE_HERE,
	MESSAGE_ARRIVING,
	MESSAGE_RENDEZVOUS,
	MESSAGE_UNLOADED, /* an RTS whose sender is closing has sent its payload unasked */
	MESSAGE_LOST,	  /* claimed, and then its channel went down */
};

/* A message that nothing has matched. It holds its peer. */
struct message {
	struct waiting waiting; /* once claimed, its entry is on the queue's list of those */
	struct envelope envelope;
	uint8_t state;
	bool claimed;
	bool has_payload;
	union {
		struct op *op;		 /* while arriving */
		struct channel *channel; /* while it is an RTS */
		void *payload;		 /* once unloaded */
		int error;		 /* once lost */
	};
	struct hash_node claim;	  /* hashed by the claim's context, one to one */
	_Alignas(8) char bytes[]; /* the payload, or a struct kept_rts */
};

/* For a whole FI_MSG or FI_TAGGED message to the first receive context. */
void message_deliver(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		     const void *payload);

/* The handlers of frames; see dispatch.c. */
void message_on_whole(struct channel *channel, struct frame *frame);
void message_on_long(struct channel *channel, struct frame *frame);
void message_on_rts(struct channel *channel, struct frame *frame);
void message_on_recall(struct channel *channel, struct frame *frame);
void message_on_unload(struct channel *channel, struct frame *frame);

/* The operation that takes a message's payload as it comes, or NULL if the channel has failed. */
struct op *message_begin(struct channel *channel, const struct frame *frame, size_t length);

static inline struct message *message_find(struct matcher *matcher, const struct pattern *pattern)
{
	struct waiting *waiting =
		matcher->waiting_count ? matcher_find_waiting(matcher, pattern) : NULL;

	return waiting ? container_of(waiting, struct message, waiting) : NULL;
}

void message_claim(struct message *message, void *context);
struct message *message_find_claimed(struct queue *queue, void *context);

/* These free the message. The receive is not posted, and completes now or when the data is in. */
void message_receive(struct message *message, struct receive *receive);
void message_discard(struct message *message);

/* The channel is closing, so its unmatched RTSs can no longer be answered. */
void message_lose_rts(struct channel *channel);

/* Frees what a transport that is closing has left in a queue. */
void message_drop_all(struct queue *queue, const struct transport *transport);

#endif
