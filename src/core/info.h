/* Converts struct fi_info between the sizes that older programs know and the current ones. */
#ifndef CORE_INFO_H
#define CORE_INFO_H

#include <rdma/fabric.h>

/* How many bytes of each struct a caller knows. Fields were only ever appended. */
struct info_sizes {
	size_t info, tx, rx, ep, domain, fabric;
};

extern const struct info_sizes core_current_sizes;

/* An entry and its attributes in one piece. It borrows the original's strings and addresses. */
struct flat_info {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
};

/* Copies what the caller knows and zeroes the rest. Missing attributes stay missing. */
struct fi_info *core_info_widen(struct flat_info *flat, const struct fi_info *info,
				const struct info_sizes *sizes);

/* Frees what a caller with these sizes would not see, and so would leak. */
void core_info_narrow(struct fi_info *list, const struct info_sizes *sizes);

void core_info_free(struct fi_info *list, const struct info_sizes *sizes);

#endif
