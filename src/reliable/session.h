/*
 * The reliable link's own state. A session is one channel: link.c opens and closes it and gives it
 * its turns, session.c keeps it and sends its control packets, arrival.c hands it its packets,
 * sender.c and receiver.c move its frames, migration.c follows its peer to a new address, and
 * watchdog.c and host.c notice when that peer is gone.
 *
 * An idle session owns no buffer and no timer. The link has two timers for all of them.
 */
#ifndef WEFT_RELIABLE_SESSION_H
#define WEFT_RELIABLE_SESSION_H

#include "base/hash.h"
#include "base/pool.h"
#include "reliable/packet.h"

enum session_phase {
	SESSION_OPENING,   /* we have sent OPEN */
	SESSION_ACCEPTING, /* we have sent ACCEPT; the engine knows nothing of it yet */
	SESSION_OPEN,
	SESSION_DOWN /* the engine has been told, and will close it or has */
};

enum segment_state {
	SEGMENT_UNSENT,
	SEGMENT_FLYING,
	SEGMENT_LOST,
	SEGMENT_ARRIVED
};

/* A DATA packet that is not acknowledged yet: copied bytes, then a slice of a borrowed transfer. */
struct segment {
	struct list entry;
	struct transfer *transfer;
	uint64_t sent_at;
	uint32_t sequence;
	uint32_t serial;
	uint32_t copied;
	uint32_t offset;
	uint32_t borrowed;
	uint16_t transmissions;
	uint16_t injected; /* the payload of the injects that end here */
	uint8_t state;
	bool ends_transfer;
	uint8_t bytes[];
};

/* Sizes are in bytes, as segment_cost() counts them, unless they say otherwise. */
struct sender {
	struct list segments;	/* in sequence, from `acked` */
	struct segment *unsent; /* the first that has never left */
	uint32_t acked;
	uint32_t next; /* the sequence number of the next new segment */
	uint32_t serial;
	uint32_t mtu;
	uint32_t window;     /* the peer's limit, in packets */
	uint32_t lost;	     /* in packets */
	uint32_t flight;     /* flying */
	uint32_t backlog;    /* unsent, flying or lost */
	uint32_t allowance;  /* the congestion window */
	uint32_t threshold;  /* below which it doubles with each round trip */
	uint32_t recovery;   /* losses of serials before this one have been paid for */
	uint32_t round_trip; /* smoothed, in nanoseconds */
	uint32_t variation;
	uint32_t probe_serial;
	uint32_t injected; /* payload of injects that is not acknowledged yet */
	uint32_t
		payload_end; /* segments from this one on hold only the engine's acknowledgements */
	uint8_t replies_wanted; /* before such an acknowledgement may wait for a reply again */
	bool awaits_reply;	/* the last frame was one of them */
	uint8_t reordering;	/* how many later serials may overtake a packet that is not lost */
	uint8_t backoff;
	bool blocked;  /* the engine is owed a writable upcall */
	bool draining; /* the engine is waiting to close */
	uint64_t probe_at;
	uint64_t held_until; /* nonzero while one of them is waiting */
};

struct receiver {
	struct list early; /* packets that came ahead of `next`, in sequence */
	struct sink *sink; /* of a frame that continues in the next packet */
	uint32_t next;
	uint32_t serial;	 /* the newest seen */
	uint16_t unacknowledged; /* packets */
	uint16_t recent;	 /* packets since the watchdog's last round */
	bool saw_duplicate;
	bool must_answer; /* a probe, with more than a DATA packet can tell */
	uint64_t ack_at;
};

enum refusal_stage {
	REFUSAL_NONE,
	REFUSAL_RECENT, /* it may be a stray one, or a firewall's passing state */
	REFUSAL_OLD	/* if it is repeated now, the process has gone */
};

/* What the watchdog has counted. Time in which this process did not poll is left out. */
struct vigil {
	uint64_t silence;      /* since the peer was heard */
	uint64_t host_silence; /* since the peer or its host was */
	uint64_t standstill;   /* since an acknowledgement last moved */
	uint64_t probed;       /* `silence` at the last probe */
	/* Refusals, since the peer was heard. The times are values of `silence`. */
	enum refusal_stage refusal_stage;
	uint32_t deciding_serial; /* a refusal of any later packet ends the session */
	uint64_t first_refusal;
	uint64_t last_refusal;
};

/* A new address from which the opener's packets have come, until it is proved to be the opener's.
 */
struct migration {
	uint64_t secret;
	uint64_t nonce; /* of the challenge, at both ends; 0 if there is none */
	_Alignas(8) uint8_t address[PACKET_ADDRESS_MAX];
};

/* The host of some silent peers, whose sessions share its signs of life. */
struct remote_host {
	struct hash_node node; /* by the port's host_id */
	size_t references;
	/* Values of the link's watched_time, or 0 for never. */
	uint64_t answered;
	uint64_t pinged;
	uint64_t knocked;
};

struct session {
	struct channel channel;
	struct hash_node node; /* by the opener's number */
	struct list entry;
	struct list ready_entry;
	struct list waiting_entry;
	uint32_t opener;
	uint32_t acceptor;
	uint32_t door;
	uint32_t incarnation; /* of the peer's link */
	uint8_t phase;
	uint16_t owed; /* a bit for each type of control packet that is to be sent */
	bool is_opener;
	bool peer_gone;	 /* there is nobody to tell of the close */
	bool failed;	 /* for a reason of our own, while the peer may be alive */
	bool translated; /* `address` is a NAT's, so its host is not the peer's */
	bool has_local;
	struct sender sender;
	struct receiver receiver;
	struct vigil vigil;
	struct remote_host *host; /* only while the peer is silent */
	uint64_t born_at;
	_Alignas(8) uint8_t address[PACKET_ADDRESS_MAX];
	/* Which of our addresses the opener has dialled. It believes packets from no other. */
	_Alignas(8) uint8_t local[PACKET_ADDRESS_MAX];
	struct migration migration;
};

struct reliable_link {
	struct link link;
	struct packet_port *port;
	const struct channel_ops *channel_ops;
	struct fi_provider *provider;
	const struct settings *settings;
	struct poller poller;
	struct task flush;
	bool in_turn;	 /* the flush task will run before the worker is left */
	bool stalled;	 /* the port has not taken all that it was offered */
	bool has_thread; /* timers fire even if the program never calls again */
	int error;	 /* the port's */
	unsigned int polls;
	uint32_t mtu;
	uint32_t window;

	struct hash table;
	struct list sessions;  /* those that the engine knows */
	struct list accepting; /* the others, oldest first */
	size_t accepting_count;
	struct list parting; /* closed in this pass, and the peer may not know */
	struct list ready;   /* with something to send */
	struct list waiting; /* with a probe_at or an ack_at */
	struct timer alarm;  /* not later than any of those */
	struct timer watchdog;
	uint64_t watched_at;
	uint64_t watched_time; /* all that the watchdog has counted */
	struct hash hosts;

	struct pool segments;
	size_t early_size; /* of all sessions' early packets */
	uint32_t incarnation;
	uint64_t strays;
};

static inline struct session *session_of(struct channel *channel)
{
	return container_of(channel, struct session, channel);
}

static inline struct reliable_link *session_link(const struct session *session)
{
	return container_of(session->channel.link, struct reliable_link, link);
}

static inline uint64_t session_now(const struct session *session)
{
	return session->channel.link->worker->clock();
}

/* Has the session flushed at the end of the pass. */
static inline void session_schedule(struct session *session)
{
	struct reliable_link *link = session_link(session);

	if (list_empty(&session->ready_entry))
		list_append(&link->ready, &session->ready_entry);
	task_schedule(link->link.worker, &link->flush);
}

static inline void session_owe(struct session *session, enum packet_type type)
{
	session->owed |= 1U << type;
	session_schedule(session);
}

static inline const void *session_local(const struct session *session)
{
	return session->has_local ? session->local : NULL;
}

static inline bool session_is_at(const struct session *session, const void *address)
{
	return memcmp(session->address, address, session_link(session)->port->address_size) == 0;
}

/* link.c */

/* Makes sure that the session is looked at by the time of its new probe_at or ack_at. */
void session_wake_at(struct session *session, uint64_t deadline, uint64_t now);

/* session.c */

/* These two return NULL for want of memory. */
struct session *session_new_opener(struct reliable_link *link, const void *address);
struct session *session_new_acceptor(struct reliable_link *link, uint32_t opener,
				     const struct incoming_packet *packet);
/* Ends a session that the engine knows. Harmless if it has ended. */
void session_fail(struct session *session, int error);
void session_free(struct session *session);
/*
 * The session that has the header's numbers. An acceptor's number that one side does not know yet
 * matches any, but only at the session's own address. With both numbers right, the caller must
 * still check the address.
 */
struct session *session_find(struct reliable_link *link, const struct packet_header *header,
			     bool is_opener, const void *address);
/* A header with all that every packet of the session has. */
struct packet_header session_header(const struct session *session, unsigned int kind);
/* These send a packet that needs no acknowledgement, and return false if the port has no room. */
bool session_send_to(struct session *session, const void *address, struct packet_header header,
		     const void *payload, size_t length);
bool session_send(struct session *session, struct packet_header header, const void *payload,
		  size_t length);
bool session_send_control(struct session *session, enum packet_type type);
/* Answers a packet of a session that has ended or is unknown. */
void session_send_reset(struct reliable_link *link, const struct packet_header *cause,
			const struct incoming_packet *packet);

/* arrival.c */

void arrival_take(struct reliable_link *link, const struct incoming_packet *packet, uint64_t now);
/* Logs ever more rarely, so that a flood cannot fill a log. */
void arrival_drop(struct reliable_link *link, const struct incoming_packet *packet,
		  const char *why);

/* migration.c */

/* A packet with both numbers right has come from an address that is not the session's. */
void migration_take_packet(struct session *session, const struct packet_header *header,
			   const struct incoming_packet *packet);
void migration_take_challenge(struct session *session, const struct incoming_packet *packet);
/* A CHALLENGE or a RESPONSE. False if the port has no room. */
bool migration_send(struct session *session, enum packet_type type);

/* sender.c */

void sender_init(struct sender *sender);
void sender_agree(struct sender *sender, uint32_t mtu, uint32_t window);
void sender_destroy(struct session *session);
int sender_send(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		const void *payload, size_t length);
int sender_post(struct channel *channel, struct transfer *transfer);
bool sender_drained(struct session *session);
/* These two return false if the port has no room. */
bool sender_transmit(struct session *session);
bool sender_probe(struct session *session);
/* Arranges the next probe or OPEN, later each time. */
void sender_back_off(struct session *session, uint64_t now);
void sender_offer_room(struct session *session);
void sender_repeat_last_words(struct session *session);
/* Takes the header's `ack`, and the rest of an ACK. False if it speaks of packets never sent. */
bool sender_acknowledge(struct session *session, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now);
/* True if one packet is lost again and again while the peer answers probes. */
bool sender_in_vain(const struct sender *sender);
/* True if packets are under way, and several probes in a row have had no answer. */
bool sender_unanswered(const struct sender *sender);

/* receiver.c */

void receiver_init(struct receiver *receiver);
void receiver_destroy(struct session *session);
void receiver_take_data(struct session *session, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now);
void receiver_take_probe(struct session *session, const struct packet_header *header);
/* False if the port has no room. */
bool receiver_send_ack(struct session *session);
/* A DATA packet has left with the current `ack`. */
void receiver_ack_carried(struct session *session);

/* watchdog.c */

void watchdog_init(struct reliable_link *link);
/* There is a session to watch. */
void watchdog_start(struct reliable_link *link);
/* The peer's host has refused a packet of an open session. True if the process has gone. */
bool watchdog_refused(struct session *session, const struct packet_header *header);
void watchdog_knock_refused(struct session *session);

static inline void watchdog_heard(struct session *session)
{
	session->vigil = (struct vigil){ .standstill = session->vigil.standstill };
}

/* host.c */

/* For each round of the watchdog: asks after a silent peer's host, and updates host_silence. */
void host_watch(struct session *session, uint64_t timeout);
void host_answered(struct reliable_link *link, const void *address);
void host_release(struct session *session);

#endif
