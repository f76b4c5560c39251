/* fi_fabric: hands an entry's fabric attributes to the provider that its prov_name ends in. */
#include <stdlib.h>

#include "base/activity.h"
#include "base/escape.h"
#include "base/hook_setting.h"
#include "core/export.h"
#include "core/log.h"
#include "core/names.h"
#include "core/registry.h"

#define NAME_MAX_LENGTH 256

/* FI_PROVIDER does not rule out the named provider: a provider may open another that the user did
 * not list. */
static bool wants_source(const char *name, bool name_is_certain, const void *wanted)
{
	struct selection selection = { word_of(NULL), core_provider_setting() };

	return word_is(word_of(name), wanted) ||
	       (!name_is_certain && !core_selection_excludes(&selection, name));
}

/* The provider is NULL if there is none of that name. */
static struct provider_origin find(const char *prefix, struct word name)
{
	char buffer[NAME_MAX_LENGTH];
	struct text full = text_in(buffer, sizeof(buffer));
	struct provider_origin origin = { 0 };
	struct provider_view *view;

	text_add(&full, "%s%.*s", prefix, WORD_FORMAT(name));
	view = core_registry_load(wants_source, buffer);
	if (view && core_registry_find(view, buffer))
		origin = *core_registry_find(view, buffer);
	free(view);
	return origin;
}

/* Whoever sets FI_HOOK expects something of it, so without a log this goes to standard error. */
static void report_skipped_hook(struct word name, const char *why)
{
	char raw[NAME_MAX_LENGTH], shown[NAME_MAX_LENGTH];

	snprintf(raw, sizeof(raw), "%.*s", WORD_FORMAT(name));
	escape_json(shown, sizeof(shown), raw);
	if (fi_log_enabled(NULL, FI_LOG_WARN, FI_LOG_CORE))
		CORE_WARN("skipping \"%s\" in FI_HOOK: %s", shown, why);
	else if (process_activity.fabrics == 1)
		fprintf(stderr, "weft: skipping \"%s\" in FI_HOOK: %s\n", shown, why);
}

/*
 * A hook finds the fabric below it in the attributes, and that one's provider in the context. The
 * built-in hooks are part of the engine, and need nothing here.
 */
static void install_hooks(struct fid_fabric **fabric, struct fi_provider *provider)
{
	struct word list = hook_setting(), name;

	while (hook_setting_next(&list, &name)) {
		const struct fi_provider *hook = find(HOOK_PREFIX, name).provider;
		struct fi_fabric_attr attr = { .fabric = *fabric };
		struct fid_fabric *hooked = NULL;
		int error = hook ? hook->fabric(&attr, &hooked, provider) : 0;

		if (error)
			report_skipped_hook(name, fi_strerror(error));
		else if (hook)
			*fabric = hooked;
		else if (hook_named(name) == HOOK_UNKNOWN)
			report_skipped_hook(name, "no plug-in has that hook, and the built-in ones "
						  "are trace and profile; see fi_hook(7)");
	}
}

/* The provider behind a name such as "tcp;ofi_rxm" or "sockets". Empty for any other name. */
static struct word native_name(struct layers layers)
{
	const char *alias = core_name_alias_layer(layers.base);

	if (!layers.utility.length)
		return word_of(core_name_behind_synonym(layers.base));
	return alias && word_is(layers.utility, alias) ? layers.base : word_of(NULL);
}

CORE_EXPORT int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	struct fi_fabric_attr native;
	struct provider_origin origin;
	struct layers layers;
	struct word provider_name;
	int error;

	if (!attr || !attr->name || !attr->prov_name || !fabric) {
		CORE_WARN("fi_fabric needs attributes with a name and a prov_name, as fi_getinfo "
			  "returns them, and somewhere to put the fabric");
		return -FI_EINVAL;
	}
	layers = core_name_split(word_of(attr->prov_name));
	origin = find("", layers.utility.length ? layers.utility : layers.base);

	provider_name = native_name(layers);
	if (!origin.provider && provider_name.length) {
		origin = find("", provider_name);
		native = *attr;
		native.prov_name = origin.provider ? (char *)origin.name : attr->prov_name;
		attr = &native;
	}
	if (!origin.provider || !origin.provider->getinfo) {
		CORE_WARN("fi_fabric: there is no provider \"%s\"", attr->prov_name);
		return -FI_ENODEV;
	}

	error = origin.provider->fabric(attr, fabric, context);
	if (error)
		return error;
	process_activity.fabrics++;
	/* An older provider's struct ends before this field. */
	if (FI_VERSION_GE(origin.provider->fi_version, FI_VERSION(1, 5)))
		(*fabric)->api_version = attr->api_version;
	CORE_INFO("Using %s provider %u.%u, path:%s", origin.name,
		  FI_MAJOR(origin.provider->version), FI_MINOR(origin.provider->version),
		  origin.path ? origin.path : "built in");
	install_hooks(fabric, origin.provider);
	return 0;
}

CORE_EXPORT int fi_fabric2(struct fi_info *info, struct fid_fabric **fabric, uint64_t flags,
			   void *context)
{
	if (flags) {
		CORE_WARN("fi_fabric2 takes no flags, and got %#llx", (unsigned long long)flags);
		return -FI_EINVAL;
	}
	return fi_fabric(info ? info->fabric_attr : NULL, fabric, context);
}
