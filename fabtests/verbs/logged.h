/* A check on the warnings that capture_log() has gathered. */
#ifndef VERBS_LOGGED_H
#define VERBS_LOGGED_H

#include "../suite/fixture.h"

#define LOGGED(text) (strstr(warnings, text) ? (void)0 : FAIL("no \"%s\" in: %s", text, warnings))

#endif
