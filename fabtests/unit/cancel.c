/* What a cancellation or a close tells the peer at each stage: RECALL, ABORT and UNLOAD. */
#include "situation.h"

/* It ends at once, whatever the peer is doing. */
static void cancel(struct job *job)
{
	require(!fi_cancel(&cluster.hosts[job->host].ep->fid, job));
	host_poll(job->host);
	assert_ended(job, FI_ECANCELED);
}

/* Both sides agree on what has ended, so their first connection still serves. */
static void assert_clean(size_t recalls, size_t aborts)
{
	cluster.hosts[1].asleep = false;
	cluster_settle();
	assert_nothing_waits(1);
	exchange(0, 1, LONG);
	assert_int_equal(sim.frames[OP_RECALL], recalls);
	assert_int_equal(sim.frames[OP_ABORT], aborts);
	assert_int_equal(sim.frames[OP_HELLO], 2);
}

static struct job *offer(void)
{
	struct job *send = job_send(0, 1, 0, LONG, 0);

	cluster_settle();
	assert_int_equal(sim.frames[OP_RTS], 1);
	return send;
}

static struct job *claim(size_t size)
{
	struct job *job = job_receive(1, 0, ANY_TAG, size, FI_PEEK | FI_CLAIM);

	host_poll(1);
	assert_ended(job, 0);
	return job;
}

static void a_send_that_has_not_started_leaves_no_trace(void **state)
{
	cancel(job_send(0, 1, 0, LONG, 0));
	assert_clean(0, 0);
}

static void an_unmatched_offer_is_recalled(void **state)
{
	cancel(offer());
	assert_clean(1, 0);
}

static void a_claimed_offer_that_is_recalled_fails_its_receive(void **state)
{
	struct job *send = offer(), *receive = claim(LONG);

	cancel(send);
	cluster_settle();
	job_take_claimed(receive, 0);
	assert_clean(1, 0);
	assert_ended(receive, FI_EREMOTEIO);
}

static void a_recall_that_crosses_the_match_ends_in_an_abort(void **state)
{
	struct job *send = offer(), *receive = job_receive(1, 0, ANY_TAG, LONG, 0);

	cancel(send);
	assert_clean(1, 1);
	assert_ended(receive, FI_EREMOTEIO);
}

/* From here on the link takes one frame, and no more until host 1 wakes. */
static void stall(void)
{
	sim.weather.capacity = KIB;
	cluster.hosts[1].asleep = true;
}

static void a_payload_that_is_under_way_is_aborted(void **state)
{
	struct job *send = offer(), *receive = job_receive(1, 0, ANY_TAG, LONG, 0);

	stall();
	cluster_settle();
	assert_int_equal(sim.frames[OP_DATA], 1);
	cancel(send);
	assert_clean(0, 1);
	assert_ended(receive, FI_EREMOTEIO);
}

static void a_long_eager_message_is_aborted_matched_or_not(void **state)
{
	struct job *receive;

	sim.weather.eager_size = LONG;
	exchange(0, 1, 8);
	receive = job_receive(1, 0, ANY_TAG, LONG, 0);
	for (size_t aborts = 1; aborts <= 2; aborts++) {
		stall();
		cancel(job_send(0, 1, 0, LONG, 0));
		assert_clean(0, aborts);
		assert_ended(receive, FI_EREMOTEIO);
	}
}

static void a_cancelled_write_brings_only_its_own_bytes(void **state)
{
	const char *region = cluster.hosts[1].region;
	struct job *write;

	exchange(0, 1, 8);
	stall();
	sim.weather.lending = 100;
	sim.weather.capacity = CHANNEL_FRAME_MIN;
	write = job_write(0, 1, REGION_KEY, 0, LONG, FI_REMOTE_CQ_DATA);
	/* The link has all its frames and has written none, so they go out from copies. */
	cancel(write);
	assert_clean(0, 0);
	require(!memcmp(region, pattern(write->number), LONG));
	assert_int_equal(cluster.hosts[1].remote_events, 1);

	stall();
	sim.weather.lending = 0;
	write = job_write(0, 1, REGION_KEY, 0, LONG, FI_REMOTE_CQ_DATA);
	cancel(write);
	assert_clean(0, 1);
	require(!memcmp(region, pattern(write->number), CHANNEL_FRAME_MIN));
	assert_int_equal(cluster.hosts[1].remote_events, 1);
}

static void a_cancelled_read_writes_nothing_more(void **state)
{
	struct job *read;

	exchange(0, 1, 8);
	read = job_read(0, 1, REGION_KEY, 0, LONG);
	cancel(read);
	memcpy(read->buffer, pattern(0), LONG);
	assert_clean(0, 0);
	require(!memcmp(read->buffer, pattern(0), LONG));
}

/* Host 1 throttles host 0, whose inject is therefore only offered. */
static struct job *held_inject(void)
{
	struct job *inject;

	cluster.hosts[1].settings->unexpected_size = 1;
	job_send(0, 1, 1, 8, 0);
	cluster_settle();
	inject = job_inject(0, 1, 0, 100);
	job_receive(1, 0, 1, 0, 8, 0);
	host_poll(1);
	assert_int_equal(sim.frames[OP_RTS], 1);
	return inject;
}

static void close_sender(void)
{
	host_close(0);
	assert_int_equal(sim.frames[OP_UNLOAD], 1);
	assert_int_equal(cluster.hosts[0].inject_errors, 0);
}

static void a_close_unloads_an_unmatched_inject(void **state)
{
	struct job *inject = held_inject(), *receive;

	close_sender();
	cluster_settle();
	receive = job_receive(1, 0, ANY_TAG, 100, 0);
	cluster_settle();
	assert_received(receive, inject);
}

static void a_close_unloads_a_claimed_inject(void **state)
{
	struct job *inject = held_inject(), *receive = claim(100);

	close_sender();
	cluster_settle();
	job_take_claimed(receive, 0);
	cluster_settle();
	assert_received(receive, inject);
}

static void an_unload_that_crosses_the_match_delivers_once(void **state)
{
	struct job *inject = held_inject(), *receive = job_receive(1, 0, ANY_TAG, 100, 0);

	close_sender();
	cluster_settle();
	assert_received(receive, inject);
	assert_int_equal(sim.frames[OP_DATA], 1);
	assert_nothing_waits(1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_send_that_has_not_started_leaves_no_trace),
		TEST(an_unmatched_offer_is_recalled),
		TEST(a_claimed_offer_that_is_recalled_fails_its_receive),
		TEST(a_recall_that_crosses_the_match_ends_in_an_abort),
		TEST(a_payload_that_is_under_way_is_aborted),
		TEST(a_long_eager_message_is_aborted_matched_or_not),
		TEST(a_cancelled_write_brings_only_its_own_bytes),
		TEST(a_cancelled_read_writes_nothing_more),
		TEST(a_close_unloads_an_unmatched_inject),
		TEST(a_close_unloads_a_claimed_inject),
		TEST(an_unload_that_crosses_the_match_delivers_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
