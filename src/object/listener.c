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

static int start_listening(struct fid_pep *fid)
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

void listener_announce(struct listener *listener, struct connreq *request,
		       const struct fi_info *info, const void *data, size_t size)
{
	struct fi_info *copy = info_copy(info);

	if (copy)
		copy->handle = &request->fid;
	if (copy &&
	    !eq_write_connection(listener->eq, FI_CONNREQ, &listener->fid.fid, copy, data, size))
		return;
	info_free(copy);
	fi_close(&request->fid);
}

static int set_name(fid_t fid, void *name, size_t size)
{
	return listener_of(fid)->class->set_name(listener_of(fid), name, size);
}

static int get_name(fid_t fid, void *name, size_t *size)
{
	return listener_of(fid)->class->get_name(listener_of(fid), name, size);
}

static int reject(struct fid_pep *fid, fid_t handle, const void *data, size_t size)
{
	struct listener *listener = listener_of(&fid->fid);
	int error = endpoint_check_cm_data(listener->fabric->provider, data, size);

	return error ? error : listener->class->reject(listener, handle, data, size);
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

int listener_open(const struct listener_class *class, struct fabric *fabric,
		  const struct fi_info *info, struct fid_pep **result, void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = close_listener, .bind = bind_eq,
					 .control = control };
	static struct fi_ops_ep option_ops = { PASSIVE_EP_OPS, .getopt = get_option,
					       .setopt = set_option };
	static struct fi_ops_cm cm_ops = {
		.size = sizeof(cm_ops),
		.setname = set_name,
		.getname = get_name,
		.listen = start_listening,
		.reject = reject,
		UNSUPPORTED(fi_ops_cm, getpeer),
		UNSUPPORTED(fi_ops_cm, connect),
		UNSUPPORTED(fi_ops_cm, accept),
		UNSUPPORTED(fi_ops_cm, shutdown),
		UNSUPPORTED(fi_ops_cm, join),
	};
	struct listener *listener = calloc(1, class->size);
	int error;

	if (listener)
		listener->info = info_copy(info);
	if (!listener || !listener->info) {
		free(listener);
		return -FI_ENOMEM;
	}
	listener->fid =
		(struct fid_pep){ { FI_CLASS_PEP, context, &fid_ops }, &option_ops, &cm_ops };
	listener->class = class;
	listener->fabric = fabric;
	fabric->references++;
	error = class->init(listener);
	if (error)
		close_listener(&listener->fid.fid);
	else
		*result = &listener->fid;
	return error;
}
