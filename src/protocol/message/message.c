/* Matching what arrives, and keeping what is unexpected. */
#include "protocol/message/message.h"

#include <stdlib.h>

#include <rdma/fi_profile.h>

#include "object/offer.h"
#include "protocol/message/observe_receive.h"
#include "protocol/session/channel.h"
#include "protocol/session/transmit.h"

/* Far more than any link buffers: a peer that gets here is ignoring the throttle. */
#define PAST_THROTTLE_LIMIT ((size_t)256 << 20)
/* More than any endpoint may have outstanding. */
#define UNMATCHED_RTS_LIMIT ((size_t)1 << 21)

struct kept_rts {
	struct rts rts;
	struct list entry;
	struct hash_node node; /* in transport->unmatched_rts */
};

static struct kept_rts *kept_rts(struct message *message)
{
	return (struct kept_rts *)message->bytes;
}

static struct matcher *matcher_of(const struct envelope *envelope)
{
	return &envelope->receiver->queue->matchers[queue_kind_of(envelope->flags)];
}

static inline uint64_t completion_flags(enum queue_kind kind, uint64_t control)
{
	return FI_RECV | queue_flag(kind) | (control & FRAME_CQ_DATA ? FI_REMOTE_CQ_DATA : 0);
}

static inline void count_arrival(struct channel *channel, size_t length)
{
	state_of(channel)->traffic.received++;
	/* Keeps gcc from making seven vector instructions of the two additions. */
	atomic_signal_fence(memory_order_seq_cst);
	state_of(channel)->traffic.bytes_received += length;
}

static inline struct envelope open_envelope(struct channel *channel, const struct frame *frame,
					    size_t length)
{
	HOOKED(observe_message(channel, frame->control, frame->tag, length));
	count_arrival(channel, length);
	return (struct envelope){
		&state_of(channel)->transport->receivers[frame_context(frame->control)],
		state_of(channel)->peer,
		completion_flags(frame_queue(frame->control), frame->control),
		frame->tag,
		frame->data,
		length
	};
}

static struct owner_matcher *owner_matcher_of(const struct envelope *envelope)
{
	struct owner_matcher *owner = envelope->receiver->queue->owner;

	return unlikely(owner) && !(envelope->flags & FI_COLLECTIVE) ? owner : NULL;
}

/* Returns false if the channel has failed. *receive is NULL if nothing matches. */
fast_path bool match(struct channel *channel, const struct envelope *envelope,
		     struct receive **receive)
{
	struct matcher *matcher = matcher_of(envelope);
	struct posted *posted =
		matcher_find_posted(matcher, envelope->tag, envelope->peer->identity);
	struct owner_matcher *owner = posted ? NULL : owner_matcher_of(envelope);
	int error = 0;

	*receive = posted ? container_of(posted, struct receive, posted) : NULL;
	if (likely(posted && !((*receive)->flags & FI_MULTI_RECV))) {
		matcher_unpost(matcher, posted);
	} else if (posted) {
		*receive = receive_take_piece(*receive, matcher, envelope->length);
		error = *receive ? 0 : -FI_ENOMEM;
	} else if (owner) {
		error = owner->match(owner, envelope, receive);
	}
	if (error)
		link_channel_down(channel, error);
	return !error;
}

static size_t cost(const struct message *message)
{
	return message->has_payload ? sizeof(*message) + message->envelope.length : 0;
}

static void charge(struct channel *channel, size_t bytes)
{
	struct channel_state *state = state_of(channel);
	struct transport *transport = state->transport;

	transport->held_bytes += bytes;
	if (state->throttling) {
		state->bytes_past_throttle += bytes;
	} else if (transport->held_bytes > transport->settings->unexpected_size) {
		transport->throttling = state->throttling = true;
		state->bytes_past_throttle = 0;
		transmit_control(channel, OP_THROTTLE, 0, true, NULL, 0);
	}
}

static void refund(struct transport *transport, size_t bytes)
{
	transport->held_bytes -= bytes;
	if (likely(!transport->throttling) ||
	    transport->held_bytes > transport->settings->unexpected_size / 2)
		return;
	transport->throttling = false;
	for_each_channel(&transport->channels, channel, transport_entry) {
		if (state_of(channel)->throttling)
			transmit_control(channel, OP_THROTTLE, 0, false, NULL, 0);
		state_of(channel)->throttling = false;
	}
}

static struct message *new_message(struct channel *channel, const struct envelope *envelope,
				   enum message_state state)
{
	bool has_payload = state != MESSAGE_RENDEZVOUS;
	size_t size = has_payload ? envelope->length : sizeof(struct kept_rts);
	struct message *message;

	if (has_payload ? state_of(channel)->throttling &&
				  state_of(channel)->bytes_past_throttle > PAST_THROTTLE_LIMIT
			: state_of(channel)->rts_count >= UNMATCHED_RTS_LIMIT) {
		channel_violation(channel, "more unmatched messages than it is allowed");
		return NULL;
	}
	message = malloc(sizeof(*message) + size);
	if (!message) {
		link_channel_down(channel, -FI_ENOMEM);
		return NULL;
	}
	message->waiting.tag = envelope->tag;
	message->waiting.source = peer_hold(peer_hold(envelope->peer)->identity);
	message->envelope = *envelope;
	message->state = state;
	message->claimed = false;
	message->has_payload = has_payload;
	matcher_hold(matcher_of(envelope), &message->waiting);
	if (has_payload)
		charge(channel, cost(message));
	HOOKED(observe_unexpected(message, EVENT_BEGIN));
	if (unlikely(state_of(channel)->transport->on_unexpected))
		state_of(channel)->transport->on_unexpected(FI_EVENT_UNEXP_MSG_RECVD, envelope);
	return message;
}

/* NULL if the channel has failed. */
static struct message *keep(struct channel *channel, const struct envelope *envelope,
			    enum message_state state)
{
	struct message *message = new_message(channel, envelope, state);
	struct owner_matcher *owner = owner_matcher_of(envelope);

	if (owner)
		owner->hold(owner, message);
	return message;
}

static void unlist_rts(struct message *message)
{
	list_remove(&kept_rts(message)->entry);
	hash_remove(&state_of(message->channel)->transport->unmatched_rts,
		    &kept_rts(message)->node);
	state_of(message->channel)->rts_count--;
}

static void message_free(struct message *message)
{
	struct peer *peer = message->envelope.peer, *identity = message->waiting.source;

	HOOKED(observe_unexpected(message, EVENT_END));
	if (message->claimed) {
		hash_remove(&message->envelope.receiver->queue->claims, &message->claim);
		list_remove(&message->waiting.entry);
	} else {
		matcher_unhold(matcher_of(&message->envelope), &message->waiting);
	}
	if (message->state == MESSAGE_RENDEZVOUS)
		unlist_rts(message);
	else if (message->state == MESSAGE_UNLOADED)
		free(message->payload);
	refund(peer->transport, cost(message));
	free(message);
	peer_release(identity);
	peer_release(peer);
}

/* Drops a message whose payload will never come. A claimed one stays, to fail its receive. */
static void lose(struct message *message, int error)
{
	if (!message->claimed) {
		message_free(message);
		return;
	}
	if (message->state == MESSAGE_RENDEZVOUS)
		unlist_rts(message);
	message->state = MESSAGE_LOST;
	message->error = error;
}

void message_lose_rts(struct channel *channel)
{
	list_for_each_safe(&state_of(channel)->unmatched_rts, struct kept_rts, rts, entry)
		lose(container_of(rts, struct message, bytes), state_of(channel)->error);
}

/* Whether a message goes to the receive's first buffer, and completes nothing else. */
static inline bool fits_simply(const struct receive *receive, size_t length)
{
	return !(receive->flags & (FI_MULTI_RECV | RECEIVE_PIECE | COMPLETE_BY_HOOK | FI_HMEM)) &&
	       receive->count && receive->iov[0].length >= length;
}

/* The same for a piece of a multi-receive buffer, which must then be filled at once. */
static out_of_line bool fits_as_piece(struct receive *receive, size_t length)
{
	if ((receive->flags & RECEIVE_PIECE) && !hooks_enabled)
		receive_detach_piece(receive);
	return fits_simply(receive, length);
}

static out_of_line void fill_device(struct receive *receive, const struct envelope *envelope,
				    const void *payload)
{
	struct device_error error;
	int status =
		hmem_scatter(receive->iov, receive->count, 0, payload, envelope->length, &error);

	pipeline_log(envelope->peer->transport, PATH_WHOLE, false, envelope->length);
	receive_finish(receive, envelope, status, status ? error.reason : NULL);
}

/* Copies a whole payload to a receive that is not posted, and completes that. */
fast_path void fill(struct receive *receive, const struct envelope *envelope, const void *payload)
{
	struct endpoint *endpoint = envelope->receiver->endpoint;
	struct completion completion;

	if (unlikely((!fits_simply(receive, envelope->length) &&
		      !fits_as_piece(receive, envelope->length)) ||
		     !endpoint || hooks_enabled || (endpoint->caps & FI_SOURCE_ERR) ||
		     envelope->peer->transport->stopping)) {
		if (unlikely(receive->flags & FI_HMEM)) {
			fill_device(receive, envelope, payload);
			return;
		}
		buffer_scatter(receive->iov, receive->count, 0, payload, envelope->length);
		receive_finish(receive, envelope, 0, NULL);
		return;
	}
	copy_bytes(buffer_host_address(receive->iov), payload, envelope->length);
	completion = (struct completion){ { receive->context, envelope->flags, envelope->length,
					    receive->iov->address, envelope->data, envelope->tag },
					  receive_source(endpoint, envelope->peer) };
	endpoint_complete(endpoint, COUNT_RECV, receive->flags | endpoint->rx_always, completion);
	receive_free(receive);
}

/* The path of every message that arrives in one piece. */
static out_of_line void receive_eager(struct channel *channel, uint64_t control, uint64_t tag,
				      uint64_t data, const void *payload)
{
	struct frame frame = { control, tag, data, payload, frame_length(control) };
	struct envelope envelope = open_envelope(channel, &frame, frame.length);
	struct message *message;
	struct receive *receive;

	if (!match(channel, &envelope, &receive))
		return;
	if (receive) {
		fill(receive, &envelope, payload);
		return;
	}
	message = keep(channel, &envelope, MESSAGE_HERE);
	if (message)
		copy_bytes(message->bytes, payload, frame.length);
}

void message_on_whole(struct channel *channel, struct frame *frame)
{
	receive_eager(channel, frame->control, frame->tag, frame->data, frame->payload);
}

/*
 * The shortcut past receive_eager(), for a message that matches the oldest receive. Like the
 * shortcuts of src/api, it gives up at anything unusual. It makes no call before its last step, and
 * so needs no stack frame.
 */
fast_path void deliver(struct channel *channel, enum queue_kind kind, uint64_t control,
		       uint64_t tag, uint64_t data, const void *payload)
{
	const struct transport *transport = state_of(channel)->transport;
	struct queue *queue = transport->receivers->queue;
	struct matcher *matcher = &queue->matchers[kind];
	struct receive *receive = list_first(&matcher->posted, struct receive, posted.entry);
	const struct endpoint *endpoint = transport->receivers->endpoint;
	const struct peer *peer = state_of(channel)->peer;
	size_t length = frame_length(control);
	struct peer *source;
	struct cq *cq;
	void *buffer;

	if (unlikely(!matcher->posted_count || !(cq = endpoint->plain_rx_cq) ||
		     receive->posted.sequence ||
		     !pattern_matches(&receive->posted.pattern, tag, peer->identity) ||
		     !fits_simply(receive, length) ||
		     !((receive->flags | endpoint->rx_always) & FI_COMPLETION) ||
		     !cq_has_room(cq) ||
		     ((endpoint->caps & FI_SOURCE) && !transport_knows_source(transport, peer)))) {
		receive_eager(channel, control, tag, data, payload);
		return;
	}
	buffer = buffer_host_address(receive->iov);
	source = receive->posted.pattern.source;
	cq_write_quickly(cq,
			 (struct completion){ { receive->context, completion_flags(kind, control),
						length, buffer, data, tag },
					      endpoint->caps & FI_SOURCE ? peer->source
									 : FI_ADDR_NOTAVAIL });
	matcher_unpost_unindexed(matcher, &receive->posted);
	pool_put(&queue->receives, receive);
	/* Not the last reference: the source has matched the channel's peer, which holds it too. */
	if (source)
		source->references--;
	count_arrival(channel, length);
	copy_bytes(buffer, payload, length);
}

static out_of_line void deliver_untagged(struct channel *channel, uint64_t control, uint64_t tag,
					 uint64_t data, const void *payload)
{
	deliver(channel, QUEUE_MSG, control, tag, data, payload);
}

void message_deliver(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		     const void *payload)
{
	if (likely(frame_queue(control) == QUEUE_TAGGED))
		deliver(channel, QUEUE_TAGGED, control, tag, data, payload);
	else
		deliver_untagged(channel, control, tag, data, payload);
}

static void arrived(struct op *op)
{
	if (op->receive)
		receive_finish(op->receive, &op->envelope, op->error, op->why);
	else if (op->message && op->error)
		lose(op->message, op->error);
	else if (op->message)
		op->message->state = MESSAGE_HERE;
}

static struct op *new_arrival(struct channel *channel, const struct envelope *envelope)
{
	struct op *op = op_new_reply(channel, arrived);

	if (op) {
		op->stage = STAGE_SENT;
		op->length = envelope->length;
		op->envelope = *envelope;
		op->receive = NULL;
		op->message = NULL;
	}
	return op;
}

/* Sends the rest of the payload to a receive, or nowhere. */
static void set_destination(struct op *op, struct receive *receive)
{
	struct channel_state *state = state_of(op->channel);

	op->message = NULL;
	op->receive = receive;
	op->endpoint = receive ? op->envelope.receiver->endpoint : NULL;
	op->iov = receive ? receive->iov : NULL;
	op->count = receive ? receive->count : 0;
	if (receive && unlikely(receive->flags & FI_HMEM))
		pipeline_begin(op);
	if (state->sink_op == op) {
		state->sink.staged = pipeline_sink(op);
		state->sink.iov = op->iov;
		state->sink.count = op->count;
	}
}

/* Keeps an unexpected message whose payload `op` is to bring. False if the channel has failed. */
static bool keep_arriving(struct op *op)
{
	op->message = keep(op->channel, &op->envelope, MESSAGE_ARRIVING);
	if (!op->message)
		return false;
	op->message->op = op;
	op_set_payload(op, &(struct buffer){ op->message->bytes, op->length, NULL }, 1, op->length);
	return true;
}

struct op *message_begin(struct channel *channel, const struct frame *frame, size_t length)
{
	struct envelope envelope = open_envelope(channel, frame, length);
	struct op *op = new_arrival(channel, &envelope);
	struct receive *receive;

	if (!op || !match(channel, &envelope, &receive))
		return NULL;
	if (receive) {
		set_destination(op, receive);
		return op;
	}
	return keep_arriving(op) ? op : NULL;
}

void message_on_long(struct channel *channel, struct frame *frame)
{
	uint64_t length;

	if (state_of(channel)->incoming_op || !frame_take(frame, &length, sizeof(length)) ||
	    le64toh(length) - 1 >= EAGER_LIMIT)
		channel_violation(channel, "a malformed message");
	else
		state_of(channel)->incoming_op = message_begin(channel, frame, le64toh(length));
}

static void start_rendezvous(struct channel *channel, const struct envelope *envelope,
			     const struct rts *rts, struct receive *receive)
{
	struct op *op = new_arrival(channel, envelope);

	if (!op) {
		receive_finish(receive, envelope, -FI_ENOMEM, NULL);
		return;
	}
	receive->flags |= RECEIVE_BY_RENDEZVOUS;
	set_destination(op, receive);
	op->length = min_size(envelope->length, receive->length);
	rendezvous_pull(op, rts);
}

static uint64_t rts_hash(const struct channel *channel, uint64_t id)
{
	return hash_word(hash_word((uintptr_t)channel) + id);
}

/* NULL if the RTS has been matched already; its sender then gets the usual answer. */
static struct message *find_rts(const struct channel *channel, uint64_t id)
{
	const struct hash *unmatched_rts = &state_of(channel)->transport->unmatched_rts;

	for (struct hash_node *node = hash_chain(unmatched_rts, rts_hash(channel, id)); node;
	     node = node->next) {
		struct kept_rts *kept = container_of(node, struct kept_rts, node);
		struct message *message = container_of(kept, struct message, bytes);

		if (message->channel == channel && kept->rts.id == id)
			return message;
	}
	return NULL;
}

void message_on_recall(struct channel *channel, struct frame *frame)
{
	struct message *message = find_rts(channel, frame->tag);

	if (!message)
		return;
	lose(message, -FI_EREMOTEIO);
	rendezvous_say_done(channel, frame->tag, -FI_ECANCELED, NULL);
}

void message_on_unload(struct channel *channel, struct frame *frame)
{
	struct message *message = find_rts(channel, frame->tag);
	void *payload;

	if (!message)
		return;
	if (frame->length != message->envelope.length || frame->length > OFFER_INJECT_SIZE) {
		channel_violation(channel, "data that nothing asked for");
		return;
	}
	/* Without memory the RTS stays, and its sender goes on waiting for a receive. */
	payload = malloc(frame->length + 1);
	if (!payload)
		return;
	copy_bytes(payload, frame->payload, frame->length);
	unlist_rts(message);
	message->state = MESSAGE_UNLOADED;
	message->payload = payload;
	rendezvous_say_done(channel, frame->tag, 0, NULL);
}

/* Programs rely on short sends ending before their receives are posted. */
static void fetch_unexpected(struct channel *channel, const struct envelope *envelope,
			     const struct rts *rts)
{
	struct op *op;

	if (envelope->length - 1 >= EAGER_LIMIT)
		channel_violation(channel, "a malformed message");
	else if ((op = new_arrival(channel, envelope)) && keep_arriving(op))
		rendezvous_pull_at_once(op, rts);
}

void message_on_rts(struct channel *channel, struct frame *frame)
{
	struct envelope envelope;
	struct message *message;
	struct receive *receive;
	struct rts rts;
	size_t length;

	if (!rendezvous_take_rts(frame, &rts, &length)) {
		channel_violation(channel, "a malformed rendezvous request");
		return;
	}
	envelope = open_envelope(channel, frame, length);
	if (!match(channel, &envelope, &receive))
		return;
	if (receive) {
		start_rendezvous(channel, &envelope, &rts, receive);
		return;
	}
	if (frame_opcode(frame->control) == OP_EAGER_RTS) {
		fetch_unexpected(channel, &envelope, &rts);
		return;
	}
	message = keep(channel, &envelope, MESSAGE_RENDEZVOUS);
	if (!message)
		return;
	message->channel = channel;
	kept_rts(message)->rts = rts;
	list_append(&state_of(channel)->unmatched_rts, &kept_rts(message)->entry);
	hash_insert(&state_of(channel)->transport->unmatched_rts, &kept_rts(message)->node,
		    rts_hash(channel, rts.id));
	state_of(channel)->rts_count++;
}

static out_of_line void free_and_notify(struct message *message)
{
	struct envelope envelope = message->envelope;

	peer_hold(envelope.peer);
	message_free(message);
	envelope.peer->transport->on_unexpected(FI_EVENT_UNEXP_MSG_MATCHED, &envelope);
	peer_release(envelope.peer);
}

static void free_matched(struct message *message)
{
	if (unlikely(message->envelope.peer->transport->on_unexpected))
		free_and_notify(message);
	else
		message_free(message);
}

static size_t bytes_arrived(const struct op *op)
{
	const struct channel_state *state = state_of(op->channel);

	return state->sink_op == op ? state->sink.offset : op->moved;
}

void message_receive(struct message *message, struct receive *receive)
{
	const struct envelope *envelope = &message->envelope;
	struct device_error error;

	switch (message->state) {
	case MESSAGE_HERE:
	case MESSAGE_UNLOADED:
		fill(receive, envelope,
		     message->state == MESSAGE_HERE ? message->bytes : message->payload);
		break;
	case MESSAGE_ARRIVING:
		pipeline_check(message->op,
			       hmem_scatter(receive->iov, receive->count, 0, message->bytes,
					    bytes_arrived(message->op), &error),
			       &error);
		set_destination(message->op, receive);
		break;
	case MESSAGE_RENDEZVOUS:
		start_rendezvous(message->channel, envelope, &kept_rts(message)->rts, receive);
		break;
	default:
		receive_finish(receive, envelope, message->error, NULL);
	}
	free_matched(message);
}

void message_discard(struct message *message)
{
	if (message->state == MESSAGE_ARRIVING)
		set_destination(message->op, NULL);
	else if (message->state == MESSAGE_RENDEZVOUS)
		rendezvous_say_done(message->channel, kept_rts(message)->rts.id, 0, NULL);
	free_matched(message);
}

void message_claim(struct message *message, void *context)
{
	struct queue *queue = message->envelope.receiver->queue;

	matcher_unhold(matcher_of(&message->envelope), &message->waiting);
	message->claimed = true;
	list_append(&queue->claimed, &message->waiting.entry);
	hash_insert(&queue->claims, &message->claim, hash_word((uintptr_t)context));
}

struct message *message_find_claimed(struct queue *queue, void *context)
{
	struct hash_node *node = hash_find(&queue->claims, hash_word((uintptr_t)context));

	return node ? container_of(node, struct message, claim) : NULL;
}

static void drop_listed(struct list *list, const struct transport *transport)
{
	list_for_each_safe(list, struct message, message, waiting.entry) {
		if (message->envelope.peer->transport == transport)
			message_free(message);
	}
}

void message_drop_all(struct queue *queue, const struct transport *transport)
{
	for (int kind = 0; kind < QUEUE_KINDS; kind++)
		drop_listed(&queue->matchers[kind].waiting, transport);
	drop_listed(&queue->claimed, transport);
}
