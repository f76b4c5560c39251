/* Errors, argument parsing, time and payloads for the tools; see tool.h. */
#include "tool.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

void fail(int status, const char *format, ...)
{
	char message[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	fflush(stdout);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
	exit(status > 0 && status < 256 ? status : 1);
}

void fail_call(ssize_t result, const char *call)
{
	fail((int)-result, "%s: %zd (%s)", call, result, fi_strerror((int)-result));
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size ? size : 1);

	if (!memory)
		fail(ENOMEM, "no memory for %zu items of %zu bytes", count, size);
	return memory;
}

void *enlarge(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	array = reallocarray(array, 2 * count + 1, size);
	if (!array)
		fail(ENOMEM, "no memory for %zu items of %zu bytes", count, size);
	return array;
}

char *duplicate(const char *text)
{
	return text ? memcpy(allocate(strlen(text) + 1, 1), text, strlen(text)) : NULL;
}

int finish_output(int status)
{
	if (fflush(stdout) || ferror(stdout))
		fail(1, "cannot write the output: %s", strerror(errno));
	return status;
}

/* Returns what follows the leading decimal number, or NULL if there is none or it overflows. */
static const char *leading_number(const char *text, uint64_t *value)
{
	char *rest;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &rest, 10);
	return errno ? NULL : rest;
}

uint64_t parse_count(const char *option, const char *text, uint64_t least, uint64_t most)
{
	uint64_t value = 0;
	const char *rest = leading_number(text, &value);

	if (!rest || *rest || value < least || value > most)
		fail(1, "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"",
		     option, least, most, text);
	return value;
}

uint64_t parse_size(const char *option, const char *text, uint64_t most)
{
	static const char units[] = "kmg";
	uint64_t value = 0;
	const char *rest = leading_number(text, &value);
	const char *unit = rest && *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
	unsigned shift = unit ? 10 * (unsigned)(unit - units + 1) : 0;

	if (unit)
		rest += strcasecmp(rest + 1, "ib") ? 1 : 2;
	if (!rest || (*rest && strcasecmp(rest, "b") != 0) || value > most >> shift)
		fail(1,
		     "%s takes a size such as 8, 64k or 1MiB, up to %" PRIu64 " bytes, not \"%s\"",
		     option, most, text);
	return value << shift;
}

double parse_seconds(const char *option, const char *text, double most)
{
	char *rest;
	double value = strtod(text, &rest);

	if (*rest || !(value > 0 && value <= most))
		fail(1, "%s takes seconds, above 0 and up to %g, not \"%s\"", option, most, text);
	return value;
}

int parse_choice(const char *option, const char *text, const char *const *choices)
{
	char list[512] = "";

	for (int i = 0; choices[i]; i++) {
		size_t used = strlen(list);

		if (!strcasecmp(text, choices[i]))
			return i;
		snprintf(list + used, sizeof(list) - used, "%s%s", i ? ", " : "", choices[i]);
	}
	fail(1, "%s takes one of %s, not \"%s\"", option, list, text);
}

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Written only while no alarm is set, so the handler never sees half a message. */
static char overdue_message[512];

static void on_overdue(int signal_number)
{
	(void)!write(STDERR_FILENO, overdue_message, strlen(overdue_message));
	_exit(ETIMEDOUT);
}

void time_limit(unsigned seconds, const char *format, ...)
{
	char step[256];
	va_list arguments;

	alarm(0);
	va_start(arguments, format);
	vsnprintf(step, sizeof(step), format, arguments);
	va_end(arguments);
	snprintf(overdue_message, sizeof(overdue_message), "%s: gave up after %u s: %s\n",
		 program_invocation_short_name, seconds, step);
	signal(SIGALRM, on_overdue);
	alarm(seconds);
}

/* No byte is zero, so a buffer that was cleared and never written fails at any size. */
static uint64_t payload_word(uint64_t seed, size_t offset)
{
	uint64_t mixed = (seed * 0x2545f4914f6cdd1d + offset + 1) * 0x9e3779b97f4a7c15;

	return htole64((mixed ^ mixed >> 29) | 0x0101010101010101);
}

void payload_fill(void *buffer, size_t size, uint64_t seed)
{
	size_t whole = size & ~(size_t)7;
	uint64_t word;

	for (size_t at = 0; at < whole; at += 8) {
		word = payload_word(seed, at);
		memcpy((char *)buffer + at, &word, 8);
	}
	word = payload_word(seed, whole);
	memcpy((char *)buffer + whole, &word, size - whole);
}

void payload_check(const void *buffer, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += 8) {
		const char *found = (const char *)buffer + at;
		uint64_t word = payload_word(seed, at);

		if (size - at >= 8 ? memcmp(found, &word, 8) : memcmp(found, &word, size - at))
			fail(EIO, "a payload of %zu bytes arrived with wrong data near byte %zu",
			     size, at);
	}
}

static int find_library(struct dl_phdr_info *object, size_t size, void *path)
{
	return strstr(object->dlpi_name, "libfabric.so") && realpath(object->dlpi_name, path);
}

const char *library_path(void)
{
	static char path[PATH_MAX];

	return dl_iterate_phdr(find_library, path) ? path : "(linked into the program)";
}
