/*
 * One endpoint with all that it needs: fabric, domain, one completion queue for both directions,
 * and an address vector or an event queue. Any failure ends the tool.
 */
#ifndef WEFT_UTIL_COMMON_TOOL_EP_H
#define WEFT_UTIL_COMMON_TOOL_EP_H

#include <stdbool.h>
#include <sys/socket.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include "control.h"

enum {
	TOOL_EP_NAME_MAX = 512,
	TOOL_EP_BATCH = 64
};

struct tool_ep {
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
	struct fid_mr *region, *second_region;
};

/* Hints that accept every mode that a tool can serve. provider and domain may be NULL. */
struct fi_info *tool_ep_hints(const char *provider, const char *domain, enum fi_ep_type type,
			      uint64_t caps);
/* Points the IP providers at loopback unless the user chose otherwise. Call before any fi_*. */
void tool_ep_prefer_loopback(void);
/*
 * Returns one entry of the best provider: that with the IP address near, if there is one, so that
 * data takes the route that the control socket took. source and near may be NULL.
 */
struct fi_info *tool_ep_find(const struct fi_info *hints, const char *source,
			     const struct sockaddr_storage *near);

/* These take over info. With blocking, fi_cq_sread is allowed. */
void tool_ep_open(struct tool_ep *ep, struct fi_info *info, bool blocking);
void tool_ep_open_connected(struct tool_ep *ep, struct fi_info *info, struct control *control,
			    bool server);
void tool_ep_close(struct tool_ep *ep);

/* Registers the endpoint's one region, if the provider or a remote access needs that. */
void tool_ep_register(struct tool_ep *ep, void *memory, size_t size, uint64_t remote_access);
/* One more, for memory of another kind. Returns its descriptor. */
void *tool_ep_register_second(struct tool_ep *ep, const struct fi_mr_attr *attributes);

size_t tool_ep_name(const struct tool_ep *ep, char name[TOOL_EP_NAME_MAX]);
fi_addr_t tool_ep_insert(struct tool_ep *ep, const char name[TOOL_EP_NAME_MAX]);
/* Sends the name of one endpoint, and inserts the name that the other side sends into another. */
fi_addr_t tool_ep_swap_names(const struct tool_ep *named, struct tool_ep *into,
			     struct control *control);

/* Reports why reading the completion queue returned result. */
_Noreturn void tool_ep_fail(struct tool_ep *ep, ssize_t result);

/* Reads the queue once, sleeping if asked to, and returns the number of completions. */
static inline size_t tool_ep_poll(struct tool_ep *ep, size_t most, bool sleep)
{
	struct fi_cq_tagged_entry entries[TOOL_EP_BATCH];
	ssize_t count = sleep ? fi_cq_sread(ep->completions, entries, most, NULL, -1)
			      : fi_cq_read(ep->completions, entries, most);

	if (count >= 0)
		return count;
	if (count != -FI_EAGAIN && count != -FI_EINTR)
		tool_ep_fail(ep, count);
	return 0;
}

#endif
