/* The calls of fi_collective(3). */
#ifndef WEFT_EXTENSION_COLLECTIVE_H
#define WEFT_EXTENSION_COLLECTIVE_H

#include <rdma/fi_collective.h>

#include "object/fabric.h"

/* Opens an FI_EP_RDM endpoint that can join groups. */
int collective_open_endpoint(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			     void *context);

int collective_query(struct fid_domain *domain, enum fi_collective_op kind,
		     struct fi_collective_attr *attr, uint64_t flags);

#endif
