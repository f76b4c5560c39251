/*
 * One endpoint with all that it needs: fabric, domain, one completion queue for both directions,
 * and an address vector or an event queue. Any failure ends the tool.
 */
#ifndef WEFT_UTIL_COMMON_PORT_H
#define WEFT_UTIL_COMMON_PORT_H

#include <stdbool.h>
#include <sys/socket.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "control.h"

enum {
	PORT_NAME_MAX = 512,
	PORT_BATCH = 64
};

struct port {
	struct fid_ep *endpoint;
	struct fid_cq *completions;
	fi_addr_t peer;
	void *descriptor;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *addresses;
	struct fid_eq *events;
	struct fid_pep *listener;
	struct fid_mr *region;
};

/* Hints that accept every mode a port can serve. provider and domain may be NULL. */
struct fi_info *port_hints(const char *provider, const char *domain, enum fi_ep_type type,
			   uint64_t caps);
/* Points the IP providers at loopback unless the user chose otherwise. Call before any fi_*. */
void port_prefer_loopback(void);
/*
 * Returns one entry of the best provider: that with the IP address near, if there is one, so that
 * data takes the route that the control socket took. source and near may be NULL.
 */
struct fi_info *port_find(const struct fi_info *hints, const char *source,
			  const struct sockaddr_storage *near);

/* These take over info. With blocking, fi_cq_sread is allowed. */
void port_open(struct port *port, struct fi_info *info, bool blocking);
void port_open_connected(struct port *port, struct fi_info *info, struct control *control,
			 bool server);
void port_close(struct port *port);

/* Registers the port's one region, if the provider or a remote access needs that. */
void port_register(struct port *port, void *memory, size_t size, uint64_t remote_access);

size_t port_name(const struct port *port, char name[PORT_NAME_MAX]);
fi_addr_t port_insert(struct port *port, const char name[PORT_NAME_MAX]);
/* Sends the name of one port, and inserts the name that the other side sends into another. */
fi_addr_t port_swap_names(const struct port *named, struct port *into, struct control *control);

/* Reports why reading the completion queue returned result. */
_Noreturn void port_fail(struct port *port, ssize_t result);

/* Reads the queue once, sleeping if asked to, and returns the number of completions. */
static inline size_t port_poll(struct port *port, size_t most, bool sleep)
{
	struct fi_cq_tagged_entry entries[PORT_BATCH];
	ssize_t count = sleep ? fi_cq_sread(port->completions, entries, most, NULL, -1)
			      : fi_cq_read(port->completions, entries, most);

	if (count >= 0)
		return count;
	if (count != -FI_EAGAIN && count != -FI_EINTR)
		port_fail(port, count);
	return 0;
}

#endif
