/*
 * One plain kernel for each datatype and operation, and one routine that makes any of them atomic:
 * it runs the kernel on a private copy of an aligned word, and swaps the word in if it is
 * unchanged. A word never reaches outside the caller's array.
 */
#include "base/arithmetic.h"

#include <assert.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>

#include "base/minifloat.h"

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* Combines `size` bytes of elements into target. */
typedef void kernel_fn(char *restrict target, const char *operand, const char *compare,
		       size_t size);

#define OP_COUNT (FI_DIFF + 1)
#define VECTOR_SIZE 16
#define WIDEST_ELEMENT sizeof(long double _Complex)

/*
 * In `statement`, t is the target element, which it may assign to, b the operand and c the value to
 * compare with. Compilers turn the loop of fixed length into vector instructions even at -O2.
 */
#define KERNEL(name, type, statement)                                                              \
	static inline void name##_one(char *target, const char *operand, const char *compare)      \
	{                                                                                          \
		type t, b, c;                                                                      \
		memcpy(&t, target, sizeof(t));                                                     \
		memcpy(&b, operand, sizeof(b));                                                    \
		memcpy(&c, compare, sizeof(c));                                                    \
		statement;                                                                         \
		memcpy(target, &t, sizeof(t));                                                     \
	}                                                                                          \
	static void name(char *restrict target, const char *operand, const char *compare,          \
			 size_t size)                                                              \
	{                                                                                          \
		size_t at = 0;                                                                     \
		for (; sizeof(type) < VECTOR_SIZE && at + VECTOR_SIZE <= size; at += VECTOR_SIZE)  \
			for (size_t i = 0; i < VECTOR_SIZE; i += sizeof(type))                     \
				name##_one(target + at + i, operand + at + i, compare + at + i);   \
		for (; at < size; at += sizeof(type))                                              \
			name##_one(target + at, operand + at, compare + at);                       \
	}

/*
 * The operations, in groups by what they need of a datatype. X is applied to each; `in` widens a
 * stored element to a number, and `out` turns a number into an element.
 */
/* clang-format off */
#define NUMBER_OPS(X, name, type, in, out) \
	X(name, FI_SUM, type, t = out(in(t) + in(b))) \
	X(name, FI_DIFF, type, t = out(in(t) - in(b))) \
	X(name, FI_PROD, type, t = out(in(t) * in(b))) \
	X(name, FI_LOR, type, t = out(in(t) != 0 || in(b) != 0)) \
	X(name, FI_LAND, type, t = out(in(t) != 0 && in(b) != 0)) \
	X(name, FI_LXOR, type, t = out((in(t) != 0) != (in(b) != 0))) \
	X(name, FI_CSWAP, type, t = in(c) == in(t) ? b : t) \
	X(name, FI_CSWAP_NE, type, t = in(c) != in(t) ? b : t)

#define ORDER_OPS(X, name, type, in) \
	X(name, FI_MIN, type, t = in(b) < in(t) ? b : t) \
	X(name, FI_MAX, type, t = in(b) > in(t) ? b : t) \
	X(name, FI_CSWAP_LE, type, t = in(c) <= in(t) ? b : t) \
	X(name, FI_CSWAP_LT, type, t = in(c) < in(t) ? b : t) \
	X(name, FI_CSWAP_GE, type, t = in(c) >= in(t) ? b : t) \
	X(name, FI_CSWAP_GT, type, t = in(c) > in(t) ? b : t)

#define BIT_OPS(X, name) \
	X(name, FI_BOR, uint8_t, t |= b) \
	X(name, FI_BAND, uint8_t, t &= b) \
	X(name, FI_BXOR, uint8_t, t ^= b) \
	X(name, FI_MSWAP, uint8_t, t = (b & c) | (t & ~c))

/* Keeps narrow unsigned integers from being promoted to int, in which a product could overflow. */
#define UNSIGNED(value) ((value) + 0U)
#define SAME(value) (value)

#define DEFINE(name, op, type, statement) KERNEL(name##_##op, type, statement)
#define ENTRY(name, op, type, statement) [op] = name##_##op,

/* Signed and unsigned integers differ only in their order, and bits do not depend on the width. */
#define DEFINE_INTEGERS(name, signed_type, unsigned_type) \
	NUMBER_OPS(DEFINE, u##name, unsigned_type, UNSIGNED, SAME) \
	ORDER_OPS(DEFINE, u##name, unsigned_type, SAME) \
	ORDER_OPS(DEFINE, name, signed_type, SAME)

#define DEFINE_REAL(name, type, complex_type) \
	NUMBER_OPS(DEFINE, name, type, SAME, SAME) \
	ORDER_OPS(DEFINE, name, type, SAME) \
	NUMBER_OPS(DEFINE, name##_complex, complex_type, SAME, SAME)

#define DEFINE_MINIFLOAT(name, type, format) \
	static float name##_in(type code) { return minifloat_widen(format, code); } \
	static type name##_out(float value) { return (type)minifloat_narrow(format, value); } \
	NUMBER_OPS(DEFINE, name, type, name##_in, name##_out) \
	ORDER_OPS(DEFINE, name, type, name##_in)

BIT_OPS(DEFINE, bits)
DEFINE_INTEGERS(int8, int8_t, uint8_t)
DEFINE_INTEGERS(int16, int16_t, uint16_t)
DEFINE_INTEGERS(int32, int32_t, uint32_t)
DEFINE_INTEGERS(int64, int64_t, uint64_t)
DEFINE_INTEGERS(int128, int128, uint128)
DEFINE_REAL(single, float, float _Complex)
DEFINE_REAL(dual, double, double _Complex)
DEFINE_REAL(extended, long double, long double _Complex)
DEFINE_MINIFLOAT(half, uint16_t, MINIFLOAT_HALF)
DEFINE_MINIFLOAT(brain, uint16_t, MINIFLOAT_BRAIN)
DEFINE_MINIFLOAT(e4m3, uint8_t, MINIFLOAT_E4M3)
DEFINE_MINIFLOAT(e5m2, uint8_t, MINIFLOAT_E5M2)

static void keep(char *restrict target, const char *operand, const char *compare, size_t size)
{
}

static void replace(char *restrict target, const char *operand, const char *compare, size_t size)
{
	memcpy(target, operand, size);
}

#define NUMBERS(name) [FI_ATOMIC_READ] = keep, [FI_ATOMIC_WRITE] = replace, NUMBER_OPS(ENTRY, name,,,)
#define REALS(name) NUMBERS(name) ORDER_OPS(ENTRY, name,,)
#define INTEGERS(name, twin) NUMBERS(twin) ORDER_OPS(ENTRY, name,,) BIT_OPS(ENTRY, bits)

static const struct datatype {
	size_t size;
	kernel_fn *kernels[OP_COUNT]; /* NULL where the operation has no meaning */
} datatypes[] = {
	[FI_INT8]                = { 1, { INTEGERS(int8, uint8) } },
	[FI_UINT8]               = { 1, { INTEGERS(uint8, uint8) } },
	[FI_INT16]               = { 2, { INTEGERS(int16, uint16) } },
	[FI_UINT16]              = { 2, { INTEGERS(uint16, uint16) } },
	[FI_INT32]               = { 4, { INTEGERS(int32, uint32) } },
	[FI_UINT32]              = { 4, { INTEGERS(uint32, uint32) } },
	[FI_INT64]               = { 8, { INTEGERS(int64, uint64) } },
	[FI_UINT64]              = { 8, { INTEGERS(uint64, uint64) } },
	[FI_INT128]              = { 16, { INTEGERS(int128, uint128) } },
	[FI_UINT128]             = { 16, { INTEGERS(uint128, uint128) } },
	[FI_FLOAT]               = { sizeof(float), { REALS(single) } },
	[FI_DOUBLE]              = { sizeof(double), { REALS(dual) } },
	[FI_LONG_DOUBLE]         = { sizeof(long double), { REALS(extended) } },
	[FI_FLOAT_COMPLEX]       = { 2 * sizeof(float), { NUMBERS(single_complex) } },
	[FI_DOUBLE_COMPLEX]      = { 2 * sizeof(double), { NUMBERS(dual_complex) } },
	[FI_LONG_DOUBLE_COMPLEX] = { 2 * sizeof(long double), { NUMBERS(extended_complex) } },
	[FI_FLOAT16]             = { 2, { REALS(half) } },
	[FI_BFLOAT16]            = { 2, { REALS(brain) } },
	[FI_FLOAT8_E4M3]         = { 1, { REALS(e4m3) } },
	[FI_FLOAT8_E5M2]         = { 1, { REALS(e5m2) } },
};
/* clang-format on */

size_t datatype_size(enum fi_datatype datatype)
{
	return (size_t)datatype < sizeof(datatypes) / sizeof(datatypes[0])
		       ? datatypes[datatype].size
		       : 0;
}

static bool compares(enum fi_op op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

bool arithmetic_valid(enum arithmetic_form form, enum fi_datatype datatype, enum fi_op op)
{
	if (!datatype_size(datatype) || (size_t)op >= OP_COUNT || !datatypes[datatype].kernels[op])
		return false;
	if (op == FI_ATOMIC_READ)
		return form == ARITHMETIC_FETCH;
	return compares(op) == (form == ARITHMETIC_COMPARE);
}

void arithmetic_reduce(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		       size_t count)
{
	assert(arithmetic_valid(ARITHMETIC_FETCH, datatype, op));
	if (count)
		datatypes[datatype].kernels[op](target, operand, operand,
						count * datatypes[datatype].size);
}

/*
 * Every access to a target below is sequentially consistent, and pairs with the same accesses by
 * other threads and processes, and with the program's own atomics.
 */
#if defined(__x86_64__)
#define WIDEST_WORD 16

/* Compilers would call libatomic for this. */
static bool swap_16(uint128 *word, uint128 *expected, uint128 desired)
{
	uint64_t low = (uint64_t)*expected;
	uint64_t high = (uint64_t)(*expected >> 64);
	bool swapped;

	__asm__ volatile("lock cmpxchg16b %1"
			 : "=@ccz"(swapped), "+m"(*word), "+a"(low), "+d"(high)
			 : "b"((uint64_t)desired), "c"((uint64_t)(desired >> 64))
			 : "memory");
	*expected = (uint128)high << 64 | low;
	return swapped;
}
#elif defined(__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16)
#define WIDEST_WORD 16

static bool swap_16(uint128 *word, uint128 *expected, uint128 desired)
{
	uint128 guess = *expected;

	*expected = __sync_val_compare_and_swap(word, guess, desired);
	return *expected == guess;
}
#else
#define WIDEST_WORD 8

static bool swap_16(uint128 *word, uint128 *expected, uint128 desired)
{
	__builtin_trap();
}
#endif

/* One stretch of the arrays, which is updated in a single step. */
struct word_update {
	kernel_fn *kernel;
	char *target;
	const char *operand;
	const char *compare;
	char *result;
};

/* An unchanged word is not stored, so that a read also works on memory that is mapped read-only. */
#define DEFINE_UPDATE(name, type)                                                                  \
	static void name(const struct word_update *step)                                           \
	{                                                                                          \
		type old = __atomic_load_n((type *)step->target, __ATOMIC_SEQ_CST);                \
		type updated;                                                                      \
		do {                                                                               \
			updated = old;                                                             \
			step->kernel((char *)&updated, step->operand, step->compare, sizeof(old)); \
		} while (updated != old &&                                                         \
			 !__atomic_compare_exchange_n((type *)step->target, &old, updated, true,   \
						      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));        \
		if (step->result)                                                                  \
			memcpy(step->result, &old, sizeof(old));                                   \
	}

DEFINE_UPDATE(update_1, uint8_t)
DEFINE_UPDATE(update_2, uint16_t)
DEFINE_UPDATE(update_4, uint32_t)
DEFINE_UPDATE(update_8, uint64_t)

/*
 * Loads 16 bytes without writing, and returns whether that was one atomic access. Intel and AMD
 * guarantee this for aligned vector loads on every processor that has AVX. Elsewhere the two halves
 * may straddle a change.
 */
#if defined(__x86_64__)
#include <cpuid.h>

/* __builtin_cpu_supports would bring a constructor into the library. */
static bool has_avx(void)
{
	static unsigned int known; /* every thread would store the same */
	unsigned int features = __atomic_load_n(&known, __ATOMIC_RELAXED), other;

	if (!features && __get_cpuid(1, &other, &other, &features, &other))
		__atomic_store_n(&known, features, __ATOMIC_RELAXED);
	return features & bit_AVX;
}

static bool load_16(const uint128 *word, uint128 *value)
{
	long long __attribute__((vector_size(16))) vector;

	__asm__ volatile("movdqa %1, %0" : "=x"(vector) : "m"(*word) : "memory");
	memcpy(value, &vector, sizeof(*value));
	return has_avx();
}
#else
static bool load_16(const uint128 *word, uint128 *value)
{
	const uint64_t *halves = (const uint64_t *)word;
	uint64_t guess[2] = { __atomic_load_n(&halves[0], __ATOMIC_RELAXED),
			      __atomic_load_n(&halves[1], __ATOMIC_RELAXED) };

	memcpy(value, guess, sizeof(*value));
	return false;
}
#endif

static void update_16(const struct word_update *step)
{
	uint128 *word = (uint128 *)step->target;
	uint128 old;
	uint128 updated;
	bool whole = load_16(word, &old);

	do {
		updated = old;
		step->kernel((char *)&updated, step->operand, step->compare, sizeof(old));
	} while ((updated != old || !whole) && !swap_16(word, &old, updated));
	if (step->result)
		memcpy(step->result, &old, sizeof(old));
}

/*
 * Locks for the elements that no instruction covers, chosen by address. They hold no state between
 * calls. Each has its own cache line.
 */
#define STRIPE_COUNT 16

static struct {
	_Alignas(64) bool held;
} stripes[STRIPE_COUNT];

static void update_locked(const struct word_update *step, size_t size)
{
	bool *held = &stripes[(uintptr_t)step->target / 64 % STRIPE_COUNT].held;
	char old[WIDEST_ELEMENT];

	/* Pairs with the release below. */
	while (__atomic_test_and_set(held, __ATOMIC_ACQUIRE))
		sched_yield();
	memcpy(old, step->target, size);
	step->kernel(step->target, step->operand, step->compare, size);
	__atomic_clear(held, __ATOMIC_RELEASE);
	if (step->result)
		memcpy(step->result, old, size);
}

/* The widest aligned word at `address` that fits in `left` bytes, and no wider than `widest`. */
static size_t word_size(uintptr_t address, size_t left, size_t widest)
{
	size_t size = widest;

	while (size > left || (address & (size - 1)))
		size /= 2;
	return size;
}

static void update_word(const struct word_update *step, size_t size)
{
	switch (size) {
	case 1:
		update_1(step);
		break;
	case 2:
		update_2(step);
		break;
	case 4:
		update_4(step);
		break;
	case 8:
		update_8(step);
		break;
	default:
		update_16(step);
	}
}

void arithmetic_atomic(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		       const void *compare, void *result, size_t count)
{
	size_t element = datatypes[datatype].size;
	size_t total = count * element;
	bool locked = element > WIDEST_WORD || ((uintptr_t)target & (element - 1));
	/* Some processors read a 16-byte word only by writing it. */
	size_t widest = op == FI_ATOMIC_READ && element <= 8 ? 8 : WIDEST_WORD;
	size_t size;

	assert(arithmetic_valid(compares(op) ? ARITHMETIC_COMPARE : ARITHMETIC_FETCH, datatype,
				op));
	if (op == FI_ATOMIC_READ)
		operand = target;
	if (!compares(op))
		compare = operand;
	for (size_t at = 0; at < total; at += size) {
		const struct word_update step = {
			.kernel = datatypes[datatype].kernels[op],
			.target = (char *)target + at,
			.operand = (const char *)operand + at,
			.compare = (const char *)compare + at,
			.result = result ? (char *)result + at : NULL,
		};

		size = locked ? element : word_size((uintptr_t)step.target, total - at, widest);
		if (locked)
			update_locked(&step, size);
		else
			update_word(&step, size);
	}
}
