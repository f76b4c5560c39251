/* Finds out whether a peer's host is up, with no help from any process there. */
#ifndef WEFT_UDP_PING_H
#define WEFT_UDP_PING_H

#include "inet/address.h"
#include "link/worker.h"

struct pings {
	struct list waiting; /* oldest first */
	size_t waiting_count;
	struct list answered;
};

void pings_init(struct pings *pings);
void pings_destroy(struct pings *pings);

/* `local` is where the endpoint is bound. Returns false if it cannot ask just now. */
bool pings_send(struct pings *pings, struct worker *worker, const union inet_address *local,
		const union inet_address *peer);

static inline bool pings_answered(const struct pings *pings)
{
	return !list_empty(&pings->answered);
}

/* Only if pings_answered(). */
void pings_take_answer(struct pings *pings, union inet_address *peer);

#endif
