/* Choosing between frames and direct access, and seeing a direct access through. */
#include "protocol/session/direct.h"

#include "protocol/session/channel.h"
#include "protocol/session/observe.h"
#include "protocol/session/recall.h"

struct exposure link_exposure(const struct link *link)
{
	const struct transport *transport = link->transport;
	const struct endpoint *owner = transport->owner;
	struct exposure exposure = {
		transport->regions.table, owner, 0, transport->has_key, { 0 }
	};
	/* The contexts of a scalable endpoint may get their counters at any time. */
	bool scalable = owner && owner->handle.fid.fid.fclass == FI_CLASS_SEP;

	if (owner && (scalable || owner->counters[COUNT_REMOTE_READ]))
		exposure.counted |= FI_READ;
	if (owner && (scalable || owner->counters[COUNT_REMOTE_WRITE]))
		exposure.counted |= FI_WRITE;
	if (transport->has_key)
		memcpy(exposure.key, transport->key, sizeof(exposure.key));
	return exposure;
}

bool link_channel_is_open(const struct channel *channel)
{
	return state_of(channel)->phase == PHASE_OPEN;
}

void direct_describe(struct op *op, struct direct_request *request)
{
	const struct wire_range *ranges = op->head;
	struct zcopy *zcopy = &op->zcopy;

	request->flags = op->flags & DIRECT_FLAGS;
	request->repeats = false;
	request->range_count = op->tag & ACCESS_RANGES_MASK;
	request->ranges[0] = (struct fi_rma_iov){ 0 };
	for (size_t i = 0; i < request->range_count; i++)
		request->ranges[i] =
			(struct fi_rma_iov){ le64toh(ranges[i].address), le64toh(ranges[i].length),
					     le64toh(ranges[i].key) };
	zcopy->count = buffer_slice(zcopy->iov, op->iov, op->count, 0, op->length);
	zcopy->length = op->length;
	zcopy->remote = (struct remote_buffer){ request->ranges[0].addr, request->ranges[0].key };
	zcopy->counted = false;
	zcopy->why = NULL;
}

static bool is_message(uint64_t control)
{
	enum opcode opcode = frame_opcode(control);

	return opcode == OP_MESSAGE || opcode == OP_LONG_MESSAGE || opcode == OP_RTS ||
	       opcode == OP_EAGER_RTS || opcode == OP_MORE;
}

bool direct_awaits_message(const struct op *op, struct channel *channel, uint64_t ticket)
{
	const struct direct_ops *direct = channel->ops->direct;
	struct channel_state *state = state_of(channel);
	uint64_t messages = ticket == UINT64_MAX ? channel_messages_sent(channel) : op->messages;

	if (state->messages_read >= messages || !gate_follows_messages(op))
		return false;
	if (!direct->has_read || !direct->has_read(channel, ticket, is_message))
		return true;
	state->messages_read = messages;
	return false;
}

void direct_end(struct op *op, int result)
{
	const char *why = op->zcopy.why;

	op->direct = DIRECT_CARRIED_OUT;
	if (result)
		op_note_error(op, result, why, why ? strlen(why) : 0);
	op_end(op, 0);
}

/* The link does not know of receive contexts, so one other than the first is always told. */
static bool needs_notice(const struct op *op)
{
	return op->zcopy.counted || (op->control & (FRAME_CQ_DATA | FRAME_CONTEXT_MASK));
}

static int compose_notice(struct op *op)
{
	op->control |= (op->flags & FI_READ ? OP_READ : OP_WRITE) | FRAME_CARRIED_OUT;
	op->wants_ack = op->channel->safety == SAFE_WHEN_ACKED;
	return 0;
}

/* Takes the result of an access. Returns true if frames have to follow, and else ends it. */
static bool settle(struct op *op, struct channel *channel, int result)
{
	struct channel_state *state = state_of(channel);

	if (result == LINK_DECLINED) {
		op->direct = DIRECT_DECLINED;
		return true;
	}
	if (!result && needs_notice(op)) {
		op->direct = DIRECT_CARRIED_OUT;
		op->compose = compose_notice;
		return true;
	}
	if (unlikely(op->observed))
		observe_send(op, channel);
	state->accesses_sent++;
	state->traffic.sent++;
	state->traffic.bytes_sent += op->size;
	direct_end(op, result);
	return false;
}

/* What is left to send goes ahead of the backlog, but behind others that have come back. */
static void access_done(struct op *op, int result)
{
	struct peer *peer = op->peer;
	struct list *position;

	if (!settle(op, op->channel, result))
		return;
	op_requeue(op);
	position = op->entry.next;
	for (; position != &peer->backlog; position = position->next) {
		const struct op *other = container_of(position, struct op, entry);

		if (!other->returned && other->stage == STAGE_WAITING)
			break;
	}
	list_unlink(&op->entry);
	list_append(position, &op->entry);
	op->returned = true;
	peer->fast_channel = NULL;
	if (peer->channel)
		channel_schedule(peer->channel);
	else
		peer_fail_backlog(peer, -FI_ECONNRESET);
}

/* `otherwise` is the plan if the link cannot do it just now. */
static enum plan start_access(struct op *op, struct channel *channel, enum plan otherwise)
{
	struct direct_request request;
	int result;

	direct_describe(op, &request);
	result = channel->ops->direct->access(channel, &op->zcopy, &request);
	if (result == -FI_EAGAIN)
		return channel->ops->direct->offer ? otherwise : PLAN_WAIT;
	if (result != LINK_PENDING)
		return settle(op, channel, result) ? PLAN_FRAMES : PLAN_TAKEN;
	list_remove(&op->entry);
	op_attach(op, channel);
	op->stage = STAGE_SENT;
	op->zcopy_done = access_done;
	op->gate = op->flags & FI_READ ? GATE_DIRECT_READ
		   : needs_notice(op)  ? GATE_NOTICED_WRITE
				       : GATE_DIRECT_WRITE;
	gate_enter(op);
	return PLAN_TAKEN;
}

/* A longer write is offered as a request to get it, which takes one buffer. */
static bool fits_in_offer(const struct op *op, const struct channel *channel)
{
	return op->length <= OFFER_DATA_LIMIT || (op->flags & FI_READ) ||
	       (op->count == 1 && op->length >= channel->zcopy_size);
}

/* An inject is never queued, so its notice must be able to follow at once. */
static bool could_strand_notice(const struct op *op, const struct channel *channel)
{
	return (op->flags & REQUEST_SILENT) &&
	       (!state_of(channel)->hello_sent || (op->peer->gates & GATE_BIT(GATE_BARRIER)) ||
		(op->control & FRAME_CONTEXT_MASK));
}

enum plan direct_plan_access(struct op *op, struct channel *channel)
{
	const struct direct_ops *direct = channel->ops->direct;
	const struct peer *peer = op->peer;
	enum plan otherwise = PLAN_FRAMES;
	unsigned int ahead;
	enum route route;
	bool is_long;

	if (state_of(channel)->phase == PHASE_DOWN || op->transport->exiting)
		return PLAN_FRAMES;
	route = direct->route(channel, op->flags & DIRECT_FLAGS, op->length);
	if (route == ROUTE_FRAMES)
		return PLAN_FRAMES;
	if ((op->flags & FI_FENCE) && peer->started)
		return PLAN_WAIT;
	if (route != ROUTE_DIRECT && fits_in_offer(op, channel)) {
		otherwise = (op->flags & FI_READ) && peer->reply_weight >= OFFER_REPLY_WINDOW
				    ? PLAN_WAIT
				    : PLAN_OFFER;
		if (route == ROUTE_OFFER)
			return otherwise;
	}
	/* Frames would be on their way at once. Only for a long access is it better to wait. */
	is_long = otherwise == PLAN_FRAMES && op->length >= channel->zcopy_size &&
		  !(op->flags & REQUEST_SILENT);
	ahead = peer->gates & gates_before_direct(op, channel);
	if (ahead)
		return is_long || (ahead & DIRECT_GATES) ? PLAN_WAIT : otherwise;
	if (could_strand_notice(op, channel))
		return otherwise;
	if (!direct_awaits_message(op, channel, UINT64_MAX))
		return start_access(op, channel, otherwise);
	if (!direct->has_read)
		return otherwise;
	recall_retry_later(channel);
	return is_long ? PLAN_WAIT : otherwise;
}
