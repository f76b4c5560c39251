/* The orders between sends, reads, writes and atomics, and fences. */
#include "fixture.h"

#define RMA_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)
#define MIXED_ORDERS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)

/* Nothing is awaited until everything is posted. Sizes alternate, and with them the protocols. */
TEST(order_of_reads_and_writes, RELIABLE)
{
	static const size_t sizes[] = { 600000, 8, 600000, 600000, 5000, 8, 70000, 600000 };
	struct pair p = PAIR(.caps = FI_RMA, .order = RMA_ORDERS);
	struct region *region = expose(p.b, 600000, REMOTE_ACCESS);
	struct operation *writes[COUNT(sizes)], *reads[COUNT(sizes)];

	DONE(READ(p.a, .len = 8, .region = region));
	for (size_t i = 0; i < COUNT(sizes); i++) {
		WRITE(p.a, .len = sizes[COUNT(sizes) - 1 - i], .region = region);
		writes[i] = WRITE(p.a, .len = sizes[i], .region = region);
		reads[i] = READ(p.a, .len = sizes[i], .region = region);
	}
	for (size_t i = 0; i < COUNT(sizes); i++) {
		trying("operation %zu", i);
		BROUGHT(reads[i], sizes[i], DONE(writes[i])->transfer.seed);
	}
}

TEST(order_of_send_after_write, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA, .order = FI_ORDER_SAW);
	struct region *region = expose(p.b, 2 * MIB, FI_REMOTE_WRITE);

	for (size_t len = 8; len <= 2 * MIB; len *= 64) {
		struct operation *flag = RECV(p.b, 0),
				 *write = WRITE(p.a, .len = len, .region = region);

		SEND(p.a, .form = INJECT);
		DONE(flag);
		CHECK(holds(region->buf, len, write->transfer.seed));
		DONE(write);
	}
}

/* The first send tells the target that its memory is free, and the target then overwrites it. */
static void send_behind_a_read(struct pair p, uint64_t flags)
{
	struct region *region = expose(p.b, 4 * MIB, REMOTE_ACCESS);
	struct operation *fence = RECV(p.b, .len = 1), *behind = RECV(p.b, .len = 2), *read,
			 *sends[2];

	fill(region->buf, region->len, 5);
	read = READ(p.a, .len = region->len, .region = region);
	sends[0] = SEND(p.a, .len = 1, .flags = flags);
	sends[1] = SEND(p.a, .len = 2);
	AWAIT(fence->done || behind->done);
	memset(region->buf, 0, region->len);
	BROUGHT(read, region->len, 5);
	DELIVERED(sends[0], fence);
	DELIVERED(sends[1], behind);
}

TEST(order_fence_waits_for_a_read, RELIABLE)
{
	send_behind_a_read(PAIR(.caps = FI_RMA | FI_FENCE), FI_FENCE);
}

TEST(order_of_send_after_read, FRAMED)
{
	send_behind_a_read(PAIR(.caps = FI_RMA, .order = FI_ORDER_SAR), 0);
}

/* A long message holds a short one back. Once the RMA is over, the target must know of both. */
MANUAL_TEST(order_of_rma_after_send, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA | FI_TAGGED, .order = FI_ORDER_RAS | FI_ORDER_WAS);
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);

	for (int writes = 0; writes < 2; writes++) {
		struct operation *first = SEND(p.a, .len = 3 * MIB, .tag = 1);
		struct operation *second = SEND(p.a, .len = 8, .tag = 2);

		DONE(post(p.a, writes ? FI_WRITE : FI_READ,
			  (struct transfer){
				  .len = 8, .region = region, .flags = FI_DELIVERY_COMPLETE }));
		p.a->paused = true;
		DONE(RECV(p.b, .tag = 2, .flags = FI_PEEK));
		p.a->paused = false;
		DELIVERED(first, RECV(p.b, .len = 3 * MIB, .tag = 1));
		DELIVERED(second, RECV(p.b, .len = 8, .tag = 2));
	}
}

/* An operation, and what it must fetch if all before it have run and none after. */
struct step {
	struct operation *operation;
	size_t len;
	void *fetched, *expected;
};

static struct step take_step(struct node *node, const struct region *region, uint64_t *model,
			     uint64_t *state)
{
	static const uint64_t one = 1;
	size_t words = 1 + next_random(state) % (region->len / 8 >> next_random(state) % 4 * 4);
	struct transfer transfer = { .len = 8 * words, .region = region };
	struct step step = { 0 };

	switch (next_random(state) % 3) {
	case 0:
		step.operation = post(node, FI_WRITE, transfer);
		memcpy(model, step.operation->buf, transfer.len);
		return step;
	case 1:
		step.operation = post(node, FI_READ, transfer);
		step.len = transfer.len;
		step.fetched = step.operation->buf;
		step.expected = memcpy(allocate(step.len), model, step.len);
		return step;
	default:
		step = (struct step){ new_operation(node), 8, allocate(8), allocate(8) };
		POST(fi_fetch_atomic(node->ep, &one, 1, NULL, step.fetched, NULL, 0,
				     region->addr + transfer.len - 8, region->key, FI_UINT64,
				     FI_SUM, step.operation));
		*(uint64_t *)step.expected = model[words - 1]++;
		return step;
	}
}

TEST(order_agrees_with_a_serial_run, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA | FI_ATOMIC, .order = MIXED_ORDERS);
	struct region *region = expose(p.b, 600000, REMOTE_ACCESS);
	uint64_t *model = (uint64_t *)guarded(region->len), state = config.seed;
	struct step steps[120];

	for (size_t i = 0; i < COUNT(steps); i++) {
		steps[i] = take_step(p.a, region, model, &state);
		if (next_random(&state) % 4 == 0)
			progress();
	}
	for (size_t i = 0; i < COUNT(steps); i++) {
		trying("step %zu", i);
		DONE(steps[i].operation);
		CHECK(!steps[i].len || !memcmp(steps[i].fetched, steps[i].expected, steps[i].len));
	}
	DONE(READ(p.a, .len = 8, .region = region));
	CHECK(!memcmp(region->buf, model, region->len));
}
