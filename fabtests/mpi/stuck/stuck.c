/*
 * An MPI job of four ranks that hangs in the way that its argument names, for fi_top to explain.
 * Each rank first prints its rank and its process id.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RANKS 4
#define LIFETIME 120

static int rank, word;

static void receive(int source, int tag, MPI_Comm communicator)
{
	MPI_Recv(&word, 1, MPI_INT, source, tag, communicator, MPI_STATUS_IGNORE);
}

static void mismatch(MPI_Comm copy)
{
	if (rank == 0)
		receive(1, 7, MPI_COMM_WORLD);
	if (rank == 1)
		MPI_Send(&word, 1, MPI_INT, 0, 8, MPI_COMM_WORLD);
}

static void cycle(MPI_Comm copy)
{
	receive((rank + 1) % RANKS, 10 + rank, MPI_COMM_WORLD);
}

/* The test kills rank 2. A receive that named it would fail, and so end the job. */
static void killed(MPI_Comm copy)
{
	receive(rank == 0 || rank == 2 ? MPI_ANY_SOURCE : 0, 5, MPI_COMM_WORLD);
}

/* Rank 3 sends to the one that computes, which keeps the library's thread busy there. */
static void computing(MPI_Comm copy)
{
	for (volatile unsigned int sum = 0; rank == 2; sum++)
		continue;
	for (; rank == 3; usleep(10000))
		MPI_Send(&word, 1, MPI_INT, 2, 4, MPI_COMM_WORLD);
	receive(rank + 1, 3, MPI_COMM_WORLD);
}

/* The other things that a tag can say. */
static void variety(MPI_Comm copy)
{
	if (rank == 0)
		receive(1, MPI_ANY_TAG, copy);
	if (rank == 1)
		MPI_Ssend(&word, 1, MPI_INT, 0, 32767, MPI_COMM_WORLD);
	if (rank == 2)
		MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*hang)(MPI_Comm copy);
	} ways[] = { { "mismatch", mismatch },
		     { "cycle", cycle },
		     { "killed", killed },
		     { "computing", computing },
		     { "variety", variety } };
	int out[RANKS] = { 0 }, in[RANKS];
	MPI_Comm copy;

	alarm(LIFETIME);
	MPI_Init(&argc, &argv);
	/* Hydra tells the survivors of a death by this signal. */
	signal(SIGUSR1, SIG_IGN);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_dup(MPI_COMM_WORLD, &copy);
	MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
	printf("rank %d is %d\n", rank, getpid());
	fflush(stdout);
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		if (!strcmp(argv[1], ways[i].name))
			ways[i].hang(copy);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Finalize();
}
