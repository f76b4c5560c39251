/*
 * fi_send, fi_recv and their relatives, tagged or not. A small send with nothing in its way goes
 * straight to the link, and a receive with nothing to match goes straight to its queue. Both give
 * up, having changed nothing, at anything unusual, and the call then becomes a request.
 */
#include "api/calls.h"
#include "protocol/transfer/compose.h"

#define MSG_SEND (FI_MSG | FI_SEND)
#define MSG_RECV (FI_MSG | FI_RECV)
#define TAGGED_SEND (FI_TAGGED | FI_SEND)
#define TAGGED_RECV (FI_TAGGED | FI_RECV)
#define INJECT (FI_INJECT | REQUEST_SILENT)

/* Each entry point needs its own copy of a fast path, with its own constants folded in. */
#define fast_path static inline __attribute__((always_inline))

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
		     (flags & (FI_MATCH_COMPLETE | FI_FENCE | FI_TRIGGER)) ||
		     peer->poll_budget < (int64_t)(length + MESSAGE_WEIGHT)))
		return false;
	wants_ack = compose_wants_ack(flags, channel);
	if (unlikely(wants_ack) && (channel->confirms || !request_has_room(context->transport)))
		return false;
	if (!(flags & REQUEST_SILENT))
		flags |= endpoint->tx_always;
	control = OP_MESSAGE | (uint64_t)queue_kind_of(flags) << FRAME_QUEUE_SHIFT |
		  (flags & FI_REMOTE_CQ_DATA ? FRAME_CQ_DATA : 0) |
		  (flags & FI_COMPLETION ? FRAME_MAY_WAIT : 0) | (wants_ack ? FRAME_WANTS_ACK : 0);
	if (unlikely(channel->ops->send(channel, frame_with_length(control, length), request->tag,
					flags & FI_REMOTE_CQ_DATA ? request->data : 0, buffer,
					length)))
		return false;
	peer->poll_budget -= (int64_t)(length + MESSAGE_WEIGHT);
	state_of(channel)->traffic.sent++;
	state_of(channel)->traffic.bytes_sent += length;
	if (unlikely(wants_ack))
		request_await_ack(context, channel, flags, request->context, request->tag, length);
	else
		endpoint_complete(endpoint, COUNT_SEND, flags,
				  (struct completion){ { request->context, flags & COMPLETION_FLAGS,
							 length, NULL, 0, 0 },
						       FI_ADDR_NOTAVAIL });
	return true;
}

/* With `lean` it also gives up at anything that takes a call, and so saves no register. */
fast_path bool receive_fast(struct context *context, const struct request *request, bool lean)
{
	enum queue_kind kind = queue_kind_of(request->flags);
	struct matcher *matcher = &context->queue->matchers[kind];
	struct pattern pattern = { request->tag, request->ignore, NULL };
	struct receive *receive;

	if (unlikely((request->flags &
		      (FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_TRIGGER)) ||
		     (!request->iov->iov_base && request->iov->iov_len)))
		return false;
	if (lean && unlikely(!context->queue->receives.free || matcher->waiting_count))
		return false;
	if (request->address != FI_ADDR_UNSPEC && context->directed[kind]) {
		struct peer *peer = context->transport ? transport_known_peer(context->transport,
									      request->address)
						       : NULL;

		if (unlikely(!peer || peer->identity->died))
			return false;
		pattern.source = peer->identity;
	}
	receive = receive_new(context->queue, pattern, request->flags, request->context);
	if (unlikely(!receive))
		return false;
	receive->iov[0] = *request->iov;
	receive->count = 1;
	receive->length = request->iov->iov_len;
	if (lean || likely(!matcher->waiting_count))
		matcher_post(matcher, &receive->posted);
	else
		receive_match_or_post(matcher, receive);
	return true;
}

fast_path ssize_t submit(struct context *context, struct request request)
{
	struct worker *worker = context->endpoint.worker;

	if (likely(context->endpoint.enabled && request.count == 1 && request.iov)) {
		bool done;

		worker_enter(worker);
		done = request.flags & FI_RECV ? receive_fast(context, &request, false)
					       : send_fast(context, &request);
		worker_leave(worker);
		if (likely(done))
			return 0;
	}
	/* Copies, so that the fast path never needs the originals in memory. */
	if (request.count == 1 && request.iov) {
		struct iovec iov = *request.iov;
		struct request copy = request;

		copy.iov = &iov;
		return request_submit(context, &copy);
	}
	return request_submit(context, &(struct request){ .flags = request.flags,
							  .context = request.context,
							  .address = request.address,
							  .tag = request.tag,
							  .ignore = request.ignore,
							  .data = request.data,
							  .iov = request.iov,
							  .count = request.count });
}

fast_path ssize_t send_list(struct fid_ep *ep, uint64_t flags, const struct iovec *iov,
			    size_t count, fi_addr_t address, uint64_t tag, uint64_t data,
			    void *context)
{
	if (!(flags & REQUEST_SILENT))
		flags |= default_tx_flags(handle_of(ep));
	return submit(context_of(ep), (struct request){ .flags = flags,
							.context = context,
							.address = address,
							.tag = tag,
							.data = data,
							.iov = iov,
							.count = count });
}

fast_path ssize_t send_buffer(struct fid_ep *ep, uint64_t flags, const void *buffer, size_t length,
			      fi_addr_t address, uint64_t tag, uint64_t data, void *context)
{
	return send_list(ep, flags, &(struct iovec){ (void *)buffer, length }, 1, address, tag,
			 data, context);
}

fast_path ssize_t receive_list(struct fid_ep *ep, uint64_t flags, const struct iovec *iov,
			       size_t count, fi_addr_t address, uint64_t tag, uint64_t ignore,
			       void *user_context)
{
	struct context *context = context_of(ep);

	flags |= handle_of(ep)->rx_flags & (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER);
	if (unlikely(flags & FI_MULTI_RECV) && (flags & FI_TAGGED) &&
	    !(context->endpoint.caps & FI_TAGGED_MULTI_RECV))
		flags &= ~FI_MULTI_RECV;
	return submit(context, (struct request){ .flags = flags,
						 .context = user_context,
						 .address = address,
						 .tag = tag,
						 .ignore = ignore,
						 .iov = iov,
						 .count = count });
}

int read_msg(struct context *context, struct request *request, uint64_t kind,
	     const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return refuse_null_msg(context);
	*request = (struct request){ .flags = kind,
				     .context = msg->context,
				     .address = msg->addr,
				     .data = msg->data,
				     .iov = msg->msg_iov,
				     .count = msg->iov_count };
	return request_add_flags(context, request, flags);
}

int read_tagged_msg(struct context *context, struct request *request, uint64_t kind,
		    const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return refuse_null_msg(context);
	*request = (struct request){ .flags = kind,
				     .context = msg->context,
				     .address = msg->addr,
				     .tag = msg->tag,
				     .ignore = msg->ignore,
				     .data = msg->data,
				     .iov = msg->msg_iov,
				     .count = msg->iov_count };
	return request_add_flags(context, request, flags);
}

/* For the forms of call that are too rare to deserve a copy of the fast paths each. */
static out_of_line ssize_t submit_read(struct context *context, const struct request *request)
{
	return submit(context, *request);
}

static ssize_t submit_msg(struct fid_ep *ep, uint64_t kind, const struct fi_msg *msg,
			  uint64_t flags)
{
	struct request request;
	int error = read_msg(context_of(ep), &request, kind, msg, flags);

	return error ? error : submit_read(context_of(ep), &request);
}

static ssize_t submit_tagged_msg(struct fid_ep *ep, uint64_t kind, const struct fi_msg_tagged *msg,
				 uint64_t flags)
{
	struct request request;
	int error = read_tagged_msg(context_of(ep), &request, kind, msg, flags);

	return error ? error : submit_read(context_of(ep), &request);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t source,
			void *context)
{
	return receive_list(ep, MSG_RECV, &(struct iovec){ buf, len }, 1, source, 0, 0, context);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	return receive_list(ep, MSG_RECV, iov, count, source, 0, 0, context);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return submit_msg(ep, MSG_RECV, msg, flags);
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			void *context)
{
	return send_buffer(ep, MSG_SEND, buf, len, to, 0, 0, context);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t to, void *context)
{
	return send_list(ep, MSG_SEND, iov, count, to, 0, 0, context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	return submit_msg(ep, MSG_SEND, msg, flags);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
	return send_buffer(ep, MSG_SEND | INJECT, buf, len, to, 0, 0, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t to, void *context)
{
	return send_buffer(ep, MSG_SEND | FI_REMOTE_CQ_DATA, buf, len, to, 0, data, context);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t to)
{
	return send_buffer(ep, MSG_SEND | INJECT | FI_REMOTE_CQ_DATA, buf, len, to, 0, data, NULL);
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
	return receive_list(ep, TAGGED_RECV, &(struct iovec){ buf, len }, 1, source, tag, ignore,
			    context);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t source,
			   uint64_t tag, uint64_t ignore, void *user_context)
{
	struct context *context = context_of(ep);
	struct request request = { .flags = TAGGED_RECV |
					    (handle_of(ep)->rx_flags &
					     (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)),
				   .context = user_context,
				   .address = source,
				   .tag = tag,
				   .ignore = ignore,
				   .iov = &(struct iovec){ buf, len } };

	/* Queueing a receive adds no work for worker_leave(), so the bare lock will do. */
	if (likely(context->endpoint.enabled &&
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
	return receive_list(ep, TAGGED_RECV, iov, count, source, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return submit_tagged_msg(ep, TAGGED_RECV, msg, flags);
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			   uint64_t tag, void *context)
{
	return send_buffer(ep, TAGGED_SEND, buf, len, to, tag, 0, context);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	return send_list(ep, TAGGED_SEND, iov, count, to, tag, 0, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return submit_tagged_msg(ep, TAGGED_SEND, msg, flags);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
			     uint64_t tag)
{
	return send_buffer(ep, TAGGED_SEND | INJECT, buf, len, to, tag, 0, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return send_buffer(ep, TAGGED_SEND | FI_REMOTE_CQ_DATA, buf, len, to, tag, data, context);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t to, uint64_t tag)
{
	return send_buffer(ep, TAGGED_SEND | INJECT | FI_REMOTE_CQ_DATA, buf, len, to, tag, data,
			   NULL);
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
