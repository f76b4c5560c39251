/* The double's device: its limits, contexts, asynchronous events and registered memory. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "../../cuda/gpu.h"
#include "model.h"

#undef ibv_query_port
#undef ibv_reg_mr

struct context {
	struct ibv_context base;
	struct list entry;
	struct ibv_async_event event;
	struct ibv_cq *last_cq;
	size_t memlock, pinned;
	bool event_waits, unacknowledged;
};

struct domain {
	struct ibv_pd base;
	int users;
};

struct region {
	struct ibv_mr base;
	unsigned access;
	char *bytes;
	size_t mapped; /* of a dmabuf, from the page that `bytes` is in */
};

struct double_counts counts;
uint64_t model_calls;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device adapters[] = { { .name = "double0" }, { .name = "double1" } };
static struct list contexts = { &contexts, &contexts };
static struct region *regions[MAX_REGIONS]; /* by the low bits of their keys */
static bool fork_safe;
static size_t process_memlock = SIZE_MAX;

int lock_model(void)
{
	int result = pthread_mutex_lock(&mutex);

	model_calls++;
	return result;
}

void unlock_model(int *unused)
{
	pthread_mutex_unlock(&mutex);
}

void *zeroed(size_t size)
{
	void *memory = calloc(1, size);

	CHECK(memory);
	return memory;
}

void set_readable(int fd, bool readable)
{
	eventfd_t value;

	eventfd_write(fd, 1);
	if (!readable)
		eventfd_read(fd, &value);
}

void set_process_memlock(size_t limit)
{
	process_memlock = limit;
}

/* No privilege is needed to raise this limit. */
__attribute__((visibility("default"))) int getrlimit(__rlimit_resource_t resource,
						     struct rlimit *limit)
{
	if (resource != RLIMIT_MEMLOCK || process_memlock == SIZE_MAX)
		return prlimit(0, resource, NULL, limit);
	*limit = (struct rlimit){ process_memlock, process_memlock };
	return 0;
}

static size_t whole_pages(size_t size)
{
	return (size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

bool pin(struct ibv_context *base, size_t size)
{
	struct context *context = (struct context *)base;
	bool over = whole_pages(size) > context->memlock - context->pinned;

	counts.refused_pins += over;
	if (over || whole_pages(size) > device.memlock - counts.pinned) {
		errno = ENOMEM;
		return false;
	}
	counts.pinned += whole_pages(size);
	context->pinned += whole_pages(size);
	if (context->memlock != SIZE_MAX)
		counts.most_pinned = max_size(counts.most_pinned, context->pinned);
	return true;
}

void unpin(struct ibv_context *context, size_t size)
{
	counts.pinned -= whole_pages(size);
	((struct context *)context)->pinned -= whole_pages(size);
}

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **list = zeroed(3 * sizeof(void *));
	int present = device.absent ? 0 : 1 + device.has_second;
	LOCKED;

	for (int i = 0; i < present; i++) {
		list[i] = &adapters[i];
		list[i]->transport_type = device.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	}
	if (count)
		*count = present;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free((void *)list);
}

struct ibv_context *manager_context(size_t adapter)
{
	static struct ibv_context own[] = { { .device = &adapters[0] },
					    { .device = &adapters[1] } };

	return &own[adapter];
}

struct ibv_context *ibv_open_device(struct ibv_device *chosen)
{
	struct context *context = zeroed(sizeof(*context));
	LOCKED;

	context->memlock = process_memlock;
	context->base.device = chosen;
	context->base.async_fd = eventfd(0, EFD_CLOEXEC);
	context->base.ops = (struct ibv_context_ops){ .poll_cq = poll_cq,
						      .req_notify_cq = request_notice,
						      .post_srq_recv = post_shared,
						      .post_send = post_send,
						      .post_recv = post_receive };
	list_append(&contexts, &context->entry);
	return &context->base;
}

int ibv_close_device(struct ibv_context *base)
{
	struct context *context = (struct context *)base;
	LOCKED;

	DEMAND(!context->unacknowledged, "every asynchronous event is acknowledged");
	list_remove(&context->entry);
	close(base->async_fd);
	free(context);
	return 0;
}

void note_cq(struct ibv_cq *cq)
{
	((struct context *)cq->context)->last_cq = cq;
}

void raise_event(enum ibv_event_type type)
{
	LOCKED;

	list_for_each(&contexts, struct context, context, entry) {
		context->event = (struct ibv_async_event){ { .port_num = PORT }, type };
		if (type == IBV_EVENT_CQ_ERR)
			context->event.element.cq = context->last_cq;
		context->event_waits = true;
		set_readable(context->base.async_fd, true);
	}
}

int ibv_get_async_event(struct ibv_context *base, struct ibv_async_event *event)
{
	struct context *context = (struct context *)base;
	LOCKED;

	if (device.removed)
		return failing(EIO);
	if (!context->event_waits)
		return failing(EAGAIN);
	*event = context->event;
	context->event_waits = false;
	context->unacknowledged = true;
	set_readable(base->async_fd, false);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	LOCKED;

	list_for_each(&contexts, struct context, context, entry)
		context->unacknowledged = false;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
	*limits = device.limits;
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *result)
{
	*(struct ibv_port_attr *)result = (struct ibv_port_attr){
		.state = device.port_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = IBV_MTU_1024,
		.gid_tbl_len = 16,
		.max_msg_sz = device.max_message,
		.active_width = 2,  /* four lanes */
		.active_speed = 32, /* of 25 Gb/s */
		.lid = device.infiniband ? LID : 0,
		.link_layer =
			device.infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
	};
	return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
		      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	if (device.has_no_ip) {
		*entry = (struct ibv_gid_entry){ .gid = port_gid, .gid_type = IBV_GID_TYPE_IB };
		return index ? ENODATA : 0;
	}
	if (index > ROUTABLE_GID || index / 2 == 1)
		return ENODATA;
	*entry = (struct ibv_gid_entry){
		.gid = index < 2 ? (union ibv_gid){ .raw = { 0xfe, 0x80, [15] = 1 } } : port_gid,
		.gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1,
	};
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	DEMAND(device.infiniband && !index, "only on InfiniBand does a fixed index name the port");
	*gid = port_gid;
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key)
{
	*key = htobe16(PARTITION);
	return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port, __be16 key)
{
	return be16toh(key) == (device.infiniband ? PARTITION & ~FULL_MEMBER : PARTITION)
		       ? PARTITION_INDEX
		       : -1;
}

/* The double's kernel is an old one. */
enum ibv_fork_status ibv_is_fork_initialized(void)
{
	LOCKED;

	return fork_safe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init(void)
{
	LOCKED;

	fork_safe = true;
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct domain *domain = zeroed(sizeof(*domain));

	domain->base.context = context;
	return &domain->base;
}

void count_user(struct ibv_pd *pd, int change)
{
	((struct domain *)pd)->users += change;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
	LOCKED;

	DEMAND(!((struct domain *)pd)->users, "a protection domain outlasts all that is in it");
	free(pd);
	return 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, void *address, size_t length, int access,
				 char *bytes, size_t mapped)
{
	static uint32_t key;
	struct region *region;
	LOCKED;

	DEMAND(fork_safe, "ibv_fork_init comes before the first registration");
	DEMAND(length, "a region is not empty");
	DEMAND(!(access & IBV_ACCESS_REMOTE_WRITE) || (access & IBV_ACCESS_LOCAL_WRITE),
	       "remote writing needs local writing");
	/* Fork protection cannot hide a part of one. */
	if (device.huge_pages && !getenv("RDMAV_HUGEPAGES_SAFE")) {
		errno = EINVAL;
		return NULL;
	}
	if (counts.regions == (size_t)device.limits.max_mr || !pin(pd->context, length)) {
		counts.refused_registrations++;
		errno = ENOMEM;
		return NULL;
	}
	while (regions[++key % MAX_REGIONS])
		continue;
	region = regions[key % MAX_REGIONS] = zeroed(sizeof(*region));
	*region = (struct region){
		{ pd->context, pd, address, length, 0, key, key }, (unsigned)access, bytes, mapped
	};
	count_user(pd, 1);
	counts.registrations++;
	counts.regions++;
	return &region->base;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	bool on_device = gpu_owns(address);

	if (on_device && !device.peer_memory) {
		errno = EFAULT;
		return NULL;
	}
	return add_region(pd, address, length, access,
			  on_device ? device.peer_memory(address) : address, 0);
}

/* A file stands for the dmabuf, from its position on, as the double of the CUDA driver makes it. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t base,
				 int fd, int access)
{
	size_t start = (size_t)lseek(fd, 0, SEEK_CUR) + offset, skipped = start % PAGE_BYTES;
	void *address = (void *)(uintptr_t)base; /* NOLINT(performance-no-int-to-ptr) */
	struct ibv_mr *mr;
	struct stat file;
	char *pages;

	if (!device.has_dmabuf || fstat(fd, &file) || start + length > (size_t)file.st_size) {
		errno = device.has_dmabuf ? EINVAL : EOPNOTSUPP;
		return NULL;
	}
	DEMAND((offset ^ base) % PAGE_BYTES == 0, "a dmabuf's offset and address agree in a page");
	pages = mmap(NULL, skipped + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
		     (off_t)(start - skipped));
	CHECK(pages != MAP_FAILED);
	mr = add_region(pd, address, length, access, pages + skipped, skipped + length);
	CHECK(mr);
	counts.dmabufs++;
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t base,
				unsigned int access)
{
	CHECK(base == (uintptr_t)address);
	return ibv_reg_mr(pd, address, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	const struct region *region = (struct region *)mr;
	LOCKED;

	if (region->mapped)
		munmap(region->bytes - (region->mapped - mr->length), region->mapped);
	regions[mr->lkey % MAX_REGIONS] = NULL;
	count_user(mr->pd, -1);
	counts.regions--;
	unpin(mr->context, mr->length);
	free(mr);
	return 0;
}

bool permits(struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length, unsigned access)
{
	const struct region *region = regions[key % MAX_REGIONS];

	return region && region->base.lkey == key && region->base.pd == pd &&
	       (region->access & access) == access && length <= region->base.length &&
	       address - (uintptr_t)region->base.addr <= region->base.length - length;
}

uint64_t translate(uint32_t key, uint64_t address)
{
	const struct region *region = regions[key % MAX_REGIONS];

	return (uintptr_t)region->bytes + (address - (uintptr_t)region->base.addr);
}
