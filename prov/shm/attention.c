/*
 * Which rings are polled, and how a link sleeps. A few hot rings are read on every pass. The sender
 * to a cold one rings the doorbell, so idle peers cost nothing. A sender that finds us asleep
 * wakes us through a socket.
 *
 * A sender reads our `attention` after each frame without a fence, which would cost more than the
 * send. So when we raise it from ATTENTION_NONE, a frame that is just being stored may be missed by
 * both. Each such change is therefore followed by a review, until which the ring stays hot, and
 * which wakes a sleeper.
 */
#include "shm/channel.h"

#define REVIEW_PERIOD (10 * MILLISECOND)
#define BUDGET 64

static void wake(struct shm_channel *channel)
{
	_Atomic uint32_t *asleep = &channel->their_home->asleep;

	if (atomic_load(asleep) && atomic_exchange(asleep, false))
		shm_wake_peer(channel);
}

/* Pairs with the exchanges in answer_doorbell(). */
static void set_bit(_Atomic uint64_t *word, size_t number)
{
	uint64_t bit = UINT64_C(1) << number;

	if (!(atomic_load(word) & bit))
		atomic_fetch_or(word, bit);
}

static void ring(struct home *home, size_t bell)
{
	set_bit(&home->doorbell[bell / 64], bell % 64);
	set_bit(&home->summary, bell / 64);
}

void shm_announce_frame(struct shm_channel *channel)
{
	/* Pairs with the fences in arm() and shm_attend(): they see the frame, or we see them. */
	atomic_thread_fence(memory_order_seq_cst);
	/* Their doorbell is in their home. Without that, a wake-up has them look at the ring. */
	if (!channel->their_home) {
		shm_wake_peer(channel);
		return;
	}
	if (atomic_load(&channel->theirs->attention) != ATTENTION_SLEEP)
		ring(channel->their_home, channel->their_introduction.bell);
	wake(channel);
}

void shm_announce_room(struct shm_channel *channel)
{
	/* Pairs with the fence in arm(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&channel->theirs->wants_room) &&
	    atomic_exchange(&channel->theirs->wants_room, false))
		wake(channel);
}

void shm_attend(struct shm_channel *channel)
{
	/* Pairs with the fence in shm_announce_frame(), for a peer that lacks our home. */
	atomic_thread_fence(memory_order_seq_cst);
	ring(shm_link(channel->base.link)->home, channel->number % DOORBELL_BITS);
}

static enum attention attention_of(const struct shm_channel *channel)
{
	return atomic_load_explicit(&channel->ours->attention, memory_order_relaxed);
}

static void ask(struct shm_channel *channel, enum attention attention)
{
	if (attention_of(channel) != attention)
		atomic_store(&channel->ours->attention, attention);
}

static enum attention hot_attention(const struct shm_link *link)
{
	return link->careful ? ATTENTION_SLEEP : ATTENTION_NONE;
}

static void plan_review(struct shm_link *link)
{
	if (!timer_running(&link->review))
		timer_start(link->base.worker, &link->review, REVIEW_PERIOD);
}

static void warm(struct shm_link *link, struct shm_channel *channel)
{
	link->hot[link->hot_count++] = channel;
	channel->hot = true;
	ask(channel, hot_attention(link));
	if (link->hot_count > 1)
		plan_review(link);
}

void shm_ignore(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	for (unsigned int i = 0; channel->hot; i++) {
		if (link->hot[i] == channel) {
			link->hot[i] = link->hot[--link->hot_count];
			channel->hot = false;
		}
	}
}

/* A ring that has been idle for one period is told to ring, and after a second one it is cold. */
static void review(struct timer *timer)
{
	struct shm_link *link = container_of(timer, struct shm_link, review);

	link->careful = link->slept || link->armed;
	link->slept = false;
	for (unsigned int i = link->hot_count; i--;) {
		struct shm_channel *channel = link->hot[i];
		uint64_t position = cursor_position(&channel->in);

		if (position != channel->reviewed || link->hot_count == 1 || shm_has_input(channel))
			ask(channel, hot_attention(link));
		else if (attention_of(channel) != ATTENTION_RING)
			ask(channel, ATTENTION_RING);
		else
			shm_ignore(channel);
		channel->reviewed = position;
	}
	if (link->hot_count > 1)
		plan_review(link);
}

static int answer(struct shm_link *link, struct shm_channel *channel)
{
	unsigned int done;

	if (!channel || channel->failed || channel->hot)
		return 0;
	/* Their earlier frames, and the home that their payloads are in, come by the socket. */
	if (!channel->their_home) {
		shm_read_socket(channel);
		return 1;
	}
	if (shm_has_input(channel))
		shm_channel_announce(channel);
	if (!channel->announced)
		return 0;
	done = shm_receive(channel, BUDGET);
	if (done && link->hot_count < HOT_LIMIT)
		warm(link, channel);
	else if (done == BUDGET)
		shm_attend(channel);
	return done != 0;
}

static out_of_line int answer_doorbell(struct shm_link *link)
{
	struct home *home = link->home;
	int work = 0;

	for (uint64_t words = atomic_exchange(&home->summary, 0); words; words &= words - 1) {
		size_t word = (size_t)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&home->doorbell[word], 0); bits;
		     bits &= bits - 1) {
			/* Channels beyond the doorbell's size share its bits. */
			for (size_t number = word * 64 + (size_t)__builtin_ctzll(bits);
			     number < link->channel_capacity; number += DOORBELL_BITS)
				work |= answer(link, link->channels[number]);
		}
	}
	return work;
}

/* Our own copies come before errands, which the peer can do without. */
static out_of_line int copy(struct shm_link *link)
{
	bool work = false;

	list_for_each_safe(&link->copying, struct shm_channel, channel, copying_entry) {
		if (list_empty(&channel->pulls) && list_empty(&channel->registrations)) {
			list_remove(&channel->copying_entry);
		} else if (shm_can_pull(channel)) {
			shm_pull(channel);
			work = true;
		}
	}
	list_for_each(&link->copying, struct shm_channel, channel, copying_entry)
		work = work || shm_run_errand(channel);
	return work;
}

static out_of_line void stay_awake(struct shm_link *link, int work)
{
	if (link->armed)
		atomic_store_explicit(&link->home->asleep, false, memory_order_relaxed);
	link->armed = false;
	/* If the traffic goes on with no more sleep, the review relieves the senders. */
	if (work)
		plan_review(link);
}

/*
 * A frame that ends a wait is usually answered. Winning the answer's line from the peer, who polls
 * it, takes as long as making the answer, so it starts now. The peer would have the line back
 * before a longer answer was ready, and the last frame that we sent is the best guess at its size.
 * A program that does not answer pays for this only once.
 */
static inline void expect_reply(struct shm_channel *channel)
{
	uint32_t index = channel->out.index;

	if (index != channel->reply_at && index && index < channel->limit &&
	    !channel->stale[index - 1]) {
		channel->reply_at = index;
		claim(channel->out.lines + index);
	}
}

static int poll_link(struct poller *poller)
{
	struct shm_link *link = container_of(poller, struct shm_link, poller);
	/* After a wait the program wants its one message now, not after a look at the next line. */
	unsigned int budget = link->busy ? BUDGET : 1;
	int work = 0;

	for (unsigned int i = 0; i < link->hot_count; i++) {
		struct shm_channel *channel = link->hot[i];

		if (!shm_has_input(channel))
			continue;
		work |= (int)shm_receive(channel, budget);
		if (!link->busy)
			expect_reply(channel);
	}
	if (unlikely(atomic_load_explicit(&link->home->summary, memory_order_relaxed)))
		work |= answer_doorbell(link);
	link->busy = work;
	if (unlikely(!list_empty(&link->blocked)))
		work |= shm_resume(link);
	if (unlikely(!list_empty(&link->copying)))
		work |= copy(link);
	if (unlikely(link->careful))
		stay_awake(link, work);
	return work;
}

static bool arm(struct poller *poller)
{
	struct shm_link *link = container_of(poller, struct shm_link, poller);
	bool quiet = true;

	if (!link->careful) {
		link->careful = true;
		for (unsigned int i = 0; i < link->hot_count; i++) {
			if (attention_of(link->hot[i]) == ATTENTION_NONE)
				ask(link->hot[i], ATTENTION_SLEEP);
		}
		timer_start(link->base.worker, &link->review, REVIEW_PERIOD);
	}
	link->armed = link->slept = true;
	/* First, since a peer that takes down wants_room must then find it. */
	atomic_store(&link->home->asleep, true);
	list_for_each(&link->blocked, struct shm_channel, channel, blocked_entry)
		atomic_store(&channel->ours->wants_room, true);
	list_for_each(&link->copying, struct shm_channel, channel, copying_entry) {
		if (channel->errand)
			atomic_store(&channel->ours->wants_room, true);
	}
	/* Pairs with the fences in shm_announce_frame() and shm_announce_room(). */
	atomic_thread_fence(memory_order_seq_cst);
	for (unsigned int i = 0; i < link->hot_count; i++)
		quiet = quiet && !shm_has_input(link->hot[i]);
	list_for_each(&link->blocked, struct shm_channel, channel, blocked_entry)
		quiet = quiet && !shm_has_room(channel);
	list_for_each(&link->copying, struct shm_channel, channel, copying_entry)
		quiet = quiet && !shm_can_pull(channel);
	return quiet && !atomic_load(&link->home->summary);
}

void shm_attention_init(struct shm_link *link)
{
	list_init(&link->poller.entry);
	link->poller.poll = poll_link;
	link->poller.arm = arm;
	timer_init(&link->review, review);
}
