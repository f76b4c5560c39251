/* The work requests of one transfer, both sides together. These are the figures in fi_verbs(7). */
#include <stdio.h>

#include "../suite/fixture.h"
#include "double/double.h"

#define ROUNDS 256

struct cost {
	uint64_t kind;
	size_t len;
	size_t sends, inlined, reads, writes;
	bool copied; /* the payload passes through the provider's buffers, or the request itself */
	size_t confirmations; /* empty reads */
	uint64_t flags, data;
	bool unregistered;
};

static void transfer_once(struct pair p, const struct cost *cost, struct region *from,
			  struct region *to)
{
	struct transfer out = { .len = cost->len,
				.buf = from->buf,
				.region = to,
				.flags = cost->flags,
				.data = cost->data };
	struct operation *operation = prepare(p.a, cost->kind, out), *receive = NULL;

	if (cost->kind == FI_SEND)
		receive = RECV(p.b, .len = cost->len, .buf = to->buf);
	if (!cost->unregistered)
		operation->descriptors[0] = fi_mr_desc(from->mr);
	POST(try_post(operation));
	DONE(operation);
	if (receive)
		DONE(receive);
	if (cost->data)
		next_loose(p.b);
}

static void expect_costs(const struct cost *costs, size_t count, int mr_mode)
{
	struct region *from, *to;
	struct pair p;

	if (device.inline_size < 220)
		skip("the figures are those of the usual device");
	p = PAIR(.caps = FI_RMA, .mr_mode = mr_mode, .progress = FI_PROGRESS_MANUAL);
	from = expose(p.a, MIB, FI_SEND | FI_READ | FI_WRITE);
	to = expose(p.b, MIB, REMOTE_ACCESS);
	for (const struct cost *cost = costs; cost < costs + count; cost++) {
		struct double_counts before;
		size_t extra;

		trying("row %td", cost - costs);
		transfer_once(p, cost, from, to);
		idle(1);
		before = counts;
		for (int i = 0; i < ROUNDS; i++)
			transfer_once(p, cost, from, to);
		idle(1);
		/* Credits that find no frame to ride on go back by themselves, 32 at a time. */
		extra = counts.sends - before.sends - cost->sends * ROUNDS;
		if (extra > (config.type == FI_EP_RDM ? cost->sends * ROUNDS / 32 + 1 : 0))
			FAIL("%zu sends in %d transfers", counts.sends - before.sends, ROUNDS);
		EQUAL(counts.inlined - before.inlined - extra, cost->inlined * ROUNDS);
		EQUAL(counts.reads - before.reads, cost->reads * ROUNDS);
		EQUAL(counts.writes - before.writes, cost->writes * ROUNDS);
		EQUAL(counts.empty - before.empty, cost->confirmations * ROUNDS);
		if (config.type != FI_EP_RDM)
			continue;
		EQUAL(counts.registrations, before.registrations);
		if (!cost->sends || cost->data) {
			EQUAL(counts.last_rdma_buffer != from->buf, cost->copied);
			continue;
		}
		EQUAL(counts.bytes_sent - before.bytes_sent >= cost->len * ROUNDS, cost->copied);
		/* A message waits for its own request. Reads and writes have a reply instead. */
		if (cost->inlined == cost->sends && cost->copied && cost->kind == FI_SEND)
			EQUAL(counts.signalled - before.signalled, ROUNDS);
		else if (cost->inlined == cost->sends && cost->copied)
			CHECK(counts.signalled - before.signalled <= cost->sends * ROUNDS / 16);
	}
}

TEST(cost_of_reliable_datagrams, RDM)
{
	static const struct cost costs[] = {
		{ FI_SEND, 196, 1, 1, 0, 0, .copied = true },
		{ FI_SEND, 197, 1, 0, 0, 0, .copied = true },
		{ FI_SEND, 8488, 1, 0, 0, 0, .copied = true },
		{ FI_SEND, 16384, 2, 0, 0, 0, .copied = true },
		{ FI_SEND, 16385, 2, 2, 1, 0, .copied = false },
		{ FI_SEND, MIB, 2, 2, 1, 0, .copied = false },
		{ FI_WRITE, 8, 2, 2, 0, 0, .copied = true },
		{ FI_WRITE, MIB, 2, 2, 1, 0, .copied = false },
		{ FI_READ, 8, 2, 2, 0, 0, .copied = true },
		{ FI_READ, MIB, 2, 2, 0, 1, .copied = false },
	};

	expect_costs(costs, COUNT(costs), FI_MR_ALLOCATED);
}

TEST(cost_of_reads_and_writes_by_the_nic, RDM)
{
	static const struct cost costs[] = {
		{ FI_READ, 8, .reads = 1 },
		{ FI_READ, MIB, .reads = 1 },
		{ FI_WRITE, 60, .inlined = 1, .writes = 1, .copied = true },
		{ FI_WRITE, 61, .writes = 1 },
		{ FI_WRITE, MIB, .writes = 1 },
		{ FI_READ, 8512, .reads = 1, .copied = true, .unregistered = true },
		{ FI_WRITE, 8512, .writes = 1, .copied = true, .unregistered = true },
		{ FI_READ, 8513, .reads = 1, .unregistered = true },
		{ FI_WRITE, 8513, .writes = 1, .unregistered = true },
		{ FI_WRITE, MIB, .writes = 1, .confirmations = 1, .flags = FI_DELIVERY_COMPLETE },
		{ FI_WRITE, MIB, .sends = 1, .inlined = 1, .writes = 1, .confirmations = 1,
		  .data = 1 },
	};

	expect_costs(costs, COUNT(costs), 0);
}

TEST(cost_of_injects, RDM)
{
	struct pair p = PAIR(0);
	struct double_counts before;

	if (device.inline_size < 220)
		skip("the figures are those of the usual device");
	EXCHANGE(p.a, p.b, .len = 8);
	before = counts;
	for (int i = 0; i < ROUNDS; i++) {
		struct operation *receive = RECV(p.b, .len = 8);

		SEND(p.a, .len = 8, .form = INJECT);
		DONE(receive);
	}
	CHECK(counts.signalled - before.signalled <= ROUNDS / 16);
}

TEST(cost_of_a_queue_pair, MSG)
{
	static const struct cost costs[] = {
		{ FI_SEND, 220, 1, 1, 0, 0, .copied = true },
		{ FI_SEND, 221, 1, 0, 0, 0, .copied = false },
		{ FI_WRITE, 65536, 0, 0, 0, 1, .copied = false },
		{ FI_READ, 65536, 0, 0, 1, 0, .copied = false },
	};

	expect_costs(costs, COUNT(costs), 0);
}
