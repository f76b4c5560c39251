/*
 * A channel has three sources of frames: control replies, which go first; the peer's backlog of
 * requests, strictly in order; and streams of reply data, which take turns with the backlog.
 */
#include "protocol/session/transmit.h"

#include <stdlib.h>

#include "protocol/session/channel.h"
#include "protocol/session/direct.h"
#include "protocol/session/observe.h"
#include "protocol/session/proof.h"
#include "protocol/session/session.h"
#include "protocol/session/stripe.h"

/* A frame that was not taken, because the link is full or the channel has failed. */
#define BLOCKED (-FI_EAGAIN)

/* What a target spends on a read or a fetch that it cannot answer yet, beyond the result. */
#define REPLY_OVERHEAD 1024
/* An offer weighs more, so that the replies to a window of them fit in the link. */
#define OFFER_REPLY_OVERHEAD 4096
#define REPLY_BYTES_LIMIT (4 * REPLY_WINDOW)

static int block(struct channel *channel)
{
	state_of(channel)->blocked = true;
	session_wake(channel);
	return BLOCKED;
}

/* Whether a frame that goes to the link's send() may carry an inject, or a read's last bytes. */
static bool may_be_completed(uint64_t control)
{
	enum opcode opcode = frame_opcode(control);

	if (control & FRAME_MAY_WAIT)
		return false;
	if (control & FRAME_WANTS_ACK)
		return opcode == OP_WRITE || opcode == OP_ATOMIC;
	return opcode == OP_MESSAGE || opcode == OP_DATA;
}

static inline int try_copy(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
			   const void *payload, size_t length)
{
	if (channel_needs_sender(channel) && may_be_completed(control))
		control |= FRAME_COMPLETED;
	return channel->ops->send(channel, frame_with_length(control, length), tag, data, payload,
				  length);
}

static int send_copy(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		     const void *payload, size_t length)
{
	return try_copy(channel, control, tag, data, payload, length) ? block(channel) : 0;
}

/* True for a message or a notice that completes when the link gives its last transfer back. */
static bool awaits_link(const struct op *op)
{
	return op->channel->safety == SAFE_WHEN_DONE &&
	       ((op->flags & FI_SEND) || op->direct == DIRECT_CARRIED_OUT) &&
	       !(op->flags & REQUEST_SILENT) && !op->wants_ack && !op->expects;
}

/* One frame with the payload that `iov` describes, by whichever call of the link suits it. */
static int send_list(struct op *op, uint64_t control, uint64_t tag, uint64_t data,
		     const struct buffer *iov, size_t count, size_t length)
{
	struct channel *channel = op->channel;
	struct pool *transfers = &op->transport->ops.transfers;
	struct transfer *transfer;
	int result;

	if (op->offered)
		return channel->ops->direct->offer(channel, frame_with_length(control, length), tag,
						   data, iov, count, &op->ticket)
			       ? block(channel)
			       : 0;
	if (count <= 1 && length <= channel->send_size && !awaits_link(op))
		return send_copy(channel, control, tag, data,
				 count ? buffer_host_address(iov) : NULL, length);
	if (length <= CHANNEL_SEND_MIN && !awaits_link(op)) {
		char gathered[CHANNEL_SEND_MIN];

		buffer_gather(gathered, iov, count, 0, length);
		return send_copy(channel, control, tag, data, gathered, length);
	}
	transfer = pool_get(transfers);
	if (!transfer) {
		link_channel_down(channel, -FI_ENOMEM);
		return BLOCKED;
	}
	transfer->control = frame_with_length(control, length);
	transfer->memory = TRANSFER_BORROWED;
	transfer->tag = tag;
	transfer->data = data;
	transfer->count = buffer_slice(transfer->iov, iov, count, 0, length);
	result = channel->ops->post(channel, transfer);
	if (result == LINK_PENDING) {
		transfer->op = op;
		transfer->copy = NULL;
		transfer->chunk = NULL;
		op->holds++;
		op->lent++;
		list_append(&state_of(channel)->transfers, &transfer->entry);
		return 0;
	}
	pool_put(transfers, transfer);
	return result ? block(channel) : 0;
}

void link_transfer_done(struct channel *channel, struct transfer *transfer)
{
	struct op *op = transfer->op;

	list_remove(&transfer->entry);
	if (unlikely(transfer->copy))
		free(transfer->copy);
	if (unlikely(transfer->chunk))
		pipeline_transfer_done(channel, transfer);
	op->lent--;
	pool_put(&op->transport->ops.transfers, transfer);
	op_release(op);
}

/* The hold for sending passes to the acknowledgement or the reply, if there is to be one. */
static void all_sent(struct op *op)
{
	op->stage = STAGE_SENT;
	list_remove(&op->entry);
	if (op->expects)
		return;
	if (op->wants_ack)
		list_append(&state_of(op->channel)->unacked, &op->entry);
	else
		op_release(op);
}

static uint64_t frame_flags(const struct op *op, bool last)
{
	if (!last)
		return FRAME_MAY_WAIT | FRAME_CONTINUES;
	if (op->expects)
		return 0;
	return (op->wants_ack ? FRAME_WANTS_ACK : 0) |
	       (op->flags & FI_COMPLETION ? FRAME_MAY_WAIT : 0);
}

static inline void note_first_sent(struct op *op)
{
	if (unlikely(op->observed))
		observe_send(op, op->channel);
	state_of(op->channel)->traffic.sent += op->endpoint != NULL;
	state_of(op->channel)->accesses_sent += op->endpoint && (op->flags & (FI_RMA | FI_ATOMIC));
	state_of(op->channel)->traffic.bytes_sent += op->size;
	op->messages = channel_messages_sent(op->channel);
	if (op->body_opcode)
		op->stage = STAGE_BODY;
	else
		all_sent(op);
}

static int send_first(struct op *op)
{
	struct buffer iov[1 + IOV_LIMIT];
	size_t count = op->head_size != 0, length = op->head_size;
	uint64_t flags = frame_flags(op, !op->body_opcode);

	iov[0] = host_buffer(op->head, op->head_size);
	if (op->whole) {
		/* The peer has heard nothing of an operation that fails here. */
		if (unlikely(op->flags & FI_HMEM) && pipeline_copy_whole(op)) {
			op_release(op);
			return 0;
		}
		for (size_t i = 0; i < op->count; i++)
			iov[count++] = op->iov[i];
		length += op->length;
	}
	if (send_list(op, op->control | flags, op->tag, op->data, iov, count, length))
		return BLOCKED;
	note_first_sent(op);
	return 0;
}

static int send_abort(struct op *op)
{
	if (send_copy(op->channel, OP_ABORT, op->body_opcode == OP_MORE ? 0 : op->remote_id, 0,
		      op->why, op->why ? strlen(op->why) : 0))
		return BLOCKED;
	op->wants_ack = false;
	all_sent(op);
	return 0;
}

/* The next frame may have to wait until the link gives one back, so none promises to continue. */
static out_of_line int send_chunk(struct op *op)
{
	const struct chunk *chunk = pipeline_next(op);
	struct list *transfers = &state_of(op->channel)->transfers;
	unsigned int lent = op->lent;
	bool last;

	if (!chunk)
		return op->error ? send_abort(op) : BLOCKED;
	last = op->moved + chunk->length == op->length;
	if (send_list(op, op->body_opcode | (last ? frame_flags(op, true) : 0), op->remote_id,
		      op->moved, &(struct buffer){ chunk->bytes, chunk->length, NULL }, 1,
		      chunk->length))
		return BLOCKED;
	op->moved += chunk->length;
	pipeline_sent(op, op->lent > lent
				  ? container_of(transfers->previous, struct transfer, entry)
				  : NULL);
	if (last)
		all_sent(op);
	return 0;
}

static int send_body(struct op *op)
{
	struct buffer iov[IOV_LIMIT];
	size_t count = buffer_slice(iov, op->iov, op->count, op->moved,
				    min_size(op->length - op->moved, op->channel->frame_size));
	size_t length = buffer_length(iov, count);
	bool last = op->moved + length == op->length;

	if (unlikely(op->cancelled))
		return send_abort(op);
	if (unlikely(op->flags & FI_HMEM))
		return send_chunk(op);
	if (send_list(op, op->body_opcode | frame_flags(op, last), op->remote_id, op->moved, iov,
		      count, length))
		return BLOCKED;
	op->moved += length;
	if (last)
		all_sent(op);
	return 0;
}

/* The target copies a short result if it cannot send it at once, and borrows a long one. */
static unsigned int reply_weight(const struct op *op)
{
	if (!(op->flags & FI_READ) || op->direct == DIRECT_CARRIED_OUT)
		return 0;
	if (op->offered)
		return OFFER_REPLY_OVERHEAD + (unsigned int)min_size(op->length, OFFER_DATA_LIMIT);
	return REPLY_OVERHEAD + (op->gate == GATE_LONG_READ ? 0 : (unsigned int)op->length);
}

static void start(struct op *op, struct channel *channel, enum plan plan)
{
	int error;

	op_attach(op, channel);
	if (plan == PLAN_OFFER)
		recall_watch(op);
	op->stage = STAGE_FIRST;
	op->gate = GATE_FENCES;
	error = op->compose(op);
	/* Until the peer has answered it may yet turn us away, unless the link has ruled that out.
	 */
	if (!state_of(channel)->hello_received && op->direct != DIRECT_CARRIED_OUT)
		op->wants_ack = true;
	op->reply_weight = reply_weight(op);
	gate_enter(op);
	if (error)
		link_channel_down(channel, error);
}

bool transmit_early(struct channel *channel, uint64_t control, uint64_t flags, uint64_t tag,
		    struct buffer payload, uint64_t *ticket)
{
	/* As frame_flags() has it: what gets no reply wants an acknowledgement. */
	if (!(flags & FI_READ))
		control |= FRAME_WANTS_ACK | (flags & FI_COMPLETION ? FRAME_MAY_WAIT : 0);
	if (!ticket)
		return !try_copy(channel, control, tag, 0, payload.address, payload.length);
	return !channel->ops->direct->offer(channel, frame_with_length(control, payload.length),
					    tag, 0, &payload, 1, ticket);
}

void transmit_catch_up(struct op *op, struct channel *channel, enum plan plan)
{
	start(op, channel, plan);
	note_first_sent(op);
}

void transmit_await_ack(struct op *op, struct channel *channel)
{
	op_attach(op, channel);
	op->gate = GATE_FENCES;
	op->wants_ack = true;
	op->messages = channel_messages_sent(channel);
	op->peer->started++;
	all_sent(op);
}

static bool can_send(const struct channel *channel)
{
	return !state_of(channel)->blocked && state_of(channel)->phase != PHASE_DOWN;
}

/* Starts a request as frames, if it is to go that way and need not wait. */
static bool try_start(struct op *op, struct channel *channel, enum plan plan)
{
	if (plan == PLAN_WAIT || !state_of(channel)->hello_sent || !can_send(channel) ||
	    gate_holds_frames(op))
		return false;
	start(op, channel, plan);
	return true;
}

static void note_control_sent(struct channel *channel, uint64_t control)
{
	state_of(channel)->hello_sent |= !frame_needs_no_proof(control);
}

static bool send_control(struct channel *channel)
{
	struct op *op = list_first(&state_of(channel)->controls, struct op, entry);
	uint64_t control = op->control;
	size_t size = frame_opcode(control) == OP_DATA ? op->head_size : 0;

	if (proof_holds_back(channel, control) || send_first(op))
		return false;
	state_of(channel)->reply_bytes -= size;
	note_control_sent(channel, control);
	return true;
}

/* These return true if a frame was sent, or a direct access made. */

static bool send_request(struct channel *channel)
{
	struct peer *peer = state_of(channel)->peer;
	struct op *op;

	if (!peer || peer->channel != channel || list_empty(&peer->backlog))
		return false;
	op = list_first(&peer->backlog, struct op, entry);
	if (op->stage == STAGE_WAITING) {
		enum plan plan = direct_plan(op, channel);

		if (plan == PLAN_TAKEN || !try_start(op, channel, plan))
			return plan == PLAN_TAKEN;
	}
	if (!can_send(channel) || (op->stage == STAGE_FIRST && op->body_opcode && send_first(op)))
		return false;
	return !(op->stage == STAGE_FIRST ? send_first(op) : send_body(op));
}

static bool send_stream(struct channel *channel)
{
	return !list_empty(&state_of(channel)->streams) && state_of(channel)->hello_sent &&
	       can_send(channel) &&
	       !send_body(list_first(&state_of(channel)->streams, struct op, entry));
}

void transmit_pump(struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	bool busy = true;

	while (!list_empty(&state->controls) && can_send(channel) && send_control(channel))
		continue;
	if (state->acks_owed && can_send(channel))
		transmit_control(channel, OP_ACK | FRAME_MAY_WAIT | FRAME_CONTINUES, 0, 0, NULL, 0);
	while (busy) {
		/* Alternate, so that neither streams nor requests starve on a full link. */
		state->streams_first = !state->streams_first;
		busy = state->streams_first && send_stream(channel);
		busy = send_request(channel) || busy;
		busy = (!state->streams_first && send_stream(channel)) || busy;
	}
	if (state->peer)
		peer_update(state->peer);
}

bool transmit_try(struct op *op)
{
	struct peer *peer = op->peer;
	struct channel *channel = peer->channel;
	enum plan plan;

	if (!channel || !list_empty(&peer->backlog))
		return false;
	plan = direct_plan(op, channel);
	if (plan == PLAN_TAKEN || !try_start(op, channel, plan))
		return plan == PLAN_TAKEN;
	if (op->body_opcode) {
		transmit_enqueue(op);
		return true;
	}
	return can_send(channel) && !send_first(op);
}

void transmit_enqueue(struct op *op)
{
	struct peer *peer = peer_hold(op->peer);

	list_append(&peer->backlog, &op->entry);
	peer->fast_channel = NULL;
	peer_connect(peer);
	if (peer->channel && (!state_of(peer->channel)->blocked || peer->channel->ops->direct))
		transmit_pump(peer->channel);
	peer_release(peer);
}

void transmit_control(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		      const void *payload, size_t size)
{
	struct channel_state *state = state_of(channel);
	struct op *op;
	bool passes;

	if (state->phase == PHASE_DOWN)
		return;
	control |= (uint64_t)state->acks_owed << FRAME_ACKS_SHIFT;
	state->acks_owed = 0;
	/* The proof of the auth key goes ahead of the queued handshake, which waits for it. */
	passes = !state->hello_sent && frame_needs_no_proof(control) && proof_is_due(channel);
	if ((passes || list_empty(&state->controls)) && !state->blocked &&
	    size <= channel->send_size && !proof_holds_back(channel, control) &&
	    !send_copy(channel, control, tag, data, payload, size)) {
		note_control_sent(channel, control);
		return;
	}
	if (frame_opcode(control) == OP_DATA && (state->reply_bytes += size) > REPLY_BYTES_LIMIT) {
		channel_violation(channel, "more reads than it may have outstanding");
		return;
	}
	op = op_new_reply(channel, NULL);
	if (!op)
		return;
	op->head = size <= sizeof(op->own_head) ? op->own_head : (op->buffer = malloc(size));
	if (!op->head) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	copy_bytes((void *)op->head, payload, size);
	op->head_size = size;
	op->control = control;
	op->tag = tag;
	op->data = data;
	op->stage = STAGE_FIRST;
	list_append(passes ? state->controls.next : &state->controls, &op->entry);
	if (!state->blocked)
		channel_schedule(channel);
}

void transmit_stream(struct op *op, uint64_t remote_id)
{
	op->stage = STAGE_BODY;
	op->body_opcode = OP_DATA;
	op->expects = 0;
	op->remote_id = remote_id;
	/* A failed copy aborts the stream, which pieces on several rails cannot do. */
	if (!op->cancelled && !(op->flags & FI_HMEM) && stripe_send(op))
		return;
	list_append(&state_of(op->channel)->streams, &op->entry);
	transmit_pump(op->channel);
}

void transmit_acknowledged(struct channel *channel, size_t count)
{
	struct list *unacked = &state_of(channel)->unacked;

	for (; count && !list_empty(unacked); count--) {
		struct op *op = list_first(unacked, struct op, entry);

		list_remove(&op->entry);
		op_release(op);
	}
	if (count)
		channel_violation(channel, "an acknowledgement of nothing");
}

static bool is_held_inject(const struct op *op)
{
	return (op->flags & REQUEST_SILENT) &&
	       ((op->expects & EXPECT_CTS) || op->stage == STAGE_BODY);
}

void transmit_held_injects(struct channel *channel)
{
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (is_held_inject(op) && op->stage == STAGE_SENT)
			transmit_control(channel, OP_UNLOAD | FRAME_MAY_WAIT, op->id, 0, op->buffer,
					 op->length);
	}
}

bool transmit_holds_injects(const struct channel *channel)
{
	const struct peer *peer = state_of(channel)->peer;

	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (is_held_inject(op) || ((op->flags & REQUEST_SILENT) && op->zcopy_done))
			return true;
	}
	if (!peer || peer->channel != channel)
		return false;
	list_for_each(&peer->backlog, struct op, op, entry) {
		if (op->flags & REQUEST_SILENT)
			return true;
	}
	return false;
}
