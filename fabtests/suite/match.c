/* Matching: tags and masks, directed receives, peek, claim and discard, and deep queues. */
#include "fixture.h"

#define ANY_TAG UINT64_MAX

TEST(match_tag_and_ignore, RELIABLE)
{
	static const struct {
		uint64_t sent, wanted, ignore;
		bool matches;
	} rows[] = {
		{ 5, 5, 0, true },
		{ 5, 4, 0, false },
		{ 5, 4, 1, true },
		{ 0x1ff, 0x100, 0xf0, false },
		{ 0x1a5, 0x1ff, 0xff, true },
		{ 1ULL << 63 | 1, 1, 0, false },
		{ 1ULL << 63 | 1, 1, 1ULL << 63, true },
		{ UINT64_MAX, UINT64_MAX, 0, true },
		{ 77, 0, ANY_TAG, true },
	};
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct operation *receive =
			RECV(p.b, .len = 8, .tag = rows[i].wanted, .ignore = rows[i].ignore);
		struct operation *exact =
			rows[i].matches ? receive : RECV(p.b, .len = 8, .tag = rows[i].sent);

		trying("row %zu", i);
		DELIVERED(SEND(p.a, .len = 8, .tag = rows[i].sent), exact);
		if (!rows[i].matches)
			DELIVERED(SEND(p.a, .len = 8, .tag = rows[i].wanted), receive);
	}
}

TEST(match_tagged_apart_from_untagged, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);
	struct operation *any_tag = RECV(p.b, .len = 8, .ignore = ANY_TAG), *untagged;

	EXCHANGE(p.a, p.b, .len = 8);
	untagged = RECV(p.b, .len = 8);
	DELIVERED(SEND(p.a, .len = 8, .tag = 1), any_tag);
	EXCHANGE(p.a, p.b, .len = 8, .tag = 1);
	DELIVERED(SEND(p.a, .len = 8), untagged);
}

static bool accepts(const struct operation *receive, const struct operation *send)
{
	return !((receive->transfer.tag ^ send->transfer.tag) & ~receive->transfer.ignore);
}

/* Takes the oldest entry of a plain list that pairs with the newcomer, or else appends it to its
 * own. */
static void match_in_model(struct operation **lists[2], size_t counts[2],
			   struct operation *newcomer)
{
	int mine = newcomer->inbound, theirs = !mine;

	for (size_t i = 0; i < counts[theirs]; i++) {
		struct operation *other = lists[theirs][i];
		struct operation *send = mine ? other : newcomer,
				 *receive = mine ? newcomer : other;

		if (!accepts(receive, send))
			continue;
		DELIVERED(send, receive);
		memmove(&lists[theirs][i], &lists[theirs][i + 1],
			(--counts[theirs] - i) * sizeof(struct operation *));
		return;
	}
	lists[mine][counts[mine]++] = newcomer;
}

TEST(match_agrees_with_a_plain_list, RELIABLE)
{
	static const uint64_t masks[] = { 0, 0, 0, 1, 3, 6, 0x10, 0x18, 0x21, 0x2a, 0x30, 0x3f };
	struct operation *sends[800], *receives[COUNT(sends)], **lists[] = { sends, receives };
	struct pair p = PAIR(.caps = FI_TAGGED);
	uint64_t state = config.seed;
	size_t counts[2] = { 0, 0 };

	for (size_t step = 0; step < COUNT(sends); step++) {
		uint64_t tag = 0x40 | next_random(&state) % 0x40;
		uint64_t mask = masks[next_random(&state) % COUNT(masks)];
		bool receiving = next_random(&state) % 8 < (step / 100 % 2 ? 7 : 1);

		trying("step %zu", step);
		match_in_model(lists, counts,
			       receiving ? RECV(p.b, .len = 16, .tag = tag, .ignore = mask)
					 : SEND(p.a, .len = 16, .tag = tag));
	}
	while (counts[1])
		match_in_model(lists, counts,
			       SEND(p.a, .len = 16, .tag = receives[0]->transfer.tag));
	while (counts[0])
		match_in_model(lists, counts, RECV(p.b, .len = 16, .ignore = ANY_TAG));
}

TEST(match_behind_many_unexpected, RELIABLE)
{
	const uint64_t count = 20000;
	struct pair p = PAIR(.caps = FI_TAGGED);
	struct operation **receives = allocate(count * sizeof(struct operation *));

	for (uint64_t i = 0; i < count; i++)
		POST(fi_tinject(p.a->ep, &i, sizeof(i), 0, 1 + i % 2));
	EXCHANGE(p.a, p.b, .len = 100 * KIB, .tag = 3);
	for (uint64_t i = 0; i < count; i++)
		receives[i] = RECV(p.b, .len = sizeof(i), .tag = 1 + (i < count / 2));
	for (uint64_t i = 0; i < count; i++)
		EQUAL(*(uint64_t *)DONE(receives[i])->buf,
		      i < count / 2 ? 2 * i + 1 : 2 * i - count);
}

/* More sends than the queue's stated size are outstanding, and the last is wanted first. */
TEST(match_in_reverse_past_the_queue_size, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);
	size_t size = p.a->info->tx_attr->size, count = (size < 8192 ? size : 8192) + 10;
	struct operation **sends = allocate(count * sizeof(struct operation *));

	for (size_t i = 0; i < count; i++)
		sends[i] = SEND(p.a, .len = 16, .tag = i + 1, .flags = FI_MATCH_COMPLETE);
	for (size_t i = count; i-- > 0;)
		DELIVERED(sends[i], RECV(p.b, .len = 16, .tag = i + 1));
}

static void try_directed(uint64_t caps, uint64_t tag)
{
	struct pair p = PAIR(.caps = caps);
	struct node *c = NODE(0);
	fi_addr_t only_c = insert(p.b, &c->name);
	struct operation *for_c = RECV(p.b, .len = 8, .tag = tag, .directed = true, .peer = only_c);
	struct operation *from_a = SEND(p.a, .len = 8, .tag = tag), *from_c;

	insert(c, &p.b->name);
	let_arrive(p.a, p.b);
	CHECK(!for_c->done);
	DELIVERED(SEND(c, .len = 8, .tag = tag), for_c);
	from_c = SEND(c, .len = 8, .tag = tag);
	let_arrive(c, p.b);
	DELIVERED(from_c, RECV(p.b, .len = 8, .tag = tag, .directed = true, .peer = only_c));
	DELIVERED(from_a, RECV(p.b, .len = 8, .tag = tag, .directed = true, .peer = 0));
}

TEST(directed_receive, RDM)
{
	try_directed(FI_DIRECTED_RECV, 0);
	try_directed(FI_DIRECTED_RECV | FI_TAGGED, 1);
}

TEST(directed_receive_tagged_only, RDM)
{
	try_directed(FI_TAGGED_DIRECTED_RECV | FI_TAGGED, 1);
}

TEST(directed_receive_exact, RDM)
{
	struct pair p = PAIR(.caps = FI_EXACT_DIRECTED_RECV);
	struct node *c = NODE(0);
	struct operation *for_c =
		RECV(p.b, .len = 8, .directed = true, .peer = insert(p.b, &c->name));

	DELIVERED(SEND(p.a, .len = 8), RECV(p.b, .len = 8, .directed = true));
	DELIVERED(SEND(c, .len = 8, .peer = insert(c, &p.b->name)), for_c);
}

TEST(directed_receive_after_late_insert, RDM)
{
	struct node *a = NODE(0), *b = NODE(.caps = FI_DIRECTED_RECV | FI_TAGGED | FI_SOURCE);
	struct operation *send;

	insert(a, &b->name);
	send = SEND(a, .len = 8, .tag = 1);
	let_arrive(a, b);
	EQUAL(insert(b, &a->name), 0);
	EQUAL(DELIVERED(send, RECV(b, .len = 8, .tag = 1, .directed = true))->source, 0);
}

TEST(directed_receive_ignored_unless_asked_for, RDM)
{
	struct pair p = PAIR(0);
	struct operation *receive =
		RECV(p.b, .len = 8, .directed = true, .peer = insert(p.b, &NODE(0)->name));

	DELIVERED(SEND(p.a, .len = 8), receive);
}

/*
 * MPICH probes any source and then receives from any source, and expects the same message. That
 * goes wrong far more often if a peek sees messages that the last poll did not.
 */
TEST(peek_makes_progress_only_if_nothing_else_does, RELIABLE)
{
	struct fi_cq_err_entry error = { 0 };
	struct operation *send, *peek;
	struct pair p;

	set_number("FI_UDP_PROGRESS_THREAD", 0);
	set_number("FI_OPX_PROGRESS_THREAD", 0);
	p = PAIR(.caps = FI_TAGGED, .progress = FI_PROGRESS_MANUAL);
	EXCHANGE(p.a, p.b, .len = 8);
	p.b->paused = true;
	send = SEND(p.a, .len = 8, .tag = 1);
	idle(10);
	peek = RECV(p.b, .tag = 1, .flags = FI_PEEK);
	EQUAL(fi_cq_readerr(p.b->rx_cq, &error, 0), 1);
	/* fi_cq_readerr makes no progress, so the peeks alone must bring the message in. */
	do {
		file_completion(p.b, &error, FI_ADDR_NOTAVAIL);
		FAILS(peek, FI_ENOMSG);
		idle(1);
		peek = RECV(p.b, .tag = 1, .flags = FI_PEEK);
		error = (struct fi_cq_err_entry){ 0 };
	} while (fi_cq_readerr(p.b->rx_cq, &error, 0) == 1);
	p.b->paused = false;
	DONE(peek);
	DELIVERED(send, RECV(p.b, .len = 8, .tag = 1));
}

TEST(peek, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *send, *peek;

		FAILS(RECV(p.b, .tag = 0x11, .flags = FI_PEEK), FI_ENOMSG);
		send = SEND(p.a, .len = len, .tag = 0x11, .data = 42);
		let_arrive(p.a, p.b);
		FAILS(RECV(p.b, .tag = 0x12, .flags = FI_PEEK), FI_ENOMSG);
		peek = DONE(RECV(p.b, .tag = 0x10, .ignore = 0xf, .flags = FI_PEEK));
		EQUAL(peek->entry.len, len);
		EQUAL(peek->entry.tag, 0x11);
		EQUAL(peek->entry.data, 42);
		DELIVERED(send, RECV(p.b, .len = len, .tag = 0x11));
	}
}

TEST(peek_and_claim, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *first = SEND(p.a, .len = len, .tag = 1);
		struct operation *second = SEND(p.a, .len = len + 1, .tag = 1), *claim;

		let_arrive(p.a, p.b);
		claim = DONE(RECV(p.b, .tag = 1, .flags = FI_PEEK | FI_CLAIM));
		EQUAL(claim->entry.len, len);
		DELIVERED(second, RECV(p.b, .len = len + 1, .tag = 1));
		FAILS(RECV(p.b, .tag = 1, .flags = FI_PEEK | FI_CLAIM), FI_ENOMSG);
		DELIVERED(first,
			  RECV(p.b, .len = len, .tag = 1, .flags = FI_CLAIM, .reuse = claim));
	}
}

/* Open MPI passes source 0 with every claim, whoever sent the message. */
TEST(peek_claim_goes_by_context_alone, RDM)
{
	struct pair p = PAIR(.caps = FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE);
	struct node *c = NODE(0);
	struct operation *send, *claim;

	insert(c, &p.b->name);
	EQUAL(insert(p.b, &c->name), 1);
	send = SEND(c, .len = 8, .tag = 1);
	let_arrive(c, p.b);
	FAILS(RECV(p.b, .tag = 1, .directed = true, .flags = FI_PEEK), FI_ENOMSG);
	claim = DONE(RECV(p.b, .tag = 1, .flags = FI_PEEK | FI_CLAIM));
	EQUAL(claim->source, 1);
	DELIVERED(send, RECV(p.b, .len = 8, .tag = 9, .directed = true, .flags = FI_CLAIM,
			     .reuse = claim));
}

TEST(peek_and_discard, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *first = SEND(p.a, .len = len, .tag = 1);
		struct operation *second = SEND(p.a, .len = len, .tag = 1), *claim;

		let_arrive(p.a, p.b);
		DONE(RECV(p.b, .tag = 1, .flags = FI_PEEK | FI_DISCARD));
		claim = DONE(RECV(p.b, .tag = 1, .flags = FI_PEEK | FI_CLAIM));
		DONE(RECV(p.b, .len = 8, .tag = 1, .flags = FI_CLAIM | FI_DISCARD, .reuse = claim));
		CHECK(untouched(claim->buf, 8));
		DONE(first);
		DONE(second);
		EXCHANGE(p.a, p.b, .len = len, .tag = 1);
	}
}
