#include "gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "../suite/harness.h"

#define MAX_DEVICES 2

struct gpu_calls cuda;
static const struct cuda_double *control;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static _Atomic bool started;
static int device_count;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
	CUcontext context;
	unsigned long long id;
	CUstream stream;
} devices[MAX_DEVICES];

static _Atomic unsigned *gate;
static unsigned gate_value;

struct attributes {
	CUcontext context;
	unsigned type, managed;
	int device;
	size_t size;
};

static void start(void)
{
	static const struct cuda_symbol symbols[] = { CUDA_ALL_CALLS(CUDA_SYMBOL) };
	void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
	CUresult result;

	if (!library)
		skip("no CUDA driver: %s", dlerror());
	for (size_t i = 0; i < COUNT(symbols); i++)
		if (!(*symbols[i].address = dlsym(library, symbols[i].name)))
			skip("the CUDA driver lacks %s", symbols[i].name);
	control = dlsym(library, "cuda_double");
	result = cuda.cuInit(0);
	if (result)
		skip("no GPU: cuInit gives error %u", result);
	OK(cuda.cuDeviceGetCount(&device_count));
	started = true;
}

bool gpu_is_double(void)
{
	pthread_once(&once, start);
	return control;
}

static void exempt(bool on)
{
	if (gpu_is_double())
		control->exempt(on);
}

void gpu_enter(int device)
{
	unsigned long long id;
	CUdevice handle;

	exempt(true);
	if (device >= device_count || device >= MAX_DEVICES)
		skip("there is no GPU number %d", device);
	pthread_mutex_lock(&mutex);
	if (!devices[device].context) {
		OK(cuda.cuDeviceGet(&handle, device));
		OK(cuda.cuDevicePrimaryCtxRetain(&devices[device].context, handle));
	}
	OK(cuda.cuCtxPushCurrent(devices[device].context));
	OK(cuda.cuCtxGetId(devices[device].context, &id));
	if (devices[device].id != id) {
		OK(cuda.cuStreamCreate(&devices[device].stream, CU_STREAM_NON_BLOCKING));
		devices[device].id = id;
	}
	pthread_mutex_unlock(&mutex);
}

void gpu_leave(void)
{
	CUcontext context;

	OK(cuda.cuCtxPopCurrent(&context));
	exempt(false);
}

void gpu_reset(void)
{
	CUdevice handle;

	exempt(true);
	OK(cuda.cuDeviceGet(&handle, 0));
	OK(cuda.cuDevicePrimaryCtxReset(handle));
	exempt(false);
	devices[0].context = NULL;
	gate = NULL;
}

static struct attributes attributes_of(const void *address)
{
	struct attributes found = { 0 };
	CUpointer_attribute names[] = { CU_POINTER_ATTRIBUTE_CONTEXT,
					CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_IS_MANAGED,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					CU_POINTER_ATTRIBUTE_RANGE_SIZE };
	void *values[] = { &found.context, &found.type, &found.managed, &found.device,
			   &found.size };

	exempt(true);
	OK(cuda.cuPointerGetAttributes(COUNT(names), names, values, (uintptr_t)address));
	exempt(false);
	if (!found.type)
		found.device = 0;
	return found;
}

bool gpu_owns(const void *address)
{
	struct attributes found;

	if (!started)
		return false;
	found = attributes_of(address);
	return found.type == CU_MEMORYTYPE_DEVICE && !found.managed;
}

static CUdeviceptr alloc_virtual(int device, size_t size)
{
	CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					   .location = { CU_MEM_LOCATION_TYPE_DEVICE, device } };
	CUmemAccessDesc access = { properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;
	CUdeviceptr address;
	size_t unit;

	OK(cuda.cuMemGetAllocationGranularity(&unit, &properties,
					      CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	size = (size + unit - 1) / unit * unit;
	OK(cuda.cuMemCreate(&handle, size, &properties, 0));
	OK(cuda.cuMemAddressReserve(&address, size, 0, 0, 0));
	OK(cuda.cuMemMap(address, size, 0, handle, 0));
	OK(cuda.cuMemRelease(handle));
	OK(cuda.cuMemSetAccess(address, size, &access, 1));
	return address;
}

static CUdeviceptr alloc_pinned(size_t size)
{
	void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(host != MAP_FAILED);
	OK(cuda.cuMemHostRegister(host, size,
				  CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
	return (uintptr_t)host;
}

void *gpu_alloc_on(int device, enum gpu_kind kind, size_t size)
{
	CUdeviceptr address = 0;

	size += !size;
	gpu_enter(device);
	if (kind == GPU_DEVICE)
		OK(cuda.cuMemAlloc(&address, size));
	else if (kind == GPU_MANAGED)
		OK(cuda.cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
	else
		address = kind == GPU_VIRTUAL ? alloc_virtual(device, size) : alloc_pinned(size);
	gpu_leave();
	return (void *)(uintptr_t)address;
}

void *gpu_alloc(enum gpu_kind kind, size_t size)
{
	return gpu_alloc_on(0, kind, size);
}

void gpu_free(void *address)
{
	struct attributes found = attributes_of(address);

	gpu_enter(found.device);
	if (found.type == CU_MEMORYTYPE_HOST && !found.managed) {
		OK(cuda.cuMemHostUnregister(address));
		OK(munmap(address, found.size));
	} else if (found.context || found.managed) {
		OK(cuda.cuMemFree((uintptr_t)address));
	} else {
		OK(cuda.cuMemUnmap((uintptr_t)address, found.size));
		OK(cuda.cuMemAddressFree((uintptr_t)address, found.size));
	}
	gpu_leave();
}

static void copy(int device, void *to, const void *from, size_t len)
{
	gpu_enter(device);
	OK(cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, len, devices[device].stream));
	OK(cuda.cuStreamSynchronize(devices[device].stream));
	gpu_leave();
}

void gpu_write(void *to, const void *from, size_t len)
{
	copy(attributes_of(to).device, to, from, len);
}

void gpu_read(void *to, const void *from, size_t len)
{
	copy(attributes_of(from).device, to, from, len);
}

void gpu_block_default_stream(void)
{
	CUdeviceptr address;

	if (!gate)
		gate = gpu_alloc(GPU_PINNED, (size_t)getpagesize());
	gpu_enter(0);
	OK(cuda.cuMemHostGetDevicePointer(&address, (void *)gate, 0));
	OK(cuda.cuStreamWaitValue32(NULL, address, ++gate_value, CU_STREAM_WAIT_VALUE_GEQ));
	gpu_leave();
}

void gpu_unblock_default_stream(void)
{
	*gate = gate_value;
	gpu_enter(0);
	OK(cuda.cuStreamSynchronize(NULL));
	gpu_leave();
}

void *gpu_view(const void *address)
{
	CHECK(gpu_is_double());
	return control->view(address);
}

void gpu_alias(void *address, void *host, size_t size)
{
	CHECK(gpu_is_double());
	gpu_enter(0);
	OK(control->alias(address, host, size));
	gpu_leave();
}

struct gpu_counts gpu_counts(void)
{
	if (!gpu_is_double())
		skip("only the double of the driver counts calls");
	return control->counts();
}

void gpu_fail(const char *call, int after, int times, int code)
{
	if (!gpu_is_double())
		skip("only the double of the driver can be made to fail");
	control->fail(call, after, times, code);
}
