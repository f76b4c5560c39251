/* Addresses are strings. One that begins "fi_shm://" is only the stem of an endpoint's name. */
#ifndef WEFT_SHM_ADDRESS_H
#define WEFT_SHM_ADDRESS_H

#include "link/transport_class.h"

extern const struct address_ops shm_addresses;

/* The name that an endpoint takes, given its source address or NULL. */
int shm_make_name(const char *source, char name[ADDRESS_MAX]);

#endif
