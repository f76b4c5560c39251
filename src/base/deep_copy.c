/* Copies the parts of a struct fi_info. Each becomes a block of its own from malloc. */
#include "base/deep_copy.h"

#include <stdlib.h>
#include <string.h>

/* A failure leaves NULL in its place, so that a half-made copy can be freed like any other. */
static void *copy(const void *original, size_t size, bool *failed)
{
	void *block;

	if (!original)
		return NULL;
	block = malloc(size ? size : 1);
	*failed |= !block;
	return block ? memcpy(block, original, size) : NULL;
}

static char *copy_string(const char *original, bool *failed)
{
	return original ? copy(original, strlen(original) + 1, failed) : NULL;
}

/* FI_AV_AUTH_KEY is no size: it says that the keys are in the address vector. */
static uint8_t *copy_key(const uint8_t *key, size_t size, bool *failed)
{
	return size == FI_AV_AUTH_KEY ? NULL : copy(key, size, failed);
}

static struct fid_nic *copy_nic(struct fid_nic *nic, bool *failed)
{
	struct fid_nic *duplicate = NULL;
	int error;

	if (!nic || !FI_CHECK_OP(nic->fid.ops, struct fi_ops, control))
		return NULL;
	error = fi_control(&nic->fid, FI_DUP, &duplicate);
	*failed |= error && error != -FI_ENOSYS;
	return error ? NULL : duplicate;
}

bool info_deepen(struct fi_info *info)
{
	struct fi_fabric_attr *fabric;
	struct fi_domain_attr *domain;
	struct fi_ep_attr *ep;
	bool failed = false;

	info->next = NULL;
	info->src_addr = copy(info->src_addr, info->src_addrlen, &failed);
	info->dest_addr = copy(info->dest_addr, info->dest_addrlen, &failed);
	info->nic = copy_nic(info->nic, &failed);
	info->tx_attr = copy(info->tx_attr, sizeof(*info->tx_attr), &failed);
	info->rx_attr = copy(info->rx_attr, sizeof(*info->rx_attr), &failed);
	info->ep_attr = ep = copy(info->ep_attr, sizeof(*ep), &failed);
	info->domain_attr = domain = copy(info->domain_attr, sizeof(*domain), &failed);
	info->fabric_attr = fabric = copy(info->fabric_attr, sizeof(*fabric), &failed);
	if (ep)
		ep->auth_key = copy_key(ep->auth_key, ep->auth_key_size, &failed);
	if (domain) {
		domain->name = copy_string(domain->name, &failed);
		domain->auth_key = copy_key(domain->auth_key, domain->auth_key_size, &failed);
	}
	if (fabric) {
		fabric->name = copy_string(fabric->name, &failed);
		fabric->prov_name = copy_string(fabric->prov_name, &failed);
	}
	return !failed;
}
