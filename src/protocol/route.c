/* From an fi_addr_t to a peer and back: a port's cache of its AV. */
#include <inttypes.h>
#include <stdlib.h>

#include "protocol/port.h"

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
		peer->identity = twin;
	}
	return peer;
}

/* Forgets the routes whose AV entries have gone, and every source. */
static void check_routes(struct port *port)
{
	list_for_each(&port->directory.peers, struct peer, peer, entry)
		peer->source = FI_ADDR_NOTAVAIL;
	for (size_t index = 0; index < port->route_count; index++) {
		struct peer *peer = port->routes[index];
		uint8_t name[ADDRESS_MAX];

		if (!peer || (av_address(port->av, index, name) == peer->name_size &&
			      !memcmp(name, peer->name, peer->name_size)))
			continue;
		port->routes[index] = NULL;
		/* Whoever is inserted under that name next is a stranger, and gets its grace. */
		peer->was_up = peer->channel;
		peer->identity->died = false;
		peer_release(peer);
	}
}

static void refresh(struct port *port)
{
	if (av_refresh(port->av, &port->view, port->route_count))
		check_routes(port);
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
	refresh(port);
	port->routes[index] = port_get_peer(port, name, size);
	return port->routes[index] ? 0 : -FI_ENOMEM;
}

int port_route(struct port *port, fi_addr_t address, struct peer **peer, size_t *context)
{
	int bits = port->av ? port->av->context_bits : 0;
	size_t index = address & (UINT64_MAX >> bits);
	int error = 0;

	*context = bits ? address >> (64 - bits) : 0;
	*peer = port_known_peer(port, index);
	if (likely(*peer) && *context < FRAME_CONTEXTS)
		return 0;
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
		*peer = port->routes[index];
	return error;
}

fi_addr_t port_look_up_source(struct port *port, struct peer *peer)
{
	if (!port->av)
		return FI_ADDR_NOTAVAIL;
	if (atomic_load_explicit(&port->view.stale, memory_order_relaxed))
		refresh(port);
	peer->source = av_source(port->av, peer->name, peer->name_size);
	return peer->source;
}
