/* Reads a length of time as people type it: "500", "1.5s", "2 min". */
#ifndef WEFT_BASE_DURATION_H
#define WEFT_BASE_DURATION_H

#include <stdbool.h>
#include <stdint.h>

/* Some 35 years: beyond any use, and still far from overflow when added to the clock. */
#define DURATION_LIMIT (UINT64_C(1000000) << 40)

/* What to tell a user whose text was refused. */
#define DURATION_EXAMPLES "a time such as 500ms, 30s or 2min (units: us, ms, s, m, min, h)"

/*
 * A bare number counts in `unit` nanoseconds. A time beyond DURATION_LIMIT becomes that limit.
 * Returns false, and leaves the result alone, unless it can read the whole text.
 */
bool duration_parse(const char *text, uint64_t unit, uint64_t *nanoseconds);

#endif
