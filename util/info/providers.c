/*
 * Lists the providers. Under this library it also tells where each came from, and which files are
 * not in use; another libfabric.so.1 gives names and versions only.
 */
#include <string.h>

#include <rdma/fi_errno.h>

#include "../common/json.h"
#include "core/registry_view.h"
#include "info.h"

static const char *const state_names[] = {
	[PROVIDER_ACTIVE] = "active",
	[PROVIDER_HIDDEN] = "hidden",
	[PROVIDER_RULED_OUT] = "ruled out",
	[PROVIDER_FAILED] = "failed",
};

struct fi_info *query_providers(void)
{
	struct fi_info *list;

	return fi_getinfo(API_VERSION, NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &list) ? NULL : list;
}

struct provider_view *open_provider_view(void)
{
	struct fid *fid;

	if (fi_open(API_VERSION, PROVIDER_VIEW_NAME, NULL, 0, 0, &fid, NULL))
		return NULL;
	return (struct provider_view *)fid;
}

static const char *place_of(const struct provider_origin *origin)
{
	return origin->path ? origin->path : "built in";
}

static const struct provider_origin *find_active(const struct provider_view *view, const char *name)
{
	for (size_t i = 0; i < view->count; i++)
		if (view->origins[i].state == PROVIDER_ACTIVE &&
		    !strcmp(view->origins[i].name, name))
			return &view->origins[i];
	return NULL;
}

/* version is 0, and origin NULL, where unknown. */
static void put_json(const char *name, uint32_t version, const struct provider_origin *origin)
{
	json_open(NULL, '{');
	json_text("name", name);
	json_text("version", version ? version_text(version) : NULL);
	json_text("state", state_names[origin ? origin->state : PROVIDER_ACTIVE]);
	json_text("origin", origin ? place_of(origin) : NULL);
	json_text("problem", origin ? origin->problem : NULL);
	json_close('}');
}

/* origin is NULL in the plain list. */
static void put_active(const struct query *query, const char *name, uint32_t version,
		       const struct provider_origin *origin)
{
	if (query->json) {
		put_json(name, version, origin);
		return;
	}
	printf("%s:\n    version: %s\n", name, version_text(version));
	if (origin)
		printf("    origin: %s\n", place_of(origin));
}

static void put_unused(const struct query *query, const struct provider_view *view,
		       const struct provider_origin *origin)
{
	const struct provider_origin *winner = find_active(view, origin->name);
	uint32_t version = origin->provider ? origin->provider->version : 0;

	if (query->json) {
		put_json(origin->name, version, origin);
		return;
	}
	printf("not in use: %s", origin->name);
	if (version)
		printf(" %s", version_text(version));
	printf(" (%s): ", place_of(origin));
	if (origin->state == PROVIDER_FAILED)
		printf("failed to load: %s\n", origin->problem);
	else if (origin->state == PROVIDER_HIDDEN && winner)
		printf("hidden by %s%s (%s)\n", winner->preferred ? "the preferred " : "",
		       version_text(winner->provider->version), place_of(winner));
	else
		puts("ruled out by FI_PROVIDER");
}

/* The plain list has every loaded provider; only the registry knows which of them are in use. */
static void put_origins(const struct query *query, const struct provider_view *view)
{
	const struct provider_origin *origin, *end = view->origins + view->count;

	for (origin = view->origins; origin < end; origin++)
		if (origin->state == PROVIDER_ACTIVE)
			put_active(query, origin->name, origin->provider->version, origin);
	for (origin = view->origins; origin < end; origin++)
		if (origin->state != PROVIDER_ACTIVE)
			put_unused(query, view, origin);
}

int report_providers(struct query *query)
{
	struct fi_info *list = query_providers();
	struct provider_view *view = open_provider_view();

	if (query->json) {
		json_open(NULL, '{');
		json_text("library", library_path());
		json_open("providers", '[');
	}
	if (view && (query->verbose || query->json))
		put_origins(query, view);
	else
		for (const struct fi_info *info = list; info; info = info->next)
			put_active(query, info->fabric_attr->prov_name,
				   info->fabric_attr->prov_version, NULL);
	if (query->json) {
		json_close(']');
		json_close('}');
	}
	if (view)
		fi_close(&view->fid);
	if (!list)
		fail(FI_ENODATA, "no provider is in use; fi_info alone says why");
	fi_freeinfo(list);
	return 0;
}
