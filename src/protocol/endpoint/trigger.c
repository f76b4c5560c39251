/* The queues of triggers, one for each counter, and triggered operations. */
#include "protocol/endpoint/trigger.h"

#include <stdlib.h>

#include <rdma/fi_trigger.h>

struct triggered_request {
	struct trigger trigger;
	struct whole_request whole;
	void *payload; /* the copy of an inject's */
};

static struct trigger *first_trigger(const struct counter *counter, bool counts_errors)
{
	const struct heap *heap = &counter->triggers[counts_errors];

	return heap_empty(heap) ? NULL : container_of(heap->first, struct trigger, by_threshold);
}

/* Either may be NULL. */
static struct trigger *earlier(struct trigger *one, struct trigger *other)
{
	if (!one || !other)
		return one ? one : other;
	if (one->threshold != other->threshold)
		return one->threshold < other->threshold ? one : other;
	return one->sequence < other->sequence ? one : other;
}

/* Under the domain's lock. */
static void note_lowest(struct counter *counter)
{
	const struct trigger *lowest =
		earlier(first_trigger(counter, false), first_trigger(counter, true));

	counter_set_trigger_at(counter, lowest ? lowest->threshold : UINT64_MAX);
	/* A counter without triggers may be closed, so it must leave the list. */
	if (!lowest)
		list_remove(&counter->due_entry);
}

static void unlist(struct trigger *trigger)
{
	struct counter *counter = trigger->counter;

	list_remove(&trigger->entry);
	heap_remove(&trigger->by_threshold);
	multimap_remove(&counter->domain->triggers_by_name, &trigger->by_name);
	note_lowest(counter);
	counter->references--;
}

static struct trigger *first_due(const struct counter *counter, bool counts_errors)
{
	struct trigger *trigger = first_trigger(counter, counts_errors);
	uint64_t count = counter->value + (counts_errors ? counter->errors : 0);

	return trigger && trigger->threshold <= count ? trigger : NULL;
}

static struct trigger *take_due(struct domain *domain)
{
	while (!list_empty(&domain->due_counters)) {
		struct counter *counter =
			list_first(&domain->due_counters, struct counter, due_entry);
		struct trigger *trigger =
			earlier(first_due(counter, false), first_due(counter, true));

		if (trigger) {
			unlist(trigger);
			return trigger;
		}
		list_remove(&counter->due_entry);
	}
	return NULL;
}

/*
 * Only one thread fires triggers at a time, to keep their order. It also fires those that other
 * threads make due meanwhile.
 */
static void run_triggers(void *argument)
{
	struct domain *domain = argument;
	struct trigger *trigger;

	lock_take(&domain->lock);
	if (!domain->triggers_running) {
		domain->triggers_running = true;
		while ((trigger = take_due(domain))) {
			struct context *context = trigger->context;

			/* The reference keeps the endpoint open while the lock is released. */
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

	counter->references++;
	lock_take(&domain->lock);
	if (!domain->run_triggers)
		domain->run_triggers = run_triggers;
	trigger->sequence = domain->triggers_added++;
	list_append(&domain->triggers, &trigger->entry);
	heap_node_init(&trigger->by_threshold);
	heap_add(&counter->triggers[trigger->counts_errors], &trigger->by_threshold,
		 trigger->threshold);
	multimap_add(&domain->triggers_by_name, &trigger->by_name, trigger->name);
	note_lowest(counter);
	counter_mark_due(counter);
	lock_release(&domain->lock);
	run_triggers(domain);
}

size_t trigger_drop_where(struct domain *domain,
			  bool (*chosen)(const struct trigger *trigger, const void *argument),
			  const void *argument)
{
	struct list found;
	size_t count = 0;

	list_init(&found);
	lock_take(&domain->lock);
	list_for_each_safe(&domain->triggers, struct trigger, trigger, entry) {
		if (chosen(trigger, argument)) {
			unlist(trigger);
			list_append(&found, &trigger->entry);
		}
	}
	lock_release(&domain->lock);
	list_for_each_safe(&found, struct trigger, trigger, entry) {
		trigger->drop(trigger);
		count++;
	}
	return count;
}

struct trigger *trigger_take_named(struct domain *domain, const void *name,
				   bool (*chosen)(const struct trigger *trigger,
						  const void *argument),
				   const void *argument)
{
	struct trigger *found = NULL;

	lock_take(&domain->lock);
	for (struct multimap_node *node = multimap_first(&domain->triggers_by_name, name); node;
	     node = multimap_next(node)) {
		struct trigger *trigger = container_of(node, struct trigger, by_name);

		if (chosen(trigger, argument)) {
			found = trigger;
			unlist(found);
			break;
		}
	}
	lock_release(&domain->lock);
	return found;
}

static bool is_for_context(const struct trigger *trigger, const void *context)
{
	return trigger->context == context;
}

void trigger_forget(struct endpoint *endpoint)
{
	trigger_drop_where(endpoint->domain, is_for_context, context_at(endpoint));
}

void trigger_copy_request(struct whole_request *copy, const struct request *request)
{
	copy->request = *request;
	for (size_t i = 0; i < request->count; i++) {
		copy->iov[i] = request->iov[i];
		copy->descriptors[i] = request->descriptors ? request->descriptors[i] : NULL;
	}
	copy->request.iov = copy->iov;
	copy->request.descriptors = copy->descriptors;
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

static bool is_request_of(const struct trigger *trigger, const void *context)
{
	return trigger->fire == fire_request && trigger->context == context;
}

bool trigger_cancel(struct context *context, void *user_context)
{
	struct trigger *trigger =
		trigger_take_named(context->endpoint.domain, user_context, is_request_of, context);

	if (!trigger)
		return false;
	report_unstarted(context, &request_of(trigger)->whole.request, -FI_ECANCELED);
	drop_request(trigger);
	return true;
}

static int keep_inject(const struct endpoint *endpoint, struct triggered_request *held)
{
	struct request *request = &held->whole.request;
	size_t length = iov_length(request->iov, request->count);
	struct buffer buffers[IOV_LIMIT];
	struct device_error error;
	int status;

	if (!(request->flags & FI_INJECT) || (request->flags & FI_RECV) || !length)
		return 0;
	held->payload = malloc(length);
	if (!held->payload)
		return -FI_ENOMEM;
	request_buffers(endpoint, request, buffers);
	status = hmem_gather(held->payload, buffers, request->count, 0, length, &error);
	held->whole.iov[0] = (struct iovec){ held->payload, length };
	request->descriptors = NULL;
	request->count = 1;
	return status;
}

int trigger_hold_request(struct context *context, const struct request *request)
{
	const struct fi_triggered_context *condition = request->context;
	struct fid_cntr *fid = condition ? condition->trigger.threshold.cntr : NULL;
	struct triggered_request *held;
	int error;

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
	error = keep_inject(&context->endpoint, held);
	if (error) {
		drop_request(&held->trigger);
		return error;
	}
	trigger_add(&held->trigger);
	return 0;
}
