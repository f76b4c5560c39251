/* Checking requests, and making operations of those that go to a peer. */
#include "protocol/transfer/request.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "object/error_data.h"
#include "object/offer.h"
#include "protocol/endpoint/trigger.h"
#include "protocol/session/identity.h"
#include "protocol/session/session.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/compose.h"

/* The top four bits are left to providers, and a utility provider above us may leak its own. */
#define IGNORED_FLAGS ((COMPLETION_FLAGS & ~FI_MULTICAST) | UINT64_C(0xf) << 60)

#define invalid(endpoint, error, ...)                                                              \
	refuse((endpoint)->provider, FI_LOG_EP_DATA, error, __VA_ARGS__)

int request_add_flags(const struct context *context, struct request *request, uint64_t flags)
{
	uint64_t known = request->flags & FI_RECV ? REQUEST_RX_FLAGS : REQUEST_TX_FLAGS;

	request->flags |= flags & known;
	flags &= ~(known | IGNORED_FLAGS);
	if (!flags)
		return 0;
	return invalid(&context->endpoint, -FI_EBADFLAGS,
		       "flags %#" PRIx64 " do not apply to this call\n", flags);
}

static enum transfer_kind kind_of(uint64_t flags)
{
	if (flags & (FI_RMA | FI_ATOMIC))
		return flags & FI_RMA ? TRANSFER_RMA : TRANSFER_ATOMIC;
	return flags & FI_TAGGED ? TRANSFER_TAGGED : TRANSFER_MSG;
}

static int check_receive(const struct endpoint *endpoint, struct request *request)
{
	uint64_t flags = request->flags;

	request->least_free = endpoint->min_multi_recv;
	if ((flags & FI_MULTI_RECV) && request->count != 1)
		return invalid(endpoint, -FI_EINVAL, "FI_MULTI_RECV takes exactly one buffer\n");
	if ((flags & FI_DISCARD) && !(flags & (FI_PEEK | FI_CLAIM)))
		return invalid(endpoint, -FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM\n");
	if ((flags & FI_CLAIM) && !request->context)
		return invalid(endpoint, -FI_EINVAL, "FI_CLAIM needs a context\n");
	return 0;
}

static size_t ranges_length(const struct remote *remote)
{
	size_t length = 0;

	for (size_t i = 0; i < remote->range_count; i++) {
		if (__builtin_add_overflow(length, remote->ranges[i].len, &length))
			return SIZE_MAX;
	}
	return length;
}

static int check_atomic(const struct endpoint *endpoint, struct request *request)
{
	const struct remote *remote = request->remote;

	if (remote->op == FI_ATOMIC_READ)
		request->length = ranges_length(remote);
	if (request->length > ATOMIC_LIMIT)
		return invalid(endpoint, -FI_EMSGSIZE, "an atomic takes at most %zu bytes\n",
			       ATOMIC_LIMIT);
	if ((remote->form != ARITHMETIC_BASE &&
	     iov_length(remote->result, remote->result_count) < request->length) ||
	    (remote->form == ARITHMETIC_COMPARE &&
	     iov_length(remote->compare, remote->compare_count) < request->length) ||
	    iov_has_null(remote->result, remote->result_count) ||
	    iov_has_null(remote->compare, remote->compare_count))
		return invalid(
			endpoint, -FI_EINVAL,
			"the result or compare buffers are NULL, or shorter than the operand\n");
	return 0;
}

static int check_transmit(const struct endpoint *endpoint, struct request *request)
{
	enum transfer_kind kind = kind_of(request->flags);
	int error = kind == TRANSFER_ATOMIC ? check_atomic(endpoint, request) : 0;
	size_t inject_size = min_size(endpoint->inject_size[kind], OFFER_INJECT_SIZE);

	if (error)
		return error;
	if (kind == TRANSFER_RMA && (request->flags & FI_READ)) {
		request->flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
		request->length = min_size(request->length, ranges_length(request->remote));
	}
	if (request->remote && ranges_length(request->remote) < request->length)
		return invalid(endpoint, -FI_EINVAL,
			       "the remote ranges are shorter than the %zu local bytes\n",
			       request->length);
	if (request->length > endpoint->max_size[kind])
		return invalid(endpoint, -FI_EMSGSIZE,
			       "%zu bytes are over the endpoint's limit, %zu\n", request->length,
			       endpoint->max_size[kind]);
	if ((request->flags & FI_INJECT) && request->length > inject_size)
		return invalid(endpoint, -FI_EMSGSIZE, "%zu bytes are over the inject size, %zu\n",
			       request->length, inject_size);
	return 0;
}

int request_check(const struct context *context, struct request *request)
{
	const struct endpoint *endpoint = &context->endpoint;
	uint64_t flags = request->flags;

	if (!endpoint->enabled)
		return invalid(endpoint, -FI_EOPBADSTATE, "call fi_enable first\n");
	if ((flags & FI_RECV) && (flags & (FI_PEEK | FI_DISCARD)))
		request->count = 0;
	if (request->count > IOV_LIMIT || (request->count && !request->iov))
		return invalid(endpoint, -FI_EINVAL,
			       "a list of buffers has at most %d, and is not NULL\n", IOV_LIMIT);
	request->length = iov_length(request->iov, request->count);
	if (iov_has_null(request->iov, request->count)) {
		if ((flags & (FI_RECV | FI_MULTI_RECV)) != FI_RECV)
			return invalid(endpoint, -FI_EINVAL, "a buffer with a length is NULL\n");
		/* Existing programs post these for empty messages. Any other ends in FI_ETRUNC. */
		log_warn(endpoint->provider, FI_LOG_EP_DATA,
			 "a receive buffer with a length is NULL, and so has no room\n");
		request->count = request->length = 0;
	}
	if (flags & FI_RECV)
		return check_receive(endpoint, request);
	if (request->length > PTRDIFF_MAX)
		return invalid(endpoint, -FI_EMSGSIZE, "no buffer is that long\n");
	return check_transmit(endpoint, request);
}

static void count_error(struct endpoint *endpoint, int error)
{
	struct transport *transport = container_of(endpoint, struct context, endpoint)->transport;

	/* The application asked for the one, and the other only announces a new peer. */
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
	if (!(op->flags & FI_INJECT) || (op->flags & FI_READ) || op->buffer || !op->length)
		return 0;
	op->buffer = malloc(op->length);
	if (!op->buffer)
		return -FI_ENOMEM;
	iov_gather(op->buffer, op->iov, op->count, 0, op->length);
	op_set_payload(op, &(struct iovec){ op->buffer, op->length }, 1, op->length);
	return 0;
}

/* An inject is never queued, since its caller may not come back to push it out. */
static int turn_inject_away(struct peer *peer)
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

static int transmit(struct op *op)
{
	struct peer *peer = op->peer;
	bool silent = op->flags & REQUEST_SILENT;
	int error = 0;

	if (!peer->channel && silent)
		error = turn_inject_away(peer);
	if (peer->channel)
		error = silent && !session_has_arrived(peer->channel) ? turn_inject_away(peer) : 0;
	/* What goes out ahead of the peer's answer may have to be sent again. */
	if (!error && peer->channel &&
	    (!state_of(peer->channel)->hello_received ||
	     compose_uses_rendezvous(op, peer->channel)))
		error = keep_payload(op);
	if (!error && transmit_try(op))
		return 0;
	if (!error)
		error = silent ? turn_inject_away(peer) : keep_payload(op);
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
	op->flags = flags;
	if (!(flags & (REQUEST_SILENT | COMPLETE_BY_HOOK)))
		op->flags |= context->endpoint.tx_always;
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

/* Charges the operation to its peer. An poll budget that has run out is renewed. */
static bool exhausts_poll_budget(const struct op *op)
{
	struct peer *peer = op->peer;
	const struct channel *channel = peer->channel;
	size_t full = max_size(PEER_POLL_BUDGET, channel ? channel->gather_size : 0);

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

static int start_transmit(struct context *context, const struct request *request)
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
	/* A collective has few at a time, and cannot try again. */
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
	if (error) {
		op_discard(op);
		return error;
	}
	context->wants_pass = exhausts_poll_budget(op);
	return transmit(op);
}

static int start_receive(struct context *context, const struct request *request)
{
	struct pattern pattern = { request->tag, request->ignore, NULL };
	bool claiming = (request->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
	struct endpoint *reporter = context_reporter(context);
	struct peer *peer = NULL;
	size_t ignored;
	int error;

	/* A claim is known by its context alone: Open MPI passes any address with it. */
	if (request->address != FI_ADDR_UNSPEC && !claiming &&
	    context->directed[queue_kind_of(request->flags)]) {
		error = context->transport
				? transport_route(context->transport, request->address, &peer,
						  &ignored)
				: context_shared_source(context, request->address, &peer);
		if (error)
			return error;
		pattern.source = peer->identity;
	}
	error = receive_start(reporter ? reporter : &context->endpoint, context->queue, request,
			      pattern);
	/* A dead peer may have come back. If it has not, trying it fails the receive. */
	if (peer && peer->transport && peer->identity->died && !(request->flags & FI_PEEK))
		peer_connect(peer);
	if (peer && !context->transport)
		peer_release(peer);
	return error;
}

int request_start(struct context *context, const struct request *request)
{
	return request->flags & FI_RECV ? start_receive(context, request)
					: start_transmit(context, request);
}

/*
 * A peek makes a pass only for a program that has made none since its last peek. MPICH probes any
 * source and then receives from any source, and extra passes make the two find different messages.
 */
static void progress_for_peek(struct worker *worker)
{
	if (worker->passes == worker->passes_at_peek)
		worker_progress(worker);
	worker->passes_at_peek = worker->passes;
}

ssize_t request_submit(struct context *context, struct request *request)
{
	struct worker *worker;
	int error = 0;

	/* A shared receive context needs no fi_enable. */
	if (unlikely(!context->endpoint.enabled) && !context->transport)
		error = endpoint_enable(&context->endpoint);
	if (!error)
		error = request_check(context, request);
	if (error)
		return error;
	if (unlikely(request->flags & FI_TRIGGER))
		return trigger_hold_request(context, request);
	worker = context->endpoint.worker;
	worker_enter(worker);
	if (unlikely(request->flags & FI_PEEK))
		progress_for_peek(worker);
	error = request_start(context, request);
	if (unlikely(error == -FI_EAGAIN || context->wants_pass)) {
		worker->own_passes += !error;
		context->wants_pass = false;
		worker_progress(worker);
	}
	worker_leave(worker);
	return error;
}
