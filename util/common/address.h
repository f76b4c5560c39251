/* Endpoint addresses as short text. */
#ifndef WEFT_UTIL_COMMON_ADDRESS_H
#define WEFT_UTIL_COMMON_ADDRESS_H

#include <stddef.h>
#include <stdint.h>

/* An IP address with its port, a string address, or otherwise the bytes in hexadecimal. Free it. */
char *address_text(uint32_t format, const void *address, size_t size);

#endif
