/* The device-independent half of a datagram endpoint. A posted receive ends exactly once. */
#include "object/datagram.h"

#include <limits.h>

#include "object/offer.h"
#include "object/unsupported.h"

#define SEND_FLAGS                                                                                 \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_MULTICAST | FI_INJECT_COMPLETE |                 \
	 FI_TRANSMIT_COMPLETE)
#define RECEIVE_FLAGS (FI_COMPLETION | FI_MORE)
/* Programs pass these for what they say about the call, and they change nothing. */
#define HARMLESS_FLAGS (FI_MSG | FI_SEND | FI_RECV)

static struct datagram *datagram_of(struct fid_ep *fid)
{
	return container_of(handle_of(fid)->endpoint, struct datagram, endpoint);
}

static int check_call(struct endpoint *endpoint, uint64_t direction, const struct fi_msg *message,
		      uint64_t unknown_flags)
{
	if (unlikely(!endpoint->enabled))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EOPBADSTATE,
			      "the endpoint is not enabled; call fi_enable first\n");
	if (unlikely(!(endpoint->caps & direction)))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EOPNOTSUPP,
			      "the endpoint was opened without %s\n",
			      direction == FI_SEND ? "FI_SEND" : "FI_RECV");
	if (unlikely(message->iov_count > IOV_LIMIT))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a vector has %zu elements, and the limit is %d\n",
			      message->iov_count, IOV_LIMIT);
	if (unlikely(message->iov_count && !message->msg_iov))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a vector with elements is NULL\n");
	if (unlikely(unknown_flags & ~HARMLESS_FLAGS))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EBADFLAGS,
			      "flags %#llx do not apply to datagrams\n",
			      (unsigned long long)(unknown_flags & ~HARMLESS_FLAGS));
	return 0;
}

/* Sending */

void datagram_sent(struct datagram *datagram, uint64_t flags, void *context, size_t length,
		   int error)
{
	struct fi_cq_err_entry result = { .op_context = context,
					  .flags = FI_MSG | FI_SEND | (flags & FI_MULTICAST),
					  .len = length,
					  .err = -error,
					  .src_addr = FI_ADDR_NOTAVAIL };

	endpoint_report(&datagram->endpoint, flags, &result);
}

static ssize_t start_send(struct datagram *datagram, const struct fi_msg *message, uint64_t flags)
{
	struct endpoint *endpoint = &datagram->endpoint;
	int result = check_call(endpoint, FI_SEND, message, flags & ~SEND_FLAGS);
	struct datagram_send send = { .iov = message->msg_iov,
				      .descriptors = message->desc,
				      .count = message->iov_count,
				      .destination = message->addr,
				      .context = message->context,
				      .flags = flags };
	size_t limit =
		(flags & FI_INJECT ? endpoint->inject_size : endpoint->max_size)[TRANSFER_MSG];

	if (unlikely(result))
		return result;
	if (unlikely(iov_has_null(send.iov, send.count)))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a buffer with a length is NULL\n");
	send.length = iov_length(send.iov, send.count);
	if (unlikely(send.length > limit))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EMSGSIZE,
			      "a datagram of %zu bytes is over the %s of %zu\n", send.length,
			      flags & FI_INJECT ? "inject_size" : "max_msg_size", limit);
	worker_enter(endpoint->worker);
	result = datagram->ops->send(datagram, &send);
	if (!result)
		datagram_sent(datagram, flags, send.context, send.length, 0);
	worker_leave(endpoint->worker);
	return result < 0 ? result : 0;
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct datagram *datagram = datagram_of(fid);

	return start_send(datagram, message, flags | datagram->endpoint.tx_always);
}

static ssize_t send_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			   size_t count, fi_addr_t destination, void *context)
{
	struct fi_msg message = { iov, descriptors, count, destination, context, 0 };

	return send_message(fid, &message, handle_of(fid)->tx_flags & SEND_FLAGS);
}

static ssize_t send_buffer(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t destination, void *context)
{
	struct iovec iov = { (void *)buffer, length };

	return send_vector(fid, &iov, &descriptor, 1, destination, context);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t destination)
{
	struct iovec iov = { (void *)buffer, length };
	struct fi_msg message = { &iov, NULL, 1, destination, NULL, 0 };

	return start_send(datagram_of(fid), &message,
			  FI_INJECT | (handle_of(fid)->tx_flags & FI_MULTICAST));
}

/* Receiving */

/* In a receive's flags: it is in the endpoint's `by_context`. */
#define CATALOGED (UINT64_C(1) << 61)

static int post(struct datagram *datagram, const struct fi_msg *message, uint64_t flags)
{
	struct datagram_receive *receive;

	if (unlikely(datagram->posted_count >= OFFER_QUEUE_LIMIT))
		return -FI_EAGAIN;
	receive = pool_get(&datagram->receives);
	if (unlikely(!receive))
		return -FI_ENOMEM;
	for (size_t i = 0; i < message->iov_count; i++) {
		receive->iov[i] = message->msg_iov[i];
		receive->descriptors[i] = message->desc ? message->desc[i] : NULL;
	}
	/* As on reliable endpoints, a NULL buffer has no room: it takes only an empty message. */
	receive->count = iov_has_null(receive->iov, message->iov_count) ? 0 : message->iov_count;
	receive->length = iov_length(receive->iov, receive->count);
	receive->context = message->context;
	receive->flags = flags;
	list_append(&datagram->posted, &receive->entry);
	datagram->posted_count++;
	return 0;
}

static ssize_t receive_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct datagram *datagram = datagram_of(fid);
	struct endpoint *endpoint = &datagram->endpoint;
	int error = check_call(endpoint, FI_RECV, message, flags & ~RECEIVE_FLAGS);

	if (unlikely(error))
		return error;
	if (unlikely(iov_length(message->msg_iov, message->iov_count) > SSIZE_MAX))
		return refuse(endpoint->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the receive buffer is longer than any memory\n");
	worker_enter(endpoint->worker);
	error = post(datagram, message, flags | endpoint->rx_always);
	worker_leave(endpoint->worker);
	return error;
}

static ssize_t receive_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			      size_t count, fi_addr_t source, void *context)
{
	struct fi_msg message = { iov, descriptors, count, source, context, 0 };

	return receive_message(fid, &message, handle_of(fid)->rx_flags & RECEIVE_FLAGS);
}

static ssize_t receive_buffer(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			      fi_addr_t source, void *context)
{
	struct iovec iov = { buffer, length };

	return receive_vector(fid, &iov, &descriptor, 1, source, context);
}

static void finish(struct datagram *datagram, struct datagram_receive *receive,
		   struct fi_cq_err_entry *result)
{
	uint64_t flags = receive->flags & ~CATALOGED;

	if (unlikely(receive->flags & CATALOGED))
		multimap_remove(&datagram->by_context, &receive->by_context);
	result->op_context = receive->context;
	result->flags = FI_MSG | FI_RECV;
	list_remove(&receive->entry);
	datagram->posted_count--;
	pool_put(&datagram->receives, receive);
	endpoint_report(&datagram->endpoint, flags, result);
}

void datagram_received(struct datagram *datagram, struct datagram_receive *receive, size_t length,
		       const void *source, size_t source_size)
{
	struct endpoint *endpoint = &datagram->endpoint;
	struct fi_cq_err_entry result = { .len = min_size(length, receive->length),
					  .src_addr = FI_ADDR_NOTAVAIL };

	if ((endpoint->caps & FI_SOURCE) && endpoint->av)
		result.src_addr = av_source(endpoint->av, source, source_size);
	if (unlikely(length > receive->length)) {
		result.err = FI_ETRUNC;
		result.olen = length - receive->length;
	} else if ((endpoint->caps & FI_SOURCE_ERR) && result.src_addr == FI_ADDR_NOTAVAIL) {
		result.err = FI_EADDRNOTAVAIL;
		result.err_data = (void *)source;
		result.err_data_size = source_size;
	}
	finish(datagram, receive, &result);
}

void datagram_fail(struct datagram *datagram, struct datagram_receive *receive, int error)
{
	struct fi_cq_err_entry result = { .err = -error, .src_addr = FI_ADDR_NOTAVAIL };

	finish(datagram, receive, &result);
}

static struct datagram_receive *receive_of(struct list *entry)
{
	return container_of(entry, struct datagram_receive, entry);
}

/* Adds the receives posted since the last cancel, so that posting need not. */
static void update_catalog(struct datagram *datagram)
{
	struct list *head = &datagram->posted, *entry = head->previous;

	while (entry != head && !(receive_of(entry)->flags & CATALOGED))
		entry = entry->previous;
	for (entry = entry->next; entry != head; entry = entry->next) {
		struct datagram_receive *receive = receive_of(entry);

		receive->flags |= CATALOGED;
		multimap_add(&datagram->by_context, &receive->by_context, receive->context);
	}
}

void datagram_cancel(struct endpoint *endpoint, void *context)
{
	struct datagram *datagram = container_of(endpoint, struct datagram, endpoint);
	struct multimap_node *node;

	update_catalog(datagram);
	node = multimap_first(&datagram->by_context, context);
	if (node)
		datagram_fail(datagram, container_of(node, struct datagram_receive, by_context),
			      -FI_ECANCELED);
}

static struct fi_ops_msg message_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = receive_buffer,
	.recvv = receive_vector,
	.recvmsg = receive_message,
	.send = send_buffer,
	.sendv = send_vector,
	.sendmsg = send_message,
	.inject = inject,
	UNSUPPORTED(fi_ops_msg, senddata),
	UNSUPPORTED(fi_ops_msg, injectdata),
};

int datagram_init(struct datagram *datagram, const struct datagram_ops *ops,
		  const struct endpoint_class *class, struct domain *domain,
		  const struct fi_info *info, void *context)
{
	int error = endpoint_refuse_key(domain->provider, info->ep_attr, domain->info->domain_attr);

	if (!error)
		error = endpoint_init(&datagram->endpoint, class, domain, info, FI_CLASS_EP,
				      context);
	if (error)
		return error;
	endpoint_warn_keyless(domain);
	datagram->endpoint.handle.fid.msg = &message_ops;
	datagram->ops = ops;
	list_init(&datagram->posted);
	multimap_init(&datagram->by_context);
	pool_init(&datagram->receives, sizeof(struct datagram_receive));
	return 0;
}

void datagram_destroy(struct datagram *datagram)
{
	pool_destroy(&datagram->receives);
	multimap_destroy(&datagram->by_context);
}
