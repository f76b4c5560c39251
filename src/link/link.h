/*
 * The contract between the engine and a transport.
 *
 * A link is one endpoint's port on a transport. A channel is a reliable, ordered, two-way path of
 * frames to one peer. A link only connects, accepts and moves frames. The engine does the rest,
 * once for all: the handshake (version, identity, keys, time limit), retrying a peer that is not up
 * yet, two peers connecting to each other at once (both channels work, and the engine retires
 * one), finding a new connection for a channel that has lost its own, sends to self (an ordinary
 * connection), and failing operations when a channel goes down.
 *
 * - Every call, in either direction, is made inside the link's worker. The link gets its turns by
 *   adding a poller, watches, tasks and timers to that worker.
 * - The engine may call send, post, get and put from inside any upcall. It never calls close from
 *   inside one, and never refuses a frame.
 * - The link makes upcalls only from its own turns, except link_channel_down(), which just takes
 *   note and may be called from anywhere.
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
/* Ends an attempt to connect: the host is up, and the endpoint is too busy or behind a filter. */
#define LINK_NO_ANSWER (-FI_EINPROGRESS)

struct channel;
struct op;
struct transport;

/* A frame whose payload stays in the sender's memory. */
struct transfer {
	uint64_t control;
	uint64_t tag;
	uint64_t data;
	struct buffer iov[IOV_LIMIT]; /* frame_length(control) bytes in all */
	size_t count;

	/* The link's to use while it has the transfer. */
	struct list link_entry;
	size_t link_offset;
	void *link_state;

	/* The engine's. */
	struct list entry;
	struct op *op;
	void *copy; /* has replaced the memory of an operation that was cancelled */
};

/*
 * A place in a peer's memory. The key is one that the peer's register_buffer made, or that its
 * provider's open_mr gave to a region. The address may lie anywhere inside what the key covers.
 */
struct remote_buffer {
	uint64_t address;
	uint64_t key;
};

/* A zero-copy transfer: a get or a put between local memory and a peer's, with no frames. */
struct zcopy {
	struct buffer iov[IOV_LIMIT];
	size_t count;
	size_t length;
	struct remote_buffer remote;

	/* The link's to use while it has the copy. */
	struct list link_entry;
	size_t link_offset;
	void *link_state;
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
	 * True when all that was accepted will reach the peer even if the channel closes now.
	 * Transfers that the link still has need not count.
	 */
	bool (*drained)(struct channel *channel);
	/*
	 * The same for only those frames that the program may have been told are sent. A link may
	 * leave it out if that is always true.
	 */
	bool (*delivered)(struct channel *channel);
	/*
	 * Frees the channel and tells the peer's link. The link forgets its transfers, zcopies
	 * and sink without upcalls, and touches their memory no more.
	 */
	void (*close)(struct channel *channel);
	/* For log lines, like snprintf: both ends, as in "10.0.0.1:4000 to 10.0.0.2:5000". */
	int (*describe)(struct channel *channel, char *text, size_t size);
	/*
	 * Optional: writes the canonical address that the peer's traffic really comes from, and
	 * returns its size. It differs from the peer's name behind a NAT.
	 */
	size_t (*remote_address)(struct channel *channel, void *address);
	/* Optional, where each connection has a port of its own. */
	uint16_t (*local_port)(struct channel *channel);
	/*
	 * Optional: gives up the descriptor of an idle channel, with no help from the peer's
	 * program. Returns false if there is none to give up just now.
	 */
	bool (*park)(struct channel *channel);

	/*
	 * Optional, for a link whose connections can break while both ends live. After
	 * link_channel_interrupted() such a channel refuses frames and keeps all else, while the
	 * engine makes a handshake on a fresh channel, in which each side tells its position: how
	 * much of the other's stream it has taken. resume then moves the fresh channel's connection
	 * to the old one, which goes on from the peer's position. It is called from inside the
	 * fresh channel's upcall, and returns 0, -FI_ECONNRESET if that channel has failed, or
	 * -FI_EPROTO for an impossible position. cut breaks a connection on purpose.
	 */
	uint64_t (*position)(struct channel *channel);
	int (*resume)(struct channel *channel, struct channel *fresh, uint64_t position);
	void (*cut)(struct channel *channel);

	/*
	 * Optional: one-sided operations. After a refusal of any of them, the engine sends frames.
	 *
	 * register_buffer lets the peer read a buffer of zcopy_size bytes or more, or write it,
	 * until deregister_buffer.
	 */
	int (*register_buffer)(struct channel *channel, const struct buffer *buffer, bool writable,
			       struct remote_buffer *remote, void **handle);
	void (*deregister_buffer)(struct link *link, void *handle);
	/*
	 * Optional, before deregister_buffer, for a buffer that the peer has not finished with. If
	 * it returns true, the peer reads the buffer no more, and its unfinished get is declined.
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
};

/* Where the payload of the frame that is arriving goes. Use it through the functions below. */
struct sink {
	size_t left; /* bytes of the frame still to come */
	const struct buffer *iov;
	size_t count;
	size_t offset; /* bytes past the end of the list are dropped */
};

/* Embedded in the link's own channel. The link zeroes it and sets all but the last two. */
struct channel {
	const struct channel_ops *ops;
	struct link *link;
	size_t send_size;   /* at least CHANNEL_SEND_MIN */
	size_t frame_size;  /* from CHANNEL_FRAME_MIN to FRAME_LENGTH_MAX */
	size_t eager_size;  /* longer messages wait for their receive */
	size_t zcopy_size;  /* unused without ops->register_buffer; may be raised at any time */
	size_t gather_size; /* optional: a burst goes this far before the engine makes a pass */
	bool arrives;	    /* a frame that was accepted is with the peer: FI_TRANSMIT_COMPLETE */
	/* A frame that was accepted may still be lost if this process exits. */
	bool needs_sender;
	/*
	 * With needs_sender: post() keeps every transfer until the peer's host has its frame, which
	 * then needs no acknowledgement. It copies a frame of up to send_size bytes at once.
	 */
	bool confirms;
	/* A device reads transfers by itself, so the engine cannot move one to other memory. */
	bool lends_to_device;
	/* For now a get may still read a buffer after revoke, and learns of that only afterwards.
	 */
	bool revokes_late;
	/* Set by the engine before its last frame. A link with fixed buffers keeps room for that.
	 */
	bool closing;
	/* The engine's state lives here, so that reaching it costs no pointer. */
	uint64_t private_to_engine[70];
};

struct link_config {
	struct fi_provider *provider;
	const struct settings *settings; /* outlives the link, as do domain and info */
	struct domain *domain;		 /* NULL for a passive endpoint */
	const struct fi_info *info;
	/* The address to take, or NULL; the link fills in a missing host or port. */
	const void *name;
	/* False for an active FI_EP_MSG endpoint, which connects once or adopts one channel. */
	bool listen;
	/* FI_OPT_SHARED_MEMORY_PERMITTED */
	bool shared_memory;
};

struct link_ops {
	/* `worker` and `transport` have been set: begin to accept and to poll. */
	int (*start)(struct link *link);
	/*
	 * Starts to connect to a canonical address, without blocking. A failure, returned here or
	 * reported as the channel going down before its first frame is taken, is retried by the
	 * engine; retry.c says for how long. -FI_ETIMEDOUT stands for silence, and -FI_EBUSY for an
	 * endpoint that is known to be there but has too many connections waiting.
	 */
	int (*connect)(struct link *link, const void *address, struct channel **channel);
	/* Frees the link, started or not. */
	void (*close)(struct link *link);

	/*
	 * For FI_EP_MSG. release takes an accepted channel out of its link and worker, and is not
	 * called from an upcall. The channel is then closed or, in any thread, given to adopt.
	 */
	void (*release)(struct channel *channel);
	int (*adopt)(struct link *link, struct channel *channel);
};

/* Embedded in the transport's own link. open_link zeroes it and sets the first four. */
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
	 * Set by a link made of other links, in one that has no zcopies: links of its kind on
	 * other interfaces, with names of its own name's size. Large payloads are striped over all.
	 */
	struct link *const *rails;
	size_t rail_count;

	/* A link made of other links copies these two into them. */
	struct worker *worker;
	struct transport *transport;
};

/* A peer has connected. Nothing about it is trusted until the engine has had its handshake. */
void link_channel_accepted(struct channel *channel);

/*
 * The link has got this descriptor for a channel, or this negative errno instead of one. When
 * descriptors run short, the engine parks idle channels. May be called from anywhere.
 */
void link_note_descriptor(struct link *link, int fd);

/* After -FI_EAGAIN: try again. Harmless at other times. */
void link_channel_writable(struct channel *channel);

/*
 * The channel has ended, and every frame that arrived has been delivered. `error` is negative:
 * -FI_ECONNRESET for any end of the stream, orderly or not. The engine logs it, and calls close
 * at the end of the pass.
 */
void link_channel_down(struct channel *channel, int error);

/*
 * For a channel with `resume`, in place of link_channel_down(): its connection has ended, and all
 * that arrived has been delivered. `error` is -FI_ESHUTDOWN for an orderly end, and 0 if either
 * side has parked it.
 */
void link_channel_interrupted(struct channel *channel, int error);

void link_transfer_done(struct channel *channel, struct transfer *transfer);

/* `result` is 0, LINK_DECLINED, or an error, which fails the operation and not the channel. */
void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result);

/* A whole frame. The payload is borrowed for the call, and may be unaligned or shared. */
void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload);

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
}

/* Takes the next `length` bytes, at most sink->left. */
static inline void sink_copy(struct sink *sink, const void *bytes, size_t length)
{
	buffer_scatter(sink->iov, sink->count, sink->offset, bytes, length);
	sink_advance(sink, length);
}

/*
 * Where the next bytes go, for reading straight into place. Valid until the link's turn ends. It
 * covers less than sink->left, or nothing, when the rest is to be dropped through sink_copy().
 */
static inline size_t sink_iov(const struct sink *sink, struct iovec iov[IOV_LIMIT])
{
	return buffer_to_iovec(iov, sink->iov, sink->count, sink->offset, sink->left);
}

#endif
