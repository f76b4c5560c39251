/*
 * The timed loops over the library. Each ends with nothing pending, and the leader's returns only
 * once the follower has received everything.
 */
#include <errno.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "transfer.h"

/* With --touch each message of a window has its own buffer; otherwise they share one. */
static inline size_t offset_of(const struct bench *bench, size_t slot)
{
	return bench->options.touch ? slot * bench->size : 0;
}

static inline char touch_byte(uint64_t round, size_t slot)
{
	return (char)((round + slot) % 127 + 1);
}

static inline void send_window(struct bench *bench, size_t window, uint64_t round)
{
	for (size_t slot = 0; slot < window; slot++) {
		char *buffer = bench->outgoing + offset_of(bench, slot);

		if (bench->options.touch)
			memset(buffer, touch_byte(round, slot), bench->size);
		if (bench->inject)
			post_inject(bench, buffer, bench->size, TAG_DATA);
		else
			post_send(bench, buffer, bench->size, TAG_DATA,
				  &bench->scratch->send_contexts[slot]);
	}
}

static inline void expect_window(struct bench *bench, size_t window)
{
	for (size_t slot = 0; slot < window; slot++)
		post_receive(bench, bench->incoming + offset_of(bench, slot), bench->size, TAG_DATA,
			     &bench->scratch->receive_contexts[slot]);
}

static void read_window(const struct bench *bench, size_t window, uint64_t round)
{
	for (size_t slot = 0; slot < window && bench->size; slot++) {
		const char *buffer = bench->incoming + offset_of(bench, slot);

		if (*buffer != touch_byte(round, slot) ||
		    memcmp(buffer, buffer + 1, bench->size - 1) != 0)
			fail(EIO, "a payload of %zu bytes arrived with wrong data", bench->size);
	}
}

static inline void receive_window(struct bench *bench, size_t window, uint64_t round)
{
	await_all(bench);
	if (bench->options.touch)
		read_window(bench, window, round);
}

/* Each side posts its receive while its own message is in flight. */
static void latency_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		if (bench->leader)
			send_window(bench, 1, round);
		expect_window(bench, 1);
		receive_window(bench, 1, round);
		if (!bench->leader)
			send_window(bench, 1, round);
	}
	await_all(bench);
}

static void stream_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		if (bench->leader) {
			send_window(bench, bench->window, round);
			await_ack(bench);
		} else {
			expect_window(bench, bench->window);
			receive_window(bench, bench->window, round);
			send_ack(bench);
		}
	}
}

/* Each side's window acknowledges the other's previous one, so only the last needs an ack. */
static void duplex_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		expect_window(bench, bench->window);
		send_window(bench, bench->window, round);
		receive_window(bench, bench->window, round);
	}
	if (bench->leader)
		await_ack(bench);
	else
		send_ack(bench);
}

/* Both sides lay out their mapping alike, so a local address gives the same place on the other
 * side. */
static uint64_t remote_address(const struct bench *bench, const void *local)
{
	return bench->remote_base + ((const char *)local - bench->exposed);
}

static inline ssize_t start_read(struct bench *bench)
{
	return fi_read(bench->ep.endpoint, bench->incoming, bench->size, bench->payload_descriptor,
		       bench->ep.peer, remote_address(bench, bench->outgoing), bench->remote_key,
		       &bench->scratch->done_context);
}

/* It completes when the data is in the target's memory. */
static inline ssize_t start_write(struct bench *bench)
{
	struct iovec local = { bench->outgoing, bench->size };
	struct fi_rma_iov remote = { remote_address(bench, bench->incoming), bench->size,
				     bench->remote_key };
	struct fi_msg_rma message = { .msg_iov = &local,
				      .desc = &bench->payload_descriptor,
				      .iov_count = 1,
				      .addr = bench->ep.peer,
				      .rma_iov = &remote,
				      .rma_iov_count = 1,
				      .context = &bench->scratch->done_context };

	return fi_writemsg(bench->ep.endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

static inline ssize_t start_fetch_add(struct bench *bench)
{
	struct scratch *scratch = bench->scratch;

	return fi_fetch_atomic(bench->ep.endpoint, &scratch->addend, 1, bench->ep.descriptor,
			       &scratch->fetched, bench->ep.descriptor, bench->ep.peer,
			       remote_address(bench, &scratch->counter), bench->remote_key,
			       FI_UINT64, FI_SUM, &scratch->done_context);
}

static inline void operate(struct bench *bench, enum test test)
{
	if (test == TEST_READ)
		while (refused(bench, start_read(bench), "fi_read"))
			;
	else if (test == TEST_WRITE)
		while (refused(bench, start_write(bench), "fi_writemsg"))
			;
	else
		while (refused(bench, start_fetch_add(bench), "fi_fetch_atomic"))
			;
	bench->pending++;
	await_all(bench);
}

void one_sided_operation(struct bench *bench, enum test test)
{
	operate(bench, test);
}

/* One operation at a time. The follower only polls, until the leader says that it has done. */
static inline void one_sided_loop(struct bench *bench, uint64_t rounds, enum test test)
{
	if (!bench->leader) {
		await_ack(bench);
		return;
	}
	for (uint64_t round = 0; round < rounds; round++)
		operate(bench, test);
	send_ack(bench);
}

static void read_loop(struct bench *bench, uint64_t rounds)
{
	one_sided_loop(bench, rounds, TEST_READ);
}

static void write_loop(struct bench *bench, uint64_t rounds)
{
	one_sided_loop(bench, rounds, TEST_WRITE);
}

static void fetch_add_loop(struct bench *bench, uint64_t rounds)
{
	one_sided_loop(bench, rounds, TEST_FETCH_ADD);
	bench->additions += rounds;
}

loop_function *const fabric_loops[TESTS] = {
	[TEST_LATENCY] = latency_loop, [TEST_STREAM] = stream_loop,
	[TEST_DUPLEX] = duplex_loop,   [TEST_READ] = read_loop,
	[TEST_WRITE] = write_loop,     [TEST_FETCH_ADD] = fetch_add_loop,
};
