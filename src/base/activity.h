/*
 * Counts by which the core tells, at exit, whether this process used the library. A plug-in has its
 * own copy, which the core does not see. They order nothing, so any access will do.
 */
#ifndef WEFT_BASE_ACTIVITY_H
#define WEFT_BASE_ACTIVITY_H

#include <stdatomic.h>

struct activity {
	atomic_uint fabrics;	    /* opened */
	atomic_uint endpoints;	    /* started */
	atomic_uint idle_endpoints; /* closed with nothing sent or received */
};

extern struct activity process_activity;

#endif
