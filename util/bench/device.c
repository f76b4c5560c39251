/*
 * Payloads in a GPU's memory or in pinned memory (--memory), and their floor: the client copies to
 * and from the server's device memory through an IPC handle, with the bare driver.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../common/tool_cuda.h"
#include "bench.h"

static CUstream stream;
static CUdeviceptr own_memory, their_memory;

static const struct memory *memory_of(const struct bench *bench)
{
	return &bench->options.memory[!bench->leader];
}

static void start_driver(int ordinal)
{
	const char *problem = tool_cuda_start();
	CUcontext context;
	CUdevice device;

	if (problem)
		fail(ENODEV, "--memory needs a GPU: %s", problem);
	MUST_CUDA(cuDeviceGet, &device, ordinal);
	MUST_CUDA(cuDevicePrimaryCtxRetain, &context, device);
	MUST_CUDA(cuCtxPushCurrent, context);
	MUST_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
}

static void share_handle(struct bench *bench)
{
	CUipcMemHandle handle;

	if (bench->leader) {
		control_receive_bytes(&bench->control, &handle, sizeof(handle));
		MUST_CUDA(cuIpcOpenMemHandle, &their_memory, handle,
			  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	} else {
		MUST_CUDA(cuIpcGetMemHandle, &handle, own_memory);
		control_send_bytes(&bench->control, &handle, sizeof(handle));
	}
}

void device_start(struct bench *bench)
{
	const struct memory *memory = memory_of(bench);
	size_t buffer = bench->incoming - bench->outgoing;

	start_driver(memory->device);
	bench->exposed = bench->outgoing - bench->options.offset;
	if (memory->kind == MEMORY_PINNED)
		MUST_CUDA(cuMemHostRegister, bench->exposed, 2 * buffer, 0);
	if (memory->kind == MEMORY_CUDA) {
		MUST_CUDA(cuMemAlloc, &own_memory, 2 * buffer);
		bench->exposed = (char *)(uintptr_t)own_memory;
		bench->outgoing = bench->exposed + bench->options.offset;
		bench->incoming = bench->outgoing + buffer;
	}
	if (bench->options.floor)
		share_handle(bench);
}

void device_register(struct bench *bench, uint64_t remote_access)
{
	struct iovec iov = { bench->exposed, 2 * (bench->incoming - bench->outgoing) };
	struct fi_mr_attr attributes = {
		.mr_iov = &iov,
		.iov_count = 1,
		.access = FI_SEND | FI_RECV | (remote_access ? FI_READ | remote_access : 0),
		.requested_key = 2,
		.iface = own_memory ? FI_HMEM_CUDA : FI_HMEM_SYSTEM,
		.device.cuda = memory_of(bench)->device,
	};

	bench->payload_descriptor = tool_ep_register_second(&bench->ep, &attributes);
}

static void copy(CUdeviceptr to, CUdeviceptr from, size_t size, size_t times)
{
	for (size_t i = 0; i < times; i++)
		MUST_CUDA(cuMemcpyAsync, to, from, size, stream);
	MUST_CUDA(cuStreamSynchronize, stream);
}

char *device_borrow(char *buffer, size_t size)
{
	char *host;

	if (!own_memory)
		return buffer;
	host = allocate(1, size + 1);
	copy((uintptr_t)host, (uintptr_t)buffer, size, 1);
	return host;
}

void device_return(char *buffer, char *host, size_t size)
{
	if (host == buffer)
		return;
	copy((uintptr_t)buffer, (uintptr_t)host, size, 1);
	free(host);
}

/* Both sides lay out their buffers alike. */
static CUdeviceptr theirs(const struct bench *bench, const char *ours)
{
	return their_memory + (ours - bench->exposed);
}

static void latency_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds && bench->leader; round++) {
		copy(theirs(bench, bench->incoming), (uintptr_t)bench->outgoing, bench->size, 1);
		copy((uintptr_t)bench->incoming, theirs(bench, bench->outgoing), bench->size, 1);
	}
}

static void stream_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds && bench->leader; round++)
		copy(theirs(bench, bench->incoming), (uintptr_t)bench->outgoing, bench->size,
		     bench->window);
}

loop_function *const device_floor_loops[TESTS] = {
	[TEST_LATENCY] = latency_loop,
	[TEST_STREAM] = stream_loop,
};
