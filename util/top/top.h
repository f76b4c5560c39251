/* A sample: processes and their endpoints, read on this host or from the reports of several. */
#ifndef WEFT_UTIL_TOP_TOP_H
#define WEFT_UTIL_TOP_TOP_H

#include "../common/tool.h"
#include "base/launch.h"
#include "protocol/inspect/snapshot.h"
#include "tags.h"

/* What the program does with an endpoint. */
enum activity {
	ACTIVITY_UNKNOWN,
	ACTIVITY_NONE,
	ACTIVITY_PRESENT, /* one of the next two */
	ACTIVITY_POLLING,
	ACTIVITY_ASLEEP,
	ACTIVITIES
};

/* What a process did between two samples. */
enum condition {
	CONDITION_UNKNOWN,
	CONDITION_WAITING, /* in the library, and no message has come or gone */
	CONDITION_EXCHANGING,
	CONDITION_COMPUTING,
	CONDITION_BLOCKED, /* asleep outside the library */
	CONDITION_STOPPED,
	PROCESS_CONDITIONS,
	/* Of a peer that is not in the sample. */
	CONDITION_ABSENT = PROCESS_CONDITIONS,
	CONDITION_CLOSED,
	CONDITION_DEAD
};

/* The words of the reports. An activity may have NULL. */
extern const char *const activity_names[ACTIVITIES];
extern const char *const condition_names[PROCESS_CONDITIONS];
extern const char *const role_names[SNAPSHOT_ROLES];

struct operation_kind {
	const char *name;
	uint64_t flags;
};

#define OPERATION_KINDS 6
extern const struct operation_kind operation_kinds[OPERATION_KINDS];

struct peer_rates {
	double of[SNAPSHOT_TRAFFIC];
};

/* One endpoint. Its snapshot's addresses have become text, and all of its text is printable. */
struct view {
	struct snapshot snapshot;
	double time;
	bool asked; /* the process made the snapshot itself */
	enum activity activity;
	enum tag_layout layout;
	char last_error[128];
	/* For each second since the sample before, or NAN if it was not in that. */
	double rates[SNAPSHOT_TOTALS];
	struct peer_rates *peer_rates;
	/* Who each peer is, and the peer of each operation, or NULL for any; see job.h. */
	struct party **peer_parties, **operation_parties;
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
	char host[72];
	pid_t pid;
	char name[32];
	const char *state;
	int rank;	/* or NO_RANK */
	int rank_count; /* or 0 */
	enum condition condition;
	struct view *views;
	size_t view_count;
	char problem[512]; /* what is missing from the views, why, and the cure */

	/* Only of a process on this host. */
	struct remote_inventory *sources;
	size_t source_count;
	bool has_open_mpi;
	bool silent; /* it was asked, and some endpoint did not answer */
	double time, processor_time;
};

struct sample {
	struct process *processes;
	size_t count;
};

/* ---- sample.c, source.c, rates.c and merge.c: taking a sample ---- */

/* The processes named, or if there are none, all that have endpoints and that we may look into. */
void sample_find(struct sample *sample, const pid_t *pids, size_t pid_count);

/* Reads the inventory's endpoints, or if that cannot be done or `ask` is set, begins to ask. */
void source_read(struct process *process, struct remote_inventory *source, bool ask);
/* Takes the answers that have come. Returns true when no more are due. */
bool source_listen(struct process *process, struct remote_inventory *source);
void source_give_up(struct process *process, struct remote_inventory *source);

/* Called just before the process is read. */
void process_read_clock(struct process *process);
void sample_rate(struct sample *sample, const struct sample *before);

/* Adds the processes of the JSON reports in a file, or "-". Ends the tool if they are not sound. */
void sample_merge(struct sample *sample, const char *path);

/* ---- view.c: what all parts use ---- */

/* By rank, then by host and process. */
void sample_sort(struct sample *sample);
void sample_free(struct sample *sample);
struct view *process_add_view(struct process *process);
void process_free(struct process *process);
void note_problem(struct process *process, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Terminates text from another process, and puts '?' for controls and for what is not UTF-8. */
void make_printable(char *text, size_t size);
void copy_printable(char *to, size_t size, const char *text);

/* NULL stands for any source. */
void address_set_text(struct snapshot_address *address, const char *text);

static inline const char *address_name(const struct snapshot_address *address)
{
	return (const char *)address->bytes;
}

const char *view_type(const struct view *view);
bool peer_is_well(const struct snapshot_peer *peer);
const char *operation_kind(const struct snapshot_operation *operation);
bool operation_has_tag(const struct snapshot_operation *operation);
/* Whether it is a buffer that the program keeps posted, and so does not show what that waits for.
 */
bool operation_is_standing(const struct view *view, const struct snapshot_operation *operation);
/* Also counts those beyond the listed ones, if all untagged receives that are listed are such. */
uint64_t view_count_standing(const struct view *view);

/* Text that is printed piece by piece. Closing returns it, to be freed. */
struct draft {
	FILE *file;
	char *text;
	size_t size;
};

FILE *draft_open(struct draft *draft);
char *draft_close(struct draft *draft);

#endif
