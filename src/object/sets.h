/* The calls that look at several queues and counters at once. */
#ifndef WEFT_OBJECT_SETS_H
#define WEFT_OBJECT_SETS_H

#include <rdma/fi_domain.h>

int wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **result);
int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result);
int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

#endif
