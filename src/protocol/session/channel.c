/* Channels coming and going. A failure is only noted at first; closing waits for a task. */
#include "protocol/session/channel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "protocol/session/handshake.h"
#include "protocol/session/identity.h"
#include "protocol/session/loss.h"
#include "protocol/session/observe.h"
#include "protocol/session/parking.h"
#include "protocol/session/rail.h"
#include "protocol/session/session.h"
#include "protocol/session/stripe.h"
#include "protocol/session/transmit.h"

#define DESCRIPTION_SIZE (2 * ADDRESS_MAX + 16)
/*
 * After a long gap between polls many handshakes are waiting, and one pass reads only some. So an
 * overdue handshake gets up to this many more passes while the worker is busy.
 */
#define OVERDUE_PASS_LIMIT 64

static void log_end(struct channel *channel, const char *why)
{
	char ends[DESCRIPTION_SIZE];

	if (channel->ops->describe)
		channel->ops->describe(channel, ends, sizeof(ends));
	else
		snprintf(ends, sizeof(ends), "over %s", channel->link->kind);
	log_warn(channel->link->transport->provider, FI_LOG_EP_CTRL, "connection %s: %s\n", ends,
		 why);
}

static void mark_down(struct channel *channel, int error)
{
	struct channel_state *state = state_of(channel);

	state->phase = PHASE_DOWN;
	state->error = error;
	/* A link may fail a channel before connect has returned it. */
	if (!state->transport)
		return;
	if (state->peer)
		peer_update(state->peer);
	channel_schedule(channel);
}

void link_channel_down(struct channel *channel, int error)
{
	const struct channel_state *state = state_of(channel);

	if (state->phase == PHASE_DOWN)
		return;
	/* A failure to connect is logged when the attempts end. */
	if (!channel->closing && !state->resumes && state->transport &&
	    (state->hello_sent || !state->outbound)) {
		if (error != -FI_ECONNRESET)
			log_end(channel, fi_strerror(-error));
		else if (state->hello_received)
			log_end(channel,
				"lost; the peer died, or exited without closing its endpoint");
		else if (state->outbound) /* A peer gives up its own attempt when ours wins. */
			log_end(channel, "dropped: it ended without a Weft handshake");
	}
	mark_down(channel, error);
}

void channel_drop(struct channel *channel, int error)
{
	channel->closing = true;
	link_channel_down(channel, error);
}

void channel_refuse(struct channel *channel, int error, const char *why)
{
	if (state_of(channel)->phase == PHASE_DOWN)
		return;
	log_end(channel, why);
	mark_down(channel, error);
}

void channel_violation(struct channel *channel, const char *what)
{
	char why[128];

	snprintf(why, sizeof(why), "dropped: the peer sent %s", what);
	channel_refuse(channel, -FI_EPROTO, why);
}

static void run_task(struct task *task)
{
	struct channel *channel = channel_at(task, task);
	struct channel_state *state = state_of(channel);

	if (state->phase == PHASE_DOWN) {
		if (state->error == -FI_EPROTO && !state->outbound && !state->peer)
			mixed_job_note_stranger(state->transport);
		if (!rail_delays_close(channel))
			channel_close(channel, state->error);
		return;
	}
	transmit_pump(channel);
	session_run(channel);
	if (state->retiring && !channel->closing && list_empty(&state->ops))
		handshake_say_goodbye(channel, GOODBYE_RETIRED, NULL, 0);
}

static void handshake_expired(struct timer *timer)
{
	struct channel *channel = channel_at(timer, timer);
	struct worker *worker = channel->link->worker;

	if (channel->closing)
		link_channel_down(channel, -FI_ETIMEDOUT);
	else if (worker->behind && state_of(channel)->overdue_passes++ < OVERDUE_PASS_LIMIT)
		timer_start(worker, timer, MILLISECOND);
	else
		channel_refuse(channel, -FI_ETIMEDOUT, "dropped: no Weft handshake came in time");
}

void channel_attach(struct channel *channel, struct transport *transport)
{
	struct channel_state *state = state_of(channel);

	state->transport = transport;
	state->acked_flags = FI_DELIVERY_COMPLETE |
			     (channel->safety == ARRIVED_WHEN_ACCEPTED ? 0 : FI_TRANSMIT_COMPLETE) |
			     (channel_needs_sender(channel) ? FI_SEND : 0);
	list_init(&state->controls);
	list_init(&state->streams);
	list_init(&state->unacked);
	list_init(&state->ops);
	list_init(&state->transfers);
	list_init(&state->unmatched_rts);
	list_init(&state->peer_entry);
	list_init(&state->stall.entry);
	task_init(&state->task, run_task);
	timer_init(&state->timer, handshake_expired);
	list_append(&transport->channels, &state->transport_entry);
	if (transport->settings->eager_size_set)
		channel->eager_size = min_size(transport->settings->eager_size, EAGER_LIMIT);
	else if (stripe_suits(channel, channel->eager_size))
		channel->eager_size = STRIPE_SIZE - 1;
	if (state->phase == PHASE_DOWN)
		channel_schedule(channel);
}

void channel_detach(struct channel *channel)
{
	task_cancel(&state_of(channel)->task);
	timer_stop(&state_of(channel)->timer);
	list_remove(&state_of(channel)->transport_entry);
	list_remove(&state_of(channel)->stall.entry);
	state_of(channel)->transport = NULL;
}

void link_channel_accepted(struct channel *channel)
{
	struct transport *transport = channel->link->transport;
	const struct settings *settings = transport->settings;

	channel_attach(channel, transport);
	timer_start(transport->worker, &state_of(channel)->timer,
		    max_size(min_size(settings->connect_timeout, settings->peer_timeout),
			     HANDSHAKE_TIMEOUT_MIN));
}

int channel_open(struct link *link, const void *address, struct channel **channel)
{
	int error = parking_may_connect(link->transport)
			    ? link->ops->connect(link, address, channel)
			    : -EMFILE;

	if (error)
		return error;
	state_of(*channel)->outbound = true;
	link->transport->unanswered++;
	channel_attach(*channel, link->transport);
	return 0;
}

int channel_connect(struct peer *peer, struct channel **channel)
{
	int error = channel_open(peer->transport->link, peer->name, channel);

	if (error)
		return error;
	peer_add_channel(peer, *channel);
	peer->channel = *channel;
	return 0;
}

bool channel_owes_delivery(struct channel *channel)
{
	return state_of(channel)->phase != PHASE_DOWN &&
	       (transmit_holds_injects(channel) ||
		(state_of(channel)->traffic.sent && !channel_has_delivered(channel)));
}

void channel_note_answer(struct channel *channel)
{
	struct channel_state *state = state_of(channel);

	timer_stop(&state->timer);
	state->transport->unanswered -= state->outbound && !state->hello_received;
	state->hello_received = true;
}

void link_channel_writable(struct channel *channel)
{
	state_of(channel)->blocked = false;
	if (!state_of(channel)->transport)
		return;
	transmit_pump(channel);
	if (unlikely(state_of(channel)->resumes))
		channel_schedule(channel);
}

/*
 * The link must stop using our memory before operations end, but closing frees the channel, to
 * which they still refer as they end. So they move to a copy of the channel that has no link behind
 * it.
 */
static void close_link_side(struct channel *channel, struct channel *stand_in)
{
	struct channel_state *from = state_of(channel), *to = state_of(stand_in);

	*stand_in = *channel;
	channel_attach(stand_in, from->transport);
	channel_detach(channel);
	list_remove(&from->peer_entry);
	list_splice(&to->ops, &from->ops);
	list_splice(&to->controls, &from->controls);
	list_splice(&to->streams, &from->streams);
	list_splice(&to->unacked, &from->unacked);
	list_splice(&to->transfers, &from->transfers);
	list_for_each(&to->ops, struct op, op, channel_entry)
		op->channel = stand_in;
	channel->ops->close(channel);
}

/* Newest first, since each goes to the front of the backlog. */
static void requeue_requests(struct channel_state *state)
{
	for (struct list *entry = state->ops.previous; entry != &state->ops;) {
		struct op *op = container_of(entry, struct op, channel_entry);

		entry = entry->previous;
		if (op->peer && !op->cancelled)
			op_requeue(op);
	}
}

void channel_close(struct channel *channel, int error)
{
	struct transport *transport = state_of(channel)->transport;
	struct peer *peer = state_of(channel)->peer;
	bool was_current = peer && peer->channel == channel;
	struct channel stand_in;
	struct channel_state *state = state_of(&stand_in);

	if (state_of(channel)->phase != PHASE_DOWN)
		state_of(channel)->error = error;
	state_of(channel)->phase = PHASE_DOWN;
	if (was_current)
		peer->channel = peer->fast_channel = NULL;
	if (peer && peer->successor == channel)
		peer->successor = NULL;
	/* A peer that leaves in the middle of a message has not left in good order. */
	if (peer && (state_of(channel)->incoming_op || state_of(channel)->rts_count))
		peer->left = false;
	transport->unanswered -= state_of(channel)->outbound && !state_of(channel)->hello_received;
	HOOKED(observe_close(channel));
	loss_note(channel);
	session_close(channel);
	identity_release(channel);
	rail_leave_set(channel);
	transport->upcalls->lose_rts(channel);
	transport_count_traffic(transport, channel);
	close_link_side(channel, &stand_in);

	list_for_each_safe(&state->transfers, struct transfer, transfer, entry) {
		free(transfer->copy);
		chunk_put(transfer->chunk);
		pool_put(&transport->ops.transfers, transfer);
	}
	if (peer)
		peer->refusal = state->refusal;
	if (state->resend && !transport->closing)
		requeue_requests(state);
	while (!list_empty(&state->ops))
		op_end(list_first(&state->ops, struct op, channel_entry), state->error);
	free(state->spill.address);
	channel_detach(&stand_in);
	if (transport->role->ended)
		transport->role->ended(transport, state);
	if (peer) {
		peer_lose_channel(peer, was_current, state);
		peer->refusal = NULL;
		loss_follow_up(peer, state);
		peer_release(peer);
	}
}
