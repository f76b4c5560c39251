/* Handing an operation's payload to the link's get or put. */
#include "protocol/transfer/zcopy.h"

#include "protocol/session/channel.h"

void zcopy_start(struct op *op, uint64_t direction, struct remote_buffer remote,
		 void (*done)(struct op *op, int result))
{
	struct channel *channel = op->channel;
	int (*copy)(struct channel *, struct zcopy *) =
		direction == FI_READ ? channel->ops->get : channel->ops->put;
	int result = LINK_DECLINED;

	op->zcopy.length = op->length - op->moved;
	op->zcopy.count =
		buffer_slice(op->zcopy.iov, op->iov, op->count, op->moved, op->zcopy.length);
	op->zcopy.remote = remote;
	if (copy && state_of(channel)->phase != PHASE_DOWN &&
	    buffer_length(op->zcopy.iov, op->zcopy.count) == op->zcopy.length)
		result = copy(channel, &op->zcopy);
	if (result == LINK_PENDING)
		op->zcopy_done = done;
	else
		done(op, result ? LINK_DECLINED : 0);
}

void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result)
{
	struct op *op = container_of(zcopy, struct op, zcopy);
	void (*done)(struct op *, int) = op->zcopy_done;

	op->zcopy_done = NULL;
	done(op, result);
}
