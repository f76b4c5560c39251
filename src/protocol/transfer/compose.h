/* The initiator's half of each kind of request: which frames carry it on a given channel. */
#ifndef WEFT_PROTOCOL_TRANSFER_COMPOSE_H
#define WEFT_PROTOCOL_TRANSFER_COMPOSE_H

#include "protocol/transfer/request.h"

/* Takes all that the operation needs from the request, and sets op->compose. */
int compose_prepare(struct op *op, const struct request *request);

/* Whether the payload would stay here until the peer asks for it. */
bool compose_uses_rendezvous(const struct op *op, const struct channel *channel);

/* An atomic's share of its frame's tag. */
static inline uint64_t compose_atomic_bits(const struct remote *remote)
{
	return (uint64_t)remote->datatype << ACCESS_DATATYPE_SHIFT |
	       (uint64_t)remote->op << ACCESS_OP_SHIFT |
	       (uint64_t)remote->form << ACCESS_FORM_SHIFT;
}

/* Whether a message with these flags is complete only when the peer has acknowledged it. */
static inline bool compose_wants_ack(uint64_t flags, const struct channel *channel)
{
	return !(flags & REQUEST_SILENT) && (flags & state_of(channel)->acked_flags);
}

#endif
