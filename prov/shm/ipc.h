/*
 * Direct copies of device memory between processes, by the runtime's IPC handles.
 *
 * The owner of a buffer lists the handle of its allocation in its segment (export.c), and the
 * buffer's key names that entry. The peer maps the allocation (import.c), and does the get or the
 * put with one copy (ipc.c). Whatever is refused or fails here goes as frames instead.
 */
#ifndef WEFT_SHM_IPC_H
#define WEFT_SHM_IPC_H

#include "shm/channel.h"

#define CANDIDATES 64

/* Our side of an entry of segment->exports. */
struct own_export {
	struct device_memory memory; /* with no runtime, the entry is free */
	uint64_t used_at;
	unsigned int registrations;
};

/* An allocation that has no entry yet, and how much its transfers have cost. */
struct candidate {
	uint64_t id;
	size_t cost;
};

/* A peer's allocation, mapped in one of our contexts. */
struct import {
	struct list entry;
	struct shm_channel *channel;
	const struct shared_export *source;
	uint64_t serial; /* of `source`, for as long as that lists the allocation */
	uint64_t round;	 /* the last that used it */
	struct device_memory mapped;
	bool is_open;
	bool failed; /* to open, or in a copy */
};

/* A link's. It is made when the link first meets device memory. */
struct ipc {
	struct shm_link *link;
	pid_t pid;
	struct timer sweep;

	struct own_export exports[EXPORT_LIMIT];
	struct candidate candidates[CANDIDATES]; /* by id */
	size_t export_end;			 /* all entries from here on are free */
	uint64_t uses;

	struct list imports; /* the most recently used first */
	size_t import_count;
	uint64_t round; /* an import that has this number is in use */
	unsigned int logged;
};

/* Why a transfer is not direct. Each is logged once. */
enum ipc_setback {
	SETBACK_EXPORT,
	SETBACK_OPEN,
	SETBACK_COPY,
};

/* ipc.c */
void shm_ipc_log(struct ipc *ipc, enum ipc_setback setback, const struct device_error *error);
void shm_ipc_plan_sweep(struct ipc *ipc);

/* export.c: withdraws the allocations that have been freed. Returns whether any others remain. */
bool shm_sweep_exports(struct ipc *ipc);

/* import.c */
/*
 * Maps `length` bytes of the peer's for a copy to or from `local`, until ipc->round changes.
 * Returns NULL if it cannot.
 */
struct import *shm_import(struct shm_channel *channel, struct remote_buffer remote, size_t length,
			  const struct buffer *local);
/* Closes what its owner has withdrawn, and forgets failures, so that they are tried again. */
void shm_sweep_imports(struct ipc *ipc);

#endif
