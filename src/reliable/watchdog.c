/*
 * Finds dead peers, with one timer that visits every session a few times a second.
 *
 * A peer that does not poll is as silent as a dead one, so we rely on its host. If that refuses our
 * probes for some time, the process has gone. If it shows that it is up (host.c), we wait on. A
 * session times out when neither the peer nor its host has been heard for the peer timeout.
 *
 * The probes of an idle session also keep the mapping of a NAT on its path alive.
 */
#include <rdma/fi_errno.h>

#include "base/log.h"
#include "reliable/session.h"

#define ROUND_MOST (250 * MILLISECOND)
#define ROUNDS_PER_TIMEOUT 16
#define ROUNDS_PER_PROBE 2
/* Where the port reports no refusals, probes only keep an idle peer from seeming silent. */
#define PROBES_PER_TIMEOUT 8
/* Linux forgets a young UDP mapping after 30 s. */
#define KEEPALIVE_INTERVAL (15 * SECOND)
/* Refusals that stop sooner than this, less the round in which they began, end no session. */
#define REFUSAL_TIME (750 * MILLISECOND)
/* A NAT that has lost its mapping refuses us until the peer's next probe has made a new one. */
#define TRANSLATED_REFUSAL_TIME (2 * SECOND)
/* A host that rations its refusals has had time for another by now. */
#define REFUSAL_DOUBT (2 * SECOND)
/* Bounds the traffic of a process with thousands of idle peers. They take turns. */
#define PROBES_PER_ROUND 256

static uint64_t round_time(const struct reliable_link *link)
{
	uint64_t time = link->settings->peer_timeout / ROUNDS_PER_TIMEOUT;

	if (time > ROUND_MOST)
		return ROUND_MOST;
	return time > MILLISECOND ? time : MILLISECOND;
}

static void report(struct session *session, const char *what, uint64_t after, const char *advice)
{
	char text[2 * ADDRESS_MAX];

	session->channel.ops->describe(&session->channel, text, sizeof(text));
	log_warn(session_link(session)->provider, FI_LOG_EP_DATA, "%s: %s after %llu ms: %s\n",
		 text, what, (unsigned long long)(after / MILLISECOND), advice);
}

static void give_up(struct session *session, uint64_t after, const char *advice)
{
	report(session, "giving up", after, advice);
	session_fail(session, -FI_ETIMEDOUT);
}

bool watchdog_refused(struct session *session, const struct packet_header *header)
{
	enum packet_type type = packet_type(header);
	struct vigil *vigil = &session->vigil;

	/* The serial tells when the packet left. Its refusal may have waited for us to poll. */
	if (vigil->refusal_stage == REFUSAL_OLD && (type == PACKET_PROBE || type == PACKET_DATA) &&
	    number_before(vigil->deciding_serial, header->serial))
		return true;
	if (vigil->refusal_stage == REFUSAL_NONE) {
		vigil->refusal_stage = REFUSAL_RECENT;
		vigil->first_refusal = vigil->silence;
	}
	vigil->last_refusal = vigil->silence;
	return false;
}

/* While there is doubt, a probe precedes each knock. If only the knock is refused, the port is
 * open. */
void watchdog_knock_refused(struct session *session)
{
	struct vigil *vigil = &session->vigil;

	if (!session->door)
		return;
	host_answered(session_link(session), session->address);
	if (vigil->silence - vigil->last_refusal >= REFUSAL_DOUBT)
		vigil->refusal_stage = REFUSAL_NONE;
}

/* Probes in every round, until the refusals are confirmed or disproved. */
static void check_refusal(struct reliable_link *link, struct session *session)
{
	uint64_t time = min_size(session->translated ? TRANSLATED_REFUSAL_TIME : REFUSAL_TIME,
				 link->settings->peer_timeout / 2);
	struct vigil *vigil = &session->vigil;

	if (vigil->refusal_stage == REFUSAL_RECENT &&
	    vigil->silence - vigil->first_refusal >= time) {
		vigil->refusal_stage = REFUSAL_OLD;
		vigil->deciding_serial = session->sender.serial;
	}
	session_owe(session, PACKET_PROBE);
	if (session->door && !session->translated &&
	    vigil->silence - vigil->last_refusal >= REFUSAL_DOUBT)
		session_owe(session, PACKET_KNOCK);
}

/* Returns true if it has sent a probe. Without `turn`, it does so only if that cannot wait. */
static bool probe(struct reliable_link *link, struct session *session, bool turn)
{
	uint64_t timeout = link->settings->peer_timeout;
	uint64_t interval = link->port->reports_refusal ? ROUNDS_PER_PROBE * round_time(link)
							: timeout / PROBES_PER_TIMEOUT;
	struct vigil *vigil = &session->vigil;
	uint64_t since = vigil->silence - vigil->probed;

	if (turn && vigil->refusal_stage != REFUSAL_NONE)
		check_refusal(link, session);
	/* Taking turns must not make a peer seem silent for a large part of the timeout. */
	else if (since >= KEEPALIVE_INTERVAL ||
		 (since >= interval && (turn || vigil->host_silence > timeout / 2)))
		session_owe(session, PACKET_PROBE);
	else
		return false;
	vigil->probed = vigil->silence;
	return true;
}

/*
 * A limit that the user has set holds even if the host is up. A host that is silent for that long
 * ends only this attempt, and the engine decides whether to make another.
 */
static void judge_opening(struct reliable_link *link, struct session *session, uint64_t elapsed)
{
	const struct settings *settings = link->settings;
	uint64_t timeout = min_size(settings->silent_connect_timeout, settings->connect_timeout);
	struct vigil *vigil = &session->vigil;

	if (!settings->connect_timeout_set)
		host_watch(session, timeout);
	if (vigil->host_silence > timeout)
		give_up(session, vigil->silence,
			"no answer; the peer is unreachable or has not polled yet "
			"(see FI_WEFT_CONNECT_TIMEOUT_MS)");
	else if (vigil->silence > timeout && vigil->silence - elapsed <= timeout)
		report(session, "still waiting", vigil->silence,
		       "the host is up, but the peer has not answered; it is stopped, or a "
		       "firewall "
		       "drops its packets (FI_WEFT_CONNECT_TIMEOUT_MS sets a limit)");
}

static void judge_open(struct reliable_link *link, struct session *session)
{
	uint64_t timeout = link->settings->peer_timeout;
	struct vigil *vigil = &session->vigil;

	host_watch(session, timeout);
	if (vigil->host_silence > timeout)
		give_up(session, vigil->host_silence,
			"the peer has gone silent (see FI_WEFT_PEER_TIMEOUT_MS)");
	else if (vigil->standstill > timeout)
		give_up(session, vigil->standstill,
			sender_in_vain(&session->sender)
				? "the peer answers, but one packet never reaches it; check that "
				  "the whole "
				  "path carries the interface's MTU"
				: "the peer's packets arrive, but ours do not reach it; check its "
				  "firewall and our route to it");
}

/* A peer that is heard has no excuse for leaving our packets unacknowledged. A silent one has. */
static void count_standstill(struct reliable_link *link, struct session *session, uint64_t elapsed)
{
	struct vigil *vigil = &session->vigil;

	if (!sender_in_vain(&session->sender) && !sender_unanswered(&session->sender))
		vigil->standstill = 0;
	else if (vigil->silence <= link->settings->peer_timeout / 4)
		vigil->standstill += elapsed;
}

static void judge(struct reliable_link *link, struct session *session, uint64_t elapsed)
{
	struct vigil *vigil = &session->vigil;

	vigil->silence += elapsed;
	vigil->host_silence += elapsed;
	count_standstill(link, session, elapsed);
	session->receiver.recent = 0;
	if (session->phase == SESSION_OPENING)
		judge_opening(link, session, elapsed);
	else if (session->phase == SESSION_OPEN)
		judge_open(link, session);
}

static void make_round(struct timer *timer)
{
	struct reliable_link *link = container_of(timer, struct reliable_link, watchdog);
	uint64_t now = link->link.worker->clock();
	uint64_t elapsed = now - link->watched_at;
	unsigned int probes = 0;
	struct list probed;

	/*
	 * While we did not poll, we asked nothing and could not have heard an answer. So a round
	 * that is a little late counts in full, but a longer gap counts as two rounds.
	 */
	if (elapsed > 2 * round_time(link))
		elapsed = 2 * round_time(link);
	link->watched_time += elapsed;
	list_for_each_safe(&link->accepting, struct session, session, entry) {
		session->vigil.silence += elapsed;
		if (session->vigil.silence > link->settings->peer_timeout)
			session_free(session);
	}
	list_init(&probed);
	list_for_each_safe(&link->sessions, struct session, session, entry) {
		/* The connect timeout may be shorter than a round. */
		judge(link, session, min_size(elapsed, now - session->born_at));
		if (session->phase == SESSION_OPEN &&
		    probe(link, session, probes < PROBES_PER_ROUND)) {
			probes++;
			list_remove(&session->entry);
			list_append(&probed, &session->entry);
		}
	}
	list_splice(&link->sessions, &probed);
	if (link->table.count)
		watchdog_start(link);
}

void watchdog_init(struct reliable_link *link)
{
	timer_init(&link->watchdog, make_round);
}

void watchdog_start(struct reliable_link *link)
{
	if (timer_running(&link->watchdog))
		return;
	link->watched_at = link->link.worker->clock();
	timer_start(link->link.worker, &link->watchdog, round_time(link));
}
