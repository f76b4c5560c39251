/*
 * Lower bounds (--floor): the same traffic with no library, no matching and no completions. Over
 * memory a small message is one fresh cache line and a larger one a pipelined copy through eight
 * slots. Over a socket it is a send and a busy recv.
 */
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "bench.h"

enum {
	LINE_PAYLOAD = 56,
	LINES = WINDOW_MAX, /* no more than a window is ever unacknowledged */
	SLOTS = 8,
	SMALL_SLOT = 16 << 10,
	LARGE_SLOT = 64 << 10,
	APART = 128, /* adjacent lines are prefetched in pairs */
};

struct line {
	_Alignas(64) char payload[LINE_PAYLOAD];
	_Atomic uint64_t number;
};

/* One direction. Each release store here pairs with the other side's acquire in await_count. */
struct lane {
	_Alignas(APART) uint64_t lines_sent;
	uint64_t slots_sent;
	_Alignas(APART) uint64_t lines_taken;
	uint64_t slots_taken;
	_Alignas(APART) _Atomic uint64_t filled;
	_Alignas(APART) _Atomic uint64_t emptied;
	_Alignas(4096) struct line lines[LINES];
	char slots[SLOTS * LARGE_SLOT];
};

struct floor_memory {
	struct lane lanes[2];
};

struct floor_memory *floor_map(void)
{
	void *memory = mmap(NULL, sizeof(struct floor_memory), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (memory == MAP_FAILED)
		fail(errno, "cannot map shared memory: %s", strerror(errno));
	return memory;
}

static inline void await_count(const struct bench *bench, _Atomic uint64_t *count, uint64_t least)
{
	while (atomic_load_explicit(count, memory_order_acquire) < least)
		if (bench->options.blocking)
			sched_yield();
}

/* A copy of constant size compiles to moves, and 8 bytes is the size that floors are quoted at. */
static inline void copy_small(void *to, const void *from, size_t size)
{
	if (size == 8)
		memcpy(to, from, 8);
	else
		memcpy(to, from, size);
}

static inline size_t slot_size(size_t size)
{
	return size > (size_t)SLOTS * SMALL_SLOT ? LARGE_SLOT : SMALL_SLOT;
}

static inline void memory_put(struct bench *bench, size_t size)
{
	struct lane *lane = &bench->shared->lanes[bench->leader];
	size_t step = slot_size(size);

	if (size <= LINE_PAYLOAD) {
		uint64_t number = ++lane->lines_sent;
		struct line *line = &lane->lines[number % LINES];

		copy_small(line->payload, bench->outgoing, size);
		atomic_store_explicit(&line->number, number, memory_order_release);
		return;
	}
	for (size_t at = 0; at < size; at += step) {
		uint64_t number = ++lane->slots_sent;

		await_count(bench, &lane->emptied, number > SLOTS ? number - SLOTS : 0);
		memcpy(lane->slots + number % SLOTS * step, bench->outgoing + at,
		       size - at < step ? size - at : step);
		atomic_store_explicit(&lane->filled, number, memory_order_release);
	}
}

static inline void memory_get(struct bench *bench, size_t size)
{
	struct lane *lane = &bench->shared->lanes[!bench->leader];
	size_t step = slot_size(size);

	if (size <= LINE_PAYLOAD) {
		uint64_t number = ++lane->lines_taken;
		struct line *line = &lane->lines[number % LINES];

		await_count(bench, &line->number, number);
		copy_small(bench->incoming, line->payload, size);
		return;
	}
	for (size_t at = 0; at < size; at += step) {
		uint64_t number = ++lane->slots_taken;

		await_count(bench, &lane->filled, number);
		memcpy(bench->incoming + at, lane->slots + number % SLOTS * step,
		       size - at < step ? size - at : step);
		atomic_store_explicit(&lane->emptied, number, memory_order_release);
	}
}

/* A stream has no empty message, so one byte stands for it. */
static void socket_move(struct bench *bench, size_t size, bool sending)
{
	int socket = bench->control.socket;
	int flags = MSG_NOSIGNAL | (bench->options.blocking ? 0 : MSG_DONTWAIT);
	char *at = !size     ? (char *)&bench->scratch->sink
		   : sending ? bench->outgoing
			     : bench->incoming;

	for (size_t left = size ? size : 1; left;) {
		ssize_t moved =
			sending ? send(socket, at, left, flags) : recv(socket, at, left, flags);

		if (moved > 0) {
			at += moved;
			left -= moved;
		} else if (!moved || (errno != EAGAIN && errno != EINTR)) {
			fail(ECONNRESET, "the other side has gone; its output says why");
		}
	}
}

static inline void move(struct bench *bench, size_t size, bool sending)
{
	if (!bench->shared)
		socket_move(bench, size, sending);
	else if (sending)
		memory_put(bench, size);
	else
		memory_get(bench, size);
}

static void latency_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		move(bench, bench->size, bench->leader);
		move(bench, bench->size, !bench->leader);
	}
}

static void stream_loop(struct bench *bench, uint64_t rounds)
{
	for (uint64_t round = 0; round < rounds; round++) {
		for (size_t slot = 0; slot < bench->window; slot++)
			move(bench, bench->size, bench->leader);
		move(bench, 0, !bench->leader);
	}
}

loop_function *const floor_loops[TESTS] = {
	[TEST_LATENCY] = latency_loop,
	[TEST_STREAM] = stream_loop,
};
