/*
 * Times passive-target MPI at a rank that computes, and prints the median in seconds.
 *
 * usage: passive lock|flush
 *   lock   MPI_Win_lock, a put or a get of 8 bytes, and MPI_Win_unlock
 *   flush  a put or a get, and MPI_Win_flush, under a lock that was taken beforehand
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ROUNDS 10
/* In seconds. Each round has one access, which starts well inside the computation. */
#define ROUND 0.05
#define DELAY 0.005

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void compute(double seconds)
{
	for (double start = now(); now() - start < seconds;)
		continue;
}

/* Each get reads what the put of the round before has written. */
static double time_access(MPI_Win window, long round, bool locks)
{
	double start = now();
	long value = round % 2 ? -1 : round;

	if (locks)
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
	if (round % 2)
		MPI_Get(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
	else
		MPI_Put(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
	locks ? MPI_Win_unlock(1, window) : MPI_Win_flush(1, window);
	if (value != round - round % 2) {
		fputs("passive: a get brought wrong data\n", stderr);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return now() - start;
}

static int compare(const void *one, const void *other)
{
	double a = *(const double *)one, b = *(const double *)other;

	return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
	bool locks = argc > 1 && !strcmp(argv[1], "lock");
	static long exposed[512];
	double times[ROUNDS] = { 0 };
	MPI_Win window;
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Win_create(exposed, sizeof(exposed), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	if (!locks && rank == 0) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
		time_access(window, 0, false);
	}
	for (long round = 0; round < ROUNDS; round++) {
		MPI_Barrier(MPI_COMM_WORLD);
		compute(rank ? ROUND : DELAY);
		if (rank == 0)
			times[round] = time_access(window, round, locks);
	}
	if (!locks && rank == 0)
		MPI_Win_unlock(1, window);
	MPI_Win_free(&window);
	qsort(times, ROUNDS, sizeof(*times), compare);
	if (rank == 0)
		printf("seconds: %g\n", times[ROUNDS / 2]);
	return MPI_Finalize();
}
