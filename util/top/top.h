/* fi_top's parts: finding processes, reading their inventories, and the two reports. */
#ifndef WEFT_UTIL_TOP_TOP_H
#define WEFT_UTIL_TOP_TOP_H

#include "../common/address.h"
#include "../common/tool.h"
#include "protocol/inspect/snapshot.h"

struct peer_rates {
	double of[SNAPSHOT_TRAFFIC];
};

/* One endpoint. All text in its snapshot is printable, and all sizes are within their arrays. */
struct view {
	struct snapshot snapshot;
	double time;
	bool asked; /* the process made the snapshot itself */
	/* For each second since the sample before, or NAN if it was not in that. */
	double rates[SNAPSHOT_TOTALS];
	struct peer_rates *peer_rates;
};

/* An inventory, as the name of its memfd describes it. */
struct remote_inventory {
	int number; /* of that descriptor, in the process */
	char link[160];
	uint64_t version, build_id, address, pipe_number, pipe_inode;

	/* While it is being asked. */
	int answers, query_pipe;
	bool sent;
	off_t offset;
	size_t heard, expected;
	const char *why_asked;
};

struct process {
	pid_t pid;
	char name[32];
	const char *state;
	struct remote_inventory *sources;
	size_t source_count;
	struct view *views;
	size_t view_count;
	char problem[512]; /* what is missing from the views, why, and the cure */
};

struct sample {
	struct process *processes;
	size_t count;
};

/* The processes named, or if there are none, all that have endpoints and that we may look into. */
void sample_find(struct sample *sample, const pid_t *pids, size_t pid_count);
void sample_rate(struct sample *sample, const struct sample *before);
void sample_free(struct sample *sample);

/* The process with the one endpoint that has this address, or 0. */
pid_t sample_owner(const struct sample *sample, const struct snapshot_address *address);

/* Reads the inventory's endpoints, or if that cannot be done or `ask` is set, begins to ask. */
void source_read(struct process *process, struct remote_inventory *source, bool ask);
/* Takes the answers that have come. Returns true when no more are due. */
bool source_listen(struct process *process, struct remote_inventory *source);
void source_give_up(struct process *process, struct remote_inventory *source);

void note_problem(struct process *process, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Terminates text from another process, and replaces what a terminal would obey. */
void make_printable(char *text, size_t size);

/* "polling", "asleep in a wait", "not polled", or NULL if that is not known. */
const char *view_activity(const struct view *view);
const char *view_type(const struct view *view);
const char *operation_role(const struct snapshot_operation *operation);
const char *operation_kind(const struct snapshot_operation *operation);

/* Shows `limit` peers, and as many operations of each role, for an endpoint. */
void report_text(FILE *file, const struct sample *sample, size_t limit);
void report_json(const struct sample *sample);

#endif
