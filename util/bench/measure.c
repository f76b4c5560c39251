/*
 * Times one test at one size. The leader runs batches, each sized from the one before, until the
 * time is used: so a point takes about --time however fast the provider or busy the machine.
 * Warm-up is not counted. Buffers are cleared after it, and checked after the timed batches.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "bench.h"

enum {
	BATCHES = 8,
	GROWTH_MAX = 8
};

#define WARM_UP_SHARE 0.2

/* Runs batches for the given time; the follower obeys. Adds up the rounds and the time in them. */
static struct result run_for(struct bench *bench, loop_function *loop, double seconds,
			     uint64_t *rounds)
{
	struct result total = { .size = bench->size };

	for (;;) {
		double start, elapsed, growth;
		uint64_t batch = total.seconds < seconds ? *rounds : 0;

		if (bench->leader) {
			control_swap(&bench->control, batch);
		} else {
			batch = control_receive(&bench->control);
			control_send(&bench->control, batch);
		}
		if (!batch)
			return total;
		start = seconds_now();
		loop(bench, batch);
		elapsed = seconds_now() - start;
		total.operations += batch;
		total.seconds += elapsed;
		growth = bench->options.seconds / BATCHES / elapsed;
		*rounds =
			1 + (uint64_t)((double)batch * (growth < GROWTH_MAX ? growth : GROWTH_MAX));
	}
}

static uint64_t seed_of(const struct bench *bench, enum test test, bool leader)
{
	return (bench->size * TESTS + test) * 2 + leader;
}

static void check_counter(const struct bench *bench)
{
	uint64_t found = bench->leader ? bench->scratch->fetched + 1 : bench->scratch->counter;

	if (found != bench->additions)
		fail(EIO, "%" PRIu64 " atomic additions of 1 came to %" PRIu64, bench->additions,
		     found);
}

static void fill_outgoing(const struct bench *bench, enum test test)
{
	char *bytes = device_borrow(bench->outgoing, bench->size);

	payload_fill(bytes, bench->size, seed_of(bench, test, bench->leader));
	device_return(bench->outgoing, bytes, bench->size);
}

static void clear_incoming(const struct bench *bench)
{
	char *bytes = device_borrow(bench->incoming, bench->size);

	memset(bytes, 0, bench->size);
	device_return(bench->incoming, bytes, bench->size);
}

static void check_incoming(const struct bench *bench, enum test test)
{
	char *bytes = device_borrow(bench->incoming, bench->size);

	payload_check(bytes, bench->size, seed_of(bench, test, !bench->leader));
	device_return(bench->incoming, bytes, bench->size);
}

static void check_payload(const struct bench *bench, enum test test)
{
	bool from_leader = test == TEST_STREAM || test == TEST_SEND || test == TEST_WRITE;
	bool to_leader = test == TEST_RECEIVE || test == TEST_READ;
	bool received = bench->leader ? !from_leader : !to_leader;
	bool checked_as_read = bench->options.touch && (test < TEST_SEND || test == TEST_IDLE);

	if (test == TEST_FETCH_ADD)
		check_counter(bench);
	else if (received && !checked_as_read)
		check_incoming(bench, test);
}

/* A ping-pong is two one-way trips. */
static uint64_t operations_per_round(const struct bench *bench, enum test test)
{
	switch (test) {
	case TEST_LATENCY:
		return 2;
	case TEST_STREAM:
		return bench->window;
	case TEST_DUPLEX:
		return 2 * bench->window;
	default:
		return 1;
	}
}

static struct result run_test(struct bench *bench, enum test test, double seconds, uint64_t *rounds)
{
	const struct options *options = &bench->options;
	loop_function *loop = (!options->floor	   ? fabric_loops
			       : options->uses_gpu ? device_floor_loops
						   : floor_loops)[test];

	return loop && !options->computing ? run_for(bench, loop, seconds, rounds)
					   : time_singly(bench, test, seconds);
}

struct result measure(struct bench *bench, enum test test, size_t size)
{
	const struct options *options = &bench->options;
	struct result result;
	uint64_t rounds = 1;

	time_limit(options->limit + (unsigned)(2 * options->seconds),
		   "%s at %zu bytes; see --limit", test_names[test], size);
	bench->size = size;
	bench->window = window_for(options, size);
	bench->inject = !options->floor && !options->completions && !options->uses_gpu &&
			size <= bench->ep.info->tx_attr->inject_size;
	fill_outgoing(bench, test);
	if (test != TEST_IDLE)
		run_test(bench, test, options->seconds * WARM_UP_SHARE, &rounds);
	clear_incoming(bench);
	result = test == TEST_IDLE ? time_idle(bench)
				   : run_test(bench, test, options->seconds, &rounds);
	check_payload(bench, test);
	/* Neither side reports a figure, or refills a buffer, before both checks have passed. */
	control_swap(&bench->control, 0);
	result.operations *= operations_per_round(bench, test);
	return result;
}
