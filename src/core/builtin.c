/* The providers that configure chose to build into the library. */
#include "config.h"

#include "core/source.h"

void lnx_attach(void);

/* lnx itself may be a plug-in, and still link a network that is built in; see prov/lnx/lnx.h. */
#define DECLARE(name)                                                                              \
	struct fi_provider *name##_provider_ini(void);                                             \
	static struct fi_provider *start_##name(void)                                              \
	{                                                                                          \
		lnx_attach();                                                                      \
		return name##_provider_ini();                                                      \
	}
#define ENTRY(name) { #name, start_##name },

BUILTIN_PROVIDERS(DECLARE)

const struct builtin_provider core_builtin_providers[] = { BUILTIN_PROVIDERS(ENTRY){ NULL, NULL } };
