/* Event queues: one list of events and errors, in order. Errors are read first. */
#include "object/eq.h"

#include <stdlib.h>
#include <string.h>

#include "object/error_data.h"
#include "object/info.h"
#include "object/unsupported.h"

struct eq_event {
	struct list entry;
	struct multimap_node by_fid;
	uint32_t kind;
	const struct fid *fid; /* NULL for what the application wrote */
	struct fi_info *info;  /* ours until the event is read */
	uint64_t request;      /* an FI_CONNREQ's number, from 1 */
	struct fi_eq_err_entry error;
	size_t least_size; /* a buffer smaller than this cannot take it */
	size_t size;
	char bytes[];
};

static struct eq *eq_of(struct fid_eq *fid)
{
	return container_of(fid, struct eq, fid);
}

/*
 * A client that makes its connections one by one causes an FI_CONNECTED before its next FI_CONNREQ,
 * and servers count on that order. But the two events may come from different workers. So an
 * FI_CONNREQ is held back until every worker has made one more pass, and an FI_CONNECTED from that
 * pass goes ahead of it.
 */
static struct list *place_for(struct eq *eq, const struct eq_event *event)
{
	if (event->kind == FI_CONNECTED && event->fid && eq->settled < eq->requests) {
		list_for_each(&eq->events, struct eq_event, other, entry) {
			if (other->request > eq->settled)
				return &other->entry;
		}
	}
	return &eq->events;
}

/* Makes that pass. Called with the EQ's lock, which it releases meanwhile. */
static void settle_requests(struct eq *eq)
{
	while (!list_empty(&eq->events) &&
	       list_first(&eq->events, struct eq_event, entry)->request > eq->settled) {
		uint64_t requests = eq->requests;

		lock_release(&eq->lock);
		waitable_progress_fully(&eq->wait);
		lock_take(&eq->lock);
		if (eq->settled < requests)
			eq->settled = requests;
	}
}

static int add_event(struct eq *eq, const struct eq_event *model, const void *head,
		     size_t head_size, const void *tail, size_t tail_size)
{
	struct eq_event *event = malloc(sizeof(*event) + head_size + tail_size);

	if (!event)
		return refuse(eq->fabric->provider, FI_LOG_EQ, -FI_ENOMEM,
			      "out of memory: an event is lost\n");
	*event = *model;
	event->least_size = head_size;
	event->size = head_size + tail_size;
	if (head_size)
		memcpy(event->bytes, head, head_size);
	if (tail_size)
		memcpy(event->bytes + head_size, tail, tail_size);
	lock_take(&eq->lock);
	if (event->info)
		event->request = ++eq->requests;
	list_append(place_for(eq, event), &event->entry);
	multimap_add(&eq->by_fid, &event->by_fid, event->fid);
	lock_release(&eq->lock);
	waitable_notify(&eq->wait);
	return 0;
}

int eq_write_event(struct eq *eq, uint32_t event, struct fid *fid, void *context, uint64_t data)
{
	struct fi_eq_entry entry = { fid, context, data };

	return add_event(eq, &(struct eq_event){ .kind = event, .fid = fid }, &entry, sizeof(entry),
			 NULL, 0);
}

int eq_write_connection(struct eq *eq, uint32_t event, struct fid *fid, struct fi_info *info,
			const void *data, size_t size)
{
	struct fi_eq_cm_entry entry = { .fid = fid, .info = info };

	return add_event(eq, &(struct eq_event){ .kind = event, .fid = fid, .info = info }, &entry,
			 sizeof(entry), data, size);
}

int eq_write_error(struct eq *eq, const struct fi_eq_err_entry *error)
{
	return add_event(eq, &(struct eq_event){ .fid = error->fid, .error = *error }, NULL, 0,
			 error->err_data, error->err_data_size);
}

static void unlist(struct eq *eq, struct eq_event *event)
{
	list_remove(&event->entry);
	multimap_remove(&eq->by_fid, &event->by_fid);
}

static void drop(struct eq *eq, struct eq_event *event)
{
	unlist(eq, event);
	/* The program has never seen an unread connection request, so we must close it. */
	if (event->info && event->info->handle && event->info->handle->ops)
		fi_close(event->info->handle);
	info_free(event->info);
	free(event);
}

void eq_forget(struct eq *eq, const struct fid *fid)
{
	struct multimap_node *node;

	lock_take(&eq->lock);
	while ((node = multimap_first(&eq->by_fid, fid)))
		drop(eq, container_of(node, struct eq_event, by_fid));
	lock_release(&eq->lock);
}

static ssize_t take(struct eq *eq, uint32_t *kind, void *buffer, size_t size, uint64_t flags)
{
	struct eq_event *event;
	ssize_t result;

	lock_take(&eq->lock);
	settle_requests(eq);
	event = list_first(&eq->events, struct eq_event, entry);
	if (list_empty(&eq->events)) {
		result = -FI_EAGAIN;
	} else if (event->error.err) {
		result = -FI_EAVAIL;
	} else if (size < event->least_size || (event->size && !buffer)) {
		result = -FI_ETOOSMALL;
	} else {
		result = (ssize_t)min_size(size, event->size);
		if (result)
			memcpy(buffer, event->bytes, (size_t)result);
		if (kind)
			*kind = event->kind;
		if (!(flags & FI_PEEK)) {
			event->info = NULL;
			drop(eq, event);
		}
	}
	lock_release(&eq->lock);
	return result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size,
		       uint64_t flags)
{
	waitable_progress(&eq_of(fid)->wait, NULL);
	return take(eq_of(fid), kind, buffer, size, flags);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *error, uint64_t flags)
{
	struct eq *eq = eq_of(fid);
	ssize_t result = -FI_EAGAIN;

	if (!error)
		return -FI_EINVAL;
	lock_take(&eq->lock);
	list_for_each(&eq->events, struct eq_event, event, entry) {
		if (!event->error.err)
			continue;
		memcpy(error, &event->error, offsetof(struct fi_eq_err_entry, err_data));
		error_data_give(&error->err_data,
				fabric_knows(eq->fabric, 1, 5) ? &error->err_data_size : NULL,
				event->bytes, event->size, error->prov_errno,
				eq->last_error ? eq->last_error->bytes : NULL);
		if (!(flags & FI_PEEK)) {
			unlist(eq, event);
			free(eq->last_error);
			eq->last_error = event;
		}
		result = sizeof(*error);
		break;
	}
	lock_release(&eq->lock);
	return result;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *buffer, size_t size,
			uint64_t flags)
{
	struct eq *eq = eq_of(fid);
	int error;

	if ((size && !buffer) || size > EQ_EVENT_LIMIT)
		return refuse(eq->fabric->provider, FI_LOG_EQ, -FI_EINVAL,
			      "an event needs a buffer, of at most %d bytes\n", EQ_EVENT_LIMIT);
	error = add_event(eq, &(struct eq_event){ .kind = kind }, buffer, size, NULL, 0);
	return error ? error : (ssize_t)size;
}

struct blocked_read {
	struct eq *eq;
	uint32_t *kind;
	void *buffer;
	size_t size;
	uint64_t flags;
	ssize_t result;
};

static bool finish_blocked_read(void *argument)
{
	struct blocked_read *read = argument;

	read->result = take(read->eq, read->kind, read->buffer, read->size, read->flags);
	return read->result != -FI_EAGAIN;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t size, int timeout,
			uint64_t flags)
{
	struct blocked_read read = { eq_of(fid), kind, buffer, size, flags, -FI_EAGAIN };
	int error = waitable_wait(&read.eq->wait, finish_blocked_read, &read, timeout);

	return error && error != -FI_ETIMEDOUT && error != -FI_EINTR ? error : read.result;
}

static bool eq_pending(struct waitable *wait)
{
	struct eq *eq = container_of(wait, struct eq, wait);
	bool pending;

	lock_take(&eq->lock);
	pending = !list_empty(&eq->events);
	lock_release(&eq->lock);
	return pending;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *data, char *buffer,
			       size_t size)
{
	return error_describe(prov_errno, data, buffer, size);
}

static int eq_control(struct fid *fid, int command, void *argument)
{
	return waitable_control(&container_of(fid, struct eq, fid.fid)->wait, command, argument);
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = container_of(fid, struct eq, fid.fid);
	int error;

	if (fabric_inherited(eq->fabric))
		return 0;
	error = refuse_if_used(eq->fabric->provider, "EQ", &eq->references);
	if (error)
		return error;
	list_for_each_safe(&eq->events, struct eq_event, event, entry)
		drop(eq, event);
	multimap_destroy(&eq->by_fid);
	waitable_destroy(&eq->wait);
	eq->fabric->references--;
	free(eq->last_error);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = { FID_OPS_BASE, .close = eq_close, .control = eq_control,
				    UNSUPPORTED(fi_ops, bind) };

static struct fi_ops_eq eq_ops = {
	.size = sizeof(eq_ops),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
	    void *context)
{
	struct fabric *fabric = container_of(fabric_fid, struct fabric, fid);
	struct eq *eq;
	int error;

	if (!attr || !result || (attr->flags & ~(FI_WRITE | FI_AFFINITY)))
		return refuse(fabric->provider, FI_LOG_EQ, -FI_EINVAL,
			      "fi_eq_open needs attributes, whose flags can be FI_WRITE and "
			      "FI_AFFINITY, and a place for the result\n");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	error = waitable_init(&eq->wait, fabric, attr->wait_obj, attr->wait_set, true, eq_pending);
	if (error) {
		free(eq);
		return error;
	}
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	eq->fabric = fabric;
	lock_init(&eq->lock);
	list_init(&eq->events);
	multimap_init(&eq->by_fid);
	fabric->references++;
	*result = &eq->fid;
	return 0;
}
