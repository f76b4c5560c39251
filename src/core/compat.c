/*
 * The older symbol versions, for programs that were linked when the structs were shorter. The
 * symbol version alone tells how long they were: a program may pass any API version through it.
 * Only libfabric.so.1 holds this file.
 */
#include "core/export.h"
#include "core/info.h"

/* gcc's link-time optimiser loses an asm statement's .symver; clang has no attribute for it. */
#if __has_attribute(symver)
#define VERSIONED(prototype, function, symbol)                                                     \
	prototype;                                                                                 \
	CORE_EXPORT __attribute__((symver(symbol))) prototype
#else
#define VERSIONED(prototype, function, symbol)                                                     \
	prototype;                                                                                 \
	__asm__(".symver " #function ", " symbol);                                                 \
	CORE_EXPORT __attribute__((used)) prototype
#endif

/* The sizes of the structs in the release with this minor version. */
static struct info_sizes sizes_of(unsigned int minor)
{
	struct info_sizes sizes = core_current_sizes;

	sizes.domain = offsetof(struct fi_domain_attr, max_cntr_value);
	if (minor < 8)
		sizes.domain = offsetof(struct fi_domain_attr, max_group_id);
	if (minor < 7)
		sizes.domain = offsetof(struct fi_domain_attr, max_ep_auth_key);
	if (minor < 3) {
		sizes.domain = offsetof(struct fi_domain_attr, tclass);
		sizes.tx = offsetof(struct fi_tx_attr, tclass);
	}
	if (minor < 2)
		sizes.info = offsetof(struct fi_info, nic);
	if (minor < 1) {
		sizes.domain = offsetof(struct fi_domain_attr, cntr_cnt);
		sizes.ep = offsetof(struct fi_ep_attr, auth_key_size);
		sizes.fabric = offsetof(struct fi_fabric_attr, api_version);
	}
	return sizes;
}

static int old_getinfo(unsigned int minor, uint32_t version, const char *node, const char *service,
		       uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	struct info_sizes sizes = sizes_of(minor);
	struct flat_info shell;
	int error;

	error = fi_getinfo(version, node, service, flags, core_info_widen(&shell, hints, &sizes),
			   info);
	if (!error)
		core_info_narrow(*info, &sizes);
	return error;
}

static struct fi_info *old_dupinfo(unsigned int minor, const struct fi_info *info)
{
	struct info_sizes sizes = sizes_of(minor);
	struct flat_info shell;

	return fi_dupinfo(core_info_widen(&shell, info, &sizes));
}

static void old_freeinfo(unsigned int minor, struct fi_info *info)
{
	struct info_sizes sizes = sizes_of(minor);

	core_info_free(info, &sizes);
}

#define INFO_CALLS(minor)                                                                          \
	VERSIONED(int fi_getinfo_1_##minor(uint32_t version, const char *node,                     \
					   const char *service, uint64_t flags,                    \
					   const struct fi_info *hints, struct fi_info **info),    \
		  fi_getinfo_1_##minor, "fi_getinfo@FABRIC_1." #minor)                             \
	{                                                                                          \
		return old_getinfo(minor, version, node, service, flags, hints, info);             \
	}                                                                                          \
	VERSIONED(struct fi_info *fi_dupinfo_1_##minor(const struct fi_info *info),                \
		  fi_dupinfo_1_##minor, "fi_dupinfo@FABRIC_1." #minor)                             \
	{                                                                                          \
		return old_dupinfo(minor, info);                                                   \
	}                                                                                          \
	VERSIONED(void fi_freeinfo_1_##minor(struct fi_info *info), fi_freeinfo_1_##minor,         \
		  "fi_freeinfo@FABRIC_1." #minor)                                                  \
	{                                                                                          \
		old_freeinfo(minor, info);                                                         \
	}

INFO_CALLS(0)
INFO_CALLS(1)
INFO_CALLS(2)
INFO_CALLS(3)
INFO_CALLS(7)
INFO_CALLS(8)

/* Its callers predate the api_version field, so they get the last API that lacked it. */
VERSIONED(int fi_fabric_1_0(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context),
	  fi_fabric_1_0, "fi_fabric@FABRIC_1.0")
{
	struct fi_fabric_attr widened;

	if (!attr)
		return fi_fabric(NULL, fabric, context);
	widened = (struct fi_fabric_attr){
		.fabric = attr->fabric,
		.name = attr->name,
		.prov_name = attr->prov_name,
		.prov_version = attr->prov_version,
		.api_version = FI_VERSION(1, 4),
	};
	return fi_fabric(&widened, fabric, context);
}
