/* The data that a process sends and receives, as both hooks record it. */
#ifndef WEFT_HOOK_TRANSFER_H
#define WEFT_HOOK_TRANSFER_H

#include "hook/event.h"

#define HOOK_ADDRESS_SIZE 256

struct hook_peer {
	uint64_t key;			 /* the same for the same address */
	int rank;			 /* or NO_RANK */
	const char *path;		 /* the link's kind, or NULL if there is none yet */
	char address[HOOK_ADDRESS_SIZE]; /* needed only without a rank */
};

struct hook_transfer {
	uint64_t flags;
	uint64_t tag;
	size_t length;
	const char *protocol; /* or NULL */
	struct hook_peer peer;
};

void event_peer(struct event *event, const struct hook_peer *peer);
void event_transfer(struct event *event, const struct hook_transfer *transfer);

/* Begins or ends the span of an operation. `transfer` may be NULL. */
void hook_span(enum event_phase phase, const char *name, struct moment at, const void *id,
	       const struct hook_transfer *transfer, int error);

/*
 * One call of these for each operation that the traffic line counts. `arrow` is the same at both
 * ends of a message, or 0.
 */
void hook_sent(const struct hook_transfer *transfer, struct moment at, uint64_t arrow);
void hook_arrived(const struct hook_transfer *transfer, uint64_t arrow);

#endif
