/* Taking an operation's memory back from its channel and from the link. */
#include "protocol/transfer/cancel.h"

#include <stdlib.h>

#include "protocol/session/channel.h"
#include "protocol/session/observe.h"
#include "protocol/session/rail.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/request.h"

/* Whether `part` is `op` or one of its striped pieces, whose context points to `op`. */
static bool is_part_of(const struct op *part, const struct op *op)
{
	return part == op || (op->striped && !part->peer && part->context == op);
}

static bool copy_transfers(struct channel *channel, const struct op *op)
{
	list_for_each(&state_of(channel)->transfers, struct transfer, transfer, entry) {
		size_t length = frame_length(transfer->control);

		if (!is_part_of(transfer->op, op) || transfer->copy || transfer->chunk ||
		    transfer->memory == TRANSFER_COPIED)
			continue;
		if (transfer->memory == TRANSFER_PINNED || !(transfer->copy = malloc(length)))
			return false;
		buffer_gather(transfer->copy, transfer->iov, transfer->count, 0, length);
		transfer->iov[0] = host_buffer(transfer->copy, length);
		transfer->count = 1;
	}
	return true;
}

/*
 * After the operation's buffers have been dropped or replaced, stops the channel's pieces, sink and
 * transfers from using the old ones. Returns false if a transfer cannot be moved to a copy.
 */
static bool release_on_channel(struct channel *channel, const struct op *op)
{
	struct channel_state *state = state_of(channel);

	if (op->striped) {
		list_for_each(&state->ops, struct op, piece, channel_entry) {
			if (!is_part_of(piece, op))
				continue;
			if (piece->registered || piece->zcopy_done)
				return false;
			piece->count = op->count;
			if (piece->flags & FI_HMEM)
				pipeline_stop(piece);
		}
	}
	if (state->sink_op && is_part_of(state->sink_op, op))
		state->sink.count = 0;
	return (!op->lent && !op->striped) || copy_transfers(channel, op);
}

static bool revoke_registration(struct op *op)
{
	struct channel *channel = op->channel;

	if (!channel->ops->revoke || !channel->ops->revoke(channel, op->registration))
		return false;
	channel->ops->deregister_buffer(channel->link, op->registration);
	op->registered = false;
	return true;
}

/* Striped pieces cannot be aborted, so the rest of the payload is sent from a copy. */
static bool copy_payload(struct op *op)
{
	op->buffer = malloc(op->length);
	if (!op->buffer)
		return false;
	buffer_gather(op->buffer, op->iov, op->count, 0, op->length);
	op_set_payload(op, &(struct buffer){ op->buffer, op->length, NULL }, 1, op->length);
	return true;
}

/* Returns false if only closing the channel will make the link stop using the memory. */
static bool release_memory(struct op *op)
{
	struct rail_set *rail_set = state_of(op->channel)->rail_set;
	bool sends = op->peer && !(op->flags & FI_READ), released;

	if (op->zcopy_done || (op->registered && !revoke_registration(op)))
		return false;
	if (op->flags & FI_HMEM)
		pipeline_stop(op);
	if (!(sends && op->striped))
		op->count = 0;
	else if (!copy_payload(op))
		return false;
	released = release_on_channel(op->channel, op);
	if (op->striped && rail_set) {
		for_each_channel(&rail_set->rails, rail, peer_entry)
			released = released && release_on_channel(rail, op);
	}
	return released;
}

static void cancel(struct op *op)
{
	struct channel *channel = op->channel;

	if (op->stage <= STAGE_FIRST) {
		if (op->peer->channel)
			channel_schedule(op->peer->channel);
		op_end(op, -FI_ECANCELED);
		return;
	}
	op_note_error(op, -FI_ECANCELED, NULL, 0);
	if (!release_memory(op)) {
		channel_refuse(channel, -FI_ECANCELED,
			       "dropped, to take a cancelled transfer's memory back from the link");
		channel_close(channel, -FI_ECANCELED);
		return;
	}
	op_report_early(op);
	if (op->stage == STAGE_SENT && (op->expects & EXPECT_CTS))
		transmit_control(channel, OP_RECALL, op->id, 0, NULL, 0);
	channel_schedule(channel);
}

void cancel_reply(struct op *op)
{
	op_note_error(op, -FI_ECANCELED, NULL, 0);
	if (release_memory(op))
		op_report_early(op);
	else
		link_channel_down(op->channel, -FI_ENOMEM);
}

/* Operations are indexed only now, so that programs that never cancel pay little. */
static void index_operations(struct op_table *table)
{
	while (!list_empty(&table->unindexed)) {
		struct op *op = list_first(&table->unindexed, struct op, listing.ring);

		list_unlink(&op->listing.ring);
		multimap_add(&table->by_context, &op->listing, op->context);
		op->listed = LISTED_BY_CONTEXT;
	}
}

bool cancel_operation(struct transport *transport, const struct endpoint *endpoint,
		      const void *context)
{
	index_operations(&transport->ops);
	for (struct multimap_node *node = multimap_first(&transport->ops.by_context, context); node;
	     node = multimap_next(node)) {
		struct op *op = container_of(node, struct op, listing);

		if (op->endpoint == endpoint) {
			cancel(op);
			return true;
		}
	}
	return false;
}

static void collect(struct list *chosen, struct op *op, const struct endpoint *endpoint)
{
	if (op->endpoint != endpoint)
		return;
	/* An inject has been copied and the program takes it as sent, so it is not cancelled. */
	if (op->flags & REQUEST_SILENT) {
		op->endpoint = NULL;
		op->done = NULL;
		return;
	}
	op_unlist(op);
	list_append(chosen, &op->listing.ring);
	op->listed = LISTED;
}

/* Collects first, since one cancellation may end other operations and unlink them. */
void cancel_all(struct transport *transport, const struct endpoint *endpoint)
{
	struct list chosen;

	list_init(&chosen);
	for_each_channel(&transport->channels, channel, transport_entry) {
		list_for_each(&state_of(channel)->ops, struct op, op, channel_entry)
			collect(&chosen, op, endpoint);
	}
	list_for_each(&transport->directory.peers, struct peer, peer, entry) {
		list_for_each(&peer->backlog, struct op, op, entry)
			collect(&chosen, op, endpoint);
	}
	while (!list_empty(&chosen))
		cancel(list_first(&chosen, struct op, listing.ring));
}

void cancel_on_abort(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);
	struct op *op = frame->tag ? op_find(channel, frame->tag, EXPECT_DATA) : state->incoming_op;

	if (!op || op->striped) {
		channel_violation(channel, "an abort of a transfer that is not under way");
		return;
	}
	if (op == state->incoming_op)
		state->incoming_op = NULL;
	op->expects = 0;
	op_note_error(op, -FI_EREMOTEIO, frame->payload, frame->length);
	op_release(op);
}
