/*
 * Closing the descriptors of idle channels, so that the process's limit does not bound the number
 * of peers. That is done when descriptors run short, and for peers that have left the AV. A parked
 * channel loses nothing, and works again on demand.
 */
#ifndef WEFT_PROTOCOL_SESSION_PARKING_H
#define WEFT_PROTOCOL_SESSION_PARKING_H

#include "protocol/session/transport.h"

void parking_init(struct transport *transport);

/* A peer has been removed from the AV. */
void parking_sweep_soon(struct transport *transport);

/* A session has been parked: probe its peer now and then, so that a death is noticed. */
void parking_watch(struct transport *transport);

/* False while the descriptors that are left are needed for accepting. */
bool parking_may_connect(struct transport *transport);

#endif
