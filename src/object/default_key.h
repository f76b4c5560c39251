/* The auth key that FI_WEFT_KEY or FI_WEFT_KEY_FILE gives to endpoints whose program sets none. */
#ifndef WEFT_OBJECT_DEFAULT_KEY_H
#define WEFT_OBJECT_DEFAULT_KEY_H

#include "link/settings.h"

/* The most bytes in the variable or the file. */
#define DEFAULT_KEY_LIMIT 4096

/*
 * Sets `key` and `has_key`. A key that was asked for and cannot be used is an error, which is
 * logged: the caller must not go on without it.
 */
int default_key_read(struct fi_provider *provider, struct settings *settings);

#endif
