/* Checks every data call, for every type of endpoint, and submits it to the endpoint's class. */
#include <inttypes.h>

#include "api/calls.h"
#include "object/observe_call.h"
#include "protocol/endpoint/trigger.h"

/*
 * Programs pass the flags that name the kind of call, which does no harm. The top four bits are
 * left to providers, and a utility provider above us may leak its own.
 */
#define IGNORED_FLAGS ((COMPLETION_FLAGS & ~FI_MULTICAST) | UINT64_C(0xf) << 60)

#define invalid(endpoint, error, ...)                                                              \
	refuse((endpoint)->provider, FI_LOG_EP_DATA, error, __VA_ARGS__)

static uint64_t flags_of_class(const struct endpoint *endpoint)
{
	return REQUEST_BASIC_FLAGS | endpoint->class->flags;
}

int request_add_flags(const struct endpoint *endpoint, struct request *request, uint64_t flags)
{
	uint64_t known =
		(request->flags & FI_RECV ? RX_FLAGS : TX_FLAGS) & flags_of_class(endpoint);

	request->flags |= flags & known;
	flags &= ~(known | IGNORED_FLAGS);
	if (!flags)
		return 0;
	return invalid(endpoint, -FI_EBADFLAGS,
		       "flags %#" PRIx64 " do not apply to this call on this type of endpoint\n",
		       flags);
}

int request_check_endpoint(const struct endpoint *endpoint, uint64_t flags)
{
	uint64_t missing = flags & (CALL_KINDS | CALL_DIRECTIONS) & ~endpoint->calls;

	if ((missing & CALL_KINDS) || (flags & FI_REMOTE_CQ_DATA & ~endpoint->class->flags))
		return invalid(endpoint, -FI_ENOSYS,
			       "this endpoint has no such call; see its type and caps\n");
	if (missing)
		return invalid(endpoint, -FI_EOPNOTSUPP, "the endpoint or context lacks %s\n",
			       missing == FI_SEND   ? "FI_SEND"
			       : missing == FI_RECV ? "FI_RECV"
			       : missing == FI_READ ? "FI_READ"
						    : "FI_WRITE");
	return endpoint->enabled ? 0 : invalid(endpoint, -FI_EOPBADSTATE, "call fi_enable first\n");
}

static enum transfer_kind kind_of(uint64_t flags)
{
	if (flags & (FI_RMA | FI_ATOMIC))
		return flags & FI_RMA ? TRANSFER_RMA : TRANSFER_ATOMIC;
	return flags & FI_TAGGED ? TRANSFER_TAGGED : TRANSFER_MSG;
}

static int check_receive(const struct endpoint *endpoint, struct request *request)
{
	uint64_t flags = request->flags;

	request->least_free = endpoint->min_multi_recv;
	if ((flags & FI_MULTI_RECV) && request->count != 1)
		return invalid(endpoint, -FI_EINVAL, "FI_MULTI_RECV takes exactly one buffer\n");
	if ((flags & FI_DISCARD) && !(flags & (FI_PEEK | FI_CLAIM)))
		return invalid(endpoint, -FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM\n");
	if ((flags & FI_CLAIM) && !request->context)
		return invalid(endpoint, -FI_EINVAL, "FI_CLAIM needs a context\n");
	return 0;
}

static size_t ranges_length(const struct remote *remote)
{
	size_t length = 0;

	for (size_t i = 0; i < remote->range_count; i++) {
		if (__builtin_add_overflow(length, remote->ranges[i].len, &length))
			return SIZE_MAX;
	}
	return length;
}

static bool has_null(const struct buffer *iov, size_t count)
{
	while (count && (iov[count - 1].address || !iov[count - 1].length))
		count--;
	return count;
}

static int check_atomic(const struct endpoint *endpoint, struct request *request)
{
	const struct remote *remote = request->remote;

	if (remote->op == FI_ATOMIC_READ)
		request->length = ranges_length(remote);
	if (request->length > ATOMIC_LIMIT)
		return invalid(endpoint, -FI_EMSGSIZE, "an atomic takes at most %zu bytes\n",
			       ATOMIC_LIMIT);
	if ((remote->form != ARITHMETIC_BASE &&
	     buffer_length(remote->result, remote->result_count) < request->length) ||
	    (remote->form == ARITHMETIC_COMPARE &&
	     buffer_length(remote->compare, remote->compare_count) < request->length) ||
	    has_null(remote->result, remote->result_count) ||
	    has_null(remote->compare, remote->compare_count))
		return invalid(
			endpoint, -FI_EINVAL,
			"the result or compare buffers are NULL, or shorter than the operand\n");
	return 0;
}

static int check_transmit(const struct endpoint *endpoint, struct request *request)
{
	enum transfer_kind kind = kind_of(request->flags);
	int error = kind == TRANSFER_ATOMIC ? check_atomic(endpoint, request) : 0;
	size_t inject_size = endpoint->inject_size[kind];

	if (error)
		return error;
	if (kind == TRANSFER_RMA && (request->flags & FI_READ)) {
		request->flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
		request->length = min_size(request->length, ranges_length(request->remote));
	}
	if (request->remote && ranges_length(request->remote) < request->length)
		return invalid(endpoint, -FI_EINVAL,
			       "the remote ranges are shorter than the %zu local bytes\n",
			       request->length);
	if (request->length > endpoint->max_size[kind])
		return invalid(endpoint, -FI_EMSGSIZE,
			       "%zu bytes are over the endpoint's limit, %zu\n", request->length,
			       endpoint->max_size[kind]);
	if ((request->flags & FI_INJECT) && request->length > inject_size)
		return invalid(endpoint, -FI_EMSGSIZE, "%zu bytes are over the inject size, %zu\n",
			       request->length, inject_size);
	return 0;
}

int request_check(const struct endpoint *endpoint, struct request *request)
{
	/* Default flags that the class lacks are dropped. The call's own were refused before. */
	uint64_t flags = request->flags &
			 (flags_of_class(endpoint) | CALL_KINDS | CALL_DIRECTIONS | REQUEST_SILENT);
	int error = request_check_endpoint(endpoint, request->flags);

	if (error)
		return error;
	request->flags = flags;
	request->descriptors = descriptors_for(endpoint, request->descriptors);
	if ((flags & FI_RECV) && (flags & (FI_PEEK | FI_DISCARD)))
		request->count = 0;
	if (request->count > IOV_LIMIT || (request->count && !request->iov))
		return invalid(endpoint, -FI_EINVAL,
			       "a list of buffers has at most %d, and is not NULL\n", IOV_LIMIT);
	request->length = iov_length(request->iov, request->count);
	if (iov_has_null(request->iov, request->count)) {
		if ((flags & (FI_RECV | FI_MULTI_RECV)) != FI_RECV)
			return invalid(endpoint, -FI_EINVAL, "a buffer with a length is NULL\n");
		/* Programs post NULL for empty messages. A longer one ends in FI_ETRUNC. */
		log_warn(endpoint->provider, FI_LOG_EP_DATA,
			 "a receive buffer with a length is NULL, and so has no room\n");
		request->count = request->length = 0;
	}
	if (flags & FI_RECV)
		return check_receive(endpoint, request);
	if (request->length > PTRDIFF_MAX)
		return invalid(endpoint, -FI_EMSGSIZE, "no buffer is that long\n");
	return check_transmit(endpoint, request);
}

static out_of_line int submit_with_more(struct endpoint *endpoint, struct request *request)
{
	int error;

	worker_enter(endpoint->worker);
	worker_expect_more(endpoint->worker);
	error = endpoint_submit(endpoint, request);
	/* A call that fails ends the batch. */
	endpoint->worker->more = !error;
	worker_leave(endpoint->worker);
	return error;
}

ssize_t request_submit(struct endpoint *endpoint, struct request *request)
{
	int error = 0;

	/* A shared receive context needs no fi_enable. */
	if (unlikely(!endpoint->enabled) && endpoint->handle.fid.fid.fclass == FI_CLASS_SRX_CTX)
		error = endpoint_enable(endpoint);
	if (!error)
		error = request_check(endpoint, request);
	if (error)
		return error;
	if (unlikely(request->flags & (FI_TRIGGER | FI_MORE)))
		return request->flags & FI_TRIGGER
			       ? trigger_hold_request(context_at(endpoint), request)
			       : submit_with_more(endpoint, request);
	worker_enter(endpoint->worker);
	error = endpoint_submit(endpoint, request);
	worker_leave(endpoint->worker);
	return error;
}
