/*
 * Keeps the sources, and decides which provider answers to each name. The lock is recursive,
 * because a provider may call fi_getinfo while it is being loaded.
 */
#include <stdlib.h>
#include <string.h>

#include "core/export.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/names.h"
#include "core/param.h"
#include "core/registry.h"
#include "core/source.h"

static struct sources sources;
static bool discovered;

static void define_parameters(void)
{
	fi_param_define(
		NULL, "provider", FI_PARAM_STRING,
		"Providers to use, such as \"tcp,shm\", or after a leading ^ those to avoid "
		"(default: all)");
	fi_param_define(NULL, "provider_path", FI_PARAM_STRING,
			"Colon list of directories with plug-ins. +/path/libNAME-fi.so names a "
			"preferred plug-in. After a leading @ the first provider of a name wins, "
			"not the newest (default: the directory libfabric beside the library)");
	fi_param_define(
		NULL, "hook", FI_PARAM_STRING,
		"Hooks, separated by ; or a comma: trace writes a timeline, profile prints a "
		"report, and any other name is a plug-in (default: none)");
	fi_param_define(NULL, "log_level", FI_PARAM_STRING,
			"How much to log on stderr: warn, trace, info or debug (default: nothing)");
	fi_param_define(
		NULL, "log_prov", FI_PARAM_STRING,
		"Providers to log, or after a leading ^ those not to. The library itself is "
		"\"core\" (default: all)");
	fi_param_define(
		NULL, "log_subsys", FI_PARAM_STRING,
		"Subsystems to log, or after a leading ^ those not to: core, fabric, domain, "
		"ep_ctrl, ep_data, av, cq, eq, mr, cntr (default: all)");
	fi_param_define(NULL, "log_interval", FI_PARAM_INT,
			"Milliseconds between repeats of a rate-limited message (default: 2000)");
	fi_param_define(NULL, "universe_size", FI_PARAM_SIZE_T,
			"Expected number of peers, for other vendors' plug-ins. Our own providers "
			"grow as needed");
	/* The engine reads these, but only our own core knows to hide the key's value. */
	fi_param_define(NULL, "weft_key", FI_PARAM_STRING,
			"Auth key for programs that set none: peers must prove that they have the "
			"same. Its value is never shown (default: no key)");
	fi_param_define(
		NULL, "weft_key_file", FI_PARAM_STRING,
		"File that holds that key, and that no other user can read (default: none)");
}

static bool takes_precedence(const struct provider_source *later,
			     const struct provider_source *earlier)
{
	if (earlier->preferred || later->preferred)
		return !earlier->preferred;
	return !sources.first_wins && later->provider->version > earlier->provider->version;
}

static bool is_active(const struct provider_source *source)
{
	const struct provider_source *winner = NULL;

	for (const struct provider_source *other = sources.first; other; other = other->next) {
		if (other->provider &&
		    word_is(word_of(other->provider->name), source->provider->name) &&
		    (!winner || takes_precedence(other, winner)))
			winner = other;
	}
	return winner == source;
}

static bool is_listed(const struct provider_source *source)
{
	return source->provider || source->problem || !(source->tried || source->speculative);
}

static struct provider_origin describe(const struct provider_source *source)
{
	struct provider_origin origin = {
		.name = source->provider ? source->provider->name : source->name,
		.path = source->path,
		.state = source->problem ? PROVIDER_FAILED : PROVIDER_RULED_OUT,
		.preferred = source->preferred,
		.problem = source->problem,
		.provider = source->provider,
	};

	if (source->provider)
		origin.state = is_active(source) ? PROVIDER_ACTIVE : PROVIDER_HIDDEN;
	return origin;
}

static void insert(struct provider_view *view, struct provider_origin origin)
{
	size_t rank = core_name_rank(origin.name), place = view->count++;

	for (; place && core_name_rank(view->origins[place - 1].name) > rank; place--)
		view->origins[place] = view->origins[place - 1];
	view->origins[place] = origin;
}

static struct provider_view *take_view(void)
{
	struct provider_view *view;
	struct provider_source *source;
	size_t count = 0;

	for (source = sources.first; source; source = source->next)
		count += is_listed(source);
	view = calloc(1, sizeof(*view) + count * sizeof(view->origins[0]));
	for (source = sources.first; view && source; source = source->next) {
		if (is_listed(source))
			insert(view, describe(source));
	}
	return view;
}

static struct provider_view *load(source_wanted *wanted, const void *argument, bool all_builtin)
{
	struct provider_view *view;
	struct core_call call;

	core_call_begin(&call);
	core_lock(LOCK_REGISTRY);
	if (!discovered) {
		define_parameters();
		discovered = !core_sources_discover(&sources);
	}
	for (struct provider_source *source = sources.first; source; source = source->next) {
		if (!source->tried && ((all_builtin && !source->path) ||
				       wanted(source->name, source->name_is_certain, argument)))
			core_source_load(source, &sources);
	}
	view = discovered ? take_view() : NULL;
	core_unlock(LOCK_REGISTRY);
	core_call_end(&call);
	return view;
}

struct provider_view *core_registry_load(source_wanted *wanted, const void *argument)
{
	return load(wanted, argument, false);
}

static bool setting_wants(const char *name, bool name_is_certain, const void *argument)
{
	const struct selection *selection = argument;

	return name_is_certain ? core_setting_admits(selection->setting, name)
			       : !core_selection_excludes(selection, name);
}

struct provider_view *core_registry_load_all(void)
{
	struct selection selection = { word_of(NULL), core_provider_setting() };

	return load(setting_wants, &selection, true);
}

const struct provider_origin *core_registry_find(const struct provider_view *view, const char *name)
{
	for (size_t i = 0; i < view->count; i++) {
		const struct provider_origin *origin = &view->origins[i];

		if (origin->state == PROVIDER_ACTIVE && word_is(word_of(name), origin->name))
			return origin;
	}
	return NULL;
}

CORE_EXPORT int fi_getparams(struct fi_param **params, int *count)
{
	if (!params || !count)
		return -FI_EINVAL;
	free(core_registry_load_all());
	return core_param_list(params, count);
}

__attribute__((destructor)) void core_registry_reset(void)
{
	/* A thread that is loading a plug-in must not hold up the exit. */
	if (!core_try_lock(LOCK_REGISTRY))
		return;
	core_log_reset(); /* the program's logger may be gone */
	if (discovered) {
		core_sources_release(&sources);
		core_param_forget(NULL);
		core_log_reset();
	}
	discovered = false;
	core_unlock(LOCK_REGISTRY);
}
