/*
 * The objects of fi_peer(3), which belong to another provider, the owner. Each of these opens the
 * ordinary object, unless its attributes have FI_PEER.
 */
#ifndef WEFT_EXTENSION_FOREIGN_H
#define WEFT_EXTENSION_FOREIGN_H

#include <rdma/fi_endpoint.h>

int foreign_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
		    void *context);
int foreign_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
			 struct fid_cntr **result, void *context);
int foreign_receiver_open(struct fid_domain *domain, struct fi_rx_attr *attr,
			  struct fid_ep **result, void *context);

#endif
