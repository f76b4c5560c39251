/* The CUDA driver, for tools that use a GPU themselves, as a program would. */
#ifndef WEFT_UTIL_COMMON_TOOL_CUDA_H
#define WEFT_UTIL_COMMON_TOOL_CUDA_H

#include "memory/cuda_driver.h"

extern struct tool_cuda {
	CUDA_LIBRARY_CALLS(CUDA_MEMBER)
	CUDA_PROGRAM_CALLS(CUDA_MEMBER)
} cuda;

/* Loads the driver, fills in `cuda` and calls cuInit. Returns NULL, or why it could not. */
const char *tool_cuda_start(void);

/* Calls the driver, and ends the tool if that fails. */
#define MUST_CUDA(name, ...) tool_cuda_check(cuda.name(__VA_ARGS__), #name)
void tool_cuda_check(CUresult result, const char *call);

#endif
