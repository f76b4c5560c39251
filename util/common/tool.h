/*
 * What every command-line tool needs: a fatal error, strict parsing of arguments, the clock, a
 * time limit and test payloads. A tool ends at its first error, so nothing here returns one.
 */
#ifndef WEFT_UTIL_COMMON_TOOL_H
#define WEFT_UTIL_COMMON_TOOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#include <rdma/fabric.h>

#define API_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Prints "TOOL: message" and exits with status, or with 1 if status does not fit in a byte. */
_Noreturn void fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Ends the tool, with the error number as its status, if the named call returned -FI_E*. */
_Noreturn void fail_call(ssize_t result, const char *call);

static inline void must(ssize_t result, const char *call)
{
	if (result < 0)
		fail_call(result, call);
}

/* Zeroed memory. */
void *allocate(size_t count, size_t size);
/* Makes room for one more in an array that has `count`, and that only this has grown. */
void *enlarge(void *array, size_t count, size_t size);
/* NULL stays NULL. */
char *duplicate(const char *text);
/* Returns status, unless standard output could not be written. */
int finish_output(int status);

/* These exit with 1, and name the option, unless the whole text is a value within the range. */
uint64_t parse_count(const char *option, const char *text, uint64_t least, uint64_t most);
uint64_t parse_size(const char *option, const char *text, uint64_t most); /* 8, 64k, 1MiB */
double parse_seconds(const char *option, const char *text, double most);
/* The index of text, in any letter case, in a list that ends with NULL. */
int parse_choice(const char *option, const char *text, const char *const *choices);

double seconds_now(void);

/* Ends the tool with ETIMEDOUT unless called again in time. 0 seconds lifts the limit. */
void time_limit(unsigned seconds, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A pattern that differs by seed and by position, so that stale or shifted data shows. */
void payload_fill(void *buffer, size_t size, uint64_t seed);
void payload_check(const void *buffer, size_t size, uint64_t seed);

/* The file that the loader chose for libfabric.so.1, with links resolved. */
const char *library_path(void);

#endif
