/*
 * The part of an FI_EP_DGRAM endpoint that is the same on any device: the queue of posted receives,
 * cancelling, and completions. The provider's struct starts with a struct datagram. It adds its own
 * fi_ops_cm, and moves the bytes. All but datagram_new() and datagram_destroy() run inside the
 * worker.
 */
#ifndef WEFT_OBJECT_DATAGRAM_H
#define WEFT_OBJECT_DATAGRAM_H

#include "base/pool.h"
#include "object/endpoint.h"
#include "object/request.h"

struct datagram_receive {
	struct list entry;
	struct iovec iov[IOV_LIMIT];
	size_t count;
	size_t length;
	void *context;
	uint64_t flags;
	struct multimap_node by_context;
};

struct datagram {
	struct endpoint endpoint;
	/* Returns 0 once it has copied or sent the payload, or a negative error. */
	int (*send)(struct datagram *datagram, const struct request *request);
	struct list posted; /* oldest first; the provider fills them from the front */
	size_t posted_count;
	struct pool receives;
	struct multimap by_context; /* the receives that were posted before the last cancel */
};

/* As endpoint_new(). The caller then sets `send`, and its class's destroy calls the other. */
void *datagram_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		   const struct fi_info *info, void *context);
void datagram_destroy(struct datagram *datagram);

int datagram_submit(struct endpoint *endpoint, const struct request *request);
void datagram_cancel(struct endpoint *endpoint, void *context);

/* The part of a struct endpoint_class that all datagram endpoints have in common. */
#define DATAGRAM_CLASS .submit = datagram_submit, .cancel = datagram_cancel, .flags = FI_MULTICAST

/* The receive that the next datagram goes to, or NULL. */
static inline struct datagram_receive *datagram_next(struct datagram *datagram)
{
	if (list_empty(&datagram->posted))
		return NULL;
	return list_first(&datagram->posted, struct datagram_receive, entry);
}

/*
 * Ends and frees a receive that holds as much as fits of a datagram of `length` bytes. The source
 * is a canonical address; it is looked at only for an endpoint with FI_SOURCE.
 */
void datagram_received(struct datagram *datagram, struct datagram_receive *receive, size_t length,
		       const void *source, size_t source_size);

/* Ends and frees a receive with a negative error. */
void datagram_fail(struct datagram *datagram, struct datagram_receive *receive, int error);

#endif
