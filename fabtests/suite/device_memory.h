/*
 * Runs any case with its buffers in device memory, as $SUITE_MEMORY or -m asks.
 *
 * A case goes on filling and checking its buffers with the CPU. The library is given another
 * address for the same bytes, which faults when it is touched, and which only the override's
 * functions or the double of the CUDA driver can follow. A real GPU has no such thing, so there the
 * fixture's buffers are managed memory, which the library copies as it does any device memory.
 */
#ifndef SUITE_DEVICE_MEMORY_H
#define SUITE_DEVICE_MEMORY_H

#include "fixture.h"

/* What the override's regions claim to be. Weft has no runtime for this kind. */
#define OVERRIDE_KIND FI_HMEM_ZE
#define OVERRIDE_DEVICE 7

extern struct fi_hmem_override_ops override_ops;

/* For a node whose domain has just been opened with FI_HMEM. */
void attach_device(struct node *node);

/* Zeroed, and lasts until the case ends. */
void *allocate_buffer(size_t size);

/* The address to give the library for a buffer, and the way back. NULL stays NULL. */
void *on_device(const struct node *node, const void *buf);
void *on_host(void *address);
/* What goes with an address from on_device(). CUDA's memory is left for the library to find. */
void *device_descriptor(const struct node *node, const void *address);

/* How many copies to or from device memory the library has made. */
int64_t device_copies(void);
/*
 * Has one of them fail, after that many more. With `late`, a driver accepts it and fails its wait.
 * Returns words that the library's reason must contain.
 */
const char *fail_a_copy(int after, bool late);

#endif
