/*
 * Has every one of PEERS + 1 endpoints exchange 8 bytes with all the others, for `many-peers` to
 * count. With 26 that is the halo exchange of a periodic grid of 3 x 3 x 3 ranks. As in MPI, each
 * posts its directed receives, injects, and polls until all have come.
 *
 * usage: peers PROVIDER PEERS
 */
#include <stdbool.h>
#include <stdlib.h>

#include <rdma/fi_tagged.h>

#include "side.h"

enum {
	SIDES_MAX = 256,
	/* A count covers at least this many of each. */
	MESSAGES = 8192,
	EXCHANGES = 4,
	IDLE_POLLS = 4096,
	/* The nanoseconds that a call is taken to last. The sides would make theirs in parallel. */
	CALL_TIME = 500
};

static struct side sides[SIDES_MAX];
static int count, peers;
static uint64_t exchanges, inboxes[SIDES_MAX][SIDES_MAX];
static struct fi_context2 contexts[SIDES_MAX][SIDES_MAX];
static int awaited[SIDES_MAX];

static void pass_time(void)
{
	clock_advance(CALL_TIME / count);
}

static uint64_t word_from(int side)
{
	return exchanges * SIDES_MAX + side;
}

static void poll_side(int side)
{
	struct fi_cq_tagged_entry entries[100];
	ssize_t found = fi_cq_read(sides[side].cq, entries, 100);

	require(found > 0 || found == -FI_EAGAIN);
	awaited[side] -= found > 0 ? (int)found : 0;
	pass_time();
}

static void post_receives(int side)
{
	for (int step = 1; step <= peers; step++) {
		int from = (side + step) % count;

		require(!fi_trecv(sides[side].ep, &inboxes[side][from], 8, NULL, from, TAG, IGNORE,
				  &contexts[side][from]));
		pass_time();
	}
	awaited[side] = peers;
}

/* Injects are refused until a connection is up. */
static void send_to(int side, int to)
{
	uint64_t word = word_from(side);
	ssize_t result;

	for (int tries = 0; (result = fi_tinjectdata(sides[side].ep, &word, 8, side, to, TAG));) {
		require(result == -FI_EAGAIN && ++tries < 1000000);
		poll_side(side);
		poll_side(to);
	}
	pass_time();
}

static void await_all(void)
{
	bool waiting = true;

	for (int turns = 0; waiting; turns++) {
		require(turns < 1000000);
		waiting = false;
		for (int side = 0; side < count; side++) {
			if (awaited[side] || turns % 64 == 63)
				poll_side(side);
			waiting |= awaited[side];
		}
	}
}

static void exchange(void)
{
	exchanges++;
	for (int side = 0; side < count; side++)
		post_receives(side);
	for (int side = 0; side < count; side++) {
		for (int step = 1; step <= peers; step++)
			send_to(side, (side + step) % count);
	}
	await_all();
	for (int side = 0; side < count; side++) {
		for (int from = 0; from < count; from++)
			require(from == side || inboxes[side][from] == word_from(from));
	}
}

/* Lets what is left from connecting age out, and then has every link learn who is busy. */
static void settle(void)
{
	for (int period = 0; period < 4; period++) {
		exchange();
		clock_advance(11000000);
		for (int i = 0; i < 16 * count; i++)
			poll_side(i % count);
	}
	for (int i = 0; i < 10 || i * peers < 64; i++)
		exchange();
}

static void count_exchange(void)
{
	exchange();
}

static void count_poll_empty(void)
{
	poll_side(0);
}

int main(int argc, char **argv)
{
	require(argc == 3);
	peers = (int)strtol(argv[2], NULL, 10);
	require(peers > 0 && peers < SIDES_MAX);
	count = peers + 1;
	open_sides(sides, count,
		   &(struct settings){ .provider = argv[1],
				       .caps = FI_TAGGED | FI_DIRECTED_RECV,
				       .threading = FI_THREAD_DOMAIN,
				       .progress = FI_PROGRESS_MANUAL,
				       .format = FI_CQ_FORMAT_TAGGED });
	settle();
	for (int i = 0; i < EXCHANGES || i * count * peers < MESSAGES; i++)
		run(count_exchange);
	for (int i = 0; i < IDLE_POLLS; i++)
		run(count_poll_empty);
	return 0;
}
