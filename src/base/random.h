/* Unpredictable bytes from the kernel, for memory keys and the handshake's challenges. */
#ifndef WEFT_BASE_RANDOM_H
#define WEFT_BASE_RANDOM_H

#include <stddef.h>

/*
 * It keeps no state, so a forked child never repeats its parent. On a host that forbids both
 * getrandom and /dev/urandom it aborts: a predictable secret would fail without anyone noticing.
 */
void random_fill(void *bytes, size_t size);

#endif
