/* The entry point, discovery, and the objects that do little: fabric, domain, address vector. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "example.h"

#define CAPS (FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM)

long example_unsupported(void)
{
	return -FI_ENOSYS;
}

static int free_object(struct fid *fid)
{
	free(fid);
	return 0;
}

static struct fi_ops plain_ops = OBJECT_OPS(free_object, UNSUPPORTED, UNSUPPORTED);

static int insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *handles,
		  uint64_t flags, void *context)
{
	struct address_vector *av = container_of(fid, struct address_vector, av);
	struct address *grown;

	if (flags & ~FI_MORE)
		return -FI_EBADFLAGS;
	if (!count)
		return 0;
	grown = reallocarray(av->addresses, av->count + count, sizeof(*grown));
	if (!grown)
		return -FI_ENOMEM;
	memcpy(grown + av->count, addresses, count * sizeof(*grown));
	for (size_t i = 0; handles && i < count; i++)
		handles[i] = av->count + i;
	av->addresses = grown;
	av->count += count;
	return (int)count;
}

static const char *print_address(struct fid_av *av, const void *address, char *buffer, size_t *size)
{
	*size = 1 + (size_t)snprintf(buffer, *size, "example://%.5s", (const char *)address + 1);
	return buffer;
}

static int close_av(struct fid *fid)
{
	free(container_of(fid, struct address_vector, av.fid)->addresses);
	return free_object(fid);
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
		   void *context)
{
	static struct fi_ops object_ops = OBJECT_OPS(close_av, UNSUPPORTED, UNSUPPORTED);
	static struct fi_ops_av ops = { sizeof(ops),
					.insert = insert,
					.straddr = print_address,
					.insertsvc = UNSUPPORTED,
					.insertsym = UNSUPPORTED,
					.remove = UNSUPPORTED,
					.lookup = UNSUPPORTED };
	struct address_vector *av;

	if (attr->name || attr->flags)
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->av = (struct fid_av){ { FI_CLASS_AV, context, &object_ops }, &ops };
	*result = &av->av;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	static struct fi_ops_mr mr_ops = { sizeof(mr_ops), UNSUPPORTED, UNSUPPORTED, UNSUPPORTED };
	static struct fi_ops_domain ops = { sizeof(ops),
					    .av_open = open_av,
					    .cq_open = example_open_cq,
					    .endpoint = example_open_endpoint,
					    .scalable_ep = UNSUPPORTED,
					    .cntr_open = UNSUPPORTED,
					    .poll_open = UNSUPPORTED,
					    .stx_ctx = UNSUPPORTED,
					    .srx_ctx = UNSUPPORTED };

	*domain = malloc(sizeof(**domain));
	if (!*domain)
		return -FI_ENOMEM;
	**domain = (struct fid_domain){ { FI_CLASS_DOMAIN, context, &plain_ops }, &ops, &mr_ops };
	return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static struct fi_ops_fabric ops = { sizeof(ops),
					    .domain = open_domain,
					    .passive_ep = UNSUPPORTED,
					    .eq_open = UNSUPPORTED,
					    .wait_open = UNSUPPORTED,
					    .trywait = UNSUPPORTED };

	*fabric = malloc(sizeof(**fabric));
	if (!*fabric)
		return -FI_ENOMEM;
	**fabric = (struct fid_fabric){ { FI_CLASS_FABRIC, context, &plain_ops }, .ops = &ops };
	return 0;
}

/* Any of the hints' attribute pointers may be NULL, and a zero asks for nothing. */
static const char *unmet_hint(const struct fi_info *hints)
{
	const struct fi_domain_attr *domain = hints->domain_attr;
	const struct fi_tx_attr *tx = hints->tx_attr;
	const struct fi_rx_attr *rx = hints->rx_attr;
	const struct fi_ep_attr *ep = hints->ep_attr;

	if (hints->caps & ~CAPS)
		return "it has FI_TAGGED and FI_LOCAL_COMM only";
	if (hints->addr_format || hints->src_addr || hints->dest_addr)
		return "it makes up its own addresses";
	if (ep && ((ep->type && ep->type != FI_EP_RDM) || ep->max_msg_size > MESSAGE_MAX))
		return "it has FI_EP_RDM only, with messages of up to 4096 bytes";
	if ((tx && (tx->iov_limit > 1 || tx->inject_size > MESSAGE_MAX ||
		    (tx->msg_order & ~FI_ORDER_SAS))) ||
	    (rx && (rx->iov_limit > 1 || (rx->msg_order & ~FI_ORDER_SAS))))
		return "it takes one buffer at a time, and orders sends only";
	if (domain && ((domain->threading && domain->threading != FI_THREAD_DOMAIN) ||
		       domain->progress == FI_PROGRESS_AUTO || domain->cq_data_size))
		return "it has FI_THREAD_DOMAIN and manual progress only, and no CQ data";
	return NULL;
}

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **info)
{
	const char *unmet = hints ? unmet_hint(hints) : NULL;
	struct fi_tx_attr tx = { .caps = CAPS & ~FI_RECV,
				 .msg_order = FI_ORDER_SAS,
				 .inject_size = MESSAGE_MAX,
				 .size = 1024,
				 .iov_limit = 1 };
	struct fi_rx_attr rx = {
		.caps = CAPS & ~FI_SEND, .msg_order = FI_ORDER_SAS, .size = 1024, .iov_limit = 1
	};
	struct fi_ep_attr ep = { .type = FI_EP_RDM,
				 .max_msg_size = MESSAGE_MAX,
				 .mem_tag_format = UINT64_MAX,
				 .tx_ctx_cnt = 1,
				 .rx_ctx_cnt = 1 };
	struct fi_domain_attr domain = { .name = "example",
					 .threading = FI_THREAD_DOMAIN,
					 .progress = FI_PROGRESS_MANUAL,
					 .resource_mgmt = FI_RM_ENABLED,
					 .av_type = FI_AV_TABLE };
	struct fi_fabric_attr fabric = { .name = "example" }; /* the core fills in the rest */
	struct fi_info offer = { .caps = CAPS,
				 .tx_attr = &tx,
				 .rx_attr = &rx,
				 .ep_attr = &ep,
				 .domain_attr = &domain,
				 .fabric_attr = &fabric };
	int enabled = 1;

	fi_param_get_bool(&example_provider, "enable", &enabled);
	if (!enabled)
		unmet = "FI_EXAMPLE_ENABLE turns it off";
	else if (node || service)
		unmet = "it cannot look up a node or a service";
	if (unmet) {
		FI_WARN(&example_provider, FI_LOG_CORE, "no match: %s\n", unmet);
		return -FI_ENODATA;
	}
	*info = fi_dupinfo(&offer);
	return *info ? 0 : -FI_ENOMEM;
}

struct fi_provider example_provider = {
	.version = FI_VERSION(1, 0),
	.fi_version = FI_VERSION(2, 6),
	.name = "example",
	.getinfo = getinfo,
	.fabric = open_fabric,
};

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	fi_param_define(&example_provider, "enable", FI_PARAM_BOOL,
			"Whether to offer endpoints (default: yes)");
	return &example_provider;
}
