/*
 * The program's memory as the NIC knows it: the regions of fi_mr_reg, their keys, and the choice
 * between a buffer's region and the registration cache.
 */
#ifndef WEFT_VERBS_REGION_H
#define WEFT_VERBS_REGION_H

#include "object/mr.h"
#include "verbs/device.h"

/* A region's `registration`. */
struct verbs_region {
	/* Sequentially consistent, as the region's pins: see verbs_bind_mr(). */
	struct ibv_mr *_Atomic mr;
	int access;
	struct ibv_mr *exposed; /* the one whose rkey is in the region's key, or NULL */
};

/* Keeps a registration alive while the NIC uses it. */
struct verbs_hold;

/* For struct transport_class. */
int verbs_open_mr(struct mr *mr);
void verbs_close_mr(struct mr *mr);
int verbs_bind_mr(struct mr *mr, bool counter);

/* Whether the domain's regions are registered with the NIC, and calls' descriptors are read. */
bool verbs_uses_descriptors(const struct domain *domain);

/* Whether peers may reach the domain's regions by RDMA, and it theirs. */
bool verbs_exposes_regions(const struct domain *domain, const struct verbs_device *device);

/*
 * What a peer's key is good for at its NIC: FI_READ, FI_WRITE, and FI_RMA_EVENT if the region
 * counts writes. It is 0 for nearly every key that no such region has ever had. The rkey is the low
 * half.
 */
uint64_t verbs_key_allows(uint64_t key);

/*
 * These find a registration with the IBV_ACCESS_* rights, and set *hold. The first looks only at
 * the buffer's region, and the second only in the cache. Both return NULL if there is none.
 */
const struct ibv_mr *verbs_hold_region(struct verbs_device *device, const struct buffer *buffer,
				       int access, struct verbs_hold **hold);
const struct ibv_mr *verbs_hold_cached(struct verbs_device *device, const struct buffer *buffer,
				       int access, struct verbs_hold **hold);
void verbs_release(struct verbs_device *device, struct verbs_hold *hold);

#endif
