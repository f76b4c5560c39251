/* The transport-independent half of a passive endpoint. */
#include "object/listener.h"

#include <stdlib.h>

#include "object/endpoint_options.h"
#include "object/info.h"
#include "object/unsupported.h"

static int start(struct listener *listener, struct worker *worker)
{
	int error = waitable_attach(&listener->eq->wait, worker);

	if (error)
		return error;
	worker_enter(worker);
	error = listener->class->start(listener, worker);
	if (!error)
		listener->worker = worker;
	worker_leave(worker);
	if (error)
		waitable_detach(&listener->eq->wait, worker);
	return error;
}

int listener_listen(struct fid_pep *fid)
{
	struct listener *listener = listener_of(&fid->fid);
	struct worker *worker;
	int error;

	if (!listener->eq)
		return refuse(listener->fabric->provider, FI_LOG_EP_CTRL, -FI_ENOEQ,
			      "bind an EQ before listening\n");
	if (listener->worker)
		return 0;
	error = worker_create(clock_now, &worker);
	if (error)
		return error;
	error = start(listener, worker);
	if (error)
		worker_release(worker);
	return error;
}

void listener_stop(struct listener *listener)
{
	if (!listener->worker)
		return;
	worker_enter(listener->worker);
	listener->class->stop(listener);
	worker_leave(listener->worker);
	waitable_detach(&listener->eq->wait, listener->worker);
	worker_release(listener->worker);
	listener->worker = NULL;
}

static int close_listener(struct fid *fid)
{
	struct listener *listener = listener_of(fid);

	if (fabric_inherited(listener->fabric))
		return 0;
	listener_stop(listener);
	if (listener->eq) {
		eq_forget(listener->eq, fid);
		listener->eq->references--;
	}
	listener->class->destroy(listener);
	info_free(listener->info);
	listener->fabric->references--;
	free(listener);
	return 0;
}

static int bind_eq(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct listener *listener = listener_of(fid);

	if (!bound || bound->fclass != FI_CLASS_EQ || listener->eq)
		return refuse(listener->fabric->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a passive endpoint can be bound to one EQ and to nothing else\n");
	listener->eq = container_of(bound, struct eq, fid.fid);
	listener->eq->references++;
	return 0;
}

/* The backlog is always the longest that the system allows, which meets any request. */
static int control(struct fid *fid, int command, void *argument)
{
	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	return argument && *(int *)argument >= 0 ? 0 : -FI_EINVAL;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return option_give_size(listener_of(fid)->class->cm_data_size, value, size);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	return -FI_ENOPROTOOPT;
}

struct listener *listener_new(size_t size, const struct listener_class *class,
			      struct fabric *fabric, const struct fi_info *info, void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = close_listener, .bind = bind_eq,
					 .control = control };
	static struct fi_ops_ep option_ops = {
		.size = sizeof(option_ops),
		.getopt = get_option,
		.setopt = set_option,
		UNSUPPORTED(fi_ops_ep, cancel),
		UNSUPPORTED(fi_ops_ep, tx_ctx),
		UNSUPPORTED(fi_ops_ep, rx_ctx),
		UNSUPPORTED(fi_ops_ep, rx_size_left),
		UNSUPPORTED(fi_ops_ep, tx_size_left),
	};
	struct listener *listener = calloc(1, size);

	if (!listener)
		return NULL;
	listener->info = info_copy(info);
	if (!listener->info) {
		free(listener);
		return NULL;
	}
	listener->fid =
		(struct fid_pep){ { FI_CLASS_PEP, context, &fid_ops }, &option_ops, class->cm_ops };
	listener->class = class;
	listener->fabric = fabric;
	fabric->references++;
	return listener;
}
