/*
 * A job is a sample seen as a whole: who takes part, who waits for whom, and the findings that
 * follow. It points into the sample.
 */
#ifndef WEFT_UTIL_TOP_JOB_H
#define WEFT_UTIL_TOP_JOB_H

#include "top.h"

/* A process of the sample, or one that is known only as the peer of such. */
struct party {
	size_t index;		       /* in the job */
	const struct process *process; /* or NULL */
	const char *address;	       /* of one that is only a peer */
	int rank, rank_count;
	enum condition condition;
	char *name;
	bool by_rank; /* the name is "rank N", since no other party has that rank */

	struct wait *waits;
	size_t wait_count;
	struct wait *waiters; /* the first of the waits for it */
	/* It waits, at some remove, for a party that has ended or may yet act. */
	bool excused;
};

/* Something that a party in CONDITION_WAITING has pending. */
struct wait {
	struct party *from, *to; /* `to` is NULL for any */
	const struct view *view;
	const struct snapshot_operation *operation;
	const struct snapshot_peer *peer; /* in its place: one that takes no sends for now */
	bool firm;			  /* only a call by the other program can end it */
	struct wait *next_waiter;
};

struct group {
	struct party **members;
	size_t count;
};

/* A line of the diagnosis. Those of one kind follow each other. */
struct finding {
	const char *kind;
	char *text;
	struct group subjects;
};

struct job {
	const struct sample *sample;
	struct group parties; /* first those of the sample's processes, in their order */
	bool several_hosts;
	struct finding *findings;
	size_t finding_count;
};

/* The three steps, in their order. */
void job_find_parties(struct job *job, struct sample *sample);
void job_find_waits(struct job *job);
void job_diagnose(struct job *job);
void job_free(struct job *job);

/* ---- parties.c ---- */

void group_add(struct group *group, struct party *party);
/* "rank 3", "ranks 0-2, 5" or other names. A long list ends with how many are left out. */
void group_print(FILE *file, const struct group *group);
/* Prints the ranks of the job that nothing is known of, and returns how many there are. */
size_t job_print_missing(FILE *file, const struct job *job);

/* ---- waits.c ---- */

/* Appends those that wait for a member, then those that wait for them. Counts the first. */
size_t group_add_waiters(const struct job *job, struct group *group);
/* Cycles of firm waits among parties that have no excuse. No two share a party. */
struct group *job_find_cycles(const struct job *job, size_t *count);

enum difference {
	DIFFERENT_TAG,
	DIFFERENT_COMMUNICATOR,
	DIFFERENT_COLLECTIVE,
	DIFFERENT_SOURCE
};

struct near_match {
	const struct wait *wait;
	const struct snapshot_operation *message;
	struct party *sender;
	enum difference difference;
};

/* Finds the unexpected message that comes nearest to one of the party's receives. */
bool party_find_near_match(const struct party *party, struct near_match *best);

/* ---- text.c and json.c: the reports ---- */

struct selection {
	size_t limit;
	bool brief;
	bool all; /* every process gets its tables */
	int *ranks;
	size_t rank_count;
};

void report_text(FILE *file, const struct job *job, const struct selection *selection);
void report_json(const struct job *job, bool brief);

#endif
