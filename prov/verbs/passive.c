/*
 * Passive endpoints and their connection requests. Each request gets an event channel of its own
 * at once, which it hands on to the endpoint that accepts it, in whatever thread that lives. So one
 * that the program has read needs nothing more of the listener, and may outlive it.
 */
#include <stdlib.h>

#include "object/listener.h"
#include "verbs/message.h"

struct passive {
	struct listener listener;
	union inet_address place; /* may be a wildcard */
	union inet_address name;  /* never is */
	struct verbs_events events;
	struct rdma_cm_id *id;
};

struct private_data verbs_pack_private(const void *data, size_t size)
{
	uint8_t kept = (uint8_t)min_size(size, MESSAGE_CM_DATA_SIZE);
	struct private_data packed = { kept + 1, { kept } };

	if (kept)
		memcpy(packed.bytes + 1, data, kept);
	return packed;
}

size_t verbs_private_size(const struct verbs_event *event)
{
	return event->data_size ? min_size(event->data[0], event->data_size - 1) : 0;
}

static struct passive *passive_of(struct listener *listener)
{
	return container_of(listener, struct passive, listener);
}

static void send_rejection(struct verbs_request *request, const struct private_data *answer)
{
	rdma_reject(request->event.id, answer->bytes, (uint8_t)answer->size);
	rdma_destroy_id(request->event.id);
	verbs_events_close(&request->events);
}

static void reject_connection(struct connreq *handle)
{
	static const struct private_data no_reason = { .size = 1 };

	send_rejection(container_of(handle, struct verbs_request, handle), &no_reason);
}

struct verbs_request *verbs_request_of(struct fid *fid)
{
	struct connreq *handle = connreq_of(fid, reject_connection);

	return handle ? container_of(handle, struct verbs_request, handle) : NULL;
}

static int reject(struct listener *listener, fid_t handle, const void *data, size_t size)
{
	struct private_data answer = verbs_pack_private(data, size);
	struct verbs_request *request = verbs_request_of(handle);

	if (!request)
		return -FI_EINVAL;
	if (connreq_claim(&request->handle))
		send_rejection(request, &answer);
	connreq_answered(&request->handle);
	return 0;
}

/* A listener on a wildcard hears every device, so the entry names the one that was reached. */
static void describe_and_announce(struct listener *listener, struct verbs_request *request)
{
	struct rdma_cm_id *id = request->event.id;
	union inet_address own = verbs_address(rdma_get_local_addr(id));
	union inet_address peer = verbs_address(rdma_get_peer_addr(id));
	struct fi_domain_attr domain = *listener->info->domain_attr;
	struct fi_info model = *listener->info;

	domain.name = (char *)ibv_get_device_name(id->verbs->device);
	if (!model.domain_attr->name || strcmp(model.domain_attr->name, domain.name) != 0)
		model.nic = NULL;
	model.domain_attr = &domain;
	model.addr_format = inet_format(&own);
	model.src_addr = &own;
	model.src_addrlen = inet_size(&own);
	model.dest_addr = &peer;
	model.dest_addrlen = inet_size(&peer);
	listener_announce(listener, &request->handle, &model, request->event.data + 1,
			  verbs_private_size(&request->event));
}

static void announce(struct passive *passive, const struct verbs_event *event)
{
	struct verbs_request *request = malloc(sizeof(*request));

	if (!request) {
		rdma_destroy_id(event->id);
		return;
	}
	*request = (struct verbs_request){ .event = *event };
	connreq_init(&request->handle, reject_connection);
	if (verbs_events_open(&request->events, passive->listener.fabric->provider) ||
	    rdma_migrate_id(event->id, request->events.channel))
		fi_close(&request->handle.fid);
	else
		describe_and_announce(&passive->listener, request);
}

static void read_events(struct watch *watch, uint32_t events)
{
	struct passive *passive = container_of(watch, struct passive, events.watch);
	struct fi_eq_err_entry error = { &passive->listener.fid.fid,
					 passive->listener.fid.fid.context, .err = FI_ENODEV };
	struct verbs_event event;

	while (verbs_events_next(&passive->events, &event)) {
		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			announce(passive, &event);
		else if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL)
			eq_write_error(passive->listener.eq, &error);
	}
}

/* The port with the given host, or else the entry's device stands in for a wildcard or no address.
 */
static const struct verbs_port *find_port(const struct passive *passive,
					  const struct verbs_ports *ports)
{
	const char *device = passive->listener.info->domain_attr->name;
	int family = passive->place.any.sa_family;

	for (const struct verbs_port *port = ports->items; port < ports->items + ports->count;
	     port++) {
		const union inet_address *own = &port->interface.address;

		if (family && !inet_is_wildcard(&passive->place)
			    ? inet_same_host(own, &passive->place)
			    : (!device || !strcmp(device, port->device)) &&
				      (!family || family == own->any.sa_family))
			return port;
	}
	return NULL;
}

static int bind_on(struct passive *passive, const struct verbs_port *port)
{
	bool given = passive->place.any.sa_family;
	uint16_t number = inet_port(&passive->place);
	int error;

	if (!port && (!given || inet_is_wildcard(&passive->place)))
		return refuse(passive->listener.fabric->provider, FI_LOG_EP_CTRL, -FI_EADDRNOTAVAIL,
			      "the entry's device has no address of that family to listen on\n");
	passive->name = port ? port->interface.address : passive->place;
	if (!given || (port && port->by_gid)) {
		passive->place = passive->name;
		inet_set_port(&passive->place, number);
	}
	error = verbs_bind(&passive->events, passive->listener.fabric->provider, port, RDMA_PS_TCP,
			   true, &passive->place, &passive->id);
	inet_set_port(&passive->name, inet_port(&passive->place));
	return error;
}

static int take_address(struct passive *passive)
{
	struct verbs_ports ports;
	int error;

	if (passive->id)
		return 0;
	error = verbs_list_ports(passive->listener.fabric->provider, false, &ports);
	if (error)
		return error == -FI_ENODATA ? -FI_ENODEV : error;
	error = bind_on(passive, find_port(passive, &ports));
	free(ports.items);
	return error;
}

static int set_name(struct listener *listener, void *name, size_t size)
{
	struct passive *passive = passive_of(listener);
	union inet_address place;

	if (passive->listener.worker)
		return -FI_EOPBADSTATE;
	if (!name || inet_import(&place, name, size))
		return -FI_EINVAL;
	if (passive->id)
		rdma_destroy_id(passive->id);
	passive->id = NULL;
	passive->place = place;
	return take_address(passive);
}

static int get_name(struct listener *listener, void *name, size_t *size)
{
	struct passive *passive = passive_of(listener);
	int error = take_address(passive);

	return error ? error
		     : endpoint_copy_name(&passive->name, inet_size(&passive->name), name, size);
}

int verbs_yield_address(struct fid *handle, union inet_address *address)
{
	struct passive *passive = passive_of(listener_of(handle));
	int error;

	if (passive->listener.class->get_name != get_name)
		return -FI_EINVAL;
	if (passive->listener.worker)
		return refuse(passive->listener.fabric->provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "a passive endpoint that is listening cannot give up its address\n");
	error = take_address(passive);
	if (error)
		return error;
	*address = passive->name;
	rdma_destroy_id(passive->id);
	passive->id = NULL;
	return 0;
}

static int start(struct listener *listener, struct worker *worker)
{
	struct passive *passive = passive_of(listener);
	int error = take_address(passive);

	if (!error)
		error = verbs_listen(passive->id, listener->fabric->provider);
	return error ? error : worker_watch(worker, &passive->events.watch, EPOLLIN);
}

static void stop(struct listener *listener)
{
	struct passive *passive = passive_of(listener);

	worker_watch(listener->worker, &passive->events.watch, 0);
}

static void destroy(struct listener *listener)
{
	struct passive *passive = passive_of(listener);

	if (passive->id)
		rdma_destroy_id(passive->id);
	verbs_events_close(&passive->events);
}

static int init(struct listener *listener)
{
	struct passive *passive = passive_of(listener);
	struct fi_provider *provider = passive->listener.fabric->provider;
	const struct fi_info *info = passive->listener.info;
	int error;

	passive->events.watch.ready = read_events;
	if (info->src_addr && inet_import(&passive->place, info->src_addr, info->src_addrlen))
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a passive endpoint needs an FI_EP_MSG entry from fi_getinfo\n");
	error = endpoint_refuse_key(provider, info->ep_attr, info->domain_attr);
	return error ? error : verbs_events_open(&passive->events, provider);
}

int verbs_open_passive(struct fabric *fabric, struct fi_info *info, struct fid_pep **result,
		       void *context)
{
	static const struct listener_class class = { sizeof(struct passive),
						     MESSAGE_CM_DATA_SIZE,
						     init,
						     set_name,
						     get_name,
						     reject,
						     start,
						     stop,
						     destroy };

	return listener_open(&class, fabric, info, result, context);
}
