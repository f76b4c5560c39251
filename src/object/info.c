/* Allocates, copies and frees entries. Each part is a malloc() block of its own; see info.h. */
#include "object/info.h"

#include <stdlib.h>
#include <string.h>

#include "base/deep_copy.h"

/* The bytes of a struct that a core knows, given the release that appended `field`. */
#define SIZE_UNDER(core, release, type, field)                                                     \
	((core) < (release) ? offsetof(type, field) : sizeof(type))

static size_t domain_attr_size(uint32_t core)
{
	if (core < FI_VERSION(1, 5))
		return offsetof(struct fi_domain_attr, cntr_cnt);
	if (core < FI_VERSION(1, 9))
		return offsetof(struct fi_domain_attr, tclass);
	if (core < FI_VERSION(1, 20))
		return offsetof(struct fi_domain_attr, max_ep_auth_key);
	if (core < FI_VERSION(2, 0))
		return offsetof(struct fi_domain_attr, max_group_id);
	return SIZE_UNDER(core, FI_VERSION(2, 5), struct fi_domain_attr, max_cntr_value);
}

static void read_part(void *to, const void *from, size_t size)
{
	if (from)
		memcpy(to, from, size);
}

void info_view(struct info_view *view, const struct fi_info *info, uint32_t core_version)
{
	const uint32_t core = core_version;

	memset(view, 0, sizeof(*view));
	read_part(&view->info, info, SIZE_UNDER(core, FI_VERSION(1, 7), struct fi_info, nic));
	read_part(&view->tx_attr, view->info.tx_attr,
		  SIZE_UNDER(core, FI_VERSION(1, 9), struct fi_tx_attr, tclass));
	read_part(&view->rx_attr, view->info.rx_attr, sizeof(view->rx_attr));
	read_part(&view->ep_attr, view->info.ep_attr,
		  SIZE_UNDER(core, FI_VERSION(1, 5), struct fi_ep_attr, auth_key_size));
	read_part(&view->domain_attr, view->info.domain_attr, domain_attr_size(core));
	read_part(&view->fabric_attr, view->info.fabric_attr,
		  SIZE_UNDER(core, FI_VERSION(1, 5), struct fi_fabric_attr, api_version));
}

struct fi_info *info_new(void)
{
	return info_copy(NULL);
}

int info_copy_text(char **copy, const char *text)
{
	*copy = text ? strdup(text) : NULL;
	return text && !*copy ? -FI_ENOMEM : 0;
}

int info_copy_key(uint8_t **copy, const uint8_t *key, size_t size)
{
	bool has_key = key && size && size != FI_AV_AUTH_KEY;

	*copy = has_key ? malloc(size) : NULL;
	if (*copy)
		memcpy(*copy, key, size);
	return has_key && !*copy ? -FI_ENOMEM : 0;
}

struct fi_info *info_copy(const struct fi_info *info)
{
	struct fi_info *copy = malloc(sizeof(*copy));
	struct info_view from;

	if (!copy)
		return NULL;
	info_view(&from, info, fi_version());
	*copy = from.info;
	copy->tx_attr = &from.tx_attr;
	copy->rx_attr = &from.rx_attr;
	copy->ep_attr = &from.ep_attr;
	copy->domain_attr = &from.domain_attr;
	copy->fabric_attr = &from.fabric_attr;
	/* The engine takes an address or key of no length as absent. */
	copy->src_addr = copy->src_addrlen ? copy->src_addr : NULL;
	copy->dest_addr = copy->dest_addrlen ? copy->dest_addr : NULL;
	if (!from.ep_attr.auth_key_size)
		from.ep_attr.auth_key = NULL;
	if (!from.domain_attr.auth_key_size)
		from.domain_attr.auth_key = NULL;
	if (info_deepen(copy))
		return copy;
	info_free(copy);
	return NULL;
}

static void free_entry(struct fi_info *info)
{
	if (info->nic && FI_CHECK_OP(info->nic->fid.ops, struct fi_ops, close))
		fi_close(&info->nic->fid);
	if (info->ep_attr)
		free(info->ep_attr->auth_key);
	if (info->domain_attr) {
		free(info->domain_attr->name);
		free(info->domain_attr->auth_key);
	}
	if (info->fabric_attr) {
		free(info->fabric_attr->name);
		free(info->fabric_attr->prov_name);
	}
	free(info->tx_attr);
	free(info->rx_attr);
	free(info->ep_attr);
	free(info->domain_attr);
	free(info->fabric_attr);
	free(info->src_addr);
	free(info->dest_addr);
	free(info);
}

void info_free(struct fi_info *list)
{
	while (list) {
		struct fi_info *next = list->next;

		free_entry(list);
		list = next;
	}
}
