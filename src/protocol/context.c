/* Contexts in general, and stations: the endpoints that own a port. */
#include "protocol/context.h"

#include <stdlib.h>

#include "object/offer.h"
#include "object/unsupported.h"
#include "protocol/calls.h"
#include "protocol/cancel.h"
#include "protocol/channel.h"
#include "protocol/handshake.h"
#include "protocol/message.h"
#include "protocol/profile.h"
#include "protocol/trigger.h"

_Static_assert(OFFER_IOV_LIMIT == IOV_LIMIT && OFFER_CONTEXT_LIMIT == FRAME_CONTEXTS &&
		       OFFER_INJECT_SIZE + OP_HEAD_SIZE <= CHANNEL_SEND_MIN,
	       "the offer is what the protocol can do");

static ssize_t wrong_direction(void)
{
	return -FI_EOPNOTSUPP;
}

#define REFUSED(table, slot)                                                                       \
	((table)->slot = (__typeof__((table)->slot))(void (*)(void))wrong_direction)

/* A context of one direction has its own tables, in which the other direction's calls fail. */
static void keep_direction(struct context *context, uint64_t direction)
{
	struct fid_ep *fid = &context->endpoint.handle.fid;
	struct fi_ops_msg *msg = fid->msg = &context->own_msg_calls;
	struct fi_ops_tagged *tagged = fid->tagged = &context->own_tagged_calls;

	*msg = msg_calls;
	*tagged = tagged_calls;
	if (direction == FI_SEND) {
		REFUSED(msg, recv), REFUSED(msg, recvv), REFUSED(msg, recvmsg);
		REFUSED(tagged, recv), REFUSED(tagged, recvv), REFUSED(tagged, recvmsg);
		return;
	}
	REFUSED(msg, send), REFUSED(msg, sendv), REFUSED(msg, sendmsg);
	REFUSED(msg, inject), REFUSED(msg, senddata), REFUSED(msg, injectdata);
	REFUSED(tagged, send), REFUSED(tagged, sendv), REFUSED(tagged, sendmsg);
	REFUSED(tagged, inject), REFUSED(tagged, senddata), REFUSED(tagged, injectdata);
}

int context_init(struct context *context, const struct endpoint_class *class, struct domain *domain,
		 const struct fi_info *info, size_t fid_class, uint64_t directions,
		 void *user_context)
{
	struct endpoint *endpoint = &context->endpoint;
	struct fid_ep *fid = &endpoint->handle.fid;
	int error = endpoint_init(endpoint, class, domain, info, fid_class, user_context);
	uint64_t directed = FI_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV;

	if (error)
		return error;
	endpoint->open_ops = profile_open;
	if (directions == (FI_SEND | FI_RECV)) {
		fid->msg = &msg_calls;
		fid->tagged = &tagged_calls;
	} else if (directions) {
		keep_direction(context, directions);
	}
	if (directions & FI_SEND) {
		fid->rma = &rma_calls;
		fid->atomic = &atomic_calls;
	}
	endpoint_limit_sizes(endpoint, OFFER_INJECT_SIZE, SIZE_MAX);
	if (info->ep_attr->type == FI_EP_MSG)
		return 0;
	context->directed[QUEUE_MSG] = endpoint->caps & directed;
	context->directed[QUEUE_TAGGED] = endpoint->caps & (directed | FI_TAGGED_DIRECTED_RECV);
	context->directed[QUEUE_COLLECTIVE] = true;
	return 0;
}

struct endpoint *context_reporter(struct context *context)
{
	struct shared_receiver *shared = container_of(context, struct shared_receiver, context);

	if (context->port || context->endpoint.rx_cq)
		return &context->endpoint;
	if (list_empty(&shared->stations))
		return NULL;
	return &list_first(&shared->stations, struct station, shared_entry)->context.endpoint;
}

/*
 * A peer's death fails its operations together. A program that reads the first entry and cancels
 * the other operations may then take nothing but FI_ECANCELED as their end; Mercury does so.
 */
static void cancel_unread_failure(const struct endpoint *endpoint, const void *user_context)
{
	if (!endpoint || !user_context)
		return;
	if (endpoint->rx_cq && cq_cancel_error(endpoint->rx_cq, user_context))
		return;
	if (endpoint->tx_cq && endpoint->tx_cq != endpoint->rx_cq)
		cq_cancel_error(endpoint->tx_cq, user_context);
}

void context_cancel(struct endpoint *endpoint, void *user_context)
{
	struct context *context = container_of(endpoint, struct context, endpoint);

	if (context->queue &&
	    receive_cancel(context_reporter(context), context->queue, user_context))
		return;
	if (trigger_cancel(context, user_context) ||
	    (context->port && cancel_operation(context->port, endpoint, user_context)))
		return;
	cancel_unread_failure(context_reporter(context), user_context);
}

int station_bind(struct endpoint *endpoint, struct fid *fid, uint64_t flags)
{
	struct station *station = station_of(endpoint);
	struct shared_receiver *shared =
		container_of(fid, struct shared_receiver, context.endpoint.handle.fid.fid);

	if (fid->fclass != FI_CLASS_SRX_CTX || station->shared || endpoint->worker ||
	    endpoint->handle.fid.fid.fclass != FI_CLASS_EP ||
	    shared->context.endpoint.domain != endpoint->domain)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "cannot bind: an endpoint takes CQs, counters, an AV, an EQ and one "
			      "shared context of each direction, all of its own domain\n");
	shared->context.endpoint.references++;
	station->shared = shared;
	station->context.queue = station->port.receivers[0].queue = &shared->queue;
	station->port.twins = &shared->twins;
	if (shared->queue.foreign)
		keep_direction(&station->context, FI_SEND);
	endpoint->worker = shared->context.endpoint.worker;
	worker_hold(endpoint->worker);
	return 0;
}

static int join_shared(struct station *station)
{
	struct endpoint *endpoint = &station->context.endpoint;
	struct context *shared = &station->shared->context;

	if (endpoint->av && shared->endpoint.av && endpoint->av != shared->endpoint.av)
		return refuse(endpoint->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "endpoints that share a receive context must share their AV\n");
	list_append(&station->shared->stations, &station->shared_entry);
	return 0;
}

int station_enable(struct endpoint *endpoint)
{
	struct station *station = station_of(endpoint);
	struct port *port = &station->port;
	int error = station->shared ? join_shared(station) : 0;

	if (error)
		return error;
	if (port->role->type == FI_EP_RDM)
		port->av = endpoint->av;
	if (station->context.queue)
		port->receivers[0].endpoint = endpoint;
	error = port_start(port, endpoint->worker);
	if (error)
		list_remove(&station->shared_entry);
	return error;
}

void station_disable(struct endpoint *endpoint)
{
	struct station *station = station_of(endpoint);
	struct port *port = &station->port;

	trigger_forget(&station->context);
	list_remove(&station->shared_entry);
	/* A shared buffer outlives the endpoint, so it must be reported if a message had it. */
	port->stopping = !station->shared;
	for (size_t i = 0; i < port->receiver_count; i++)
		queue_drop_receives(&station->queues[i]);
	port_disconnect(port);
	for (size_t i = 0; i < port->receiver_count; i++)
		message_drop_all(port->receivers[i].queue, port);
	port_stop(port);
}

void station_destroy(struct endpoint *endpoint)
{
	struct station *station = station_of(endpoint);

	if (station->shared)
		station->shared->context.endpoint.references--;
	for (size_t i = 0; i < station->port.receiver_count; i++)
		queue_destroy(&station->queues[i]);
	free(station->queues);
	free(station->port.receivers);
	free(station->taken);
	port_destroy(&station->port);
	free(station);
}

int station_set_name(fid_t fid, void *name, size_t size)
{
	return port_set_name(context_of((struct fid_ep *)fid)->port, name, size);
}

int station_get_name(fid_t fid, void *name, size_t *size)
{
	return port_get_name(context_of((struct fid_ep *)fid)->port, name, size);
}

struct fi_ops_cm connectionless_cm_ops = {
	.size = sizeof(connectionless_cm_ops),
	.setname = station_set_name,
	.getname = station_get_name,
	UNSUPPORTED(fi_ops_cm, getpeer),
	UNSUPPORTED(fi_ops_cm, connect),
	UNSUPPORTED(fi_ops_cm, listen),
	UNSUPPORTED(fi_ops_cm, accept),
	UNSUPPORTED(fi_ops_cm, reject),
	UNSUPPORTED(fi_ops_cm, shutdown),
	UNSUPPORTED(fi_ops_cm, join),
};

static int add_receivers(struct station *station, size_t count)
{
	struct port *port = &station->port;

	station->queues = calloc(count, sizeof(*station->queues));
	port->receivers = calloc(count, sizeof(*port->receivers));
	if (!station->queues || !port->receivers)
		return -FI_ENOMEM;
	port->receiver_count = count;
	for (size_t i = 0; i < count; i++) {
		queue_init(&station->queues[i]);
		port->receivers[i].queue = &station->queues[i];
	}
	return 0;
}

int station_open(struct domain *domain, const struct fi_info *info,
		 const struct endpoint_class *class, const struct port_role *role, size_t fid_class,
		 struct fid_ep **result, void *context)
{
	struct station *station = calloc(1, sizeof(*station));
	bool scalable = fid_class == FI_CLASS_SEP;
	struct endpoint *endpoint;
	int error;

	if (!station)
		return -FI_ENOMEM;
	endpoint = &station->context.endpoint;
	error = context_init(&station->context, class, domain, info, fid_class,
			     scalable ? 0 : FI_SEND | FI_RECV, context);
	if (error) {
		free(station);
		return error;
	}
	list_init(&station->shared_entry);
	station->context.port = &station->port;
	endpoint->handle.fid.cm = &connectionless_cm_ops;
	error = port_init(&station->port, role, domain->fabric, endpoint, endpoint->info);
	if (!error)
		error = add_receivers(station,
				      scalable ? max_size(info->ep_attr->rx_ctx_cnt, 1) : 1);
	if (error) {
		fi_close(&endpoint->handle.fid.fid);
		return error;
	}
	station->context.queue = scalable ? NULL : station->queues;
	*result = &endpoint->handle.fid;
	return 0;
}

int connectionless_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			void *context)
{
	static const struct endpoint_class class = { .enable = station_enable,
						     .disable = station_disable,
						     .destroy = station_destroy,
						     .cancel = context_cancel,
						     .bind = station_bind };

	return station_open(domain, info, &class, &connectionless_role, FI_CLASS_EP, result,
			    context);
}
