/*
 * What the parts of the MPI test share. Every rank runs every case, and the first wrong value
 * aborts the job with its place in the source.
 */
#ifndef FABTESTS_MPI_CHECK_H
#define FABTESTS_MPI_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define WORLD MPI_COMM_WORLD
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* The ranks form a ring: most cases send to the right and receive from the left. */
extern int rank, ranks, left, right;

/* A lower bound on the payload that this rank gave to other ranks. */
extern size_t bytes_sent;

_Noreturn void fail(const char *file, int line, const char *condition);

/* Zeroed memory; never NULL. */
void *allocate(size_t size);

/* The bytes depend on the seed and the offset, so misplaced or misrouted data shows. */
void fill(void *buffer, size_t size, int seed);
bool is_filled(const void *buffer, size_t size, int seed);

void test_sizes(void);
void test_wildcards(void);
void test_synchronous_send(void);
void test_matched_probe(void);
void test_cancel(void);
void test_truncation(void);
void test_derived_types(void);
void test_unexpected_flood(void);
void test_collectives(void);

void test_put_and_get(void);
void test_accumulate(void);
void test_fetch_and_op(void);
void test_compare_and_swap(void);

void test_spawn(void);
/* In a child of test_spawn(), plays the child's part and returns true. */
bool serve_parents(void);

#endif
