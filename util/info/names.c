/*
 * Reads the names of capabilities, modes, endpoint types and address formats. The library's
 * fi_tostr is the only table, so whatever it prints can be typed. Case and "FI_" are optional.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "info.h"

enum {
	CANDIDATES = 64,
	NAME_MAX_LENGTH = 64
};

static bool is_flag_type(enum fi_type type)
{
	return type == FI_TYPE_CAPS || type == FI_TYPE_MODE;
}

/* Candidates are bit numbers or enumerators. Returns false for one that has no name. */
static bool name_of(unsigned candidate, enum fi_type type, char name[NAME_MAX_LENGTH])
{
	uint64_t flag = (uint64_t)1 << candidate;
	uint32_t enumerator = candidate;

	fi_tostr_r(name, NAME_MAX_LENGTH, is_flag_type(type) ? (void *)&flag : &enumerator, type);
	return !strncmp(name, "FI_", 3);
}

static bool names_match(const char *typed, const char *name, enum fi_type type)
{
	return !strcasecmp(typed, name) || !strcasecmp(typed, name + strlen("FI_")) ||
	       (type == FI_TYPE_EP_TYPE && !strcasecmp(typed, name + strlen("FI_EP_")));
}

uint32_t parse_enumerator(const char *option, const char *text, enum fi_type type)
{
	char name[NAME_MAX_LENGTH], choices[1536] = "";

	for (unsigned candidate = 0; candidate < CANDIDATES; candidate++) {
		size_t used = strlen(choices);

		if (!name_of(candidate, type, name))
			continue;
		if (names_match(text, name, type))
			return candidate;
		snprintf(choices + used, sizeof(choices) - used, "%s%s", used ? ", " : "", name);
	}
	fail(EINVAL, "%s does not know \"%s\"; it takes %s", option, text, choices);
}

uint64_t parse_flags(const char *option, const char *text, enum fi_type type)
{
	char *copy = duplicate(text), *rest = copy;
	uint64_t flags = 0;

	for (const char *name; (name = strsep(&rest, "|, "));)
		if (*name)
			flags |= (uint64_t)1 << parse_enumerator(option, name, type);
	free(copy);
	return flags;
}

const char *version_text(uint32_t version)
{
	static char text[16];

	snprintf(text, sizeof(text), "%u.%u", FI_MAJOR(version), FI_MINOR(version));
	return text;
}
