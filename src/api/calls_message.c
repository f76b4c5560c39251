/*
 * fi_send, fi_recv and their relatives, tagged or not. A small send with nothing in its way goes
 * straight to the link, and a receive with nothing to match goes straight to its queue. Both give
 * up at anything unusual, and the call then becomes a request.
 */
#include "api/calls.h"
#include "protocol/endpoint/context.h"
#include "protocol/transfer/compose.h"

#define MSG_SEND (FI_MSG | FI_SEND)
#define MSG_RECV (FI_MSG | FI_RECV)
#define TAGGED_SEND (FI_TAGGED | FI_SEND)
#define TAGGED_RECV (FI_TAGGED | FI_RECV)
#define INJECT (FI_INJECT | REQUEST_SILENT)
#define DEFAULT_RX_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)
#define GATHER_LIMIT 256

fast_path bool send_fast(struct context *context, const struct request *request)
{
	struct endpoint *endpoint = &context->endpoint;
	struct peer *peer = transport_known_peer(context->transport, request->address);
	uint64_t flags = request->flags;
	enum transfer_kind kind = flags & FI_TAGGED ? TRANSFER_TAGGED : TRANSFER_MSG;
	const void *buffer = request->iov->iov_base;
	size_t length = request->iov->iov_len;
	struct channel *channel;
	uint64_t control;
	bool wants_ack;

	if (unlikely(!peer || !peer->fast_channel))
		return false;
	channel = peer->fast_channel;
	if (flags & FI_INJECT) {
		if (unlikely(length > endpoint->inject_size[kind]))
			return false;
	} else if (unlikely(length > min_size(channel->send_size, channel->eager_size))) {
		return false;
	}
	if (unlikely(length > endpoint->max_size[kind] || (!buffer && length) ||
		     (flags & (FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER | FI_MULTICAST))))
		return false;
	wants_ack = compose_wants_ack(flags, channel);
	if (unlikely(wants_ack) &&
	    (channel->safety == SAFE_WHEN_DONE || !request_has_room(context->transport)))
		return false;
	/* Charged first, so that the peer is not needed after the link's call. */
	peer->poll_budget -= (int64_t)(length + MESSAGE_WEIGHT);
	if (unlikely(peer->poll_budget < 0))
		return false;
	if (!(flags & REQUEST_SILENT))
		flags |= endpoint->tx_always;
	control = OP_MESSAGE | (uint64_t)queue_kind_of(flags) << FRAME_QUEUE_SHIFT |
		  (flags & FI_REMOTE_CQ_DATA ? FRAME_CQ_DATA : 0) |
		  (request->flags & REQUEST_SILENT ? FRAME_COMPLETED : 0) |
		  (flags & FI_COMPLETION ? FRAME_MAY_WAIT : 0) | (wants_ack ? FRAME_WANTS_ACK : 0);
	if (unlikely(channel->ops->send(channel, frame_with_length(control, length), request->tag,
					flags & FI_REMOTE_CQ_DATA ? request->data : 0, buffer,
					length)))
		return false;
	state_of(channel)->traffic.sent++;
	/* Keeps gcc from making seven vector instructions of the two additions. */
	atomic_signal_fence(memory_order_seq_cst);
	state_of(channel)->traffic.bytes_sent += length;
	if (unlikely(wants_ack))
		request_await_ack(context, channel, flags, request->context, request->tag, length);
	else
		endpoint_complete_send(endpoint, flags, request->context, length);
	return true;
}

/*
 * With `lean` it also gives up wherever it would have to call a function, so that its caller needs
 * no stack frame.
 */
fast_path bool receive_fast(struct context *context, const struct request *request, bool lean)
{
	enum queue_kind kind = queue_kind_of(request->flags);
	struct matcher *matcher = &context->queue->matchers[kind];
	struct pattern pattern = { request->tag, request->ignore, NULL };
	struct receive *receive;

	if (unlikely((request->flags &
		      (FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_TRIGGER)) ||
		     (!request->iov->iov_base && (lean || request->iov->iov_len))))
		return false;
	if (request->address != FI_ADDR_UNSPEC && context->directed[kind]) {
		struct peer *peer = context->transport ? transport_known_peer(context->transport,
									      request->address)
						       : NULL;

		if (unlikely(!peer || peer->identity->died))
			return false;
		pattern.source = peer->identity;
	}
	if (lean && unlikely(!context->queue->receives.free || matcher->waiting_count))
		return false;
	receive = receive_new(context->queue, pattern, request->flags, request->context);
	if (unlikely(!receive))
		return false;
	receive->iov[0] = host_buffer(request->iov->iov_base, request->iov->iov_len);
	receive->count = 1;
	receive->length = request->iov->iov_len;
	if (lean || likely(!matcher->waiting_count))
		matcher_post(matcher, &receive->posted);
	else
		receive_match_or_post(matcher, receive);
	return true;
}

/* A call that goes on as a request has not ended, and neither has a batch that it is part of. */
fast_path bool leave_shortcut(struct worker *worker, bool done)
{
	if (unlikely(worker->deferred_work) && !done)
		worker->more = worker->batched;
	worker_leave(worker);
	return done;
}

/* Returns true if the request, which has one buffer, is done with. */
fast_path bool try_shortcut(struct endpoint *endpoint, const struct request *request)
{
	bool receives = request->flags & FI_RECV, done;

	if (unlikely(!(receives ? endpoint->fast_receive : endpoint->fast_send)))
		return false;
	worker_enter(endpoint->worker);
	if (unlikely(request->flags & FI_MORE))
		worker_expect_more(endpoint->worker);
	done = receives ? receive_fast(context_at(endpoint), request, false)
			: send_fast(context_at(endpoint), request);
	return leave_shortcut(endpoint->worker, done);
}

/* The shortcuts for an endpoint whose buffers may be on a device, if this one is not. */
static out_of_line bool try_host_shortcut(struct endpoint *endpoint, const struct request *request)
{
	struct buffer buffer[IOV_LIMIT];
	bool done;

	if (request->count != 1 || !request->iov || request_buffers(endpoint, request, buffer))
		return false;
	worker_enter(endpoint->worker);
	if (request->flags & FI_MORE)
		worker_expect_more(endpoint->worker);
	done = request->flags & FI_RECV ? receive_fast(context_at(endpoint), request, false)
					: send_fast(context_at(endpoint), request);
	return leave_shortcut(endpoint->worker, done);
}

static out_of_line ssize_t submit_slowly(struct endpoint *endpoint, struct request *request)
{
	if (unlikely(request->flags & endpoint->host_shortcuts) &&
	    try_host_shortcut(endpoint, request))
		return 0;
	return request_submit(endpoint, request);
}

/* The vector and message forms of the calls share this one copy of the shortcuts. */
static out_of_line bool try_list_shortcut(struct endpoint *endpoint, const struct request *request)
{
	return try_shortcut(endpoint, request);
}

/* A short list, such as a header and a value, is sent as one buffer. */
static out_of_line bool try_gathered(struct endpoint *endpoint, const struct request *request)
{
	struct request whole = *request;
	char bytes[GATHER_LIMIT];

	if (!(request->flags & FI_SEND) || !endpoint->fast_send || request->count > IOV_LIMIT ||
	    iov_length(request->iov, request->count) > sizeof(bytes) ||
	    iov_has_null(request->iov, request->count))
		return false;
	whole.iov = &(struct iovec){ bytes, iov_gather(bytes, request->iov, request->count) };
	whole.count = 1;
	return try_list_shortcut(endpoint, &whole);
}

static ssize_t submit(struct fid_ep *ep, struct request *request)
{
	struct endpoint *endpoint = handle_of(ep)->endpoint;

	if (request->iov && (request->count == 1 ? try_list_shortcut(endpoint, request)
						 : try_gathered(endpoint, request)))
		return 0;
	return submit_slowly(endpoint, request);
}

/* `request` lacks only its buffer. It is in memory, and so costs stores, only on the slow path. */
fast_path ssize_t submit_buffer(struct fid_ep *ep, struct request request, const void *buffer,
				size_t length, void *desc)
{
	struct endpoint *endpoint = handle_of(ep)->endpoint;
	struct request copy;

	request.iov = &(struct iovec){ (void *)buffer, length };
	request.count = 1;
	if (likely(try_shortcut(endpoint, &request)))
		return 0;
	copy = request;
	copy.iov = &(struct iovec){ (void *)buffer, length };
	copy.descriptors = (void *[]){ desc };
	return submit_slowly(endpoint, &copy);
}

fast_path struct request new_send(struct fid_ep *ep, uint64_t flags, fi_addr_t to, uint64_t tag,
				  uint64_t data, void *context)
{
	if (!(flags & REQUEST_SILENT))
		flags |= default_tx_flags(handle_of(ep));
	return (struct request){ flags, context, to, tag, .data = data };
}

fast_path struct request new_receive(struct fid_ep *ep, uint64_t flags, fi_addr_t source,
				     uint64_t tag, uint64_t ignore, void *context)
{
	flags |= handle_of(ep)->rx_flags & DEFAULT_RX_FLAGS;
	if (unlikely(flags & FI_MULTI_RECV) && (flags & FI_TAGGED) &&
	    !(handle_of(ep)->endpoint->caps & FI_TAGGED_MULTI_RECV))
		flags &= ~FI_MULTI_RECV;
	return (struct request){ flags, context, source, tag, .ignore = ignore };
}

static inline ssize_t submit_list(struct fid_ep *ep, struct request request,
				  const struct iovec *iov, void **desc, size_t count)
{
	request.iov = iov;
	request.descriptors = desc;
	request.count = count;
	return submit(ep, &request);
}

int read_msg(const struct endpoint *endpoint, struct request *request, uint64_t kind,
	     const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return refuse_null_msg(endpoint);
	*request = (struct request){ .flags = kind,
				     .context = msg->context,
				     .address = msg->addr,
				     .data = msg->data,
				     .iov = msg->msg_iov,
				     .descriptors = msg->desc,
				     .count = msg->iov_count };
	return request_add_flags(endpoint, request, flags);
}

int read_tagged_msg(const struct endpoint *endpoint, struct request *request, uint64_t kind,
		    const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return refuse_null_msg(endpoint);
	*request = (struct request){ .flags = kind,
				     .context = msg->context,
				     .address = msg->addr,
				     .tag = msg->tag,
				     .ignore = msg->ignore,
				     .data = msg->data,
				     .iov = msg->msg_iov,
				     .descriptors = msg->desc,
				     .count = msg->iov_count };
	return request_add_flags(endpoint, request, flags);
}

static ssize_t submit_msg(struct fid_ep *ep, uint64_t kind, const struct fi_msg *msg,
			  uint64_t flags)
{
	struct request request;
	int error = read_msg(handle_of(ep)->endpoint, &request, kind, msg, flags);

	return error ? error : submit(ep, &request);
}

static ssize_t submit_tagged_msg(struct fid_ep *ep, uint64_t kind, const struct fi_msg_tagged *msg,
				 uint64_t flags)
{
	struct request request;
	int error = read_tagged_msg(handle_of(ep)->endpoint, &request, kind, msg, flags);

	return error ? error : submit(ep, &request);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t source,
			void *context)
{
	return submit_buffer(ep, new_receive(ep, MSG_RECV, source, 0, 0, context), buf, len, desc);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	return submit_list(ep, new_receive(ep, MSG_RECV, source, 0, 0, context), iov, desc, count);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return submit_msg(ep, MSG_RECV, msg, flags);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			void *context)
{
	return submit_buffer(ep, new_send(ep, MSG_SEND, to, 0, 0, context), buf, len, desc);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t to, void *context)
{
	return submit_list(ep, new_send(ep, MSG_SEND, to, 0, 0, context), iov, desc, count);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return submit_msg(ep, MSG_SEND, msg, flags);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
	return submit_buffer(ep, new_send(ep, MSG_SEND | INJECT, to, 0, 0, NULL), buf, len, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t to, void *context)
{
	return submit_buffer(ep, new_send(ep, MSG_SEND | FI_REMOTE_CQ_DATA, to, 0, data, context),
			     buf, len, desc);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t to)
{
	return submit_buffer(ep,
			     new_send(ep, MSG_SEND | INJECT | FI_REMOTE_CQ_DATA, to, 0, data, NULL),
			     buf, len, NULL);
}

struct fi_ops_msg msg_calls = {
	.size = sizeof(msg_calls),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static out_of_line ssize_t tagged_recv_slowly(struct fid_ep *ep, void *buf, size_t len, void *desc,
					      fi_addr_t source, uint64_t tag, uint64_t ignore,
					      void *context)
{
	return submit_buffer(ep, new_receive(ep, TAGGED_RECV, source, tag, ignore, context), buf,
			     len, desc);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t source,
			   uint64_t tag, uint64_t ignore, void *user_context)
{
	struct context *context = context_of(ep);
	struct request request = { .flags = TAGGED_RECV |
					    (handle_of(ep)->rx_flags & DEFAULT_RX_FLAGS),
				   .context = user_context,
				   .address = source,
				   .tag = tag,
				   .ignore = ignore,
				   .iov = &(struct iovec){ buf, len } };

	/* Queueing a receive adds no work for worker_leave(), so the bare lock will do. */
	if (likely(context->endpoint.fast_receive &&
		   lock_take_by_bias(&context->endpoint.worker->lock))) {
		bool done = receive_fast(context, &request, true);

		lock_release_by_bias(&context->endpoint.worker->lock);
		if (likely(done))
			return 0;
	}
	return tagged_recv_slowly(ep, buf, len, desc, source, tag, ignore, user_context);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return submit_list(ep, new_receive(ep, TAGGED_RECV, source, tag, ignore, context), iov,
			   desc, count);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return submit_tagged_msg(ep, TAGGED_RECV, msg, flags);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			   uint64_t tag, void *context)
{
	return submit_buffer(ep, new_send(ep, TAGGED_SEND, to, tag, 0, context), buf, len, desc);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	return submit_list(ep, new_send(ep, TAGGED_SEND, to, tag, 0, context), iov, desc, count);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return submit_tagged_msg(ep, TAGGED_SEND, msg, flags);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
			     uint64_t tag)
{
	return submit_buffer(ep, new_send(ep, TAGGED_SEND | INJECT, to, tag, 0, NULL), buf, len,
			     NULL);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return submit_buffer(ep,
			     new_send(ep, TAGGED_SEND | FI_REMOTE_CQ_DATA, to, tag, data, context),
			     buf, len, desc);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t to, uint64_t tag)
{
	return submit_buffer(
		ep, new_send(ep, TAGGED_SEND | INJECT | FI_REMOTE_CQ_DATA, to, tag, data, NULL),
		buf, len, NULL);
}

struct fi_ops_tagged tagged_calls = {
	.size = sizeof(tagged_calls),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
