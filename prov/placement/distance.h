/* The ranking behind placement_sort(), on any topology and not only this machine's. */
#ifndef WEFT_PLACEMENT_DISTANCE_H
#define WEFT_PLACEMENT_DISTANCE_H

#include <hwloc.h>

void placement_sort_in(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, void *items,
		       size_t count, size_t item_size, size_t name_offset);

#endif
