/*
 * The fixture: endpoints that are ready for use, and transfers that check themselves.
 *
 * A node is one endpoint with its own fabric, domain, address vector and queues. progress() reads
 * the queues of every node of the calling thread and files each completion in its operation, so a
 * case waits for operations in any order. A second completion of one operation, or one that the
 * case never asked about, is a failure. Whatever is still open is closed when the case ends.
 */
#ifndef SUITE_FIXTURE_H
#define SUITE_FIXTURE_H

#include <stdatomic.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "harness.h"

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
/* How long anything that must happen may take, before scaling. */
#define PATIENCE_MS 10000
#define MAX_PIECES 4
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct name {
	size_t len;
	_Alignas(8) char bytes[256];
};

enum counter {
	SENDS,
	RECEIVES,
	WRITES,
	READS,
	REMOTE_WRITES,
	REMOTE_READS,
	COUNTERS,
};

/* Zero asks for the default everywhere. A case is skipped if the provider lacks what it asks. */
struct options {
	uint64_t caps; /* besides FI_MSG, and FI_TAGGED where it is offered */
	uint64_t order;
	uint64_t tx_flags, rx_flags; /* default operation flags */
	uint64_t bind_flags;	     /* for both CQs */
	uint64_t av_flags;
	uint32_t version;
	int mr_mode; /* forced on the domain */
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_cq_format format; /* default: tagged */
	enum fi_wait_obj wait;
	enum fi_cntr_events events;
	bool counters;
	bool host_only;		    /* its buffers are the host's, whatever config.memory says */
	const char *node, *service; /* the local address, as text */
	const struct name *at;	    /* the local address, as fi_getname gave it */
	const char *auth_key;
	const char *av_name;
};

struct completion {
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	struct completion *next;
};

struct node {
	struct options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_cq *tx_cq, *rx_cq;
	struct fid_cntr *counters[COUNTERS];
	struct fid_pep *listener;
	struct fid_ep *ep;
	struct name name;
	bool has_device; /* see device_memory.h */
	void *alias_descriptor;
	bool paused; /* progress() passes it by, though a thread does not: see MANUAL_TEST */
	/* Completions with no context, and those of multi-receive buffers, oldest first. */
	struct completion *loose, **loose_end;
	struct fid **owned;
	size_t owned_count;
};

struct pair {
	struct node *a, *b;
};

/* Hints for the provider under test, and the entries that answer them. */
struct fi_info *make_hints(const struct options *options);
int query(uint32_t version, const struct fi_info *hints, struct fi_info **info);

/* The steps of open_node(), for cases that change something between them. */
struct node *open_domain(struct options options);
struct fid_cq *open_cq(struct node *node);
struct fid_cntr *open_counter(struct node *node);
struct fid_ep *create_endpoint(struct node *node, struct fi_info *info);
/* With an address vector that has CONTEXT_BITS for the receive context. */
#define CONTEXT_BITS 2
void create_scalable(struct node *node, size_t contexts);
void enable(struct node *node);
void start_listening(struct node *node);

struct node *open_node(struct options options);
/* Two nodes that reach each other at address 0, or are connected. */
struct pair open_pair(struct options a, struct options b);
/* The same between two processes, each of which calls it. */
struct node *open_toward(struct process *other, struct options options);

#define DOMAIN(...) MARKED(open_domain((struct options){ __VA_ARGS__ }))
#define NODE(...) MARKED(open_node((struct options){ __VA_ARGS__ }))
#define PAIR(...)                                                                                  \
	MARKED(open_pair((struct options){ __VA_ARGS__ }, (struct options){ __VA_ARGS__ }))
#define TOWARD(other, ...) MARKED(open_toward(other, (struct options){ __VA_ARGS__ }))

/* Has an object closed with its node, or closes such an object now. */
void own(struct node *node, struct fid *fid);
void close_owned(struct node *node, struct fid *fid);
/* The same for one that may be busy. Returns 0 or -FI_EBUSY. */
int try_close(struct node *node, struct fid *fid);
void close_node(struct node *node);
/* Has the calling thread's progress() serve a node that another thread opened. */
void adopt(struct node *node);

struct name name_of(struct fid *fid);
int insert_names(struct node *node, const struct name *names, size_t count, fi_addr_t *addresses,
		 uint64_t flags, void *context);
fi_addr_t insert(struct node *node, const struct name *name);
/* Exchanges names with another process and returns that one's address. */
fi_addr_t meet(struct node *node, struct process *other);
bool has_socket_address(const struct node *node);

struct event {
	uint32_t type;
	int error;
	struct fid *fid;
	struct fi_info *info;
	size_t len;
	char data[512];
};

/* Waits for the next event or error on a node's EQ. */
struct event next_event(struct node *node);
/* Opens the endpoint that a connection request asks for. */
void create_for_request(struct node *node, struct event *request);
/* Connects to a node of this thread that is listening. */
void connect_to(struct node *client, struct node *server);

/*
 * Progresses until a condition holds, or for a while in which something must not happen. A wait
 * fails only when its time has passed and 100 more progress passes have not helped either.
 */
#define AWAIT_WITHIN(ms, condition)                                                                \
	do {                                                                                       \
		int64_t until_ = deadline_in(ms);                                                  \
		while (!(condition))                                                               \
			if (!keep_waiting(&until_))                                                \
				FAIL("gave up waiting for %s", #condition);                        \
	} while (0)
#define AWAIT(condition) AWAIT_WITHIN(PATIENCE_MS, condition)
bool keep_waiting(int64_t *deadline);
void idle(int ms);

/* Makes a call that must be accepted, riding out back-pressure. */
#define POST(call)                                                                                 \
	do {                                                                                       \
		int64_t until_ = deadline_in(PATIENCE_MS);                                         \
		ssize_t posted_;                                                                   \
		while ((posted_ = (call)) == -FI_EAGAIN && keep_waiting(&until_))                  \
			continue;                                                                  \
		check_equal(__FILE__, __LINE__, #call, posted_, 0);                                \
	} while (0)

/* Bytes that depend on a seed and on their position. */
void fill(void *buf, size_t len, uint64_t seed);
bool holds(const void *buf, size_t len, uint64_t seed);
/* A buffer that starts as UNTOUCHED bytes, and is followed by GUARD more of them. */
#define UNTOUCHED 0xa5
#define GUARD 64
uint8_t *guarded(size_t len);
bool untouched(const void *buf, size_t len);

struct region {
	struct fid_mr *mr;
	uint8_t *buf;
	size_t len;
	uint64_t addr, key; /* as a peer names its start */
};

/* Registers a guarded buffer in whatever way the domain's mode asks. */
struct region *expose(struct node *node, size_t len, uint64_t access);
/* NULL, unless the domain needs local buffers registered. It takes what on_device() gave. */
void *descriptor(struct node *node, const void *buf, size_t len);

/* The call that posts a transfer. VECTOR and MESSAGE spread the data over separate buffers. */
enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	INJECT,
	FORMS,
};

struct transfer {
	size_t len;
	void *buf;     /* default: a new buffer, filled from the seed if it is a source */
	uint64_t seed; /* default: a new one */
	enum form form;
	uint64_t flags;	      /* with these, PLAIN means the msg call with one buffer */
	uint64_t tag, ignore; /* with either, the tagged calls are used */
	uint64_t data;	      /* remote CQ data, unless 0 */
	fi_addr_t peer;
	bool directed; /* receives from `peer` alone */
	const struct region *region;
	size_t offset;
	struct fid_ep *ep;	 /* default: the node's */
	struct operation *reuse; /* a finished operation, whose context serves again */
	struct fid_cntr *trigger;
	size_t threshold;
};

struct operation {
	union {
		struct fi_context2 plain;
		struct fi_triggered_context2 triggered;
	} context;
	struct node *node;
	struct transfer transfer;
	uint64_t kind; /* the flags that its completion must carry */
	struct iovec pieces[MAX_PIECES];
	struct iovec posted[MAX_PIECES]; /* the same, at the addresses that the library gets */
	void *descriptors[MAX_PIECES];
	size_t piece_count;
	uint8_t *buf;
	bool inbound;
	_Atomic bool done;
	struct fi_cq_err_entry entry;
	fi_addr_t source;
};

/* A context for a call that the case makes itself. */
struct operation *new_operation(struct node *node);
/* `kind` is FI_SEND, FI_RECV, FI_WRITE or FI_READ. */
struct operation *prepare(struct node *node, uint64_t kind, struct transfer transfer);
ssize_t try_post(struct operation *operation);
struct operation *post(struct node *node, uint64_t kind, struct transfer transfer);

#define SEND(node, ...) MARKED(post(node, FI_SEND, (struct transfer){ __VA_ARGS__ }))
#define RECV(node, ...) MARKED(post(node, FI_RECV, (struct transfer){ __VA_ARGS__ }))
#define WRITE(node, ...) MARKED(post(node, FI_WRITE, (struct transfer){ __VA_ARGS__ }))
#define READ(node, ...) MARKED(post(node, FI_READ, (struct transfer){ __VA_ARGS__ }))
/* Makes one attempt and returns what the call did. */
#define TRY(node, kind, ...) try_post(prepare(node, kind, (struct transfer){ __VA_ARGS__ }))

/* Waits for the completion and returns its error, or 0. */
int outcome(struct operation *operation);
struct operation *expect_done(struct operation *operation);
struct operation *expect_data(struct operation *operation, size_t len, uint64_t seed);
struct operation *expect_delivered(struct operation *send, struct operation *receive);
void expect_exchange(struct node *from, struct node *to, struct transfer transfer);
/* Returns once all that one node has sent so far has reached the other, matched or not. */
void let_arrive(struct node *from, struct node *to);
struct completion *next_loose(struct node *node);

/* Each waits. The operation succeeded; it failed so; it brought these bytes; it got that send. */
#define DONE(operation) MARKED(expect_done(operation))
#define FAILS(operation, error)                                                                    \
	check_equal(__FILE__, __LINE__, "the outcome of " #operation, -MARKED(outcome(operation)), \
		    -(error))
#define BROUGHT(operation, len, seed) MARKED(expect_data(operation, len, seed))
#define DELIVERED(send, receive) MARKED(expect_delivered(send, receive))
/* One whole message: the receive, the send, and every check. */
#define EXCHANGE(from, to, ...) MARKED(expect_exchange(from, to, (struct transfer){ __VA_ARGS__ }))

/* Steps from 0 through sizes on both sides of every likely protocol boundary, then to SIZE_MAX. */
size_t next_size(size_t size);
size_t largest_message(const struct node *node);
/* Loops from tag 0 to this tag cover the untagged calls, and the tagged ones if there are any. */
uint64_t last_tag(const struct node *node);

/* From this call on, the library's warnings gather in `warnings` for as long as they fit. */
#define WARNINGS_SIZE 65536
extern char warnings[WARNINGS_SIZE];
extern int captured_level; /* set it to capture more than FI_LOG_WARN */
void capture_log(void);
/* Hands each to a function instead. */
void divert_log(void (*take)(const char *warning));

/* Files one completion. For progress(), and for cases that read a CQ themselves. */
void file_completion(struct node *node, const struct fi_cq_err_entry *entry, fi_addr_t source);
bool drain_cq(struct node *node, struct fid_cq *cq);

#endif
