/* Addresses as text, for fi_tostr. */
#ifndef CORE_ADDRESS_TEXT_H
#define CORE_ADDRESS_TEXT_H

#include "base/text.h"

/* Reads no more than `length` bytes. An address in a format unknown to us is shown in hex. */
void core_address_print(struct text *text, uint32_t format, const void *address, size_t length);

#endif
