/* One interface as JSON. Keys are the API's field names, and a set of flags is a list of names. */
#include <stdlib.h>
#include <string.h>

#include "../common/address.h"
#include "../common/json.h"
#include "info.h"

#define PUT_COUNT(object, field) json_count(#field, (object)->field)
#define PUT_TEXT(object, field) json_text(#field, (object)->field)
#define PUT_NAME(object, field, type) json_text(#field, fi_tostr(&(object)->field, type))
#define PUT_FLAGS(object, field, type) put_flags(#field, &(object)->field, type)

static void put_flags(const char *key, const void *flags, enum fi_type type)
{
	char names[2048], *rest = fi_tostr_r(names, sizeof(names), flags, type);

	json_open(key, '[');
	for (const char *name; (name = strsep(&rest, ", "));)
		if (*name)
			json_text(NULL, name);
	json_close(']');
}

static void put_address(const char *key, uint32_t format, const void *address, size_t size)
{
	char *text = address ? address_text(format, address, size) : NULL;

	json_text(key, text);
	free(text);
}

static void put_contexts(const struct fi_tx_attr *tx, const struct fi_rx_attr *rx)
{
	json_open("tx_attr", '{');
	PUT_FLAGS(tx, caps, FI_TYPE_CAPS);
	PUT_FLAGS(tx, op_flags, FI_TYPE_OP_FLAGS);
	PUT_FLAGS(tx, msg_order, FI_TYPE_MSG_ORDER);
	PUT_COUNT(tx, inject_size);
	PUT_COUNT(tx, size);
	PUT_COUNT(tx, iov_limit);
	PUT_COUNT(tx, rma_iov_limit);
	json_close('}');
	json_open("rx_attr", '{');
	PUT_FLAGS(rx, caps, FI_TYPE_CAPS);
	PUT_FLAGS(rx, op_flags, FI_TYPE_OP_FLAGS);
	PUT_FLAGS(rx, msg_order, FI_TYPE_MSG_ORDER);
	PUT_COUNT(rx, size);
	PUT_COUNT(rx, iov_limit);
	json_close('}');
}

static void put_endpoint(const struct fi_ep_attr *endpoint)
{
	json_open("ep_attr", '{');
	PUT_NAME(endpoint, type, FI_TYPE_EP_TYPE);
	PUT_NAME(endpoint, protocol, FI_TYPE_PROTOCOL);
	PUT_COUNT(endpoint, protocol_version);
	PUT_COUNT(endpoint, max_msg_size);
	PUT_COUNT(endpoint, msg_prefix_size);
	PUT_COUNT(endpoint, max_order_raw_size);
	PUT_COUNT(endpoint, max_order_war_size);
	PUT_COUNT(endpoint, max_order_waw_size);
	PUT_COUNT(endpoint, mem_tag_format);
	PUT_COUNT(endpoint, tx_ctx_cnt);
	PUT_COUNT(endpoint, rx_ctx_cnt);
	json_close('}');
}

static void put_domain(const struct fi_domain_attr *domain)
{
	json_open("domain_attr", '{');
	PUT_TEXT(domain, name);
	PUT_FLAGS(domain, caps, FI_TYPE_CAPS);
	PUT_NAME(domain, threading, FI_TYPE_THREADING);
	PUT_NAME(domain, progress, FI_TYPE_PROGRESS);
	PUT_NAME(domain, av_type, FI_TYPE_AV_TYPE);
	PUT_FLAGS(domain, mr_mode, FI_TYPE_MR_MODE);
	PUT_COUNT(domain, mr_key_size);
	PUT_COUNT(domain, mr_iov_limit);
	PUT_COUNT(domain, mr_cnt);
	PUT_COUNT(domain, cq_data_size);
	PUT_COUNT(domain, cq_cnt);
	PUT_COUNT(domain, cntr_cnt);
	PUT_COUNT(domain, ep_cnt);
	PUT_COUNT(domain, max_ep_tx_ctx);
	PUT_COUNT(domain, max_ep_rx_ctx);
	PUT_COUNT(domain, max_ep_stx_ctx);
	PUT_COUNT(domain, max_ep_srx_ctx);
	PUT_COUNT(domain, auth_key_size);
	json_close('}');
}

static void put_nic(const struct fid_nic *nic)
{
	json_open("nic", '{');
	if (nic->device_attr) {
		PUT_TEXT(nic->device_attr, name);
		PUT_TEXT(nic->device_attr, vendor_id);
		PUT_TEXT(nic->device_attr, device_id);
		PUT_TEXT(nic->device_attr, driver);
		PUT_TEXT(nic->device_attr, firmware);
	}
	if (nic->link_attr) {
		PUT_TEXT(nic->link_attr, address);
		PUT_TEXT(nic->link_attr, network_type);
		PUT_COUNT(nic->link_attr, mtu);
		PUT_COUNT(nic->link_attr, speed);
		json_flag("up", nic->link_attr->state == FI_LINK_UP);
	}
	json_close('}');
}

void describe_interface(const struct fi_info *info)
{
	json_open(NULL, '{');
	json_open("fabric_attr", '{');
	PUT_TEXT(info->fabric_attr, prov_name);
	PUT_TEXT(info->fabric_attr, name);
	json_text("prov_version", version_text(info->fabric_attr->prov_version));
	json_text("api_version", version_text(info->fabric_attr->api_version));
	json_close('}');
	PUT_FLAGS(info, caps, FI_TYPE_CAPS);
	PUT_FLAGS(info, mode, FI_TYPE_MODE);
	PUT_NAME(info, addr_format, FI_TYPE_ADDR_FORMAT);
	put_address("src_addr", info->addr_format, info->src_addr, info->src_addrlen);
	put_address("dest_addr", info->addr_format, info->dest_addr, info->dest_addrlen);
	put_contexts(info->tx_attr, info->rx_attr);
	put_endpoint(info->ep_attr);
	put_domain(info->domain_attr);
	if (info->nic)
		put_nic(info->nic);
	else
		json_text("nic", NULL);
	json_close('}');
}
