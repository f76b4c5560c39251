/* Posting, peeking, cancelling and completing receives. */
#include "protocol/message/receive.h"

#include "protocol/message/message.h"
#include "protocol/message/observe_receive.h"
#include "protocol/session/identity.h"

static const void *context_of_receive(const struct posted *posted)
{
	return container_of(posted, struct receive, posted)->context;
}

void queue_init(struct queue *queue)
{
	for (int kind = 0; kind < QUEUE_KINDS; kind++)
		matcher_init(&queue->matchers[kind], context_of_receive);
	pool_init(&queue->receives, sizeof(struct receive));
	hash_init(&queue->claims);
	list_init(&queue->claimed);
}

void queue_destroy(struct queue *queue)
{
	for (int kind = 0; kind < QUEUE_KINDS; kind++)
		matcher_destroy(&queue->matchers[kind]);
	pool_destroy(&queue->receives);
	hash_destroy(&queue->claims);
	if (queue->owner)
		queue->owner->destroy(queue->owner);
}

static bool is_posted(const struct receive *receive)
{
	return !list_empty(&receive->posted.entry);
}

/* Ends a receive with no completion. A hook is still called, so that it can free its memory. */
static void drop_silently(struct receive *receive)
{
	struct completion_hook *hook = receive->context;

	if (receive->flags & COMPLETE_BY_HOOK)
		hook->done(hook, NULL, NULL);
}

/* Ends a receive that no message has, and that is not posted. */
static void end_unmatched(struct endpoint *endpoint, struct receive *receive, int error)
{
	uint64_t multi = receive->flags & FI_MULTI_RECV;

	if (multi && receive->pieces) {
		receive->release_error = error;
		return;
	}
	HOOKED(observe_receive_end(receive, NULL, error));
	if (endpoint)
		request_report(endpoint, receive->flags, NULL, NULL,
			       &(struct fi_cq_err_entry){
				       .op_context = receive->context,
				       .flags = (receive->flags & COMPLETION_FLAGS) | multi,
				       .tag = receive->posted.pattern.tag,
				       .err = -error,
				       .src_addr = FI_ADDR_NOTAVAIL });
	else
		drop_silently(receive);
	receive_free(receive);
}

static void withdraw(struct endpoint *endpoint, struct matcher *matcher, struct posted *posted,
		     int error)
{
	matcher_unpost(matcher, posted);
	end_unmatched(endpoint, container_of(posted, struct receive, posted), error);
}

/* Ends every receive for `source`, or every one at all if that is NULL. */
static void end_matching(struct endpoint *endpoint, struct matcher *matcher, const void *source,
			 int error)
{
	while (matcher->posted_count) {
		struct posted *posted = source ? matcher_find_source(matcher, source)
					       : list_first(&matcher->posted, struct posted, entry);

		if (!posted)
			break;
		withdraw(endpoint, matcher, posted, error);
	}
}

static void end_posted(struct endpoint *endpoint, struct queue *queue, const void *source,
		       int error)
{
	for (int kind = 0; kind < QUEUE_KINDS; kind++)
		end_matching(endpoint, &queue->matchers[kind], source, error);
}

void queue_drop_receives(struct queue *queue)
{
	end_posted(NULL, queue, NULL, -FI_ECANCELED);
}

void receive_fail_directed(struct peer *peer, int error)
{
	const struct transport *transport = peer->transport;
	/* All the receives of a connected endpoint are for its one peer, unless they are shared. */
	bool all = transport->role->type == FI_EP_MSG && !transport->shared_peers && peer->was_up;

	for (size_t i = 0; i < transport->receiver_count; i++)
		end_posted(transport->receivers[i].endpoint, transport->receivers[i].queue,
			   all ? NULL : peer->identity, error);
}

void receive_fail_collective(struct peer *peer, int error)
{
	const struct receive_context *receiver = peer->transport->receivers;

	end_matching(receiver->endpoint, &receiver->queue->matchers[QUEUE_COLLECTIVE],
		     peer->identity, error);
}

void receive_redirect(const struct transport *transport, struct peer *from, struct peer *to)
{
	for (size_t i = 0; from != to && i < transport->receiver_count; i++) {
		for (int kind = 0; kind < QUEUE_KINDS; kind++) {
			size_t count = matcher_change_source(
				&transport->receivers[i].queue->matchers[kind], from, to);

			/* The caller holds `from` too. */
			to->references += count;
			from->references -= count;
		}
	}
}

bool receive_cancel(struct endpoint *endpoint, struct queue *queue, void *context)
{
	for (int kind = 0; kind < QUEUE_KINDS; kind++) {
		struct matcher *matcher = &queue->matchers[kind];
		struct posted *posted = matcher_find_context(matcher, context);

		if (posted) {
			withdraw(endpoint, matcher, posted, -FI_ECANCELED);
			return true;
		}
	}
	return false;
}

struct receive *receive_take_piece(struct receive *receive, struct matcher *matcher, size_t length)
{
	struct receive *piece =
		receive_new(receive->queue, (struct pattern){ 0 },
			    (receive->flags & ~FI_MULTI_RECV) | RECEIVE_PIECE, receive->context);

	if (!piece)
		return NULL;
	piece->buffer = receive;
	piece->length = min_size(length, receive->length);
	piece->iov[0] = receive->iov[0];
	piece->iov[0].length = piece->length;
	piece->count = 1;
	receive->iov[0].address = (char *)receive->iov[0].address + piece->length;
	receive->length -= piece->length;
	receive->pieces++;
	if (receive->length < receive->least_free || !receive->length)
		matcher_unpost(matcher, &receive->posted);
	return piece;
}

void receive_detach_piece(struct receive *piece)
{
	if (!is_posted(piece->buffer))
		return;
	piece->buffer->pieces--;
	piece->flags &= ~RECEIVE_PIECE;
}

/* Under FI_SOURCE_ERR, a message from outside the AV is an error that carries the address. */
static void name_source(const struct endpoint *endpoint, struct peer *peer,
			struct fi_cq_err_entry *result)
{
	result->src_addr = receive_source(endpoint, peer);
	if (result->src_addr == FI_ADDR_NOTAVAIL && (endpoint->caps & FI_SOURCE_ERR) &&
	    !result->err && !(result->flags & FI_COLLECTIVE) && peer->transport->av &&
	    !identity_in_av(peer)) {
		result->err = FI_EADDRNOTAVAIL;
		result->err_data = peer->name;
		result->err_data_size = peer->name_size;
	}
}

void receive_finish(struct receive *receive, const struct envelope *envelope, int error,
		    const char *why)
{
	struct endpoint *endpoint =
		envelope->peer->transport->stopping ? NULL : envelope->receiver->endpoint;
	struct receive *buffer = receive->flags & RECEIVE_PIECE ? receive->buffer : NULL;
	bool last_piece = buffer && --buffer->pieces == 0 && !is_posted(buffer);
	size_t placed = error ? 0 : min_size(envelope->length, receive->length);
	uint64_t flags = receive->flags;
	struct fi_cq_err_entry result = { .op_context = receive->context,
					  .flags = envelope->flags,
					  .len = placed,
					  .buf = receive->count ? receive->iov[0].address : NULL,
					  .data = envelope->data,
					  .tag = envelope->tag,
					  .olen = error ? 0 : envelope->length - placed,
					  .err = -error };

	if (result.olen)
		result.err = FI_ETRUNC;
	HOOKED(observe_receive_end(receive, envelope, result.err));
	if (last_piece && !buffer->release_error) {
		result.flags |= FI_MULTI_RECV;
		flags |= FI_COMPLETION;
	}
	if (endpoint) {
		name_source(endpoint, envelope->peer, &result);
		request_report(endpoint, flags | endpoint->rx_always, envelope->peer, why, &result);
	} else {
		drop_silently(receive);
	}
	receive_free(receive);
	if (last_piece)
		end_unmatched(buffer->release_error ? endpoint : NULL, buffer,
			      buffer->release_error);
}

/* A peek or a discard is no receive, so it always makes a CQ entry and is never counted. */
static void report_peek(struct endpoint *endpoint, const struct request *request,
			const struct message *message)
{
	struct fi_cq_err_entry result = { .op_context = request->context,
					  .flags = request->flags & COMPLETION_FLAGS,
					  .tag = request->tag,
					  .err = FI_ENOMSG,
					  .src_addr = FI_ADDR_NOTAVAIL };

	if (message) {
		const struct envelope *envelope = &message->envelope;

		if (envelope->receiver->endpoint)
			endpoint = envelope->receiver->endpoint;
		result = (struct fi_cq_err_entry){
			request->context,     envelope->flags,
			envelope->length,     .data = envelope->data,
			.tag = envelope->tag, .src_addr = receive_source(endpoint, envelope->peer)
		};
	}
	endpoint_report(endpoint, FI_COMPLETION | COMPLETE_UNCOUNTED, &result);
}

static int peek(struct endpoint *endpoint, struct queue *queue, const struct request *request,
		const struct pattern *pattern)
{
	struct matcher *matcher = &queue->matchers[queue_kind_of(request->flags)];
	struct message *message = message_find(matcher, pattern);

	report_peek(endpoint, request, message);
	if (message && (request->flags & FI_DISCARD))
		message_discard(message);
	else if (message && (request->flags & FI_CLAIM))
		message_claim(message, request->context);
	return 0;
}

static struct receive *receive_for(const struct endpoint *endpoint, struct queue *queue,
				   const struct request *request, struct pattern pattern)
{
	struct receive *receive = receive_new(queue, pattern, request->flags, request->context);

	if (!receive)
		return NULL;
	receive->flags |= request_buffers(endpoint, request, receive->iov);
	receive->count = request->count;
	receive->length = request->length;
	HOOKED(observe_receive_post(receive));
	return receive;
}

static int take_claimed(struct endpoint *endpoint, struct queue *queue,
			const struct request *request)
{
	struct message *message = message_find_claimed(queue, request->context);
	struct receive *receive;

	if (!message)
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "no message was claimed with context %p\n", request->context);
	if (request->flags & FI_DISCARD) {
		report_peek(endpoint, request, message);
		message_discard(message);
		return 0;
	}
	receive = receive_for(endpoint, queue, request, (struct pattern){ 0 });
	if (!receive)
		return -FI_ENOMEM;
	receive->flags &= ~FI_MULTI_RECV;
	message_receive(message, receive);
	return 0;
}

static void post_buffer(struct matcher *matcher, struct receive *buffer, size_t least_free)
{
	bool more = true;

	buffer->pieces = 0;
	buffer->least_free = least_free;
	buffer->release_error = 0;
	matcher_post(matcher, &buffer->posted);
	while (more) {
		struct message *message = message_find(matcher, &buffer->posted.pattern);
		struct receive *piece =
			message ? receive_take_piece(buffer, matcher, message->envelope.length)
				: NULL;

		more = piece && is_posted(buffer);
		if (piece)
			message_receive(message, piece);
	}
}

void receive_match_or_post(struct matcher *matcher, struct receive *receive)
{
	struct message *message = message_find(matcher, &receive->posted.pattern);

	if (message)
		message_receive(message, receive);
	else
		matcher_post(matcher, &receive->posted);
}

int receive_start(struct endpoint *endpoint, struct queue *queue, const struct request *request,
		  struct pattern pattern)
{
	struct matcher *matcher = &queue->matchers[queue_kind_of(request->flags)];
	struct receive *receive;

	if (request->flags & FI_PEEK)
		return peek(endpoint, queue, request, &pattern);
	if (request->flags & FI_CLAIM)
		return take_claimed(endpoint, queue, request);
	receive = receive_for(endpoint, queue, request, pattern);
	if (!receive)
		return -FI_ENOMEM;
	if (request->flags & FI_MULTI_RECV)
		post_buffer(matcher, receive, request->least_free);
	else
		receive_match_or_post(matcher, receive);
	return 0;
}
