/*
 * When to try again to connect. A process that computes while it connects sees the outcome late: a
 * refusal or a silence from long ago, or a connection that the listener dropped for want of its
 * handshake. That delay must not count against the peer, so most limits apply to the time at which
 * an attempt began.
 */
#include "protocol/session/retry.h"

#include <errno.h>

#include "protocol/session/transport.h"

#define FIRST_DELAY (MILLISECOND / 2)
#define DOUBLINGS 7
/*
 * Resets that we see later than the listener's handshake timeout may be our own fault, or come from
 * a proxy whose peer is dead. We cannot tell which, so we retry this many.
 */
#define LATE_ATTEMPTS 16
/* A reset says nothing of the peer, so even one that has no grace period gets this many. */
#define RESET_ATTEMPTS 4
/* An attempt that took longer than this was waiting for our next poll. */
#define LONGEST_ATTEMPT (10 * SECOND)

void retry_begin(struct retry *retry, const struct transport *transport,
		 struct retry_timeouts timeouts)
{
	retry->timeouts = timeouts;
	retry->begun_at = transport->worker->clock();
	retry->attempts = retry->late_attempts = 0;
	retry->overdue = false;
}

void retry_note_attempt(struct retry *retry, const struct transport *transport)
{
	retry->attempt_at = transport->worker->clock();
	retry->attempts++;
}

static bool may_retry(struct retry *retry, const struct transport *transport, int error)
{
	const struct retry_timeouts *timeouts = &retry->timeouts;
	uint64_t now = transport->worker->clock();
	uint64_t begun = retry->attempt_at - retry->begun_at, ended = now - retry->begun_at;
	uint64_t judged = now - retry->attempt_at > LONGEST_ATTEMPT ? begun : ended;

	switch (error) {
	case -FI_EACCES:
	case -FI_EPROTO:
	case -FI_EFIREWALLADDR:
		return false;
	case -FI_ECONNREFUSED:
		return begun < timeouts->refusal;
	case -FI_ETIMEDOUT:
		return judged < timeouts->silence;
	case -FI_EBUSY:
		return true;
	case LINK_NO_ANSWER:
		return judged < timeouts->no_answer;
	case -FI_ECONNRESET:
		return ended < timeouts->error ||
		       (now - retry->attempt_at >= HANDSHAKE_TIMEOUT_MIN &&
			retry->late_attempts++ < LATE_ATTEMPTS) ||
		       retry->attempts < RESET_ATTEMPTS;
	case -EMFILE:
	case -ENFILE:
		/* The shortage is ours, and ends when other channels are answered or parked. */
		if (transport->unanswered || transport->descriptors_wanted)
			retry->begun_at = now;
		return retry->begun_at == now || ended < transport->settings->connect_timeout;
	default:
		return judged < timeouts->error;
	}
}

bool retry_after(struct retry *retry, struct transport *transport, int error)
{
	if (!retry->attempts || !may_retry(retry, transport, error))
		return false;
	timer_start(transport->worker, &retry->timer,
		    FIRST_DELAY << min_size(retry->attempts, DOUBLINGS));
	return true;
}

bool retry_is_overdue(struct retry *retry, const struct transport *transport)
{
	if (retry->overdue ||
	    transport->worker->clock() - retry->begun_at < transport->settings->connect_timeout)
		return false;
	retry->overdue = true;
	return true;
}
