/* Data calls, and the operations of endpoints that have no protocol, as the hooks see them. */
#include "object/observe_call.h"

#include "base/launch.h"
#include "hook/transfer.h"

static bool has_protocol(const struct endpoint *endpoint)
{
	/* Only the engine's own classes can hold an operation for its trigger. */
	return endpoint->class->flags & FI_TRIGGER;
}

static void describe(struct hook_transfer *transfer, const struct endpoint *endpoint,
		     uint64_t flags, size_t length)
{
	*transfer = (struct hook_transfer){
		.flags = flags,
		.length = length,
		.peer = { .rank = NO_RANK, .path = endpoint->provider->name, .address = "any" }
	};
}

/* Spans with the same context differ by their names. The context may be NULL, and an id not. */
static const void *span_id(const struct endpoint *endpoint, const void *context)
{
	return context ? context : endpoint;
}

static void record_post(const struct endpoint *endpoint, const struct request *request,
			struct moment posted)
{
	const char *name = hook_operation_name(request->flags);
	const void *id = span_id(endpoint, request->context);
	struct hook_transfer transfer;

	describe(&transfer, endpoint, request->flags, request->length);
	hook_span(EVENT_BEGIN, name, posted, id, &transfer, 0);
	if (request->flags & FI_RECV)
		return;
	hook_sent(&transfer, posted, 0);
	/* A datagram has left by now, and makes no report. */
	if (endpoint->info->ep_attr->type == FI_EP_DGRAM)
		hook_span(EVENT_END, name, hook_now(), id, NULL, 0);
}

int observe_submit(struct endpoint *endpoint, const struct request *request)
{
	struct moment posted = has_protocol(endpoint) ? (struct moment){ 0 } : hook_now();
	int error = endpoint->class->submit(endpoint, request);

	if (!error && !has_protocol(endpoint))
		record_post(endpoint, request, posted);
	hook_call(request->flags, request->flags & FI_RECV ? 0 : request->length, error);
	return error;
}

void observe_report(const struct endpoint *endpoint, uint64_t flags,
		    const struct fi_cq_err_entry *result)
{
	struct hook_transfer transfer;

	if (has_protocol(endpoint))
		return;
	describe(&transfer, endpoint, result->flags, result->len);
	if ((flags & FI_RECV) && (!result->err || result->len))
		hook_arrived(&transfer, 0);
	hook_span(EVENT_END, hook_operation_name(flags), hook_now(),
		  span_id(endpoint, result->op_context), &transfer, result->err);
}
