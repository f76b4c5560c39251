/* Losing a connection, and finding a session a new one. */
#include "protocol/session/session.h"

#include <stdlib.h>

#include "base/random.h"
#include "base/sha256.h"
#include "protocol/session/channel.h"
#include "protocol/session/handshake.h"
#include "protocol/session/identity.h"
#include "protocol/session/parking.h"
#include "protocol/session/proof.h"
#include "protocol/session/rail.h"
#include "protocol/session/transmit.h"

/* Between probes of a parked peer: while something waits for it, and at most otherwise. */
#define PROBE_PAUSE SECOND
#define PROBE_PAUSE_MOST (600 * SECOND)
#define ENDED_LIMIT 1024

enum attachment {
	ATTACHED,
	INTERRUPTED, /* it needs a connection */
	PARKED,
	PROBING, /* parked, and connecting only to see that the peer is there */
};

struct session {
	struct channel *channel;
	struct channel *attempt; /* the fresh channel that we have opened */
	struct hash_node node;
	struct token token;
	uint32_t generation;
	uint8_t attachment;
	bool was_parked; /* before this interruption, so nothing was on its way */
	bool may_park;
	bool has_arrived;
	struct retry retry;
	uint64_t probed_at;
	uint64_t probe_pause;
	size_t address_size; /* 0 if only the peer can connect */
	_Alignas(8) uint8_t address[];
};

/*
 * The most recent ended sessions whose openers may not have had our HELLO. Such an opener sends its
 * requests again if we answer that its token is unknown. So we must remember the sessions whose
 * requests we carried out, and also the tokens that we called unknown, whose HELLO may still come.
 */
struct ended_sessions {
	size_t count;
	struct ended {
		uint64_t hash;
		enum goodbye answer;
	} entries[ENDED_LIMIT];
};

static uint64_t hash_of(const struct token *token)
{
	return hash_bytes(token, sizeof(*token));
}

static void remember_ended(struct transport *transport, const struct token *token,
			   enum goodbye answer)
{
	struct ended_sessions *ended = transport->ended_sessions;

	if (!ended && !(ended = transport->ended_sessions = calloc(1, sizeof(*ended))))
		return;
	ended->entries[ended->count++ % ENDED_LIMIT] = (struct ended){ hash_of(token), answer };
}

static const struct ended *find_ended(const struct transport *transport, const struct token *token)
{
	const struct ended_sessions *ended = transport->ended_sessions;
	uint64_t hash = hash_of(token);

	for (size_t i = 0; ended && i < min_size(ended->count, ENDED_LIMIT); i++) {
		if (ended->entries[i].hash == hash)
			return &ended->entries[i];
	}
	return NULL;
}

/* A transport that talks to itself has both ends of the session. */
static struct session *find(const struct transport *transport, const struct token *token,
			    bool opener)
{
	for (struct hash_node *node = hash_chain(&transport->sessions, hash_of(token)); node;
	     node = node->next) {
		struct session *session = container_of(node, struct session, node);

		if (state_of(session->channel)->outbound == opener &&
		    secrets_equal(&session->token, token, sizeof(*token)))
			return session;
	}
	return NULL;
}

static struct transport *transport_of(const struct session *session)
{
	return state_of(session->channel)->transport;
}

/* Asked each time, since the program may insert the peer with FI_FIREWALL_ADDR at any moment. */
static bool can_connect(const struct session *session)
{
	const struct channel_state *state = state_of(session->channel);

	return session->address_size && (state->outbound || !identity_is_firewalled(state->peer));
}

static void retry_expired(struct timer *timer)
{
	struct session *session = container_of(timer, struct session, retry.timer);

	if (can_connect(session))
		channel_schedule(session->channel);
	else
		link_channel_down(session->channel, -FI_ETIMEDOUT);
}

void session_open(struct channel *channel, const struct token *token, const void *address,
		  size_t size)
{
	struct transport *transport = state_of(channel)->transport;
	struct session *session;

	if (!channel->ops->resume || !transport->av)
		return;
	session = malloc(sizeof(*session) + size);
	if (!session) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	*session = (struct session){ .channel = channel, .may_park = true, .address_size = size };
	copy_bytes(session->address, address, size);
	if (token)
		session->token = *token;
	else
		random_fill(&session->token, sizeof(session->token));
	timer_init(&session->retry.timer, retry_expired);
	hash_insert(&transport->sessions, &session->node, hash_of(&session->token));
	state_of(channel)->session = session;
}

void session_describe(const struct channel *channel, struct wire_hello *hello)
{
	const struct session *session = state_of(channel)->session;

	if (session && state_of(channel)->outbound)
		hello->token = session->token;
	else if (session && !can_connect(session))
		hello->flags |= HELLO_ONE_WAY;
}

bool session_is_known(const struct channel *channel, const struct token *token)
{
	const struct transport *transport = state_of(channel)->transport;

	return channel->ops->resume && transport->av &&
	       (find(transport, token, false) || find_ended(transport, token));
}

bool session_has_arrived(struct channel *channel)
{
	struct session *session = state_of(channel)->session;

	if (!session || state_of(channel)->hello_received)
		return true;
	if (!session->has_arrived)
		session->has_arrived = state_of(channel)->hello_sent && channel_is_drained(channel);
	return session->has_arrived;
}

/* Attempts */

static void drop_attempt(struct session *session)
{
	struct channel *attempt = session->attempt;

	timer_stop(&session->retry.timer);
	if (!attempt)
		return;
	session->attempt = NULL;
	state_of(attempt)->resumes = NULL;
	channel_drop(attempt, -FI_ECANCELED);
}

/* After the link has waited out the peer timeout, one attempt is all that is left. */
static void begin_attempts(struct session *session, enum attachment attachment, bool timed_out)
{
	struct transport *transport = transport_of(session);
	uint64_t timeout = transport->settings->peer_timeout;
	/* Leave an eighth of the timeout for the last attempt. */
	uint64_t time = timed_out ? 0 : timeout - timeout / 8;
	/* A host that is up while an established connection is silent has a firewall in the way. */
	bool filtered = timed_out && state_of(session->channel)->hello_received;

	drop_attempt(session);
	session->attachment = attachment;
	retry_begin(&session->retry, transport,
		    (struct retry_timeouts){
			    .silence = time, .no_answer = filtered ? 0 : NEVER, .error = time });
	if (can_connect(session))
		channel_schedule(session->channel);
	else
		timer_start(transport->worker, &session->retry.timer,
			    timed_out ? timeout / 16 : time);
}

static void enter_parked(struct session *session)
{
	drop_attempt(session);
	session->attachment = PARKED;
	session->probed_at = transport_of(session)->worker->clock();
	parking_watch(transport_of(session));
}

static void attempt_failed(struct session *session, int error)
{
	bool answered = error == -FI_ECONNREFUSED || error == -FI_EACCES || error == -FI_EPROTO;

	if (session->attachment == PROBING && error == LINK_NO_ANSWER)
		enter_parked(session);
	else if (!retry_after(&session->retry, transport_of(session), error))
		/* Nobody is at the address now, or somebody else is. */
		link_channel_down(session->channel, answered ? -FI_ECONNRESET : -FI_ETIMEDOUT);
}

static void send_resume(struct session *session, struct channel *fresh)
{
	struct channel *channel = session->channel;
	struct wire_resume resume = {
		.token = session->token,
		.position = htole64(channel->ops->resume->position(channel)),
		.generation = htole32(session->generation),
		.flags = htole32((state_of(channel)->outbound ? RESUME_FROM_OPENER : 0) |
				 (state_of(channel)->hello_received ? 0 : RESUME_UNANSWERED)),
	};

	proof_begin(fresh);
	transmit_control(fresh, OP_RESUME, WIRE_MAGIC, WIRE_VERSION, &resume, sizeof(resume));
}

static void make_attempt(struct session *session)
{
	struct channel *fresh;
	int error;

	retry_note_attempt(&session->retry, transport_of(session));
	error = channel_open(session->channel->link, session->address, &fresh);
	if (error) {
		attempt_failed(session, error);
		return;
	}
	session->attempt = fresh;
	state_of(fresh)->resumes = session;
	if (session->attachment == PROBING)
		handshake_say_goodbye(fresh, GOODBYE_PROBE, NULL, 0);
	else
		send_resume(session, fresh);
	channel_schedule(fresh);
}

void session_run(struct channel *channel)
{
	struct session *session = state_of(channel)->session, *resumed = state_of(channel)->resumes;

	/* The link has taken the probe's only frame, so it has connected. */
	if (resumed && resumed->attachment == PROBING && list_empty(&state_of(channel)->controls))
		enter_parked(resumed);
	if (session && (session->attachment == INTERRUPTED || session->attachment == PROBING) &&
	    !session->attempt && !timer_running(&session->retry.timer) && can_connect(session) &&
	    state_of(channel)->phase != PHASE_DOWN)
		make_attempt(session);
}

void session_close(struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	struct session *session = state->session, *resumed = state->resumes;

	state->session = state->resumes = NULL;
	if (resumed) {
		resumed->attempt = NULL;
		if (!state->transport->closing)
			attempt_failed(resumed, state->error);
	}
	if (!session)
		return;
	if (!state->outbound && !channel->closing && !state->transport->closing &&
	    !(state->hello_sent && channel_has_delivered(channel)))
		remember_ended(state->transport, &session->token, GOODBYE_ENDED);
	drop_attempt(session);
	hash_remove(&state->transport->sessions, &session->node);
	free(session);
}

/* A link that is being parked refuses the goodbye, and is then drained without having sent it. */
static bool goodbye_has_arrived(struct channel *channel)
{
	return list_empty(&state_of(channel)->controls) && channel_is_drained(channel);
}

void link_channel_interrupted(struct channel *channel, int error)
{
	const struct channel_state *state = state_of(channel);
	struct session *session = state->session;
	bool orderly = !error || error == -FI_ESHUTDOWN;

	if (state->phase == PHASE_DOWN)
		return;
	/* A side that cannot connect to its peer must take an orderly end for the peer's death. */
	if (!session || (channel->closing && (!state->retiring || goodbye_has_arrived(channel))) ||
	    (state->outbound && !state->hello_sent) ||
	    (error == -FI_ESHUTDOWN && !can_connect(session))) {
		link_channel_down(channel, orderly ? -FI_ECONNRESET : error);
		return;
	}
	session->was_parked = !error && channel_is_drained(channel);
	session->probe_pause = 0;
	/*
	 * Stay parked only if we can probe the peer, or if this is a rail, which ends with its main
	 * channel. Otherwise the peer's death would go unseen.
	 */
	if (session->was_parked && (can_connect(session) || is_rail(channel)) && !state->blocked &&
	    list_empty(&state->transfers))
		enter_parked(session);
	else
		begin_attempts(session, INTERRUPTED,
			       !orderly && error != -FI_ECONNRESET && error != -FI_ECONNABORTED);
}

/* Parking */

static bool is_parked(const struct session *session)
{
	return session && (session->attachment == PARKED || session->attachment == PROBING);
}

void session_wake(struct channel *channel)
{
	if (is_parked(state_of(channel)->session))
		begin_attempts(state_of(channel)->session, INTERRUPTED, false);
}

void session_forbid_parking(struct channel *channel)
{
	if (state_of(channel)->session)
		state_of(channel)->session->may_park = false;
}

bool session_may_park(const struct channel *channel)
{
	const struct session *session = state_of(channel)->session;

	return !session || (session->may_park && can_connect(session));
}

/*
 * Whether a receive may be directed at the peer. Its route and its channel hold one reference each,
 * and each alias two; any further one may be such a receive.
 */
static bool is_awaited(const struct peer *peer)
{
	size_t usual = peer->removed ? 1 : 2;

	list_for_each(&peer->aliases, struct peer, alias, alias_entry)
		usual += 2;
	return peer->identity != peer || peer->references > usual;
}

bool link_channel_is_awaited(const struct channel *channel)
{
	const struct channel_state *state = state_of(channel);

	return channel->closing || !list_empty(&state->ops) || !state->peer ||
	       is_awaited(state->peer);
}

bool session_watch_parked(struct channel *channel, uint64_t now)
{
	struct session *session = state_of(channel)->session;
	uint64_t pause = PROBE_PAUSE;

	if (!is_parked(session))
		return false;
	if (list_empty(&state_of(channel)->ops) && !is_awaited(state_of(channel)->peer))
		pause = max_size(session->probe_pause,
				 transport_of(session)->settings->peer_timeout);
	if (!can_connect(session) || session->attachment == PROBING ||
	    now - session->probed_at < pause)
		return true;
	session->probe_pause = min_size(2 * pause, PROBE_PAUSE_MOST);
	/* A probe would not notice a restart, so a session with operations resumes instead. */
	begin_attempts(session, list_empty(&state_of(channel)->ops) ? PROBING : INTERRUPTED, false);
	return true;
}

/* The handshake on a fresh channel */

static void take_connection(struct session *session, struct channel *fresh,
			    const struct wire_resume *resume)
{
	struct channel *channel = session->channel;
	int error = state_of(fresh)->hello_sent ? channel->ops->resume->take_connection(
							  channel, fresh, le64toh(resume->position))
						: -FI_ECONNRESET;

	if (!error) {
		drop_attempt(session);
		session->attachment = ATTACHED;
		session->was_parked = false;
		session->generation = le32toh(resume->generation) + 1;
	}
	channel_drop(fresh, error ? error : -FI_ECANCELED);
}

static void refuse_resume(struct channel *fresh, enum goodbye reason, uint32_t generation)
{
	generation = htole32(generation);
	handshake_say_goodbye(fresh, reason, &generation, sizeof(generation));
	channel_drop(fresh, -FI_ECONNRESET);
}

static void refuse_unknown_token(struct channel *fresh, const struct wire_resume *resume)
{
	struct transport *transport = state_of(fresh)->transport;
	const struct ended *ended = find_ended(transport, &resume->token);

	refuse_resume(fresh, ended ? ended->answer : GOODBYE_UNKNOWN, 0);
	if (!ended && (le32toh(resume->flags) & RESUME_UNANSWERED))
		remember_ended(transport, &resume->token, GOODBYE_UNKNOWN);
}

static void accept_resume(struct channel *fresh, const struct wire_resume *resume)
{
	bool from_opener = le32toh(resume->flags) & RESUME_FROM_OPENER;
	struct session *session = find(state_of(fresh)->transport, &resume->token, !from_opener);
	struct channel *channel = session ? session->channel : NULL;

	if (!channel || channel->ops != fresh->ops) {
		refuse_unknown_token(fresh, resume);
	} else if (state_of(channel)->phase == PHASE_DOWN) {
		refuse_resume(fresh, GOODBYE_ENDED, 0);
	} else if (le32toh(resume->generation) < session->generation ||
		   (!from_opener && session->attempt && state_of(session->attempt)->hello_sent)) {
		/* It is late, or it has crossed ours, and then the opener's attempt wins. */
		refuse_resume(fresh, GOODBYE_TRY_AGAIN, session->generation);
	} else if (session->attachment == ATTACHED) {
		/* The old connection must first be read to its end. */
		channel->ops->resume->disconnect(channel);
		refuse_resume(fresh, GOODBYE_TRY_AGAIN, session->generation);
	} else {
		session->generation = le32toh(resume->generation);
		send_resume(session, fresh);
		take_connection(session, fresh, resume);
	}
}

void session_on_resume(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);
	struct session *session = state->resumes;
	struct wire_resume resume;

	if (state->phase != PHASE_NEW || !frame_take(frame, &resume, sizeof(resume)) ||
	    (state->outbound &&
	     (!session || state_of(session->channel)->phase == PHASE_DOWN ||
	      !secrets_equal(&resume.token, &session->token, sizeof(resume.token)))))
		channel_violation(channel, "a malformed handshake");
	else if (state->outbound)
		take_connection(session, channel, &resume);
	else
		accept_resume(channel, &resume);
}

/* Whether the requests that have started can be sent again, since the peer has seen none. */
static bool may_resend(const struct session *session)
{
	const struct channel_state *state = state_of(session->channel);

	if (state->peer->channel != session->channel)
		return false;
	if (!state->hello_received)
		return true;
	list_for_each(&state->ops, struct op, op, channel_entry) {
		if (op->stage != STAGE_FIRST)
			return false;
	}
	return session->was_parked;
}

void session_on_refusal(struct channel *channel, struct frame *frame)
{
	struct session *session = state_of(channel)->resumes;
	struct channel *old = session->channel;
	uint32_t generation;

	if (frame->data == GOODBYE_TRY_AGAIN &&
	    frame_take(frame, &generation, sizeof(generation))) {
		session->generation = le32toh(generation);
		begin_attempts(session, INTERRUPTED, false);
		timer_start(transport_of(session)->worker, &session->retry.timer, MILLISECOND);
		return;
	}
	drop_attempt(session);
	if (state_of(old)->phase == PHASE_DOWN)
		return;
	state_of(old)->resend = frame->data == GOODBYE_UNKNOWN && may_resend(session);
	state_of(old)->resume_refused = true;
	if (state_of(old)->resend)
		channel_drop(old, -FI_ECONNRESET);
	else
		channel_refuse(old, -FI_ECONNRESET,
			       "lost; the peer has restarted, or has given us up");
}
