/* Deferred work: triggers that complete to a counter of their own, not to their endpoint. */
#include "api/deferred.h"

#include <stdlib.h>

#include "api/calls.h"
#include "protocol/endpoint/trigger.h"

struct deferred {
	struct trigger trigger;
	struct completion_hook hook;
	struct counter *counter; /* a reference: the one that it completes to, or changes */
	enum fi_op_type type;
	uint64_t value;
	void *user_context;
	struct whole_request whole;
};

static struct counter *counter_in(struct domain *domain, struct fid_cntr *fid)
{
	struct counter *counter = container_of(fid, struct counter, fid);

	return fid && fid->fid.fclass == FI_CLASS_CNTR && counter->domain == domain ? counter
										    : NULL;
}

static void drop(struct trigger *trigger)
{
	struct deferred *deferred = container_of(trigger, struct deferred, trigger);

	if (deferred->counter)
		deferred->counter->references--;
	free(deferred);
}

static void done(struct completion_hook *hook, struct endpoint *endpoint,
		 const struct fi_cq_err_entry *result)
{
	struct deferred *deferred = container_of(hook, struct deferred, hook);
	uint64_t flags = deferred->whole.request.flags;
	struct fi_cq_err_entry entry;
	bool counted;

	if (!result) {
		drop(&deferred->trigger);
		return;
	}
	entry = *result;
	entry.op_context = deferred->user_context;
	endpoint_report(endpoint, flags & FI_COMPLETION ? FI_COMPLETION : COMPLETE_UNCOUNTED,
			&entry);
	counted = (flags & FI_COMPLETION) &&
		  endpoint->counters[counter_kind_of(flags)] == deferred->counter;
	if (deferred->counter && !counted)
		counter_count(deferred->counter, endpoint->worker, entry.len, entry.err);
	drop(&deferred->trigger);
}

static void fire(struct trigger *trigger)
{
	struct deferred *deferred = container_of(trigger, struct deferred, trigger);
	struct whole_request whole;

	if (trigger->context) {
		/* Start a copy: the operation may complete at once, which frees `deferred`. */
		trigger_copy_request(&whole, &deferred->whole.request);
		trigger_start_request(trigger->context, &whole.request);
		return;
	}
	if (deferred->type == FI_OP_CNTR_SET)
		fi_cntr_set(&deferred->counter->fid, deferred->value);
	else
		fi_cntr_add(&deferred->counter->fid, deferred->value);
	drop(trigger);
}

static int read_operation(const struct endpoint *endpoint, struct whole_request *whole,
			  const struct fi_deferred_work *work)
{
	const struct fi_op_fetch_atomic *fetch = work->op.fetch_atomic;
	const struct fi_op_compare_atomic *compare = work->op.compare_atomic;
	enum fi_op_type type = work->op_type;

	switch (type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
		return read_msg(endpoint, &whole->request,
				FI_MSG | (type == FI_OP_RECV ? FI_RECV : FI_SEND),
				&work->op.msg->msg, work->op.msg->flags);
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return read_tagged_msg(endpoint, &whole->request,
				       FI_TAGGED | (type == FI_OP_TRECV ? FI_RECV : FI_SEND),
				       &work->op.tagged->msg, work->op.tagged->flags);
	case FI_OP_READ:
	case FI_OP_WRITE:
		return read_rma_msg(endpoint, whole,
				    FI_RMA | (type == FI_OP_READ ? FI_READ : FI_WRITE),
				    &work->op.rma->msg, work->op.rma->flags);
	case FI_OP_ATOMIC:
		return read_atomic_msg(endpoint, whole, &work->op.atomic->msg, NULL, NULL,
				       work->op.atomic->flags);
	case FI_OP_FETCH_ATOMIC:
		return read_atomic_msg(endpoint, whole, &fetch->msg, &fetch->fetch, NULL,
				       fetch->flags);
	default:
		return read_atomic_msg(endpoint, whole, &compare->msg, &compare->fetch,
				       &compare->compare, compare->flags);
	}
}

static int prepare_transfer(struct domain *domain, struct deferred *deferred,
			    const struct fi_deferred_work *work)
{
	/* Every kind of operation starts with its endpoint. */
	struct fid_ep *ep = work->op.msg->ep;
	struct context *context =
		ep && handle_of(ep)->endpoint->domain == domain ? context_of(ep) : NULL;
	struct request *request = &deferred->whole.request;
	struct whole_request whole;
	int error;

	if (!context || !domain_has_link_for(domain, context->endpoint.info->ep_attr->type))
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "deferred work needs a reliable endpoint of this domain\n");
	error = read_operation(&context->endpoint, &whole, work);
	if (error)
		return error;
	if ((whole.request.flags & (FI_MULTI_RECV | FI_PEEK | FI_DISCARD)) ||
	    !(whole.request.flags & FI_RECV ? context->queue != NULL : context->transport != NULL))
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_ENOSYS,
			      "that operation cannot be deferred on that endpoint\n");
	error = request_check(&context->endpoint, &whole.request);
	if (error)
		return error;
	trigger_copy_request(&deferred->whole, &whole.request);
	deferred->trigger.context = context;
	deferred->user_context = request->context;
	deferred->hook.done = done;
	request->context = &deferred->hook;
	request->flags |= COMPLETE_BY_HOOK;
	deferred->counter = counter_in(domain, work->completion_cntr);
	if (work->completion_cntr && !deferred->counter)
		return -FI_EINVAL;
	return 0;
}

static int prepare_counting(struct domain *domain, struct deferred *deferred,
			    const struct fi_deferred_work *work)
{
	deferred->counter = counter_in(domain, work->op.cntr->cntr);
	deferred->value = work->op.cntr->value;
	if (!deferred->counter || work->completion_cntr)
		return refuse(
			domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			"work on a counter needs one of this domain, and no completion_cntr\n");
	return 0;
}

int deferred_queue(struct domain *domain, struct fi_deferred_work *work)
{
	struct counter *counter = work ? counter_in(domain, work->triggering_cntr) : NULL;
	struct deferred *deferred;
	int error;

	if (!counter || !work->op.msg)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "deferred work needs an operation and a counter of this domain\n");
	if ((unsigned int)work->op_type > FI_OP_CNTR_ADD)
		return -FI_ENOSYS;
	deferred = calloc(1, sizeof(*deferred));
	if (!deferred)
		return -FI_ENOMEM;
	deferred->type = work->op_type;
	deferred->trigger = (struct trigger){ .counter = counter,
					      .threshold = work->threshold,
					      .counts_errors = true,
					      .name = work,
					      .fire = fire,
					      .drop = drop };
	error = work->op_type >= FI_OP_CNTR_SET ? prepare_counting(domain, deferred, work)
						: prepare_transfer(domain, deferred, work);
	if (!error && deferred->counter)
		error = counter_drive_domain(deferred->counter);
	if (error) {
		free(deferred);
		return error;
	}
	if (deferred->counter)
		deferred->counter->references++;
	trigger_add(&deferred->trigger);
	return 0;
}

static bool is_work(const struct trigger *trigger, const void *unused)
{
	return trigger->fire == fire;
}

int deferred_cancel(struct domain *domain, const struct fi_deferred_work *work)
{
	struct trigger *trigger;
	int result = -FI_ENOENT;

	/* The same work may have been queued more than once. */
	while ((trigger = trigger_take_named(domain, work, is_work, NULL))) {
		drop(trigger);
		result = 0;
	}
	return result;
}

static bool waits_on(const struct trigger *trigger, const void *counter)
{
	return trigger->fire == fire && (!counter || &trigger->counter->fid == counter);
}

int deferred_flush(struct domain *domain, const void *counter)
{
	trigger_drop_where(domain, waits_on, counter);
	return 0;
}
