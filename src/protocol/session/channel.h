/* The engine's side of a channel's life. */
#ifndef WEFT_PROTOCOL_SESSION_CHANNEL_H
#define WEFT_PROTOCOL_SESSION_CHANNEL_H

#include "protocol/session/transport.h"

enum phase {
	PHASE_NEW,  /* only the peer's handshake is acceptable */
	PHASE_HELD, /* a connection request that the application has not answered */
	PHASE_OPEN,
	PHASE_LEAVING, /* the process is exiting: only answers to our own frames are taken */
	PHASE_DOWN,    /* frames are dropped, and it closes at the end of the pass */
};

/* Opens the peer's current channel. The caller then sends its HELLO on it. */
int channel_connect(struct peer *peer, struct channel **channel);

/* Opens a channel on one of the transport's links, which belongs to no peer yet. */
int channel_open(struct link *link, const void *address, struct channel **channel);

/* Makes a channel, new or adopted, one of the transport's. */
void channel_attach(struct channel *channel, struct transport *transport);

/* Undoes that for a channel that has no peer. */
void channel_detach(struct channel *channel);

/* Closes it now and fails its operations. Not from an upcall. */
void channel_close(struct channel *channel, int error);

/* The peer has broken the protocol: says how, and takes the channel down. */
void channel_violation(struct channel *channel, const char *what);

/* Takes the channel down, and logs this explanation in place of the usual one. */
void channel_refuse(struct channel *channel, int error, const char *why);

/* Takes the channel down, and logs nothing. */
void channel_drop(struct channel *channel, int error);

/* Whether a frame that the link has accepted may still be lost if this process exits. */
static inline bool channel_needs_sender(const struct channel *channel)
{
	return channel->safety <= SAFE_WHEN_DONE;
}

static inline bool channel_is_drained(struct channel *channel)
{
	return !channel->ops->drained || channel->ops->drained(channel);
}

/* Whether the peer's host has all that the program may have been told is sent. */
static inline bool channel_has_delivered(struct channel *channel)
{
	return !channel->ops->delivered || channel->ops->delivered(channel);
}

/* Whether anything that the program has been told is sent would be lost by closing now. */
bool channel_owes_delivery(struct channel *channel);

/* The peer's handshake has come. */
void channel_note_answer(struct channel *channel);

static inline uint64_t channel_messages_sent(const struct channel *channel)
{
	return state_of(channel)->traffic.sent - state_of(channel)->accesses_sent;
}

/* Sends what it can at the end of the pass. */
static inline void channel_schedule(struct channel *channel)
{
	task_schedule(channel->link->worker, &state_of(channel)->task);
}

#endif
