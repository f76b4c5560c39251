/* The providers of this process. Each is loaded by the first call that could use it. */
#ifndef CORE_REGISTRY_H
#define CORE_REGISTRY_H

#include "core/registry_view.h"

/* Whether to load a source that is expected to hold the provider of this name. */
typedef bool source_wanted(const char *name, bool name_is_certain, const void *argument);

/*
 * Loads the wanted sources and describes all of them; one that is not loaded is "ruled out".
 * The caller frees the view, and may call its providers with no lock held. NULL if out of memory.
 */
struct provider_view *core_registry_load(source_wanted *wanted, const void *argument);

/* The same for every provider but the plug-ins that FI_PROVIDER rules out. */
struct provider_view *core_registry_load_all(void);

/* The active provider of that name, or NULL. */
const struct provider_origin *core_registry_find(const struct provider_view *view,
						 const char *name);

/* Unloads everything. It runs when the library is unloaded; a later call starts afresh. */
void core_registry_reset(void);

#endif
