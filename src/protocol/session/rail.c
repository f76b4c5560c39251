/* Announcing, opening and closing rails. */
#include "protocol/session/rail.h"

#include <stdlib.h>

#include "base/random.h"
#include "protocol/session/channel.h"
#include "protocol/session/session.h"
#include "protocol/session/stripe.h"
#include "protocol/session/transmit.h"

/* How much later than its main channel a rail may learn that the peer has gone. */
#define RAIL_WAIT SECOND

static void wait_expired(struct timer *timer)
{
	channel_schedule(container_of(timer, struct rail_set, wait_timer)->main_channel);
}

void rail_announce(struct channel *channel)
{
	const struct link *link = channel->link;
	char names[LINK_RAIL_LIMIT * FI_NAME_MAX];
	uint64_t ticket;
	bool stripes = !state_of(channel)->rail_set && stripe_suits(channel, STRIPE_SIZE);
	struct rail_set *rail_set = stripes ? calloc(1, sizeof(*rail_set)) : NULL;

	/* Without memory, the main channel carries everything. */
	if (!rail_set)
		return;
	rail_set->main_channel = channel;
	random_fill(&ticket, sizeof(ticket));
	hash_insert(&link->transport->rail_sets, &rail_set->node, ticket | UINT64_C(1) << 63);
	list_init(&rail_set->rails);
	list_init(&rail_set->transfers);
	timer_init(&rail_set->wait_timer, wait_expired);
	state_of(channel)->rail_set = rail_set;
	if (!link->rail_count)
		return;
	for (size_t i = 0; i < link->rail_count; i++)
		memcpy(names + i * link->name_size, link->rails[i]->name, link->name_size);
	transmit_control(channel, OP_RAILS, rail_set->node.hash, link->name_size, names,
			 link->rail_count * link->name_size);
}

void rail_on_announcement(struct channel *channel, struct frame *frame)
{
	struct rail_set *rail_set = state_of(channel)->rail_set;
	size_t size = frame->data;

	if (!frame->tag || !size || size > FI_NAME_MAX || frame->length % size ||
	    (rail_set && rail_set->their_ticket)) {
		channel_violation(channel, "a malformed list of rails");
		return;
	}
	if (!rail_set || !frame->length || !channel->link->rail_count)
		return;
	rail_set->their_ticket = frame->tag;
	rail_set->name_size = size;
	rail_set->names = malloc(frame->length);
	if (rail_set->names) {
		memcpy(rail_set->names, frame->payload, frame->length);
		rail_set->name_count =
			min_size(frame->length / size, rail_set->main_channel->link->rail_count);
	}
}

/* A rail is listed in its set alone, and not by the transport or the peer. */
static void attach(struct rail_set *rail_set, struct channel *rail)
{
	state_of(rail)->rail_set = rail_set;
	state_of(rail)->peer = peer_hold(state_of(rail_set->main_channel)->peer);
	list_remove(&state_of(rail)->transport_entry);
	list_append(&rail_set->rails, &state_of(rail)->peer_entry);
}

static void log_failure(const struct link *link, const struct peer *peer, int error)
{
	const struct transport *transport = link->transport;
	char ours[ADDRESS_MAX], theirs[ADDRESS_MAX];

	transport_print(transport, link->name, ours, sizeof(ours));
	log_warn(transport->provider, FI_LOG_EP_CTRL,
		 "going without the rail from %s to the peer %s: %s; check that both hosts name "
		 "their interfaces in the same order\n",
		 ours, peer_describe(peer, theirs, sizeof(theirs)), fi_strerror(-error));
}

static int connect_rail(struct rail_set *rail_set, struct link *link, const char *announced)
{
	_Alignas(8) uint8_t claimed[ADDRESS_MAX + 1] = { 0 }, name[ADDRESS_MAX];
	uint64_t ticket = htole64(rail_set->their_ticket);
	struct transport *transport = link->transport;
	struct channel *rail;
	int result;

	memcpy(claimed, announced, rail_set->name_size);
	result = transport->class->addresses->canonical(transport->config.info->addr_format,
							claimed, name);
	if (result >= 0)
		result = channel_open(link, name, &rail);
	if (result)
		return result;
	attach(rail_set, rail);
	session_open(rail, NULL, name, (size_t)link->name_size);
	handshake_send_hello(rail, &ticket, sizeof(ticket));
	return 0;
}

void rail_connect(struct rail_set *rail_set)
{
	const struct channel *main_channel = rail_set->main_channel;

	for (size_t i = 0; i < rail_set->name_count; i++) {
		struct link *link = main_channel->link->rails[i];
		int error = connect_rail(rail_set, link, rail_set->names + i * rail_set->name_size);

		if (error)
			log_failure(link, state_of(main_channel)->peer, error);
	}
	free(rail_set->names);
	rail_set->names = NULL;
	rail_set->name_count = 0;
}

static struct rail_set *find_rail_set(struct transport *transport,
				      const struct peer_hello *peer_hello)
{
	struct hash_node *node;
	uint64_t ticket;

	memcpy(&ticket, peer_hello->private_data, sizeof(ticket));
	ticket = le64toh(ticket);
	for (node = hash_chain(&transport->rail_sets, ticket); node && node->hash != ticket;)
		node = node->next;
	return node ? container_of(node, struct rail_set, node) : NULL;
}

static void accept_rail(struct channel *rail, const struct peer_hello *peer_hello)
{
	struct rail_set *rail_set = find_rail_set(state_of(rail)->transport, peer_hello);

	if (!rail_set ||
	    state_of(rail_set->main_channel)->incarnation != state_of(rail)->incarnation ||
	    rail_set->accepted == rail_set->main_channel->link->rail_count ||
	    rail->link->rail_count) {
		channel_refuse(rail, -FI_ECONNRESET, "dropped: it is the rail of no connection");
		return;
	}
	rail_set->accepted++;
	attach(rail_set, rail);
	state_of(rail)->phase = PHASE_OPEN;
	session_open(rail, &peer_hello->token, NULL, 0);
	handshake_send_hello(rail, NULL, 0);
}

bool rail_on_hello(struct channel *channel, const struct peer_hello *peer_hello)
{
	struct channel_state *state = state_of(channel);

	if (!state->outbound && peer_hello->private_size == sizeof(uint64_t))
		accept_rail(channel, peer_hello);
	else if (is_rail(channel))
		state->phase = PHASE_OPEN;
	else
		return false;
	return true;
}

/*
 * A peer may close as soon as it has everything, and the end of the main channel can then overtake
 * the last acknowledgements on the rails.
 */
bool rail_delays_close(struct channel *channel)
{
	struct rail_set *rail_set = state_of(channel)->rail_set;
	bool busy = false;

	if (!rail_set || rail_set->main_channel != channel ||
	    state_of(channel)->error != -FI_ECONNRESET)
		return false;
	for_each_channel(&rail_set->rails, rail, peer_entry)
		busy = busy || state_of(rail)->pieces;
	if (busy && !rail_set->has_waited) {
		rail_set->has_waited = true;
		timer_start(channel->link->worker, &rail_set->wait_timer, RAIL_WAIT);
	}
	return busy && timer_running(&rail_set->wait_timer);
}

static void lose_rail(struct rail_set *rail_set, struct channel *rail)
{
	struct channel_state *state = state_of(rail);
	struct channel *main_channel = rail_set->main_channel;

	list_remove(&state->peer_entry);
	if (state_of(main_channel)->phase == PHASE_DOWN)
		channel_schedule(main_channel);
	else if (state->pieces)
		link_channel_down(main_channel, state->error);
	else if (!state->hello_received)
		log_failure(rail->link, state->peer, state->error);
}

void rail_leave_set(struct channel *channel)
{
	struct rail_set *rail_set = state_of(channel)->rail_set;

	if (!rail_set)
		return;
	state_of(channel)->rail_set = NULL;
	if (rail_set->main_channel != channel) {
		lose_rail(rail_set, channel);
		return;
	}
	while (!list_empty(&rail_set->transfers))
		list_remove(rail_set->transfers.next);
	while (!list_empty(&rail_set->rails)) {
		struct channel *rail = channel_at(rail_set->rails.next, peer_entry);

		if (state_of(rail)->hello_sent)
			handshake_say_goodbye(rail, GOODBYE_RETIRED, NULL, 0);
		channel_close(rail, state_of(channel)->error);
	}
	timer_stop(&rail_set->wait_timer);
	hash_remove(&state_of(channel)->transport->rail_sets, &rail_set->node);
	free(rail_set->names);
	free(rail_set);
}
