/*
 * What every active endpoint and context has, whatever moves its data: bindings, flags, options,
 * a worker, and the one way in which operations complete.
 */
#ifndef WEFT_OBJECT_ENDPOINT_H
#define WEFT_OBJECT_ENDPOINT_H

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "object/av.h"
#include "object/counter.h"
#include "object/cq.h"
#include "object/eq.h"
#include "object/request.h"

/*
 * In an operation's flags: it came from fi_inject or one of its relatives. It makes no CQ entry
 * unless it fails, and the program may never call again to make progress on it.
 */
#define REQUEST_SILENT (UINT64_C(1) << 60)
/* In an operation's flags: its context is a struct completion_hook, which takes the result. */
#define COMPLETE_BY_HOOK (UINT64_C(1) << 62)
/* In an operation's flags: it moves none of the endpoint's counters. */
#define COMPLETE_UNCOUNTED (UINT64_C(1) << 63)

/* The flags of an operation that also describe its completion. */
#define COMPLETION_FLAGS                                                                           \
	(CALL_KINDS | CALL_DIRECTIONS | FI_MULTICAST | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* The two halves of a request's kind, and of endpoint.calls. */
#define CALL_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE)
#define CALL_DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)

/* In the order of their flags, FI_READ first. */
enum counter_kind {
	COUNT_READ,
	COUNT_WRITE,
	COUNT_RECV,
	COUNT_SEND,
	COUNT_REMOTE_READ,
	COUNT_REMOTE_WRITE,
	COUNT_KINDS
};

/* In the order of FI_OPT_MAX_MSG_SIZE and of FI_OPT_INJECT_MSG_SIZE. */
enum transfer_kind {
	TRANSFER_MSG,
	TRANSFER_TAGGED,
	TRANSFER_RMA,
	TRANSFER_ATOMIC,
	TRANSFER_KINDS
};

struct endpoint;
struct request;

/* What the application holds: an endpoint's own, or an alias with other default flags. */
struct handle {
	struct fid_ep fid;
	struct endpoint *endpoint;
	uint64_t tx_flags;
	uint64_t rx_flags;
};

struct endpoint_class {
	/* Optional: the first step of enabling, outside the worker. */
	int (*prepare)(struct endpoint *endpoint);
	/* The worker has been chosen, and the caller is inside it. */
	int (*enable)(struct endpoint *endpoint);
	/* Stops all activity, inside the worker. Called only if enable succeeded. */
	void (*disable)(struct endpoint *endpoint);
	/* Frees what the class has added, outside the worker. Only its domain and info are left. */
	void (*destroy)(struct endpoint *endpoint);
	/*
	 * Starts a request that src/api has checked, inside the worker. Returns 0 if it will
	 * complete or has, and otherwise the negative error for the program's call.
	 */
	int (*submit)(struct endpoint *endpoint, const struct request *request);
	/* Those that submit honours, besides REQUEST_BASIC_FLAGS. A call with any other fails. */
	uint64_t flags;
	/* Optional: inside the worker. */
	void (*cancel)(struct endpoint *endpoint, void *context);
	/* Optional: binds what endpoint.c does not know, such as shared receive contexts. */
	int (*bind)(struct endpoint *endpoint, struct fid *fid, uint64_t flags);
	/* Optional: the contexts of a scalable endpoint, of class FI_CLASS_TX_CTX or _RX_CTX. */
	int (*open_context)(struct endpoint *endpoint, size_t class, int index, uint64_t op_flags,
			    struct fid_ep **result, void *context);
	size_t cm_data_size; /* 0 without connections */
};

struct endpoint {
	struct handle handle;
	/* Set when it is enabled, unless the class has given it a reference before. */
	struct worker *worker;
	struct cq *tx_cq;
	struct cq *rx_cq;
	/* rx_cq, if a receive that succeeds needs no more than an entry in its ring. */
	struct cq *plain_rx_cq;
	/* FI_COMPLETION where the CQ is bound and not selective: add to every operation's flags. */
	uint64_t tx_always;
	uint64_t rx_always;
	struct counter *counters[COUNT_KINDS];
	size_t inject_size[TRANSFER_KINDS];
	size_t max_size[TRANSFER_KINDS];
	uint64_t caps;	/* with the directions spelt out */
	uint64_t calls; /* the CALL_KINDS and CALL_DIRECTIONS that it takes; set by its opener */
	bool enabled;
	/* It is an enabled struct context, and a small message may skip request_submit(). */
	bool fast_send;
	bool fast_receive;
	/* In their place where buffers may be on a device: the directions for host buffers. */
	uint64_t host_shortcuts;

	const struct endpoint_class *class;
	struct domain *domain;
	struct fi_provider *provider;
	struct fi_info *info; /* a copy of what it was opened with */
	struct av *av;
	struct eq *eq;
	struct shared_tx *shared_tx;
	/* Optional: fi_open_ops. */
	int (*open_ops)(struct endpoint *endpoint, const char *name, uint64_t flags, void **ops,
			void *context);
	/* Optional: drops the operations that wait on counters. Called outside any worker. */
	void (*forget_triggers)(struct endpoint *endpoint);
	size_t min_multi_recv;
	bool shared_memory;
	bool no_device_calls;	/* FI_OPT_CUDA_API_PERMITTED is false */
	int p2p;		/* FI_OPT_FI_HMEM_P2P */
	atomic_uint references; /* aliases, contexts, and users of a shared context */
};

struct completion_hook {
	/*
	 * Called inside the worker, and may only schedule a task. result->err is 0 for success.
	 * Both pointers are NULL for a receive that is dropped because its queue closes.
	 */
	void (*done)(struct completion_hook *hook, struct endpoint *endpoint,
		     const struct fi_cq_err_entry *result);
};

/*
 * `size` zeroed bytes that start with an endpoint, which fi_close frees; or NULL without memory.
 * Every data and connection call gives -FI_ENOSYS until the caller sets `calls` and handle.fid.cm.
 */
void *endpoint_new(size_t size, const struct endpoint_class *class, struct domain *domain,
		   const struct fi_info *info, size_t fid_class, void *context);

/* The last step of opening: gives the endpoint to the program, or closes it after an error. */
int endpoint_opened(struct endpoint *endpoint, int error, struct fid_ep **result);

/*
 * Lowers the sizes to what the class can carry, and with them the most that fi_setopt accepts. The
 * fi_info alone cannot be trusted, since the program may have edited it.
 */
void endpoint_limit_sizes(struct endpoint *endpoint, size_t inject_size, size_t max_size);

/* The endpoint's auth key, or else the domain's. Its length is 0 if neither has one. */
struct iovec endpoint_key(const struct fi_ep_attr *endpoint, const struct fi_domain_attr *domain);

/* For endpoints with no handshake to check an auth key in: an error if either has one. */
int endpoint_refuse_key(struct fi_provider *provider, const struct fi_ep_attr *endpoint,
			const struct fi_domain_attr *domain);

/* fi_enable; also for connect and accept, which imply it. */
int endpoint_enable(struct endpoint *endpoint);

static inline struct handle *handle_of(struct fid_ep *fid)
{
	return container_of(fid, struct handle, fid);
}

static inline struct endpoint *endpoint_of(struct fid *fid)
{
	return container_of(fid, struct handle, fid.fid)->endpoint;
}

/* For the data of fi_connect, fi_accept and fi_reject. */
int endpoint_check_cm_data(struct fi_provider *provider, const void *data, size_t size);

/* The answer to fi_getname and fi_getpeer. */
int endpoint_copy_name(const void *name, size_t name_size, void *result, size_t *size);

/*
 * Ends an operation, inside the worker: a CQ entry if it failed or `flags` has FI_COMPLETION, and
 * the counter for the direction in result->flags. result->err is positive, or 0.
 */
void endpoint_report(struct endpoint *endpoint, uint64_t flags,
		     const struct fi_cq_err_entry *result);

/* From the flags of an operation or of its completion. */
static inline enum counter_kind counter_kind_of(uint64_t flags)
{
	uint64_t directions = flags / FI_READ & ((1 << COUNT_KINDS) - 1);

	return directions ? (enum counter_kind)__builtin_ctzll(directions) : COUNT_RECV;
}

static inline struct cq *endpoint_cq(const struct endpoint *endpoint, enum counter_kind kind)
{
	return kind == COUNT_RECV || kind >= COUNT_REMOTE_READ ? endpoint->rx_cq : endpoint->tx_cq;
}

/* The half of endpoint_report() for a success without a hook. Fast paths call it directly. */
fast_path void endpoint_complete(struct endpoint *endpoint, enum counter_kind kind, uint64_t flags,
				 struct completion completion)
{
	struct cq *cq = endpoint_cq(endpoint, kind);

	if ((flags & FI_COMPLETION) && cq)
		cq_write(cq, endpoint->worker, completion);
	if (unlikely(endpoint->counters[kind]) && !(flags & COMPLETE_UNCOUNTED))
		counter_count(endpoint->counters[kind], endpoint->worker, completion.entry.len,
			      false);
}

/* A transmit's flags, with FI_COMPLETION if its success is to make a CQ entry. */
static inline uint64_t endpoint_tx_flags(const struct endpoint *endpoint, uint64_t flags)
{
	return flags & (REQUEST_SILENT | COMPLETE_BY_HOOK) ? flags : flags | endpoint->tx_always;
}

/* endpoint_complete() for a message that has been sent. */
fast_path void endpoint_complete_send(struct endpoint *endpoint, uint64_t flags, void *context,
				      size_t length)
{
	struct fi_cq_tagged_entry entry = { context, flags & COMPLETION_FLAGS, .len = length };

	endpoint_complete(endpoint, COUNT_SEND, flags,
			  (struct completion){ entry, FI_ADDR_NOTAVAIL });
}

/* Joins a call's list with its descriptors. Returns FI_HMEM if it has device memory, or else 0. */
static inline uint64_t endpoint_describe(const struct endpoint *endpoint, struct buffer *buffers,
					 const struct iovec *iov, void *const *descriptors,
					 size_t count)
{
	const struct domain *domain = endpoint->domain;

	region_describe(&domain->regions, buffers, iov, descriptors, count);
	if (likely(!domain->hmem.active))
		return 0;
	return hmem_classify(&domain->hmem, buffers, count, !endpoint->no_device_calls);
}

/* The same for a checked request. */
static inline uint64_t request_buffers(const struct endpoint *endpoint,
				       const struct request *request,
				       struct buffer buffers[IOV_LIMIT])
{
	return endpoint_describe(endpoint, buffers, request->iov, request->descriptors,
				 request->count);
}

#endif
