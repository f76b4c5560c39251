/* The table of device runtimes, which are loaded on first use and stay for the process's life. */
#include "memory/device.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <rdma/providers/fi_prov.h>

#include "base/log.h"
#include "base/trim.h"
#include "memory/cuda.h"

#define SEPARATORS ",; \t\r\n"

/* By kind, with the names that the variable FI_HMEM takes. */
static struct {
	const char *name;
	const struct device_runtime *runtime;
	/* 0 until the first use, then 1 or an error. Its store pairs with the load in load_once().
	 */
	atomic_int status;
	struct device_error error;
} kinds[] = {
	[FI_HMEM_SYSTEM] = { .name = "system" },
	[FI_HMEM_CUDA] = { .name = "cuda", .runtime = &cuda_runtime },
	[FI_HMEM_ROCR] = { .name = "rocr" },
	[FI_HMEM_ZE] = { .name = "ze" },
	[FI_HMEM_NEURON] = { .name = "neuron" },
	[FI_HMEM_SYNAPSEAI] = { .name = "synapseai" },
};

int device_fail(struct device_error *error, int status, int code, const char *format, ...)
{
	va_list arguments;

	error->code = code;
	va_start(arguments, format);
	vsnprintf(error->reason, sizeof(error->reason), format, arguments);
	va_end(arguments);
	return status;
}

const char *device_kind_name(enum fi_hmem_iface kind)
{
	return (size_t)kind < ARRAY_SIZE(kinds) ? kinds[kind].name : NULL;
}

void device_define_parameters(void)
{
	fi_param_define(
		NULL, "hmem", FI_PARAM_STRING,
		"The device runtimes that may be loaded, as a list with commas. \"system\" loads "
		"none, and \"none\" also stops offering the capability FI_HMEM (default: all)");
	fi_param_define(NULL, "hmem_disable_p2p", FI_PARAM_BOOL,
			"Move all device memory through host buffers (default: no)");
}

bool device_memory_is_offered(void)
{
	char *value;

	return fi_param_get_str(NULL, "hmem", &value) || !value ||
	       strcasecmp(trim_value(value), "none") != 0;
}

/* The kind that the first `length` bytes name, in any case and with or without FI_HMEM_; or -1. */
static int kind_named(const char *word, size_t length)
{
	size_t prefix = strncasecmp(word, "FI_HMEM_", 8) ? 0 : 8;

	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
		if (strlen(kinds[kind].name) == length - prefix &&
		    !strncasecmp(word + prefix, kinds[kind].name, length - prefix))
			return (int)kind;
	}
	return -1;
}

/* A list that cannot be read leaves nothing out, or a typing error would end in a crash. */
static bool is_left_out(enum fi_hmem_iface kind)
{
	static struct fi_provider weft = { .name = "weft" };
	bool any = false, named = false;
	char *list;

	if (!device_memory_is_offered())
		return true;
	if (fi_param_get_str(NULL, "hmem", &list) || !list)
		return false;
	for (const char *word = list; *(word += strspn(word, SEPARATORS));) {
		size_t length = strcspn(word, SEPARATORS);
		int found = kind_named(word, length);

		if (found < 0) {
			log_warn(&weft, FI_LOG_CORE,
				 "cannot read FI_HMEM=\"%.200s\": it takes a list such as "
				 "\"system,cuda\"; using the default\n",
				 list);
			return false;
		}
		any = true;
		named |= found == (int)kind;
		word += length;
	}
	return any && !named;
}

static int load_once(enum fi_hmem_iface kind)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	int status = atomic_load_explicit(&kinds[kind].status, memory_order_acquire);

	if (status)
		return status;
	pthread_mutex_lock(&mutex);
	status = kinds[kind].status;
	if (!status && is_left_out(kind))
		status = device_fail(&kinds[kind].error, -FI_ENOSYS, 0, "FI_HMEM leaves out %s",
				     kinds[kind].name);
	if (!status)
		status = kinds[kind].runtime->load(&kinds[kind].error);
	kinds[kind].status = status = status ? status : 1;
	pthread_mutex_unlock(&mutex);
	return status;
}

const struct device_runtime *device_runtime_get(enum fi_hmem_iface kind, struct device_error *error)
{
	if (!device_kind_name(kind))
		device_fail(error, 0, 0, "%d is no kind of memory", (int)kind);
	else if (!kinds[kind].runtime)
		device_fail(error, 0, 0, "Weft has no runtime for %s", kinds[kind].name);
	else if (load_once(kind) < 0)
		*error = kinds[kind].error;
	else
		return kinds[kind].runtime;
	return NULL;
}

int device_locate(const void *address, struct device_memory *memory, struct device_error *error)
{
	int found = 0;

	for (size_t kind = 0; kind < ARRAY_SIZE(kinds) && !found; kind++) {
		if (kinds[kind].runtime && load_once(kind) > 0)
			found = kinds[kind].runtime->locate(address, memory, error);
	}
	return found;
}

bool device_load_runtimes(const struct fi_provider *provider)
{
	bool any = false;

	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
		if (!kinds[kind].runtime)
			continue;
		if (load_once(kind) > 0)
			any = true;
		else
			log_info(provider, FI_LOG_DOMAIN, "no %s memory: %s\n", kinds[kind].name,
				 kinds[kind].error.reason);
	}
	return any;
}
