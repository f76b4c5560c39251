/* The tables of fabrics and domains, which tie all the engine's layers together. */
#include "api/engine.h"

#include <stdlib.h>

#include "api/calls.h"
#include "api/deferred.h"
#include "extension/collective.h"
#include "extension/peer_provider.h"
#include "object/endpoint_options.h"
#include "object/mr.h"
#include "object/sets.h"
#include "object/unsupported.h"
#include "protocol/endpoint/connection.h"
#include "protocol/endpoint/context.h"

static engine_composer *_Atomic composer;

static struct domain *domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct domain, fid);
}

static int check_endpoint_info(const struct fi_provider *provider, const struct fi_info *info,
			       const void *result)
{
	if (info && info->ep_attr && info->tx_attr && info->rx_attr && result)
		return 0;
	return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
		      "an endpoint needs an info from fi_getinfo and a place for the result\n");
}

static int refuse_type(const struct fi_provider *provider, const struct fi_info *info)
{
	return refuse(provider, FI_LOG_EP_CTRL, -FI_ENOSYS,
		      "%s has no such endpoint of type %d; take the info from fi_getinfo\n",
		      provider->name, (int)info->ep_attr->type);
}

static int check_for_domain(const struct domain *domain, const struct fi_info *info,
			    const void *result)
{
	int error = check_endpoint_info(domain->provider, info, result);

	if (error || !(info->caps & FI_HMEM) ||
	    (domain->hmem.wanted && domain_has_link_for(domain, info->ep_attr->type)))
		return error;
	return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
		      "FI_HMEM needs a domain that was opened with it, and a type of endpoint for "
		      "which fi_getinfo offers it\n");
}

static int open_endpoint(struct fid_domain *fid, struct fi_info *info, struct fid_ep **result,
			 void *context)
{
	struct domain *domain = domain_of(fid);
	int error = check_for_domain(domain, info, result);

	if (error)
		return error;
	if ((info->caps & FI_COLLECTIVE) && info->ep_attr->type == FI_EP_RDM &&
	    domain_has_link_for(domain, FI_EP_RDM))
		return collective_open_endpoint(domain, info, result, context);
	if (domain_has_link_for(domain, info->ep_attr->type))
		return info->ep_attr->type == FI_EP_RDM
			       ? connectionless_open(domain, info, result, context)
			       : connected_open(domain, info, result, context);
	if (!domain->transport_class->open_endpoint || domain->fabric->composite)
		return refuse_type(domain->provider, info);
	/* These have no handshake to check a key in. A whole job's default key only warns. */
	error = endpoint_refuse_key(domain->provider, info->ep_attr, domain->info->domain_attr);
	if (!error && domain->fabric->settings.has_key)
		log_warn(domain->provider, FI_LOG_EP_CTRL,
			 "this type of endpoint cannot check the key of FI_WEFT_KEY or "
			 "FI_WEFT_KEY_FILE, and is open to any peer; FI_EP_RDM checks it\n");
	return error ? error
		     : domain->transport_class->open_endpoint(domain, info, result, context);
}

static int open_endpoint_with_flags(struct fid_domain *fid, struct fi_info *info,
				    struct fid_ep **result, uint64_t flags, void *context)
{
	return flags ? -FI_ENOSYS : open_endpoint(fid, info, result, context);
}

static int open_scalable(struct fid_domain *fid, struct fi_info *info, struct fid_ep **result,
			 void *context)
{
	struct domain *domain = domain_of(fid);
	int error = check_for_domain(domain, info, result);

	if (error)
		return error;
	if (info->ep_attr->type != FI_EP_RDM || !domain_has_link_for(domain, FI_EP_RDM))
		return refuse_type(domain->provider, info);
	return scalable_open(domain, info, result, context);
}

static int domain_control(struct fid *fid, int command, void *argument)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);

	switch (command) {
	case FI_MAP_RAW_MR:
		return mr_map_raw_key(domain, argument);
	case FI_UNMAP_KEY: /* A mapped key holds nothing. */
		return 0;
	case FI_QUEUE_WORK:
		return deferred_queue(domain, argument);
	case FI_CANCEL_WORK:
		return deferred_cancel(domain, argument);
	case FI_FLUSH_WORK:
		return deferred_flush(domain, argument);
	default:
		return -FI_ENOSYS;
	}
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(domain_fid_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = domain_control,
	UNSUPPORTED(fi_ops, ops_open),
	.tostr = fid_describe,
	.ops_set = domain_set_ops,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = av_open,
	.cq_open = peer_provider_open_cq,
	.endpoint = open_endpoint,
	.scalable_ep = open_scalable,
	.cntr_open = peer_provider_open_counter,
	.poll_open = poll_set_open,
	.stx_ctx = shared_tx_open,
	.srx_ctx = peer_provider_open_receiver,
	.query_atomic = atomic_query,
	.endpoint2 = open_endpoint_with_flags,
	.query_collective = collective_query,
};

static int open_domain(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **result,
		       void *context)
{
	static const struct fid_ep data_calls = { .msg = &msg_calls,
						  .rma = &rma_calls,
						  .tagged = &tagged_calls,
						  .atomic = &atomic_calls,
						  .collective = &collective_calls };
	int error = domain_open(container_of(fid, struct fabric, fid), info, &domain_fid_ops,
				&domain_ops, result, context);

	if (!error)
		domain_of(*result)->data_calls = &data_calls;
	return error;
}

static int open_domain_with_flags(struct fid_fabric *fid, struct fi_info *info,
				  struct fid_domain **result, uint64_t flags, void *context)
{
	if (flags & FI_PEER)
		return refuse(container_of(fid, struct fabric, fid)->provider, FI_LOG_DOMAIN,
			      -FI_EINVAL, "only CQs, counters and receive contexts take FI_PEER\n");
	return flags ? -FI_ENOSYS : open_domain(fid, info, result, context);
}

static int open_passive(struct fid_fabric *fid, struct fi_info *info, struct fid_pep **result,
			void *context)
{
	struct fabric *fabric = container_of(fid, struct fabric, fid);
	int error = check_endpoint_info(fabric->provider, info, result);

	if (error)
		return error;
	if (fabric->composite)
		return refuse_type(fabric->provider, info);
	if (fabric->transport_class->open_passive)
		return fabric->transport_class->open_passive(fabric, info, result, context);
	if (!fabric->transport_class->connected || info->ep_attr->type == FI_EP_RDM)
		return refuse_type(fabric->provider, info);
	return passive_open(fabric, info, result, context);
}

void engine_set_composer(engine_composer *function)
{
	composer = function;
}

int engine_open_fabric(const struct transport_class *transport_class, struct fi_fabric_attr *attr,
		       struct fid_fabric **fabric, void *context)
{
	static struct fi_ops_fabric ops = {
		.size = sizeof(ops),
		.domain = open_domain,
		.passive_ep = open_passive,
		.eq_open = eq_open,
		.wait_open = wait_set_open,
		.trywait = fabric_trywait,
		.domain2 = open_domain_with_flags,
	};
	engine_composer *compose = composer;
	struct composite *composite = NULL;
	int error = fabric ? 0 : -FI_EINVAL;

	if (!error && compose)
		error = compose(transport_class, attr, &context, &composite);
	if (!error)
		error = fabric_open(transport_class, composite, &ops, fabric, context);
	if (error)
		free(composite);
	return error;
}
