/* Opens and closes a tool's endpoint; see tool_ep.h. */
#include "tool_ep.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>

#include "reasons.h"
#include "tool.h"

enum {
	QUEUE_SIZE = 4096,
	CONNECT_LIMIT_MS = 30000
};

struct fi_info *tool_ep_hints(const char *provider, const char *domain, enum fi_ep_type type,
			      uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		fail_call(-FI_ENOMEM, "fi_allocinfo");
	hints->caps = caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = type;
	hints->fabric_attr->prov_name = duplicate(provider);
	hints->domain_attr->name = duplicate(domain);
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	return hints;
}

void tool_ep_prefer_loopback(void)
{
	setenv("FI_TCP_IFACE", "lo", 0);
	setenv("FI_UDP_IFACE", "lo", 0);
}

static bool has_address(const struct fi_info *info, const struct sockaddr_storage *address)
{
	const struct sockaddr_in *four = info->src_addr;
	const struct sockaddr_in6 *six = info->src_addr;

	if (!info->src_addr)
		return false;
	if (info->addr_format == FI_SOCKADDR_IN && address->ss_family == AF_INET)
		return four->sin_addr.s_addr == ((struct sockaddr_in *)address)->sin_addr.s_addr;
	if (info->addr_format == FI_SOCKADDR_IN6 && address->ss_family == AF_INET6)
		return IN6_ARE_ADDR_EQUAL(&six->sin6_addr,
					  &((struct sockaddr_in6 *)address)->sin6_addr);
	return false;
}

static struct fi_info *copy_info(const struct fi_info *info)
{
	struct fi_info *copy = fi_dupinfo(info);

	if (!copy)
		fail_call(-FI_ENOMEM, "fi_dupinfo");
	return copy;
}

struct fi_info *tool_ep_find(const struct fi_info *hints, const char *source,
			     const struct sockaddr_storage *near)
{
	uint64_t flags = source ? FI_SOURCE : 0;
	struct fi_info *list, *chosen;
	int error = fi_getinfo(API_VERSION, source, NULL, flags, hints, &list);

	if (error) {
		reasons_print(error, reasons_collect(source, NULL, flags, hints));
		fail(-error, "no provider fits; fi_info lists what there is");
	}
	for (chosen = near ? list : NULL; chosen; chosen = chosen->next)
		if (!strcmp(chosen->fabric_attr->prov_name, list->fabric_attr->prov_name) &&
		    has_address(chosen, near))
			break;
	chosen = copy_info(chosen ? chosen : list);
	fi_freeinfo(list);
	return chosen;
}

static void open_fabric(struct tool_ep *ep, struct fi_info *info)
{
	*ep = (struct tool_ep){ .info = info, .peer = FI_ADDR_UNSPEC };
	must(fi_fabric(info->fabric_attr, &ep->fabric, NULL), "fi_fabric");
}

static void open_endpoint(struct tool_ep *ep, struct fi_info *info, bool blocking)
{
	struct fi_av_attr vector = { .type = FI_AV_TABLE };
	struct fi_cq_attr queue = { .size = QUEUE_SIZE,
				    .format = FI_CQ_FORMAT_TAGGED,
				    .wait_obj = blocking ? FI_WAIT_UNSPEC : FI_WAIT_NONE };

	must(fi_domain(ep->fabric, info, &ep->domain, NULL), "fi_domain");
	must(fi_cq_open(ep->domain, &queue, &ep->completions, NULL), "fi_cq_open");
	if (!ep->events)
		must(fi_av_open(ep->domain, &vector, &ep->addresses, NULL), "fi_av_open");
	must(fi_endpoint(ep->domain, info, &ep->endpoint, NULL), "fi_endpoint");
	must(fi_ep_bind(ep->endpoint, ep->events ? &ep->events->fid : &ep->addresses->fid, 0),
	     "fi_ep_bind");
	must(fi_ep_bind(ep->endpoint, &ep->completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
	must(fi_enable(ep->endpoint), "fi_enable");
}

void tool_ep_open(struct tool_ep *ep, struct fi_info *info, bool blocking)
{
	open_fabric(ep, info);
	open_endpoint(ep, info, blocking);
}

/* Returns the event's info, which only a connection request has. */
static struct fi_info *await_event(struct tool_ep *ep, uint32_t wanted)
{
	struct fi_eq_err_entry failure = { 0 };
	struct fi_eq_cm_entry entry = { 0 };
	uint32_t event;
	ssize_t result =
		fi_eq_sread(ep->events, &event, &entry, sizeof(entry), CONNECT_LIMIT_MS, 0);

	if (result == -FI_EAVAIL && fi_eq_readerr(ep->events, &failure, 0) > 0)
		result = -failure.err;
	must(result == -FI_EAGAIN ? -FI_ETIMEDOUT : result, "connecting the endpoints");
	if (event != wanted)
		fail(FI_EOTHER, "got %s while connecting", fi_tostr(&event, FI_TYPE_EQ_EVENT));
	return entry.info;
}

static void accept_peer(struct tool_ep *ep, struct control *control)
{
	char name[TOOL_EP_NAME_MAX];
	size_t size = sizeof(name);
	struct fi_info *request;

	must(fi_passive_ep(ep->fabric, ep->info, &ep->listener, NULL), "fi_passive_ep");
	must(fi_pep_bind(ep->listener, &ep->events->fid, 0), "fi_pep_bind");
	must(fi_listen(ep->listener), "fi_listen");
	must(fi_getname(&ep->listener->fid, name, &size), "fi_getname");
	control_send_bytes(control, name, size);
	request = await_event(ep, FI_CONNREQ);
	open_endpoint(ep, request, false);
	must(fi_accept(ep->endpoint, NULL, 0), "fi_accept");
	fi_freeinfo(request);
}

static void connect_to_peer(struct tool_ep *ep, struct control *control)
{
	_Alignas(max_align_t) char name[TOOL_EP_NAME_MAX] = "";

	control_receive_bytes(control, name, sizeof(name) - 1);
	open_endpoint(ep, ep->info, false);
	must(fi_connect(ep->endpoint, name, NULL, 0), "fi_connect");
}

void tool_ep_open_connected(struct tool_ep *ep, struct fi_info *info, struct control *control,
			    bool server)
{
	struct fi_eq_attr attributes = { .wait_obj = FI_WAIT_UNSPEC };

	open_fabric(ep, info);
	must(fi_eq_open(ep->fabric, &attributes, &ep->events, NULL), "fi_eq_open");
	if (server)
		accept_peer(ep, control);
	else
		connect_to_peer(ep, control);
	await_event(ep, FI_CONNECTED);
}

void tool_ep_close(struct tool_ep *ep)
{
	/* A region bound to the endpoint can close only after it. Every object starts with a fid.
	 */
	void *objects[] = { ep->endpoint, ep->region,	 ep->second_region,
			    ep->listener, ep->addresses, ep->completions,
			    ep->domain,	  ep->events,	 ep->fabric };

	for (size_t i = 0; i < COUNT_OF(objects); i++)
		if (objects[i])
			must(fi_close(objects[i]), "fi_close");
	fi_freeinfo(ep->info);
}

static void *enable_region(const struct tool_ep *ep, struct fid_mr *region)
{
	if (ep->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		must(fi_mr_bind(region, &ep->endpoint->fid, 0), "fi_mr_bind");
		must(fi_mr_enable(region), "fi_mr_enable");
	}
	return fi_mr_desc(region);
}

void tool_ep_register(struct tool_ep *ep, void *memory, size_t size, uint64_t remote_access)
{
	int mode = ep->info->domain_attr->mr_mode;
	uint64_t access = FI_SEND | FI_RECV | (remote_access ? FI_READ | FI_WRITE : 0);

	if (!remote_access && !(mode & FI_MR_LOCAL))
		return;
	must(fi_mr_reg(ep->domain, memory, size, access | remote_access, 0, 1, 0, &ep->region,
		       NULL),
	     "fi_mr_reg");
	ep->descriptor = enable_region(ep, ep->region);
}

void *tool_ep_register_second(struct tool_ep *ep, const struct fi_mr_attr *attributes)
{
	must(fi_mr_regattr(ep->domain, attributes, 0, &ep->second_region), "fi_mr_regattr");
	return enable_region(ep, ep->second_region);
}

size_t tool_ep_name(const struct tool_ep *ep, char name[TOOL_EP_NAME_MAX])
{
	size_t size = TOOL_EP_NAME_MAX - 1;

	memset(name, 0, TOOL_EP_NAME_MAX);
	must(fi_getname(&ep->endpoint->fid, name, &size), "fi_getname");
	return size;
}

fi_addr_t tool_ep_insert(struct tool_ep *ep, const char name[TOOL_EP_NAME_MAX])
{
	fi_addr_t address = FI_ADDR_NOTAVAIL;
	int count = fi_av_insert(ep->addresses, name, 1, &address, 0, NULL);

	must(count ? count : -FI_EADDRNOTAVAIL, "fi_av_insert");
	return address;
}

fi_addr_t tool_ep_swap_names(const struct tool_ep *named, struct tool_ep *into,
			     struct control *control)
{
	_Alignas(max_align_t) char ours[TOOL_EP_NAME_MAX], theirs[TOOL_EP_NAME_MAX] = "";

	control_send_bytes(control, ours, tool_ep_name(named, ours));
	control_receive_bytes(control, theirs, sizeof(theirs) - 1);
	return tool_ep_insert(into, theirs);
}

void tool_ep_fail(struct tool_ep *ep, ssize_t result)
{
	struct fi_cq_err_entry failure = { 0 };
	const char *detail;

	if (result != -FI_EAVAIL || fi_cq_readerr(ep->completions, &failure, 0) != 1)
		fail_call(result, "fi_cq_read");
	detail = fi_cq_strerror(ep->completions, failure.prov_errno, failure.err_data, NULL, 0);
	fail(failure.err, "a transfer failed: %s (%s)", fi_strerror(failure.err),
	     detail ? detail : "no detail");
}
