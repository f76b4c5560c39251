/* The engine's entry point: a provider's fi_provider.fabric is one call to this. */
#ifndef WEFT_API_ENGINE_H
#define WEFT_API_ENGINE_H

#include "link/transport_class.h"

int engine_open_fabric(const struct transport_class *transport_class, struct fi_fabric_attr *attr,
		       struct fid_fabric **fabric, void *context);

/*
 * Sees the arguments of every later engine_open_fabric(), and returns 0 or an error. It may replace
 * the context, and set *composite to an allocation that the fabric then owns.
 */
typedef int engine_composer(const struct transport_class *transport_class,
			    const struct fi_fabric_attr *attr, void **context,
			    struct composite **composite);

void engine_set_composer(engine_composer *composer);

#endif
