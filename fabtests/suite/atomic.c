/*
 * Atomics: every operation on every datatype against a model, every call form, and the queries.
 *
 * The model computes with integers alone. Operands are small
 * whole numbers, so that every result is exact even in an 8-bit float.
 */
#include "device_memory.h"

__extension__ typedef __int128 wide;
__extension__ typedef unsigned __int128 unsigned_wide;

enum family {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};
enum call {
	BASE,
	FETCH,
	COMPARE,
	CALLS
};

static const struct type {
	enum fi_datatype id;
	enum family family;
	size_t size;
	int exponent_bits; /* of a float that C lacks */
} types[] = {
	{ FI_INT8, SIGNED, 1, 0 },
	{ FI_UINT8, UNSIGNED, 1, 0 },
	{ FI_INT16, SIGNED, 2, 0 },
	{ FI_UINT16, UNSIGNED, 2, 0 },
	{ FI_INT32, SIGNED, 4, 0 },
	{ FI_UINT32, UNSIGNED, 4, 0 },
	{ FI_INT64, SIGNED, 8, 0 },
	{ FI_UINT64, UNSIGNED, 8, 0 },
	{ FI_INT128, SIGNED, 16, 0 },
	{ FI_UINT128, UNSIGNED, 16, 0 },
	{ FI_FLOAT, REAL, sizeof(float), 0 },
	{ FI_DOUBLE, REAL, sizeof(double), 0 },
	{ FI_LONG_DOUBLE, REAL, sizeof(long double), 0 },
	{ FI_FLOAT_COMPLEX, COMPLEX, 2 * sizeof(float), 0 },
	{ FI_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(double), 0 },
	{ FI_LONG_DOUBLE_COMPLEX, COMPLEX, 2 * sizeof(long double), 0 },
	{ FI_FLOAT16, REAL, 2, 5 },
	{ FI_BFLOAT16, REAL, 2, 8 },
	{ FI_FLOAT8_E4M3, REAL, 1, 4 },
	{ FI_FLOAT8_E5M2, REAL, 1, 5 },
};

static const enum fi_op operations[] = {
	FI_MIN,	     FI_MAX,	     FI_SUM,	      FI_PROD,	   FI_LOR,
	FI_LAND,     FI_BOR,	     FI_BAND,	      FI_LXOR,	   FI_BXOR,
	FI_DIFF,     FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_CSWAP,	   FI_CSWAP_NE,
	FI_CSWAP_LE, FI_CSWAP_LT,    FI_CSWAP_GE,     FI_CSWAP_GT, FI_MSWAP,
};

/* A whole number, with an imaginary part that only the complex types keep. */
struct value {
	wide real;
	int imaginary;
};

static const struct {
	struct value target, operand, compare;
} elements[] = {
	{ { 3, 1 }, { 2, 2 }, { 3, 1 } },  { { 2, 0 }, { 3, -1 }, { 2, 1 } },
	{ { -2, 1 }, { 1, 0 }, { 1, 0 } }, { { 1, 0 }, { -2, 0 }, { -1, 0 } },
	{ { 0, 0 }, { 2, 0 }, { 1, 0 } },  { { 3, 0 }, { 0, 0 }, { 2, 0 } },
	{ { 0, 0 }, { 0, 0 }, { 0, 0 } },  { { 0, 1 }, { -1, 0 }, { -2, 0 } },
};

static bool compares(enum fi_op op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

static bool allowed(const struct type *type, enum fi_op op, enum call call)
{
	bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	bool ordered = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if (compares(op) != (call == COMPARE) || (op == FI_ATOMIC_READ && call == BASE))
		return false;
	return !(bitwise && type->family >= REAL) && !(ordered && type->family == COMPLEX);
}

static uint16_t small_float(const struct type *type, int number)
{
	int fraction_bits = 8 * (int)type->size - 1 - type->exponent_bits;
	int magnitude = abs(number), power = 0, exponent, fraction;

	if (!number)
		return 0;
	while (magnitude >> (power + 1))
		power++;
	exponent = power + (1 << (type->exponent_bits - 1)) - 1;
	fraction = (magnitude << fraction_bits >> power) - (1 << fraction_bits);
	return (uint16_t)((number < 0) << (8 * type->size - 1) | exponent << fraction_bits |
			  fraction);
}

static void store_real(void *at, size_t size, int number)
{
	if (size == sizeof(float))
		*(float *)at = (float)number;
	else if (size == sizeof(double))
		*(double *)at = number;
	else
		*(long double *)at = number;
}

static long double load_real(const void *at, size_t size)
{
	if (size == sizeof(float))
		return *(const float *)at;
	return size == sizeof(double) ? *(const double *)at : *(const long double *)at;
}

static void store_bits(void *at, size_t size, wide bits)
{
	size_t skipped = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? sizeof(bits) - size : 0;

	memcpy(at, (char *)&bits + skipped, size);
}

static void store(const struct type *type, void *at, struct value value)
{
	size_t part = type->family == COMPLEX ? type->size / 2 : type->size;

	if (type->family < REAL)
		store_bits(at, type->size, value.real);
	else if (type->exponent_bits)
		store_bits(at, type->size, small_float(type, (int)value.real));
	else
		store_real(at, part, (int)value.real);
	if (type->family == COMPLEX)
		store_real((char *)at + part, part, value.imaginary);
}

/* Floats are compared by value: zero has two signs, and a long double has padding. */
static bool is(const struct type *type, const void *at, struct value value)
{
	size_t part = type->family == COMPLEX ? type->size / 2 : type->size;
	char bits[sizeof(wide)], minus_zero[sizeof(wide)];

	if (type->family >= REAL && !type->exponent_bits)
		return load_real(at, part) == (int)value.real &&
		       (type->family == REAL ||
			load_real((const char *)at + part, part) == value.imaginary);
	store(type, bits, value);
	store_bits(minus_zero, type->size, (wide)((unsigned_wide)1 << (8 * type->size - 1)));
	return !memcmp(at, bits, type->size) ||
	       (type->exponent_bits && !value.real && !memcmp(at, minus_zero, type->size));
}

/* A negative number stands for a large one in an unsigned type. */
static int order(const struct type *type, struct value a, struct value b)
{
	if (a.real == b.real)
		return a.imaginary != b.imaginary;
	if (type->family == UNSIGNED)
		return (unsigned_wide)a.real < (unsigned_wide)b.real ? -1 : 1;
	return a.real < b.real ? -1 : 1;
}

static struct value model(const struct type *type, enum fi_op op, struct value t, struct value o,
			  struct value c)
{
	bool t_true, o_true;

	if (type->family != COMPLEX)
		t.imaginary = o.imaginary = c.imaginary = 0;
	t_true = t.real || t.imaginary;
	o_true = o.real || o.imaginary;

	const struct value results[] = {
		[FI_MIN] = order(type, o, t) < 0 ? o : t,
		[FI_MAX] = order(type, o, t) > 0 ? o : t,
		[FI_SUM] = { t.real + o.real, t.imaginary + o.imaginary },
		[FI_DIFF] = { t.real - o.real, t.imaginary - o.imaginary },
		[FI_PROD] = { t.real * o.real - (wide)t.imaginary * o.imaginary,
			      (int)(t.real * o.imaginary + t.imaginary * o.real) },
		[FI_LOR] = { t_true || o_true, 0 },
		[FI_LAND] = { t_true && o_true, 0 },
		[FI_LXOR] = { t_true != o_true, 0 },
		[FI_BOR] = { t.real | o.real, 0 },
		[FI_BAND] = { t.real & o.real, 0 },
		[FI_BXOR] = { t.real ^ o.real, 0 },
		[FI_ATOMIC_READ] = t,
		[FI_ATOMIC_WRITE] = o,
		[FI_CSWAP] = order(type, c, t) == 0 ? o : t,
		[FI_CSWAP_NE] = order(type, c, t) != 0 ? o : t,
		[FI_CSWAP_LE] = order(type, c, t) <= 0 ? o : t,
		[FI_CSWAP_LT] = order(type, c, t) < 0 ? o : t,
		[FI_CSWAP_GE] = order(type, c, t) >= 0 ? o : t,
		[FI_CSWAP_GT] = order(type, c, t) > 0 ? o : t,
		[FI_MSWAP] = { (o.real & c.real) | (t.real & ~c.real), 0 },
	};

	return results[op];
}

static int valid(struct node *node, enum fi_datatype type, enum fi_op op, enum call call,
		 size_t *count)
{
	if (call == BASE)
		return fi_atomicvalid(node->ep, type, op, count);
	return (call == FETCH ? fi_fetch_atomicvalid : fi_compare_atomicvalid)(node->ep, type, op,
									       count);
}

struct request {
	enum call call;
	enum form form;
	enum fi_datatype type;
	enum fi_op op;
	size_t count, size;
	uint8_t *operand, *compare, *result;
	const struct region *region;
	uint64_t flags, data;
};

/* The vector forms cut each buffer in two, each at another place. */
static size_t split(const struct request *r, uint8_t *buf, size_t first, struct fi_ioc *parts)
{
	bool whole = r->count <= first;

	parts[0].addr = buf;
	parts[0].count = whole ? r->count : first;
	if (!whole)
		parts[1] = (struct fi_ioc){ buf + first * r->size, r->count - first };
	return whole ? 1 : 2;
}

static ssize_t try_request(struct node *node, const struct request *r, struct operation *context)
{
	struct fi_ioc in[2], cmp[2], out[2];
	size_t ins = split(r, r->operand, 1, in), cmps = split(r, r->compare, 2, cmp);
	size_t outs = split(r, r->result, 3, out), len = r->count * r->size;
	void *d = descriptor(node, r->operand, len), *ds[] = { d, d };
	void *c = descriptor(node, r->compare, len), *cs[] = { c, c };
	void *o = descriptor(node, r->result, len), *os[] = { o, o };
	uint64_t addr = r->region->addr, key = r->region->key;
	struct fi_rma_ioc target = { addr, r->count, key };
	struct fi_msg_atomic msg = { in, ds, ins, 0, &target, 1, r->type, r->op, context, r->data };
	struct fid_ep *ep = node->ep;

	switch (r->form * CALLS + r->call) {
	case PLAIN *CALLS + BASE:
		return fi_atomic(ep, r->operand, r->count, d, 0, addr, key, r->type, r->op,
				 context);
	case PLAIN *CALLS + FETCH:
		return fi_fetch_atomic(ep, r->op == FI_ATOMIC_READ ? NULL : r->operand, r->count, d,
				       r->result, o, 0, addr, key, r->type, r->op, context);
	case PLAIN *CALLS + COMPARE:
		return fi_compare_atomic(ep, r->operand, r->count, d, r->compare, c, r->result, o,
					 0, addr, key, r->type, r->op, context);
	case VECTOR *CALLS + BASE:
		return fi_atomicv(ep, in, ds, ins, 0, addr, key, r->type, r->op, context);
	case VECTOR *CALLS + FETCH:
		return fi_fetch_atomicv(ep, in, ds, ins, out, os, outs, 0, addr, key, r->type,
					r->op, context);
	case VECTOR *CALLS + COMPARE:
		return fi_compare_atomicv(ep, in, ds, ins, cmp, cs, cmps, out, os, outs, 0, addr,
					  key, r->type, r->op, context);
	case MESSAGE *CALLS + BASE:
		return fi_atomicmsg(ep, &msg, r->flags);
	case MESSAGE *CALLS + FETCH:
		return fi_fetch_atomicmsg(ep, &msg, out, os, outs, r->flags);
	case MESSAGE *CALLS + COMPARE:
		return fi_compare_atomicmsg(ep, &msg, cmp, cs, cmps, out, os, outs, r->flags);
	default:
		return fi_inject_atomic(ep, r->operand, r->count, 0, addr, key, r->type, r->op);
	}
}

static struct operation *request(struct node *node, struct request r)
{
	struct operation *operation = new_operation(node);

	operation->kind = FI_ATOMIC | (r.call == BASE ? FI_WRITE : FI_READ);
	operation->transfer.form = r.form == INJECT ? INJECT : PLAIN;
	if (r.form != INJECT || config.memory != OVERRIDE_MEMORY)
		r.operand = on_device(node, r.operand);
	r.compare = on_device(node, r.compare);
	r.result = on_device(node, r.result);
	POST(try_request(node, &r, operation));
	return operation;
}

static void hold_against_model(struct pair p, struct region *region, const struct type *type,
			       struct request r)
{
	size_t len = r.count * type->size;

	r.type = type->id;
	r.size = type->size;
	r.region = region;
	r.operand = guarded(len);
	r.compare = guarded(len);
	r.result = guarded(len);
	memset(region->buf, UNTOUCHED, len + GUARD);
	for (size_t i = 0, at = 0; at < len; i = (i + 1) % COUNT(elements), at += r.size) {
		store(type, region->buf + at, elements[i].target);
		store(type, r.operand + at, elements[i].operand);
		store(type, r.compare + at, elements[i].compare);
	}
	DONE(request(p.a, r));
	if (r.call == BASE)
		EXCHANGE(p.a, p.b, 0);
	for (size_t i = 0, at = 0; at < len; i = (i + 1) % COUNT(elements), at += r.size) {
		CHECK(is(type, region->buf + at,
			 model(type, r.op, elements[i].target, elements[i].operand,
			       elements[i].compare)));
		CHECK(r.call == BASE || is(type, r.result + at, elements[i].target));
	}
	CHECK(untouched(region->buf + len, GUARD) && untouched(r.result + len, GUARD));
}

/* A reliable datagram endpoint must have all of them. Others are held to what they offer. */
TEST(atomic_every_operation_on_every_type, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_ATOMIC);
	struct region *region = expose(p.b, KIB, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT(types) * COUNT(operations) * CALLS; i++) {
		const struct type *type = &types[i / CALLS / COUNT(operations)];
		struct request r = { .call = i % CALLS,
				     .op = operations[i / CALLS % COUNT(operations)] };
		int status = valid(p.a, type->id, r.op, r.call, &r.count);

		trying("datatype %d, operation %d, call %d", type->id, r.op, r.call);
		if (!allowed(type, r.op, r.call)) {
			AMONG(status, -FI_EOPNOTSUPP, -FI_ENOSYS);
		} else if (!status || config.type == FI_EP_RDM) {
			OK(status);
			r.count = r.count < COUNT(elements) ? r.count : COUNT(elements);
			hold_against_model(p, region, type, r);
		}
	}
}

TEST(atomic_forms, RELIABLE)
{
	static const struct type word = { FI_UINT64, UNSIGNED, 8, 0 };
	struct pair p = PAIR(.caps = FI_ATOMIC);
	struct region *region = expose(p.b, MIB, REMOTE_ACCESS);

	for (int i = 0; i <= INJECT * CALLS; i++) {
		struct request r = { .form = i / CALLS, .call = i % CALLS };
		size_t most;

		trying("form %d, call %d", r.form, r.call);
		r.op = r.call == COMPARE ? FI_CSWAP : FI_SUM;
		if (valid(p.a, word.id, r.op, r.call, &most) && config.type != FI_EP_RDM)
			continue;
		most = most < MIB / 8 ? most : MIB / 8;
		if (r.form == INJECT && most > p.a->info->tx_attr->inject_size / 8)
			most = p.a->info->tx_attr->inject_size / 8;
		r.count = 1;
		hold_against_model(p, region, &word, r);
		r.count = most;
		hold_against_model(p, region, &word, r);
	}
}

TEST(atomic_queries_agree, RELIABLE)
{
	static const uint64_t flags[CALLS] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	struct node *a = PAIR(.caps = FI_ATOMIC).a;
	struct fi_atomic_attr attr;
	size_t count;

	for (size_t i = 0; i < COUNT(types) * COUNT(operations) * CALLS; i++) {
		const struct type *type = &types[i / CALLS / COUNT(operations)];
		enum fi_op op = operations[i / CALLS % COUNT(operations)];
		int status = valid(a, type->id, op, i % CALLS, &count);

		trying("datatype %d, operation %d, call %zu", type->id, op, i % CALLS);
		EQUAL(fi_query_atomic(a->domain, type->id, op, &attr, flags[i % CALLS]), status);
		CHECK(status || (attr.size == type->size && attr.count == count && count > 0));
	}
	CHECK(fi_query_atomic(a->domain, FI_INT32, FI_SUM, &attr, flags[FETCH] | flags[COMPARE]) <
	      0);
	CHECK(fi_atomicvalid(a->ep, (enum fi_datatype)1000, FI_SUM, &count) < 0);
	CHECK(fi_atomicvalid(a->ep, FI_INT32, (enum fi_op)1000, &count) < 0);
}

static struct request on_word(const struct region *region, enum call call, enum fi_op op,
			      uint64_t operand)
{
	uint64_t *words = allocate(3 * sizeof(*words));

	words[0] = operand;
	return (struct request){ .call = call,
				 .type = FI_UINT64,
				 .op = op,
				 .count = 1,
				 .size = 8,
				 .operand = (uint8_t *)&words[0],
				 .compare = (uint8_t *)&words[1],
				 .result = (uint8_t *)&words[2],
				 .region = region };
}

TEST(atomic_order, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_ATOMIC, .order = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
							 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);
	struct operation *pending[100];
	struct request reads[COUNT(pending)];

	for (uint64_t i = 0; i < COUNT(pending); i++) {
		request(p.a, on_word(region, BASE, FI_ATOMIC_WRITE, i));
		request(p.a, on_word(region, BASE, FI_PROD, 3));
		reads[i] = on_word(region, FETCH, FI_ATOMIC_READ, 0);
		pending[i] = request(p.a, reads[i]);
	}
	for (uint64_t i = 0; i < COUNT(pending); i++) {
		DONE(pending[i]);
		EQUAL(*(uint64_t *)reads[i].result, 3 * i);
	}
}

TEST(atomic_with_data, FRAMED)
{
	struct pair p = PAIR(.caps = FI_ATOMIC);
	struct request r = on_word(expose(p.b, 8, REMOTE_ACCESS), BASE, FI_ATOMIC_WRITE, 5);
	struct completion *event;

	r.form = MESSAGE;
	r.flags = FI_REMOTE_CQ_DATA;
	r.data = 42;
	DONE(request(p.a, r));
	event = next_loose(p.b);
	EQUAL(event->entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	EQUAL(event->entry.data, 42);
	EQUAL(*(uint64_t *)r.region->buf, 5);
}

TEST(atomic_bad_requests, FRAMED)
{
	struct pair p = PAIR(.caps = FI_ATOMIC);
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);
	struct request bad[] = {
		on_word(region, BASE, FI_CSWAP, 1), on_word(region, COMPARE, FI_SUM, 1),
		on_word(region, BASE, FI_BOR, 1),   on_word(region, BASE, (enum fi_op)1000, 1),
		on_word(region, BASE, FI_SUM, 1),   on_word(region, FETCH, FI_SUM, 1)
	};

	bad[2].type = FI_DOUBLE;
	bad[4].type = (enum fi_datatype)1000;
	bad[5].count = SIZE_MAX / 8 + 2;
	bad[5].size = 0;
	for (size_t i = 0; i < COUNT(bad); i++) {
		trying("request %zu", i);
		AMONG(try_request(p.a, &bad[i], NULL), -FI_EOPNOTSUPP, -FI_EINVAL, -FI_EMSGSIZE);
	}
	EXCHANGE(p.a, p.b, 0);
	CHECK(untouched(region->buf, 8));
}
