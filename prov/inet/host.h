/* What the engine asks about the hosts behind IP addresses. */
#ifndef WEFT_INET_HOST_H
#define WEFT_INET_HOST_H

#include "link/transport_class.h"

extern const struct host_ops inet_hosts;

#endif
