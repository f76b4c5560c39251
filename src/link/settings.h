/* The parameters that every provider shares, and how a provider reads its own. */
#ifndef WEFT_LINK_SETTINGS_H
#define WEFT_LINK_SETTINGS_H

#include <rdma/providers/fi_prov.h>

#include "base/compiler.h"
#include "base/sha256.h"

/* Read once for each fabric. Times are in nanoseconds. */
struct settings {
	size_t eager_size; /* if eager_size_set, the engine overrides the link's */
	bool eager_size_set;
	bool no_p2p;		  /* FI_HMEM_DISABLE_P2P */
	size_t unexpected_size;	  /* an endpoint's budget for messages that nothing has matched */
	uint64_t connect_timeout; /* grace for a peer that has never been up */
	uint64_t peer_timeout;	  /* silence after which a link gives a peer up */
	uint64_t linger;	  /* how long closing waits for accepted data to leave */
	uint64_t spin;		  /* how long a blocking wait polls before it sleeps */

	/* How long a first connection may meet silence: it is neither accepted nor refused. */
	uint64_t silent_connect_timeout;
	bool connect_timeout_set; /* by the user; if not, silence gets the peer timeout */
	/* How long close or exit waits for data that was already reported as sent. */
	uint64_t delivery_linger;

	/* The auth key of endpoints whose program sets none. A secret: never log or copy it out. */
	uint8_t key[SHA256_SIZE];
	bool has_key;
};

/* Defines the FI_WEFT_* parameters. Every provider's NAME_provider_ini() calls this. */
void settings_define(void);

/* All but the key, which can fail: see default_key.h. */
void settings_read(struct settings *settings);

/* The value of a defined parameter, or the fallback when it is unset or unreadable. */
size_t setting_size(struct fi_provider *provider, const char *name, size_t fallback);
bool setting_bool(struct fi_provider *provider, const char *name, bool fallback);

/*
 * Whether the settings ask for the standby thread: the provider's "progress_thread" if it defines
 * one and that is set, or else FI_WEFT_PROGRESS_THREAD, or else the fallback.
 */
bool setting_progress_thread(const struct fi_provider *provider, bool fallback);

/* NULL when unset or blank. Blanks are trimmed from the ends, and in a list from every item. */
const char *setting_string(struct fi_provider *provider, const char *name);
const char *setting_list(struct fi_provider *provider, const char *name, const char *separators);

#endif
