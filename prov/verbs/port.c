/* Finds and describes RDMA ports. It sends nothing on the network, and needs no PCI data. */
#include "verbs/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "object/info.h"
#include "object/nic.h"

#define MEGABIT UINT64_C(1000000)

#define SYSFS "/sys/class/infiniband/"
#define GID_PREFIX_BITS 64

struct survey {
	struct fi_provider *provider;
	bool explains;
	struct verbs_ports *ports;
	char obstacle[256]; /* the last reason why a port is not listed */
};

void verbs_pass_over(struct fi_provider *provider, const char *device, unsigned int port,
		     const char *why)
{
	log_warn(provider, FI_LOG_FABRIC, "passing over port %u of %s, which is active: %s\n", port,
		 device, why);
}

static void pass_over(struct survey *survey, const char *device, unsigned int port, const char *why)
{
	snprintf(survey->obstacle, sizeof(survey->obstacle), "port %u of %s: %s", port, device,
		 why);
	if (survey->explains)
		verbs_pass_over(survey->provider, device, port, why);
}

static int add_port(struct verbs_ports *ports, const struct verbs_port *port)
{
	struct verbs_port *items = realloc(ports->items, (ports->count + 1) * sizeof(*items));
	size_t at = ports->count;

	if (!items)
		return -FI_ENOMEM;
	/* A GID goes ahead of the link-local addresses, which come last and may be the same. */
	for (; port->by_gid && at && items[at - 1].interface.rank == INET_LINK_LOCAL; at--)
		items[at] = items[at - 1];
	items[at] = *port;
	ports->items = items;
	ports->count++;
	return 0;
}

/* True if the address leads to a port, up or not. */
static bool probe(struct rdma_event_channel *events, const struct inet_interface *interface,
		  struct verbs_port *port)
{
	struct rdma_cm_id *id;
	bool found;

	*port = (struct verbs_port){ .interface = *interface };
	if (rdma_create_id(events, &id, NULL, RDMA_PS_TCP))
		return false;
	found = !rdma_bind_addr(id, &port->interface.address.any) && id->verbs &&
		!ibv_query_device(id->verbs, &port->limits) &&
		!ibv_query_port(id->verbs, id->port_num, &port->attributes);
	if (found) {
		snprintf(port->device, sizeof(port->device), "%s",
			 ibv_get_device_name(id->verbs->device));
		port->number = id->port_num;
		port->iwarp = id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
		port->gid = id->route.addr.addr.ibaddr.sgid;
		port->partition = be16toh(id->route.addr.addr.ibaddr.pkey);
	}
	rdma_destroy_id(id);
	return found;
}

static int add_addressed_ports(struct survey *survey, struct rdma_event_channel *events)
{
	struct inet_interfaces interfaces;
	struct verbs_port port;
	int error = inet_list_interfaces(survey->provider, &interfaces);

	for (size_t i = 0; !error && i < interfaces.count; i++) {
		if (probe(events, &interfaces.items[i], &port) &&
		    port.attributes.state == IBV_PORT_ACTIVE)
			error = add_port(survey->ports, &port);
	}
	free(interfaces.items);
	return error;
}

/* The port of that name and number, if a routable address leads to it. */
static const struct verbs_port *find_routable(const struct verbs_ports *ports, const char *device,
					      unsigned int number)
{
	for (size_t i = 0; i < ports->count; i++) {
		const struct verbs_port *port = &ports->items[i];

		if (!strcmp(port->device, device) && port->number == number &&
		    port->interface.rank != INET_LINK_LOCAL)
			return port;
	}
	return NULL;
}

/* The first entries of a port's tables are its own GID and its default partition. */
static bool address_by_gid(struct ibv_context *context, struct verbs_port *port)
{
	__be16 partition;

	if (ibv_query_gid(context, port->number, 0, &port->gid) ||
	    ibv_query_pkey(context, port->number, 0, &partition))
		return false;
	port->by_gid = true;
	port->partition = be16toh(partition);
	port->interface = (struct inet_interface){ .address = verbs_gid_address(&port->gid, 0),
						   .prefix = GID_PREFIX_BITS,
						   .rank = INET_ORDINARY };
	snprintf(port->interface.name, sizeof(port->interface.name), "%.*s", IF_NAMESIZE - 1,
		 port->device);
	return true;
}

static int survey_port(struct survey *survey, struct ibv_context *context, struct verbs_port port)
{
	if (ibv_query_port(context, port.number, &port.attributes))
		return 0;
	if (port.attributes.state != IBV_PORT_ACTIVE) {
		if (!*survey->obstacle)
			snprintf(
				survey->obstacle, sizeof(survey->obstacle),
				"port %u of %s is down; check the cable and, on InfiniBand, that a "
				"subnet manager runs",
				port.number, port.device);
	} else if (port.attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
		pass_over(survey, port.device, port.number,
			  "its network interface is down or has no routable IP address; \"rdma "
			  "link\" names the interface");
	} else if (port.attributes.link_layer == IBV_LINK_LAYER_INFINIBAND &&
		   address_by_gid(context, &port)) {
		return add_port(survey->ports, &port);
	} else {
		pass_over(survey, port.device, port.number,
			  "it has no InfiniBand, RoCE or iWARP address");
	}
	return 0;
}

/* Looks at the ports that no address led to. Opening a device is slow, so it may not be needed. */
static int survey_device(struct survey *survey, struct ibv_device *device)
{
	struct verbs_port port = { 0 };
	const struct verbs_port *first;
	struct ibv_context *context;
	int error = 0;

	snprintf(port.device, sizeof(port.device), "%s", ibv_get_device_name(device));
	first = find_routable(survey->ports, port.device, 1);
	if (first && first->limits.phys_port_cnt == 1)
		return 0;
	context = ibv_open_device(device);
	if (!context || ibv_query_device(context, &port.limits)) {
		snprintf(survey->obstacle, sizeof(survey->obstacle),
			 "cannot open %s: %s; check the permissions in /dev/infiniband, and "
			 "\"ulimit -l\"",
			 port.device, fi_strerror(errno));
		if (survey->explains)
			log_warn(survey->provider, FI_LOG_FABRIC, "%s\n", survey->obstacle);
	}
	while (!error && port.number < port.limits.phys_port_cnt) {
		if (!find_routable(survey->ports, port.device, ++port.number))
			error = survey_port(survey, context, port);
	}
	if (context)
		ibv_close_device(context);
	return error;
}

static bool is_listed(struct ibv_device *const *devices, const char *name)
{
	while (devices && *devices && strcmp(ibv_get_device_name(*devices), name) != 0)
		devices++;
	return devices && *devices;
}

static bool says_active(const char *path)
{
	FILE *file = fopen(path, "re");
	bool active = file && fgetc(file) == '0' + IBV_PORT_ACTIVE;

	if (file)
		fclose(file);
	return active;
}

/* libibverbs leaves out, without a word, a device that it has no driver or no device file for. */
static void pass_over_all(struct survey *survey, struct ibv_device *const *except, const char *why)
{
	glob_t found;

	if (glob(SYSFS "*/ports/*/state", 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char *name = found.gl_pathv[i] + strlen(SYSFS), *end = strchr(name, '/');

		if (!says_active(found.gl_pathv[i]))
			continue;
		*end = '\0';
		if (!is_listed(except, name))
			pass_over(survey, name,
				  (unsigned int)strtoul(end + strlen("/ports/"), NULL, 10), why);
	}
	globfree(&found);
}

static int survey_host(struct survey *survey, struct ibv_device *const *devices)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	char why[sizeof(survey->obstacle)];
	int error;

	if (!events) {
		snprintf(why, sizeof(why),
			 "cannot open /dev/infiniband/rdma_cm: %s; load rdma_ucm, and pass "
			 "/dev/infiniband into a container",
			 fi_strerror(errno));
		pass_over_all(survey, NULL, why);
		memcpy(survey->obstacle, why, sizeof(why));
		return 0;
	}
	error = add_addressed_ports(survey, events);
	rdma_destroy_event_channel(events);
	for (; !error && *devices; devices++)
		error = survey_device(survey, *devices);
	return error;
}

int verbs_list_ports(struct fi_provider *provider, bool explains, struct verbs_ports *ports)
{
	struct survey survey = { .provider = provider, .explains = explains, .ports = ports };
	struct ibv_device **devices;
	int error = 0;

	*ports = (struct verbs_ports){ 0 };
	errno = 0;
	devices = ibv_get_device_list(NULL);
	if (errno == EMFILE && !(devices && *devices))
		strcpy(survey.obstacle, "out of descriptors; raise \"ulimit -n\"");
	else if (explains)
		pass_over_all(&survey, devices,
			      "libibverbs does not list it; load ib_uverbs, install "
			      "ibverbs-providers, and pass /dev/infiniband into a container");
	if (devices && *devices)
		error = survey_host(&survey, devices);
	if (devices)
		ibv_free_device_list(devices);
	if (!error && ports->count)
		return 0;
	free(ports->items);
	*ports = (struct verbs_ports){ 0 };
	if (error)
		return error;
	return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA, "no match: %s\n",
		      *survey.obstacle ? survey.obstacle
				       : "there is no RDMA device; if the host has one, load its "
					 "driver and ib_uverbs, install ibverbs-providers, and "
					 "check that ibv_devices lists it");
}

/* In bits per second, or 0. Both codes are single bits, in the order of these tables. */
static uint64_t port_speed(const struct ibv_port_attr *attributes)
{
	static const uint64_t lanes[] = { 1, 4, 8, 12, 2 };
	static const uint64_t megabits[] = {
		2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000
	};
	size_t width = (size_t)ffs(attributes->active_width) - 1;
	size_t speed = (size_t)ffs(attributes->active_speed) - 1;

	if (width >= ARRAY_SIZE(lanes) || speed >= ARRAY_SIZE(megabits))
		return 0;
	return lanes[width] * megabits[speed] * MEGABIT;
}

/* The last part of where a link in the device's sysfs directory leads, or NULL. */
static const char *link_name(const char *device, const char *link, char target[PATH_MAX])
{
	char path[PATH_MAX];
	ssize_t length;

	snprintf(path, sizeof(path), SYSFS "%s/%s", device, link);
	length = readlink(path, target, PATH_MAX - 1);
	if (length <= 0)
		return NULL;
	target[length] = '\0';
	return basename(target);
}

/* Reads "0000:3b:00.1". */
static void describe_bus(struct fi_bus_attr *bus, const char *text)
{
	static const char separators[] = "::.";
	unsigned long parts[sizeof(separators)];

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		char *end;

		parts[i] = strtoul(text, &end, 16);
		if (end == text || *end != separators[i])
			return;
		text = end + 1;
	}
	bus->bus_type = FI_BUS_PCI;
	bus->attr.pci = (struct fi_pci_attr){ (uint16_t)parts[0], (uint8_t)parts[1],
					      (uint8_t)parts[2], (uint8_t)parts[3] };
}

static int copy_number(char **copy, unsigned int number)
{
	char text[16];

	snprintf(text, sizeof(text), "0x%04x", number);
	return info_copy_text(copy, text);
}

struct fid_nic *verbs_describe_port(const struct verbs_port *port)
{
	bool ethernet = port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
	char gid[INET6_ADDRSTRLEN], target[PATH_MAX];
	const char *slot = link_name(port->device, "device", target);
	struct fid_nic *nic = nic_new();

	if (!nic)
		return NULL;
	if (slot)
		describe_bus(nic->bus_attr, slot);
	nic->link_attr->mtu = verbs_port_mtu(port);
	nic->link_attr->speed = port_speed(&port->attributes);
	nic->link_attr->state = FI_LINK_UP;
	if (info_copy_text(&nic->link_attr->address,
			   inet_ntop(AF_INET6, &port->gid, gid, sizeof(gid))) ||
	    info_copy_text(&nic->link_attr->network_type, ethernet ? "Ethernet" : "InfiniBand") ||
	    info_copy_text(&nic->device_attr->name, port->device) ||
	    info_copy_text(&nic->device_attr->firmware, port->limits.fw_ver) ||
	    info_copy_text(&nic->device_attr->driver,
			   link_name(port->device, "device/driver", target)) ||
	    copy_number(&nic->device_attr->vendor_id, port->limits.vendor_id) ||
	    copy_number(&nic->device_attr->device_id, port->limits.vendor_part_id) ||
	    copy_number(&nic->device_attr->device_version, port->limits.hw_ver)) {
		fi_close(&nic->fid);
		return NULL;
	}
	return nic;
}
