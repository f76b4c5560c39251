/* Reads the variables of weft-run and of launchers. */
#include "base/launch.h"

#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *launch_marker(void)
{
	const char *value = secure_getenv("WEFT_RUN");

	return value && *value ? value : NULL;
}

/* A variable's value, or -1 unless it is all digits and fits. */
static int number_in(const char *name)
{
	const char *text = name ? secure_getenv(name) : NULL;
	unsigned long number;

	if (!text || !*text || text[strspn(text, "0123456789")])
		return -1;
	number = strtoul(text, NULL, 10);
	return number < INT_MAX ? (int)number : -1;
}

struct launcher {
	const char *rank;
	const char *rank_count;
	const char *step; /* if named, it must hold a number too */
};

static const struct launcher *find_launcher(void)
{
	/*
	 * Slurm comes last, because a launcher inside an allocation inherits its variables. It also
	 * sets SLURM_PROCID for a batch script and for salloc's shell, which are no ranks: the
	 * first has no step, and the number of the second's is out of range.
	 */
	static const struct launcher launchers[] = {
		{ "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", NULL },
		{ "PMI_RANK", "PMI_SIZE", NULL },
		{ "PMI_ID", NULL, NULL },
		{ "PMIX_RANK", NULL, NULL },
		{ "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID" },
	};

	for (size_t i = 0; i < sizeof(launchers) / sizeof(*launchers); i++) {
		if (secure_getenv(launchers[i].rank))
			return &launchers[i];
	}
	return NULL;
}

const char *launch_rank(void)
{
	const struct launcher *launcher = find_launcher();

	return launcher ? secure_getenv(launcher->rank) : NULL;
}

int launch_rank_number(void)
{
	const struct launcher *launcher = find_launcher();

	if (!launcher || (launcher->step && number_in(launcher->step) < 0))
		return NO_RANK;
	return number_in(launcher->rank);
}

int launch_rank_count(void)
{
	const struct launcher *launcher = find_launcher();
	int count =
		launcher && launch_rank_number() != NO_RANK ? number_in(launcher->rank_count) : 0;

	return count > 0 ? count : 0;
}

static int is_mpi_library(struct dl_phdr_info *object, size_t size, void *context)
{
	return strstr(object->dlpi_name, "/libmpi") != NULL;
}

bool launch_has_mpi(void)
{
	return dl_iterate_phdr(is_mpi_library, NULL);
}

bool launch_is_mpi_rank(void)
{
	return launch_marker() && launch_rank() && launch_has_mpi();
}

void launch_tell(const char *format, ...)
{
	char host[HOST_NAME_MAX + 1] = "", message[1024];
	const char *rank = launch_rank();
	va_list arguments;

	if (!launch_marker())
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (rank && !gethostname(host, sizeof(host) - 1))
		fprintf(stderr, "weft-run: rank %s on %s: %s\n", rank, host, message);
	else
		fprintf(stderr, "weft-run: %s\n", message);
}

void launch_end_job(void)
{
	sigset_t term;

	/* The standby thread blocks it, and a job that ends by SIGKILL looks short of memory. */
	sigemptyset(&term);
	sigaddset(&term, SIGTERM);
	pthread_sigmask(SIG_UNBLOCK, &term, NULL);
	/* abort() would bury the cause under a backtrace, and leave a core file for each rank. */
	(void)raise(SIGTERM);
	(void)raise(SIGKILL);
	abort();
}
