/*
 * Registered memory, and a domain's table of it, in which any thread finds a region by key without
 * a lock. A lookup may therefore still be looking at a region that another thread has just closed,
 * so the table reuses regions, and frees them only when it is destroyed.
 *
 * A peer's access pins the region, and closing waits until no pin is left. A pin is an atomic
 * count, until the region has been used so often that it is "hot". Then the reader only stores a
 * pointer to the region (a hazard pointer), and closing pays for the fence with membarrier(2).
 */
#ifndef WEFT_MEMORY_REGION_H
#define WEFT_MEMORY_REGION_H

#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>

#include "base/list.h"
#include "base/lock.h"
#include "memory/buffer.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct counter;
struct endpoint;
struct hmem;

enum region_state {
	REGION_FREE,
	REGION_DISABLED,
	REGION_ENABLED,
	REGION_HOT,
};

struct region {
	/* Private to the table. A late lookup may touch these even while the region is free. */
	_Atomic uint64_t key; /* FI_KEY_NOTAVAIL unless peers can find it */
	struct region *_Atomic next;
	atomic_uint state;
	atomic_uint pins;
	atomic_uint uses; /* may lose updates, and pairs with nothing */
	bool was_hot;

	/* Constant once the region is published. */
	enum fi_hmem_iface kind;
	uint64_t device; /* these two are for device memory */
	const struct hmem *hmem;
	uint64_t access;
	uint64_t base; /* the address that peers give for its first byte */
	size_t length;
	/* The length, or 0 if the region may have holes, so that each access has to be probed. */
	size_t mapped_length;
	size_t count;
	struct buffer iov[IOV_LIMIT];
	void *registration; /* what the provider's open_mr made of it, such as a struct ibv_mr */

	/* Set by fi_mr_bind, which may run beside a peer's access. */
	const struct endpoint *_Atomic endpoint; /* if set, no other may serve the region */
	struct counter *_Atomic counter;
};

/* Each block is twice the size of the one before. The newest one's buckets hash all regions. */
struct region_block {
	struct region_block *older;
	size_t size;
	size_t used;
	size_t mask;
	struct region *_Atomic *buckets;
	struct region regions[];
};

struct region_table {
	/* Its stores pair with the loads of lookups. */
	struct region_block *_Atomic newest;
	_Atomic uint64_t changes; /* odd while keys come or go; see region_find_remote() */
	struct lock lock;	  /* held to change the table; it takes no other lock */
	struct region *spare;
	struct list readers;
	struct list watchers;
};

/* For a link through which peers reach regions without pinning them. */
struct region_watcher {
	struct list entry;
	/*
	 * Makes peers look the region up again before they next use it. Returns false while an
	 * access may still be under way. It runs in any thread, under the table's lock.
	 */
	bool (*revoke)(struct region_watcher *watcher, const struct region *region);
};

/* An endpoint's handle for pinning regions. One thread at a time may use it. */
struct region_reader {
	struct region_table *table;
	const struct endpoint *endpoint;
	struct region *_Atomic hazard;
	struct list entry;
};

void region_table_init(struct region_table *table);
void region_table_destroy(struct region_table *table);

void region_reader_open(struct region_reader *reader, struct region_table *table,
			const struct endpoint *endpoint);
/* Harmless for a reader that is all zeroes. */
void region_reader_close(struct region_reader *reader);

void region_watch(struct region_table *table, struct region_watcher *watcher);
void region_unwatch(struct region_table *table, struct region_watcher *watcher);
/* After a region has been disabled or bound. Returns false while a watcher does. */
bool region_revoke(struct region_table *table, const struct region *region);

/* A disabled region of host memory with no key, or NULL without memory. */
struct region *region_new(struct region_table *table, const struct iovec *iov, size_t count,
			  uint64_t access);
/* The region is disabled, and not pinned. */
void region_free(struct region_table *table, struct region *region);

/* Returns false if the key is taken. Only a region with remote access takes the key itself. */
bool region_publish(struct region_table *table, struct region *region, uint64_t key);

void region_enable(struct region *region);
/* Refuses new pins, and returns whether the region was enabled. */
bool region_disable(struct region *region);
/* For a disabled region. Once this has returned false, no peer's access touches its memory. */
bool region_is_pinned(struct region_table *table, const struct region *region);

/*
 * The open region that a descriptor names, if it contains the memory. Otherwise NULL: programs pass
 * stale and stray descriptors, so any value is harmless.
 */
const struct region *region_of(const struct region_table *table, const void *descriptor,
			       const void *address, size_t length);

/* Joins a call's list with its descriptors, which may be NULL. */
static inline void region_describe(const struct region_table *table, struct buffer *buffers,
				   const struct iovec *iov, void *const *descriptors, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		buffers[i] = host_buffer(iov[i].iov_base, iov[i].iov_len);
		if (unlikely(descriptors))
			buffers[i].region =
				region_of(table, descriptors[i], iov[i].iov_base, iov[i].iov_len);
	}
}

/*
 * Pins the region of a local buffer, for a device that uses its registration. Returns false if the
 * buffer has none, or if that has been closed since the call that named it.
 */
bool region_hold(const struct buffer *buffer);

/* Pairs with the loads in region_is_pinned(). */
static inline void region_release(const struct region *region)
{
	atomic_fetch_sub_explicit(&((struct region *)region)->pins, 1, memory_order_release);
}

/* The reason that region_pin() gives for a key that no region has. Compare its address. */
extern const char region_unknown_key[];

/*
 * Checks a peer's access against the key, the bounds, the rights and any holes. Returns the region,
 * pinned, or NULL with the reason in *why.
 */
struct region *region_pin(struct region_reader *reader, const struct fi_rma_iov *range,
			  uint64_t access, const char **why);

/* Another process's table, which must be of this build. */
struct remote_table {
	const struct region_table *address;
	bool (*fetch)(const struct remote_table *table, void *to, const void *from, size_t size);
};

/*
 * Copies the region that has the key, and gives its address there. Returns 0, -FI_ENOKEY, -FI_EIO
 * if a fetch failed, or -FI_EAGAIN if the table was changing.
 */
int region_find_remote(const struct remote_table *table, uint64_t key, struct region *copy,
		       const struct region **address);
/* The checks of region_pin() for such a copy, but for holes. NULL, or the reason to refuse. */
const char *region_check_remote(const struct region *copy, const struct endpoint *endpoint,
				const struct fi_rma_iov *range, uint64_t access);
extern const char region_hole[];

/* For pins that will last: counts them all, which frees the hazard pointer for later accesses. */
void region_keep_pins(struct region_reader *reader);

/* Both releases pair with the loads in region_is_pinned(). */
static inline void region_unpin(struct region_reader *reader, struct region *region)
{
	if (atomic_load_explicit(&reader->hazard, memory_order_relaxed) == region)
		atomic_store_explicit(&reader->hazard, NULL, memory_order_release);
	else
		atomic_fetch_sub_explicit(&region->pins, 1, memory_order_release);
}

#endif
