/* The ranking of NICs on made-up machines, and the placement of memory on this one. */
#include <numaif.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "placement/distance.h"
#include "placement/placement.h"

#define DEVICE_LIMIT 8

struct item {
	int before; /* so that the name is not at the start */
	char name[16];
};

/*
 * A synthetic machine with a NIC named "nicN" beside each NUMA node N. hwloc's synthetic notation
 * has no devices, so they are written into its XML.
 */
static hwloc_topology_t make_machine(const char *description)
{
	hwloc_topology_t bare, machine;
	char *xml, *text, *rest;
	int length, node = 0;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	assert_int_equal(hwloc_topology_init(&bare), 0);
	assert_int_equal(hwloc_topology_set_synthetic(bare, description), 0);
	assert_int_equal(hwloc_topology_load(bare), 0);
	assert_int_equal(hwloc_topology_export_xmlbuffer(bare, &xml, &length, 0), 0);
	for (char *line = strtok_r(xml, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
		if (strstr(line, "type=\"NUMANode\""))
			fprintf(out, "<object type=\"OSDev\" name=\"nic%d\" osdev_type=\"3\"/>\n",
				node++);
		fprintf(out, "%s\n", line);
	}
	fclose(out);
	hwloc_free_xmlbuffer(bare, xml);
	hwloc_topology_destroy(bare);

	assert_int_equal(hwloc_topology_init(&machine), 0);
	hwloc_topology_set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_ALL);
	assert_int_equal(hwloc_topology_set_xmlbuffer(machine, text, (int)size + 1), 0);
	assert_int_equal(hwloc_topology_load(machine), 0);
	free(text);
	return machine;
}

/* Each digit stands for a NIC. */
static void expect_order(hwloc_topology_t machine, const char *cpu_list, const char *given,
			 const char *expected)
{
	hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
	struct item items[DEVICE_LIMIT] = { 0 };
	char order[DEVICE_LIMIT + 1] = "";
	size_t count = strlen(given);

	assert_int_equal(hwloc_bitmap_list_sscanf(cpus, cpu_list), 0);
	for (size_t i = 0; i < count; i++)
		snprintf(items[i].name, sizeof(items[i].name), "nic%c", given[i]);
	placement_sort_in(machine, cpus, items, count, sizeof(*items), offsetof(struct item, name));
	for (size_t i = 0; i < count; i++)
		order[i] = items[i].name[3];
	assert_string_equal(order, expected);
	hwloc_bitmap_free(cpus);
}

static void own_node_then_own_socket_then_the_rest(void **state)
{
	hwloc_topology_t machine = make_machine("package:2 group:2 [numa] core:2 pu:1");

	expect_order(machine, "0", "0123", "0123");
	expect_order(machine, "3", "0123", "1023");
	expect_order(machine, "6-7", "0123", "3201");
	expect_order(machine, "4-7", "0123", "2301");
	hwloc_topology_destroy(machine);
}

static void equals_keep_their_order_and_unknown_devices_come_last(void **state)
{
	hwloc_topology_t machine = make_machine("package:2 [numa] core:2 pu:1");

	expect_order(machine, "0-3", "10", "10");
	expect_order(machine, "2", "90181", "11098");
	hwloc_topology_destroy(machine);
}

static void latencies_tell_other_sockets_apart(void **state)
{
	hwloc_uint64_t ring[] = { 10, 21, 31, 21, 21, 10, 21, 31, 31, 21, 10, 21, 21, 31, 21, 10 };
	hwloc_topology_t machine = make_machine("package:4 [numa] core:2 pu:1");
	void *table = hwloc_distances_add_create(
		machine, NULL, HWLOC_DISTANCES_KIND_FROM_OS | HWLOC_DISTANCES_KIND_MEANS_LATENCY,
		0);
	hwloc_obj_t nodes[4];

	for (unsigned int i = 0; i < 4; i++)
		nodes[i] = hwloc_get_obj_by_type(machine, HWLOC_OBJ_NUMANODE, i);
	assert_int_equal(hwloc_distances_add_values(machine, table, 4, nodes, ring, 0), 0);
	assert_int_equal(hwloc_distances_add_commit(machine, table, 0), 0);
	expect_order(machine, "0", "0123", "0132");
	expect_order(machine, "5", "0123", "2130");
	hwloc_topology_destroy(machine);
}

static void devices_that_this_machine_lacks_stay_as_they_are(void **state)
{
	struct item items[] = { { 1, "absent1" }, { 2, "absent0" } };

	placement_sort(items, 2, sizeof(*items), offsetof(struct item, name));
	assert_int_equal(items[0].before, 1);
	assert_int_equal(items[1].before, 2);
	assert_int_equal(placement_node("absent0"), PLACEMENT_NO_NODE);
}

static void memory_prefers_the_node(void **state)
{
	void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int policy;

	placement_prefer(page, 1, PLACEMENT_NO_NODE);
	placement_prefer(page, 1, 1 << 20);
	if (get_mempolicy(&policy, NULL, 0, page, MPOL_F_ADDR)) {
		print_message("this kernel or container has no NUMA policies\n");
		skip();
	}
	assert_int_equal(policy, MPOL_DEFAULT);
	placement_prefer(page, 1, 0);
	assert_int_equal(get_mempolicy(&policy, NULL, 0, page, MPOL_F_ADDR), 0);
	assert_int_equal(policy, MPOL_PREFERRED);
	munmap(page, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(own_node_then_own_socket_then_the_rest),
		cmocka_unit_test(equals_keep_their_order_and_unknown_devices_come_last),
		cmocka_unit_test(latencies_tell_other_sockets_apart),
		cmocka_unit_test(devices_that_this_machine_lacks_stay_as_they_are),
		cmocka_unit_test(memory_prefers_the_node),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
