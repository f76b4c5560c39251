/*
 * Giving up a connection to make room for another.
 *
 * A side that parks stops posting, waits until its requests have completed, and sends
 * FRAGMENT_PARKS. A side that receives that fragment does the same. When both have been sent, each
 * side has all that the other posted, so nothing has to be kept or sent again, and a frame that is
 * half sent goes on over the next connection. The price is that the peer's program must poll.
 */
#include "verbs/direct.h"

/* A connection is idle if it has carried nothing from one sweep to the next. */
#define SWEEP_PERIOD (2 * MILLISECOND)
/* A peer that has not answered by then is taken to be busy, and another is asked. */
#define ANSWER_TIME (100 * MILLISECOND)
/* When none is idle, a connection that has lasted this long gives way all the same. */
#define TURN SECOND
/* Parking several at once spares the next few connections the wait. */
#define BATCH_SHARE 8
#define DOUBLINGS 6

static bool is_quiet(struct verbs_channel *channel)
{
	if (channel->unplaced)
		verbs_direct_confirm(channel);
	if (!verbs_sends_outstanding(&channel->sends))
		return verbs_direct_is_idle(channel) && !channel->unplaced;
	verbs_channel_probe(channel);
	return false;
}

static void begin_draining(struct verbs_channel *channel)
{
	channel->phase = VERBS_DRAINING;
	channel->since = clock_now();
}

static void send_last_fragment(struct verbs_channel *channel)
{
	if (!verbs_channel_send_word(channel, FRAGMENT_PARKS))
		return;
	channel->phase = VERBS_PARKING;
	if (!channel->resumable)
		hash_insert(&channel->link->by_token, &channel->token_node,
			    hash_word(channel->token));
	channel->resumable = true;
}

/*
 * The peer may have given up waiting for us while we did not poll. So no frame is risked on a new
 * connection before an empty fragment has arrived, which also lets the peer begin to send.
 */
static void confirm(struct verbs_channel *channel)
{
	if ((!channel->sends.posted && !verbs_channel_send_word(channel, 0)) || !is_quiet(channel))
		return;
	channel->phase = VERBS_OPEN;
	verbs_channel_resume(channel);
}

void verbs_parking_advance(struct verbs_channel *channel)
{
	if (channel->phase == VERBS_CONFIRMING)
		confirm(channel);
	if (channel->phase == VERBS_OPEN && channel->peer_parks)
		begin_draining(channel);
	if (channel->phase == VERBS_DRAINING && is_quiet(channel))
		send_last_fragment(channel);
	if (channel->phase == VERBS_PARKING && is_quiet(channel) && channel->peer_parks)
		verbs_channel_release(channel, false);
}

/* Choosing connections */

static void park(struct verbs_channel *channel)
{
	begin_draining(channel);
	verbs_parking_advance(channel);
}

/* Sending changes the one count, and receiving the other. */
static bool was_idle(struct verbs_channel *channel)
{
	uint64_t before = channel->swept_traffic;

	channel->swept_traffic =
		(uint64_t)(channel->sends.posted + channel->accesses) << 32 | channel->owed;
	return before == channel->swept_traffic;
}

static size_t count_waiting(const struct list *list)
{
	size_t count = 0;

	for (const struct list *entry = list->next; entry != list; entry = entry->next)
		count++;
	return count;
}

static size_t count_leaving(const struct verbs_room *room, uint64_t now)
{
	size_t count = 0;

	list_for_each(&room->connected, struct verbs_channel, channel, room_entry)
		count += channel->phase > VERBS_OPEN && now - channel->since < ANSWER_TIME;
	return count;
}

/* Returns whether an open connection is left for the next sweep. */
static bool park_some(struct verbs_room *room, size_t wanted, uint64_t now)
{
	size_t leaving = count_leaving(room, now);
	struct verbs_channel *oldest = NULL;

	list_for_each_safe(&room->connected, struct verbs_channel, channel, room_entry) {
		if (channel->phase != VERBS_OPEN)
			continue;
		if (was_idle(channel) && leaving < wanted) {
			park(channel);
			leaving++;
		} else if (!oldest) {
			oldest = channel;
		}
	}
	if (oldest && !leaving && now - oldest->since >= TURN)
		park(oldest);
	return oldest;
}

/* Attempts toward busy peers go to the back of the line, and get twice as long the next time. */
static void withdraw_attempts(struct verbs_room *room, size_t wanted, uint64_t now)
{
	list_for_each(&room->connected, struct verbs_channel, channel, room_entry) {
		if (wanted && channel->phase == VERBS_CONNECTING && !channel->tests_host &&
		    now - channel->since >= TURN << min_size(channel->tries, DOUBLINGS)) {
			verbs_channel_release(channel, true);
			wanted--;
		}
	}
}

void verbs_link_make_way(struct verbs_link *link)
{
	struct verbs_room *room = &link->room;
	uint64_t now = clock_now(), delay = SWEEP_PERIOD;

	if (now - room->swept_at >= SWEEP_PERIOD) {
		size_t accepting = count_waiting(&room->accepting);
		size_t connecting = count_waiting(&room->connecting);
		size_t wanted = accepting + (verbs_attempts_are_full(link) ? 0 : connecting);

		room->swept_at = now;
		/* On iWARP, destroying an id blocks until its request has been answered. */
		if (!link->port->iwarp)
			withdraw_attempts(room, accepting + connecting, now);
		if (!wanted ||
		    !park_some(room, max_size(wanted, room->used.count / BATCH_SHARE), now))
			delay = ANSWER_TIME;
	}
	if (!timer_running(&room->sweep) || room->sweep.deadline > now + delay)
		timer_start(link->link.worker, &room->sweep, delay);
}
