/* Starting and ending the hooks: with the fabrics, at a fork, and at exit. */
#include "hook/hook.h"

#include <pthread.h>

#include "hook/event.h"
#include "hook/summary.h"
#include "hook/trace_file.h"
#include "hook/waiting.h"

unsigned int hooks_enabled;

static struct {
	pthread_once_t once;
	pthread_mutex_t mutex;
	unsigned int fabrics;
} process = { .once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER };

/* The file and the counts are the parent's. A child that opens a fabric gets its own. */
static void forget_in_child(void)
{
	pthread_mutex_init(&process.mutex, NULL);
	process.fabrics = hooks_enabled = 0;
	trace_file_forget();
	summary_forget();
	waiting_forget();
}

static void prepare(void)
{
	waiting_prepare();
	pthread_atfork(NULL, NULL, forget_in_child);
}

bool hooks_hold(const char *trace_folder, size_t trace_size)
{
	struct word list = hook_setting(), name;
	unsigned int wanted = 0;

	while (hook_setting_next(&list, &name))
		wanted |= hook_named(name) & ~HOOK_UNKNOWN;
	if (!wanted)
		return false;
	pthread_once(&process.once, prepare);
	pthread_mutex_lock(&process.mutex);
	if (!hooks_enabled) {
		trace_file_configure(trace_folder, trace_size);
		hooks_enabled = wanted;
	}
	if (process.fabrics++ == 0)
		summary_start();
	pthread_mutex_unlock(&process.mutex);
	return true;
}

static void conclude(void)
{
	waiting_end();
	trace_file_conclude();
	summary_report();
}

void hooks_release(void)
{
	pthread_mutex_lock(&process.mutex);
	if (--process.fabrics == 0)
		conclude();
	pthread_mutex_unlock(&process.mutex);
}

/* Also runs when a plug-in is unloaded. Other threads may still be calling the hooks. */
__attribute__((destructor)) static void conclude_at_exit(void)
{
	if (!hooks_enabled || pthread_mutex_trylock(&process.mutex))
		return;
	if (process.fabrics)
		conclude();
	trace_file_close();
	waiting_finish();
	pthread_mutex_unlock(&process.mutex);
}

void hook_call(uint64_t flags, size_t length, int error)
{
	/* A program that repeats a peek, or a call that was refused for now, is still waiting. */
	if (!error && !(flags & FI_PEEK))
		waiting_end();
	summary_count_call(hook_operation_name(flags), length, error);
}

void hook_slow_path(enum slow_path path, const char *link)
{
	summary_count_slow_path(path, link);
}

const char *hook_operation_name(uint64_t flags)
{
	bool tagged = flags & FI_TAGGED;

	if (flags & FI_ATOMIC)
		return flags & (FI_READ | FI_REMOTE_READ) ? "fetching atomic" : "atomic";
	if (flags & FI_RMA)
		return flags & (FI_READ | FI_REMOTE_READ) ? "read" : "write";
	if (flags & FI_COLLECTIVE)
		return flags & FI_RECV	 ? "collective receive"
		       : flags & FI_SEND ? "collective send"
					 : "collective";
	if (flags & FI_PEEK)
		return "peek";
	if (flags & FI_RECV)
		return tagged ? "tagged receive" : "receive";
	if (flags & FI_INJECT)
		return tagged ? "tagged inject" : "inject";
	return tagged ? "tagged send" : "send";
}
