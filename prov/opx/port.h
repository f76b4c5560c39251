/* A context as a packet port for the reliable link. */
#ifndef WEFT_OPX_PORT_H
#define WEFT_OPX_PORT_H

#include "opx/adapter.h"
#include "reliable/port.h"

/* Takes a context of the adapter. Only ports that were given the same job hear each other. */
int opx_port_open(const struct adapter *adapter, const char *job, struct packet_port **port);

#endif
