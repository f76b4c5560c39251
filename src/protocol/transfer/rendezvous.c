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
	if (!ops->register_buffer || (writable && !ops->put) || op->length < channel->zcopy_size ||
	    op->count != 1 || !op->length || (op->flags & FI_INJECT) || !zcopy_takes(op))
		return false;
	/* A key is good for one rail only. */
	if (channel->link->rail_count && stripe_suits(channel, op->length))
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

static void get_done(struct op *op, int result)
{
	uint64_t length = htole64(op->length);

	if (result != LINK_DECLINED) {
		finish(op, result);
	} else if (op_assign_id(op)) {
		link_channel_down(op->channel, -FI_ENOMEM);
	} else {
		op->expects = EXPECT_DATA;
		transmit_control(op->channel, OP_CTS, op->remote_id, op->id, &length,
				 sizeof(length));
	}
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

void rendezvous_on_cts(struct channel *channel, struct frame *frame)
{
	struct op *op = op_find(channel, frame->tag, EXPECT_CTS);
	uint64_t length;

	if (!op || !frame_take(frame, &length, sizeof(length)) || le64toh(length) <= op->moved ||
	    le64toh(length) > op->length) {
		channel_violation(channel, "a clear-to-send without a rendezvous request");
		return;
	}
	op->length = le64toh(length);
	transmit_stream(op, frame->data);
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
