/*
 * Writing the merged file. Processes and threads get new numbers, since those of different hosts
 * may be equal; their names keep the real ones.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "trace.h"

struct writer {
	FILE *output;
	int64_t origin;
	size_t process;
	size_t thread_base; /* the first number for the threads of the current file */
	long long *threads;
	size_t thread_count;
	const char *separator;
};

static void put_head(struct writer *writer, char phase, int64_t time, size_t thread)
{
	fprintf(writer->output, "%s{\"ph\":\"%c\",\"ts\":%" PRId64 ".%03d,\"pid\":%zu,\"tid\":%zu,",
		writer->separator, phase, time / 1000, (int)(time % 1000), writer->process, thread);
	writer->separator = ",\n";
}

static size_t thread_number(struct writer *writer, long long thread)
{
	for (size_t i = writer->thread_count; i--;) {
		if (writer->threads[i] == thread)
			return writer->thread_base + i;
	}
	writer->threads = enlarge(writer->threads, writer->thread_count, sizeof(thread));
	writer->threads[writer->thread_count] = thread;
	put_head(writer, 'M', 0, writer->thread_base + writer->thread_count);
	fprintf(writer->output, "\"name\":\"thread_name\",\"args\":{\"name\":\"thread %lld\"}}",
		thread);
	return writer->thread_base + writer->thread_count++;
}

static void write_timeline(struct writer *writer, const struct timeline *timeline)
{
	struct reader reader;

	writer->thread_base += writer->thread_count;
	writer->thread_count = 0;
	reader_open(&reader, timeline->path);
	/* The process may still be adding lines. */
	while (reader.line < timeline->lines && reader_next(&reader)) {
		if (reader.line == 1)
			put_head(writer, reader.phase, 0, writer->thread_base);
		else
			put_head(writer, reader.phase,
				 clocks_correct(timeline, reader.time, reader.line) -
					 writer->origin,
				 thread_number(writer, reader.thread));
		fputs(reader.rest, writer->output);
	}
	reader_close(&reader);
}

/* A process has one more file for each plug-in, and those are next to each other. */
static bool same_process(const struct timeline *a, const struct timeline *b)
{
	return a->pid == b->pid && a->rank == b->rank && a->clock == b->clock &&
	       !strcmp(a->host, b->host);
}

void job_write(const struct job *job, FILE *output)
{
	struct writer writer = { output, INT64_MAX, .thread_base = job->count + 1,
				 .separator = "" };

	for (size_t i = 0; i < job->count; i++) {
		int64_t first = job->timelines[i].first + job->timelines[i].clock->offset;

		writer.origin = first < writer.origin ? first : writer.origin;
	}
	fputs("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n", output);
	for (size_t i = 0; i < job->count; i++) {
		writer.process += !i || !same_process(&job->timelines[i - 1], &job->timelines[i]);
		write_timeline(&writer, &job->timelines[i]);
	}
	fputs("\n]}\n", output);
	free(writer.threads);
}
