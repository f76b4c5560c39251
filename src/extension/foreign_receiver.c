/*
 * A shared receive context whose receives are posted, and matched, at its owner. A message for
 * which the owner has none is kept as if claimed, with the owner's entry as the claim's context.
 */
#include "extension/foreign.h"

#include <stdlib.h>

#include <rdma/providers/fi_peer.h>

#include "protocol/endpoint/context.h"
#include "protocol/message/message.h"

struct importer {
	struct foreign_matcher matcher;
	struct av_watcher watcher;
	struct fid_peer_srx *owner;
	struct shared_receiver *shared;
	struct fi_peer_rx_entry *unmatched; /* from a failed match until its message is kept */
	struct pool loans;
};

/* One of the owner's receives, while a message is going into it. */
struct loan {
	struct completion_hook hook;
	struct importer *importer;
	struct fi_peer_rx_entry *entry;
};

static struct fi_ops_srx_peer open_ops;

static struct importer *importer_of(struct foreign_matcher *matcher)
{
	return container_of(matcher, struct importer, matcher);
}

static struct worker *worker_of(const struct importer *importer)
{
	return importer->shared->context.endpoint.worker;
}

static void give_back(struct completion_hook *hook, struct endpoint *endpoint,
		      const struct fi_cq_err_entry *result)
{
	struct loan *loan = container_of(hook, struct loan, hook);
	struct importer *importer = loan->importer;

	if (result) {
		struct fi_cq_err_entry theirs = *result;

		theirs.op_context = loan->entry->context;
		endpoint_report(endpoint,
				(loan->entry->flags & FI_COMPLETION) | endpoint->rx_always,
				&theirs);
	}
	importer->owner->owner_ops->free_entry(loan->entry);
	pool_put(&importer->loans, loan);
}

/* NULL without memory. */
static struct receive *borrow(struct importer *importer, struct fi_peer_rx_entry *entry)
{
	struct loan *loan = pool_get(&importer->loans);
	struct receive *receive;

	if (!loan)
		return NULL;
	*loan = (struct loan){ { give_back }, importer, entry };
	receive = receive_new(&importer->shared->queue, (struct pattern){ 0 }, COMPLETE_BY_HOOK,
			      &loan->hook);
	if (!receive) {
		pool_put(&importer->loans, loan);
		return NULL;
	}
	receive->count = min_size(entry->count, IOV_LIMIT);
	for (size_t i = 0; i < receive->count; i++)
		receive->iov[i] = host_buffer(entry->iov[i].iov_base, entry->iov[i].iov_len);
	receive->length = buffer_length(receive->iov, receive->count);
	return receive;
}

static fi_addr_t source_of(const struct envelope *envelope)
{
	return transport_source(envelope->peer->transport, envelope->peer);
}

static int match(struct foreign_matcher *matcher, const struct envelope *envelope,
		 struct receive **receive)
{
	struct importer *importer = importer_of(matcher);
	const struct fi_ops_srx_owner *ops = importer->owner->owner_ops;
	bool tagged = envelope->flags & FI_TAGGED;
	struct fi_peer_match_attr wanted = { source_of(envelope), envelope->length,
					     tagged ? envelope->tag : 0 };
	struct fi_peer_rx_entry *entry = NULL;
	int error = (tagged ? ops->get_tag : ops->get_msg)(importer->owner, &wanted, &entry);

	*receive = NULL;
	if (error == -FI_ENOENT) {
		importer->unmatched = entry;
		return 0;
	}
	if (error)
		return error < 0 ? error : -FI_EOTHER;
	*receive = borrow(importer, entry);
	if (*receive)
		return 0;
	ops->free_entry(entry);
	return -FI_ENOMEM;
}

static void hold(struct foreign_matcher *matcher, struct message *message)
{
	struct importer *importer = importer_of(matcher);
	const struct fi_ops_srx_owner *ops = importer->owner->owner_ops;
	struct fi_peer_rx_entry *entry = importer->unmatched;

	if (!message) {
		ops->free_entry(entry);
		return;
	}
	message_claim(message, entry);
	entry->peer_context = importer;
	entry->msg_size = message->envelope.length;
	if (message->envelope.flags & FI_REMOTE_CQ_DATA) {
		entry->flags |= FI_REMOTE_CQ_DATA;
		entry->cq_data = message->envelope.data;
	}
	(message->envelope.flags & FI_TAGGED ? ops->queue_tag : ops->queue_msg)(entry);
}

/* NULL if the message's endpoint has closed. The caller is inside the worker. */
static struct message *message_of(struct importer *importer, struct fi_peer_rx_entry *entry)
{
	return message_find_claimed(&importer->shared->queue, entry);
}

static int start(struct fi_peer_rx_entry *entry)
{
	struct importer *importer = entry->peer_context;
	struct message *message;
	struct receive *receive;

	worker_enter(worker_of(importer));
	message = message_of(importer, entry);
	receive = message ? borrow(importer, entry) : NULL;
	if (receive)
		message_receive(message, receive);
	worker_leave(worker_of(importer));
	return receive ? 0 : message ? -FI_ENOMEM : -FI_ECANCELED;
}

static int discard(struct fi_peer_rx_entry *entry)
{
	struct importer *importer = entry->peer_context;
	struct message *message;

	worker_enter(worker_of(importer));
	message = message_of(importer, entry);
	if (message)
		message_discard(message);
	worker_leave(worker_of(importer));
	return 0;
}

static fi_addr_t look_up_source(struct fi_peer_rx_entry *entry)
{
	struct importer *importer = entry->peer_context;
	fi_addr_t source = entry->addr;
	const struct message *message;

	/* An owner may show the entries of all its peers. */
	if (entry->srx && entry->srx->peer_ops != &open_ops)
		return source;
	worker_enter(worker_of(importer));
	message = message_of(importer, entry);
	if (message)
		source = source_of(&message->envelope);
	worker_leave(worker_of(importer));
	return source;
}

static void addresses_changed(struct av_watcher *watcher)
{
	struct fid_peer_srx *owner = container_of(watcher, struct importer, watcher)->owner;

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

static void destroy(struct foreign_matcher *matcher)
{
	struct importer *importer = importer_of(matcher);

	av_unwatch(importer->shared->context.endpoint.domain, &importer->watcher);
	importer->owner->peer_ops = &closed_ops;
	pool_destroy(&importer->loans);
	free(importer);
}

static int check_owner(const struct domain *domain, const struct fi_peer_srx_context *given)
{
	const struct fi_ops_srx_owner *ops = given && given->srx ? given->srx->owner_ops : NULL;

	if (!ops || !ops->get_msg || !ops->get_tag || !ops->queue_msg || !ops->queue_tag ||
	    !ops->free_entry)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "with FI_PEER, the context must be a struct fi_peer_srx_context that "
			      "leads to all the owner's operations\n");
	if (domain->automatic)
		return refuse(domain->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "a receive context with FI_PEER needs FI_PROGRESS_MANUAL, since a "
			      "progress thread could not hold the owner's lock\n");
	return 0;
}

int foreign_receiver_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr,
			  struct fid_ep **result, void *context)
{
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	const struct fi_peer_srx_context *given = context;
	struct importer *importer;
	struct fi_rx_attr plain;
	int error;

	if (!attr || !(attr->op_flags & FI_PEER))
		return shared_receiver_open(domain_fid, attr, result, context);
	error = check_owner(domain, given);
	if (error)
		return error;
	plain = *attr;
	plain.op_flags &= ~FI_PEER;
	importer = calloc(1, sizeof(*importer));
	error = importer ? shared_receiver_open(domain_fid, &plain, result, NULL) : -FI_ENOMEM;
	if (error) {
		free(importer);
		return error;
	}
	importer->matcher = (struct foreign_matcher){ match, hold, destroy };
	importer->watcher.changed = addresses_changed;
	importer->owner = given->srx;
	importer->owner->peer_ops = &open_ops;
	importer->shared = container_of(context_of(*result), struct shared_receiver, context);
	importer->shared->queue.foreign = &importer->matcher;
	pool_init(&importer->loans, sizeof(struct loan));
	av_watch(domain, &importer->watcher);
	importer->shared->context.endpoint.calls = 0;
	return 0;
}
