/* Remembering and reporting what an ended session may have lost. */
#include "protocol/session/loss.h"

#include "protocol/session/channel.h"
#include "protocol/session/transmit.h"

#define MAY_BE_MISSING "an earlier connection was lost, and some messages may be missing"

static void report(struct endpoint *endpoint, const struct peer *peer, uint64_t direction,
		   int error, const char *why)
{
	peer->transport->upcalls->report(endpoint, 0, peer, why,
					 &(struct fi_cq_err_entry){ .flags = FI_MSG | direction,
								    .err = -error,
								    .src_addr = FI_ADDR_NOTAVAIL });
}

static void tell_receivers(const struct peer *peer, int error, const char *why)
{
	const struct transport *transport = peer->transport;

	for (size_t i = 0; i < transport->receiver_count; i++) {
		if (transport->receivers[i].endpoint)
			report(transport->receivers[i].endpoint, peer, FI_RECV, error, why);
	}
}

static void tell_sender(struct peer *peer, int error)
{
	static const char why[] =
		"the connection was lost, and completed sends may not have arrived";
	struct endpoint *owner = peer->transport->owner;

	if (peer->knows_of_loss)
		return;
	peer->knows_of_loss = true;
	/* A scalable endpoint has no queues of its own. */
	if (owner->handle.fid.fid.fclass == FI_CLASS_SEP)
		tell_receivers(peer, error, why);
	else
		report(owner, peer, FI_SEND, error, why);
}

/* Whether the channel was ended here, and not by the network or the peer. */
static bool is_local_error(int error)
{
	return error == -FI_EPROTO || error == -FI_ENOMEM || error == -FI_ECANCELED;
}

/* Only the program's own count: it may never hear that a flush or a join's message has failed. */
static bool fails_requests(const struct channel *channel)
{
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (op->peer && op->done && op->endpoint && !(op->flags & FI_COLLECTIVE))
			return true;
	}
	return false;
}

void loss_note(struct channel *channel)
{
	const struct channel_state *state = state_of(channel);
	struct peer *peer = state->peer;

	if (!peer || !state->hello_received || channel->closing || state->transport->closing ||
	    !state->transport->av)
		return;
	peer->knows_of_loss = !state->traffic.sent || fails_requests(channel);
	if (is_local_error(state->error))
		peer->lost_from = state->incarnation;
	if (!(state->traffic.sent || state->tells_of_loss) ||
	    (state->hello_sent && channel_has_delivered(channel)))
		return;
	peer->lost_to = state->incarnation;
	/* A peer that seems dead may have had it all, so report only if it comes back. */
	if (state->error != -FI_ECONNRESET)
		tell_sender(peer, state->error);
}

void loss_note_close(struct channel *channel)
{
	const struct channel_state *state = state_of(channel);

	if (state->phase != PHASE_DOWN && state->traffic.sent && !channel_has_delivered(channel))
		tell_sender(state->peer, -FI_ETIMEDOUT);
}

bool loss_could_be_overtaken(struct channel *current, const struct channel *next)
{
	return state_of(current)->incarnation == state_of(next)->incarnation &&
	       state_of(current)->traffic.sent && !channel_has_delivered(current);
}

void loss_follow_up(struct peer *peer, const struct channel_state *ended)
{
	struct channel *next = peer->channel;

	if (!peer->lost_to || peer->transport->closing)
		return;
	if (!next && ended->resume_refused) {
		/* The handshake will show whether it is the same incarnation. */
		peer_connect(peer);
	} else if (next && state_of(next)->hello_received &&
		   state_of(next)->incarnation == peer->lost_to) {
		peer->lost_to = 0;
		transmit_control(next, OP_LOSS, 0, 0, NULL, 0);
		tell_sender(peer, -FI_ECONNRESET);
	}
}

void loss_on_notice(struct channel *channel, struct frame *frame)
{
	tell_receivers(state_of(channel)->peer, -FI_ECONNRESET, MAY_BE_MISSING);
}

void loss_report(struct channel *channel, const struct peer_hello *peer_hello)
{
	struct peer *peer = state_of(channel)->peer;
	uint64_t ours = peer->transport->incarnation, incarnation = state_of(channel)->incarnation;

	if (peer_hello->lost_to == ours || (peer->lost_from && peer->lost_from == incarnation))
		tell_receivers(peer, -FI_ECONNRESET, MAY_BE_MISSING);
	if (peer_hello->lost_from == ours || (peer->lost_to && peer->lost_to == incarnation))
		tell_sender(peer, -FI_ECONNRESET);
	/* As the acceptor we report the loss in our HELLO, which may itself be lost. */
	state_of(channel)->tells_of_loss =
		!state_of(channel)->outbound && peer->lost_to == incarnation;
	peer->lost_to = peer->lost_from = 0;
	peer->knows_of_loss = false;
}
