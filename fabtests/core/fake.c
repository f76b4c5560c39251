/* The fake provider. It uses the public interface only, as any plug-in must. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

static int close_nic(struct fid *fid)
{
	int *count = ((struct fid_nic *)fid)->prov_attr;

	if (count)
		--*count;
	free(fid);
	return 0;
}

static int duplicate_nic(struct fid *fid, int command, void *argument)
{
	if (command != FI_DUP)
		return -FI_ENOSYS;
	*(struct fid_nic **)argument = fake_nic(((struct fid_nic *)fid)->prov_attr);
	return 0;
}

struct fid_nic *fake_nic(int *count)
{
	static struct fi_ops ops = { sizeof(ops), .close = close_nic, .control = duplicate_nic };
	struct fid_nic *nic = calloc(1, sizeof(*nic));

	nic->fid = (struct fid){ .fclass = FI_CLASS_NIC, .ops = &ops };
	nic->prov_attr = count;
	if (count)
		++*count;
	return nic;
}

static int is_utility(const struct fi_provider *self)
{
	return self->getinfo && !strncmp(self->name, "ofi_", 4);
}

static int layer(struct fi_provider *self, uint32_t version, const struct fi_info *hints,
		 struct fi_info **info)
{
	const char *asked = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	char name[64];
	struct fi_fabric_attr fabric = { .prov_name = name };
	struct fi_ep_attr ep = { .type = FI_EP_MSG };
	struct fi_info lower = { .fabric_attr = &fabric, .ep_attr = &ep };
	int error;

	if (!asked || !strncmp(asked, "ofi_", 4))
		asked = asked && strchr(asked, ';') ? strchr(asked, ';') + 1 : "";
	snprintf(name, sizeof(name), "%.*s;^%s", (int)strcspn(asked, ";"), asked, self->name);
	lower.caps = hints ? hints->caps : 0;
	error = fi_getinfo(version, NULL, NULL, CORE_PROV_ONLY, &lower, info);
	for (struct fi_info *entry = *info; entry; entry = entry->next)
		entry->ep_attr->type = FI_EP_RDM;
	return error;
}

int fake_getinfo(struct fi_provider *self, uint32_t version, const struct fi_info *hints,
		 struct fi_info **info)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG };
	const struct fi_ep_attr *wanted = hints ? hints->ep_attr : NULL;

	if (is_utility(self))
		return layer(self, version, hints, info);
	if (hints && (hints->caps & FI_HMEM)) {
		FI_WARN(self, FI_LOG_CORE, "no match: lacks FI_HMEM\n");
		return -FI_ENODATA;
	}
	if ((hints && (hints->caps & FI_MULTICAST)) || (wanted && wanted->protocol))
		return -FI_EOPNOTSUPP;
	for (int i = 0; i < 2; i++) {
		if (wanted && wanted->type && wanted->type != types[i])
			continue;
		*info = fi_allocinfo();
		(*info)->ep_attr->type = types[i];
		(*info)->fabric_attr->name = strdup("net");
		if (asprintf(&(*info)->domain_attr->name, "%s0", self->name) < 0)
			abort();
		(*info)->nic = fake_nic(NULL);
		/* Shows the tests how much of the hints arrived. */
		if (hints && hints->domain_attr)
			(*info)->domain_attr->cq_data_size = hints->domain_attr->cq_data_size;
		info = &(*info)->next;
	}
	return 0;
}

static int close_fabric(struct fid *fid)
{
	struct fake_fabric *fabric = (struct fake_fabric *)fid;

	if (fabric->lower)
		fi_close(&fabric->lower->fid);
	free(fabric);
	return 0;
}

int fake_open(struct fi_provider *self, struct fi_fabric_attr *attr, struct fid_fabric **fabric)
{
	static struct fi_ops ops = { .size = sizeof(ops), .close = close_fabric };
	struct fake_fabric *fake = calloc(1, sizeof(*fake));
	int error = 0;

	fake->fabric.fid = (struct fid){ .fclass = FI_CLASS_FABRIC, .ops = &ops };
	fake->owner = self;
	snprintf(fake->asked_as, sizeof(fake->asked_as), "%s", attr->prov_name ?: "");
	if (!self->getinfo) {
		fake->lower = attr->fabric;
	} else if (is_utility(self)) {
		struct fi_fabric_attr lower = *attr;

		lower.prov_name = strndup(fake->asked_as, strcspn(fake->asked_as, ";"));
		error = fi_fabric(&lower, &fake->lower, NULL);
		free(lower.prov_name);
	}
	if (error)
		free(fake);
	else
		*fabric = &fake->fabric;
	return error;
}
