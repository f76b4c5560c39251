/* The providers that configure chose to build into the library. */
#include "config.h"

#include "core/source.h"

#define DECLARE(name) struct fi_provider *name##_provider_ini(void);
#define ENTRY(name) { #name, name##_provider_ini },

BUILTIN_PROVIDERS(DECLARE)

const struct builtin_provider core_builtin_providers[] = { BUILTIN_PROVIDERS(ENTRY){ NULL, NULL } };
