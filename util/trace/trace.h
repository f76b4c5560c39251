/*
 * fi_trace merges the timelines that FI_HOOK=trace wrote. It reads each file twice, and keeps only
 * the ends of arrows in memory. Times are in nanoseconds.
 */
#ifndef WEFT_UTIL_TRACE_TRACE_H
#define WEFT_UTIL_TRACE_TRACE_H

#include "../common/tool.h"

/* One end of an arrow. */
struct mark {
	uint64_t arrow;
	int64_t time;	   /* by its process's clock */
	int64_t corrected; /* by the job's */
	size_t line;
	struct timeline *timeline;
	struct mark *other_end; /* or NULL */
	bool is_tail;
	bool is_corrected;
};

/* Processes on one host share a clock. */
struct clock {
	char *name;
	int64_t offset; /* to the job's clock */
	bool is_queued;
	bool is_set;
};

struct timeline {
	char *path;
	char *host;
	long long pid;
	long long rank; /* -1 for none */
	char *clock_name;
	int64_t clock_start; /* the time of day at which its clock read 0 */
	struct clock *clock;
	size_t lines;
	int64_t first; /* the time of the earliest event */
	uint64_t sent;
	uint64_t arrived;
	uint64_t dropped;
	bool is_closed;
	struct mark *marks; /* by line as they are read, and then by time */
	size_t mark_count;
	size_t corrected_count;
};

struct job {
	struct timeline *timelines;
	size_t count;
	struct clock *clocks;
	size_t clock_count;
	size_t arrows;
	size_t loose_ends;
	int64_t largest_shift; /* beyond the offsets of the clocks */
};

/* A file's events, one at a time. */
struct reader {
	const char *path;
	FILE *file;
	char *buffer;
	size_t size;
	size_t line;
	bool at_end;
	/* Of the current event. */
	char *text;
	char phase;
	int64_t time;
	long long pid;
	long long thread;
	const char *rest; /* the members after those, and the closing brace */
};

/* Text that a terminal shows and does not obey. It is valid until the next call. */
const char *shown(const char *text);

void reader_open(struct reader *reader, const char *path);
bool reader_next(struct reader *reader);
void reader_close(struct reader *reader);

/* Returns false for a file with no event, as a process leaves if it is killed at its start. */
bool timeline_read(struct timeline *timeline, const char *path);
void timeline_free(struct timeline *timeline);

/* Joins the ends of arrows, and gives every mark a time at which no arrow points backwards. */
void clocks_align(struct job *job);

/* The time of an event by the job's clock. */
int64_t clocks_correct(const struct timeline *timeline, int64_t time, size_t line);

void job_write(const struct job *job, FILE *output);

#endif
