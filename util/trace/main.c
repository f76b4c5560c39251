/* fi_trace's command line: finding the files, and saying what the merged trace has and lacks. */
#include <dirent.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hook/event.h"
#include "trace.h"

#define DEFAULT_OUTPUT "weft-trace.json"
#define NOTES_SHOWN 8

static const char usage[] =
	"usage: fi_trace [-o FILE] [FOLDER | FILE]...\n"
	"Merges the timelines that FI_HOOK=trace wrote into one file, for Perfetto.\n"
	"Without arguments it reads the folder FI_WEFT_TRACE_DIR, or else " TRACE_DEFAULT_FOLDER
	".\n"
	"  -o, --output FILE  where to write; - is standard output (default: " DEFAULT_OUTPUT ")\n"
	"  -h, --help\n";

static void add_file(struct job *job, const char *path)
{
	job->timelines = enlarge(job->timelines, job->count, sizeof(struct timeline));
	if (timeline_read(&job->timelines[job->count], path)) {
		job->count++;
		return;
	}
	fprintf(stderr, "%s has no events, and is left out\n", shown(path));
	timeline_free(&job->timelines[job->count]);
}

static bool is_trace_name(const char *name)
{
	size_t length = strlen(name), suffix = strlen(TRACE_SUFFIX);

	/* macOS leaves a "._NAME" beside each file that it copies. */
	return name[0] != '.' && length > suffix && !strcmp(name + length - suffix, TRACE_SUFFIX);
}

static void add_path(struct job *job, const char *path)
{
	DIR *folder = opendir(path);
	const struct dirent *entry;

	if (!folder) {
		add_file(job, path);
		return;
	}
	while ((entry = readdir(folder))) {
		char *file = allocate(strlen(path) + strlen(entry->d_name) + 2, 1);

		stpcpy(stpcpy(stpcpy(file, path), "/"), entry->d_name);
		if (is_trace_name(entry->d_name))
			add_file(job, file);
		free(file);
	}
	closedir(folder);
}

static int by_process(const void *one, const void *other)
{
	const struct timeline *a = one, *b = other;
	int order = a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : strcmp(a->host, b->host);

	if (!order && a->pid != b->pid)
		order = a->pid < b->pid ? -1 : 1;
	if (!order && a->first != b->first)
		order = a->first < b->first ? -1 : 1;
	return order;
}

/* A file that is named twice, or has been copied, counts once. */
static void sort_timelines(struct job *job)
{
	size_t kept = 1;

	qsort(job->timelines, job->count, sizeof(struct timeline), by_process);
	for (size_t i = 1; i < job->count; i++) {
		if (by_process(&job->timelines[kept - 1], &job->timelines[i]))
			job->timelines[kept++] = job->timelines[i];
		else
			timeline_free(&job->timelines[i]);
	}
	job->count = kept;
}

static void refuse_to_overwrite_input(const struct job *job, const char *path)
{
	struct stat output, input;

	for (size_t i = 0; i < job->count && !stat(path, &output); i++) {
		if (!stat(job->timelines[i].path, &input) && input.st_dev == output.st_dev &&
		    input.st_ino == output.st_ino)
			fail(1, "%s is one of the files to merge; name another with -o",
			     shown(path));
	}
}

static void write_output(const struct job *job, const char *path)
{
	FILE *output = stdout;

	if (strcmp(path, "-") != 0) {
		refuse_to_overwrite_input(job, path);
		output = fopen(path, "we");
	}
	if (output)
		job_write(job, output);
	if (!output || ferror(output) || fclose(output))
		fail(1, "cannot write %s: %s", shown(path), strerror(errno));
}

static void tell_of_gaps(const struct job *job)
{
	size_t notes = 0;

	for (size_t i = 0; i < job->count; i++) {
		const struct timeline *each = &job->timelines[i];

		if (each->is_closed || notes++ >= NOTES_SHOWN)
			continue;
		if (each->dropped)
			fprintf(stderr,
				"%s lacks its last %" PRIu64 " events; see FI_WEFT_TRACE_SIZE\n",
				shown(each->path), each->dropped);
		else
			fprintf(stderr,
				"%s ends early: its process was killed, or is still running\n",
				shown(each->path));
	}
	if (notes > NOTES_SHOWN)
		fprintf(stderr, "%zu more files are incomplete\n", notes - NOTES_SHOWN);
	if (job->loose_ends)
		fprintf(stderr, "%zu messages have only one end in these files, and so no arrow\n",
			job->loose_ends);
}

static void tell_of_repeated_rank(const struct job *job)
{
	for (size_t i = 1; i < job->count; i++) {
		const struct timeline *a = &job->timelines[i - 1], *b = &job->timelines[i];

		if (a->rank >= 0 && a->rank == b->rank && a->pid != b->pid) {
			fprintf(stderr,
				"several processes are rank %lld: unless the job spawned them, "
				"these "
				"files are of more than one run\n",
				a->rank);
			return;
		}
	}
}

static void tell(const struct job *job, const char *output)
{
	uint64_t sent = 0, arrived = 0;

	for (size_t i = 0; i < job->count; i++) {
		sent += job->timelines[i].sent;
		arrived += job->timelines[i].arrived;
	}
	fprintf(stderr,
		"%s: files=%zu sent=%" PRIu64 " received=%" PRIu64 " arrows=%zu clocks=%zu\n",
		shown(output), job->count, sent, arrived, job->arrows, job->clock_count);
	if (job->largest_shift >= 1000)
		fprintf(stderr,
			"the clocks drifted, so events were moved by up to %" PRId64 " us\n",
			job->largest_shift / 1000);
	tell_of_gaps(job);
	tell_of_repeated_rank(job);
}

static void add_default_folder(struct job *job)
{
	char folder[PATH_MAX];
	struct text text = text_in(folder, sizeof(folder));

	hook_trace_folder(&text, getenv("FI_WEFT_TRACE_DIR"));
	add_path(job, folder);
}

int main(int argc, char **argv)
{
	static const struct option options[] = { { "output", required_argument, NULL, 'o' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	const char *output = DEFAULT_OUTPUT;
	struct job job = { 0 };
	int option;

	while ((option = getopt_long(argc, argv, "o:h", options, NULL)) != -1) {
		if (option != 'o') {
			fputs(usage, option == 'h' ? stdout : stderr);
			return finish_output(option != 'h');
		}
		output = optarg;
	}
	if (optind == argc)
		add_default_folder(&job);
	for (int i = optind; i < argc; i++)
		add_path(&job, argv[i]);
	if (!job.count)
		fail(1, "there is no trace to merge; run the job with FI_HOOK=trace first");
	sort_timelines(&job);
	clocks_align(&job);
	write_output(&job, output);
	tell(&job, output);
	for (size_t i = 0; i < job.count; i++)
		timeline_free(&job.timelines[i]);
	free(job.timelines);
	free(job.clocks);
	return 0;
}
