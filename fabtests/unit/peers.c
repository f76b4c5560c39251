/* How the engine meets peers and loses them, over the simulated link. */
#include "protocol/endpoint/context.h"
#include "situation.h"

static void crossed_connections_keep_the_order_and_become_one(void **state)
{
	size_t crossings = 0;

	for (uint64_t seed = 1; seed <= 200; seed++) {
		struct job *sends[2][12];

		restart_in_weather(seed);
		for (size_t i = 0; i < ARRAY_SIZE(sends[0]); i++) {
			for (int host = 0; host < 2; host++)
				sends[host][i] = job_send(host, !host, 0, sim_random(20 * KIB), 0);
			host_poll((int)sim_random(2));
		}
		for (size_t i = 0; i < 2 * ARRAY_SIZE(sends[0]); i++) {
			struct job *receive = job_receive(i % 2, !(i % 2), ANY_TAG, 20 * KIB, 0);

			cluster_settle();
			assert_received(receive, sends[!(i % 2)][i / 2]);
		}
		assert_int_equal(unfinished(), 0);
		assert_int_equal(sim.channels, 2);
		crossings += sim.frames[OP_GOODBYE];
	}
	assert_in_range(crossings, 50, 199);
}

static void a_restart_in_mid_crossing_still_leaves_one_connection(void **state)
{
	job_send(0, 1, 0, 8, 0);
	host_poll(0);
	cluster.hosts[1].asleep = true;
	cluster.hosts[0].settings->linger = 0;
	host_close(0);
	host_open(0);
	job_send(0, 1, 0, 8, 0);
	host_poll(0);
	sim.weather.instant = true;
	job_send(1, 0, 0, 8, 0);
	cluster.hosts[1].asleep = false;
	cluster_settle();
	assert_int_equal(unfinished(), 0);
	assert_int_equal(sim.channels, 2);
}

static void a_late_hello_from_a_predecessor_takes_nothing_over(void **state)
{
	for (int peer = 1; peer <= 2; peer++) {
		/* Either side may have made the connection that is in use. */
		exchange(peer == 1 ? 0 : peer, peer == 1 ? peer : 0, 8);
		sim_raw_connect(1);
		raw_greet(FI_EP_RDM, (uint32_t)peer + 1);
		cluster_settle();
		exchange(0, peer, 8);
		sim_raw_close();
		cluster_settle();
		exchange(0, peer, 8);
	}
}

static void a_late_hello_wins_no_crossing(void **state)
{
	struct job *first;

	/* Host 0 has the lower address, so a connection in its name would be the one to keep. */
	cluster.hosts[0].asleep = true;
	first = job_send(1, 0, 0, 8, 0);
	cluster_settle();
	sim_raw_connect(2);
	raw_greet(FI_EP_RDM, 1);
	cluster_settle();
	cluster.hosts[0].asleep = false;
	cluster_settle();
	assert_ended(first, 0);
	exchange(1, 0, 8);
	sim_raw_close();
}

static void a_standby_that_was_opened_first_is_the_successor(void **state)
{
	struct fi_info *info = host_info(1, FI_EP_RDM);
	struct host *host = &cluster.hosts[1];
	struct fid_ep *standby, *predecessor;
	uint64_t before;

	require(!fi_close(&host->ep->fid));
	require(!fi_endpoint(host->domain, info, &standby, NULL));
	require(!fi_endpoint(host->domain, info, &predecessor, NULL));
	host_enable(1, predecessor);
	before = context_of(predecessor)->transport->incarnation;
	require(!fi_close(&predecessor->fid));
	host_enable(1, standby);
	assert_true(context_of(standby)->transport->incarnation > before);
	exchange(1, 0, 8);
	fi_freeinfo(info);
}

static void death_at_any_moment_ends_every_operation(void **state)
{
	size_t lost_paddings = 0;

	for (uint64_t seed = 1; seed <= WEATHERS; seed++) {
		for (size_t steps = 0, cut_short = 1; cut_short; steps++) {
			int victim = (int)(steps + seed) % 2;

			restart_in_weather(seed);
			exchange(0, 1, 8);
			post_every_kind(0, 1, 70 * KIB);
			post_every_kind(1, 0, 70 * KIB);
			for (size_t i = 0; i < steps; i++)
				host_poll(i % 2);
			cut_short = unfinished();
			host_kill(victim);
			cluster_settle();
			require(!unfinished() && !sim.channels && !sim.registrations);
			lost_paddings += sim.lost_paddings;
			host_open(victim);
			cluster_settle();
			exchange(!victim, victim, 8);
		}
	}
	assert_true(lost_paddings > 0);
}

static void calls_toward_a_dead_peer_fail_and_others_go_on(void **state)
{
	struct job *directed = job_receive(0, 1, 1, 0, 8, 0);
	struct job *any = job_receive(0, FI_ADDR_UNSPEC, 1, 0, 8, 0), *job;

	exchange(0, 1, 8);
	host_kill(1);
	cluster_settle();
	assert_ended(directed, FI_ECONNRESET);
	directed = job_receive(0, 1, 1, 0, 8, 0);
	job = job_send(0, 1, 1, 8, 0);
	cluster_settle();
	assert_ended(directed, FI_ECONNREFUSED);
	assert_ended(job, FI_ECONNREFUSED);
	assert_null(job_inject(0, 1, 1, 8));
	cluster_settle();
	assert_ended(job_inject(0, 1, 1, 8), FI_ECONNREFUSED);
	job = job_send(2, 0, 1, 8, 0);
	cluster_settle();
	assert_received(any, job);
}

static void a_dead_peer_is_remembered_though_it_only_sent(void **state)
{
	struct job *any = job_receive(0, FI_ADDR_UNSPEC, 1, 0, 8, 0), *directed;
	struct job *send = job_send(1, 0, 1, 8, 0);

	cluster_settle();
	assert_received(any, send);
	host_kill(1);
	cluster_settle();
	directed = job_receive(0, 1, 1, 0, 8, 0);
	cluster_settle();
	assert_ended(directed, FI_ECONNREFUSED);
}

static void a_late_peer_has_its_grace_and_no_more(void **state)
{
	for (uint64_t seed = 1; seed <= WEATHERS; seed++) {
		struct job *late, *never;

		restart_in_weather(seed);
		host_close(1);
		late = job_send(0, 1, 0, 8, 0);
		never = job_send(0, 2, 0, 8, 0);
		cluster_wait(cluster.hosts[0].settings->connect_timeout - SECOND);
		assert_false(late->done || never->done);
		host_open(1);
		cluster_wait(2 * SECOND);
		assert_ended(late, 0);
		assert_ended(never, FI_ECONNREFUSED);
	}
}

static void closing_at_any_moment_delivers_what_was_accepted(void **state)
{
	static const size_t sizes[] = { 8, LONG, 0, 10 * KIB, 70 * KIB, 8 };

	for (uint64_t seed = 1; seed <= WEATHERS; seed++) {
		for (int steps = 0; steps < 10; steps++) {
			struct job *sends[ARRAY_SIZE(sizes)], *receives[ARRAY_SIZE(sizes)];
			struct job *write, *spare;

			restart_in_weather(seed);
			for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
				receives[i] = job_receive(1, 0, ANY_TAG, LONG, 0);
				sends[i] = job_send(0, 1, 0, sizes[i], 0);
			}
			write = job_write(0, 1, REGION_KEY, 0, LONG, 0);
			spare = job_receive(1, 0, ANY_TAG, 8, 0);
			for (int i = 0; i < steps; i++)
				cluster_step();
			host_close(0);
			cluster_wait(60 * SECOND);
			for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
				assert_received(receives[i], sends[i]);
			require(!memcmp(cluster.hosts[1].region, pattern(write->number), LONG));
			/* Its peer left in good order, and may come back. */
			require(!spare->done && !sim.channels);
		}
	}
}

static void closing_gives_up_after_the_linger_time(void **state)
{
	uint64_t deadline = sim.now + cluster.hosts[0].settings->linger;
	struct job *send = job_send(0, 1, 0, LONG, 0), *claim;

	cluster_settle();
	claim = job_receive(1, 0, ANY_TAG, LONG, FI_PEEK | FI_CLAIM);
	host_close(0);
	assert_in_range(sim.now, deadline, deadline + SECOND);
	assert_ended(send, FI_ECANCELED);
	cluster_settle();
	assert_ended(claim, 0);
	job_take_claimed(claim, 0);
	cluster_settle();
	assert_ended(claim, FI_ECONNRESET);
}

static void a_refused_handshake_fails_what_was_sent_behind_it(void **state)
{
	struct job *send = job_send(0, RAW_PEER, 0, 8, 0);

	cluster_settle();
	assert_int_equal(sim.frames[OP_MESSAGE], 1);
	sim_raw_frame(OP_GOODBYE, WIRE_MAGIC, GOODBYE_WRONG_KEY, NULL, 0);
	cluster_settle();
	assert_ended(send, FI_EACCES);
}

static void a_silent_connection_is_dropped_in_time(void **state)
{
	sim_raw_connect(1);
	sim_raw_write("Weft", 4);
	cluster_wait(cluster.hosts[0].settings->connect_timeout - SECOND);
	assert_false(sim_raw_dropped());
	cluster_wait(2 * SECOND);
	assert_true(sim_raw_dropped());
}

static void keep_busy(void)
{
}

/* It gets more looks, since its handshake could be behind other input. */
static void a_busy_listener_drops_a_silent_connection_too(void **state)
{
	int looks = 0;

	sim_raw_connect(1);
	cluster_settle();
	sim.meanwhile = keep_busy;
	sim.now += cluster.hosts[0].settings->connect_timeout;
	for (; looks < 1000 && !sim_raw_dropped(); looks++) {
		sim.now += 2 * MILLISECOND;
		cluster_step();
	}
	sim.meanwhile = NULL;
	assert_int_equal(looks, 64 + 1);
}

/* Each attempt is reset before its handshake has left, while host 0 is away. */
static int count_resets(const struct job *send, int most)
{
	int resets = 0;

	sim.weather.refusals = 100;
	for (; resets < most && !send->done; resets++) {
		sim.now += SECOND;
		for (int i = 0; i < 2; i++)
			host_poll(0);
		sim.now += cluster.hosts[0].settings->connect_timeout;
		sim_cut(1, 2);
		for (int i = 0; i < 2; i++)
			host_poll(0);
	}
	sim.weather.refusals = 0;
	return resets;
}

static void a_sender_that_is_always_away_retries_often_but_not_for_ever(void **state)
{
	struct job *send = job_send(0, 1, 0, 8, 0);

	assert_int_equal(count_resets(send, 1000), 16 + 1);
	assert_ended(send, FI_ECONNRESET);
	send = job_send(0, 1, 0, 8, 0);
	assert_int_equal(count_resets(send, 16), 16);
	cluster_wait(SECOND);
	assert_ended(send, 0);
}

static void a_peer_that_dies_unanswered_is_remembered(void **state)
{
	struct job *directed;

	sim.now += 3600 * SECOND;
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	sim_raw_close();
	sim_kill(SIM_RAW_ADDRESS);
	cluster_settle();
	directed = job_receive(0, RAW_PEER, ANY_TAG, 8, 0);
	cluster_settle();
	assert_ended(directed, FI_ECONNREFUSED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(crossed_connections_keep_the_order_and_become_one),
		TEST(a_restart_in_mid_crossing_still_leaves_one_connection),
		TEST(a_late_hello_from_a_predecessor_takes_nothing_over),
		TEST(a_late_hello_wins_no_crossing),
		TEST(a_standby_that_was_opened_first_is_the_successor),
		TEST(death_at_any_moment_ends_every_operation),
		TEST(calls_toward_a_dead_peer_fail_and_others_go_on),
		TEST(a_dead_peer_is_remembered_though_it_only_sent),
		TEST(a_late_peer_has_its_grace_and_no_more),
		TEST(closing_at_any_moment_delivers_what_was_accepted),
		TEST(closing_gives_up_after_the_linger_time),
		TEST(a_refused_handshake_fails_what_was_sent_behind_it),
		TEST(a_silent_connection_is_dropped_in_time),
		TEST(a_busy_listener_drops_a_silent_connection_too),
		TEST(a_sender_that_is_always_away_retries_often_but_not_for_ever),
		TEST(a_peer_that_dies_unanswered_is_remembered),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
