/* The fi_profile interface: a snapshot's counters for the program itself, and two events. */
#ifndef WEFT_PROTOCOL_INSPECT_PROFILE_H
#define WEFT_PROTOCOL_INSPECT_PROFILE_H

#include <rdma/fi_profile.h>

#include "protocol/session/op.h"

struct profile;

/* fi_open_ops for a context. A transport has one profile, which is freed with it. */
int profile_open(struct endpoint *endpoint, const char *name, uint64_t flags, void **ops,
		 void *context);

/* Inside the worker, once the queue has changed. `event` is FI_EVENT_UNEXP_MSG_*. */
void profile_notify(struct profile *profile, uint32_t event, const struct envelope *envelope);

#endif
