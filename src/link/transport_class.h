/*
 * What a provider gives the engine. A provider is its discovery (fi_provider.getinfo, built on
 * offer.h and hints.h) and one constant `struct transport_class`, which its fi_provider.fabric
 * passes to engine_open_fabric() in api/engine.h.
 */
#ifndef WEFT_LINK_TRANSPORT_CLASS_H
#define WEFT_LINK_TRANSPORT_CLASS_H

#include <rdma/fi_endpoint.h>
#include <rdma/providers/fi_prov.h>

#include "base/compiler.h"

/* The largest address; binary ones fit in FI_NAME_MAX. Every size counts a string's terminator. */
#define ADDRESS_MAX 256

struct domain;
struct fabric;
struct link;
struct link_config;
struct mr;

/* For addresses that are a host and a port. A host may have several, and a NAT may change them. */
struct host_ops {
	bool (*same_host)(const void *one, const void *other);
	uint16_t (*port)(const void *address);
	void (*set_port)(void *address, uint16_t port);
	bool (*is_local)(const void *address);
	/*
	 * If an endpoint that asked for `place` listens on every address of this host, writes up to
	 * `room` of them other than `name`, each of its size, and returns how many.
	 */
	size_t (*list_aliases)(struct fi_provider *provider, const void *place, const void *name,
			       void *aliases, size_t room);
	/* Whether the name's network was chosen only for having the default route. */
	bool (*is_guess)(struct fi_provider *provider, const void *name);
};

/* Addresses are compared as bytes, in their canonical form. Each `result` holds ADDRESS_MAX. */
struct address_ops {
	/*
	 * The size of the largest address of a format (an addr_format of the provider's offers); 0
	 * for FI_ADDR_STR, whose addresses are C strings.
	 */
	size_t (*size)(uint32_t format);
	/*
	 * Checks an address, which may be unaligned, and copies it with its padding cleared.
	 * Returns its size, which is also the step to the next in an array, or a negative error.
	 */
	int (*canonical)(uint32_t format, const void *address, void *result);
	/* The canonical address of a node and a service. Returns its size, or a negative error. */
	int (*resolve)(uint32_t format, const char *node, const char *service, void *result);
	/* Like snprintf, in the FI_ADDR_STR notation. */
	int (*print)(uint32_t format, const void *address, char *text, size_t size);
	const struct host_ops *hosts; /* optional */
};

struct transport_class {
	struct fi_provider *provider;
	const struct address_ops *addresses;

	/*
	 * Makes a reliable endpoint's link, which holds its address from then on; see link.h. It is
	 * called outside the worker, as early as fi_getname. Returns 0 or a negative error.
	 */
	int (*open_link)(const struct link_config *config, struct link **link);

	/* All that follows is optional. */

	/* FI_EP_MSG runs on the link too, which then has release and adopt. */
	bool connected;
	/*
	 * Peers hear from us only while someone polls, so every domain for reliable endpoints gets
	 * the standby thread. The provider defines "progress_thread", which turns that off.
	 */
	bool needs_thread;
	/* The provider's own endpoints (object/endpoint.h), for types that no link serves. */
	int (*open_endpoint)(struct domain *domain, struct fi_info *info, struct fid_ep **endpoint,
			     void *context);
	int (*open_passive)(struct fabric *fabric, struct fi_info *info, struct fid_pep **passive,
			    void *context);

	/* Like open_link, on another device than the domain's, in the family of config->name. */
	int (*open_rail)(const struct link_config *config, const char *device, struct link **link);

	/* These set domain->device and a region's `registration`. open_mr may also set the key. */
	int (*open_domain)(struct domain *domain);
	void (*close_domain)(struct domain *domain);
	int (*open_mr)(struct mr *mr);
	void (*close_mr)(struct mr *mr);
	/* Before a region is bound to a counter, or else to an endpoint. May refuse. */
	int (*bind_mr)(struct mr *mr, bool counter);

	/* Replaces the clock of timers, for simulation. */
	uint64_t (*clock)(void);
};

/* Makes one fabric's endpoints use a link that is made of the class's link and of others. */
struct composite {
	struct fi_provider *provider; /* the engine speaks as this one */
	int (*open_link)(const struct link_config *config, struct link **link);
};

#endif
