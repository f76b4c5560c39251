/* Making, naming and ending operations. */
#include "protocol/session/op.h"

#include <stdlib.h>

#include "protocol/session/channel.h"
#include "protocol/session/observe.h"
#include "protocol/session/recall.h"
#include "protocol/session/transmit.h"
#include "protocol/session/transport.h"

#define INDEX_MASK ((UINT32_C(1) << OP_INDEX_BITS) - 1)

void op_table_init(struct op_table *table)
{
	*table = (struct op_table){ 0 };
	pool_init(&table->pool, sizeof(struct op));
	pool_init(&table->transfers, sizeof(struct transfer));
	list_init(&table->unindexed);
	multimap_init(&table->by_context);
}

void op_table_destroy(struct op_table *table)
{
	pool_destroy(&table->pool);
	pool_destroy(&table->transfers);
	multimap_destroy(&table->by_context);
	free(table->slots);
}

struct op *op_new(struct transport *transport, void (*done)(struct op *))
{
	struct op *op = pool_get(&transport->ops.pool);
	char *bytes = (char *)op;

	if (!op)
		return NULL;
	/* In pieces, because one memset of this size becomes a slow string instruction. */
	for (size_t done_size = 0; done_size < offsetof(struct op, own_iov); done_size += 64) {
		memset(bytes + done_size, 0, 64);
		__asm__ volatile("" ::: "memory");
	}
	list_init(&op->entry);
	list_init(&op->channel_entry);
	op->transport = transport;
	op->done = done;
	op->holds = 1;
	return op;
}

void op_attach(struct op *op, struct channel *channel)
{
	op->channel = channel;
	list_append(&state_of(channel)->ops, &op->channel_entry);
}

struct op *op_new_reply(struct channel *channel, void (*done)(struct op *))
{
	struct op *op = op_new(state_of(channel)->transport, done);

	if (op)
		op_attach(op, channel);
	else
		link_channel_down(channel, -FI_ENOMEM);
	return op;
}

void op_list(struct op *op)
{
	list_append(&op->transport->ops.unindexed, &op->listing.ring);
	op->listed = LISTED;
}

void op_unlist(struct op *op)
{
	if (op->listed == LISTED)
		list_unlink(&op->listing.ring);
	else if (op->listed == LISTED_BY_CONTEXT)
		multimap_remove(&op->transport->ops.by_context, &op->listing);
	op->listed = UNLISTED;
}

void op_set_payload(struct op *op, const struct buffer *iov, size_t count, size_t length)
{
	for (size_t i = 0; i < count; i++)
		op->own_iov[i] = iov[i];
	op->iov = op->own_iov;
	op->count = count;
	op->length = length;
}

static int add_slots(struct op_table *table)
{
	uint32_t count = table->slot_count ? 2 * table->slot_count : 64;
	struct op_slot *slots =
		count > INDEX_MASK + 1 ? NULL : reallocarray(table->slots, count, sizeof(*slots));

	if (!slots)
		return -FI_ENOMEM;
	for (uint32_t i = table->slot_count; i < count; i++)
		slots[i] = (struct op_slot){ .next_free = i + 1 };
	table->slots = slots;
	table->slot_count = count;
	return 0;
}

int op_assign_id(struct op *op)
{
	struct op_table *table = &op->transport->ops;
	uint32_t index = table->first_free;
	struct op_slot *slot;

	if (op->id)
		return 0;
	if (index == table->slot_count && add_slots(table))
		return -FI_ENOMEM;
	op->id = op_next_id(table);
	slot = &table->slots[index];
	table->first_free = slot->next_free;
	slot->op = op;
	slot->generation = (uint32_t)(op->id >> OP_INDEX_BITS);
	return 0;
}

struct op *op_find(struct channel *channel, uint64_t id, unsigned int reply)
{
	const struct op_table *table = &state_of(channel)->transport->ops;
	size_t index = id & INDEX_MASK;
	struct op *op = index < table->slot_count ? table->slots[index].op : NULL;

	if (!op || op->id != id || op->channel != channel || op->stage != STAGE_SENT)
		return NULL;
	return op->expects & reply ? op : NULL;
}

static void detach(struct op *op)
{
	struct channel *channel = op->channel;

	list_remove(&op->entry);
	list_remove(&op->channel_entry);
	if (unlikely(op->flags & FI_HMEM))
		pipeline_stop(op);
	if (op->registered)
		channel->ops->deregister_buffer(channel->link, op->registration);
	if (op->gate != GATE_NONE)
		gate_leave(op);
	if (op->offered)
		recall_forget(op);
	if (channel && unlikely(state_of(channel)->retiring))
		channel_schedule(channel);
}

static void dispose(struct op *op)
{
	struct op_table *table = &op->transport->ops;

	if (op->id) {
		table->slots[op->id & INDEX_MASK].op = NULL;
		table->slots[op->id & INDEX_MASK].next_free = table->first_free;
		table->first_free = op->id & INDEX_MASK;
	}
	if (op->peer) {
		if (unlikely(op->observed))
			observe_end(op);
		table->requests--;
		peer_release(op->peer);
	}
	if (unlikely(op->buffer || op->why)) {
		free(op->buffer);
		free(op->why);
	}
	pool_put(&table->pool, op);
}

void op_requeue(struct op *op)
{
	detach(op);
	list_append(op->peer->backlog.next, &op->entry);
	op->channel = NULL;
	op->holds = 1;
	op->lent = op->reply_weight = 0;
	op->stage = STAGE_WAITING;
	op->gate = GATE_NONE;
	op->expects = op->body_opcode = 0;
	op->whole = op->wants_ack = op->registered = false;
	op->moved = 0;
	/* Undo op->compose. Before it, the head held only RMA ranges or atomic operands. */
	op->control &= ~(FRAME_OPCODE_MASK | FRAME_KEYED);
	if (op->flags & FI_SEND)
		op->head_size = 0;
	else if (op->flags & FI_RMA)
		op->head_size = (op->tag & ACCESS_RANGES_MASK) * sizeof(struct wire_range);
}

void op_discard(struct op *op)
{
	op_unlist(op);
	detach(op);
	dispose(op);
}

void op_report_early(struct op *op)
{
	op_unlist(op);
	op->cancelled = true;
	if (op->observed)
		observe_end(op);
	if (op->done)
		op->done(op);
	op->done = NULL;
	op->endpoint = NULL;
}

void op_end(struct op *op, int error)
{
	if (!op->error)
		op->error = error;
	op_unlist(op);
	detach(op);
	if (op->done)
		op->done(op);
	dispose(op);
}

void op_note_error(struct op *op, int error, const char *why, size_t size)
{
	if (op->error)
		return;
	op->error = error;
	size = min_size(size, WHY_LIMIT);
	op->why = size ? calloc(1, size + 1) : NULL;
	for (size_t i = 0; op->why && i < size; i++) {
		char letter = why[i];

		op->why[i] = (char)(letter >= ' ' && letter <= '~' ? letter : '?');
	}
}
