/*
 * The built-in hooks, FI_HOOK=trace and FI_HOOK=profile; see fi_hook(7). They belong to the
 * process, or to a plug-in's copy of the engine. Any thread may call them, inside a worker or not,
 * and their locks come after all others.
 *
 * The fast paths never test for hooks: an endpoint or a queue that is opened under them takes the
 * general path instead.
 */
#ifndef WEFT_HOOK_HOOK_H
#define WEFT_HOOK_HOOK_H

#include "base/compiler.h"
#include "base/hook_setting.h"

/* HOOK_TRACE and HOOK_PROFILE. Set by the first fabric that opens under FI_HOOK. */
extern __attribute__((visibility("hidden"))) unsigned int hooks_enabled;

#define HOOKED(call) (unlikely(hooks_enabled) ? (call) : (void)0)

/* When something happened, and in which thread. */
struct moment {
	uint64_t time;
	int thread;
};

/* A fabric opens. Returns whether FI_HOOK is on; closing the fabric then calls hooks_release(). */
bool hooks_hold(const char *trace_folder, size_t trace_size);
void hooks_release(void);

struct moment hook_now(void);

/* A data call has returned. `flags` is the request's. */
void hook_call(uint64_t flags, size_t length, int error);

/* A read of a CQ or a counter has returned. A run of reads that find nothing is a wait. */
void hook_poll(bool found);

/* Around a blocking wait. The second takes what the first returned. */
uint64_t hook_block(void);
void hook_unblock(uint64_t since);

enum slow_path {
	SLOW_CROSS_MEMORY,
	SLOW_REGISTRATION,
	SLOW_NEIGHBOUR,
	SLOW_THROTTLED,
	SLOW_PATHS
};

/* A transfer, or a piece of one, has taken a slow path. `link` is the link's kind, or the
 * provider's name. */
void hook_slow_path(enum slow_path path, const char *link);

/* What an operation with these flags is called, such as "tagged send". */
const char *hook_operation_name(uint64_t flags);

#endif
