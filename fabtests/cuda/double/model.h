/*
 * A strict double of the CUDA driver, with two devices. Where the driver may do either of two
 * things, the double does the one that exposes a careless caller:
 *
 * - Device memory faults when the CPU or the kernel touches it.
 * - A copy moves its bytes only when it is waited for, or at the third poll of its event.
 * - A freed address is the next to be allocated.
 * - What would hang or corrupt memory on a GPU prints the reason and aborts.
 * - A child that is forked after cuInit cannot use the driver. With CUDA_DOUBLE_FORK=1 it starts
 *   afresh instead.
 *
 * It has no thread. One mutex covers every call.
 */
#ifndef CUDA_DOUBLE_MODEL_H
#define CUDA_DOUBLE_MODEL_H

#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "../calls.h"
#include "control.h"

#define EXPORT __attribute__((visibility("default")))
#define DECLARE(name, suffix, ...) EXPORT CUresult name##suffix(__VA_ARGS__);
CUDA_ALL_CALLS(DECLARE)

#define DEVICES 2

struct CUstream_st {
	CUcontext context;
	unsigned long long context_id;
	bool follows_default; /* made without CU_STREAM_NON_BLOCKING */
	struct work *first, *last;
	uint64_t issued, finished;
	uint64_t failed; /* the number of the last work that failed */
	CUresult failure;
	struct CUstream_st *next;
};

/* Only the primary contexts exist. One keeps its address when it is reset, and gets a new id. */
struct CUctx_st {
	unsigned long long id; /* 0 while inactive */
	int references;
	struct CUstream_st default_stream;
};

enum range_kind {
	FREED,
	ALLOCATED,
	MANAGED,
	PINNED,
	RESERVED,
	VIRTUAL,
	ALIASED, /* see gpu_alias() */
	IMPORTED
};

/* What the exporter writes into an IPC handle. */
struct handle {
	uint64_t magic;
	pid_t process;
	int descriptor;
	uint64_t id, offset, address, size;
};

/* Addresses that the driver knows. A FREED range awaits reuse. */
struct range {
	enum range_kind kind;
	char *base;
	size_t size, capacity;
	char *bytes;	 /* where the contents really are */
	uint64_t offset; /* in the file that holds this process's device memory */
	unsigned long long id;
	CUcontext context;
	int device;
	int copies; /* unfinished ones that touch it */
	bool accessible, counted;
	bool synchronous; /* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS */
	int opens;
	struct handle handle;
};

/* What a call needs of its caller. */
enum {
	ANY_TIME = 0,
	STARTED = 1,
	IN_CONTEXT = 2 | STARTED,
	UNSAFE_IN_CAPTURE = 4,
};

/* Opens a call: takes the mutex until it returns, and returns at once if it must fail. */
#define ENTER(needs)                                                                               \
	__attribute__((cleanup(leave_call))) CUresult refusal = enter_call(__func__, needs);       \
	if (refusal)                                                                               \
	return refusal

CUresult enter_call(const char *name, unsigned needs);
void leave_call(const CUresult *refusal);
CUresult injected_failure(const char *name);
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
void *must_allocate(size_t size);

extern struct gpu_counts counts;
/* 1, or 0 for the test's own calls. */
int weight(void);

CUcontext current_context(void);
int device_of(CUcontext context);

struct range *find_range(CUdeviceptr address);
/* Whether the allocation behind an imported range has been freed. */
bool is_stale(const struct range *range);
void release_ranges(CUcontext context);
void forget_ranges(void);
void *view_of(const void *address);
int add_alias(void *address, void *host, size_t size);

/* Finishes the work of the current context's default stream, as calls that wait for it do. */
void wait_for_default_stream(void);
void drop_work(CUcontext context);
void forget_streams(void);
CUresult check_capture(void);

#endif
