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

const char *launch_rank(void)
{
	/* Slurm's comes last, because a launcher inside an allocation inherits it. */
	static const char *const names[] = { "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
					     "SLURM_PROCID" };
	const char *text = NULL;

	for (size_t i = 0; !text && i < sizeof(names) / sizeof(*names); i++)
		text = secure_getenv(names[i]);
	return text;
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
	/* abort() would bury the cause under a backtrace, and leave a core file for each rank. */
	(void)raise(SIGTERM);
	(void)raise(SIGKILL);
	abort();
}
