/*
 * A provider that has nothing for a request says why, in a warning that begins "no match: ".
 * That matters only if no other provider matches either, so fi_getinfo holds such lines back
 * until it knows, and then writes them as warnings or as mere information.
 */
#ifndef CORE_REASONS_H
#define CORE_REASONS_H

#include "core/log.h"

#define CORE_NO_MATCH "no match: "

/* Logs a reason in a provider's name, or in the core's for NULL. */
#define CORE_REASON(provider, ...) FI_WARN(provider, FI_LOG_CORE, CORE_NO_MATCH __VA_ARGS__)

/* What one call of fi_getinfo holds. A nested call adds to the outermost one's. */
struct reasons {
	struct held_line *first;
	bool nested;
};

void core_reasons_begin(struct reasons *reasons);

/* Writes the held lines at this level, each once. */
void core_reasons_end(struct reasons *reasons, enum fi_log_level level);

/* Keeps a copy of the line, if it is a reason and this thread is inside fi_getinfo. */
bool core_reasons_hold(const struct log_line *line);

/* Whether this thread holds a reason of that provider's. */
bool core_reasons_given(const struct fi_provider *provider);

#endif
