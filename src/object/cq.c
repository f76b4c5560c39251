/* Reading and growing completion queues. */
#include "object/cq.h"

#include <stdlib.h>
#include <string.h>

#include "hook/hook.h"
#include "object/error_data.h"
#include "object/unsupported.h"

#define INITIAL_ENTRIES 64
#define LEAST_STANDBY_LIMIT ((size_t)1 << 20)
/* A read that finds enough entries skips progress, but only this many times in a row. */
#define READS_WITHOUT_PROGRESS 64

/* An error, or another worker's completion. It is read once the ring's head reaches `position`. */
struct overflow_entry {
	struct list entry;
	size_t position;
	struct fi_cq_err_entry result;
	char data[];
};

static size_t load(const atomic_size_t *index)
{
	return atomic_load_explicit(index, memory_order_relaxed);
}

static struct cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct cq, fid);
}

static void add_overflow(struct cq *cq, const struct fi_cq_err_entry *result)
{
	struct overflow_entry *overflow = malloc(sizeof(*overflow) + result->err_data_size);

	if (overflow) {
		overflow->position = load(&cq->tail);
		overflow->result = *result;
		if (result->err_data_size)
			memcpy(overflow->data, result->err_data, result->err_data_size);
	} else {
		log_warn(cq->domain->provider, FI_LOG_CQ, "out of memory: a completion is lost\n");
		atomic_store(&cq->lost, true);
	}
	lock_take(&cq->overflow_lock);
	if (overflow)
		list_append(&cq->overflow, &overflow->entry);
	cq->overflow_count++;
	lock_release(&cq->overflow_lock);
}

static bool is_full(const struct standby_queue *queue)
{
	const struct cq *cq = container_of(queue, struct cq, standby);

	return load(&cq->tail) - load(&cq->head) + load(&cq->overflow_count) >= cq->standby_limit;
}

static bool grow(struct cq *cq)
{
	size_t mask = 2 * cq->mask + 1;
	struct completion *ring = reallocarray(NULL, mask + 1, sizeof(*ring));

	if (!ring)
		return false;
	for (size_t i = load(&cq->head); i != load(&cq->tail); i++)
		ring[i & mask] = cq->ring[i & cq->mask];
	free(cq->ring);
	cq->ring = ring;
	cq->mask = mask;
	if (mask + 1 >= cq->standby_limit && !cq->standby.is_full) {
		cq->standby.is_full = is_full;
		list_append(&cq->owner->standby.queues, &cq->standby.entry);
	}
	return true;
}

static void check_handed_over(const struct cq *cq, ssize_t result)
{
	if (result < 0)
		log_warn(cq->domain->provider, FI_LOG_CQ,
			 "a completion is lost, since the CQ's owner refused it: %s\n",
			 fi_strerror((int)-result));
}

void cq_write_slowly(struct cq *cq, struct worker *worker, const struct completion *completion)
{
	size_t tail = load(&cq->tail);

	if (cq->peer_cq) {
		const struct fi_cq_tagged_entry *entry = &completion->entry;

		check_handed_over(cq,
				  cq->peer_cq->owner_ops->write(
					  cq->peer_cq, entry->op_context, entry->flags, entry->len,
					  entry->buf, entry->data, entry->tag, completion->source));
	} else if (worker == cq->owner && (tail - load(&cq->head) <= cq->mask || grow(cq))) {
		cq->ring[tail & cq->mask] = *completion;
		atomic_store_explicit(&cq->tail, tail + 1, memory_order_relaxed);
	} else {
		struct fi_cq_err_entry result = { .src_addr = completion->source };

		memcpy(&result, &completion->entry, sizeof(completion->entry));
		add_overflow(cq, &result);
		if (load(&cq->overflow_count) >= cq->standby_limit)
			worker->standby.overfilled = true;
	}
	waitable_notify(&cq->wait);
}

void cq_write_error(struct cq *cq, const struct fi_cq_err_entry *error)
{
	if (cq->peer_cq)
		check_handed_over(cq, cq->peer_cq->owner_ops->writeerr(cq->peer_cq, error));
	else
		add_overflow(cq, error);
	waitable_notify(&cq->wait);
}

bool cq_cancel_error(struct cq *cq, const void *context)
{
	bool found = false;

	lock_take(&cq->overflow_lock);
	list_for_each(&cq->overflow, struct overflow_entry, overflow, entry) {
		int error = overflow->result.err;

		found = overflow->result.op_context == context && error && error != FI_ECANCELED &&
			error != FI_ETRUNC && error != FI_EADDRNOTAVAIL && error != FI_ENOMSG;
		if (found) {
			overflow->result.err = FI_ECANCELED;
			break;
		}
	}
	lock_release(&cq->overflow_lock);
	return found;
}

/* Each format is a prefix of the next. The constant sizes let the copies be inlined. */
static inline void copy_entry(void *to, const void *from, size_t size)
{
	if (size == sizeof(struct fi_cq_tagged_entry))
		memcpy(to, from, sizeof(struct fi_cq_tagged_entry));
	else if (size == sizeof(struct fi_cq_entry))
		memcpy(to, from, sizeof(struct fi_cq_entry));
	else if (size == sizeof(struct fi_cq_data_entry))
		memcpy(to, from, sizeof(struct fi_cq_data_entry));
	else
		memcpy(to, from, sizeof(struct fi_cq_msg_entry));
}

static inline size_t take_from_ring(struct cq *cq, char *entries, size_t count, fi_addr_t *sources,
				    size_t size)
{
	const struct completion *ring = cq->ring;
	size_t head = load(&cq->head), mask = cq->mask;

	count = min_size(count, load(&cq->tail) - head);
	for (size_t i = 0; i < count; i++) {
		const struct completion *completion = &ring[(head + i) & mask];

		copy_entry(entries + i * size, completion, size);
		if (sources)
			sources[i] = completion->source;
	}
	atomic_store_explicit(&cq->head, head + count, memory_order_relaxed);
	return count;
}

static out_of_line ssize_t take_with_overflow(struct cq *cq, char *entries, size_t count,
					      fi_addr_t *sources)
{
	ssize_t stop = -FI_EAGAIN;
	size_t taken = 0;

	lock_take(&cq->overflow_lock);
	for (;; taken++) {
		struct overflow_entry *overflow =
			list_first(&cq->overflow, struct overflow_entry, entry);
		bool due = !list_empty(&cq->overflow) && overflow->position <= load(&cq->head);
		char *entry = entries + taken * cq->entry_size;

		if (due && overflow->result.err)
			stop = -FI_EAVAIL;
		if (taken == count || stop == -FI_EAVAIL)
			break;
		if (!due) {
			if (!take_from_ring(cq, entry, 1, sources ? sources + taken : NULL,
					    cq->entry_size))
				break;
			continue;
		}
		copy_entry(entry, &overflow->result, cq->entry_size);
		if (sources)
			sources[taken] = overflow->result.src_addr;
		list_remove(&overflow->entry);
		cq->overflow_count--;
		free(overflow);
	}
	lock_release(&cq->overflow_lock);
	if (taken)
		return (ssize_t)taken;
	return stop == -FI_EAGAIN && atomic_load(&cq->lost) ? -FI_EOVERRUN : stop;
}

static bool cq_has_entries(const struct cq *cq)
{
	return load(&cq->tail) != load(&cq->head) || load(&cq->overflow_count);
}

static inline ssize_t take(struct cq *cq, void *entries, size_t count, fi_addr_t *sources,
			   size_t size)
{
	if (unlikely(load(&cq->overflow_count)))
		return take_with_overflow(cq, entries, count, sources);
	if (load(&cq->tail) == load(&cq->head))
		return -FI_EAGAIN;
	return (ssize_t)take_from_ring(cq, entries, count, sources, size);
}

/* What a read does first, unless the owner is the only worker. */
static out_of_line void drive_others(struct cq *cq, const struct worker *owner)
{
	waitable_progress(&cq->wait, owner);
}

/* A reader does not wait for another thread that is polling, unless there is something to take. */
static out_of_line bool enter_to_read(struct cq *cq, struct worker *owner)
{
	if (worker_try_enter_slowly(owner))
		return true;
	if (!cq_has_entries(cq))
		return false;
	worker_enter_slowly(owner);
	return true;
}

/* Always inlined, so that the usual read has its constants folded in. */
static inline __attribute__((always_inline)) ssize_t
read_entries(struct cq *cq, void *entries, size_t count, fi_addr_t *sources, size_t size)
{
	struct worker *owner = atomic_load_explicit(&cq->owner, memory_order_acquire);
	ssize_t result;

	if (unlikely(atomic_load_explicit(&cq->wait.sole, memory_order_relaxed) != owner)) {
		if (!owner)
			return -FI_EAGAIN;
		drive_others(cq, owner);
	}
	if (unlikely(!lock_take_by_bias(&owner->lock)) && !enter_to_read(cq, owner))
		return -FI_EAGAIN;
	/* Makes progress if fewer than `count` are ready. A count of 0 wraps, and so does too. */
	if (load(&cq->tail) - load(&cq->head) <= count - 1 || !list_empty(&owner->tasks) ||
	    ++cq->reads_without_progress % READS_WITHOUT_PROGRESS == 0)
		worker_progress(owner);
	result = take(cq, entries, count, sources, size);
	worker_leave(owner);
	return result;
}

static out_of_line ssize_t cq_readfrom(struct fid_cq *fid, void *entries, size_t count,
				       fi_addr_t *sources)
{
	return read_entries(cq_of(fid), entries, count, sources, cq_of(fid)->entry_size);
}

static ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom(fid, entries, count, NULL);
}

static ssize_t cq_read_tagged(struct fid_cq *fid, void *entries, size_t count)
{
	return read_entries(cq_of(fid), entries, count, NULL, sizeof(struct fi_cq_tagged_entry));
}

static ssize_t cq_readfrom_hooked(struct fid_cq *fid, void *entries, size_t count,
				  fi_addr_t *sources)
{
	ssize_t result = cq_readfrom(fid, entries, count, sources);

	hook_poll(result > 0);
	return result;
}

static ssize_t cq_read_hooked(struct fid_cq *fid, void *entries, size_t count)
{
	return cq_readfrom_hooked(fid, entries, count, NULL);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
	struct cq *cq = cq_of(fid);
	const struct fabric *fabric = cq->domain->fabric;
	struct overflow_entry *found = NULL;

	if (!error)
		return -FI_EINVAL;
	lock_take(&cq->overflow_lock);
	list_for_each(&cq->overflow, struct overflow_entry, overflow, entry) {
		if (overflow->result.err) {
			found = overflow;
			break;
		}
	}
	if (found) {
		list_remove(&found->entry);
		cq->overflow_count--;
		memcpy(error, &found->result, offsetof(struct fi_cq_err_entry, err_data));
		error_data_give(&error->err_data,
				fabric_knows(fabric, 1, 5) ? &error->err_data_size : NULL,
				found->data, found->result.err_data_size, error->prov_errno,
				cq->last_error ? cq->last_error->data : NULL);
		free(cq->last_error);
		cq->last_error = found;
		if (fabric_knows(fabric, 1, 20))
			error->src_addr = found->result.src_addr;
	}
	lock_release(&cq->overflow_lock);
	return found ? 1 : -FI_EAGAIN;
}

static bool cq_pending(struct waitable *wait)
{
	return cq_has_entries(container_of(wait, struct cq, wait));
}

struct blocked_read {
	struct cq *cq;
	void *entries;
	size_t count;
	fi_addr_t *sources;
	ssize_t result;
};

static bool finish_blocked_read(void *argument)
{
	struct blocked_read *read = argument;
	struct cq *cq = read->cq;

	if (cq_has_entries(cq)) {
		struct worker *owner = cq->owner;

		worker_enter(owner);
		worker_run_tasks(owner);
		read->result = take(cq, read->entries, read->count, read->sources, cq->entry_size);
		worker_leave(owner);
	}
	return read->result != -FI_EAGAIN ||
	       (atomic_load_explicit(&cq->signalled, memory_order_relaxed) &&
		atomic_exchange(&cq->signalled, false));
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	struct blocked_read read = { cq_of(fid), entries, count, sources, -FI_EAGAIN };
	int error = 0;

	if (read.cq->wait.kind != FI_WAIT_NONE)
		read.result = cq_readfrom(fid, entries, count, sources);
	if (read.result == -FI_EAGAIN)
		error = waitable_wait(&read.cq->wait, finish_blocked_read, &read, timeout);
	return error && error != -FI_ETIMEDOUT && error != -FI_EINTR ? error : read.result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *entries, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, entries, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct cq *cq = cq_of(fid);

	/* Mercury signals such a CQ after every cancel on opx, and tolerates only this error. */
	if (cq->wait.kind == FI_WAIT_NONE)
		return refuse(cq->domain->provider, FI_LOG_CQ, -FI_ENOSYS,
			      "a CQ opened with FI_WAIT_NONE cannot be signalled\n");
	atomic_store(&cq->signalled, true);
	waitable_notify(&cq->wait);
	return 0;
}

const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *data, char *buffer,
			size_t size)
{
	return error_describe(prov_errno, data, buffer, size);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
	return waitable_control(&container_of(fid, struct cq, fid.fid)->wait, command, argument);
}

static int cq_close(struct fid *fid)
{
	struct cq *cq = container_of(fid, struct cq, fid.fid);
	int error;

	if (fabric_inherited(cq->domain->fabric))
		return 0;
	error = refuse_if_used(cq->domain->provider, "CQ", &cq->references);
	if (error)
		return error;
	list_for_each_safe(&cq->overflow, struct overflow_entry, overflow, entry)
		free(overflow);
	if (cq->standby.is_full) {
		worker_enter(cq->owner);
		list_remove(&cq->standby.entry);
		worker_leave(cq->owner);
	}
	waitable_destroy(&cq->wait);
	worker_release(cq->owner);
	cq->domain->references--;
	free(cq->last_error);
	free(cq->ring);
	free(cq);
	return 0;
}

static struct fi_ops cq_fid_ops = { FID_OPS_BASE, .close = cq_close, .control = cq_control,
				    UNSUPPORTED(fi_ops, bind) };

#define CQ_OPS                                                                                     \
	.size = sizeof(struct fi_ops_cq), .readerr = cq_readerr, .sread = cq_sread,                \
	.sreadfrom = cq_sreadfrom, .signal = cq_signal, .strerror = cq_strerror

static struct fi_ops_cq cq_ops = { CQ_OPS, .read = cq_read, .readfrom = cq_readfrom };
static struct fi_ops_cq tagged_cq_ops = { CQ_OPS, .read = cq_read_tagged, .readfrom = cq_readfrom };
static struct fi_ops_cq hooked_cq_ops = { CQ_OPS, .read = cq_read_hooked,
					  .readfrom = cq_readfrom_hooked };

static const size_t entry_sizes[] = {
	[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

static int check_attributes(const struct domain *domain, const struct fi_cq_attr *attr)
{
	if ((size_t)attr->format >= ARRAY_SIZE(entry_sizes))
		return refuse(domain->provider, FI_LOG_CQ, -FI_EINVAL,
			      "format %d is no CQ format\n", (int)attr->format);
	if (attr->wait_obj != FI_WAIT_NONE && (unsigned int)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return refuse(domain->provider, FI_LOG_CQ, -FI_EINVAL,
			      "wait_cond %d is no wait condition\n", (int)attr->wait_cond);
	if (attr->flags & ~FI_AFFINITY)
		return refuse(domain->provider, FI_LOG_CQ, -FI_EINVAL,
			      "a CQ's flags can be FI_AFFINITY and FI_PEER\n");
	return 0;
}

int cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **result,
	    void *context)
{
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	struct cq *cq;
	int error;

	if (!attr || !result)
		return refuse(domain->provider, FI_LOG_CQ, -FI_EINVAL,
			      "fi_cq_open needs attributes and a place for the result\n");
	error = check_attributes(domain, attr);
	if (error)
		return error;
	cq = calloc(1, sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->ring = calloc(INITIAL_ENTRIES, sizeof(*cq->ring));
	error = !cq->ring ? -FI_ENOMEM
			  : waitable_init(&cq->wait, domain->fabric, attr->wait_obj, attr->wait_set,
					  domain->shared, cq_pending);
	if (error) {
		free(cq->ring);
		free(cq);
		return error;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops },
				   attr->format == FI_CQ_FORMAT_TAGGED ? &tagged_cq_ops : &cq_ops };
	if (hooks_enabled)
		cq->fid.ops = &hooked_cq_ops;
	cq->mask = INITIAL_ENTRIES - 1;
	cq->entry_size = entry_sizes[attr->format];
	cq->writes_slowly = cq->wait.can_sleep;
	cq->standby_limit = max_size(attr->size, LEAST_STANDBY_LIMIT);
	cq->domain = domain;
	lock_init(&cq->overflow_lock);
	list_init(&cq->overflow);
	domain->references++;
	*result = &cq->fid;
	return 0;
}
