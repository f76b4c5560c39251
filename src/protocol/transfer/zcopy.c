/* Handing an operation's payload to the link's get or put. */
#include "protocol/transfer/zcopy.h"

#include "protocol/session/channel.h"

bool link_may_use_device(const struct channel *channel)
{
	const struct transport *transport = state_of(channel)->transport;
	const struct endpoint *owner = transport->owner;

	return owner->domain->hmem.active && !owner->domain->hmem.has_override &&
	       !owner->no_device_calls && !transport->settings->no_p2p &&
	       owner->p2p != FI_HMEM_P2P_DISABLED;
}

bool zcopy_takes_device(const struct op *op)
{
	struct channel *channel = op->channel;

	if (!channel->ops->takes_device || !link_may_use_device(channel))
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

bool zcopy_get_at_once(struct op *op, struct remote_buffer remote)
{
	struct channel *channel = op->channel;

	op->zcopy = (struct zcopy){
		.iov = { op->iov[0] }, .count = 1, .length = op->length, .remote = remote
	};
	return channel->ops->get_at_once && !channel->ops->get_at_once(channel, &op->zcopy);
}

void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result)
{
	struct op *op = container_of(zcopy, struct op, zcopy);
	void (*done)(struct op *, int) = op->zcopy_done;

	op->zcopy_done = NULL;
	done(op, result);
}
