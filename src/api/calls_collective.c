/* fi_barrier, fi_allreduce and their relatives. */
#include <inttypes.h>

#include "api/calls.h"
#include "extension/collective.h"
#include "hook/hook.h"
#include "object/unsupported.h"

#define COLLECTIVE_FLAGS                                                                           \
	(FI_COLLECTIVE | CALL_DIRECTIONS | FI_COMPLETION | FI_MORE | FI_INJECT_COMPLETE |          \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

static ssize_t submit(struct fid_ep *ep, struct collective_call call, fi_addr_t group,
		      fi_addr_t root, uint64_t flags, void *context)
{
	struct endpoint *endpoint = handle_of(ep)->endpoint;
	int error = request_check_endpoint(endpoint, FI_COLLECTIVE);

	if (error)
		return error;
	if (flags & ~COLLECTIVE_FLAGS)
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EBADFLAGS,
			      "flags %#" PRIx64 " do not apply to a collective\n",
			      (uint64_t)(flags & ~COLLECTIVE_FLAGS));
	error = (int)collective_submit(endpoint, call, group, root, flags, context);
	HOOKED(hook_call(FI_COLLECTIVE, 0, error));
	return error;
}

static struct collective_call call_of(enum fi_collective_op kind, const void *input, size_t count,
				      void *desc, void *output, void *output_desc,
				      enum fi_datatype datatype, enum fi_op op)
{
	return (struct collective_call){ kind,	datatype, op,	count,
					 input, output,	  desc, .output_desc = output_desc };
}

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return submit(ep, call_of(FI_BARRIER, NULL, 0, NULL, NULL, NULL, FI_VOID, FI_NOOP), group,
		      0, flags, context);
}

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return barrier2(ep, group, handle_of(ep)->tx_flags & FI_COMPLETION, context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buffer, size_t count, void *desc, fi_addr_t group,
			 fi_addr_t root, enum fi_datatype datatype, uint64_t flags, void *context)
{
	return submit(ep,
		      call_of(FI_BROADCAST, buffer, count, desc, buffer, desc, datatype, FI_NOOP),
		      group, root, flags, context);
}

static ssize_t alltoall(struct fid_ep *ep, const void *input, size_t count, void *desc,
			void *output, void *output_desc, fi_addr_t group, enum fi_datatype datatype,
			uint64_t flags, void *context)
{
	return submit(
		ep,
		call_of(FI_ALLTOALL, input, count, desc, output, output_desc, datatype, FI_NOOP),
		group, 0, flags, context);
}

static ssize_t allreduce(struct fid_ep *ep, const void *input, size_t count, void *desc,
			 void *output, void *output_desc, fi_addr_t group,
			 enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
{
	return submit(ep,
		      call_of(FI_ALLREDUCE, input, count, desc, output, output_desc, datatype, op),
		      group, 0, flags, context);
}

static ssize_t allgather(struct fid_ep *ep, const void *input, size_t count, void *desc,
			 void *output, void *output_desc, fi_addr_t group,
			 enum fi_datatype datatype, uint64_t flags, void *context)
{
	return submit(
		ep,
		call_of(FI_ALLGATHER, input, count, desc, output, output_desc, datatype, FI_NOOP),
		group, 0, flags, context);
}

static ssize_t reduce_scatter(struct fid_ep *ep, const void *input, size_t count, void *desc,
			      void *output, void *output_desc, fi_addr_t group,
			      enum fi_datatype datatype, enum fi_op op, uint64_t flags,
			      void *context)
{
	return submit(
		ep,
		call_of(FI_REDUCE_SCATTER, input, count, desc, output, output_desc, datatype, op),
		group, 0, flags, context);
}

static ssize_t reduce(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		      void *output_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      enum fi_op op, uint64_t flags, void *context)
{
	return submit(ep, call_of(FI_REDUCE, input, count, desc, output, output_desc, datatype, op),
		      group, root, flags, context);
}

static ssize_t scatter(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		       void *output_desc, fi_addr_t group, fi_addr_t root,
		       enum fi_datatype datatype, uint64_t flags, void *context)
{
	return submit(
		ep, call_of(FI_SCATTER, input, count, desc, output, output_desc, datatype, FI_NOOP),
		group, root, flags, context);
}

static ssize_t gather(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		      void *output_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      uint64_t flags, void *context)
{
	return submit(
		ep, call_of(FI_GATHER, input, count, desc, output, output_desc, datatype, FI_NOOP),
		group, root, flags, context);
}

struct fi_ops_collective collective_calls = {
	.size = sizeof(collective_calls),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.barrier2 = barrier2,
	UNSUPPORTED(fi_ops_collective, msg), /* no call of the API leads here */
};
