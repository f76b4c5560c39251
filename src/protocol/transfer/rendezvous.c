/* Both ends of a rendezvous, for messages, writes and reads alike. */
#include "protocol/transfer/rendezvous.h"

#include "protocol/session/channel.h"
#include "protocol/session/stripe.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/request.h"
#include "protocol/transfer/zcopy.h"

bool rendezvous_register(struct op *op, bool writable, struct remote_buffer *key)
{
	struct channel *channel = op->channel;
	const struct channel_ops *ops = channel->ops;
	enum buffer_use use = op->flags & FI_WRITE ? PEER_GETS_WRITE : PEER_GETS_MESSAGE;
	struct buffer buffer;

	/* An inject's buffer is the program's again when the call returns. */
	if (!ops->register_buffer || (writable && !ops->put) ||
	    (op->length < channel->zcopy_size && !zcopy_is_preferred(op)) || op->count != 1 ||
	    !op->length || (op->flags & FI_INJECT) || !zcopy_takes(op))
		return false;
	/* A key is good for one rail only, but device memory is not striped. */
	if (channel->link->rail_count && stripe_suits(channel, op->length) &&
	    !(op->flags & FI_HMEM))
		return false;
	buffer = (struct buffer){ op->iov->address, op->length, op->iov->region };
	op->registered = ops->register_buffer(channel, &buffer, writable ? PEER_PUTS_READ : use,
					      key, &op->registration) == 0;
	if (unlikely(op->flags & FI_HMEM) && op->registered)
		pipeline_log(op->transport, PATH_DIRECT, !writable, op->length);
	return op->registered;
}

void rendezvous_append_rts(struct op *op, const struct remote_buffer *key)
{
	struct wire_rts rts = { .length = htole64(op->length), .id = htole64(op->id) };

	if (key) {
		rts.address = htole64(key->address);
		rts.key = htole64(key->key);
		op->control |= FRAME_KEYED;
	}
	memcpy((char *)op->own_head + op->head_size, &rts, sizeof(rts));
	op->head = op->own_head;
	op->head_size += sizeof(rts);
}

bool rendezvous_take_rts(struct frame *frame, struct rts *rts, size_t *length)
{
	struct wire_rts wire;

	if (!frame_take(frame, &wire, sizeof(wire)))
		return false;
	*rts = (struct rts){ le64toh(wire.id),
			     { le64toh(wire.address), le64toh(wire.key) },
			     frame->control & FRAME_KEYED };
	*length = le64toh(wire.length);
	return true;
}

void rendezvous_say_done(struct channel *channel, uint64_t id, int error, const char *why)
{
	transmit_control(channel, OP_DONE, id, (uint64_t)-error, why,
			 error && why ? strlen(why) : 0);
}

static void finish(struct op *op, int error)
{
	struct channel *channel = op->channel;
	uint64_t id = op->remote_id;

	op_end(op, error);
	rendezvous_say_done(channel, id, error, "the link could not copy the data");
}

/* If the sender's memory is out of our reach, ours may be within its own. */
static void send_cts(struct op *op)
{
	struct wire_cts cts = { .length = htole64(op->length) };
	struct remote_buffer key;
	bool keyed = zcopy_is_preferred(op) && rendezvous_register(op, true, &key);

	if (keyed) {
		cts.address = htole64(key.address);
		cts.key = htole64(key.key);
	}
	op->expects = EXPECT_DATA;
	transmit_control(op->channel, OP_CTS | (keyed ? FRAME_KEYED : 0), op->remote_id, op->id,
			 &cts, keyed ? sizeof(cts) : sizeof(cts.length));
}

static void get_done(struct op *op, int result)
{
	if (result != LINK_DECLINED)
		finish(op, result);
	else if (op_assign_id(op))
		link_channel_down(op->channel, -FI_ENOMEM);
	else
		send_cts(op);
}

static void put_done(struct op *op, int result)
{
	if (result == LINK_DECLINED)
		transmit_stream(op, op->remote_id);
	else
		finish(op, result);
}

static void move_payload(struct op *op, const struct rts *rts, uint64_t direction,
			 void (*done)(struct op *op, int result))
{
	op->stage = STAGE_SENT;
	op->remote_id = rts->id;
	if (op->length && rts->has_key)
		zcopy_start(op, direction, rts->key, done);
	else
		done(op, op->length ? LINK_DECLINED : 0);
}

void rendezvous_pull(struct op *op, const struct rts *rts)
{
	move_payload(op, rts, FI_READ, get_done);
}

void rendezvous_pull_at_once(struct op *op, const struct rts *rts)
{
	op->remote_id = rts->id;
	get_done(op, rts->has_key && zcopy_get_at_once(op, rts->key) ? 0 : LINK_DECLINED);
}

void rendezvous_push(struct op *op, const struct rts *rts)
{
	move_payload(op, rts, FI_WRITE, put_done);
}

void rendezvous_on_piece(struct channel *channel, struct frame *frame)
{
	struct op *piece;
	struct rts rts;
	size_t length;

	if (!rendezvous_take_rts(frame, &rts, &length) || !length)
		channel_violation(channel, "a malformed rendezvous request");
	else if ((piece = stripe_receive(channel, frame, length)))
		rendezvous_pull(piece, &rts);
}

/* After a put, one empty DATA frame stands for them all, and is acknowledged as the last is. */
static void answer_cts(struct op *op, int result)
{
	if (!result) {
		op->moved = op->length;
		op->flags &= ~FI_HMEM;
	}
	transmit_stream(op, op->remote_id);
}

void rendezvous_on_cts(struct channel *channel, struct frame *frame)
{
	struct op *op = op_find(channel, frame->tag, EXPECT_CTS);
	bool keyed = frame->control & FRAME_KEYED;
	struct wire_cts cts;

	if (!op || !frame_take(frame, &cts, keyed ? sizeof(cts) : sizeof(cts.length)) ||
	    le64toh(cts.length) <= op->moved || le64toh(cts.length) > op->length) {
		channel_violation(channel, "a clear-to-send without a rendezvous request");
		return;
	}
	if (op->offered)
		recall_forget(op);
	op->length = le64toh(cts.length);
	if (!keyed || op->cancelled || !channel->ops->get_at_once) {
		transmit_stream(op, frame->data);
		return;
	}
	op->expects = 0;
	op->remote_id = frame->data;
	zcopy_start(op, FI_WRITE, (struct remote_buffer){ le64toh(cts.address), le64toh(cts.key) },
		    answer_cts);
}

void rendezvous_on_done(struct channel *channel, struct frame *frame)
{
	struct op *op = op_find(channel, frame->tag, EXPECT_DONE);

	if (!op) {
		channel_violation(channel, "a reply to no outstanding operation");
		return;
	}
	if (frame->data)
		op_note_error(op, wire_error(frame->data), frame->payload, frame->length);
	op->expects = 0;
	op_release(op);
}
