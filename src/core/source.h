/* A source is one place that a provider can come from: the library itself, or a file. */
#ifndef CORE_SOURCE_H
#define CORE_SOURCE_H

#include "core/registry_view.h"

struct builtin_provider {
	const char *name;
	struct fi_provider *(*initialise)(void);
};

/* An entry without a name ends the table. */
extern const struct builtin_provider core_builtin_providers[];

struct provider_source {
	struct provider_source *next;
	char *name; /* of the provider that is expected here */
	char *path; /* NULL for a built-in provider */
	struct fi_provider *(*initialise)(void);
	bool name_is_certain; /* false if the file's name is a new one to us */
	bool preferred;
	bool speculative; /* left to the loader's search path, and most likely absent */

	bool tried;
	void *handle;
	struct fi_provider *provider;
	char *problem;
};

struct sources {
	struct provider_source *first; /* in the order that settles ties, built-in providers last */
	bool first_wins;	       /* whatever the versions */
};

/* Lists the sources, and opens none of them. */
int core_sources_discover(struct sources *sources);

/* Sets `provider` or `problem`; neither if the file is absent or another source has it open. */
void core_source_load(struct provider_source *source, const struct sources *sources);

/* Unloads and frees them all. */
void core_sources_release(struct sources *sources);

#endif
