/* Describes channels and operations to the hooks. */
#include "protocol/session/observe.h"

#include "base/random.h"
#include "base/sha256.h"
#include "hook/summary.h"

enum {
	OBSERVED_POSTED = 1,
	OBSERVED_BEGUN = 2,
	OBSERVED_SENT = 4,
};

void observe_describe_peer(struct hook_peer *result, const struct peer *peer,
			   const struct channel *channel)
{
	result->key = peer ? hash_bytes(peer->name, peer->name_size) : 0;
	result->rank = peer ? peer_rank(peer) : NO_RANK;
	result->path = channel ? channel->link->kind : NULL;
	if (result->rank != NO_RANK)
		return;
	if (peer && peer->transport)
		peer_describe(peer, result->address, sizeof(result->address));
	else
		strcpy(result->address, "unknown");
}

/* Connections */

static bool is_blank_token(const struct token *token)
{
	return !memcmp(token, &(struct token){ 0 }, sizeof(*token));
}

/* A hash, because whoever has a session's token can take the session over. */
static void name_channel(struct channel *channel, const struct token *token)
{
	uint8_t digest[SHA256_SIZE];
	uint64_t name;

	if (is_blank_token(token))
		return;
	sha256(token, sizeof(*token), digest);
	memcpy(&name, digest, sizeof(name));
	state_of(channel)->observed.name = le64toh(name) | 1;
}

static void record_connection(struct channel *channel, enum event_phase phase, const char *name,
			      int error)
{
	const struct channel_state *state = state_of(channel);
	struct hook_peer peer;
	struct event event;

	if (!event_start(&event, phase, name, hook_now(), state->observed.name))
		return;
	observe_describe_peer(&peer, state->peer, channel);
	event_peer(&event, &peer);
	event_error(&event, error);
	event_write(&event);
}

void observe_hello(struct channel *channel, struct token *token)
{
	if (!state_of(channel)->outbound || !(hooks_enabled & HOOK_TRACE))
		return;
	if (is_blank_token(token))
		random_fill(token, sizeof(*token));
	name_channel(channel, token);
	record_connection(channel, EVENT_BEGIN, "connect", 0);
}

void observe_answer(struct channel *channel, const struct token *token)
{
	struct hook_peer peer;

	observe_describe_peer(&peer, state_of(channel)->peer, channel);
	summary_name_peer(&peer);
	if (state_of(channel)->outbound) {
		record_connection(channel, EVENT_END, "connect", 0);
	} else {
		name_channel(channel, token);
		record_connection(channel, EVENT_MARK, "accepted", 0);
	}
}

void observe_close(struct channel *channel)
{
	const struct channel_state *state = state_of(channel);

	if (state->hello_received)
		record_connection(channel, EVENT_MARK, "disconnected",
				  channel->closing ? 0 : state->error);
	else if (state->observed.name)
		record_connection(channel, EVENT_END, "connect", state->error);
}

/* The name of the arrow of the channel's next message in one direction, or 0. */
static uint64_t next_arrow(struct channel *channel, bool ours)
{
	struct channel_state *state = state_of(channel);
	uint64_t number = state->observed.messages[ours]++;

	if (!state->observed.name)
		return 0;
	return hash_word(state->observed.name + 2 * number + (ours == state->outbound));
}

/* Requests */

static void describe_request(struct hook_transfer *transfer, const struct op *op)
{
	transfer->flags = op->flags;
	transfer->tag = op->tag;
	transfer->length = op->size;
	transfer->protocol = NULL;
	observe_describe_peer(&transfer->peer, op->peer,
			      op->channel ? op->channel : op->peer->channel);
}

static void begin(struct op *op)
{
	struct hook_transfer transfer;

	if ((op->observed & OBSERVED_BEGUN) || !(hooks_enabled & HOOK_TRACE))
		return;
	op->observed |= OBSERVED_BEGUN;
	describe_request(&transfer, op);
	hook_span(EVENT_BEGIN, hook_operation_name(op->flags), op->posted, op, &transfer, 0);
}

void observe_post(struct op *op)
{
	op->observed = OBSERVED_POSTED;
	op->posted = hook_now();
	/* An inject may yet be refused, again and again. Its span begins when it has left. */
	if (!(op->flags & REQUEST_SILENT))
		begin(op);
}

static bool is_neighbour_by_network(const struct channel *channel)
{
	const struct transport *transport = state_of(channel)->transport;
	const struct host_ops *hosts = transport->class->addresses->hosts;
	const struct peer *peer = state_of(channel)->peer;

	return hosts && transport->role->type == FI_EP_RDM &&
	       strcmp(channel->link->kind, "shm") != 0 &&
	       hosts->same_host(peer->name, transport->link->name) &&
	       memcmp(peer->name, transport->link->name, peer->name_size) != 0;
}

void observe_send(struct op *op, struct channel *channel)
{
	bool is_message = op->flags & FI_SEND;
	struct hook_transfer transfer;

	begin(op);
	op->observed |= OBSERVED_SENT;
	describe_request(&transfer, op);
	transfer.peer.path = channel->link->kind;
	/* At the time of the post, since by now the peer may have recorded the arrival. */
	hook_sent(&transfer, op->posted, is_message ? next_arrow(channel, true) : 0);
	if (is_neighbour_by_network(channel))
		hook_slow_path(SLOW_NEIGHBOUR, channel->link->kind);
	if (is_message && state_of(channel)->throttled && op->size <= channel->eager_size)
		hook_slow_path(SLOW_THROTTLED, channel->link->kind);
}

static const char *protocol_of(const struct op *op)
{
	bool zero_copy = (op->control & FRAME_KEYED) && !op->body_opcode && !op->moved;

	if (!(op->observed & OBSERVED_SENT))
		return NULL;
	if (op->direct == DIRECT_CARRIED_OUT)
		return "direct";
	if (!(op->flags & FI_SEND))
		return op->striped ? "striped" : zero_copy ? "zero-copy" : "frames";
	if (frame_opcode(op->control) != OP_RTS)
		return "eager";
	if (op->striped)
		return "rendezvous, striped";
	return zero_copy && !op->error ? "rendezvous, zero-copy" : "rendezvous";
}

void observe_end(struct op *op)
{
	struct hook_transfer transfer;

	if (op->error)
		begin(op);
	if (op->observed & OBSERVED_BEGUN) {
		describe_request(&transfer, op);
		transfer.protocol = protocol_of(op);
		hook_span(EVENT_END, hook_operation_name(op->flags), hook_now(), op, &transfer,
			  op->error);
	}
	op->observed = 0;
}

/* Arrivals */

static void record_arrival(struct channel *channel, struct hook_transfer *transfer, uint64_t arrow)
{
	observe_describe_peer(&transfer->peer, state_of(channel)->peer, channel);
	hook_arrived(transfer, arrow);
}

void observe_message(struct channel *channel, uint64_t control, uint64_t tag, size_t length)
{
	struct hook_transfer transfer = {
		.flags = FI_RECV | (frame_queue(control) == QUEUE_TAGGED ? FI_TAGGED : 0),
		.tag = tag,
		.length = length,
		.protocol = frame_opcode(control) == OP_RTS ? "rendezvous" : "eager"
	};

	record_arrival(channel, &transfer, next_arrow(channel, false));
}

void observe_access(struct channel *channel, uint64_t flags, size_t length)
{
	record_arrival(channel, &(struct hook_transfer){ flags, .length = length }, 0);
}
