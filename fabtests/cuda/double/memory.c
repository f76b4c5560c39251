/*
 * The double's memory. A device address is a mapping that nobody may touch. Its contents lie in a
 * sparse file, which the double maps elsewhere and which another process opens through /proc for
 * IPC. No part of the file is used twice, so a mapping that outlives its allocation reads zeros.
 * The page before the contents holds the allocation's id for as long as it lives.
 */
#include "model.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define HANDLE_MAGIC 0x656c62756f64
#define GRANULARITY ((size_t)2 << 20)
#define PAGE ((size_t)getpagesize())

_Static_assert(sizeof(struct handle) <= sizeof(CUipcMemHandle), "a handle fits");

static struct range **ranges; /* sorted by address, the highest first, as mmap hands them out */
static size_t range_count, freed_count;
static int file = -1;
static uint64_t file_size;
static unsigned long long last_id;

static size_t whole_pages(size_t size)
{
	return (size + PAGE - 1) & ~(PAGE - 1);
}

/* The index of the first range that starts at or below the address. */
static size_t position(CUdeviceptr address)
{
	size_t low = 0, high = range_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if ((uintptr_t)ranges[middle]->base > address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct range *find_range(CUdeviceptr address)
{
	size_t i = position(address);

	if (i == range_count || address - (uintptr_t)ranges[i]->base >= ranges[i]->capacity)
		return NULL;
	return ranges[i];
}

static struct range *range_at(CUdeviceptr address, enum range_kind kind)
{
	struct range *range = find_range(address);

	return range && range->kind == kind && (uintptr_t)range->base == address ? range : NULL;
}

static struct range *add_range(char *base, size_t capacity)
{
	size_t i = position((uintptr_t)base);

	if (!(range_count & (range_count - 1))) {
		struct range **grown = must_allocate((2 * range_count + 1) * sizeof(*ranges));

		if (ranges)
			memcpy(grown, ranges, range_count * sizeof(*ranges));
		free(ranges);
		ranges = grown;
	}
	memmove(&ranges[i + 1], &ranges[i], (range_count++ - i) * sizeof(*ranges));
	ranges[i] = must_allocate(sizeof(**ranges));
	ranges[i]->base = base;
	ranges[i]->capacity = capacity;
	return ranges[i];
}

static void remove_range(struct range *range)
{
	size_t i = position((uintptr_t)range->base);

	memmove(&ranges[i], &ranges[i + 1], (--range_count - i) * sizeof(*ranges));
	free(range);
}

static void *map(size_t size, int protection, int descriptor, uint64_t offset)
{
	int flags = descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
	void *address = mmap(NULL, size, protection, flags, descriptor, (off_t)offset);

	if (address == MAP_FAILED)
		violation("cannot map %zu bytes: %m", size);
	return address;
}

static struct range *describe(struct range *range, enum range_kind kind, size_t size)
{
	CUcontext context = kind == RESERVED ? NULL : current_context();

	*range = (struct range){ .kind = kind,
				 .base = range->base,
				 .size = size,
				 .capacity = range->capacity,
				 .bytes = range->base,
				 .id = ++last_id,
				 .context = context,
				 .device = context ? device_of(context) : 0,
				 .accessible = kind != RESERVED };
	return range;
}

/* Takes the newest of the freed ranges that are large enough, or else new addresses. */
static struct range *device_addresses(enum range_kind kind, size_t size)
{
	struct range *best = NULL;

	for (size_t i = 0; freed_count && i < range_count; i++)
		if (ranges[i]->kind == FREED && ranges[i]->capacity >= size &&
		    (!best || ranges[i]->id > best->id))
			best = ranges[i];
	if (best)
		freed_count--;
	else
		best = add_range(map(whole_pages(size), PROT_NONE, -1, 0), whole_pages(size));
	return describe(best, kind, size);
}

static void map_contents(struct range *range, int descriptor, uint64_t offset)
{
	range->offset = offset;
	range->bytes = map(PAGE + range->size, PROT_READ | PROT_WRITE, descriptor, offset);
	range->bytes += PAGE;
}

static _Atomic uint64_t *living_id(const struct range *range)
{
	return (_Atomic uint64_t *)(range->bytes - PAGE);
}

static void add_contents(struct range *range)
{
	uint64_t offset = file_size;

	if (file < 0)
		file = memfd_create("cuda double", MFD_CLOEXEC);
	file_size += PAGE + whole_pages(range->size);
	if (ftruncate(file, (off_t)file_size))
		violation("cannot make room for device memory: %m");
	map_contents(range, file, offset);
	*living_id(range) = range->id;
}

bool is_stale(const struct range *range)
{
	return range->kind == IMPORTED && *living_id(range) != range->handle.id;
}

static void drop_contents(struct range *range)
{
	if (range->copies)
		violation("memory at %p is given up under an unfinished copy", range->base);
	if (range->kind == ALLOCATED || range->kind == VIRTUAL)
		fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range->offset,
			  (off_t)(PAGE + whole_pages(range->size)));
	if (range->bytes != range->base && range->kind != ALIASED)
		munmap(range->bytes - PAGE, PAGE + range->size);
	range->bytes = range->base;
	range->accessible = false;
}

static void release(struct range *range)
{
	drop_contents(range);
	if (range->kind == PINNED) {
		counts.pinned_bytes -= range->counted * range->size;
		remove_range(range);
	} else if (range->kind == ALIASED) {
		remove_range(range);
	} else if (range->kind == MANAGED) {
		munmap(range->base, range->capacity);
		remove_range(range);
	} else {
		range->kind = FREED;
		range->context = NULL;
		range->id = ++last_id;
		freed_count++;
	}
}

void release_ranges(CUcontext context)
{
	for (size_t i = range_count; i--;)
		if (ranges[i]->context == context)
			release(ranges[i]);
}

/* In a forked child. The parent's device addresses stay mapped, so that they still fault. */
void forget_ranges(void)
{
	while (range_count)
		remove_range(ranges[range_count - 1]);
	freed_count = 0;
	close(file);
	file = -1;
	file_size = 0;
}

static CUresult find_view(const void *address, char **view)
{
	const struct range *range;

	ENTER(STARTED);
	range = find_range((uintptr_t)address);
	*view = range ? range->bytes + ((const char *)address - range->base) : NULL;
	return CUDA_SUCCESS;
}

void *view_of(const void *address)
{
	char *view = NULL;

	find_view(address, &view);
	return view;
}

int add_alias(void *address, void *host, size_t size)
{
	ENTER(IN_CONTEXT);
	describe(add_range(address, size), ALIASED, size)->bytes = host;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	struct range *range;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	if (!size)
		return CUDA_ERROR_INVALID_VALUE;
	range = device_addresses(ALLOCATED, size);
	add_contents(range);
	*address = (uintptr_t)range->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
	char *base;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	if (!size || flags != CU_MEM_ATTACH_GLOBAL)
		return CUDA_ERROR_INVALID_VALUE;
	base = map(whole_pages(size), PROT_READ | PROT_WRITE, -1, 0);
	describe(add_range(base, whole_pages(size)), MANAGED, size);
	*address = (uintptr_t)base;
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	struct range *range;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	range = range_at(address, ALLOCATED);
	if (!range)
		range = range_at(address, MANAGED);
	if (!range)
		return CUDA_ERROR_INVALID_VALUE;
	wait_for_default_stream();
	release(range);
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned flags)
{
	size_t last;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	if (!address || !size)
		return CUDA_ERROR_INVALID_VALUE;
	last = position((uintptr_t)address + size - 1);
	if (last < range_count && ranges[last]->base + ranges[last]->capacity > (char *)address)
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	describe(add_range(address, size), PINNED, size)->counted = weight();
	counts.pinned_bytes += weight() * size;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
	struct range *range;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	range = range_at((uintptr_t)address, PINNED);
	if (!range)
		return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
	release(range);
	return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags)
{
	struct range *range;

	ENTER(IN_CONTEXT);
	range = find_range((uintptr_t)host);
	*address = (uintptr_t)host;
	return range && range->kind == PINNED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* An address that the driver does not know is no error: every attribute is then zero. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
				CUdeviceptr address)
{
	static const struct range unknown;
	const struct range *range;

	ENTER(STARTED);
	counts.lookups += weight();
	range = find_range(address);
	if (!range || !range->accessible || address - (uintptr_t)range->base >= range->size)
		range = &unknown;
	for (unsigned i = 0; i < count; i++) {
		switch (attributes[i]) {
		case CU_POINTER_ATTRIBUTE_CONTEXT:
			*(CUcontext *)values[i] = range->context;
			break;
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
			*(unsigned *)values[i] = range == &unknown	 ? 0
						 : range->kind == PINNED ? CU_MEMORYTYPE_HOST
									 : CU_MEMORYTYPE_DEVICE;
			break;
		case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
			*(unsigned *)values[i] = range->synchronous;
			break;
		case CU_POINTER_ATTRIBUTE_BUFFER_ID:
			*(unsigned long long *)values[i] = range->id;
			break;
		case CU_POINTER_ATTRIBUTE_IS_MANAGED:
			*(unsigned *)values[i] = range->kind == MANAGED;
			break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
			*(int *)values[i] = range->device;
			break;
		case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
			*(unsigned *)values[i] = range->kind == ALLOCATED;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
			*(CUdeviceptr *)values[i] = (uintptr_t)range->base;
			break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
			*(size_t *)values[i] = range->size;
			break;
		default:
			return CUDA_ERROR_INVALID_VALUE;
		}
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr address)
{
	struct range *range;

	ENTER(IN_CONTEXT);
	range = find_range(address);
	if (!range || !range->accessible || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return CUDA_ERROR_INVALID_VALUE;
	if (!range->context)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (range->copies)
		wait_for_default_stream();
	range->synchronous = *(const unsigned *)value;
	return CUDA_SUCCESS;
}

/* ---- The virtual-memory calls, for one mapping in each reservation. It has no context. ---- */

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags flags)
{
	ENTER(STARTED);
	*granularity = GRANULARITY;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	ENTER(STARTED);
	if (!size || size % GRANULARITY)
		return CUDA_ERROR_INVALID_VALUE;
	*address = (uintptr_t)device_addresses(RESERVED, size)->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	struct range *range;

	ENTER(STARTED);
	range = range_at(address, RESERVED);
	if (!range || range->size != size)
		return CUDA_ERROR_INVALID_VALUE;
	release(range);
	return CUDA_SUCCESS;
}

/* The handle is the size plus the device. The memory itself comes with cuMemMap. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	ENTER(STARTED);
	if (!size || size % GRANULARITY || (unsigned)properties->location.id >= DEVICES)
		return CUDA_ERROR_INVALID_VALUE;
	*handle = size + properties->location.id;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	ENTER(STARTED);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct range *range;

	ENTER(STARTED);
	range = range_at(address, RESERVED);
	if (!range || range->size != size || offset || handle / GRANULARITY != size / GRANULARITY)
		return CUDA_ERROR_INVALID_VALUE;
	range->kind = VIRTUAL;
	range->id = ++last_id;
	range->device = (int)(handle % GRANULARITY);
	add_contents(range);
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
			size_t count)
{
	struct range *range;

	ENTER(STARTED);
	range = range_at(address, VIRTUAL);
	if (!range || count != 1)
		return CUDA_ERROR_INVALID_VALUE;
	range->accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	struct range *range;

	ENTER(STARTED);
	range = range_at(address, VIRTUAL);
	if (!range || range->size != size)
		return CUDA_ERROR_INVALID_VALUE;
	drop_contents(range);
	range->kind = RESERVED;
	return CUDA_SUCCESS;
}

/* ---- Sharing with other processes and devices ---- */

static int open_file_of(pid_t process, int descriptor)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", (int)process, descriptor);
	return open(path, O_RDWR | O_CLOEXEC);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *result, CUdeviceptr address)
{
	struct range *range;
	struct handle handle;

	ENTER(IN_CONTEXT);
	range = range_at(address, ALLOCATED);
	if (!range)
		return CUDA_ERROR_INVALID_VALUE;
	handle = (struct handle){ HANDLE_MAGIC,	 getpid(), file,       range->id,
				  range->offset, address,  range->size };
	memset(result, 0, sizeof(*result));
	memcpy(result, &handle, sizeof(handle));
	counts.handle_exports += weight();
	return CUDA_SUCCESS;
}

/* A mapping in this context whose allocation had some of the same addresses in its process. */
static struct range *overlapping_import(const struct handle *handle)
{
	for (size_t i = 0; i < range_count; i++) {
		const struct handle *other = &ranges[i]->handle;

		if (ranges[i]->kind == IMPORTED && ranges[i]->context == current_context() &&
		    other->process == handle->process &&
		    other->address < handle->address + handle->size &&
		    handle->address < other->address + other->size)
			return ranges[i];
	}
	return NULL;
}

static CUresult import(const struct handle *handle, struct range **range)
{
	int descriptor = open_file_of(handle->process, handle->descriptor);
	uint64_t id = 0;

	if (descriptor < 0)
		return CUDA_ERROR_MAP_FAILED;
	if (pread(descriptor, &id, sizeof(id), (off_t)handle->offset) < 0 || id != handle->id) {
		close(descriptor);
		return CUDA_ERROR_INVALID_HANDLE;
	}
	*range = device_addresses(IMPORTED, handle->size);
	(*range)->handle = *handle;
	map_contents(*range, descriptor, handle->offset);
	close(descriptor);
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle bytes, unsigned flags)
{
	struct handle handle;
	struct range *range;
	CUresult result;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	memcpy(&handle, &bytes, sizeof(handle));
	if (handle.magic != HANDLE_MAGIC || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
		return CUDA_ERROR_INVALID_VALUE;
	if (handle.process == getpid())
		return CUDA_ERROR_INVALID_CONTEXT;
	/* As with the driver, a mapping of freed memory stands in the way of its successor. */
	range = overlapping_import(&handle);
	if (range && range->handle.id != handle.id)
		return CUDA_ERROR_ALREADY_MAPPED;
	if (!range && (result = import(&handle, &range)))
		return result;
	range->opens++;
	counts.handle_opens += weight();
	*address = (uintptr_t)range->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	struct range *range;

	ENTER(IN_CONTEXT | UNSAFE_IN_CAPTURE);
	range = range_at(address, IMPORTED);
	if (!range || range->context != current_context())
		return CUDA_ERROR_INVALID_VALUE;
	if (!--range->opens)
		release(range);
	counts.handle_closes += weight();
	return CUDA_SUCCESS;
}

/* In place of a dmabuf: the file, with its position at the first byte of the range. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	struct range *range;
	size_t offset;
	int descriptor;

	ENTER(IN_CONTEXT);
	range = find_range(address);
	if (!range || (range->kind != ALLOCATED && range->kind != VIRTUAL))
		return CUDA_ERROR_INVALID_VALUE;
	offset = address - (uintptr_t)range->base;
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags || (address | size) % PAGE ||
	    !size || offset + size > whole_pages(range->size))
		return CUDA_ERROR_INVALID_VALUE;
	descriptor = open_file_of(getpid(), file);
	if (descriptor < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	lseek(descriptor, (off_t)(range->offset + PAGE + offset), SEEK_SET);
	*(int *)handle = descriptor;
	return CUDA_SUCCESS;
}
