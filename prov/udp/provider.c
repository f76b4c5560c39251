/* The udp provider: reliable endpoints over the reliable link, and plain datagram endpoints. */
#include "api/engine.h"
#include "inet/discovery.h"
#include "object/hints.h"
#include "object/info.h"
#include "object/offer.h"
#include "udp/udp.h"

/* Provider-specific, and "WU": the reliable protocol is not that of libfabric's ofi_rxd. */
#define PROTOCOL 0x80005755U

struct fi_provider *udp_provider_ini(void);

static struct fi_provider provider;

static const struct transport_class transport_class = {
	.provider = &provider,
	.addresses = &inet_addresses,
	.open_link = udp_open_link,
	.needs_thread = true,
	.open_endpoint = udp_open_datagram,
};

static struct fi_info *make_templates(void)
{
	struct fi_info *reliable = offer_new(FI_EP_RDM);
	struct fi_info *plain = offer_new(FI_EP_DGRAM);

	if (!reliable || !plain) {
		info_free(reliable);
		info_free(plain);
		return NULL;
	}
	reliable->ep_attr->protocol = PROTOCOL;
	reliable->next = plain;
	plain->caps |= FI_MULTICAST;
	plain->ep_attr->protocol = FI_PROTO_UDP;
	plain->ep_attr->max_msg_size = UDP_PAYLOAD_MAX;
	plain->domain_attr->max_ep_stx_ctx = reliable->domain_attr->max_ep_stx_ctx;
	return reliable;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **result)
{
	struct inet_query query = { node, service, flags, hints };
	struct fi_info *templates = make_templates();
	struct fi_info *offers;
	int error = templates ? inet_discover(&provider, &query, templates, &offers) : -FI_ENOMEM;

	info_free(templates);
	return error ? error : hints_select(&provider, version, hints, offers, result);
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return engine_open_fabric(&transport_class, attr, fabric, context);
}

static struct fi_provider provider = {
	.name = "udp",
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.getinfo = get_info,
	.fabric = open_fabric,
};

struct fi_provider *udp_provider_ini(void)
{
	settings_define();
	udp_define_parameters(&provider);
	return &provider;
}
