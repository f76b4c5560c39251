/* The double is as strict as the other tests assume. On a real driver these cases are skipped. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../suite/harness.h"
#include "gpu.h"

#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

static void need_the_double(void)
{
	gpu_counts();
}

/* Runs the function in a child, which that signal must end. The parent has not used the driver. */
static void expect_signal(void (*misuse)(void), int number)
{
	struct process child;
	int status;

	if (in_child(&child)) {
		need_the_double();
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }));
		signal(number, SIG_DFL);
		close(STDERR_FILENO);
		misuse();
		leave();
	}
	EQUAL(waitpid(child.pid, &status, 0), child.pid);
	if (WIFEXITED(status) && WEXITSTATUS(status))
		_exit(WEXITSTATUS(status));
	EQUAL(WIFSIGNALED(status) ? WTERMSIG(status) : 0, number);
}

static void touch(void)
{
	*(volatile char *)gpu_alloc(GPU_DEVICE, 8) = 1;
}

static void wait_behind_a_kernel(void)
{
	void *device = gpu_alloc(GPU_DEVICE, 8);

	gpu_block_default_stream();
	gpu_enter(0);
	cuda.cuMemcpy(ADDRESS(device), ADDRESS("1234567"), 8);
}

static void free_under_a_copy(void)
{
	void *device = gpu_alloc(GPU_DEVICE, 8);
	CUstream stream;

	gpu_enter(0);
	OK(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	OK(cuda.cuMemcpyAsync(ADDRESS(device), ADDRESS("1234567"), 8, stream));
	cuda.cuMemFree(ADDRESS(device));
}

TEST(double_ends_a_program_that_would_hang_or_corrupt, RDM)
{
	expect_signal(touch, SIGSEGV);
	expect_signal(wait_behind_a_kernel, SIGABRT);
	expect_signal(free_under_a_copy, SIGABRT);
}

TEST(double_hides_device_memory_from_the_kernel, RDM)
{
	int ends[2];

	need_the_double();
	OK(pipe(ends));
	EQUAL(write(ends[1], gpu_alloc(GPU_DEVICE, 8), 8), -1);
	EQUAL(errno, EFAULT);
}

TEST(double_copies_late, RDM)
{
	char *from = gpu_alloc(GPU_DEVICE, 8), *to = gpu_alloc(GPU_DEVICE, 8), seen[8];

	need_the_double();
	gpu_write(from, "1234567", 8);
	EQUAL(cuda.cuMemcpy(ADDRESS(to), ADDRESS(from), 8), CUDA_ERROR_INVALID_CONTEXT);
	gpu_enter(0);
	OK(cuda.cuMemcpy(ADDRESS(to), ADDRESS(from), 8));
	gpu_read(seen, to, 8);
	CHECK(memcmp(seen, "1234567", 8) != 0);
	OK(cuda.cuStreamSynchronize(NULL));
	gpu_read(seen, to, 8);
	OK(memcmp(seen, "1234567", 8));
	EQUAL(cuda.cuMemcpy(ADDRESS(to + 1), ADDRESS(from), 8), CUDA_ERROR_INVALID_VALUE);
}

TEST(double_refuses_a_forked_child, RDM)
{
	struct process child;

	need_the_double();
	if (in_child(&child)) {
		EQUAL(cuda.cuInit(0), CUDA_ERROR_NOT_INITIALIZED);
		leave();
	}
	reap(&child);
}
