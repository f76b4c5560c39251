/*
 * GPU memory for tests, through whichever libcuda.so.1 the loader finds: the real driver, or the
 * double in fabtests/cuda/double. The first call starts the driver, or skips the case if there is
 * none. Any thread may call, and no call leaves a context current.
 *
 * A child that is forked after the first call cannot use the driver.
 */
#ifndef CUDA_GPU_H
#define CUDA_GPU_H

#include <stddef.h>

#include "calls.h"
#include "double/control.h"

enum gpu_kind {
	GPU_DEVICE,
	GPU_VIRTUAL, /* from the virtual-memory calls, so without an IPC handle */
	GPU_MANAGED,
	GPU_PINNED,
};

/* gpu_alloc_on skips the case if there is no such device. */
void *gpu_alloc(enum gpu_kind kind, size_t size);
void *gpu_alloc_on(int device, enum gpu_kind kind, size_t size);
void gpu_free(void *address);
/* Whether only the device may touch the address. It does not start the driver. */
bool gpu_owns(const void *address);

/* These use a stream of their own, so they finish no copy that the library has left unfinished. */
void gpu_write(void *to, const void *from, size_t len);
void gpu_read(void *to, const void *from, size_t len);

/* Holds up the default stream of device 0, as a kernel does that waits for a message. */
void gpu_block_default_stream(void);
void gpu_unblock_default_stream(void);
/* Destroys the context of device 0 with all its memory, as cudaDeviceReset does. */
void gpu_reset(void);

/* For the driver's other calls: gpu_enter makes a device's context current, until gpu_leave. */
extern struct gpu_calls {
	CUDA_ALL_CALLS(CUDA_MEMBER)
} cuda;
void gpu_enter(int device);
void gpu_leave(void);

bool gpu_is_double(void);
/* Only for the double: where the CPU can reach the bytes behind a device address. */
void *gpu_view(const void *address);
/* Only for the double: makes unmapped addresses device memory, with the bytes of the host's. */
void gpu_alias(void *address, void *host, size_t size);
/* The next two skip the case on a real driver. Neither concerns the calls of this file. */
struct gpu_counts gpu_counts(void);
/*
 * After `after` successes, the named call fails `times` times, or always if that is -1. The name
 * has no suffix such as _v2. "copy" refuses any copy; "late copy" accepts it and fails its wait;
 * "slow copy" makes it take `code` milliseconds.
 */
void gpu_fail(const char *call, int after, int times, int code);

#endif
