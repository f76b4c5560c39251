/* The provider's answer to fi_getinfo(). */
#ifndef WEFT_OPX_DISCOVERY_H
#define WEFT_OPX_DISCOVERY_H

#include <rdma/providers/fi_prov.h>

int opx_discover(struct fi_provider *provider, uint32_t version, const char *node,
		 const char *service, uint64_t flags, const struct fi_info *hints,
		 struct fi_info **result);

#endif
