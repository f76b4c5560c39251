/* What the trace and the profile share: the process's name, its messages, and a mutex. */
#ifndef WEFT_HOOK_REPORTER_H
#define WEFT_HOOK_REPORTER_H

#include <limits.h>
#include <pthread.h>

#include "base/launch.h"
#include "base/text.h"

/* The texts are not escaped. */
struct reporter {
	int rank;
	char host[HOST_NAME_MAX + 1];
	char title[192]; /* as in "rank 3 (solver, pid 4100 on node7)" */
};

void reporter_identify(struct reporter *self);

/* Writes "weft: TITLE ..." and a line end to standard error at once, whatever the log's level. */
void reporter_tell(const char *format, ...) FI_FORMAT_PRINTF(1, 2);

/* Taking it fails if this thread has it, as when a signal handler calls exit() inside a hook. */
struct hook_mutex {
	pthread_mutex_t mutex;
};

#define HOOK_MUTEX_INITIALIZER                                                                     \
	{                                                                                          \
		PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP                                            \
	}

static inline void hook_mutex_init(struct hook_mutex *mutex)
{
	*mutex = (struct hook_mutex)HOOK_MUTEX_INITIALIZER;
}

static inline bool hook_mutex_take(struct hook_mutex *mutex)
{
	return pthread_mutex_lock(&mutex->mutex) == 0;
}

static inline void hook_mutex_release(struct hook_mutex *mutex)
{
	pthread_mutex_unlock(&mutex->mutex);
}

#endif
