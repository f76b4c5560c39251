/* Scalable endpoints: one transport and one worker, shared by contexts with their own CQs. */
#include <stdlib.h>

#include "protocol/endpoint/context.h"
#include "protocol/session/handshake.h"
#include "protocol/transfer/cancel.h"

struct scalable_context {
	struct context context;
	struct protocol_endpoint *ep;
	struct receive_context *receiver; /* NULL if it transmits */
	bool *taken;
};

static struct scalable_context *member_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct scalable_context, context.endpoint);
}

static int member_prepare(struct endpoint *endpoint)
{
	return endpoint_enable(&member_of(endpoint)->ep->context.endpoint);
}

static int member_enable(struct endpoint *endpoint)
{
	struct scalable_context *member = member_of(endpoint);

	if (member->receiver)
		member->receiver->endpoint = endpoint;
	context_allow_shortcuts(&member->context);
	return 0;
}

static void member_disable(struct endpoint *endpoint)
{
	struct scalable_context *member = member_of(endpoint);

	if (member->receiver) {
		queue_drop_receives(member->context.queue);
		member->receiver->endpoint = NULL;
	}
	transport_drain(member->context.transport, endpoint);
	cancel_all(member->context.transport, endpoint);
}

static void member_destroy(struct endpoint *endpoint)
{
	struct scalable_context *member = member_of(endpoint);

	*member->taken = false;
	member->ep->context.endpoint.references--;
}

static int open_member(struct endpoint *scalable, size_t fid_class, int index, uint64_t op_flags,
		       struct fid_ep **result, void *context)
{
	static const struct endpoint_class class = { .prepare = member_prepare,
						     .enable = member_enable,
						     .disable = member_disable,
						     .destroy = member_destroy,
						     CONTEXT_CLASS };
	struct protocol_endpoint *ep = protocol_endpoint_of(scalable);
	bool receives = fid_class == FI_CLASS_RX_CTX;
	size_t receivers = ep->transport.receiver_count;
	size_t count = receives ? receivers : max_size(scalable->info->ep_attr->tx_ctx_cnt, 1);
	struct endpoint *endpoint;
	struct scalable_context *member;
	bool *taken;

	if (index < 0 || (size_t)index >= count || !result)
		return refuse(scalable->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "there is no context %d: the endpoint was opened with %zu\n", index,
			      count);
	taken = &ep->taken[(receives ? 0 : receivers) + (size_t)index];
	if (*taken)
		return refuse(scalable->provider, FI_LOG_EP_CTRL, -FI_EBUSY,
			      "context %d is open already\n", index);
	member = context_new(sizeof(*member), &class, scalable->domain, scalable->info, fid_class,
			     receives ? FI_RECV : FI_SEND, context);
	if (!member)
		return -FI_ENOMEM;
	*taken = true;
	scalable->references++;
	member->taken = taken;
	member->ep = ep;
	member->receiver = receives ? &ep->transport.receivers[index] : NULL;
	member->context.transport = &ep->transport;
	member->context.queue = receives ? member->receiver->queue : NULL;
	endpoint = &member->context.endpoint;
	endpoint->handle.tx_flags = endpoint->handle.rx_flags = op_flags;
	endpoint->handle.fid.cm = &connectionless_cm_ops;
	endpoint->min_multi_recv = scalable->min_multi_recv;
	endpoint->worker = scalable->worker;
	worker_hold(endpoint->worker);
	*result = &endpoint->handle.fid;
	return 0;
}

int scalable_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		  void *context)
{
	static const struct endpoint_class class = { .enable = protocol_endpoint_enable,
						     .disable = protocol_endpoint_disable,
						     .destroy = protocol_endpoint_destroy,
						     CONTEXT_CLASS,
						     .open_context = open_member };
	struct protocol_endpoint *ep;
	struct fid_ep *fid;
	int error;

	if (info->ep_attr->rx_ctx_cnt > FRAME_CONTEXTS ||
	    info->ep_attr->tx_ctx_cnt > FRAME_CONTEXTS)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a scalable endpoint has at most %d contexts in each direction\n",
			      FRAME_CONTEXTS);
	error = protocol_endpoint_open(domain, info, &class, &connectionless_role, FI_CLASS_SEP,
				       &fid, context);
	if (error)
		return error;
	ep = protocol_endpoint_of(handle_of(fid)->endpoint);
	ep->taken =
		calloc(ep->transport.receiver_count + info->ep_attr->tx_ctx_cnt + 1, sizeof(bool));
	error = ep->taken ? domain_get_worker(domain, &ep->context.endpoint.worker) : -FI_ENOMEM;
	return endpoint_opened(&ep->context.endpoint, error, result);
}
