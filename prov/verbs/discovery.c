/*
 * Turns a query and the host's ports into offers. The IP side of the choice is inet's: it says
 * which interfaces suit the query, and those that lead to a port are kept.
 */
#include <stdlib.h>
#include <string.h>

#include "object/info.h"
#include "object/offer.h"
#include "placement/placement.h"
#include "verbs/address.h"
#include "verbs/message.h"
#include "verbs/verbs.h"

/* The top bit marks a provider's own protocol. */
#define LINK_PROTOCOL (UINT32_C(1) << 31 | 0x5756)

#define MESSAGE_CAPS                                                                               \
	(FI_MSG | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ |               \
	 FI_REMOTE_WRITE | FI_FENCE)
/* Nothing is ordered after a read, unless it asks for FI_FENCE. */
#define MESSAGE_ORDER                                                                              \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAW | \
	 FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW)

/* A port that suits the query, with the addresses that its entries get. */
struct candidate {
	struct verbs_port port;
	union inet_address source; /* may be a wildcard */
	union inet_address destination;
};

struct search {
	const struct inet_query *query;
	/* From hints in the datagram format, which inet cannot read. */
	const struct verbs_ud_address *ud_source;
	const struct verbs_ud_address *ud_destination;
	struct verbs_ud_address ud_ends[2];
	struct candidate *candidates;
	size_t count;
};

static bool device_chosen(const char *name, const char *choice)
{
	while (choice && *choice) {
		size_t length = strcspn(choice, ", ");

		if (length && !strncasecmp(name, choice, length))
			return true;
		choice += length + (choice[length] != '\0');
	}
	return !choice;
}

/* `place` is one of inet's offers. */
static bool leads_to(const struct fi_info *place, const struct verbs_port *port)
{
	const union inet_address *source = place->src_addr, *own = &port->interface.address;

	if (strcmp(place->domain_attr->name, port->interface.name) != 0 ||
	    strcmp(place->fabric_attr->name, inet_subnet_text(&port->interface).text) != 0)
		return false;
	return inet_is_wildcard(source) || inet_same_host(source, own);
}

static bool names_address(const struct inet_query *query)
{
	return query->node || (query->hints && (query->hints->src_addr || query->hints->dest_addr));
}

/* Every RoCE port has a link-local address, even on a host that nobody set up for RDMA. */
static bool wanted(const struct search *search, const struct fi_info *place,
		   const struct verbs_port *port)
{
	if (search->ud_source && !verbs_ud_names_port(search->ud_source, port))
		return false;
	return leads_to(place, port) &&
	       (names_address(search->query) || port->interface.rank != INET_LINK_LOCAL);
}

static void add_candidates(struct search *search, const struct fi_info *places,
			   const struct verbs_ports *ports, const char *choice)
{
	for (const struct fi_info *place = places; place && search->count < ports->count;
	     place = place->next) {
		struct candidate *candidate = &search->candidates[search->count];
		size_t i = 0;

		while (i < ports->count && !wanted(search, place, &ports->items[i]))
			i++;
		if (i == ports->count || !device_chosen(ports->items[i].device, choice))
			continue;
		candidate->port = ports->items[i];
		inet_import(&candidate->source, place->src_addr, place->src_addrlen);
		if (place->dest_addr)
			inet_import(&candidate->destination, place->dest_addr, place->dest_addrlen);
		search->count++;
	}
}

static int read_ud_end(const void *address, size_t size, struct verbs_ud_address *copy,
		       const struct verbs_ud_address **end)
{
	if (!address)
		return 0;
	if (size != sizeof(*copy))
		return -FI_EINVAL;
	*end = memcpy(copy, address, size);
	return 0;
}

/* The host's interfaces, and one more for each port that is listed by its GID. */
static int list_interfaces(struct fi_provider *provider, const struct verbs_ports *ports,
			   struct inet_interfaces *list)
{
	struct inet_interface *items;
	int error = inet_list_interfaces(provider, list);

	if (error)
		return error;
	items = realloc(list->items, (list->count + ports->count) * sizeof(*items));
	if (!items)
		return -FI_ENOMEM;
	list->items = items;
	for (size_t i = 0; i < ports->count; i++) {
		if (!ports->items[i].by_gid)
			continue;
		items[list->count] = ports->items[i].interface;
		items[list->count].position = list->count;
		list->count++;
	}
	inet_sort_interfaces(list);
	return 0;
}

static int find_places(struct fi_provider *provider, struct search *search,
		       const struct verbs_ports *ports, struct fi_info **places)
{
	struct inet_interfaces list = { 0 };
	struct inet_query query = *search->query;
	const struct fi_info *hints = query.hints;
	bool named = query.node || query.service, names_source = named && (query.flags & FI_SOURCE);
	struct fi_info inet_hints = { 0 }, *blank;
	int error;

	if (hints && hints->addr_format == FI_ADDR_IB_UD) {
		if (read_ud_end(names_source ? NULL : hints->src_addr, hints->src_addrlen,
				&search->ud_ends[0], &search->ud_source) ||
		    read_ud_end(named && !names_source ? NULL : hints->dest_addr,
				hints->dest_addrlen, &search->ud_ends[1], &search->ud_destination))
			return refuse(provider, FI_LOG_FABRIC, -FI_ENODATA,
				      "no match: an FI_ADDR_IB_UD address has 32 bytes\n");
		inet_hints.domain_attr = hints->domain_attr;
		inet_hints.fabric_attr = hints->fabric_attr;
		query.hints = &inet_hints;
	}
	blank = info_new();
	error = blank ? list_interfaces(provider, ports, &list) : -FI_ENOMEM;
	if (!error)
		error = inet_discover_among(provider, &query, &list, blank, places);
	free(list.items);
	info_free(blank);
	return error;
}

static bool same_port(const struct verbs_port *one, const struct verbs_port *other)
{
	return one->number == other->number && !strcmp(one->device, other->device);
}

/* For a query that names no address. A port with only link-local ones has had its warning. */
static void explain_settings(struct fi_provider *provider, const struct search *search,
			     const struct verbs_ports *ports, const char *choice)
{
	for (const struct verbs_port *port = ports->items; port < ports->items + ports->count;
	     port++) {
		bool settled = port->interface.rank == INET_LINK_LOCAL;

		for (const struct verbs_port *other = ports->items; other < port; other++)
			settled |= same_port(other, port);
		for (size_t i = 0; i < search->count; i++)
			settled |= same_port(&search->candidates[i].port, port);
		if (!settled && !device_chosen(port->device, choice))
			verbs_pass_over(provider, port->device, port->number,
					"FI_VERBS_DEVICE_NAME does not name it");
		else if (!settled && setting_string(provider, "iface"))
			verbs_pass_over(provider, port->device, port->number,
					"FI_VERBS_IFACE chooses none of its addresses");
	}
}

/* Programs and tools repeat their queries, so only the first that is logged explains. */
static bool should_explain(struct fi_provider *provider)
{
	static atomic_bool explained; /* pairs with nothing */

	return fi_log_enabled(provider, FI_LOG_WARN, FI_LOG_FABRIC) &&
	       !atomic_exchange(&explained, true);
}

static int find_candidates(struct fi_provider *provider, struct search *search)
{
	const char *choice = setting_list(provider, "device_name", ",");
	bool explains = should_explain(provider);
	struct fi_info *places = NULL;
	struct verbs_ports ports;
	int error = verbs_list_ports(provider, explains, &ports);

	if (error)
		return error;
	search->candidates = calloc(ports.count, sizeof(*search->candidates));
	error = search->candidates ? find_places(provider, search, &ports, &places) : -FI_ENOMEM;
	if (!error)
		add_candidates(search, places, &ports, choice);
	if (explains && !names_address(search->query))
		explain_settings(provider, search, &ports, choice);
	if (!error && !search->count)
		error = refuse(
			provider, FI_LOG_FABRIC, -FI_ENODATA,
			"no match: no RDMA port has an address that suits the query and the "
			"iface and device_name settings; %s is at %s on %s, and loopback has "
			"no port\n",
			ports.items->device, inet_host_text(&ports.items->interface.address).text,
			ports.items->interface.name);
	info_free(places);
	free(ports.items);
	return error;
}

/* Remote CQ data of a write takes a receive, which a program must have agreed to. */
static void shape_remote_data(struct fi_info *offer, const struct verbs_port *port,
			      const struct fi_info *hints)
{
	bool agreed = !hints || (hints->mode & FI_RX_CQ_DATA);
	bool writes = !hints || !hints->caps || (hints->caps & FI_RMA);

	offer->domain_attr->cq_data_size =
		port->iwarp || (writes && !agreed) ? 0 : sizeof(uint32_t);
	if (offer->domain_attr->cq_data_size && agreed)
		offer->mode = offer->rx_attr->mode = FI_RX_CQ_DATA;
}

static void shape_message(struct fi_info *offer, const struct verbs_port *port,
			  const struct fi_info *hints)
{
	struct fi_domain_attr *domain = offer->domain_attr;
	struct fi_ep_attr *endpoint = offer->ep_attr;
	size_t limit = verbs_message_queue_limit(&port->limits);
	bool tx_asked = hints && hints->tx_attr && hints->tx_attr->size;
	bool rx_asked = hints && hints->rx_attr && hints->rx_attr->size;

	offer->caps = MESSAGE_CAPS;
	offer->tx_attr->msg_order = offer->rx_attr->msg_order = MESSAGE_ORDER;
	offer->tx_attr->size = tx_asked ? limit : min_size(limit, MESSAGE_TX_SIZE);
	offer->rx_attr->size = rx_asked ? limit : min_size(limit, MESSAGE_RX_SIZE);
	offer->tx_attr->iov_limit = offer->rx_attr->iov_limit =
		verbs_message_iov_limit(&port->limits);
	offer->tx_attr->rma_iov_limit = 1;
	offer->tx_attr->inject_size = MESSAGE_INJECT_SIZE;
	endpoint->protocol = port->iwarp ? FI_PROTO_IWARP : FI_PROTO_RDMA_CM_IB_RC;
	endpoint->max_msg_size = endpoint->max_order_raw_size = endpoint->max_order_waw_size =
		port->attributes.max_msg_sz;
	endpoint->max_order_war_size = 0;
	endpoint->mem_tag_format = 0;
	endpoint->auth_key_size = domain->auth_key_size = 0;
	domain->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	domain->mr_iov_limit = 1;
	domain->mr_cnt = (size_t)port->limits.max_mr;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = 1;
	domain->max_ep_srx_ctx = 0;
	shape_remote_data(offer, port, hints);
}

static int copy_end(void **copy, size_t *copy_size, const void *address, size_t size)
{
	*copy = malloc(size);
	if (!*copy)
		return -FI_ENOMEM;
	memcpy(*copy, address, size);
	*copy_size = size;
	return 0;
}

static int shape_datagram(struct fi_info *offer, const struct search *search,
			  const struct candidate *candidate)
{
	uint16_t service =
		search->ud_source ? search->ud_source->service : inet_port(&candidate->source);
	struct verbs_ud_address source = verbs_ud_at_port(&candidate->port, service);
	struct verbs_ud_address named = verbs_ud_from_inet(&candidate->destination);
	const void *destination =
		candidate->destination.any.sa_family ? &named : search->ud_destination;

	offer->caps &= ~(FI_SOURCE | FI_SOURCE_ERR);
	offer->addr_format = FI_ADDR_IB_UD;
	offer->ep_attr->protocol = FI_PROTO_IB_UD;
	offer->ep_attr->max_msg_size = offer->tx_attr->inject_size =
		verbs_port_mtu(&candidate->port);
	return copy_end(&offer->src_addr, &offer->src_addrlen, &source, sizeof(source)) ||
	       (destination &&
		copy_end(&offer->dest_addr, &offer->dest_addrlen, destination, sizeof(source)));
}

/* Only a passive endpoint can listen on every device at once. */
static int add_inet_ends(struct fi_info *offer, const struct candidate *candidate)
{
	const union inet_address *destination = &candidate->destination;
	union inet_address source = candidate->source;

	if (offer->ep_attr->type == FI_EP_RDM) {
		source = candidate->port.interface.address;
		inet_set_port(&source, inet_port(&candidate->source));
	}
	offer->addr_format = inet_format(&source);
	return copy_end(&offer->src_addr, &offer->src_addrlen, &source, inet_size(&source)) ||
	       (destination->any.sa_family && copy_end(&offer->dest_addr, &offer->dest_addrlen,
						       destination, inet_size(destination)));
}

static struct fi_info *make_offer(const struct search *search, const struct candidate *candidate,
				  enum fi_ep_type type)
{
	const struct verbs_port *port = &candidate->port;
	struct fi_info *offer = offer_new(type);

	if (!offer)
		return NULL;
	if (type == FI_EP_MSG)
		shape_message(offer, port, search->query->hints);
	else
		offer->ep_attr->protocol = LINK_PROTOCOL;
	offer->caps |= FI_LOCAL_COMM | FI_REMOTE_COMM;
	offer->nic = verbs_describe_port(port);
	if (!offer->nic || info_copy_text(&offer->domain_attr->name, port->device) ||
	    info_copy_text(&offer->fabric_attr->name, inet_subnet_text(&port->interface).text) ||
	    (type == FI_EP_DGRAM ? shape_datagram(offer, search, candidate)
				 : add_inet_ends(offer, candidate))) {
		info_free(offer);
		return NULL;
	}
	return offer;
}

static bool supports(const struct verbs_port *port, enum fi_ep_type type)
{
	return type != FI_EP_DGRAM || !port->iwarp;
}

static int make_offers(const struct search *search, enum fi_ep_type only, struct fi_info **tail)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		for (size_t j = 0; j < search->count; j++) {
			if ((only && only != types[i]) ||
			    !supports(&search->candidates[j].port, types[i]))
				continue;
			*tail = make_offer(search, &search->candidates[j], types[i]);
			if (!*tail)
				return -FI_ENOMEM;
			tail = &(*tail)->next;
		}
	}
	return 0;
}

int verbs_discover(struct fi_provider *provider, const struct inet_query *query,
		   enum fi_ep_type type, struct fi_info **offers)
{
	struct search search = { .query = query };
	int error = find_candidates(provider, &search);

	*offers = NULL;
	if (!error) {
		placement_sort(search.candidates, search.count, sizeof(*search.candidates),
			       offsetof(struct candidate, port.device));
		error = make_offers(&search, type, offers);
	}
	if (!error && !*offers)
		error = refuse(
			provider, FI_LOG_FABRIC, -FI_ENODATA,
			"no match: %s is an iWARP device, which has no FI_EP_DGRAM; use udp\n",
			search.candidates->port.device);
	free(search.candidates);
	if (error) {
		info_free(*offers);
		*offers = NULL;
	}
	return error;
}
