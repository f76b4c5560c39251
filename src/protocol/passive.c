/* Passive endpoints: a port and a worker of their own, which turn handshakes into FI_CONNREQ. */
#include <stdlib.h>

#include "object/endpoint_options.h"
#include "object/info.h"
#include "object/unsupported.h"
#include "protocol/channel.h"
#include "protocol/connection.h"
#include "protocol/handshake.h"

struct passive {
	struct fid_pep fid;
	struct fabric *fabric;
	struct fi_info *info;
	struct eq *eq;
	struct worker *worker; /* set once it listens */
	struct port port;
};

static struct passive *passive_of(struct fid *fid)
{
	return container_of(fid, struct passive, fid.fid);
}

static int request_close(struct fid *fid)
{
	struct connection_request *request = container_of(fid, struct connection_request, fid);

	free(request->channel->state.spill.iov_base);
	request->channel->ops->close(request->channel);
	free(request);
	return 0;
}

int connection_request_take(struct connection_request *request, struct port *port,
			    struct channel **channel)
{
	int error = port->link->ops->adopt(port->link, request->channel);

	if (error) {
		request_close(&request->fid);
		return error;
	}
	*channel = request->channel;
	channel_enrol(*channel, port);
	free(request);
	return 0;
}

static bool set_address(void **address, size_t *size, const void *name, size_t name_size)
{
	free(*address);
	*address = malloc(name_size);
	*size = name_size;
	return *address && memcpy(*address, name, name_size);
}

/* A link lets go of a channel only outside its upcalls, so this is a task. */
static void announce(struct task *task)
{
	struct connection_request *request = container_of(task, struct connection_request, task);
	struct channel *channel = request->channel;
	struct passive *passive = container_of(channel->state.port, struct passive, port);
	const struct link *link = passive->port.link;
	struct fi_info *info = info_copy(passive->info);

	channel->state.request = NULL;
	if (channel->state.phase == PHASE_DOWN) {
		free(request);
		info_free(info);
		return;
	}
	channel_withdraw(channel);
	link->ops->release(channel);
	if (info && set_address(&info->src_addr, &info->src_addrlen, link->name, link->name_size) &&
	    set_address(&info->dest_addr, &info->dest_addrlen, request->name, request->name_size)) {
		info->handle = &request->fid;
		if (!eq_write_connection(passive->eq, FI_CONNREQ, &passive->fid.fid, info,
					 request->private_data, request->private_size))
			return;
	}
	info_free(info);
	request_close(&request->fid);
}

static void greeted(struct channel *channel, const struct greeting *greeting)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = request_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	struct connection_request *request = malloc(sizeof(*request));

	if (!request) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	*request = (struct connection_request){ .fid = { FI_CLASS_CONNREQ, NULL, &fid_ops },
						.channel = channel,
						.name_size = greeting->name_size,
						.private_size = greeting->private_size };
	memcpy(request->name, greeting->name, greeting->name_size);
	memcpy(request->private_data, greeting->private_data, greeting->private_size);
	channel->state.phase = PHASE_HELD;
	channel->state.request = request;
	task_init(&request->task, announce);
	task_schedule(channel->link->worker, &request->task);
}

static void ended(struct port *port, const struct channel_state *state)
{
	if (state->request) {
		task_cancel(&state->request->task);
		free(state->request);
	}
}

static const struct port_role role = { .type = FI_EP_MSG, .greeted = greeted, .ended = ended };

static int start_listening(struct passive *passive, struct worker *worker)
{
	int error = waitable_attach(&passive->eq->wait, worker);

	if (error)
		return error;
	worker_enter(worker);
	error = port_start(&passive->port, worker);
	worker_leave(worker);
	if (error)
		waitable_detach(&passive->eq->wait, worker);
	return error;
}

static int passive_listen(struct fid_pep *fid)
{
	struct passive *passive = passive_of(&fid->fid);
	struct worker *worker;
	int error;

	if (!passive->eq)
		return refuse(passive->fabric->provider, FI_LOG_EP_CTRL, -FI_ENOEQ,
			      "bind an EQ before listening\n");
	if (passive->worker)
		return 0;
	error = worker_create(true, clock_now, &worker);
	if (error)
		return error;
	error = start_listening(passive, worker);
	if (error)
		worker_release(worker);
	else
		passive->worker = worker;
	return error;
}

static int passive_reject(struct fid_pep *fid, fid_t handle, const void *private_data, size_t size)
{
	struct passive *passive = passive_of(&fid->fid);
	struct channel *channel;
	int error;

	if (!handle || handle->fclass != FI_CLASS_CONNREQ || !passive->worker)
		return refuse(
			passive->fabric->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"fi_reject needs a listening endpoint and the handle of an FI_CONNREQ\n");
	worker_enter(passive->worker);
	error = connection_request_take(container_of(handle, struct connection_request, fid),
					&passive->port, &channel);
	if (!error) {
		/* The peer closes when it has read this. */
		handshake_say_goodbye(channel, GOODBYE_REJECTED, private_data, size);
		timer_start(passive->worker, &channel->state.timer, passive->port.settings->linger);
	}
	worker_leave(passive->worker);
	return error;
}

static int passive_set_name(fid_t fid, void *name, size_t size)
{
	return port_set_name(&passive_of(fid)->port, name, size);
}

static int passive_get_name(fid_t fid, void *name, size_t *size)
{
	return port_get_name(&passive_of(fid)->port, name, size);
}

static void stop_listening(struct passive *passive)
{
	if (!passive->worker)
		return;
	worker_enter(passive->worker);
	port_disconnect(&passive->port);
	port_stop(&passive->port);
	worker_leave(passive->worker);
	waitable_detach(&passive->eq->wait, passive->worker);
	worker_release(passive->worker);
	passive->worker = NULL;
}

int passive_yield_name(struct fid *fid, struct port *heir)
{
	struct passive *passive = passive_of(fid);
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t size = sizeof(name);
	int error = port_get_name(&passive->port, name, &size);

	if (error)
		return error;
	stop_listening(passive);
	port_close_link(&passive->port);
	return port_set_name(heir, name, size);
}

static int passive_close(struct fid *fid)
{
	struct passive *passive = passive_of(fid);

	if (fabric_inherited(passive->fabric))
		return 0;
	stop_listening(passive);
	if (passive->eq) {
		eq_forget(passive->eq, fid);
		passive->eq->references--;
	}
	port_destroy(&passive->port);
	info_free(passive->info);
	passive->fabric->references--;
	free(passive);
	return 0;
}

static int passive_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct passive *passive = passive_of(fid);

	if (!bound || bound->fclass != FI_CLASS_EQ || passive->eq)
		return refuse(passive->fabric->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a passive endpoint can be bound to one EQ and to nothing else\n");
	passive->eq = container_of(bound, struct eq, fid.fid);
	passive->eq->references++;
	return 0;
}

/* Links listen with the longest backlog that the system allows, which meets any request. */
static int passive_control(struct fid *fid, int command, void *argument)
{
	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	return argument && *(int *)argument >= 0 ? 0 : -FI_EINVAL;
}

static int passive_get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	return option_give_size(PRIVATE_DATA_LIMIT, value, size);
}

static int passive_set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	return -FI_ENOPROTOOPT;
}

static struct fi_ops fid_ops = { FID_OPS_BASE, .close = passive_close, .bind = passive_bind,
				 .control = passive_control };

static struct fi_ops_ep option_ops = {
	.size = sizeof(option_ops),
	.getopt = passive_get_option,
	.setopt = passive_set_option,
	UNSUPPORTED(fi_ops_ep, cancel),
	UNSUPPORTED(fi_ops_ep, tx_ctx),
	UNSUPPORTED(fi_ops_ep, rx_ctx),
	UNSUPPORTED(fi_ops_ep, rx_size_left),
	UNSUPPORTED(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = passive_set_name,
	.getname = passive_get_name,
	.listen = passive_listen,
	.reject = passive_reject,
	UNSUPPORTED(fi_ops_cm, getpeer),
	UNSUPPORTED(fi_ops_cm, connect),
	UNSUPPORTED(fi_ops_cm, accept),
	UNSUPPORTED(fi_ops_cm, shutdown),
	UNSUPPORTED(fi_ops_cm, join),
};

int passive_open(struct fabric *fabric, struct fi_info *info, struct fid_pep **result,
		 void *context)
{
	struct passive *passive = calloc(1, sizeof(*passive));
	int error;

	if (!passive)
		return -FI_ENOMEM;
	passive->info = info_copy(info);
	if (!passive->info) {
		free(passive);
		return -FI_ENOMEM;
	}
	passive->fid =
		(struct fid_pep){ { FI_CLASS_PEP, context, &fid_ops }, &option_ops, &cm_ops };
	passive->fabric = fabric;
	fabric->references++;
	error = port_init(&passive->port, &role, fabric, NULL, passive->info);
	if (error)
		passive_close(&passive->fid.fid);
	else
		*result = &passive->fid;
	return error;
}
