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

	if (copy && op->count <= IOV_LIMIT && state_of(channel)->phase != PHASE_DOWN) {
		op->zcopy.count = buffer_slice(op->zcopy.iov, op->iov, op->count, 0, op->length);
		op->zcopy.length = op->length;
		op->zcopy.remote = remote;
		result = copy(channel, &op->zcopy);
	}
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
