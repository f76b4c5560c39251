/* An initiator that asks for much and then computes must not make its target hold the answers. */
#include "system.h"

#define ASKED_BYTES (128 * MIB)
#define LARGEST (16 * KIB)

static ssize_t ask(struct node *node, const struct region *region, size_t len, bool atomic)
{
	static uint64_t result[LARGEST / sizeof(uint64_t)];

	if (!atomic)
		return fi_read(node->ep, result, len, NULL, 0, region->addr, region->key, NULL);
	return fi_fetch_atomic(node->ep, result, len / sizeof(*result), NULL, result, NULL, 0,
			       region->addr, region->key, FI_UINT64, FI_ATOMIC_READ, NULL);
}

static void be_the_initiator(struct process *target, size_t len, bool atomic)
{
	struct node *node = TOWARD(target, .caps = FI_RMA | FI_ATOMIC, .counters = true,
				   .bind_flags = FI_SELECTIVE_COMPLETION);
	struct region region;
	size_t asked = 1;

	hear(target, &region, sizeof(region));
	POST(ask(node, &region, len, atomic));
	AWAIT(fi_cntr_read(node->counters[READS]) == asked);
	synchronize(target);
	node->paused = true;
	for (int64_t end = deadline_in(100); asked < ASKED_BYTES / len && now_ms() < end;) {
		ssize_t status = ask(node, &region, len, atomic);

		AMONG(status, 0, -FI_EAGAIN);
		if (!status) {
			asked++;
			end = deadline_in(100);
		}
	}
	synchronize(target);
	node->paused = false;
	AWAIT_WITHIN(3 * PATIENCE_MS, fi_cntr_read(node->counters[READS]) == asked);
	synchronize(target);
	leave();
}

static void expect_bounded_target(size_t len, bool atomic)
{
	struct process initiator;
	struct node *node;
	size_t before, after;

	if (!runs_over_ip() && !provider_is("shm"))
		skip("an emulated device would take too long");
	if (in_child(&initiator))
		be_the_initiator(&initiator, len, atomic);
	node = TOWARD(&initiator, .caps = FI_RMA | FI_ATOMIC);
	tell(&initiator, expose(node, LARGEST, FI_REMOTE_READ), sizeof(struct region));
	synchronize(&initiator);
	before = heap_in_use();
	hear(&initiator, &(char){ 0 }, 1);
	idle(100);
	after = heap_in_use();
	trying("the target grew from %zu to %zu MiB", before / MIB, after / MIB);
	CHECK(after < before + ASKED_BYTES / 8);
	tell(&initiator, "", 1);
	synchronize(&initiator);
	reap(&initiator);
}

MANUAL_TEST(target_stays_small_under_many_reads, RDM)
{
	expect_bounded_target(4 * KIB, false);
}

MANUAL_TEST(target_stays_small_under_many_fetching_atomics, RDM)
{
	expect_bounded_target(LARGEST, true);
}
