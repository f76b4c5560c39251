/*
 * The two-sided cases of the MPI test. Errors are fatal by MPI's default, so only the truncation
 * case reads return codes. A barrier separates the cases, and none leaves a message behind.
 */
#include "check.h"

#include <stdlib.h>
#include <string.h>

enum {
	LARGEST = 4 << 20,
	FLOOD = 20000,
	GUARD = 64,
	GUARD_SEED = -1
};

/* One size for each way that a message can travel: inline, eager and rendezvous. */
static const int protocol_sizes[] = { 8, 3000, 1 << 20 };

static void start_send(const void *buffer, int size, int tag, MPI_Request *request)
{
	MPI_Isend(buffer, size, MPI_BYTE, right, tag, WORLD, request);
	bytes_sent += size;
}

static void check_status(MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	CHECK(status->MPI_SOURCE == source);
	CHECK(status->MPI_TAG == tag);
	CHECK(count == size);
}

/* With `expected`, the receive is posted before the send starts; without, after it has arrived. */
static void exchange(char *out, char *in, int size, bool expected)
{
	int seed = size + expected;
	MPI_Request send, receive;
	MPI_Status status;

	fill(out, size, seed + rank);
	fill(in + size, GUARD, GUARD_SEED);
	if (expected) {
		MPI_Irecv(in, size + GUARD, MPI_BYTE, left, 1, WORLD, &receive);
		MPI_Sendrecv(NULL, 0, MPI_BYTE, left, 2, NULL, 0, MPI_BYTE, right, 2, WORLD,
			     MPI_STATUS_IGNORE);
		start_send(out, size, 1, &send);
		MPI_Wait(&receive, &status);
	} else {
		start_send(out, size, 1, &send);
		MPI_Probe(left, 1, WORLD, &status);
		check_status(&status, left, 1, size);
		MPI_Recv(in, size + GUARD, MPI_BYTE, left, 1, WORLD, &status);
	}
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	check_status(&status, left, 1, size);
	CHECK(is_filled(in, size, seed + left));
	CHECK(is_filled(in + size, GUARD, GUARD_SEED));
}

/* Protocols change at powers of two, so each comes with both neighbours. */
void test_sizes(void)
{
	char *out = allocate(LARGEST), *in = allocate(LARGEST + GUARD);

	for (int power = 1; power <= LARGEST; power *= 2) {
		exchange(out, in, power - 1, false);
		exchange(out, in, power, true);
		exchange(out, in, power, false);
		if (power < LARGEST)
			exchange(out, in, power + 1, true);
	}
	exchange(out, in, 0, true);
	free(out);
	free(in);
}

/* Every rank sends numbered messages to every rank, itself too. They must match in that order. */
void test_wildcards(void)
{
	enum {
		EACH = 8
	};
	MPI_Request *sends = allocate(sizeof(MPI_Request) * ranks * EACH);
	int *next = allocate(sizeof(int) * ranks);
	int out[EACH], in;
	MPI_Status status;

	for (int tag = 0; tag < EACH; tag++) {
		out[tag] = rank * EACH + tag;
		for (int peer = 0; peer < ranks; peer++)
			MPI_Isend(&out[tag], 1, MPI_INT, peer, tag, WORLD,
				  &sends[tag * ranks + peer]);
	}
	for (int i = 0; i < ranks * EACH; i++) {
		/* A round with any source, one with any tag, and the rest with both. */
		int source = i / ranks == 1 ? i % ranks : MPI_ANY_SOURCE;
		int tag = i / ranks == 0 ? 0 : MPI_ANY_TAG;

		MPI_Recv(&in, 1, MPI_INT, source, tag, WORLD, &status);
		CHECK(status.MPI_SOURCE >= 0 && status.MPI_SOURCE < ranks);
		CHECK(source == MPI_ANY_SOURCE || status.MPI_SOURCE == source);
		CHECK(status.MPI_TAG == next[status.MPI_SOURCE]++);
		CHECK(in == status.MPI_SOURCE * EACH + status.MPI_TAG);
	}
	for (int i = 0; i < ranks * EACH; i++)
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
	free(sends);
	free(next);
}

void test_synchronous_send(void)
{
	for (size_t i = 0; i < COUNT_OF(protocol_sizes); i++) {
		int size = protocol_sizes[i], done;
		char *out = allocate(size), *in = allocate(size);
		MPI_Request send;

		fill(out, size, rank);
		MPI_Issend(out, size, MPI_BYTE, right, 3, WORLD, &send);
		bytes_sent += size;
		MPI_Probe(left, 3, WORLD, MPI_STATUS_IGNORE);
		MPI_Barrier(WORLD);
		MPI_Test(&send, &done, MPI_STATUS_IGNORE);
		CHECK(!done);
		MPI_Barrier(WORLD);
		MPI_Recv(in, size, MPI_BYTE, left, 3, WORLD, MPI_STATUS_IGNORE);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		CHECK(is_filled(in, size, left));
		free(out);
		free(in);
	}
}

/* A claimed message is out of reach: a plain receive gets the one behind it. */
void test_matched_probe(void)
{
	for (size_t i = 0; i < COUNT_OF(protocol_sizes); i++) {
		int size = protocol_sizes[i], found;
		char *first = allocate(size), *second = allocate(size), *in = allocate(size);
		MPI_Request sends[2];
		MPI_Message message;
		MPI_Status status;

		MPI_Improbe(MPI_ANY_SOURCE, 5, WORLD, &found, &message, &status);
		CHECK(!found);
		fill(first, size, rank);
		fill(second, size, ranks + rank);
		start_send(first, size, 4, &sends[0]);
		start_send(second, size, 4, &sends[1]);

		MPI_Mprobe(i % 2 ? left : MPI_ANY_SOURCE, 4, WORLD, &message, &status);
		check_status(&status, left, 4, size);
		MPI_Recv(in, size, MPI_BYTE, left, 4, WORLD, &status);
		CHECK(is_filled(in, size, ranks + left));
		MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
		check_status(&status, left, 4, size);
		CHECK(is_filled(in, size, left));

		MPI_Wait(&sends[0], MPI_STATUS_IGNORE);
		MPI_Wait(&sends[1], MPI_STATUS_IGNORE);
		free(first);
		free(second);
		free(in);
	}
}

/* A cancelled receive must not take the message that comes later. */
void test_cancel(void)
{
	int untouched = -1, in = -1, cancelled;
	MPI_Request receive;
	MPI_Status status;

	MPI_Irecv(&untouched, 1, MPI_INT, left, 6, WORLD, &receive);
	MPI_Cancel(&receive);
	MPI_Wait(&receive, &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
	MPI_Barrier(WORLD);
	MPI_Sendrecv(&rank, 1, MPI_INT, right, 6, &in, 1, MPI_INT, left, 6, WORLD, &status);
	CHECK(in == left);
	CHECK(untouched == -1);
}

/*
 * Open MPI's ob1 reads a whole large message into a receive buffer that is too small. It does so
 * over its own shared memory too, with no fabric library involved.
 */
static bool mpi_overruns(int size)
{
	const char *pml = getenv("OMPI_MCA_pml");

	return size >= 1 << 20 && pml && strcmp(pml, "ob1") == 0;
}

void test_truncation(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (size_t i = 0; i < COUNT_OF(protocol_sizes); i++) {
		int size = protocol_sizes[i], room = size / 2, error, class;
		char *out = allocate(size), *in = allocate(size);
		MPI_Request send;

		fill(out, size, rank);
		fill(in + room, size - room, GUARD_SEED);
		CHECK(MPI_Isend(out, size, MPI_BYTE, right, 7, WORLD, &send) == MPI_SUCCESS);
		error = MPI_Recv(in, room, MPI_BYTE, left, 7, WORLD, MPI_STATUS_IGNORE);
		MPI_Error_class(error, &class);
		CHECK(class == MPI_ERR_TRUNCATE);
		CHECK(mpi_overruns(size) || is_filled(in + room, size - room, GUARD_SEED));
		CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
		free(out);
		free(in);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Sends every second block and receives into every third; the gaps stay zero. */
static void exchange_strided(int blocks, int length)
{
	int *out = allocate(sizeof(int) * blocks * length * 2);
	int *in = allocate(sizeof(int) * blocks * length * 3);
	MPI_Datatype halves, thirds;

	MPI_Type_vector(blocks, length, 2 * length, MPI_INT, &halves);
	MPI_Type_vector(blocks, length, 3 * length, MPI_INT, &thirds);
	MPI_Type_commit(&halves);
	MPI_Type_commit(&thirds);
	for (int i = 0; i < blocks * length * 2; i++)
		out[i] = 1 + i * ranks + rank;
	MPI_Sendrecv(out, 1, halves, right, 8, in, 1, thirds, left, 8, WORLD, MPI_STATUS_IGNORE);
	bytes_sent += sizeof(int) * blocks * length;
	for (int i = 0; i < blocks * length * 3; i++) {
		int block = i / (3 * length), offset = i % (3 * length);
		int source = block * 2 * length + offset;

		CHECK(in[i] == (offset < length ? 1 + source * ranks + left : 0));
	}
	MPI_Type_free(&halves);
	MPI_Type_free(&thirds);
	free(out);
	free(in);
}

/* An MPI packs many small blocks, and may hand a few large ones to the library as a vector. */
void test_derived_types(void)
{
	exchange_strided(5, 1);
	exchange_strided(20000, 3);
	exchange_strided(3, 20000);
}

/* The wanted message is sent last and received first. */
void test_unexpected_flood(void)
{
	MPI_Request *sends = allocate(sizeof(MPI_Request) * (FLOOD + 1));
	int *out = allocate(sizeof(int) * (FLOOD + 1));
	int in;

	for (int i = 0; i <= FLOOD; i++) {
		out[i] = i * ranks + rank;
		start_send(&out[i], sizeof(int), i < FLOOD ? 9 : 10, &sends[i]);
	}
	MPI_Recv(&in, sizeof(in), MPI_BYTE, left, 10, WORLD, MPI_STATUS_IGNORE);
	CHECK(in == FLOOD * ranks + left);
	for (int i = 0; i < FLOOD; i++) {
		MPI_Recv(&in, sizeof(in), MPI_BYTE, left, 9, WORLD, MPI_STATUS_IGNORE);
		CHECK(in == i * ranks + left);
	}
	for (int i = 0; i <= FLOOD; i++)
		MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
	free(sends);
	free(out);
}

static void check_collectives(MPI_Comm comm, int count)
{
	size_t size = sizeof(int) * count;
	int *out = allocate(size * ranks), *in = allocate(size * ranks);
	int me, members;

	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &members);

	fill(in, size, me);
	MPI_Bcast(in, count, MPI_INT, members - 1, comm);
	CHECK(is_filled(in, size, members - 1));

	for (int i = 0; i < count; i++)
		out[i] = i + me;
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, comm);
	for (int i = 0; i < count; i++)
		CHECK(in[i] == i * members + members * (members - 1) / 2);

	memset(in, 0xff, size);
	MPI_Reduce(out, in, count, MPI_INT, MPI_MAX, 0, comm);
	for (int i = 0; me == 0 && i < count; i++)
		CHECK(in[i] == i + members - 1);

	fill(out, size, me);
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
	for (int peer = 0; peer < members; peer++)
		CHECK(is_filled(&in[peer * count], size, peer));

	for (int peer = 0; peer < members; peer++)
		fill(&out[peer * count], size, (me + 1) * members + peer);
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
	bytes_sent += size * (members - 1);
	for (int peer = 0; peer < members; peer++)
		CHECK(is_filled(&in[peer * count], size, (peer + 1) * members + me));

	free(out);
	free(in);
}

void test_collectives(void)
{
	MPI_Comm half;

	check_collectives(WORLD, 1);
	check_collectives(WORLD, 100000);
	MPI_Comm_split(WORLD, rank % 2, -rank, &half);
	check_collectives(half, 1000);
	MPI_Comm_free(&half);
}
