/* Which requests wait for which. */
#include "protocol/session/gate.h"

#include "link/direct.h"
#include "protocol/session/channel.h"
#include "protocol/session/stripe.h"

/* Orders by the kind of the later request, and then by that of the earlier one. */
#define OF_READS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS)
#define OF_WRITES (FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS)
#define OF_SENDS (FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS)
#define AFTER_READS (FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR)
#define AFTER_WRITES (FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW)
#define AFTER_SENDS (FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_SAS)

uint64_t gate_simplify_order(uint64_t order)
{
	return order | (order & (FI_ORDER_RMA_RAR | FI_ORDER_ATOMIC_RAR) ? FI_ORDER_RAR : 0) |
	       (order & (FI_ORDER_RMA_RAW | FI_ORDER_ATOMIC_RAW) ? FI_ORDER_RAW : 0) |
	       (order & (FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_WAR) ? FI_ORDER_WAR : 0) |
	       (order & (FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_WAW) ? FI_ORDER_WAW : 0);
}

/* The orders in force that tie a request to earlier ones. */
static uint64_t orders_of(const struct op *op)
{
	uint64_t order = op->flags & FI_FENCE ? UINT64_MAX : op->transport->order;

	if (op->flags & FI_RMA)
		return order & (op->flags & FI_READ ? OF_READS : OF_WRITES);
	if (op->flags & FI_ATOMIC)
		return order & (OF_READS | OF_WRITES);
	/* What is no message either is the engine's own, and follows everything. */
	return op->flags & FI_SEND ? order & OF_SENDS : UINT64_MAX;
}

void gate_enter(struct op *op)
{
	struct peer *peer = op->peer;

	peer->started++;
	peer->reply_weight += op->reply_weight;
	if (op->gate == GATE_FENCES)
		return;
	peer->at_gate[op->gate]++;
	peer->gates |= GATE_BIT(op->gate);
	if (op->gate >= GATE_LONG_READ && peer->channel && gate_holds_messages(peer))
		peer->fast_channel = NULL;
}

/* Whether the peer has answered its frames, and so has read every frame before them. */
static bool was_answered(const struct op *op)
{
	return op->stage == STAGE_SENT && !op->error && op->direct != DIRECT_CARRIED_OUT &&
	       (op->wants_ack || (op->gate >= GATE_READ && op->gate <= GATE_LONG_WRITE));
}

void gate_leave(struct op *op)
{
	struct channel_state *state = state_of(op->channel);
	struct peer *peer = op->peer;

	peer->started--;
	peer->reply_weight -= op->reply_weight;
	if (was_answered(op) && op->messages > state->messages_read)
		state->messages_read = op->messages;
	if (op->gate != GATE_FENCES && --peer->at_gate[op->gate] == 0)
		peer->gates &= ~GATE_BIT(op->gate);
	if (op->gate >= GATE_LONG_READ)
		peer_update(peer);
	if (!list_empty(&peer->backlog) && peer->channel)
		channel_schedule(peer->channel);
}

static unsigned int gates_before_frames(const struct channel *channel, uint64_t orders)
{
	const struct direct_ops *direct = channel->ops->direct;
	unsigned int gates = GATE_BIT(GATE_BARRIER);

	if (orders & AFTER_READS)
		gates |= GATE_BIT(GATE_DIRECT_READ);
	/* Only what might change the memory has to wait for a long read. */
	if (orders & (FI_ORDER_WAR | FI_ORDER_SAR))
		gates |= GATE_BIT(GATE_LONG_READ);
	if (orders & AFTER_WRITES)
		gates |= GATE_BIT(GATE_LONG_WRITE) | GATE_BIT(GATE_NOTICED_WRITE) |
			 (direct && (direct->order & FI_ORDER_SAW) ? 0
								   : GATE_BIT(GATE_DIRECT_WRITE));
	return gates;
}

bool gate_holds_messages(const struct peer *peer)
{
	return peer->gates & gates_before_frames(peer->channel, peer->transport->order & OF_SENDS);
}

/* The target keeps the order among such writes, so they need not wait for each other here. */
static bool is_long_write(const struct op *op, const struct channel *channel)
{
	return (op->flags & (FI_RMA | FI_WRITE)) == (FI_RMA | FI_WRITE) &&
	       op->head_size + op->length > CHANNEL_SEND_MIN &&
	       ((channel->ops->register_buffer && op->length >= channel->zcopy_size) ||
		stripe_suits(channel, op->length));
}

bool gate_holds_frames(const struct op *op)
{
	const struct peer *peer = op->peer;
	unsigned int gates;

	if (op->direct == DIRECT_CARRIED_OUT)
		return peer->gates & GATE_BIT(GATE_BARRIER);
	if (((op->flags & FI_FENCE) && peer->started) ||
	    ((op->flags & FI_READ) && peer->reply_weight >= REPLY_WINDOW))
		return true;
	if (peer->gates < GATE_BIT(GATE_LONG_READ))
		return false;
	gates = gates_before_frames(peer->channel, orders_of(op));
	if (is_long_write(op, peer->channel)) {
		gates &= ~GATE_BIT(GATE_LONG_WRITE);
		if (peer->at_gate[GATE_LONG_WRITE] >= LONG_WRITE_LIMIT)
			return true;
	}
	return peer->gates & gates;
}

unsigned int gates_before_direct(const struct op *op, const struct channel *channel)
{
	uint64_t kept = channel->ops->direct->order, orders = orders_of(op);
	/* A barrier precedes a change of channels, and a link keeps its orders only on one. */
	unsigned int gates = kept ? GATE_BIT(GATE_BARRIER) : 0;

	if (orders & AFTER_READS)
		gates |= GATE_BIT(GATE_READ) | GATE_BIT(GATE_LONG_READ) | GATE_BIT(GATE_ATOMIC);
	if (orders & AFTER_WRITES)
		gates |= GATE_BIT(GATE_WRITE) | GATE_BIT(GATE_LONG_WRITE) | GATE_BIT(GATE_ATOMIC);
	if (orders & AFTER_READS & ~kept)
		gates |= GATE_BIT(GATE_DIRECT_READ);
	if (orders & AFTER_WRITES & ~kept)
		gates |= GATE_BIT(GATE_DIRECT_WRITE) | GATE_BIT(GATE_NOTICED_WRITE);
	return gates;
}

bool gate_follows_messages(const struct op *op)
{
	return orders_of(op) & AFTER_SENDS;
}
