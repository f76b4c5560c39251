/* Announcing, opening and closing rails. */
#include "protocol/rail.h"

#include <stdlib.h>

#include "base/random.h"
#include "protocol/channel.h"
#include "protocol/session.h"
#include "protocol/transmit.h"

/* How much later than its trunk a rail may learn that the peer has gone. */
#define PATIENCE SECOND

static void patience_expired(struct timer *timer)
{
	channel_schedule(container_of(timer, struct bundle, patience)->trunk);
}

void rail_announce(struct channel *channel)
{
	const struct link *link = channel->link;
	char names[LINK_RAIL_LIMIT * FI_NAME_MAX];
	uint64_t ticket;
	struct bundle *bundle = link->rail_count ? calloc(1, sizeof(*bundle)) : NULL;

	/* Without memory, the trunk carries everything. */
	if (!bundle)
		return;
	bundle->trunk = channel;
	random_fill(&ticket, sizeof(ticket));
	hash_insert(&link->port->bundles, &bundle->node, ticket | UINT64_C(1) << 63);
	list_init(&bundle->rails);
	list_init(&bundle->transfers);
	timer_init(&bundle->patience, patience_expired);
	channel->state.bundle = bundle;
	for (size_t i = 0; i < link->rail_count; i++)
		memcpy(names + i * link->name_size, link->rails[i]->name, link->name_size);
	transmit_control(channel, OP_RAILS, bundle->node.hash, link->name_size, names,
			 link->rail_count * link->name_size);
}

void rail_on_announcement(struct channel *channel, struct frame *frame)
{
	struct bundle *bundle = channel->state.bundle;
	size_t size = frame->data;

	if (!frame->tag || !size || size > FI_NAME_MAX || frame->length % size ||
	    (bundle && bundle->their_ticket)) {
		channel_violation(channel, "a malformed list of rails");
		return;
	}
	if (!bundle || !frame->length)
		return;
	bundle->their_ticket = frame->tag;
	bundle->name_size = size;
	bundle->names = malloc(frame->length);
	if (bundle->names) {
		memcpy(bundle->names, frame->payload, frame->length);
		bundle->name_count =
			min_size(frame->length / size, bundle->trunk->link->rail_count);
	}
}

/* From here on it is the trunk's, and neither the port nor the peer lists it. */
static void attach(struct bundle *bundle, struct channel *rail)
{
	rail->state.bundle = bundle;
	rail->state.peer = peer_hold(bundle->trunk->state.peer);
	list_remove(&rail->state.port_entry);
	list_append(&bundle->rails, &rail->state.peer_entry);
}

static void log_failure(const struct link *link, const struct peer *peer, int error)
{
	const struct port *port = link->port;
	char ours[ADDRESS_MAX], theirs[ADDRESS_MAX];

	port->transport->addresses->print(port->config.info->addr_format, link->name, ours,
					  sizeof(ours));
	log_warn(port->provider, FI_LOG_EP_CTRL,
		 "going without the rail from %s to the peer %s: %s; check that both hosts name "
		 "their interfaces in the same order\n",
		 ours, peer_describe(peer, theirs, sizeof(theirs)), fi_strerror(-error));
}

static int dial(struct bundle *bundle, struct link *link, const char *announced)
{
	_Alignas(8) uint8_t claimed[ADDRESS_MAX + 1] = { 0 }, name[ADDRESS_MAX];
	uint64_t ticket = htole64(bundle->their_ticket);
	struct port *port = link->port;
	struct channel *rail;
	int result;

	memcpy(claimed, announced, bundle->name_size);
	result = port->transport->addresses->canonical(port->config.info->addr_format, claimed,
						       name);
	if (result >= 0)
		result = channel_open(link, name, &rail);
	if (result)
		return result;
	attach(bundle, rail);
	session_open(rail, NULL, name, (size_t)link->name_size);
	handshake_greet(rail, &ticket, sizeof(ticket));
	return 0;
}

void rail_dial(struct bundle *bundle)
{
	const struct channel *trunk = bundle->trunk;

	for (size_t i = 0; i < bundle->name_count; i++) {
		struct link *link = trunk->link->rails[i];
		int error = dial(bundle, link, bundle->names + i * bundle->name_size);

		if (error)
			log_failure(link, trunk->state.peer, error);
	}
	free(bundle->names);
	bundle->names = NULL;
	bundle->name_count = 0;
}

static struct bundle *find_bundle(struct port *port, const struct greeting *greeting)
{
	struct hash_node *node;
	uint64_t ticket;

	memcpy(&ticket, greeting->private_data, sizeof(ticket));
	ticket = le64toh(ticket);
	for (node = hash_chain(&port->bundles, ticket); node && node->hash != ticket;)
		node = node->next;
	return node ? container_of(node, struct bundle, node) : NULL;
}

static void accept_rail(struct channel *rail, const struct greeting *greeting)
{
	struct bundle *bundle = find_bundle(rail->state.port, greeting);

	if (!bundle || bundle->trunk->state.incarnation != rail->state.incarnation ||
	    bundle->accepted == bundle->trunk->link->rail_count || rail->link->rail_count) {
		channel_refuse(rail, -FI_ECONNRESET, "dropped: it is the rail of no connection");
		return;
	}
	bundle->accepted++;
	attach(bundle, rail);
	rail->state.phase = PHASE_OPEN;
	session_open(rail, &greeting->token, NULL, 0);
	handshake_greet(rail, NULL, 0);
}

bool rail_greeted(struct channel *channel, const struct greeting *greeting)
{
	struct channel_state *state = &channel->state;

	if (!state->outbound && greeting->private_size == sizeof(uint64_t))
		accept_rail(channel, greeting);
	else if (is_rail(channel))
		state->phase = PHASE_OPEN;
	else
		return false;
	return true;
}

/* A peer may leave as soon as it has everything, and its trunk's end can pass the last acks. */
bool rail_lingers(struct channel *channel)
{
	struct bundle *bundle = channel->state.bundle;
	bool busy = false;

	if (!bundle || bundle->trunk != channel || channel->state.error != -FI_ECONNRESET)
		return false;
	list_for_each(&bundle->rails, struct channel, rail, state.peer_entry)
		busy = busy || rail->state.pieces;
	if (busy && !bundle->has_waited) {
		bundle->has_waited = true;
		timer_start(channel->link->worker, &bundle->patience, PATIENCE);
	}
	return busy && timer_running(&bundle->patience);
}

static void lose_rail(struct bundle *bundle, struct channel *rail)
{
	struct channel_state *state = &rail->state;
	struct channel *trunk = bundle->trunk;

	list_remove(&state->peer_entry);
	if (trunk->state.phase == PHASE_DOWN)
		channel_schedule(trunk);
	else if (state->pieces)
		link_channel_down(trunk, state->error);
	else if (!state->answered)
		log_failure(rail->link, state->peer, state->error);
}

void rail_unbundle(struct channel *channel)
{
	struct bundle *bundle = channel->state.bundle;

	if (!bundle)
		return;
	channel->state.bundle = NULL;
	if (bundle->trunk != channel) {
		lose_rail(bundle, channel);
		return;
	}
	while (!list_empty(&bundle->transfers))
		list_remove(bundle->transfers.next);
	while (!list_empty(&bundle->rails)) {
		struct channel *rail = list_first(&bundle->rails, struct channel, state.peer_entry);

		if (rail->state.greeted)
			handshake_say_goodbye(rail, GOODBYE_RETIRED, NULL, 0);
		channel_close(rail, channel->state.error);
	}
	timer_stop(&bundle->patience);
	hash_remove(&channel->state.port->bundles, &bundle->node);
	free(bundle->names);
	free(bundle);
}
