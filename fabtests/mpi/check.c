/*
 * A self-checking MPI program for two or more ranks.
 *
 * usage: check [any_library] [CASE...]
 *
 * A pass means nothing if the MPI went around us. So the program demands that the file named by
 * WEFT_LIBRARY is the only libfabric mapped, and ends by telling how many bytes it sent, which the
 * runner holds against the library's own count. any_library waives the demand.
 */
#include "check.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, ranks, left, right;
size_t bytes_sent;

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{ "sizes", test_sizes },
	{ "wildcards", test_wildcards },
	{ "synchronous_send", test_synchronous_send },
	{ "matched_probe", test_matched_probe },
	{ "cancel", test_cancel },
	{ "truncation", test_truncation },
	{ "derived_types", test_derived_types },
	{ "collectives", test_collectives },
	{ "unexpected_flood", test_unexpected_flood },
	{ "put_and_get", test_put_and_get },
	{ "accumulate", test_accumulate },
	{ "fetch_and_op", test_fetch_and_op },
	{ "compare_and_swap", test_compare_and_swap },
	{ "spawn", test_spawn }, /* the last, and run only if it is named */
};

_Noreturn void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: rank %d expected that %s\n", file, line, rank, condition);
	MPI_Abort(WORLD, 1);
	abort();
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size + 1);

	CHECK(memory);
	return memory;
}

static uint8_t pattern(size_t offset, int seed)
{
	uint32_t mixed = ((uint32_t)offset + (uint32_t)seed * 0x01000193U) * 0x9e3779b1U;

	return (mixed ^ mixed << 13) >> 24;
}

void fill(void *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)buffer)[i] = pattern(i, seed);
}

bool is_filled(const void *buffer, size_t size, int seed)
{
	for (size_t i = 0; i < size; i++) {
		if (((const uint8_t *)buffer)[i] != pattern(i, seed)) {
			fprintf(stderr, "byte %zu of %zu is wrong\n", i, size);
			return false;
		}
	}
	return true;
}

static void check_mapped_library(void)
{
	const char *library = getenv("WEFT_LIBRARY");
	char *wanted = library ? realpath(library, NULL) : NULL;
	FILE *maps = fopen("/proc/self/maps", "r");
	bool mapped = false;
	char *line = NULL;
	size_t capacity = 0;

	if (!wanted)
		fail(__FILE__, __LINE__, "WEFT_LIBRARY names the libfabric.so.1 under test");
	CHECK(maps);
	while (getline(&line, &capacity, maps) > 0) {
		char *path = strchr(line, '/');

		if (!path || !strstr(path, "/libfabric.so"))
			continue;
		path[strcspn(path, "\n")] = '\0';
		if (strcmp(path, wanted) != 0)
			fprintf(stderr, "another libfabric is mapped: %s\n", path);
		CHECK(strcmp(path, wanted) == 0);
		mapped = true;
	}
	CHECK(mapped);
	free(line);
	free(wanted);
	fclose(maps);
}

static void run_case(size_t index)
{
	double start = MPI_Wtime();

	fprintf(stderr, "case: %s\n", cases[index].name);
	cases[index].run();
	MPI_Barrier(WORLD);
	if (rank == 0) {
		printf("ok %s (%.2f s)\n", cases[index].name, MPI_Wtime() - start);
		fflush(stdout);
	}
}

static size_t find_case(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		if (strcmp(cases[i].name, name) == 0)
			return i;
	fail(__FILE__, __LINE__, "each argument names a case");
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	CHECK(ranks >= 2);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	if (argc > 1 && strcmp(argv[1], "any_library") == 0) {
		argc--;
		argv++;
	} else {
		check_mapped_library();
	}
	if (serve_parents())
		return MPI_Finalize();

	for (int i = 1; i < argc; i++)
		run_case(find_case(argv[i]));
	for (size_t i = 0; argc == 1 && i < COUNT_OF(cases) - 1; i++)
		run_case(i);

	MPI_Finalize();
	fprintf(stderr, "finished: payload=%zu\n", bytes_sent);
	return 0;
}
