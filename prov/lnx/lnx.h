/*
 * An lnx endpoint is the engine over a link that is made of a shm link and a network's link. Both
 * must belong to one copy of the engine, and a network that is a plug-in has its own. So it is the
 * network provider that makes the fabric, when the lnx provider asks it to.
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

/* engine_open_fabric(), for a provider that can be lnx's network. */
int lnx_open_fabric(const struct transport_class *network, struct fi_fabric_attr *attr,
		    struct fid_fabric **fabric, void *context);

#endif
