/*
 * The reliable link on a simulated network. The stand-in engine checks the order and the contents
 * of every frame, so a test needs only to count them. Times are those of the virtual clock.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <rdma/fi_errno.h>

#include "packet_network.h"

static struct flow *accepted(int host, size_t index)
{
	assert_true(index < network.hosts[host].flow_count);
	return &network.hosts[host].flows[index];
}

static void send_more(struct flow *flow, uint64_t frames)
{
	flow->quota += frames;
	flow_pump(flow);
}

/* Starts hosts 0 and 1, with a channel on which a first frame has arrived. */
static struct flow *start_pair(void)
{
	struct flow *flow;

	host_start(0);
	host_start(1);
	flow = host_connect(0, 1, 1);
	assert_true(network_settle(10 * SECOND));
	assert_int_equal(accepted(1, 0)->received, 1);
	return flow;
}

static void assert_delivered(struct flow *from, struct flow *to)
{
	assert_true(network_settle(60 * SECOND));
	assert_int_equal(from->error, 0);
	assert_int_equal(to->error, 0);
	assert_int_equal(to->received, from->quota);
	assert_int_equal(from->lent, 0);
}

static void assert_fails_between(struct flow *flow, uint64_t earliest, uint64_t latest, int error)
{
	network_run(earliest);
	assert_int_equal(flow->error, 0);
	network_run(latest - earliest);
	assert_int_equal(flow->error, error);
}

static void set_connect_timeout(uint64_t timeout)
{
	network.settings.connect_timeout = network.settings.silent_connect_timeout = timeout;
	network.settings.connect_timeout_set = true;
}

static void any_weather_delivers_everything_once(void **state)
{
	for (uint64_t seed = 1; seed <= 60; seed++) {
		struct flow *flow;

		network_destroy();
		network_init(seed);
		network.loss = network_random(4) * network_random(8);
		network.duplication = network_random(2) * network_random(30);
		network.reordering = network_random(2) * network_random(50);
		network.stalls = network_random(2) * network_random(50);
		network.mtu = PACKET_PAYLOAD_MIN + network_random(1 << (8 + seed % 8));
		network.capacity = 1 + network_random(1 << (seed % 12));
		network.delay = MICROSECOND << network_random(11);
		network.hint = network_random(2) ? FRAME_MAY_WAIT : 0;
		flow = start_pair();
		send_more(flow, 150);
		send_more(accepted(1, 0), 150);
		assert_delivered(flow, accepted(1, 0));
		assert_delivered(accepted(1, 0), flow);
		assert_int_equal(network.warnings, 0);
	}
}

static uint64_t packets_for_a_stream(unsigned int loss, unsigned int reordering, uint64_t delay)
{
	struct flow *flow;

	network_destroy();
	network_init(7);
	network.loss = loss;
	network.reordering = reordering;
	network.delay = delay;
	flow = start_pair();
	send_more(flow, 2000);
	assert_delivered(flow, accepted(1, 0));
	return network.packets[PACKET_DATA];
}

static void only_what_is_lost_is_sent_again(void **state)
{
	uint64_t clean = packets_for_a_stream(0, 0, 20 * MICROSECOND);

	assert_true(network.packets[PACKET_ACK] < clean / 8);
	assert_in_range(packets_for_a_stream(5, 0, 20 * MICROSECOND), clean, clean * 115 / 100);
	assert_true(packets_for_a_stream(0, 10, 20 * MICROSECOND) < clean * 115 / 100);
	assert_true(packets_for_a_stream(0, 0, 50 * MILLISECOND) < clean * 102 / 100);
}

static void senders_to_one_host_slow_down(void **state)
{
	network.capacity = 64;
	for (int i = 0; i < HOSTS; i++)
		host_start(i);
	for (int i = 0; i < 12; i++)
		host_connect(1 + i % 3, 0, 400);
	assert_true(network_settle(10 * SECOND));
	for (int i = 0; i < 12; i++)
		assert_int_equal(accepted(0, i)->received, 400);
	assert_in_range(network.overflows, 1, network.packets[PACKET_DATA] / 4);
}

static void small_frames_share_packets_only_when_they_may_wait(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	send_more(flow, 20);
	assert_int_equal(network.packets[PACKET_DATA], 21);
	network.hint = FRAME_MAY_WAIT;
	send_more(flow, 20);
	assert_int_equal(network.packets[PACKET_DATA], 21);
	assert_delivered(flow, accepted(1, 0));
	assert_int_equal(network.packets[PACKET_DATA], 22);
}

static void the_first_message_after_a_poll_never_waits(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	network.hint = FRAME_MAY_WAIT;
	send_more(flow, 20);
	assert_int_equal(network.packets[PACKET_DATA], 2);
	assert_delivered(flow, accepted(1, 0));
	assert_int_equal(network.packets[PACKET_DATA], 3);
}

/* One that waited for the next poll or the standby thread would be lost at _exit(). */
static void no_inject_of_a_stream_waits(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	network.hosts[0].worker->standby.duty = STANDBY_ASIDE;
	for (int burst = 0; burst < 100; burst++) {
		uint64_t before = network.packets[PACKET_DATA];

		send_more(flow, 20);
		assert_int_equal(network.packets[PACKET_DATA], before + 20);
		assert_delivered(flow, accepted(1, 0));
	}
}

static void a_flush_sends_an_unfinished_batch(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	network.hosts[0].worker->more = true;
	send_more(flow, 20);
	assert_int_equal(network.packets[PACKET_DATA], 1);
	flow->channel->ops->flush(flow->channel);
	assert_int_equal(network.packets[PACKET_DATA], 2);
	network.hosts[0].worker->more = false;
	assert_delivered(flow, accepted(1, 0));
}

static void a_batch_shares_a_packet(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	network.hosts[0].worker->more = true;
	send_more(flow, 19);
	assert_int_equal(network.packets[PACKET_DATA], 1);
	network.hosts[0].worker->more = false;
	send_more(flow, 1);
	assert_int_equal(network.packets[PACKET_DATA], 2);
	assert_delivered(flow, accepted(1, 0));
}

static void the_acks_of_many_channels_share_a_call(void **state)
{
	struct flow *flows[26];
	uint64_t calls, acks;

	network.longest_frame = 8;
	host_start(0);
	host_start(1);
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		flows[i] = host_connect(0, 1, 1);
	assert_true(network_settle(10 * SECOND));
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		send_more(flows[i], 1);
	calls = network.send_calls;
	acks = network.packets[PACKET_ACK];
	network_run(2 * network.delay);
	assert_int_equal(network.packets[PACKET_ACK], acks + ARRAY_SIZE(flows));
	assert_int_equal(network.send_calls, calls + 1);
}

static void replies_carry_the_acknowledgements(void **state)
{
	struct flow *ends[2];
	uint64_t acks = 0;

	network.longest_frame = 8;
	ends[0] = start_pair();
	ends[1] = accepted(1, 0);
	for (int i = 0; i < 1000; i++) {
		if (i == 200)
			acks = network.packets[PACKET_ACK];
		send_more(ends[i % 2], 1);
		network_run(2 * network.delay);
	}
	assert_int_equal(network.packets[PACKET_ACK], acks);
	assert_delivered(ends[1], ends[0]);
}

static void unequal_peers_and_self_and_crossing_connections(void **state)
{
	host_start(0);
	network.mtu = 9000;
	host_start(1);
	host_connect(0, 1, 100);
	host_connect(1, 0, 100);
	host_connect(1, 1, 100);
	assert_true(network_settle(SECOND));
	assert_int_equal(accepted(0, 1)->received, 100);
	assert_int_equal(accepted(1, 2)->received, 100);
	assert_int_equal(accepted(1, 3)->received, 100);
	assert_int_equal(network.warnings, 0);
}

static void a_short_partition_costs_only_time(void **state)
{
	struct flow *flow = start_pair();

	send_more(flow, 500);
	network_run(100 * MICROSECOND);
	network.hosts[1].cut_off = true;
	network_run(25 * SECOND);
	assert_true(network.packets[PACKET_PROBE] < 200);
	network.hosts[1].cut_off = false;
	network_run(SECOND);
	assert_int_equal(accepted(1, 0)->received, flow->quota);
	assert_delivered(flow, accepted(1, 0));
}

static void a_vanished_host_times_out(void **state)
{
	struct flow *flow = start_pair();

	network.hosts[1].cut_off = true;
	send_more(flow, 500);
	assert_fails_between(flow, 29 * SECOND, 31 * SECOND, -FI_ETIMEDOUT);
	assert_int_equal(accepted(1, 0)->error, -FI_ETIMEDOUT);
}

static void a_killed_process_is_noticed_on_an_idle_channel(void **state)
{
	struct flow *flow = start_pair();

	network_run(10 * SECOND);
	host_stop(1, true);
	assert_fails_between(flow, 0, 1500 * MILLISECOND, -FI_ECONNRESET);
}

static void a_peer_that_does_not_poll_is_waited_for(void **state)
{
	struct flow *flow = start_pair();
	uint64_t sent;

	network.hosts[1].asleep = true;
	send_more(flow, 500);
	network_run(MILLISECOND);
	sent = network.packets[PACKET_DATA];
	network_run(600 * SECOND);
	assert_int_equal(network.packets[PACKET_DATA], sent);
	network.hosts[1].asleep = false;
	assert_delivered(flow, accepted(1, 0));
}

static void without_refusals_silence_decides(void **state)
{
	struct flow *idle, *busy;

	network.refusals = false;
	idle = start_pair();
	busy = host_connect(0, 1, 1);
	network_run(400 * SECOND);
	network.hosts[1].asleep = true;
	send_more(busy, 1);
	assert_fails_between(busy, 25 * SECOND, 31 * SECOND, -FI_ETIMEDOUT);
	assert_int_equal(idle->error, -FI_ETIMEDOUT);
}

static void our_own_absence_is_not_the_peers_silence(void **state)
{
	struct flow *flow;

	network.refusals = false;
	flow = start_pair();
	send_more(flow, 100);
	network.hosts[0].asleep = network.hosts[1].asleep = true;
	network_run(3600 * SECOND);
	network.hosts[0].asleep = false;
	network_run(SECOND);
	network.hosts[1].asleep = false;
	assert_delivered(flow, accepted(1, 0));
}

static void connecting_to_nobody_fails(void **state)
{
	host_start(0);
	assert_fails_between(host_connect(0, 1, 1), 0, MILLISECOND, -FI_ECONNREFUSED);
	network.hosts[1].cut_off = true;
	assert_fails_between(host_connect(0, 1, 1), 9 * SECOND, 11 * SECOND, -FI_ETIMEDOUT);
	assert_true(network.packets[PACKET_OPEN] < 40);
}

static void a_new_channel_is_not_charged_for_the_time_before_it(void **state)
{
	set_connect_timeout(100 * MILLISECOND);
	start_pair();
	network.hosts[2].cut_off = true;
	/* At many points of the watchdog's round, which is longer than that limit. */
	for (uint64_t wait = 0; wait < 250; wait += 10) {
		network_run(wait * MILLISECOND);
		assert_fails_between(host_connect(0, 2, 1), 100 * MILLISECOND, 400 * MILLISECOND,
				     -FI_ETIMEDOUT);
	}
}

static void a_path_that_drops_full_packets_ends_the_channel(void **state)
{
	struct flow *flow = start_pair();

	network.black_hole = 1000;
	send_more(flow, 100);
	assert_fails_between(flow, 29 * SECOND, 33 * SECOND, -FI_ETIMEDOUT);
	assert_true(network.packets[PACKET_DATA] < 2000);
}

static void a_restarted_peer_resets_the_channel(void **state)
{
	struct flow *flow = start_pair();

	host_stop(1, true);
	host_start(1);
	send_more(flow, 10);
	assert_fails_between(flow, 0, MILLISECOND, -FI_ECONNRESET);
	assert_int_equal(network.hosts[1].flow_count, 0);
	flow = host_connect(0, 1, 10);
	network_run(MILLISECOND);
	assert_delivered(flow, accepted(1, 0));
}

static void old_packets_revive_nothing(void **state)
{
	struct flow *flow;

	network.recording = true;
	flow = start_pair();
	send_more(flow, 50);
	assert_delivered(flow, accepted(1, 0));
	network_replay();
	assert_delivered(flow, accepted(1, 0));
	host_stop(0, true);
	flow_close(accepted(1, 0));
	network.refusals = false;
	network_replay();
	assert_int_equal(network.hosts[1].flow_count, 1);
	/* The half-open channel is forgotten, and with it goes the last timer. */
	network_run(40 * SECOND);
	assert_true(heap_empty(&network.hosts[1].worker->timers));
}

static void a_close_repeats_the_last_frame_and_tells_the_peer(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	network.loss = 100;
	send_more(flow, 1);
	assert_false(flow->channel->ops->drained(flow->channel));
	network.loss = 0;
	flow_close(flow);
	assert_fails_between(accepted(1, 0), 0, MILLISECOND, -FI_ECONNRESET);
	assert_int_equal(accepted(1, 0)->received, 2);
}

/* The peer cannot answer meanwhile, so the close is repeated for all of its time. */
static void a_close_is_repeated_where_no_host_would_tell(void **state)
{
	struct flow *flow;

	network.refusals = false;
	network.close_timeout = 200 * MILLISECOND;
	start_pair();
	network.loss = 50;
	host_stop(0, false);
	/* Three before each of 16 pauses, which double from 50 us to 25 ms. */
	assert_int_equal(network.packets[PACKET_RESET], 3 * 16);
	assert_fails_between(accepted(1, 0), 0, MILLISECOND, -FI_ECONNRESET);

	/* A link that lives on forgets the channel, and a confirmation is not confirmed. */
	network.loss = 0;
	host_start(0);
	flow = host_connect(0, 1, 1);
	assert_true(network_settle(SECOND));
	network.packets[PACKET_RESET] = 0;
	flow_close(flow);
	network_run(SECOND);
	assert_int_equal(network.packets[PACKET_RESET], 6);
	assert_true(heap_empty(&network.hosts[0].worker->timers));
}

static void a_broken_port_fails_every_channel(void **state)
{
	struct flow *flow = start_pair();
	struct link *link = network.hosts[0].link;
	struct channel *channel;
	uint32_t address = 1;

	network.hosts[0].failure = -FI_EIO;
	assert_fails_between(flow, 0, MILLISECOND, -FI_EIO);
	assert_int_equal(link->ops->connect(link, &address, &channel), -FI_EIO);
}

static void start_many_peers(void)
{
	network.capacity = 4096;
	host_start(0);
	host_start(1);
	for (int i = 0; i < FLOWS_PER_HOST; i++)
		host_connect(0, 1, 1);
	assert_true(network_settle(SECOND));
	network.packets[PACKET_PROBE] = 0;
}

static void many_idle_peers_get_few_probes(void **state)
{
	start_many_peers();
	network_run(10 * SECOND);
	assert_true(network.packets[PACKET_PROBE] <= UINT64_C(2) * 10 * 128);
	host_stop(1, true);
	network_run(2 * SECOND);
	for (int i = 0; i < FLOWS_PER_HOST; i++)
		assert_int_equal(accepted(0, i)->error, -FI_ECONNRESET);
}

/* Each channel gets one probe at once. Further ones would only add to the load of a busy host. */
static void many_late_peers_get_few_probes(void **state)
{
	network.longest_frame = 8;
	start_many_peers();
	network.hosts[1].cut_off = true;
	for (int i = 0; i < FLOWS_PER_HOST; i++)
		send_more(accepted(0, i), 1);
	network_run(4 * SECOND);
	assert_in_range(network.packets[PACKET_PROBE], FLOWS_PER_HOST, 3 * FLOWS_PER_HOST);
	network.hosts[1].cut_off = false;
	assert_true(network_settle(10 * SECOND));
	for (int i = 0; i < FLOWS_PER_HOST; i++)
		assert_int_equal(accepted(1, i)->received, 2);
}

/* The header of host 0's next DATA packet. */
static struct packet_header next_header(struct flow *flow)
{
	struct packet_header header;

	send_more(flow, 1);
	header = network.last_header;
	assert_true(network_settle(SECOND));
	header.sequence++;
	return header;
}

static void forge(int from, struct packet_header header, size_t length)
{
	static const uint8_t zeros[PACKET_PAYLOAD_MAX];
	uint8_t bytes[PACKET_HEADER_SIZE];

	packet_write(bytes, header);
	network_inject(from, 1, bytes, zeros, length, false);
	network_run(MILLISECOND);
}

static void bad_packets_are_dropped_and_traffic_goes_on(void **state)
{
	struct packet_header good, bad[8];
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	good = next_header(flow);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		bad[i] = good;
	bad[0].magic++;
	bad[1].kind |= PACKET_TYPE_MASK;
	bad[2].ack += 5;
	bad[3].kind = PACKET_OPEN | PACKET_FROM_OPENER;
	bad[4].sequence += WINDOW_MAX;
	bad[5].acceptor++;
	bad[6].opener++;
	bad[7].kind = PACKET_ACK | PACKET_FROM_OPENER;
	bad[7].serial += 1000;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		forge(0, bad[i], FRAME_WORDS_SIZE);
	forge(0, bad[3], sizeof(struct packet_parameters));
	forge(0, good, network.mtu + 1);
	forge(2, good, FRAME_WORDS_SIZE);
	assert_int_equal(network.warnings, 7);
	for (int i = 0; i < 1000; i++)
		forge(0, bad[0], 0);
	assert_true(network.warnings < 20);
	send_more(flow, 2000);
	assert_delivered(flow, accepted(1, 0));
}

static void half_a_frame_header_ends_the_channel(void **state)
{
	struct flow *flow;

	network.longest_frame = 8;
	flow = start_pair();
	forge(0, next_header(flow), FRAME_WORDS_SIZE - 1);
	assert_int_equal(accepted(1, 0)->error, -FI_EIO);
}

static void another_version_is_refused_at_once(void **state)
{
	struct packet_header header;
	struct flow *flow;

	host_start(1);
	network.refusals = false;
	flow = host_connect(1, 0, 1);
	header = network.last_header;
	header.version++;
	forge(0, header, sizeof(struct packet_parameters));
	assert_int_equal(network.packets[PACKET_RESET], 1);
	assert_int_equal(network.packets[PACKET_ACCEPT], 0);
	header.kind = PACKET_RESET | PACKET_STATELESS;
	forge(0, header, 0);
	assert_int_equal(flow->error, -FI_ECONNREFUSED);
	assert_int_equal(network.warnings, 2);
}

/* One message, which the other end acknowledges as the engine would. */
static void volley(struct flow *from)
{
	send_more(from, 1);
	network_run(network.delay + 5 * MICROSECOND);
}

/* Returns the packets of the last 100 round trips. */
static uint64_t ping_pong(struct flow *ends[2])
{
	network.longest_frame = 8;
	network.unchecked = true;
	ends[0] = start_pair();
	ends[1] = accepted(1, 0);
	ends[0]->acknowledges = ends[1]->acknowledges = true;
	for (int i = 0; i < 600; i++) {
		if (i == 400)
			memset(network.packets, 0, sizeof(network.packets));
		volley(ends[i % 2]);
	}
	return network.packets[PACKET_DATA] + network.packets[PACKET_ACK];
}

/* Some hosts have 20 channels each with host 0, which is stopped for 20 timeouts. */
static void wait_for_a_stopped_peer(int senders)
{
	network.capacity = 1 << 17;
	for (int i = 0; i <= senders; i++)
		host_start(i);
	for (int i = 0; i < 20 * senders; i++)
		host_connect(1 + i % senders, 0, 1);
	assert_true(network_settle(SECOND));
	network.hosts[0].asleep = true;
	network_run(20 * network.settings.peer_timeout);
	for (int i = 0; i < 20 * senders; i++)
		assert_int_equal(accepted(1 + i % senders, i / senders)->error, 0);
}

static uint32_t observed_address(struct flow *flow)
{
	uint32_t address;

	assert_int_equal(
		flow->channel->ops->remote_address(flow->channel, &address, &(uint16_t){ 0 }),
		sizeof(address));
	return address;
}

static void respond(int from, struct packet_header header, struct packet_challenge proof)
{
	uint8_t bytes[PACKET_HEADER_SIZE];

	header.kind = PACKET_RESPONSE | PACKET_FROM_OPENER;
	packet_write(bytes, header);
	network_inject(from, 1, bytes, &proof, sizeof(proof), false);
	network_run(MILLISECOND);
}

static void the_engines_acknowledgements_carry_the_links(void **state)
{
	struct flow *ends[2];

	assert_int_equal(ping_pong(ends), 400);
}

static void little_injected_data_is_under_way_and_it_is_not_drained(void **state)
{
	static const char bytes[4096];
	struct channel *channel;
	struct flow *flow;
	size_t injected = 0;

	network.mtu = 16000;
	network.unchecked = true;
	flow = start_pair();
	channel = flow->channel;
	assert_int_equal(channel->safety, SAFE_WHEN_ACKED);
	network.hosts[1].asleep = true;
	while (!channel->ops->send(channel, frame_with_length(FRAME_COMPLETED, sizeof(bytes)), 0, 0,
				   bytes, sizeof(bytes)))
		injected += sizeof(bytes);
	assert_int_equal(injected, 256 * 1024);
	network_run(100 * SECOND);
	assert_false(channel->ops->drained(channel) || channel->ops->delivered(channel));
	network.hosts[1].asleep = false;
	assert_true(network_settle(SECOND));
	assert_true(channel->ops->delivered(channel));
	assert_int_equal(accepted(1, 0)->received, 1 + injected / sizeof(bytes));

	network.hosts[1].cut_off = true;
	send_more(flow, 1);
	assert_fails_between(flow, 0, 31 * SECOND, -FI_ETIMEDOUT);
	assert_false(channel->ops->drained(channel));
}

static void an_acknowledgement_to_a_stopped_peer_does_not_hold_up_a_close(void **state)
{
	struct flow *flow;

	network.unchecked = true;
	flow = start_pair();
	network.hosts[1].asleep = true;
	flow_acknowledge(flow);
	assert_false(flow->channel->ops->drained(flow->channel));
	network_run(2 * SECOND);
	assert_true(flow->channel->ops->drained(flow->channel));
}

static void a_lent_buffer_may_move_between_turns(void **state)
{
	struct flow *flow = start_pair();
	size_t moved = 0;

	network.loss = 10;
	send_more(flow, 300);
	for (int i = 0; i < 500; i++) {
		moved += flow->lent;
		flow_move_lent(flow);
		network_run(network.delay);
	}
	assert_true(moved > 100);
	assert_delivered(flow, accepted(1, 0));
}

static void an_outage_of_two_minutes_costs_only_time(void **state)
{
	struct flow *flow;

	network.settings.peer_timeout = 150 * SECOND;
	flow = start_pair();
	send_more(flow, 500);
	network.hosts[1].cut_off = true;
	network_run(120 * SECOND);
	network.hosts[1].cut_off = false;
	network_run(600 * MILLISECOND);
	assert_int_equal(accepted(1, 0)->received, flow->quota);
	assert_delivered(flow, accepted(1, 0));
}

static void passing_refusals_end_no_channel(void **state)
{
	struct flow *flow = start_pair();

	/* At many points of the watchdog's round, and toward a stopped peer too. */
	for (uint64_t i = 0; i < 20; i++) {
		network.hosts[1].asleep = i >= 10;
		network_run(5 * SECOND + i * 25 * MILLISECOND);
		network.hosts[1].rejects = true;
		send_more(flow, 5);
		network_run(490 * MILLISECOND);
		network.hosts[1].rejects = false;
	}
	network.hosts[1].asleep = false;
	assert_delivered(flow, accepted(1, 0));
}

static void old_refusals_that_are_read_late_end_no_channel(void **state)
{
	struct flow *flow = start_pair();
	uint8_t bytes[PACKET_HEADER_SIZE];

	network.hosts[1].asleep = true;
	send_more(flow, 1);
	packet_write(bytes, network.last_header);
	for (int i = 0; i < 5; i++) {
		network_inject(1, 0, bytes, NULL, 0, true);
		network_run(SECOND);
	}
	network.hosts[1].asleep = false;
	assert_delivered(flow, accepted(1, 0));
}

static void a_refused_accept_does_not_reset_the_opener(void **state)
{
	struct flow *flow;
	uint8_t bytes[PACKET_HEADER_SIZE];

	host_start(0);
	host_start(1);
	flow = host_connect(0, 1, 1);
	network_run(network.delay + 5 * MICROSECOND);
	assert_int_equal(packet_type(&network.last_header), PACKET_ACCEPT);
	packet_write(bytes, network.last_header);
	network_inject(0, 1, bytes, NULL, 0, true);
	network_run(MILLISECOND);
	assert_delivered(flow, accepted(1, 0));
}

static void a_killed_process_is_noticed_through_rationed_refusals(void **state)
{
	struct flow *flow;

	network.refusal_interval = SECOND;
	network.pings = true;
	flow = start_pair();
	host_stop(1, true);
	send_more(flow, 100);
	assert_fails_between(flow, 0, 1500 * MILLISECOND, -FI_ECONNRESET);
}

static void a_peer_that_gave_us_up_is_not_taken_for_dead(void **state)
{
	struct flow *told = start_pair(), *untold = host_connect(0, 1, 1);

	assert_true(network_settle(SECOND));
	network.hosts[0].asleep = network.hosts[0].cut_off = true;
	assert_fails_between(accepted(1, 0), 0, 31 * SECOND, -FI_ETIMEDOUT);
	flow_close(accepted(1, 1));
	network.hosts[0].asleep = network.hosts[0].cut_off = false;
	flow_close(accepted(1, 0));
	network_run(network.delay + 5 * MICROSECOND);
	assert_int_equal(told->error, -FI_ECONNABORTED);
	assert_fails_between(untold, 0, SECOND, -FI_ECONNABORTED);
}

static void a_first_connection_waits_while_the_host_is_up(void **state)
{
	struct flow *flow;

	network.pings = true;
	host_start(0);
	host_start(1);
	network.hosts[1].asleep = true;
	flow = host_connect(0, 1, 10);
	network_run(600 * SECOND);
	assert_int_equal(network.warnings, 1);
	network.hosts[1].asleep = false;
	network_run(SECOND);
	assert_delivered(flow, accepted(1, 0));

	network.hosts[1].asleep = true;
	set_connect_timeout(10 * SECOND);
	assert_fails_between(host_connect(0, 1, 1), 9 * SECOND, 11 * SECOND, -FI_ETIMEDOUT);
}

static void channels_share_the_refusals_of_a_host(void **state)
{
	network.refusal_interval = 10 * SECOND;
	wait_for_a_stopped_peer(1);
}

static void many_processes_wait_on_pings_alone(void **state)
{
	network.refusal_interval = 3600 * SECOND;
	network.pings = true;
	wait_for_a_stopped_peer(HOSTS - 1);
	assert_true(network.pings_sent <= UINT64_C(20) * 4 * (HOSTS - 1));
	assert_int_equal(network.packets[PACKET_HOST_PROBE], 0);
	network.hosts[0].cut_off = true;
	assert_fails_between(accepted(1, 0), 20 * SECOND, 31 * SECOND, -FI_ETIMEDOUT);
}

static void a_channel_follows_its_opener_through_a_nat(void **state)
{
	struct flow *flow;

	network.hosts[0].mapping = 1;
	network.loss = 5;
	flow = start_pair();
	/* Idle, and with traffic in either direction and in both. */
	for (uint32_t i = 0; i < 12; i++) {
		uint32_t before = observed_address(accepted(1, 0));

		send_more(flow, i & 1 ? 50 : 0);
		send_more(accepted(1, 0), i & 2 ? 50 : 0);
		network_run(2 * network.delay);
		network.hosts[0].mapping++;
		network_run(5 * SECOND);
		assert_int_not_equal(observed_address(accepted(1, 0)), before);
		assert_delivered(flow, accepted(1, 0));
		assert_delivered(accepted(1, 0), flow);
	}
	assert_int_equal(network.warnings, 0);
}

static void a_nat_does_not_answer_for_a_vanished_host(void **state)
{
	network.hosts[0].mapping = 1;
	network.pings = true;
	start_pair();
	network.hosts[0].cut_off = true;
	assert_fails_between(accepted(1, 0), 29 * SECOND, 31 * SECOND, -FI_ETIMEDOUT);
}

static void an_idle_channel_keeps_its_mapping_alive(void **state)
{
	network.settings.peer_timeout = 3600 * SECOND;
	network.refusals = false;
	start_pair();
	for (int i = 0; i < 10; i++) {
		network.packets[PACKET_PROBE] = 0;
		network_run(20 * SECOND);
		assert_in_range(network.packets[PACKET_PROBE], 1, 4);
	}
}

static void the_numbers_of_a_channel_are_not_enough_to_move_it(void **state)
{
	struct packet_header header;
	struct packet_challenge old;
	struct flow *flow;
	uint32_t address;

	network.longest_frame = 8;
	flow = start_pair();
	network.hosts[0].mapping = 1;
	network_run(SECOND);
	old = network.last_challenge;
	assert_int_not_equal(old.secret, 0);
	address = observed_address(accepted(1, 0));
	header = next_header(flow);

	/* It gets a challenge, and answers with the nonce alone, and then with an old answer. */
	forge(2, header, FRAME_WORDS_SIZE);
	assert_int_equal(network.last_challenge.secret, 0);
	respond(2, header, network.last_challenge);
	respond(2, header, old);
	assert_int_equal(network.warnings, 2);
	header.kind = PACKET_RESET | PACKET_FROM_OPENER;
	forge(2, header, 0);
	assert_int_equal(observed_address(accepted(1, 0)), address);
	send_more(flow, 10);
	assert_delivered(flow, accepted(1, 0));
}

static int set_up(void **state)
{
	network_init(1);
	return 0;
}

static int tear_down(void **state)
{
	network_destroy();
	return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(any_weather_delivers_everything_once),
		TEST(only_what_is_lost_is_sent_again),
		TEST(senders_to_one_host_slow_down),
		TEST(small_frames_share_packets_only_when_they_may_wait),
		TEST(the_first_message_after_a_poll_never_waits),
		TEST(no_inject_of_a_stream_waits),
		TEST(a_flush_sends_an_unfinished_batch),
		TEST(a_batch_shares_a_packet),
		TEST(the_acks_of_many_channels_share_a_call),
		TEST(replies_carry_the_acknowledgements),
		TEST(unequal_peers_and_self_and_crossing_connections),
		TEST(a_short_partition_costs_only_time),
		TEST(a_vanished_host_times_out),
		TEST(a_killed_process_is_noticed_on_an_idle_channel),
		TEST(a_peer_that_does_not_poll_is_waited_for),
		TEST(without_refusals_silence_decides),
		TEST(our_own_absence_is_not_the_peers_silence),
		TEST(connecting_to_nobody_fails),
		TEST(a_new_channel_is_not_charged_for_the_time_before_it),
		TEST(a_path_that_drops_full_packets_ends_the_channel),
		TEST(a_restarted_peer_resets_the_channel),
		TEST(old_packets_revive_nothing),
		TEST(a_close_repeats_the_last_frame_and_tells_the_peer),
		TEST(a_close_is_repeated_where_no_host_would_tell),
		TEST(a_broken_port_fails_every_channel),
		TEST(many_idle_peers_get_few_probes),
		TEST(many_late_peers_get_few_probes),
		TEST(bad_packets_are_dropped_and_traffic_goes_on),
		TEST(half_a_frame_header_ends_the_channel),
		TEST(another_version_is_refused_at_once),
		TEST(the_engines_acknowledgements_carry_the_links),
		TEST(little_injected_data_is_under_way_and_it_is_not_drained),
		TEST(an_acknowledgement_to_a_stopped_peer_does_not_hold_up_a_close),
		TEST(a_lent_buffer_may_move_between_turns),
		TEST(an_outage_of_two_minutes_costs_only_time),
		TEST(passing_refusals_end_no_channel),
		TEST(old_refusals_that_are_read_late_end_no_channel),
		TEST(a_refused_accept_does_not_reset_the_opener),
		TEST(a_killed_process_is_noticed_through_rationed_refusals),
		TEST(a_peer_that_gave_us_up_is_not_taken_for_dead),
		TEST(a_first_connection_waits_while_the_host_is_up),
		TEST(channels_share_the_refusals_of_a_host),
		TEST(many_processes_wait_on_pings_alone),
		TEST(a_channel_follows_its_opener_through_a_nat),
		TEST(a_nat_does_not_answer_for_a_vanished_host),
		TEST(an_idle_channel_keeps_its_mapping_alive),
		TEST(the_numbers_of_a_channel_are_not_enough_to_move_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
