/* The kinds of context: endpoints, the contexts of scalable endpoints, shared receive contexts. */
#ifndef WEFT_PROTOCOL_ENDPOINT_CONTEXT_H
#define WEFT_PROTOCOL_ENDPOINT_CONTEXT_H

#include "protocol/inspect/inventory.h"
#include "protocol/message/receive.h"

/* An endpoint with an address of its own: ordinary or scalable. */
struct protocol_endpoint {
	struct context context;
	struct transport transport;
	struct queue *queues; /* one for each receive context */
	struct shared_receiver *shared;
	struct list shared_entry;
	struct inventory_entry inventory_entry;
	struct collectives *collectives; /* with FI_COLLECTIVE */
	bool *taken; /* a scalable endpoint's contexts: those that receive, then those that send */
	struct connection_request *request; /* what a connected endpoint may accept */
	bool used;			    /* a connected endpoint has connected or accepted */
};

struct shared_receiver {
	struct context context;
	struct queue queue;
	struct directory shared_peers;
	struct list endpoints; /* those that are enabled */
};

static inline struct context *context_of(struct fid_ep *fid)
{
	return context_at(handle_of(fid)->endpoint);
}

static inline struct protocol_endpoint *protocol_endpoint_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct protocol_endpoint, context.endpoint);
}

/* As endpoint_new(), for a context that takes calls in these directions: FI_SEND, FI_RECV. */
void *context_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		  const struct fi_info *info, size_t fid_class, uint64_t directions,
		  void *user_context);

/* The endpoint that reports receives that end without a message, as by a cancel. May be NULL. */
struct endpoint *context_reporter(struct context *context);

/* Starts a checked request. The caller is inside the worker, and in no upcall. */
int request_start(struct context *context, const struct request *request);

/* The last step of enabling a context: lets src/api use its shortcuts for small messages. */
void context_allow_shortcuts(struct context *context);

int context_submit(struct endpoint *endpoint, const struct request *request);
void context_cancel(struct endpoint *endpoint, void *user_context);

/* The part of a struct endpoint_class that all contexts have in common. */
#define CONTEXT_CLASS                                                                              \
	.submit = context_submit, .cancel = context_cancel,                                        \
	.flags = FI_TRIGGER | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_REMOTE_CQ_DATA |       \
		 FI_FENCE | FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD

/* The class of endpoints, for the kinds of endpoint that build on it. */
int protocol_endpoint_enable(struct endpoint *endpoint);
void protocol_endpoint_disable(struct endpoint *endpoint);
void protocol_endpoint_destroy(struct endpoint *endpoint);
int protocol_endpoint_bind(struct endpoint *endpoint, struct fid *fid, uint64_t flags);
int protocol_endpoint_set_name(fid_t fid, void *name, size_t size);
int protocol_endpoint_get_name(fid_t fid, void *name, size_t *size);

extern struct fi_ops_cm connectionless_cm_ops;
extern const struct transport_upcalls protocol_upcalls;

int protocol_endpoint_open(struct domain *domain, const struct fi_info *info,
			   const struct endpoint_class *class, const struct transport_role *role,
			   size_t fid_class, struct fid_ep **result, void *context);

int connectionless_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			void *context);
int scalable_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		  void *context);
int shared_receiver_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **result,
			 void *context);

/* A new reference to the peer that a directed receive on a shared receive context names. */
int context_shared_source(struct context *context, fi_addr_t address, struct peer **peer);

#endif
