/* Sending a small access before it has an operation. */
#include "protocol/transfer/early.h"

#include "protocol/session/transmit.h"
#include "protocol/transfer/compose.h"

/* The channel, if a frame may leave on it now and is sure to get an operation and an id. */
static struct channel *clear_channel(const struct context *context, const struct request *request)
{
	const struct transport *transport = context->transport;
	const struct peer *peer = transport_known_peer(transport, request->address);
	struct channel *channel = peer ? peer->fast_channel : NULL;

	if (unlikely(!channel || hooks_enabled || context->endpoint.domain->hmem.active ||
		     transport->exiting || !request_has_room(transport)))
		return NULL;
	if (unlikely(state_of(channel)->peer != peer || !state_of(channel)->hello_received ||
		     state_of(channel)->blocked || peer->gates >= GATE_BIT(GATE_LONG_READ) ||
		     peer->reply_weight >= OFFER_REPLY_WINDOW))
		return NULL;
	return (request->flags & FI_READ) && !op_next_id(&transport->ops) ? NULL : channel;
}

/* Returns the size of the operand and the values to compare. */
static size_t compose_atomic(const struct request *request, struct early_frame *frame, char *values)
{
	const struct remote *remote = request->remote;
	size_t size = iov_gather(values, request->iov, request->count);

	frame->control = OP_ATOMIC;
	frame->tag |= compose_atomic_bits(remote);
	if (remote->form == ARITHMETIC_COMPARE)
		size += buffer_gather(values + size, remote->compare, remote->compare_count, 0,
				      size);
	return size;
}

bool early_send(struct context *context, const struct request *request, struct early_frame *frame)
{
	const struct fi_rma_iov *range = request->remote->ranges;
	uint64_t flags = endpoint_tx_flags(&context->endpoint, request->flags);
	bool is_read = (flags & (FI_RMA | FI_READ)) == (FI_RMA | FI_READ);
	/* No more than fits in an operation, so that making one allocates nothing. */
	struct {
		struct wire_range range;
		char data[OP_HEAD_SIZE - sizeof(struct wire_range)];
	} payload;
	struct channel *channel;
	size_t size = 0;

	if (request->remote->range_count != 1 || (flags & (FI_FENCE | FI_REMOTE_CQ_DATA)) ||
	    request->length > (is_read ? READ_COPY_LIMIT : sizeof(payload.data) / 2) ||
	    !(channel = clear_channel(context, request)))
		return false;
	*frame = (struct early_frame){ channel, PLAN_FRAMES, is_read ? OP_READ : OP_WRITE, 1, 0 };
	if (flags & FI_ATOMIC) {
		size = compose_atomic(request, frame, payload.data);
	} else if (channel->ops->direct) {
		if (channel->ops->direct->route(channel, flags & DIRECT_FLAGS, request->length) !=
		    ROUTE_OFFER)
			return false;
		frame->plan = PLAN_OFFER;
	}
	if (frame->control == OP_WRITE)
		size = iov_gather(payload.data, request->iov, request->count);
	if (flags & FI_READ)
		frame->tag |= op_next_id(&context->transport->ops) << ACCESS_ID_SHIFT;
	payload.range = (struct wire_range){ htole64(range->addr), htole64(request->length),
					     htole64(range->key) };
	return transmit_early(channel, frame->control, flags, frame->tag,
			      host_buffer(&payload, sizeof(payload.range) + size),
			      frame->plan == PLAN_OFFER ? &frame->ticket : NULL);
}
