/* The rules about providers' names. All are pure functions, and all ignore letter case. */
#include <stdlib.h>

#include "base/compiler.h"
#include "core/names.h"

/* Clients that take the first entry must get one that reaches other hosts, so tcp precedes shm. */
const struct known_name core_known_names[] = {
	{ "lnx", "lnx" },	  { "efa", "efa" },	{ "psm2", "psm2" },
	{ "psm2", "psmx2" },	  { "opx", "opx" },	{ "usnic", "usnic" },
	{ "verbs", "verbs" },	  { "cxi", "cxi" },	{ "psm3", "psm3" },
	{ "ucx", "ucx" },	  { "ofi_rxm", "rxm" }, { "tcp", "tcp" },
	{ "ofi_rxd", "rxd" },	  { "shm", "shm" },	{ "udp", "udp" },
	{ "sockets", "sockets" }, { "net", "net" },	{ "off_coll", "coll" },
	{ "mlx", "mlx" },	  { NULL, NULL },
};

size_t core_name_rank(const char *name)
{
	size_t rank = 0;

	while (core_known_names[rank].name && !word_is(word_of(name), core_known_names[rank].name))
		rank++;
	return rank;
}

enum provider_kind core_name_kind(struct word name)
{
	if (word_starts_with(name, "ofi_"))
		return KIND_UTILITY;
	if (word_starts_with(name, "off_"))
		return KIND_OFFLOAD;
	return word_is(name, "lnx") ? KIND_LNX : KIND_CORE;
}

static bool is_base(struct word name)
{
	return core_name_kind(name) == KIND_CORE || core_name_kind(name) == KIND_LNX;
}

bool core_name_layers(struct word name)
{
	static const char *const alone[] = { "sockets", "shm", "efa", "psm3", "ucx", "cxi" };

	for (size_t i = 0; i < ARRAY_SIZE(alone); i++) {
		if (word_is(name, alone[i]))
			return false;
	}
	return core_name_kind(name) == KIND_CORE;
}

const char *core_name_alias_layer(struct word name)
{
	if (word_is(name, "tcp") || word_is(name, "verbs"))
		return "ofi_rxm";
	return word_is(name, "udp") ? "ofi_rxd" : NULL;
}

const char *core_name_synonym(struct word name)
{
	return word_is(name, "tcp") ? "sockets" : NULL;
}

const char *core_name_behind_synonym(struct word synonym)
{
	return word_is(synonym, "sockets") ? "tcp" : NULL;
}

struct layers core_name_split(struct word name)
{
	struct layers layers = { word_of(NULL), word_of(NULL) };
	struct word item;

	while (word_next(&name, ';', &item)) {
		if (!word_strip(&item, '^'))
			*(is_base(item) ? &layers.base : &layers.utility) = item;
	}
	return layers;
}

struct word core_provider_setting(void)
{
	return word_of(secure_getenv("FI_PROVIDER"));
}

static bool hint_excludes(struct word hinted, const char *name)
{
	struct word item;

	while (word_next(&hinted, ';', &item)) {
		if (word_strip(&item, '^') && word_is(item, name))
			return true;
	}
	return false;
}

bool core_hint_admits(struct word hinted, const char *name)
{
	struct layers wanted = core_name_split(hinted);

	if (hint_excludes(hinted, name))
		return false;
	if (wanted.utility.length)
		return word_is(wanted.utility, name);
	if (!wanted.base.length || word_is(wanted.base, name))
		return true;
	return core_name_kind(word_of(name)) == KIND_UTILITY && core_name_layers(wanted.base);
}

/* "^a;b" refuses that pair only, so it excludes neither a nor b. */
static bool setting_excludes(struct word setting, const char *name)
{
	return word_starts_with(setting, "^") && !word_list_admits(setting, name);
}

bool core_setting_admits(struct word setting, const char *name)
{
	struct word item;
	bool empty = true;

	if (word_starts_with(setting, "^") || !is_base(word_of(name)))
		return !setting_excludes(setting, name);
	while (word_next(&setting, ',', &item)) {
		if (word_is(core_name_split(item).base, name))
			return true;
		empty = false;
	}
	return empty;
}

bool core_selection_excludes(const struct selection *selection, const char *name)
{
	return hint_excludes(selection->hinted, name) || setting_excludes(selection->setting, name);
}

static bool covers(struct layers pattern, struct layers entry)
{
	return (pattern.base.length || pattern.utility.length) &&
	       (!pattern.base.length || word_equals(pattern.base, entry.base)) &&
	       (!pattern.utility.length || word_equals(pattern.utility, entry.utility));
}

bool core_setting_admits_entry(struct word setting, struct layers entry)
{
	bool negated = word_strip(&setting, '^'), empty = true;
	struct word item;

	while (word_next(&setting, ',', &item)) {
		if (covers(core_name_split(item), entry))
			return !negated;
		empty = false;
	}
	return negated || empty;
}

static bool names_alias(struct word name, struct layers alias)
{
	struct layers pattern = core_name_split(name);

	return pattern.utility.length && covers(pattern, alias);
}

bool core_selection_admits_alias(const struct selection *selection, const char *name)
{
	const char *utility = core_name_alias_layer(word_of(name));
	struct layers alias = { word_of(name), word_of(utility) };
	struct layers hinted = core_name_split(selection->hinted);

	return utility && !hint_excludes(selection->hinted, name) &&
	       core_hint_admits(selection->hinted, utility) &&
	       (!hinted.base.length || word_is(hinted.base, name)) &&
	       core_setting_admits(selection->setting, name) &&
	       core_setting_admits_entry(selection->setting, alias);
}

bool core_selection_wants_alias(const struct selection *selection, const char *name)
{
	struct layers alias = { word_of(name), word_of(core_name_alias_layer(word_of(name))) };
	struct word setting = selection->setting, item;

	if (!core_selection_admits_alias(selection, name))
		return false;
	if (core_name_split(selection->hinted).utility.length)
		return true;
	while (word_next(&setting, ',', &item)) {
		if (names_alias(item, alias))
			return true;
	}
	return false;
}

bool core_selection_admits_synonym(const struct selection *selection, const char *name)
{
	const char *synonym = core_name_synonym(word_of(name));

	return synonym && core_hint_admits(selection->hinted, synonym) &&
	       core_setting_admits(selection->setting, synonym);
}

bool core_selection_wants_synonym(const struct selection *selection, const char *name)
{
	const char *synonym = core_name_synonym(word_of(name));
	struct word setting = selection->setting, item;

	if (!core_selection_admits_synonym(selection, name))
		return false;
	if (word_is(core_name_split(selection->hinted).base, synonym))
		return true;
	while (word_next(&setting, ',', &item)) {
		if (word_is(item, synonym))
			return true;
	}
	return false;
}
