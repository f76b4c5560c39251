/* From an fi_addr_t to a peer and back: a transport's cache of its AV. */
#include <inttypes.h>
#include <stdlib.h>

#include "protocol/session/identity.h"
#include "protocol/session/parking.h"

struct peer *transport_get_peer(struct transport *transport, const void *name, size_t size)
{
	struct peer *peer = directory_get(&transport->directory, name, size);

	if (!peer || peer->transport)
		return peer;
	peer->transport = transport;
	if (transport->shared_peers) {
		struct peer *shared_peer = directory_get(transport->shared_peers, name, size);

		if (!shared_peer) {
			peer_release(peer);
			return NULL;
		}
		peer->own_identity = shared_peer;
		peer->identity = peer_hold(shared_peer);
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
static void entry_removed(struct transport *transport, struct peer *peer)
{
	struct peer *primary = peer->primary ? peer->primary : peer;

	forget_source(peer);
	/* Forget any failure, so that the next peer here gets the full connect timeout. */
	peer->was_up = peer->channel;
	peer->identity->died = false;
	/* It may have a second entry, or may have been inserted again already. */
	if (identity_in_av(peer))
		return;
	peer->removed = primary->removed = true;
	if (peer->channel || primary->channel)
		parking_sweep_soon(transport);
}

static void drop_route(struct transport *transport, size_t index)
{
	struct peer *peer = transport->routes[index];

	transport->routes[index] = NULL;
	entry_removed(transport, peer);
	peer_release(peer);
}

static void apply_change(struct transport *transport, const struct av_change *change)
{
	struct peer *peer;

	if (change->removed && change->index < transport->route_count &&
	    transport->routes[change->index]) {
		drop_route(transport, change->index);
		return;
	}
	peer = directory_find(&transport->directory, change->address, change->size);
	if (!peer)
		return;
	forget_source(peer);
	if (change->removed) {
		entry_removed(transport, peer_hold(peer));
		peer_release(peer);
	}
}

/* For a transport that has missed changes: checks every route, and forgets every source. */
static void check_routes(struct transport *transport)
{
	list_for_each(&transport->directory.peers, struct peer, peer, entry)
		peer->source = FI_ADDR_NOTAVAIL;
	for (size_t index = 0; index < transport->route_count; index++) {
		const struct peer *peer = transport->routes[index];
		uint8_t name[ADDRESS_MAX];

		if (peer && (av_address(transport->av, index, name) != peer->name_size ||
			     memcmp(name, peer->name, peer->name_size) != 0))
			drop_route(transport, index);
	}
}

static void refresh(struct transport *transport)
{
	struct av_change change;

	if (!atomic_load_explicit(&transport->view.stale, memory_order_relaxed))
		return;
	while (av_take_change(transport->av, &transport->view, &change)) {
		if (change.index == AV_TABLE_NONE)
			check_routes(transport);
		else
			apply_change(transport, &change);
	}
	av_refresh(transport->av, &transport->view, transport->route_count);
}

static void av_changed(struct async_task *task)
{
	refresh(container_of(task, struct transport, av_task));
}

void transport_follow_av(struct transport *transport)
{
	worker_add_async_task(transport->worker, &transport->av_task, av_changed);
	transport->view.task = &transport->av_task;
	av_add_view(transport->av, &transport->view);
}

void transport_unfollow_av(struct transport *transport)
{
	av_remove_view(transport->av, &transport->view);
	worker_remove_async_task(&transport->av_task);
}

/* Large tables come as untouched zero pages, so only the routes in use cost memory. */
static int make_room(struct transport *transport, size_t index)
{
	size_t count = max_size(2 * transport->route_count, index + 1);
	struct peer **routes;

	if (index < transport->route_count)
		return 0;
	routes = calloc(count, sizeof(struct peer *));
	if (!routes)
		return -FI_ENOMEM;
	for (size_t i = 0; i < transport->route_count; i++) {
		if (transport->routes[i])
			routes[i] = transport->routes[i];
	}
	free(transport->routes);
	transport->routes = routes;
	transport->route_count = count;
	return 0;
}

int transport_set_partner(struct transport *transport, struct peer *peer)
{
	if (make_room(transport, 0)) {
		peer_release(peer);
		return -FI_ENOMEM;
	}
	transport->routes[0] = peer;
	return 0;
}

static int add_route(struct transport *transport, size_t index)
{
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t size = av_address(transport->av, index, name);

	if (!size)
		return refuse(transport->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "fi_addr %#zx is not in the endpoint's AV\n", index);
	if (make_room(transport, index))
		return -FI_ENOMEM;
	av_refresh(transport->av, &transport->view, transport->route_count);
	transport->routes[index] = transport_get_peer(transport, name, size);
	if (!transport->routes[index])
		return -FI_ENOMEM;
	transport->routes[index]->removed = false;
	if (transport->routes[index]->primary)
		transport->routes[index]->primary->removed = false;
	return 0;
}

int transport_route(struct transport *transport, fi_addr_t address, struct peer **peer,
		    size_t *context)
{
	int bits = transport->av ? transport->av->context_bits : 0;
	size_t index = address & (UINT64_MAX >> bits);
	int error = 0;

	*context = bits ? address >> (64 - bits) : 0;
	*peer = transport_known_peer(transport, index);
	if (likely(*peer) && *context < FRAME_CONTEXTS) {
		*peer = identity_carrier(*peer);
		return 0;
	}
	if (!transport->av)
		return refuse(transport->provider, FI_LOG_EP_DATA, -FI_ENOTCONN,
			      "the endpoint is not connected\n");
	if (*context >= FRAME_CONTEXTS)
		return refuse(transport->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "fi_addr %#" PRIx64
			      " names receive context %zu, and there are at most "
			      "%d\n",
			      address, *context, FRAME_CONTEXTS);
	refresh(transport);
	if (index >= transport->route_count || !transport->routes[index])
		error = add_route(transport, index);
	if (!error)
		*peer = identity_carrier(transport->routes[index]);
	return error;
}

bool transport_has_channel(const struct transport *transport, fi_addr_t address)
{
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t index = address & (UINT64_MAX >> transport->av->context_bits);
	size_t size = av_address(transport->av, index, name);
	struct peer *peer = size ? directory_find(&transport->directory, name, size) : NULL;

	return peer && identity_carrier(peer)->channel;
}

void transport_remember(struct peer *peer)
{
	struct transport *transport = peer->transport;
	size_t index = transport->av ? av_index(transport->av, peer->name, peer->name_size)
				     : AV_TABLE_NONE;
	size_t context;

	if (index != AV_TABLE_NONE)
		transport_route(transport, index, &peer, &context);
}

fi_addr_t transport_look_up_source(struct transport *transport, struct peer *peer)
{
	const struct peer *known = peer;

	if (!transport->av)
		return FI_ADDR_NOTAVAIL;
	refresh(transport);
	if (peer->primary || !list_empty(&peer->aliases))
		known = identity_in_av(peer);
	peer->source =
		known ? av_source(transport->av, known->name, known->name_size) : FI_ADDR_NOTAVAIL;
	return peer->source;
}
