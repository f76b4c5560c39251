/*
 * Connections through rdma_cm, for the link and for FI_EP_MSG. The queue pairs are ours and not
 * librdmacm's: rdma_cm says what path, MTU, GID and partition they get, and we add the timers.
 * Functions that return an error here have not logged it, unless they say so.
 */
#ifndef WEFT_VERBS_CONNECTION_H
#define WEFT_VERBS_CONNECTION_H

#include "verbs/device.h"

/* InfiniBand's room for private data in a request, the smallest of the three messages. */
#define VERBS_PRIVATE_SIZE 56

/* An event that has been acknowledged already, so that its id can be destroyed at once. */
struct verbs_event {
	enum rdma_cm_event_type type;
	int status;
	struct rdma_cm_id *id;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	/* It arrives padded, so its own contents must say how long it is. */
	size_t data_size;
	uint8_t data[VERBS_PRIVATE_SIZE];
	/* The answer to a question for a datagram endpoint. */
	struct ibv_ah_attr path;
	uint32_t queue_pair;
};

/* An event channel that a worker can watch. Zero it, then set watch.ready. */
struct verbs_events {
	struct watch watch;
	struct rdma_event_channel *channel;
};

/* Logs a failure. A forked child does not keep the channel, which would hide our death. */
int verbs_events_open(struct verbs_events *events, struct fi_provider *provider);
/* Its ids are gone, and no worker watches it. Harmless if it was never opened. */
void verbs_events_close(struct verbs_events *events);
bool verbs_events_next(struct verbs_events *events, struct verbs_event *event);

/* The negative error for an event that ends a connection or an attempt, and 0 for any other. */
int verbs_event_error(const struct verbs_event *event);

/* Whether an address or route query timed out, as many do when a large job starts. */
bool verbs_query_went_unanswered(const struct verbs_event *event);

/*
 * An id at an address of `port`, which is NULL for a wildcard. The port number 0 stands for any
 * that is free, in the provider's range if `ranged`, and is replaced. Logs a failure.
 */
int verbs_bind(struct verbs_events *events, struct fi_provider *provider,
	       const struct verbs_port *port, enum rdma_port_space space, bool ranged,
	       union inet_address *address, struct rdma_cm_id **id);

/* Logs a failure. */
int verbs_listen(struct rdma_cm_id *id, struct fi_provider *provider);

/* Starts toward a peer. The id has the source's host already, or gets it here. */
int verbs_resolve(const struct verbs_device *device, const struct verbs_port *port,
		  struct rdma_cm_id *id, const union inet_address *source,
		  const union inet_address *destination);

/* After RDMA_CM_EVENT_ADDR_RESOLVED. */
int verbs_resolve_route(struct rdma_cm_id *id);

/* After RDMA_CM_EVENT_ROUTE_RESOLVED. */
int verbs_connect(const struct verbs_device *device, struct rdma_cm_id *id, struct ibv_qp *qp,
		  const void *data, size_t size);

/* After RDMA_CM_EVENT_CONNECT_RESPONSE, which iWARP skips. The queue pair can then send. */
int verbs_establish(const struct verbs_device *device, struct ibv_qp *qp,
		    const struct verbs_event *response, bool guarded);

/*
 * Answers RDMA_CM_EVENT_CONNECT_REQUEST. Receives must have been posted.
 *
 * Data may come before RDMA_CM_EVENT_ESTABLISHED, but do not call rdma_notify() for it. If either
 * side then disconnects before a kernel thread has run, Linux forgets to stop repeating the answer,
 * and rdma_destroy_id() blocks for a minute. A lost confirmation is repeated anyway. Until it has
 * come, rdma_disconnect() does nothing, and destroying the id sends the peer a rejection.
 */
int verbs_accept(const struct verbs_device *device, struct ibv_qp *qp,
		 const struct verbs_event *request, const void *data, size_t size, bool guarded);

/* Connects one more queue pair to that of the number `peer`, on the path of the event's id. */
int verbs_share_path(const struct verbs_device *device, struct ibv_qp *qp,
		     const struct verbs_event *event, uint32_t peer, bool guarded);

/* A queue pair that was connected `guarded` refuses RDMA reads and writes until this. */
int verbs_allow_access(struct ibv_qp *qp);

/* The canonical form of an address from rdma_cm. */
union inet_address verbs_address(const struct sockaddr *address);

#endif
