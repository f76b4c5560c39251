/* The engine's front door: a provider's fi_provider.fabric is one call to this. */
#ifndef WEFT_API_ENGINE_H
#define WEFT_API_ENGINE_H

#include "link/transport_class.h"

int engine_open_fabric(const struct transport_class *transport_class, struct fi_fabric_attr *attr,
		       struct fid_fabric **fabric, void *context);

#endif
