/*
 * An open RDMA device: what a domain's endpoints share, from any thread. It has a verbs context of
 * its own, apart from librdmacm's, so that its asynchronous events are nobody else's.
 */
#ifndef WEFT_VERBS_DEVICE_H
#define WEFT_VERBS_DEVICE_H

#include <errno.h>

#include "memory/rcache.h"
#include "object/fabric.h"
#include "verbs/port.h"

/* What the parameters say of every connection. */
struct verbs_tuning {
	uint8_t retry_count;
	uint8_t ack_timeout; /* 4.096 microseconds, doubled so many times */
	uint8_t rnr_timer;
	int traffic_class;	/* negative: the system's */
	size_t max_connections; /* of one link */
};

struct verbs_device {
	struct fi_provider *provider;
	const struct settings *settings;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct verbs_ports ports; /* this device's; never empty */
	const char *name;
	const struct ibv_device_attr *limits;
	struct verbs_tuning tuning;
	struct rcache *cache;
	int node;
	bool exposes;	     /* see verbs_exposes_regions() */
	size_t region_limit; /* what the regions of FI_EP_RDM may pin */
	/* Each stands alone, and pairs with nothing. */
	atomic_size_t region_bytes;
	atomic_uint inline_size;   /* the most that a queue pair has been found to take */
	atomic_bool has_withdrawn; /* the rkey of a region that is still open */
	atomic_bool failed;
	atomic_bool warned_of_memlock;
	atomic_bool warned_of_copying;
	atomic_bool warned_of_regions;
};

/* Registered memory of our own, in whole pages on the device's node. */
struct verbs_block {
	struct verbs_block *next;
	struct ibv_mr *mr;
	void *memory;
	size_t size;
};

/* After a call that reports through errno, which drivers do not always set. */
static inline int verbs_errno(void)
{
	return errno ? -errno : -FI_EIO;
}

/* The domain's own device, or another for a rail. A failure has been logged. */
int verbs_device_open(const struct domain *domain, const char *name, struct verbs_device **device);
void verbs_device_close(struct verbs_device *device);

/*
 * The port on which an endpoint belongs, and its address there: at `name` if that is not NULL, else
 * at the entry's source. A wildcard stands for the entry's fabric. NULL after a warning.
 */
const struct verbs_port *verbs_device_locate(const struct verbs_device *device,
					     const struct fi_info *info, const void *name,
					     union inet_address *address);

/* A connection that has been silent from one tick to the next is probed. */
static inline uint64_t verbs_tick_period(const struct verbs_device *device)
{
	return max_size(device->settings->peer_timeout / 4, 10 * MILLISECOND);
}

/* Handles and acknowledges the asynchronous events that are waiting. */
void verbs_device_read_events(struct verbs_device *device);

/*
 * Call this when registering memory or creating a queue has failed. If the cause was a lack of
 * pinned memory, it evicts idle cache entries, and returns true if the call is worth repeating.
 */
bool verbs_make_room(struct verbs_device *device);

/* What the process may pin, or SIZE_MAX. */
size_t verbs_pinnable(void);

/* ibv_reg_mr, with idle cached regions given up to make room. NULL leaves the reason in errno. */
struct ibv_mr *verbs_register(struct verbs_device *device, void *memory, size_t size, int access);

/* Logs why a registration or a queue was refused, with the cure, and returns the error. */
int verbs_refuse_resource(const struct verbs_device *device, const char *what, size_t size,
			  int error);
/* The same for the program's own memory, where huge pages may be the cause. */
int verbs_refuse_memory(const struct verbs_device *device, const char *what, size_t size,
			int error);

/* Puts a new block at the front of a list. Only the first failure to add to one is logged. */
int verbs_block_add(struct verbs_device *device, size_t size, struct verbs_block **blocks);
void verbs_blocks_free(struct verbs_block *blocks);

#endif
