/* Registering memory. A region is a table entry, and the transport's own registration if any. */
#include "object/mr.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/random.h"
#include "object/endpoint.h"
#include "object/unsupported.h"

#define ACCESS_FLAGS                                                                               \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_COLLECTIVE)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

#define CACHE_COUNT_DEFAULT 1024
#define CACHE_COUNT_LIMIT ((size_t)1 << 16)

const char mr_unknown_key[] = "no region has that key";
static const char hole[] = "part of the range is not mapped, or its pages forbid that access";

static struct mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct mr, fid.fid);
}

static struct mr *find(const struct domain *domain, uint64_t key)
{
	for (struct hash_node *node = hash_chain(&domain->regions, hash_word(key)); node;
	     node = node->next) {
		struct mr *mr = container_of(node, struct mr, node);

		if (mr->fid.key == key)
			return mr;
	}
	return NULL;
}

static bool is_within(const struct fi_rma_iov *range, uint64_t base, size_t length)
{
	return range->addr >= base && range->len <= length &&
	       range->addr - base <= length - range->len;
}

/* Returns NULL, or the reason to refuse. `hole` is only a suspicion, for probe() to settle. */
static const char *check_access(const struct mr *mr, const struct endpoint *endpoint,
				const struct fi_rma_iov *range, uint64_t access)
{
	if (!mr)
		return mr_unknown_key;
	if (!mr->enabled)
		return "the region has not been enabled";
	if (mr->endpoint && mr->endpoint != endpoint)
		return "the region is bound to another endpoint";
	if ((mr->access & access) != access)
		return "the region was registered without that access right";
	if (likely(is_within(range, mr->base, mr->mapped_length)))
		return NULL;
	return is_within(range, mr->base, mr->length) ? hole : "the range is outside the region";
}

/* Unpins the region and returns NULL if the range has a hole. */
static out_of_line struct mr *probe(struct mr *mr, const struct fi_rma_iov *range, uint64_t access,
				    const char **why)
{
	struct iovec parts[IOV_LIMIT];
	size_t count = iov_slice(parts, mr->iov, mr->count, range->addr - mr->base, range->len);

	for (size_t i = 0; i < count; i++) {
		if (!pages_accessible(parts[i].iov_base, parts[i].iov_len,
				      access & FI_REMOTE_WRITE)) {
			mr_unpin(mr);
			return NULL;
		}
	}
	*why = NULL;
	return mr;
}

struct mr *mr_pin(struct domain *domain, const struct endpoint *endpoint,
		  const struct fi_rma_iov *range, uint64_t access, const char **why)
{
	struct mr *mr;

	lock_take(&domain->lock);
	mr = find(domain, range->key);
	*why = check_access(mr, endpoint, range, access);
	if (!*why || *why == hole)
		atomic_fetch_add_explicit(&mr->pins, 1, memory_order_relaxed);
	lock_release(&domain->lock);
	if (likely(!*why))
		return mr;
	return *why == hole ? probe(mr, range, access, why) : NULL;
}

void mr_unpin(struct mr *mr)
{
	atomic_fetch_sub_explicit(&mr->pins, 1, memory_order_release);
}

static bool unpinned(void *mr)
{
	return !atomic_load_explicit(&((struct mr *)mr)->pins, memory_order_acquire);
}

static bool set_enabled(struct mr *mr, bool enabled)
{
	bool before;

	lock_take(&mr->domain->lock);
	before = mr->enabled;
	mr->enabled = enabled;
	lock_release(&mr->domain->lock);
	return before;
}

static void mr_free(struct mr *mr)
{
	struct domain *domain = mr->domain;

	if (domain->transport_class->close_mr)
		domain->transport_class->close_mr(mr);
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
	/* The initiator may know that a transfer is over before the link here does. */
	enabled = set_enabled(mr, false);
	if (!unpinned(mr) &&
	    waitable_wait_anyhow(&domain->all, unpinned, mr, (int)min_size(linger, INT32_MAX))) {
		set_enabled(mr, enabled);
		return refuse(domain->provider, FI_LOG_MR, -FI_EBUSY,
			      "a peer's transfer still uses the region with key %#" PRIx64 "\n",
			      mr->fid.key);
	}
	if (mr->access & REMOTE_ACCESS) {
		lock_take(&domain->lock);
		hash_remove(&domain->regions, &mr->node);
		lock_release(&domain->lock);
	}
	if (mr->counter)
		mr->counter->references--;
	mr_free(mr);
	domain->references--;
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct mr *mr = mr_of(fid);
	struct domain *domain = mr->domain;
	size_t class = bound ? bound->fclass : FI_CLASS_UNSPEC;
	struct counter *counter = NULL;

	if (class == FI_CLASS_CNTR && flags == FI_REMOTE_WRITE && !mr->counter) {
		int error;

		counter = container_of(bound, struct counter, fid.fid);
		error = counter_drive_domain(counter);
		if (error)
			return error;
		counter->references++;
	} else if ((class != FI_CLASS_EP && class != FI_CLASS_SEP) || flags || mr->endpoint) {
		return refuse(domain->provider, FI_LOG_MR, -FI_EINVAL,
			      "a region can be bound to one counter, with FI_REMOTE_WRITE, and to "
			      "one endpoint, with no flags\n");
	}
	lock_take(&domain->lock);
	if (counter)
		mr->counter = counter;
	else
		mr->endpoint = endpoint_of(bound);
	lock_release(&domain->lock);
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
		*raw->base_addr = mr->base;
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
		if ((mr->domain->mr_mode & FI_MR_ENDPOINT) && !mr->endpoint)
			return refuse(mr->domain->provider, FI_LOG_MR, -FI_EINVAL,
				      "under FI_MR_ENDPOINT, bind a region to an endpoint first\n");
		set_enabled(mr, true);
		return 0;
	case FI_GET_RAW_MR:
		return get_raw_key(mr, argument);
	case FI_REFRESH: /* Peers reach a region through its addresses, whichever pages are there.
			  */
		return 0;
	default:
		return -FI_ENOSYS;
	}
}

static int check_attributes(const struct domain *domain, const struct fi_mr_attr *attr,
			    uint64_t flags)
{
	if (flags & ~(FI_RMA_EVENT | FI_HMEM_HOST_ALLOC))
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

/* The first free key from a random start. If every key is taken, it returns one of them. */
static uint64_t choose_key(const struct domain *domain, uint64_t random)
{
	uint64_t max = mr_key_max(domain->info->domain_attr->mr_key_size);
	uint64_t key = random % max + 1;

	for (uint64_t tried = 1; tried < max && find(domain, key); tried++)
		key = key % max + 1;
	return key;
}

/* Only regions that peers may reach need a key of their own. */
static int publish(struct mr *mr, uint64_t requested_key)
{
	struct domain *domain = mr->domain;
	bool remote = mr->access & REMOTE_ACCESS;
	bool chooses = mr->fid.key == FI_KEY_NOTAVAIL && (domain->mr_mode & FI_MR_PROV_KEY);
	uint64_t random = 0;
	int error = 0;

	if (chooses)
		random_fill(&random, sizeof(random));
	lock_take(&domain->lock);
	if (mr->fid.key == FI_KEY_NOTAVAIL)
		mr->fid.key = chooses ? choose_key(domain, random) : requested_key;
	if (remote && mr->fid.key == FI_KEY_NOTAVAIL)
		error = -FI_EKEYREJECTED;
	else if (remote && find(domain, mr->fid.key))
		error = -FI_ENOKEY;
	else if (remote)
		hash_insert(&domain->regions, &mr->node, hash_word(mr->fid.key));
	lock_release(&domain->lock);
	if (error && chooses)
		log_warn(domain->provider, FI_LOG_MR,
			 "every key is taken; close regions, or ask for a larger mr_key_size\n");
	else if (error)
		log_warn(domain->provider, FI_LOG_MR, "key %#" PRIx64 " is %s; request another\n",
			 mr->fid.key, error == -FI_ENOKEY ? "taken" : "reserved");
	return error;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = mr_close, .bind = mr_bind,
					 .control = mr_control };
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	struct mr *mr;
	int error = attr && result ? check_attributes(domain, attr, flags) : -FI_EINVAL;

	if (error)
		return error;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->fid = (struct fid_mr){ { FI_CLASS_MR, attr->context, &fid_ops }, mr, FI_KEY_NOTAVAIL };
	mr->domain = domain;
	mr->count = attr->iov_count;
	for (size_t i = 0; i < mr->count; i++)
		mr->iov[i] = attr->mr_iov[i];
	mr->length = iov_length(mr->iov, mr->count);
	/* No buffer starts at NULL or has SIZE_MAX bytes: such a region is the address space. */
	if (mr->length != SIZE_MAX && !iov_has_null(mr->iov, mr->count))
		mr->mapped_length = mr->length;
	mr->base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)mr->iov[0].iov_base : 0;
	mr->access = attr->access & ACCESS_FLAGS;
	mr->enabled = !(domain->mr_mode & FI_MR_ENDPOINT) &&
		      !((domain->mr_mode & FI_MR_RMA_EVENT) && (flags & FI_RMA_EVENT));
	error = domain->transport_class->open_mr ? domain->transport_class->open_mr(mr) : 0;
	if (error) {
		free(mr);
		return error;
	}
	error = publish(mr, attr->requested_key);
	if (error) {
		mr_free(mr);
		return error;
	}
	domain->references++;
	*result = &mr->fid;
	if (domain->mr_events)
		eq_write_event(domain->eq, FI_MR_COMPLETE, &mr->fid.fid, attr->context, 0);
	return 0;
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
