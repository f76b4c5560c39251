/* Places each domain's device in hwloc's picture of the machine. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <hwloc.h>

#include "info.h"

static hwloc_obj_t find_by_name(hwloc_topology_t topology, const char *name)
{
	hwloc_obj_t device = NULL;

	while (name && (device = hwloc_get_next_osdev(topology, device)))
		if (device->name && !strcmp(device->name, name))
			return device;
	return NULL;
}

/* Returns the PCI device behind a domain, or NULL for shared memory, loopback and the like. */
static hwloc_obj_t find_device(hwloc_topology_t topology, const struct fi_info *info)
{
	const struct fid_nic *nic = info->nic;
	hwloc_obj_t device = NULL;

	if (nic && nic->bus_attr && nic->bus_attr->bus_type == FI_BUS_PCI) {
		const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;

		device = hwloc_get_pcidev_by_busid(topology, pci->domain_id, pci->bus_id,
						   pci->device_id, pci->function_id);
	}
	if (!device && nic && nic->device_attr)
		device = find_by_name(topology, nic->device_attr->name);
	if (!device)
		device = find_by_name(topology, info->domain_attr->name);
	while (device && device->type != HWLOC_OBJ_PCI_DEVICE)
		device = device->parent;
	return device;
}

static void put_set(hwloc_const_bitmap_t set, int width)
{
	char *text;

	if (hwloc_bitmap_list_asprintf(&text, set) < 0)
		fail(ENOMEM, "no memory for a list of CPUs");
	printf(" %-*s", width, text);
	free(text);
}

static void put_domain(hwloc_topology_t topology, const struct fi_info *info)
{
	hwloc_obj_t device = find_device(topology, info), near;

	printf("%-14s %-16s ", info->fabric_attr->prov_name, info->domain_attr->name);
	if (!device) {
		printf("%-12s %-5s any\n", "-", "any");
		return;
	}
	near = hwloc_get_non_io_ancestor_obj(topology, device);
	printf("%04x:%02x:%02x.%x", device->attr->pcidev.domain, device->attr->pcidev.bus,
	       device->attr->pcidev.dev, device->attr->pcidev.func);
	put_set(near->nodeset, 5);
	put_set(near->cpuset, 0);
	putchar('\n');
}

int report_topology(struct query *query)
{
	struct fi_info *list = query_interfaces(query);
	hwloc_topology_t topology;
	hwloc_obj_t node = NULL;

	if (hwloc_topology_init(&topology) ||
	    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) ||
	    hwloc_topology_load(topology))
		fail(1, "hwloc cannot read this machine's topology: %s", strerror(errno));
	while ((node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node))) {
		printf("NUMA node %u: %.1f GiB, CPUs", node->os_index,
		       (double)node->attr->numanode.local_memory / (1 << 30));
		put_set(node->cpuset, 0);
		putchar('\n');
	}
	printf("\n%-14s %-16s %-12s %-5s %s\n", "provider", "domain", "PCI device", "NUMA",
	       "nearest CPUs");
	for (const struct fi_info *info = list; info; info = info->next)
		if (is_first(list, info, same_domain))
			put_domain(topology, info);
	hwloc_topology_destroy(topology);
	fi_freeinfo(list);
	return 0;
}
