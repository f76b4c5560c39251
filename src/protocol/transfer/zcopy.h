/* An operation's use of the link's one-sided get and put, on either side of a transfer. */
#ifndef WEFT_PROTOCOL_TRANSFER_ZCOPY_H
#define WEFT_PROTOCOL_TRANSFER_ZCOPY_H

#include "protocol/session/op.h"

bool zcopy_takes_device(const struct op *op);

/* Whether the link may be given the operation's payload, to register or for a get or a put. */
static inline bool zcopy_takes(const struct op *op)
{
	return likely(!(op->flags & FI_HMEM)) || zcopy_takes_device(op);
}

/*
 * Moves the payload from op->moved on, which is not empty, to or from the peer's memory.
 * `direction` is FI_READ or FI_WRITE. `done` gets 0, an error, or LINK_DECLINED if frames must
 * carry the data instead. It may run before this returns, and does not run if the channel closes
 * first.
 */
void zcopy_start(struct op *op, uint64_t direction, struct remote_buffer remote,
		 void (*done)(struct op *op, int result));

/* Whether the payload has device memory, which the link would copy directly at any length. */
static inline bool zcopy_is_preferred(const struct op *op)
{
	return unlikely(op->flags & FI_HMEM) && op->channel->ops->get_at_once;
}

/* A get into one host buffer that has ended on return. False if frames must carry the data. */
bool zcopy_get_at_once(struct op *op, struct remote_buffer remote);

#endif
