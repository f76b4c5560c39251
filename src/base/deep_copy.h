/* The deep copy of a struct fi_info, which the core and the engine both need. */
#ifndef WEFT_BASE_DEEP_COPY_H
#define WEFT_BASE_DEEP_COPY_H

#include <stdbool.h>

#include <rdma/fabric.h>

/* Replaces each borrowed pointer of a shallow copy. After a failure, it can still be freed. */
bool info_deepen(struct fi_info *info);

#endif
