/* Finding the processes of this host that have inventories. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/inspect/inventory.h"
#include "top.h"

#define LINK_PREFIX "/memfd:" INVENTORY_PREFIX

static void add_source(struct process *process, struct remote_inventory *source)
{
	uint64_t rank, rank_count;
	uint64_t *fields[] = { &source->version,     &source->build_id,	  &source->address,
			       &source->pipe_number, &source->pipe_inode, &rank,
			       &rank_count };
	char *text = source->link + strlen(LINK_PREFIX);

	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		*fields[i] = strtoull(text, &text, 16);
		text += *text == ':';
	}
	if (rank <= INT_MAX && rank_count <= INT_MAX) {
		process->rank = (int)rank - 1;
		process->rank_count = (int)rank_count;
	}
	process->sources = enlarge(process->sources, process->source_count, sizeof(*source));
	process->sources[process->source_count++] = *source;
}

/* Returns 0, or why the process's descriptors cannot be listed. */
static int find_sources(struct process *process)
{
	char path[64];
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", process->pid);
	folder = opendir(path);
	if (!folder)
		return errno;
	for (struct dirent *entry; (entry = readdir(folder));) {
		struct remote_inventory source = { .number = (int)strtol(entry->d_name, NULL, 10),
						   .answers = -1,
						   .query_pipe = -1 };

		if (readlinkat(dirfd(folder), entry->d_name, source.link, sizeof(source.link) - 1) >
			    0 &&
		    !strncmp(source.link, LINK_PREFIX, strlen(LINK_PREFIX)))
			add_source(process, &source);
	}
	closedir(folder);
	return 0;
}

/* The line is "PID (NAME) STATE ...", and the name may hold anything. */
static void identify(struct process *process)
{
	char path[64], line[256] = "", *open, *close;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", process->pid);
	file = fopen(path, "re");
	if (file) {
		(void)!fread(line, 1, sizeof(line) - 3, file);
		fclose(file);
	}
	open = strchr(line, '(');
	close = strrchr(line, ')');
	process->state = "ended";
	if (!open || close < open)
		return;
	snprintf(process->name, sizeof(process->name), "%.*s", (int)(close - open - 1), open + 1);
	make_printable(process->name, sizeof(process->name));
	if (close[2] == 'R')
		process->state = "running";
	else if (close[2] == 'T' || close[2] == 't')
		process->state = "stopped";
	else if (close[2] != 'Z')
		process->state = "sleeping";
}

/* Every build of Open MPI that is not static loads this library. */
static bool has_open_mpi(pid_t pid)
{
	char path[64], line[PATH_MAX + 128];
	bool found = false;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	file = fopen(path, "re");
	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, "/libopen-pal");
	fclose(file);
	return found;
}

static void add_process(struct sample *sample, pid_t pid, bool named)
{
	struct process process = { .pid = pid, .rank = NO_RANK };
	int error = find_sources(&process);

	if (!process.source_count && !named)
		return;
	identify(&process);
	process.has_open_mpi = has_open_mpi(pid);
	gethostname(process.host, sizeof(process.host));
	make_printable(process.host, sizeof(process.host));
	if (error == ENOENT)
		note_problem(&process, "there is no such process");
	else if (error)
		note_problem(&process, "cannot list its descriptors: %s; run fi_top as its user",
			     strerror(error));
	else if (!process.source_count)
		note_problem(&process,
			     "it has no reliable endpoint of this library enabled; "
			     "`grep libfabric /proc/%d/maps` shows which library it runs",
			     pid);
	sample->processes = enlarge(sample->processes, sample->count, sizeof(process));
	sample->processes[sample->count++] = process;
}

void sample_find(struct sample *sample, const pid_t *pids, size_t pid_count)
{
	DIR *folder;

	*sample = (struct sample){ 0 };
	for (size_t i = 0; i < pid_count; i++)
		add_process(sample, pids[i], true);
	if (pid_count)
		return;
	folder = opendir("/proc");
	if (!folder)
		fail(1, "cannot list /proc: %s", strerror(errno));
	for (struct dirent *entry; (entry = readdir(folder));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			add_process(sample, pid, false);
	}
	closedir(folder);
	sample_sort(sample);
}
