/* Finds and keeps the address handles of a datagram endpoint's peers. */
#include "verbs/paths.h"

#include <stdlib.h>

#include "verbs/queue.h"

#define HOP_LIMIT 64
#define ASK_PAUSE (20 * MILLISECOND)

struct destination {
	struct hash_node node;
	struct list entry;
	struct verbs_ud_address address;
	struct ibv_ah *handle; /* NULL until the queue pair is known */
	uint32_t queue_pair;
	struct rdma_cm_id *question;
	uint64_t first_asked; /* 0 once the answer has been used */
	uint64_t last_asked;
};

static void forget_question(struct destination *destination)
{
	if (destination->question)
		rdma_destroy_id(destination->question);
	destination->question = NULL;
}

static int advance(struct verbs_paths *paths, struct destination *destination,
		   struct verbs_event *event)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return verbs_resolve_route(event->id);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return rdma_connect(event->id, &(struct rdma_conn_param){ 0 });
	case RDMA_CM_EVENT_ESTABLISHED:
		destination->handle = ibv_create_ah(paths->device->pd, &event->path);
		destination->queue_pair = event->queue_pair;
		forget_question(destination);
		return 0;
	default:
		return verbs_event_error(event);
	}
}

static void read_events(struct watch *watch, uint32_t events)
{
	struct verbs_paths *paths = container_of(watch, struct verbs_paths, events.watch);
	struct rdma_conn_param answer = { .qp_num = paths->own_queue_pair };
	struct verbs_event event;

	while (verbs_events_next(&paths->events, &event)) {
		struct destination *destination = event.id->context;

		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			rdma_accept(event.id, &answer);
			rdma_destroy_id(event.id);
		} else if (destination && advance(paths, destination, &event)) {
			forget_question(destination);
		}
	}
}

/* Returns 0 once the peer has answered, and -FI_EAGAIN for the grace period. */
static int ask(struct verbs_paths *paths, struct destination *destination)
{
	union inet_address peer = verbs_ud_to_inet(&destination->address);
	uint64_t now = clock_now();

	read_events(&paths->events.watch, EPOLLIN);
	if (destination->handle)
		return 0;
	if (!destination->first_asked)
		destination->first_asked = now;
	if (now - destination->first_asked > paths->device->settings->connect_timeout) {
		destination->first_asked = 0;
		return refuse(paths->device->provider, FI_LOG_EP_DATA, -FI_EHOSTUNREACH,
			      "no datagram endpoint answers at %s; it must be reading its CQ, or "
			      "else pass its fi_getname address\n",
			      inet_text(&peer).text);
	}
	if (destination->question || now - destination->last_asked < ASK_PAUSE)
		return -FI_EAGAIN;
	destination->last_asked = now;
	if (rdma_create_id(paths->events.channel, &destination->question, destination,
			   RDMA_PS_UDP) ||
	    verbs_resolve(paths->device, paths->port, destination->question,
			  &paths->port->interface.address, &peer))
		forget_question(destination);
	return -FI_EAGAIN;
}

static int create_handle(struct verbs_paths *paths, struct destination *destination)
{
	const struct verbs_ud_address *address = &destination->address;
	int traffic_class = paths->device->tuning.traffic_class;
	struct ibv_ah_attr path = {
		.grh = { .sgid_index = paths->gid_index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = (uint8_t)(traffic_class < 0 ? 0 : traffic_class) },
		.dlid = address->lid,
		.sl = address->level,
		.is_global =
			!address->lid || (paths->port->attributes.flags & IBV_QPF_GRH_REQUIRED),
		.port_num = paths->port->number,
	};
	int error;

	memcpy(&path.grh.dgid, address->gid, sizeof(address->gid));
	destination->handle = ibv_create_ah(paths->device->pd, &path);
	destination->queue_pair = address->queue_pair;
	if (destination->handle)
		return 0;
	error = verbs_errno();
	return refuse(paths->device->provider, FI_LOG_EP_DATA, error,
		      "%s has no path to the destination: %s\n", paths->device->name,
		      fi_strerror(-error));
}

static struct destination *find_destination(struct verbs_paths *paths,
					    const struct verbs_ud_address *address)
{
	uint64_t hash = hash_bytes(address, sizeof(*address));
	struct destination *destination;

	for (struct hash_node *node = hash_chain(&paths->by_address, hash); node;
	     node = node->next) {
		destination = container_of(node, struct destination, node);
		if (!memcmp(&destination->address, address, sizeof(*address)))
			return destination;
	}
	destination = calloc(1, sizeof(*destination));
	if (destination) {
		destination->address = *address;
		hash_insert(&paths->by_address, &destination->node, hash);
		list_append(&paths->destinations, &destination->entry);
	}
	return destination;
}

static void drop_destination(struct verbs_paths *paths, struct destination *destination)
{
	forget_question(destination);
	if (destination->handle)
		ibv_destroy_ah(destination->handle);
	hash_remove(&paths->by_address, &destination->node);
	list_remove(&destination->entry);
	free(destination);
}

/*
 * An address that was removed may be back already, for a restarted peer with another queue pair. So
 * every path goes. Only what a send is still waiting for stays, or frequent removals would starve
 * it.
 */
void verbs_paths_forget(struct verbs_paths *paths)
{
	uint64_t now = clock_now(), grace = paths->device->settings->connect_timeout;

	av_refresh(paths->av, &paths->view, 0);
	list_for_each_safe(&paths->destinations, struct destination, destination, entry) {
		const struct verbs_ud_address *address = &destination->address;
		bool awaited = destination->first_asked && now - destination->first_asked <= grace;

		if ((destination->handle && !awaited) ||
		    av_index(paths->av, address, sizeof(*address)) == AV_TABLE_NONE)
			drop_destination(paths, destination);
	}
}

int verbs_paths_direct(struct verbs_paths *paths, fi_addr_t index, struct ibv_send_wr *request)
{
	union {
		struct verbs_ud_address ud;
		uint8_t room[ADDRESS_MAX];
	} address;
	struct destination *destination;
	int error = 0;

	if (av_address(paths->av, index, &address) != sizeof(address.ud))
		return refuse(paths->device->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the destination is not a datagram address in the AV\n");
	destination = find_destination(paths, &address.ud);
	if (!destination)
		return -FI_ENOMEM;
	if (unlikely(!destination->handle))
		error = address.ud.queue_pair ? create_handle(paths, destination)
					      : ask(paths, destination);
	if (!error)
		destination->first_asked = 0;
	request->wr.ud.ah = destination->handle;
	request->wr.ud.remote_qpn = destination->queue_pair;
	request->wr.ud.remote_qkey = VERBS_QUEUE_KEY;
	return error;
}

/* The table differs between hosts and over time. On RoCE an address has an entry per version. */
static int find_gid(struct verbs_paths *paths)
{
	const struct verbs_port *port = paths->port;
	int count = (int)min_size((size_t)port->attributes.gid_tbl_len, UINT8_MAX + 1);
	int error = -FI_EADDRNOTAVAIL;
	struct ibv_gid_entry entry;

	for (int i = 0; i < count; i++) {
		if (ibv_query_gid_ex(paths->device->context, port->number, (uint32_t)i, &entry,
				     0) ||
		    memcmp(&entry.gid, &port->gid, sizeof(entry.gid)) != 0)
			continue;
		paths->gid_index = (uint8_t)i;
		error = 0;
		if (entry.gid_type != IBV_GID_TYPE_ROCE_V1)
			break;
	}
	if (error)
		log_warn(paths->device->provider, FI_LOG_EP_CTRL,
			 "%s no longer has a GID for %s; open the domain again\n", port->device,
			 inet_host_text(&port->interface.address).text);
	return error;
}

int verbs_paths_open(struct verbs_paths *paths, struct verbs_device *device,
		     const struct verbs_port *port, union inet_address *address)
{
	int error;

	paths->device = device;
	paths->port = port;
	paths->events.watch.ready = read_events;
	hash_init(&paths->by_address);
	list_init(&paths->destinations);
	error = verbs_events_open(&paths->events, device->provider);
	if (!error)
		error = verbs_bind(&paths->events, device->provider, port, RDMA_PS_UDP, true,
				   address, &paths->listener);
	if (!error)
		error = verbs_listen(paths->listener, device->provider);
	return error ? error : find_gid(paths);
}

int verbs_paths_start(struct verbs_paths *paths, struct worker *worker, struct av *av,
		      uint32_t own_queue_pair)
{
	int error = worker_watch(worker, &paths->events.watch, EPOLLIN);

	paths->own_queue_pair = own_queue_pair;
	paths->av = av;
	if (!error)
		av_add_view(av, &paths->view);
	return error;
}

void verbs_paths_stop(struct verbs_paths *paths, struct worker *worker)
{
	av_remove_view(paths->av, &paths->view);
	worker_watch(worker, &paths->events.watch, 0);
}

void verbs_paths_close(struct verbs_paths *paths)
{
	if (!paths->device)
		return;
	list_for_each_safe(&paths->destinations, struct destination, destination, entry)
		drop_destination(paths, destination);
	hash_destroy(&paths->by_address);
	if (paths->listener)
		rdma_destroy_id(paths->listener);
	verbs_events_close(&paths->events);
}
