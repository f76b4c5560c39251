/* Regions that span the whole address space, as PGAS runtimes register, and the holes in them. */
#include "fixture.h"

#include <sys/mman.h>

#define PART MIB

/* Three parts in a row: writable, read-only and inaccessible. */
static uint8_t *map_parts(void)
{
	uint8_t *parts =
		mmap(NULL, 3 * PART, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(parts != MAP_FAILED);
	memset(parts, UNTOUCHED, 2 * PART);
	OK(mprotect(parts + PART, PART, PROT_READ));
	OK(mprotect(parts + 2 * PART, PART, PROT_NONE));
	return parts;
}

static struct region expose_everything(struct node *node)
{
	struct region region = { .len = SIZE_MAX };

	OK(fi_mr_reg(node->domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, 1, 0, &region.mr, NULL));
	own(node, &region.mr->fid);
	region.key = fi_mr_key(region.mr);
	return region;
}

static struct operation *fetch(struct node *node, const struct region *region, uintptr_t address,
			       enum fi_op op, uint64_t *before)
{
	static uint64_t one = 1;
	struct operation *operation = new_operation(node);

	POST(fi_fetch_atomic(node->ep, &one, 1, NULL, before, NULL, 0, address, region->key,
			     FI_UINT64, op, operation));
	return operation;
}

TEST(mr_spans_the_address_space, FRAMED)
{
	static const int modes[] = { FI_MR_ALLOCATED, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY };

	for (size_t i = 0; i < COUNT(modes); i++) {
		struct pair p = PAIR(.caps = FI_RMA | FI_ATOMIC, .mr_mode = modes[i]);
		struct region all = expose_everything(p.b);
		uint64_t on_stack = 41, before = 0;

		for (size_t len = 8; len <= 2 * MIB; len *= 64) {
			uint8_t *target = guarded(len);

			trying("mode %#x, %zu bytes", modes[i], len);
			DONE(WRITE(p.a, .len = len, .seed = len, .region = &all,
				   .offset = (uintptr_t)target, .flags = FI_DELIVERY_COMPLETE));
			CHECK(holds(target, len, len) && untouched(target + len, GUARD));
			BROUGHT(READ(p.a, .len = len, .region = &all, .offset = (uintptr_t)target),
				len, len);
		}
		DONE(fetch(p.a, &all, (uintptr_t)&on_stack, FI_SUM, &before));
		CHECK(before == 41 && on_stack == 42);
	}
}

TEST(mr_holes_refuse_reads_and_writes, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region all = expose_everything(p.b);
	uint8_t *parts = map_parts();
	uintptr_t read_only = (uintptr_t)parts + PART, forbidden = read_only + PART;

	for (size_t len = 8; len <= PART; len *= 16) {
		/* The second has only its last byte in a hole. The last two are unmapped. */
		const uintptr_t holes[] = { forbidden, forbidden - len + 1, 0, SIZE_MAX - len };

		for (size_t i = 0; i < COUNT(holes); i++) {
			trying("%zu bytes at hole %zu", len, i);
			FAILS(READ(p.a, .len = len, .region = &all, .offset = holes[i]), FI_EACCES);
			FAILS(WRITE(p.a, .len = len, .region = &all, .offset = holes[i]),
			      FI_EACCES);
		}
		FAILS(WRITE(p.a, .len = len, .region = &all, .offset = read_only - len + 1),
		      FI_EACCES);
		CHECK(untouched(
			DONE(READ(p.a, .len = len, .region = &all, .offset = forbidden - len))->buf,
			len));
		CHECK(untouched(parts, 2 * PART));
	}
	DONE(WRITE(p.a, .len = PART, .seed = 1, .region = &all, .offset = (uintptr_t)parts));
	CHECK(holds(parts, PART, 1));
}

TEST(mr_holes_refuse_atomics, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA | FI_ATOMIC, .tx_flags = FI_DELIVERY_COMPLETE);
	struct region all = expose_everything(p.b);
	uint8_t *parts = map_parts();
	uintptr_t read_only = (uintptr_t)parts + PART;
	struct operation *add = new_operation(p.a);
	uint64_t ones[] = { 1, 1 }, before = 0;

	FAILS(fetch(p.a, &all, 8, FI_SUM, &before), FI_EACCES);
	FAILS(fetch(p.a, &all, read_only, FI_SUM, &before), FI_EACCES);
	FAILS(fetch(p.a, &all, read_only + PART, FI_ATOMIC_READ, &before), FI_EACCES);
	POST(fi_atomic(p.a->ep, ones, 2, NULL, 0, read_only - 8, all.key, FI_UINT64, FI_SUM, add));
	FAILS(add, FI_EACCES);
	CHECK(untouched(parts, 2 * PART));
	DONE(fetch(p.a, &all, read_only, FI_ATOMIC_READ, &before));
	CHECK(untouched(&before, sizeof(before)));
}
