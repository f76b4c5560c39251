/* CQs and counters that pass everything on to their owner's. Reading them only makes progress. */
#include "extension/peer_provider.h"

#include "object/counter.h"
#include "object/cq.h"
#include "object/unsupported.h"

static int refuse_context(struct fid_domain *fid, const char *type)
{
	return refuse(container_of(fid, struct domain, fid)->provider, FI_LOG_DOMAIN, -FI_EINVAL,
		      "with FI_PEER, the context must be a struct %s that leads to all the owner's "
		      "operations\n",
		      type);
}

static struct cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct cq, fid);
}

static ssize_t drive_cq(struct fid_cq *fid, void *entries, size_t count)
{
	waitable_progress(&cq_of(fid)->wait, NULL);
	return -FI_EAGAIN;
}

int peer_provider_open_cq(struct fid_domain *domain, struct fi_cq_attr *attr,
			  struct fid_cq **result, void *context)
{
	static struct fi_ops_cq ops = {
		.size = sizeof(ops),
		.read = drive_cq,
		.strerror = cq_strerror,
		UNSUPPORTED(fi_ops_cq, readfrom),
		UNSUPPORTED(fi_ops_cq, readerr),
		UNSUPPORTED(fi_ops_cq, sread),
		UNSUPPORTED(fi_ops_cq, sreadfrom),
		UNSUPPORTED(fi_ops_cq, signal),
	};
	const struct fi_peer_cq_context *given = context;
	struct fi_cq_attr plain;
	int error;

	if (!attr || !(attr->flags & FI_PEER))
		return cq_open(domain, attr, result, context);
	if (!given || !given->cq || !given->cq->owner_ops || !given->cq->owner_ops->write ||
	    !given->cq->owner_ops->writeerr)
		return refuse_context(domain, "fi_peer_cq_context");
	plain = *attr;
	plain.flags &= ~FI_PEER;
	/* A wait set would be the owner's own, which means nothing here. */
	if (plain.wait_obj == FI_WAIT_SET)
		plain.wait_obj = FI_WAIT_NONE;
	error = cq_open(domain, &plain, result, NULL);
	if (error)
		return error;
	domain_expect_owner(cq_of(*result)->domain);
	cq_of(*result)->peer_cq = given->cq;
	cq_of(*result)->writes_slowly = true;
	(*result)->ops = &ops;
	return 0;
}

static uint64_t drive_counter(struct fid_cntr *fid)
{
	struct counter *counter = container_of(fid, struct counter, fid);

	waitable_progress(&counter->wait, NULL);
	return 0;
}

static uint64_t no_error_count(struct fid_cntr *fid)
{
	return (uint64_t)-FI_ENOSYS;
}

int peer_provider_open_counter(struct fid_domain *domain, struct fi_cntr_attr *attr,
			       struct fid_cntr **result, void *context)
{
	static struct fi_ops_cntr ops = {
		.size = sizeof(ops),
		.read = drive_counter,
		.readerr = no_error_count,
		UNSUPPORTED(fi_ops_cntr, add),
		UNSUPPORTED(fi_ops_cntr, set),
		UNSUPPORTED(fi_ops_cntr, wait),
		UNSUPPORTED(fi_ops_cntr, adderr),
		UNSUPPORTED(fi_ops_cntr, seterr),
	};
	const struct fi_peer_cntr_context *given = context;
	int error;

	if (!attr || !(attr->flags & FI_PEER))
		return counter_open(domain, attr, result, context);
	if (!given || !given->cntr || !given->cntr->owner_ops || !given->cntr->owner_ops->inc ||
	    !given->cntr->owner_ops->incerr)
		return refuse_context(domain, "fi_peer_cntr_context");
	if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags != FI_PEER)
		return refuse(container_of(domain, struct domain, fid)->provider, FI_LOG_CNTR,
			      -FI_EINVAL,
			      "a counter with FI_PEER counts completions, and has no other flag\n");
	error = counter_open(domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_NONE }, result,
			     NULL);
	if (error)
		return error;
	domain_expect_owner(container_of(domain, struct domain, fid));
	container_of(*result, struct counter, fid)->peer_counter = given->cntr;
	(*result)->ops = &ops;
	return 0;
}
