/* Turns a provider's offers (see offer.h) into the answer to fi_getinfo(). */
#ifndef WEFT_OBJECT_HINTS_H
#define WEFT_OBJECT_HINTS_H

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

/*
 * Consumes the offers, and leaves in *result those that can meet the hints, in order and each
 * tailored to them. NULL hints accept everything. Addresses in the hints are not looked at: they
 * are the provider's business, and prov_name is the core's.
 *
 * Returns 0, -FI_ENOMEM, or -FI_ENODATA after one warning that begins "no match: ".
 */
int hints_select(const struct fi_provider *provider, uint32_t version, const struct fi_info *hints,
		 struct fi_info *offers, struct fi_info **result);

#endif
