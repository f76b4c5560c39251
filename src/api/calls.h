/* The data calls of reliable endpoints. */
#ifndef WEFT_API_CALLS_H
#define WEFT_API_CALLS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "protocol/transfer/request.h"

extern struct fi_ops_msg msg_calls;
extern struct fi_ops_tagged tagged_calls;
extern struct fi_ops_rma rma_calls;
extern struct fi_ops_atomic atomic_calls;

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		 struct fi_atomic_attr *attr, uint64_t flags);

/* A request with room for the lists that it points to. It must not be moved. */
struct whole_request {
	struct request request;
	struct iovec iov[IOV_LIMIT];
	struct remote remote;
};

/* These read the message forms of the calls. `kind` is the flags of the completion. */
int read_msg(struct context *context, struct request *request, uint64_t kind,
	     const struct fi_msg *msg, uint64_t flags);
int read_tagged_msg(struct context *context, struct request *request, uint64_t kind,
		    const struct fi_msg_tagged *msg, uint64_t flags);
int read_rma_msg(struct context *context, struct whole_request *whole, uint64_t kind,
		 const struct fi_msg_rma *msg, uint64_t flags);
int read_atomic_msg(struct context *context, struct whole_request *whole,
		    const struct fi_msg_atomic *msg, const struct fi_msg_fetch *fetch,
		    const struct fi_msg_compare *compare, uint64_t flags);

static inline int refuse_null_msg(const struct context *context)
{
	return refuse(context->endpoint.provider, FI_LOG_EP_DATA, -FI_EINVAL, "msg is NULL\n");
}

#endif
