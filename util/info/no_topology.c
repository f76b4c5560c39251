/* Takes the place of topology.c in a build without hwloc. */
#include "info.h"

int report_topology(struct query *query)
{
	fail(1, "--topology needs hwloc; install libhwloc-dev and build again");
}
