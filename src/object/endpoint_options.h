/* The calls that tune an endpoint rather than move its data, and shared transmit contexts. */
#ifndef WEFT_OBJECT_ENDPOINT_OPTIONS_H
#define WEFT_OBJECT_ENDPOINT_OPTIONS_H

#include "object/endpoint.h"

/* Transmit queues grow on demand, so there is nothing to share and this only counts its users. */
struct shared_tx {
	struct fid_stx fid;
	struct domain *domain;
	atomic_uint references;
};

int shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **result,
		   void *context);

extern struct fi_ops_ep endpoint_option_ops;
int endpoint_control(struct fid *fid, int command, void *argument);

/* The answer to fi_getopt for an option that is a size_t. */
int option_give_size(size_t value, void *result, size_t *size);

#endif
