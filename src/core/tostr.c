/*
 * fi_tostr: values and structs as text. Scripts parse this, so the fields, their order and their
 * indentation are those of libfabric 2.6.
 */
#include <inttypes.h>
#include <string.h>

#include <rdma/fi_domain.h>

#include "base/constants.h"
#include "core/address_text.h"
#include "core/export.h"
#include "core/log.h"

#define INDENT 4

/* Room for an entry with every flag set and a NIC. */
#define SHARED_BUFFER_SIZE 16384

/* A struct being printed, one field to a line. */
struct block {
	struct text *text;
	int indent;
};

/* These print a field of `*attr` under its own name. */
#define NUMBER(field) line(block, #field, "%" PRIu64, (uint64_t)attr->field)
#define SIGNED(field) line(block, #field, "%d", attr->field)
#define HEX(field) line(block, #field, "0x%" PRIx64, (uint64_t)attr->field)
#define POINTER(field) line(block, #field, "%p", (const void *)attr->field)
#define STRING(field) line(block, #field, "%s", attr->field ? attr->field : "(null)")
#define VERSION(field) line(block, #field, "%u.%u", FI_MAJOR(attr->field), FI_MINOR(attr->field))
#define CONSTANT(field, type) constant(block, #field, type, (uint64_t)attr->field)

#define line(block, name, format, ...)                                                             \
	text_add((block).text, "%*s%s: " format "\n", (block).indent, "", name, __VA_ARGS__)

static void constant(struct block block, const char *name, unsigned int type, uint64_t value)
{
	bool flags = constant_is_flags(type);

	text_add(block.text, "%*s%s: %s", block.indent, "", name, flags ? "[ " : "");
	constant_print(block.text, type, value, ", ");
	text_add(block.text, "%s\n", flags ? " ]" : "");
}

/* Prints a struct's heading, and returns whether there are fields to put under it. */
static bool begin(struct block *block, const char *name, const void *attr)
{
	text_add(block->text, "%*s%s:%s\n", block->indent, "", name, attr ? "" : " (null)");
	block->indent += INDENT;
	return attr != NULL;
}

static void print_tx(struct block block, const struct fi_tx_attr *attr)
{
	if (!begin(&block, "fi_tx_attr", attr))
		return;
	CONSTANT(caps, FI_TYPE_CAPS);
	CONSTANT(mode, FI_TYPE_MODE);
	CONSTANT(op_flags, FI_TYPE_OP_FLAGS);
	CONSTANT(msg_order, FI_TYPE_MSG_ORDER);
	NUMBER(inject_size);
	NUMBER(size);
	NUMBER(iov_limit);
	NUMBER(rma_iov_limit);
	HEX(tclass);
}

static void print_rx(struct block block, const struct fi_rx_attr *attr)
{
	if (!begin(&block, "fi_rx_attr", attr))
		return;
	CONSTANT(caps, FI_TYPE_CAPS);
	CONSTANT(mode, FI_TYPE_MODE);
	CONSTANT(op_flags, FI_TYPE_OP_FLAGS);
	CONSTANT(msg_order, FI_TYPE_MSG_ORDER);
	NUMBER(size);
	NUMBER(iov_limit);
}

static void context_count(struct block block, const char *name, size_t count)
{
	if (count == FI_SHARED_CONTEXT)
		line(block, name, "%s", "FI_SHARED_CONTEXT");
	else
		line(block, name, "%zu", count);
}

static void print_ep(struct block block, const struct fi_ep_attr *attr)
{
	if (!begin(&block, "fi_ep_attr", attr))
		return;
	CONSTANT(type, FI_TYPE_EP_TYPE);
	CONSTANT(protocol, FI_TYPE_PROTOCOL);
	NUMBER(protocol_version);
	NUMBER(max_msg_size);
	NUMBER(msg_prefix_size);
	NUMBER(max_order_raw_size);
	NUMBER(max_order_war_size);
	NUMBER(max_order_waw_size);
	line(block, "mem_tag_format", "0x%016" PRIx64, attr->mem_tag_format);
	context_count(block, "tx_ctx_cnt", attr->tx_ctx_cnt);
	context_count(block, "rx_ctx_cnt", attr->rx_ctx_cnt);
	NUMBER(auth_key_size);
}

static void print_domain(struct block block, const struct fi_domain_attr *attr)
{
	if (!begin(&block, "fi_domain_attr", attr))
		return;
	POINTER(domain);
	STRING(name);
	CONSTANT(threading, FI_TYPE_THREADING);
	CONSTANT(progress, FI_TYPE_PROGRESS);
	CONSTANT(resource_mgmt, TYPE_RESOURCE_MGMT);
	CONSTANT(av_type, FI_TYPE_AV_TYPE);
	CONSTANT(mr_mode, FI_TYPE_MR_MODE);
	NUMBER(mr_key_size);
	NUMBER(cq_data_size);
	NUMBER(cq_cnt);
	NUMBER(ep_cnt);
	NUMBER(tx_ctx_cnt);
	NUMBER(rx_ctx_cnt);
	NUMBER(max_ep_tx_ctx);
	NUMBER(max_ep_rx_ctx);
	NUMBER(max_ep_stx_ctx);
	NUMBER(max_ep_srx_ctx);
	NUMBER(cntr_cnt);
	NUMBER(mr_iov_limit);
	CONSTANT(caps, FI_TYPE_CAPS);
	CONSTANT(mode, FI_TYPE_MODE);
	NUMBER(auth_key_size);
	NUMBER(max_err_data);
	NUMBER(mr_cnt);
	HEX(tclass);
	NUMBER(max_ep_auth_key);
	NUMBER(max_group_id);
	NUMBER(max_cntr_value);
	NUMBER(max_err_cntr_value);
}

static void print_fabric(struct block block, const struct fi_fabric_attr *attr)
{
	if (!begin(&block, "fi_fabric_attr", attr))
		return;
	STRING(name);
	STRING(prov_name);
	VERSION(prov_version);
	VERSION(api_version);
}

static void print_device(struct block block, const struct fi_device_attr *attr)
{
	if (!begin(&block, "fi_device_attr", attr))
		return;
	STRING(name);
	STRING(device_id);
	STRING(device_version);
	STRING(vendor_id);
	STRING(driver);
	STRING(firmware);
}

static void print_pci(struct block block, const struct fi_pci_attr *attr)
{
	begin(&block, "fi_pci_attr", attr);
	NUMBER(domain_id);
	NUMBER(bus_id);
	NUMBER(device_id);
	NUMBER(function_id);
}

static void print_bus(struct block block, const struct fi_bus_attr *attr)
{
	if (!begin(&block, "fi_bus_attr", attr))
		return;
	CONSTANT(bus_type, TYPE_BUS);
	if (attr->bus_type == FI_BUS_PCI)
		print_pci(block, &attr->attr.pci);
}

static void print_link(struct block block, const struct fi_link_attr *attr)
{
	if (!begin(&block, "fi_link_attr", attr))
		return;
	STRING(address);
	NUMBER(mtu);
	NUMBER(speed);
	CONSTANT(state, TYPE_LINK_STATE);
	STRING(network_type);
}

/* Lets an object print itself, if it can. */
static bool print_own(struct text *text, const struct fid *fid)
{
	char *end = text->buffer + text->length;
	size_t room = text->size - text->length;

	if (!FI_CHECK_OP(fid->ops, struct fi_ops, tostr))
		return false;
	if (fid->ops->tostr(fid, end, room) < 0) {
		*end = '\0';
		return false;
	}
	text->length += strnlen(end, room - 1);
	text->buffer[text->length] = '\0';
	return true;
}

static void print_nic(struct block block, const struct fid_nic *nic)
{
	if (!nic) {
		line(block, "nic", "%p", NULL);
	} else if (!print_own(block.text, &nic->fid)) {
		begin(&block, "nic", nic);
		print_device(block, nic->device_attr);
		print_bus(block, nic->bus_attr);
		print_link(block, nic->link_attr);
	}
}

static void print_address(struct block block, const char *name, uint32_t format,
			  const void *address, size_t length)
{
	text_add(block.text, "%*s%s: ", block.indent, "", name);
	core_address_print(block.text, format, address, length);
	text_add(block.text, "\n");
}

static void print_info(struct block block, const struct fi_info *attr)
{
	begin(&block, "fi_info", attr);
	CONSTANT(caps, FI_TYPE_CAPS);
	CONSTANT(mode, FI_TYPE_MODE);
	CONSTANT(addr_format, FI_TYPE_ADDR_FORMAT);
	NUMBER(src_addrlen);
	NUMBER(dest_addrlen);
	print_address(block, "src_addr", attr->addr_format, attr->src_addr, attr->src_addrlen);
	print_address(block, "dest_addr", attr->addr_format, attr->dest_addr, attr->dest_addrlen);
	POINTER(handle);
	print_tx(block, attr->tx_attr);
	print_rx(block, attr->rx_attr);
	print_ep(block, attr->ep_attr);
	print_domain(block, attr->domain_attr);
	print_fabric(block, attr->fabric_attr);
	print_nic(block, attr->nic);
}

static void print_av(struct block block, const struct fi_av_attr *attr)
{
	begin(&block, "fi_av_attr", attr);
	CONSTANT(type, FI_TYPE_AV_TYPE);
	NUMBER(count);
	NUMBER(ep_per_node);
	STRING(name);
	CONSTANT(flags, TYPE_AV_FLAGS);
}

static void print_cq(struct block block, const struct fi_cq_attr *attr)
{
	begin(&block, "fi_cq_attr", attr);
	NUMBER(size);
	CONSTANT(flags, TYPE_CQ_FLAGS);
	CONSTANT(format, FI_TYPE_CQ_FORMAT);
	CONSTANT(wait_obj, FI_TYPE_WAIT_OBJ);
	SIGNED(signaling_vector);
	CONSTANT(wait_cond, FI_TYPE_CQ_WAIT_COND);
}

static void print_mr(struct block block, const struct fi_mr_attr *attr)
{
	begin(&block, "fi_mr_attr", attr);
	POINTER(mr_iov);
	NUMBER(iov_count);
	CONSTANT(access, TYPE_MR_ACCESS);
	HEX(offset);
	HEX(requested_key);
	POINTER(context);
	NUMBER(auth_key_size);
	CONSTANT(iface, FI_TYPE_HMEM_IFACE);
}

static void print_counter(struct block block, const struct fi_cntr_attr *attr)
{
	begin(&block, "fi_cntr_attr", attr);
	CONSTANT(events, TYPE_CNTR_EVENTS);
	CONSTANT(wait_obj, FI_TYPE_WAIT_OBJ);
	HEX(flags);
}

static void print_error(struct block block, const struct fi_cq_err_entry *attr)
{
	begin(&block, "fi_cq_err_entry", attr);
	POINTER(op_context);
	HEX(flags);
	NUMBER(len);
	POINTER(buf);
	NUMBER(data);
	HEX(tag);
	NUMBER(olen);
	SIGNED(err);
	SIGNED(prov_errno);
	POINTER(err_data);
	NUMBER(err_data_size);
}

static void print_fid(struct block block, const struct fid *fid)
{
	if (fid->fclass == FI_CLASS_NIC)
		print_nic(block, (const struct fid_nic *)fid);
	else if (!print_own(block.text, fid))
		line(block, "fid", "%p", (const void *)fid);
}

static void print_value(struct text *text, const void *data, enum fi_type type)
{
	size_t size = type <= FI_TYPE_WAIT_OBJ ? constant_size(type) : 0;
	const char *name = "Unknown type";

	if (size) {
		constant_print(text, type,
			       size == 8 ? *(const uint64_t *)data : *(const uint32_t *)data, ", ");
		return;
	}
	if (type == FI_TYPE_LOG_LEVEL)
		name = core_log_level_name(*(const unsigned int *)data);
	else if (type == FI_TYPE_LOG_SUBSYS)
		name = core_log_subsystem_name(*(const unsigned int *)data);
	text_add(text, "%s", name ? name : "Unknown");
}

static void print(struct block block, const void *data, enum fi_type type)
{
	switch (type) {
	case FI_TYPE_VERSION:
		text_add(block.text, "%d.%d.%d", FI_MAJOR_VERSION, FI_MINOR_VERSION,
			 FI_REVISION_VERSION);
		break;
	case FI_TYPE_INFO:
		print_info(block, data);
		break;
	case FI_TYPE_TX_ATTR:
		print_tx(block, data);
		break;
	case FI_TYPE_RX_ATTR:
		print_rx(block, data);
		break;
	case FI_TYPE_EP_ATTR:
		print_ep(block, data);
		break;
	case FI_TYPE_DOMAIN_ATTR:
		print_domain(block, data);
		break;
	case FI_TYPE_FABRIC_ATTR:
		print_fabric(block, data);
		break;
	case FI_TYPE_AV_ATTR:
		print_av(block, data);
		break;
	case FI_TYPE_CQ_ATTR:
		print_cq(block, data);
		break;
	case FI_TYPE_MR_ATTR:
		print_mr(block, data);
		break;
	case FI_TYPE_CNTR_ATTR:
		print_counter(block, data);
		break;
	case FI_TYPE_CQ_ERR_ENTRY:
		print_error(block, data);
		break;
	case FI_TYPE_FID:
		print_fid(block, data);
		break;
	default:
		print_value(block.text, data, type);
		break;
	}
}

CORE_EXPORT char *fi_tostr_r(char *buf, size_t len, const void *data, enum fi_type datatype)
{
	struct text text;

	if (!buf || !len || (!data && datatype != FI_TYPE_VERSION))
		return NULL;
	text = text_in(buf, len);
	print((struct block){ .text = &text }, data, datatype);
	return buf;
}

CORE_EXPORT char *fi_tostr(const void *data, enum fi_type datatype)
{
	static char buffer[SHARED_BUFFER_SIZE];

	return fi_tostr_r(buffer, sizeof(buffer), data, datatype);
}
