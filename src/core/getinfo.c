/*
 * fi_getinfo: asks each provider that the request admits, and names and filters what they answer.
 * It holds no lock while a provider runs, because a utility provider calls it again to find the
 * providers below it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/explain.h"
#include "core/export.h"
#include "core/fork.h"
#include "core/info.h"
#include "core/reasons.h"
#include "core/registry.h"

/* The flags of such nested calls. They are in no header, but existing plug-ins pass them. */
#define GETINFO_INTERNAL (UINT64_C(1) << 58)
#define GETINFO_CORE_ONLY (UINT64_C(1) << 59)
#define GETINFO_HIDDEN (UINT64_C(1) << 60) /* whatever FI_PROVIDER says */
#define GETINFO_OFFLOAD (UINT64_C(1) << 61)
#define GETINFO_UNFILTERED (GETINFO_INTERNAL | GETINFO_CORE_ONLY | GETINFO_HIDDEN)

struct getinfo_call {
	uint32_t version;
	const char *node;
	const char *service;
	uint64_t flags;
	const struct fi_info *hints;
	struct selection selection;
	struct fi_info *found;
	struct fi_info **end;
};

static void append(struct getinfo_call *call, struct fi_info *entry)
{
	*call->end = entry;
	call->end = &entry->next;
}

static bool wants_directly(const struct getinfo_call *call, const char *name)
{
	const struct selection *selection = &call->selection;
	enum provider_kind kind = core_name_kind(word_of(name));

	if (kind == KIND_OFFLOAD && !(call->flags & GETINFO_OFFLOAD))
		return false;
	if (call->flags & GETINFO_CORE_ONLY) {
		bool named = core_name_split(selection->hinted).base.length;

		if (kind != KIND_CORE || !(named || core_name_layers(word_of(name))))
			return false;
	}
	return core_hint_admits(selection->hinted, name) &&
	       core_setting_admits(selection->setting, name);
}

static bool wants_alias(const struct getinfo_call *call, const char *name)
{
	return !(call->flags & GETINFO_CORE_ONLY) &&
	       core_selection_wants_alias(&call->selection, name);
}

static bool wants_synonym(const struct getinfo_call *call, const char *name)
{
	return !(call->flags & GETINFO_CORE_ONLY) &&
	       core_selection_wants_synonym(&call->selection, name);
}

static bool wants_source(const char *name, bool name_is_certain, const void *argument)
{
	const struct getinfo_call *call = argument;

	if (!name_is_certain)
		return !core_selection_excludes(&call->selection, name);
	return wants_directly(call, name) || wants_alias(call, name) || wants_synonym(call, name);
}

/* Returns the provider's entries, or NULL with a reason logged. */
static struct fi_info *ask(const struct getinfo_call *call, const struct fi_provider *provider,
			   const struct fi_info *hints)
{
	struct fi_info *entries = NULL;
	int error;

	if (FI_VERSION_LT(provider->fi_version, call->version)) {
		CORE_REASON(provider,
			    "the program asks for API %u.%u, and this provider implements %u.%u; "
			    "ask for the older API or get a newer plug-in",
			    FI_MAJOR(call->version), FI_MINOR(call->version),
			    FI_MAJOR(provider->fi_version), FI_MINOR(provider->fi_version));
		return NULL;
	}
	error = provider->getinfo(call->version, call->node, call->service, call->flags, hints,
				  &entries);
	if (!error && entries)
		return entries;
	if (!core_reasons_given(provider))
		CORE_REASON(provider, "the provider gives no reason but \"%s\"",
			    fi_strerror(error ? error : FI_ENODATA));
	return NULL;
}

/* Gives an entry the name "lower;upper", or just "upper". */
static bool set_prov_name(struct fi_info *entry, const char *lower, const char *upper)
{
	char *name;

	if (asprintf(&name, "%s%s%s", lower ? lower : "", lower ? ";" : "", upper) < 0)
		return false;
	free(entry->fabric_attr->prov_name);
	entry->fabric_attr->prov_name = name;
	return true;
}

static bool name_differs(const char *wanted, const char *actual)
{
	return wanted && (!actual || strcasecmp(wanted, actual) != 0);
}

/* Whether the entry passes the filters that the core applies. If not, says why in `reason`. */
static bool passes(const struct getinfo_call *call, const struct fi_info *entry,
		   struct text *reason)
{
	const struct fi_info *hints = call->hints;
	const char *name = entry->fabric_attr->prov_name, *fabric = entry->fabric_attr->name;
	const char *domain = entry->domain_attr ? entry->domain_attr->name : NULL;

	if (call->flags & GETINFO_UNFILTERED)
		return true;
	*reason = text_in(reason->buffer, reason->size);
	if (!core_setting_admits_entry(call->selection.setting, core_name_split(word_of(name))))
		text_add(reason, "FI_PROVIDER=\"%.*s\" rules out the name \"%s\"",
			 WORD_FORMAT(call->selection.setting), name);
	else if (hints && hints->fabric_attr && name_differs(hints->fabric_attr->name, fabric))
		text_add(reason, "the hints name the fabric \"%s\"; this provider has \"%s\"",
			 hints->fabric_attr->name, fabric ? fabric : "");
	else if (hints && hints->domain_attr && name_differs(hints->domain_attr->name, domain))
		text_add(reason, "the hints name the domain \"%s\"; this provider has \"%s\"",
			 hints->domain_attr->name, domain ? domain : "");
	return !reason->length;
}

static bool finish_entry(const struct getinfo_call *call, struct fi_info *entry,
			 const struct fi_provider *provider, const char *alias)
{
	bool layered = alias && core_name_kind(word_of(alias)) == KIND_UTILITY;
	enum provider_kind kind = core_name_kind(word_of(provider->name));
	struct fi_fabric_attr *attr = entry->fabric_attr;

	if (!attr || (layered && (!entry->ep_attr || entry->ep_attr->type != FI_EP_RDM)))
		return false;
	attr->api_version = call->version;
	attr->prov_version = provider->version;
	if (alias)
		return set_prov_name(entry, layered ? provider->name : NULL, alias);
	return set_prov_name(entry, kind == KIND_UTILITY ? attr->prov_name : NULL, provider->name);
}

/* Takes over a provider's entries. `alias` is NULL, a layer to add to its name, or its synonym. */
static void collect(struct getinfo_call *call, const struct fi_provider *provider,
		    struct fi_info *entries, const char *alias)
{
	char buffer[512];
	struct text reason = text_in(buffer, sizeof(buffer));
	struct fi_info **start = call->end;

	if (!entries)
		return;
	while (entries) {
		struct fi_info *entry = entries;

		entries = entry->next;
		entry->next = NULL;
		if (finish_entry(call, entry, provider, alias) && passes(call, entry, &reason))
			append(call, entry);
		else
			fi_freeinfo(entry);
	}
	if (call->end == start)
		CORE_REASON(provider, "%s", reason.length ? buffer : "it returned no usable entry");
}

/* Answers to a layer such as "ofi_rxm" with the provider's RDM endpoints, or to "sockets". */
static void ask_under_name(struct getinfo_call *call, const struct fi_provider *provider,
			   const char *name)
{
	bool layered = core_name_kind(word_of(name)) == KIND_UTILITY;
	struct flat_info hints;
	uint32_t protocol;

	core_info_widen(&hints, call->hints, &core_current_sizes);
	if (layered && hints.ep.type != FI_EP_UNSPEC && hints.ep.type != FI_EP_RDM) {
		CORE_REASON(provider, "\"%s;%s\" has FI_EP_RDM endpoints only; ask for \"%s\"",
			    provider->name, name, provider->name);
		return;
	}
	if (layered)
		hints.ep.type = FI_EP_RDM;
	/* A hint for the protocol of the provider that is replaced accepts ours. */
	protocol = hints.ep.protocol;
	if (layered ? protocol == FI_PROTO_RXM || protocol == FI_PROTO_RXM_TCP ||
			      protocol == FI_PROTO_RXD
		    : protocol == FI_PROTO_SOCK_TCP)
		hints.ep.protocol = hints.ep.protocol_version = 0;
	hints.fabric.prov_name = NULL;
	collect(call, provider, ask(call, provider, call->hints ? &hints.info : NULL), name);
}

static void ask_all(struct getinfo_call *call, const struct provider_view *view)
{
	for (size_t i = 0; i < view->count; i++) {
		const struct fi_provider *provider = view->origins[i].provider;
		const char *alias, *synonym;

		if (view->origins[i].state != PROVIDER_ACTIVE || !provider->getinfo)
			continue;
		if (wants_directly(call, provider->name))
			collect(call, provider, ask(call, provider, call->hints), NULL);
		alias = core_name_alias_layer(word_of(provider->name));
		if (wants_alias(call, provider->name) && !core_registry_find(view, alias))
			ask_under_name(call, provider, alias);
		synonym = core_name_synonym(word_of(provider->name));
		if (wants_synonym(call, provider->name) && !core_registry_find(view, synonym))
			ask_under_name(call, provider, synonym);
	}
}

static int append_renamed(struct getinfo_call *call, const struct fi_info *entry, const char *lower,
			  const char *upper)
{
	struct fi_info *copy = fi_dupinfo(entry);

	if (copy)
		append(call, copy);
	return copy && set_prov_name(copy, lower, upper) ? 0 : -FI_ENOMEM;
}

/*
 * Lists RDM entries again under the other names that nobody asked for, since clients such as GASNet
 * search the list for those. They come last, so that the first match is always a native entry.
 */
static int append_other_names(struct getinfo_call *call, const struct provider_view *view)
{
	const struct selection *selection = &call->selection;
	int error = 0;

	for (const struct fi_info *entry = call->found; entry && !error; entry = entry->next) {
		const char *name = entry->fabric_attr->prov_name;
		const char *alias = core_name_alias_layer(word_of(name));
		const char *synonym = core_name_synonym(word_of(name));

		if (!entry->ep_attr || entry->ep_attr->type != FI_EP_RDM)
			continue;
		if (core_selection_admits_alias(selection, name) && !wants_alias(call, name) &&
		    !core_registry_find(view, alias))
			error = append_renamed(call, entry, name, alias);
		if (!error && core_selection_admits_synonym(selection, name) &&
		    !wants_synonym(call, name) && !core_registry_find(view, synonym))
			error = append_renamed(call, entry, NULL, synonym);
	}
	return error;
}

static bool is_named(const struct fi_info *entry, const char *name)
{
	return word_is(word_of(entry->fabric_attr->prov_name), name);
}

/* An ofi_rxm plug-in ranks above tcp because it may run over verbs. Over tcp it must not. */
static void put_tcp_before_its_layer(struct fi_info **link)
{
	struct fi_info *last_tcp = NULL, *place;

	for (struct fi_info *entry = *link; entry; entry = entry->next) {
		if (is_named(entry, "tcp"))
			last_tcp = entry;
	}
	for (place = last_tcp; last_tcp && *link != last_tcp;) {
		struct fi_info *entry = *link;

		if (!is_named(entry, "tcp;ofi_rxm")) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		entry->next = place->next;
		place = place->next = entry;
	}
}

static int search(struct getinfo_call *call)
{
	bool nested = call->flags & (GETINFO_UNFILTERED | GETINFO_OFFLOAD);
	struct provider_view *view = core_registry_load(wants_source, call);
	struct reasons reasons;
	enum fi_log_level level;
	int error;

	if (!view)
		return -FI_ENOMEM;
	core_reasons_begin(&reasons);
	ask_all(call, view);
	error = nested ? 0 : append_other_names(call, view);
	level = call->found || nested ? FI_LOG_INFO : FI_LOG_WARN;
	if (!nested && fi_log_enabled(NULL, level, FI_LOG_CORE))
		core_explain_selection(view, &call->selection);
	core_reasons_end(&reasons, level);
	free(view);

	if (!(call->flags & GETINFO_UNFILTERED))
		put_tcp_before_its_layer(&call->found);
	return error || call->found ? error : -FI_ENODATA;
}

/* One entry for each provider that is loaded, hidden ones too. */
static int list_providers(struct getinfo_call *call)
{
	struct provider_view *view = core_registry_load_all();
	int error = view ? 0 : -FI_ENOMEM;

	for (size_t i = 0; !error && i < view->count; i++) {
		const struct fi_provider *provider = view->origins[i].provider;
		struct fi_info *entry;

		if (!provider)
			continue;
		entry = fi_allocinfo();
		if (entry)
			append(call, entry);
		if (entry && set_prov_name(entry, NULL, provider->name))
			entry->fabric_attr->prov_version = provider->version;
		else
			error = -FI_ENOMEM;
	}
	free(view);
	return error || call->found ? error : -FI_ENODATA;
}

CORE_EXPORT int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
			   const struct fi_info *hints, struct fi_info **info)
{
	struct getinfo_call call = { version, node, service, flags, hints, .end = &call.found };
	struct core_call guard;
	int error;

	if (!info) {
		CORE_WARN("fi_getinfo needs somewhere to put its result, and info is NULL");
		return -FI_EINVAL;
	}
	*info = NULL;
	if (FI_VERSION_LT(fi_version(), version)) {
		CORE_REASON(
			NULL, "the program asks for API %u.%u, and this library implements %u.%u",
			FI_MAJOR(version), FI_MINOR(version), FI_MAJOR_VERSION, FI_MINOR_VERSION);
		return -FI_ENOSYS;
	}
	call.selection.hinted =
		word_of(hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL);
	call.selection.setting = flags & GETINFO_HIDDEN ? word_of(NULL) : core_provider_setting();

	core_call_begin(&guard);
	error = flags == FI_PROV_ATTR_ONLY ? list_providers(&call) : search(&call);
	core_call_end(&guard);
	if (error)
		fi_freeinfo(call.found);
	else
		*info = call.found;
	return error;
}
