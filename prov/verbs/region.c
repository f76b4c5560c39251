/*
 * FI_EP_MSG has only the NIC, so there a region that the NIC refuses is an error. FI_EP_RDM can
 * serve any region by the CPU, and registers one with the NIC where that is possible and right.
 */
#include "verbs/region.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/random.h"

#define WRITABLE (FI_RECV | FI_READ | FI_REMOTE_WRITE)
#define BASIC_MODES (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/*
 * The key of an exposed region, above its rkey. The random bits keep it apart from a key that had
 * the same rkey before, and the check spares the NIC keys that are mistaken or for the peer's CPU.
 */
#define KEY_READS (UINT64_C(1) << 32)
#define KEY_WRITES (UINT64_C(1) << 33)
#define KEY_COUNTS (UINT64_C(1) << 34)
#define KEY_RANDOM (UINT64_C(0x1fff) << 35)
#define KEY_CHECK (UINT64_C(0xffff) << 48)

static uint64_t add_check(uint64_t key)
{
	key &= ~KEY_CHECK;
	return key | (hash_word(key) & KEY_CHECK);
}

static uint64_t make_key(const struct mr *mr, uint32_t rkey)
{
	uint64_t random, access = mr->region->access;

	random_fill(&random, sizeof(random));
	return add_check(rkey | (random & KEY_RANDOM) | (access & FI_REMOTE_READ ? KEY_READS : 0) |
			 (access & FI_REMOTE_WRITE ? KEY_WRITES : 0) |
			 (mr->flags & FI_RMA_EVENT ? KEY_COUNTS : 0));
}

uint64_t verbs_key_allows(uint64_t key)
{
	if (add_check(key) != key)
		return 0;
	return (key & KEY_READS ? FI_READ : 0) | (key & KEY_WRITES ? FI_WRITE : 0) |
	       (key & KEY_COUNTS ? FI_RMA_EVENT : 0);
}

static bool is_for_queue_pairs(const struct domain *domain)
{
	return domain->info->ep_attr->type == FI_EP_MSG;
}

/* Without FI_MR_ALLOCATED, a program may put other pages under a region. */
static bool pins_regions(const struct domain *domain)
{
	return domain->info->ep_attr->type == FI_EP_RDM && (domain->mr_mode & FI_MR_ALLOCATED);
}

/* Before API 1.22, a program that needs no descriptors may leave them uninitialised. */
bool verbs_uses_descriptors(const struct domain *domain)
{
	const struct fi_fabric_attr *fabric = domain->info->fabric_attr;

	return is_for_queue_pairs(domain) ||
	       (pins_regions(domain) && ((domain->mr_mode & FI_MR_LOCAL) ||
					 (fabric && fabric->api_version >= FI_VERSION(1, 22))));
}

/* iWARP ties a queue pair to a TCP connection of its own, so it can have no second one. */
bool verbs_exposes_regions(const struct domain *domain, const struct verbs_device *device)
{
	size_t key_size = domain->info->domain_attr->mr_key_size;

	return pins_regions(domain) && (domain->mr_mode & BASIC_MODES) == BASIC_MODES &&
	       (domain->info->caps & FI_RMA) && (!key_size || key_size >= sizeof(uint64_t)) &&
	       !device->ports.items->iwarp;
}

/* The NIC serves a region from the start, so not one that has to be enabled first. */
static bool is_to_be_exposed(const struct verbs_device *device, const struct mr *mr)
{
	int mode = mr->domain->mr_mode;

	return device->exposes && (mr->region->access & REMOTE_ACCESS) &&
	       !(mode & FI_MR_ENDPOINT) &&
	       !((mode & FI_MR_RMA_EVENT) && (mr->flags & FI_RMA_EVENT));
}

/* The rights of a registration whose key the program hands out. */
static int exact_access(const struct verbs_device *device, const struct region *region)
{
	int access = region->access & WRITABLE ? IBV_ACCESS_LOCAL_WRITE : 0;

	if ((region->access & FI_REMOTE_WRITE) ||
	    ((region->access & FI_READ) && device->ports.items->iwarp))
		access |= IBV_ACCESS_REMOTE_WRITE;
	if (region->access & FI_REMOTE_READ)
		access |= IBV_ACCESS_REMOTE_READ;
	return access;
}

/* The rights of one whose key only a rendezvous tells, as those of the cache. */
static int rendezvous_access(const struct region *region)
{
	return (region->access & (FI_SEND | FI_WRITE | FI_REMOTE_READ) ? IBV_ACCESS_REMOTE_READ
								       : 0) |
	       (region->access & WRITABLE ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
}

static struct ibv_mr *register_dmabuf(struct verbs_device *device, const struct region *region,
				      int descriptor, uint64_t offset, int access)
{
	return ibv_reg_dmabuf_mr(device->pd, offset, region->length,
				 (uintptr_t)region->iov->address, descriptor, access);
}

/* By a dmabuf from the runtime, or else by address, which needs a module such as nvidia-peermem. */
static struct ibv_mr *register_device(struct verbs_device *device, const struct region *region,
				      int access)
{
	void *address = region->iov->address;
	struct device_memory memory;
	struct device_error error;
	struct ibv_mr *mr = NULL;
	uint64_t offset;
	int descriptor;

	/* The pages of managed memory move. */
	if (device_locate(address, &memory, &error) <= 0 || memory.managed) {
		errno = EOPNOTSUPP;
		return NULL;
	}
	if (memory.runtime->dmabuf_export &&
	    !memory.runtime->dmabuf_export(&memory, address, region->length, &descriptor, &offset,
					   &error)) {
		mr = register_dmabuf(device, region, descriptor, offset, access);
		close(descriptor);
	}
	return mr ? mr : ibv_reg_mr(device->pd, address, region->length, access);
}

static struct ibv_mr *register_memory(struct verbs_device *device, const struct mr *mr, int access)
{
	const struct region *region = mr->region;
	const struct fi_mr_dmabuf *dmabuf = mr->dmabuf;
	struct ibv_mr *result =
		dmabuf ? register_dmabuf(device, region, dmabuf->fd, dmabuf->offset, access) : NULL;

	if (result)
		return result;
	if (region->kind != FI_HMEM_SYSTEM)
		return register_device(device, region, access);
	return verbs_register(device, region->iov->address, region->length, access);
}

/* The bytes of the host's memory that its registration pins. */
static size_t host_bytes(const struct region *region)
{
	return region->kind == FI_HMEM_SYSTEM ? region->length : 0;
}

static int register_region(struct verbs_device *device, struct mr *mr, int access)
{
	struct verbs_region *own = calloc(1, sizeof(*own));
	int error;

	if (!own)
		return -FI_ENOMEM;
	own->access = access;
	own->mr = register_memory(device, mr, access);
	if (!own->mr) {
		error = verbs_errno();
		free(own);
		return error;
	}
	mr->region->registration = own;
	device->region_bytes += host_bytes(mr->region);
	return 0;
}

static int open_for_queue_pairs(struct verbs_device *device, struct mr *mr)
{
	struct region *region = mr->region;
	int error;

	if (region->count > 1)
		return refuse(device->provider, FI_LOG_MR, -FI_EINVAL,
			      "a region for FI_EP_MSG is one buffer\n");
	/* An empty region needs no device, and its key must be no rkey. */
	mr->fid.key = UINT64_C(1) << 62 | (uintptr_t)mr;
	if (!region->length)
		return 0;
	error = register_region(device, mr, exact_access(device, region));
	if (error)
		return verbs_refuse_memory(device, "a region", region->length, error);
	mr->fid.key = ((struct verbs_region *)region->registration)->mr->rkey;
	return 0;
}

static bool suits_the_nic(const struct mr *mr)
{
	const struct domain *domain = mr->domain;
	const struct region *region = mr->region;

	if (region->count != 1 || !region->mapped_length)
		return false;
	return region->kind == FI_HMEM_SYSTEM ||
	       !(domain->hmem.has_override || domain->fabric->settings.no_p2p);
}

static void warn_of_refusal(struct verbs_device *device, const struct region *region, int error)
{
	if (atomic_exchange(&device->warned_of_regions, true))
		return;
	if (region->kind == FI_HMEM_SYSTEM)
		verbs_refuse_memory(device,
				    "to register, so that its transfers are slower, a region",
				    region->length, error);
	else
		log_warn(device->provider, FI_LOG_MR,
			 "%s cannot register device memory, which goes through host buffers "
			 "instead: "
			 "%s; it takes memory that is not managed, and drivers with dmabuf or "
			 "nvidia-peermem\n",
			 device->name, fi_strerror(-error));
}

int verbs_open_mr(struct mr *mr)
{
	struct verbs_device *device = mr->domain->device;
	struct region *region = mr->region;
	bool exposed = is_to_be_exposed(device, mr);
	int error = -FI_ENOMEM;

	if (is_for_queue_pairs(mr->domain))
		return open_for_queue_pairs(device, mr);
	if (!pins_regions(mr->domain) || !(exposed || mr->domain->uses_descriptors) ||
	    !suits_the_nic(mr))
		return 0;
	/* Regions cannot be evicted, so they leave half of the memlock limit to connections. */
	if (host_bytes(region) <= device->region_limit &&
	    device->region_bytes <= device->region_limit - host_bytes(region))
		error = register_region(device, mr,
					exposed ? exact_access(device, region)
						: rendezvous_access(region));
	if (!error && exposed) {
		struct verbs_region *own = region->registration;

		own->exposed = own->mr;
		mr->fid.key = make_key(mr, own->exposed->rkey);
	}
	if (error)
		warn_of_refusal(device, region, error);
	return 0;
}

/*
 * The NIC can neither count nor tell endpoints apart, and peers may have the key already. So the
 * region gets another registration and the first one goes, which sends them to our CPU.
 */
int verbs_bind_mr(struct mr *mr, bool counter)
{
	struct verbs_device *device = mr->domain->device;
	struct region *region = mr->region;
	struct verbs_region *own = region->registration;

	if (!own || !own->exposed || (counter && (mr->fid.key & KEY_COUNTS)))
		return 0;
	if (own->mr == own->exposed)
		own->mr = register_memory(device, mr, own->access);
	/* Whoever pins the region after this finds the new registration, or none. */
	if (region->pins)
		return refuse(device->provider, FI_LOG_MR, -FI_EBUSY,
			      "a transfer is using the region; bind it before its first use\n");
	device->has_withdrawn = true;
	ibv_dereg_mr(own->exposed);
	own->exposed = NULL;
	return 0;
}

void verbs_close_mr(struct mr *mr)
{
	struct verbs_device *device = mr->domain->device;
	struct verbs_region *own = mr->region->registration;

	if (!own)
		return;
	if (own->exposed && own->exposed != own->mr)
		ibv_dereg_mr(own->exposed);
	if (own->mr)
		ibv_dereg_mr(own->mr);
	device->region_bytes -= host_bytes(mr->region);
	free(own);
}

/* A hold is the address of a cache entry, or one more than that of a region. */

const struct ibv_mr *verbs_hold_region(struct verbs_device *device, const struct buffer *buffer,
				       int access, struct verbs_hold **hold)
{
	const struct verbs_region *own;
	const struct ibv_mr *mr;

	if (!region_hold(buffer))
		return NULL;
	own = buffer->region->registration;
	mr = own ? own->mr : NULL;
	if (!mr || mr->pd != device->pd || (access & ~own->access)) {
		region_release(buffer->region);
		return NULL;
	}
	*hold = (struct verbs_hold *)((char *)buffer->region + 1);
	return mr;
}

const struct ibv_mr *verbs_hold_cached(struct verbs_device *device, const struct buffer *buffer,
				       int access, struct verbs_hold **hold)
{
	struct rcache_entry *entry;
	int error;

	/* Nothing would tell the cache that device memory has been freed. */
	if (!buffer_is_host(buffer))
		return NULL;
	error = rcache_get(device->cache, buffer->address, buffer->length,
			   access & IBV_ACCESS_LOCAL_WRITE, &entry);
	*hold = (struct verbs_hold *)entry;
	if (!error)
		return entry->registration;
	/* A longer buffer is tried again in pieces. */
	if (buffer->length <= RCACHE_UNCACHED_LIMIT &&
	    !atomic_exchange(&device->warned_of_copying, true))
		verbs_refuse_memory(device, "to register, so that it must be copied, a buffer",
				    buffer->length, error);
	return NULL;
}

void verbs_release(struct verbs_device *device, struct verbs_hold *hold)
{
	if ((uintptr_t)hold & 1)
		region_release((const struct region *)((char *)hold - 1));
	else
		rcache_put(device->cache, (struct rcache_entry *)hold);
}
