/*
 * The lnx provider: shared memory for neighbours and a network for the rest, in one endpoint. Its
 * entries are a network provider's, with a plan as the name of their fabric.
 */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/trim.h"
#include "lnx/lnx.h"
#include "lnx/plan.h"
#include "object/info.h"

/* To every core: ask the named provider alone, whatever FI_PROVIDER says. */
#define GETINFO_NESTED (UINT64_C(7) << 58)

struct query {
	uint32_t version;
	const char *node;
	const char *service;
	uint64_t flags;
	const struct fi_info *given;
	struct info_view hints;
	struct fi_info **end; /* of what has been found */
};

struct fi_provider *lnx_provider_ini(void);
struct fi_provider *shm_provider_ini(void);
struct fi_provider *tcp_provider_ini(void);

static struct fi_provider provider;
/* These two need only libc, so lnx always has them, also where they are not offered themselves. */
static struct fi_provider *shm, *tcp;

static bool is_tcp(const struct plan *plan)
{
	return !strcmp(plan->network, tcp->name);
}

/* Returns -FI_ENOSYS if the network is another library's, or not among lnx_networks. */
static int ask_for_fabric(const struct plan *plan, struct lnx_request *request,
			  struct fid_fabric **fabric)
{
	struct fi_fabric_attr attr = { .name = LNX_REQUEST_NAME,
				       .prov_name = (char *)plan->network,
				       .api_version = provider.fi_version };
	char text[PLAN_TEXT_SIZE];
	int error;

	plan_print(plan, text);
	request->lnx = &provider;
	request->shm = shm;
	request->plan = text;
	error = (is_tcp(plan) ? tcp->fabric : fi_fabric)(&attr, fabric, request);
	request->plan = NULL;
	if (request->understood)
		return error;
	if (!error)
		fi_close(&(*fabric)->fid);
	return -FI_ENOSYS;
}

/* The network's entries for a domain, or for any if that is NULL. */
static int ask_for_entries(const struct query *query, const struct plan *plan, const char *domain,
			   struct fi_info **entries)
{
	struct info_view hints = query->hints;

	if (domain && hints.domain_attr.name && strcmp(domain, hints.domain_attr.name) != 0)
		return -FI_ENODATA;
	hints.info.tx_attr = hints.info.tx_attr ? &hints.tx_attr : NULL;
	hints.info.rx_attr = hints.info.rx_attr ? &hints.rx_attr : NULL;
	hints.info.ep_attr = &hints.ep_attr;
	hints.info.domain_attr = hints.info.domain_attr || domain ? &hints.domain_attr : NULL;
	hints.info.fabric_attr = &hints.fabric_attr;
	hints.ep_attr.type = FI_EP_RDM;
	hints.ep_attr.protocol = FI_PROTO_UNSPEC;
	hints.fabric_attr.name = NULL;
	hints.fabric_attr.prov_name = (char *)plan->network;
	if (domain)
		hints.domain_attr.name = (char *)domain;
	if (!query->given)
		hints.info.mode = UINT64_MAX;
	if (is_tcp(plan))
		return tcp->getinfo(query->version, query->node, query->service, query->flags,
				    &hints.info, entries);
	return fi_getinfo(query->version, query->node, query->service,
			  query->flags | GETINFO_NESTED, &hints.info, entries);
}

/*
 * Open MPI deals a host's ranks out over the entries, so all that stay must reach each other: they
 * are those of one fabric, which keeps out loopback and containers' bridges.
 */
static void prune(const struct plan *plan, bool has_interfaces, struct fi_info **entries)
{
	union inet_address addresses[PLAN_DOMAIN_LIMIT];

	for (struct fi_info **link = entries; *link;) {
		struct fi_info *entry = *link;

		if (!strcmp(entry->fabric_attr->name, (*entries)->fabric_attr->name) &&
		    (!has_interfaces ||
		     !plan_locate(&provider, plan, entry->src_addr, addresses))) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		entry->next = NULL;
		fi_freeinfo(entry);
	}
}

static int add_entries(struct query *query, struct fi_info *entries, const char *name)
{
	int error = 0;

	for (*query->end = entries; entries; entries = entries->next) {
		struct fi_fabric_attr *fabric = entries->fabric_attr;

		free(fabric->name);
		free(fabric->prov_name);
		fabric->name = fabric->prov_name = NULL;
		fabric->fabric =
			query->hints.fabric_attr.name ? query->hints.fabric_attr.fabric : NULL;
		entries->ep_attr->protocol = FI_PROTO_LNX;
		error = error ? error : info_copy_text(&fabric->name, name);
		query->end = &entries->next;
	}
	return error;
}

/* With rails, the first domain that suits stands for them all. Otherwise each is listed. */
static int list_network(struct query *query, const struct plan *plan)
{
	const char *wanted = query->hints.fabric_attr.name;
	struct lnx_request probe = { 0 };
	char name[PLAN_TEXT_SIZE];

	plan_print(plan, name);
	if (wanted && strcasecmp(wanted, name) != 0)
		return 0;
	for (size_t i = 0; i < max_size(plan->domain_count, 1) && !probe.has_rails; i++) {
		struct fid_fabric *fabric;
		struct fi_info *entries;
		int error = ask_for_entries(query, plan,
					    plan->domain_count ? plan->domains[i] : NULL, &entries);

		if (error == -FI_ENOMEM)
			return error;
		if (error)
			continue;
		error = ask_for_fabric(plan, &probe, &fabric);
		if (error) {
			fi_freeinfo(entries);
			log_info(&provider, FI_LOG_CORE, "passing over %s: %s\n", plan->network,
				 error == -FI_ENOSYS ? "it is not Weft's" : fi_strerror(-error));
			return error == -FI_ENOSYS ? 0 : error;
		}
		fi_close(&fabric->fid);
		prune(plan, is_tcp(plan) && plan->domain_count > 1, &entries);
		error = add_entries(query, entries, name);
		if (error)
			return error;
	}
	return 0;
}

static bool list_has(const char *list, const char *separator, const char *name)
{
	for (const char *item = list ? list : ""; *item; item += strspn(item, separator)) {
		size_t length = strcspn(item, separator);

		if (length == strlen(name) && !strncasecmp(item, name, length))
			return true;
		item += length;
	}
	return false;
}

static const char *provider_setting(void)
{
	return trim_list(secure_getenv("FI_PROVIDER"), "^,");
}

/* Whether FI_PROVIDER is a list of providers to avoid, and has this one. */
static bool is_shunned(const char *name)
{
	const char *list = provider_setting();

	return list && *list == '^' && list_has(list + 1, ",", name);
}

/*
 * Clients filter entries by the provider's name: Open MPI passes over tcp and shm, and leaves its
 * default transport for any name that it does not know. So lnx is listed only on request.
 */
static bool is_requested(const struct info_view *hints)
{
	const char *list = provider_setting(), *fabric = hints->fabric_attr.name;
	struct plan plan;

	if (list && *list != '^' && list_has(list, ",", provider.name))
		return true;
	return list_has(hints->fabric_attr.prov_name, "; \t\r\n", provider.name) ||
	       hints->ep_attr.protocol == FI_PROTO_LNX ||
	       (fabric && !plan_parse(&fabric, &plan) && plan.shm && *plan.network);
}

/* Only the best network is listed, for the reason that prune() has. */
static int list_plan(struct query *query, struct plan *plan)
{
	struct fi_info **start = query->end;
	int error = 0;

	if (setting_bool(&provider, "disable_shm", false))
		plan->shm = false;
	if (*plan->network)
		return list_network(query, plan);
	plan->shm = plan->shm && !is_shunned("shm");
	for (size_t i = 0; i < LNX_NETWORKS && !error && query->end == start; i++) {
		memcpy(plan->network, lnx_networks[i], strlen(lnx_networks[i]) + 1);
		if (!is_shunned(lnx_networks[i]))
			error = list_network(query, plan);
	}
	return error;
}

static int list_plans(struct query *query, const char *links)
{
	const char *text = links;
	int error;

	do {
		struct plan plan;
		const char *fault = plan_parse(&text, &plan);

		if (fault)
			return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
				      "no match: in FI_LNX_PROV_LINKS, %s (at character %zu); it "
				      "takes the form shm+tcp:eth0,eth1\n",
				      fault, (size_t)(text - links) + 1);
		error = list_plan(query, &plan);
	} while (!error && *text++);
	return error;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **info)
{
	const char *links = setting_list(&provider, "prov_links", ":;,+|");
	struct query query = { version, node, service, flags, hints, .end = info };
	const struct fi_ep_attr *endpoint = &query.hints.ep_attr;
	int error;

	*info = NULL;
	info_view(&query.hints, hints, fi_version());
	if (!links && !is_requested(&query.hints))
		return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: lnx is listed only on request; name it in FI_PROVIDER or "
			      "the hints, set FI_LNX_PROV_LINKS=shm, or use weft-run\n");
	if (endpoint->type != FI_EP_UNSPEC && endpoint->type != FI_EP_RDM)
		return refuse(
			&provider, FI_LOG_CORE, -FI_ENODATA,
			"no match: ep_attr->type: lnx has only FI_EP_RDM; use tcp or verbs\n");
	if (endpoint->protocol != FI_PROTO_UNSPEC && endpoint->protocol != FI_PROTO_LNX)
		return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: ep_attr->protocol: lnx has only FI_PROTO_LNX\n");
	error = list_plans(&query, links ? links : "shm");
	if (error) {
		fi_freeinfo(*info);
		*info = NULL;
	} else if (!*info) {
		return refuse(&provider, FI_LOG_CORE, -FI_ENODATA,
			      "no match: no network of Weft's suits the hints%s%s\n",
			      query.hints.fabric_attr.name ? ", their fabric_attr->name" : "",
			      links ? " and FI_LNX_PROV_LINKS" : "");
	}
	return error;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	struct lnx_request request = { .context = context };
	const char *text = attr->name ? attr->name : "";
	struct plan plan;
	int error = plan_parse(&text, &plan) || *text || !*plan.network
			    ? -FI_ENOSYS
			    : ask_for_fabric(&plan, &request, fabric);

	if (error == -FI_ENOSYS)
		return refuse(&provider, FI_LOG_FABRIC, -FI_ENODEV,
			      "the fabric's name is not one of lnx's; use an entry from "
			      "fi_getinfo\n");
	return error;
}

static struct fi_provider provider = {
	.version = FI_VERSION(206, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.name = "lnx",
	.getinfo = get_info,
	.fabric = open_fabric,
};

struct fi_provider *lnx_provider_ini(void)
{
	shm = shm_provider_ini();
	tcp = tcp_provider_ini();
	fi_param_define(
		&provider, "prov_links", FI_PARAM_STRING,
		"What to link, such as shm+tcp:eth0,eth1, where large transfers are striped "
		"over both interfaces. '|' separates alternatives. If it is set, lnx is "
		"listed without being named (default: shm, which adds the best of opx, verbs "
		"and tcp)");
	fi_param_define(&provider, "disable_shm", FI_PARAM_BOOL,
			"Reach neighbours through the network too (default: no)");
	return &provider;
}
