/*
 * Closing the descriptors of idle channels when the process runs short of them, so that its limit
 * does not bound the number of peers. A parked channel loses nothing, and works again on demand.
 */
#ifndef WEFT_PROTOCOL_PARKING_H
#define WEFT_PROTOCOL_PARKING_H

#include "protocol/port.h"

void parking_init(struct port *port);

#endif
