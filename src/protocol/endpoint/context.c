/* What all contexts have in common, and the endpoints that own a transport. */
#include "protocol/endpoint/context.h"

#include <stdlib.h>

#include "object/offer.h"
#include "object/unsupported.h"
#include "protocol/endpoint/trigger.h"
#include "protocol/inspect/profile.h"
#include "protocol/message/message.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"
#include "protocol/transfer/cancel.h"

_Static_assert(OFFER_IOV_LIMIT == IOV_LIMIT && OFFER_CONTEXT_LIMIT == FRAME_CONTEXTS &&
		       OFFER_INJECT_SIZE + OP_HEAD_SIZE <= CHANNEL_SEND_MIN,
	       "the offer is what the protocol can do");

static int open_ops(struct endpoint *endpoint, const char *name, uint64_t flags, void **ops,
		    void *user_context)
{
	return profile_open(container_of(endpoint, struct context, endpoint)->transport, name,
			    flags, ops, user_context);
}

void *context_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		  const struct fi_info *info, size_t fid_class, uint64_t directions,
		  void *user_context)
{
	struct endpoint *endpoint =
		endpoint_new(size, class, domain, info, fid_class, user_context);
	struct context *context = context_at(endpoint);
	uint64_t directed = FI_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV;

	if (!endpoint)
		return NULL;
	endpoint->open_ops = open_ops;
	endpoint->forget_triggers = trigger_forget;
	/*
	 * Programs use kinds of call that they did not ask for, and other implementations let them.
	 * So only an endpoint that was opened as send-only or receive-only is held to its caps.
	 */
	endpoint->calls = directions ? FI_MSG | FI_TAGGED | directions : 0;
	if (directions & FI_SEND)
		endpoint->calls |= FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;
	if (fid_class == FI_CLASS_EP && (endpoint->caps & (FI_SEND | FI_RECV)))
		endpoint->calls &= endpoint->caps | ~(FI_SEND | FI_RECV);
	endpoint_limit_sizes(endpoint, OFFER_INJECT_SIZE, SIZE_MAX);
	if (info->ep_attr->type == FI_EP_MSG)
		return context;
	context->directed[QUEUE_MSG] = endpoint->caps & directed;
	context->directed[QUEUE_TAGGED] = endpoint->caps & (directed | FI_TAGGED_DIRECTED_RECV);
	context->directed[QUEUE_COLLECTIVE] = true;
	return context;
}

void context_allow_shortcuts(struct context *context)
{
	struct endpoint *endpoint = &context->endpoint;
	/* Hooks see only the general path. */
	uint64_t calls = hooks_enabled ? 0 : endpoint->calls;

	if (endpoint->domain->hmem.active) {
		endpoint->host_shortcuts = calls & (FI_SEND | FI_RECV);
		return;
	}
	endpoint->domain->has_shortcuts = true;
	endpoint->fast_send = calls & FI_SEND;
	/* The shortcut for receives drops the descriptor. */
	endpoint->fast_receive = (calls & FI_RECV) && !endpoint->domain->uses_descriptors;
}

struct endpoint *context_reporter(struct context *context)
{
	struct shared_receiver *shared = container_of(context, struct shared_receiver, context);

	if (context->transport || context->endpoint.rx_cq)
		return &context->endpoint;
	if (list_empty(&shared->endpoints))
		return NULL;
	return &list_first(&shared->endpoints, struct protocol_endpoint, shared_entry)
			->context.endpoint;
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
	/* A dead peer may have restarted. If not, the failed connect fails the receive. */
	if (peer && peer->transport && peer->identity->died && !(request->flags & FI_PEEK))
		peer_connect(peer);
	if (peer && !context->transport)
		peer_release(peer);
	return error;
}

int request_start(struct context *context, const struct request *request)
{
	return request->flags & FI_RECV ? start_receive(context, request)
					: request_transmit(context, request);
}

/*
 * A peek makes progress only if the program has made none since its last peek. MPICH probes any
 * source and then receives from any source, and extra progress makes the two find different
 * messages.
 */
static void progress_for_peek(struct worker *worker)
{
	if (worker->passes == worker->passes_at_peek)
		worker_progress(worker);
	worker->passes_at_peek = worker->passes;
}

int context_submit(struct endpoint *endpoint, const struct request *request)
{
	struct context *context = context_at(endpoint);
	struct worker *worker = endpoint->worker;
	int error;

	if (unlikely(request->flags & FI_PEEK))
		progress_for_peek(worker);
	error = request_start(context, request);
	if (unlikely(error == -FI_EAGAIN || context->wants_pass)) {
		worker->own_passes += !error;
		context->wants_pass = false;
		worker_progress(worker);
	}
	return error;
}

/*
 * A peer's death fails its operations together. A program that reads the first entry and cancels
 * the other operations may then take nothing but FI_ECANCELED as their end; Mercury does so.
 */
static void cancel_unread_failure(const struct endpoint *endpoint, const void *user_context)
{
	if (!endpoint || !user_context)
		return;
	if (endpoint->rx_cq && cq_cancel_error(endpoint->rx_cq, user_context))
		return;
	if (endpoint->tx_cq && endpoint->tx_cq != endpoint->rx_cq)
		cq_cancel_error(endpoint->tx_cq, user_context);
}

void context_cancel(struct endpoint *endpoint, void *user_context)
{
	struct context *context = context_at(endpoint);

	if (context->queue &&
	    receive_cancel(context_reporter(context), context->queue, user_context))
		return;
	if (trigger_cancel(context, user_context) ||
	    (context->transport && cancel_operation(context->transport, endpoint, user_context)))
		return;
	cancel_unread_failure(context_reporter(context), user_context);
}

int protocol_endpoint_bind(struct endpoint *endpoint, struct fid *fid, uint64_t flags)
{
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);
	struct shared_receiver *shared =
		container_of(fid, struct shared_receiver, context.endpoint.handle.fid.fid);

	if (fid->fclass != FI_CLASS_SRX_CTX || ep->shared || endpoint->worker ||
	    endpoint->handle.fid.fid.fclass != FI_CLASS_EP ||
	    shared->context.endpoint.domain != endpoint->domain)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "cannot bind: an endpoint takes CQs, counters, an AV, an EQ and one "
			      "shared context of each direction, all of its own domain\n");
	shared->context.endpoint.references++;
	ep->shared = shared;
	ep->context.queue = ep->transport.receivers[0].queue = &shared->queue;
	ep->transport.shared_peers = &shared->shared_peers;
	if (shared->queue.owner)
		endpoint->calls &= ~FI_RECV;
	endpoint->worker = shared->context.endpoint.worker;
	worker_hold(endpoint->worker);
	return 0;
}

static int join_shared(struct protocol_endpoint *ep)
{
	struct endpoint *endpoint = &ep->context.endpoint;
	struct context *shared = &ep->shared->context;

	if (endpoint->av && shared->endpoint.av && endpoint->av != shared->endpoint.av)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "endpoints that share a receive context must share their AV\n");
	list_append(&ep->shared->endpoints, &ep->shared_entry);
	return 0;
}

int protocol_endpoint_enable(struct endpoint *endpoint)
{
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);
	struct transport *transport = &ep->transport;
	int error = ep->shared ? join_shared(ep) : 0;

	if (error)
		return error;
	if (transport->role->type == FI_EP_RDM)
		transport->av = endpoint->av;
	if (ep->context.queue)
		transport->receivers[0].endpoint = endpoint;
	error = transport_start(transport, endpoint->worker);
	if (error) {
		list_remove(&ep->shared_entry);
		return error;
	}
	context_allow_shortcuts(&ep->context);
	inventory_add(&ep->inventory_entry, transport);
	return 0;
}

void protocol_endpoint_disable(struct endpoint *endpoint)
{
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);
	struct transport *transport = &ep->transport;

	list_remove(&ep->shared_entry);
	/* A shared context's receive outlives this endpoint, so its failure must be reported. */
	transport->stopping = !ep->shared;
	for (size_t i = 0; i < transport->receiver_count; i++)
		queue_drop_receives(&ep->queues[i]);
	transport_disconnect(transport);
	for (size_t i = 0; i < transport->receiver_count; i++)
		message_drop_all(transport->receivers[i].queue, transport);
	inventory_remove(&ep->inventory_entry);
	transport_stop(transport);
}

void protocol_endpoint_destroy(struct endpoint *endpoint)
{
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);

	if (ep->shared)
		ep->shared->context.endpoint.references--;
	for (size_t i = 0; i < ep->transport.receiver_count; i++)
		queue_destroy(&ep->queues[i]);
	free(ep->queues);
	free(ep->transport.receivers);
	free(ep->taken);
	transport_destroy(&ep->transport);
}

int protocol_endpoint_set_name(fid_t fid, void *name, size_t size)
{
	return transport_set_name(context_of((struct fid_ep *)fid)->transport, name, size);
}

int protocol_endpoint_get_name(fid_t fid, void *name, size_t *size)
{
	return transport_get_name(context_of((struct fid_ep *)fid)->transport, name, size);
}

struct fi_ops_cm connectionless_cm_ops = {
	CONNECTIONLESS_CM_OPS,
	.setname = protocol_endpoint_set_name,
	.getname = protocol_endpoint_get_name,
	UNSUPPORTED(fi_ops_cm, join),
};

static int add_receivers(struct protocol_endpoint *ep, size_t count)
{
	struct transport *transport = &ep->transport;

	ep->queues = calloc(count, sizeof(*ep->queues));
	transport->receivers = calloc(count, sizeof(*transport->receivers));
	if (!ep->queues || !transport->receivers)
		return -FI_ENOMEM;
	transport->receiver_count = count;
	for (size_t i = 0; i < count; i++) {
		queue_init(&ep->queues[i]);
		transport->receivers[i].queue = &ep->queues[i];
	}
	return 0;
}

const struct transport_upcalls protocol_upcalls = {
	.lose_rts = message_lose_rts,
	.redirect = receive_redirect,
	.peer_died = receive_fail_directed,
	.peer_left = receive_fail_collective,
	.report = request_report,
};

int protocol_endpoint_open(struct domain *domain, const struct fi_info *info,
			   const struct endpoint_class *class, const struct transport_role *role,
			   size_t fid_class, struct fid_ep **result, void *context)
{
	bool scalable = fid_class == FI_CLASS_SEP;
	struct protocol_endpoint *ep = context_new(sizeof(*ep), class, domain, info, fid_class,
						   scalable ? 0 : FI_SEND | FI_RECV, context);
	struct endpoint *endpoint;
	int error;

	if (!ep)
		return -FI_ENOMEM;
	endpoint = &ep->context.endpoint;
	list_init(&ep->shared_entry);
	ep->context.transport = &ep->transport;
	endpoint->handle.fid.cm = &connectionless_cm_ops;
	error = transport_init(&ep->transport, role, &protocol_upcalls, domain->fabric, endpoint,
			       endpoint->info);
	if (!error)
		error = add_receivers(ep, scalable ? max_size(info->ep_attr->rx_ctx_cnt, 1) : 1);
	ep->context.queue = scalable ? NULL : ep->queues;
	return endpoint_opened(endpoint, error, result);
}

int connectionless_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			void *context)
{
	static const struct endpoint_class class = { .enable = protocol_endpoint_enable,
						     .disable = protocol_endpoint_disable,
						     .destroy = protocol_endpoint_destroy,
						     CONTEXT_CLASS,
						     .bind = protocol_endpoint_bind };

	return protocol_endpoint_open(domain, info, &class, &connectionless_role, FI_CLASS_EP,
				      result, context);
}
