/* A request is any data call of the API, in one form. The fast paths skip it; all else uses it. */
#ifndef WEFT_PROTOCOL_TRANSFER_REQUEST_H
#define WEFT_PROTOCOL_TRANSFER_REQUEST_H

#include <rdma/fi_rma.h>

#include "base/arithmetic.h"
#include "protocol/endpoint/context.h"

/* In a request's flags: it came from an inject call, so no later call is promised. */
#define REQUEST_SILENT (UINT64_C(1) << 60)

struct request {
	/* What it is, in the flags of its completion, such as FI_TAGGED | FI_SEND; and how. */
	uint64_t flags;
	void *context;
	fi_addr_t address;
	uint64_t tag;
	uint64_t ignore;
	uint64_t data;
	const struct iovec *iov;
	size_t count;
	const struct remote *remote; /* for RMA and atomics */

	/* Filled in by request_check(). */
	size_t length;
	size_t least_free;
};

struct remote {
	struct fi_rma_iov ranges[IOV_LIMIT];
	size_t range_count;

	/* For atomics, with every list in bytes. */
	enum arithmetic_form form;
	enum fi_datatype datatype;
	enum fi_op op;
	struct iovec compare[IOV_LIMIT];
	size_t compare_count;
	struct iovec result[IOV_LIMIT];
	size_t result_count;
};

/* What an application may pass. Some name the kind of call too, which does no harm. */
#define REQUEST_COMMON_FLAGS                                                                       \
	(FI_COMPLETION | FI_MORE | FI_TRIGGER | FI_INJECT | FI_INJECT_COMPLETE |                   \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_REMOTE_CQ_DATA)
#define REQUEST_TX_FLAGS (REQUEST_COMMON_FLAGS | FI_FENCE)
#define REQUEST_RX_FLAGS (REQUEST_COMMON_FLAGS | FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD)

/* The flags of the calls that take none. */
static inline uint64_t default_tx_flags(const struct handle *handle)
{
	return handle->tx_flags & REQUEST_TX_FLAGS & ~FI_REMOTE_CQ_DATA;
}

/* Adds the flags that the application passed to those that say what the request is. */
int request_add_flags(const struct context *context, struct request *request, uint64_t flags);

/* Checks a request against the endpoint's state and limits, and logs what is wrong. */
int request_check(const struct context *context, struct request *request);

/* Starts a request that has been checked. The caller is inside the worker, and in no upcall. */
int request_start(struct context *context, const struct request *request);

/* Checks and starts a request, or holds it for its trigger, from outside the worker. */
ssize_t request_submit(struct context *context, struct request *request);

static inline bool request_has_room(const struct transport *transport)
{
	return transport->ops.pool.free && transport->ops.requests < transport->request_limit;
}

/*
 * Makes the operation for a message that has already left with FRAME_WANTS_ACK, so that the peer
 * need not wait for that. The caller saw request_has_room() before it sent.
 */
void request_await_ack(struct context *context, struct channel *channel, uint64_t flags,
		       void *user_context, uint64_t tag, size_t length);

/* endpoint_report(), where a failure also gets a sentence that names the peer and the cause. */
void request_report(struct endpoint *endpoint, uint64_t flags, const struct peer *peer,
		    const char *why, struct fi_cq_err_entry *result);

#endif
