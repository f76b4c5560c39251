/*
 * The CUDA runtime. It borrows the program's contexts and creates none. It does not even call
 * cuInit: until the program has, there is no device memory, and afterwards a forked child could
 * not use the GPU.
 *
 * Every copy goes on a non-blocking stream of our own, because the default stream may be held up
 * by a kernel that waits for this very message. Every copy is then waited for, whatever its
 * direction: the driver's "synchronous" calls may return early.
 */
#include "memory/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "base/library.h"
#include "memory/cuda_driver.h"

/* The first with cuCtxGetId, which tells a context from an earlier one at the same address. */
#define OLDEST_DRIVER 12000

/* One stream for each direction, so that they overlap, and one for callers that wait. */
enum {
	WAITING_STREAM = DEVICE_TO_DEVICE + 1,
	STREAMS
};

/* What we keep in a context of the program's. It is never freed; the context takes it along. */
struct context {
	struct context *next;
	CUcontext handle;
	unsigned long long id;
	CUstream streams[STREAMS];
	struct device_copy *idle_copies;
	_Atomic uint64_t borrowed_for; /* the device_bit() of each device; see borrow_context() */
};

struct device_copy {
	struct device_copy *next;
	struct context *context;
	CUevent event;
};

static struct {
	CUDA_LIBRARY_CALLS(CUDA_MEMBER)
} cuda;

/* Guards additions to `contexts`, and each one's idle copies. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct context *_Atomic contexts;

static int check(CUresult result, const char *call, struct device_error *error)
{
	const char *words = NULL;
	int status = -FI_EIO;

	if (result == CUDA_SUCCESS)
		return 0;
	if (result == CUDA_ERROR_OUT_OF_MEMORY)
		status = -FI_ENOMEM;
	else if (result == CUDA_ERROR_NOT_SUPPORTED)
		status = -FI_EOPNOTSUPP;
	cuda.cuGetErrorString(result, &words);
	return device_fail(error, status, (int)result, "%s: %s (CUDA error %u)", call,
			   words ? words : "unknown error", result);
}

/* Calls the driver, and gives 0 or an FI_E* code, with the reason in the caller's `error`. */
#define CALL(name, ...) check(cuda.name(__VA_ARGS__), #name, error)

static CUdeviceptr device_pointer(const void *address)
{
	return (uintptr_t)address;
}

/* The library stays loaded whatever happens: the driver does not expect to be unloaded. */
static int cuda_load(struct device_error *error)
{
	static const struct cuda_symbol symbols[] = { CUDA_LIBRARY_CALLS(CUDA_SYMBOL) };
	void *library = dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);
	int status, version = 0;

	if (!library)
		return device_fail(error, -FI_ENOSYS, 0, "%s", dlerror());
	for (size_t i = 0; i < ARRAY_SIZE(symbols); i++) {
		*symbols[i].address = dlsym(library, symbols[i].name);
		if (!*symbols[i].address)
			return device_fail(error, -FI_ENOSYS, 0,
					   "%s lacks %s; install a driver for CUDA 12 or later",
					   CUDA_LIBRARY, symbols[i].name);
	}
	status = CALL(cuDriverGetVersion, &version);
	if (status && error->code == CUDA_ERROR_STUB_LIBRARY)
		return device_fail(error, -FI_ENOSYS, error->code,
				   "%s is the toolkit's stub; take its folder off LD_LIBRARY_PATH",
				   CUDA_LIBRARY);
	if (!status && version < OLDEST_DRIVER)
		return device_fail(error, -FI_ENOSYS, 0,
				   "the driver is for CUDA %d; install one for CUDA 12 or later",
				   version / 1000);
	return status;
}

/*
 * Makes the context current, unless the program has destroyed it. It also relaxes this thread's
 * capture mode: otherwise our waits would fail, and spoil the graph, while any thread captures one.
 */
static int enter(const struct context *context, CUstreamCaptureMode *mode,
		 struct device_error *error)
{
	unsigned long long id;
	int status = CALL(cuCtxGetId, context->handle, &id);

	if (!status && id != context->id)
		return device_fail(error, -FI_EIO, 0, "the CUDA context has been reset");
	if (!status)
		status = CALL(cuCtxPushCurrent, context->handle);
	if (status)
		return status;
	*mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	cuda.cuThreadExchangeStreamCaptureMode(mode);
	return 0;
}

/* Undoes enter(), and passes the status on. */
static int leave(CUstreamCaptureMode mode, int status)
{
	CUcontext popped;

	cuda.cuThreadExchangeStreamCaptureMode(&mode);
	cuda.cuCtxPopCurrent(&popped);
	return status;
}

static struct context *find_context(unsigned long long id)
{
	/* Pairs with the store in add_context(). */
	struct context *context = atomic_load_explicit(&contexts, memory_order_acquire);

	while (context && context->id != id)
		context = context->next;
	return context;
}

static int create_streams(struct context *context, struct device_error *error)
{
	CUstreamCaptureMode mode;
	int status = enter(context, &mode, error);

	if (status)
		return status;
	for (int i = 0; i < STREAMS && !status; i++)
		status = CALL(cuStreamCreate, &context->streams[i], CU_STREAM_NON_BLOCKING);
	for (int i = 0; i < STREAMS && status; i++)
		if (context->streams[i])
			cuda.cuStreamDestroy(context->streams[i]);
	return leave(mode, status);
}

static int add_context(CUcontext handle, unsigned long long id, struct device_error *error)
{
	struct context *context = malloc(sizeof(*context));
	int status;

	if (!context)
		return device_fail(error, -FI_ENOMEM, 0, "out of memory");
	/* The list and its streams last as long as the process, so we must not be unloaded. */
	if (!contexts)
		library_hold();
	*context = (struct context){ .next = contexts, .handle = handle, .id = id };
	status = create_streams(context, error);
	if (status)
		free(context);
	else
		atomic_store_explicit(&contexts, context, memory_order_release);
	return status;
}

static uint64_t device_bit(int ordinal)
{
	return UINT64_C(1) << (unsigned)ordinal % 64;
}

/* The newest context that has served the device's memory, or NULL if that has gone. */
static CUcontext borrowed_before(int ordinal)
{
	struct context *context = atomic_load_explicit(&contexts, memory_order_acquire);
	unsigned long long id;

	while (context && !(context->borrowed_for & device_bit(ordinal)))
		context = context->next;
	if (!context || cuda.cuCtxGetId(context->handle, &id) || id != context->id)
		return NULL;
	return context->handle;
}

/*
 * Memory from the virtual-memory calls or from a pool belongs to no context. The device's primary
 * one serves if the program has started it, and otherwise the caller's. The standby thread has
 * none, and goes on with the one in which the program posted or registered the buffer.
 */
static int borrow_context(int ordinal, CUcontext *handle, struct device_error *error)
{
	CUdevice device;
	unsigned flags;
	int active = 0;
	int status = CALL(cuDeviceGet, &device, ordinal);

	if (!status)
		status = CALL(cuDevicePrimaryCtxGetState, device, &flags, &active);
	if (status)
		return status;
	if (active) {
		status = CALL(cuDevicePrimaryCtxRetain, handle, device);
		return status ? status : CALL(cuDevicePrimaryCtxRelease, device);
	}
	status = CALL(cuCtxGetCurrent, handle);
	if (!status && !*handle)
		*handle = borrowed_before(ordinal);
	if (!status && !*handle)
		return device_fail(error, -FI_EINVAL, 0,
				   "no CUDA context for the memory of device %d: retain the "
				   "device's primary context",
				   ordinal);
	return status;
}

static int attach_context(struct device_memory *memory, CUcontext handle,
			  struct device_error *error)
{
	uint64_t borrowed_for = handle ? 0 : device_bit(memory->device);
	int status = handle ? 0 : borrow_context(memory->device, &handle, error);
	struct context *context;
	unsigned long long id;

	if (!status)
		status = CALL(cuCtxGetId, handle, &id);
	if (status)
		return status;
	if (!find_context(id)) {
		pthread_mutex_lock(&mutex);
		status = find_context(id) ? 0 : add_context(handle, id, error);
		pthread_mutex_unlock(&mutex);
	}
	memory->context = context = find_context(id);
	if (context && (borrowed_for & ~context->borrowed_for))
		context->borrowed_for |= borrowed_for;
	return status;
}

struct attributes {
	CUcontext context;
	CUdeviceptr base;
	size_t size;
	unsigned long long id;
	unsigned type, managed, synchronous;
	int device;
};

/* Leaves them all zero for an address that the driver does not know. */
static CUresult get_attributes(const void *address, struct attributes *found)
{
	CUpointer_attribute names[] = {
		CU_POINTER_ATTRIBUTE_CONTEXT,	  CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,  CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
	};
	void *values[] = { &found->context, &found->base,    &found->size,	  &found->id,
			   &found->type,    &found->managed, &found->synchronous, &found->device };

	*found = (struct attributes){ 0 };
	return cuda.cuPointerGetAttributes(ARRAY_SIZE(names), names, values,
					   device_pointer(address));
}

/* Whether a failed lookup only means that the address is none of the driver's. */
static bool is_foreign(CUresult result)
{
	int count = 0;

	if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_CONTEXT)
		return true;
	/* A driver that has not started, or could not, has handed out no memory. */
	return cuda.cuDeviceGetCount(&count) != CUDA_SUCCESS || !count;
}

/*
 * Programs send what cudaMemcpy or cudaMemset has just written, although those may return early,
 * and our streams do not wait for them. This waits for such calls on the allocation, and
 * makes later ones wait by themselves.
 */
static void make_synchronous(const struct device_memory *memory)
{
	struct device_error ignored;
	CUstreamCaptureMode mode;
	unsigned on = 1;

	if (enter(memory->context, &mode, &ignored))
		return;
	cuda.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
				   device_pointer(memory->base));
	leave(mode, 0);
}

static int cuda_locate(const void *address, struct device_memory *memory,
		       struct device_error *error)
{
	struct attributes found;
	CUresult result = get_attributes(address, &found);
	int status;

	if (result)
		return is_foreign(result) ? 0 : check(result, "cuPointerGetAttributes", error);
	if (found.type != CU_MEMORYTYPE_DEVICE && !found.managed)
		return 0;
	*memory = (struct device_memory){ .runtime = &cuda_runtime,
					  .base = (void *)(uintptr_t)found.base,
					  .size = found.size,
					  .id = found.id,
					  .device = found.device,
					  .managed = found.managed };
	status = attach_context(memory, found.context, error);
	if (status)
		return status;
	/* Memory without a context cannot have that attribute. */
	if (found.context && !found.synchronous)
		make_synchronous(memory);
	return 1;
}

static int cuda_copy(const struct device_memory *memory, enum device_direction direction, void *to,
		     const void *from, size_t length, struct device_error *error)
{
	const struct context *context = memory->context;
	CUstream stream = context->streams[WAITING_STREAM];
	CUstreamCaptureMode mode;
	int status = enter(context, &mode, error);

	if (status)
		return status;
	status = CALL(cuMemcpyAsync, device_pointer(to), device_pointer(from), length, stream);
	if (!status)
		status = CALL(cuStreamSynchronize, stream);
	return leave(mode, status);
}

/* In the context. */
static int take_copy(struct context *context, struct device_copy **copy, struct device_error *error)
{
	int status;

	pthread_mutex_lock(&mutex);
	*copy = context->idle_copies;
	if (*copy)
		context->idle_copies = (*copy)->next;
	pthread_mutex_unlock(&mutex);
	if (*copy)
		return 0;
	*copy = malloc(sizeof(**copy));
	if (!*copy)
		return device_fail(error, -FI_ENOMEM, 0, "out of memory");
	(*copy)->context = context;
	status = CALL(cuEventCreate, &(*copy)->event, CU_EVENT_DISABLE_TIMING);
	if (status)
		free(*copy);
	return status;
}

static void return_copy(struct device_copy *copy)
{
	pthread_mutex_lock(&mutex);
	copy->next = copy->context->idle_copies;
	copy->context->idle_copies = copy;
	pthread_mutex_unlock(&mutex);
}

static int cuda_copy_start(const struct device_memory *memory, enum device_direction direction,
			   void *to, const void *from, size_t length, struct device_copy **result,
			   struct device_error *error)
{
	struct context *context = memory->context;
	CUstream stream = context->streams[direction];
	struct device_copy *copy;
	CUstreamCaptureMode mode;
	int status = enter(context, &mode, error);

	if (status)
		return status;
	status = take_copy(context, &copy, error);
	if (status)
		return leave(mode, status);
	status = CALL(cuMemcpyAsync, device_pointer(to), device_pointer(from), length, stream);
	if (!status) {
		status = CALL(cuEventRecord, copy->event, stream);
		/* The copy is under way, and the caller is about to reuse its memory. */
		if (status)
			cuda.cuStreamSynchronize(stream);
	}
	if (status)
		return_copy(copy);
	else
		*result = copy;
	return leave(mode, status);
}

static int cuda_copy_finish(struct device_copy *copy, bool wait, struct device_error *error)
{
	CUstreamCaptureMode mode;
	CUresult result;
	int status = enter(copy->context, &mode, error);

	if (!status) {
		result = wait ? cuda.cuEventSynchronize(copy->event)
			      : cuda.cuEventQuery(copy->event);
		if (result == CUDA_ERROR_NOT_READY)
			return leave(mode, -FI_EAGAIN);
		status = leave(mode, check(result, "a copy", error));
	}
	return_copy(copy);
	return status;
}

/*
 * Host memory is our own mapping, which the driver only pins: what the driver allocates would
 * vanish with its context. Behind it we note that context, which is where it must be unpinned.
 */
static struct context **pinning_context(void *address, size_t size)
{
	return (struct context **)((char *)address + align_up(size, sizeof(void *)));
}

static size_t mapping_size(size_t size)
{
	return align_up(size, sizeof(void *)) + sizeof(void *);
}

static int cuda_host_alloc(const struct device_memory *memory, size_t size, void **address,
			   struct device_error *error)
{
	void *pages = mmap(NULL, mapping_size(size), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CUstreamCaptureMode mode;
	int status;

	if (pages == MAP_FAILED)
		return device_fail(error, -FI_ENOMEM, 0, "cannot map %zu bytes: %m", size);
	/* After a fork, copy-on-write could leave the device with the child's pages. */
	madvise(pages, mapping_size(size), MADV_DONTFORK);
	status = enter(memory->context, &mode, error);
	if (!status)
		status = leave(mode,
			       CALL(cuMemHostRegister, pages, size, CU_MEMHOSTREGISTER_PORTABLE));
	if (status) {
		munmap(pages, mapping_size(size));
		return status;
	}
	*pinning_context(pages, size) = memory->context;
	*address = pages;
	return 0;
}

/*
 * No call may name a destroyed context. So this and cuda_handle_close() first ask about the memory,
 * which the driver forgets along with its context.
 */
static void cuda_host_free(void *address, size_t size)
{
	struct device_error ignored;
	struct attributes found;
	CUstreamCaptureMode mode;

	if (!get_attributes(address, &found) && found.type &&
	    !enter(*pinning_context(address, size), &mode, &ignored)) {
		cuda.cuMemHostUnregister(address);
		leave(mode, 0);
	}
	munmap(address, mapping_size(size));
}

_Static_assert(sizeof(struct device_handle) == sizeof(CUipcMemHandle), "a handle fits");

static int cuda_handle_export(const struct device_memory *memory, struct device_handle *handle,
			      struct device_error *error)
{
	CUpointer_attribute name = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
	CUdeviceptr base = device_pointer(memory->base);
	CUstreamCaptureMode mode;
	unsigned capable = 0;
	void *value = &capable;
	int status = enter(memory->context, &mode, error);

	if (status)
		return status;
	if (cuda.cuPointerGetAttributes(1, &name, &value, base) || !capable)
		return leave(mode, device_fail(error, -FI_EOPNOTSUPP, 0,
					       "only memory from cudaMalloc or cuMemAlloc has an "
					       "IPC handle"));
	return leave(mode, CALL(cuIpcGetMemHandle, (CUipcMemHandle *)handle, base));
}

static int cuda_handle_open(const struct device_handle *handle, const struct device_memory *local,
			    struct device_memory *mapped, struct device_error *error)
{
	struct attributes found;
	CUstreamCaptureMode mode;
	CUipcMemHandle bytes;
	CUdeviceptr base;
	int status = enter(local->context, &mode, error);

	if (status)
		return status;
	memcpy(&bytes, handle, sizeof(bytes));
	status = CALL(cuIpcOpenMemHandle, &base, bytes, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	if (status)
		return leave(mode, status);
	*mapped = *local;
	mapped->base = (void *)(uintptr_t)base;
	/* The size is the driver's word, not the peer's. */
	if (get_attributes(mapped->base, &found) || base - found.base >= found.size) {
		cuda.cuIpcCloseMemHandle(base);
		return leave(mode, device_fail(error, -FI_EIO, 0,
					       "the driver gives no size for an opened handle"));
	}
	mapped->size = found.size - (base - found.base);
	mapped->id = found.id;
	mapped->managed = false;
	return leave(mode, 0);
}

/* The caller's context, or else the first of the primary ones that the program has started. */
static int cuda_any_context(struct device_memory *local, struct device_error *error)
{
	CUcontext handle = NULL;
	int count = 0;

	*local = (struct device_memory){ .runtime = &cuda_runtime };
	if (cuda.cuCtxGetCurrent(&handle) == CUDA_SUCCESS && !handle)
		cuda.cuDeviceGetCount(&count);
	for (int ordinal = 0; ordinal < count && !handle; ordinal++)
		borrow_context(ordinal, &handle, error);
	if (!handle)
		return device_fail(error, -FI_ENODEV, 0, "this process has no CUDA context");
	return attach_context(local, handle, error);
}

static void cuda_handle_close(const struct device_memory *mapped)
{
	struct device_error ignored;
	struct attributes found;
	CUstreamCaptureMode mode;

	if (get_attributes(mapped->base, &found) || !found.type || found.id != mapped->id ||
	    enter(mapped->context, &mode, &ignored))
		return;
	cuda.cuIpcCloseMemHandle(device_pointer(mapped->base));
	leave(mode, 0);
}

static int cuda_dmabuf_export(const struct device_memory *memory, const void *address,
			      size_t length, int *descriptor, uint64_t *offset,
			      struct device_error *error)
{
	size_t page = (size_t)getpagesize();
	CUstreamCaptureMode mode;
	int status = enter(memory->context, &mode, error);

	if (status)
		return status;
	*offset = (uintptr_t)address & (page - 1);
	return leave(mode, CALL(cuMemGetHandleForAddressRange, descriptor,
				device_pointer(address) - *offset, align_up(*offset + length, page),
				CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

const struct device_runtime cuda_runtime = {
	.kind = FI_HMEM_CUDA,
	.name = "cuda",
	.load = cuda_load,
	.locate = cuda_locate,
	.copy = cuda_copy,
	.copy_start = cuda_copy_start,
	.copy_finish = cuda_copy_finish,
	.host_alloc = cuda_host_alloc,
	.host_free = cuda_host_free,
	.handle_export = cuda_handle_export,
	.handle_open = cuda_handle_open,
	.handle_close = cuda_handle_close,
	.any_context = cuda_any_context,
	.dmabuf_export = cuda_dmabuf_export,
};
