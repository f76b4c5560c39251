/* The atomic kernels, against a model that computes on one wide number at a time. */
#include <complex.h>
#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "base/arithmetic.h"
#include "base/minifloat.h"

typedef long double _Complex number;

#define DATATYPE_COUNT (FI_FLOAT8_E5M2 + 1)
#define MOST 41 /* elements: enough for a head, several whole words and a tail */
#define ROOM (MOST * sizeof(number) + 32)

static uint64_t seed = 1;

static uint32_t next_random(void)
{
	seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
	return seed >> 32;
}

static bool is_integer(enum fi_datatype type)
{
	return type <= FI_UINT64 || type == FI_INT128 || type == FI_UINT128;
}

static bool is_complex(enum fi_datatype type)
{
	return type == FI_FLOAT_COMPLEX || type == FI_DOUBLE_COMPLEX ||
	       type == FI_LONG_DOUBLE_COMPLEX;
}

static struct minifloat format_of(enum fi_datatype type)
{
	const struct minifloat formats[] = { MINIFLOAT_HALF, MINIFLOAT_BRAIN, MINIFLOAT_E4M3,
					     MINIFLOAT_E5M2 };

	return formats[type - FI_FLOAT16];
}

/* clang-format off */
#define NATIVE_FLOATS(X) \
	X(FI_FLOAT, float) X(FI_DOUBLE, double) X(FI_LONG_DOUBLE, long double) \
	X(FI_FLOAT_COMPLEX, float _Complex) X(FI_DOUBLE_COMPLEX, double _Complex) \
	X(FI_LONG_DOUBLE_COMPLEX, number)
#define LOAD(id, type) if (datatype == (id)) { type v; memcpy(&v, from, sizeof(v)); return v; }
#define STORE(id, type) if (datatype == (id)) { type v = value; memcpy(to, &v, sizeof(v)); return; }
/* clang-format on */

static number load(enum fi_datatype datatype, const char *from)
{
	uint32_t code = 0;

	NATIVE_FLOATS(LOAD)
	memcpy(&code, from, datatype_size(datatype));
	return minifloat_widen(format_of(datatype), code);
}

static void store(enum fi_datatype datatype, char *to, number value)
{
	uint32_t code;

	NATIVE_FLOATS(STORE)
	code = minifloat_narrow(format_of(datatype), (float)creall(value));
	memcpy(to, &code, datatype_size(datatype));
}

/* The part of the model that all datatypes share, with the order given by the caller. */
#define MODEL(op, t, b, c, less)                                                                   \
	switch (op) {                                                                              \
	case FI_MIN:                                                                               \
		return less(b, t) ? (b) : (t);                                                     \
	case FI_MAX:                                                                               \
		return less(t, b) ? (b) : (t);                                                     \
	case FI_SUM:                                                                               \
		return (t) + (b);                                                                  \
	case FI_DIFF:                                                                              \
		return (t) - (b);                                                                  \
	case FI_PROD:                                                                              \
		return (t) * (b);                                                                  \
	case FI_LOR:                                                                               \
		return (t) || (b);                                                                 \
	case FI_LAND:                                                                              \
		return (t) && (b);                                                                 \
	case FI_LXOR:                                                                              \
		return !(t) != !(b);                                                               \
	case FI_ATOMIC_WRITE:                                                                      \
		return b;                                                                          \
	case FI_CSWAP:                                                                             \
		return (c) == (t) ? (b) : (t);                                                     \
	case FI_CSWAP_NE:                                                                          \
		return (c) != (t) ? (b) : (t);                                                     \
	case FI_CSWAP_LE:                                                                          \
		return less(t, c) ? (t) : (b);                                                     \
	case FI_CSWAP_LT:                                                                          \
		return less(c, t) ? (b) : (t);                                                     \
	case FI_CSWAP_GE:                                                                          \
		return less(c, t) ? (t) : (b);                                                     \
	case FI_CSWAP_GT:                                                                          \
		return less(t, c) ? (b) : (t);                                                     \
	default:                                                                                   \
		return t;                                                                          \
	}

#define REAL_LESS(a, b) (creall(a) < creall(b))
#define INTEGER_LESS(a, b) (((a) ^ sign) < ((b) ^ sign))

static number model_float(enum fi_op op, number t, number b, number c)
{
	MODEL(op, t, b, c, REAL_LESS);
}

/* `sign` is the sign bit, or 0: flipping it turns the signed order into the unsigned one. */
static __uint128_t model_integer(enum fi_op op, __uint128_t t, __uint128_t b, __uint128_t c,
				 __uint128_t sign)
{
	if (op == FI_BOR)
		return t | b;
	if (op == FI_BAND)
		return t & b;
	if (op == FI_BXOR)
		return t ^ b;
	if (op == FI_MSWAP)
		return t ^ ((t ^ b) & c);
	MODEL(op, t, b, c, INTEGER_LESS);
}

static void model(enum fi_datatype type, enum fi_op op, char *target, const char *operand,
		  const char *compare)
{
	size_t size = datatype_size(type);
	__uint128_t t = 0, b = 0, c = 0;

	if (!is_integer(type)) {
		store(type, target,
		      model_float(op, load(type, target), load(type, operand),
				  load(type, compare)));
		return;
	}
	memcpy(&t, target, size);
	memcpy(&b, operand, size);
	memcpy(&c, compare, size);
	t = model_integer(op, t, b, c, type % 2 ? 0 : (__uint128_t)1 << (8 * size - 1));
	memcpy(target, &t, size);
}

/* Few distinct values, so that zeros and ties are common; integers also take any bits. */
static void fill(enum fi_datatype type, char *array, size_t count)
{
	size_t size = datatype_size(type);

	for (char *element = array; element < array + count * size; element += size) {
		__int128_t small = (int)(next_random() % 7) - 3;
		bool noise = next_random() % 2;

		if (!is_integer(type)) {
			store(type, element, (double)small / 2 + (is_complex(type) && noise) * I);
			continue;
		}
		memcpy(element, &small, size);
		for (size_t i = 0; noise && i < size; i++)
			element[i] = (char)next_random();
	}
}

static void try_once(enum fi_datatype type, enum fi_op op, size_t offset, bool atomic)
{
	_Alignas(16) char memory[ROOM], expected[ROOM], before[ROOM];
	char operand[ROOM], compare[ROOM], result[ROOM];
	size_t size = datatype_size(type);
	size_t count = next_random() % (MOST + 1);
	size_t end = offset + count * size;

	memset(memory, 0x5a, ROOM);
	memset(result, 0x5a, ROOM);
	fill(type, memory + offset, count);
	fill(type, operand + 1, count);
	fill(type, compare + 3, count);
	memcpy(before, memory, ROOM);
	memcpy(expected, memory, ROOM);
	if (atomic) {
		arithmetic_atomic(type, op, memory + offset,
				  op == FI_ATOMIC_READ ? NULL : operand + 1, compare + 3,
				  result + offset, count);
		assert_memory_equal(result, before, ROOM);
	} else {
		arithmetic_reduce(type, op, memory + offset, operand + 1, count);
	}
	for (size_t at = 0; at < count * size; at += size) {
		char *got = memory + offset + at;
		char *wanted = expected + offset + at;

		model(type, op, wanted, operand + 1 + at, compare + 3 + at);
		if (is_integer(type) ? memcmp(got, wanted, size) != 0
				     : load(type, got) != load(type, wanted))
			fail_msg("datatype %d, op %d, offset %zu: element %zu", type, op, offset,
				 at / size);
	}
	assert_memory_equal(memory, before, offset);
	assert_memory_equal(memory + end, before + end, ROOM - end);
}

static void every_kernel_matches_the_model(void **state)
{
	for (int type = 0; type < DATATYPE_COUNT; type++) {
		for (int op = 0; op <= FI_DIFF; op++) {
			bool plain = arithmetic_valid(ARITHMETIC_FETCH, type, op);

			if (!plain && !arithmetic_valid(ARITHMETIC_COMPARE, type, op))
				continue;
			for (size_t offset = 0; offset <= 16; offset++) {
				try_once(type, op, offset, true);
				if (plain)
					try_once(type, op, offset, false);
			}
		}
	}
}

static void valid_pairs(void **state)
{
	/* Base, fetch and compare operations of integers, reals and complex numbers. */
	static const int expected[3][3] = { { 12, 13, 7 }, { 9, 10, 6 }, { 7, 8, 2 } };

	for (int type = 0; type < DATATYPE_COUNT; type++) {
		int kind = is_integer(type) ? 0 : 1 + is_complex(type);

		for (int form = ARITHMETIC_BASE; form <= ARITHMETIC_COMPARE; form++) {
			int count = 0;

			for (int op = -1; op <= FI_NOOP; op++)
				count += arithmetic_valid(form, type, op);
			assert_int_equal(count, expected[kind][form]);
		}
	}
	assert_int_equal(datatype_size(FI_VOID), 0);
	assert_int_equal(datatype_size(DATATYPE_COUNT), 0);
	assert_false(arithmetic_valid(ARITHMETIC_BASE, -1, FI_SUM));
}

static void minifloats_have_their_known_values(void **state)
{
	assert_true(minifloat_widen(MINIFLOAT_HALF, 0x3c00) == 1);
	assert_true(minifloat_widen(MINIFLOAT_HALF, 0xfbff) == -65504);
	assert_true(minifloat_widen(MINIFLOAT_HALF, 1) == 0x1p-24F);
	assert_true(minifloat_widen(MINIFLOAT_BRAIN, 0x4049) == 3.140625F);
	assert_true(minifloat_widen(MINIFLOAT_BRAIN, 1) == 0x1p-133F);
	assert_true(minifloat_widen(MINIFLOAT_E4M3, 0x7e) == 448);
	assert_true(minifloat_widen(MINIFLOAT_E4M3, 1) == 0x1p-9F);
	assert_true(isnan(minifloat_widen(MINIFLOAT_E4M3, 0x7f)));
	assert_true(minifloat_widen(MINIFLOAT_E5M2, 0x7b) == 57344);
	assert_true(isinf(minifloat_widen(MINIFLOAT_E5M2, 0x7c)));
	assert_int_equal(minifloat_narrow(MINIFLOAT_HALF, 65519), 0x7bff);
	assert_int_equal(minifloat_narrow(MINIFLOAT_HALF, 65520), 0x7c00);
	assert_int_equal(minifloat_narrow(MINIFLOAT_E4M3, 464), 0x7e);
	assert_int_equal(minifloat_narrow(MINIFLOAT_E4M3, -INFINITY), 0xff);
	assert_int_equal(minifloat_narrow(MINIFLOAT_BRAIN, INFINITY), 0x7f80);
}

static void minifloats_round_to_nearest_even(void **state)
{
	for (int type = FI_FLOAT16; type < DATATYPE_COUNT; type++) {
		struct minifloat format = format_of(type);

		for (uint32_t code = 0; code + 1 < minifloat_overflow(format); code++) {
			float low = minifloat_widen(format, code);
			float middle = low + (minifloat_widen(format, code + 1) - low) / 2;
			uint32_t bits = float_bits(middle);

			assert_int_equal(minifloat_narrow(format, low), code);
			assert_int_equal(minifloat_narrow(format, float_from_bits(bits - 1)), code);
			assert_int_equal(minifloat_narrow(format, middle), code + code % 2);
			assert_int_equal(minifloat_narrow(format, float_from_bits(bits + 1)),
					 code + 1);
		}
		assert_true(isnan(minifloat_widen(format, minifloat_narrow(format, NAN))));
	}
}

#if defined(__x86_64__)
#define HAS_WIDE_LOAD __builtin_cpu_supports("avx")
#else
#define HAS_WIDE_LOAD false
#endif

static void a_read_needs_no_write_access(void **state)
{
	uint64_t *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t result[4] = { 1, 1, 1, 1 };

	assert_ptr_not_equal(page, MAP_FAILED);
	arithmetic_atomic(FI_UINT64, FI_ATOMIC_READ, page, NULL, NULL, result, 4);
	assert_memory_equal(result, page, sizeof(result));
	if (HAS_WIDE_LOAD) {
		memset(result, 1, sizeof(result));
		arithmetic_atomic(FI_UINT128, FI_ATOMIC_READ, page, NULL, NULL, result, 2);
		assert_memory_equal(result, page, sizeof(result));
	}
	munmap(page, 4096);
}

#define ROUNDS 100000
#define THREADS 3

static struct {
	_Alignas(16) uint32_t words[7];
	__uint128_t wide;
	number locked;
	_Alignas(8) char misaligned[9];
} shared;

static void *add_ones(void *unused)
{
	const uint32_t ones[7] = { 1, 1, 1, 1, 1, 1, 1 };
	const __uint128_t both_halves = (__uint128_t)1 << 64 | 1;
	const number one = 1;
	const uint64_t one_64 = 1;

	for (int i = 0; i < ROUNDS; i++) {
		arithmetic_atomic(FI_UINT32, FI_SUM, shared.words, ones, NULL, NULL, 7);
		__atomic_fetch_add(&shared.words[i % 7], 0x100000, __ATOMIC_SEQ_CST);
		arithmetic_atomic(FI_UINT128, FI_SUM, &shared.wide, &both_halves, NULL, NULL, 1);
		arithmetic_atomic(FI_LONG_DOUBLE_COMPLEX, FI_SUM, &shared.locked, &one, NULL, NULL,
				  1);
		arithmetic_atomic(FI_UINT64, FI_SUM, shared.misaligned + 1, &one_64, NULL, NULL, 1);
	}
	return NULL;
}

static void concurrent_updates_all_count(void **state)
{
	const uint64_t total = ROUNDS * THREADS;
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, add_ones, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (uint32_t i = 0; i < 7; i++)
		assert_int_equal(shared.words[i],
				 (uint32_t)(total + ((ROUNDS + 6 - i) / 7 * THREADS << 20)));
	assert_true(shared.wide == ((__uint128_t)total << 64 | total));
	assert_true(shared.locked == total);
	assert_memory_equal(shared.misaligned + 1, &total, sizeof(total));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(valid_pairs),
		cmocka_unit_test(every_kernel_matches_the_model),
		cmocka_unit_test(minifloats_have_their_known_values),
		cmocka_unit_test(minifloats_round_to_nearest_even),
		cmocka_unit_test(a_read_needs_no_write_access),
		cmocka_unit_test(concurrent_updates_all_count),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
