/* Finding peers, reaching them, choosing among their channels, and giving them up. */
#include "protocol/session/peer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"
#include "protocol/session/identity.h"
#include "protocol/session/loss.h"
#include "protocol/session/session.h"
#include "protocol/session/transmit.h"
#include "protocol/session/transport.h"

static void retry_expired(struct timer *timer);

void directory_init(struct directory *directory)
{
	hash_init(&directory->table);
	list_init(&directory->peers);
}

struct peer *directory_find(const struct directory *directory, const void *name, size_t size)
{
	for (struct hash_node *node = hash_chain(&directory->table, hash_bytes(name, size)); node;
	     node = node->next) {
		struct peer *peer = container_of(node, struct peer, node);

		if (peer->name_size == size && !memcmp(peer->name, name, size))
			return peer;
	}
	return NULL;
}

struct peer *directory_get(struct directory *directory, const void *name, size_t size)
{
	struct peer *peer = directory_find(directory, name, size);

	if (peer)
		return peer_hold(peer);
	peer = calloc(1, sizeof(*peer) + size);
	if (!peer)
		return NULL;
	peer->poll_budget = PEER_POLL_BUDGET;
	peer->identity = peer->own_identity = peer;
	list_init(&peer->aliases);
	list_init(&peer->alias_entry);
	peer->source = FI_ADDR_NOTAVAIL;
	peer->rank = NO_RANK;
	peer->directory = directory;
	peer->name_size = size;
	memcpy(peer->name, name, size);
	list_init(&peer->channels);
	list_init(&peer->backlog);
	timer_init(&peer->retry.timer, retry_expired);
	hash_insert(&directory->table, &peer->node, hash_bytes(name, size));
	list_append(&directory->peers, &peer->entry);
	return peer_hold(peer);
}

void peer_free(struct peer *peer)
{
	timer_stop(&peer->retry.timer);
	hash_remove(&peer->directory->table, &peer->node);
	list_remove(&peer->entry);
	list_remove(&peer->alias_entry);
	if (peer->identity != peer)
		peer_release(peer->identity);
	if (peer->own_identity != peer)
		peer_release(peer->own_identity);
	if (peer->primary)
		peer_release(peer->primary);
	free(peer);
}

const char *peer_describe(const struct peer *peer, char *text, size_t size)
{
	return transport_print(peer->transport, peer->name, text, size);
}

void peer_update(struct peer *peer)
{
	struct channel *channel = peer->channel;
	bool clear = channel && state_of(channel)->phase == PHASE_OPEN &&
		     state_of(channel)->hello_sent && !state_of(channel)->throttled &&
		     list_empty(&peer->backlog) && (!peer->gates || !gate_holds_messages(peer));

	peer->fast_channel = clear ? channel : NULL;
}

void peer_fail_backlog(struct peer *peer, int error)
{
	while (!list_empty(&peer->backlog))
		op_end(list_first(&peer->backlog, struct op, entry), error);
}

static void give_up(struct peer *peer, int error)
{
	peer->retry.attempts = 0;
	peer->inject_error = peer->inject_waits ? error : 0;
	peer->inject_waits = false;
	peer->lost_at = peer->transport->worker->clock();
	peer_fail_backlog(peer, error);
	if (peer->left) {
		peer->transport->upcalls->peer_left(peer, error);
	} else {
		transport_remember(peer);
		peer->identity->died = true;
		peer->transport->upcalls->peer_died(peer, error);
	}
}

/* Whether the likeliest cause of a failure is that the hosts do not share our network. */
static bool may_be_on_wrong_network(const struct transport *transport, int error)
{
	const struct host_ops *hosts = transport->class->addresses->hosts;

	return hosts && !transport->has_met_other_host &&
	       (error == -FI_ETIMEDOUT || error == -FI_EHOSTUNREACH || error == -FI_ENETUNREACH) &&
	       hosts->is_guess(transport->class->provider, transport->link->name);
}

/* Both the log and the operations' errors get our address, the cause and the cure. */
static void fail_to_connect(struct peer *peer, int error, bool wrong_network)
{
	const struct transport *transport = peer->transport;
	char ours[ADDRESS_MAX], theirs[ADDRESS_MAX], cure[128], why[WHY_LIMIT];
	char provider[16] = "";

	for (size_t i = 0; i + 1 < sizeof(provider) && transport->class->provider->name[i]; i++)
		provider[i] = (char)toupper(transport->class->provider->name[i]);
	if (wrong_network)
		snprintf(cure, sizeof(cure), "name a network that the hosts share in FI_%s_IFACE",
			 provider);
	else if (peer->refusal)
		snprintf(cure, sizeof(cure), "%s", peer->refusal);
	else if (error == -FI_EACCES)
		snprintf(cure, sizeof(cure), "it belongs to another user");
	else
		snprintf(cure, sizeof(cure), "check that the peer is running and can be reached");
	transport_print(transport, transport->link->name, ours, sizeof(ours));
	log_warn(transport->provider, FI_LOG_EP_CTRL, "cannot connect from %s to %s: %s; %s%s\n",
		 ours, peer_describe(peer, theirs, sizeof(theirs)), fi_strerror(-error), cure,
		 peer->refusal || error == -FI_EACCES
			 ? ""
			 : ", or give it longer with FI_WEFT_CONNECT_TIMEOUT_MS");
	snprintf(why, sizeof(why), "%s, connecting from %.64s; %.100s", fi_strerror(-error), ours,
		 cure);
	list_for_each(&peer->backlog, struct op, op, entry)
		op_note_error(op, error, why, strlen(why));
	mixed_job_note_failure(peer, error);
	give_up(peer, error);
}

/* The peer has seen no frame, so the backlog is intact. */
static void attempt_failed(struct peer *peer, int error)
{
	struct transport *transport = peer->transport;
	char ours[ADDRESS_MAX], theirs[ADDRESS_MAX];
	bool overdue = transport->av && retry_is_overdue(&peer->retry, transport);

	/* Silence gets the whole peer timeout, unless we seem to be on the wrong network. */
	if (overdue && may_be_on_wrong_network(transport, error)) {
		fail_to_connect(peer, error, true);
	} else if (!transport->av || !retry_after(&peer->retry, transport, error)) {
		fail_to_connect(peer, error == LINK_NO_ANSWER ? -FI_ETIMEDOUT : error,
				may_be_on_wrong_network(transport, error));
	} else if (overdue && (error == LINK_NO_ANSWER || error == -FI_ETIMEDOUT)) {
		log_warn(transport->provider, FI_LOG_EP_CTRL,
			 "still connecting from %s to %s: %s\n",
			 transport_print(transport, transport->link->name, ours, sizeof(ours)),
			 peer_describe(peer, theirs, sizeof(theirs)),
			 error == LINK_NO_ANSWER
				 ? "its host is up; it is busy, or a firewall drops its port"
				 : "its host does not answer");
	}
}

void peer_add_channel(struct peer *peer, struct channel *channel)
{
	state_of(channel)->peer = peer_hold(peer);
	list_append(&peer->channels, &state_of(channel)->peer_entry);
}

void peer_connect(struct peer *peer)
{
	struct transport *transport = peer->transport;
	struct channel *channel;
	int error;

	if (peer->channel || timer_running(&peer->retry.timer))
		return;
	if (unlikely(error = identity_forbids_connecting(peer))) {
		peer->retry.attempts = 0;
		peer_fail_backlog(peer, error);
		/* We cannot check on the peer, so receives directed at it wait. */
		peer->identity->died = false;
		return;
	}
	if (!peer->retry.attempts) {
		const struct settings *settings = transport->settings;
		bool known = peer->was_up || peer->identity->died;

		retry_begin(&peer->retry, transport,
			    (struct retry_timeouts){
				    .refusal = known ? 0 : settings->connect_timeout,
				    .error = known ? 0 : settings->connect_timeout,
				    .silence = known ? 0 : settings->silent_connect_timeout,
				    .no_answer = settings->connect_timeout_set
							 ? settings->connect_timeout
							 : NEVER });
	}
	retry_note_attempt(&peer->retry, transport);
	error = channel_connect(peer, &channel);
	if (error) {
		attempt_failed(peer, error);
		return;
	}
	session_open(channel, NULL, peer->name, peer->name_size);
	handshake_send_hello(channel, NULL, 0);
}

static void retry_expired(struct timer *timer)
{
	struct peer *peer = peer_hold(container_of(timer, struct peer, retry.timer));

	peer_connect(peer);
	/* A link that connects at once owes no upcall that would start the backlog. */
	if (peer->channel)
		channel_schedule(peer->channel);
	peer_release(peer);
}

static void use_channel(struct peer *peer, struct channel *channel)
{
	peer->channel = channel;
	peer->successor = NULL;
	peer->retry.attempts = 0;
	timer_stop(&peer->retry.timer);
	peer_update(peer);
	channel_schedule(channel);
}

/* A hello can outlive its sender, and come after that of the next endpoint at its address. */
static bool is_outdated(const struct channel *channel, const struct channel *current)
{
	return state_of(current)->hello_received &&
	       state_of(channel)->incarnation < state_of(current)->incarnation;
}

static int compose_flush(struct op *op)
{
	op->control = OP_ACK;
	op->wants_ack = true;
	op->gate = GATE_BARRIER;
	return 0;
}

/* The peer has seen every request on the old channel, so none on the new can overtake one. */
static void flushed(struct op *op)
{
	struct peer *peer = op->peer;

	if (op->error || !peer->successor || peer->channel != op->channel)
		return;
	/* The flush's acknowledgement has told us which incarnation is at the old channel's end. */
	if (is_outdated(peer->successor, op->channel)) {
		peer->successor = NULL;
		return;
	}
	state_of(op->channel)->retiring = true;
	channel_schedule(op->channel);
	use_channel(peer, peer->successor);
}

/*
 * Moves requests to the channel that both sides keep. Two would work, but on one the replies carry
 * the network's own acknowledgements, which is faster.
 */
static void hand_over(struct peer *peer, struct channel *successor)
{
	struct op *op = peer->successor ? NULL : op_new(peer->transport, flushed);

	/* A flush in progress serves the newest successor, since an earlier one has died. */
	if (op || peer->successor)
		peer->successor = successor;
	if (!op)
		return;
	op->compose = compose_flush;
	op->peer = peer_hold(peer);
	peer->transport->ops.requests++;
	transmit_enqueue(op);
}

static bool in_mid_operation(const struct peer *peer)
{
	return !list_empty(&peer->backlog) && list_first(&peer->backlog, struct op, entry)->channel;
}

void peer_choose_channel(struct peer *peer, struct channel *channel,
			 const struct peer_hello *peer_hello)
{
	struct channel *current = peer->channel;
	const struct link *link = peer->transport->link;

	if (current && is_outdated(channel, current))
		return;
	if (!current) {
		use_channel(peer, channel);
	} else if (state_of(current)->outbound && !state_of(current)->hello_sent) {
		use_channel(peer, channel);
		channel_drop(current, -FI_ECANCELED);
	} else if (!state_of(current)->outbound ||
		   (state_of(current)->hello_received &&
		    state_of(current)->incarnation != state_of(channel)->incarnation)) {
		/* The peer has lost the old one, which we keep until its last frames are in. */
		if (!in_mid_operation(peer) && !loss_could_be_overtaken(current, channel))
			use_channel(peer, channel);
	} else if (memcmp(peer_hello->name, link->name,
			  min_size(peer_hello->name_size, link->name_size)) < 0) {
		/* Both sides connected at once. Both keep the lower address's channel. */
		hand_over(peer, channel);
	}
}

static struct channel *other_channel(const struct peer *peer)
{
	struct channel *newest = NULL;

	for_each_channel(&peer->channels, channel, peer_entry) {
		if (state_of(channel)->phase == PHASE_OPEN && !state_of(channel)->retiring &&
		    !channel->closing)
			newest = channel;
	}
	return newest;
}

void peer_lose_channel(struct peer *peer, bool was_current, const struct channel_state *state)
{
	struct channel *other = was_current ? other_channel(peer) : NULL;
	bool sent = state->hello_sent && !state->resend;
	int error = state->error;

	if (peer->transport->closing)
		return;
	if (was_current && !sent && !other) {
		if (state->resend && state->hello_received)
			peer_connect(peer);
		else
			attempt_failed(peer, error);
		return;
	}
	/* What was queued behind lost requests must not be carried out without them. */
	if (was_current && sent)
		peer_fail_backlog(peer, error);
	if (other)
		use_channel(peer, other);
	else if (list_empty(&peer->channels) && !timer_running(&peer->retry.timer))
		give_up(peer, error);
}
