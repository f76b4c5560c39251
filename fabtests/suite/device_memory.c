/* The two addresses of a device buffer, and the override's copy functions. */
#include "device_memory.h"

#include <pthread.h>

#include "../cuda/gpu.h"

/* Host memory appears again this far up, where neither x86-64 nor arm64 maps anything. */
#define ALIAS ((uintptr_t)1 << 53)
#define ALIAS_SIZE ((size_t)1 << 48)

#define FIRST_PAGE 4096
#define ARENA_SIZE (8 * MIB)
#define CUDA_ERROR_ILLEGAL_ADDRESS 700

/* An allocation of the driver's, which unlike the alias can have an IPC handle. */
struct arena {
	struct arena *next;
	char *host, *device;
	size_t size, used;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct arena *_Atomic arenas;
static pid_t driver_process;
static _Atomic int64_t copies, failing_copy = -1;

static bool is_alias(const void *address)
{
	return (uintptr_t)address - ALIAS < ALIAS_SIZE;
}

static ssize_t copy_alias(void *host, size_t size, bool to_host, enum fi_hmem_iface kind,
			  uint64_t device, const struct iovec *iov, size_t count, uint64_t offset)
{
	size_t done = 0;

	EQUAL(kind, OVERRIDE_KIND);
	EQUAL(device, OVERRIDE_DEVICE);
	if (copies++ == failing_copy)
		return -FI_EFAULT;
	for (size_t i = 0; i < count && done < size; i++) {
		size_t skipped = offset < iov[i].iov_len ? offset : iov[i].iov_len;
		size_t len = iov[i].iov_len - skipped;
		char *bytes = (char *)on_host(iov[i].iov_base) + skipped;

		CHECK(is_alias(iov[i].iov_base));
		len = len < size - done ? len : size - done;
		memcpy(to_host ? (char *)host + done : bytes, to_host ? bytes : (char *)host + done,
		       len);
		offset -= skipped;
		done += len;
	}
	return (ssize_t)done;
}

static ssize_t copy_from(void *to, size_t size, enum fi_hmem_iface kind, uint64_t device,
			 const struct iovec *iov, size_t count, uint64_t offset)
{
	return copy_alias(to, size, true, kind, device, iov, count, offset);
}

static ssize_t copy_to(enum fi_hmem_iface kind, uint64_t device, const struct iovec *iov,
		       size_t count, uint64_t offset, const void *from, size_t size)
{
	return copy_alias((void *)from, size, false, kind, device, iov, count, offset);
}

struct fi_hmem_override_ops override_ops = { sizeof(override_ops), copy_from, copy_to };

/* Under the mutex. A forked child starts afresh, and takes its parent's buffers as any others. */
static void start_driver(void)
{
	if (driver_process == getpid())
		return;
	if (driver_process && !gpu_is_double())
		skip("a real driver does not work in a child that is forked after its first use");
	driver_process = getpid();
	arenas = NULL;
	if (gpu_is_double())
		gpu_alias((void *)(ALIAS + FIRST_PAGE), (void *)FIRST_PAGE,
			  ALIAS_SIZE - FIRST_PAGE);
}

void attach_device(struct node *node)
{
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ (void *)ALIAS, ALIAS_SIZE },
				   .iov_count = 1,
				   .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE,
				   .iface = OVERRIDE_KIND,
				   .device.ze = OVERRIDE_DEVICE };
	struct fid_mr *mr;

	node->has_device = true;
	if (config.memory == CUDA_MEMORY) {
		/* The driver opens its descriptors now, before a case counts them. */
		allocate_buffer(1);
		return;
	}
	OK(fi_set_ops(&node->domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &override_ops, NULL));
	OK(fi_mr_regattr(node->domain, &attr, FI_HMEM_DEVICE_ONLY, &mr));
	own(node, &mr->fid);
	node->alias_descriptor = fi_mr_desc(mr);
}

static struct arena *add_arena(size_t size)
{
	struct arena *arena = allocate(sizeof(*arena));

	arena->next = arenas;
	arena->size = size;
	arena->device = gpu_alloc(gpu_is_double() ? GPU_DEVICE : GPU_MANAGED, size);
	arena->host = gpu_is_double() ? gpu_view(arena->device) : memset(arena->device, 0, size);
	arenas = arena;
	return arena;
}

void *allocate_buffer(size_t size)
{
	struct arena *arena;
	char *buf;

	if (config.memory != CUDA_MEMORY)
		return allocate(size);
	size = (size | 15) + 1;
	pthread_mutex_lock(&mutex);
	start_driver();
	for (arena = arenas; arena && arena->size - arena->used < size;)
		arena = arena->next;
	if (!arena)
		arena = add_arena(size > ARENA_SIZE ? size : ARENA_SIZE);
	buf = arena->host + arena->used;
	arena->used += size;
	pthread_mutex_unlock(&mutex);
	return buf;
}

void *on_device(const struct node *node, const void *buf)
{
	if (!buf || !node->has_device)
		return (void *)buf;
	if (config.memory == CUDA_MEMORY) {
		pthread_mutex_lock(&mutex);
		start_driver();
		pthread_mutex_unlock(&mutex);
	}
	for (const struct arena *arena = arenas; arena; arena = arena->next) {
		if ((uintptr_t)buf - (uintptr_t)arena->host < arena->size)
			return arena->device + ((const char *)buf - arena->host);
	}
	if (config.memory == CUDA_MEMORY && !gpu_is_double())
		return (void *)buf;
	return (void *)((uintptr_t)buf + ALIAS);
}

void *on_host(void *address)
{
	for (const struct arena *arena = arenas; arena; arena = arena->next) {
		if ((uintptr_t)address - (uintptr_t)arena->device < arena->size)
			return arena->host + ((char *)address - arena->device);
	}
	return is_alias(address) ? (void *)((uintptr_t)address - ALIAS) : address;
}

void *device_descriptor(const struct node *node, const void *address)
{
	return is_alias(address) ? node->alias_descriptor : NULL;
}

int64_t device_copies(void)
{
	return config.memory == CUDA_MEMORY ? gpu_counts().copies : copies;
}

const char *fail_a_copy(int after, bool late)
{
	if (config.memory == CUDA_MEMORY) {
		gpu_fail(late ? "late copy" : "copy", after, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
		return "CUDA error 700";
	}
	failing_copy = copies + after;
	return "_hmem_iov: Bad address";
}
