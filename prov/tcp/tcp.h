/* The TCP link, for the tcp provider and for those that combine it with another link. */
#ifndef WEFT_TCP_TCP_H
#define WEFT_TCP_TCP_H

#include "link/link.h"

/* Defines the parameters that the link, and inet_discover(), read from this provider. */
void tcp_define_parameters(struct fi_provider *provider);

/* Its addresses are inet_addresses. The name is final on return, if the link listens. */
int tcp_open_link(const struct link_config *config, struct link **link);

#endif
