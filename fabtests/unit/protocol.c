/* The engine's frames and operations over the simulated link, one situation at a time. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "protocol/endpoint/context.h"
#include "situation.h"

static void frames_may_come_a_byte_at_a_time(void **state)
{
	struct job *write, *read;

	sim.weather.piece = 1;
	sim.weather.padding = 100;
	sim.weather.lending = 100;
	exchange(0, 1, 20 * KIB);
	post_every_kind(0, 1, 5000);
	write = job_write(0, 1, REGION_KEY, 3, 5000, 0);
	read = job_read(0, 1, REGION_KEY, 3, 5000);
	cluster_settle();
	list_for_each(&cluster.jobs, struct job, job, entry)
		assert_ended(job, 0);
	assert_memory_equal(read->buffer, pattern(write->number), 5000);
	assert_true(sim.padded_frames >= 2);
}

static void a_receive_may_be_posted_in_mid_message(void **state)
{
	sim.weather.eager_size = LONG;
	sim.weather.piece = 16 * KIB;
	for (int steps = 0; steps < 30; steps++) {
		struct job *send = job_send(0, 1, 0, steps % 2 ? LONG : 60 * KIB, 0), *receive;

		for (int i = 0; i < steps; i++)
			cluster_step();
		receive = job_receive(1, 0, ANY_TAG, LONG, 0);
		cluster_settle();
		assert_received(receive, send);
	}
	assert_int_equal(sim.frames[OP_RTS], 0);
}

#define EMPTY_TAG 5
#define EMPTY_DATA 77

/* The raw peer sends host 0 the header of an empty message, and all but a byte of its padding. */
static void begin_empty_message(void)
{
	const uint64_t control = OP_MESSAGE | QUEUE_TAGGED << FRAME_QUEUE_SHIFT | FRAME_CQ_DATA;
	const uint64_t words[] = { htole64(control | SIM_PADDED), htole64(EMPTY_TAG),
				   htole64(EMPTY_DATA) };

	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	sim_raw_write(words, sizeof(words));
	sim_raw_write(pattern(0), SIM_PADDING - 1);
	cluster_settle();
	assert_false(sim_raw_dropped());
}

/* With an error, the peer dies in place of sending the last byte. */
static void end_empty_message(int error)
{
	if (!error) {
		sim_raw_write(pattern(0), 1);
		cluster_settle();
		assert_false(sim_raw_dropped());
	}
	sim_raw_close();
	cluster_settle();
}

/* From any source, so that a death ends it only if the message has matched it. */
static struct job *ask_for_empty_message(uint64_t flags)
{
	struct job *job = job_receive(0, FI_ADDR_UNSPEC, EMPTY_TAG, 0, 8, flags);

	cluster_settle();
	return job;
}

static void assert_empty_message(const struct job *job, int error)
{
	assert_ended(job, error);
	assert_int_equal(job->result.len, 0);
	if (!error)
		assert_int_equal(job->result.data, EMPTY_DATA);
}

static void assert_nothing_is_kept(void)
{
	assert_ended(ask_for_empty_message(FI_PEEK), FI_ENOMSG);
	assert_int_equal(context_of(cluster.hosts[0].ep)->transport->held_bytes, 0);
}

static void receive_inside_padding(int error)
{
	enum {
		POSTED_BEFORE,
		POSTED_INSIDE,
		CLAIMED_INSIDE,
		WAYS
	};

	for (int way = 0; way < WAYS; way++) {
		struct job *receive = way == POSTED_BEFORE ? ask_for_empty_message(0) : NULL;

		begin_empty_message();
		if (way == POSTED_INSIDE)
			receive = ask_for_empty_message(0);
		if (way == CLAIMED_INSIDE) {
			receive = ask_for_empty_message(FI_PEEK | FI_CLAIM);
			assert_empty_message(receive, 0);
			job_take_claimed(receive, 0);
			cluster_settle();
		}
		assert_false(receive->done);
		end_empty_message(error);
		assert_empty_message(receive, error);
		assert_nothing_is_kept();
	}
}

static void peek_inside_padding(int error)
{
	begin_empty_message();
	assert_empty_message(ask_for_empty_message(FI_PEEK), 0);
	end_empty_message(error);
	if (!error)
		assert_empty_message(ask_for_empty_message(0), 0);
	assert_nothing_is_kept();
}

static void claim_inside_padding(int error)
{
	struct job *claim;

	begin_empty_message();
	claim = ask_for_empty_message(FI_PEEK | FI_CLAIM);
	assert_empty_message(claim, 0);
	end_empty_message(error);
	job_take_claimed(claim, 0);
	cluster_settle();
	assert_empty_message(claim, error);
	assert_nothing_is_kept();
}

static void discard_inside_padding(int error)
{
	for (int claims = 0; claims < 2; claims++) {
		struct job *job;

		begin_empty_message();
		job = ask_for_empty_message(FI_PEEK | (claims ? FI_CLAIM : FI_DISCARD));
		assert_empty_message(job, 0);
		if (claims) {
			job_take_claimed(job, FI_DISCARD);
			cluster_settle();
			assert_empty_message(job, 0);
		}
		end_empty_message(error);
		assert_nothing_is_kept();
	}
}

static void an_empty_message_may_be_taken_before_its_padding_ends(void **state)
{
	receive_inside_padding(0);
	peek_inside_padding(0);
	claim_inside_padding(0);
	discard_inside_padding(0);
}

static void a_death_inside_the_padding_loses_an_empty_message(void **state)
{
	receive_inside_padding(FI_ECONNRESET);
	peek_inside_padding(FI_ECONNRESET);
	claim_inside_padding(FI_ECONNRESET);
	discard_inside_padding(FI_ECONNRESET);
}

/* A link gathers such frames into long writes. */
static void every_frame_of_a_message_but_the_last_says_that_more_follows(void **state)
{
	exchange(0, 1, LONG);
	assert_true(sim.frames[OP_DATA] > 1);
	assert_int_equal(sim.continued[OP_DATA], sim.frames[OP_DATA] - 1);
}

static int times_ready;

static void count_ready(struct watch *watch, uint32_t events)
{
	times_ready++;
}

static void a_burst_makes_a_pass_as_seldom_as_its_link_asks(void **state)
{
	struct worker *worker = context_of(cluster.hosts[0].ep)->transport->worker;
	struct watch news = { .fd = eventfd(1, EFD_CLOEXEC), .ready = count_ready };
	uint64_t before;

	sim.weather.burst_size = 4 * PEER_POLL_BUDGET;
	sim.weather.eager_size = PEER_POLL_BUDGET;
	exchange(0, 1, 8);
	before = worker->passes;
	times_ready = 0;
	assert_int_equal(worker_watch(worker, &news, EPOLLIN), 0);
	/* The first poll budget, from before there was a channel, and then two of the link's. */
	for (int i = 0; i < 1 + 2 * 4; i++) {
		/* As in a busy worker with a real clock, epoll is not due of itself. */
		worker->countdown = 16;
		job_send(0, 1, 0, PEER_POLL_BUDGET, 0);
	}
	assert_int_equal(worker->passes - before, 3);
	assert_int_equal(worker->own_passes, 3);
	assert_int_equal(times_ready, 3);
	worker_watch(worker, &news, 0);
	close(news.fd);
}

/* On the real clock, since a worker with any other asks epoll whenever it looks at the time. */
static void epoll_is_asked_on_request_even_twice_in_one_tick(void **state)
{
	struct watch news = { .fd = eventfd(0, EFD_CLOEXEC), .ready = count_ready };
	struct worker *worker;
	eventfd_t value;

	assert_int_equal(worker_create(clock_now, &worker), 0);
	assert_int_equal(worker_watch(worker, &news, EPOLLIN), 0);
	/* A tick between the two passes would hide a fault, but cannot fall in every round. */
	for (int round = 0; round < 100; round++) {
		times_ready = 0;
		worker_progress_fully(worker);
		assert_int_equal(eventfd_write(news.fd, 1), 0);
		worker_ask_epoll_next(worker);
		worker_progress(worker);
		assert_int_equal(times_ready, 1);
		assert_int_equal(eventfd_read(news.fd, &value), 0);
	}
	worker_watch(worker, &news, 0);
	close(news.fd);
	worker_release(worker);
}

static void a_stalled_peer_holds_up_no_other(void **state)
{
	struct job *send;
	size_t accepted = 0;

	exchange(0, 1, 8);
	cluster.hosts[1].asleep = true;
	while (job_inject(0, 1, 0, 4 * KIB))
		assert_true(++accepted <= sim.weather.capacity / (4 * KIB));
	send = job_send(0, 1, 1, 8, 0);
	cluster_wait(3600 * SECOND);
	exchange(0, 2, LONG);
	assert_false(send->done);
	cluster.hosts[1].asleep = false;
	for (size_t i = 0; i < accepted; i++)
		job_receive(1, 0, 0, 0, 4 * KIB, 0);
	cluster_settle();
	assert_int_equal(unfinished(), 0);
	assert_ended(send, 0);
}

static void the_link_is_told_of_every_inject_and_of_no_send(void **state)
{
	/* Enough to use up the poll budget, so that some injects miss the fast path. */
	const size_t injects = 2 * PEER_POLL_BUDGET / (4 * KIB);

	sim.weather.needs_acks = true;
	sim.weather.eager_size = 4 * KIB;
	exchange(0, 1, 8);
	exchange(0, 1, 4 * KIB);
	assert_int_equal(sim.completed, 0);
	for (size_t i = 0; i < injects; i++) {
		assert_non_null(job_inject(0, 1, 0, 4 * KIB));
		cluster_settle();
	}
	assert_int_equal(sim.completed, injects);
}

static void an_inject_needs_no_later_call(void **state)
{
	struct job *receive = job_receive(1, 0, 5, 0, 8, 0), *send;

	exchange(0, 1, 8);
	send = job_inject(0, 1, 5, 8);
	cluster.hosts[0].asleep = true;
	cluster_settle();
	assert_received(receive, send);
}

static void a_flood_is_throttled_and_released(void **state)
{
	const struct transport *port = context_of(cluster.hosts[1].ep)->transport;
	const size_t budget = 512 * KIB, size = 8 * KIB;
	struct job *sends[400];

	cluster.hosts[1].settings->unexpected_size = budget;
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] = job_send(0, 1, 0, size, 0);
	cluster_settle();
	assert_in_range(port->held_bytes, budget, budget + 2 * sim.weather.capacity);
	assert_int_equal(sim.frames[OP_THROTTLE], 1);
	/* Behind all that is unmatched. */
	exchange(0, 1, 8);
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
		struct job *receive = job_receive(1, 0, ANY_TAG, size, 0);

		cluster_settle();
		assert_received(receive, sends[i]);
	}
	assert_int_equal(port->held_bytes, 0);
	sends[0] = job_send(0, 1, 0, size, 0);
	cluster_settle();
	assert_ended(sends[0], 0);
}

static void each_level_of_completion_waits_for_its_own_event(void **state)
{
	struct job *copied, *delivered, *matched, *fenced;

	exchange(0, 1, 8);
	cluster.hosts[1].asleep = true;
	copied = job_send(0, 1, 0, 8, 0);
	delivered = job_send(0, 1, 0, 8, FI_DELIVERY_COMPLETE);
	matched = job_send(0, 1, 1, 8, FI_MATCH_COMPLETE);
	fenced = job_write(0, 1, REGION_KEY, 0, 8, FI_FENCE);
	cluster_settle();
	assert_true(copied->done && !delivered->done);
	cluster.hosts[1].asleep = false;
	cluster_settle();
	assert_true(delivered->done && !matched->done);
	assert_int_equal(sim.frames[OP_WRITE], 0);
	job_receive(1, 0, 1, 0, 8, 0);
	cluster_settle();
	assert_ended(matched, 0);
	assert_ended(fenced, 0);
}

static void move_long_payloads(void)
{
	struct job *first = job_write(0, 1, REGION_KEY, 0, LONG, 0);
	struct job *read = job_read(0, 1, REGION_KEY, 0, LONG);
	struct job *second = job_write(0, 1, REGION_KEY, 0, LONG, 0);
	struct job *last = job_write(0, 1, REGION_KEY, LONG - 8, 8, 0);

	exchange(0, 1, LONG);
	assert_int_equal(unfinished(), 0);
	assert_memory_equal(read->buffer, pattern(first->number), LONG);
	assert_memory_equal(cluster.hosts[1].region, pattern(second->number), LONG - 8);
	assert_memory_equal(cluster.hosts[1].region + LONG - 8, pattern(last->number), 8);
	assert_int_equal(sim.registrations, 0);
}

static void zcopies_replace_frames_and_keep_the_order(void **state)
{
	cluster.whole_buffers = true;
	sim.weather.zcopy_size = 32 * KIB;
	move_long_payloads();
	sim.weather.lending = 100;
	move_long_payloads();
	assert_int_equal(sim.zcopies, 8);
	assert_int_equal(sim.frames[OP_DATA] + sim.frames[OP_MORE], 0);
}

static void frames_replace_zcopies_that_are_refused(void **state)
{
	cluster.whole_buffers = true;
	sim.weather.zcopy_size = 32 * KIB;
	sim.weather.refusals = 50;
	for (int i = 0; i < 10; i++)
		move_long_payloads();
	assert_in_range(sim.zcopies, 1, 39);
	assert_true(sim.frames[OP_CTS] && sim.frames[OP_MORE]);
}

static void a_bad_frame_ends_its_channel_alone(void **state)
{
	static const struct {
		uint64_t control, tag, data;
		size_t size;
		uint64_t words[7];
	} frames[] = {
		{ .control = OPCODES },
		{ .control = OP_HELLO, .tag = WIRE_MAGIC, .data = WIRE_VERSION, .size = 28 },
		{ .control = OP_ACK | UINT64_C(1) << FRAME_ACKS_SHIFT },
		{ .control = OP_FAIL },
		{ .control = OP_MESSAGE | FRAME_QUEUE_MASK },
		{ .control = OP_MESSAGE | 1 << FRAME_CONTEXT_SHIFT },
		{ .control = OP_LONG_MESSAGE, .size = 8 },
		{ .control = OP_LONG_MESSAGE, .size = 8, .words = { EAGER_LIMIT + 1 } },
		{ .control = OP_RTS, .size = 31 },
		{ .control = OP_MORE, .size = 1 },
		{ .control = OP_DATA, .tag = 1, .size = 1 },
		{ .control = OP_CTS, .size = 8, .words = { 1 } },
		{ .control = OP_DONE, .tag = UINT64_MAX },
		{ .control = OP_WRITE, .tag = IOV_LIMIT + 1, .size = 56 },
		{ .control = OP_WRITE, .tag = 1, .size = 25, .words = { 0, 8, REGION_KEY } },
		{ .control = OP_READ, .tag = 2, .size = 48, .words = { 0, UINT64_MAX, 0, 0, 1 } },
		{ .control = OP_ATOMIC, .tag = 0xff << ACCESS_DATATYPE_SHIFT },
	};

	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		struct job *directed;
		uint64_t words[7];

		for (size_t word = 0; word < ARRAY_SIZE(words); word++)
			words[word] = htole64(frames[i].words[word]);
		sim_raw_connect(1);
		raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
		cluster_settle();
		directed = job_receive(0, RAW_PEER, ANY_TAG, 8, 0);
		assert_false(sim_raw_dropped());
		sim_raw_frame(frames[i].control, frames[i].tag, frames[i].data, words,
			      frames[i].size);
		exchange(1, 0, 8);
		if (!sim_raw_dropped())
			fail_msg("frame %zu was taken", i);
		assert_ended(directed, FI_EPROTO);
		sim_raw_close();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(frames_may_come_a_byte_at_a_time),
		TEST(a_receive_may_be_posted_in_mid_message),
		TEST(an_empty_message_may_be_taken_before_its_padding_ends),
		TEST(a_death_inside_the_padding_loses_an_empty_message),
		TEST(a_burst_makes_a_pass_as_seldom_as_its_link_asks),
		cmocka_unit_test(epoll_is_asked_on_request_even_twice_in_one_tick),
		TEST(every_frame_of_a_message_but_the_last_says_that_more_follows),
		TEST(a_stalled_peer_holds_up_no_other),
		TEST(the_link_is_told_of_every_inject_and_of_no_send),
		TEST(an_inject_needs_no_later_call),
		TEST(a_flood_is_throttled_and_released),
		TEST(each_level_of_completion_waits_for_its_own_event),
		TEST(zcopies_replace_frames_and_keep_the_order),
		TEST(frames_replace_zcopies_that_are_refused),
		TEST(a_bad_frame_ends_its_channel_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
