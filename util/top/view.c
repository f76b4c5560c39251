/* The small questions and chores that all of fi_top's parts share. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "top.h"

/* This many untagged receives from any source are a pool of buffers. */
#define LEAST_POOL 4

const char *const activity_names[ACTIVITIES] = { [ACTIVITY_NONE] = "not polled",
						 [ACTIVITY_POLLING] = "polling",
						 [ACTIVITY_ASLEEP] = "asleep in a wait" };
const char *const condition_names[PROCESS_CONDITIONS] = { "unknown",   "waiting", "exchanging",
							  "computing", "blocked", "stopped" };
const char *const role_names[SNAPSHOT_ROLES] = { "receive", "unexpected", "transmit" };

/* An operation is of the first kind whose flags it has. */
const struct operation_kind operation_kinds[OPERATION_KINDS] = {
	{ "read", FI_RMA | FI_READ },	 { "write", FI_RMA },	  { "atomic", FI_ATOMIC },
	{ "collective", FI_COLLECTIVE }, { "tagged", FI_TAGGED }, { "msg", 0 },
};

static int compare_processes(const void *one, const void *other)
{
	const struct process *a = one, *b = other;
	int hosts = strverscmp(a->host, b->host);

	/* As an unsigned number, NO_RANK comes last. */
	if (a->rank != b->rank)
		return (unsigned int)a->rank < (unsigned int)b->rank ? -1 : 1;
	return hosts ? hosts : (a->pid > b->pid) - (a->pid < b->pid);
}

void sample_sort(struct sample *sample)
{
	if (sample->count)
		qsort(sample->processes, sample->count, sizeof(*sample->processes),
		      compare_processes);
}

struct view *process_add_view(struct process *process)
{
	process->views = enlarge(process->views, process->view_count, sizeof(*process->views));
	return memset(&process->views[process->view_count++], 0, sizeof(*process->views));
}

void process_free(struct process *process)
{
	for (size_t i = 0; i < process->view_count; i++) {
		struct view *view = &process->views[i];

		snapshot_free(&view->snapshot);
		free(view->peer_rates);
		free(view->peer_parties);
		free(view->operation_parties);
	}
	free(process->views);
	free(process->sources);
}

void sample_free(struct sample *sample)
{
	for (size_t i = 0; i < sample->count; i++)
		process_free(&sample->processes[i]);
	free(sample->processes);
	*sample = (struct sample){ 0 };
}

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
	char *to = text;

	text[size - 1] = '\0';
	while (*text) {
		uint32_t point;
		size_t length = utf8_decode(text, &point);

		if (length && !is_control_character(point))
			to = (char *)memmove(to, text, length) + length;
		else
			*to++ = '?';
		text += length ? length : 1;
	}
	*to = '\0';
}

void copy_printable(char *to, size_t size, const char *text)
{
	size_t length = strnlen(text, size - 1);

	memcpy(to, text, length);
	make_printable(to, length + 1);
}

void address_set_text(struct snapshot_address *address, const char *text)
{
	copy_printable((char *)address->bytes, sizeof(address->bytes), text ? text : "");
	address->size = text ? (uint32_t)strlen(address_name(address)) + 1 : 0;
}

const char *view_type(const struct view *view)
{
	return view->snapshot.endpoint.type == FI_EP_MSG ? "FI_EP_MSG" : "FI_EP_RDM";
}

bool peer_is_well(const struct snapshot_peer *peer)
{
	return !strcmp(peer->state, "connected") || !strcmp(peer->state, "unused");
}

const char *operation_kind(const struct snapshot_operation *operation)
{
	const struct operation_kind *kind = operation_kinds;

	while ((operation->flags & kind->flags) != kind->flags)
		kind++;
	return kind->name;
}

bool operation_has_tag(const struct snapshot_operation *operation)
{
	return operation->flags & (FI_TAGGED | FI_COLLECTIVE);
}

/* An MPI with tags of a known layout carries the program's own receives in those. */
bool operation_is_standing(const struct view *view, const struct snapshot_operation *operation)
{
	if (operation_has_tag(operation) || operation->peer.size ||
	    strcmp(operation->state, SNAPSHOT_AWAITS_MESSAGE) != 0)
		return false;
	return (operation->flags & FI_MULTI_RECV) || view->layout != LAYOUT_UNKNOWN ||
	       view->snapshot.endpoint.untagged_receives >= LEAST_POOL;
}

uint64_t view_count_standing(const struct view *view)
{
	const struct snapshot *snapshot = &view->snapshot;
	uint64_t standing = 0, untagged = 0;

	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++) {
		const struct snapshot_operation *operation = &snapshot->operations[i];

		standing += operation_is_standing(view, operation);
		untagged += !operation_has_tag(operation) &&
			    !strcmp(operation->state, SNAPSHOT_AWAITS_MESSAGE);
	}
	return standing && standing == untagged
		       ? max_size(standing, snapshot->endpoint.untagged_receives)
		       : standing;
}

FILE *draft_open(struct draft *draft)
{
	draft->file = open_memstream(&draft->text, &draft->size);
	if (!draft->file)
		fail(1, "no memory for the report");
	return draft->file;
}

char *draft_close(struct draft *draft)
{
	if (fclose(draft->file))
		fail(1, "no memory for the report");
	return draft->text;
}
