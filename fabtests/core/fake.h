/* A provider that moves no data, and serves the core's tests as a built-in and as a plug-in. */
#ifndef FABTESTS_CORE_FAKE_H
#define FABTESTS_CORE_FAKE_H

#include <rdma/providers/fi_log.h>

/* The flags of a nested fi_getinfo, as existing plug-ins pass them. */
#define CORE_PROV_ONLY (UINT64_C(1) << 59)
#define HIDDEN (UINT64_C(1) << 60)
#define OFFLOAD_PROV_ONLY (UINT64_C(1) << 61)

/* What a fake's fi_fabric returns. */
struct fake_fabric {
	struct fid_fabric fabric;
	const struct fi_provider *owner;
	struct fid_fabric *lower; /* of a utility provider or a hook */
	char asked_as[64];	  /* the prov_name that it was given */
};

/*
 * A plain fake offers an RDM and a MSG entry, in the fabric "net" and the domain "NAME0". It has
 * no FI_HMEM, which it explains, and no FI_MULTICAST, which it does not. One named "ofi_..." layers
 * an RDM entry over each MSG entry of the others.
 */
int fake_getinfo(struct fi_provider *self, uint32_t version, const struct fi_info *hints,
		 struct fi_info **info);
int fake_open(struct fi_provider *self, struct fi_fabric_attr *attr, struct fid_fabric **fabric);

/* Counts its own copies in the int that prov_attr points to, if any. */
struct fid_nic *fake_nic(int *count);

#endif
