/* Asking the kernel whether memory of this process can be touched without a fault. */
#ifndef WEFT_MEMORY_PAGES_H
#define WEFT_MEMORY_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/*
 * Whether every byte of the range can be read, or with `write`, read and written. It faults the
 * pages in, and changes no byte. It costs at least one system call.
 */
bool pages_accessible(const void *start, size_t length, bool write);

#endif
