/*
 * The library's warnings, for a tool to show. For each provider that fi_getinfo rules out, the
 * library logs a warning that begins "no match: "; this takes over its log to collect them.
 */
#ifndef WEFT_UTIL_COMMON_REASONS_H
#define WEFT_UTIL_COMMON_REASONS_H

#include <stddef.h>

#include <rdma/fabric.h>

/* Each line is "PROVIDER: reason". */
struct reasons {
	char **lines;
	size_t count;
};

/* From now on prints the library's other warnings, unless FI_LOG_LEVEL asks for its own log. */
void reasons_show_warnings(void);

/*
 * Repeats a query, for its reasons alone. The result lasts until the next call, and is empty
 * under a library that gives none.
 */
const struct reasons *reasons_collect(const char *node, const char *service, uint64_t flags,
				      const struct fi_info *hints);

/* Prints the error and then the reasons, to standard error. */
void reasons_print(int error, const struct reasons *reasons);

#endif
