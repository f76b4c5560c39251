/* Passive endpoints: a transport of their own, which turns handshakes into FI_CONNREQ. */
#include <stdlib.h>

#include "object/listener.h"
#include "protocol/endpoint/connection.h"
#include "protocol/endpoint/context.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"

struct passive {
	struct listener listener;
	struct transport transport;
};

static struct transport *transport_of(struct listener *listener)
{
	return &container_of(listener, struct passive, listener)->transport;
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

/* This is a task because a link cannot release a channel from inside one of its upcalls. */
static void announce(struct task *task)
{
	struct connection_request *request = container_of(task, struct connection_request, task);
	struct channel *channel = request->channel;
	struct passive *passive =
		container_of(state_of(channel)->transport, struct passive, transport);
	const struct link *link = passive->transport.link;
	struct fi_info info = *passive->listener.info;

	state_of(channel)->request = NULL;
	if (state_of(channel)->phase == PHASE_DOWN) {
		free(request);
		return;
	}
	channel_detach(channel);
	link->ops->release(channel);
	info.src_addr = (void *)link->name;
	info.src_addrlen = link->name_size;
	info.dest_addr = request->name;
	info.dest_addrlen = request->name_size;
	listener_announce(&passive->listener, &request->handle, &info, request->private_data,
			  request->private_size);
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
	return transport_start(transport_of(listener), worker);
}

static void stop(struct listener *listener)
{
	struct transport *transport = transport_of(listener);

	transport_disconnect(transport);
	transport_stop(transport);
}

static void destroy(struct listener *listener)
{
	transport_destroy(transport_of(listener));
}

static int reject(struct listener *listener, fid_t handle, const void *private_data, size_t size)
{
	struct connection_request *request = connection_request_of(handle);
	struct channel *channel;
	int error;

	if (!request || !listener->worker)
		return refuse(
			listener->fabric->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"fi_reject needs a listening endpoint and the handle of an FI_CONNREQ\n");
	if (!connreq_claim(&request->handle))
		return fi_close(handle);
	worker_enter(listener->worker);
	error = connection_request_take(request, transport_of(listener), &channel);
	connreq_answered(&request->handle);
	if (!error) {
		/*
		 * The peer closes when it has read the rejection. The timer covers one that never
		 * does.
		 */
		handshake_say_goodbye(channel, GOODBYE_REJECTED, private_data, size);
		timer_start(listener->worker, &state_of(channel)->timer,
			    transport_of(listener)->settings->linger);
	}
	worker_leave(listener->worker);
	return error;
}

static int set_name(struct listener *listener, void *name, size_t size)
{
	return transport_set_name(transport_of(listener), name, size);
}

static int get_name(struct listener *listener, void *name, size_t *size)
{
	return transport_get_name(transport_of(listener), name, size);
}

int passive_yield_name(struct fid *fid, struct transport *heir)
{
	struct listener *listener = listener_of(fid);
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t size = sizeof(name);
	int error = listener->class->get_name == get_name ? get_name(listener, name, &size)
							  : -FI_EINVAL;

	if (error)
		return error;
	listener_stop(listener);
	transport_close_link(transport_of(listener));
	return transport_set_name(heir, name, size);
}

static int init(struct listener *listener)
{
	return transport_init(transport_of(listener), &role, &protocol_upcalls, listener->fabric,
			      NULL, listener->info);
}

int passive_open(struct fabric *fabric, struct fi_info *info, struct fid_pep **result,
		 void *context)
{
	static const struct listener_class class = { sizeof(struct passive),
						     PRIVATE_DATA_LIMIT,
						     init,
						     set_name,
						     get_name,
						     reject,
						     start,
						     stop,
						     destroy };

	return listener_open(&class, fabric, info, result, context);
}
