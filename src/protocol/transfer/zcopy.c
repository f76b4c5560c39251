/* Handing an operation's payload to the link's get or put. */
#include "protocol/transfer/zcopy.h"

#include "protocol/session/channel.h"

bool zcopy_takes_device(const struct op *op)
{
	const struct endpoint *owner = op->transport->owner;
	struct channel *channel = op->channel;

	if (!channel->ops->takes_device || op->transport->settings->no_p2p ||
	    owner->p2p == FI_HMEM_P2P_DISABLED || owner->domain->hmem.has_override)
		return false;
	for (size_t i = 0; i < op->count; i++) {
		if (!buffer_is_host(&op->iov[i]) &&
		    !channel->ops->takes_device(channel, &op->iov[i]))
			return false;
	}
	return true;
}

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
	if (copy && state_of(channel)->phase != PHASE_DOWN && zcopy_takes(op) &&
	    buffer_length(op->zcopy.iov, op->zcopy.count) == op->zcopy.length)
		result = copy(channel, &op->zcopy);
	if (unlikely(op->flags & FI_HMEM) && (!result || result == LINK_PENDING))
		pipeline_log(op->transport, PATH_DIRECT, direction == FI_WRITE, op->zcopy.length);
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
