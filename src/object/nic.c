/* A struct fid_nic that copies, prints and frees itself, so that any core can handle it. */
#include "object/nic.h"

#include <stdio.h>
#include <stdlib.h>

#include "object/info.h"
#include "object/unsupported.h"

struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
};

static const size_t text_offsets[] = {
	offsetof(struct nic, device.name),	     offsetof(struct nic, device.device_id),
	offsetof(struct nic, device.device_version), offsetof(struct nic, device.vendor_id),
	offsetof(struct nic, device.driver),	     offsetof(struct nic, device.firmware),
	offsetof(struct nic, link.address),	     offsetof(struct nic, link.network_type),
};

#define TEXT_COUNT (sizeof(text_offsets) / sizeof(text_offsets[0]))

static char **nic_text(struct nic *nic, size_t index)
{
	return (char **)((char *)nic + text_offsets[index]);
}

static int nic_close(struct fid *fid)
{
	struct nic *nic = (struct nic *)fid;

	for (size_t i = 0; i < TEXT_COUNT; i++)
		free(*nic_text(nic, i));
	free(nic);
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	struct nic *nic = (struct nic *)fid;
	struct nic *copy;
	int failed = 0;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	copy = (struct nic *)nic_new();
	if (!copy)
		return -FI_ENOMEM;
	copy->bus = nic->bus;
	copy->link = nic->link;
	for (size_t i = 0; i < TEXT_COUNT; i++)
		failed |= info_copy_text(nic_text(copy, i), *nic_text(nic, i));
	if (failed) {
		nic_close(&copy->fid.fid);
		return -FI_ENOMEM;
	}
	*(struct fid_nic **)argument = &copy->fid;
	return 0;
}

static const char *shown(const char *text)
{
	return text ? text : "(null)";
}

/* Writes the block that stands under an entry in the output of fi_tostr(). */
static int nic_print(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = (const struct nic *)fid;
	const struct fi_pci_attr *pci = &nic->bus.attr.pci;
	char bus[256] = "FI_BUS_UNKNOWN";
	const char *state = "FI_LINK_UNKNOWN";

	if (nic->link.state != FI_LINK_UNKNOWN)
		state = nic->link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN";
	if (nic->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus),
			 "FI_BUS_PCI\n"
			 "            fi_pci_attr:\n"
			 "                domain_id: %u\n"
			 "                bus_id: %u\n"
			 "                device_id: %u\n"
			 "                function_id: %u",
			 pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
	snprintf(text, size,
		 "    nic:\n"
		 "        fi_device_attr:\n"
		 "            name: %s\n"
		 "            device_id: %s\n"
		 "            device_version: %s\n"
		 "            vendor_id: %s\n"
		 "            driver: %s\n"
		 "            firmware: %s\n"
		 "        fi_bus_attr:\n"
		 "            bus_type: %s\n"
		 "        fi_link_attr:\n"
		 "            address: %s\n"
		 "            mtu: %zu\n"
		 "            speed: %zu\n"
		 "            state: %s\n"
		 "            network_type: %s\n",
		 shown(nic->device.name), shown(nic->device.device_id),
		 shown(nic->device.device_version), shown(nic->device.vendor_id),
		 shown(nic->device.driver), shown(nic->device.firmware), bus,
		 shown(nic->link.address), nic->link.mtu, nic->link.speed, state,
		 shown(nic->link.network_type));
	return 0;
}

static struct fi_ops nic_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	UNSUPPORTED(fi_ops, bind),
	.control = nic_control,
	UNSUPPORTED(fi_ops, ops_open),
	.tostr = nic_print,
};

struct fid_nic *nic_new(void)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->fid.fid.fclass = FI_CLASS_NIC;
	nic->fid.fid.ops = &nic_ops;
	nic->fid.device_attr = &nic->device;
	nic->fid.bus_attr = &nic->bus;
	nic->fid.link_attr = &nic->link;
	return &nic->fid;
}
