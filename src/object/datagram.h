/*
 * The part of an FI_EP_DGRAM endpoint that is the same on any device: the fi_ops_msg calls and
 * their checks, the queue of posted receives, cancelling, and completions. The provider embeds a
 * struct datagram, adds its own fi_ops_cm, and moves the bytes. Everything here but datagram_init()
 * and datagram_destroy() is called, and calls back, inside the endpoint's worker.
 */
#ifndef WEFT_OBJECT_DATAGRAM_H
#define WEFT_OBJECT_DATAGRAM_H

#include "base/iov.h"
#include "base/pool.h"
#include "object/endpoint.h"

/* From datagram_ops.send: the provider will call datagram_sent(). */
#define DATAGRAM_PENDING 1

struct datagram;

/* A send that has passed the checks. With FI_INJECT, the memory is the provider's for the call. */
struct datagram_send {
	const struct iovec *iov;
	void **descriptors; /* may be NULL */
	size_t count;
	size_t length;
	fi_addr_t destination; /* not looked up yet */
	void *context;
	uint64_t flags;
};

struct datagram_receive {
	struct list entry;
	struct iovec iov[IOV_LIMIT];
	void *descriptors[IOV_LIMIT];
	size_t count;
	size_t length;
	void *context;
	uint64_t flags;
	struct multimap_node by_context;
};

struct datagram_ops {
	/* Returns 0 if it is done with the memory, DATAGRAM_PENDING, or a negative error. */
	int (*send)(struct datagram *datagram, const struct datagram_send *send);
};

struct datagram {
	struct endpoint endpoint;
	const struct datagram_ops *ops;
	struct list posted; /* oldest first; the provider fills them from the front */
	size_t posted_count;
	struct pool receives;
	struct multimap by_context; /* the receives that were posted before the last cancel */
};

/* As endpoint_init(). The class's destroy calls datagram_destroy(), and its cancel is ours. */
int datagram_init(struct datagram *datagram, const struct datagram_ops *ops,
		  const struct endpoint_class *class, struct domain *domain,
		  const struct fi_info *info, void *context);
void datagram_destroy(struct datagram *datagram);
void datagram_cancel(struct endpoint *endpoint, void *context);

/* Ends a send, given its flags, context and length. `error` is negative, or 0. */
void datagram_sent(struct datagram *datagram, uint64_t flags, void *context, size_t length,
		   int error);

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
