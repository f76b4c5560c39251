/*
 * A plug-in for the tools' tests. It offers one interface, whose names need escaping, and cannot
 * open it: fi_fabric fails, or with FI_FAULTY_DIE set the process is killed.
 */
#include <signal.h>
#include <string.h>

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifndef FAULTY_MAJOR
#define FAULTY_MAJOR 2
#endif

static struct fi_provider provider;

static int faulty_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			  const struct fi_info *hints, struct fi_info **result)
{
	struct fi_info *info;

	if (hints && hints->caps & ~(FI_MSG | FI_TAGGED)) {
		FI_WARN(&provider, FI_LOG_CORE, "no match: it has \"messages\" only\n");
		return -FI_ENODATA;
	}
	info = fi_allocinfo();
	if (!info)
		return -FI_ENOMEM;
	info->caps = FI_MSG | FI_TAGGED;
	info->ep_attr->type = FI_EP_RDM;
	info->tx_attr->inject_size = 77;
	info->fabric_attr->name = strdup("a\"b\\c\t\xc3\xa9\xff\xed\xa0\x80");
	info->domain_attr->name = strdup("nowhere");
	*result = info;
	return 0;
}

static int faulty_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	int die = 0;

	if (!fi_param_get(&provider, "die", &die) && die)
		raise(SIGKILL);
	return -FI_ENODEV;
}

static struct fi_provider provider = {
	.version = FI_VERSION(FAULTY_MAJOR, 0),
	.fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
	.name = "faulty",
	.getinfo = faulty_getinfo,
	.fabric = faulty_fabric,
};

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
	fi_param_define(&provider, "die", FI_PARAM_BOOL, "Die instead of failing");
	return &provider;
}
