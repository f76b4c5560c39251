/*
 * The verbs provider: InfiniBand and RoCE. FI_EP_RDM is the engine over the verbs link. FI_EP_MSG
 * and FI_EP_DGRAM are queue pairs with nothing added to their wire formats.
 */
#include "api/engine.h"
#include "object/hints.h"
#include "verbs/address.h"
#include "verbs/datagram.h"
#include "verbs/message.h"
#include "verbs/verbs.h"

struct fi_provider *verbs_provider_ini(void);

static struct fi_provider verbs_provider;

static int open_endpoint(struct domain *domain, struct fi_info *info, struct fid_ep **endpoint,
			 void *context)
{
	if (info->ep_attr->type == FI_EP_MSG)
		return verbs_open_message(domain, info, endpoint, context);
	if (info->ep_attr->type == FI_EP_DGRAM)
		return verbs_open_datagram(domain, info, endpoint, context);
	return refuse(&verbs_provider, FI_LOG_EP_CTRL, -FI_EINVAL,
		      "the entry has no endpoint type; use one from fi_getinfo\n");
}

static const struct transport_class verbs_transport = {
	.provider = &verbs_provider,
	.addresses = &verbs_addresses,
	.open_link = verbs_open_link,
	.open_rail = verbs_open_rail,
	.open_endpoint = open_endpoint,
	.open_passive = verbs_open_passive,
	.open_domain = verbs_open_domain,
	.close_domain = verbs_close_domain,
	.open_mr = verbs_open_mr,
	.bind_mr = verbs_bind_mr,
	.close_mr = verbs_close_mr,
};

static int verbs_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			 const struct fi_info *hints, struct fi_info **info)
{
	const struct inet_query query = { node, service, flags, hints };
	enum fi_ep_type type = hints && hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	struct fi_info *offers;
	int error;

	/* hints_select() has the words for a type that is not offered at all. */
	if (type != FI_EP_RDM && type != FI_EP_MSG && type != FI_EP_DGRAM)
		type = FI_EP_UNSPEC;
	error = verbs_discover(&verbs_provider, &query, type, &offers);
	if (error)
		return error;
	/* FI_EP_RDM needs no mode, but only regions whose pages stay can be given to the NIC. */
	for (struct fi_info *offer = offers; offer; offer = offer->next) {
		if (offer->ep_attr->type == FI_EP_RDM && hints && hints->domain_attr)
			offer->domain_attr->mr_mode = hints->domain_attr->mr_mode & FI_MR_ALLOCATED;
	}
	return hints_select(&verbs_provider, version, hints, offers, info);
}

static int verbs_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return engine_open_fabric(&verbs_transport, attr, fabric, context);
}

static struct fi_provider verbs_provider = {
	.name = "verbs",
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.getinfo = verbs_getinfo,
	.fabric = verbs_fabric,
};

struct fi_provider *verbs_provider_ini(void)
{
	settings_define();
	verbs_define_parameters(&verbs_provider);
	return &verbs_provider;
}
