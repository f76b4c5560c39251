/* Logs the reasons for an empty fi_getinfo that only the core knows, with their cures. */
#include "core/explain.h"
#include "core/reasons.h"

#define NAMES_MAX 512

/* Whether to list this provider by name: it has not failed, is no hook, and is not a repeat. */
static bool is_offered(const struct provider_view *view, size_t index)
{
	const struct provider_origin *origin = &view->origins[index];

	if (origin->state == PROVIDER_FAILED || (origin->provider && !origin->provider->getinfo))
		return false;
	for (size_t i = 0; i < index; i++) {
		if (view->origins[i].state != PROVIDER_FAILED &&
		    word_is(word_of(origin->name), view->origins[i].name))
			return false;
	}
	return true;
}

static void add_name(struct text *list, const char *name)
{
	text_add(list, "%s%s", list->length ? ", " : "", name);
}

static bool exists(const struct provider_view *view, struct word name)
{
	for (size_t i = 0; i < view->count; i++) {
		if (word_is(name, view->origins[i].name))
			return true;
	}
	return false;
}

static void explain_unknown(const struct provider_view *view, const char *asker, struct word name)
{
	char buffer[NAMES_MAX];
	struct text offered = text_in(buffer, sizeof(buffer));
	size_t best = name.length < 5 ? 2 : 3;
	const char *nearest = NULL;

	for (size_t i = 0; i < view->count; i++) {
		size_t distance = word_distance(name, word_of(view->origins[i].name));

		if (!is_offered(view, i))
			continue;
		add_name(&offered, view->origins[i].name);
		if (distance < best) {
			best = distance;
			nearest = view->origins[i].name;
		}
	}
	if (nearest)
		CORE_REASON(
			NULL,
			"%s names \"%.*s\", but there is no such provider; did you mean \"%s\"?",
			asker, WORD_FORMAT(name), nearest);
	else
		CORE_REASON(NULL, "%s names \"%.*s\", but there is no such provider; there are: %s",
			    asker, WORD_FORMAT(name), offered.length ? buffer : "none");
}

static void explain_name(const struct provider_view *view, const char *asker, struct word name)
{
	struct layers layers = core_name_split(name);
	const char *alias = core_name_alias_layer(layers.base);
	const char *native = core_name_behind_synonym(layers.base);

	if (layers.base.length && !exists(view, layers.base) &&
	    !(native && exists(view, word_of(native))))
		explain_unknown(view, asker, layers.base);
	else if (!layers.utility.length || exists(view, layers.utility) ||
		 (alias && word_is(layers.utility, alias)))
		return;
	else if (layers.base.length)
		CORE_REASON(NULL,
			    "%s names \"%.*s\", but nothing provides that layer; ask for \"%.*s\"",
			    asker, WORD_FORMAT(name), WORD_FORMAT(layers.base));
	else
		CORE_REASON(NULL,
			    "%s names the layer \"%.*s\" alone; name a provider such as \"tcp\"",
			    asker, WORD_FORMAT(name));
}

static void explain_unasked(const struct provider_view *view, const struct selection *selection)
{
	char setting_buffer[NAMES_MAX], hint_buffer[NAMES_MAX];
	struct text by_setting = text_in(setting_buffer, sizeof(setting_buffer));
	struct text by_hint = text_in(hint_buffer, sizeof(hint_buffer));

	for (size_t i = 0; i < view->count; i++) {
		const char *name = view->origins[i].name;

		if (!is_offered(view, i) || core_selection_wants_alias(selection, name) ||
		    core_selection_wants_synonym(selection, name))
			continue;
		if (!core_setting_admits(selection->setting, name))
			add_name(&by_setting, name);
		else if (!core_hint_admits(selection->hinted, name))
			add_name(&by_hint, name);
	}
	if (by_setting.length)
		CORE_REASON(NULL,
			    "FI_PROVIDER=\"%.*s\" rules out %s; unset it to allow every provider",
			    WORD_FORMAT(selection->setting), setting_buffer);
	if (by_hint.length)
		CORE_REASON(NULL, "the prov_name hint \"%.*s\" rules out %s",
			    WORD_FORMAT(selection->hinted), hint_buffer);
}

void core_explain_selection(const struct provider_view *view, const struct selection *selection)
{
	struct word setting = selection->setting, item;

	if (!word_starts_with(setting, "^")) {
		while (word_next(&setting, ',', &item))
			explain_name(view, "FI_PROVIDER", item);
	}
	explain_name(view, "the prov_name hint", selection->hinted);
	explain_unasked(view, selection);

	for (size_t i = 0; i < view->count; i++) {
		const struct provider_origin *origin = &view->origins[i];

		if (origin->state == PROVIDER_FAILED)
			CORE_REASON(NULL, "%s failed to load: %s",
				    origin->path ? origin->path : origin->name, origin->problem);
	}
	if (!view->count)
		CORE_REASON(NULL, "no provider is built in, and no plug-in was found; "
				  "set FI_PROVIDER_PATH to the plug-ins' directory");
}
