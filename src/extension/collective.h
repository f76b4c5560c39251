/* The calls of fi_collective(3). */
#ifndef WEFT_EXTENSION_COLLECTIVE_H
#define WEFT_EXTENSION_COLLECTIVE_H

#include <rdma/fi_collective.h>

#include "extension/schedule.h"
#include "object/endpoint.h"

/* Opens an FI_EP_RDM endpoint that can join groups. */
int collective_open_endpoint(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			     void *context);

/* Starts a call on the group at `address`. The endpoint and the flags have been checked. */
ssize_t collective_submit(struct endpoint *endpoint, struct collective_call call, fi_addr_t address,
			  fi_addr_t root, uint64_t flags, void *context);

int collective_query(struct fid_domain *domain, enum fi_collective_op kind,
		     struct fi_collective_attr *attr, uint64_t flags);

#endif
