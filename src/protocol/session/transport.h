/*
 * A transport is everything behind one address: a link, its channels and peers, and the operations
 * in flight. An ordinary endpoint has one to itself; the contexts of a scalable endpoint share one.
 */
#ifndef WEFT_PROTOCOL_SESSION_TRANSPORT_H
#define WEFT_PROTOCOL_SESSION_TRANSPORT_H

#include "protocol/session/mixed_job.h"
#include "protocol/session/op.h"
#include "protocol/session/peer.h"
#include "protocol/session/pipeline.h"
#include "protocol/session/recall.h"

#define TRANSPORT_LINK_KINDS 4

/* A receive context, as arriving frames see it. */
struct receive_context {
	struct queue *queue;
	struct endpoint *endpoint; /* NULL until it is enabled */
};

/* The peer's half of the handshake, checked. */
struct peer_hello {
	const void *name;
	size_t name_size;
	const void *aliases; /* each of name_size */
	size_t alias_count;
	uint16_t source_port;
	const void *private_data;
	size_t private_size;
	struct token token;
	uint64_t lost_to;
	uint64_t lost_from;
	unsigned int flags;
};

/* What differs between connectionless, connected and passive endpoints. */
struct transport_role {
	enum fi_ep_type type;
	void (*on_hello)(struct channel *channel, const struct peer_hello *peer_hello);
	/* Optional. */
	void (*rejected)(struct channel *channel, const void *private_data, size_t size);
	void (*ended)(struct transport *transport, const struct channel_state *state);
};

/* How the layers above learn of what happens to peers and channels. */
struct transport_upcalls {
	/* The channel is closing, so the payloads of its unmatched RTS frames will never come. */
	void (*lose_rts)(struct channel *channel);
	/* Receives that are directed at one identity take the messages of another from now on. */
	void (*redirect)(const struct transport *transport, struct peer *from, struct peer *to);
	void (*peer_died)(struct peer *peer, int error);
	void (*peer_left)(struct peer *peer, int error);
	/* Writes an error entry that belongs to no operation. */
	void (*report)(struct endpoint *endpoint, uint64_t flags, const struct peer *peer,
		       const char *why, struct fi_cq_err_entry *result);
};

struct transport {
	/* Peers by fi_addr_t, filled in at first use. Valid below view.limit. */
	struct av_view view;
	uint64_t route_mask; /* 0 for a connected endpoint, whose every address is routes[0] */
	struct peer **routes;
	struct receive_context *receivers;
	size_t receiver_count;
	struct worker *worker; /* set while it is started */

	size_t route_count;
	struct op_table ops;
	struct region_reader regions;
	size_t request_limit;
	struct hash unmatched_rts; /* unmatched, by channel and id */
	size_t held_bytes;	   /* of unmatched messages */
	bool throttling;
	bool closing;	/* it takes no more requests, and its channels are not replaced */
	bool exiting;	/* the process is, so the program's memory is off limits */
	bool stopping;	/* its endpoint is closing too, so receives end in silence */
	uint64_t order; /* msg_order, simplified */
	struct recaller recaller;

	const struct transport_role *role;
	const struct transport_upcalls *upcalls;
	struct endpoint *owner; /* NULL for a passive endpoint */
	struct av *av;
	struct async_task av_task; /* takes in the AV's changes, even if nothing is sent */
	struct directory directory;
	struct directory *shared_peers; /* a shared receive context's */
	struct list channels;
	struct link *link;
	struct link_config config;
	const struct transport_class *class;
	int (*open_link)(const struct link_config *config, struct link **link);
	struct fi_provider *provider;
	const struct settings *settings;
	_Alignas(8) uint8_t wanted_name[ADDRESS_MAX];
	void *aliases; /* its other addresses; see identity.h */
	size_t alias_count;
	bool has_met_other_host;
	uint64_t incarnation;
	bool has_key;
	uint8_t key[32];      /* the SHA-256 of the auth key */
	struct hash sessions; /* by token */
	struct ended_sessions *ended_sessions;
	struct hash rail_sets; /* by ticket */

	struct list process_entry; /* see exit.h */

	/* For parking idle channels. */
	struct timer sweep;
	size_t descriptors_wanted;
	bool short_of_descriptors;
	size_t unanswered; /* channels that we have opened, and whose handshake is under way */

	struct strangers strangers;
	struct pipeline pipeline;

	/* For fi_top and fi_profile. */
	int rank; /* this process's, or NO_RANK */
	struct profile *profile;
	/* Set with `profile`. Called once the queue has changed, with FI_EVENT_UNEXP_MSG_*. */
	void (*on_unexpected)(uint32_t event, const struct envelope *envelope);
	uint64_t errors;
	int last_error;

	/* Of the channels that have closed. */
	struct traffic traffic;
	struct {
		const char *kind;
		uint64_t sent;
	} by_link[TRANSPORT_LINK_KINDS];
};

/* `info` must outlive it. Returns 0, or an error for a malformed src_addr. */
int transport_init(struct transport *transport, const struct transport_role *role,
		   const struct transport_upcalls *upcalls, struct fabric *fabric,
		   struct endpoint *owner, const struct fi_info *info);
void transport_destroy(struct transport *transport);

/* fi_setname and fi_getname. Both make the link, if there is none yet. */
int transport_set_name(struct transport *transport, const void *name, size_t size);
int transport_get_name(struct transport *transport, void *name, size_t *size);
void transport_close_link(struct transport *transport);

/* The error that goes with the reason for refusing a peer's access. */
static inline int transport_refusal_error(const struct transport *transport, const char *why)
{
	return why == transport->pipeline.failure.reason ? -FI_EIO : -FI_EACCES;
}

/* Writes an address in the FI_ADDR_STR notation, and returns `text`. */
const char *transport_print(const struct transport *transport, const void *name, char *text,
			    size_t size);

/* The rest is called inside the worker. */

int transport_start(struct transport *transport, struct worker *worker);

/*
 * Waits, for at most the linger time, until what `endpoint`, or anyone if NULL, sent has left. With
 * NULL it waits longer for data that the program has been told is sent.
 * Other threads may enter the worker meanwhile.
 */
void transport_drain(struct transport *transport, const struct endpoint *endpoint);

/* Drains, says goodbye on every channel, and closes them. */
void transport_disconnect(struct transport *transport);

/* After transport_disconnect() and once nothing else refers to its peers. */
void transport_stop(struct transport *transport);

/* From the first call to the second, the transport's routes follow the changes to its AV. */
void transport_follow_av(struct transport *transport);
void transport_unfollow_av(struct transport *transport);

/* A new reference, or NULL without memory. */
struct peer *transport_get_peer(struct transport *transport, const void *name, size_t size);

/* The peer for an fi_addr_t without a receive context, or NULL if transport_route() must decide. */
static inline struct peer *transport_known_peer(const struct transport *transport,
						fi_addr_t address)
{
	uint64_t index = address & transport->route_mask;

	if (unlikely(index >= atomic_load_explicit(&transport->view.limit, memory_order_relaxed)))
		return NULL;
	return transport->routes[index];
}

/* Makes the peer's route, if it is in the AV, so that what is known of it outlasts its channels. */
void transport_remember(struct peer *peer);

/*
 * Finds the receive context of any fi_addr_t, and the peer that carries its sends. The transport
 * holds that peer. Logs a failure.
 */
int transport_route(struct transport *transport, fi_addr_t address, struct peer **peer,
		    size_t *context);

/* Whether a send to that fi_addr_t would find a channel. Makes no route and no peer. */
bool transport_has_channel(const struct transport *transport, fi_addr_t address);

/*
 * Makes a connected endpoint's only route, which takes over the reference. The route can be used
 * once view.limit is set.
 */
int transport_set_partner(struct transport *transport, struct peer *peer);

fi_addr_t transport_look_up_source(struct transport *transport, struct peer *peer);

static inline bool transport_knows_source(const struct transport *transport,
					  const struct peer *peer)
{
	return peer->source != FI_ADDR_NOTAVAIL &&
	       !atomic_load_explicit(&transport->view.stale, memory_order_relaxed);
}

/* What a completion shows as the source of a peer's message. */
static inline fi_addr_t transport_source(struct transport *transport, struct peer *peer)
{
	return likely(transport_knows_source(transport, peer))
		       ? peer->source
		       : transport_look_up_source(transport, peer);
}

void transport_count_traffic(struct transport *transport, const struct channel *channel);

#endif
