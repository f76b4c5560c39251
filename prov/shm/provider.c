/* The shm provider: reliable endpoints between the processes of one user on one host. */
#include <string.h>

#include "api/engine.h"
#include "base/log.h"
#include "object/hints.h"
#include "object/info.h"
#include "object/offer.h"
#include "shm/address.h"
#include "shm/shm.h"

struct fi_provider *shm_provider_ini(void);

static struct fi_provider provider;

static const struct transport_class transport_class = {
	.provider = &provider,
	.addresses = &shm_addresses,
	.open_link = shm_open_link,
};

static int set_address(void **address, size_t *size, const char *text)
{
	*size = strlen(text) + 1;
	return info_copy_text((char **)address, text);
}

static int set_resolved(void **address, size_t *size, const char *node, const char *service)
{
	char text[ADDRESS_MAX];

	if (shm_addresses.resolve(FI_ADDR_STR, node, service, text) < 0)
		return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: node and service make a name of over %d characters\n",
			      ADDRESS_MAX - 1);
	return set_address(address, size, text);
}

static int set_hinted(void **address, size_t *size, const char *text, size_t text_size)
{
	size_t room = min_size(text_size, ADDRESS_MAX);

	if (strnlen(text, room) == room || (unsigned char)text[0] < ' ')
		return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: an address in the hints is not a string of up to %d "
			      "characters\n",
			      ADDRESS_MAX - 1);
	return set_address(address, size, text);
}

static int set_addresses(struct fi_info *offer, const char *node, const char *service,
			 uint64_t flags, const struct fi_info *hints)
{
	bool named = node || service, names_source = named && (flags & FI_SOURCE);
	/* A format that is not ours is for hints_select() to refuse, among its other reasons. */
	bool hinted = hints && (!hints->addr_format || hints->addr_format == FI_ADDR_STR);
	int error;

	if (hinted && hints->src_addr && !names_source)
		error = set_hinted(&offer->src_addr, &offer->src_addrlen, hints->src_addr,
				   hints->src_addrlen);
	else
		error = set_resolved(&offer->src_addr, &offer->src_addrlen,
				     names_source ? node : NULL, names_source ? service : NULL);
	if (!error && named && !names_source)
		return set_resolved(&offer->dest_addr, &offer->dest_addrlen, node, service);
	if (!error && hinted && hints->dest_addr)
		return set_hinted(&offer->dest_addr, &offer->dest_addrlen, hints->dest_addr,
				  hints->dest_addrlen);
	return error;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **info)
{
	struct fi_info *offer = offer_new(FI_EP_RDM);
	int error;

	if (!offer)
		return -FI_ENOMEM;
	offer->caps |= FI_LOCAL_COMM;
	offer->addr_format = FI_ADDR_STR;
	offer->ep_attr->protocol = FI_PROTO_SHM;
	if (info_copy_text(&offer->fabric_attr->name, "shm") ||
	    info_copy_text(&offer->domain_attr->name, "shm"))
		error = -FI_ENOMEM;
	else
		error = set_addresses(offer, node, service, flags, hints);
	if (!error)
		return hints_select(&provider, version, hints, offer, info);
	info_free(offer);
	return error;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return engine_open_fabric(&transport_class, attr, fabric, context);
}

static struct fi_provider provider = {
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.name = "shm",
	.getinfo = get_info,
	.fabric = open_fabric,
};

struct fi_provider *shm_provider_ini(void)
{
	settings_define();
	shm_define_parameters(&provider);
	return &provider;
}
