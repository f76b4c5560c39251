/* The names of the hooks, and the ways in which people list them. */
#include "base/hook_setting.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/trim.h"

static const struct {
	const char *name;
	unsigned int hook;
} names[] = {
	{ "trace", HOOK_TRACE },
	{ "profile", HOOK_PROFILE },
	/* libfabric's other hooks. */
	{ "debug", HOOK_TRACE },
	{ "perf", HOOK_PROFILE },
	{ "monitor", HOOK_PROFILE },
	{ "noop", 0 },
	{ "hmem", 0 },
	{ "dmabuf_peer_mem", 0 },
	/* What people write to turn a setting off. */
	{ "none", 0 },
	{ "off", 0 },
	{ "no", 0 },
	{ "false", 0 },
	{ "0", 0 },
};

struct word hook_setting(void)
{
	return word_of(secure_getenv("FI_HOOK"));
}

/* Quotes count too, because files of variables, such as Docker's, leave them in the value. */
static bool is_separator(char c)
{
	return is_blank(c) || strchr(";,:+\"'", c);
}

bool hook_setting_next(struct word *list, struct word *name)
{
	const char *at = list->start, *end = at + list->length;

	while (at < end && is_separator(*at))
		at++;
	name->start = at;
	while (at < end && !is_separator(*at))
		at++;
	name->length = (size_t)(at - name->start);
	*list = (struct word){ at, (size_t)(end - at) };
	if (name->length > strlen(HOOK_PREFIX) && word_starts_with(*name, HOOK_PREFIX)) {
		name->start += strlen(HOOK_PREFIX);
		name->length -= strlen(HOOK_PREFIX);
	}
	return name->length;
}

unsigned int hook_named(struct word name)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (word_is(name, names[i].name))
			return names[i].hook;
	}
	return HOOK_UNKNOWN;
}

void hook_trace_folder(struct text *path, const char *value)
{
	const char *home = secure_getenv("HOME");
	struct word folder = word_of(value);
	char current[PATH_MAX];

	if (folder.length > 1 && strchr("\"'", folder.start[0]) &&
	    folder.start[folder.length - 1] == folder.start[0])
		folder = (struct word){ folder.start + 1, folder.length - 2 };
	if (!folder.length)
		folder = word_of(TRACE_DEFAULT_FOLDER);
	/* A shell leaves a tilde alone between quotes. */
	if (home && (word_is(folder, "~") || word_starts_with(folder, "~/")))
		text_add(path, "%s%.*s", home, (int)folder.length - 1, folder.start + 1);
	else if (folder.start[0] != '/' && getcwd(current, sizeof(current)))
		text_add(path, "%s/%.*s", current, WORD_FORMAT(folder));
	else
		text_add(path, "%.*s", WORD_FORMAT(folder));
}
