/*
 * An lnx endpoint is the engine over a link that is made of a shm link and a network's link. Both
 * must belong to one copy of the engine, and a network that is a plug-in has its own. So link.c is
 * part of every copy, and the lnx provider reaches the right one by opening a fabric of the network
 * with a request in place of the context. The network passes that on to its engine unread.
 */
#ifndef WEFT_LNX_LNX_H
#define WEFT_LNX_LNX_H

#include "link/transport_class.h"

/* The name of the fabric whose context is an lnx_request. The number is that struct's version. */
#define LNX_REQUEST_NAME "weft-lnx-request-1"

struct lnx_request {
	struct fi_provider *lnx;
	struct fi_provider *shm; /* has that link's parameters */
	const char *plan;	 /* see plan.h */
	void *context;		 /* the application's */

	/* The answer, which another library's provider does not give. */
	bool understood;
	bool has_rails;
};

/* The providers that can be lnx's network, the best first. Omni-Path's verbs interface is slow. */
#define LNX_NETWORKS 3
extern const char *const lnx_networks[LNX_NETWORKS];

/* Makes this copy of the engine answer requests. The core's entry to any provider calls it. */
void lnx_attach(void);

#endif
