/*
 * Finds dead peers, with one timer that visits every channel a few times a second.
 *
 * A peer that does not poll is as silent as a dead one, so we rely on its host. If that refuses our
 * probes for some time, the process has gone. If it shows that it is up (host.c), we wait on. A
 * channel times out when neither the peer nor its host has been heard for the peer timeout.
 *
 * The probes of an idle channel also keep the mapping of a NAT on its path alive.
 */
#include <rdma/fi_errno.h>

#include "base/log.h"
#include "reliable/channel.h"

#define ROUND_MAX (250 * MILLISECOND)
#define ROUNDS_PER_TIMEOUT 16
#define ROUNDS_PER_PROBE 2
/* Where the port reports no refusals, probes only keep an idle peer from seeming silent. */
#define PROBES_PER_TIMEOUT 8
/* Linux forgets a young UDP mapping after 30 s. */
#define KEEPALIVE_INTERVAL (15 * SECOND)
/* Refusals must last this long, less up to one round, to end a channel. */
#define REFUSAL_TIME (750 * MILLISECOND)
/* A NAT that has lost its mapping refuses us until the peer's next probe has made a new one. */
#define NAT_REFUSAL_TIME (2 * SECOND)
/* A host that rate-limits its refusals can send another after this long. */
#define REFUSAL_INTERVAL (2 * SECOND)
/*
 * Idle peers take turns at this many probes. With more, the processes of a large job that share a
 * host can spend all their time on each other's probes.
 */
#define PROBES_PER_ROUND 16
/* And at this many while one of them refuses us, since peers often die together. */
#define PROBES_AFTER_A_REFUSAL 512

static uint64_t round_time(const struct reliable_link *link)
{
	uint64_t time = link->settings->peer_timeout / ROUNDS_PER_TIMEOUT;

	if (time > ROUND_MAX)
		return ROUND_MAX;
	return time > MILLISECOND ? time : MILLISECOND;
}

static void warn_about(struct reliable_channel *channel, const char *what, uint64_t after,
		       const char *advice)
{
	char text[2 * ADDRESS_MAX];

	channel->base.ops->describe(&channel->base, text, sizeof(text));
	log_warn(reliable_link(channel)->provider, FI_LOG_EP_DATA, "%s: %s after %llu ms: %s\n",
		 text, what, (unsigned long long)(after / MILLISECOND), advice);
}

static void give_up(struct reliable_channel *channel, uint64_t after, const char *advice)
{
	warn_about(channel, "giving up", after, advice);
	reliable_fail(channel, -FI_ETIMEDOUT);
}

bool watchdog_refused(struct reliable_channel *channel, const struct packet_header *header)
{
	enum packet_type type = packet_type(header);
	struct probe_state *probing = &channel->probing;

	/* The serial tells when the packet left. Its refusal may have waited for us to poll. */
	if (probing->refusal_stage == REFUSAL_OLD &&
	    (type == PACKET_PROBE || type == PACKET_DATA) &&
	    number_before(probing->deciding_serial, header->serial))
		return true;
	if (probing->refusal_stage == REFUSAL_NONE) {
		probing->refusal_stage = REFUSAL_RECENT;
		probing->first_refusal = probing->silence;
	}
	probing->last_refusal = probing->silence;
	return false;
}

/*
 * A refused host probe shows that refusals get through. If the probes of the peer's own port have
 * had none lately, that port is open, and the earlier refusals were a passing fault.
 */
void watchdog_host_probe_refused(struct reliable_channel *channel)
{
	struct probe_state *probing = &channel->probing;

	if (!channel->liveness_port)
		return;
	host_answered(reliable_link(channel), channel->address);
	if (probing->silence - probing->last_refusal >= REFUSAL_INTERVAL)
		probing->refusal_stage = REFUSAL_NONE;
}

/* Probes in every round, until the refusals are confirmed or disproved. */
static void check_refusal(struct reliable_link *link, struct reliable_channel *channel)
{
	uint64_t time = min_size(channel->behind_nat ? NAT_REFUSAL_TIME : REFUSAL_TIME,
				 link->settings->peer_timeout / 2);
	struct probe_state *probing = &channel->probing;

	if (probing->refusal_stage == REFUSAL_RECENT &&
	    probing->silence - probing->first_refusal >= time) {
		probing->refusal_stage = REFUSAL_OLD;
		probing->deciding_serial = channel->sender.serial;
	}
	reliable_queue_control(channel, PACKET_PROBE);
	if (channel->liveness_port && !channel->behind_nat &&
	    probing->silence - probing->last_refusal >= REFUSAL_INTERVAL)
		reliable_queue_control(channel, PACKET_HOST_PROBE);
}

/* Returns true if it queued a probe. Without `turn`, it sends only those that cannot wait. */
static bool probe(struct reliable_link *link, struct reliable_channel *channel, bool turn)
{
	uint64_t timeout = link->settings->peer_timeout;
	uint64_t interval = link->port->reports_refusal ? ROUNDS_PER_PROBE * round_time(link)
							: timeout / PROBES_PER_TIMEOUT;
	struct probe_state *probing = &channel->probing;
	uint64_t since = probing->silence - probing->probed;

	if (turn && probing->refusal_stage != REFUSAL_NONE)
		check_refusal(link, channel);
	/* Taking turns must not make a peer seem silent for a large part of the timeout. */
	else if (since >= KEEPALIVE_INTERVAL ||
		 (since >= interval && (turn || probing->host_silence > timeout / 2)))
		reliable_queue_control(channel, PACKET_PROBE);
	else
		return false;
	probing->probed = probing->silence;
	return true;
}

/*
 * A connect timeout that the user has set holds even if the host is up. Timing out ends only this
 * attempt, and the engine decides whether to make another.
 */
static void check_opening(struct reliable_link *link, struct reliable_channel *channel,
			  uint64_t elapsed)
{
	const struct settings *settings = link->settings;
	uint64_t timeout = min_size(settings->silent_connect_timeout, settings->connect_timeout);
	struct probe_state *probing = &channel->probing;

	if (!settings->connect_timeout_set)
		host_watch(channel, timeout);
	if (probing->host_silence > timeout)
		give_up(channel, probing->silence,
			"no answer; the peer is unreachable or has not polled yet "
			"(see FI_WEFT_CONNECT_TIMEOUT_MS)");
	else if (probing->silence > timeout && probing->silence - elapsed <= timeout)
		warn_about(channel, "still waiting", probing->silence,
			   "the host is up, but the peer has not answered; it is stopped, or a "
			   "firewall drops its packets (FI_WEFT_CONNECT_TIMEOUT_MS sets a limit)");
}

static void check_open(struct reliable_link *link, struct reliable_channel *channel)
{
	uint64_t timeout = link->settings->peer_timeout;
	struct probe_state *probing = &channel->probing;

	host_watch(channel, timeout);
	if (probing->host_silence > timeout)
		give_up(channel, probing->host_silence,
			"the peer has gone silent (see FI_WEFT_PEER_TIMEOUT_MS)");
	else if (probing->stalled_time > timeout)
		give_up(channel, probing->stalled_time,
			sender_black_holed(&channel->sender)
				? "the peer answers, but one packet never reaches it; check that "
				  "the whole path carries the interface's MTU"
				: "the peer's packets arrive, but ours do not reach it; check its "
				  "firewall and our route to it");
}

/* Counts the time in which we hear the peer, but it acknowledges nothing of ours. */
static void count_stalled_time(struct reliable_link *link, struct reliable_channel *channel,
			       uint64_t elapsed)
{
	struct probe_state *probing = &channel->probing;

	if (!sender_black_holed(&channel->sender) && !sender_unanswered(&channel->sender))
		probing->stalled_time = 0;
	else if (probing->silence <= link->settings->peer_timeout / 4)
		probing->stalled_time += elapsed;
}

static void check_timeouts(struct reliable_link *link, struct reliable_channel *channel,
			   uint64_t elapsed)
{
	struct probe_state *probing = &channel->probing;

	probing->silence += elapsed;
	probing->host_silence += elapsed;
	count_stalled_time(link, channel, elapsed);
	channel->receiver.recent = 0;
	if (channel->phase == RELIABLE_OPENING)
		check_opening(link, channel, elapsed);
	else if (channel->phase == RELIABLE_OPEN)
		check_open(link, channel);
}

static unsigned int probes_allowed(const struct reliable_link *link)
{
	list_for_each(&link->channels, struct reliable_channel, channel, entry) {
		if (channel->phase == RELIABLE_OPEN &&
		    channel->probing.refusal_stage != REFUSAL_NONE)
			return PROBES_AFTER_A_REFUSAL;
	}
	return PROBES_PER_ROUND;
}

void watchdog_expired(struct timer *timer)
{
	struct reliable_link *link = container_of(timer, struct reliable_link, watchdog);
	uint64_t now = link->link.worker->clock();
	uint64_t elapsed = now - link->watched_at;
	unsigned int probes = 0, allowed = probes_allowed(link);
	struct list probed;

	/*
	 * While we did not poll, we asked nothing and could not have heard an answer. So a round
	 * that is a little late counts in full, but a longer gap counts as two rounds.
	 */
	if (elapsed > 2 * round_time(link))
		elapsed = 2 * round_time(link);
	link->watched_time += elapsed;
	list_for_each_safe(&link->accepting, struct reliable_channel, channel, entry) {
		channel->probing.silence += elapsed;
		if (channel->probing.silence > link->settings->peer_timeout)
			reliable_free(channel);
	}
	list_init(&probed);
	list_for_each_safe(&link->channels, struct reliable_channel, channel, entry) {
		/* The connect timeout may be shorter than a round. */
		check_timeouts(link, channel, min_size(elapsed, now - channel->created_at));
		if (channel->phase == RELIABLE_OPEN && probe(link, channel, probes < allowed)) {
			probes++;
			list_remove(&channel->entry);
			list_append(&probed, &channel->entry);
		}
	}
	list_splice(&link->channels, &probed);
	if (link->table.count)
		watchdog_start(link);
}

void watchdog_start(struct reliable_link *link)
{
	if (timer_running(&link->watchdog))
		return;
	link->watched_at = link->link.worker->clock();
	timer_start(link->link.worker, &link->watchdog, round_time(link));
}
