/* Turns requests into operations that go to a peer, and reports how operations end. */
#include "protocol/transfer/request.h"

#include <stdio.h>
#include <stdlib.h>

#include "link/direct.h"
#include "object/error_data.h"
#include "object/offer.h"
#include "protocol/session/identity.h"
#include "protocol/session/observe.h"
#include "protocol/session/session.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/compose.h"
#include "protocol/transfer/early.h"

static void count_error(struct endpoint *endpoint, int error)
{
	struct transport *transport = context_at(endpoint)->transport;

	/* A cancel was asked for, and FI_EADDRNOTAVAIL only announces a new peer. */
	if (transport && error != FI_ECANCELED && error != FI_EADDRNOTAVAIL) {
		transport->errors++;
		transport->last_error = error;
	}
}

void request_report(struct endpoint *endpoint, uint64_t flags, const struct peer *peer,
		    const char *why, struct fi_cq_err_entry *result)
{
	char text[OFFER_ERROR_DATA_SIZE], name[ADDRESS_MAX];

	/*
	 * Errors that are part of normal operation get no err_data, because programs that meet only
	 * those have been known to leave that field uninitialised.
	 */
	result->prov_errno = result->err;
	if (unlikely(result->err))
		count_error(endpoint, result->err);
	if (unlikely(result->err) && peer && !result->err_data && result->err != FI_ETRUNC) {
		const char *cause = why ? why : peer->refusal;
		int length = snprintf(text, sizeof(text), "peer %s: %s",
				      peer_describe(peer, name, sizeof(name)),
				      cause ? cause : fi_strerror(result->err));

		result->prov_errno |= ERROR_HAS_TEXT;
		result->err_data = text;
		result->err_data_size = min_size((size_t)length + 1, sizeof(text));
	}
	endpoint_report(endpoint, flags, result);
}

static void request_done(struct op *op)
{
	uint64_t flags = op->flags & COMPLETION_FLAGS;

	if (likely(!op->error && !(op->flags & COMPLETE_BY_HOOK))) {
		endpoint_complete(op->endpoint, counter_kind_of(flags), op->flags,
				  (struct completion){ { op->context, flags, op->size, NULL, 0, 0 },
						       FI_ADDR_NOTAVAIL });
		return;
	}
	request_report(op->endpoint, op->flags, op->peer, op->why,
		       &(struct fi_cq_err_entry){ .op_context = op->context,
						  .flags = flags,
						  .len = op->error ? 0 : op->size,
						  .tag = flags & FI_TAGGED ? op->tag : 0,
						  .err = -op->error,
						  .src_addr = FI_ADDR_NOTAVAIL });
}

/* For a payload that the application may reuse as soon as the call returns. */
static int keep_payload(struct op *op)
{
	void *copy;

	if (!(op->flags & FI_INJECT) || (op->flags & FI_READ) || op->buffer || op->kept ||
	    !op->length)
		return 0;
	/* A short write fits behind its ranges. */
	if ((op->flags & FI_RMA) && op->head_size + op->length <= sizeof(op->own_head))
		copy = (char *)op->own_head + op->head_size;
	else if (!(copy = op->buffer = malloc(op->length)))
		return -FI_ENOMEM;
	buffer_gather(copy, op->iov, op->count, 0, op->length);
	op_set_payload(op, &(struct buffer){ copy, op->length, NULL }, 1, op->length);
	op->kept = true;
	return 0;
}

/* An inject is never queued, since its caller may not come back to push it out. */
static int refuse_inject(struct peer *peer)
{
	int error;

	if (!peer->channel && !peer->inject_error) {
		peer->inject_waits = true;
		peer_connect(peer);
	} else if (peer->channel && !state_of(peer->channel)->hello_received) {
		peer->inject_waits = true;
	}
	error = peer->inject_error;
	peer->inject_error = 0;
	return error ? error : -FI_EAGAIN;
}

/* A link with offers ends every access at once, and recalls an inject from its own frame. */
static bool may_keep_access(const struct channel *channel)
{
	return channel->ops->direct && !channel->ops->direct->offer;
}

static int transmit(struct op *op)
{
	struct peer *peer = op->peer;
	bool silent = op->flags & REQUEST_SILENT;
	int error = 0;

	if (!peer->channel && silent)
		error = refuse_inject(peer);
	if (peer->channel)
		error = silent && !session_has_arrived(peer->channel) ? refuse_inject(peer) : 0;
	/*
	 * Frames sent before the peer's HELLO may be sent again, an RTS sends later, and a direct
	 * access may come later.
	 */
	if (!error && peer->channel &&
	    (!state_of(peer->channel)->hello_received ||
	     ((op->flags & FI_RMA) && may_keep_access(peer->channel)) ||
	     compose_uses_rendezvous(op, peer->channel)))
		error = keep_payload(op);
	if (!error && transmit_try(op))
		return 0;
	if (!error)
		error = silent ? refuse_inject(peer) : keep_payload(op);
	if (error)
		op_discard(op);
	else
		transmit_enqueue(op);
	return error;
}

static struct op *new_request(struct context *context, struct peer *peer, uint64_t flags,
			      void *user_context, size_t length)
{
	struct op *op = op_new(context->transport, request_done);

	if (!op)
		return NULL;
	context->transport->ops.requests++;
	op->peer = peer_hold(peer);
	op->endpoint = &context->endpoint;
	op->context = user_context;
	op->flags = endpoint_tx_flags(&context->endpoint, flags);
	if (!(flags & REQUEST_SILENT))
		op_list(op);
	op->size = length;
	return op;
}

void request_await_ack(struct context *context, struct channel *channel, uint64_t flags,
		       void *user_context, uint64_t tag, size_t length)
{
	struct op *op = new_request(context, state_of(channel)->peer, flags, user_context, length);

	assert(op);
	op->tag = tag;
	transmit_await_ack(op, channel);
}

/* Charges the operation to its peer's poll budget, and renews that if it has run out. */
static bool exhausts_poll_budget(const struct op *op)
{
	struct peer *peer = op->peer;
	const struct channel *channel = peer->channel;
	size_t full = max_size(PEER_POLL_BUDGET, channel ? channel->burst_size : 0);

	peer->poll_budget -= MESSAGE_WEIGHT;
	if (!channel || !compose_uses_rendezvous(op, channel))
		peer->poll_budget -= (int64_t)min_size(op->size, full);
	if (peer->poll_budget >= 0)
		return false;
	peer->poll_budget = (int64_t)full;
	/* A pass that comes so seldom must not miss the news. */
	if (full > PEER_POLL_BUDGET)
		worker_ask_epoll_next(op->transport->worker);
	return true;
}

static bool transmit_small_access(struct context *context, const struct request *request)
{
	struct early_frame frame;
	struct op *op;

	if (!early_send(context, request, &frame))
		return false;
	op = new_request(context, state_of(frame.channel)->peer, request->flags, request->context,
			 request->length);
	assert(op);
	compose_prepare(op, request);
	op->ticket = frame.ticket;
	context->wants_pass = exhausts_poll_budget(op);
	transmit_catch_up(op, frame.channel, frame.plan);
	assert(op->control == frame.control && op->tag == frame.tag);
	return true;
}

static out_of_line int transmit_request(struct context *context, const struct request *request)
{
	struct transport *transport = context->transport;
	size_t receive_context;
	struct peer *peer;
	struct op *op;
	int error = transport_route(transport, request->address, &peer, &receive_context);

	if (!error && unlikely(!peer->channel))
		error = identity_forbids_connecting(peer);
	if (error)
		return error;
	/* Collectives are exempt: they have few operations at a time, and cannot retry. */
	if (transport->ops.requests >= transport->request_limit &&
	    !(request->flags & FI_COLLECTIVE))
		return -FI_EAGAIN;
	op = new_request(context, peer, request->flags, request->context, request->length);
	if (!op)
		return -FI_ENOMEM;
	op->control = receive_context << FRAME_CONTEXT_SHIFT |
		      (op->flags & FI_REMOTE_CQ_DATA ? FRAME_CQ_DATA : 0);
	op->data = op->flags & FI_REMOTE_CQ_DATA ? request->data : 0;
	error = compose_prepare(op, request);
	/* A failed copy has a reason, which only a completion can carry. */
	if (unlikely(error) && op->why && !(op->flags & REQUEST_SILENT)) {
		op_end(op, error);
		return 0;
	}
	if (error) {
		op_discard(op);
		return error;
	}
	HOOKED(observe_post(op));
	context->wants_pass = exhausts_poll_budget(op);
	return transmit(op);
}

int request_transmit(struct context *context, const struct request *request)
{
	if ((request->flags & (FI_RMA | FI_ATOMIC)) && transmit_small_access(context, request))
		return 0;
	return transmit_request(context, request);
}
