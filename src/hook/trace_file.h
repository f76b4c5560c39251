/*
 * The process's trace file: a JSON array with one event on each line. It is made at the first
 * event, and written through a mapping, so a process that is killed loses nothing.
 *
 * A new event goes behind the closing bracket, with a bracket of its own. One store then turns the
 * old bracket into a comma. So up to the first line that ends in a bracket, the file is whole at
 * any moment. Spaces follow, until exit cuts them off.
 */
#ifndef WEFT_HOOK_TRACE_FILE_H
#define WEFT_HOOK_TRACE_FILE_H

#include "hook/event.h"

/* The folder may be NULL. */
void trace_file_configure(const char *folder, size_t size_limit);

int trace_file_pid(void);

void trace_file_append(const struct event *event);

/* The last fabric has closed: marks the timeline as whole, or says what it lacks. */
void trace_file_conclude(void);

void trace_file_close(void);

/* In a forked child. */
void trace_file_forget(void);

#endif
