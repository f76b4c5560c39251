/*
 * A shared receive context whose receives are posted, and matched, at its owner. A message for
 * which the owner has none is kept as if claimed, with the owner's entry as the claim's context.
 */
#include "extension/peer_provider.h"

#include <stdlib.h>

#include <rdma/providers/fi_peer.h>

#include "protocol/endpoint/context.h"
#include "protocol/message/message.h"

struct peer_srx {
	struct owner_matcher matcher;
	struct av_watcher watcher;
	struct fid_peer_srx *owner;
	struct shared_receiver *shared;
	struct fi_peer_rx_entry *unmatched; /* from a failed match until its message is kept */
	struct pool entries;
};

/* One of the owner's receives, while a message is going into it. */
struct owner_entry {
	struct completion_hook hook;
	struct peer_srx *peer_srx;
	struct fi_peer_rx_entry *entry;
};

static struct fi_ops_srx_peer open_ops;

static struct peer_srx *peer_srx_of(struct owner_matcher *matcher)
{
	return container_of(matcher, struct peer_srx, matcher);
}

static struct worker *worker_of(const struct peer_srx *peer_srx)
{
	return peer_srx->shared->context.endpoint.worker;
}

static void complete_entry(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
	struct owner_entry *held = container_of(hook, struct owner_entry, hook);
	struct peer_srx *peer_srx = held->peer_srx;

	if (result) {
		struct fi_cq_err_entry theirs = *result;

		theirs.op_context = held->entry->context;
		endpoint_report(endpoint,
				(held->entry->flags & FI_COMPLETION) | endpoint->rx_always,
				&theirs);
	}
	peer_srx->owner->owner_ops->free_entry(held->entry);
	pool_put(&peer_srx->entries, held);
}

/* NULL without memory. */
static struct receive *receive_for(struct peer_srx *peer_srx, struct fi_peer_rx_entry *entry)
{
	const struct endpoint *endpoint = &peer_srx->shared->context.endpoint;
	struct owner_entry *held = pool_get(&peer_srx->entries);
	struct receive *receive;

	if (!held)
		return NULL;
	*held = (struct owner_entry){ { complete_entry }, peer_srx, entry };
	receive = receive_new(&peer_srx->shared->queue, (struct pattern){ 0 }, COMPLETE_BY_HOOK,
			      &held->hook);
	if (!receive) {
		pool_put(&peer_srx->entries, held);
		return NULL;
	}
	receive->count = min_size(entry->count, IOV_LIMIT);
	receive->flags |= endpoint_describe(endpoint, receive->iov, entry->iov,
					    endpoint->domain->hmem.active ? entry->desc : NULL,
					    receive->count);
	receive->length = buffer_length(receive->iov, receive->count);
	return receive;
}

static fi_addr_t source_of(const struct envelope *envelope)
{
	return transport_source(envelope->peer->transport, envelope->peer);
}

static int match(struct owner_matcher *matcher, const struct envelope *envelope,
		 struct receive **receive)
{
	struct peer_srx *peer_srx = peer_srx_of(matcher);
	const struct fi_ops_srx_owner *ops = peer_srx->owner->owner_ops;
	bool tagged = envelope->flags & FI_TAGGED;
	struct fi_peer_match_attr wanted = { source_of(envelope), envelope->length,
					     tagged ? envelope->tag : 0 };
	struct fi_peer_rx_entry *entry = NULL;
	int error = (tagged ? ops->get_tag : ops->get_msg)(peer_srx->owner, &wanted, &entry);

	*receive = NULL;
	if (error == -FI_ENOENT) {
		peer_srx->unmatched = entry;
		return 0;
	}
	if (error)
		return error < 0 ? error : -FI_EOTHER;
	*receive = receive_for(peer_srx, entry);
	if (*receive)
		return 0;
	ops->free_entry(entry);
	return -FI_ENOMEM;
}

static void hold(struct owner_matcher *matcher, struct message *message)
{
	struct peer_srx *peer_srx = peer_srx_of(matcher);
	const struct fi_ops_srx_owner *ops = peer_srx->owner->owner_ops;
	struct fi_peer_rx_entry *entry = peer_srx->unmatched;

	if (!message) {
		ops->free_entry(entry);
		return;
	}
	message_claim(message, entry);
	entry->peer_context = peer_srx;
	entry->msg_size = message->envelope.length;
	if (message->envelope.flags & FI_REMOTE_CQ_DATA) {
		entry->flags |= FI_REMOTE_CQ_DATA;
		entry->cq_data = message->envelope.data;
	}
	(message->envelope.flags & FI_TAGGED ? ops->queue_tag : ops->queue_msg)(entry);
}

/* NULL if the message's endpoint has closed. The caller is inside the worker. */
static struct message *message_of(struct peer_srx *peer_srx, struct fi_peer_rx_entry *entry)
{
	return message_find_claimed(&peer_srx->shared->queue, entry);
}

static int start(struct fi_peer_rx_entry *entry)
{
	struct peer_srx *peer_srx = entry->peer_context;
	struct message *message;
	struct receive *receive;

	worker_enter(worker_of(peer_srx));
	message = message_of(peer_srx, entry);
	receive = message ? receive_for(peer_srx, entry) : NULL;
	if (receive)
		message_receive(message, receive);
	worker_leave(worker_of(peer_srx));
	return receive ? 0 : message ? -FI_ENOMEM : -FI_ECANCELED;
}

static int discard(struct fi_peer_rx_entry *entry)
{
	struct peer_srx *peer_srx = entry->peer_context;
	struct message *message;

	worker_enter(worker_of(peer_srx));
	message = message_of(peer_srx, entry);
	if (message)
		message_discard(message);
	worker_leave(worker_of(peer_srx));
	return 0;
}

static fi_addr_t look_up_source(struct fi_peer_rx_entry *entry)
{
	struct peer_srx *peer_srx = entry->peer_context;
	fi_addr_t source = entry->addr;
	const struct message *message;

	/* An owner may pass the entries of all its peer providers, not only ours. */
	if (entry->srx && entry->srx->peer_ops != &open_ops)
		return source;
	worker_enter(worker_of(peer_srx));
	message = message_of(peer_srx, entry);
	if (message)
		source = source_of(&message->envelope);
	worker_leave(worker_of(peer_srx));
	return source;
}

static void addresses_changed(struct av_watcher *watcher)
{
	struct fid_peer_srx *owner = container_of(watcher, struct peer_srx, watcher)->owner;

	if (owner->owner_ops->foreach_unspec_addr)
		owner->owner_ops->foreach_unspec_addr(owner, look_up_source);
}

static int start_too_late(struct fi_peer_rx_entry *entry)
{
	return -FI_ECANCELED;
}

static int discard_too_late(struct fi_peer_rx_entry *entry)
{
	return 0;
}

static struct fi_ops_srx_peer open_ops = { sizeof(open_ops), start, start, discard, discard };

/* An owner may empty its queues after closing the context. */
static struct fi_ops_srx_peer closed_ops = { sizeof(closed_ops), start_too_late, start_too_late,
					     discard_too_late, discard_too_late };

static void destroy(struct owner_matcher *matcher)
{
	struct peer_srx *peer_srx = peer_srx_of(matcher);

	av_unwatch(peer_srx->shared->context.endpoint.domain, &peer_srx->watcher);
	peer_srx->owner->peer_ops = &closed_ops;
	pool_destroy(&peer_srx->entries);
	free(peer_srx);
}

static int check_owner(struct domain *domain, const struct fi_peer_srx_context *given)
{
	const struct fi_ops_srx_owner *ops = given && given->srx ? given->srx->owner_ops : NULL;

	if (!ops || !ops->get_msg || !ops->get_tag || !ops->queue_msg || !ops->queue_tag ||
	    !ops->free_entry)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "with FI_PEER, the context must be a struct fi_peer_srx_context that "
			      "leads to all the owner's operations\n");
	domain_expect_owner(domain);
	if (domain->automatic)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a receive context with FI_PEER needs FI_PROGRESS_MANUAL, since a "
			      "progress thread could not hold the owner's lock\n");
	return 0;
}

int peer_provider_open_receiver(struct fid_domain *domain_fid, struct fi_rx_attr *attr,
				struct fid_ep **result, void *context)
{
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	const struct fi_peer_srx_context *given = context;
	struct peer_srx *peer_srx;
	struct fi_rx_attr plain;
	int error;

	if (!attr || !(attr->op_flags & FI_PEER))
		return shared_receiver_open(domain_fid, attr, result, context);
	error = check_owner(domain, given);
	if (error)
		return error;
	plain = *attr;
	plain.op_flags &= ~FI_PEER;
	peer_srx = calloc(1, sizeof(*peer_srx));
	error = peer_srx ? shared_receiver_open(domain_fid, &plain, result, NULL) : -FI_ENOMEM;
	if (error) {
		free(peer_srx);
		return error;
	}
	peer_srx->matcher = (struct owner_matcher){ match, hold, destroy };
	peer_srx->watcher.changed = addresses_changed;
	peer_srx->owner = given->srx;
	peer_srx->owner->peer_ops = &open_ops;
	peer_srx->shared = container_of(context_of(*result), struct shared_receiver, context);
	peer_srx->shared->queue.owner = &peer_srx->matcher;
	pool_init(&peer_srx->entries, sizeof(struct owner_entry));
	av_watch(domain, &peer_srx->watcher);
	peer_srx->shared->context.endpoint.calls = 0;
	return 0;
}
