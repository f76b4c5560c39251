/* Loads and unloads one source. A broken plug-in is skipped, and affects no other. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/fork.h"
#include "core/log.h"
#include "core/names.h"
#include "core/param.h"
#include "core/source.h"

/*
 * A plug-in may have brought in hwloc, which has to stay: some releases put a string of their own
 * into the environment, and once that is unmapped, getenv() crashes.
 */
static void close_plugin(void *plugin)
{
	dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
	dlclose(plugin);
}

/* What other vendors' plug-ins expect to find in fi_provider.context. */
struct provider_context {
	int kind;
	bool logging_disabled;
	bool layering_disabled;
};

static void unload(struct provider_source *source)
{
	if (source->provider) {
		core_param_forget(source->provider);
		if (source->provider->cleanup)
			source->provider->cleanup();
	}
	if (source->handle)
		close_plugin(source->handle);
	source->provider = NULL;
	source->handle = NULL;
}

static void fail(struct provider_source *source, enum fi_log_level level, const char *problem)
{
	source->problem = strdup(problem);
	FI_LOG(NULL, level, FI_LOG_CORE, "skipping %s: %s",
	       source->path ? source->path : source->name, problem);
}

/* The loader names the file at fault: our bare name if it found none, or else a full path. */
static bool is_absent(const struct provider_source *source, const char *error)
{
	size_t length = strlen(source->path);

	return source->speculative && !strncmp(error, source->path, length) && error[length] == ':';
}

static bool open_elsewhere(struct provider_source *source, const struct sources *sources)
{
	for (struct provider_source *other = sources->first; other; other = other->next) {
		if (other != source && other->handle == source->handle) {
			other->preferred |= source->preferred;
			return true;
		}
	}
	return false;
}

static void learn_path(struct provider_source *source)
{
	struct link_map *map;
	char *path;

	if (dlinfo(source->handle, RTLD_DI_LINKMAP, &map))
		return;
	path = strdup(map->l_name);
	if (path) {
		free(source->path);
		source->path = path;
	}
}

static bool is_cut_short(int fd, uint64_t size)
{
	ElfW(Ehdr) header;
	ElfW(Phdr) segment;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phentsize != sizeof(segment))
		return false;
	for (size_t i = 0; i < header.e_phnum; i++) {
		off_t offset = (off_t)(header.e_phoff + i * sizeof(segment));

		if (pread(fd, &segment, sizeof(segment), offset) != sizeof(segment) ||
		    (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size))
			return true;
	}
	return false;
}

/* The loader reports most faults itself, but hangs on a pipe and dies on a half-copied file. */
static const char *fault_of_file(const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	const char *fault = NULL;
	struct stat status;

	if (fd < 0)
		return NULL;
	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		fault = "it is not a regular file";
	else if (is_cut_short(fd, (uint64_t)status.st_size))
		fault = "the file is cut short";
	close(fd);
	return fault;
}

static void open_plugin(struct provider_source *source, const struct sources *sources)
{
	const char *fault = source->speculative ? NULL : fault_of_file(source->path);

	if (fault) {
		fail(source, FI_LOG_WARN, fault);
		return;
	}
	/* Local, because a plug-in may carry a whole libfabric of its own. */
	source->handle = dlopen(source->path, RTLD_NOW | RTLD_LOCAL);
	if (!source->handle) {
		const char *error = dlerror();

		if (error && !is_absent(source, error))
			fail(source, FI_LOG_WARN, error);
		return;
	}
	if (open_elsewhere(source, sources)) {
		unload(source);
		return;
	}
	if (source->speculative)
		learn_path(source);
	source->initialise = (struct fi_provider * (*)(void)) dlsym(source->handle, "fi_prov_ini");
	if (!source->initialise) {
		fail(source, FI_LOG_WARN, "it does not export fi_prov_ini");
		unload(source);
	}
}

static const char *fault_of(const struct fi_provider *provider)
{
	if (!provider->name || !*provider->name)
		return "its provider has no name";
	if (!provider->fabric)
		return "its provider has no fabric function";
	if (FI_VERSION_LT(provider->fi_version, FI_VERSION(1, 3)))
		return "its provider implements an API older than 1.3";
	return NULL;
}

static void write_context(struct fi_provider *provider)
{
	struct word name = word_of(provider->name);
	struct provider_context context = {
		.kind = provider->getinfo ? (int)core_name_kind(name) : KIND_HOOK,
		.logging_disabled = core_log_provider_filtered(provider->name),
		.layering_disabled = !core_name_layers(name),
	};

	memcpy(&provider->context, &context, sizeof(context));
}

void core_source_load(struct provider_source *source, const struct sources *sources)
{
	struct fi_provider *provider;

	source->tried = true;
	if (source->path)
		open_plugin(source, sources);
	if (!source->initialise)
		return;

	/*
	 * A plug-in that returns NULL stays mapped: it may have defined parameters or logged
	 * reasons under a struct fi_provider that we never see.
	 */
	provider = source->initialise();
	if (!provider) {
		fail(source, FI_LOG_INFO, "its entry point returned NULL");
		return;
	}
	source->provider = provider;
	if (fault_of(provider)) {
		fail(source, FI_LOG_WARN, fault_of(provider));
		unload(source);
		return;
	}
	if (source->path)
		core_fork_wait_first();
	write_context(provider);
	CORE_INFO("registering provider: %s (%u.%u), %s", provider->name,
		  FI_MAJOR(provider->version), FI_MINOR(provider->version),
		  source->path ? source->path : "built in");
}

void core_sources_release(struct sources *sources)
{
	while (sources->first) {
		struct provider_source *source = sources->first;

		sources->first = source->next;
		unload(source);
		free(source->name);
		free(source->path);
		free(source->problem);
		free(source);
	}
}
