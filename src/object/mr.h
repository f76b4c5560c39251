/* The program's handle on a region: fi_mr_reg and its relatives. */
#ifndef WEFT_OBJECT_MR_H
#define WEFT_OBJECT_MR_H

#include "memory/rcache.h"
#include "object/counter.h"

struct mr {
	struct fid_mr fid; /* its mem_desc is the region */
	struct domain *domain;
	struct region *region;
	uint64_t flags; /* of its registration */
	/* During the provider's open_mr, what came with FI_MR_DMABUF; otherwise NULL. */
	const struct fi_mr_dmabuf *dmabuf;
};

extern struct fi_ops_mr mr_ops;

/* The keys that we choose for an mr_key_size run from 1 to this, which is not FI_KEY_NOTAVAIL. */
static inline uint64_t mr_key_max(size_t key_size)
{
	return key_size && key_size < sizeof(uint64_t) ? (UINT64_C(1) << 8 * key_size) - 1
						       : UINT64_MAX - 1;
}

/* For a provider with a registration cache: the FI_MR_CACHE_* parameters, and their limits. */
void mr_cache_define_parameters(void);
void mr_cache_read_limits(struct rcache_config *config);

/* fi_mr_map_raw */
int mr_map_raw_key(const struct domain *domain, const struct fi_mr_map_raw *raw);

#endif
