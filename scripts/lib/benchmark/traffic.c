/*
 * Times MPI traffic between two ranks. Every payload is written before it is sent, and read and
 * checked when it has arrived, inside the timed loop, as a real program's is.
 *
 * usage: traffic TEST SIZE SECONDS [TEST SIZE SECONDS...]
 *        traffic SOCKET
 * Each request is answered by a line with the test, the size and the seconds of one operation. With
 * the path of a Unix socket, both ranks read the requests from it, and sleep between them. Two jobs
 * can so take turns within milliseconds, where starting one takes far longer.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

enum {
	WINDOW = 64,
	SIZE_MAX_BYTES = 4 << 20,
	BATCHES = 8,
	TAG_DATA = 1,
	TAG_ACK
};

#define WARM_UP_SHARE 0.25

static int rank, size;
static char *outgoing, *incoming, *exposed;
static MPI_Win window = MPI_WIN_NULL;

static void require(bool condition, const char *complaint)
{
	if (condition)
		return;
	fprintf(stderr, "traffic: %s\n", complaint);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static char byte_of(long round)
{
	return (char)(round % 127 + 1);
}

static void fill(char *buffer, long round)
{
	memset(buffer, byte_of(round), size);
}

static void check(const char *buffer, long round)
{
	require(*buffer == byte_of(round) && !memcmp(buffer, buffer + 1, size - 1),
		"a payload arrived with wrong data");
}

static void latency(long rounds)
{
	for (long trip = 0; trip < 2 * rounds; trip++) {
		if (trip % 2 == rank) {
			fill(outgoing, trip);
			MPI_Send(outgoing, size, MPI_BYTE, !rank, TAG_DATA, MPI_COMM_WORLD);
		} else {
			MPI_Recv(incoming, size, MPI_BYTE, !rank, TAG_DATA, MPI_COMM_WORLD,
				 MPI_STATUS_IGNORE);
			check(incoming, trip);
		}
	}
}

static void send_window(long round)
{
	MPI_Request requests[WINDOW];

	for (long slot = 0; slot < WINDOW; slot++) {
		fill(outgoing + slot * size, round + slot);
		MPI_Isend(outgoing + slot * size, size, MPI_BYTE, 1, TAG_DATA, MPI_COMM_WORLD,
			  &requests[slot]);
	}
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG_ACK, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive_window(long round)
{
	MPI_Request requests[WINDOW];

	for (long slot = 0; slot < WINDOW; slot++)
		MPI_Irecv(incoming + slot * size, size, MPI_BYTE, 0, TAG_DATA, MPI_COMM_WORLD,
			  &requests[slot]);
	MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
	for (long slot = 0; slot < WINDOW; slot++)
		check(incoming + slot * size, round + slot);
	MPI_Send(NULL, 0, MPI_BYTE, 0, TAG_ACK, MPI_COMM_WORLD);
}

static void stream(long rounds)
{
	for (long round = 0; round < rounds; round++)
		rank ? receive_window(round) : send_window(round);
}

static void exchange(long rounds)
{
	for (long round = 0; round < rounds; round++) {
		fill(outgoing, round + rank);
		MPI_Sendrecv(outgoing, size, MPI_BYTE, !rank, TAG_DATA, incoming, size, MPI_BYTE,
			     !rank, TAG_DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check(incoming, round + !rank);
	}
}

static void allreduce(long rounds)
{
	long *terms = (long *)outgoing, *sums = (long *)incoming;
	int count = (size + (int)sizeof(long) - 1) / (int)sizeof(long);

	for (long round = 0; round < rounds; round++) {
		for (int i = 0; i < count; i++)
			terms[i] = round + rank;
		MPI_Allreduce(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < count; i++)
			require(sums[i] == 2 * round + 1, "a sum is wrong");
	}
}

/* In the one-sided tests rank 0 is the origin, and rank 1 waits in the barrier after the batch. */
static void put_once(long round)
{
	fill(outgoing, round);
	MPI_Put(outgoing, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
	MPI_Win_flush(1, window);
}

static void get_once(long round)
{
	*incoming = 0;
	MPI_Get(incoming, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
	MPI_Win_flush(1, window);
	check(incoming, round);
}

static void put(long rounds)
{
	if (rank)
		return;
	for (long round = 0; round < rounds; round++)
		put_once(round);
	get_once(rounds - 1);
}

static void get(long rounds)
{
	if (rank)
		return;
	put_once(rounds);
	for (long round = 0; round < rounds; round++)
		get_once(rounds);
}

static void fetch_add(long rounds)
{
	static long additions;
	long one = 1, fetched;

	for (long round = 0; round < rounds && !rank; round++) {
		MPI_Fetch_and_op(&one, &fetched, MPI_LONG, 1, SIZE_MAX_BYTES, MPI_SUM, window);
		MPI_Win_flush(1, window);
		require(fetched == additions++, "a fetch-and-add brought a wrong value");
	}
}

static const struct test {
	const char *name;
	void (*loop)(long rounds);
	int operations; /* in one round */
	bool one_sided;
} tests[] = {
	{ "latency", latency, 2, false },
	{ "stream", stream, WINDOW, false },
	{ "exchange", exchange, 1, false },
	{ "allreduce", allreduce, 1, false },
	{ "put", put, 1, true },
	{ "get", get, 1, true },
	{ "fetch-add", fetch_add, 1, true },
	{ 0 },
};

/* Only on demand, since an MPI may poll more once it has a window. The counter follows the data. */
static void open_window(void)
{
	exposed = calloc(1, SIZE_MAX_BYTES + sizeof(long));
	require(exposed, "out of memory");
	MPI_Win_create(exposed, SIZE_MAX_BYTES + sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	MPI_Win_lock_all(0, window);
}

/* Rank 0 sizes each batch from the one before. Returns the seconds of one round. */
static double run_for(const struct test *test, double seconds, double batch_seconds, long *rounds)
{
	double spent = 0;

	for (long done = 0;;) {
		long batch = spent < seconds ? *rounds : 0;
		double start, elapsed, growth;

		MPI_Bcast(&batch, 1, MPI_LONG, 0, MPI_COMM_WORLD);
		if (!batch)
			return spent / (double)done;
		start = MPI_Wtime();
		test->loop(batch);
		MPI_Barrier(MPI_COMM_WORLD);
		elapsed = MPI_Wtime() - start;
		spent += elapsed;
		done += batch;
		growth = batch_seconds / elapsed;
		*rounds = 1 + (long)((double)batch * (growth < 8 ? growth : 8));
	}
}

static void answer(FILE *output, const char *name, const char *size_text, const char *time_text)
{
	long bytes = strtol(size_text, NULL, 10), rounds = 1;
	double seconds = strtod(time_text, NULL), each;
	const struct test *test = tests;

	while (test->name && strcmp(test->name, name) != 0)
		test++;
	require(test->name,
		"the tests are latency, stream, exchange, allreduce, put, get, fetch-add");
	require(bytes > 0 && bytes <= SIZE_MAX_BYTES && seconds > 0,
		"a size is 1 to 4194304 bytes, and a time is above 0");
	size = (int)bytes;
	if (test->one_sided && window == MPI_WIN_NULL)
		open_window();
	MPI_Barrier(MPI_COMM_WORLD);
	run_for(test, seconds * WARM_UP_SHARE, seconds / BATCHES, &rounds);
	each = run_for(test, seconds, seconds / BATCHES, &rounds) / test->operations;
	if (rank == 0)
		fprintf(output, "%s %d %.4g\n", name, size, each);
	fflush(output);
}

static void serve(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int server = socket(AF_UNIX, SOCK_STREAM, 0);
	FILE *input = fdopen(server, "r"), *output = fdopen(server, "w");
	char name[32], bytes[32], seconds[32];

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	require(input && output && !connect(server, (struct sockaddr *)&address, sizeof(address)),
		"cannot connect to the socket");
	while (fscanf(input, "%31s %31s %31s", name, bytes, seconds) == 3)
		answer(output, name, bytes, seconds);
}

int main(int argc, char **argv)
{
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	require(ranks == 2 && (argc == 2 || (argc > 1 && argc % 3 == 1)),
		"usage, on two ranks: traffic TEST SIZE SECONDS... | traffic SOCKET");
	outgoing = malloc((size_t)WINDOW * SIZE_MAX_BYTES);
	incoming = malloc((size_t)WINDOW * SIZE_MAX_BYTES);
	require(outgoing && incoming, "out of memory");
	if (argc == 2)
		serve(argv[1]);
	for (int i = 1; i + 2 < argc; i += 3)
		answer(stdout, argv[i], argv[i + 1], argv[i + 2]);
	if (window != MPI_WIN_NULL) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	return MPI_Finalize();
}
