/*
 * The reliable link's own state. It makes channels out of the lossy packets of a port (port.h).
 *
 * An idle channel owns no buffer and no timer: the link has two timers for all of them. Functions
 * here that send a packet return false if the port has no room, and the link's next flush tries
 * again.
 */
#ifndef WEFT_RELIABLE_CHANNEL_H
#define WEFT_RELIABLE_CHANNEL_H

#include "base/hash.h"
#include "base/pool.h"
#include "reliable/packet.h"

/* What a packet costs the network beyond its payload. */
#define PACKET_OVERHEAD 96
#define MINIMUM_WINDOW_PACKETS 4

enum reliable_phase {
	RELIABLE_OPENING,   /* we have sent OPEN */
	RELIABLE_ACCEPTING, /* we have sent ACCEPT; the engine knows nothing of it yet */
	RELIABLE_OPEN,
	RELIABLE_DOWN /* the engine has been told, and will close it or has */
};

enum slot_state {
	SLOT_UNSENT,
	SLOT_IN_FLIGHT,
	SLOT_LOST,
	SLOT_ARRIVED
};

/* A DATA packet that is not acknowledged yet: copied bytes, then a slice of a borrowed transfer. */
struct send_slot {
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

/* Sizes are in bytes, as slot_cost() counts them, unless they say otherwise. */
struct reliable_sender {
	struct list slots;	  /* in sequence, from `acked` */
	struct send_slot *unsent; /* the first that has never left */
	uint32_t acked;
	uint32_t next; /* the sequence number of the next new slot */
	uint32_t serial;
	uint32_t mtu;
	uint32_t window; /* the peer's limit, in packets */
	uint32_t lost;	 /* in packets */
	uint32_t in_flight;
	uint32_t backlog; /* unsent, in flight or lost */
	uint32_t congestion_window;
	uint32_t slow_start_threshold;
	uint32_t recovery;   /* losses of earlier serials shrink the window no more */
	uint32_t round_trip; /* smoothed, in nanoseconds */
	uint32_t variation;
	uint32_t probe_serial;
	uint32_t injected;    /* payload of injects that is not acknowledged yet */
	uint32_t payload_end; /* slots from this one on hold only the engine's acknowledgements */
	uint8_t reordering;   /* how many later serials may overtake a packet that is not lost */
	uint8_t backoff;
	bool blocked;  /* the engine is owed a writable upcall */
	bool draining; /* the engine is waiting to close */
	uint64_t probe_at;
	uint64_t burst; /* worker_burst() at the last message */
};

struct reliable_receiver {
	struct list early; /* packets that came ahead of `next`, in sequence */
	struct sink *sink; /* of a frame that continues in the next packet */
	uint32_t next;
	uint32_t serial;	 /* the newest seen */
	uint16_t unacknowledged; /* packets */
	uint16_t recent;	 /* packets since the watchdog's last round */
	bool saw_duplicate;
	bool must_answer; /* a probe wants an ACK; a DATA packet will not do */
	uint64_t ack_at;
};

enum refusal_stage {
	REFUSAL_NONE,
	REFUSAL_RECENT, /* it may be a stray one, or a firewall's passing state */
	REFUSAL_OLD	/* if it is repeated now, the process has gone */
};

/* What the watchdog has counted. Time in which this process did not poll is left out. */
struct probe_state {
	uint64_t silence;      /* since the peer was heard */
	uint64_t host_silence; /* since the peer or its host was */
	uint64_t stalled_time; /* since an acknowledgement last moved */
	uint64_t probed;       /* `silence` at the last probe */
	/* Refusals, since the peer was heard. The times are values of `silence`. */
	enum refusal_stage refusal_stage;
	uint32_t deciding_serial; /* a refusal of any later packet ends the channel */
	uint64_t first_refusal;
	uint64_t last_refusal;
};

/* The opener's new address, until it has answered a challenge there. */
struct migration {
	uint64_t secret;
	uint64_t nonce; /* of the challenge, at both ends; 0 if there is none */
	_Alignas(8) uint8_t address[PACKET_ADDRESS_MAX];
};

/* The host of some silent peers, whose channels share its signs of life. */
struct remote_host {
	struct hash_node node; /* by the port's host_id */
	size_t references;
	/* Values of the link's watched_time, or 0 for never. */
	uint64_t answered;
	uint64_t pinged;
	uint64_t probed;
};

struct reliable_channel {
	struct channel base;
	struct hash_node node; /* by the opener's number */
	struct list entry;
	struct list ready_entry;
	struct list waiting_entry;
	uint32_t opener;
	uint32_t acceptor;
	uint32_t liveness_port;
	uint32_t incarnation; /* of the peer's link */
	uint8_t phase;
	uint16_t pending_control; /* a bit for each type of control packet that is to be sent */
	bool is_opener;
	bool peer_gone;	 /* there is nobody to tell of the close */
	bool failed;	 /* for a reason of our own, while the peer may be alive */
	bool behind_nat; /* `address` is a NAT's, so its host is not the peer's */
	bool has_local;
	struct reliable_sender sender;
	struct reliable_receiver receiver;
	struct probe_state probing;
	struct remote_host *host; /* only while the peer is silent */
	uint64_t created_at;
	_Alignas(8) uint8_t address[PACKET_ADDRESS_MAX];
	/* Our address as the opener knows it. It accepts packets from no other. */
	_Alignas(8) uint8_t local[PACKET_ADDRESS_MAX];
	struct migration migration;
};

struct reliable_link {
	struct link link;
	struct packet_port *port;
	struct fi_provider *provider;
	const struct settings *settings;
	struct poller poller;
	struct task flush;
	bool in_turn; /* the flush task will run before the worker is left */
	bool stalled; /* the port has not taken all that it was offered */
	int error;    /* from the port, once it has failed for good */
	unsigned int polls;
	uint32_t mtu;
	uint32_t window;

	struct hash table;
	struct list channels;  /* those that the engine knows */
	struct list accepting; /* the others, oldest first */
	size_t accepting_count;
	struct list closing; /* closed in this pass, and the peer may not know */
	struct list ready;   /* with something to send */
	struct list waiting; /* with a probe_at or an ack_at to come */
	struct timer timer;  /* not later than any of those */
	struct timer watchdog;
	uint64_t watched_at;
	uint64_t watched_time; /* all that the watchdog has counted */
	struct hash hosts;

	struct pool slots;
	size_t early_size; /* of all channels' early packets */
	uint32_t incarnation;
	uint64_t dropped;
};

/* The ACKs of many channels, which go to the port in one call. */
struct ack_batch {
	size_t count;
	struct reliable_channel *channels[PACKET_BURST];
	struct outgoing_packet packets[PACKET_BURST];
};

static inline uint32_t slot_cost(const struct send_slot *slot)
{
	return slot->copied + slot->borrowed + PACKET_OVERHEAD;
}

static inline struct reliable_channel *reliable_channel(struct channel *base)
{
	return container_of(base, struct reliable_channel, base);
}

static inline struct reliable_link *reliable_link(const struct reliable_channel *channel)
{
	return container_of(channel->base.link, struct reliable_link, link);
}

static inline uint64_t reliable_now(const struct reliable_channel *channel)
{
	return channel->base.link->worker->clock();
}

/* Has the channel flushed at the end of the pass. */
static inline void reliable_schedule(struct reliable_channel *channel)
{
	struct reliable_link *link = reliable_link(channel);

	if (list_empty(&channel->ready_entry))
		list_append(&link->ready, &channel->ready_entry);
	task_schedule(link->link.worker, &link->flush);
}

static inline void reliable_queue_control(struct reliable_channel *channel, enum packet_type type)
{
	channel->pending_control |= 1U << type;
	reliable_schedule(channel);
}

static inline const void *reliable_local(const struct reliable_channel *channel)
{
	return channel->has_local ? channel->local : NULL;
}

static inline bool reliable_is_at(const struct reliable_channel *channel, const void *address)
{
	return memcmp(channel->address, address, reliable_link(channel)->port->address_size) == 0;
}

/* link.c */

extern const struct channel_ops reliable_channel_ops;

/* Makes sure that the link's timer fires by a channel's new probe_at or ack_at. */
void reliable_wake_at(struct reliable_channel *channel, uint64_t deadline, uint64_t now);

/* channel.c */

/* These two return NULL for want of memory. */
struct reliable_channel *reliable_new_opener(struct reliable_link *link, const void *address);
struct reliable_channel *reliable_new_acceptor(struct reliable_link *link, uint32_t opener,
					       const struct incoming_packet *packet);
/* Ends a channel that the engine knows. Harmless if it has ended. */
void reliable_fail(struct reliable_channel *channel, int error);
void reliable_free(struct reliable_channel *channel);
void reliable_free_all(struct list *channels);
/*
 * The channel that has the header's numbers. An acceptor's number that one side does not know yet
 * matches any, but only at the channel's own address. With both numbers right, the caller must
 * still check the address.
 */
struct reliable_channel *reliable_find(struct reliable_link *link,
				       const struct packet_header *header, bool is_opener,
				       const void *address);
/* A header with the fields that every packet of the channel has. */
struct packet_header reliable_header(const struct reliable_channel *channel, unsigned int kind);
/* These send a packet that is not kept for retransmission. */
bool reliable_send_to(struct reliable_channel *channel, const void *address,
		      struct packet_header header, const void *payload, size_t length);
bool reliable_send(struct reliable_channel *channel, struct packet_header header,
		   const void *payload, size_t length);
bool reliable_send_control(struct reliable_channel *channel, enum packet_type type);
/* Answers a packet of a channel that has ended or is unknown. */
void reliable_send_reset(struct reliable_link *link, const struct packet_header *cause,
			 const struct incoming_packet *packet);

/* close.c */

void reliable_close_channel(struct channel *base);
void reliable_await_closing(struct reliable_link *link);

/* input.c */

void input_take(struct reliable_link *link, const struct incoming_packet *packet, uint64_t now);
/* Logs ever more rarely, so that a flood cannot fill a log. */
void input_drop(struct reliable_link *link, const struct incoming_packet *packet, const char *why);

/* migration.c */

/* A packet with both numbers right has come from an address that is not the channel's. */
void migration_take_packet(struct reliable_channel *channel, const struct packet_header *header,
			   const struct incoming_packet *packet);
void migration_take_challenge(struct reliable_channel *channel,
			      const struct incoming_packet *packet);
bool migration_send(struct reliable_channel *channel, enum packet_type type);

/* sender.c */

void sender_destroy(struct reliable_channel *channel);
int sender_send(struct channel *base, uint64_t control, uint64_t tag, uint64_t data,
		const void *payload, size_t length);
int sender_post(struct channel *base, struct transfer *transfer);
bool sender_drained(struct reliable_channel *channel);
bool sender_transmit(struct reliable_channel *channel);
void sender_notify_writable(struct reliable_channel *channel);
void sender_repeat_unacked(struct reliable_channel *channel);

/* recovery.c */

void sender_init(struct reliable_sender *sender);
void sender_set_limits(struct reliable_sender *sender, uint32_t mtu, uint32_t window);
bool sender_probe(struct reliable_channel *channel);
void sender_restart_probe_timer(struct reliable_channel *channel, uint64_t now);
/* The same with twice the delay, for the next PROBE or OPEN. */
void sender_back_off(struct reliable_channel *channel, uint64_t now);
/* Takes the header's `ack`, and the rest of an ACK. False if it speaks of packets never sent. */
bool sender_acknowledge(struct reliable_channel *channel, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now);
/* True if one packet is lost again and again while the peer answers probes. */
bool sender_black_holed(const struct reliable_sender *sender);
/* True if packets are under way, and several probes in a row have had no answer. */
bool sender_unanswered(const struct reliable_sender *sender);

/* receiver.c */

void receiver_init(struct reliable_receiver *receiver);
void receiver_destroy(struct reliable_channel *channel);
void receiver_take_data(struct reliable_channel *channel, const struct packet_header *header,
			const struct incoming_packet *packet, uint64_t now);
void receiver_take_probe(struct reliable_channel *channel, const struct packet_header *header);
bool receiver_send_ack(struct reliable_channel *channel);
/* Adds the channel's ACK to a batch that has room, unless it has more to tell than `ack`. */
bool receiver_gather_ack(struct reliable_channel *channel, struct ack_batch *batch);
/* Empties the batch. The ACKs that the port does not take are queued again. */
bool receiver_send_gathered(struct reliable_link *link, struct ack_batch *batch);
/* A DATA packet has left with the current `ack`. */
void receiver_ack_carried(struct reliable_channel *channel);

/* watchdog.c */

void watchdog_expired(struct timer *timer);
/* Does nothing if it is running. */
void watchdog_start(struct reliable_link *link);
/* The peer's host has refused a packet of an open channel. True if the process has gone. */
bool watchdog_refused(struct reliable_channel *channel, const struct packet_header *header);
void watchdog_host_probe_refused(struct reliable_channel *channel);

static inline void watchdog_heard(struct reliable_channel *channel)
{
	channel->probing = (struct probe_state){ .stalled_time = channel->probing.stalled_time };
}

/* host.c */

/* For each round of the watchdog: probes a silent peer's host, and updates host_silence. */
void host_watch(struct reliable_channel *channel, uint64_t timeout);
void host_answered(struct reliable_link *link, const void *address);
void host_release(struct reliable_channel *channel);

#endif
