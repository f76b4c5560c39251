/* What the library knows of how its process was started: by weft-run, and as a rank of a job. */
#ifndef WEFT_BASE_LAUNCH_H
#define WEFT_BASE_LAUNCH_H

#include <stdbool.h>

/* The value of WEFT_RUN, which weft-run sets, or NULL. */
const char *launch_marker(void);

/* The rank that a launcher gave this process, as text, or NULL. */
const char *launch_rank(void);

#define NO_RANK (-1)

/* The same as a number, or NO_RANK. It is that too for a Slurm script, which only seems rank 0. */
int launch_rank_number(void);

/* How many ranks that launcher started, or 0 if it does not say. */
int launch_rank_count(void);

/* Whether a shared MPI library is loaded. */
bool launch_has_mpi(void);

/* Whether this is a rank of an MPI job, under weft-run. */
bool launch_is_mpi_rank(void);

/*
 * Under weft-run, writes a line to standard error whatever the log's level, because an MPI reports
 * our errors without their cause. Otherwise it does nothing.
 */
__attribute__((format(printf, 1, 2))) void launch_tell(const char *format, ...);

/*
 * Ends this rank by a signal, which makes every launcher end the job. After a mere exit status,
 * even that of MPI's own abort, Hydra can leave the ranks on other hosts waiting.
 */
_Noreturn void launch_end_job(void);

#endif
