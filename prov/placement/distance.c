/*
 * Ranks devices with hwloc, by the size of the smallest part of the machine that holds both the
 * device and the caller's CPUs. Ties go by the firmware's NUMA latencies, which tell a neighbouring
 * socket from a distant one.
 */
#include "placement/distance.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "placement/placement.h"

#define FARTHEST UINT64_MAX

struct rank {
	uint64_t span; /* CPUs in the smallest part that holds both */
	uint64_t latency;
	size_t position;
};

/* The device's nearest ancestor that has CPUs, or NULL for a device on no known bus. */
static hwloc_obj_t find_locality(hwloc_topology_t topology, const char *name)
{
	for (hwloc_obj_t device = hwloc_get_next_osdev(topology, NULL); device;
	     device = hwloc_get_next_osdev(topology, device)) {
		if (device->name && !strcmp(device->name, name))
			return hwloc_get_non_io_ancestor_obj(topology, device);
	}
	return NULL;
}

/* The mean latency between the nodes of two sets of CPUs, or 0 without a table. */
static uint64_t mean_latency(hwloc_topology_t topology, hwloc_const_cpuset_t from,
			     hwloc_const_cpuset_t to)
{
	struct hwloc_distances_s *table;
	uint64_t sum = 0, pairs = 0;
	unsigned int tables = 1;

	if (hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &tables, &table,
					HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) ||
	    !tables)
		return 0;
	for (size_t i = 0; i < table->nbobjs; i++) {
		for (size_t j = 0; j < table->nbobjs; j++) {
			if (!hwloc_bitmap_intersects(table->objs[i]->cpuset, from) ||
			    !hwloc_bitmap_intersects(table->objs[j]->cpuset, to))
				continue;
			sum += table->values[i * table->nbobjs + j];
			pairs++;
		}
	}
	hwloc_distances_release(topology, table);
	return pairs ? sum / pairs : 0;
}

static struct rank rank_device(hwloc_topology_t topology, hwloc_const_cpuset_t cpus,
			       const char *name, size_t position)
{
	hwloc_obj_t locality = find_locality(topology, name), common = locality;

	if (!locality)
		return (struct rank){ FARTHEST, FARTHEST, position };
	while (common->parent && !hwloc_bitmap_isincluded(cpus, common->cpuset))
		common = common->parent;
	return (struct rank){ (uint64_t)hwloc_bitmap_weight(common->cpuset),
			      mean_latency(topology, cpus, locality->cpuset), position };
}

static int compare_ranks(const void *left, const void *right)
{
	const struct rank *a = left, *b = right;

	if (a->span != b->span)
		return a->span < b->span ? -1 : 1;
	if (a->latency != b->latency)
		return a->latency < b->latency ? -1 : 1;
	return a->position < b->position ? -1 : 1;
}

void placement_sort_in(hwloc_topology_t topology, hwloc_const_cpuset_t cpus, void *items,
		       size_t count, size_t item_size, size_t name_offset)
{
	struct rank *ranks = calloc(count, sizeof(*ranks));
	char *copy = calloc(count, item_size);

	if (ranks && copy) {
		memcpy(copy, items, count * item_size);
		for (size_t i = 0; i < count; i++)
			ranks[i] =
				rank_device(topology, cpus, copy + i * item_size + name_offset, i);
		qsort(ranks, count, sizeof(*ranks), compare_ranks);
		for (size_t i = 0; i < count; i++)
			memcpy((char *)items + i * item_size, copy + ranks[i].position * item_size,
			       item_size);
	}
	free(ranks);
	free(copy);
}

static pthread_once_t machine_once = PTHREAD_ONCE_INIT;
static hwloc_topology_t machine; /* NULL if it could not be loaded; read-only afterwards */

static void load_machine(void)
{
	/* These would move the caller from CPU to CPU, or start a GPU's driver. */
	static const char *const unwanted[] = { "x86",	"opencl", "cuda",     "nvml",
						"rsmi", "gl",	  "levelzero" };

	if (hwloc_topology_init(&machine)) {
		machine = NULL;
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(unwanted); i++)
		hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					      unwanted[i]);
	hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
	hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	if (hwloc_topology_load(machine)) {
		hwloc_topology_destroy(machine);
		machine = NULL;
	}
}

__attribute__((destructor)) static void free_machine(void)
{
	if (machine)
		hwloc_topology_destroy(machine);
	machine = NULL;
}

static bool names_several(const char *names, size_t count, size_t item_size)
{
	for (size_t i = 1; i < count; i++) {
		if (strcmp(names, names + i * item_size) != 0)
			return true;
	}
	return false;
}

void placement_sort(void *items, size_t count, size_t item_size, size_t name_offset)
{
	hwloc_bitmap_t cpus;

	if (count < 2 || !names_several((const char *)items + name_offset, count, item_size))
		return;
	pthread_once(&machine_once, load_machine);
	cpus = machine ? hwloc_bitmap_alloc() : NULL;
	if (cpus && !hwloc_get_cpubind(machine, cpus, HWLOC_CPUBIND_THREAD))
		placement_sort_in(machine, cpus, items, count, item_size, name_offset);
	hwloc_bitmap_free(cpus);
}
