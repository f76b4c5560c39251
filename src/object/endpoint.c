/* An endpoint's life: binding, choosing a worker, enabling, completing operations, closing. */
#include "object/endpoint.h"

#include <stdlib.h>
#include <string.h>

#include "object/endpoint_options.h"
#include "object/info.h"
#include "object/observe_call.h"
#include "object/unsupported.h"

#define RMA_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define COUNTER_FLAGS (RMA_DIRECTIONS | FI_SEND | FI_RECV)
#define WAITABLES_LIMIT (COUNT_KINDS + 3)
#define DEFAULT_MIN_MULTI_RECV 64

static int refuse_binding(const struct endpoint *endpoint, int error, const char *why)
{
	return refuse(endpoint->provider, FI_LOG_EP_CTRL, error, "cannot bind: %s\n", why);
}

static int bind_cq(struct endpoint *endpoint, struct cq *cq, uint64_t flags)
{
	uint64_t always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)))
		return refuse_binding(
			endpoint, -FI_EBADFLAGS,
			"a CQ takes FI_TRANSMIT or FI_RECV, and FI_SELECTIVE_COMPLETION");
	if (cq->domain != endpoint->domain)
		return refuse_binding(endpoint, -FI_EDOMAIN, "the CQ is of another domain");
	if (((flags & FI_TRANSMIT) && endpoint->tx_cq) || ((flags & FI_RECV) && endpoint->rx_cq))
		return refuse_binding(endpoint, -FI_EINVAL, "that direction has a CQ already");
	if (flags & FI_TRANSMIT) {
		endpoint->tx_cq = cq;
		endpoint->tx_always = always;
		cq->references++;
	}
	if (flags & FI_RECV) {
		endpoint->rx_cq = cq;
		endpoint->rx_always = always;
		cq->references++;
	}
	return 0;
}

static int bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
	if (!flags || (flags & ~COUNTER_FLAGS))
		return refuse_binding(endpoint, -FI_EBADFLAGS,
				      "a counter takes the directions that it is to count");
	if (counter->domain != endpoint->domain)
		return refuse_binding(endpoint, -FI_EDOMAIN, "the counter is of another domain");
	for (int kind = 0; kind < COUNT_KINDS; kind++) {
		if ((flags & FI_READ << kind) && endpoint->counters[kind])
			return refuse_binding(endpoint, -FI_EINVAL,
					      "that direction has a counter already");
	}
	for (int kind = 0; kind < COUNT_KINDS; kind++) {
		if (flags & FI_READ << kind) {
			endpoint->counters[kind] = counter;
			counter->references++;
		}
	}
	return 0;
}

static int endpoint_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct endpoint *endpoint = endpoint_of(fid);

	if (!bound)
		return refuse_binding(endpoint, -FI_EINVAL, "the object is NULL");
	if (endpoint->enabled)
		return refuse_binding(endpoint, -FI_EOPBADSTATE, "the endpoint is enabled already");
	switch (bound->fclass) {
	case FI_CLASS_CQ:
		return bind_cq(endpoint, container_of(bound, struct cq, fid.fid), flags);
	case FI_CLASS_CNTR:
		return bind_counter(endpoint, container_of(bound, struct counter, fid.fid), flags);
	case FI_CLASS_AV:
		if (endpoint->av)
			return refuse_binding(endpoint, -FI_EINVAL, "it has an AV already");
		if (container_of(bound, struct av, fid.fid)->domain != endpoint->domain)
			return refuse_binding(endpoint, -FI_EDOMAIN, "the AV is of another domain");
		endpoint->av = container_of(bound, struct av, fid.fid);
		endpoint->av->references++;
		return 0;
	case FI_CLASS_EQ:
		if (endpoint->eq)
			return refuse_binding(endpoint, -FI_EINVAL, "it has an EQ already");
		endpoint->eq = container_of(bound, struct eq, fid.fid);
		endpoint->eq->references++;
		return 0;
	case FI_CLASS_STX_CTX:
		if (endpoint->shared_tx)
			return refuse_binding(endpoint, -FI_EINVAL,
					      "it has a transmit context already");
		endpoint->shared_tx = container_of(bound, struct shared_tx, fid.fid);
		endpoint->shared_tx->references++;
		return 0;
	default:
		if (endpoint->class->bind)
			return endpoint->class->bind(endpoint, bound, flags);
		return refuse_binding(endpoint, -FI_EINVAL, "it takes no object of that class");
	}
}

static bool is_connected(const struct endpoint *endpoint)
{
	return endpoint->info->ep_attr->type == FI_EP_MSG;
}

/* The CQs, counters and EQ whose reads must make progress on this endpoint. */
static size_t list_waitables(struct endpoint *endpoint, struct waitable **list)
{
	size_t count = 0;

	if (endpoint->tx_cq)
		list[count++] = &endpoint->tx_cq->wait;
	if (endpoint->rx_cq)
		list[count++] = &endpoint->rx_cq->wait;
	for (int kind = 0; kind < COUNT_KINDS; kind++) {
		if (endpoint->counters[kind])
			list[count++] = &endpoint->counters[kind]->wait;
	}
	if (endpoint->eq && is_connected(endpoint))
		list[count++] = &endpoint->eq->wait;
	return count;
}

static void detach(struct endpoint *endpoint, size_t count)
{
	struct waitable *list[WAITABLES_LIMIT];

	count = min_size(count, list_waitables(endpoint, list));
	while (count)
		waitable_detach(list[--count], endpoint->worker);
	domain_detach(endpoint->domain, endpoint->worker);
}

static int attach(struct endpoint *endpoint)
{
	struct waitable *list[WAITABLES_LIMIT];
	size_t count = list_waitables(endpoint, list);
	int error = domain_attach(endpoint->domain, endpoint->worker);

	for (size_t i = 0; i < count && !error; i++) {
		error = waitable_attach(list[i], endpoint->worker);
		if (error)
			detach(endpoint, i);
	}
	return error;
}

static void adopt_cq(struct cq *cq, struct worker *worker)
{
	struct worker *nobody = NULL;

	/* Releases the worker's set-up; pairs with the acquire in fi_cq_read. */
	if (cq && atomic_compare_exchange_strong(&cq->owner, &nobody, worker))
		worker_hold(worker);
}

static int choose_worker(struct endpoint *endpoint)
{
	struct cq *cq = endpoint->rx_cq ? endpoint->rx_cq : endpoint->tx_cq;
	int error = 0;

	if (!endpoint->worker && cq && cq->owner) {
		endpoint->worker = cq->owner;
		worker_hold(endpoint->worker);
	} else if (!endpoint->worker) {
		error = domain_get_worker(endpoint->domain, &endpoint->worker);
	}
	if (error)
		return error;
	adopt_cq(endpoint->rx_cq, endpoint->worker);
	adopt_cq(endpoint->tx_cq, endpoint->worker);
	return 0;
}

static int check_bindings(struct endpoint *endpoint)
{
	struct counter *const *counters = endpoint->counters;
	size_t class = endpoint->handle.fid.fid.fclass;
	bool has_tx = endpoint->tx_cq || counters[COUNT_SEND] || counters[COUNT_WRITE] ||
		      counters[COUNT_READ];
	bool has_rx = endpoint->rx_cq || counters[COUNT_RECV];

	if ((class == FI_CLASS_EP || class == FI_CLASS_TX_CTX) && !has_tx &&
	    (endpoint->caps & (FI_SEND | FI_READ | FI_WRITE)))
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_ENOCQ,
			      "bind a CQ with FI_TRANSMIT before enabling\n");
	if ((class == FI_CLASS_EP || class == FI_CLASS_RX_CTX) && !has_rx &&
	    (endpoint->caps & FI_RECV))
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_ENOCQ,
			      "bind a CQ with FI_RECV before enabling\n");
	if ((class == FI_CLASS_EP || class == FI_CLASS_SEP) && !is_connected(endpoint) &&
	    !endpoint->av)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_ENOAV,
			      "bind an AV before enabling\n");
	if (!endpoint->eq && endpoint->domain->eq) {
		endpoint->eq = endpoint->domain->eq;
		endpoint->eq->references++;
	}
	if (class == FI_CLASS_EP && is_connected(endpoint) && !endpoint->eq)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_ENOEQ,
			      "bind an EQ before enabling\n");
	return 0;
}

static bool receives_plainly(const struct endpoint *endpoint)
{
	return !hooks_enabled && endpoint->rx_cq &&
	       cq_is_plain(endpoint->rx_cq, endpoint->worker) &&
	       !(endpoint->caps & FI_SOURCE_ERR) && !endpoint->counters[COUNT_RECV];
}

int endpoint_enable(struct endpoint *endpoint)
{
	int error;

	if (endpoint->enabled)
		return 0;
	error = check_bindings(endpoint);
	if (!error && endpoint->class->prepare)
		error = endpoint->class->prepare(endpoint);
	if (!error)
		error = choose_worker(endpoint);
	if (!error)
		error = attach(endpoint);
	if (error)
		return error;
	endpoint->plain_rx_cq = receives_plainly(endpoint) ? endpoint->rx_cq : NULL;
	worker_enter(endpoint->worker);
	error = endpoint->class->enable(endpoint);
	endpoint->enabled = !error;
	worker_leave(endpoint->worker);
	if (error)
		detach(endpoint, SIZE_MAX);
	return error;
}

static void drop_bindings(struct endpoint *endpoint)
{
	if (endpoint->tx_cq)
		endpoint->tx_cq->references--;
	if (endpoint->rx_cq)
		endpoint->rx_cq->references--;
	for (int kind = 0; kind < COUNT_KINDS; kind++) {
		if (endpoint->counters[kind])
			endpoint->counters[kind]->references--;
	}
	if (endpoint->av)
		endpoint->av->references--;
	if (endpoint->shared_tx)
		endpoint->shared_tx->references--;
	if (endpoint->eq) {
		eq_forget(endpoint->eq, &endpoint->handle.fid.fid);
		endpoint->eq->references--;
	}
}

static int endpoint_close(struct fid *fid)
{
	struct endpoint *endpoint = endpoint_of(fid);
	struct domain *domain = endpoint->domain;
	struct worker *worker = endpoint->worker;
	int error;

	if (fabric_inherited(domain->fabric))
		return 0;
	/* The standby thread holds a reference while it starts a triggered operation. */
	lock_take(&domain->standby.lock);
	error = refuse_if_used(endpoint->provider, "endpoint", &endpoint->references);
	if (!error && endpoint->forget_triggers)
		endpoint->forget_triggers(endpoint);
	lock_release(&domain->standby.lock);
	if (error)
		return error;
	if (endpoint->enabled) {
		worker_enter(worker);
		endpoint->class->disable(endpoint);
		endpoint->enabled = false;
		worker_leave(worker);
		detach(endpoint, SIZE_MAX);
	}
	drop_bindings(endpoint);
	endpoint->class->destroy(endpoint);
	worker_release(worker);
	info_free(endpoint->info);
	free(endpoint);
	domain->references--;
	return 0;
}

static int endpoint_open_ops(struct fid *fid, const char *name, uint64_t flags, void **ops,
			     void *context)
{
	struct endpoint *endpoint = endpoint_of(fid);

	return endpoint->open_ops ? endpoint->open_ops(endpoint, name, flags, ops, context)
				  : -FI_ENOSYS;
}

static uint64_t with_directions(uint64_t caps)
{
	if (!(caps & (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE)))
		caps |= FI_MSG;
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & (FI_SEND | FI_RECV)))
		caps |= FI_SEND | FI_RECV;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & RMA_DIRECTIONS))
		caps |= RMA_DIRECTIONS;
	return caps;
}

struct iovec endpoint_key(const struct fi_ep_attr *endpoint, const struct fi_domain_attr *domain)
{
	if (endpoint->auth_key && endpoint->auth_key_size)
		return (struct iovec){ endpoint->auth_key, endpoint->auth_key_size };
	if (domain && domain->auth_key)
		return (struct iovec){ domain->auth_key, domain->auth_key_size };
	return (struct iovec){ 0 };
}

int endpoint_refuse_key(struct fi_provider *provider, const struct fi_ep_attr *endpoint,
			const struct fi_domain_attr *domain)
{
	if (!endpoint_key(endpoint, domain).iov_len)
		return 0;
	return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
		      "this type of endpoint cannot check an auth key; leave it out, or use "
		      "FI_EP_RDM\n");
}

void *endpoint_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		   const struct fi_info *info, size_t fid_class, void *context)
{
	static struct fi_ops fid_ops = { .size = sizeof(fid_ops),
					 .close = endpoint_close,
					 .bind = endpoint_bind,
					 .control = endpoint_control,
					 .ops_open = endpoint_open_ops,
					 .tostr = fid_describe,
					 UNSUPPORTED(fi_ops, ops_set) };
	struct endpoint *endpoint = calloc(1, size);

	if (endpoint)
		endpoint->info = info_copy(info);
	if (!endpoint || !endpoint->info) {
		free(endpoint);
		return NULL;
	}
	endpoint->handle = (struct handle){ *domain->data_calls, endpoint, info->tx_attr->op_flags,
					    info->rx_attr->op_flags };
	endpoint->handle.fid.fid = (struct fid){ fid_class, context, &fid_ops };
	endpoint->handle.fid.ops = &endpoint_option_ops;
	endpoint->handle.fid.cm = &unsupported_cm_ops;
	endpoint->caps = with_directions(info->caps);
	endpoint->class = class;
	endpoint->domain = domain;
	endpoint->provider = domain->provider;
	endpoint->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	endpoint->shared_memory = true;
	endpoint_limit_sizes(endpoint, SIZE_MAX, SIZE_MAX);
	domain->references++;
	return endpoint;
}

int endpoint_opened(struct endpoint *endpoint, int error, struct fid_ep **result)
{
	if (error)
		endpoint_close(&endpoint->handle.fid.fid);
	else
		*result = &endpoint->handle.fid;
	return error;
}

int endpoint_check_cm_data(struct fi_provider *provider, const void *data, size_t size)
{
	if (data || !size)
		return 0;
	return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
		      "connection data of %zu bytes is NULL\n", size);
}

int endpoint_copy_name(const void *name, size_t name_size, void *result, size_t *size)
{
	size_t room;

	if (!size || (*size && !result))
		return -FI_EINVAL;
	room = *size;
	*size = name_size;
	if (room)
		memcpy(result, name, min_size(room, name_size));
	return room < name_size ? -FI_ETOOSMALL : 0;
}

void endpoint_report(struct endpoint *endpoint, uint64_t flags,
		     const struct fi_cq_err_entry *result)
{
	enum counter_kind kind = counter_kind_of(result->flags);
	struct cq *cq = endpoint_cq(endpoint, kind);
	struct completion completion = { .source = result->src_addr };

	HOOKED(observe_report(endpoint, flags, result));
	if (flags & COMPLETE_BY_HOOK) {
		struct completion_hook *hook = result->op_context;

		hook->done(hook, endpoint, result);
		return;
	}
	if (!result->err) {
		memcpy(&completion.entry, result, sizeof(completion.entry));
		endpoint_complete(endpoint, kind, flags, completion);
		return;
	}
	if (cq)
		cq_write_error(cq, result);
	if (endpoint->counters[kind] && !(flags & COMPLETE_UNCOUNTED))
		counter_count(endpoint->counters[kind], endpoint->worker, result->len, true);
}
