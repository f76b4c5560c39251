/* Puts a device's buffers on its NUMA node. libnuma's own wrappers print, so this uses mbind. */
#include <limits.h>
#include <numa.h>
#include <numaif.h>
#include <stdio.h>
#include <stdlib.h>

#include "placement/placement.h"

int placement_node(const char *device)
{
	char path[PATH_MAX], text[16], *end = text;
	long node = PLACEMENT_NO_NODE;
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/device/numa_node", device);
	file = fopen(path, "re");
	if (!file)
		return PLACEMENT_NO_NODE;
	if (fgets(text, sizeof(text), file))
		node = strtol(text, &end, 10);
	fclose(file);
	return end != text && node >= 0 && node <= INT_MAX ? (int)node : PLACEMENT_NO_NODE;
}

void placement_prefer(void *memory, size_t size, int node)
{
	struct bitmask *nodes;

	if (node < 0 || numa_available() < 0 || node > numa_max_node())
		return;
	nodes = numa_allocate_nodemask();
	numa_bitmask_setbit(nodes, (unsigned int)node);
	mbind(memory, size, MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0);
	numa_free_nodemask(nodes);
}
