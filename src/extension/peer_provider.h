/*
 * The objects of fi_peer(3), which belong to another provider, the owner. Each of these opens the
 * ordinary object, unless its attributes have FI_PEER.
 */
#ifndef WEFT_EXTENSION_PEER_PROVIDER_H
#define WEFT_EXTENSION_PEER_PROVIDER_H

#include <rdma/fi_endpoint.h>

int peer_provider_open_cq(struct fid_domain *domain, struct fi_cq_attr *attr,
			  struct fid_cq **result, void *context);
int peer_provider_open_counter(struct fid_domain *domain, struct fi_cntr_attr *attr,
			       struct fid_cntr **result, void *context);
int peer_provider_open_receiver(struct fid_domain *domain, struct fi_rx_attr *attr,
				struct fid_ep **result, void *context);

#endif
