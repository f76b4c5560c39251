/*
 * Work that waits for a counter. It is started in the order of its thresholds, and from outside
 * any worker, because it may be for another endpoint than the one that moved the counter.
 */
#ifndef WEFT_PROTOCOL_ENDPOINT_TRIGGER_H
#define WEFT_PROTOCOL_ENDPOINT_TRIGGER_H

#include "protocol/endpoint/context.h"

struct trigger {
	/* Set by trigger_add(), and under the domain's lock. */
	struct list entry;
	struct heap_node by_threshold;
	struct multimap_node by_name;
	uint64_t sequence;

	struct counter *counter; /* a reference while it waits */
	uint64_t threshold;
	bool counts_errors;
	struct context *context; /* NULL if it posts nothing */
	void *name;		 /* the context or work by which it is cancelled */
	/* Each of these takes the trigger over. `fire` is called outside any worker. */
	void (*fire)(struct trigger *trigger);
	void (*drop)(struct trigger *trigger);
};

/* Called outside any worker. It may fire before this returns. */
void trigger_add(struct trigger *trigger);

/* Drops the triggers that `chosen` picks, and returns how many. */
size_t trigger_drop_where(struct domain *domain,
			  bool (*chosen)(const struct trigger *trigger, const void *argument),
			  const void *argument);

/* Takes out the oldest trigger of that name that `chosen` picks, or returns NULL. */
struct trigger *trigger_take_named(struct domain *domain, const void *name,
				   bool (*chosen)(const struct trigger *trigger,
						  const void *argument),
				   const void *argument);

/* Copies a request that has been checked, with all that it points to but the payload. */
void trigger_copy_request(struct whole_request *copy, const struct request *request);

/* Starts a request whose trigger has fired. A failure is reported as its completion. */
void trigger_start_request(struct context *context, const struct request *request);

/* For FI_TRIGGER. */
int trigger_hold_request(struct context *context, const struct request *request);

/* Called inside the context's worker. */
bool trigger_cancel(struct context *context, void *user_context);

/* Drops the triggers of a context that is being closed. */
void trigger_forget(struct endpoint *endpoint);

#endif
