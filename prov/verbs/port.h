/*
 * The host's RDMA ports, once for each IP address that leads to one. rdma_cm makes that mapping,
 * so the choice of GID, RoCE version, VLAN and partition is the kernel's, and never a fixed index.
 *
 * An InfiniBand port that no routable address leads to is listed by its GID, which has the form of
 * an IPv6 address, on an interface that is named after the device.
 */
#ifndef WEFT_VERBS_PORT_H
#define WEFT_VERBS_PORT_H

#include <rdma/rdma_cma.h>
#include <string.h>

#include "inet/interface.h"

struct verbs_port {
	char device[IBV_SYSFS_NAME_MAX];
	uint8_t number;
	bool iwarp;
	bool by_gid;
	struct inet_interface interface;
	union ibv_gid gid;
	uint16_t partition;
	struct ibv_device_attr limits;
	struct ibv_port_attr attributes;
};

struct verbs_ports {
	struct verbs_port *items; /* from malloc() */
	size_t count;
};

/*
 * The ports that are up. Returns 0 with at least one, -FI_ENOMEM, or -FI_ENODATA after one warning
 * that begins "no match: ". Without a device it opens nothing. If it `explains`, it also warns of
 * each active port that it passes over.
 */
int verbs_list_ports(struct fi_provider *provider, bool explains, struct verbs_ports *ports);

static inline union inet_address verbs_gid_address(const void *gid, uint16_t port)
{
	union inet_address result = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };

	memcpy(&result.v6.sin6_addr, gid, sizeof(result.v6.sin6_addr));
	return result;
}

/* The warning for an active port that gets no entry. */
void verbs_pass_over(struct fi_provider *provider, const char *device, unsigned int port,
		     const char *why);

/* The entry's fi_nic(3) attributes, or NULL without memory. */
struct fid_nic *verbs_describe_port(const struct verbs_port *port);

/* The largest payload of one packet. */
static inline size_t verbs_port_mtu(const struct verbs_port *port)
{
	return (size_t)128 << port->attributes.active_mtu;
}

#endif
