/* The steps of making a connection. None of them waits for the peer. */
#include "verbs/connection.h"

#include <fcntl.h>
#include <infiniband/ib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"

/* For each of address and route. The subnet manager may be swamped when a large job starts. */
#define RESOLVE_MILLISECONDS 2000
/* The kernel lowers it to net.rdma_ucm.max_backlog, 1024 by default, and drops further requests. */
#define BACKLOG 65535
#define RNR_RETRY_FOR_EVER 7
#define PORT_LIMIT 65535
/*
 * A request between IP addresses begins with a header of the kernel's. One between GIDs has none,
 * but the kernel still overwrites and reads its first bytes. So we leave that place zero, apart
 * from the source's port, which the listener would not learn otherwise.
 */
#define IP_HEADER_SIZE 36
#define IP_HEADER_PORT 2

union rdma_address {
	struct sockaddr any;
	union inet_address inet;
	struct sockaddr_ib ib;
};

/* An InfiniBand service id holds the port space and the port. */
static union rdma_address rdma_form(const struct verbs_port *port, enum rdma_port_space space,
				    const union inet_address *address)
{
	union rdma_address result = { .inet = *address };

	if (port && port->by_gid) {
		result.ib = (struct sockaddr_ib){
			.sib_family = AF_IB,
			.sib_pkey = htobe16(port->partition),
			.sib_sid = htobe64((uint64_t)space << 16 | inet_port(address)),
			.sib_sid_mask = UINT64_MAX,
		};
		memcpy(&result.ib.sib_addr, &address->v6.sin6_addr, sizeof(result.ib.sib_addr));
	}
	return result;
}

union inet_address verbs_address(const struct sockaddr *address)
{
	const struct sockaddr_ib *ib = (const struct sockaddr_ib *)address;
	union inet_address result = { 0 };

	if (address->sa_family == AF_IB)
		return verbs_gid_address(&ib->sib_addr, (uint16_t)be64toh(ib->sib_sid));
	inet_import(&result, address, sizeof(result));
	return result;
}

static size_t request_offset(struct rdma_cm_id *id)
{
	return rdma_get_local_addr(id)->sa_family == AF_IB ? IP_HEADER_SIZE : 0;
}

static void learn_port(struct rdma_cm_id *id, const uint8_t *header)
{
	((struct sockaddr_ib *)rdma_get_peer_addr(id))->sib_sid =
		htobe64((uint64_t)header[IP_HEADER_PORT] << 8 | header[IP_HEADER_PORT + 1]);
}

int verbs_events_open(struct verbs_events *events, struct fi_provider *provider)
{
	int error;

	events->channel = rdma_create_event_channel();
	error = events->channel ? descriptor_adopt(events->channel->fd) : verbs_errno();
	if (error >= 0) {
		events->watch.fd = events->channel->fd;
		fcntl(events->watch.fd, F_SETFL, O_NONBLOCK);
		return 0;
	}
	if (events->channel) {
		events->channel->fd = -1;
		verbs_events_close(events);
	}
	return refuse(provider, FI_LOG_EP_CTRL, error, "cannot open an rdma_cm channel: %s%s\n",
		      fi_strerror(-error), error == -EMFILE ? "; raise \"ulimit -n\"" : "");
}

void verbs_events_close(struct verbs_events *events)
{
	if (!events->channel)
		return;
	descriptor_close(events->channel->fd);
	events->channel->fd = -1;
	rdma_destroy_event_channel(events->channel);
	events->channel = NULL;
}

bool verbs_events_next(struct verbs_events *events, struct verbs_event *event)
{
	struct rdma_cm_event *next;
	size_t offset;

	if (rdma_get_cm_event(events->channel, &next))
		return false;
	*event =
		(struct verbs_event){ .type = next->event, .status = next->status, .id = next->id };
	if (next->id->ps == RDMA_PS_UDP) {
		event->path = next->param.ud.ah_attr;
		event->queue_pair = next->param.ud.qp_num;
	} else {
		event->responder_resources = next->param.conn.responder_resources;
		event->initiator_depth = next->param.conn.initiator_depth;
	}
	offset = next->event == RDMA_CM_EVENT_CONNECT_REQUEST ? request_offset(next->id) : 0;
	if (next->param.conn.private_data && next->param.conn.private_data_len > offset) {
		event->data_size =
			min_size(next->param.conn.private_data_len - offset, sizeof(event->data));
		memcpy(event->data, (const char *)next->param.conn.private_data + offset,
		       event->data_size);
		if (offset)
			learn_port(next->id, next->param.conn.private_data);
	}
	rdma_ack_cm_event(next);
	return true;
}

int verbs_event_error(const struct verbs_event *event)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		return -FI_EHOSTUNREACH;
	case RDMA_CM_EVENT_REJECTED:
		return -FI_ECONNREFUSED;
	case RDMA_CM_EVENT_CONNECT_ERROR:
		return -FI_ECONNABORTED;
	case RDMA_CM_EVENT_DISCONNECTED:
		return -FI_ECONNRESET;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return -FI_ENODEV;
	default:
		return 0;
	}
}

bool verbs_query_went_unanswered(const struct verbs_event *event)
{
	return (event->type == RDMA_CM_EVENT_ADDR_ERROR ||
		event->type == RDMA_CM_EVENT_ROUTE_ERROR) &&
	       event->status == -ETIMEDOUT;
}

static int read_port(struct fi_provider *provider, const char *name, int fallback)
{
	int port;

	return fi_param_get_int(provider, name, &port) || port < 1 || port > PORT_LIMIT ? fallback
											: port;
}

static int bind_to(const struct verbs_port *port, struct rdma_cm_id *id,
		   const union inet_address *address)
{
	union rdma_address own = rdma_form(port, id->ps, address);

	return rdma_bind_addr(id, &own.any) ? verbs_errno() : 0;
}

static int bind_in_range(struct fi_provider *provider, const struct verbs_port *port,
			 struct rdma_cm_id *id, union inet_address address)
{
	int low = read_port(provider, "port_low_range", 0);
	int high = read_port(provider, "port_high_range", low ? PORT_LIMIT : 0);
	int error = -FI_EADDRINUSE;

	if (high && !low)
		low = high < IPPORT_RESERVED ? 1 : IPPORT_RESERVED;
	for (int number = low; number <= high; number++) {
		inet_set_port(&address, (uint16_t)number);
		error = bind_to(port, id, &address);
		if (error != -FI_EADDRINUSE && error != -FI_EADDRNOTAVAIL)
			break;
	}
	return error;
}

int verbs_bind(struct verbs_events *events, struct fi_provider *provider,
	       const struct verbs_port *port, enum rdma_port_space space, bool ranged,
	       union inet_address *address, struct rdma_cm_id **result)
{
	struct rdma_cm_id *id = NULL;
	int error = rdma_create_id(events->channel, &id, NULL, space) ? verbs_errno() : 0;

	if (!error && ranged && !inet_port(address))
		error = bind_in_range(provider, port, id, *address);
	else if (!error)
		error = bind_to(port, id, address);
	if (!error) {
		inet_set_port(address, ntohs(rdma_get_src_port(id)));
		*result = id;
		return 0;
	}
	if (id)
		rdma_destroy_id(id);
	return refuse(provider, FI_LOG_EP_CTRL, error,
		      "cannot take the RDMA address %s: %s; \"rdma resource show cm_id\" lists "
		      "those in use\n",
		      inet_text(address).text, fi_strerror(-error));
}

int verbs_listen(struct rdma_cm_id *id, struct fi_provider *provider)
{
	int error = rdma_listen(id, BACKLOG) ? verbs_errno() : 0;

	if (error)
		log_warn(provider, FI_LOG_EP_CTRL, "cannot listen on RDMA port %u: %s\n",
			 ntohs(rdma_get_src_port(id)), fi_strerror(-error));
	return error;
}

int verbs_resolve(const struct verbs_device *device, const struct verbs_port *port,
		  struct rdma_cm_id *id, const union inet_address *source,
		  const union inet_address *destination)
{
	uint8_t traffic_class = (uint8_t)device->tuning.traffic_class;
	union inet_address from = *source, to = *destination;
	union rdma_address ends[2];

	if (from.any.sa_family != to.any.sa_family)
		return -FI_EADDRNOTAVAIL;
	/* The peer's name for its interface means nothing here. */
	if (inet_is_v6(&to) && inet_is_link_local(&to))
		to.v6.sin6_scope_id = from.v6.sin6_scope_id;
	inet_set_port(&from, 0);
	ends[0] = rdma_form(port, id->ps, &from);
	ends[1] = rdma_form(port, id->ps, &to);
	if (device->tuning.traffic_class >= 0 &&
	    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
			    sizeof(traffic_class)))
		return verbs_errno();
	if (rdma_resolve_addr(id, id->verbs ? NULL : &ends[0].any, &ends[1].any,
			      RESOLVE_MILLISECONDS))
		return verbs_errno();
	return 0;
}

int verbs_resolve_route(struct rdma_cm_id *id)
{
	return rdma_resolve_route(id, RESOLVE_MILLISECONDS) ? verbs_errno() : 0;
}

static uint8_t read_depth(uint8_t wanted, int limit)
{
	return limit < wanted ? (uint8_t)limit : wanted;
}

/* `peer` says how many reads the peer will make and will serve, as seen from our side. */
static struct rdma_conn_param terms(const struct verbs_device *device, const struct ibv_qp *qp,
				    const struct verbs_event *peer)
{
	return (struct rdma_conn_param){
		.responder_resources =
			read_depth(peer->responder_resources, device->limits->max_qp_rd_atom),
		.initiator_depth =
			read_depth(peer->initiator_depth, device->limits->max_qp_init_rd_atom),
		.flow_control = 1,
		.retry_count = device->tuning.retry_count,
		.rnr_retry_count = RNR_RETRY_FOR_EVER,
		.srq = qp->srq != NULL,
		.qp_num = qp->qp_num,
	};
}

/* Once the peer has given the connection up, the kernel fails every step with EINVAL. */
static int step_error(void)
{
	return errno == EINVAL ? -FI_ECONNRESET : verbs_errno();
}

/* Where a queue pair is to differ from what rdma_cm says. */
struct deviation {
	bool guarded;  /* the peer gets no access to memory yet */
	uint32_t peer; /* the number of its queue pair, or 0 */
};

static int move_to(const struct verbs_device *device, struct rdma_cm_id *id, struct ibv_qp *qp,
		   enum ibv_qp_state state, const struct rdma_conn_param *agreed,
		   struct deviation deviation)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(id, &attributes, &mask))
		return step_error();
	/* rdma_cm's mask says which of these the step, and the transport, has. */
	attributes.max_dest_rd_atomic = agreed->responder_resources;
	attributes.max_rd_atomic = agreed->initiator_depth;
	attributes.min_rnr_timer = device->tuning.rnr_timer;
	attributes.timeout = device->tuning.ack_timeout;
	attributes.retry_cnt = device->tuning.retry_count;
	if (deviation.guarded)
		attributes.qp_access_flags = 0;
	if (deviation.peer)
		attributes.dest_qp_num = deviation.peer;
	return -ibv_modify_qp(qp, &attributes, mask);
}

/* The first step is repeated, because the access rights are known only now. */
static int make_ready(const struct verbs_device *device, struct rdma_cm_id *id, struct ibv_qp *qp,
		      const struct rdma_conn_param *agreed, struct deviation deviation)
{
	int error = move_to(device, id, qp, IBV_QPS_INIT, agreed, deviation);

	if (!error)
		error = move_to(device, id, qp, IBV_QPS_RTR, agreed, deviation);
	return error ? error : move_to(device, id, qp, IBV_QPS_RTS, agreed, deviation);
}

int verbs_share_path(const struct verbs_device *device, struct ibv_qp *qp,
		     const struct verbs_event *event, uint32_t peer, bool guarded)
{
	struct rdma_conn_param agreed = terms(device, qp, event);

	return make_ready(device, event->id, qp, &agreed, (struct deviation){ guarded, peer });
}

int verbs_allow_access(struct ibv_qp *qp)
{
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS,
					  .qp_access_flags = IBV_ACCESS_REMOTE_READ |
							     IBV_ACCESS_REMOTE_WRITE };

	return -ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
}

int verbs_connect(const struct verbs_device *device, struct rdma_cm_id *id, struct ibv_qp *qp,
		  const void *data, size_t size)
{
	/* One less than the value that tells librdmacm to choose. */
	const struct verbs_event any_peer = { .responder_resources = RDMA_MAX_RESP_RES - 1,
					      .initiator_depth = RDMA_MAX_INIT_DEPTH - 1 };
	struct rdma_conn_param proposal = terms(device, qp, &any_peer);
	int error = move_to(device, id, qp, IBV_QPS_INIT, &proposal, (struct deviation){ 0 });
	uint8_t request[IP_HEADER_SIZE + VERBS_PRIVATE_SIZE] = { 0 };

	if (request_offset(id))
		memcpy(request + IP_HEADER_PORT, &(__be16){ rdma_get_src_port(id) },
		       sizeof(__be16));
	memcpy(request + request_offset(id), data, size);
	proposal.private_data = request;
	proposal.private_data_len = (uint8_t)(request_offset(id) + size);
	if (!error && rdma_connect(id, &proposal))
		error = verbs_errno();
	return error;
}

int verbs_establish(const struct verbs_device *device, struct ibv_qp *qp,
		    const struct verbs_event *response, bool guarded)
{
	struct rdma_conn_param agreed = terms(device, qp, response);
	int error = make_ready(device, response->id, qp, &agreed, (struct deviation){ guarded, 0 });

	if (!error && rdma_establish(response->id))
		error = step_error();
	return error;
}

int verbs_accept(const struct verbs_device *device, struct ibv_qp *qp,
		 const struct verbs_event *request, const void *data, size_t size, bool guarded)
{
	struct rdma_conn_param agreed = terms(device, qp, request);
	int error = make_ready(device, request->id, qp, &agreed, (struct deviation){ guarded, 0 });

	agreed.private_data = data;
	agreed.private_data_len = (uint8_t)size;
	if (!error && rdma_accept(request->id, &agreed))
		error = step_error();
	return error;
}
