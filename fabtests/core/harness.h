/* What the core's tests share: a clean environment, copies of the fake plug-in, and the log. */
#ifndef FABTESTS_CORE_HARNESS_H
#define FABTESTS_CORE_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "fake.h"

#define assert_contains(text, part)                                                                \
	do {                                                                                       \
		const char *whole = (text);                                                        \
		if (!strstr(whole, part))                                                          \
			fail_msg("\"%s\" is not in:\n%s", part, whole);                            \
	} while (0)

/* Makes an empty directory for the plug-ins, and drops every FI_* variable. */
void harness_begin(void);
void harness_end(void);

/* The path of a file in that directory. The string lasts until the next call. */
const char *harness_path(const char *file);

/* Sets FI_PROVIDER_PATH to the pattern, with the directory in place of each '$'. */
void harness_search(const char *pattern);

/* Copies the plug-in; plugin.c says what a spec is. */
void harness_install(const char *file, const char *spec);

/* Changes the last letter of a string wherever it is in the file. */
void harness_damage(const char *file, const char *string);

/* Collects the log up to this level from now on, as lines of "level provider: message". */
void harness_listen(enum fi_log_level level);

/* What was collected since the last call. */
const char *harness_heard(void);

#endif
