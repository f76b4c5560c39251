/*
 * Which rings are polled, and how a link sleeps. The hot rings, those of busy peers, are read on
 * every pass. The sender to any other, cold, ring sets a bit in our doorbell, so idle peers cost
 * nothing. A sender that finds us asleep wakes us through a socket.
 *
 * A sender reads our `notify_mode` after each frame without a fence, which would cost more than the
 * send. So when we change the mode from NOTIFY_NONE, the sender may miss the new mode while we miss
 * its frame. A timer covers that: one fires after every such change, which wakes us if we sleep,
 * and the ring stays hot until then.
 */
#include "shm/channel.h"

#define AGEING_PERIOD (10 * MILLISECOND)
#define SECOND_LOOK_DELAY MILLISECOND
#define BUDGET 64
/*
 * A hot ring adds a dozen instructions to each pass, and the doorbell adds a fence and two cache
 * misses to each message. So the first few rings become hot at their first frame, and any further
 * one only once the doorbell has led to it several times in one period.
 */
#define HOT_AT_ONCE 8
#define VISITS_TO_BE_HOT 8

static void wake(struct shm_channel *channel)
{
	_Atomic uint32_t *asleep = &channel->their_segment->asleep;

	if (atomic_load(asleep) && atomic_exchange(asleep, false))
		shm_wake_peer(channel);
}

/* Pairs with the exchanges in poll_doorbell(). */
static void set_bit(_Atomic uint64_t *word, size_t number)
{
	uint64_t bit = UINT64_C(1) << number;

	if (!(atomic_load(word) & bit))
		atomic_fetch_or(word, bit);
}

static void ring_doorbell(struct segment *segment, size_t doorbell_bit)
{
	set_bit(&segment->doorbell[doorbell_bit / 64], doorbell_bit % 64);
	set_bit(&segment->summary, doorbell_bit / 64);
}

void shm_notify_frame(struct shm_channel *channel)
{
	/*
	 * Pairs with the fences in arm() and shm_schedule_poll(): either the peer sees our frame,
	 * or we see that it must be notified.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	/* We cannot reach the doorbell yet. A wake-up makes the peer poll the ring instead. */
	if (!channel->their_segment) {
		shm_wake_peer(channel);
		return;
	}
	if (atomic_load(&channel->theirs->notify_mode) != NOTIFY_WAKE)
		ring_doorbell(channel->their_segment, channel->their_preamble.doorbell_bit);
	if (unlikely(channel->base.link->worker->more))
		task_schedule_after_batch(channel->base.link->worker, &channel->wake_up);
	else
		wake(channel);
}

void shm_wake_after_batch(struct task *task)
{
	wake(container_of(task, struct shm_channel, wake_up));
}

void shm_notify_room(struct shm_channel *channel)
{
	/* Pairs with the fence in arm(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&channel->theirs->wants_room) &&
	    atomic_exchange(&channel->theirs->wants_room, false))
		wake(channel);
}

void shm_schedule_poll(struct shm_channel *channel)
{
	/* Pairs with the fence in shm_notify_frame(), for a peer that lacks our segment. */
	atomic_thread_fence(memory_order_seq_cst);
	ring_doorbell(shm_link(channel->base.link)->segment, channel->number % DOORBELL_BITS);
}

static enum notify_mode notify_mode_of(const struct shm_channel *channel)
{
	return atomic_load_explicit(&channel->ours->notify_mode, memory_order_relaxed);
}

static void set_notify_mode(struct shm_channel *channel, enum notify_mode notify_mode)
{
	if (notify_mode_of(channel) != notify_mode)
		atomic_store(&channel->ours->notify_mode, notify_mode);
}

static enum notify_mode hot_notify_mode(const struct shm_link *link)
{
	return link->may_sleep ? NOTIFY_WAKE : NOTIFY_NONE;
}

static void schedule_ageing(struct shm_link *link)
{
	if (!timer_running(&link->ageing))
		timer_start(link->base.worker, &link->ageing, AGEING_PERIOD);
}

static void make_hot(struct shm_link *link, struct shm_channel *channel)
{
	link->hot[link->hot_count++] = channel;
	channel->hot = true;
	set_notify_mode(channel, hot_notify_mode(link));
	if (link->hot_count > 1)
		schedule_ageing(link);
}

void shm_make_cold(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	for (unsigned int i = 0; channel->hot; i++) {
		if (link->hot[i] == channel) {
			link->hot[i] = link->hot[--link->hot_count];
			channel->hot = false;
		}
	}
}

/*
 * A ring that has been idle for one period is switched to NOTIFY_DOORBELL, and after a second it
 * leaves the hot set. The only hot ring stays hot.
 */
static void age_hot_rings(struct timer *timer)
{
	struct shm_link *link = container_of(timer, struct shm_link, ageing);

	link->may_sleep = link->slept || link->armed;
	link->slept = false;
	link->periods++;
	for (unsigned int i = link->hot_count; i--;) {
		struct shm_channel *channel = link->hot[i];
		uint64_t position = cursor_position(&channel->in);

		if (position != channel->aged_position || link->hot_count == 1 ||
		    shm_has_input(channel))
			set_notify_mode(channel, hot_notify_mode(link));
		else if (notify_mode_of(channel) != NOTIFY_DOORBELL)
			set_notify_mode(channel, NOTIFY_DOORBELL);
		else
			shm_make_cold(channel);
		channel->aged_position = position;
	}
	if (link->hot_count > 1)
		schedule_ageing(link);
}

/* Counts a poll that found frames in a cold ring. Returns true if the ring is to become hot. */
static bool is_busy(const struct shm_link *link, struct shm_channel *channel)
{
	if (channel->visit_period != link->periods)
		channel->visits = 0;
	channel->visit_period = link->periods;
	channel->visits += channel->visits < VISITS_TO_BE_HOT;
	return link->hot_count < (channel->visits < VISITS_TO_BE_HOT ? HOT_AT_ONCE : HOT_LIMIT);
}

static int poll_cold(struct shm_link *link, struct shm_channel *channel)
{
	unsigned int done;

	if (!channel || channel->failed || channel->hot)
		return 0;
	/*
	 * The ring must wait for the peer's earlier frames and its segment, which come by the
	 * socket.
	 */
	if (!channel->their_segment) {
		shm_read_socket(channel);
		return 1;
	}
	if (shm_has_input(channel))
		shm_channel_announce(channel);
	if (!channel->announced)
		return 0;
	done = shm_receive(channel, BUDGET);
	if (done && is_busy(link, channel))
		make_hot(link, channel);
	else if (done == BUDGET)
		shm_schedule_poll(channel);
	return done != 0;
}

static out_of_line int poll_doorbell(struct shm_link *link)
{
	struct segment *segment = link->segment;
	int work = 0;

	for (uint64_t words = atomic_exchange(&segment->summary, 0); words; words &= words - 1) {
		size_t word = (size_t)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&segment->doorbell[word], 0); bits;
		     bits &= bits - 1) {
			/* Channels beyond the doorbell's size share its bits. */
			for (size_t number = word * 64 + (size_t)__builtin_ctzll(bits);
			     number < link->channel_capacity; number += DOORBELL_BITS)
				work |= poll_cold(link, link->channels[number]);
		}
	}
	return work;
}

static out_of_line int poll_copies(struct shm_link *link)
{
	bool work = false;

	list_for_each_safe(&link->copying, struct shm_channel, channel, copying_entry) {
		if (unlikely(!list_empty(&channel->device_copies))) {
			shm_copy_on_device(channel);
			work = true;
		}
		if (list_empty(&channel->pulls) && list_empty(&channel->registrations) &&
		    list_empty(&channel->device_copies) && !channel->relay.slots) {
			list_remove(&channel->copying_entry);
		} else if (!list_empty(&channel->pulls)) {
			shm_pull(channel);
			work = true;
		}
	}
	for (int pieces = 0; pieces < BUDGET && shm_serve_relays(link); pieces++)
		work = true;
	return work;
}

static void set_may_sleep(struct shm_link *link, bool may_sleep)
{
	enum notify_mode before = hot_notify_mode(link);

	link->may_sleep = may_sleep;
	for (unsigned int i = 0; i < link->hot_count; i++) {
		if (notify_mode_of(link->hot[i]) == before)
			set_notify_mode(link->hot[i], hot_notify_mode(link));
	}
}

/*
 * NOTIFY_NONE spares senders a fence. A program that has slept may soon do so again, so there
 * ageing restores that mode. The standby thread does not sleep on us while the program polls.
 */
static out_of_line void stay_awake(struct shm_link *link, int work)
{
	if (link->armed)
		atomic_store_explicit(&link->segment->asleep, false, memory_order_relaxed);
	link->armed = false;
	if (link->unattended && !link->base.worker->sleepers) {
		link->slept = false;
		set_may_sleep(link, false);
		timer_stop(&link->second_look);
	} else if (work && !link->unattended) {
		schedule_ageing(link);
	}
}

/*
 * A frame that ends a wait is usually a request. Taking the reply's line from the peer, who polls
 * it, lasts as long as making the reply, so it starts now. The peer would have the line back before
 * a long reply was ready, and our last frame is the best guess at the size. A program that does not
 * reply pays once.
 */
static inline void claim_reply(struct shm_channel *channel)
{
	uint32_t index = channel->out.index;

	if (index != channel->reply_at && index && index < channel->limit &&
	    !channel->stale[index - 1]) {
		channel->reply_at = index;
		claim_line(channel->out.lines + index);
	}
}

static out_of_line int take_input(const struct shm_link *link, struct shm_channel *channel)
{
	unsigned int done;

	if (link->busy)
		return (int)shm_receive(channel, BUDGET);
	/* After an idle pass, looking for a second frame would cost the program a cache miss. */
	done = shm_receive(channel, 1);
	claim_reply(channel);
	return (int)done;
}

static int poll_link(struct poller *poller)
{
	struct shm_link *link = container_of(poller, struct shm_link, poller);
	int work = 0;

	for (unsigned int i = 0; i < link->hot_count; i++) {
		struct shm_channel *channel = link->hot[i];

		if (shm_has_input(channel))
			work |= take_input(link, channel);
	}
	if (unlikely(atomic_load_explicit(&link->segment->summary, memory_order_relaxed)))
		work |= poll_doorbell(link);
	link->busy = work;
	if (unlikely(!list_empty(&link->blocked)))
		work |= shm_resume(link);
	if (unlikely(!list_empty(&link->copying)))
		work |= poll_copies(link);
	if (unlikely(link->may_sleep))
		stay_awake(link, work);
	return work;
}

static bool arm(struct poller *poller)
{
	struct shm_link *link = container_of(poller, struct shm_link, poller);
	bool quiet = true, unattended = worker_is_unattended(link->base.worker);

	link->unattended = unattended && (link->unattended || !link->may_sleep);
	if (!link->may_sleep) {
		set_may_sleep(link, true);
		if (unattended)
			timer_start(link->base.worker, &link->second_look, SECOND_LOOK_DELAY);
		else
			timer_start(link->base.worker, &link->ageing, AGEING_PERIOD);
	}
	link->armed = link->slept = true;
	/* Set before wants_room: a peer that clears that flag wakes us only if it sees this one. */
	atomic_store(&link->segment->asleep, true);
	list_for_each(&link->blocked, struct shm_channel, channel, blocked_entry) {
		if (channel->shared)
			atomic_store(&channel->ours->wants_room, true);
	}
	/* Pairs with the fences in shm_notify_frame() and shm_notify_room(). */
	atomic_thread_fence(memory_order_seq_cst);
	for (unsigned int i = 0; i < link->hot_count; i++)
		quiet = quiet && (!shm_has_input(link->hot[i]) || shm_waits_at_gate(link->hot[i]));
	list_for_each(&link->blocked, struct shm_channel, channel, blocked_entry)
		quiet = quiet && !shm_has_room(channel);
	list_for_each(&link->copying, struct shm_channel, channel, copying_entry)
		quiet = quiet && list_empty(&channel->pulls) && list_empty(&channel->device_copies);
	return quiet && !atomic_load(&link->segment->summary);
}

/* The pass that runs the timer has already looked at the rings. */
static void end_second_look(struct timer *timer)
{
}

void shm_poll_init(struct shm_link *link)
{
	list_init(&link->poller.entry);
	link->poller.poll = poll_link;
	link->poller.arm = arm;
	timer_init(&link->ageing, age_hot_rings);
	timer_init(&link->second_look, end_second_look);
}
