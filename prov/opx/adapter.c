/* Reads an adapter's sysfs files. OPA100 has one port, and is the only chip accepted. */
#include "opx/adapter.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "base/log.h"
#include "link/settings.h"
#include "opx/address.h"

#define TEXT_SIZE 128

#define CHIP_OPA100 7
#define CHIP_CN5000 8
#define CHIP_CN6000 9
#define PORT_ACTIVE 4
#define SERVICE_LEVELS 32
#define MANAGEMENT_LANE 15
#define PKEY_SLOTS 16
#define PKEY_MASK 0x7fff
#define MANAGEMENT_PARTITION 0x7fff
#define SMALLEST_MTU 256
#define LARGEST_MTU 10240

/* A file that cannot be read gives an empty text. */
static void read_text(const struct adapter *adapter, const char *file, char text[TEXT_SIZE])
{
	char path[TEXT_SIZE];
	ssize_t length = 0;
	int fd;

	snprintf(path, sizeof(path), ADAPTER_DIRECTORY "/%s/%s", adapter->name, file);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		length = read(fd, text, TEXT_SIZE - 1);
		close(fd);
	}
	text[length > 0 ? length : 0] = '\0';
}

/* The number that a file starts with, or -1. */
static long read_number(const struct adapter *adapter, const char *file)
{
	char text[TEXT_SIZE], *end;
	long number;

	read_text(adapter, file, text);
	number = strtol(text, &end, 0);
	return end == text ? -1 : number;
}

static long read_entry(const struct adapter *adapter, const char *table, long index)
{
	char file[48];

	snprintf(file, sizeof(file), "ports/1/%s/%ld", table, index);
	return read_number(adapter, file);
}

bool adapter_exists(const char *name)
{
	char path[32];

	return !strncmp(name, "hfi1_", 5) && name[5] && !name[5 + strspn(name + 5, "0123456789")] &&
	       snprintf(path, sizeof(path), "/dev/%s", name) < 16 && !access(path, F_OK);
}

uint16_t adapter_read_lid(const struct adapter *adapter)
{
	long lid = read_number(adapter, "ports/1/lid");

	if (read_number(adapter, "ports/1/state") != PORT_ACTIVE)
		return 0;
	return lid > 0 && lid <= LAST_UNICAST_LID ? lid : 0;
}

static int check_chip(const struct adapter *adapter)
{
	char text[TEXT_SIZE];
	const char *label;
	long chip;

	read_text(adapter, "boardversion", text);
	label = strstr(text, "ChipRev ");
	chip = label ? strtol(label + strlen("ChipRev "), NULL, 10) : 0;
	if (chip == CHIP_OPA100)
		return 0;
	return refuse(adapter->provider, FI_LOG_FABRIC, -FI_ENODEV,
		      "%s is %s (chip revision %ld), and only OPA100 is supported; try the verbs "
		      "provider\n",
		      adapter->name,
		      chip == CHIP_CN5000   ? "a CN5000"
		      : chip == CHIP_CN6000 ? "a CN6000"
					    : "an unknown chip",
		      chip);
}

/* The first four groups of "fe80:0000:0000:0000:0011:7501:0179:8e2c" */
static uint64_t read_subnet(const struct adapter *adapter)
{
	char text[TEXT_SIZE], *next = text;
	uint64_t subnet = 0;

	read_text(adapter, "ports/1/gids/0", text);
	for (int group = 0; group < 4; group++) {
		subnet = subnet << 16 | strtoul(next, &next, 16);
		next += *next == ':';
	}
	return subnet;
}

static int choose_lane(struct adapter *adapter)
{
	size_t level = setting_size(adapter->provider, "sl", 0);
	long service_class, lane, mtu;

	if (level >= SERVICE_LEVELS)
		return refuse(adapter->provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "FI_OPX_SL is %zu, but service levels end at 31\n", level);
	service_class = read_entry(adapter, "sl2sc", level);
	lane = read_entry(adapter, "sc2vl", service_class);
	mtu = read_entry(adapter, "vl2mtu", lane);
	if (lane == MANAGEMENT_LANE || mtu < SMALLEST_MTU)
		return refuse(adapter->provider, FI_LOG_FABRIC, -FI_ENETUNREACH,
			      "%s has no data lane for service level %zu; set FI_OPX_SL to a level "
			      "that the fabric manager has mapped\n",
			      adapter->name, level);
	adapter->service_level = level;
	adapter->service_class = service_class;
	adapter->lane = lane;
	adapter->mtu = min_size(mtu, LARGEST_MTU);
	return 0;
}

/* Without FI_OPX_PKEY, the first key of the table that applications may use. */
static int choose_pkey(struct adapter *adapter)
{
	const char *wanted = setting_string(adapter->provider, "pkey");
	char *end = NULL;
	long number = wanted ? strtol(wanted, &end, 0) : 0;

	for (int slot = 0; slot < PKEY_SLOTS; slot++) {
		long pkey = read_entry(adapter, "pkeys", slot);

		if (pkey < 0 || !(pkey & PKEY_MASK) || (pkey & PKEY_MASK) == MANAGEMENT_PARTITION)
			continue;
		if (!wanted || (!*end && pkey == number)) {
			adapter->pkey = pkey;
			return 0;
		}
	}
	return refuse(adapter->provider, FI_LOG_FABRIC, -FI_EACCES,
		      "%s has no partition key%s%s for applications; see FI_OPX_PKEY and "
		      "%s/%s/ports/1/pkeys\n",
		      adapter->name, wanted ? " " : "", wanted ? wanted : "", ADAPTER_DIRECTORY,
		      adapter->name);
}

int adapter_probe(struct fi_provider *provider, const char *name, struct adapter *adapter)
{
	long rate;
	int error;

	*adapter = (struct adapter){ .provider = provider };
	snprintf(adapter->name, sizeof(adapter->name), "%s", name);
	error = check_chip(adapter);
	if (error)
		return error;
	adapter->lid = adapter_read_lid(adapter);
	if (!adapter->lid)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENETDOWN,
			      "%s is not active, or has no 16-bit LID; check the cable and the "
			      "fabric manager\n",
			      name);
	adapter->subnet = read_subnet(adapter);
	rate = read_number(adapter, "ports/1/rate");
	adapter->gigabits = rate > 0 ? rate : 0;
	error = choose_lane(adapter);
	return error ? error : choose_pkey(adapter);
}
