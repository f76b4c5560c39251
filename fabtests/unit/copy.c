/* The copies, at the lengths and the distances at which they change their method. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "memory/copy.h"
#include "shm/channel.h"

#define PAGE ((size_t)4096)
#define ROOM (8 * PAGE)

static const size_t long_lengths[] = { 2047, 2048,  2049,  4095,  4096, 4097,
				       6145, 10001, 16383, 16384, 20001 };
static _Alignas(PAGE) uint8_t source[ROOM], target[ROOM], expected[ROOM];

static void expect_exact_copy(size_t to, size_t from, size_t length)
{
	memset(target, 0, ROOM);
	memset(expected, 0, ROOM);
	memcpy(expected + to, source + from, length);
	copy_bytes(target + to, source + from, length);
	if (memcmp(target, expected, ROOM) != 0)
		fail_msg("%zu bytes from %zu to %zu", length, from, to);
}

static void copies_its_bytes_and_no_others(void **state)
{
	for (size_t to = PAGE - 20; to < PAGE + 40; to++) {
		for (size_t length = 0; length <= COPY_INLINE_LIMIT + 8; length++)
			expect_exact_copy(to, 0, length);
		for (size_t i = 0; i < ARRAY_SIZE(long_lengths); i++) {
			expect_exact_copy(to, 0, long_lengths[i]);
			expect_exact_copy(to, PAGE - 8, long_lengths[i]);
		}
	}
}

/* By either method, with no sample and with each half of one. */
static void so_does_the_copy_into_the_pool(void **state)
{
	for (size_t i = 0; i < 8 * ARRAY_SIZE(long_lengths); i++) {
		struct copy_method method = { .nontemporal = i & 1,
					      .countdown = i & 2,
					      .sampled = i & 4 ? PAGE : 0 };
		size_t length = long_lengths[i / 8];

		memset(target, 0, ROOM);
		memset(expected, 0, ROOM);
		memcpy(expected + CACHE_LINE, source + 3, length);
		shm_copy(&method, (char *)target + CACHE_LINE, (char *)source + 3, length);
		assert_memory_equal(target, expected, ROOM);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(copies_its_bytes_and_no_others),
					    cmocka_unit_test(so_does_the_copy_into_the_pool) };

	for (size_t i = 0; i < ROOM; i++)
		source[i] = (uint8_t)(1 + i % 251);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
