/*
 * Above about 2 KiB, memcpy uses x86's string instruction. On AMD's Zen 3 that is 30 times slower
 * if the target is 1 to 31 bytes further into its page than the source is. A large buffer from
 * malloc starts 16 bytes into its page, and many others at 0. On Zen 5, a few KiB that another core
 * has cached take twice as long by that instruction as by memcpy's loop.
 */
#include "memory/copy.h"

#define VECTOR_COPY_LIMIT 2048
#define STRING_COPY_MIN ((size_t)16 * 1024)
#define ALIAS_PERIOD 4096
#define ALIAS_DISTANCE 31
#define STRIDE ((size_t)2 * CACHE_LINE)
#define FETCH_AHEAD 1024

typedef char vector __attribute__((vector_size(16), aligned(1), may_alias));

/* Loading all of a stride first keeps its loads clear of the stores that alias them. */
static inline void copy_stride(char *to, const char *from)
{
	vector parts[STRIDE / sizeof(vector)];

#pragma GCC unroll 8
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parts[i] = ((const vector *)from)[i];
#pragma GCC unroll 8
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		((vector *)to)[i] = parts[i];
}

/* The source is often in another core's cache, so it is asked for early, but never past its end. */
static out_of_line void copy_by_vectors(char *to, const char *from, size_t length)
{
	for (; length >= STRIDE; to += STRIDE, from += STRIDE, length -= STRIDE) {
		if (length >= FETCH_AHEAD + STRIDE) {
			__builtin_prefetch(from + FETCH_AHEAD);
			__builtin_prefetch(from + FETCH_AHEAD + CACHE_LINE);
		}
		copy_stride(to, from);
	}
	memcpy(to, from, length);
}

static out_of_line void copy_in_parts(char *to, const char *from, size_t length)
{
	size_t at = 0, part = VECTOR_COPY_LIMIT;

	/* Hides the size from gcc, which would use the string instruction itself. */
	__asm__("" : "+r"(part));
	for (; length - at > part; at += part)
		memcpy(to + at, from + at, part);
	memcpy(to + at, from + at, length - at);
}

void copy_long(void *to, const void *from, size_t length)
{
	if (length <= VECTOR_COPY_LIMIT)
		memcpy(to, from, length);
	else if (length < STRING_COPY_MIN)
		copy_in_parts(to, from, length);
	else if (unlikely(((uintptr_t)to - (uintptr_t)from - 1) % ALIAS_PERIOD < ALIAS_DISTANCE))
		copy_by_vectors(to, from, length);
	else
		memcpy(to, from, length);
}
