/* Receive queues, and the receives that the application posts to them. */
#ifndef WEFT_PROTOCOL_MESSAGE_RECEIVE_H
#define WEFT_PROTOCOL_MESSAGE_RECEIVE_H

#include "protocol/message/match.h"
#include "protocol/transfer/request.h"

/* For fi_peer(3): the owner provider matches untagged and tagged messages in a queue's place. */
struct owner_matcher {
	/* Returns 0, with a receive that is not posted or with NULL; or a negative error. */
	int (*match)(struct owner_matcher *matcher, const struct envelope *envelope,
		     struct receive **receive);
	/* Follows a match that gave NULL. The message is NULL if it could not be kept. */
	void (*hold)(struct owner_matcher *matcher, struct message *message);
	void (*destroy)(struct owner_matcher *matcher);
};

/* The queues of one receive context, shared or not. */
struct queue {
	struct matcher matchers[QUEUE_KINDS];
	struct pool receives;
	/* Messages reserved by FI_CLAIM, by their claim's context. */
	struct hash claims;
	struct list claimed;
	struct owner_matcher *owner;
};

/* In a receive's flags: it is a piece of a multi-receive buffer. */
#define RECEIVE_PIECE (UINT64_C(1) << 61)
/* For the hooks: its message came as an RTS. On a transmit this bit is REQUEST_SILENT. */
#define RECEIVE_BY_RENDEZVOUS (UINT64_C(1) << 60)

struct receive {
	struct posted posted; /* its source is a reference to a peer's identity */
	void *context;
	uint64_t flags; /* with FI_HMEM if the list has device memory */
	size_t length;	/* of a multi-receive buffer: what is left, at iov[0] */
	size_t count;
	struct buffer iov[IOV_LIMIT];
	struct queue *queue;

	/* A multi-receive buffer hands out pieces, and is released after the last has completed. */
	struct receive *buffer; /* a piece's */
	size_t pieces;
	size_t least_free;
	int release_error;
};

void queue_init(struct queue *queue);

/* Drops the posted receives, without completions. */
void queue_drop_receives(struct queue *queue);
void queue_destroy(struct queue *queue);

/* Posts, peeks or claims. The pattern's source is not yet a reference. */
int receive_start(struct endpoint *endpoint, struct queue *queue, const struct request *request,
		  struct pattern pattern);

/* For a receive that is not multi-receive. */
void receive_match_or_post(struct matcher *matcher, struct receive *receive);

/* The next part of a multi-receive buffer, for a message of `length` bytes. NULL without memory. */
struct receive *receive_take_piece(struct receive *receive, struct matcher *matcher, size_t length);
/*
 * For a piece that is about to complete. If its buffer stays posted, the piece cannot be the one
 * that releases it, and becomes an ordinary receive.
 */
void receive_detach_piece(struct receive *piece);

/*
 * Completes and frees a receive that is not posted. A message longer than it was truncated. `why`
 * explains an error, or is NULL.
 */
void receive_finish(struct receive *receive, const struct envelope *envelope, int error,
		    const char *why);

/* Completions go to `endpoint`. Returns true if there was such a receive. */
bool receive_cancel(struct endpoint *endpoint, struct queue *queue, void *context);

/* Fails the receives that only this peer could have satisfied. */
void receive_fail_directed(struct peer *peer, int error);

/* Has the receives that are directed at one identity take the messages of another instead. */
void receive_redirect(const struct transport *transport, struct peer *from, struct peer *to);

/* Fails the collectives' receives from this peer: a new endpoint at its address is no member. */
void receive_fail_collective(struct peer *peer, int error);

/* The source that a completion shows. */
static inline fi_addr_t receive_source(const struct endpoint *endpoint, struct peer *peer)
{
	return endpoint->caps & FI_SOURCE ? transport_source(peer->transport, peer)
					  : FI_ADDR_NOTAVAIL;
}

static inline void receive_free(struct receive *receive)
{
	struct peer *source = receive->posted.pattern.source;

	pool_put(&receive->queue->receives, receive);
	if (source)
		peer_release(source);
}

/* A receive that is not posted yet, and whose list and length are still to be set. */
static inline struct receive *receive_new(struct queue *queue, struct pattern pattern,
					  uint64_t flags, void *context)
{
	struct receive *receive = pool_get(&queue->receives);

	if (unlikely(!receive))
		return NULL;
	if (pattern.source)
		peer_hold(pattern.source);
	receive->posted.pattern = pattern;
	receive->context = context;
	receive->flags = flags;
	receive->queue = queue;
	return receive;
}

#endif
