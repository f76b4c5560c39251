/*
 * What the registry knows of each provider, for our own tools. It is not installed and needs no
 * export: fi_open(version, PROVIDER_VIEW_NAME, NULL, 0, 0, &fid, NULL) gives the fid of a
 * struct provider_view, to be released with fi_close. Another libfabric answers -FI_ENOSYS.
 */
#ifndef CORE_REGISTRY_VIEW_H
#define CORE_REGISTRY_VIEW_H

#include <stdbool.h>

#include <rdma/providers/fi_prov.h>

#define PROVIDER_VIEW_NAME "weft_providers"

enum provider_state {
	PROVIDER_ACTIVE,
	PROVIDER_HIDDEN,    /* by the active provider of the same name */
	PROVIDER_RULED_OUT, /* by FI_PROVIDER, and so perhaps not even loaded */
	PROVIDER_FAILED,    /* see `problem` */
};

/* The strings last as long as the library. */
struct provider_origin {
	const char *name; /* guessed from the file's name if `provider` is NULL */
	const char *path; /* NULL for a built-in provider */
	enum provider_state state;
	bool preferred;		      /* named with a '+' in FI_PROVIDER_PATH */
	const char *problem;	      /* why it failed to load */
	struct fi_provider *provider; /* has the versions; NULL unless it is loaded */
};

struct provider_view {
	struct fid fid;
	size_t count;
	struct provider_origin origins[]; /* in the order of fi_getinfo's results */
};

#endif
