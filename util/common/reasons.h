/*
 * Why fi_getinfo found nothing. The library logs a warning that begins "no match: " for each
 * provider it ruled out; this takes over the library's log to collect them.
 */
#pragma once

#include <stddef.h>

#include <rdma/fabric.h>

struct reasons {
	char **lines;
	size_t count;
};

/* Repeats a query that failed. The result is empty under a library that gives no reasons. */
const struct reasons *reasons_collect(const char *node, const char *service, uint64_t flags,
				      const struct fi_info *hints);

/* Prints the error and then the reasons, to standard error. */
void reasons_print(int error, const struct reasons *reasons);
