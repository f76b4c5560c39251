/* An Omni-Path adapter as sysfs describes it, and the route that our packets take through it. */
#ifndef WEFT_OPX_ADAPTER_H
#define WEFT_OPX_ADAPTER_H

#include <rdma/providers/fi_prov.h>

#include "base/compiler.h"

#define ADAPTER_UNIT_LIMIT 32
#define ADAPTER_DIRECTORY "/sys/class/infiniband"

struct adapter {
	struct fi_provider *provider; /* for the log */
	char name[16];		      /* "hfi1_0" */
	uint64_t subnet;
	unsigned int gigabits;
	uint16_t lid;

	uint16_t pkey;
	uint8_t service_level;
	uint8_t service_class;
	uint8_t lane;
	size_t mtu; /* the lane's largest payload */
};

bool adapter_exists(const char *name);

/*
 * Describes an adapter that exists, with the route that FI_OPX_SL and FI_OPX_PKEY ask for.
 * Returns 0, or a negative error after logging why it cannot be used.
 */
int adapter_probe(struct fi_provider *provider, const char *name, struct adapter *adapter);

/* The port's LID as it is now, or 0 while the port is not active. */
uint16_t adapter_read_lid(const struct adapter *adapter);

#endif
