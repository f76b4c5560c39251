/* MPI_Comm_spawn: the children must run on the same library, with the same key. */
#include "check.h"

#include <limits.h>
#include <unistd.h>

#define CHILDREN 2

/* Each side learns how many processes the other has. */
static void count_each_other(MPI_Comm other, int expected)
{
	int one = 1, sum = 0;

	MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, other);
	CHECK(sum == expected);
	MPI_Comm_disconnect(&other);
}

void test_spawn(void)
{
	char program[PATH_MAX] = "";
	MPI_Comm children;

	CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, WORLD, &children,
		       MPI_ERRCODES_IGNORE);
	count_each_other(children, CHILDREN);
}

bool serve_parents(void)
{
	MPI_Comm parents;
	int count;

	MPI_Comm_get_parent(&parents);
	if (parents == MPI_COMM_NULL)
		return false;
	MPI_Comm_remote_size(parents, &count);
	count_each_other(parents, count);
	return true;
}
