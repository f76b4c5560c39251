/*
 * The ring, the doorbell, the relay and the cross-memory copy, under interleavings that a seed
 * chooses. Each host is a coroutine, which can be suspended at any atomic access or inside a
 * cross-memory call.
 *
 * A round gives some hosts work, and runs until all sleep with no descriptor readable. No timer
 * wakes a sleeper, so work that is left then means a lost wake-up. Every interleaving here is
 * sequentially consistent: a missing fence is not found.
 *
 * usage: interleave [FIRST_SEED SEEDS]
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "base/hash.h"
#include "rig.h"

#define DEFAULT_SEEDS 50
#define ROUNDS 100
#define SWITCH_LIMIT 10000000 /* in one round */
#define STACK_SIZE ((size_t)256 * 1024)
#define AGEING_PERIOD (10 * MILLISECOND)

struct actor {
	ucontext_t context;
	bool asleep;
};

/* What one end has yet to do in this round. */
struct plan {
	size_t frames;
	size_t longest; /* of those */
	size_t copies;
	size_t revocations;
	bool park;
	bool close;
};

static ucontext_t scheduler;
static struct actor actors[HOST_COUNT];
static _Alignas(16) char stacks[HOST_COUNT][STACK_SIZE];
static struct plan plans[END_LIMIT];
static uint64_t dice;
static size_t stickiness; /* a host runs on for about this many accesses */
static size_t laps, wake_ups, rings_gone_cold;

void preempt(void);

static size_t below(size_t bound)
{
	return hash_word(hash_word(++dice)) % bound;
}

/* Returns to the scheduler, which then chooses a host at random. */
static void suspend(struct actor *actor)
{
	require(!swapcontext(&actor->context, &scheduler));
}

void preempt(void)
{
	if (rig.yield && !below(stickiness))
		suspend(&actors[rig.current - rig.hosts]);
}

/* Before a cross-memory call begins, which is when its peer can still cancel it. */
static void stall(void)
{
	for (size_t turns = below(2) ? below(64) : 0; turns; turns--)
		suspend(&actors[rig.current - rig.hosts]);
}

static bool revoke_one(struct end *end)
{
	for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
		if (copy->sender != end || !copy->handle)
			continue;
		copy_revoke(copy);
		/* The program may reuse the buffer at once, even for another message. */
		if (below(2) && copy_offer(end, copy->zcopy.length, copy))
			actors[end->peer->host - rig.hosts].asleep = false;
		return true;
	}
	return false;
}

static bool get_one(struct end *end)
{
	for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
		if (copy->state == COPY_OFFERED && copy->sender == end->peer) {
			copy_get(copy);
			return true;
		}
	}
	return false;
}

/* The moment at which a close is hardest, so one is never put off then. */
static bool is_relaying(struct end *end)
{
	return shm_channel(end->channel)->relay.slots;
}

/* Takes a step of the end's plan, or puts one off. Returns false if it can do nothing for now. */
static bool take_step(struct end *end, struct plan *plan)
{
	if (!end->channel)
		return false;
	if (get_one(end))
		return true;
	if (plan->copies) {
		plan->copies--;
		require(copy_offer(end, 1 + below(below(8) ? 8192 : COPY_SIZE), NULL));
		/* In place of the RTS that would wake it. */
		actors[end->peer->host - rig.hosts].asleep = false;
	} else if (plan->frames) {
		if (!end_send(end, below(plan->longest + 1)))
			return false;
		plan->frames--;
	} else if (!plan->revocations && !plan->park && !plan->close) {
		return false;
	} else if (!is_relaying(end) && below(plan->close ? 8 : 3)) {
		preempt();
	} else if (plan->revocations) {
		plan->revocations = revoke_one(end) ? plan->revocations - 1 : 0;
	} else if (plan->park) {
		plan->park = false;
		end->channel->ops->park(end->channel);
	} else {
		end_close(end);
	}
	return true;
}

static bool take_steps(struct host *host)
{
	bool busy = false;

	for (size_t i = 0; i < rig.end_count; i++)
		busy |= rig.ends[i].host == host && take_step(&rig.ends[i], &plans[i]);
	return busy;
}

static void poll_and_age(struct host *host)
{
	unsigned int hot = shm_link(host->link)->hot_count;

	if (!below(8))
		rig.now += AGEING_PERIOD + 1;
	host_poll(host);
	rings_gone_cold += shm_link(host->link)->hot_count < hot;
}

static void act(void)
{
	struct host *host = rig.current;
	struct actor *actor = &actors[host - rig.hosts];

	for (;;) {
		if (below(2))
			poll_and_age(host);
		if (take_steps(host) || below(4))
			continue;
		poll_and_age(host);
		/* Set first, so that work that is given to us meanwhile can clear it. */
		actor->asleep = true;
		if (take_steps(host) || !host_arm(host))
			actor->asleep = false;
		rig.current = NULL;
		suspend(actor);
	}
}

static bool is_readable(const struct host *host)
{
	struct pollfd epoll = { .fd = host->link->worker->epoll_fd, .events = POLLIN };

	return poll(&epoll, 1, 0) == 1;
}

static void run_until_all_sleep(void)
{
	bool resting[HOST_COUNT]; /* at the end of act()'s loop, and not suspended inside it */

	memset(resting, true, sizeof(resting));
	stickiness = (size_t)2 << below(6);
	rig.yield = preempt;
	rig.stall = stall;
	for (size_t switches = 0, idle = 0, next = 0; idle < HOST_COUNT; switches++) {
		require(switches < SWITCH_LIMIT);
		next = idle ? (next + 1) % HOST_COUNT : below(HOST_COUNT);
		if (resting[next] && actors[next].asleep) {
			if (!is_readable(&rig.hosts[next])) {
				idle++;
				continue;
			}
			actors[next].asleep = false;
			wake_ups++;
		}
		idle = 0;
		rig.current = &rig.hosts[next];
		require(!swapcontext(&scheduler, &actors[next].context));
		resting[next] = !rig.current;
	}
	rig.yield = NULL;
}

static void start_actor(size_t index)
{
	ucontext_t *context = &actors[index].context;

	require(!getcontext(context));
	context->uc_stack = (stack_t){ .ss_sp = stacks[index], .ss_size = STACK_SIZE };
	makecontext(context, act, 0);
	actors[index].asleep = false;
}

static void begin(uint64_t seed)
{
	dice = seed << 32;
	rig_open(seed);
	memset(plans, 0, sizeof(plans));
	for (size_t i = 0; i < HOST_COUNT; i++)
		start_actor(i);
}

static struct plan *give_work(size_t end)
{
	actors[rig.ends[end].host - rig.hosts].asleep = false;
	return &plans[end];
}

/* Most rounds have few frames, since a later frame would make up for a lost wake-up. */
static void plan_frames(struct plan *plan)
{
	static const struct {
		size_t frames, longest;
	} kinds[] = {
		{ 1, LINE_PAYLOAD + 2 }, { 1, 1200 },  { 2, 9000 },
		{ 150, LINE_PAYLOAD },	 { 20, 1000 }, { 40, 5000 },
		{ 3, FRAME_SIZE },
	};
	size_t kind = below(below(4) ? 3 : ARRAY_SIZE(kinds));

	plan->frames = kinds[kind].frames;
	plan->longest = kinds[kind].longest;
	plan->park = !below(50);
}

/* Host 0 has up to 12 channels: more than become hot at once, and than can have large rings. */
static void frames_arrive_in_order_and_wake_their_receiver(uint64_t seed)
{
	begin(seed);
	for (size_t channels = 1 + below(12); channels; channels--)
		rig_connect(&rig.hosts[0], &rig.hosts[1 + below(2)]);
	for (int round = 0; round < ROUNDS; round++) {
		for (size_t senders = below(10) ? 1 + below(2) : rig.end_count * 2; senders;
		     senders--)
			plan_frames(give_work(below(rig.end_count)));
		run_until_all_sleep();
		for (size_t i = 0; i < rig.end_count; i++) {
			require(!plans[i].frames && !rig.ends[i].lent);
			require(rig.ends[i].peer->received == rig.ends[i].sent);
		}
	}
	for (size_t i = 0; i < rig.end_count; i++)
		laps += shm_channel(rig.ends[i].channel)->in.base != 0;
	rig_close();
}

/* The rig checks that no buffer is touched once it has been revoked, or its channel closed. */
static void copies_end_or_are_cancelled_cleanly(uint64_t seed)
{
	begin(seed);
	for (int round = 0; round < ROUNDS; round++) {
		bool cancels = false;
		size_t first;

		if (!rig.end_count || !rig.ends[0].channel) {
			rig.end_count = 0;
			memset(plans, 0, sizeof(plans));
			rig_connect(&rig.hosts[0], &rig.hosts[1]);
			actors[0].asleep = actors[1].asleep = false;
		}
		first = below(2);
		for (size_t i = 0; i < (below(4) ? 1 : 2); i++) {
			struct plan *plan = give_work(first ^ i);

			plan->copies = 1 + below(3);
			plan->revocations = below(3) ? 0 : 1 + below(2);
			cancels |= plan->revocations != 0;
		}
		if (!below(3))
			cancels = give_work(first ^ (below(4) != 0))->close = true;
		run_until_all_sleep();
		require(!rig.ends[0].channel == !rig.ends[1].channel);
		for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
			require(cancels || copy->state == COPY_UNUSED || copy->state == COPY_DONE);
			copy_finish(copy);
		}
	}
	rig_close();
}

/* The receiver has stalled between seeing a piece and copying it. */
static void a_relay_keeps_its_slots_after_a_parked_channel_closes(void)
{
	struct host *host = &rig.hosts[0];
	struct relay *relay;
	struct copy *copy;
	struct end *sender;

	rig_open(0);
	sender = rig_connect(host, &rig.hosts[1]);
	copy = copy_offer(sender, COPY_SIZE, NULL);
	relay = &shm_channel(sender->peer->channel)->ours->relay;
	relay->count = 1;
	relay->epoch = copy->zcopy.remote.key;
	relay->ranges[0] = (struct iovec){ copy->source, COPY_SIZE };
	relay->request = UINT64_C(1) << RELAY_SERIAL_SHIFT;
	host_poll(host);
	require((relay->answer & RELAY_PIECES) && shm_park(sender->channel));
	end_close(sender);
	rig.now += 2 * SECOND;
	host_poll(host);
	require(shm_link(host->link)->held_slots);
	relay->request = 0;
	rig.now += 2 * SECOND;
	host_poll(host);
	require(!shm_link(host->link)->held_slots);
	rig_close();
}

int main(int argc, char **argv)
{
	uint64_t first = argc == 3 ? strtoull(argv[1], NULL, 10) : 1;
	uint64_t seeds = argc == 3 ? strtoull(argv[2], NULL, 10) : DEFAULT_SEEDS;

	if ((argc != 1 && argc != 3) || !seeds) {
		fprintf(stderr, "usage: interleave [FIRST_SEED SEEDS]\n");
		return 2;
	}
	a_relay_keeps_its_slots_after_a_parked_channel_closes();
	for (uint64_t seed = first; seed < first + seeds; seed++) {
		frames_arrive_in_order_and_wake_their_receiver(seed);
		copies_end_or_are_cancelled_cleanly(seed);
	}
	printf("%zu rings wrapped, %zu went cold, %zu sends refused, %zu wake-ups\n", laps,
	       rings_gone_cold, rig_counts.refused_sends, wake_ups);
	printf("%zu gets relayed, %zu in part, %zu declined; %zu reads cancelled\n",
	       rig_counts.relayed_gets, rig_counts.partly_relayed_gets, rig_counts.declined_gets,
	       rig_counts.cancelled_reads);
	/* The default seeds must reach every case. */
	require(argc == 3 || (laps && rings_gone_cold && rig_counts.refused_sends && wake_ups &&
			      rig_counts.relayed_gets && rig_counts.partly_relayed_gets &&
			      rig_counts.declined_gets && rig_counts.cancelled_reads));
	return 0;
}
