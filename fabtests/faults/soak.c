/*
 * The soak test: eight workers trade checked messages, RMA and atomics while a supervisor kills and
 * restarts them and cuts their hosts off.
 *
 * The supervisor steps a worker's epoch before and after each fault, so it is odd during one. A
 * path between two workers is proven once a whole batch has succeeded on it within one even epoch
 * of both. While that epoch lasts nothing on the path may fail, be lost or be done twice. At any
 * time, what arrives is whole and in order, and every operation ends. At the end all paths must be
 * proven.
 *
 * The supervisor also causes glitches: resets, refusals, and outages that are shorter than the
 * timeout. They step no epoch, so a proven path must come through them unharmed.
 */
#include "system.h"

#include <stdio.h>
#include <sys/mman.h>

#define WORKERS 8
#define MESSAGES 4 /* in a batch */
#define RECEIVES_POSTED 16
#define LARGEST (300 * KIB)
#define SLOT (LARGEST + sizeof(uint64_t)) /* of a region, for one initiator: a word, then bytes */
#define TIMEOUT_MS 1000

static struct board {
	struct seat {
		_Atomic uint64_t epoch, life;
		_Atomic bool up, must_reset;
		_Atomic uint64_t glitches;
		struct name name;
		struct region region;
		/* By peer: the last message sent on a proven path at the end, and the last
		 * received. */
		_Atomic uint64_t final[WORKERS], received[WORKERS];
	} seats[WORKERS];
	_Atomic bool ending, over;
	_Atomic uint64_t batches, failed_batches;
	_Atomic uint64_t resets, refusals, outages;
	_Atomic uint64_t glitched_batches; /* on proven paths */
} * board;

struct header {
	uint64_t from, life, sequence, proven, seed;
};

enum step {
	STEP_WRITE = MESSAGES,
	STEP_READ,
	STEP_ADD,
	STEPS
};

/* One worker's traffic to another. */
struct lane {
	struct operation *steps[STEPS];
	uint8_t *buffers[STEP_ADD];
	bool active;
	int64_t deadline;
	uint64_t epoch, glitches, proven, sequence, seed, fetched, last_fetched;
	size_t len;
	struct header last_received;
};

static struct {
	int index;
	uint64_t life, random;
	struct node *node;
	struct lane lanes[WORKERS];
} self;

/* Positive, and the same for as long as neither end is disturbed. 0 during a fault. */
static uint64_t path_epoch(int peer)
{
	uint64_t mine = board->seats[self.index].epoch, theirs = board->seats[peer].epoch;

	return (mine | theirs) & 1 ? 0 : mine + theirs + 1;
}

static uint64_t path_glitches(int peer)
{
	return peer == self.index ? 0
				  : board->seats[self.index].glitches + board->seats[peer].glitches;
}

static size_t random_length(void)
{
	return next_random(&self.random) % (LARGEST >> next_random(&self.random) % 14);
}

/* A refusal by the call counts as an error completion. */
static void refuse_if(struct operation *operation, ssize_t status)
{
	if (status) {
		operation->entry.err = (int)-status;
		operation->done = true;
	}
}

static void post_step(int peer, int step, uint64_t kind, struct transfer transfer)
{
	struct lane *lane = &self.lanes[peer];
	ssize_t status;

	transfer.peer = (fi_addr_t)peer;
	transfer.buf = lane->buffers[step];
	transfer.reuse = lane->steps[step];
	prepare(self.node, kind, transfer);
	AWAIT((status = try_post(lane->steps[step])) != -FI_EAGAIN);
	refuse_if(lane->steps[step], status);
}

static void start_batch(int peer)
{
	static const uint64_t levels[] = { 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					   FI_MATCH_COMPLETE };
	static const uint64_t one = 1;
	struct lane *lane = &self.lanes[peer];
	struct region region = board->seats[peer].region;
	struct transfer rma = { .region = &region, .offset = self.index * SLOT + sizeof(one) };
	struct operation *add = lane->steps[STEP_ADD];
	ssize_t status;

	lane->active = true;
	lane->deadline = deadline_in(PATIENCE_MS + 5 * TIMEOUT_MS);
	lane->epoch = path_epoch(peer);
	lane->glitches = path_glitches(peer);
	for (int step = 0; step < MESSAGES; step++) {
		size_t len = random_length();
		struct header header = { self.index, self.life, ++lane->sequence,
					 lane->proven == lane->epoch ? lane->epoch : 0,
					 next_random(&self.random) };

		memcpy(lane->buffers[step], &header, sizeof(header));
		fill(lane->buffers[step] + sizeof(header), len, header.seed + len);
		post_step(peer, step, FI_SEND,
			  (struct transfer){
				  .len = sizeof(header) + len,
				  .tag = 1,
				  .flags = levels[next_random(&self.random) % COUNT(levels)] });
	}
	rma.len = lane->len = random_length();
	lane->seed = next_random(&self.random);
	fill(lane->buffers[STEP_WRITE], lane->len, lane->seed);
	post_step(peer, STEP_WRITE, FI_WRITE, rma);
	post_step(peer, STEP_READ, FI_READ, rma);
	add->done = false;
	AWAIT((status = fi_fetch_atomic(self.node->ep, &one, 1, NULL, &lane->fetched, NULL, peer,
					region.addr + self.index * SLOT, region.key, FI_UINT64,
					FI_SUM, add)) != -FI_EAGAIN);
	refuse_if(add, status);
}

static void finish_batch(int peer)
{
	struct lane *lane = &self.lanes[peer];
	bool calm, proven;
	int error = 0;

	for (int step = 0; step < STEPS; step++) {
		if (!lane->steps[step]->done && now_ms() > lane->deadline)
			FAIL("step %d from worker %d to %d is stuck", step, self.index, peer);
		if (!lane->steps[step]->done)
			return;
		error = error ? error : lane->steps[step]->entry.err;
	}
	lane->active = false;
	board->batches++;
	board->failed_batches += error != 0;
	calm = lane->epoch && lane->epoch == path_epoch(peer);
	proven = calm && lane->proven == lane->epoch;
	trying("from worker %d to %d", self.index, peer);
	if (proven) {
		OK(-error);
		CHECK(holds(lane->buffers[STEP_READ], lane->len, lane->seed));
		EQUAL(lane->fetched, lane->last_fetched + 1);
		board->glitched_batches += lane->glitches != path_glitches(peer);
	}
	if (calm && !error)
		lane->proven = lane->epoch;
	lane->last_fetched = lane->fetched;
	if (proven && board->ending && lane->epoch == path_epoch(peer))
		board->seats[self.index].final[peer] = lane->sequence;
}

static void check_message(const struct operation *receive)
{
	size_t len = receive->entry.len - sizeof(struct header);
	struct header header, *last;

	CHECK(receive->entry.len >= sizeof(header));
	memcpy(&header, receive->buf, sizeof(header));
	CHECK(header.from < WORKERS &&
	      holds(receive->buf + sizeof(header), len, header.seed + len));
	last = &self.lanes[header.from].last_received;
	trying("message %d from worker %d to %d", (int)header.sequence, (int)header.from,
	       self.index);
	if (header.life < last->life)
		return;
	CHECK(header.life > last->life || header.sequence > last->sequence);
	if (header.proven && header.proven == last->proven &&
	    header.proven == path_epoch((int)header.from))
		EQUAL(header.sequence, last->sequence + 1);
	*last = header;
	if (header.life == board->seats[header.from].life)
		board->seats[self.index].received[header.from] = header.sequence;
}

/* A restarted worker takes its old address. */
static void take_seat(void)
{
	struct seat *seat = &board->seats[self.index];

	self.life = seat->life;
	self.random = config.seed * 1000003 + self.life * WORKERS + self.index;
	self.node =
		NODE(.caps = FI_TAGGED | FI_RMA | FI_ATOMIC, .order = FI_ORDER_SAS | FI_ORDER_RAW,
		     .mr_mode = FI_MR_ALLOCATED, .at = self.life > 1 ? &seat->name : NULL);
	seat->region = *expose(self.node, WORKERS * SLOT, REMOTE_ACCESS);
	if (self.life == 1)
		seat->name = self.node->name;
	seat->up = true;
	for (int peer = 0; peer < WORKERS; peer++) {
		struct lane *lane = &self.lanes[peer];

		AWAIT(board->seats[peer].up || board->seats[peer].epoch);
		EQUAL(insert(self.node, &board->seats[peer].name), peer);
		for (int step = 0; step < STEPS; step++)
			lane->steps[step] = new_operation(self.node);
		for (int step = 0; step < STEP_ADD; step++)
			lane->buffers[step] = allocate(sizeof(struct header) + LARGEST);
	}
}

/* After a long cut, udp can tell that the peer lives and has given us up; see fi_udp(7). */
static void check_session_error(int error)
{
	if (error != FI_ECONNABORTED || !provider_is("udp"))
		PEER_ERROR(error);
}

__attribute__((noreturn)) static void work(int index)
{
	const size_t room = sizeof(struct header) + LARGEST;
	struct operation *receives[RECEIVES_POSTED], *oldest;
	size_t taken = 0;

	self.index = index;
	if (runs_over_ip())
		enter_host(index);
	take_seat();
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(self.node, .len = room, .tag = 1);
	while (!board->over) {
		int peer = (int)(next_random(&self.random) % WORKERS);

		if (self.lanes[peer].active)
			finish_batch(peer);
		else if (!board->seats[index].final[peer])
			start_batch(peer);
		if (atomic_exchange(&board->seats[index].must_reset, false)) {
			int count = reset_connections();

			board->resets += count;
			board->seats[index].glitches += count != 0;
		}
		progress();
		for (; (oldest = receives[taken % COUNT(receives)])->done; taken++) {
			if (oldest->entry.err)
				check_session_error(oldest->entry.err);
			else
				check_message(oldest);
			RECV(self.node, .len = room, .tag = 1, .buf = oldest->buf, .reuse = oldest);
		}
		/* Errors of sends that had completed once they were copied. */
		while (self.node->loose)
			check_session_error(next_loose(self.node)->entry.err);
		usleep(100);
	}
	_exit(EXIT_SUCCESS);
}

static void start_worker(struct process *process, int index)
{
	board->seats[index].life++;
	for (int peer = 0; peer < WORKERS; peer++)
		board->seats[peer].received[index] = 0;
	if (in_child(process))
		work(index);
}

/* Some cuts end before anyone's time limit does, and some after. */
static void disturb(struct process *workers, uint64_t *state, int *kills, int *cuts)
{
	int victim = (int)(next_random(state) % WORKERS);
	struct seat *seat = &board->seats[victim];

	seat->epoch++;
	if (runs_over_ip() && (*kills + *cuts) % 4 == 1) {
		cut_host(victim, true);
		sleep_ms(scaled(++*cuts % 2 ? 2 * TIMEOUT_MS : TIMEOUT_MS / 5));
		cut_host(victim, false);
	} else {
		kill_child(&workers[victim]);
		seat->up = false;
		sleep_ms((int)(next_random(state) % 100));
		start_worker(&workers[victim], victim);
		AWAIT(seat->up);
		++*kills;
	}
	seat->epoch++;
}

static void cause_glitch(uint64_t *state, bool outage)
{
	int victim = (int)(next_random(state) % WORKERS);

	if (outage) {
		deafen_host(victim, scaled(TIMEOUT_MS / 5));
		board->outages++;
		board->seats[victim].glitches++;
		/* Two in a row would make a longer one. */
		sleep_ms(scaled(TIMEOUT_MS / 2));
	} else if (provider_is("udp")) {
		refuse_datagrams(victim, 4);
		board->refusals++;
		board->seats[victim].glitches++;
	} else {
		board->seats[victim].must_reset = true;
	}
}

static bool has_had_glitches(void)
{
	return board->outages && board->resets + board->refusals && board->glitched_batches;
}

/* With no other faults, so that even a short run on a slow machine has proven paths for them. */
static void cause_first_glitches(uint64_t *state)
{
	for (int round = 0; round < 40 && !has_had_glitches(); round++) {
		sleep_ms(scaled(100));
		cause_glitch(state, round % 2);
	}
	CHECK(has_had_glitches());
}

static bool all_accounted_for(void)
{
	for (int from = 0; from < WORKERS; from++) {
		for (int to = 0; to < WORKERS; to++) {
			uint64_t final = board->seats[from].final[to];

			trying("from worker %d to %d", from, to);
			if (!final || board->seats[to].received[from] != final)
				return false;
		}
	}
	return true;
}

TEST(soak, RDM)
{
	struct process workers[WORKERS];
	uint64_t state = config.seed;
	int kills = 0, cuts = 0;

	if (!runs_over_ip() && !provider_is("shm") && !provider_is("verbs"))
		skip("a restarted worker could not take its old address");
	allow_seconds(config.soak_seconds + 90);
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(TIMEOUT_MS));
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", scaled(TIMEOUT_MS));
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	CHECK(board != MAP_FAILED);
	if (runs_over_ip())
		make_hosts(WORKERS);
	for (int i = 0; i < WORKERS; i++)
		start_worker(&workers[i], i);
	for (int i = 0; i < WORKERS; i++)
		AWAIT(board->seats[i].up);
	if (runs_over_ip())
		cause_first_glitches(&state);
	for (int64_t end = now_ms() + config.soak_seconds * 1000LL; now_ms() < end;) {
		for (int i = 0; i < 3; i++) {
			if (runs_over_ip())
				cause_glitch(&state, next_random(&state) % 10 == 0);
			sleep_ms(scaled((int)(next_random(&state) % 100)));
		}
		disturb(workers, &state, &kills, &cuts);
	}
	board->ending = true;
	AWAIT_WITHIN(3 * PATIENCE_MS, all_accounted_for());
	board->over = true;
	for (int i = 0; i < WORKERS; i++)
		reap(&workers[i]);
	printf("soak: %llu batches of %d operations, %llu with errors; %d kills, %d partitions\n",
	       (unsigned long long)board->batches, STEPS, (unsigned long long)board->failed_batches,
	       kills, cuts);
	if (runs_over_ip())
		printf("soak: %llu batches came through %llu resets, %llu refusals and %llu "
		       "outages\n",
		       (unsigned long long)board->glitched_batches,
		       (unsigned long long)board->resets, (unsigned long long)board->refusals,
		       (unsigned long long)board->outages);
}
