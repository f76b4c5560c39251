/*
 * Frames as they arrive. Those that carry a payload for an operation go straight to its memory;
 * the others are handled whole, and collected first if they come in pieces.
 */
#include <stdlib.h>

#include "protocol/message/message.h"
#include "protocol/rma/target.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"
#include "protocol/session/loss.h"
#include "protocol/session/proof.h"
#include "protocol/session/rail.h"
#include "protocol/session/session.h"
#include "protocol/session/stripe.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/cancel.h"
#include "protocol/transfer/rendezvous.h"

/* The longest frame that is handled whole: an atomic with its values to compare. */
#define WHOLE_FRAME_LIMIT (2 * ATOMIC_LIMIT + OP_HEAD_SIZE)

static void on_ack(struct channel *channel, struct frame *frame)
{
}

static void on_fail(struct channel *channel, struct frame *frame)
{
	struct list *unacked = &state_of(channel)->unacked;

	if (!list_empty(unacked))
		op_note_error(list_first(unacked, struct op, entry), wire_error(frame->data),
			      frame->payload, frame->length);
	transmit_acknowledged(channel, 1);
}

static void on_throttle(struct channel *channel, struct frame *frame)
{
	state_of(channel)->throttled = frame->data;
	peer_update(state_of(channel)->peer);
}

static void on_recall(struct channel *channel, struct frame *frame)
{
	(frame->data == RECALL_READ ? target_on_recall : message_on_recall)(channel, frame);
}

static void (*const handlers[FRAME_OPCODE_MASK + 1])(struct channel *, struct frame *) = {
	[OP_HELLO] = handshake_on_hello,
	[OP_GOODBYE] = handshake_on_goodbye,
	[OP_ACK] = on_ack,
	[OP_FAIL] = on_fail,
	[OP_THROTTLE] = on_throttle,
	[OP_MESSAGE] = message_on_whole,
	[OP_LONG_MESSAGE] = message_on_long,
	[OP_RTS] = message_on_rts,
	[OP_EAGER_RTS] = message_on_rts,
	[OP_CTS] = rendezvous_on_cts,
	[OP_DONE] = rendezvous_on_done,
	[OP_WRITE] = target_on_write,
	[OP_READ] = target_on_read,
	[OP_ATOMIC] = target_on_atomic,
	[OP_RAILS] = rail_on_announcement,
	[OP_RESUME] = session_on_resume,
	[OP_CHALLENGE] = proof_on_challenge,
	[OP_PROOF] = proof_on_proof,
	[OP_RECALL] = on_recall,
	[OP_UNLOAD] = message_on_unload,
	[OP_ABORT] = cancel_on_abort,
	[OP_LOSS] = loss_on_notice,
	[OP_PIECE_RTS] = rendezvous_on_piece,
};

static bool is_answer(uint64_t control)
{
	enum opcode opcode = frame_opcode(control);

	return opcode == OP_CTS || opcode == OP_DONE || opcode == OP_GOODBYE;
}

/* Checks all that the header alone can tell, and takes its acknowledgements. */
static bool admit(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data)
{
	struct channel_state *state = state_of(channel);

	if (state->phase == PHASE_NEW)
		return handshake_admits(channel, control, tag, data);
	if (unlikely(state->phase == PHASE_LEAVING))
		return is_answer(control);
	if (state->phase == PHASE_HELD && frame_opcode(control) != OP_GOODBYE)
		channel_violation(channel, "data before its connection was accepted");
	else if (state->phase != PHASE_OPEN)
		return state->phase == PHASE_HELD && handshake_admits(channel, control, tag, data);
	else if (frame_context(control) >= state->transport->receiver_count)
		channel_violation(channel,
				  "a frame for a receive context that this endpoint lacks");
	else if (frame_queue(control) >= QUEUE_KINDS)
		channel_violation(channel, "a frame for an unknown queue");
	else if (control & FRAME_ACKS_MASK)
		transmit_acknowledged(channel, (control & FRAME_ACKS_MASK) >> FRAME_ACKS_SHIFT);
	return state->phase == PHASE_OPEN;
}

static void acknowledge(struct channel *channel, uint64_t control)
{
	struct channel_state *state = state_of(channel);
	const char *why = state->frame_refusal;

	state->frame_refusal = NULL;
	if (!(control & FRAME_WANTS_ACK) || state->phase != PHASE_OPEN)
		return;
	if (why)
		transmit_control(channel, OP_FAIL, 0,
				 (uint64_t)-transport_refusal_error(state->transport, why), why,
				 strlen(why));
	else if (++state->acks_owed == FRAME_ACKS_MAX)
		transmit_control(channel, OP_ACK, 0, 0, NULL, 0);
	else
		channel_schedule(channel);
}

static void handle(struct channel *channel, struct frame frame)
{
	void (*handler)(struct channel *, struct frame *) = handlers[frame_opcode(frame.control)];

	if (handler)
		handler(channel, &frame);
	else
		channel_violation(channel, "an unknown kind of frame");
	acknowledge(channel, frame.control);
}

/* The operation that takes the frame's payload, or NULL if the channel has failed. */
static struct op *payload_owner(struct channel *channel, const struct frame *frame)
{
	struct op *op;

	if (frame_opcode(frame->control) == OP_MESSAGE)
		return message_begin(channel, frame, frame->length);
	if (frame_opcode(frame->control) == OP_PIECE)
		return stripe_receive(channel, frame, frame->length);
	if (frame_opcode(frame->control) == OP_MORE)
		op = state_of(channel)->incoming_op;
	else
		op = op_find(channel, frame->tag, EXPECT_DATA);
	if (op && frame->data == op->moved && frame->length <= op->length - op->moved)
		return op;
	/* The sender has put the payload in place; see answer_cts(). */
	if (op && (op->flags & FI_HMEM) && !op->moved && !frame->length &&
	    frame->data == op->length) {
		op->moved = op->length;
		return op;
	}
	channel_violation(channel, "data that nothing asked for");
	return NULL;
}

static void collect_whole(struct channel *channel, size_t length)
{
	struct channel_state *state = state_of(channel);

	if (length > WHOLE_FRAME_LIMIT) {
		channel_violation(channel, "an overlong frame");
		return;
	}
	state->spill = host_buffer(malloc(length + 1), length);
	if (!state->spill.address) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	state->sink.iov = &state->spill;
	state->sink.count = 1;
}

static bool is_payload(uint64_t control)
{
	return frame_opcode(control) == OP_MORE || frame_opcode(control) == OP_DATA ||
	       frame_opcode(control) == OP_PIECE;
}

struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data)
{
	struct channel_state *state = state_of(channel);
	struct frame frame = { control, tag, data, NULL, frame_length(control) };

	state->sink = (struct sink){ .left = frame.length };
	state->sink_header[0] = control;
	state->sink_header[1] = tag;
	state->sink_header[2] = data;
	if (!admit(channel, control, tag, data))
		return &state->sink;
	if (!is_payload(control) && frame_opcode(control) != OP_MESSAGE) {
		collect_whole(channel, frame.length);
		return &state->sink;
	}
	state->sink_op = payload_owner(channel, &frame);
	if (state->sink_op)
		state->sink =
			(struct sink){ frame.length, state->sink_op->iov, state->sink_op->count,
				       state->sink_op->moved, pipeline_sink(state->sink_op) };
	return &state->sink;
}

void link_receive_end(struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	struct frame frame = { state->sink_header[0], state->sink_header[1], state->sink_header[2],
			       state->spill.address, frame_length(state->sink_header[0]) };
	struct op *op = state->sink_op;

	if (state->phase == PHASE_DOWN)
		return;
	if (unlikely(state->phase == PHASE_LEAVING) && !is_answer(frame.control)) {
		free(state->spill.address);
		state->spill.address = NULL;
		return;
	}
	if (!op) {
		state->spill.address = NULL;
		handle(channel, frame);
		free((void *)frame.payload);
		return;
	}
	state->sink_op = NULL;
	op->moved += frame.length;
	if (op->moved == op->length) {
		if (op == state->incoming_op)
			state->incoming_op = NULL;
		if (unlikely(op->flags & FI_HMEM))
			pipeline_finish(op);
		op->expects = 0;
		op_release(op);
	}
	acknowledge(channel, frame.control);
}

/* Whether the frame is a message for the first context that brings nothing else but `flags`. */
static inline bool is_plain(const struct channel *channel, uint64_t control, uint64_t flags)
{
	const uint64_t mask = FRAME_OPCODE_MASK | FRAME_CONTEXT_MASK | FRAME_ACKS_MASK |
			      FRAME_WANTS_ACK | QUEUE_COLLECTIVE << FRAME_QUEUE_SHIFT;

	return (control & mask) == (OP_MESSAGE | flags) && state_of(channel)->phase == PHASE_OPEN;
}

static out_of_line void receive_any(struct channel *channel, uint64_t control, uint64_t tag,
				    uint64_t data, const void *payload)
{
	if (is_plain(channel, control, FRAME_WANTS_ACK)) {
		message_deliver(channel, control, tag, data, payload);
		acknowledge(channel, control);
	} else if (is_payload(control)) {
		sink_copy(link_receive_begin(channel, control, tag, data), payload,
			  frame_length(control));
		link_receive_end(channel);
	} else if (admit(channel, control, tag, data)) {
		handle(channel,
		       (struct frame){ control, tag, data, payload, frame_length(control) });
	}
}

void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload)
{
	if (likely(is_plain(channel, control, 0)))
		message_deliver(channel, control, tag, data, payload);
	else
		receive_any(channel, control, tag, data, payload);
}
