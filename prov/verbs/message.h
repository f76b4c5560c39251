/*
 * FI_EP_MSG, directly on a reliable queue pair. A message is one send with no header, remote CQ
 * data is its immediate word in network order, and a key is an rkey. Private data is one byte of
 * length and then the program's bytes. That is all of FI_PROTO_RDMA_CM_IB_RC, so the peer may be
 * any implementation of it.
 */
#ifndef WEFT_VERBS_MESSAGE_H
#define WEFT_VERBS_MESSAGE_H

#include "object/connreq.h"
#include "object/endpoint.h"
#include "verbs/connection.h"
#include "verbs/queue.h"
#include "verbs/region.h"

#define MESSAGE_INJECT_SIZE 256
#define MESSAGE_CM_DATA_SIZE (VERBS_PRIVATE_SIZE - 1)
#define MESSAGE_TX_SIZE 256 /* unless another size is asked for */
#define MESSAGE_RX_SIZE 512 /* likewise */

struct verbs_operation {
	void *context;
	uint64_t flags; /* 0 for a work request that completes no operation */
	size_t length;
};

enum message_phase {
	MESSAGE_IDLE,
	MESSAGE_REQUESTED, /* made from a request that it has not accepted yet */
	MESSAGE_CONNECTING,
	MESSAGE_ACCEPTING,
	MESSAGE_CONNECTED,
	MESSAGE_ENDED,
};

struct private_data {
	size_t size;
	uint8_t bytes[VERBS_PRIVATE_SIZE];
};

/* Its id and the channel for that id's events become the endpoint's when it is accepted. */
struct verbs_request {
	struct connreq handle;
	struct verbs_events events;
	struct verbs_event event;
};

struct verbs_endpoint {
	struct endpoint endpoint;
	struct verbs_device *device;
	enum message_phase phase;
	struct verbs_queue queue;

	struct verbs_sends sends;
	struct verbs_operation *transmits; /* one for each slot */
	struct verbs_block *bounces;	   /* likewise; made when first needed */
	uint32_t injects;		   /* outstanding sends that nothing will report */
	int cause;			   /* why the next flushed operation really failed */

	struct verbs_operation *receives; /* a ring: they complete in order */
	size_t receive_depth;
	uint64_t receives_posted;
	uint64_t receives_retired;

	const struct verbs_port *port;
	union inet_address address;
	union inet_address peer;
	struct verbs_events events;
	struct rdma_cm_id *id;
	struct verbs_request *request;	  /* borrowed, or NULL */
	struct private_data private_data; /* for the request that connecting will send */
	uint64_t deadline;		  /* of the grace period for connecting */
	struct timer tick;
	bool heard;	  /* the peer's NIC has answered since the last tick */
	bool must_listen; /* iWARP's accepting side may not be the first to send */
};

/* A send's id is odd, and every receive's is 0. */
static inline uint64_t verbs_message_id(uint32_t number)
{
	return (uint64_t)number << 1 | 1;
}

/* The other endpoint types never show the NIC a region of the program's. */
static inline bool verbs_registers_regions(const struct domain *domain)
{
	return domain->info->ep_attr->type == FI_EP_MSG;
}

/* The deepest queue, in either direction, that an endpoint on the device can have. */
size_t verbs_message_queue_limit(const struct ibv_device_attr *limits);
/* The longest vector, for every kind of request. */
size_t verbs_message_iov_limit(const struct ibv_device_attr *limits);

/* message.c */
int verbs_open_message(struct domain *domain, struct fi_info *info, struct fid_ep **endpoint,
		       void *context);
/* A completion has shown that the connection is up, or that it has ended. */
void verbs_message_connected(struct verbs_endpoint *endpoint, const struct verbs_event *answer);
void verbs_message_ended(struct verbs_endpoint *endpoint, int error,
			 const struct verbs_event *event);

/* message_data.c */
int verbs_message_submit(struct endpoint *base, const struct request *request);
void verbs_message_complete(struct verbs_queue *queue, const struct ibv_wc *completion);
/* Makes sure that a completion is coming. */
void verbs_message_probe(struct verbs_endpoint *endpoint);
/* Fails what is outstanding, when the device will not. */
void verbs_message_abandon(struct verbs_endpoint *endpoint, int error);

/* passive.c */
int verbs_open_passive(struct fabric *fabric, struct fi_info *info, struct fid_pep **passive,
		       void *context);
/* NULL for a handle that is not one of our requests. */
struct verbs_request *verbs_request_of(struct fid *handle);
/* Has a passive endpoint that is not listening give up its address. */
int verbs_yield_address(struct fid *handle, union inet_address *address);
/* Keeps as much of the data as fits. */
struct private_data verbs_pack_private(const void *data, size_t size);
/* The size of the program's bytes, which start at event->data + 1. */
size_t verbs_private_size(const struct verbs_event *event);

#endif
