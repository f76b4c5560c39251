/* Sessions that lose their connections, over the simulated link. */
#include "protocol/endpoint/context.h"
#include "protocol/session/exit.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/request.h"
#include "situation.h"

#define PAST_ALL_PATIENCE 200 /* seconds */

/* In steps, since each timer fires at most once in one. */
static void wait_seconds(int seconds)
{
	for (int i = 0; i < seconds; i++)
		cluster_wait(SECOND);
}

/* Returns a send from host 0 that has completed, and that the outage has kept from host 1. */
static struct job *begin_outage(int opener)
{
	struct job *send;

	restart_with_sessions(1, NULL, NULL);
	exchange(opener, !opener, 8);
	send = job_send(0, 1, 0, 8, 0);
	sim.unreachable = 2;
	sim_cut(1, 2);
	host_poll(0);
	assert_ended(send, 0);
	return send;
}

static void an_outage_of_two_minutes_is_ridden_out(void **state)
{
	for (int opener = 0; opener < 2; opener++) {
		struct job *send = begin_outage(opener);
		struct job *receive = job_receive(1, 0, ANY_TAG, 8, 0);

		post_every_kind(0, 1, LONG);
		wait_seconds(120);
		assert_false(receive->done);
		sim.unreachable = 0;
		wait_seconds(1);
		assert_received(receive, send);
		list_for_each(&cluster.jobs, struct job, job, entry)
			assert_ended(job, 0);
		assert_int_equal(cluster.hosts[0].inject_errors + cluster.hosts[1].inject_errors,
				 0);
	}
}

static void expect_the_error_first(struct job *job)
{
	if (job->host == 1 && (job->flags & FI_RECV) && !job->result.err)
		assert_int_equal(cluster.hosts[1].receive_errors, 1);
}

static size_t failed_sends(void)
{
	size_t count = 0;

	list_for_each(&cluster.jobs, struct job, job, entry)
		count += job->host == 0 && (job->flags & FI_SEND) && job->result.err;
	return count;
}

/* Each program hears of the lost send once, and the receiver before it gets another. */
static void assert_loss_is_reported(void)
{
	cluster.observe = expect_the_error_first;
	exchange(0, 1, 8);
	wait_seconds(1);
	exchange(0, 1, 8);
	assert_int_equal(cluster.hosts[0].inject_errors + failed_sends(), 1);
	assert_int_equal(cluster.hosts[0].receive_errors, 0);
	assert_int_equal(cluster.hosts[1].inject_errors, 1);
}

static void a_longer_outage_ends_with_errors_on_both_sides(void **state)
{
	for (int variant = 0; variant < 4; variant++) {
		struct job *directed;

		begin_outage(variant % 2);
		directed = job_receive(1, 0, ANY_TAG, 8, 0);
		wait_seconds(PAST_ALL_PATIENCE);
		assert_ended(directed, FI_ETIMEDOUT);
		assert_int_equal(cluster.hosts[0].inject_errors, 1);
		sim.unreachable = 0;
		if (variant / 2)
			exchange(1, 0, 8);
		assert_loss_is_reported();
	}
}

static void ignore_outcome(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
}

/* A join goes on after such a failure, so the program would never hear of it. */
static void a_failed_message_of_a_collective_does_not_hide_a_loss(void **state)
{
	static struct completion_hook hook = { ignore_outcome };
	struct request probe = { .flags = FI_COLLECTIVE | FI_SEND | FI_DELIVERY_COMPLETE |
					  COMPLETE_BY_HOOK,
				 .context = &hook,
				 .address = 1 };

	begin_outage(0);
	assert_int_equal(request_start(context_of(cluster.hosts[0].ep), &probe), 0);
	wait_seconds(PAST_ALL_PATIENCE);
	assert_int_equal(cluster.hosts[0].inject_errors, 1);
}

static void a_second_outage_does_not_hide_the_first_loss(void **state)
{
	begin_outage(0);
	wait_seconds(PAST_ALL_PATIENCE);
	sim.unreachable = 0;
	/* Host 0 accepts a new session, and its handshake is held back until that is cut too. */
	job_send(1, 0, 1, 8, 0);
	cluster.hosts[0].asleep = true;
	cluster_settle();
	cluster.hosts[0].asleep = false;
	sim.weather.refusals = 100;
	for (int i = 0; i < 5; i++)
		host_poll(0);
	sim.unreachable = 2;
	sim_cut(1, 2);
	sim.weather.refusals = 0;
	wait_seconds(PAST_ALL_PATIENCE);
	sim.unreachable = 0;
	assert_int_equal(cluster.hosts[1].receive_errors, 0);
	exchange(0, 1, 8);
	assert_int_equal(cluster.hosts[1].receive_errors, 1);
}

static void a_close_that_cannot_deliver_waits_and_then_says_so(void **state)
{
	for (int bounded = 0; bounded < 2; bounded++) {
		uint64_t start;

		begin_outage(0);
		start = sim.now;
		if (bounded)
			cluster.hosts[0].settings->delivery_linger = 10 * SECOND;
		host_close(0);
		assert_in_range((sim.now - start) / SECOND, bounded ? 10 : 120, bounded ? 11 : 150);
		assert_int_equal(cluster.hosts[0].inject_errors, 1);
	}
}

static void a_first_connection_rides_out_an_outage_too(void **state)
{
	struct job *lucky, *late;

	restart_with_sessions(1, NULL, NULL);
	sim.unreachable = 2;
	lucky = job_send(0, 1, 0, 8, 0);
	wait_seconds(120);
	sim.unreachable = 0;
	wait_seconds(1);
	assert_ended(lucky, 0);

	restart_with_sessions(1, NULL, NULL);
	sim.unreachable = 2;
	late = job_send(0, 1, 0, 8, 0);
	wait_seconds(PAST_ALL_PATIENCE);
	assert_ended(late, FI_ETIMEDOUT);
}

/* Host 1 gives the session up, while host 0 computes and still has it. */
static void sleep_through_outage(int opener)
{
	begin_outage(opener);
	cluster.hosts[0].asleep = true;
	wait_seconds(PAST_ALL_PATIENCE);
	sim.unreachable = 0;
	cluster.hosts[0].asleep = false;
}

static void a_sender_that_was_given_up_learns_of_its_loss_unasked(void **state)
{
	for (int opener = 0; opener < 2; opener++) {
		sleep_through_outage(opener);
		wait_seconds(1);
		assert_int_equal(cluster.hosts[0].inject_errors, 1);
		assert_int_equal(cluster.hosts[1].receive_errors, 1);
		assert_loss_is_reported();
	}
}

static void a_loss_is_reported_though_the_next_session_has_begun(void **state)
{
	for (int opener = 0; opener < 2; opener++) {
		sleep_through_outage(opener);
		sim.weather.instant = true;
		job_send(1, 0, 1, 8, 0);
		host_poll(1);
		host_poll(0);
		/* This one may be lost too, but must not arrive ahead of the error. */
		cluster.observe = expect_the_error_first;
		job_receive(1, FI_ADDR_UNSPEC, 2, 0, 8, 0);
		job_send(0, 1, 2, 8, FI_INJECT);
		wait_seconds(1);
		assert_loss_is_reported();
	}
}

static void a_restarted_peer_hears_of_no_loss(void **state)
{
	begin_outage(0);
	host_kill(1);
	host_open(1);
	sim.unreachable = 0;
	wait_seconds(1);
	exchange(0, 1, 8);
	assert_int_equal(cluster.hosts[0].inject_errors + cluster.hosts[1].inject_errors, 0);
}

static void cut_after(int polls)
{
	struct job * xor = job_xor(0, 1, REGION_KEY, 0, 64, 0), *sends[3];

	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] = job_send(0, 1, 0, i % 2 ? LONG : 8, i ? 0 : FI_INJECT);
	for (int i = 0; i < polls; i++)
		host_poll(i % 2);
	sim_cut(1, 2);
	wait_seconds(1);
	assert_ended(xor, 0);
	require(!memcmp(cluster.hosts[1].region, pattern(xor->number), 64));
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++) {
		struct job *receive = job_receive(1, 0, ANY_TAG, LONG, 0);

		cluster_settle();
		assert_ended(sends[i], 0);
		assert_received(receive, sends[i]);
	}
	assert_nothing_waits(1);
}

static void a_cut_before_the_first_answer_loses_and_doubles_nothing(void **state)
{
	size_t renewals = 0;

	for (uint64_t seed = 0; seed < 240; seed++) {
		const char *key = seed % 2 ? "key" : NULL;

		restart_with_sessions(seed, key, key);
		/* A peer that has been up gets no grace period, and must not need one. */
		if (seed / 2 % 2) {
			exchange(0, 1, 8);
			host_close(1);
			host_open(1);
			cluster_settle();
		}
		sim.frames[OP_ATOMIC] = 0;
		cut_after((int)(seed / 4 % 6));
		renewals += sim.frames[OP_ATOMIC] > 1;
	}
	assert_true(renewals > 0);
}

/* Host 0's connection to the raw end breaks before it has answered. */
static void refuse_to_resume(enum goodbye reason)
{
	struct wire_resume resume;
	struct wire_hello hello;

	raw_expect(OP_HELLO, &hello, sizeof(hello));
	raw_expect(OP_MESSAGE, NULL, 0);
	sim_raw_close();
	raw_expect(OP_RESUME, &resume, sizeof(resume));
	assert_memory_equal(&resume.token, &hello.token, sizeof(hello.token));
	assert_int_equal(le32toh(resume.flags), RESUME_FROM_OPENER | RESUME_UNANSWERED);
	sim_raw_frame(OP_GOODBYE, WIRE_MAGIC, reason, NULL, 0);
	sim_raw_close();
	wait_seconds(1);
}

static void requests_go_again_only_if_the_peer_never_had_them(void **state)
{
	struct job *send;

	restart_with_sessions(1, NULL, NULL);
	send = job_send(0, RAW_PEER, 0, 8, 0);
	refuse_to_resume(GOODBYE_UNKNOWN);
	assert_false(send->done);
	refuse_to_resume(GOODBYE_ENDED);
	assert_ended(send, FI_ECONNRESET);
	assert_null(sim.raw);
}

static void a_hello_that_comes_after_its_resumption_is_dropped(void **state)
{
	struct job *receive;

	restart_with_sessions(1, NULL, NULL);
	receive = job_receive(0, FI_ADDR_UNSPEC, ANY_TAG, 8, 0);
	cluster.raw_token = (struct token){ "late" };
	sim_raw_connect(1);
	raw_resume(0, 0, RESUME_FROM_OPENER | RESUME_UNANSWERED);
	raw_expect_goodbye(GOODBYE_UNKNOWN);
	sim_raw_connect(1);
	raw_greet_again(FI_EP_RDM, SIM_RAW_ADDRESS);
	sim_raw_frame(OP_MESSAGE | QUEUE_TAGGED << FRAME_QUEUE_SHIFT, 0, 0, "stale", 5);
	cluster_settle();
	assert_true(sim_raw_dropped());
	assert_false(receive->done);
}

static void an_acceptor_remembers_a_session_that_it_ended_unheard(void **state)
{
	struct job *receive;

	restart_with_sessions(1, NULL, NULL);
	receive = job_receive(0, FI_ADDR_UNSPEC, ANY_TAG, 8, 0);
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	sim_raw_frame(OP_MESSAGE | QUEUE_TAGGED << FRAME_QUEUE_SHIFT, 0, 0, "once", 4);
	sim_raw_close();
	sim_kill(SIM_RAW_ADDRESS);
	wait_seconds(1);
	assert_ended(receive, 0);
	assert_int_equal(sim.channels, 0);
	sim_raw_connect(1);
	raw_resume(0, 0, RESUME_FROM_OPENER | RESUME_UNANSWERED);
	raw_expect_goodbye(GOODBYE_ENDED);
}

static void only_the_right_token_resumes_a_session(void **state)
{
	restart_with_sessions(1, NULL, NULL);
	/* Host 0 keeps trying this address, so the session waits. */
	sim.unreachable = 3;
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, 3);
	raw_expect(OP_HELLO, NULL, 0);
	sim_raw_close();
	for (size_t i = 0; i < sizeof(cluster.raw_token); i++) {
		cluster.raw_token.bytes[i] ^= 1;
		sim_raw_connect(1);
		raw_resume(0, 0, RESUME_FROM_OPENER);
		raw_expect_goodbye(GOODBYE_UNKNOWN);
		cluster.raw_token.bytes[i] ^= 1;
	}
	assert_int_equal(sim.resumptions, 0);
	sim_raw_connect(1);
	raw_resume(0, 0, RESUME_FROM_OPENER);
	raw_expect(OP_RESUME, NULL, 0);
	assert_int_equal(sim.resumptions, 1);
}

static void a_wrong_token_does_not_even_cut_a_connection(void **state)
{
	restart_with_sessions(1, NULL, NULL);
	exchange(0, 1, 8);
	for (uint32_t variant = 0; variant < 8; variant++) {
		sim_raw_connect(1 + variant / 4);
		raw_resume(0, 0, variant % 4);
		raw_expect_goodbye(GOODBYE_UNKNOWN);
	}
	exchange(1, 0, 8);
	assert_int_equal(sim.frames[OP_RESUME], 0);
	assert_int_equal(sim.frames[OP_HELLO], 2);
}

/* Host 1 retires its connection, and says goodbye before it has seen host 0 park that. */
static void a_retired_channel_ends_on_both_sides_though_it_is_parked(void **state)
{
	struct job *send;

	restart_with_sessions(1, NULL, NULL);
	sim.weather.instant = true;
	sim.weather.padding = 0;
	job_send(0, 1, 0, 8, 0);
	send = job_send(1, 0, 1, 0, FI_MATCH_COMPLETE);
	cluster_settle();
	assert_int_equal(sim.channels, 4);
	cluster.hosts[1].asleep = true;
	job_receive(0, 1, 1, 0, 0, 0);
	/* A frame behind the answer keeps host 1 from the end of the stream for one more pass. */
	for_each_channel(&context_of(cluster.hosts[0].ep)->transport->channels, channel,
			 transport_entry)
		transmit_control(channel, OP_THROTTLE, 0, false, NULL, 0);
	sim_run_short_of_descriptors(1);
	wait_seconds(1);
	assert_int_equal(sim.parkings, 2);
	sim.weather.piece = 1;
	cluster.hosts[1].asleep = false;
	wait_seconds(1);
	assert_ended(send, 0);
	assert_int_equal(sim.channels, 2);
}

/* Host 0 exits with the raw end's frame half read, and with a send that has yet to arrive. */
static void exit_in_mid_frame(void)
{
	cluster_settle();
	job_send(0, RAW_PEER, 0, 8, 0);
	exit_stop_using_memory(context_of(cluster.hosts[0].ep)->transport);
}

static void raw_begin_frame(uint64_t control, uint64_t tag, uint64_t data, size_t length)
{
	uint64_t words[] = { htole64(frame_with_length(control, length)), htole64(tag),
			     htole64(data) };

	sim_raw_write(words, sizeof(words));
}

static void an_exit_in_mid_hello_keeps_the_session(void **state)
{
	struct {
		struct wire_hello hello;
		uint32_t name;
	} payload = { { .name_size = htole16(sizeof(uint32_t)),
			.endpoint_type = htole16(FI_EP_RDM) },
		      SIM_RAW_ADDRESS };
	const size_t size = sizeof(payload.hello) + sizeof(payload.name);

	job_send(0, RAW_PEER, 0, 8, 0);
	cluster_settle();
	raw_begin_frame(OP_HELLO, WIRE_MAGIC, WIRE_VERSION, size);
	exit_in_mid_frame();
	sim_raw_write(&payload, size);
	cluster_settle();
	assert_false(sim_raw_dropped());
}

static void an_exit_in_mid_message_drops_it_and_still_takes_answers(void **state)
{
	struct job *receive = job_receive(0, FI_ADDR_UNSPEC, ANY_TAG, 8, 0);

	memset(receive->buffer, 0, 8);
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	raw_begin_frame(OP_MESSAGE | QUEUE_TAGGED << FRAME_QUEUE_SHIFT, 0, 0, 8);
	exit_in_mid_frame();
	sim_raw_write("too late", 8);
	raw_begin_frame(OP_GOODBYE, WIRE_MAGIC, GOODBYE_CLOSED, 1);
	cluster_settle();
	assert_false(sim_raw_dropped());
	sim_raw_write("", 1);
	cluster_settle();
	assert_true(sim_raw_dropped());
	assert_int_equal(receive->buffer[0], 0);
}

static void reads_wait_for_room_in_the_reply_window(void **state)
{
	const size_t most = REPLY_WINDOW / READ_COPY_LIMIT;

	exchange(0, 1, 8);
	cluster.hosts[1].asleep = true;
	for (size_t i = 0; i < 3 * most; i++)
		job_read(0, 1, REGION_KEY, 0, READ_COPY_LIMIT);
	cluster_settle();
	assert_in_range(sim.frames[OP_READ], most / 2, most);
	cluster.hosts[1].asleep = false;
	cluster_settle();
	list_for_each(&cluster.jobs, struct job, job, entry)
		assert_ended(job, 0);
}

static void a_peer_that_ignores_the_reply_window_is_dropped(void **state)
{
	const size_t window = REPLY_WINDOW / READ_COPY_LIMIT;
	struct wire_range range = { 0, htole64(READ_COPY_LIMIT), htole64(REGION_KEY) };
	size_t reads = 0;

	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	for (; reads < 10 * window && !sim_raw_dropped(); reads++) {
		sim_raw_frame(OP_READ, 1, 0, &range, sizeof(range));
		cluster_settle();
	}
	assert_in_range(reads, 2 * window, 5 * window);
	exchange(1, 0, 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_outage_of_two_minutes_is_ridden_out),
		TEST(a_longer_outage_ends_with_errors_on_both_sides),
		TEST(a_failed_message_of_a_collective_does_not_hide_a_loss),
		TEST(a_second_outage_does_not_hide_the_first_loss),
		TEST(a_close_that_cannot_deliver_waits_and_then_says_so),
		TEST(a_first_connection_rides_out_an_outage_too),
		TEST(a_sender_that_was_given_up_learns_of_its_loss_unasked),
		TEST(a_loss_is_reported_though_the_next_session_has_begun),
		TEST(a_restarted_peer_hears_of_no_loss),
		TEST(a_cut_before_the_first_answer_loses_and_doubles_nothing),
		TEST(requests_go_again_only_if_the_peer_never_had_them),
		TEST(a_hello_that_comes_after_its_resumption_is_dropped),
		TEST(an_acceptor_remembers_a_session_that_it_ended_unheard),
		TEST(only_the_right_token_resumes_a_session),
		TEST(a_wrong_token_does_not_even_cut_a_connection),
		TEST(a_retired_channel_ends_on_both_sides_though_it_is_parked),
		TEST(an_exit_in_mid_hello_keeps_the_session),
		TEST(an_exit_in_mid_message_drops_it_and_still_takes_answers),
		TEST(reads_wait_for_room_in_the_reply_window),
		TEST(a_peer_that_ignores_the_reply_window_is_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
