/*
 * Choosing a protocol. A message goes in one frame, in several, or by rendezvous. Writes and
 * atomics always wait for the target's acknowledgement, since the target may refuse the access.
 */
#include "protocol/transfer/compose.h"

#include <stdlib.h>

#include "protocol/session/direct.h"
#include "protocol/session/stripe.h"
#include "protocol/transfer/rendezvous.h"
#include "protocol/transfer/zcopy.h"

static int expect_reply(struct op *op, unsigned int replies)
{
	op->expects = (uint8_t)replies;
	return op_assign_id(op);
}

bool compose_uses_rendezvous(const struct op *op, const struct channel *channel)
{
	bool eager = op->length <= channel->eager_size || (op->flags & FI_INJECT);

	return (op->flags & FI_SEND) &&
	       (!eager || state_of(channel)->throttled || (op->flags & FI_MATCH_COMPLETE));
}

static int compose_message(struct op *op)
{
	struct channel *channel = op->channel;
	struct remote_buffer key;

	op->wants_ack = compose_wants_ack(op->flags, channel) &&
			(channel->safety != SAFE_WHEN_DONE ||
			 (op->flags & (FI_DELIVERY_COMPLETE | FI_TRANSMIT_COMPLETE)));
	if (compose_uses_rendezvous(op, channel)) {
		op->control |= OP_RTS;
		if (expect_reply(op, EXPECT_CTS | EXPECT_DONE))
			return -FI_ENOMEM;
		rendezvous_append_rts(op, rendezvous_register(op, false, &key) ? &key : NULL);
	} else if (zcopy_is_preferred(op) && rendezvous_register(op, false, &key)) {
		op->control |= OP_EAGER_RTS;
		if (expect_reply(op, EXPECT_CTS | EXPECT_DONE))
			return -FI_ENOMEM;
		rendezvous_append_rts(op, &key);
	} else if (op->length <=
		   (op->flags & FI_HMEM ? PIPELINE_WHOLE_LIMIT : channel->frame_size)) {
		op->control |= OP_MESSAGE;
		op->whole = true;
	} else {
		op->control |= OP_LONG_MESSAGE;
		op->own_head[0] = htole64(op->length);
		op->head = op->own_head;
		op->head_size = sizeof(op->own_head[0]);
		op->body_opcode = OP_MORE;
	}
	return 0;
}

static int compose_long_write(struct op *op, const struct remote_buffer *key)
{
	op->gate = GATE_LONG_WRITE;
	op->tag |= (op->transport->order & FI_ORDER_WAW ? ACCESS_IN_TURN : 0) |
		   (op->registered ? 0 : ACCESS_NO_KEY);
	if (expect_reply(op, EXPECT_CTS | EXPECT_DONE))
		return -FI_ENOMEM;
	rendezvous_append_rts(op, key);
	return 0;
}

static int compose_write(struct op *op)
{
	struct remote_buffer key = { 0 };
	/* The gate lets a write follow long ones only if it takes its turn among them. */
	bool in_turn = op->peer->at_gate[GATE_LONG_WRITE] && (op->transport->order & FI_ORDER_WAW);

	op->control |= OP_WRITE;
	op->tag &= ACCESS_RANGES_MASK;
	op->gate = GATE_WRITE;
	op->wants_ack = true;
	op->whole = op->head_size + op->length <= CHANNEL_SEND_MIN;
	if (op->whole)
		return 0;
	if (rendezvous_register(op, false, &key))
		return compose_long_write(op, &key);
	op->whole = op->offered && op->length <= OFFER_DATA_LIMIT && !in_turn;
	if (op->whole)
		return 0;
	if (op->offered)
		recall_forget(op);
	if (in_turn || stripe_suits(op->channel, op->length))
		return compose_long_write(op, &key);
	op->body_opcode = OP_MORE;
	return 0;
}

static int compose_read(struct op *op)
{
	struct remote_buffer key;

	op->control |= OP_READ;
	op->gate = GATE_READ;
	if (expect_reply(op, EXPECT_DATA | EXPECT_DONE))
		return -FI_ENOMEM;
	op->tag |= op->id << ACCESS_ID_SHIFT;
	if (op->length <= READ_COPY_LIMIT)
		return 0;
	op->gate = GATE_LONG_READ;
	if (!op->offered && rendezvous_register(op, true, &key))
		rendezvous_append_rts(op, &key);
	return 0;
}

static int compose_atomic(struct op *op)
{
	op->control |= OP_ATOMIC;
	op->gate = GATE_ATOMIC;
	op->wants_ack = true;
	if (!(op->flags & FI_READ))
		return 0;
	if (expect_reply(op, EXPECT_DATA | EXPECT_DONE))
		return -FI_ENOMEM;
	op->tag |= op->id << ACCESS_ID_SHIFT;
	return 0;
}

/* Starts the head with the remote ranges, cut to the request's length. */
static void put_ranges(struct op *op, void *head, const struct request *request)
{
	const struct remote *remote = request->remote;
	struct wire_range *ranges = head;
	size_t left = request->length;

	for (size_t i = 0; i < remote->range_count; i++) {
		size_t length = min_size(remote->ranges[i].len, left);

		ranges[i] = (struct wire_range){ htole64(remote->ranges[i].addr), htole64(length),
						 htole64(remote->ranges[i].key) };
		left -= length;
	}
	op->tag = remote->range_count;
	op->head = head;
	op->head_size = remote->range_count * sizeof(*ranges);
}

/* prepare_atomic()'s copies, for a domain that may have device memory. */
static out_of_line int gather_operands(struct op *op, const struct request *request, char *to,
				       size_t operand, size_t compare)
{
	const struct remote *remote = request->remote;
	struct device_error error;
	int status = hmem_gather(to, op->own_iov, request->count, 0, operand, &error);

	if (!status)
		status = hmem_gather(to + operand, remote->compare, remote->compare_count, 0,
				     compare, &error);
	for (size_t i = 0; i < remote->result_count; i++) {
		if (!buffer_is_host(&remote->result[i]))
			pipeline_begin(op);
	}
	return pipeline_check(op, status, &error);
}

/* Operands are copied into the head, so the operation's payload is the result buffer. */
static int prepare_atomic(struct op *op, const struct request *request)
{
	const struct remote *remote = request->remote;
	size_t operand = remote->op == FI_ATOMIC_READ ? 0 : request->length;
	size_t compare = remote->form == ARITHMETIC_COMPARE ? request->length : 0;
	size_t size = remote->range_count * sizeof(struct wire_range) + operand + compare;
	char *head =
		size <= sizeof(op->own_head) ? (char *)op->own_head : (op->buffer = malloc(size));

	if (!head)
		return -FI_ENOMEM;
	put_ranges(op, head, request);
	if (likely(!op->endpoint->domain->hmem.active)) {
		buffer_gather(head + op->head_size, op->own_iov, request->count, 0, operand);
		buffer_gather(head + op->head_size + operand, remote->compare,
			      remote->compare_count, 0, compare);
	} else if (gather_operands(op, request, head + op->head_size, operand, compare)) {
		return op->error;
	}
	op->head_size = size;
	op->tag |= compose_atomic_bits(remote);
	if (remote->form != ARITHMETIC_BASE)
		op_set_payload(op, remote->result, remote->result_count, request->length);
	op->compose = compose_atomic;
	return 0;
}

int compose_prepare(struct op *op, const struct request *request)
{
	bool on_device = request_buffers(op->endpoint, request, op->own_iov);

	if (request->flags & FI_ATOMIC)
		return prepare_atomic(op, request);
	op->iov = op->own_iov;
	op->count = request->count;
	op->length = request->length;
	if (request->flags & FI_RMA) {
		put_ranges(op, op->own_head, request);
		op->compose = request->flags & FI_READ ? compose_read : compose_write;
	} else {
		op->control |= (uint64_t)queue_kind_of(request->flags) << FRAME_QUEUE_SHIFT;
		op->tag = request->tag;
		op->compose = compose_message;
	}
	if (likely(!on_device))
		return 0;
	pipeline_begin(op);
	return (op->flags & (FI_INJECT | FI_READ)) == FI_INJECT ? pipeline_copy_whole(op) : 0;
}
