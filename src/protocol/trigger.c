/* The lists of triggers, one for each counter, and triggered operations. */
#include "protocol/trigger.h"

#include <stdlib.h>

#include <rdma/fi_trigger.h>

struct triggered_request {
	struct trigger trigger;
	struct whole_request whole;
	void *payload; /* the copy of an inject's */
};

/* Under the domain's lock. */
static void note_lowest(struct counter *counter)
{
	bool waited_on = !list_empty(&counter->triggers);

	counter->trigger_at =
		waited_on ? list_first(&counter->triggers, struct trigger, entry)->threshold
			  : UINT64_MAX;
	if (!waited_on)
		list_remove(&counter->triggered_entry);
	else if (list_empty(&counter->triggered_entry))
		list_append(&counter->domain->triggered, &counter->triggered_entry);
}

static void unlist(struct trigger *trigger)
{
	list_remove(&trigger->entry);
	note_lowest(trigger->counter);
	trigger->counter->references--;
}

static struct trigger *take_due(struct domain *domain)
{
	list_for_each(&domain->triggered, struct counter, counter, triggered_entry) {
		uint64_t value = counter->value, errors = counter->errors;

		list_for_each(&counter->triggers, struct trigger, trigger, entry) {
			if (trigger->threshold > value + errors)
				break;
			if (trigger->counts_errors || trigger->threshold <= value) {
				unlist(trigger);
				return trigger;
			}
		}
	}
	return NULL;
}

/* One thread at a time fires, which keeps the order, and it looks again before it stops. */
static void run_triggers(void *argument)
{
	struct domain *domain = argument;
	struct trigger *trigger;

	lock_take(&domain->lock);
	if (!domain->triggers_running) {
		domain->triggers_running = true;
		while ((trigger = take_due(domain))) {
			struct context *context = trigger->context;

			/* Closing the endpoint is refused for as long as the trigger is in hand. */
			if (context)
				context->endpoint.references++;
			lock_release(&domain->lock);
			trigger->fire(trigger);
			lock_take(&domain->lock);
			if (context)
				context->endpoint.references--;
		}
		domain->triggers_running = false;
	}
	lock_release(&domain->lock);
}

void trigger_add(struct trigger *trigger)
{
	struct counter *counter = trigger->counter;
	struct domain *domain = counter->domain;
	struct list *position = &counter->triggers;

	counter->references++;
	lock_take(&domain->lock);
	if (!domain->run_triggers)
		domain->run_triggers = run_triggers;
	while (position->previous != &counter->triggers &&
	       container_of(position->previous, struct trigger, entry)->threshold >
		       trigger->threshold)
		position = position->previous;
	list_append(position, &trigger->entry);
	note_lowest(counter);
	lock_release(&domain->lock);
	run_triggers(domain);
}

static void collect(struct domain *domain, bool (*chosen)(const struct trigger *, const void *),
		    const void *argument, size_t limit, struct list *found)
{
	list_init(found);
	lock_take(&domain->lock);
	list_for_each_safe(&domain->triggered, struct counter, counter, triggered_entry) {
		list_for_each_safe(&counter->triggers, struct trigger, trigger, entry) {
			if (!limit || !chosen(trigger, argument))
				continue;
			limit--;
			unlist(trigger);
			list_append(found, &trigger->entry);
		}
	}
	lock_release(&domain->lock);
}

size_t trigger_drop_where(struct domain *domain,
			  bool (*chosen)(const struct trigger *trigger, const void *argument),
			  const void *argument)
{
	struct list found;
	size_t count = 0;

	collect(domain, chosen, argument, SIZE_MAX, &found);
	list_for_each_safe(&found, struct trigger, trigger, entry) {
		trigger->drop(trigger);
		count++;
	}
	return count;
}

static bool is_for_context(const struct trigger *trigger, const void *context)
{
	return trigger->context == context;
}

void trigger_forget(struct context *context)
{
	trigger_drop_where(context->endpoint.domain, is_for_context, context);
}

void trigger_copy_request(struct whole_request *copy, const struct request *request)
{
	copy->request = *request;
	for (size_t i = 0; i < request->count; i++)
		copy->iov[i] = request->iov[i];
	copy->request.iov = copy->iov;
	if (request->remote) {
		copy->remote = *request->remote;
		copy->request.remote = &copy->remote;
	}
}

static void report_unstarted(struct context *context, const struct request *request, int error)
{
	struct endpoint *reporter = context_reporter(context);

	request_report(reporter ? reporter : &context->endpoint, request->flags, NULL, NULL,
		       &(struct fi_cq_err_entry){ .op_context = request->context,
						  .flags = request->flags & COMPLETION_FLAGS,
						  .tag = request->tag,
						  .err = -error,
						  .src_addr = FI_ADDR_NOTAVAIL });
}

void trigger_start_request(struct context *context, const struct request *request)
{
	struct worker *worker = context->endpoint.worker;
	int error;

	worker_enter(worker);
	error = request_start(context, request);
	if (error)
		report_unstarted(context, request, error);
	worker_leave(worker);
}

static struct triggered_request *request_of(struct trigger *trigger)
{
	return container_of(trigger, struct triggered_request, trigger);
}

static void drop_request(struct trigger *trigger)
{
	free(request_of(trigger)->payload);
	free(request_of(trigger));
}

static void fire_request(struct trigger *trigger)
{
	trigger_start_request(trigger->context, &request_of(trigger)->whole.request);
	drop_request(trigger);
}

static bool is_same_request(const struct trigger *trigger, const void *argument)
{
	const struct trigger *wanted = argument;

	return trigger->fire == fire_request && trigger->context == wanted->context &&
	       trigger->name == wanted->name;
}

bool trigger_cancel(struct context *context, void *user_context)
{
	struct trigger wanted = { .context = context, .name = user_context };
	struct trigger *trigger;
	struct list found;

	collect(context->endpoint.domain, is_same_request, &wanted, 1, &found);
	if (list_empty(&found))
		return false;
	trigger = list_first(&found, struct trigger, entry);
	report_unstarted(context, &request_of(trigger)->whole.request, -FI_ECANCELED);
	drop_request(trigger);
	return true;
}

static bool keep_inject(struct triggered_request *held)
{
	struct request *request = &held->whole.request;
	size_t length = iov_length(request->iov, request->count);

	if (!(request->flags & FI_INJECT) || (request->flags & FI_RECV) || !length)
		return true;
	held->payload = malloc(length);
	if (!held->payload)
		return false;
	iov_gather(held->payload, request->iov, request->count, 0, length);
	held->whole.iov[0] = (struct iovec){ held->payload, length };
	request->count = 1;
	return true;
}

int trigger_hold_request(struct context *context, const struct request *request)
{
	const struct fi_triggered_context *condition = request->context;
	struct fid_cntr *fid = condition ? condition->trigger.threshold.cntr : NULL;
	struct triggered_request *held;

	if (condition && condition->event_type != FI_TRIGGER_THRESHOLD)
		return refuse(context->endpoint.provider, FI_LOG_EP_DATA, -FI_ENOSYS,
			      "the only kind of trigger is FI_TRIGGER_THRESHOLD\n");
	if (!fid || container_of(fid, struct counter, fid)->domain != context->endpoint.domain)
		return refuse(
			context->endpoint.provider, FI_LOG_EP_DATA, -FI_EINVAL,
			"FI_TRIGGER needs a struct fi_triggered_context with a counter of the "
			"endpoint's domain\n");
	held = calloc(1, sizeof(*held));
	if (!held)
		return -FI_ENOMEM;
	trigger_copy_request(&held->whole, request);
	held->trigger = (struct trigger){ .counter = container_of(fid, struct counter, fid),
					  .threshold = condition->trigger.threshold.threshold,
					  .context = context,
					  .name = request->context,
					  .fire = fire_request,
					  .drop = drop_request };
	if (!keep_inject(held)) {
		free(held);
		return -FI_ENOMEM;
	}
	trigger_add(&held->trigger);
	return 0;
}
