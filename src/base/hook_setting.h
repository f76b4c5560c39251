/* The settings of hooks, which the engine, the core and fi_trace must all read alike. */
#ifndef WEFT_BASE_HOOK_SETTING_H
#define WEFT_BASE_HOOK_SETTING_H

#include "base/text.h"

#define HOOK_PREFIX "ofi_hook_"
#define TRACE_DEFAULT_FOLDER "weft-trace"

#define HOOK_TRACE 1
#define HOOK_PROFILE 2
#define HOOK_UNKNOWN 4

struct word hook_setting(void);

/* Takes the next name off the list, without HOOK_PREFIX. */
bool hook_setting_next(struct word *list, struct word *name);

/* One of the three above, or 0 for a name that is accepted and asks for nothing. */
unsigned int hook_named(struct word name);

/* Writes the absolute path that a value of FI_WEFT_TRACE_DIR stands for. It may be NULL. */
void hook_trace_folder(struct text *path, const char *value);

#endif
