/* What the double of the CUDA driver exports besides the driver's calls. Tests use it by gpu.h. */
#ifndef CUDA_DOUBLE_CONTROL_H
#define CUDA_DOUBLE_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gpu_counts {
	int64_t copies, bytes;
	int64_t device_copies; /* of those, from a device to a device */
	int64_t copies_pending, most_pending;
	int64_t lookups;
	int64_t handle_exports, handle_opens, handle_closes;
	int64_t pinned_bytes;
	int64_t streams, events;
	int64_t contexts; /* how many times one has been created */
};

struct cuda_double {
	struct gpu_counts (*counts)(void);
	/* See gpu_fail(). */
	void (*fail)(const char *call, int after, int times, int code);
	/* While set, this thread's calls are the test's own: none is counted or made to fail. */
	void (*exempt)(bool exempt);
	/* See gpu_view() and gpu_alias(). */
	void *(*view)(const void *address);
	int (*alias)(void *address, void *host, size_t size);
};

#endif
