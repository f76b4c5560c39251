/*
 * Shared receive contexts. The endpoints that share one share its worker and its queue. Each has
 * its own peers, so a directed receive names a shared peer, which stands for all those of one
 * address.
 */
#include "protocol/endpoint/context.h"

static struct shared_receiver *shared_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct shared_receiver, context.endpoint);
}

int context_shared_source(struct context *context, fi_addr_t address, struct peer **peer)
{
	struct shared_receiver *shared = shared_of(&context->endpoint);
	struct av *av = context->endpoint.av;
	uint8_t name[ADDRESS_MAX];
	size_t size = 0;

	/*
	 * Prefer an endpoint's route: it remembers that the peer has died, and its transport can
	 * connect to find out whether it is back.
	 */
	if (!list_empty(&shared->endpoints)) {
		struct transport *transport =
			&list_first(&shared->endpoints, struct protocol_endpoint, shared_entry)
				 ->transport;
		size_t ignored;
		int error = transport_route(transport, address, peer, &ignored);

		if (!error)
			peer_hold(*peer);
		return error;
	}
	if (av)
		size = av_address(av, address & (UINT64_MAX >> av->context_bits), name);
	if (!size)
		return refuse(
			context->endpoint.provider, FI_LOG_EP_DATA, -FI_EINVAL,
			"the source is not in the AV of an enabled endpoint of this context\n");
	*peer = directory_get(&shared->shared_peers, name, size);
	return *peer ? 0 : -FI_ENOMEM;
}

static int shared_enable(struct endpoint *endpoint)
{
	context_allow_shortcuts(context_at(endpoint));
	return 0;
}

/* Its endpoints have all closed, so nothing in the worker uses it. */
static void shared_disable(struct endpoint *endpoint)
{
}

static void shared_destroy(struct endpoint *endpoint)
{
	struct shared_receiver *shared = shared_of(endpoint);

	queue_drop_receives(&shared->queue);
	queue_destroy(&shared->queue);
	hash_destroy(&shared->shared_peers.table);
}

int shared_receiver_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr,
			 struct fid_ep **result, void *context)
{
	static const struct endpoint_class class = { .enable = shared_enable,
						     .disable = shared_disable,
						     .destroy = shared_destroy,
						     CONTEXT_CLASS };
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	struct fi_info info = *domain->info;
	struct shared_receiver *shared;
	struct endpoint *endpoint;

	if (!result || !info.ep_attr)
		return -FI_EINVAL;
	if (!domain_has_link_for(domain, info.ep_attr->type))
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_ENOSYS,
			      "this type of endpoint has no shared receive contexts\n");
	if (attr) {
		info.rx_attr = attr;
		info.caps |= attr->caps;
	}
	shared = context_new(sizeof(*shared), &class, domain, &info, FI_CLASS_SRX_CTX, FI_RECV,
			     context);
	if (!shared)
		return -FI_ENOMEM;
	queue_init(&shared->queue);
	directory_init(&shared->shared_peers);
	list_init(&shared->endpoints);
	shared->context.queue = &shared->queue;
	endpoint = &shared->context.endpoint;
	return endpoint_opened(endpoint, domain_get_worker(domain, &endpoint->worker), result);
}
