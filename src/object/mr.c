/* Registering memory. memory/region.h has the regions themselves. */
#include "object/mr.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "object/endpoint.h"
#include "object/unsupported.h"

#define ACCESS_FLAGS                                                                               \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_COLLECTIVE)

#define CACHE_COUNT_DEFAULT 1024
#define CACHE_COUNT_LIMIT ((size_t)1 << 16)

static struct mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct mr, fid.fid);
}

static bool unpinned(void *argument)
{
	struct mr *mr = argument;

	return !region_is_pinned(&mr->domain->regions, mr->region);
}

/* Nothing wakes us when a peer's direct access ends, but those are short. */
static bool await_direct_accesses(struct mr *mr)
{
	uint64_t start = 0;

	while (!region_revoke(&mr->domain->regions, mr->region)) {
		start = start ? start : clock_now();
		if (clock_now() - start > max_size(mr->domain->fabric->settings.linger, SECOND))
			return false;
		nanosleep(&(struct timespec){ 0, 20 * MICROSECOND }, NULL);
	}
	return true;
}

static void mr_free(struct mr *mr)
{
	struct domain *domain = mr->domain;

	if (domain->transport_class->close_mr)
		domain->transport_class->close_mr(mr);
	region_free(&domain->regions, mr->region);
	free(mr);
}

static int mr_close(struct fid *fid)
{
	struct mr *mr = mr_of(fid);
	struct domain *domain = mr->domain;
	uint64_t linger = domain->fabric->settings.linger / MILLISECOND;
	bool enabled;

	if (fabric_inherited(domain->fabric))
		return 0;
	enabled = region_disable(mr->region);
	/*
	 * The initiator may have told the program that a transfer is over before our link knows, so
	 * make progress. That enters each worker through its lock, whichever thread usually runs
	 * it.
	 */
	if (!await_direct_accesses(mr) ||
	    (!unpinned(mr) &&
	     waitable_wait_anyhow(&domain->all, unpinned, mr, (int)min_size(linger, INT32_MAX)))) {
		if (enabled)
			region_enable(mr->region);
		return refuse(domain->provider, FI_LOG_MR, -FI_EBUSY,
			      "a transfer still uses the region with key %#" PRIx64 "\n",
			      mr->fid.key);
	}
	if (mr->region->counter)
		mr->region->counter->references--;
	mr_free(mr);
	domain->references--;
	return 0;
}

static int tell_provider_of_binding(struct mr *mr, bool counter)
{
	const struct transport_class *class = mr->domain->transport_class;

	return class->bind_mr ? class->bind_mr(mr, counter) : 0;
}

static int mr_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct mr *mr = mr_of(fid);
	struct domain *domain = mr->domain;
	size_t class = bound ? bound->fclass : FI_CLASS_UNSPEC;

	if (class == FI_CLASS_CNTR && flags == FI_REMOTE_WRITE && !mr->region->counter) {
		struct counter *counter = container_of(bound, struct counter, fid.fid);
		int error = counter_drive_domain(counter);

		if (!error)
			error = tell_provider_of_binding(mr, true);
		if (error)
			return error;
		counter->references++;
		mr->region->counter = counter;
	} else if ((class == FI_CLASS_EP || class == FI_CLASS_SEP) && !flags &&
		   !mr->region->endpoint) {
		int error = tell_provider_of_binding(mr, false);

		if (error)
			return error;
		mr->region->endpoint = endpoint_of(bound);
	} else {
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL,
			      "a region can be bound to one counter, with FI_REMOTE_WRITE, and to "
			      "one endpoint, with no flags\n");
	}
	region_revoke(&domain->regions, mr->region);
	return 0;
}

static int get_raw_key(const struct mr *mr, struct fi_mr_raw_attr *raw)
{
	uint64_t key = htole64(mr->fid.key);
	size_t room;

	if (!raw || !raw->key_size || raw->flags)
		return -FI_EINVAL;
	room = *raw->key_size;
	*raw->key_size = sizeof(key);
	if (room < sizeof(key) || !raw->raw_key)
		return -FI_ETOOSMALL;
	memcpy(raw->raw_key, &key, sizeof(key));
	if (raw->base_addr)
		*raw->base_addr = mr->region->base;
	return 0;
}

int mr_map_raw_key(const struct domain *domain, const struct fi_mr_map_raw *raw)
{
	uint64_t key;

	if (!raw || !raw->raw_key || !raw->key || raw->key_size != sizeof(key) || raw->flags)
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL,
			      "a raw key has 8 bytes, and mapping it takes no flags\n");
	memcpy(&key, raw->raw_key, sizeof(key));
	*raw->key = le64toh(key);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *argument)
{
	struct mr *mr = mr_of(fid);

	switch (command) {
	case FI_ENABLE:
		if ((mr->domain->mr_mode & FI_MR_ENDPOINT) && !mr->region->endpoint)
			return refuse(mr->domain->provider, FI_LOG_MR, -FI_EINVAL,
				      "under FI_MR_ENDPOINT, bind a region to an endpoint first\n");
		region_enable(mr->region);
		return 0;
	case FI_GET_RAW_MR:
		return get_raw_key(mr, argument);
	case FI_REFRESH:
		/* Peers reach a region through its addresses, whichever pages are there. */
		return 0;
	default:
		return -FI_ENOSYS;
	}
}

static int check_attributes(const struct domain *domain, const struct fi_mr_attr *attr,
			    uint64_t flags)
{
	if ((flags & (FI_HMEM_DEVICE_ONLY | FI_MR_DMABUF)) && !domain->hmem.wanted)
		return refuse(domain->provider, FI_LOG_MR, -FI_EBADFLAGS,
			      "FI_HMEM_DEVICE_ONLY and FI_MR_DMABUF need a domain with FI_HMEM\n");
	if (flags & ~(FI_RMA_EVENT | FI_HMEM_HOST_ALLOC | FI_HMEM_DEVICE_ONLY | FI_MR_DMABUF))
		return refuse(domain->provider, FI_LOG_MR, -FI_EBADFLAGS,
			      "flags %#" PRIx64 " are not offered for regions\n", flags);
	if (attr->iov_count > IOV_LIMIT || (attr->iov_count && !attr->mr_iov) ||
	    (attr->iov_count > 1 && iov_length(attr->mr_iov, attr->iov_count) == SIZE_MAX))
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL,
			      "a region is a list of at most %d buffers\n", IOV_LIMIT);
	if (attr->offset)
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL, "offset must be 0\n");
	return 0;
}

/* Takes the first free key from a random start. */
static int choose_key(struct mr *mr)
{
	struct domain *domain = mr->domain;
	uint64_t max = mr_key_max(domain->info->domain_attr->mr_key_size);

	random_fill(&mr->fid.key, sizeof(mr->fid.key));
	for (uint64_t tried = 0; tried < max; tried++) {
		mr->fid.key = mr->fid.key % max + 1;
		if (region_publish(&domain->regions, mr->region, mr->fid.key))
			return 0;
	}
	if (!(mr->region->access & REMOTE_ACCESS))
		return 0;
	return refuse(domain->provider, FI_LOG_MR, -FI_ENOKEY,
		      "every key is taken; close regions, or ask for a larger mr_key_size\n");
}

/* Only regions that peers may reach need a key of their own. */
static int publish(struct mr *mr, uint64_t requested_key)
{
	struct domain *domain = mr->domain;
	bool reserved;

	if (mr->fid.key == FI_KEY_NOTAVAIL && (domain->mr_mode & FI_MR_PROV_KEY))
		return choose_key(mr);
	if (mr->fid.key == FI_KEY_NOTAVAIL)
		mr->fid.key = requested_key;
	reserved = mr->fid.key == FI_KEY_NOTAVAIL;
	if (!(mr->region->access & REMOTE_ACCESS) ||
	    (!reserved && region_publish(&domain->regions, mr->region, mr->fid.key)))
		return 0;
	return refuse(domain->provider, FI_LOG_MR, reserved ? -FI_EKEYREJECTED : -FI_ENOKEY,
		      "key %#" PRIx64 " is %s; request another\n", mr->fid.key,
		      reserved ? "reserved" : "taken");
}

static int open_region(struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		       const struct fi_mr_dmabuf *dmabuf, struct fid_mr **result)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = mr_close, .bind = mr_bind,
					 .control = mr_control };
	struct region *region;
	struct mr *mr;
	int error = check_attributes(domain, attr, flags);

	if (error)
		return error;
	mr = malloc(sizeof(*mr));
	region = mr ? region_new(&domain->regions, attr->mr_iov, attr->iov_count,
				 attr->access & ACCESS_FLAGS)
		    : NULL;
	if (!region) {
		free(mr);
		return -FI_ENOMEM;
	}
	*mr = (struct mr){ { { FI_CLASS_MR, attr->context, &fid_ops }, region, FI_KEY_NOTAVAIL },
			   domain,
			   region,
			   flags,
			   dmabuf };
	region->base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)region->iov[0].address : 0;
	if (domain->hmem.wanted)
		error = hmem_classify_region(&domain->hmem, region, attr, flags);
	if (!error && domain->transport_class->open_mr)
		error = domain->transport_class->open_mr(mr);
	mr->dmabuf = NULL;
	if (error) {
		region_free(&domain->regions, region);
		free(mr);
		return error;
	}
	error = publish(mr, attr->requested_key);
	if (error) {
		mr_free(mr);
		return error;
	}
	if (!(domain->mr_mode & FI_MR_ENDPOINT) &&
	    !((domain->mr_mode & FI_MR_RMA_EVENT) && (flags & FI_RMA_EVENT)))
		region_enable(region);
	domain->references++;
	*result = &mr->fid;
	if (domain->mr_events)
		eq_write_event(domain->eq, FI_MR_COMPLETE, &mr->fid.fid, attr->context, 0);
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	const struct fi_mr_dmabuf *dmabuf;
	struct fi_mr_attr mapped;

	if (!attr || !result)
		return -FI_EINVAL;
	if (!(flags & FI_MR_DMABUF) || !domain->hmem.wanted)
		return open_region(domain, attr, flags, NULL, result);
	/* Whatever no adapter moves by itself is copied, and that takes an address. */
	dmabuf = attr->dmabuf;
	if (attr->iov_count != 1 || !dmabuf || dmabuf->fd < 0 || !dmabuf->base_addr)
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL,
			      "FI_MR_DMABUF takes one dmabuf, with its descriptor and base_addr\n");
	/* Older programs pass a shorter struct, so its later members are not read. */
	mapped = (struct fi_mr_attr){
		.mr_iov =
			&(struct iovec){ (char *)dmabuf->base_addr + dmabuf->offset, dmabuf->len },
		.iov_count = 1,
		.access = attr->access,
		.offset = attr->offset,
		.requested_key = attr->requested_key,
		.context = attr->context,
		.iface = attr->iface,
		.device = attr->device,
	};
	return open_region(domain, &mapped, flags, dmabuf, result);
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		   void *context)
{
	struct fi_mr_attr attr = { .mr_iov = iov,
				   .iov_count = count,
				   .access = access,
				   .offset = offset,
				   .requested_key = requested_key,
				   .context = context };

	if (flags & FI_MR_DMABUF)
		return refuse(container_of(fid, struct domain, fid.fid)->provider, FI_LOG_MR,
			      -FI_EBADFLAGS, "only fi_mr_regattr takes FI_MR_DMABUF\n");
	return mr_regattr(fid, &attr, flags, result);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t length, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
		  void *context)
{
	struct iovec iov = { (void *)buffer, length };

	return mr_regv(fid, &iov, 1, access, offset, requested_key, flags, result, context);
}

struct fi_ops_mr mr_ops = {
	.size = sizeof(mr_ops),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};

void mr_cache_define_parameters(void)
{
	fi_param_define(NULL, "mr_cache_max_count", FI_PARAM_SIZE_T,
			"The most registrations that a domain keeps for reuse, up to 65536; 0 "
			"turns the cache off (default: 1024)");
	fi_param_define(NULL, "mr_cache_max_size", FI_PARAM_SIZE_T,
			"The most bytes that they keep pinned (default: half of the memory, "
			"divided by the number of CPUs)");
	fi_param_define(NULL, "mr_cache_monitor", FI_PARAM_STRING,
			"\"disabled\" turns the registration cache off; any other value means "
			"userfaultfd");
}

void mr_cache_read_limits(struct rcache_config *config)
{
	const char *monitor = setting_string(NULL, "mr_cache_monitor");
	long pages = sysconf(_SC_PHYS_PAGES) / sysconf(_SC_NPROCESSORS_ONLN) / 2;
	size_t count = setting_size(NULL, "mr_cache_max_count", CACHE_COUNT_DEFAULT);

	config->max_bytes =
		setting_size(NULL, "mr_cache_max_size", (size_t)(pages * sysconf(_SC_PAGESIZE)));
	config->max_count =
		monitor && strcasestr(monitor, "disabled") ? 0 : min_size(count, CACHE_COUNT_LIMIT);
}
