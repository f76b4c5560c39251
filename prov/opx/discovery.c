/* Lists one FI_EP_RDM entry for each usable adapter, the nearest first. It opens no device. */
#include "opx/discovery.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "link/settings.h"
#include "object/hints.h"
#include "object/info.h"
#include "object/nic.h"
#include "object/offer.h"
#include "opx/adapter.h"
#include "opx/address.h"
#include "placement/placement.h"

/*
 * The top bit marks a provider's own protocol. Any version of FI_PROTO_OPX would be a promise to
 * talk to other libraries' opx providers, so an entry has that only for hints that insist on it.
 */
#define OPX_PROTOCOL (UINT32_C(1) << 31 | 0x574f)

/* The addresses that the caller named; one that was not named is all zero. */
struct ends {
	struct opx_address source, destination;
};

static int read_end(const void *address, size_t size, struct opx_address *end)
{
	if (!address)
		return 0;
	return size < sizeof(*end) ? -FI_EINVAL
				   : opx_address_ops.canonical(FI_ADDR_OPX, address, end);
}

static int read_ends(struct fi_provider *provider, const char *node, const char *service,
		     uint64_t flags, const struct fi_info *hints, struct ends *ends)
{
	struct opx_address *named = flags & FI_SOURCE ? &ends->source : &ends->destination;

	if (hints && (read_end(hints->src_addr, hints->src_addrlen, &ends->source) < 0 ||
		      read_end(hints->dest_addr, hints->dest_addrlen, &ends->destination) < 0))
		return refuse(
			provider, FI_LOG_FABRIC, -FI_ENODATA,
			"no match: an address in the hints did not come from this provider\n");
	if ((node || service) && opx_address_ops.resolve(FI_ADDR_OPX, node, service, named) < 0)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: Omni-Path has no host names or ports; pass no node and no "
			      "service, or the node fi_addr_opx://LID:CONTEXT\n");
	return 0;
}

static int copy_end(void **address, size_t *size, const struct opx_address *end)
{
	if (!end->lid)
		return 0;
	*address = malloc(sizeof(*end));
	if (!*address)
		return -FI_ENOMEM;
	memcpy(*address, end, sizeof(*end));
	*size = sizeof(*end);
	return 0;
}

static int describe_nic(struct fid_nic *nic, const struct adapter *adapter)
{
	char lid[8];

	snprintf(lid, sizeof(lid), "%u", adapter->lid);
	nic->link_attr->mtu = adapter->mtu;
	nic->link_attr->speed = adapter->gigabits * UINT64_C(1000000000);
	nic->link_attr->state = FI_LINK_UP;
	return info_copy_text(&nic->link_attr->address, lid) ||
	       info_copy_text(&nic->link_attr->network_type, "Omni-Path") ||
	       info_copy_text(&nic->device_attr->name, adapter->name) ||
	       info_copy_text(&nic->device_attr->driver, "hfi1");
}

static struct fi_info *make_offer(const struct adapter *adapter, const struct ends *ends)
{
	struct opx_address source = opx_address(adapter->lid, opx_address_context(&ends->source));
	struct fi_info *offer = offer_new(FI_EP_RDM);
	char fabric[32];

	if (!offer)
		return NULL;
	offer->caps |= FI_LOCAL_COMM | FI_REMOTE_COMM;
	offer->addr_format = FI_ADDR_OPX;
	offer->ep_attr->protocol = OPX_PROTOCOL;
	offer->nic = nic_new();
	snprintf(fabric, sizeof(fabric), "OPA-0x%016" PRIx64, adapter->subnet);
	if (!offer->nic || describe_nic(offer->nic, adapter) ||
	    info_copy_text(&offer->fabric_attr->name, fabric) ||
	    info_copy_text(&offer->domain_attr->name, adapter->name) ||
	    copy_end(&offer->src_addr, &offer->src_addrlen, &source) ||
	    copy_end(&offer->dest_addr, &offer->dest_addrlen, &ends->destination)) {
		info_free(offer);
		return NULL;
	}
	return offer;
}

/* Returns how many adapters there are, and in *usable how many of them it described. */
static size_t find_adapters(struct fi_provider *provider, struct adapter *adapters, size_t *usable)
{
	size_t chosen = setting_size(provider, "hfi_select", SIZE_MAX), present = 0;

	for (size_t unit = 0; unit < ADAPTER_UNIT_LIMIT; unit++) {
		char name[sizeof(adapters->name)];

		snprintf(name, sizeof(name), "hfi1_%zu", unit);
		if (!adapter_exists(name))
			continue;
		present++;
		if (chosen == SIZE_MAX || chosen == unit)
			*usable += !adapter_probe(provider, name, &adapters[*usable]);
	}
	return present;
}

int opx_discover(struct fi_provider *provider, uint32_t version, const char *node,
		 const char *service, uint64_t flags, const struct fi_info *hints,
		 struct fi_info **result)
{
	struct adapter adapters[ADAPTER_UNIT_LIMIT];
	struct fi_info *offers = NULL, **tail = &offers;
	struct ends ends = { 0 };
	size_t count = 0;

	if (!find_adapters(provider, adapters, &count))
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: there is no Omni-Path adapter (/dev/hfi1_N)\n");
	if (!count)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: no adapter that FI_OPX_HFI_SELECT allows can be used\n");
	if (read_ends(provider, node, service, flags, hints, &ends))
		return -FI_ENODATA;
	placement_sort(adapters, count, sizeof(*adapters), offsetof(struct adapter, name));
	for (size_t i = 0; i < count; i++) {
		if (ends.source.lid && opx_address_lid(&ends.source) != adapters[i].lid)
			continue;
		*tail = make_offer(&adapters[i], &ends);
		if (!*tail) {
			info_free(offers);
			return -FI_ENOMEM;
		}
		if (hints && hints->ep_attr && hints->ep_attr->protocol == FI_PROTO_OPX)
			(*tail)->ep_attr->protocol = FI_PROTO_OPX;
		tail = &(*tail)->next;
	}
	if (!offers)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: no adapter here has the source address's LID, %u\n",
			      opx_address_lid(&ends.source));
	return hints_select(provider, version, hints, offers, result);
}
