/* Both ends of a rendezvous, for messages, writes and reads alike. */
#include "protocol/transfer/rendezvous.h"

#include "protocol/session/channel.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/request.h"

bool rendezvous_register(struct op *op, bool writable, struct remote_buffer *key)
{
	struct channel *channel = op->channel;
	const struct channel_ops *ops = channel->ops;
	struct iovec buffer;

	/* An inject's payload may yet move, into a copy. */
	if (!ops->register_buffer || (writable && !ops->put) || op->length < channel->zcopy_size ||
	    op->count != 1 || !op->length || (op->flags & FI_INJECT))
		return false;
	/* A cancelled write could put into the region whatever its buffer holds next. */
	if (channel->revokes_late && (op->flags & FI_WRITE))
		return false;
	buffer = (struct iovec){ op->iov->iov_base, op->length };
	op->registered =
		ops->register_buffer(channel, &buffer, writable, key, &op->registration) == 0;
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

void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int error)
{
	struct op *op = container_of(zcopy, struct op, zcopy);
	uint64_t id = op->remote_id;

	op_end(op, error);
	rendezvous_say_done(channel, id, error, "the link could not copy the data");
}

/* Returns true if the copy has been started, or no copy is needed. */
static bool start_zcopy(struct op *op, const struct rts *rts,
			int (*copy)(struct channel *, struct zcopy *))
{
	struct channel *channel = op->channel;
	int result = 0;

	op->stage = STAGE_SENT;
	op->remote_id = rts->id;
	if (op->length) {
		if (!rts->has_key || !copy || op->count > IOV_LIMIT ||
		    state_of(channel)->phase == PHASE_DOWN)
			return false;
		op->zcopy.count = iov_slice(op->zcopy.iov, op->iov, op->count, 0, op->length);
		op->zcopy.length = op->length;
		op->zcopy.remote = rts->key;
		result = copy(channel, &op->zcopy);
		op->in_zcopy = result == LINK_PENDING;
	}
	if (!result)
		link_zcopy_done(channel, &op->zcopy, 0);
	return result >= 0;
}

void link_zcopy_declined(struct channel *channel, struct zcopy *zcopy)
{
	struct op *op = container_of(zcopy, struct op, zcopy);
	uint64_t length = htole64(op->length);

	op->in_zcopy = false;
	if (op_assign_id(op)) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	op->expects = EXPECT_DATA;
	transmit_control(channel, OP_CTS, op->remote_id, op->id, &length, sizeof(length));
}

void rendezvous_pull(struct op *op, const struct rts *rts)
{
	if (!start_zcopy(op, rts, op->channel->ops->get))
		link_zcopy_declined(op->channel, &op->zcopy);
}

void rendezvous_push(struct op *op, const struct rts *rts)
{
	if (!start_zcopy(op, rts, op->channel->ops->put))
		transmit_stream(op, rts->id);
}

static bool is_held_inject(const struct op *op)
{
	return (op->flags & REQUEST_SILENT) &&
	       ((op->expects & EXPECT_CTS) || op->stage == STAGE_BODY);
}

void rendezvous_unload_injects(struct channel *channel)
{
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (is_held_inject(op) && op->stage == STAGE_SENT)
			transmit_control(channel, OP_UNLOAD | FRAME_MAY_WAIT, op->id, 0, op->buffer,
					 op->length);
	}
}

bool rendezvous_holds_injects(const struct channel *channel)
{
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (is_held_inject(op))
			return true;
	}
	return false;
}

void rendezvous_on_cts(struct channel *channel, struct frame *frame)
{
	struct op *op = op_find(channel, frame->tag, EXPECT_CTS);
	uint64_t length;

	if (!op || !frame_take(frame, &length, sizeof(length)) ||
	    le64toh(length) - 1 >= op->length) {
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
		channel_violation(channel, "a reply to nothing");
		return;
	}
	if (frame->data)
		op_note_error(op, wire_error(frame->data), frame->payload, frame->length);
	op->expects = 0;
	op_release(op);
}
