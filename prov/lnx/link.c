/*
 * The link that is made of other links. It has the network link's name, from which the shm link's
 * derives, and it only chooses: a channel is the chosen link's own, so no frame passes through
 * here.
 */
#include <stdio.h>
#include <stdlib.h>

#include "api/engine.h"
#include "lnx/lnx.h"
#include "lnx/plan.h"
#include "object/fabric.h"
#include "shm/shm.h"

const char *const lnx_networks[LNX_NETWORKS] = { "opx", "verbs", "tcp" };

struct lnx_fabric {
	struct composite base; /* first, since the fabric frees it */
	const struct transport_class *network;
	struct fi_provider *shm;
	struct plan plan;
};

struct lnx_link {
	struct link base;
	const struct lnx_fabric *fabric;
	uint32_t format;
	struct link *shm;			  /* or NULL */
	struct link *networks[PLAN_DOMAIN_LIMIT]; /* the first has our name; the rest are rails */
	size_t network_count;
};

static struct lnx_link *lnx_link(struct link *link)
{
	return container_of(link, struct lnx_link, base);
}

/* A rail is another IP interface or, where a domain is a device, one that open_rail reaches. */
static bool has_rails(const struct transport_class *network)
{
	return network->open_rail ||
	       (network->addresses == &inet_addresses && !network->open_domain);
}

/* Networks may number their endpoints alike, so the name says which it is. */
static void derive_name(const struct lnx_link *link, const void *address, char name[ADDRESS_MAX])
{
	const struct transport_class *network = link->fabric->network;
	int length = snprintf(name, ADDRESS_MAX, "lnx+%s+", network->provider->name);

	network->addresses->print(link->format, address, name + length, ADDRESS_MAX - length);
}

static int start_part(const struct link *whole, struct link *part)
{
	part->worker = whole->worker;
	part->transport = whole->transport;
	return part->ops->start(part);
}

static int start(struct link *base)
{
	struct lnx_link *link = lnx_link(base);
	int error = link->shm ? start_part(base, link->shm) : 0;

	for (size_t i = 0; !error && i < link->network_count; i++)
		error = start_part(base, link->networks[i]);
	return error;
}

/*
 * A peer is on this host if shm reaches it at the derived name; -FI_EBUSY means that its backlog is
 * full. The choice is made once, so a lack of descriptors fails the attempt and does not fall back
 * to the network.
 */
static int connect_channel(struct link *base, const void *address, struct channel **channel)
{
	struct lnx_link *link = lnx_link(base);

	if (link->shm) {
		char name[ADDRESS_MAX];
		int error;

		derive_name(link, address, name);
		error = link->shm->ops->connect(link->shm, name, channel);
		if (!error || error == -FI_EBUSY || error == -EMFILE || error == -ENFILE)
			return error;
	}
	return link->networks[0]->ops->connect(link->networks[0], address, channel);
}

/* Close shm first: whoever takes the network address next must find the derived name free. */
static void close_link(struct link *base)
{
	struct lnx_link *link = lnx_link(base);

	if (link->shm)
		link->shm->ops->close(link->shm);
	for (size_t i = 0; i < link->network_count; i++)
		link->networks[i]->ops->close(link->networks[i]);
	free(link);
}

static const struct link_ops link_ops = {
	.start = start,
	.connect = connect_channel,
	.close = close_link,
};

/* On the domain's own device if `device` is NULL. */
static int add_network(struct lnx_link *link, struct link_config config, const void *name,
		       const char *device)
{
	const struct transport_class *network = link->fabric->network;
	struct link **next = &link->networks[link->network_count];
	int error;

	config.provider = network->provider;
	config.name = name;
	error = device ? network->open_rail(&config, device, next)
		       : network->open_link(&config, next);
	link->network_count += !error;
	return error;
}

static int add_rails(struct lnx_link *link, const struct link_config *config)
{
	const struct plan *plan = &link->fabric->plan;
	const char *own = config->domain->info->domain_attr->name;
	struct link *first = link->networks[0];
	union inet_address addresses[PLAN_DOMAIN_LIMIT];
	bool by_device = link->fabric->network->open_rail;
	int error = by_device ? 0 : plan_locate(config->provider, plan, first->name, addresses);
	size_t skipped = 0;

	for (size_t i = 0; own && i < plan->domain_count; i++) {
		if (!strcmp(plan->domains[i], own))
			skipped = i;
	}
	for (size_t i = 0; !error && i < plan->domain_count; i++) {
		if (i != skipped)
			error = by_device
					? add_network(link, *config, first->name, plan->domains[i])
					: add_network(link, *config, &addresses[i], NULL);
	}
	first->rails = link->networks + 1;
	first->rail_count = link->network_count - 1;
	return error;
}

/*
 * Without shm the network reaches this host too. But if another endpoint has the derived name, it
 * would get our messages, so that is an error.
 */
static int add_shm(struct lnx_link *link, const struct link_config *config)
{
	struct link_config shm = *config;
	char name[ADDRESS_MAX];
	int error;

	derive_name(link, link->networks[0]->name, name);
	shm.provider = link->fabric->shm;
	shm.name = name;
	error = shm_open_link(&shm, &link->shm);
	if (!error || error == -EADDRINUSE)
		return error;
	log_warn(config->provider, FI_LOG_EP_CTRL,
		 "going without shared memory, so neighbours are reached through %s: %s\n",
		 link->networks[0]->kind, fi_strerror(-error));
	return 0;
}

static int open_link(const struct link_config *config, struct link **result)
{
	const struct lnx_fabric *fabric =
		container_of(config->domain->fabric->composite, struct lnx_fabric, base);
	struct lnx_link *link = calloc(1, sizeof(*link));
	int error;

	if (!link)
		return -FI_ENOMEM;
	link->base.ops = &link_ops;
	link->base.kind = "lnx";
	link->fabric = fabric;
	link->format = config->info->addr_format;
	error = add_network(link, *config, config->name, NULL);
	if (!error && fabric->plan.shm && config->shared_memory)
		error = add_shm(link, config);
	if (!error && fabric->plan.domain_count > 1 && has_rails(fabric->network))
		error = add_rails(link, config);
	if (error) {
		close_link(&link->base);
		return error;
	}
	link->base.name_size = link->networks[0]->name_size;
	memcpy(link->base.name, link->networks[0]->name, link->base.name_size);
	*result = &link->base;
	return 0;
}

static bool is_request(const struct transport_class *network, const struct fi_fabric_attr *attr)
{
	bool known = false;

	for (size_t i = 0; i < LNX_NETWORKS; i++)
		known |= !strcmp(network->provider->name, lnx_networks[i]);
	return known && attr && attr->name && !strcmp(attr->name, LNX_REQUEST_NAME);
}

static int compose(const struct transport_class *network, const struct fi_fabric_attr *attr,
		   void **context, struct composite **composite)
{
	struct lnx_request *request = *context;
	struct lnx_fabric *fabric;
	const char *plan;

	if (!is_request(network, attr))
		return 0;
	request->understood = true;
	request->has_rails = has_rails(network);
	fabric = malloc(sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	*fabric = (struct lnx_fabric){ .base = { request->lnx, open_link },
				       .network = network,
				       .shm = request->shm };
	*composite = &fabric->base;
	*context = request->context;
	plan = request->plan;
	return plan_parse(&plan, &fabric->plan) ? -FI_EINVAL : 0;
}

void lnx_attach(void)
{
	engine_set_composer(compose);
}
