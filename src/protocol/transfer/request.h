/* The sending side of the protocol: a request becomes an operation, which ends in a report. */
#ifndef WEFT_PROTOCOL_TRANSFER_REQUEST_H
#define WEFT_PROTOCOL_TRANSFER_REQUEST_H

#include "object/request.h"
#include "protocol/session/transport.h"

/*
 * What takes requests for the protocol: an endpoint, a context of a scalable endpoint, or a shared
 * receive context. They differ only in whose transport they send through and whose queue they post
 * to.
 */
struct context {
	struct endpoint endpoint;
	struct transport *transport; /* NULL for a shared receive context */
	struct queue *queue;	     /* NULL where it cannot receive */
	bool directed[QUEUE_KINDS];  /* a receive's source address counts */
	bool wants_pass;	     /* a peer's poll budget has run out */
};

static inline struct context *context_at(struct endpoint *endpoint)
{
	return container_of(endpoint, struct context, endpoint);
}

static inline uint64_t queue_flag(enum queue_kind kind)
{
	return kind == QUEUE_TAGGED ? FI_TAGGED : kind == QUEUE_MSG ? FI_MSG : FI_COLLECTIVE;
}

static inline enum queue_kind queue_kind_of(uint64_t flags)
{
	return flags & FI_TAGGED ? QUEUE_TAGGED : flags & FI_MSG ? QUEUE_MSG : QUEUE_COLLECTIVE;
}

/* Starts any checked request but a receive. The caller is inside the worker, and in no upcall. */
int request_transmit(struct context *context, const struct request *request);

static inline bool request_has_room(const struct transport *transport)
{
	return transport->ops.pool.free && transport->ops.requests < transport->request_limit;
}

/*
 * Makes the operation that waits for the acknowledgement of a message that has already been sent,
 * which keeps this work out of the message's latency. The caller checked request_has_room() first.
 */
void request_await_ack(struct context *context, struct channel *channel, uint64_t flags,
		       void *user_context, uint64_t tag, size_t length);

/* endpoint_report(), where a failure also gets a sentence that names the peer and the cause. */
void request_report(struct endpoint *endpoint, uint64_t flags, const struct peer *peer,
		    const char *why, struct fi_cq_err_entry *result);

#endif
