/* The active side of connections: connect, accept, shut down, and the events of each. */
#include "protocol/endpoint/connection.h"

#include <stdlib.h>

#include "object/unsupported.h"
#include "protocol/endpoint/context.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"

static struct fid *fid_of(const struct transport *transport)
{
	return &transport->owner->handle.fid.fid;
}

static void establish(struct channel *channel, const void *private_data, size_t size)
{
	struct transport *transport = state_of(channel)->transport;

	state_of(channel)->phase = PHASE_OPEN;
	state_of(channel)->peer->was_up = true;
	state_of(channel)->peer->identity->rank = state_of(channel)->rank;
	peer_update(state_of(channel)->peer);
	transport->view.limit = 1;
	eq_write_connection(transport->owner->eq, FI_CONNECTED, fid_of(transport), NULL,
			    private_data, size);
}

static void on_hello(struct channel *channel, const struct peer_hello *peer_hello)
{
	establish(channel, peer_hello->private_data, peer_hello->private_size);
}

static void report_failure(struct transport *transport, int error, const void *private_data,
			   size_t size)
{
	eq_write_error(transport->owner->eq,
		       &(struct fi_eq_err_entry){ .fid = fid_of(transport),
						  .context = fid_of(transport)->context,
						  .err = -error,
						  .prov_errno = -error,
						  .err_data = (void *)private_data,
						  .err_data_size = size });
}

static void rejected(struct channel *channel, const void *private_data, size_t size)
{
	report_failure(state_of(channel)->transport, -FI_ECONNREFUSED, private_data, size);
	state_of(channel)->rejected = true;
}

static void ended(struct transport *transport, const struct channel_state *state)
{
	if (transport->closing)
		return;
	transport->view.limit = 0;
	if (state->hello_received)
		eq_write_connection(transport->owner->eq, FI_SHUTDOWN, fid_of(transport), NULL,
				    NULL, 0);
	else if (!state->rejected)
		report_failure(transport, state->error, NULL, 0);
}

static const struct transport_role role = { FI_EP_MSG, on_hello, rejected, ended };

/* Enables the endpoint for its one connection, and enters its worker. */
static int begin(struct endpoint *endpoint, const void *name, size_t size)
{
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);
	struct peer *peer;
	int error;

	if (ep->used)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EISCONN,
			      "an endpoint can connect or accept only once\n");
	error = endpoint_enable(endpoint);
	if (error)
		return error;
	worker_enter(endpoint->worker);
	peer = transport_get_peer(&ep->transport, name, size);
	error = peer ? transport_set_partner(&ep->transport, peer) : -FI_ENOMEM;
	ep->used = !error;
	if (error)
		worker_leave(endpoint->worker);
	return error;
}

static int connected_connect(struct fid_ep *fid, const void *address, const void *private_data,
			     size_t size)
{
	struct endpoint *endpoint = handle_of(fid)->endpoint;
	struct transport *transport = &protocol_endpoint_of(endpoint)->transport;
	const void *wanted = address ? address : endpoint->info->dest_addr;
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	struct channel *channel;
	int result = wanted ? transport->class->addresses->canonical(endpoint->info->addr_format,
								     wanted, name)
			    : -FI_EINVAL;
	int error;

	if (result < 0)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "fi_connect needs a valid address\n");
	error = endpoint_check_cm_data(endpoint->provider, private_data, size);
	if (!error)
		error = begin(endpoint, name, (size_t)result);
	if (error)
		return error;
	error = channel_connect(transport->routes[0], &channel);
	if (error)
		report_failure(transport, error, NULL, 0);
	else
		handshake_send_hello(channel, private_data, size);
	worker_leave(endpoint->worker);
	return 0;
}

static int connected_accept(struct fid_ep *fid, const void *private_data, size_t size)
{
	struct endpoint *endpoint = handle_of(fid)->endpoint;
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);
	struct connection_request *request = ep->request;
	struct transport *transport = &ep->transport;
	struct channel *channel;
	int error;

	if (!request || !connreq_is_waiting(&request->handle))
		return refuse(
			endpoint->provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			"fi_accept needs an endpoint opened with the info of an FI_CONNREQ\n");
	if (transport->has_key &&
	    !secrets_equal(transport->key, request->key, sizeof(transport->key)))
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EACCES,
			      "the peer has not proved this endpoint's auth key; open the passive "
			      "endpoint with the same key\n");
	error = endpoint_check_cm_data(endpoint->provider, private_data, size);
	if (!error)
		error = begin(endpoint, request->name, request->name_size);
	if (error)
		return error;
	error = connreq_claim(&request->handle)
			? connection_request_take(request, transport, &channel)
			: -FI_EOPBADSTATE;
	if (!error) {
		connreq_answered(&request->handle);
		peer_add_channel(transport->routes[0], channel);
		transport->routes[0]->channel = channel;
		handshake_send_hello(channel, private_data, size);
		if (state_of(channel)->phase != PHASE_DOWN)
			establish(channel, NULL, 0);
	}
	worker_leave(endpoint->worker);
	return error;
}

static int connected_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct endpoint *endpoint = handle_of(fid)->endpoint;
	struct protocol_endpoint *ep = protocol_endpoint_of(endpoint);

	if (flags || !ep->used)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL,
			      flags ? -FI_EBADFLAGS : -FI_ENOTCONN,
			      "fi_shutdown takes a connected endpoint, and no flags\n");
	worker_enter(endpoint->worker);
	transport_disconnect(&ep->transport);
	/* Report FI_SHUTDOWN here too: if both sides shut down at once, each waits for it. */
	if (ep->transport.view.limit)
		eq_write_connection(endpoint->eq, FI_SHUTDOWN, fid_of(&ep->transport), NULL, NULL,
				    0);
	ep->transport.view.limit = 0;
	worker_leave(endpoint->worker);
	return 0;
}

static int connected_get_peer(struct fid_ep *fid, void *name, size_t *size)
{
	const struct protocol_endpoint *ep = protocol_endpoint_of(handle_of(fid)->endpoint);

	if (!ep->used)
		return -FI_ENOTCONN;
	return endpoint_copy_name(ep->transport.routes[0]->name, ep->transport.routes[0]->name_size,
				  name, size);
}

static void destroy(struct endpoint *endpoint)
{
	struct connection_request *request = protocol_endpoint_of(endpoint)->request;

	if (request)
		connreq_return(&request->handle);
	protocol_endpoint_destroy(endpoint);
}

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = protocol_endpoint_set_name,
	.getname = protocol_endpoint_get_name,
	.getpeer = connected_get_peer,
	.connect = connected_connect,
	.accept = connected_accept,
	.shutdown = connected_shutdown,
	UNSUPPORTED(fi_ops_cm, listen),
	UNSUPPORTED(fi_ops_cm, reject),
	UNSUPPORTED(fi_ops_cm, join),
};

int connected_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		   void *context)
{
	static const struct endpoint_class class = { .enable = protocol_endpoint_enable,
						     .disable = protocol_endpoint_disable,
						     .destroy = destroy,
						     CONTEXT_CLASS,
						     .bind = protocol_endpoint_bind,
						     .cm_data_size = PRIVATE_DATA_LIMIT };
	struct connection_request *request = connection_request_of(info->handle);
	struct protocol_endpoint *ep;
	struct fid_ep *fid;
	int error = protocol_endpoint_open(domain, info, &class, &role, FI_CLASS_EP, &fid, context);

	if (error)
		return error;
	fid->cm = &cm_ops;
	ep = protocol_endpoint_of(handle_of(fid)->endpoint);
	if (request) {
		ep->request = connreq_borrow(&request->handle) ? request : NULL;
		ep->transport.config.name = NULL;
	} else if (info->handle && info->handle->fclass == FI_CLASS_PEP) {
		error = passive_yield_name(info->handle, &ep->transport);
	}
	return endpoint_opened(&ep->context.endpoint, error, result);
}
