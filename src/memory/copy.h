/* The CPU's copy between two pieces of host memory. */
#ifndef WEFT_MEMORY_COPY_H
#define WEFT_MEMORY_COPY_H

#include <string.h>

#include "base/compiler.h"

/* Up to this size, the call is most of what memcpy costs. */
#define COPY_INLINE_LIMIT 32

static inline void copy_inline(void *to, const void *from, size_t length)
{
	char *target = to;
	const char *source = from;

	if (likely(length - 8 <= 8)) {
		memcpy(target, source, 8);
		memcpy(target + length - 8, source + length - 8, 8);
	} else if (length > 16) {
		memcpy(target, source, 16);
		memcpy(target + length - 16, source + length - 16, 16);
	} else if (length >= 4) {
		memcpy(target, source, 4);
		memcpy(target + length - 4, source + length - 4, 4);
	} else if (length) {
		target[0] = source[0];
		target[length / 2] = source[length / 2];
		target[length - 1] = source[length - 1];
	}
}

void copy_long(void *to, const void *from, size_t length);

static inline void copy_bytes(void *to, const void *from, size_t length)
{
	if (likely(length <= COPY_INLINE_LIMIT))
		copy_inline(to, from, length);
	else
		copy_long(to, from, length);
}

#endif
