/*
 * The verbs link: one reliable connection for each channel, over one completion queue.
 *
 * A frame travels as one or more fragments, each a send. The first begins with the frame's three
 * words. The others begin with one word that has FRAGMENT_CONTINUES, and one of those with nothing
 * after it only returns credits. Both kinds of word return credits in their link bits.
 *
 * A credit lets a peer send one fragment, and stands for a posted receive. A shared receive queue
 * grows with the connections up to a limit; past it they share the receives, and the NIC repeats a
 * send that finds none. Where the device has no such queue, and on iWARP, which cannot repeat, each
 * connection has receives of its own.
 *
 * Connections pin memory, so a link has room for only so many (room.c). To make room, a channel is
 * parked: it gives up its connection (parking.c), and makes another on demand (connect.c). The
 * engine sees only a channel that refuses frames for a while.
 */
#ifndef WEFT_VERBS_CHANNEL_H
#define WEFT_VERBS_CHANNEL_H

#include "link/link.h"
#include "verbs/connection.h"
#include "verbs/queue.h"
#include "verbs/region.h"

#define FRAGMENT_HEADER_SIZE (3 * sizeof(uint64_t))
#define FRAGMENT_SIZE (8192 + 320)
#define FRAGMENT_CONTINUES (UINT64_C(1) << 63)
/* In a continuation word with nothing after it: the sender's last fragment on this connection. */
#define FRAGMENT_PARKS (UINT64_C(1) << 1)
/* Likewise, but for a credit: the word has the state of the sender's second queue pair (direct.h).
 */
#define FRAGMENT_DIRECT UINT64_C(1)
#define FRAGMENT_CREDITS_MASK 0x7f

#define CHANNEL_WINDOW 64
/* Receives for what costs no credit: two returns of half a window each, and FRAGMENT_PARKS. */
#define CHANNEL_RESERVE 3
#define CHANNEL_DEPTH 128

/* Where the bytes of an RDMA read belong. */
struct verbs_read {
	struct zcopy *zcopy;
	size_t offset;
	size_t length;
};

struct verbs_buffer {
	struct verbs_buffer *next;
	uint32_t key;
	struct verbs_read read; /* if one is on its way into the buffer */
	_Alignas(CACHE_LINE) uint8_t bytes[FRAGMENT_SIZE];
};

/* Registered buffers, made a block at a time up to a limit. */
struct verbs_buffers {
	struct verbs_buffer *free;
	struct verbs_block *blocks;
	size_t count;
	size_t limit;
};

struct verbs_connection_size {
	uint32_t depth;	 /* of the send queue */
	uint32_t window; /* the credits that the peer starts with */
};

/* Connections, and the bytes that they pin. */
struct verbs_usage {
	size_t count;
	size_t bytes;
};

struct verbs_room {
	struct verbs_connection_size large, small;
	struct verbs_usage limit, used;
	struct verbs_usage attempts; /* of `used`, our requests that have no answer yet */
	size_t refused_at;	     /* the count at which the device refused one more, or 0 */
	struct list connected;	     /* channels that have a queue pair, oldest first */
	/* Channels that wait for one: to accept a request, and to make one. */
	struct list accepting, connecting;
	struct timer sweep;
	uint64_t swept_at;
	bool warned;
};

struct verbs_link {
	struct link link;
	struct verbs_queue queue;
	struct verbs_device *device;
	bool is_rail; /* then the device is its own, and not the domain's */
	const struct verbs_port *port;
	union inet_address address;

	struct ibv_srq *srq; /* or NULL */
	struct verbs_buffers receives;

	struct verbs_buffers bounces;
	size_t bounces_used;
	bool bounces_refused; /* by the device, since the last tick */
	/* Requests outstanding on all channels, and how many the channels compete for. */
	size_t outstanding;
	size_t budget;
	/* The completion queue has room for more: one for each channel, if the device allows. */
	size_t outstanding_limit;
	struct list stalled; /* channels that wait for the budget or for a buffer */
	struct task resumption;
	struct {
		uint64_t accesses, bytes;
	} carried_out; /* by the NIC alone, for the log */

	struct verbs_room room;
	struct hash by_queue_pair;
	struct hash by_direct_pair;
	struct hash by_token;
	struct hash by_opener; /* the channels that peers have opened, by their addresses */
	struct list channels;
	uint32_t serial;
	struct verbs_events events;
	struct rdma_cm_id *listener;
	struct timer tick;
	uint64_t close_timeout; /* how long closing channels may still wait, until the next tick */
};

enum verbs_phase {
	VERBS_CONNECTING,
	VERBS_REQUESTED, /* the peer's request waits for room */
	VERBS_ACCEPTED,	 /* it receives, but the side that connected must send first */
	/* In these four it can post requests. */
	VERBS_CONFIRMING, /* a parked channel has connected, and tests that the peer hears it */
	VERBS_OPEN,
	VERBS_DRAINING, /* it is to be parked, when its requests have completed */
	VERBS_PARKING,	/* it has sent FRAGMENT_PARKS */
	/* From here on its completions mean nothing. */
	VERBS_RELEASING, /* its task is about to free the connection */
	VERBS_PARKED,
	VERBS_DOWN,
};

/* What a send request holds until it is retired. */
struct verbs_slot {
	struct verbs_buffer *buffer;
	struct verbs_hold *hold;
	/* Of which this is the last request. */
	struct transfer *transfer;
	struct zcopy *zcopy;
};

enum verbs_zcopy_kind {
	VERBS_READ,
	VERBS_WRITE,
	VERBS_CONFIRMED_WRITE, /* it ends when its data is known to be in place */
};

/* A request of a get or a put, ready to be posted. */
struct verbs_request {
	struct ibv_send_wr request;
	struct ibv_sge piece;
	struct verbs_slot slot;
};

/* Gets and puts that are not wholly posted, and how the first one's memory reaches the NIC. */
struct verbs_zcopies {
	struct list waiting;
	enum {
		VERBS_WHOLE,
		VERBS_IN_PIECES,
		VERBS_COPIED
	} method;
};

/* What each end tells the other of its queue pair for direct access, when they connect. */
struct verbs_direct_terms {
	uint32_t queue_pair; /* 0 for none */
	uint8_t flags;
};

struct verbs_channel {
	struct channel channel;
	struct verbs_link *link;
	enum verbs_phase phase;
	uint32_t serial; /* tells its requests from those of an earlier queue pair of its number */
	struct verbs_sends sends;
	uint32_t credits;
	uint32_t owed;
	uint32_t window;
	uint32_t bounces_used;
	uint32_t until_injects_end; /* requests to complete before the peer has every inject */
	bool refused;		    /* the engine is owed a writable upcall */
	bool heard;		    /* the peer's NIC has answered since the last tick */
	bool peer_parks;	    /* its FRAGMENT_PARKS has come */
	struct transfer *transfer;  /* partly sent */
	struct sink *sink;	    /* partly received */
	struct verbs_zcopies zcopies;

	struct verbs_direct *direct; /* or NULL; it comes and goes with the connection */
	struct verbs_direct_terms peer_direct;
	uint32_t accesses;
	bool unplaced; /* a direct write has ended, and a frame might still overtake its data */
	/* Until the auth key has been proved, a side's queue pairs refuse RDMA, even a probe. */
	bool guarded, peer_guarded;

	struct verbs_block *receives; /* its own, where they are not shared */

	/* The connection, or the attempt at one. */
	struct rdma_cm_id *id;
	bool connected;	 /* the queue pair may have taken receives */
	bool flushed;	 /* the queue pair has been stopped */
	bool attempting; /* it counts among the room's attempts */
	bool tests_host; /* this attempt only asks whether the peer's host is up */
	bool retries;	 /* another attempt follows the release */
	uint8_t tries;
	uint8_t responder_resources, initiator_depth; /* the peer's */
	size_t cost;
	uint64_t since; /* when it got its queue pair, or began to give it up */
	uint64_t swept_traffic;
	struct list room_entry;
	struct task task;
	struct timer timer;

	/* What outlasts a connection. */
	union inet_address peer; /* where it listens */
	uint64_t token;	      /* random, and the peer's but for the lowest bit: 0 at the opener */
	bool resumable;	      /* it is in the table of tokens */
	uint64_t answered_at; /* the peer's last sign of life, while it is being woken */
	bool overdue;	      /* that was more than the peer timeout ago */
	struct hash_node token_node;
	struct hash_node opener_node;

	struct hash_node node;
	struct list entry;
	struct list stalled_entry;
	struct verbs_slot slots[CHANNEL_DEPTH];
};

static inline struct verbs_channel *verbs_channel_of(struct channel *channel)
{
	return container_of(channel, struct verbs_channel, channel);
}

static inline bool verbs_is_opener(const struct verbs_channel *channel)
{
	return !(channel->token & 1);
}

/* A send's id is odd. A shared receive's is the address of its buffer. */
static inline uint64_t verbs_send_id(const struct verbs_channel *channel, uint32_t number)
{
	return (uint64_t)number << 32 | channel->serial << 1 | 1;
}

/* link.c */
struct verbs_channel *verbs_channel_new(struct verbs_link *link);
void verbs_channel_close(struct channel *channel);
void verbs_channel_fail(struct verbs_channel *channel, int error);

/* connect.c */
void verbs_connect_init(struct verbs_channel *channel);
int verbs_link_connect(struct link *link, const void *address, struct channel **channel);
void verbs_link_read_events(struct watch *watch, uint32_t events);
/* Gives connections to the channels that wait for room. Only from the link's own turns. */
void verbs_link_admit(struct verbs_link *link);
/* The connection or the attempt has ended, and all that arrived has been delivered. */
void verbs_channel_lose(struct verbs_channel *channel, int error);
/* Has the connection or the attempt freed at the end of the pass, which leaves it parked. */
void verbs_channel_release(struct verbs_channel *channel, bool retry);
/* Has a parked channel connect. verbs_channel_resume() follows when it is open. */
void verbs_channel_wake(struct verbs_channel *channel);

/* room.c */
/* `receives` is how many the completion queue has room for. */
void verbs_room_init(struct verbs_link *link, size_t pinnable, size_t receives);
/* Whether the attempts have their whole share of the room. */
bool verbs_attempts_are_full(const struct verbs_link *link);
/* Gives a channel a queue pair with its receives. -FI_EAGAIN: there is no room now. */
int verbs_connection_open(struct verbs_channel *channel, bool attempt);
void verbs_connection_answered(struct verbs_channel *channel);
/* Stops the queue pair, and waits until all that it has received can be polled. */
void verbs_connection_flush(struct verbs_channel *channel);
/* Frees the queue pair and the id, whichever the channel has. Not from a completion. */
void verbs_connection_close(struct verbs_channel *channel);

/* parking.c */
/* Some channels wait for room. */
void verbs_link_make_way(struct verbs_link *link);
/* The next step of a channel that is being parked or confirmed. */
void verbs_parking_advance(struct verbs_channel *channel);

/* receive.c */
int verbs_buffers_grow(struct verbs_link *link, struct verbs_buffers *buffers, size_t limit);
/* Posts enough shared receives for so many connections. An error means that there are fewer. */
int verbs_provide_receives(struct verbs_link *link, size_t connections);
int verbs_provide_own_receives(struct verbs_channel *channel);
void verbs_link_complete(struct verbs_queue *queue, const struct ibv_wc *completion);

/* send.c */
int verbs_channel_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		       const void *payload, size_t length);
int verbs_channel_post(struct channel *channel, struct transfer *transfer);
bool verbs_channel_drained(struct channel *channel);
bool verbs_channel_delivered(struct channel *channel);
/* False if a request cannot be posted now; verbs_channel_resume() then follows when it can. */
bool verbs_channel_has_room(struct verbs_channel *channel);
/* The same for either of its queue pairs, in any phase that can post. */
bool verbs_channel_has_slot(struct verbs_channel *channel, const struct verbs_sends *sends);
/* NULL if none is to be had now; verbs_channel_resume() then follows when there is. */
struct verbs_buffer *verbs_channel_take_buffer(struct verbs_channel *channel);
void verbs_channel_return_buffer(struct verbs_channel *channel, struct verbs_buffer *buffer);
/*
 * Posts a request for which there is room. An error has taken the channel down, and released the
 * slot.
 */
int verbs_channel_submit(struct verbs_channel *channel, struct ibv_send_wr *request,
			 struct verbs_slot slot);
/* Makes sure that a completion is coming for the last request. False if there is no room to. */
bool verbs_channel_probe(struct verbs_channel *channel);
/* Sends a continuation word alone, in any phase that can post. False if there is no room to. */
bool verbs_channel_send_word(struct verbs_channel *channel, uint64_t flags);
/* Sends what was waiting. Only from the link's own turns. */
void verbs_channel_resume(struct verbs_channel *channel);
void verbs_link_resume(struct verbs_link *link);
/* Frees the slots up to a count, and ends their transfers and zcopies if the channel is up. */
void verbs_channel_retire(struct verbs_channel *channel, uint32_t count);

/* zcopy.c */
int verbs_register_buffer(struct channel *channel, const struct buffer *buffer, enum buffer_use use,
			  struct remote_buffer *key, void **handle);
void verbs_deregister_buffer(struct link *link, void *handle);
bool verbs_takes_device(struct channel *channel, const struct buffer *buffer);
int verbs_channel_get(struct channel *channel, struct zcopy *zcopy);
int verbs_channel_put(struct channel *channel, struct zcopy *zcopy);
void verbs_zcopies_resume(struct verbs_channel *channel);
void verbs_zcopies_add(struct verbs_zcopies *zcopies, struct zcopy *zcopy,
		       enum verbs_zcopy_kind kind);
/*
 * Makes the next request of the first one that waits, which must then be posted. Returns false if
 * that has to wait for a completion or a buffer.
 */
bool verbs_zcopies_next(struct verbs_channel *channel, struct verbs_zcopies *zcopies,
			const struct verbs_sends *sends, struct verbs_request *next);
/* Once the NIC has finished with a request; `done` if it has carried it out. */
void verbs_slot_release(struct verbs_channel *channel, const struct verbs_slot *slot, bool done);

static inline void verbs_zcopies_init(struct verbs_zcopies *zcopies)
{
	list_init(&zcopies->waiting);
	zcopies->method = VERBS_WHOLE;
}

static inline enum verbs_zcopy_kind verbs_zcopy_kind(const struct zcopy *zcopy)
{
	return (enum verbs_zcopy_kind)(uintptr_t)zcopy->link_state;
}

#endif
