/* The API version that this library implements. */
#include <stdint.h>

uint32_t fi_version(void);

__attribute__((visibility("default"))) uint32_t fi_version(void)
{
	return 2 << 16 | 6;
}
