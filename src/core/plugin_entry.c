/*
 * The one export of a plug-in. This file is compiled into each, with PROVIDER_INI naming the
 * provider's own entry point.
 */
#include <rdma/providers/fi_prov.h>

#include "base/descriptor.h"

struct fi_provider *PROVIDER_INI(void);
struct fi_provider *fi_prov_ini(void);
void lnx_attach(void);

FI_EXT_INI
{
	/* Now, and not at first use, so that the core can put its own fork handler ahead. */
	descriptor_watch_forks();
	lnx_attach();
	return PROVIDER_INI();
}
