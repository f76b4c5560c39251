/* The engine's state for one channel. It lives inside struct channel, where links cannot see it. */
#ifndef WEFT_PROTOCOL_SESSION_STATE_H
#define WEFT_PROTOCOL_SESSION_STATE_H

#include "link/link.h"

#define PROOF_NONCE_SIZE 16

/* Operations, and their payload in bytes. */
struct traffic {
	uint64_t sent;
	uint64_t bytes_sent;
	uint64_t received;
	uint64_t bytes_received;
};

/* A peer's recent accesses with keys that no region has. */
struct wrong_keys {
	uint64_t last_key;
	uint64_t count_until; /* when the count starts again */
	uint32_t count;
};

/* A channel's wait for a target that may have stopped polling; see recall.h. */
struct stall {
	struct list entry;
	uint64_t since;	    /* when it was first seen since an offer last ended, or 0 */
	uint64_t due;	    /* the time of the next look */
	size_t sink_offset; /* at the last look */
	uint32_t offers;
	bool retries;
};

struct channel_state {
	struct peer *peer;
	struct transport *transport;
	struct traffic traffic;
	uint64_t acked_flags; /* a message with any of these waits for its acknowledgement */
	uint8_t phase;
	bool outbound;
	bool hello_sent;     /* our handshake has been handed to the link */
	bool hello_received; /* and theirs has come */
	bool blocked;	     /* the link owes a writable upcall */
	bool throttled;	     /* the peer has asked us to keep payloads until they are matched */
	bool throttling;     /* we have asked the same of it */
	bool retiring;	     /* another channel has taken over; this one ends when it is idle */
	bool streams_first;
	bool rejected;
	bool resend; /* the peer has seen none of its requests, which go to the next channel */
	bool tells_of_loss;  /* our HELLO reports a loss; see loss.h */
	bool resume_refused; /* a live endpoint at the peer's address has refused to resume it */
	uint8_t proof;	     /* how far the proof of the auth key has come */
	uint8_t nonces[2][PROOF_NONCE_SIZE]; /* the opener's and the acceptor's */
	struct claims *claims;		     /* the aliases that it holds */
	struct session *session;	     /* if it can outlive its connection */
	struct session *resumes; /* if it was opened only to give that one a connection */
	uint64_t swept_traffic;	 /* operations, at the last search for idle channels */
	uint8_t park_tries;	 /* since it was last found busy */
	uint8_t overdue_passes;	 /* passes since its handshake became overdue */
	struct connection_request *request; /* while it is about to be announced */
	int rank;			    /* the peer's, once its handshake has come */
	int error;
	const char *refusal; /* explains `error`, if the handshake was refused by either side */
	const char *frame_refusal; /* why the frame in hand was refused, for its acknowledgement */
	uint64_t incarnation;
	size_t acks_owed;
	size_t bytes_past_throttle; /* sent unmatched by the peer since we throttled it */
	size_t rts_count;
	size_t reply_bytes;	   /* of the results of reads in `controls` */
	struct list controls;	   /* small replies that the link has not taken yet */
	struct list streams;	   /* replies that carry a payload */
	struct list unacked;	   /* in the order of their acknowledgements */
	struct list ops;	   /* everything that fails if the channel does */
	struct list transfers;	   /* lent to the link */
	struct list unmatched_rts; /* unmatched messages whose payload is still at the peer */
	struct op *incoming_op;	   /* takes the peer's continuation frames */
	struct rail_set *rail_set; /* of a rail, or of a channel that may have some */
	size_t pieces;		   /* of striped payloads, on their way */
	size_t chunks_lent;	   /* of device payloads, in `transfers` */
	struct wrong_keys wrong_keys;
	uint64_t accesses_sent;	    /* of traffic.sent, the reads, writes and atomics */
	uint64_t messages_read;	    /* of the rest, those that the peer is known to have read */
	struct op *last_long_write; /* of the peer's, among those that take turns */
	size_t long_writes;	    /* how many those are */
	struct stall stall;
	struct {
		uint64_t name;
		uint32_t messages[2]; /* theirs and ours */
	} observed;		      /* see observe.h */
	struct sink sink;
	struct op *sink_op;
	uint64_t sink_header[3];
	struct buffer spill; /* collects a frame that must be read whole */
	struct task task;
	struct timer timer;
	struct list transport_entry;
	struct list peer_entry;
};

_Static_assert(sizeof(struct channel_state) <= sizeof(((struct channel *)0)->private_to_engine),
	       "enlarge private_to_engine in link/link.h");

static inline struct channel_state *state_of(const struct channel *channel)
{
	return (struct channel_state *)channel->private_to_engine;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments name a member and a variable */

/* The channel whose state has this member. */
#define channel_at(pointer, member)                                                                \
	((struct channel *)((char *)container_of(pointer, struct channel_state, member) -          \
			    offsetof(struct channel, private_to_engine)))

/* list_for_each() for a list that runs through a member of the state. */
#define for_each_channel(head, item, member)                                                       \
	for (struct channel *item = channel_at((head)->next, member);                              \
	     &state_of(item)->member != (head);                                                    \
	     item = channel_at(state_of(item)->member.next, member))

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
