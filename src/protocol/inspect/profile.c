/*
 * Profiles. A read enters the worker, unless it comes from a callback, which is inside already.
 * Calls on one profile are the application's to serialise.
 */
#include "protocol/inspect/profile.h"

#include <stdlib.h>

#include <rdma/fi_profile.h>

#include "object/unsupported.h"
#include "protocol/inspect/snapshot.h"
#include "protocol/message/message.h"

#define FIRST_OWN_ID 0x10000 /* plus an enum snapshot_counter */
#define EVENTS 2

typedef int (*profile_callback)(struct fid_profile *, struct fi_profile_desc *, void *, size_t,
				void *);

struct profile {
	struct fid_profile fid;
	struct transport *transport;
	uint64_t base[SNAPSHOT_TOTALS];		   /* the totals at the last reset */
	uint64_t frozen_values[SNAPSHOT_COUNTERS]; /* what reads give while it is frozen */
	bool frozen;
	_Atomic pthread_t notifier; /* the thread in a callback, or 0; each compares only itself */
	struct {
		profile_callback call;
		void *context;
	} callbacks[EVENTS];
};

#define NUMBER(number, title, meaning)                                                             \
	{                                                                                          \
		.id = (number), .datatype_sel = fi_primitive_type,                                 \
		.datatype.primitive = FI_UINT64, .size = sizeof(uint64_t), .name = (title),        \
		.desc = (meaning)                                                                  \
	}
#define ENTRY(number, title, meaning)                                                              \
	{                                                                                          \
		.id = (number), .datatype_sel = fi_defined_type,                                   \
		.datatype.defined = FI_TYPE_CQ_ERR_ENTRY, .size = sizeof(struct fi_cq_err_entry),  \
		.name = (title), .desc = (meaning)                                                 \
	}

static const struct fi_profile_desc common_variables[] = {
	NUMBER(FI_VAR_UNEXP_MSG_CNT, "FI_VAR_UNEXP_MSG_CNT", "Messages that wait for a receive"),
	ENTRY(FI_VAR_UNEXP_MSG_QUEUE, "FI_VAR_UNEXP_MSG_QUEUE", "An entry for each of them"),
	NUMBER(FI_VAR_CONNECTION_CNT, "FI_VAR_CONNECTION_CNT", "Open connections"),
};

static const struct fi_profile_desc events[EVENTS] = {
	ENTRY(FI_EVENT_UNEXP_MSG_RECVD, "FI_EVENT_UNEXP_MSG_RECVD", "A message found no receive"),
	ENTRY(FI_EVENT_UNEXP_MSG_MATCHED, "FI_EVENT_UNEXP_MSG_MATCHED",
	      "Such a message was received or discarded"),
};

static struct profile *profile_of(struct fid_profile *fid)
{
	return container_of(fid, struct profile, fid);
}

/* Returns the worker to leave, if any. Before the endpoint is enabled there is none. */
static struct worker *enter(struct profile *profile)
{
	struct worker *worker = profile->transport->worker;

	if (!worker || pthread_equal(atomic_load(&profile->notifier), pthread_self()))
		return NULL;
	worker_enter(worker);
	return worker;
}

static void leave(struct worker *worker)
{
	if (worker)
		worker_leave(worker);
}

static void take_counters(struct profile *profile, uint64_t counters[SNAPSHOT_COUNTERS])
{
	struct worker *worker = enter(profile);

	snapshot_count(profile->transport, counters);
	for (int i = 0; i < SNAPSHOT_TOTALS; i++)
		counters[i] -= profile->base[i];
	leave(worker);
}

static void reset(struct fid_profile *fid, uint64_t flags)
{
	struct profile *profile = profile_of(fid);
	struct worker *worker = enter(profile);
	uint64_t counters[SNAPSHOT_COUNTERS];

	snapshot_count(profile->transport, counters);
	memcpy(profile->base, counters, sizeof(profile->base));
	leave(worker);
}

static void start_reads(struct fid_profile *fid, uint64_t flags)
{
	take_counters(profile_of(fid), profile_of(fid)->frozen_values);
	profile_of(fid)->frozen = true;
}

static void end_reads(struct fid_profile *fid, uint64_t flags)
{
	profile_of(fid)->frozen = false;
}

static ssize_t copy_descriptions(const struct fi_profile_desc *all, size_t total,
				 struct fi_profile_desc *list, size_t *count)
{
	size_t copied;

	if (!count)
		return -FI_EINVAL;
	copied = list ? min_size(*count, total) : 0;
	copy_bytes(list, all, copied * sizeof(*list));
	*count = total;
	return (ssize_t)copied;
}

static ssize_t query_variables(struct fid_profile *fid, struct fi_profile_desc *list, size_t *count)
{
	struct fi_profile_desc all[ARRAY_SIZE(common_variables) + SNAPSHOT_COUNTERS];

	memcpy(all, common_variables, sizeof(common_variables));
	for (uint32_t i = 0; i < SNAPSHOT_COUNTERS; i++)
		all[ARRAY_SIZE(common_variables) + i] = (struct fi_profile_desc)NUMBER(
			FIRST_OWN_ID + i, snapshot_labels[i].name, snapshot_labels[i].meaning);
	return copy_descriptions(all, ARRAY_SIZE(all), list, count);
}

static ssize_t query_events(struct fid_profile *fid, struct fi_profile_desc *list, size_t *count)
{
	return copy_descriptions(events, EVENTS, list, count);
}

static struct fi_cq_err_entry entry_for(const struct envelope *envelope)
{
	return (struct fi_cq_err_entry){ .flags = envelope->flags,
					 .len = envelope->length,
					 .data = envelope->data,
					 .tag = envelope->tag,
					 .src_addr = transport_source(envelope->peer->transport,
								      envelope->peer) };
}

static void list_messages(const struct list *list, struct fi_cq_err_entry *entries, size_t room,
			  size_t *count)
{
	list_for_each(list, struct message, message, waiting.entry) {
		if (*count < room)
			entries[*count] = entry_for(&message->envelope);
		++*count;
	}
}

static ssize_t read_queue(struct profile *profile, struct fi_cq_err_entry *entries, size_t *size)
{
	const struct transport *transport = profile->transport;
	struct worker *worker = enter(profile);
	size_t room = *size / sizeof(*entries), count = 0;

	for (size_t i = 0; i < transport->receiver_count; i++) {
		const struct queue *queue = transport->receivers[i].queue;

		for (int kind = 0; kind < QUEUE_KINDS; kind++)
			list_messages(&queue->matchers[kind].waiting, entries, room, &count);
		list_messages(&queue->claimed, entries, room, &count);
	}
	leave(worker);
	*size = count * sizeof(*entries);
	return count > room ? -FI_ETOOSMALL : 0;
}

static ssize_t read_variable(struct fid_profile *fid, uint32_t id, void *data, size_t *size)
{
	struct profile *profile = profile_of(fid);
	uint32_t index = id == FI_VAR_UNEXP_MSG_CNT    ? SNAPSHOT_UNEXPECTED
			 : id == FI_VAR_CONNECTION_CNT ? SNAPSHOT_CONNECTIONS
						       : id - FIRST_OWN_ID;
	uint64_t counters[SNAPSHOT_COUNTERS];
	size_t room;

	if (!size || (*size && !data))
		return -FI_EINVAL;
	if (id == FI_VAR_UNEXP_MSG_QUEUE)
		return read_queue(profile, data, size);
	if (index >= SNAPSHOT_COUNTERS)
		return refuse(profile->transport->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "there is no variable %u; fi_profile_query_vars lists them\n", id);
	room = *size;
	*size = sizeof(*counters);
	if (room < sizeof(*counters))
		return -FI_ETOOSMALL;
	if (profile->frozen)
		counters[index] = profile->frozen_values[index];
	else
		take_counters(profile, counters);
	memcpy(data, &counters[index], sizeof(*counters));
	return 0;
}

static int register_callback(struct fid_profile *fid, uint32_t event, profile_callback call,
			     void *context)
{
	struct profile *profile = profile_of(fid);
	struct worker *worker;

	if (event >= EVENTS)
		return refuse(profile->transport->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			      "there is no event %u; fi_profile_query_events lists them\n", event);
	worker = enter(profile);
	profile->callbacks[event].call = call;
	profile->callbacks[event].context = context;
	leave(worker);
	return 0;
}

static void notify(uint32_t event, const struct envelope *envelope)
{
	struct profile *profile = envelope->peer->transport->profile;
	struct fi_profile_desc description = events[event];
	struct fi_cq_err_entry entry;

	if (!profile->callbacks[event].call)
		return;
	entry = entry_for(envelope);
	atomic_store(&profile->notifier, pthread_self());
	profile->callbacks[event].call(&profile->fid, &description, &entry, sizeof(entry),
				       profile->callbacks[event].context);
	atomic_store(&profile->notifier, 0);
}

static int profile_close(struct fid *fid)
{
	for (uint32_t event = 0; event < EVENTS; event++)
		register_callback(container_of(fid, struct fid_profile, fid), event, NULL, NULL);
	return 0;
}

int profile_open(struct transport *transport, const char *name, uint64_t flags, void **ops,
		 void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = profile_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	static struct fi_profile_ops profile_ops = { .size = sizeof(profile_ops),
						     .reset = reset,
						     .query_vars = query_variables,
						     .query_events = query_events,
						     .read_var = read_variable,
						     .reg_callback = register_callback,
						     .start_reads = start_reads,
						     .end_reads = end_reads };
	struct profile *profile;

	if (!transport || !name || strcmp(name, "fi_profile_ops") != 0)
		return -FI_ENOSYS;
	if (flags || !ops)
		return flags ? -FI_EBADFLAGS : -FI_EINVAL;
	if (transport->worker)
		worker_enter(transport->worker);
	if (!transport->profile && (transport->profile = calloc(1, sizeof(*profile)))) {
		transport->profile->fid =
			(struct fid_profile){ { FI_CLASS_PROFILE, context, &fid_ops },
					      &profile_ops };
		transport->profile->transport = transport;
		transport->on_unexpected = notify;
	}
	profile = transport->profile;
	leave(transport->worker);
	if (!profile)
		return -FI_ENOMEM;
	*ops = &profile->fid.ops;
	return 0;
}
