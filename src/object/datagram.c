/* The device-independent half of a datagram endpoint. A posted receive ends exactly once. */
#include "object/datagram.h"

#include <limits.h>

#include "object/offer.h"

/* In a receive's flags: it is in the endpoint's `by_context`. */
#define CATALOGED (UINT64_C(1) << 61)

static int post_receive(struct datagram *datagram, const struct request *request)
{
	struct datagram_receive *receive;

	if (unlikely(request->length > SSIZE_MAX))
		return refuse(datagram->endpoint.provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the receive buffer is longer than any memory\n");
	if (unlikely(datagram->posted_count >= OFFER_QUEUE_LIMIT))
		return -FI_EAGAIN;
	receive = pool_get(&datagram->receives);
	if (unlikely(!receive))
		return -FI_ENOMEM;
	for (size_t i = 0; i < request->count; i++)
		receive->iov[i] = request->iov[i];
	receive->count = request->count;
	receive->length = request->length;
	receive->context = request->context;
	receive->flags = request->flags | datagram->endpoint.rx_always;
	list_append(&datagram->posted, &receive->entry);
	datagram->posted_count++;
	return 0;
}

int datagram_submit(struct endpoint *endpoint, const struct request *request)
{
	struct datagram *datagram = container_of(endpoint, struct datagram, endpoint);
	uint64_t flags = request->flags;
	int error;

	if (flags & FI_RECV)
		return post_receive(datagram, request);
	error = datagram->send(datagram, request);
	if (!error)
		endpoint_complete_send(endpoint, endpoint_tx_flags(endpoint, flags),
				       request->context, request->length);
	return error;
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

void *datagram_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		   const struct fi_info *info, void *context)
{
	struct datagram *datagram = endpoint_new(size, class, domain, info, FI_CLASS_EP, context);

	if (!datagram)
		return NULL;
	datagram->endpoint.calls = FI_MSG | (datagram->endpoint.caps & (FI_SEND | FI_RECV));
	list_init(&datagram->posted);
	multimap_init(&datagram->by_context);
	pool_init(&datagram->receives, sizeof(struct datagram_receive));
	return datagram;
}

void datagram_destroy(struct datagram *datagram)
{
	pool_destroy(&datagram->receives);
	multimap_destroy(&datagram->by_context);
}
