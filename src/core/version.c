/* The API version that this library implements. */
#include <rdma/fabric.h>

#include "core/export.h"

CORE_EXPORT uint32_t fi_version(void)
{
	return FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
}
