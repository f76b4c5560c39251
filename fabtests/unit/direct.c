/* Direct access, and the overlap of operations, over the simulated link. */
#include "situation.h"

#define ALL_ORDERS UINT64_MAX

/* Hosts 0 and 1, connected. Host 0 has only these of its orders in force. */
static void restart(enum sim_direct direct, uint64_t order)
{
	struct fi_info *info;
	struct fid_ep *ep;

	cluster_stop();
	cluster_start(1, LONG);
	cluster.whole_buffers = true;
	sim.weather.zcopy_size = 16 * KIB;
	sim.weather.direct = direct;
	sim.weather.lending = 100;
	host_open(0);
	host_open(1);
	require(!fi_close(&cluster.hosts[0].ep->fid));
	info = host_info(0, FI_EP_RDM);
	info->tx_attr->msg_order &= order;
	require(!fi_endpoint(cluster.hosts[0].domain, info, &ep, NULL));
	fi_freeinfo(info);
	host_enable(0, ep);
	job_xor(0, 1, REGION_KEY, 0, 0, 0);
	cluster_settle();
}

static void assert_region_has(const struct job *write)
{
	assert_ended(write, 0);
	assert_memory_equal(cluster.hosts[1].region, pattern(write->number), write->size);
}

static void assert_read_back(const struct job *read, const struct job *write)
{
	assert_ended(read, 0);
	assert_memory_equal(read->buffer, pattern(write->number), read->size);
}

static void a_target_that_sleeps_is_read_and_written(void **state)
{
	for (enum sim_direct direct = SIM_DIRECT; direct < SIM_DIRECT_KINDS; direct++) {
		restart(direct, ALL_ORDERS);
		cluster.hosts[1].asleep = true;
		for (size_t size = 9; size <= LONG; size *= 11) {
			struct job *write = job_write(0, 1, REGION_KEY, 0, size, 0);
			struct job *read = job_read(0, 1, REGION_KEY, 0, size);

			cluster_wait(MILLISECOND);
			assert_region_has(write);
			assert_read_back(read, write);
		}
		assert_int_equal(sim.accesses, 10);
		assert_int_equal(sim.frames[OP_WRITE], direct == SIM_DIRECT_OFFERS ? 5 : 0);
	}
}

static void a_refusal_fails_only_its_operation(void **state)
{
	struct job *wrong, *right;

	restart(SIM_DIRECT_ORDERED, ALL_ORDERS);
	wrong = job_write(0, 1, REGION_KEY + 1, 0, 100, FI_REMOTE_CQ_DATA);
	right = job_write(0, 1, REGION_KEY, 0, 100, 0);
	cluster_settle();
	assert_ended(wrong, FI_EACCES);
	assert_non_null(strstr(cluster.hosts[0].error_text, "no region has that key"));
	assert_region_has(right);
	assert_int_equal(sim.frames[OP_WRITE], 0);
}

static void cq_data_follows_its_write_and_precedes_a_later_message(void **state)
{
	struct job *write, *receive;

	restart(SIM_DIRECT, ALL_ORDERS);
	receive = job_receive(1, 0, ANY_TAG, 8, 0);
	write = job_write(0, 1, REGION_KEY, 0, LONG, FI_REMOTE_CQ_DATA);
	job_send(0, 1, 0, 8, 0);
	host_poll(1);
	assert_int_equal(cluster.hosts[1].remote_events, 0);
	assert_false(receive->done);
	cluster_settle();
	assert_int_equal(cluster.hosts[1].remote_events, 1);
	assert_ended(receive, 0);
	assert_region_has(write);
	assert_int_equal(sim.accesses, 1);
}

static void declined_accesses_go_as_frames_in_their_order(void **state)
{
	struct job *first, *read, *last;

	restart(SIM_DIRECT_ORDERED, ALL_ORDERS);
	job_write(0, 1, REGION_KEY, 0, LONG, 0);
	first = job_write(0, 1, REGION_KEY, 0, 100, 0);
	read = job_read(0, 1, REGION_KEY, 0, 100);
	last = job_write(0, 1, REGION_KEY, 0, 100, 0);
	sim.weather.refusals = 100;
	host_poll(0);
	sim.weather.refusals = 0;
	cluster_settle();
	assert_read_back(read, first);
	assert_region_has(last);
	assert_int_equal(sim.frames[OP_READ], 1);
}

static void an_access_does_not_pass_a_message_unless_it_may(void **state)
{
	for (int ordered = 0; ordered < 2; ordered++) {
		for (enum sim_direct direct = SIM_DIRECT; direct < SIM_DIRECT_KINDS; direct++) {
			struct job *write;

			restart(direct, ordered ? FI_ORDER_WAS : FI_ORDER_SAS);
			cluster.hosts[1].asleep = true;
			job_send(0, 1, 0, 8, 0);
			write = job_write(0, 1, REGION_KEY, 0, 100, 0);
			cluster_wait(SECOND);
			assert_int_equal(write->done, !ordered);
			cluster.hosts[1].asleep = false;
			cluster_settle();
			assert_region_has(write);
		}
	}
}

static void a_fence_holds_an_access_back_without_any_order(void **state)
{
	struct job *fenced;

	restart(SIM_DIRECT, 0);
	cluster.hosts[1].asleep = true;
	job_xor(0, 1, REGION_KEY, 100, 8, 0);
	job_write(0, 1, REGION_KEY, 200, 8, 0);
	fenced = job_write(0, 1, REGION_KEY, 0, 8, FI_FENCE);
	cluster_wait(SECOND);
	assert_int_equal(sim.accesses, 1);
	cluster.hosts[1].asleep = false;
	cluster_settle();
	assert_region_has(fenced);
}

static void long_writes_overlap_and_keep_their_order(void **state)
{
	struct job *last = NULL;

	restart(SIM_NO_DIRECT, ALL_ORDERS);
	for (int i = 0; i < 20; i++) {
		/* Every other one finds no registration, and so goes as frames when its turn comes.
		 */
		sim.weather.unregistrable = i % 2;
		last = job_write(0, 1, REGION_KEY, 0, LONG, 0);
	}
	assert_int_equal(sim.frames[OP_WRITE], 16);
	cluster_settle();
	assert_region_has(last);
	assert_int_equal(unfinished(), 0);
}

static void only_an_order_in_force_holds_a_request_behind_a_long_write(void **state)
{
	const uint64_t orders[] = { 0, FI_ORDER_RAW, FI_ORDER_RMA_RAW, FI_ORDER_SAW, FI_ORDER_WAW };

	for (size_t i = 0; i < ARRAY_SIZE(orders); i++) {
		restart(SIM_NO_DIRECT, orders[i]);
		job_write(0, 1, REGION_KEY, 0, LONG, 0);
		job_read(0, 1, REGION_KEY, 0, 8);
		job_send(0, 1, 0, 8, 0);
		job_write(0, 1, REGION_KEY, 0, 8, 0);
		assert_int_equal(sim.frames[OP_READ], i != 1 && i != 2);
		assert_int_equal(sim.frames[OP_MESSAGE], i == 0 || i == 4);
		assert_int_equal(sim.frames[OP_WRITE], 1 + (i == 0));
		cluster_settle();
		assert_int_equal(unfinished(), 0);
	}
}

static void an_offer_that_is_answered_is_not_recalled(void **state)
{
	restart(SIM_DIRECT_OFFERS, ALL_ORDERS);
	post_every_kind(0, 1, LONG);
	cluster_wait(SECOND);
	assert_int_equal(unfinished(), 0);
	assert_int_equal(sim.accesses, 0);
}

static void a_recalled_inject_has_its_own_bytes(void **state)
{
	restart(SIM_DIRECT_OFFERS, ALL_ORDERS);
	cluster.hosts[1].asleep = true;
	for (size_t size = 8; size <= 4 * KIB; size *= 8) {
		struct job *write = job_write(0, 1, REGION_KEY, 0, size, FI_INJECT);

		cluster_wait(MILLISECOND);
		assert_region_has(write);
	}
	assert_int_equal(sim.recalls, 4);
}

static void a_read_whose_reply_dries_up_is_repeated(void **state)
{
	struct job *write, *read;

	restart(SIM_DIRECT_OFFERS, ALL_ORDERS);
	write = job_write(0, 1, REGION_KEY, 0, LONG, 0);
	cluster_settle();
	sim.weather.capacity = sim.weather.piece = 4 * KIB;
	read = job_read(0, 1, REGION_KEY, 0, LONG);
	while (!sim.frames[OP_DATA])
		host_poll(1);
	cluster.hosts[1].asleep = true;
	cluster_wait(10 * MILLISECOND);
	assert_read_back(read, write);
	assert_int_equal(sim.repeats, 1);
	memset(read->buffer, 0, LONG);
	cluster.hosts[1].asleep = false;
	exchange(1, 0, 8);
	assert_true(!read->buffer[0] && !memcmp(read->buffer, read->buffer + 1, LONG - 1));
}

static void a_link_without_direct_access_takes_no_notice(void **state)
{
	sim_raw_connect(1);
	raw_greet(FI_EP_RDM, SIM_RAW_ADDRESS);
	sim_raw_frame(OP_WRITE | FRAME_CARRIED_OUT | FRAME_CQ_DATA, 0, 0, NULL, 0);
	cluster_settle();
	assert_true(sim_raw_dropped());
	assert_int_equal(cluster.hosts[0].remote_events, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_target_that_sleeps_is_read_and_written),
		TEST(a_refusal_fails_only_its_operation),
		TEST(cq_data_follows_its_write_and_precedes_a_later_message),
		TEST(declined_accesses_go_as_frames_in_their_order),
		TEST(an_access_does_not_pass_a_message_unless_it_may),
		TEST(a_fence_holds_an_access_back_without_any_order),
		TEST(long_writes_overlap_and_keep_their_order),
		TEST(only_an_order_in_force_holds_a_request_behind_a_long_write),
		TEST(an_offer_that_is_answered_is_not_recalled),
		TEST(a_recalled_inject_has_its_own_bytes),
		TEST(a_read_whose_reply_dries_up_is_repeated),
		TEST(a_link_without_direct_access_takes_no_notice),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
