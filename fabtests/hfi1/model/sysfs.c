/*
 * The files under /sys/class/infiniband/hfi1_N, written when they are opened.
 *
 * Only service level 0 maps to service class 0 and lane 0. The others map far from themselves, so
 * a client that skips a look-up, or forgets a service class's fifth bit, fails the send checks.
 */
#include "model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const uint16_t pkeys[16] = { 0x8001, 0x7fff, 0xffff, 0x8002 };

static unsigned service_class_of(unsigned level)
{
	return level * 17 % 32;
}

unsigned sysfs_lane(unsigned service_class)
{
	return service_class == 15 ? 15 : service_class % 7;
}

bool sysfs_has_pkey(uint16_t pkey)
{
	for (size_t slot = 0; slot < 16; slot++)
		if (pkey && pkeys[slot] == pkey)
			return true;
	return false;
}

static bool is_entry(const char *name, const char *table, unsigned count, unsigned *index)
{
	size_t length = strlen(table);
	char *end;

	if (strncmp(name, table, length) != 0 || !name[length])
		return false;
	*index = (unsigned)strtoul(name + length, &end, 10);
	return !*end && *index < count;
}

static int read_port(unsigned unit, const char *name, char *text, size_t size)
{
	bool down = host.units[unit].down;
	unsigned index;

	if (!strcmp(name, "state"))
		return snprintf(text, size, down ? "1: DOWN\n" : "4: ACTIVE\n");
	if (!strcmp(name, "phys_state"))
		return snprintf(text, size, down ? "2: Polling\n" : "5: LinkUp\n");
	if (!strcmp(name, "lid"))
		return snprintf(text, size, "0x%x\n", unit_lid(unit));
	if (!strcmp(name, "lid_mask_count"))
		return snprintf(text, size, "0\n");
	if (!strcmp(name, "rate"))
		return snprintf(text, size, "100 Gb/sec (4X EDR)\n");
	if (!strcmp(name, "gids/0"))
		return snprintf(text, size, "fe80:0000:0000:0000:0011:7501:0100:%04x\n",
				unit_lid(unit));
	if (is_entry(name, "pkeys/", 16, &index))
		return snprintf(text, size, "0x%04x\n", pkeys[index]);
	if (is_entry(name, "sl2sc/", 32, &index))
		return snprintf(text, size, "%u\n", service_class_of(index));
	if (is_entry(name, "sc2vl/", 32, &index))
		return snprintf(text, size, "%u\n", sysfs_lane(index));
	if (is_entry(name, "vl2mtu/", 16, &index))
		return snprintf(text, size, "%u\n", index < 8 ? host.mtu : index == 15 ? 2048 : 0);
	return -ENOENT;
}

/* Returns the length of the text, -EISDIR for a directory, or -ENOENT. */
int sysfs_read(unsigned unit, const char *name, char *text, size_t size)
{
	if (!*name || !strcmp(name, "ports") || !strcmp(name, "ports/1") || !strcmp(name, "device"))
		return -EISDIR;
	if (!strncmp(name, "ports/1/", 8))
		return read_port(unit, name + 8, text, size);
	if (!strcmp(name, "nctxts"))
		return snprintf(text, size, "%d\n", UNIT_CONTEXTS);
	if (!strcmp(name, "nfreectxts"))
		return snprintf(text, size, "%u\n", driver_free_contexts(unit));
	if (!strcmp(name, "hw_rev"))
		return snprintf(text, size, "10\n");
	if (!strcmp(name, "board_id"))
		return snprintf(text, size, "Software model of an Omni-Path adapter\n");
	if (!strcmp(name, "boardversion"))
		return snprintf(text, size, "ChipABI 3.0, ChipRev %u.16, SW Compat 3\n", host.chip);
	if (!strcmp(name, "serial"))
		return snprintf(text, size, "0x%08x\n", unit_lid(unit));
	if (!strcmp(name, "device/numa_node"))
		return snprintf(text, size, "0\n");
	return -ENOENT;
}
