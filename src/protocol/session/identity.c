/* Naming the peer of a new channel, and binding its aliases. */
#include "protocol/session/identity.h"

#include <stdlib.h>

#include "protocol/session/channel.h"

/* The aliases that a channel's handshake has claimed. It holds each. */
struct claims {
	size_t count;
	struct peer *peers[1 + ALIAS_LIMIT];
};

static const struct host_ops *hosts_of(const struct transport *transport)
{
	return transport->class->addresses->hosts;
}

void identity_start(struct transport *transport)
{
	const struct link *link = transport->link;
	_Alignas(8) uint8_t aliases[ALIAS_LIMIT * FI_NAME_MAX];
	size_t count;

	if (!hosts_of(transport) || !transport->av || !transport->config.name)
		return;
	count = hosts_of(transport)->list_aliases(transport->class->provider,
						  transport->config.name, link->name, aliases,
						  ALIAS_LIMIT);
	transport->aliases = count ? malloc(count * link->name_size) : NULL;
	transport->alias_count = transport->aliases ? count : 0;
	copy_bytes(transport->aliases, aliases, transport->alias_count * link->name_size);
}

static bool has_live_channel(const struct peer *peer)
{
	for_each_channel(&peer->channels, channel, peer_entry) {
		if (state_of(channel)->hello_received && state_of(channel)->phase != PHASE_DOWN)
			return true;
	}
	return false;
}

/* Binding */

static void set_identity(struct peer *peer, struct peer *identity)
{
	struct peer *old = peer->identity;

	peer->identity = identity == peer ? peer : peer_hold(identity);
	if (old != peer)
		peer_release(old);
}

static void set_primary(struct peer *alias, struct peer *primary)
{
	struct peer *old = alias->primary;

	set_identity(alias, primary ? primary->identity : alias->own_identity);
	list_remove(&alias->alias_entry);
	alias->primary = primary;
	alias->source = FI_ADDR_NOTAVAIL;
	if (primary)
		list_append(&peer_hold(primary)->aliases, &alias->alias_entry);
	if (old) {
		old->source = FI_ADDR_NOTAVAIL;
		peer_release(old);
	}
}

/*
 * Gives an alias a new primary, or none. Receives that were directed at it follow, unless they
 * cannot be told from those of an old primary that is still there.
 */
static void bind_to(struct peer *alias, struct peer *primary)
{
	if (alias->primary == primary)
		return;
	if (!alias->primary || !has_live_channel(alias->primary))
		alias->transport->upcalls->redirect(alias->transport, alias->identity,
						    primary ? primary->identity
							    : alias->own_identity);
	set_primary(alias, primary);
}

/* If another incarnation now answers at this address, the aliases of the old one are dropped. */
static void set_incarnation(struct peer *peer, uint64_t incarnation)
{
	if (peer->primary && peer->primary->incarnation != incarnation)
		bind_to(peer, NULL);
	if (peer->incarnation != incarnation && !list_empty(&peer->aliases)) {
		const struct peer *known = identity_in_av(peer);

		/* Receives go back to the address by which the program has named their source. */
		if (known)
			peer->transport->upcalls->redirect(peer->transport, peer->identity,
							   known->own_identity);
		while (!list_empty(&peer->aliases))
			set_primary(list_first(&peer->aliases, struct peer, alias_entry), NULL);
	}
	peer->incarnation = incarnation;
	peer->source = FI_ADDR_NOTAVAIL;
}

/* Sends that were waiting to connect to the alias take the connection that has come instead. */
static void forward_backlog(struct peer *alias, struct peer *primary)
{
	struct channel *attempt = alias->channel;

	if (attempt && state_of(attempt)->hello_sent)
		return;
	if (attempt) {
		alias->channel = NULL;
		state_of(attempt)->peer = NULL;
		list_remove(&state_of(attempt)->peer_entry);
		peer_release(alias);
		channel_drop(attempt, -FI_ECANCELED);
	}
	timer_stop(&alias->retry.timer);
	alias->retry.attempts = 0;
	alias->inject_waits = false;
	alias->inject_error = 0;
	list_for_each(&alias->backlog, struct op, op, entry) {
		op->peer = peer_hold(primary);
		peer_release(alias);
	}
	list_splice(&primary->backlog, &alias->backlog);
	peer_update(primary);
	if (primary->channel)
		channel_schedule(primary->channel);
}

static void mark_contested(struct peer *alias)
{
	char name[ADDRESS_MAX];

	log_info(alias->transport->provider, FI_LOG_EP_CTRL,
		 "two live endpoints claim the address %s\n",
		 peer_describe(alias, name, sizeof(name)));
	alias->contested = true;
	bind_to(alias, NULL);
}

/* `forwards`: sends to the alias take the primary's channel, since connecting may not work. */
static bool claim(struct channel *channel, const void *name, size_t size, bool forwards)
{
	struct channel_state *state = state_of(channel);
	struct peer *peer = state->peer, *primary = peer->primary ? peer->primary : peer;
	const struct link *link = state->transport->link;
	struct peer *alias;

	if (size == link->name_size && !memcmp(name, link->name, size) &&
	    state->incarnation != state->transport->incarnation)
		return true;
	if (!state->claims && !(state->claims = calloc(1, sizeof(*state->claims))))
		return false;
	alias = transport_get_peer(state->transport, name, size);
	if (!alias)
		return false;
	state->claims->peers[state->claims->count++] = alias;
	alias->claimants++;
	/* A live endpoint that really is at that address keeps it. */
	if (alias == primary || alias->contested ||
	    (has_live_channel(alias) && alias->incarnation != state->incarnation))
		return true;
	alias->forwards = forwards;
	if (alias->primary && alias->primary->incarnation != state->incarnation &&
	    has_live_channel(alias->primary)) {
		mark_contested(alias);
		return true;
	}
	while (!list_empty(&alias->aliases))
		bind_to(list_first(&alias->aliases, struct peer, alias_entry), primary);
	bind_to(alias, primary);
	/* If this channel is another alias's, the primary may have none, and get none. */
	if (forwards && alias != peer && (primary == peer || primary->channel))
		forward_backlog(alias, primary);
	return true;
}

void identity_release(struct channel *channel)
{
	struct claims *claims = state_of(channel)->claims;

	state_of(channel)->claims = NULL;
	for (size_t i = 0; claims && i < claims->count; i++) {
		struct peer *alias = claims->peers[i];

		if (--alias->claimants == 0)
			alias->contested = false;
		if (alias->primary && !state_of(channel)->transport->closing) {
			alias->was_up = true;
			transport_remember(alias);
		}
		peer_release(alias);
	}
	free(claims);
}

/* Naming */

static const void *alias_at(const struct peer_hello *peer_hello, size_t index)
{
	return (const char *)peer_hello->aliases + index * peer_hello->name_size;
}

static bool lists_host(const struct host_ops *hosts, const struct peer_hello *peer_hello,
		       const void *address)
{
	for (size_t i = 0; i < peer_hello->alias_count; i++) {
		if (hosts->same_host(alias_at(peer_hello, i), address))
			return true;
	}
	return hosts->same_host(peer_hello->name, address);
}

/* Loopback and a container's bridge have the same addresses on every host. */
static bool claim_aliases(struct channel *channel, const struct peer_hello *peer_hello,
			  const void *seen)
{
	const struct host_ops *hosts = hosts_of(state_of(channel)->transport);
	bool is_neighbour = peer_hello->alias_count && hosts->is_local(seen);

	for (size_t i = 0; i < peer_hello->alias_count; i++) {
		const void *alias = alias_at(peer_hello, i);

		if ((is_neighbour || !hosts->is_local(alias)) &&
		    !claim(channel, alias, peer_hello->name_size,
			   !state_of(channel)->outbound && hosts->same_host(alias, seen)))
			return false;
	}
	return true;
}

static bool give_peer(struct channel *channel, const void *name, size_t size)
{
	struct peer *peer = transport_get_peer(state_of(channel)->transport, name, size);

	if (!peer)
		return false;
	peer_add_channel(peer, channel);
	peer_release(peer);
	return true;
}

/*
 * Returns false for a late handshake from an endpoint that has since been replaced. That must not
 * undo the aliases of its successor.
 */
static bool note_incarnation(struct channel *channel)
{
	struct peer *peer = state_of(channel)->peer;
	const struct channel *current = peer->channel;

	if (current && current != channel && state_of(current)->hello_received &&
	    state_of(current)->incarnation > state_of(channel)->incarnation)
		return false;
	set_incarnation(peer, state_of(channel)->incarnation);
	return true;
}

static bool establish_opened(struct channel *channel, const struct peer_hello *peer_hello)
{
	const struct host_ops *hosts = hosts_of(state_of(channel)->transport);
	struct peer *target = state_of(channel)->peer, *named;
	bool direct;

	if (!note_incarnation(channel) || !hosts)
		return true;
	direct = lists_host(hosts, peer_hello, target->name) &&
		 hosts->port(peer_hello->name) == hosts->port(target->name);
	if (!direct)
		return claim(channel, peer_hello->name, peer_hello->name_size, true);
	if (hosts->same_host(peer_hello->name, target->name))
		return claim_aliases(channel, peer_hello, target->name);
	/* We connected to an alias. Its primary is the name that the peer gives itself. */
	named = transport_get_peer(state_of(channel)->transport, peer_hello->name,
				   peer_hello->name_size);
	if (!named)
		return false;
	if (!has_live_channel(named) || named->incarnation == target->incarnation) {
		set_incarnation(named, target->incarnation);
		while (!list_empty(&target->aliases))
			bind_to(list_first(&target->aliases, struct peer, alias_entry), NULL);
		if (named->primary != target)
			bind_to(target, named->primary ? named->primary : named);
	}
	peer_release(named);
	return claim_aliases(channel, peer_hello, target->name);
}

static bool is_taken(const struct channel *channel, const void *name, size_t size)
{
	const struct peer *peer =
		directory_find(&state_of(channel)->transport->directory, name, size);

	return peer && peer->incarnation != state_of(channel)->incarnation &&
	       has_live_channel(peer);
}

static bool establish_accepted(struct channel *channel, const struct peer_hello *peer_hello,
			       struct origin *origin)
{
	const struct host_ops *hosts = hosts_of(state_of(channel)->transport);
	_Alignas(8) uint8_t seen[ADDRESS_MAX];
	size_t size = peer_hello->name_size;

	memcpy(seen, peer_hello->name, size);
	if (hosts && channel->ops->remote_address)
		size = channel->ops->remote_address(channel, seen, &(uint16_t){ 0 });
	memcpy(origin->address, seen, size);
	origin->size = size;
	if (hosts)
		hosts->set_port(origin->address, hosts->port(peer_hello->name));
	if (!hosts ||
	    (lists_host(hosts, peer_hello, seen) &&
	     (!peer_hello->source_port || peer_hello->source_port == hosts->port(seen)))) {
		return give_peer(channel, peer_hello->name, peer_hello->name_size) &&
		       (!note_incarnation(channel) || claim_aliases(channel, peer_hello, seen));
	}
	origin->size = 0;
	if (!give_peer(channel, is_taken(channel, origin->address, size) ? seen : origin->address,
		       size))
		return false;
	return !note_incarnation(channel) ||
	       claim(channel, peer_hello->name, peer_hello->name_size, true);
}

bool identity_establish(struct channel *channel, const struct peer_hello *peer_hello,
			struct origin *origin)
{
	return state_of(channel)->outbound ? establish_opened(channel, peer_hello)
					   : establish_accepted(channel, peer_hello, origin);
}

/* The AV */

const struct peer *identity_in_av(const struct peer *peer)
{
	const struct peer *primary = peer->primary ? peer->primary : peer;
	struct av *av = peer->transport->av;

	if (av_index(av, peer->name, peer->name_size) != AV_TABLE_NONE)
		return peer;
	if (primary != peer && av_index(av, primary->name, primary->name_size) != AV_TABLE_NONE)
		return primary;
	list_for_each(&primary->aliases, struct peer, alias, alias_entry) {
		if (av_index(av, alias->name, alias->name_size) != AV_TABLE_NONE)
			return alias;
	}
	return NULL;
}

bool identity_is_firewalled(const struct peer *peer)
{
	struct av *av = peer->transport->av;

	if (!av || !av_has_firewalled(av))
		return false;
	list_for_each(&peer->aliases, struct peer, alias, alias_entry) {
		if (av_is_firewalled(av, alias->name, alias->name_size))
			return true;
	}
	return av_is_firewalled(av, peer->name, peer->name_size);
}

int identity_forbids_connecting(const struct peer *peer)
{
	struct fi_provider *provider = peer->transport->provider;
	char name[ADDRESS_MAX];

	if (peer->contested && peer->forwards)
		return refuse(
			provider, FI_LOG_EP_DATA, -FI_EADDRINUSE,
			"cannot send to %s, which several endpoints behind NATs claim; insert "
			"the address that FI_SOURCE_ERR gives for each\n",
			peer_describe(peer, name, sizeof(name)));
	if (identity_is_firewalled(peer))
		return refuse(provider, FI_LOG_EP_DATA, -FI_EFIREWALLADDR,
			      "cannot send to %s until it connects to us: it was inserted with "
			      "FI_FIREWALL_ADDR\n",
			      peer_describe(peer, name, sizeof(name)));
	return 0;
}
