/*
 * The endpoint and its completion queue. To stay short, one queue serves one endpoint, in both
 * directions. A send is complete once the kernel has it, and reading the queue empties the socket.
 */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "example.h"

#define NAME_SIZE (offsetof(struct sockaddr_un, sun_path) + sizeof(struct address))

/* A posted receive, a message that came before its receive, or a completion. */
struct item {
	TAILQ_ENTRY(item) link;
	struct fi_cq_err_entry entry; /* begins as the entry of every CQ format does */
	uint64_t ignore;
	char payload[];
};

TAILQ_HEAD(items, item);

struct queue {
	struct fid_cq cq;
	struct endpoint *endpoint;
	struct items completions;
	size_t entry_size;
};

struct endpoint {
	struct fid_ep ep;
	struct address_vector *av;
	struct queue *queue;
	struct items posted, unexpected;
	int socket;
};

static struct endpoint *endpoint_of(struct fid *fid)
{
	return container_of(fid, struct endpoint, ep.fid);
}

static void free_items(struct items *items)
{
	for (struct item *item = TAILQ_FIRST(items), *next; item; item = next) {
		next = TAILQ_NEXT(item, link);
		free(item);
	}
}

/* Removes the oldest item that pairs with this one. Only a receive has bits to ignore. */
static struct item *take_match(struct items *items, const struct item *wanted)
{
	for (struct item *item = TAILQ_FIRST(items); item; item = TAILQ_NEXT(item, link)) {
		if (!((item->entry.tag ^ wanted->entry.tag) & ~(item->ignore | wanted->ignore))) {
			TAILQ_REMOVE(items, item, link);
			return item;
		}
	}
	return NULL;
}

static void deliver(struct endpoint *endpoint, struct item *receive, struct item *message)
{
	struct fi_cq_err_entry *entry = &receive->entry;

	if (message->entry.len > entry->len) {
		entry->olen = message->entry.len - entry->len;
		entry->err = FI_ETRUNC;
	} else {
		entry->len = message->entry.len;
	}
	entry->tag = message->entry.tag;
	if (entry->len)
		memcpy(entry->buf, message->payload, entry->len);
	free(message);
	TAILQ_INSERT_TAIL(&endpoint->queue->completions, receive, link);
}

/* A datagram is the tag and then the payload. Returns whether there was one. */
static bool take_datagram(struct endpoint *endpoint)
{
	ssize_t size = recv(endpoint->socket, NULL, 0, MSG_PEEK | MSG_TRUNC);
	struct item *message = size < 0 ? NULL : calloc(1, sizeof(*message) + (size_t)size);
	struct iovec parts[2];
	struct item *receive;

	if (!message)
		return false;
	parts[0] = (struct iovec){ &message->entry.tag, sizeof(uint64_t) };
	parts[1] = (struct iovec){ message->payload, (size_t)size };
	size = readv(endpoint->socket, parts, 2);
	if (size < (ssize_t)sizeof(uint64_t)) {
		free(message);
		return false;
	}
	message->entry.len = (size_t)size - sizeof(uint64_t);
	receive = take_match(&endpoint->posted, message);
	if (receive)
		deliver(endpoint, receive, message);
	else
		TAILQ_INSERT_TAIL(&endpoint->unexpected, message, link);
	return true;
}

static ssize_t receive(struct fid_ep *ep, void *buffer, size_t length, void *descriptor,
		       fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	struct endpoint *endpoint = endpoint_of(&ep->fid);
	struct item *item = malloc(sizeof(*item)), *message;

	if (!item)
		return -FI_ENOMEM;
	item->entry = (struct fi_cq_err_entry){ context, FI_TAGGED | FI_RECV, length, buffer,
						.tag = tag };
	item->ignore = ignore;
	message = take_match(&endpoint->unexpected, item);
	if (message)
		deliver(endpoint, item, message);
	else
		TAILQ_INSERT_TAIL(&endpoint->posted, item, link);
	return 0;
}

static ssize_t inject(struct fid_ep *ep, const void *buffer, size_t length, fi_addr_t peer,
		      uint64_t tag)
{
	struct endpoint *endpoint = endpoint_of(&ep->fid);
	struct iovec parts[2] = { { &tag, sizeof(tag) }, { (void *)buffer, length } };
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	struct msghdr header = { &name, NAME_SIZE, .msg_iov = parts, .msg_iovlen = 2 };

	if (length > MESSAGE_MAX)
		return -FI_EMSGSIZE;
	if (peer >= endpoint->av->count)
		return -FI_EINVAL;
	memcpy(name.sun_path, &endpoint->av->addresses[peer], sizeof(struct address));
	return sendmsg(endpoint->socket, &header, 0) < 0 ? -errno : 0; /* EAGAIN is FI_EAGAIN */
}

static ssize_t transmit(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor,
			fi_addr_t peer, uint64_t tag, void *context)
{
	/* Allocated first: a send that has left must complete. */
	struct item *item = malloc(sizeof(*item));
	ssize_t error = item ? inject(ep, buffer, length, peer, tag) : -FI_ENOMEM;

	if (error) {
		free(item);
		return error;
	}
	item->entry = (struct fi_cq_err_entry){ context, .flags = FI_TAGGED | FI_SEND };
	TAILQ_INSERT_TAIL(&endpoint_of(&ep->fid)->queue->completions, item, link);
	return 0;
}

static ssize_t receive_vector(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			      size_t count, fi_addr_t source, uint64_t tag, uint64_t ignore,
			      void *context)
{
	struct iovec only = count ? *iov : (struct iovec){ 0 };

	if (count > 1)
		return -FI_EINVAL;
	return receive(ep, only.iov_base, only.iov_len, NULL, source, tag, ignore, context);
}

static ssize_t transmit_vector(struct fid_ep *ep, const struct iovec *iov, void **descriptors,
			       size_t count, fi_addr_t peer, uint64_t tag, void *context)
{
	struct iovec only = count ? *iov : (struct iovec){ 0 };

	if (count > 1)
		return -FI_EINVAL;
	return transmit(ep, only.iov_base, only.iov_len, NULL, peer, tag, context);
}

static ssize_t receive_message(struct fid_ep *ep, const struct fi_msg_tagged *message,
			       uint64_t flags)
{
	if (flags & ~(FI_COMPLETION | FI_MORE))
		return -FI_EBADFLAGS;
	return receive_vector(ep, message->msg_iov, NULL, message->iov_count, message->addr,
			      message->tag, message->ignore, message->context);
}

static ssize_t transmit_message(struct fid_ep *ep, const struct fi_msg_tagged *message,
				uint64_t flags)
{
	if (flags & ~(FI_COMPLETION | FI_MORE | FI_INJECT | FI_INJECT_COMPLETE))
		return -FI_EBADFLAGS;
	return transmit_vector(ep, message->msg_iov, NULL, message->iov_count, message->addr,
			       message->tag, message->context);
}

static int get_name(struct fid *fid, void *address, size_t *size)
{
	struct sockaddr_un name;
	socklen_t length = sizeof(name);
	size_t room = *size;

	*size = sizeof(struct address);
	if (room < *size)
		return -FI_ETOOSMALL;
	if (getsockname(endpoint_of(fid)->socket, (struct sockaddr *)&name, &length))
		return -errno;
	memcpy(address, name.sun_path, *size);
	return 0;
}

static int bind_object(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct endpoint *endpoint = endpoint_of(fid);
	struct queue *queue = container_of(other, struct queue, cq.fid);

	if (other->fclass == FI_CLASS_AV && !endpoint->av) {
		endpoint->av = container_of(other, struct address_vector, av.fid);
		return 0;
	}
	if (other->fclass != FI_CLASS_CQ || flags != (FI_TRANSMIT | FI_RECV) || queue->endpoint ||
	    endpoint->queue) {
		FI_WARN(&example_provider, FI_LOG_EP_CTRL,
			"bind one AV, and one CQ of its own with FI_TRANSMIT | FI_RECV\n");
		return -FI_EINVAL;
	}
	endpoint->queue = queue;
	queue->endpoint = endpoint;
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct endpoint *endpoint = endpoint_of(fid);

	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	return !endpoint->av ? -FI_ENOAV : !endpoint->queue ? -FI_ENOCQ : 0;
}

static int close_endpoint(struct fid *fid)
{
	struct endpoint *endpoint = endpoint_of(fid);

	if (endpoint->queue)
		endpoint->queue->endpoint = NULL;
	free_items(&endpoint->posted);
	free_items(&endpoint->unexpected);
	close(endpoint->socket);
	free(endpoint);
	return 0;
}

int example_open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			  void *context)
{
	static struct fi_ops object_ops = OBJECT_OPS(close_endpoint, bind_object, control);
	static struct fi_ops_ep ops = { sizeof(ops), UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,
					UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED };
	static struct fi_ops_cm cm = { sizeof(cm),  UNSUPPORTED, get_name,    UNSUPPORTED,
				       UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED,
				       UNSUPPORTED, UNSUPPORTED };
	static struct fi_ops_tagged tagged = { sizeof(tagged),	 receive,  receive_vector,
					       receive_message,	 transmit, transmit_vector,
					       transmit_message, inject,   UNSUPPORTED,
					       UNSUPPORTED };
	struct sockaddr unnamed = { .sa_family = AF_UNIX };
	struct endpoint *endpoint = calloc(1, sizeof(*endpoint));

	if (!endpoint)
		return -FI_ENOMEM;
	/* A table may be missing when its capability is: here msg, rma, atomic and collective. */
	endpoint->ep = (struct fid_ep){
		{ FI_CLASS_EP, context, &object_ops }, &ops, &cm, .tagged = &tagged
	};
	TAILQ_INIT(&endpoint->posted);
	TAILQ_INIT(&endpoint->unexpected);
	endpoint->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (endpoint->socket < 0 || bind(endpoint->socket, &unnamed, sizeof(unnamed.sa_family))) {
		int error = -errno;

		close_endpoint(&endpoint->ep.fid);
		return error;
	}
	*ep = &endpoint->ep;
	return 0;
}

static void pop(struct queue *queue, void *entry, size_t size)
{
	struct item *item = TAILQ_FIRST(&queue->completions);

	memcpy(entry, &item->entry, size);
	TAILQ_REMOVE(&queue->completions, item, link);
	free(item);
}

static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t count)
{
	struct queue *queue = container_of(cq, struct queue, cq);

	while (queue->endpoint && take_datagram(queue->endpoint))
		continue;
	if (!count || TAILQ_EMPTY(&queue->completions))
		return -FI_EAGAIN;
	if (TAILQ_FIRST(&queue->completions)->entry.err)
		return -FI_EAVAIL;
	pop(queue, entries, queue->entry_size);
	return 1;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct queue *queue = container_of(cq, struct queue, cq);

	if (TAILQ_EMPTY(&queue->completions) || !TAILQ_FIRST(&queue->completions)->entry.err)
		return -FI_EAGAIN;
	/* An older program's struct ends here. */
	pop(queue, entry, offsetof(struct fi_cq_err_entry, err_data));
	return 1;
}

static const char *print_error(struct fid_cq *cq, int error, const void *data, char *buffer,
			       size_t size)
{
	return fi_strerror(error);
}

static int close_queue(struct fid *fid)
{
	struct queue *queue = container_of(fid, struct queue, cq.fid);

	if (queue->endpoint)
		return -FI_EBUSY;
	free_items(&queue->completions);
	free(queue);
	return 0;
}

int example_open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		    void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	static struct fi_ops object_ops = OBJECT_OPS(close_queue, UNSUPPORTED, UNSUPPORTED);
	static struct fi_ops_cq ops = { sizeof(ops), read_queue,  UNSUPPORTED, read_error,
					UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, print_error };
	struct queue *queue;

	if (attr->wait_obj != FI_WAIT_NONE || attr->format > FI_CQ_FORMAT_TAGGED)
		return -FI_ENOSYS;
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return -FI_ENOMEM;
	queue->cq = (struct fid_cq){ { FI_CLASS_CQ, context, &object_ops }, &ops };
	queue->entry_size = entry_sizes[attr->format];
	TAILQ_INIT(&queue->completions);
	*cq = &queue->cq;
	return 0;
}
