/* What a genuine peer may send: floods, messages too long for their buffer, refused accesses. */
#include "system.h"

#define FLOOD_BYTES 1000000000ULL

static size_t memory_in_use(void)
{
	return sanitized() ? heap_in_use() : status_bytes("VmHWM:");
}

/* A message's tag is its number, and its bytes start at a place in one buffer that depends on it.
 */
TEST(flood_is_bounded_and_arrives_in_order, FRAMED)
{
	const size_t len = 16 * KIB, count = FLOOD_BYTES / len + 1;
	uint8_t *source = allocate(2 * len);
	struct operation *receives[64];
	struct process child;
	struct node *node;
	size_t before;

	allow_seconds(120);
	set_number("FI_WEFT_EAGER_SIZE", (long long)len);
	OK(unsetenv("FI_WEFT_UNEXPECTED_SIZE"));
	fill(source, 2 * len, 1);
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION);
		for (size_t i = 0; i < count; i++)
			POST(fi_tsend(node->ep, source + i % len, len, NULL, 0, i, NULL));
		SEND(node, .len = 100000, .seed = 1);
		synchronize(&child);
		leave();
	}
	node = TOWARD(&child, .caps = FI_TAGGED);
	before = memory_in_use();
	receives[0] = RECV(node, .len = 100000);
	AWAIT_WITHIN(60000, receives[0]->done);
	BROUGHT(receives[0], 100000, 1);
	trying("the receiver grew by %zu MiB", (memory_in_use() - before) / MIB);
	CHECK(memory_in_use() - before < 128 * MIB);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(node, .len = len, .ignore = UINT64_MAX);
	for (size_t i = 0; i < count; i++) {
		struct operation *receive = DONE(receives[i % COUNT(receives)]);

		EQUAL(receive->entry.tag, i);
		CHECK(receive->entry.len == len && !memcmp(receive->buf, source + i % len, len));
		RECV(node, .len = len, .ignore = UINT64_MAX, .buf = receive->buf, .reuse = receive);
	}
	synchronize(&child);
	reap(&child);
}

/* Injects complete at once, so past the budget it is the sender that has to keep them. */
TEST(flood_of_injects_does_not_block_a_posted_receive, RELIABLE)
{
	struct operation *sends[600];
	struct pair p;

	set_number("FI_WEFT_UNEXPECTED_SIZE", 64 * KIB);
	p = PAIR(.caps = FI_TAGGED);
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.a, .len = 4000 - i, .tag = 1,
					.form = i % 3 ? INJECT : PLAIN);
		EXCHANGE(p.a, p.b, .len = 100000, .tag = 2);
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], RECV(p.b, .len = 4000, .tag = 1));
	}
}

TEST(short_buffer_at_every_size, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);
	uint64_t state = config.seed;

	for (size_t len = 1; len < 2 * MIB; len += 1 + (len < 200 ? 0 : len / 8)) {
		size_t room = next_random(&state) % len;
		struct operation *receive = RECV(p.b, .len = room, .form = len % INJECT);
		struct operation *send = SEND(p.a, .len = len);

		trying("%zu bytes into %zu", len, room);
		FAILS(receive, FI_ETRUNC);
		CHECK(receive->entry.len == room && receive->entry.olen == len - room);
		CHECK(holds(receive->buf, room, DONE(send)->transfer.seed));
	}
}

enum wrong {
	KEY,
	CLOSED,
	RIGHT,
	PAST_THE_END,
	BEFORE_THE_START,
	WRAPPING,
	WRONGS
};

static struct region spoil(struct node *target, enum wrong wrong, size_t len, uint64_t lacking)
{
	struct region region =
		*expose(target, len, REMOTE_ACCESS & ~(wrong == RIGHT ? lacking : 0));

	if (wrong == KEY)
		region.key ^= 0x40000000;
	else if (wrong == CLOSED)
		close_owned(target, &region.mr->fid);
	else if (wrong == PAST_THE_END)
		region.addr += 8;
	else if (wrong == BEFORE_THE_START)
		region.addr -= 8;
	else if (wrong == WRAPPING)
		region.addr = 0 - (uint64_t)len;
	return region;
}

TEST(refused_rma_touches_nothing, FRAMED)
{
	for (int virtual = 0; virtual < 2; virtual ++) {
		struct pair p =
			PAIR(.caps = FI_RMA, .mr_mode = virtual ? FI_MR_VIRT_ADDR : FI_MR_PROV_KEY);

		for (size_t i = 0; i < (size_t)WRONGS * 3; i++) {
			size_t len = (size_t)16 << 8 * (i / WRONGS);
			struct region unwritable = spoil(p.b, i % WRONGS, len, FI_REMOTE_WRITE);
			struct region unreadable = spoil(p.b, i % WRONGS, len, FI_REMOTE_READ);
			struct operation *read = READ(p.a, .len = len, .region = &unreadable);

			trying("fault %zu, %zu bytes, virtual %d", i % WRONGS, len, virtual);
			FAILS(WRITE(p.a, .len = len, .region = &unwritable, .data = 1,
				    .flags = FI_DELIVERY_COMPLETE),
			      FI_EACCES);
			FAILS(read, FI_EACCES);
			EXCHANGE(p.a, p.b, .len = 8);
			CHECK(untouched(unwritable.buf, len + GUARD) && untouched(read->buf, len));
		}
	}
}

TEST(refused_write_is_reported_at_any_completion_level, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region region = spoil(p.b, KEY, MIB, 0);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *write = WRITE(p.a, .len = len, .region = &region);

		trying("%zu bytes", len);
		EQUAL(outcome(write) ? outcome(write) : next_loose(p.a)->entry.err, FI_EACCES);
	}
	WRITE(p.a, .len = 8, .region = &region, .form = INJECT);
	EQUAL(next_loose(p.a)->entry.err, FI_EACCES);
	CHECK(untouched(region.buf, MIB));
}

/* Writes with keys that are `step` apart. Returns how many were refused before any other end. */
static size_t try_keys(struct node *node, struct region region, uint64_t step, size_t count)
{
	struct operation *writes[256] = { 0 };

	for (size_t i = 0; i < count + COUNT(writes); i++) {
		struct operation **write = &writes[i % COUNT(writes)];

		if (*write && outcome(*write) != FI_EACCES)
			return i - COUNT(writes);
		if (i >= count)
			continue;
		region.key += step;
		*write = prepare(node, FI_WRITE,
				 (struct transfer){ .len = 8,
						    .buf = node,
						    .region = &region,
						    .flags = FI_DELIVERY_COMPLETE,
						    .reuse = *write });
		for (ssize_t result; (result = try_post(*write)); progress()) {
			if (result != -FI_EAGAIN)
				return i;
		}
	}
	return count;
}

TEST(guessing_keys_drops_the_peer, RDM)
{
	const size_t limit = 65536;
	struct pair p = PAIR(.caps = FI_RMA);
	struct region region = spoil(p.b, KEY, 8, 0);
	size_t refused;

	EQUAL(try_keys(p.a, region, 0, limit + 1000), limit + 1000);
	EXCHANGE(p.a, p.b, .len = 8);
	refused = try_keys(p.a, region, 1, 2 * limit);
	trying("%zu were refused", refused);
	CHECK(refused > limit - 1000 && refused < limit + 1000);
	CHECK(untouched(region.buf, 8 + GUARD));
	/* It may come back, and then the target hears that it threw frames away. */
	AWAIT(!send_outcome(p.a, (struct transfer){ .len = 8 }));
	EQUAL(next_loose(p.b)->entry.err, FI_ECONNRESET);
}

TEST(refused_target_spoils_the_whole_write, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *good = expose(p.b, 8, REMOTE_ACCESS), bad = spoil(p.b, KEY, 8, 0);
	struct fi_rma_iov targets[] = { { good->addr, 8, good->key }, { bad.addr, 8, bad.key } };
	struct operation *write = prepare(p.a, FI_WRITE, (struct transfer){ .len = 16 });
	struct fi_msg_rma msg = { write->pieces, write->descriptors, 1, 0, targets, 2, write, 0 };

	POST(fi_writemsg(p.a->ep, &msg, FI_DELIVERY_COMPLETE));
	FAILS(write, FI_EACCES);
	CHECK(untouched(good->buf, 8) && untouched(bad.buf, 8));
}

TEST(refused_atomic_touches_nothing, FRAMED)
{
	struct pair p = PAIR(.caps = FI_ATOMIC, .tx_flags = FI_DELIVERY_COMPLETE);
	uint64_t ones[] = { 1, 1 };

	for (int i = 0; i < WRONGS * 3; i++) {
		struct region r = spoil(p.b, i % WRONGS, 16,
					i / WRONGS == 2 ? FI_REMOTE_READ : FI_REMOTE_WRITE);
		struct operation *add = new_operation(p.a);
		uint8_t *result = guarded(16);

		trying("fault %d, call %d", i % WRONGS, i / WRONGS);
		if (i < WRONGS)
			POST(fi_atomic(p.a->ep, ones, 2, NULL, 0, r.addr, r.key, FI_UINT64, FI_SUM,
				       add));
		else
			POST(fi_fetch_atomic(p.a->ep, ones, 2, NULL, result, NULL, 0, r.addr, r.key,
					     FI_UINT64, FI_SUM, add));
		FAILS(add, FI_EACCES);
		EXCHANGE(p.a, p.b, .len = 8);
		CHECK(untouched(r.buf, 16 + GUARD) && untouched(result, 16));
	}
}

/* A close waits for a transfer under way, or says it is busy. Once it succeeds, nothing lands. */
TEST(region_closed_in_mid_write, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA);

	EXCHANGE(p.a, p.b, .len = 8);
	for (int rounds = 0; rounds < 4; rounds++) {
		struct region *region = expose(p.b, 8 * MIB, REMOTE_ACCESS);
		struct operation *write =
			WRITE(p.a, .len = 8 * MIB, .region = region, .flags = FI_DELIVERY_COMPLETE);

		for (int i = 0; i < rounds; i++)
			progress();
		AWAIT(!try_close(p.b, &region->mr->fid));
		memset(region->buf, UNTOUCHED, region->len);
		AMONG(outcome(write), 0, FI_EACCES);
		CHECK(untouched(region->buf, region->len));
	}
}

MANUAL_TEST(region_is_released_by_its_writers_death, FRAMED)
{
	struct region *region, theirs;
	struct process child;
	struct node *node;
	char token;

	shorten_timeouts();
	if (in_child(&child)) {
		node = TOWARD(&child, .caps = FI_RMA);
		hear(&child, &theirs, sizeof(theirs));
		DONE(WRITE(node, .len = 8, .region = &theirs, .flags = FI_DELIVERY_COMPLETE));
		WRITE(node, .len = theirs.len, .region = &theirs);
		tell(&child, "", 1);
		pause();
	}
	node = TOWARD(&child, .caps = FI_RMA);
	region = expose(node, 16 * MIB, REMOTE_ACCESS);
	tell(&child, region, sizeof(*region));
	hear(&child, &token, 1);
	idle(2);
	kill_child(&child);
	AWAIT_WITHIN(DEATH_MS, !try_close(node, &region->mr->fid));
}
