/* The double's start, devices and contexts, and what every call does first. */
#include "model.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define STACK_DEPTH 8

struct fault {
	char call[48];
	int after, times;
	CUresult code;
};

struct gpu_counts counts;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool started, forked;
static struct CUctx_st contexts[DEVICES];
static unsigned long long last_context_id;
static struct fault faults[8];

static _Thread_local struct {
	CUcontext stack[STACK_DEPTH];
	int depth;
	bool exempt;
} thread;

void violation(const char *format, ...)
{
	va_list arguments;

	fputs("cuda double: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	abort();
}

void *must_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		violation("out of memory");
	return memory;
}

int weight(void)
{
	return !thread.exempt;
}

CUcontext current_context(void)
{
	return thread.depth ? thread.stack[thread.depth - 1] : NULL;
}

int device_of(CUcontext context)
{
	return (int)(context - contexts);
}

/* A call's name matches with any suffix, such as _v2. */
CUresult injected_failure(const char *name)
{
	size_t length = strcspn(name, "_");

	if (thread.exempt)
		return CUDA_SUCCESS;
	for (struct fault *fault = faults; fault->call[0]; fault++) {
		if (!fault->times || strncmp(fault->call, name, length) != 0 || fault->call[length])
			continue;
		if (fault->after) {
			fault->after--;
			return CUDA_SUCCESS;
		}
		fault->times -= fault->times > 0;
		return fault->code;
	}
	return CUDA_SUCCESS;
}

static void lock(void)
{
	pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

CUresult enter_call(const char *name, unsigned needs)
{
	lock();
	if ((needs & STARTED) && !started)
		return CUDA_ERROR_NOT_INITIALIZED;
	if ((needs & IN_CONTEXT) == IN_CONTEXT) {
		if (!current_context())
			return CUDA_ERROR_INVALID_CONTEXT;
		if (!current_context()->id)
			return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	}
	if ((needs & UNSAFE_IN_CAPTURE) && check_capture())
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	return injected_failure(name);
}

void leave_call(const CUresult *refusal)
{
	unlock();
}

static struct gpu_counts read_counts(void)
{
	struct gpu_counts copy;

	lock();
	copy = counts;
	unlock();
	return copy;
}

static void set_fault(const char *call, int after, int times, int code)
{
	struct fault *fault = faults;

	lock();
	while (fault->call[0] && strcmp(fault->call, call) != 0)
		fault++;
	if (fault == &faults[sizeof(faults) / sizeof(*faults) - 1])
		violation("too many calls are set to fail");
	*fault = (struct fault){ .after = after, .times = times, .code = code };
	snprintf(fault->call, sizeof(fault->call), "%s", call);
	unlock();
}

static void set_exempt(bool exempt)
{
	thread.exempt = exempt;
}

EXPORT const struct cuda_double cuda_double = { read_counts, set_fault, set_exempt, view_of,
						add_alias };

static void after_fork(void)
{
	const char *afresh = getenv("CUDA_DOUBLE_FORK");

	if (started && afresh && !strcmp(afresh, "1")) {
		forget_streams();
		forget_ranges();
		for (int i = 0; i < DEVICES; i++)
			contexts[i].id = contexts[i].id ? ++last_context_id : 0;
		counts = (struct gpu_counts){ 0 };
	} else if (started) {
		started = false;
		forked = true;
	}
	unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, after_fork);
}

CUresult cuInit(unsigned flags)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	ENTER(ANY_TIME);
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (forked)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (visible && !*visible)
		return CUDA_ERROR_NO_DEVICE;
	started = true;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	ENTER(ANY_TIME);
	*version = 12000;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	switch (error) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		*text = "out of memory";
		break;
	case CUDA_ERROR_NO_DEVICE:
		*text = "no device";
		break;
	case CUDA_ERROR_ILLEGAL_ADDRESS:
		*text = "illegal address";
		break;
	default:
		*text = error < 1000 ? "an error of the double" : NULL;
	}
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(STARTED);
	*count = DEVICES;
	return CUDA_SUCCESS;
}

static bool is_device(int device)
{
	return device >= 0 && device < DEVICES;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER(STARTED);
	*device = ordinal;
	return is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	ENTER(STARTED);
	snprintf(name, size, "test double");
	return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	ENTER(STARTED);
	if (!is_device(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*flags = 0;
	*active = contexts[device].id != 0;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER(STARTED);
	if (!is_device(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*context = &contexts[device];
	contexts[device].references++;
	if (!contexts[device].id) {
		contexts[device].id = ++last_context_id;
		counts.contexts += weight();
	}
	return CUDA_SUCCESS;
}

static void reset(CUcontext context)
{
	drop_work(context);
	release_ranges(context);
	context->id = 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	ENTER(STARTED);
	if (!is_device(device))
		return CUDA_ERROR_INVALID_DEVICE;
	if (!contexts[device].references)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--contexts[device].references)
		reset(&contexts[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
	ENTER(STARTED);
	if (!is_device(device))
		return CUDA_ERROR_INVALID_DEVICE;
	reset(&contexts[device]);
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(STARTED);
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
	ENTER(context ? STARTED : IN_CONTEXT);
	*id = (context ? context : current_context())->id;
	return *id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	ENTER(STARTED);
	if (!context)
		return CUDA_ERROR_INVALID_VALUE;
	if (thread.depth == STACK_DEPTH)
		violation("contexts are pushed and never popped");
	thread.stack[thread.depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	ENTER(STARTED);
	if (!thread.depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (context)
		*context = current_context();
	thread.depth--;
	return CUDA_SUCCESS;
}
