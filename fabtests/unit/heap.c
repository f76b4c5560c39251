/* The pairing heap, against a plain search, and at a size that only a logarithmic cost allows. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/heap.h"

#include <cmocka.h>

#define FEW 200
#define MANY 400000
/* A sorted list would take 4e10 steps over MANY nodes, which is several minutes. */
#define TIME_LIMIT_SECONDS 60

static void follows_a_plain_search(void **state)
{
	static struct heap_node nodes[FEW];
	uint64_t keys[FEW], added_at[FEW] = { 0 };
	struct heap heap = { 0 };

	for (uint64_t step = 1; step < 50000; step++) {
		uint64_t random = hash_word(hash_word(step));
		size_t chosen = random % FEW, lowest = FEW;

		if (heap.first && (random >> 16) % 4 == 0)
			chosen = (size_t)(heap.first - nodes);
		heap_remove(&nodes[chosen]);
		added_at[chosen] = (random >> 24) % 3 ? step : 0;
		keys[chosen] = (random >> 32) % 16;
		if (added_at[chosen])
			heap_add(&heap, &nodes[chosen], keys[chosen]);
		assert_int_equal(heap_node_queued(&nodes[chosen]), added_at[chosen] != 0);

		for (size_t i = 0; i < FEW; i++) {
			if (added_at[i] &&
			    (lowest == FEW || keys[i] < keys[lowest] ||
			     (keys[i] == keys[lowest] && added_at[i] < added_at[lowest])))
				lowest = i;
		}
		assert_ptr_equal(heap.first, lowest == FEW ? NULL : &nodes[lowest]);
	}
}

static void many_nodes_come_out_in_order(void **state)
{
	struct heap_node *nodes = calloc(MANY, sizeof(*nodes));
	struct heap heap = { 0 };
	uint64_t last = 0;
	size_t count = 0;

	for (size_t i = 0; i < MANY; i++)
		heap_add(&heap, &nodes[i], hash_word(i + 1));
	for (size_t i = 0; i < MANY; i += 2)
		heap_remove(&nodes[i]);
	for (; !heap_empty(&heap); count++) {
		assert_true(heap.first->key >= last);
		last = heap.first->key;
		heap_remove(heap.first);
	}
	assert_int_equal(count, MANY / 2);
	free(nodes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(follows_a_plain_search),
		cmocka_unit_test(many_nodes_come_out_in_order),
	};

	alarm(TIME_LIMIT_SECONDS);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
