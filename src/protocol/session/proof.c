/* Making and checking the proofs of the auth key. */
#include "protocol/session/proof.h"

#include "base/random.h"
#include "base/sha256.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"
#include "protocol/session/transmit.h"

#define PROOF_SIZE 32

/* Indexes of state.nonces. */
enum role {
	OPENER,
	ACCEPTOR
};

static void compute(const struct channel *channel, enum role prover, uint8_t proof[PROOF_SIZE])
{
	const struct channel_state *state = state_of(channel);
	const char *word = prover == OPENER ? "opener" : "acceptor";
	struct iovec parts[] = { { (void *)word, strlen(word) },
				 { (void *)state->nonces, sizeof(state->nonces) } };

	hmac_sha256(state->transport->key, sizeof(state->transport->key), parts, ARRAY_SIZE(parts),
		    proof);
}

/* The proof must be all that is left of the frame. If it is wrong, the channel has been refused. */
static bool check(struct channel *channel, enum role prover, struct frame *frame)
{
	uint8_t theirs[PROOF_SIZE], right[PROOF_SIZE];

	compute(channel, prover, right);
	if (frame_take(frame, theirs, sizeof(theirs)) && !frame->length &&
	    secrets_equal(theirs, right, sizeof(right))) {
		if (channel->ops->trust)
			channel->ops->trust(channel);
		return true;
	}
	handshake_turn_away(channel, GOODBYE_WRONG_KEY);
	return false;
}

void proof_begin(struct channel *channel)
{
	struct channel_state *state = state_of(channel);

	if (!state->outbound || !proof_is_due(channel))
		return;
	random_fill(state->nonces[OPENER], PROOF_NONCE_SIZE);
	state->proof = PROOF_CHALLENGED;
	transmit_control(channel, OP_CHALLENGE, WIRE_MAGIC, WIRE_VERSION, state->nonces[OPENER],
			 PROOF_NONCE_SIZE);
}

static void answer_as_acceptor(struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	const struct settings *settings = state->transport->settings;
	uint8_t payload[PROOF_NONCE_SIZE + PROOF_SIZE];

	random_fill(state->nonces[ACCEPTOR], PROOF_NONCE_SIZE);
	memcpy(payload, state->nonces[ACCEPTOR], PROOF_NONCE_SIZE);
	compute(channel, ACCEPTOR, payload + PROOF_NONCE_SIZE);
	state->proof = PROOF_CHALLENGED;
	transmit_control(channel, OP_CHALLENGE, WIRE_MAGIC, WIRE_VERSION, payload, sizeof(payload));
	/* The opener has to poll once more, and may be computing. */
	timer_start(state->transport->worker, &state->timer,
		    max_size(settings->peer_timeout, HANDSHAKE_TIMEOUT_MIN));
}

static void answer_as_opener(struct channel *channel)
{
	uint8_t proof[PROOF_SIZE];

	compute(channel, OPENER, proof);
	transmit_control(channel, OP_PROOF | FRAME_MAY_WAIT | FRAME_CONTINUES, WIRE_MAGIC,
			 WIRE_VERSION, proof, sizeof(proof));
	state_of(channel)->proof = PROOF_DONE;
	transmit_pump(channel);
}

void proof_on_challenge(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);
	enum role theirs = state->outbound ? ACCEPTOR : OPENER;

	if (state->phase == PHASE_NEW && !state->transport->has_key)
		handshake_turn_away(channel, GOODBYE_WRONG_KEY);
	else if (state->phase != PHASE_NEW ||
		 state->proof != (state->outbound ? PROOF_CHALLENGED : PROOF_NONE) ||
		 !frame_take(frame, state->nonces[theirs], PROOF_NONCE_SIZE))
		channel_violation(channel, "a malformed handshake");
	else if (!state->outbound)
		answer_as_acceptor(channel);
	else if (check(channel, ACCEPTOR, frame))
		answer_as_opener(channel);
}

void proof_on_proof(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);

	if (state->outbound || state->proof != PROOF_CHALLENGED)
		channel_violation(channel, "a malformed handshake");
	else if (check(channel, OPENER, frame))
		state->proof = PROOF_DONE;
}
