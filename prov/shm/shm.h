/* The shared-memory link, for the shm provider and for those that combine it with another link. */
#ifndef WEFT_SHM_SHM_H
#define WEFT_SHM_SHM_H

#include "link/link.h"

/* Defines the parameters that the link reads from this provider. */
void shm_define_parameters(struct fi_provider *provider);

/*
 * Its addresses are C strings. Connecting to one that nobody holds fails at once, and -FI_EBUSY
 * means a listener whose backlog is full.
 */
int shm_open_link(const struct link_config *config, struct link **link);

#endif
