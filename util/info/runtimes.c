/*
 * The device runtimes (--hmem). It loads each with the engine's own code, so its reasons are those
 * of a domain that asks for FI_HMEM. Unlike the library, it then starts the driver, to list
 * devices.
 */
#include "../common/tool_cuda.h"
#include "info.h"
#include "memory/device.h"

static void put_cuda(void)
{
	const char *problem = tool_cuda_start();
	int version, count;

	if (problem) {
		printf("found, but the driver does not start: %s\n", problem);
		return;
	}
	MUST_CUDA(cuDriverGetVersion, &version);
	MUST_CUDA(cuDeviceGetCount, &count);
	printf("found, a driver for CUDA %d.%d\n", version / 1000, version % 1000 / 10);
	for (int i = 0; i < count; i++) {
		CUdevice device;
		char name[256];

		MUST_CUDA(cuDeviceGet, &device, i);
		MUST_CUDA(cuDeviceGetName, name, sizeof(name), device);
		printf("    device %d: %s\n", i, name);
	}
}

int report_runtimes(struct query *query)
{
	for (enum fi_hmem_iface kind = FI_HMEM_CUDA; device_kind_name(kind); kind++) {
		struct device_error error;

		printf("%s: ", device_kind_name(kind));
		if (!device_runtime_get(kind, &error))
			printf("not available: %s\n", error.reason);
		else if (kind == FI_HMEM_CUDA)
			put_cuda();
		else
			puts("found");
	}
	puts("A program that sets FI_SET_OPS_HMEM_OVERRIDE can use memory of any kind.");
	return 0;
}
