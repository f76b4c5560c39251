/*
 * What the counting programs share. One thread plays every side and the clock is ours, so every run
 * executes the same instructions. callgrind counts those of each function named count_*.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

/* Whole laps of the ring, and whole periods of all that the engine does once in so many calls. */
#define ROUNDS 4096
#define TAG 5
#define IGNORE (UINT64_C(3) << 62)

#define require(condition) ((condition) ? (void)0 : fail(#condition))

/* An endpoint in a domain of its own, as in a process of its own. */
struct side {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *counter; /* of reads and writes, or NULL */
	struct fid_ep *ep;
};

/* How a program sets its endpoints up. */
struct settings {
	const char *provider;
	uint64_t caps, tx_flags, bind_flags;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_cq_format format;
	int has_counter;
};

/* Every clock stands still but for this. */
void clock_advance(long nanoseconds);

_Noreturn void fail(const char *condition);

/* Opens `count` sides. Each has them all in its address vector, in that order. */
void open_sides(struct side *sides, int count, const struct settings *settings);

/* Connects sides 0 and 1, by enough messages each way that every lock is biased. */
void warm_up(struct side sides[2]);

/* Through a volatile pointer, so that the function keeps its name and its bounds. */
static inline void run(void (*volatile function)(void))
{
	function();
}
