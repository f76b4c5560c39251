/* Memory regions, and the check that every remote access passes. */
#ifndef WEFT_OBJECT_MR_H
#define WEFT_OBJECT_MR_H

#include <rdma/fi_rma.h>

#include "base/iov.h"
#include "memory/rcache.h"
#include "object/counter.h"

struct endpoint;

/* fid.mem_desc points at the region itself. */
struct mr {
	struct fid_mr fid;
	struct domain *domain;
	void *device; /* the transport's */
	struct iovec iov[IOV_LIMIT];
	size_t count;
	size_t length;
	/* The length, or 0 if the region may have holes, so that each access has to be probed. */
	size_t mapped_length;
	uint64_t base; /* the address that peers give for its first byte */
	uint64_t access;
	/* Transfers that use its memory. Their release pairs with the acquire in closing. */
	atomic_uint pins;

	/* Under the domain's lock. */
	bool enabled;
	const struct endpoint *endpoint; /* the only one that may serve it, if any */
	struct counter *counter;
	struct hash_node node;
};

extern struct fi_ops_mr mr_ops;

/* The keys that we choose for an mr_key_size run from 1 to this, which is not FI_KEY_NOTAVAIL. */
static inline uint64_t mr_key_max(size_t key_size)
{
	return key_size && key_size < sizeof(uint64_t) ? (UINT64_C(1) << 8 * key_size) - 1
						       : UINT64_MAX - 1;
}

/* The reason that mr_pin() gives for a key that no region has. Compare its address. */
extern const char mr_unknown_key[];

/*
 * Checks a remote access against the key, the bounds, the rights and any holes. Returns the region,
 * pinned, or NULL with the reason in *why.
 */
struct mr *mr_pin(struct domain *domain, const struct endpoint *endpoint,
		  const struct fi_rma_iov *range, uint64_t access, const char **why);

void mr_unpin(struct mr *mr);

/* For a provider with a registration cache: the FI_MR_CACHE_* parameters, and their limits. */
void mr_cache_define_parameters(void);
void mr_cache_read_limits(struct rcache_config *config);

/* fi_mr_map_raw */
int mr_map_raw_key(const struct domain *domain, const struct fi_mr_map_raw *raw);

#endif
