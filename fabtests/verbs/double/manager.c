/* The double's rdma_cm, for IPv4, for GIDs, and for queue pairs that the caller manages. */
#include <infiniband/ib.h>
#include <sys/eventfd.h>

#include "model.h"

#define REQUEST_DATA 56
#define ANSWER_DATA 196
#define IP_HEADER 36
#define NO_LISTENER 8
#define REJECTED_BY_PROGRAM 28
#define FIRST_FREE_PORT 40000

struct channel {
	struct rdma_event_channel base;
	struct list events;
	size_t users;
};

struct event {
	struct rdma_cm_event base;
	struct list entry;
	uint8_t data[ANSWER_DATA];
};

struct id {
	struct rdma_cm_id base;
	struct list entry;
	struct id *peer;
	uint32_t peer_queue_pair;
	unsigned unacknowledged;
	bool holds_port, listens, routed, established;
	bool awaits_answer; /* to its request, or to its own answer */
	bool forsaken;	    /* the side that made this request has timed out, and told nobody */
	unsigned backlog;   /* a listener's room for requests */
	/* A listener's requesters that found no room, and are sending their requests again. */
	struct list dropped, dropped_entry;
	struct rdma_conn_param terms;
	uint8_t data[IP_HEADER + REQUEST_DATA];
};

static struct list ids = { &ids, &ids };
static struct id *holders[2][UINT16_MAX + 1];

static void deliver_request(struct id *id, struct id *listener);

static uint16_t port_of(const struct sockaddr *address)
{
	if (address->sa_family == AF_IB)
		return (uint16_t)be64toh(((const struct sockaddr_ib *)address)->sib_sid);
	return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

static void set_port(struct sockaddr *address, enum rdma_port_space space, uint16_t port)
{
	if (address->sa_family == AF_IB)
		((struct sockaddr_ib *)address)->sib_sid = htobe64((uint64_t)space << 16 | port);
	else
		((struct sockaddr_in *)address)->sin_port = htons(port);
}

static void copy_address(struct sockaddr *to, const struct sockaddr *from)
{
	memcpy(to, from,
	       from->sa_family == AF_IB ? sizeof(struct sockaddr_ib) : sizeof(struct sockaddr_in));
}

static struct id **holder_of(enum rdma_port_space space, uint16_t port)
{
	return &holders[space == RDMA_PS_UDP][port];
}

static struct channel *channel_of(const struct id *id)
{
	return (struct channel *)id->base.channel;
}

static struct event *announce(struct id *id, enum rdma_cm_event_type type, int status)
{
	struct event *event = zeroed(sizeof(*event));

	event->base = (struct rdma_cm_event){ .id = &id->base, .event = type, .status = status };
	list_append(&channel_of(id)->events, &event->entry);
	set_readable(id->base.channel->fd, true);
	return event;
}

void announce_removal(void)
{
	LOCKED;

	list_for_each(&ids, struct id, id, entry)
		announce(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
}

/* Private data arrives padded, with anything. The depths arrive as the other side sees them. */
static void attach(struct event *event, const struct rdma_conn_param *terms, uint8_t padded)
{
	DEMAND(terms->private_data_len <= padded, "private data fits its message");
	DEMAND(terms->responder_resources <= device.limits.max_qp_rd_atom &&
		       terms->initiator_depth <= device.limits.max_qp_init_rd_atom,
	       "read depths are within the limits");
	memset(event->data, terms->private_data_len ? 0xee : 0, padded);
	if (terms->private_data_len)
		memcpy(event->data, terms->private_data, terms->private_data_len);
	event->base.param.conn =
		(struct rdma_conn_param){ event->data, padded, terms->initiator_depth,
					  .initiator_depth = terms->responder_resources };
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel = zeroed(sizeof(*channel));

	channel->base.fd = eventfd(0, EFD_CLOEXEC);
	list_init(&channel->events);
	return &channel->base;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	LOCKED;

	DEMAND(!((struct channel *)channel)->users, "an event channel outlasts its ids");
	if (channel->fd >= 0)
		close(channel->fd);
	free(channel);
}

static void reopen_backlog(struct id *listener)
{
	listener->backlog++;
	if (!list_empty(&listener->dropped))
		deliver_request(list_first(&listener->dropped, struct id, dropped_entry), listener);
}

int rdma_get_cm_event(struct rdma_event_channel *base, struct rdma_cm_event **result)
{
	struct channel *channel = (struct channel *)base;
	struct event *event;
	LOCKED;

	if (list_empty(&channel->events))
		return failing(EAGAIN);
	event = list_first(&channel->events, struct event, entry);
	list_remove(&event->entry);
	set_readable(base->fd, !list_empty(&channel->events));
	((struct id *)event->base.id)->unacknowledged++;
	if (event->base.listen_id)
		reopen_backlog((struct id *)event->base.listen_id);
	*result = &event->base;
	return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	LOCKED;

	((struct id *)event->id)->unacknowledged--;
	free(event);
	return 0;
}

static struct id *new_id(struct rdma_event_channel *channel, void *context,
			 enum rdma_port_space space)
{
	struct id *id = zeroed(sizeof(*id));

	id->base = (struct rdma_cm_id){ .channel = channel, .context = context, .ps = space };
	list_append(&ids, &id->entry);
	list_init(&id->dropped);
	list_init(&id->dropped_entry);
	channel_of(id)->users++;
	return id;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space space)
{
	LOCKED;

	*id = &new_id(channel, context, space)->base;
	return 0;
}

/* iWARP gives no reason. */
static struct event *announce_rejection(struct id *id, int reason)
{
	id->awaits_answer = false;
	list_remove(&id->dropped_entry);
	return announce(id, RDMA_CM_EVENT_REJECTED, device.iwarp ? -ECONNREFUSED : reason);
}

/* Tells the peer, and returns the event. */
static struct event *part(struct id *id)
{
	struct id *peer = id->peer;

	if (!peer)
		return NULL;
	id->peer = peer->peer = NULL;
	id->awaits_answer = peer->awaits_answer = false;
	if (id->established)
		return announce(peer, RDMA_CM_EVENT_DISCONNECTED, 0);
	return announce_rejection(peer, REJECTED_BY_PROGRAM);
}

void time_out_requests(void)
{
	LOCKED;

	list_for_each(&ids, struct id, id, entry) {
		if (!id->awaits_answer)
			continue;
		if (id->peer) {
			id->peer->forsaken = true;
			id->peer->peer = NULL;
		}
		id->peer = NULL;
		id->awaits_answer = false;
		list_remove(&id->dropped_entry);
		announce(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	}
}

static void free_id(struct id *id)
{
	while (!list_empty(&id->dropped))
		announce_rejection(list_first(&id->dropped, struct id, dropped_entry), NO_LISTENER);
	if (id->holds_port)
		*holder_of(id->base.ps, port_of(&id->base.route.addr.src_addr)) = NULL;
	channel_of(id)->users--;
	list_remove(&id->dropped_entry);
	list_remove(&id->entry);
	free(id);
}

/* Moves the events of an id, or of a listener's requests, out of its channel. */
static void take_events(struct id *id, struct list *taken)
{
	list_for_each_safe(&channel_of(id)->events, struct event, event, entry) {
		if (event->base.id == &id->base || event->base.listen_id == &id->base) {
			list_remove(&event->entry);
			list_append(taken, &event->entry);
		}
	}
	set_readable(id->base.channel->fd, !list_empty(&channel_of(id)->events));
}

int rdma_destroy_id(struct rdma_cm_id *base)
{
	struct list events;
	struct id *id = (struct id *)base;
	LOCKED;

	DEMAND(!id->unacknowledged, "every connection event is acknowledged");
	list_init(&events);
	take_events(id, &events);
	list_for_each(&events, struct event, event, entry) {
		struct id *request = (struct id *)event->base.id;

		if (event->base.listen_id != base)
			continue;
		part(request);
		take_events(request, &events);
		free_id(request);
	}
	list_for_each_safe(&events, struct event, event, entry)
		free(event);
	part(id);
	free_id(id);
	return 0;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *base)
{
	struct channel *channel = (struct channel *)base;
	LOCKED;

	take_events((struct id *)id, &channel->events);
	channel_of((struct id *)id)->users--;
	channel->users++;
	id->channel = base;
	set_readable(base->fd, !list_empty(&channel->events));
	return 0;
}

static bool is_second(const struct sockaddr *address)
{
	return device.has_second && address->sa_family == AF_INET &&
	       ((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_LOOPBACK + 1);
}

static bool is_the_port(const struct id *id, const struct sockaddr *address)
{
	const struct sockaddr_ib *ib = (const struct sockaddr_ib *)address;

	if (is_second(address))
		return true;
	if (address->sa_family != AF_IB)
		return !device.has_no_ip && address->sa_family == AF_INET &&
		       ((const struct sockaddr_in *)address)->sin_addr.s_addr ==
			       htonl(INADDR_LOOPBACK);
	DEMAND(be64toh(ib->sib_sid & ib->sib_sid_mask) >> 16 == id->base.ps &&
		       be16toh(ib->sib_pkey) == PARTITION,
	       "an InfiniBand address names its port space and its partition");
	return device.infiniband && !memcmp(&ib->sib_addr, &port_gid, sizeof(port_gid));
}

static void place_on_device(struct id *id)
{
	id->base.verbs = manager_context(is_second(&id->base.route.addr.src_addr));
	id->base.port_num = PORT;
	id->base.route.addr.addr.ibaddr.sgid = port_gid;
	id->base.route.addr.addr.ibaddr.pkey = htobe16(PARTITION);
}

static int bind_id(struct id *id, const struct sockaddr *address)
{
	static uint16_t next_port;
	uint16_t port = port_of(address);

	if (!is_the_port(id, address) && (address->sa_family != AF_INET ||
					  ((const struct sockaddr_in *)address)->sin_addr.s_addr))
		return failing(ENODEV);
	if (port && *holder_of(id->base.ps, port))
		return failing(EADDRINUSE);
	while (!port || *holder_of(id->base.ps, port))
		port = FIRST_FREE_PORT + next_port++ % 20000;
	copy_address(&id->base.route.addr.src_addr, address);
	set_port(&id->base.route.addr.src_addr, id->base.ps, port);
	*holder_of(id->base.ps, port) = id;
	id->holds_port = true;
	if (is_the_port(id, address))
		place_on_device(id);
	return 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *address)
{
	LOCKED;

	return bind_id((struct id *)id, address);
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return htons(port_of(&id->route.addr.src_addr));
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	LOCKED;

	((struct id *)id)->listens = true;
	((struct id *)id)->backlog = (unsigned)min_size((size_t)backlog, device.backlog);
	return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int name, void *value, size_t size)
{
	LOCKED;

	CHECK(level == RDMA_OPTION_ID && name == RDMA_OPTION_ID_TOS && size == 1);
	last_path.traffic_class = *(uint8_t *)value;
	return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *base, struct sockaddr *source,
		      struct sockaddr *destination, int milliseconds)
{
	struct id *id = (struct id *)base;
	LOCKED;

	if (source && bind_id(id, source))
		return -1;
	copy_address(&base->route.addr.dst_addr, destination);
	if (!is_the_port(id, destination)) {
		announce(id, RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH);
	} else if (device.failing_addresses) {
		device.failing_addresses--;
		announce(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
	} else {
		announce(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	}
	return 0;
}

int rdma_resolve_route(struct rdma_cm_id *base, int milliseconds)
{
	struct id *id = (struct id *)base;
	LOCKED;

	id->routed = !device.failing_routes;
	device.failing_routes -= !id->routed;
	if (id->routed)
		announce(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	else
		announce(id, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
	return 0;
}

int rdma_init_qp_attr(struct rdma_cm_id *base, struct ibv_qp_attr *attributes, int *mask)
{
	*mask = IBV_QP_STATE;
	if (attributes->qp_state == IBV_QPS_INIT) {
		attributes->qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
		*mask |= IBV_QP_ACCESS_FLAGS;
	} else if (attributes->qp_state == IBV_QPS_RTR) {
		attributes->dest_qp_num = ((struct id *)base)->peer_queue_pair;
		*mask |= IBV_QP_DEST_QPN | IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC;
	} else {
		*mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	return 0;
}

static uint8_t request_size(const struct id *id)
{
	return id->base.route.addr.src_addr.sa_family == AF_IB ? IP_HEADER + REQUEST_DATA
							       : REQUEST_DATA;
}

static void deliver_request(struct id *id, struct id *listener)
{
	struct id *request = new_id(listener->base.channel, listener->base.context, id->base.ps);
	struct rdma_addr *ends = &request->base.route.addr;
	struct event *event = announce(request, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	list_remove(&id->dropped_entry);
	listener->backlog--;
	copy_address(&ends->src_addr, &id->base.route.addr.dst_addr);
	place_on_device(request);
	copy_address(&ends->dst_addr, &id->base.route.addr.src_addr);
	/* A request between GIDs does not tell from which port it comes. */
	if (ends->dst_addr.sa_family == AF_IB)
		((struct sockaddr_ib *)&ends->dst_addr)->sib_sid = 0;
	request->peer_queue_pair = id->terms.qp_num;
	request->peer = id;
	id->peer = request;
	event->base.listen_id = &listener->base;
	attach(event, &id->terms, request_size(id));
}

int rdma_connect(struct rdma_cm_id *base, struct rdma_conn_param *terms)
{
	struct id *id = (struct id *)base, *listener;
	LOCKED;

	DEMAND(id->routed, "connecting waits for the route");
	DEMAND(terms->private_data_len <= request_size(id), "private data fits its message");
	CHECK(base->ps == RDMA_PS_TCP);
	id->terms = *terms;
	id->terms.private_data = memcpy(id->data, terms->private_data, terms->private_data_len);
	DEMAND(request_size(id) == REQUEST_DATA ||
		       (!id->data[0] && id->data[1] >> 4 != 4 && id->data[1] >> 4 != 6),
	       "a request between GIDs leaves its first two bytes to the kernel");
	id->awaits_answer = true;
	listener = *holder_of(base->ps, port_of(&base->route.addr.dst_addr));
	if (device.answers_no_request)
		return 0;
	if (!listener || !listener->listens) {
		announce_rejection(id, NO_LISTENER);
	} else if (listener->backlog) {
		deliver_request(id, listener);
	} else {
		counts.dropped_requests++;
		if (device.iwarp)
			announce_rejection(id, 0);
		else
			list_append(&listener->dropped, &id->dropped_entry);
	}
	return 0;
}

static void confirm(struct id *id)
{
	if (!id->established)
		announce(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	id->established = true;
	id->awaits_answer = false;
}

int rdma_accept(struct rdma_cm_id *base, struct rdma_conn_param *terms)
{
	struct id *id = (struct id *)base;
	LOCKED;

	id->awaits_answer = id->peer || id->forsaken;
	if (!id->peer)
		return id->forsaken ? 0 : failing(EINVAL);
	id->peer->awaits_answer = false;
	counts.connections++;
	id->peer->peer_queue_pair = terms->qp_num;
	attach(announce(id->peer,
			device.iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE,
			0),
	       terms, ANSWER_DATA);
	if (device.iwarp) {
		join_queue_pairs(id->peer_queue_pair, terms->qp_num);
		id->peer->established = true;
		confirm(id);
	}
	return 0;
}

int rdma_establish(struct rdma_cm_id *base)
{
	struct id *id = (struct id *)base;
	LOCKED;

	if (!id->peer)
		return id->forsaken ? 0 : failing(EINVAL);
	id->established = true;
	if (!device.loses_confirmation)
		confirm(id->peer);
	return 0;
}

void repeat_confirmations(void)
{
	LOCKED;

	list_for_each(&ids, struct id, id, entry) {
		if (id->established && id->peer)
			confirm(id->peer);
	}
}

/* The caller cannot keep its peer from disconnecting right after this call. */
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type type)
{
	DEMAND(false, "rdma_notify is not called, since rdma_destroy_id may then take a minute");
	return 0;
}

int rdma_reject(struct rdma_cm_id *id, const void *data, uint8_t size)
{
	struct event *event;
	LOCKED;

	event = part((struct id *)id);
	if (event)
		attach(event, &(struct rdma_conn_param){ .private_data = data, size }, ANSWER_DATA);
	return 0;
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	LOCKED;

	if (((struct id *)id)->established && part((struct id *)id))
		announce((struct id *)id, RDMA_CM_EVENT_DISCONNECTED, 0);
	return 0;
}
