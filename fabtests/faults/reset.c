/* Connections that are reset between live peers, and on udp refused for a moment. */
#include "system.h"

#define ROUNDS 34
#define MESSAGES 3 /* in a round */
/* Beyond every eager size. */
#define LARGEST (5 * MIB)

struct trader {
	struct node *node;
	struct region theirs; /* a counter, then bytes */
	int side;
	uint64_t random;
	int cuts;
};

static void cut_soon(struct trader *trader)
{
	for (uint64_t passes = next_random(&trader->random) % 8; passes > 0; passes--)
		progress();
	if (!provider_is("udp"))
		trader->cuts += reset_connections();
}

static void trade_round(struct trader *trader, uint64_t round, size_t len)
{
	static const uint64_t one = 1;
	struct operation *sends[MESSAGES], *receives[MESSAGES], *write, *read, *add;
	struct node *node = trader->node;
	uint64_t seed = 16 * (round + 1), fetched;

	if (provider_is("udp") && round % 4 == 1) {
		refuse_datagrams(trader->side, 2);
		trader->cuts++;
	}
	for (size_t i = 0; i < MESSAGES; i++) {
		size_t size = i == 1 ? len : 8;

		receives[i] = RECV(node, .len = size);
		sends[i] = SEND(node, .len = size, .seed = seed + 2 * i + trader->side,
				.form = i ? PLAIN : INJECT);
	}
	cut_soon(trader);
	write = WRITE(node, .len = len, .region = &trader->theirs, .offset = sizeof(one));
	read = READ(node, .len = len, .region = &trader->theirs, .offset = sizeof(one));
	add = new_operation(node);
	POST(fi_fetch_atomic(node->ep, &one, 1, NULL, &fetched, NULL, 0, trader->theirs.addr,
			     trader->theirs.key, FI_UINT64, FI_SUM, add));
	for (int i = 0; i < 3; i++)
		cut_soon(trader);
	for (size_t i = 0; i < MESSAGES; i++) {
		DONE(sends[i]);
		BROUGHT(receives[i], sends[i]->transfer.len, seed + 2 * i + !trader->side);
	}
	BROUGHT(read, len, DONE(write)->transfer.seed);
	DONE(add);
	EQUAL(fetched, round);
}

/* Both sides do the same. An error without a context would fail the case when its node closes. */
static void trade(bool between_hosts, const char *auth_key)
{
	struct process other;
	struct trader trader = { .side = in_child(&other) };
	struct region *mine;
	size_t len = 0;

	if (between_hosts)
		enter_host(trader.side);
	trader.random = 2 * config.seed + trader.side;
	trader.node = TOWARD(&other, .caps = FI_RMA | FI_ATOMIC,
			     .order = FI_ORDER_SAS | FI_ORDER_RAW, .auth_key = auth_key);
	mine = expose(trader.node, sizeof(uint64_t) + LARGEST, REMOTE_ACCESS);
	memset(mine->buf, 0, sizeof(uint64_t));
	tell(&other, mine, sizeof(*mine));
	hear(&other, &trader.theirs, sizeof(*mine));
	for (uint64_t round = 0; round < ROUNDS; round++) {
		len = len == LARGEST ? 0 : next_size(len) == SIZE_MAX ? LARGEST : next_size(len);
		trying("side %d, round %d, %zu bytes", trader.side, (int)round, len);
		trade_round(&trader, round, len);
	}
	CHECK(trader.cuts > 0);
	synchronize(&other);
	trader.side ? leave() : reap(&other);
}

TEST(reset_loses_and_repeats_nothing, RDM)
{
	need_hosts(2);
	trade(true, NULL);
}

TEST(reset_with_an_auth_key, RDM)
{
	need_tcp();
	trade(false, "a key that both sides have");
}

TEST(reset_of_rails, RDM)
{
	need_two_rails();
	trade(false, NULL);
}

/* The nodes take turns, and the reset comes one turn later each time. */
static int reset_after(int turns, const char *auth_key)
{
	struct pair p = PAIR(.auth_key = auth_key);
	struct operation *sends[MESSAGES];
	int resets;

	trying("after %d turns, %s a key", turns, auth_key ? "with" : "without");
	for (size_t i = 0; i < MESSAGES; i++)
		sends[i] = SEND(p.a, .len = 8 + i * 50000);
	for (int turn = 0; turn < turns; turn++) {
		struct node *node = turn / 2 % 2 ? p.b : p.a;

		drain_cq(node, node->tx_cq);
	}
	resets = reset_connections();
	for (size_t i = 0; i < MESSAGES; i++)
		DELIVERED(sends[i], RECV(p.b, .len = sends[i]->transfer.len));
	/* A message that came twice would be taken for this one. */
	EXCHANGE(p.a, p.b, .len = 8);
	EXCHANGE(p.b, p.a, .len = 8);
	close_node(p.a);
	close_node(p.b);
	return resets;
}

TEST(reset_before_the_first_answer, RDM)
{
	int resets = 0;

	need_tcp();
	for (int turns = 0; turns < 20; turns++)
		resets += reset_after(turns, NULL) + reset_after(turns, "a key");
	CHECK(resets > 0);
}
