/* Ordered sets of an AV's addresses. They name the members of collective groups. */
#ifndef WEFT_OBJECT_AV_SET_H
#define WEFT_OBJECT_AV_SET_H

#include <rdma/fi_collective.h>

#include "object/av.h"

struct av_set {
	struct fid_av_set fid;
	struct av *av; /* whose lock guards the rest */
	fi_addr_t *members;
	size_t count;
	size_t gaps; /* of `count`, the places of removed members; see av_set_close_gaps() */
	size_t capacity;
	uint8_t *present; /* a bit for each index of the AV */
	size_t present_size;
};

int av_set_open(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **result,
		void *context);

/* Under the AV's lock, before `members` is read. */
void av_set_close_gaps(struct av_set *set);

/* What fi_av_set_addr gives. */
static inline fi_addr_t av_set_address(const struct av_set *set)
{
	return (uintptr_t)set;
}

#endif
