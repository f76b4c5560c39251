/* Keeps this copy of the engine loaded, whatever the program or the core does with dlclose. */
#ifndef WEFT_BASE_LIBRARY_H
#define WEFT_BASE_LIBRARY_H

#include <dlfcn.h>
#include <stddef.h>

/* Returns a handle for dlclose, or NULL if the engine is part of the program. */
static inline void *library_hold(void)
{
	Dl_info self;

	return dladdr((void *)library_hold, &self) ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
						   : NULL;
}

#endif
