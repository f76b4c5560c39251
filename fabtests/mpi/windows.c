/*
 * The one-sided cases of the MPI test. Windows cover the program's own memory: memory from
 * MPI_Win_allocate would let an MPI share it between local ranks and leave the library out.
 */
#include "check.h"

#include <stdint.h>
#include <stdlib.h>

enum {
	ROUNDS = 10
};

static MPI_Win open_window(void *memory, size_t size)
{
	MPI_Win window;

	MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &window);
	return window;
}

/* Writes under a fence, then reads the same bytes back under a lock. */
void test_put_and_get(void)
{
	enum {
		LARGEST = 1 << 20,
		OFFSET = 24
	};
	static const int sizes[] = { 1, 8, 4097, LARGEST };
	char *memory = allocate(OFFSET + LARGEST), *out = allocate(LARGEST);
	char *in = allocate(LARGEST);
	MPI_Win window = open_window(memory, OFFSET + LARGEST);

	fill(memory, OFFSET, -1);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		int size = sizes[i];

		fill(out, size, size + rank);
		MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
		MPI_Put(out, size, MPI_BYTE, right, OFFSET, size, MPI_BYTE, window);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
		bytes_sent += size;
		CHECK(is_filled(memory + OFFSET, size, size + left));
		CHECK(is_filled(memory, OFFSET, -1));
		MPI_Barrier(WORLD);

		MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window);
		MPI_Get(in, size, MPI_BYTE, right, OFFSET, size, MPI_BYTE, window);
		MPI_Win_unlock(right, window);
		CHECK(is_filled(in, size, size + rank));
		MPI_Barrier(WORLD);
	}
	MPI_Win_free(&window);
	free(memory);
	free(out);
	free(in);
}

/* Every rank adds to the same elements on rank 0. */
void test_accumulate(void)
{
	enum {
		COUNT = 64
	};
	double *sums = allocate(sizeof(double) * COUNT), terms[COUNT];
	MPI_Win window = open_window(sums, sizeof(double) * COUNT);
	int rank_sum = ranks * (ranks - 1) / 2;

	for (int i = 0; i < COUNT; i++)
		terms[i] = i + rank;
	MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
	MPI_Accumulate(terms, COUNT, MPI_DOUBLE, 0, 0, COUNT, MPI_DOUBLE, MPI_SUM, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; rank == 0 && i < COUNT; i++)
		CHECK(sums[i] == i * ranks + rank_sum);
	MPI_Win_free(&window);
	free(sums);
}

/* The ranks draw tickets from one counter, and each ticket must be drawn once. */
void test_fetch_and_op(void)
{
	int64_t *counter = allocate(sizeof(int64_t)), one = 1, ticket, previous = -1;
	MPI_Win window = open_window(counter, sizeof(int64_t));
	int tickets = ranks * ROUNDS, *drawn = allocate(sizeof(int) * tickets);
	int *all_drawn = allocate(sizeof(int) * tickets);

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		CHECK(ticket > previous && ticket < tickets);
		drawn[ticket]++;
		previous = ticket;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(drawn, all_drawn, tickets, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < tickets; i++)
		CHECK(all_drawn[i] == 1);
	MPI_Win_free(&window);
	CHECK(*counter == (rank == 0 ? tickets : 0));
	free(counter);
	free(drawn);
	free(all_drawn);
}

/* The ranks race to put their mark in each slot on rank 0. One wins, and all see which. */
void test_compare_and_swap(void)
{
	int64_t *slots = allocate(sizeof(int64_t) * ROUNDS), empty = 0, mark = rank + 1;
	MPI_Win window = open_window(slots, sizeof(int64_t) * ROUNDS);
	int64_t seen[ROUNDS];

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Compare_and_swap(&mark, &empty, &seen[i], MPI_INT64_T, 0, i * sizeof(int64_t),
				     window);
		MPI_Win_flush(0, window);
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);

	MPI_Bcast(slots, ROUNDS, MPI_INT64_T, 0, WORLD);
	for (int i = 0; i < ROUNDS; i++) {
		CHECK(slots[i] >= 1 && slots[i] <= ranks);
		CHECK(seen[i] == (slots[i] == mark ? empty : slots[i]));
	}
	free(slots);
}
