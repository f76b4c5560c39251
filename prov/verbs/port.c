/* Finds and describes RDMA ports. It sends nothing on the network, and needs no PCI data. */
#include "verbs/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "object/info.h"
#include "object/nic.h"

#define MEGABIT UINT64_C(1000000)

/* Why a host that has devices has no usable port. */
struct obstacle {
	char device[IBV_SYSFS_NAME_MAX];
	int port_down; /* its number, or 0 */
};

static bool find_device(struct obstacle *obstacle)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (!devices)
		return false;
	if (count)
		snprintf(obstacle->device, sizeof(obstacle->device), "%s",
			 ibv_get_device_name(devices[0]));
	ibv_free_device_list(devices);
	return count;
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

static void probe_all(struct rdma_event_channel *events, const struct inet_interfaces *interfaces,
		      struct verbs_ports *ports, struct obstacle *obstacle)
{
	for (size_t i = 0; i < interfaces->count; i++) {
		struct verbs_port *port = &ports->items[ports->count];

		if (!probe(events, &interfaces->items[i], port))
			continue;
		if (port->attributes.state == IBV_PORT_ACTIVE) {
			ports->count++;
		} else {
			memcpy(obstacle->device, port->device, sizeof(port->device));
			obstacle->port_down = port->number;
		}
	}
}

static int explain_absence(struct fi_provider *provider)
{
	if (errno == EMFILE)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: out of descriptors; raise \"ulimit -n\"\n");
	return refuse(
		provider, FI_LOG_FABRIC, -FI_ENODATA,
		"no match: there is no RDMA device; if the host has one, load its driver and "
		"ib_uverbs, install ibverbs-providers, and check that ibv_devices lists it\n");
}

static int explain(struct fi_provider *provider, const struct obstacle *obstacle)
{
	if (obstacle->port_down)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: port %d of %s is down; check the cable and, on "
			      "InfiniBand, that a subnet manager runs\n",
			      obstacle->port_down, obstacle->device);
	return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
		      "no match: %s has no network interface that is up and has an IP address; see "
		      "\"rdma link\" for a port that is down, and give its interface (IPoIB on "
		      "InfiniBand) an address\n",
		      obstacle->device);
}

int verbs_list_ports(struct fi_provider *provider, struct verbs_ports *ports)
{
	struct inet_interfaces interfaces = { 0 };
	struct obstacle obstacle = { 0 };
	struct rdma_event_channel *events;
	int error;

	*ports = (struct verbs_ports){ 0 };
	errno = 0;
	if (!find_device(&obstacle))
		return explain_absence(provider);
	events = rdma_create_event_channel();
	if (!events)
		return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "no match: cannot open /dev/infiniband/rdma_cm: %s; load rdma_ucm, "
			      "and pass /dev/infiniband into a container\n",
			      fi_strerror(errno));
	error = inet_list_interfaces(provider, &interfaces);
	if (!error) {
		ports->items = calloc(interfaces.count + 1, sizeof(*ports->items));
		error = ports->items ? 0 : -FI_ENOMEM;
	}
	if (!error)
		probe_all(events, &interfaces, ports, &obstacle);
	rdma_destroy_event_channel(events);
	free(interfaces.items);
	if (error || ports->count)
		return error;
	free(ports->items);
	ports->items = NULL;
	return explain(provider, &obstacle);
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

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/%s", device, link);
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
