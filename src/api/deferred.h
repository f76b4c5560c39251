/* The domain's deferred work queue. */
#ifndef WEFT_API_DEFERRED_H
#define WEFT_API_DEFERRED_H

#include <rdma/fi_trigger.h>

#include "object/fabric.h"

int deferred_queue(struct domain *domain, struct fi_deferred_work *work);
int deferred_cancel(struct domain *domain, const struct fi_deferred_work *work);

/* Cancels the work that waits on one counter, or all of it if that is NULL. */
int deferred_flush(struct domain *domain, const void *counter);

#endif
