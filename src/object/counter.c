/* Counters: two values that any thread may change, read and wait for. */
#include "object/counter.h"

#include <stdlib.h>

#include "hook/hook.h"
#include "object/unsupported.h"

static struct counter *counter_of(struct fid_cntr *fid)
{
	return container_of(fid, struct counter, fid);
}

void counter_mark_due(struct counter *counter)
{
	if (list_empty(&counter->due_entry) && counter_has_triggers(counter))
		list_append(&counter->domain->due_counters, &counter->due_entry);
}

static out_of_line void start_triggers(struct counter *counter, struct worker *worker)
{
	struct domain *domain = counter->domain;

	lock_take(&domain->lock);
	counter_mark_due(counter);
	lock_release(&domain->lock);
	if (worker)
		worker_call_after(worker, domain->run_triggers, domain);
	else
		domain->run_triggers(domain);
}

static void notify_change(struct counter *counter, struct worker *worker)
{
	/*
	 * The counter's lock orders a change against a new trigger_at. So either this sees the
	 * threshold, or the thread that set it sees the new value.
	 */
	if (unlikely(counter->value + counter->errors >= counter->trigger_at) &&
	    counter->trigger_at != UINT64_MAX)
		start_triggers(counter, worker);
	waitable_notify(&counter->wait);
}

/* The lock makes the change atomic, and costs a lone thread less than a locked instruction. */
static inline void add(struct counter *counter, _Atomic uint64_t *value, uint64_t step)
{
	lock_take(&counter->lock);
	atomic_store_explicit(value, *value + step, memory_order_release);
	lock_release(&counter->lock);
}

static void set(struct counter *counter, _Atomic uint64_t *value, uint64_t to)
{
	lock_take(&counter->lock);
	atomic_store_explicit(value, to, memory_order_release);
	lock_release(&counter->lock);
}

void counter_set_trigger_at(struct counter *counter, uint64_t threshold)
{
	set(counter, &counter->trigger_at, threshold);
}

void counter_count(struct counter *counter, struct worker *worker, size_t length, bool failed)
{
	if (unlikely(counter->peer_counter))
		(failed ? counter->peer_counter->owner_ops->incerr
			: counter->peer_counter->owner_ops->inc)(counter->peer_counter);
	add(counter, failed ? &counter->errors : &counter->value,
	    counter->counts_bytes && !failed ? length : 1);
	notify_change(counter, worker);
}

void counter_mark_seen(struct counter *counter)
{
	atomic_store_explicit(&counter->seen_value, counter->value, memory_order_relaxed);
	atomic_store_explicit(&counter->seen_errors, counter->errors, memory_order_relaxed);
}

static uint64_t read_value(struct counter *counter, _Atomic uint64_t *value, _Atomic uint64_t *seen)
{
	uint64_t result;

	waitable_progress(&counter->wait, NULL);
	result = atomic_load(value);
	atomic_store_explicit(seen, result, memory_order_relaxed);
	return result;
}

static uint64_t counter_read(struct fid_cntr *fid)
{
	struct counter *counter = counter_of(fid);

	return read_value(counter, &counter->value, &counter->seen_value);
}

static uint64_t counter_read_hooked(struct fid_cntr *fid)
{
	uint64_t seen = atomic_load_explicit(&counter_of(fid)->seen_value, memory_order_relaxed);
	uint64_t value = counter_read(fid);

	hook_poll(value != seen);
	return value;
}

static uint64_t counter_readerr(struct fid_cntr *fid)
{
	struct counter *counter = counter_of(fid);

	return read_value(counter, &counter->errors, &counter->seen_errors);
}

static int changed_by_caller(struct counter *counter)
{
	counter_mark_seen(counter);
	notify_change(counter, NULL);
	return 0;
}

static int counter_add(struct fid_cntr *fid, uint64_t value)
{
	add(counter_of(fid), &counter_of(fid)->value, value);
	return changed_by_caller(counter_of(fid));
}

static int counter_adderr(struct fid_cntr *fid, uint64_t value)
{
	add(counter_of(fid), &counter_of(fid)->errors, value);
	return changed_by_caller(counter_of(fid));
}

static int counter_set(struct fid_cntr *fid, uint64_t value)
{
	set(counter_of(fid), &counter_of(fid)->value, value);
	return changed_by_caller(counter_of(fid));
}

static int counter_seterr(struct fid_cntr *fid, uint64_t value)
{
	set(counter_of(fid), &counter_of(fid)->errors, value);
	return changed_by_caller(counter_of(fid));
}

struct blocked_wait {
	struct counter *counter;
	uint64_t threshold;
	uint64_t errors;
};

static bool wait_is_over(void *argument)
{
	struct blocked_wait *wait = argument;
	struct counter *counter = wait->counter;

	return counter->value >= wait->threshold || counter->errors != wait->errors;
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct counter *counter = counter_of(fid);
	/* An error that came just before the call, and was never seen, ends the wait too. */
	struct blocked_wait wait = { counter, threshold, counter->seen_errors };
	int error;

	/*
	 * Send the frames that links hold back for the next pass, even if there is no need to wait.
	 */
	waitable_progress(&counter->wait, NULL);
	/*
	 * The manual forbids it, but programs do wait on counters opened with FI_WAIT_NONE. Those
	 * that chose not to sleep have never seen -FI_EINTR from libfabric, and take it for a
	 * failure.
	 */
	error = counter->wait.kind == FI_WAIT_NONE || counter->wait.kind == FI_WAIT_YIELD
			? waitable_wait_anyhow(&counter->wait, wait_is_over, &wait, timeout)
			: waitable_wait(&counter->wait, wait_is_over, &wait, timeout);
	if (error)
		return error;
	if (counter->value >= threshold) {
		atomic_store_explicit(&counter->seen_value, counter->value, memory_order_relaxed);
		return 0;
	}
	counter_mark_seen(counter);
	return -FI_EAVAIL;
}

static bool counter_pending(struct waitable *wait)
{
	struct counter *counter = container_of(wait, struct counter, wait);

	return counter->value != counter->seen_value || counter->errors != counter->seen_errors;
}

static int counter_control(struct fid *fid, int command, void *argument)
{
	struct counter *counter = container_of(fid, struct counter, fid.fid);

	/* Counters have no operation flags. */
	if (command == FI_GETOPSFLAG && argument) {
		*(uint64_t *)argument = 0;
		return 0;
	}
	if (command == FI_SETOPSFLAG && argument)
		return *(uint64_t *)argument ? -FI_EBADFLAGS : 0;
	return waitable_control(&counter->wait, command, argument);
}

static int counter_close(struct fid *fid)
{
	struct counter *counter = container_of(fid, struct counter, fid.fid);
	int error;

	if (fabric_inherited(counter->domain->fabric))
		return 0;
	/* Deferred work keeps its reference for a moment after the program can see its count. */
	lock_take(&counter->domain->standby.lock);
	error = refuse_if_used(counter->domain->provider, "counter", &counter->references);
	lock_release(&counter->domain->standby.lock);
	if (error)
		return error;
	if (counter->drives_domain)
		domain_unfollow(counter->domain, &counter->wait);
	waitable_destroy(&counter->wait);
	counter->domain->references--;
	free(counter);
	return 0;
}

static struct fi_ops counter_fid_ops = { FID_OPS_BASE, .close = counter_close,
					 .control = counter_control, UNSUPPORTED(fi_ops, bind) };

#define COUNTER_OPS                                                                                \
	.size = sizeof(struct fi_ops_cntr), .readerr = counter_readerr, .add = counter_add,        \
	.set = counter_set, .wait = counter_wait, .adderr = counter_adderr,                        \
	.seterr = counter_seterr

static struct fi_ops_cntr counter_ops = { COUNTER_OPS, .read = counter_read };
static struct fi_ops_cntr hooked_counter_ops = { COUNTER_OPS, .read = counter_read_hooked };

int counter_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **result,
		 void *context)
{
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	struct counter *counter;
	int error;

	if (!attr || !result || attr->flags || (unsigned int)attr->events > FI_CNTR_EVENTS_BYTES)
		return refuse(domain->provider, FI_LOG_CNTR, -FI_EINVAL,
			      "fi_cntr_open needs attributes with a known kind of events and no "
			      "flags, and a place for the result\n");
	counter = calloc(1, sizeof(*counter));
	if (!counter)
		return -FI_ENOMEM;
	error = waitable_init(&counter->wait, domain->fabric, attr->wait_obj, attr->wait_set,
			      domain->shared, counter_pending);
	if (error) {
		free(counter);
		return error;
	}
	counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &counter_fid_ops },
					  hooks_enabled ? &hooked_counter_ops : &counter_ops };
	counter->trigger_at = UINT64_MAX;
	counter->counts_bytes = attr->events == FI_CNTR_EVENTS_BYTES;
	counter->domain = domain;
	lock_init(&counter->lock);
	list_init(&counter->due_entry);
	domain->references++;
	*result = &counter->fid;
	return 0;
}

int counter_drive_domain(struct counter *counter)
{
	int error = 0;

	if (!atomic_exchange(&counter->drives_domain, true))
		error = domain_follow(counter->domain, &counter->wait);
	if (error)
		counter->drives_domain = false;
	return error;
}
