/*
 * Finds the sources of providers. FI_PROVIDER_PATH is a colon list of directories and of
 * "+/preferred/file" items, after an optional '@'. Without a directory in it, the one beside the
 * library is scanned; without the variable, the loader's search path comes before that.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/log.h"
#include "core/names.h"
#include "core/source.h"

struct discovery {
	struct provider_source **end;
	int error;
};

/* Takes over the name and the path. */
static struct provider_source *add(struct discovery *discovery, char *name, char *path)
{
	struct provider_source *source = name ? calloc(1, sizeof(*source)) : NULL;

	if (!source) {
		free(name);
		free(path);
		discovery->error = -FI_ENOMEM;
		return NULL;
	}
	source->name = name;
	source->path = path;
	*discovery->end = source;
	discovery->end = &source->next;
	return source;
}

/* "verbs" of "/opt/libverbs-1.12-fi.so". */
static struct word stem_of(const char *path)
{
	const char *file = basename(path);

	if (!strncmp(file, "lib", 3))
		file += 3;
	return (struct word){ file, strcspn(file, "-.") };
}

static FI_FORMAT_PRINTF(2, 3) struct provider_source *add_file(struct discovery *discovery,
							       const char *format, ...)
{
	const struct known_name *known = core_known_names;
	struct provider_source *source;
	va_list arguments;
	struct word stem;
	char *path;
	int length;

	va_start(arguments, format);
	length = vasprintf(&path, format, arguments);
	va_end(arguments);
	if (length < 0)
		return add(discovery, NULL, NULL);

	stem = stem_of(path);
	while (known->name && !word_is(stem, known->stem))
		known++;
	source = add(discovery,
		     known->name ? strdup(known->name) : strndup(stem.start, stem.length), path);
	if (source)
		source->name_is_certain = known->name != NULL;
	return source;
}

static int is_plugin(const struct dirent *entry)
{
	size_t length = strlen(entry->d_name), suffix = strlen(FI_LIB_SUFFIX);

	return length >= suffix && !strcmp(entry->d_name + length - suffix, FI_LIB_SUFFIX);
}

static int reverse_order(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*b)->d_name, (*a)->d_name);
}

static bool scan(struct discovery *discovery, const char *directory)
{
	struct dirent **entries;
	int count = scandir(directory, &entries, is_plugin, reverse_order);

	if (count < 0)
		return false;
	for (int i = 0; i < count; i++) {
		add_file(discovery, "%s/%s", directory, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return true;
}

/* A program that holds libfabric.a has no directory that it could trust in this way. */
static void scan_beside_library(struct discovery *discovery)
{
	char library[PATH_MAX], directory[PATH_MAX];
	struct text text = text_in(directory, sizeof(directory));
	Dl_info self;

	if (!dladdr(core_known_names, &self) || !self.dli_fname ||
	    !word_starts_with(word_of(basename(self.dli_fname)), "libfabric.so") ||
	    !realpath(self.dli_fname, library))
		return;
	text_add(&text, "%.*slibfabric", (int)(basename(library) - library), library);
	scan(discovery, directory);
}

static void add_loader_path(struct discovery *discovery)
{
	for (const struct known_name *known = core_known_names; known->name; known++) {
		struct provider_source *source =
			add_file(discovery, "lib%s-" FI_LIB_SUFFIX, known->stem);

		if (source)
			source->speculative = true;
	}
}

static void add_preferred(struct discovery *discovery, struct word file)
{
	struct provider_source *source;

	if (!word_starts_with(file, "/")) {
		CORE_WARN(
			"ignoring \"+%.*s\" in FI_PROVIDER_PATH: '+' takes a file's absolute path",
			WORD_FORMAT(file));
		return;
	}
	source = add_file(discovery, "%.*s", WORD_FORMAT(file));
	if (source)
		source->preferred = true;
}

static void add_directory(struct discovery *discovery, struct word item)
{
	char directory[PATH_MAX + 1]; /* a name that is cut off here is still too long to open */
	struct text text = text_in(directory, sizeof(directory));

	text_add(&text, "%.*s", WORD_FORMAT(item));
	if (!scan(discovery, directory))
		CORE_WARN("cannot scan \"%.1000s\" in FI_PROVIDER_PATH: %s%s", directory,
			  strerror(errno), errno == ENOTDIR ? "; name a file as +/its/path" : "");
}

static void add_builtin(struct discovery *discovery)
{
	for (const struct builtin_provider *entry = core_builtin_providers; entry->name; entry++) {
		struct provider_source *source = add(discovery, strdup(entry->name), NULL);

		if (source) {
			source->initialise = entry->initialise;
			source->name_is_certain = true;
		}
	}
}

int core_sources_discover(struct sources *sources)
{
	struct word list = word_of(secure_getenv("FI_PROVIDER_PATH")), item;
	struct discovery discovery = { .end = &sources->first };
	bool has_directory = false;

	if (!list.length)
		add_loader_path(&discovery);
	sources->first_wins = word_strip(&list, '@');
	while (word_next(&list, ':', &item)) {
		if (word_strip(&item, '+')) {
			add_preferred(&discovery, item);
		} else {
			add_directory(&discovery, item);
			has_directory = true;
		}
	}
	if (!has_directory)
		scan_beside_library(&discovery);
	add_builtin(&discovery);

	if (discovery.error)
		core_sources_release(sources);
	return discovery.error;
}
