/*
 * The verbs link: one reliable connection for each channel, over one shared receive queue and one
 * completion queue.
 *
 * A frame travels as one or more fragments, each a send. The first begins with the frame's three
 * words. The others begin with one word that has FRAGMENT_CONTINUES, and one of those with nothing
 * after it only returns credits. Both kinds of word return credits in their link bits.
 *
 * A credit lets a peer send one fragment, and stands for a posted receive. The shared queue grows
 * with the channels up to a limit; past it the channels share the receives, and the NIC repeats a
 * send that finds none. iWARP cannot repeat, so there the limit refuses further channels.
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
#define FRAGMENT_CREDITS_MASK 0x7f

#define CHANNEL_WINDOW 64
/* Credits come back half a window at a time, so at most two such fragments are under way. */
#define CHANNEL_RESERVE 2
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

struct verbs_link {
	struct link link;
	struct verbs_queue queue;
	struct verbs_device *device;
	bool is_rail; /* then the device is its own, and not the domain's */
	const struct verbs_port *port;
	union inet_address address;

	struct ibv_srq *srq;
	struct verbs_buffers receives;
	uint32_t window; /* the credits that each peer starts with */

	struct verbs_buffers bounces;
	uint32_t depth;
	/* Requests outstanding on all channels, and how many the completion queue has room for. */
	size_t outstanding;
	size_t budget;
	struct list stalled; /* channels that wait for the budget or for a buffer */
	struct task resumption;

	struct hash by_queue_pair;
	struct list channels;
	uint32_t serial;
	struct verbs_events events;
	struct rdma_cm_id *listener;
	struct timer tick;
	uint64_t close_timeout; /* how long closing channels may still wait, until the next tick */
};

enum verbs_phase {
	VERBS_CONNECTING,
	VERBS_ACCEPTED, /* it receives, but the side that connected must send first */
	VERBS_OPEN,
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

struct verbs_channel {
	struct channel channel;
	struct verbs_link *link;
	enum verbs_phase phase;
	uint32_t serial; /* tells its requests from those of an earlier queue pair of its number */
	struct verbs_sends sends;
	uint32_t credits;
	uint32_t owed;
	uint32_t until_injects_end; /* requests to complete before the peer has every inject */
	bool refused;		    /* the engine is owed a writable upcall */
	bool heard;		    /* the peer's NIC has answered since the last tick */
	bool connected;		    /* the queue pair may have taken shared receives */
	bool established;	    /* rdma_cm knows that the connection is up */
	struct transfer *transfer;  /* partly sent */
	struct sink *sink;	    /* partly received */
	struct verbs_zcopies zcopies;

	struct rdma_cm_id *id;
	struct hash_node node;
	struct list entry;
	struct list stalled_entry;
	struct verbs_slot slots[CHANNEL_DEPTH];
};

static inline struct verbs_channel *verbs_channel_of(struct channel *channel)
{
	return container_of(channel, struct verbs_channel, channel);
}

/* A send's id is odd, and a receive's is the address of its buffer. */
static inline uint64_t verbs_send_id(const struct verbs_channel *channel, uint32_t number)
{
	return (uint64_t)number << 32 | channel->serial << 1 | 1;
}

/* link.c */
void verbs_channel_fail(struct verbs_channel *channel, int error);

/* receive.c */
int verbs_buffers_grow(struct verbs_link *link, struct verbs_buffers *buffers);
/* Posts enough receives for so many channels. An error means that there are fewer. */
int verbs_provide_receives(struct verbs_link *link, size_t channels);
void verbs_link_complete(struct verbs_queue *queue, const struct ibv_wc *completion);

/* send.c */
int verbs_channel_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		       const void *payload, size_t length);
int verbs_channel_post(struct channel *channel, struct transfer *transfer);
bool verbs_channel_drained(struct channel *channel);
bool verbs_channel_delivered(struct channel *channel);
/* False if a request cannot be posted now; verbs_channel_resume() then follows when it can. */
bool verbs_channel_has_room(struct verbs_channel *channel);
/* NULL if none is to be had now; verbs_channel_resume() then follows when there is. */
struct verbs_buffer *verbs_channel_take_buffer(struct verbs_channel *channel);
void verbs_channel_return_buffer(struct verbs_channel *channel, struct verbs_buffer *buffer);
/*
 * Posts a request for which there is room. An error has taken the channel down, and released the
 * slot.
 */
int verbs_channel_submit(struct verbs_channel *channel, struct ibv_send_wr *request,
			 struct verbs_slot slot);
/* Makes sure that a completion is coming, if there is room to. */
void verbs_channel_probe(struct verbs_channel *channel);
/* Sends what was waiting. Only from the link's own turns. */
void verbs_channel_resume(struct verbs_channel *channel);
void verbs_link_resume(struct verbs_link *link);
/* Frees the slots up to a count, and ends their transfers and zcopies if the channel is up. */
void verbs_channel_retire(struct verbs_channel *channel, uint32_t count);

/* zcopy.c */
int verbs_register_buffer(struct channel *channel, const struct buffer *buffer, enum buffer_use use,
			  struct remote_buffer *key, void **handle);
void verbs_deregister_buffer(struct link *link, void *handle);
int verbs_channel_get(struct channel *channel, struct zcopy *zcopy);
int verbs_channel_put(struct channel *channel, struct zcopy *zcopy);
void verbs_zcopies_resume(struct verbs_channel *channel);
void verbs_zcopies_add(struct verbs_zcopies *zcopies, struct zcopy *zcopy, bool reads);
/*
 * Makes the next request of the first one that waits, which must then be posted. Returns false if
 * that has to wait for a completion or a buffer.
 */
bool verbs_zcopies_next(struct verbs_channel *channel, struct verbs_zcopies *zcopies,
			const struct verbs_sends *sends, struct verbs_request *next);
/* Once the NIC has finished with a request; `done` if it has carried it out. */
void verbs_slot_release(struct verbs_channel *channel, const struct verbs_slot *slot, bool done);

static inline bool verbs_zcopy_reads(const struct zcopy *zcopy)
{
	return zcopy->link_state;
}

#endif
