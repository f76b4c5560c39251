/* fi_open: the library's own objects, by name. Each is one block from malloc. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/export.h"
#include "core/log.h"
#include "core/names.h"
#include "core/registry.h"

static atomic_flag logging_open = ATOMIC_FLAG_INIT;

static int close_object(struct fid *fid)
{
	if (fid->fclass == FI_CLASS_LOG)
		atomic_flag_clear(&logging_open);
	free(fid);
	return 0;
}

static void ignore_notice(struct fid_mem_monitor *monitor, const void *address, size_t length)
{
}

static int close_monitor(struct fid *fid)
{
	return 0;
}

/*
 * Our registration caches hear of unmapped memory from the kernel, which tells them all that a
 * program's monitor could. So the monitor is accepted, and never started.
 */
static int import_monitor(struct fid_mem_monitor *monitor)
{
	static struct fi_ops_mem_notify notify = { sizeof(notify), ignore_notice };
	static struct fi_ops ops = { .size = sizeof(ops), .close = close_monitor };

	monitor->fid.ops = &ops;
	monitor->import_ops = &notify;
	return 0;
}

static int import(struct fid *fid, struct fid *imported, uint64_t flags)
{
	if (imported && !flags) {
		if (fid->fclass == FI_CLASS_LOG && imported->fclass == FI_CLASS_LOG)
			return core_log_import((struct fid_logging *)imported);
		if (fid->fclass == FI_CLASS_MR_CACHE && imported->fclass == FI_CLASS_MEM_MONITOR)
			return import_monitor((struct fid_mem_monitor *)imported);
	}
	CORE_WARN("\"logging\" imports an FI_CLASS_LOG and \"mr_cache\" an FI_CLASS_MEM_MONITOR, "
		  "both without flags");
	return flags ? -FI_EBADFLAGS : -FI_EINVAL;
}

static int no_control(struct fid *fid, int command, void *argument)
{
	return -FI_ENOSYS;
}

static int no_ops(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	return -FI_ENOSYS;
}

static struct fi_ops object_ops = {
	.size = sizeof(object_ops),
	.close = close_object,
	.bind = import,
	.control = no_control,
	.ops_open = no_ops,
};

static struct fid *open_providers(void)
{
	struct provider_view *view = core_registry_load_all();

	for (size_t i = 0; view && i < view->count; i++) {
		struct provider_origin *origin = &view->origins[i];

		if (origin->state == PROVIDER_ACTIVE && origin->provider->getinfo &&
		    !core_setting_admits(core_provider_setting(), origin->name))
			origin->state = PROVIDER_RULED_OUT;
	}
	return view ? &view->fid : NULL;
}

static int open_object(const char *name, struct fid **fid, void *context)
{
	size_t class = FI_CLASS_UNSPEC;

	if (!strcasecmp(name, "logging"))
		class = FI_CLASS_LOG;
	else if (!strcasecmp(name, "mr_cache"))
		class = FI_CLASS_MR_CACHE;
	else if (strcasecmp(name, PROVIDER_VIEW_NAME) != 0)
		return -FI_ENOSYS;

	*fid = class == FI_CLASS_UNSPEC ? open_providers() : malloc(sizeof(**fid));
	if (!*fid)
		return -FI_ENOMEM;
	if (class == FI_CLASS_LOG && atomic_flag_test_and_set(&logging_open)) {
		free(*fid);
		*fid = NULL;
		return -FI_EALREADY;
	}
	**fid = (struct fid){ .fclass = class, .context = context, .ops = &object_ops };
	return 0;
}

CORE_EXPORT int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len,
			uint64_t flags, struct fid **fid, void *context)
{
	int error;

	if (!name || !fid || attr_len)
		error = -FI_EINVAL;
	else if (flags)
		error = -FI_EBADFLAGS;
	else if (FI_VERSION_LT(fi_version(), version))
		error = -FI_ENOSYS;
	else
		error = open_object(name, fid, context);
	if (error)
		CORE_WARN("cannot open \"%s\": %s; there are \"logging\" (one at a time) and "
			  "\"mr_cache\", which take no attributes or flags",
			  name ? name : "", fi_strerror(error));
	return error;
}
