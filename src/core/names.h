/* What a provider's name says about it, and the names that users ask for. */
#ifndef CORE_NAMES_H
#define CORE_NAMES_H

#include "base/text.h"

/* Plug-ins can read these values from their fi_provider.context. */
enum provider_kind {
	KIND_CORE,
	KIND_UTILITY,
	KIND_HOOK,
	KIND_OFFLOAD,
	KIND_LNX,
};

/* A name that is in use somewhere, and the STEM of its plug-in's file, libSTEM-fi.so. */
struct known_name {
	const char *name;
	const char *stem;
};

/* The best first. An entry without a name ends the table. */
extern const struct known_name core_known_names[];

/* The place in that table. All other names share the last. */
size_t core_name_rank(const char *name);

enum provider_kind core_name_kind(struct word name);

/* Whether a utility provider may run over this one. */
bool core_name_layers(struct word name);

/* The utility provider, such as ofi_rxm, that this one's own RDM endpoint replaces, or NULL. */
const char *core_name_alias_layer(struct word name);

/* A second name for this provider, such as "sockets" for tcp, or NULL; and the reverse.
 */
const char *core_name_synonym(struct word name);
const char *core_name_behind_synonym(struct word synonym);

/* A name such as "tcp;ofi_rxm", in either order. One half, or both, may be empty. */
struct layers {
	struct word base;
	struct word utility;
};

/* Passes over "^name" items. */
struct layers core_name_split(struct word name);

/* What a caller of fi_getinfo and its user have asked for by name. */
struct selection {
	struct word hinted;  /* the hints' prov_name */
	struct word setting; /* FI_PROVIDER */
};

struct word core_provider_setting(void);

/* Whether the provider of this name may be asked. */
bool core_hint_admits(struct word hinted, const char *name);
bool core_setting_admits(struct word setting, const char *name);

/* Whether either excludes this name with ^. For a plug-in whose name is guessed from its file. */
bool core_selection_excludes(const struct selection *selection, const char *name);

/* Whether an entry with this prov_name may be returned. */
bool core_setting_admits_entry(struct word setting, struct layers entry);

/*
 * A provider's alias is "name;utility", with the utility that it stands in for. These say whether
 * the alias may be listed, and whether it was also asked for by name.
 */
bool core_selection_admits_alias(const struct selection *selection, const char *name);
bool core_selection_wants_alias(const struct selection *selection, const char *name);

/* Whether this provider may be listed under its synonym, and whether that was asked for by name. */
bool core_selection_admits_synonym(const struct selection *selection, const char *name);
bool core_selection_wants_synonym(const struct selection *selection, const char *name);

#endif
