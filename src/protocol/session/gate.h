/*
 * The gate keeps the orders in force toward one peer. Frames arrive in order, so a request has to
 * wait only where it, or an earlier one, takes effect outside that order.
 */
#ifndef WEFT_PROTOCOL_SESSION_GATE_H
#define WEFT_PROTOCOL_SESSION_GATE_H

#include "link/link.h"

/* The most long writes that are under way to one peer. */
#define LONG_WRITE_LIMIT 16

struct peer;

/* What a started request is to those that follow it. */
enum gate {
	GATE_NONE,   /* not a started request */
	GATE_FENCES, /* only FI_FENCE waits for it */
	/* These take effect when their frames arrive, so only a direct access could pass them. */
	GATE_READ,
	GATE_WRITE,
	GATE_ATOMIC,
	/* Frames could pass the rest too. */
	GATE_LONG_READ,	 /* it borrows the target's memory */
	GATE_LONG_WRITE, /* by rendezvous */
	GATE_DIRECT_READ,
	GATE_DIRECT_WRITE,
	GATE_NOTICED_WRITE, /* a direct write whose notice is yet to be sent */
	GATE_BARRIER,	    /* no frame may follow it */
	GATES
};

#define GATE_BIT(gate) (1U << (gate))
#define DIRECT_GATES                                                                               \
	(GATE_BIT(GATE_DIRECT_READ) | GATE_BIT(GATE_DIRECT_WRITE) | GATE_BIT(GATE_NOTICED_WRITE))

/* A msg_order, with the orders that are for RMA or atomics alone counted as general ones. */
uint64_t gate_simplify_order(uint64_t order);

/* Counts a request that has been given its channel and its gate, and no longer. */
void gate_enter(struct op *op);
void gate_leave(struct op *op);

/* For a peer with a channel: whether a message, or this request's frames, would have to wait. */
bool gate_holds_messages(const struct peer *peer);
bool gate_holds_frames(const struct op *op);

/* What a direct access must not pass: requests with these gates, and messages. */
unsigned int gates_before_direct(const struct op *op, const struct channel *channel);
bool gate_follows_messages(const struct op *op);

#endif
