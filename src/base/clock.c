/* The real clock. */
#include "base/clock.h"

uint64_t clock_now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}
