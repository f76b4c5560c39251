/*
 * Under weft-run, reports at exit that the program did not use the library. weft-run cannot tell by
 * itself, since it has become the command and the ranks may be on other hosts. Every process of
 * the job loads this code, shells and launchers too, so only the program or its rank 0 reports.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/activity.h"
#include "base/launch.h"

/* A plug-in's endpoints, and those still open, count as used, since their traffic is unknown. */
static bool was_unused(void)
{
	const struct activity *counts = &process_activity;

	return !counts->fabrics ||
	       (counts->endpoints && counts->endpoints == counts->idle_endpoints);
}

/* Tells whether this process has run children: it grows with each one reaped, and survives exec. */
static long faults_of_children(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_CHILDREN, &usage) ? -1 : usage.ru_minflt;
}

/*
 * The marker is "PID:FAULTS", for the command's process and the children that it had as weft-run's
 * shell; or 0 for a launcher. A process with further children may have left the work to them.
 */
static bool reports_for_the_job(const char *marker)
{
	const char *rank = launch_rank();
	char *end;
	bool is_command = strtol(marker, &end, 10) == getpid() && *end == ':';

	if (rank && strcmp(rank, "0") != 0)
		return false;
	if ((rank || is_command) && launch_has_mpi())
		return true;
	if (is_command)
		return faults_of_children() == strtol(end + 1, NULL, 10);
	/* Launchers make each rank the leader of a process group. */
	return rank && getpgrp() == getpid() && !faults_of_children();
}

__attribute__((destructor)) static void notice_idleness(void)
{
	const char *marker = launch_marker();

	if (!marker || !was_unused() || !reports_for_the_job(marker))
		return;
	launch_tell("Weft carried no traffic for %s: %s; see weft-run(1)",
		    program_invocation_short_name,
		    process_activity.fabrics ? "its endpoints sent and received nothing"
					     : "it opened no libfabric provider");
}
