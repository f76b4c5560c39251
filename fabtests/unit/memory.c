/* What a link sees of the program's regions, and its one-sided operations, on the simulated link.
 */
#include <stdlib.h>

#include "extension/schedule.h"
#include "protocol/endpoint/context.h"
#include "protocol/transfer/zcopy.h"
#include "situation.h"

#define STRAY ((void *)8) /* faults if it is read */
#define PENDING 100

static struct host *const a = &cluster.hosts[0], *const b = &cluster.hosts[1];

static void restart(bool registers_regions, size_t zcopy_size)
{
	cluster_stop();
	cluster_start(1, LONG);
	sim.registers_regions = registers_regions;
	sim.weather.zcopy_size = zcopy_size;
	sim.weather.piece = KIB; /* so that every payload arrives through a sink */
	host_open(0);
	host_open(1);
	exchange(0, 1, 8);
}

static void fill(uint64_t number)
{
	memcpy(a->region, pattern(number), LONG);
	memcpy(b->region, pattern(number + 1), LONG);
	sim.region_bytes = 0;
}

/* Both hosts' regions then hold the same, and the link has seen this many bytes with a region. */
static void expect_moved(struct job *job, uint64_t number, size_t region_bytes)
{
	cluster_settle();
	assert_ended(job, 0);
	assert_memory_equal(a->region, pattern(number), LONG);
	assert_memory_equal(b->region, pattern(number), LONG);
	assert_int_equal(sim.region_bytes, region_bytes);
}

static void send_region(void **source_desc, void **target_desc, bool expected, size_t region_bytes)
{
	struct iovec source = { a->region, LONG }, target = { b->region, LONG };
	struct job send = { .host = 0 }, receive = { .host = 1 };

	fill(1);
	if (expected)
		assert_int_equal(fi_trecvv(b->ep, &target, target_desc, 1, 0, 5, 0, &receive), 0);
	assert_int_equal(fi_tsendv(a->ep, &source, source_desc, 1, 1, 5, &send), 0);
	cluster_settle();
	if (!expected)
		assert_int_equal(fi_trecvv(b->ep, &target, target_desc, 1, 0, 5, 0, &receive), 0);
	expect_moved(&send, 1, region_bytes);
	assert_ended(&receive, 0);
}

static void a_buffer_brings_its_region_to_the_link(void **state)
{
	for (int zcopies = 0; zcopies < 2; zcopies++) {
		struct job write = { 0 }, read = { 0 };
		void *ours, *theirs;

		restart(true, zcopies ? KIB : SIZE_MAX);
		ours = fi_mr_desc(a->mr);
		theirs = fi_mr_desc(b->mr);
		send_region(&ours, &theirs, true, 2 * LONG);
		send_region(&ours, &theirs, false, 2 * LONG);
		send_region(&ours, NULL, true, LONG);
		fill(3);
		assert_int_equal(
			fi_write(a->ep, a->region, LONG, ours, 1, 0, fi_mr_key(b->mr), &write), 0);
		expect_moved(&write, 3, 2 * LONG);
		fill(5);
		assert_int_equal(
			fi_read(a->ep, a->region, LONG, ours, 1, 0, fi_mr_key(b->mr), &read), 0);
		expect_moved(&read, 6, 2 * LONG);
		assert_int_equal(sim.zcopies, zcopies ? 5 : 0);
	}
}

static void a_wrong_descriptor_names_no_region(void **state)
{
	struct fid_mr *closed, *short_one;

	restart(true, KIB);
	assert_int_equal(
		fi_mr_reg(a->domain, a->region, LONG - 1, FI_SEND, 0, 0, 0, &short_one, NULL), 0);
	assert_int_equal(fi_mr_reg(a->domain, a->region, LONG, FI_SEND, 0, 0, 0, &closed, NULL), 0);

	void *wrong[] = { NULL,
			  STRAY,
			  (char *)fi_mr_desc(a->mr) + 8,
			  fi_mr_desc(b->mr),
			  fi_mr_desc(short_one),
			  fi_mr_desc(closed) };

	assert_int_equal(fi_close(&closed->fid), 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		send_region(&wrong[i], NULL, true, 0);
	assert_int_equal(fi_close(&short_one->fid), 0);
}

static void descriptors_are_not_read_unless_the_provider_requires_them(void **state)
{
	struct fi_ioc operand = { &(uint64_t){ 1 }, 1 }, result = { &(uint64_t){ 1 }, 1 };
	struct job swap = { 0 };

	restart(false, KIB);
	assert_int_equal(fi_compare_atomicv(a->ep, &operand, STRAY, 1, &operand, STRAY, 1, &result,
					    STRAY, 1, 1, 0, REGION_KEY, FI_UINT64, FI_CSWAP, &swap),
			 0);
	cluster_settle();
	assert_ended(&swap, 0);
	send_region(STRAY, STRAY, true, 0);
}

static void the_steps_of_a_collective_find_their_regions(void **state)
{
	char input[64] = { 0 };
	struct fid_mr *mr;
	struct schedule schedule = { 0 };

	assert_int_equal(
		fi_mr_reg(a->domain, input, sizeof(input), FI_COLLECTIVE, 0, 0, 0, &mr, NULL), 0);
	schedule.call.input_desc = fi_mr_desc(mr);
	schedule.call.output_desc = fi_mr_desc(a->mr);
	assert_null(schedule_buffer(&schedule, input, 8).region);
	schedule.call.regions = &container_of(a->domain, struct domain, fid)->regions;
	assert_ptr_equal(schedule_buffer(&schedule, input + 8, 8).region, fi_mr_desc(mr));
	assert_ptr_equal(schedule_buffer(&schedule, a->region + 8, 8).region, fi_mr_desc(a->mr));
	assert_null(schedule_buffer(&schedule, b->region, 8).region);
	assert_int_equal(fi_close(&mr->fid), 0);
}

static int outcome;

static void record_outcome(struct op *op, int result)
{
	outcome = result;
	op_release(op);
}

/* Copies between two halves of a's region and b's from `address` on, with no frame. */
static int access_directly(uint64_t direction, uint64_t address, size_t length, uint64_t key)
{
	const struct region *region = fi_mr_desc(a->mr);
	struct buffer halves[] = { { a->region, length / 2, region },
				   { a->region + length / 2, length - length / 2, region } };
	struct peer *peer = transport_known_peer(context_of(a->ep)->transport, 1);
	struct op *op = op_new_reply(peer->channel, NULL);

	outcome = PENDING;
	op_set_payload(op, halves, 2, length);
	zcopy_start(op, direction, (struct remote_buffer){ address, key }, record_outcome);
	assert_int_equal(outcome == PENDING, sim.weather.lending != 0 && !sim.weather.refusals);
	cluster_settle();
	return outcome;
}

static void an_initiator_gets_and_puts_while_the_target_makes_no_call(void **state)
{
	size_t frames[ARRAY_SIZE(sim.frames)];
	struct fid_mr *read_only;

	restart(true, KIB);
	assert_int_equal(
		fi_mr_reg(b->domain, b->region, LONG, FI_REMOTE_READ, 0, 0, 0, &read_only, NULL),
		0);
	b->asleep = true;
	memcpy(frames, sim.frames, sizeof(frames));
	for (int later = 0; later < 2; later++) {
		sim.weather.lending = later ? 100 : 0;
		fill(1);
		assert_int_equal(access_directly(FI_WRITE, 100, 999, fi_mr_key(b->mr)), 0);
		assert_memory_equal(b->region, pattern(2), 100);
		assert_memory_equal(b->region + 100, pattern(1), 999);
		assert_memory_equal(b->region + 1099, pattern(2) + 1099, LONG - 1099);
		assert_int_equal(access_directly(FI_READ, 5000, 8, fi_mr_key(read_only)), 0);
		assert_memory_equal(a->region, pattern(2) + 5000, 8);
		assert_int_equal(sim.region_bytes, 999 + 8);
	}
	fill(1);
	assert_int_equal(access_directly(FI_WRITE, 0, 8, fi_mr_key(read_only)), -FI_EACCES);
	assert_int_equal(access_directly(FI_WRITE, LONG - 7, 8, fi_mr_key(b->mr)), -FI_EACCES);
	sim.weather.refusals = 100;
	assert_int_equal(access_directly(FI_WRITE, 0, 8, fi_mr_key(b->mr)), LINK_DECLINED);
	assert_memory_equal(b->region, pattern(2), LONG);
	assert_memory_equal(frames, sim.frames, sizeof(frames));
	sim.weather.refusals = 0;
	b->asleep = false;
	exchange(0, 1, 8);
	assert_int_equal(fi_close(&read_only->fid), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_buffer_brings_its_region_to_the_link),
		TEST(a_wrong_descriptor_names_no_region),
		TEST(descriptors_are_not_read_unless_the_provider_requires_them),
		TEST(the_steps_of_a_collective_find_their_regions),
		TEST(an_initiator_gets_and_puts_while_the_target_makes_no_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
