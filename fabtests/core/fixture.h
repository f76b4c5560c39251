/*
 * For tests that link the core statically, with the fakes shm, udp and tcp in place of the real
 * built-in providers. Each test gets a core that has not been used yet.
 */
#ifndef FABTESTS_CORE_FIXTURE_H
#define FABTESTS_CORE_FIXTURE_H

#include "harness.h"

#define CORE_TEST(function) cmocka_unit_test_setup_teardown(function, fixture_begin, fixture_end)

/* What follows the native entries of tcp and udp, and all that is listed with no plug-in. */
#define ALIASES " tcp;ofi_rxm sockets udp;ofi_rxd"
#define BUILT_IN "tcp shm udp" ALIASES

int fixture_begin(void **state);
int fixture_end(void **state);

/* The built-in providers that have been initialised, each followed by a space. */
extern char fixture_initialised[64];

/*
 * The prov_name of each RDM entry that fi_getinfo finds, with "@VERSION" unless that is 206 and
 * with spaces between them; or the error's number.
 */
const char *found_with(const struct fi_info *hints, uint32_t version, uint64_t flags);
const char *found(const char *prov_name);

#endif
