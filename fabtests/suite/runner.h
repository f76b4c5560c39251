/* What the runner shares with the harness, and cases have no use for. */
#ifndef SUITE_RUNNER_H
#define SUITE_RUNNER_H

#include "harness.h"

#define EXIT_SKIPPED 77

extern const struct test *running_test;

#endif
