/* Reads and writes that the link carries out alone; link/direct.h has the contract. */
#ifndef WEFT_PROTOCOL_SESSION_DIRECT_H
#define WEFT_PROTOCOL_SESSION_DIRECT_H

#include "link/direct.h"
#include "protocol/session/op.h"

/* The flags of a request that the link is told of. */
#define DIRECT_FLAGS (FI_READ | FI_WRITE | FI_INJECT | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE)

/* The reply_weight of offers to one peer, so that their replies usually find room in the link. */
#define OFFER_REPLY_WINDOW ((size_t)512 * 1024)

/* What is to become of a request. */
enum plan {
	PLAN_FRAMES,
	PLAN_OFFER,
	PLAN_WAIT,
	PLAN_TAKEN, /* the link has it, or it has ended already */
};

enum plan direct_plan_access(struct op *op, struct channel *channel);

/* For the request that is next to start on the channel. Starts its direct access, if it can. */
static inline enum plan direct_plan(struct op *op, struct channel *channel)
{
	if (!channel->ops->direct || !(op->flags & FI_RMA) || op->direct != DIRECT_UNTRIED ||
	    ((op->flags & FI_HMEM) && !channel->ops->direct->takes_device))
		return PLAN_FRAMES;
	return direct_plan_access(op, channel);
}

/* Fills in the request and op->zcopy. */
void direct_describe(struct op *op, struct direct_request *request);

/* Whether it has to wait for a message that was sent before this ticket; see has_read. */
bool direct_awaits_message(const struct op *op, struct channel *channel, uint64_t ticket);

/* Ends an operation with the result of its access. */
void direct_end(struct op *op, int result);

#endif
