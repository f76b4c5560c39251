/* Options, default flags, aliases, and the entry points that only pass on to the class. */
#include "object/endpoint_options.h"

#include <stdlib.h>
#include <string.h>

#include "object/unsupported.h"

int option_give_size(size_t value, void *result, size_t *size)
{
	return endpoint_copy_name(&value, sizeof(value), result, size);
}

void endpoint_limit_sizes(struct endpoint *endpoint, size_t inject_size, size_t max_size)
{
	struct fi_info *info = endpoint->info;

	info->tx_attr->inject_size = min_size(info->tx_attr->inject_size, inject_size);
	info->ep_attr->max_msg_size = min_size(info->ep_attr->max_msg_size, max_size);
	for (int kind = 0; kind < TRANSFER_KINDS; kind++) {
		endpoint->inject_size[kind] = info->tx_attr->inject_size;
		endpoint->max_size[kind] = info->ep_attr->max_msg_size;
	}
}

/* Finds an option that is a size, and the most that it can be set to. */
static size_t *size_option(struct endpoint *endpoint, int name, size_t *limit)
{
	if (name >= FI_OPT_MAX_MSG_SIZE && name <= FI_OPT_MAX_ATOMIC_SIZE) {
		*limit = endpoint->info->ep_attr->max_msg_size;
		return &endpoint->max_size[name - FI_OPT_MAX_MSG_SIZE];
	}
	if (name >= FI_OPT_INJECT_MSG_SIZE && name <= FI_OPT_INJECT_ATOMIC_SIZE) {
		*limit = endpoint->info->tx_attr->inject_size;
		return &endpoint->inject_size[name - FI_OPT_INJECT_MSG_SIZE];
	}
	*limit = SIZE_MAX;
	return name == FI_OPT_MIN_MULTI_RECV ? &endpoint->min_multi_recv : NULL;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	struct endpoint *endpoint = endpoint_of(fid);
	size_t limit;
	const size_t *option = size_option(endpoint, name, &limit);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_OPT_FI_HMEM_P2P && (endpoint->caps & FI_HMEM))
		return endpoint_copy_name(&endpoint->p2p, sizeof(endpoint->p2p), value, size);
	if (name == FI_OPT_CM_DATA_SIZE && endpoint->class->cm_data_size)
		return option_give_size(endpoint->class->cm_data_size, value, size);
	return option ? option_give_size(*option, value, size) : -FI_ENOPROTOOPT;
}

#define refuse_option(endpoint, error, ...)                                                        \
	refuse((endpoint)->provider, FI_LOG_EP_CTRL, error, __VA_ARGS__)

static int set_p2p(struct endpoint *endpoint, const void *value, size_t size)
{
	int mode = -1;

	if (value && size == sizeof(mode))
		memcpy(&mode, value, sizeof(mode));
	if (mode == FI_HMEM_P2P_REQUIRED)
		return refuse_option(
			endpoint, -FI_EOPNOTSUPP,
			"FI_HMEM_P2P_REQUIRED is not offered: some device memory always "
			"goes through host buffers\n");
	if (mode != FI_HMEM_P2P_ENABLED && mode != FI_HMEM_P2P_PREFERRED &&
	    mode != FI_HMEM_P2P_DISABLED)
		return refuse_option(
			endpoint, -FI_EINVAL,
			"FI_OPT_FI_HMEM_P2P takes an int with an FI_HMEM_P2P_* value\n");
	endpoint->p2p = mode;
	return 0;
}

static int permit_cuda(struct endpoint *endpoint, const void *value, size_t size)
{
	struct device_error error;

	if (!value || size != sizeof(bool))
		return refuse_option(endpoint, -FI_EINVAL,
				     "FI_OPT_CUDA_API_PERMITTED takes a bool\n");
	if (endpoint->domain->hmem.has_override) {
		endpoint->no_device_calls = !*(const unsigned char *)value;
		return 0;
	}
	if (!device_runtime_get(FI_HMEM_CUDA, &error))
		return refuse_option(endpoint, -FI_EINVAL, "there is no CUDA to permit: %s\n",
				     error.reason);
	if (*(const unsigned char *)value)
		return 0;
	return refuse_option(endpoint, -FI_EOPNOTSUPP,
			     "CUDA memory is copied by CUDA's calls, unless the program has set "
			     "FI_SET_OPS_HMEM_OVERRIDE\n");
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct endpoint *endpoint = endpoint_of(fid);
	size_t limit, wanted;
	size_t *option = size_option(endpoint, name, &limit);

	if (level == FI_OPT_ENDPOINT && (endpoint->caps & FI_HMEM)) {
		if (name == FI_OPT_FI_HMEM_P2P)
			return set_p2p(endpoint, value, size);
		if (name == FI_OPT_CUDA_API_PERMITTED)
			return permit_cuda(endpoint, value, size);
	}
	if (level != FI_OPT_ENDPOINT || (!option && name != FI_OPT_SHARED_MEMORY_PERMITTED))
		return -FI_ENOPROTOOPT;
	if (!value || size != (option ? sizeof(size_t) : sizeof(bool)))
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "option %d takes a %s\n", name, option ? "size_t" : "bool");
	if (!option) {
		endpoint->shared_memory = *(const unsigned char *)value;
		return 0;
	}
	memcpy(&wanted, value, sizeof(wanted));
	if (wanted > limit)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "option %d can be at most %zu\n", name, limit);
	*option = wanted;
	return 0;
}

static ssize_t cancel(fid_t fid, void *context)
{
	struct endpoint *endpoint = endpoint_of(fid);

	if (!endpoint->class->cancel)
		return -FI_ENOSYS;
	if (endpoint->enabled && context) {
		worker_enter(endpoint->worker);
		endpoint->class->cancel(endpoint, context);
		worker_leave(endpoint->worker);
	}
	return 0;
}

static int open_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
			   struct fid_ep **result, void *context)
{
	struct endpoint *endpoint = handle_of(fid)->endpoint;

	if (!endpoint->class->open_context)
		return -FI_ENOSYS;
	return endpoint->class->open_context(endpoint, FI_CLASS_TX_CTX, index,
					     attr ? attr->op_flags : handle_of(fid)->tx_flags,
					     result, context);
}

static int open_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
			   struct fid_ep **result, void *context)
{
	struct endpoint *endpoint = handle_of(fid)->endpoint;

	if (!endpoint->class->open_context)
		return -FI_ENOSYS;
	return endpoint->class->open_context(endpoint, FI_CLASS_RX_CTX, index,
					     attr ? attr->op_flags : handle_of(fid)->rx_flags,
					     result, context);
}

/* The queues grow, so there is always room for as many as were asked for. */
static ssize_t rx_size_left(struct fid_ep *fid)
{
	const struct endpoint *endpoint = handle_of(fid)->endpoint;

	return endpoint->enabled ? (ssize_t)endpoint->info->rx_attr->size : -FI_EOPBADSTATE;
}

static ssize_t tx_size_left(struct fid_ep *fid)
{
	const struct endpoint *endpoint = handle_of(fid)->endpoint;

	return endpoint->enabled ? (ssize_t)endpoint->info->tx_attr->size : -FI_EOPBADSTATE;
}

struct fi_ops_ep endpoint_option_ops = {
	.size = sizeof(endpoint_option_ops),
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = open_tx_context,
	.rx_ctx = open_rx_context,
	.rx_size_left = rx_size_left,
	.tx_size_left = tx_size_left,
};

/* The default flags of the one direction that `flags` names. */
static uint64_t *default_flags(struct handle *handle, uint64_t flags)
{
	flags &= FI_TRANSMIT | FI_RECV;
	if (flags == FI_TRANSMIT || flags == FI_RECV)
		return flags == FI_TRANSMIT ? &handle->tx_flags : &handle->rx_flags;
	log_warn(handle->endpoint->provider, FI_LOG_EP_CTRL,
		 "the flags must have either FI_TRANSMIT or FI_RECV\n");
	return NULL;
}

static int set_default_flags(struct handle *handle, uint64_t flags)
{
	uint64_t *defaults = default_flags(handle, flags);

	if (!defaults)
		return -FI_EINVAL;
	*defaults = flags & ~(FI_TRANSMIT | FI_RECV);
	return 0;
}

static int close_alias(struct fid *fid)
{
	endpoint_of(fid)->references--;
	free(container_of(fid, struct handle, fid.fid));
	return 0;
}

static int open_alias(const struct handle *handle, const struct fi_alias *request)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = close_alias,
					 .control = endpoint_control, UNSUPPORTED(fi_ops, bind) };
	struct handle *alias = malloc(sizeof(*alias));

	if (!alias)
		return -FI_ENOMEM;
	*alias = *handle;
	alias->fid.fid.ops = &fid_ops;
	if (!request->fid || set_default_flags(alias, request->flags)) {
		free(alias);
		return -FI_EINVAL;
	}
	alias->endpoint->references++;
	*request->fid = &alias->fid.fid;
	return 0;
}

int endpoint_control(struct fid *fid, int command, void *argument)
{
	struct handle *handle = container_of(fid, struct handle, fid.fid);
	uint64_t *flags = argument;
	const uint64_t *defaults;

	switch (command) {
	case FI_ENABLE:
		return endpoint_enable(handle->endpoint);
	case FI_ALIAS:
		return argument ? open_alias(handle, argument) : -FI_EINVAL;
	case FI_SETOPSFLAG:
		return flags ? set_default_flags(handle, *flags) : -FI_EINVAL;
	case FI_GETOPSFLAG:
		defaults = flags ? default_flags(handle, *flags) : NULL;
		if (defaults)
			*flags = *defaults;
		return defaults ? 0 : -FI_EINVAL;
	default:
		return -FI_ENOSYS;
	}
}

static int shared_tx_close(struct fid *fid)
{
	struct shared_tx *shared = container_of(fid, struct shared_tx, fid.fid);
	int error = fabric_inherited(shared->domain->fabric)
			    ? 0
			    : refuse_if_used(shared->domain->provider, "shared transmit context",
					     &shared->references);

	if (!error) {
		shared->domain->references--;
		free(shared);
	}
	return error;
}

int shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		   void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = shared_tx_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	struct shared_tx *shared = result ? calloc(1, sizeof(*shared)) : NULL;

	if (!shared)
		return result ? -FI_ENOMEM : -FI_EINVAL;
	shared->fid = (struct fid_stx){ { FI_CLASS_STX_CTX, context, &fid_ops },
					&unsupported_endpoint_ops };
	shared->domain = container_of(domain, struct domain, fid);
	shared->domain->references++;
	*result = &shared->fid;
	return 0;
}
