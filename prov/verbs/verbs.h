/*
 * The verbs transport, for the verbs provider and for any other that wants its link. Each call
 * reads the parameters of the provider that it is given, directly or through the domain.
 */
#ifndef WEFT_VERBS_VERBS_H
#define WEFT_VERBS_VERBS_H

#include "inet/discovery.h"
#include "link/link.h"

/* Call it from the entry point. It defines "iface" and the port range as well. */
void verbs_define_parameters(struct fi_provider *provider);

/*
 * The offers for hints_select(), of one endpoint type or, for FI_EP_UNSPEC, of all three. The
 * nearest device comes first. A domain is a device, and a fabric is an IP subnet.
 *
 * Returns 0, -FI_ENOMEM, or -FI_ENODATA after one warning that begins "no match: ".
 */
int verbs_discover(struct fi_provider *provider, const struct inet_query *query,
		   enum fi_ep_type type, struct fi_info **offers);

/* For struct transport_class. The link needs a domain that was opened so, and takes inet_addresses.
 */
int verbs_open_domain(struct domain *domain);
void verbs_close_domain(struct domain *domain);
int verbs_open_link(const struct link_config *config, struct link **link);
int verbs_open_rail(const struct link_config *config, const char *device, struct link **link);

#endif
