/* From an fi_addr_t to a peer and back: a port's cache of its AV. */
#include <inttypes.h>
#include <stdlib.h>

#include "protocol/identity.h"
#include "protocol/parking.h"

struct peer *port_get_peer(struct port *port, const void *name, size_t size)
{
	struct peer *peer = directory_get(&port->directory, name, size);

	if (!peer || peer->port)
		return peer;
	peer->port = port;
	if (port->twins) {
		struct peer *twin = directory_get(port->twins, name, size);

		if (!twin) {
			peer_release(peer);
			return NULL;
		}
		peer->own_identity = twin;
		peer->identity = peer_hold(twin);
	}
	return peer;
}

/* The source that is shown for a peer may be that of any of its addresses. */
static void forget_source(struct peer *peer)
{
	struct peer *primary = peer->primary ? peer->primary : peer;

	primary->source = FI_ADDR_NOTAVAIL;
	list_for_each(&primary->aliases, struct peer, alias, alias_entry)
		alias->source = FI_ADDR_NOTAVAIL;
}

/*
 * The one place that learns that a peer's entry has been removed from the AV. The peer need not
 * have a route: it may only have sent to us. This can run inside a link's upcall.
 */
static void entry_removed(struct port *port, struct peer *peer)
{
	struct peer *primary = peer->primary ? peer->primary : peer;

	forget_source(peer);
	/* Forget any failure, so that the next peer at this address gets the full connect timeout.
	 */
	peer->was_up = peer->channel;
	peer->identity->died = false;
	/* It may have a second entry, or may have been inserted again already. */
	if (identity_in_av(peer))
		return;
	peer->removed = primary->removed = true;
	if (peer->channel || primary->channel)
		parking_sweep_soon(port);
}

static void drop_route(struct port *port, size_t index)
{
	struct peer *peer = port->routes[index];

	port->routes[index] = NULL;
	entry_removed(port, peer);
	peer_release(peer);
}

static void apply_change(struct port *port, const struct av_change *change)
{
	struct peer *peer;

	if (change->removed && change->index < port->route_count && port->routes[change->index]) {
		drop_route(port, change->index);
		return;
	}
	peer = directory_find(&port->directory, change->address, change->size);
	if (!peer)
		return;
	forget_source(peer);
	if (change->removed) {
		entry_removed(port, peer_hold(peer));
		peer_release(peer);
	}
}

/* For a port that has missed changes: checks every route, and forgets every source. */
static void check_routes(struct port *port)
{
	list_for_each(&port->directory.peers, struct peer, peer, entry)
		peer->source = FI_ADDR_NOTAVAIL;
	for (size_t index = 0; index < port->route_count; index++) {
		const struct peer *peer = port->routes[index];
		uint8_t name[ADDRESS_MAX];

		if (peer && (av_address(port->av, index, name) != peer->name_size ||
			     memcmp(name, peer->name, peer->name_size) != 0))
			drop_route(port, index);
	}
}

static void refresh(struct port *port)
{
	struct av_change change;

	if (!atomic_load_explicit(&port->view.stale, memory_order_relaxed))
		return;
	while (av_take_change(port->av, &port->view, &change)) {
		if (change.index == AV_TABLE_NONE)
			check_routes(port);
		else
			apply_change(port, &change);
	}
	av_refresh(port->av, &port->view, port->route_count);
}

static void av_changed(struct async_task *task)
{
	refresh(container_of(task, struct port, av_task));
}

void port_follow_av(struct port *port)
{
	worker_add_async_task(port->worker, &port->av_task, av_changed);
	port->view.task = &port->av_task;
	av_add_view(port->av, &port->view);
}

void port_unfollow_av(struct port *port)
{
	av_remove_view(port->av, &port->view);
	worker_remove_async_task(&port->av_task);
}

/* Large tables come as untouched zero pages, so only the routes in use cost memory. */
static int make_room(struct port *port, size_t index)
{
	size_t count = max_size(2 * port->route_count, index + 1);
	struct peer **routes;

	if (index < port->route_count)
		return 0;
	routes = calloc(count, sizeof(struct peer *));
	if (!routes)
		return -FI_ENOMEM;
	for (size_t i = 0; i < port->route_count; i++) {
		if (port->routes[i])
			routes[i] = port->routes[i];
	}
	free(port->routes);
	port->routes = routes;
	port->route_count = count;
	return 0;
}

int port_set_partner(struct port *port, struct peer *peer)
{
	if (make_room(port, 0)) {
		peer_release(peer);
		return -FI_ENOMEM;
	}
	port->routes[0] = peer;
	return 0;
}

static int add_route(struct port *port, size_t index)
{
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t size = av_address(port->av, index, name);

	if (!size)
		return refuse(port->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "fi_addr %#zx is not in the endpoint's AV\n", index);
	if (make_room(port, index))
		return -FI_ENOMEM;
	av_refresh(port->av, &port->view, port->route_count);
	port->routes[index] = port_get_peer(port, name, size);
	if (!port->routes[index])
		return -FI_ENOMEM;
	port->routes[index]->removed = false;
	if (port->routes[index]->primary)
		port->routes[index]->primary->removed = false;
	return 0;
}

int port_route(struct port *port, fi_addr_t address, struct peer **peer, size_t *context)
{
	int bits = port->av ? port->av->context_bits : 0;
	size_t index = address & (UINT64_MAX >> bits);
	int error = 0;

	*context = bits ? address >> (64 - bits) : 0;
	*peer = port_known_peer(port, index);
	if (likely(*peer) && *context < FRAME_CONTEXTS) {
		*peer = identity_carrier(*peer);
		return 0;
	}
	if (!port->av)
		return refuse(port->provider, FI_LOG_EP_DATA, -FI_ENOTCONN,
			      "the endpoint is not connected\n");
	if (*context >= FRAME_CONTEXTS)
		return refuse(port->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "fi_addr %#" PRIx64
			      " names receive context %zu, and there are at most "
			      "%d\n",
			      address, *context, FRAME_CONTEXTS);
	refresh(port);
	if (index >= port->route_count || !port->routes[index])
		error = add_route(port, index);
	if (!error)
		*peer = identity_carrier(port->routes[index]);
	return error;
}

void port_remember(struct peer *peer)
{
	struct port *port = peer->port;
	size_t index = port->av ? av_index(port->av, peer->name, peer->name_size) : AV_TABLE_NONE;
	size_t context;

	if (index != AV_TABLE_NONE)
		port_route(port, index, &peer, &context);
}

fi_addr_t port_look_up_source(struct port *port, struct peer *peer)
{
	const struct peer *known = peer;

	if (!port->av)
		return FI_ADDR_NOTAVAIL;
	refresh(port);
	if (peer->primary || !list_empty(&peer->aliases))
		known = identity_in_av(peer);
	peer->source =
		known ? av_source(port->av, known->name, known->name_size) : FI_ADDR_NOTAVAIL;
	return peer->source;
}
