/*
 * Rails are further channels to a peer, over other interfaces, that carry only pieces of large
 * transfers. They belong to an ordinary channel, their main channel, which still carries every
 * request in order. Each side opens the rails that it sends on, when it first has a use for them.
 *
 * Rails close before their main channel. One that fails with a piece on it takes the main channel
 * down; one that fails while idle is done without.
 */
#ifndef WEFT_PROTOCOL_SESSION_RAIL_H
#define WEFT_PROTOCOL_SESSION_RAIL_H

#include "protocol/session/handshake.h"

/* A main channel and its rails. Each of them points here. */
struct rail_set {
	struct channel *main_channel;
	struct list rails;     /* through state.peer_entry */
	struct list transfers; /* operations with bytes that no piece has taken yet */
	struct hash_node node; /* its hash is the secret ticket that the peer's rails must show */
	size_t accepted;

	/* The peer's announcement, until we have connected to its rails. */
	uint64_t their_ticket;
	char *names;
	size_t name_size;
	size_t name_count;

	struct timer wait_timer;
	bool has_waited;
};

static inline bool is_rail(const struct channel *channel)
{
	return state_of(channel)->rail_set && state_of(channel)->rail_set->main_channel != channel;
}

/* Follows our handshake, and tells the peer of the link's rails if it has any. */
void rail_announce(struct channel *channel);
void rail_on_announcement(struct channel *channel, struct frame *frame);

/* Starts to open the rails that the peer has announced, unless that has been done. */
void rail_connect(struct rail_set *rail_set);

/* Takes the handshake of a rail, whichever side opened it. Returns false for any other channel. */
bool rail_on_hello(struct channel *channel, const struct peer_hello *peer_hello);

/* Whether a channel that is down must stay for now. Its task is scheduled again when that ends. */
bool rail_delays_close(struct channel *channel);

/* For a main channel or a rail that is about to close. */
void rail_leave_set(struct channel *channel);

#endif
