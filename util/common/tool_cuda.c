/* Starts the CUDA driver for a tool; see tool_cuda.h. */
#include "tool_cuda.h"

#include <dlfcn.h>
#include <errno.h>

#include "tool.h"

struct tool_cuda cuda;

static const char *describe(CUresult result, const char *call)
{
	static char text[200];
	const char *words = NULL;

	cuda.cuGetErrorString(result, &words);
	snprintf(text, sizeof(text), "%s: %s (CUDA error %u)", call,
		 words ? words : "unknown error", result);
	return text;
}

const char *tool_cuda_start(void)
{
	static const struct cuda_symbol symbols[] = { CUDA_LIBRARY_CALLS(CUDA_SYMBOL)
							      CUDA_PROGRAM_CALLS(CUDA_SYMBOL) };
	void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
	CUresult result;

	if (!library)
		return dlerror();
	for (size_t i = 0; i < COUNT_OF(symbols); i++)
		if (!(*symbols[i].address = dlsym(library, symbols[i].name)))
			return dlerror();
	result = cuda.cuInit(0);
	return result ? describe(result, "cuInit") : NULL;
}

void tool_cuda_check(CUresult result, const char *call)
{
	if (result)
		fail(EIO, "%s", describe(result, call));
}
