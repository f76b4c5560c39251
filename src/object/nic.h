/* The description of a network device that an entry carries; see fi_nic(3). */
#ifndef WEFT_OBJECT_NIC_H
#define WEFT_OBJECT_NIC_H

#include <rdma/fabric.h>

/*
 * A description with zeroed device, bus and link attributes, or NULL without memory. Its strings
 * must come from malloc(): fi_close() frees them and FI_DUP copies them. prov_attr stays NULL.
 */
struct fid_nic *nic_new(void);

#endif
