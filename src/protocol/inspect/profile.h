/* The fi_profile interface: a snapshot's counters for the program itself, and two events. */
#ifndef WEFT_PROTOCOL_INSPECT_PROFILE_H
#define WEFT_PROTOCOL_INSPECT_PROFILE_H

#include "protocol/session/transport.h"

/* fi_open_ops for an endpoint; `transport` may be NULL. Its one profile is freed with it. */
int profile_open(struct transport *transport, const char *name, uint64_t flags, void **ops,
		 void *context);

#endif
