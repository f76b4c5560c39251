/* The life of an FI_EP_MSG endpoint. A connection ends in exactly one event, whoever ends it. */
#include "verbs/message.h"

#include <stdlib.h>

#include "object/unsupported.h"

static struct verbs_endpoint *message_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct verbs_endpoint, endpoint);
}

size_t verbs_message_queue_limit(const struct ibv_device_attr *limits)
{
	return verbs_queue_depth((size_t)limits->max_qp_wr, (size_t)limits->max_cqe / 2);
}

size_t verbs_message_iov_limit(const struct ibv_device_attr *limits)
{
	size_t limit = min_size(IOV_LIMIT, (size_t)limits->max_sge);

	/* Some drivers leave the limit for reads at 0. */
	return limits->max_sge_rd ? min_size(limit, (size_t)limits->max_sge_rd) : limit;
}

static void start_tick(struct verbs_endpoint *endpoint)
{
	timer_start(endpoint->endpoint.worker, &endpoint->tick,
		    verbs_tick_period(endpoint->device));
}

static void tick(struct timer *timer)
{
	struct verbs_endpoint *endpoint = container_of(timer, struct verbs_endpoint, tick);

	if (!endpoint->heard)
		verbs_message_probe(endpoint);
	endpoint->heard = false;
	start_tick(endpoint);
	verbs_queue_check(&endpoint->queue);
}

void verbs_message_connected(struct verbs_endpoint *endpoint, const struct verbs_event *answer)
{
	endpoint->phase = MESSAGE_CONNECTED;
	start_tick(endpoint);
	eq_write_connection(endpoint->endpoint.eq, FI_CONNECTED, &endpoint->endpoint.handle.fid.fid,
			    NULL, answer ? answer->data + 1 : NULL,
			    answer ? verbs_private_size(answer) : 0);
}

static void disconnect(struct verbs_endpoint *endpoint)
{
	if (endpoint->phase == MESSAGE_ACCEPTING || endpoint->phase == MESSAGE_CONNECTED)
		rdma_disconnect(endpoint->id);
	endpoint->phase = MESSAGE_ENDED;
	timer_stop(&endpoint->tick);
	verbs_sends_abort(&endpoint->sends);
}

void verbs_message_ended(struct verbs_endpoint *endpoint, int error,
			 const struct verbs_event *event)
{
	struct fid *fid = &endpoint->endpoint.handle.fid.fid;
	struct fi_eq_err_entry entry = { .fid = fid, .context = fid->context, .err = -error };
	enum message_phase phase = endpoint->phase;

	if (phase == MESSAGE_ENDED)
		return;
	disconnect(endpoint);
	if (error != -FI_ECONNRESET)
		log_warn(endpoint->device->provider, FI_LOG_EP_CTRL,
			 "the connection from %s to %s %s: %s\n", endpoint->device->name,
			 inet_text(&endpoint->peer).text,
			 phase == MESSAGE_CONNECTED ? "has failed" : "could not be made",
			 fi_strerror(-error));
	if (phase == MESSAGE_CONNECTED) {
		eq_write_connection(endpoint->endpoint.eq, FI_SHUTDOWN, fid, NULL, NULL, 0);
		return;
	}
	if (event && event->type == RDMA_CM_EVENT_REJECTED) {
		entry.prov_errno = event->status;
		entry.err_data_size = verbs_private_size(event);
		entry.err_data = entry.err_data_size ? (void *)(event->data + 1) : NULL;
	}
	eq_write_error(endpoint->endpoint.eq, &entry);
}

static int advance(struct verbs_endpoint *endpoint, const struct verbs_event *event)
{
	int error;

	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return verbs_resolve_route(endpoint->id);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return verbs_connect(endpoint->device, endpoint->id, endpoint->sends.qp,
				     endpoint->private_data.bytes, endpoint->private_data.size);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		error = verbs_establish(endpoint->device, endpoint->sends.qp, event, false);
		if (!error)
			verbs_message_connected(endpoint, event);
		return error;
	case RDMA_CM_EVENT_ESTABLISHED:
		if (endpoint->phase != MESSAGE_CONNECTED)
			verbs_message_connected(
				endpoint, endpoint->phase == MESSAGE_CONNECTING ? event : NULL);
		return 0;
	/* Once data has overtaken the confirmation, these two mean something else. */
	case RDMA_CM_EVENT_UNREACHABLE:
		return endpoint->phase == MESSAGE_CONNECTED ? 0 : verbs_event_error(event);
	case RDMA_CM_EVENT_REJECTED:
		return endpoint->phase == MESSAGE_CONNECTED ? -FI_ECONNRESET
							    : verbs_event_error(event);
	default:
		return verbs_event_error(event);
	}
}

/* A large job can swamp ARP and the subnet manager for a while. */
static bool ask_again(struct verbs_endpoint *endpoint, const struct verbs_event *event)
{
	if (!verbs_query_went_unanswered(event) || clock_now() >= endpoint->deadline)
		return false;
	if (event->type == RDMA_CM_EVENT_ADDR_ERROR)
		return !verbs_resolve(endpoint->device, endpoint->port, endpoint->id,
				      &endpoint->address, &endpoint->peer);
	return !verbs_resolve_route(endpoint->id);
}

static void read_events(struct watch *watch, uint32_t events)
{
	struct verbs_endpoint *endpoint = container_of(watch, struct verbs_endpoint, events.watch);
	struct verbs_event event;

	while (verbs_events_next(&endpoint->events, &event)) {
		int error = endpoint->phase == MESSAGE_ENDED ? 0 : advance(endpoint, &event);

		/* The peer could not be told of an end that came before this. */
		if (endpoint->phase == MESSAGE_ENDED && event.type == RDMA_CM_EVENT_ESTABLISHED)
			rdma_disconnect(endpoint->id);
		if (error && !ask_again(endpoint, &event)) {
			verbs_queue_drain(&endpoint->queue);
			verbs_message_ended(endpoint, error, &event);
		}
	}
}

static void queue_failed(struct verbs_queue *queue)
{
	struct verbs_endpoint *endpoint = container_of(queue, struct verbs_endpoint, queue);

	verbs_message_ended(endpoint, -FI_EIO, NULL);
	verbs_message_abandon(endpoint, -FI_EIO);
}

/* An endpoint takes its address as late as it can, since fi_setname may replace it. */
static int take_address(struct verbs_endpoint *endpoint)
{
	if (endpoint->id || endpoint->request)
		return 0;
	return verbs_bind(&endpoint->events, endpoint->device->provider, endpoint->port,
			  RDMA_PS_TCP, false, &endpoint->address, &endpoint->id);
}

static int set_name(fid_t fid, void *name, size_t size)
{
	struct verbs_endpoint *endpoint = message_of(endpoint_of(fid));
	const struct verbs_port *port;
	union inet_address address;

	if (endpoint->endpoint.enabled || endpoint->phase != MESSAGE_IDLE)
		return -FI_EOPBADSTATE;
	if (!name || inet_import(&address, name, size))
		return -FI_EINVAL;
	port = verbs_device_locate(endpoint->device, endpoint->endpoint.info, &address,
				   &endpoint->address);
	if (!port)
		return -FI_EADDRNOTAVAIL;
	endpoint->port = port;
	if (endpoint->id)
		rdma_destroy_id(endpoint->id);
	endpoint->id = NULL;
	return take_address(endpoint);
}

static int get_name(fid_t fid, void *name, size_t *size)
{
	struct verbs_endpoint *endpoint = message_of(endpoint_of(fid));
	int error = take_address(endpoint);

	if (error)
		return error;
	return endpoint_copy_name(&endpoint->address, inet_size(&endpoint->address), name, size);
}

static int get_peer(struct fid_ep *fid, void *name, size_t *size)
{
	struct verbs_endpoint *endpoint = message_of(endpoint_of(&fid->fid));

	if (!endpoint->peer.any.sa_family)
		return -FI_ENOTCONN;
	return endpoint_copy_name(&endpoint->peer, inet_size(&endpoint->peer), name, size);
}

static int start_connecting(struct verbs_endpoint *endpoint, const union inet_address *peer,
			    struct private_data private_data)
{
	struct fi_provider *provider = endpoint->device->provider;
	int error;

	if (endpoint->phase != MESSAGE_IDLE)
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "an endpoint has one connection in its life; open another\n");
	error = take_address(endpoint);
	if (error)
		return error;
	error = verbs_resolve(endpoint->device, endpoint->port, endpoint->id, &endpoint->address,
			      peer);
	if (error)
		return refuse(provider, FI_LOG_EP_CTRL, error, "cannot reach %s from %s: %s\n",
			      inet_text(peer).text, endpoint->device->name, fi_strerror(-error));
	endpoint->peer = *peer;
	endpoint->private_data = private_data;
	endpoint->deadline = clock_now() + endpoint->device->settings->silent_connect_timeout;
	endpoint->phase = MESSAGE_CONNECTING;
	return 0;
}

static int connect_to(struct fid_ep *fid, const void *address, const void *data, size_t size)
{
	struct endpoint *base = endpoint_of(&fid->fid);
	union inet_address peer;
	int error;

	if (!address)
		address = base->info->dest_addr;
	if (!address || inet_import(&peer, address, sizeof(peer)))
		return refuse(base->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "fi_connect needs an IPv4 or IPv6 address\n");
	error = endpoint_check_cm_data(base->provider, data, size);
	if (!error)
		error = endpoint_enable(base);
	if (error)
		return error;
	worker_enter(base->worker);
	error = start_connecting(message_of(base), &peer, verbs_pack_private(data, size));
	worker_leave(base->worker);
	return error;
}

/* After a failure the request is still the program's, to reject. */
static int take_request(struct verbs_endpoint *endpoint, struct private_data answer)
{
	struct verbs_request *request = endpoint->request;
	struct worker *worker = endpoint->endpoint.worker;
	int error;

	if (endpoint->phase != MESSAGE_REQUESTED || !connreq_is_waiting(&request->handle))
		return -FI_EOPBADSTATE;
	endpoint->events.watch.fd = request->events.watch.fd;
	error = worker_watch(worker, &endpoint->events.watch, EPOLLIN);
	if (!error)
		error = verbs_accept(endpoint->device, endpoint->sends.qp, &request->event,
				     answer.bytes, answer.size, false);
	if (error) {
		worker_watch(worker, &endpoint->events.watch, 0);
		return error;
	}
	endpoint->events.channel = request->events.channel;
	endpoint->id = request->event.id;
	endpoint->phase = MESSAGE_ACCEPTING;
	endpoint->must_listen = endpoint->port->iwarp;
	connreq_answered(&request->handle);
	return 0;
}

static int accept_request(struct fid_ep *fid, const void *data, size_t size)
{
	struct endpoint *base = endpoint_of(&fid->fid);
	int error = endpoint_check_cm_data(base->provider, data, size);

	if (!error)
		error = endpoint_enable(base);
	if (error)
		return error;
	worker_enter(base->worker);
	error = take_request(message_of(base), verbs_pack_private(data, size));
	worker_leave(base->worker);
	if (error)
		log_warn(base->provider, FI_LOG_EP_CTRL,
			 "cannot accept: %s; it needs a request whose peer is still waiting\n",
			 fi_strerror(-error));
	return error;
}

/* Waits for outstanding injects before it disconnects, since no completion tells the program to. */
static void leave(struct verbs_endpoint *endpoint)
{
	if (endpoint->phase == MESSAGE_CONNECTED && endpoint->injects) {
		verbs_message_probe(endpoint);
		verbs_queue_await(&endpoint->queue, verbs_message_id(endpoint->sends.signalled - 1),
				  clock_now() + endpoint->device->settings->linger);
	}
	if (endpoint->phase != MESSAGE_ENDED)
		disconnect(endpoint);
}

static int shut_down(struct fid_ep *fid, uint64_t flags)
{
	struct endpoint *base = endpoint_of(&fid->fid);
	bool connected;

	if (flags || !base->enabled)
		return flags ? -FI_EBADFLAGS : -FI_EOPBADSTATE;
	worker_enter(base->worker);
	connected = message_of(base)->phase == MESSAGE_CONNECTED;
	leave(message_of(base));
	if (connected)
		eq_write_connection(base->eq, FI_SHUTDOWN, &base->handle.fid.fid, NULL, NULL, 0);
	worker_leave(base->worker);
	return 0;
}

static size_t asked_size(size_t asked, size_t usual, size_t limit)
{
	return min_size(asked ? asked : usual, limit);
}

static int create_queues(struct verbs_endpoint *endpoint)
{
	const struct fi_info *info = endpoint->endpoint.info;
	size_t limit = verbs_message_queue_limit(endpoint->device->limits);
	size_t transmits = asked_size(info->tx_attr->size, MESSAGE_TX_SIZE, limit);
	size_t receives = asked_size(info->rx_attr->size, MESSAGE_RX_SIZE, limit);
	/* FI_DELIVERY_COMPLETE takes two slots. */
	uint32_t depth = verbs_queue_depth(max_size(2 * transmits - 1, 2), limit);
	uint32_t pieces = (uint32_t)verbs_message_iov_limit(endpoint->device->limits);
	struct ibv_qp_init_attr attributes = {
		.cap = { depth, (uint32_t)receives, pieces, pieces, 0 }, .qp_type = IBV_QPT_RC
	};
	int error;

	endpoint->receive_depth = receives;
	endpoint->transmits = calloc(depth + receives, sizeof(*endpoint->transmits));
	if (!endpoint->transmits)
		return -FI_ENOMEM;
	endpoint->receives = endpoint->transmits + depth;
	error = verbs_queue_open(&endpoint->queue, endpoint->device, depth + receives);
	if (error)
		return error;
	return verbs_sends_open(&endpoint->sends, &endpoint->queue, endpoint->port, &attributes);
}

static void destroy_queues(struct verbs_endpoint *endpoint)
{
	worker_watch(endpoint->endpoint.worker, &endpoint->events.watch, 0);
	verbs_queue_stop(&endpoint->queue);
	if (endpoint->sends.qp)
		ibv_destroy_qp(endpoint->sends.qp);
	endpoint->sends.qp = NULL;
	verbs_queue_close(&endpoint->queue);
	verbs_blocks_free(endpoint->bounces);
	free(endpoint->transmits);
}

static int enable(struct endpoint *base)
{
	struct verbs_endpoint *endpoint = message_of(base);
	int error;

	endpoint->queue =
		(struct verbs_queue){ .complete = verbs_message_complete, .fail = queue_failed };
	error = create_queues(endpoint);
	if (!error)
		error = verbs_queue_start(&endpoint->queue, base->worker);
	if (!error && !endpoint->request)
		error = worker_watch(base->worker, &endpoint->events.watch, EPOLLIN);
	if (error)
		destroy_queues(endpoint);
	return error;
}

static void disable(struct endpoint *base)
{
	leave(message_of(base));
	destroy_queues(message_of(base));
}

static void destroy(struct endpoint *base)
{
	struct verbs_endpoint *endpoint = message_of(base);

	if (endpoint->id)
		rdma_destroy_id(endpoint->id);
	verbs_events_close(&endpoint->events);
	if (endpoint->request)
		connreq_return(&endpoint->request->handle);
}

/* With a passive endpoint as its handle, an endpoint takes over that one's address. */
static int place_for_connecting(struct verbs_endpoint *endpoint, const struct fi_info *info)
{
	bool inherits = info->handle && info->handle->fclass == FI_CLASS_PEP;
	union inet_address name;
	int error = inherits ? verbs_yield_address(info->handle, &name) : 0;

	if (error)
		return error;
	endpoint->port = verbs_device_locate(endpoint->device, info, inherits ? &name : NULL,
					     &endpoint->address);
	if (!endpoint->port)
		return -FI_EADDRNOTAVAIL;
	error = verbs_events_open(&endpoint->events, endpoint->device->provider);
	return error || !inherits ? error : take_address(endpoint);
}

static int place(struct verbs_endpoint *endpoint, const struct fi_info *info)
{
	struct verbs_request *request = verbs_request_of(info->handle);
	union inet_address own;

	if (!request || !connreq_is_waiting(&request->handle))
		return place_for_connecting(endpoint, info);
	own = verbs_address(rdma_get_local_addr(request->event.id));
	endpoint->port = verbs_device_locate(endpoint->device, info, &own, &endpoint->address);
	if (!endpoint->port)
		return -FI_EADDRNOTAVAIL;
	if (!connreq_borrow(&request->handle))
		return place_for_connecting(endpoint, info);
	endpoint->request = request;
	endpoint->phase = MESSAGE_REQUESTED;
	endpoint->peer = verbs_address(rdma_get_peer_addr(request->event.id));
	return 0;
}

int verbs_open_message(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		       void *context)
{
	/* There is no cancel: what has been posted to a queue pair cannot be taken back. */
	static const struct endpoint_class class = { .enable = enable,
						     .disable = disable,
						     .destroy = destroy,
						     .submit = verbs_message_submit,
						     .flags = FI_FENCE | FI_REMOTE_CQ_DATA |
							      FI_DELIVERY_COMPLETE,
						     .cm_data_size = MESSAGE_CM_DATA_SIZE };
	static struct fi_ops_cm cm_ops = {
		.size = sizeof(cm_ops),
		.setname = set_name,
		.getname = get_name,
		.getpeer = get_peer,
		.connect = connect_to,
		.accept = accept_request,
		.shutdown = shut_down,
		UNSUPPORTED(fi_ops_cm, listen),
		UNSUPPORTED(fi_ops_cm, reject),
		UNSUPPORTED(fi_ops_cm, join),
	};
	struct verbs_endpoint *endpoint;
	int error;

	if (!(domain->mr_mode & FI_MR_PROV_KEY) || !verbs_registers_regions(domain))
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "an FI_EP_MSG endpoint needs a domain that was opened with an "
			      "FI_EP_MSG entry, whose regions the NIC knows\n");
	endpoint = endpoint_new(sizeof(*endpoint), &class, domain, info, FI_CLASS_EP, context);
	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->endpoint.handle.fid.cm = &cm_ops;
	endpoint->endpoint.calls = FI_MSG | FI_RMA | (endpoint->endpoint.caps & CALL_DIRECTIONS);
	/* A write with remote CQ data uses up a receive, even where messages are not in use. */
	if (endpoint->endpoint.caps & FI_REMOTE_WRITE)
		endpoint->endpoint.calls |= FI_RECV;
	endpoint->device = domain->device;
	timer_init(&endpoint->tick, tick);
	error = place(endpoint, info);
	endpoint_limit_sizes(&endpoint->endpoint, MESSAGE_INJECT_SIZE,
			     endpoint->port ? endpoint->port->attributes.max_msg_sz : SIZE_MAX);
	endpoint->events.watch.ready = read_events;
	return endpoint_opened(&endpoint->endpoint, error, result);
}
