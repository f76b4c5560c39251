/*
 * The opx provider: Omni-Path through the hfi1 driver. A domain is an adapter, and each endpoint
 * takes one of its contexts and runs the reliable link over it.
 */
#include "api/engine.h"
#include "base/log.h"
#include "object/fabric.h"
#include "opx/address.h"
#include "opx/discovery.h"
#include "opx/port.h"

struct fi_provider *opx_provider_ini(void);

static struct fi_provider opx_provider;

/* The driver chooses the context, so a name that asks for one can only be checked. */
static int check_name(const struct opx_address *wanted, const struct packet_port *port)
{
	struct opx_address own;

	memcpy(&own, port->address, sizeof(own));
	if (wanted->lid == own.lid && (!wanted->context || wanted->context == own.context))
		return 0;
	return refuse(&opx_provider, FI_LOG_EP_CTRL, -FI_EADDRNOTAVAIL,
		      "LID %u, context %u was asked for, but the driver gave LID %u, context %u; "
		      "ask for context 0, which means any\n",
		      opx_address_lid(wanted), opx_address_context(wanted), opx_address_lid(&own),
		      opx_address_context(&own));
}

static int open_link(const struct link_config *config, struct link **link)
{
	const char *name = config->domain->info->domain_attr->name;
	const char *job = setting_string(&opx_provider, "uuid");
	struct packet_port *port;
	struct adapter adapter;
	int error;

	if (!name || !adapter_exists(name))
		return refuse(&opx_provider, FI_LOG_EP_CTRL, -FI_ENODEV,
			      "the domain's name, \"%s\", is not an adapter's; use an entry from "
			      "fi_getinfo\n",
			      name ? name : "");
	error = adapter_probe(&opx_provider, name, &adapter);
	if (!error)
		error = opx_port_open(&adapter, job ? job : "", &port);
	if (error)
		return error;
	if (config->name && (error = check_name(config->name, port))) {
		port->ops->close(port);
		return error;
	}
	return reliable_open_link(config, port, link);
}

static const struct transport_class transport_class = {
	.provider = &opx_provider,
	.addresses = &opx_address_ops,
	.open_link = open_link,
	.needs_thread = true,
};

static int opx_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		       const struct fi_info *hints, struct fi_info **info)
{
	return opx_discover(&opx_provider, version, node, service, flags, hints, info);
}

static int opx_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return engine_open_fabric(&transport_class, attr, fabric, context);
}

static struct fi_provider opx_provider = {
	.name = "opx",
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.getinfo = opx_getinfo,
	.fabric = opx_fabric,
};

struct fi_provider *opx_provider_ini(void)
{
	settings_define();
	fi_param_define(&opx_provider, "uuid", FI_PARAM_STRING,
			"Any text that names the job; processes with different ones cannot talk "
			"(default: one job for each user)");
	fi_param_define(&opx_provider, "hfi_select", FI_PARAM_SIZE_T,
			"The number of the only adapter to list (default: all, the nearest first)");
	fi_param_define(&opx_provider, "sl", FI_PARAM_SIZE_T,
			"The service level, from 0 to 31 (default: 0)");
	fi_param_define(&opx_provider, "pkey", FI_PARAM_STRING,
			"The partition key, such as 0x8001 (default: the port's first for "
			"applications)");
	fi_param_define(&opx_provider, "sdma_disable", FI_PARAM_BOOL,
			"Send large messages with the CPU too, and pin no memory (default: no)");
	reliable_define_parameters(&opx_provider);
	return &opx_provider;
}
