/* src/memory/cuda.c by itself, on the double or on a real GPU. */
#include <dlfcn.h>
#include <pthread.h>

#include "../suite/fixture.h"
#include "gpu.h"
#include "memory/cuda.h"

#define SIZE (256 * KIB)

static const struct device_runtime *const runtime = &cuda_runtime;
static _Thread_local struct device_error error;

static void load(void)
{
	if (runtime->load(&error))
		skip("no CUDA driver: %s", error.reason);
}

static struct device_memory locate(const void *address)
{
	struct device_memory memory;

	EQUAL(runtime->locate(address, &memory, &error), 1);
	return memory;
}

static bool is_host(const void *address)
{
	struct device_memory memory;

	return runtime->locate(address, &memory, &error) == 0;
}

static void put(void *device, size_t len, uint64_t seed)
{
	void *host = allocate(len);

	fill(host, len, seed);
	gpu_write(device, host, len);
}

static bool has(const void *device, size_t len, uint64_t seed)
{
	void *host = allocate(len);

	gpu_read(host, device, len);
	return holds(host, len, seed);
}

static void copy_by_polling(const struct device_memory *memory, enum device_direction direction,
			    void *to, const void *from)
{
	struct device_copy *copy;
	int status;

	OK(runtime->copy_start(memory, direction, to, from, SIZE, &copy, &error));
	do
		status = runtime->copy_finish(copy, false, &error);
	while (status == -FI_EAGAIN);
	OK(status);
}

/* Moves bytes in all three directions, in both ways. */
static void exercise(char *one, char *other)
{
	struct device_memory memory = locate(one);
	char *host = allocate(SIZE);
	void *pinned;

	fill(host, SIZE, 1);
	OK(runtime->copy(&memory, HOST_TO_DEVICE, one, host, SIZE, &error));
	CHECK(has(one, SIZE, 1));
	OK(runtime->copy(&memory, DEVICE_TO_DEVICE, other, one, SIZE, &error));
	CHECK(has(other, SIZE, 1));
	put(one, SIZE, 2);
	OK(runtime->copy(&memory, DEVICE_TO_HOST, host, one, SIZE, &error));
	CHECK(holds(host, SIZE, 2));

	OK(runtime->host_alloc(&memory, SIZE, &pinned, &error));
	CHECK(is_host(pinned));
	fill(pinned, SIZE, 3);
	copy_by_polling(&memory, HOST_TO_DEVICE, one, pinned);
	copy_by_polling(&memory, DEVICE_TO_DEVICE, other, one);
	CHECK(has(other, SIZE, 3));
	put(one, SIZE, 4);
	copy_by_polling(&memory, DEVICE_TO_HOST, pinned, one);
	CHECK(holds(pinned, SIZE, 4));
	runtime->host_free(pinned, SIZE);
}

static void *exercise_new_memory(void *unused)
{
	exercise(gpu_alloc(GPU_DEVICE, SIZE), gpu_alloc(GPU_DEVICE, SIZE));
	return NULL;
}

TEST(runtime_does_not_start_the_driver, RDM)
{
	struct process child;

	load();
	CHECK(is_host(&child));
	if (in_child(&child)) {
		exercise_new_memory(NULL);
		leave();
	}
	reap(&child);
}

TEST(runtime_takes_all_memory_for_the_hosts_without_a_device, RDM)
{
	CUresult (*start)(unsigned);

	OK(setenv("CUDA_VISIBLE_DEVICES", "", 1));
	load();
	*(void **)&start = dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), "cuInit");
	CHECK(start(0) != CUDA_SUCCESS);
	CHECK(is_host(&start));
}

TEST(runtime_tells_the_kinds_of_memory, RDM)
{
	load();
	for (enum gpu_kind kind = GPU_DEVICE; kind <= GPU_MANAGED; kind++) {
		char *base = gpu_alloc(kind, 2 * MIB);
		struct device_memory memory = locate(base + 2 * MIB - 1);

		trying("kind %d", kind);
		CHECK(memory.runtime == runtime && memory.base == base);
		EQUAL(memory.size, 2 * MIB);
		EQUAL(memory.device, 0);
		EQUAL(memory.managed, kind == GPU_MANAGED);
		exercise(base + 3, gpu_alloc(kind, SIZE));
	}
	CHECK(is_host(gpu_alloc(GPU_PINNED, SIZE)));
	CHECK(is_host(allocate(8)));
	CHECK(is_host(NULL));
}

TEST(runtime_tells_a_reused_address, RDM)
{
	void *first = gpu_alloc(GPU_DEVICE, SIZE), *second;
	uint64_t id;

	load();
	id = locate(first).id;
	gpu_free(first);
	second = gpu_alloc(GPU_DEVICE, SIZE);
	CHECK(second == first || !gpu_is_double());
	CHECK(locate(second).id != id);
}

TEST(runtime_serves_a_second_device_and_keeps_the_callers_context, RDM)
{
	char *second = gpu_alloc_on(1, GPU_DEVICE, SIZE);
	CUcontext before, after;

	load();
	EQUAL(locate(second).device, 1);
	gpu_enter(0);
	OK(cuda.cuCtxGetCurrent(&before));
	exercise(second, gpu_alloc(GPU_DEVICE, SIZE));
	exercise(gpu_alloc_on(1, GPU_VIRTUAL, SIZE), second);
	OK(cuda.cuCtxGetCurrent(&after));
	CHECK(before == after);
	gpu_leave();
}

/* The double has only primary contexts, so another device's stands in for one from cuCtxCreate. */
TEST(runtime_keeps_a_borrowed_context_for_threads_that_have_none, RDM)
{
	char *device = gpu_alloc_on(1, GPU_VIRTUAL, SIZE), bytes[8];
	struct device_memory memory;

	if (!gpu_is_double())
		skip("one GPU's context may not reach another's memory");
	load();
	OK(cuda.cuDevicePrimaryCtxReset(1));
	locate(gpu_alloc(GPU_DEVICE, SIZE));
	EQUAL(runtime->locate(device, &memory, &error), -FI_EINVAL);
	gpu_enter(0);
	locate(device);
	gpu_leave();

	memory = locate(device);
	OK(runtime->copy(&memory, HOST_TO_DEVICE, device, "1234567", 8, &error));
	OK(runtime->copy(&memory, DEVICE_TO_HOST, bytes, device, 8, &error));
	CHECK(!strcmp(bytes, "1234567"));
	gpu_reset();
	EQUAL(runtime->locate(device, &memory, &error), -FI_EINVAL);
}

TEST(runtime_leaves_nothing_behind, RDM)
{
	struct gpu_counts counts;
	CUcontext current;

	load();
	for (int i = 0; i < 3; i++)
		exercise(gpu_alloc(GPU_VIRTUAL, SIZE), gpu_alloc(GPU_DEVICE, SIZE));
	OK(cuda.cuCtxGetCurrent(&current));
	CHECK(!current);
	counts = gpu_counts();
	EQUAL(counts.contexts, 0);
	EQUAL(counts.streams, 4);
	EQUAL(counts.events, 1);
	EQUAL(counts.pinned_bytes, 0);
	EQUAL(counts.copies_pending, 0);
}

TEST(runtime_copies_past_a_blocked_default_stream, RDM)
{
	char *one = gpu_alloc(GPU_DEVICE, SIZE), *other = gpu_alloc(GPU_DEVICE, SIZE);
	struct device_memory memory;

	load();
	memory = locate(one);
	put(one, SIZE, 1);
	gpu_block_default_stream();
	OK(runtime->copy(&memory, HOST_TO_DEVICE, other, "1234567", 8, &error));
	copy_by_polling(&memory, DEVICE_TO_DEVICE, other, one);
	CHECK(has(other, SIZE, 1));
	gpu_unblock_default_stream();
}

TEST(runtime_sees_what_a_synchronous_copy_wrote, RDM)
{
	char *one = gpu_alloc(GPU_DEVICE, SIZE), *other = gpu_alloc(GPU_DEVICE, SIZE);
	char *host = allocate(SIZE);
	struct device_memory memory;

	load();
	for (uint64_t seed = 1; seed <= 2; seed++) {
		put(other, SIZE, seed);
		gpu_enter(0);
		OK(cuda.cuMemcpy((uintptr_t)one, (uintptr_t)other, SIZE));
		gpu_leave();
		memory = locate(one);
		OK(runtime->copy(&memory, DEVICE_TO_HOST, host, one, SIZE, &error));
		CHECK(holds(host, SIZE, seed));
	}
}

TEST(runtime_spoils_no_graph_capture, RDM)
{
	char *one = gpu_alloc(GPU_DEVICE, SIZE), *other = gpu_alloc(GPU_DEVICE, SIZE);
	struct device_memory memory;
	CUstream stream;
	CUgraph graph;

	load();
	gpu_enter(0);
	OK(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	OK(cuda.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	memory = locate(one);
	OK(runtime->copy(&memory, HOST_TO_DEVICE, one, "1234567", 8, &error));
	copy_by_polling(&memory, DEVICE_TO_DEVICE, other, one);
	OK(cuda.cuStreamEndCapture(stream, &graph));
	gpu_leave();
}

TEST(runtime_outlives_a_reset_of_the_device, RDM)
{
	struct device_memory memory;
	void *pinned;

	load();
	exercise_new_memory(NULL);
	memory = locate(gpu_alloc(GPU_DEVICE, SIZE));
	OK(runtime->host_alloc(&memory, SIZE, &pinned, &error));
	gpu_reset();
	exercise_new_memory(NULL);
	EQUAL(runtime->copy(&memory, DEVICE_TO_HOST, pinned, memory.base, 8, &error), -FI_EIO);
	memory = locate(gpu_alloc(GPU_DEVICE, SIZE));
	fill(pinned, SIZE, 1);
	copy_by_polling(&memory, HOST_TO_DEVICE, memory.base, pinned);
	CHECK(has(memory.base, SIZE, 1));
	runtime->host_free(pinned, SIZE);
}

/* A program may destroy its context before it closes an endpoint, and the handle then dangles. */
TEST(runtime_names_no_context_that_has_gone, RDM)
{
	struct device_memory memory, mapped;
	struct device_handle handle;
	struct process other;
	bool child = in_child(&other);
	void *pinned;

	load();
	memory = locate(gpu_alloc(GPU_DEVICE, SIZE));
	if (child) {
		OK(runtime->handle_export(&memory, &handle, &error));
		tell(&other, &handle, sizeof(handle));
		synchronize(&other);
		leave();
	}
	hear(&other, &handle, sizeof(handle));
	OK(runtime->handle_open(&handle, &memory, &mapped, &error));
	OK(runtime->host_alloc(&memory, SIZE, &pinned, &error));
	gpu_reset();
	synchronize(&other);
	reap(&other);
	/* On the double, one of these has the address that the mapping had. */
	gpu_alloc(GPU_DEVICE, SIZE);
	gpu_alloc(GPU_DEVICE, SIZE);

	/* The failure is still there afterwards, if neither call has asked about the context. */
	gpu_fail("cuCtxGetId", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
	runtime->handle_close(&mapped);
	runtime->host_free(pinned, SIZE);
	EQUAL(runtime->locate(gpu_alloc(GPU_DEVICE, SIZE), &memory, &error), -FI_ENOMEM);
}

TEST(runtime_serves_threads_at_once, RDM)
{
	pthread_t threads[4];

	load();
	gpu_is_double();
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, exercise_new_memory, NULL));
	for (size_t i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
}

TEST(runtime_gives_the_drivers_reason, RDM)
{
	char *device = gpu_alloc(GPU_DEVICE, SIZE);
	struct device_memory memory;
	struct device_copy *copy;
	void *pinned;

	load();
	gpu_fail("cuStreamCreate", 2, 1, CUDA_ERROR_OUT_OF_MEMORY);
	EQUAL(runtime->locate(device, &memory, &error), -FI_ENOMEM);
	EQUAL(gpu_counts().streams, 0);
	gpu_fail("cuPointerGetAttributes", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
	EQUAL(runtime->locate(device, &memory, &error), -FI_EIO);
	memory = locate(device);
	gpu_fail("cuMemHostRegister", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
	EQUAL(runtime->host_alloc(&memory, SIZE, &pinned, &error), -FI_ENOMEM);
	CHECK(strstr(error.reason, "cuMemHostRegister: out of memory"));
	OK(runtime->host_alloc(&memory, SIZE, &pinned, &error));

	gpu_fail("late copy", 0, 2, CUDA_ERROR_ILLEGAL_ADDRESS);
	EQUAL(runtime->copy(&memory, DEVICE_TO_HOST, pinned, device, 8, &error), -FI_EIO);
	EQUAL(error.code, CUDA_ERROR_ILLEGAL_ADDRESS);
	OK(runtime->copy_start(&memory, DEVICE_TO_HOST, pinned, device, 8, &copy, &error));
	EQUAL(runtime->copy_finish(copy, true, &error), -FI_EIO);
	CHECK(strstr(error.reason, "illegal address"));

	gpu_fail("cuEventRecord", 0, 1, CUDA_ERROR_INVALID_VALUE);
	EQUAL(runtime->copy_start(&memory, DEVICE_TO_HOST, pinned, device, 8, &copy, &error),
	      -FI_EIO);
	EQUAL(gpu_counts().copies_pending, 0);
	runtime->host_free(pinned, SIZE);
}

TEST(runtime_opens_the_handle_of_another_process, RDM)
{
	struct device_memory memory, mapped;
	struct device_handle handle;
	struct process other;
	bool child = in_child(&other);
	char *device = gpu_alloc(GPU_DEVICE, SIZE);

	load();
	memory = locate(device + 1);
	if (child) {
		put(device, SIZE, 1);
		OK(runtime->handle_export(&memory, &handle, &error));
		CHECK(runtime->handle_open(&handle, &memory, &mapped, &error) < 0);
		tell(&other, &handle, sizeof(handle));
		synchronize(&other);
		leave();
	}
	hear(&other, &handle, sizeof(handle));
	OK(runtime->handle_open(&handle, &memory, &mapped, &error));
	CHECK(mapped.size >= SIZE);
	copy_by_polling(&memory, DEVICE_TO_DEVICE, device, mapped.base);
	CHECK(has(device, SIZE, 1));
	runtime->handle_close(&mapped);
	synchronize(&other);
	reap(&other);
	for (enum gpu_kind kind = GPU_VIRTUAL; kind <= GPU_MANAGED; kind++) {
		memory = locate(gpu_alloc(kind, SIZE));
		EQUAL(runtime->handle_export(&memory, &handle, &error), -FI_EOPNOTSUPP);
	}
}

TEST(runtime_exports_a_dmabuf, RDM)
{
	char *device = gpu_alloc(GPU_DEVICE, 2 * MIB);
	struct device_memory memory;
	int descriptor, status;
	uint64_t offset;

	load();
	memory = locate(device);
	status = runtime->dmabuf_export(&memory, device + SIZE + 100, SIZE, &descriptor, &offset,
					&error);
	if (status && !gpu_is_double())
		skip("%s", error.reason);
	OK(status);
	EQUAL(offset, 100);
	OK(close(descriptor));
}
