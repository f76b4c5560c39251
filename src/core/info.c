/*
 * Copies and frees struct fi_info. Each part of an entry is a block of its own from malloc, since
 * programs and providers replace and free single parts. We always allocate today's sizes.
 */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/deep_copy.h"
#include "core/export.h"
#include "core/info.h"

const struct info_sizes core_current_sizes = {
	.info = sizeof(struct fi_info),
	.tx = sizeof(struct fi_tx_attr),
	.rx = sizeof(struct fi_rx_attr),
	.ep = sizeof(struct fi_ep_attr),
	.domain = sizeof(struct fi_domain_attr),
	.fabric = sizeof(struct fi_fabric_attr),
};

static void *widen(void *to, const void *from, size_t size)
{
	return from ? memcpy(to, from, size) : NULL;
}

struct fi_info *core_info_widen(struct flat_info *flat, const struct fi_info *info,
				const struct info_sizes *sizes)
{
	memset(flat, 0, sizeof(*flat));
	if (!info)
		return NULL;
	memcpy(&flat->info, info, sizes->info);
	flat->info.tx_attr = widen(&flat->tx, info->tx_attr, sizes->tx);
	flat->info.rx_attr = widen(&flat->rx, info->rx_attr, sizes->rx);
	flat->info.ep_attr = widen(&flat->ep, info->ep_attr, sizes->ep);
	flat->info.domain_attr = widen(&flat->domain, info->domain_attr, sizes->domain);
	flat->info.fabric_attr = widen(&flat->fabric, info->fabric_attr, sizes->fabric);
	return &flat->info;
}

static bool knows_nic(const struct info_sizes *sizes)
{
	return sizes->info > offsetof(struct fi_info, nic);
}

/* One release added both the endpoint's and the domain's auth_key. */
static bool knows_keys(const struct info_sizes *sizes)
{
	return sizes->ep > offsetof(struct fi_ep_attr, auth_key);
}

static void drop_nic(struct fi_info *info)
{
	if (info->nic && FI_CHECK_OP(info->nic->fid.ops, struct fi_ops, close))
		fi_close(&info->nic->fid);
	info->nic = NULL;
}

static void drop_keys(struct fi_info *info)
{
	if (info->ep_attr) {
		free(info->ep_attr->auth_key);
		info->ep_attr->auth_key = NULL;
	}
	if (info->domain_attr) {
		free(info->domain_attr->auth_key);
		info->domain_attr->auth_key = NULL;
	}
}

void core_info_narrow(struct fi_info *list, const struct info_sizes *sizes)
{
	for (; list; list = list->next) {
		if (!knows_nic(sizes))
			drop_nic(list);
		if (!knows_keys(sizes))
			drop_keys(list);
	}
}

void core_info_free(struct fi_info *list, const struct info_sizes *sizes)
{
	while (list) {
		struct fi_info *info = list;

		list = info->next;
		if (knows_nic(sizes))
			drop_nic(info);
		if (knows_keys(sizes))
			drop_keys(info);
		if (info->domain_attr)
			free(info->domain_attr->name);
		if (info->fabric_attr) {
			free(info->fabric_attr->name);
			free(info->fabric_attr->prov_name);
		}
		free(info->src_addr);
		free(info->dest_addr);
		free(info->tx_attr);
		free(info->rx_attr);
		free(info->ep_attr);
		free(info->domain_attr);
		free(info->fabric_attr);
		free(info);
	}
}

CORE_EXPORT void fi_freeinfo(struct fi_info *info)
{
	core_info_free(info, &core_current_sizes);
}

CORE_EXPORT struct fi_info *fi_dupinfo(const struct fi_info *info)
{
	struct flat_info blank = {
		.info = { .tx_attr = &blank.tx,
			  .rx_attr = &blank.rx,
			  .ep_attr = &blank.ep,
			  .domain_attr = &blank.domain,
			  .fabric_attr = &blank.fabric },
	};
	struct fi_info *duplicate = malloc(sizeof(*duplicate));

	if (!duplicate)
		return NULL;
	*duplicate = info ? *info : blank.info;
	if (info_deepen(duplicate))
		return duplicate;
	fi_freeinfo(duplicate);
	return NULL;
}
