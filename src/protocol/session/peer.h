/*
 * A peer is another endpoint, known by its canonical address. It exists apart from any fi_addr_t,
 * since its messages can come before its AV entry, and only while something refers to it. All
 * requests to it go through one channel, in order; replies go back the way that theirs came.
 */
#ifndef WEFT_PROTOCOL_SESSION_PEER_H
#define WEFT_PROTOCOL_SESSION_PEER_H

#include "base/hash.h"
#include "base/launch.h"
#include "protocol/session/gate.h"
#include "protocol/session/retry.h"

/*
 * After this many bytes, or the channel's burst_size, a sender makes a pass unasked, so that it
 * learns of throttling and of the peer's death.
 */
#define PEER_POLL_BUDGET (256 * 1024)
/* What each message counts toward that, beyond its bytes. */
#define MESSAGE_WEIGHT 64

struct peer_hello;

struct directory {
	struct hash table;
	struct list peers;
};

struct peer {
	/* The channel, while a small message may go straight to it: nothing waits or holds back. */
	struct channel *fast_channel;
	int64_t poll_budget;
	/* What receives name as their source: own_identity, or that of its primary. */
	struct peer *identity;
	fi_addr_t source; /* for FI_SOURCE; FI_ADDR_NOTAVAIL is looked up again */
	size_t references;
	bool died; /* of an identity: the last that we know of it is a failure */

	bool was_up;	   /* so a refused connection means that it died */
	bool left;	   /* it closed in good order, so receives directed at it stay */
	bool removed;	   /* its address has left the AV, and no route to it was made since */
	bool inject_waits; /* an inject was turned away while connecting */
	int inject_error;  /* what that inject returns when it is tried again */
	struct transport *transport; /* NULL for a shared-receive peer */
	struct channel *channel;
	struct channel *successor; /* takes over from `channel` once that has been flushed */
	struct list channels;
	struct list backlog; /* operations with frames to send; only the first may be started */

	/* The gate: started operations that later ones may have to wait for. */
	size_t started;
	size_t reply_weight;
	unsigned int gates; /* a bit for each count below that is not 0 */
	uint32_t at_gate[GATES];

	struct retry retry;
	const char *refusal; /* while a handshake's refusal fails operations: its explanation */
	uint64_t lost_at;    /* when it was last given up, dead or departed */

	/* Incarnations of the peer; see loss.h. */
	uint64_t lost_to;
	uint64_t lost_from;
	bool knows_of_loss; /* the program has had an error since the last session ended */

	/* See identity.h. An alias holds its primary. */
	struct peer *own_identity; /* itself, or its peer in a shared receive context */
	struct peer *primary;
	struct list aliases;
	struct list alias_entry;
	uint64_t incarnation;	/* of the endpoint that last answered at this address */
	unsigned int claimants; /* channels whose handshakes name it as an alias */
	int rank;		/* of an identity; see peer_rank() */
	bool contested;
	bool forwards;

	struct directory *directory;
	struct hash_node node;
	struct list entry;
	size_t name_size;
	_Alignas(8) uint8_t name[];
};

void directory_init(struct directory *directory);

/* The peer of that name, or NULL. It is no new reference. */
struct peer *directory_find(const struct directory *directory, const void *name, size_t size);

/* A new reference to the peer of that name, which is made if need be. NULL without memory. */
struct peer *directory_get(struct directory *directory, const void *name, size_t size);

void peer_free(struct peer *peer);

static inline struct peer *peer_hold(struct peer *peer)
{
	peer->references++;
	return peer;
}

static inline void peer_release(struct peer *peer)
{
	if (unlikely(--peer->references == 0))
		peer_free(peer);
}

/* The rank that the peer's last handshake gave, or NO_RANK. */
static inline int peer_rank(const struct peer *peer)
{
	return peer->identity->rank;
}

/* Starts to connect, unless there is a channel or an attempt is due. The caller holds the peer. */
void peer_connect(struct peer *peer);

/* Recomputes `fast_channel`. */
void peer_update(struct peer *peer);

void peer_add_channel(struct peer *peer, struct channel *channel);

/* The peer's handshake has come on a channel that it opened. */
void peer_choose_channel(struct peer *peer, struct channel *channel,
			 const struct peer_hello *peer_hello);

/* A channel has closed, and its operations have failed or are back in the backlog. */
void peer_lose_channel(struct peer *peer, bool was_current, const struct channel_state *state);

/* Fails all that waits for a channel. */
void peer_fail_backlog(struct peer *peer, int error);

/* Its address in the FI_ADDR_STR notation. */
const char *peer_describe(const struct peer *peer, char *text, size_t size);

#endif
