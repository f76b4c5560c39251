/*
 * The tests that time each operation by itself, in rounds. With --computing the follower spends
 * each round in a loop that makes no call into the library. Such an operation waits for a thread or
 * for the round's end, so the figures are the median and the longest, and not a mean.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "transfer.h"

enum {
	SAMPLES_MAX = 1 << 16,
	/* One-sided operations come in runs, as a lock, a get, a put and an unlock do. */
	RUN = 4,
	GREETINGS = 100
};

/* In seconds. The last run of a round starts well before the follower polls again. */
#define ROUND 0.05
#define LAST_RUN 0.04
#define PAUSE 0.001

static double samples[SAMPLES_MAX];

static void compute(double seconds)
{
	for (double start = seconds_now(); seconds_now() - start < seconds;)
		;
}

static void record(struct result *result, double start)
{
	if (result->operations < SAMPLES_MAX)
		samples[result->operations++] = seconds_now() - start;
}

/* The first operation comes right after the follower's last poll, which is the worst moment. */
static void one_sided_round(struct bench *bench, enum test test, struct result *result)
{
	if (!bench->leader) {
		control_send(&bench->control, 0);
		compute(ROUND);
		await_ack(bench);
		bench->additions = control_receive(&bench->control);
		return;
	}
	control_receive(&bench->control);
	for (double begin = seconds_now(); seconds_now() - begin < LAST_RUN; compute(PAUSE))
		for (int i = 0; i < RUN && seconds_now() - begin < LAST_RUN; i++) {
			double start = seconds_now();

			one_sided_operation(bench, test);
			record(result, start);
			bench->additions += test == TEST_FETCH_ADD;
		}
	send_ack(bench);
	control_send(&bench->control, bench->additions);
}

/* The receive is posted before the send, and the follower computes as soon as it has posted. */
static void message_round(struct bench *bench, enum test test, struct result *result)
{
	double start;

	if (bench->leader == (test == TEST_SEND)) {
		control_receive(&bench->control);
		start = seconds_now();
		post_send(bench, bench->outgoing, bench->size, TAG_DATA,
			  &bench->scratch->done_context);
	} else {
		post_receive(bench, bench->incoming, bench->size, TAG_DATA,
			     &bench->scratch->done_context);
		start = seconds_now();
		control_send(&bench->control, 0);
	}
	if (!bench->leader && bench->options.computing)
		compute(ROUND);
	await_all(bench);
	record(result, start);
}

static int compare_samples(const void *one, const void *other)
{
	double a = *(const double *)one, b = *(const double *)other;

	return (a > b) - (a < b);
}

struct result time_singly(struct bench *bench, enum test test, double seconds)
{
	struct result result = { .size = bench->size };
	double start = seconds_now();

	for (;;) {
		bool more = !result.operations || seconds_now() - start < seconds;
		bool told = control_swap(&bench->control, more);

		if (!(bench->leader ? more : told))
			break;
		(is_one_sided(test) ? one_sided_round : message_round)(bench, test, &result);
	}
	qsort(samples, result.operations, sizeof(*samples), compare_samples);
	result.seconds = samples[result.operations / 2] * (double)result.operations;
	result.worst = result.operations ? samples[result.operations - 1] : 0;
	return result;
}

static double processor_time(clockid_t clock)
{
	struct timespec now;

	if (clock_gettime(clock, &now))
		fail(errno, "cannot read the processor time: %s", strerror(errno));
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The process's clock is read outermost, so that the difference is never negative. */
struct result time_idle(struct bench *bench)
{
	double process, own;

	fabric_loops[TEST_LATENCY](bench, GREETINGS);
	process = processor_time(CLOCK_PROCESS_CPUTIME_ID);
	own = processor_time(CLOCK_THREAD_CPUTIME_ID);
	compute(bench->options.seconds);
	own = processor_time(CLOCK_THREAD_CPUTIME_ID) - own;
	process = processor_time(CLOCK_PROCESS_CPUTIME_ID) - process;
	return (struct result){ .size = bench->size,
				.operations = 1,
				.seconds = (process - own) / bench->options.seconds };
}
