/* A sample: the processes that have inventories, and what follows from comparing two samples. */
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol/inspect/inventory.h"
#include "top.h"

#define LINK_PREFIX "/memfd:" INVENTORY_PREFIX

void note_problem(struct process *process, const char *format, ...)
{
	va_list arguments;

	if (process->problem[0])
		return;
	va_start(arguments, format);
	vsnprintf(process->problem, sizeof(process->problem), format, arguments);
	va_end(arguments);
}

void make_printable(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void add_source(struct process *process, struct remote_inventory *source)
{
	uint64_t *fields[] = { &source->version, &source->build_id, &source->address,
			       &source->pipe_number, &source->pipe_inode };
	char *text = source->link + strlen(LINK_PREFIX);

	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		*fields[i] = strtoull(text, &text, 16);
		text += *text == ':';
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

static void add_process(struct sample *sample, pid_t pid, bool named)
{
	struct process process = { .pid = pid };
	int error = find_sources(&process);

	if (!process.source_count && !named)
		return;
	identify(&process);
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
}

static bool same_address(const struct snapshot_address *a, const struct snapshot_address *b)
{
	return a->size == b->size && !memcmp(a->bytes, b->bytes, a->size);
}

/* A peer's totals fall when one of its connections closes; the rate is then unknown. */
static void rate(double *rates, const uint64_t *now, const uint64_t *then, size_t count,
		 double seconds)
{
	for (size_t i = 0; i < count; i++)
		rates[i] = then && now[i] >= then[i] ? (double)(now[i] - then[i]) / seconds : NAN;
}

/* Peers keep their order, so each search goes on from where the last one ended. */
static const uint64_t *traffic_of(const struct view *view, const struct snapshot_address *address,
				  size_t *next)
{
	for (size_t i = *next; view && i < view->snapshot.endpoint.peer_count; i++) {
		if (same_address(&view->snapshot.peers[i].address, address)) {
			*next = i + 1;
			return view->snapshot.peers[i].traffic;
		}
	}
	return NULL;
}

static void rate_view(struct view *view, const struct view *before)
{
	const struct snapshot *snapshot = &view->snapshot;
	double seconds = before ? view->time - before->time : 0;
	size_t next = 0;

	rate(view->rates, snapshot->endpoint.counters,
	     before ? before->snapshot.endpoint.counters : NULL, SNAPSHOT_TOTALS, seconds);
	view->peer_rates = allocate(snapshot->endpoint.peer_count, sizeof(*view->peer_rates));
	for (size_t i = 0; i < snapshot->endpoint.peer_count; i++)
		rate(view->peer_rates[i].of, snapshot->peers[i].traffic,
		     traffic_of(before, &snapshot->peers[i].address, &next), SNAPSHOT_TRAFFIC,
		     seconds);
}

static const struct view *find_view(const struct sample *sample, pid_t pid, uint64_t identity)
{
	for (size_t i = 0; i < sample->count; i++) {
		const struct process *process = &sample->processes[i];

		for (size_t j = 0; process->pid == pid && j < process->view_count; j++)
			if (process->views[j].snapshot.endpoint.identity == identity)
				return &process->views[j];
	}
	return NULL;
}

void sample_rate(struct sample *sample, const struct sample *before)
{
	for (size_t i = 0; i < sample->count; i++) {
		struct process *process = &sample->processes[i];

		for (size_t j = 0; j < process->view_count; j++)
			rate_view(&process->views[j],
				  find_view(before, process->pid,
					    process->views[j].snapshot.endpoint.identity));
	}
}

pid_t sample_owner(const struct sample *sample, const struct snapshot_address *address)
{
	pid_t owner = 0;

	for (size_t i = 0; i < sample->count && address->size; i++) {
		const struct process *process = &sample->processes[i];

		for (size_t j = 0; j < process->view_count; j++) {
			if (!same_address(&process->views[j].snapshot.endpoint.address, address))
				continue;
			if (owner && owner != process->pid)
				return 0;
			owner = process->pid;
		}
	}
	return owner;
}

void sample_free(struct sample *sample)
{
	for (size_t i = 0; i < sample->count; i++) {
		struct process *process = &sample->processes[i];

		for (size_t j = 0; j < process->view_count; j++) {
			snapshot_free(&process->views[j].snapshot);
			free(process->views[j].peer_rates);
		}
		free(process->views);
		free(process->sources);
	}
	free(sample->processes);
	*sample = (struct sample){ 0 };
}

/* A query wakes a sleeping process, so the activity of one that was asked is unknown. */
const char *view_activity(const struct view *view)
{
	if (view->asked || isnan(view->rates[SNAPSHOT_POLLS]))
		return NULL;
	if (view->snapshot.endpoint.sleepers)
		return "asleep in a wait";
	return view->rates[SNAPSHOT_POLLS] > 0 ? "polling" : "not polled";
}

const char *view_type(const struct view *view)
{
	return view->snapshot.endpoint.type == FI_EP_MSG ? "FI_EP_MSG" : "FI_EP_RDM";
}

const char *operation_role(const struct snapshot_operation *operation)
{
	static const char *const roles[SNAPSHOT_ROLES] = { "receive", "unexpected", "transmit" };

	return roles[operation->role];
}

const char *operation_kind(const struct snapshot_operation *operation)
{
	uint64_t flags = operation->flags;

	if (flags & FI_RMA)
		return flags & FI_READ ? "read" : "write";
	if (flags & (FI_ATOMIC | FI_COLLECTIVE))
		return flags & FI_ATOMIC ? "atomic" : "collective";
	return flags & FI_TAGGED ? "tagged" : "msg";
}
