/*
 * Which NIC is near the calling process, and how to put memory near a NIC. Devices go by their
 * names in /sys/class/infiniband, such as "mlx5_0" and "hfi1_0". Placement is advice: where the
 * topology is unknown or a policy is refused, things stay as they are and nothing fails.
 */
#ifndef WEFT_PLACEMENT_PLACEMENT_H
#define WEFT_PLACEMENT_PLACEMENT_H

#include <stddef.h>

#define PLACEMENT_NO_NODE (-1)

/*
 * Sorts an array by distance from the CPUs to which the caller is bound, the nearest first and
 * equals in their old order. Each item holds its device's name as an array of char at
 * `name_offset`. The topology is loaded once, and only if the items name several devices.
 */
void placement_sort(void *items, size_t count, size_t item_size, size_t name_offset);

/* The device's NUMA node, or PLACEMENT_NO_NODE. */
int placement_node(const char *device);

/* Asks that page-aligned memory which has not been touched yet come from a node. */
void placement_prefer(void *memory, size_t size, int node);

#endif
