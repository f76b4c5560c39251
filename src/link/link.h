/*
 * The contract between the engine and a link. docs/architecture.md, "The link", is the overview.
 *
 * A link only connects, accepts and moves frames, in reliable, ordered, two-way channels. Peers
 * that connect to each other at once, or an endpoint to itself, make ordinary channels.
 *
 * The engine calls a link through struct link_ops and struct channel_ops. The link calls the engine
 * through the functions at the end of this file, the upcalls. Whatever is marked "Optional" may be
 * left zero, or never be called.
 *
 * - From start onward, every call in either direction is made inside the link's worker, so a link
 *   needs no lock. It gets its turns by adding a poller, watches, tasks and timers to that worker.
 * - The engine may call send, post, get, put and connect from inside any upcall. It never calls
 *   close from inside one, and never refuses a frame.
 * - The link makes upcalls only from its own turns, and so not from inside send, post or connect.
 *   The exception is link_channel_down(), which only takes note and may be called from anywhere.
 * - The engine closes every channel, exactly once, and all of them before their link.
 */
#ifndef WEFT_LINK_LINK_H
#define WEFT_LINK_LINK_H

#include "link/frame.h"
#include "link/settings.h"
#include "link/transport_class.h"
#include "link/worker.h"
#include "memory/region.h"

/* Every channel's send() takes this much: an inject and the largest header that precedes it. */
#define CHANNEL_SEND_MIN (4096 + 256)
/* Every channel's post() takes this much. */
#define CHANNEL_FRAME_MIN ((size_t)64 * 1024)

/* The most rails that a link has beside itself. */
#define LINK_RAIL_LIMIT 15

/* Returned by post, get and put when they have started and will report the end by an upcall. */
#define LINK_PENDING 1
/* Ends a get or a put that could not be finished after all. Frames then carry all its data. */
#define LINK_DECLINED 2
/* An error of connect: the host is up, and the endpoint is too busy or behind a filter. */
#define LINK_NO_ANSWER (-FI_EINPROGRESS)

struct channel;
struct chunk;
struct direct_ops;
struct op;
struct sink;
struct transport;

/* How a link uses the payload of a transfer that it keeps. That decides what fi_cancel can do. */
enum transfer_memory {
	TRANSFER_BORROWED, /* it reads through `iov`, which the engine may point at a copy */
	TRANSFER_COPIED,   /* it reads the payload no more */
	TRANSFER_PINNED,   /* a device has the addresses, so the payload cannot move */
};

/* A frame whose payload stays in the sender's memory. */
struct transfer {
	uint64_t control;
	uint64_t tag;
	uint64_t data;
	struct buffer iov[IOV_LIMIT]; /* frame_length(control) bytes in all */
	size_t count;

	/* The link's to use while it has the transfer. `memory` starts as TRANSFER_BORROWED. */
	enum transfer_memory memory;
	struct list link_entry;
	size_t link_offset;
	void *link_state;

	/* The engine's. */
	struct list entry;
	struct op *op;
	void *copy;	     /* has replaced the memory of an operation that was cancelled */
	struct chunk *chunk; /* holds the payload, if that came from device memory */
};

/*
 * A place in a peer's memory. The key is one that the peer's register_buffer made, or that its
 * provider's open_mr gave to a region. The address may lie anywhere inside what the key covers.
 */
struct remote_buffer {
	uint64_t address;
	uint64_t key;
};

/* What the peer will do with a buffer that is registered for it. */
enum buffer_use {
	PEER_GETS_MESSAGE,
	/* The data goes straight into a region, so after a revoke not one more byte may be read. */
	PEER_GETS_WRITE,
	PEER_PUTS_READ,
};

/* A zero-copy transfer: a get or a put between local memory and a peer's, with no frames. */
struct zcopy {
	struct buffer iov[IOV_LIMIT];
	size_t count;
	size_t length;
	struct remote_buffer remote;

	/* What the link may say of a direct access; see link/direct.h. */
	bool counted;	 /* the target counts it. Set before `access` returns */
	const char *why; /* explains an error */

	/* The link's to use while it has the copy. */
	struct list link_entry;
	size_t link_offset;
	void *link_state;
};

/*
 * For a link whose connections can break while both ends live. After link_channel_interrupted()
 * such a channel refuses frames and keeps all else, while the engine makes a handshake on a fresh
 * channel, in which each side tells its position.
 */
struct resume_ops {
	/* How much of the peer's stream has been taken, in any unit that the peer's link shares. */
	uint64_t (*position)(struct channel *channel);
	/*
	 * Moves the fresh channel's connection to the old one, which goes on from the peer's
	 * position. It is called from inside the fresh channel's upcall. Returns 0, -FI_ECONNRESET
	 * if that channel has failed, or -FI_EPROTO for an impossible position.
	 */
	int (*take_connection)(struct channel *channel, struct channel *fresh, uint64_t position);
	/* Breaks the connection, because the peer has lost it and asks to resume. */
	void (*disconnect)(struct channel *channel);
};

struct channel_ops {
	/*
	 * Copies a frame of up to send_size bytes, all or nothing; `length` repeats the one in
	 * `control`. Returns 0 or -FI_EAGAIN, after which the link owes link_channel_writable() or
	 * link_channel_down(). A channel that is still connecting, or has failed, says -FI_EAGAIN.
	 */
	int (*send)(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		    const void *payload, size_t length);
	/*
	 * The same for up to frame_size bytes, in the same order as send. Returns 0 when it has
	 * finished with the memory, LINK_PENDING to keep it until link_transfer_done(), or
	 * -FI_EAGAIN.
	 */
	int (*post)(struct channel *channel, struct transfer *transfer);
	/*
	 * Frees the channel. Frames that were accepted should still reach the peer, whose link then
	 * reports link_channel_down(). The link forgets its transfers, zcopies and sink without
	 * upcalls, and touches their memory no more.
	 */
	void (*close)(struct channel *channel);

	/* ---- Optional from here on ---- */

	/*
	 * For a link that queues frames in this process. `drained` is true when all that it has
	 * accepted will reach the peer even if the channel closes now; transfers that it still has
	 * need not count. `delivered` says the same of at least those frames that the program may
	 * have been told are sent: see FRAME_COMPLETED. fi_close and exit wait for these.
	 */
	bool (*drained)(struct channel *channel);
	bool (*delivered)(struct channel *channel);
	/* For a link that holds frames back for its next pass: sends them, and makes no upcall. */
	void (*flush)(struct channel *channel);
	/* For log lines, like snprintf: both ends, as in "10.0.0.1:4000 to 10.0.0.2:5000". */
	int (*describe)(struct channel *channel, char *text, size_t size);
	/*
	 * For a network with NATs: writes the canonical address that the peer's traffic really
	 * comes from, and returns its size. Sets *local_port if the connection has one of its own.
	 */
	size_t (*remote_address)(struct channel *channel, void *address, uint16_t *local_port);
	/*
	 * For a link with a descriptor for each channel: gives up that of an idle channel, with no
	 * help from the peer's program. Returns false if it cannot just now.
	 */
	bool (*park)(struct channel *channel);
	/*
	 * For a link that gives peers access to memory, on an endpoint with an auth key: the peer
	 * has proved the key. This comes before any frame of ours that could make it use that
	 * access.
	 */
	void (*trust)(struct channel *channel);
	const struct resume_ops *resume;

	/*
	 * One-sided operations. After a refusal of any of them, the engine sends frames.
	 *
	 * register_buffer lets the peer read a buffer of zcopy_size bytes or more, or write it,
	 * until deregister_buffer.
	 */
	int (*register_buffer)(struct channel *channel, const struct buffer *buffer,
			       enum buffer_use use, struct remote_buffer *remote, void **handle);
	void (*deregister_buffer)(struct link *link, void *handle);
	/*
	 * Optional, before deregister_buffer, for a buffer that the peer has not finished with. If
	 * it returns true, the peer touches the buffer no more, and its unfinished get or put is
	 * declined.
	 */
	bool (*revoke)(struct channel *channel, void *handle);
	/*
	 * Either side may call these at any time, with no frame to announce them. They return 0
	 * when done, LINK_PENDING until link_zcopy_done(), or a negative error if nothing was
	 * started. They may overtake earlier frames, but a frame sent after a put has ended arrives
	 * after its data. A link may have get without put.
	 */
	int (*get)(struct channel *channel, struct zcopy *zcopy);
	int (*put)(struct channel *channel, struct zcopy *zcopy);
	/*
	 * Whether register_buffer, get and put can take this buffer, which is in device memory. A
	 * link sees no other device memory: the engine moves it through host buffers.
	 */
	bool (*takes_device)(struct channel *channel, const struct buffer *buffer);
	/*
	 * For a link that has all of the above, and whose direct copy of device memory beats two
	 * copies through the host at any length. Device buffers are then registered whatever
	 * zcopy_size says. This is a get into host memory that returns 0 or an error, and never
	 * waits for a later turn.
	 */
	int (*get_at_once)(struct channel *channel, struct zcopy *zcopy);
	/* For a link that reaches the peer's registered regions; see link/direct.h. */
	const struct direct_ops *direct;
};

/* The engine's, for a sink whose list has device memory: the bytes go to a host buffer first. */
struct staged_sink_ops {
	struct iovec (*room)(struct sink *sink);
	void (*filled)(struct sink *sink, size_t length);
	void (*copy)(struct sink *sink, const void *bytes, size_t length);
};

/* Where the payload of the frame that is arriving goes. Use it through the functions below. */
struct sink {
	size_t left; /* bytes of the frame still to come */
	const struct buffer *iov;
	size_t count;
	size_t offset;			      /* bytes past the end of the list are dropped */
	const struct staged_sink_ops *staged; /* NULL for host memory */
};

/* When a frame can no longer be lost by the exit of its sender, and so its send may complete. */
enum frame_safety {
	/* When the peer's engine has acknowledged it. This is right for any link. */
	SAFE_WHEN_ACKED,
	/*
	 * At link_transfer_done(). post() keeps every transfer until the peer's host has its frame,
	 * but copies a payload of up to send_size bytes before it returns.
	 */
	SAFE_WHEN_DONE,
	/* As soon as the link has finished with it: the kernel, for one, has it. */
	SAFE_WHEN_ACCEPTED,
	/* The same, and it is with the peer by then, as FI_TRANSMIT_COMPLETE asks. */
	ARRIVED_WHEN_ACCEPTED,
};

/* Embedded in the link's own channel, which the link allocates and zeroes. */
struct channel {
	const struct channel_ops *ops;
	struct link *link;
	size_t send_size;  /* at least CHANNEL_SEND_MIN */
	size_t frame_size; /* from CHANNEL_FRAME_MIN to FRAME_LENGTH_MAX */
	size_t eager_size; /* longer messages wait for their receive; may exceed frame_size */

	/* ---- Optional ---- */
	enum frame_safety safety;
	size_t zcopy_size; /* unused without ops->register_buffer; may be raised at any time */
	/* A long payload that has rails, or that register_buffer refuses, is tried in pieces. */
	bool zcopy_pieces;
	size_t burst_size; /* bytes that a run of sends may cover before the engine polls */

	/* ---- The engine's ---- */
	/* Its last frame comes next. A link with fixed buffers keeps room for that one. */
	bool closing;
	/* The engine's state lives here, so that reaching it costs no pointer. */
	uint64_t private_to_engine[84];
};

struct link_config {
	struct fi_provider *provider;
	const struct settings *settings; /* outlives the link, as do domain and info */
	struct domain *domain;		 /* NULL for a passive endpoint */
	const struct fi_info *info;
	/* The canonical address to take, or NULL for any; the link fills in a missing part. */
	const void *name;
	/* False for an active FI_EP_MSG endpoint, which connects once or adopts one channel. */
	bool listen;
	/* FI_OPT_SHARED_MEMORY_PERMITTED */
	bool shared_memory;
};

struct link_ops {
	/* link->worker has been set: begin to accept and to poll. Returns 0 or an error. */
	int (*start)(struct link *link);
	/*
	 * Starts to connect to a canonical address, without blocking, and returns 0 with a new
	 * channel. No upcall reports success: the engine just tries to send. It retries a failure,
	 * whether it is returned here or the channel goes down before it has taken a frame.
	 * -FI_ECONNREFUSED means that nobody is at the address, -FI_ETIMEDOUT silence, and
	 * -FI_EBUSY an endpoint with too many connections waiting.
	 */
	int (*connect)(struct link *link, const void *address, struct channel **channel);
	/* Frees the link. link->worker is NULL if start was never called. */
	void (*close)(struct link *link);

	/* ---- Optional from here on ---- */

	/*
	 * For FI_EP_MSG. release takes an accepted channel out of its link and worker, and is not
	 * called from an upcall. The channel is then closed or, in any thread, given to adopt.
	 */
	void (*release)(struct channel *channel);
	int (*adopt)(struct link *link, struct channel *channel);
};

/* Embedded in the provider's own link, which transport_class.open_link allocates and zeroes. */
struct link {
	const struct link_ops *ops;
	const char *kind; /* "shm", "tcp" */
	/*
	 * The canonical address at which peers reach it, never a wildcard. A link that does not
	 * listen brings it up to date when it connects or adopts.
	 */
	size_t name_size;
	_Alignas(8) uint8_t name[ADDRESS_MAX];

	/*
	 * Optional. Set by a link made of other links: links of its
	 * kind on other interfaces, with names of its own name's size. Large payloads are striped
	 * over all.
	 */
	struct link *const *rails;
	size_t rail_count;

	/* Set by the engine before start. A link made of other links copies them into those. */
	struct worker *worker;
	struct transport *transport;
};

/* ---- Upcalls ---- */

/* A peer has connected, and this is its new channel. It comes before any of its frames. */
void link_channel_accepted(struct channel *channel);

/* After -FI_EAGAIN: try again. Harmless at other times. */
void link_channel_writable(struct channel *channel);

/*
 * The channel has ended, and every frame that arrived has been delivered. `error` is negative:
 * -FI_ECONNRESET for any end of the stream, orderly or not. The engine logs it, and calls close
 * at the end of the pass. A second call is harmless.
 */
void link_channel_down(struct channel *channel, int error);

/*
 * A whole frame has arrived, with frame_length(control) bytes of payload. That is borrowed for the
 * call, and may be unaligned or shared with the peer.
 */
void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload);

/* ---- Optional upcalls ---- */

/* Gives back a transfer for which post returned LINK_PENDING. */
void link_transfer_done(struct channel *channel, struct transfer *transfer);

/*
 * The link has got this descriptor for a channel, or this negative errno instead of one. When
 * descriptors run short, the engine parks idle channels. May be called from anywhere.
 */
void link_note_descriptor(struct link *link, int fd);

/*
 * For a channel with `resume`, in place of link_channel_down(): its connection has ended, and all
 * that arrived has been delivered. `error` is -FI_ESHUTDOWN for an orderly end, and 0 if either
 * side has parked it.
 */
void link_channel_interrupted(struct channel *channel, int error);

/*
 * For a link that parks channels by itself, and must then ask to learn of a peer's death: whether
 * anything waits for that peer.
 */
bool link_channel_is_awaited(const struct channel *channel);

/* Whether the link may call a device's runtime, for a host buffer whose peer is on a device. */
bool link_may_use_device(const struct channel *channel);

/* `result` is 0, LINK_DECLINED, or an error, which fails the operation and not the channel. */
void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result);

/*
 * Any frame, in pieces: begin, fill the sink until nothing is left, end. No other frame of the
 * channel comes in between. Call begin as soon as the three words are there, since that is when
 * stray input is recognised.
 */
struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data);
void link_receive_end(struct channel *channel);

/* Records that `length` bytes, at most sink->left, went where sink_iov() said. */
static inline void sink_advance(struct sink *sink, size_t length)
{
	sink->offset += length;
	sink->left -= length;
	if (unlikely(sink->staged))
		sink->staged->filled(sink, length);
}

/* Takes the next `length` bytes, at most sink->left. */
static inline void sink_copy(struct sink *sink, const void *bytes, size_t length)
{
	if (unlikely(sink->staged)) {
		sink->staged->copy(sink, bytes, length);
		return;
	}
	buffer_scatter(sink->iov, sink->count, sink->offset, bytes, length);
	sink->offset += length;
	sink->left -= length;
}

/*
 * Where the next bytes go, for reading straight into place. Valid until the link's turn ends. It
 * covers less than sink->left, or nothing, when the rest has to go through sink_copy().
 */
static inline size_t sink_iov(struct sink *sink, struct iovec iov[IOV_LIMIT])
{
	if (unlikely(sink->staged)) {
		iov[0] = sink->staged->room(sink);
		return iov[0].iov_len != 0;
	}
	return buffer_to_iovec(iov, sink->iov, sink->count, sink->offset, sink->left);
}

#endif
