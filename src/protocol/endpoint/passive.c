/* Passive endpoints: a transport of their own, which turns handshakes into FI_CONNREQ. */
#include <stdlib.h>

#include "object/info.h"
#include "object/listener.h"
#include "object/unsupported.h"
#include "protocol/endpoint/connection.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"

struct passive {
	struct listener listener;
	struct transport transport;
};

static struct passive *passive_of(struct fid *fid)
{
	return container_of(listener_of(fid), struct passive, listener);
}

static void reject_connection(struct connreq *handle)
{
	struct channel *channel = container_of(handle, struct connection_request, handle)->channel;

	free(state_of(channel)->spill.address);
	channel->ops->close(channel);
}

struct connection_request *connection_request_of(struct fid *fid)
{
	struct connreq *handle = connreq_of(fid, reject_connection);

	return handle ? container_of(handle, struct connection_request, handle) : NULL;
}

int connection_request_take(struct connection_request *request, struct transport *transport,
			    struct channel **channel)
{
	int error = transport->link->ops->adopt(transport->link, request->channel);

	if (error) {
		reject_connection(&request->handle);
		return error;
	}
	*channel = request->channel;
	channel_attach(*channel, transport);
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
	struct passive *passive =
		container_of(state_of(channel)->transport, struct passive, transport);
	const struct link *link = passive->transport.link;
	struct fi_info *info = info_copy(passive->listener.info);

	state_of(channel)->request = NULL;
	if (state_of(channel)->phase == PHASE_DOWN) {
		free(request);
		info_free(info);
		return;
	}
	channel_detach(channel);
	link->ops->release(channel);
	if (info && set_address(&info->src_addr, &info->src_addrlen, link->name, link->name_size) &&
	    set_address(&info->dest_addr, &info->dest_addrlen, request->name, request->name_size)) {
		info->handle = &request->handle.fid;
		if (!eq_write_connection(passive->listener.eq, FI_CONNREQ,
					 &passive->listener.fid.fid, info, request->private_data,
					 request->private_size))
			return;
	}
	info_free(info);
	fi_close(&request->handle.fid);
}

static void on_hello(struct channel *channel, const struct peer_hello *peer_hello)
{
	struct connection_request *request = malloc(sizeof(*request));

	if (!request) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	*request = (struct connection_request){ .channel = channel,
						.name_size = peer_hello->name_size,
						.private_size = peer_hello->private_size };
	connreq_init(&request->handle, reject_connection);
	if (state_of(channel)->transport->has_key)
		memcpy(request->key, state_of(channel)->transport->key, sizeof(request->key));
	memcpy(request->name, peer_hello->name, peer_hello->name_size);
	memcpy(request->private_data, peer_hello->private_data, peer_hello->private_size);
	state_of(channel)->phase = PHASE_HELD;
	state_of(channel)->request = request;
	task_init(&request->task, announce);
	task_schedule(channel->link->worker, &request->task);
}

static void ended(struct transport *transport, const struct channel_state *state)
{
	if (state->request) {
		task_cancel(&state->request->task);
		free(state->request);
	}
}

static const struct transport_role role = { .type = FI_EP_MSG,
					    .on_hello = on_hello,
					    .ended = ended };

static int start(struct listener *listener, struct worker *worker)
{
	return transport_start(&container_of(listener, struct passive, listener)->transport,
			       worker);
}

static void stop(struct listener *listener)
{
	struct transport *transport = &container_of(listener, struct passive, listener)->transport;

	transport_disconnect(transport);
	transport_stop(transport);
}

static void destroy(struct listener *listener)
{
	transport_destroy(&container_of(listener, struct passive, listener)->transport);
}

static int passive_reject(struct fid_pep *fid, fid_t handle, const void *private_data, size_t size)
{
	struct passive *passive = passive_of(&fid->fid);
	struct connection_request *request = connection_request_of(handle);
	struct channel *channel;
	int error;

	if (!request || !passive->listener.worker)
		return refuse(
			passive->listener.fabric->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"fi_reject needs a listening endpoint and the handle of an FI_CONNREQ\n");
	if (!connreq_claim(&request->handle))
		return fi_close(handle);
	worker_enter(passive->listener.worker);
	error = connection_request_take(request, &passive->transport, &channel);
	connreq_answered(&request->handle);
	if (!error) {
		/* The peer closes when it has read this. */
		handshake_say_goodbye(channel, GOODBYE_REJECTED, private_data, size);
		timer_start(passive->listener.worker, &state_of(channel)->timer,
			    passive->transport.settings->linger);
	}
	worker_leave(passive->listener.worker);
	return error;
}

static int passive_set_name(fid_t fid, void *name, size_t size)
{
	return transport_set_name(&passive_of(fid)->transport, name, size);
}

static int passive_get_name(fid_t fid, void *name, size_t *size)
{
	return transport_get_name(&passive_of(fid)->transport, name, size);
}

int passive_yield_name(struct fid *fid, struct transport *heir)
{
	struct passive *passive = passive_of(fid);
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t size = sizeof(name);
	int error = transport_get_name(&passive->transport, name, &size);

	if (error)
		return error;
	listener_stop(&passive->listener);
	transport_close_link(&passive->transport);
	return transport_set_name(heir, name, size);
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = passive_set_name,
	.getname = passive_get_name,
	.listen = listener_listen,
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
	static const struct listener_class class = { &cm_ops, PRIVATE_DATA_LIMIT, start, stop,
						     destroy };
	struct listener *listener =
		listener_new(sizeof(struct passive), &class, fabric, info, context);
	int error;

	if (!listener)
		return -FI_ENOMEM;
	error = transport_init(&passive_of(&listener->fid.fid)->transport, &role, fabric, NULL,
			       listener->info);
	if (error)
		fi_close(&listener->fid.fid);
	else
		*result = &listener->fid;
	return error;
}
