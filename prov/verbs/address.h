/* The addresses of all three endpoint types: IP addresses, and FI_ADDR_IB_UD for datagrams. */
#ifndef WEFT_VERBS_ADDRESS_H
#define WEFT_VERBS_ADDRESS_H

#include "verbs/port.h"

/*
 * In host order, as every libfabric lays it out. One that was made from a node and a service has
 * no queue pair yet, and holds the IP address in place of the GID.
 */
struct verbs_ud_address {
	uint8_t gid[16];
	uint32_t queue_pair;
	uint16_t lid;
	uint16_t partition;
	uint16_t service;
	uint8_t level;
	uint8_t padding[5];
};

static_assert(sizeof(struct verbs_ud_address) == 32, "the address crosses the wire");

extern const struct address_ops verbs_addresses;

struct verbs_ud_address verbs_ud_at_port(const struct verbs_port *port, uint16_t service);
struct verbs_ud_address verbs_ud_from_inet(const union inet_address *address);
union inet_address verbs_ud_to_inet(const struct verbs_ud_address *address);

/* Whether a source address stands for the port, by its GID or by its IP address. */
bool verbs_ud_names_port(const struct verbs_ud_address *address, const struct verbs_port *port);

#endif
