/* The tcp provider: reliable and connected endpoints on every IP interface. */
#include "api/engine.h"
#include "inet/discovery.h"
#include "object/hints.h"
#include "object/info.h"
#include "object/offer.h"
#include "tcp/tcp.h"

struct fi_provider *tcp_provider_ini(void);

static struct fi_provider provider;

static const struct transport_class transport_class = {
	.provider = &provider,
	.addresses = &inet_addresses,
	.open_link = tcp_open_link,
	.connected = true,
};

/* MPI libraries take the first entry that suits them, and want FI_EP_RDM. */
static struct fi_info *make_templates(void)
{
	struct fi_info *reliable = offer_new(FI_EP_RDM);
	struct fi_info *connected = offer_new(FI_EP_MSG);

	if (!reliable || !connected) {
		info_free(reliable);
		info_free(connected);
		return NULL;
	}
	reliable->ep_attr->protocol = FI_PROTO_XNET;
	connected->ep_attr->protocol = FI_PROTO_SOCK_TCP;
	reliable->next = connected;
	return reliable;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **info)
{
	struct inet_query query = { node, service, flags, hints };
	struct fi_info *templates = make_templates(), *offers;
	int error = templates ? inet_discover(&provider, &query, templates, &offers) : -FI_ENOMEM;

	info_free(templates);
	return error ? error : hints_select(&provider, version, hints, offers, info);
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return engine_open_fabric(&transport_class, attr, fabric, context);
}

static struct fi_provider provider = {
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.name = "tcp",
	.getinfo = get_info,
	.fabric = open_fabric,
};

struct fi_provider *tcp_provider_ini(void)
{
	settings_define();
	tcp_define_parameters(&provider);
	return &provider;
}
