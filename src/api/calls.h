/*
 * The only tables of data calls, which endpoints of every type share. A call is read into a
 * request, checked, and submitted to the endpoint's class.
 */
#ifndef WEFT_API_CALLS_H
#define WEFT_API_CALLS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "object/endpoint.h"
#include "object/request.h"

/* The flags that a program may pass, where the endpoint's class has them. */
#define COMMON_FLAGS                                                                               \
	(REQUEST_BASIC_FLAGS | FI_TRIGGER | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE |             \
	 FI_REMOTE_CQ_DATA)
#define TX_FLAGS (COMMON_FLAGS | FI_FENCE | FI_MULTICAST)
#define RX_FLAGS (COMMON_FLAGS | FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD)

extern struct fi_ops_msg msg_calls;
extern struct fi_ops_tagged tagged_calls;
extern struct fi_ops_rma rma_calls;
extern struct fi_ops_atomic atomic_calls;
extern struct fi_ops_collective collective_calls;

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		 struct fi_atomic_attr *attr, uint64_t flags);

/* The flags of the calls that take none. */
static inline uint64_t default_tx_flags(const struct handle *handle)
{
	return handle->tx_flags & TX_FLAGS & ~(FI_REMOTE_CQ_DATA | FI_MORE);
}

/* Adds the flags that the program passed to those that say what the request is. */
int request_add_flags(const struct endpoint *endpoint, struct request *request, uint64_t flags);

/* Checks that the endpoint is enabled, and takes the kind of call that `flags` names. */
int request_check_endpoint(const struct endpoint *endpoint, uint64_t flags);

/* Checks a request against the endpoint's state and limits, and logs what is wrong. */
int request_check(const struct endpoint *endpoint, struct request *request);

/* Checks and starts a request, or holds it for its trigger. Called outside the worker. */
ssize_t request_submit(struct endpoint *endpoint, struct request *request);

/* These read the message forms of the calls. `kind` is the flags of the completion. */
int read_msg(const struct endpoint *endpoint, struct request *request, uint64_t kind,
	     const struct fi_msg *msg, uint64_t flags);
int read_tagged_msg(const struct endpoint *endpoint, struct request *request, uint64_t kind,
		    const struct fi_msg_tagged *msg, uint64_t flags);
int read_rma_msg(const struct endpoint *endpoint, struct whole_request *whole, uint64_t kind,
		 const struct fi_msg_rma *msg, uint64_t flags);
int read_atomic_msg(const struct endpoint *endpoint, struct whole_request *whole,
		    const struct fi_msg_atomic *msg, const struct fi_msg_fetch *fetch,
		    const struct fi_msg_compare *compare, uint64_t flags);

static inline void **descriptors_for(const struct endpoint *endpoint, void **desc)
{
	return endpoint->domain->uses_descriptors ? desc : NULL;
}

static inline int refuse_null_msg(const struct endpoint *endpoint)
{
	return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL, "msg is NULL\n");
}

#endif
