/* Reads back the reports that json.c writes. They have crossed a network, so nothing is trusted. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../common/json_read.h"
#include "top.h"

/* What one writer wrote into a file. `srun -l` and pdsh put its label in front of each line. */
struct stream {
	char *label;
	struct draft draft;
};

/* The file and the label that are being read, for errors. */
static char origin[256];

static _Noreturn __attribute__((format(printf, 2, 3))) void reject(unsigned int line,
								   const char *format, ...)
{
	char why[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(why, sizeof(why), format, arguments);
	va_end(arguments);
	fail(1, "%s, line %u: %s; --merge takes the output of this release's fi_top --once --json",
	     origin, line, why);
}

/* ---- Values ---- */

static const struct json *member(const struct json *object, const char *key)
{
	const struct json *value = json_member(object, key);

	if (!value)
		reject(object->line, "\"%s\" is missing", key);
	return value;
}

static _Noreturn void reject_value(const struct json *value)
{
	reject(value->line, "\"%s\" has a wrong value", value->key);
}

static bool is_null(const struct json *object, const char *key)
{
	return member(object, key)->type == JSON_NULL;
}

static const struct json *typed(const struct json *object, const char *key, enum json_type type)
{
	const struct json *value = member(object, key);

	if (value->type != type)
		reject_value(value);
	return value;
}

static const struct json *array_of(const struct json *object, const char *key, size_t most)
{
	const struct json *array = typed(object, key, JSON_ARRAY);

	if (array->count > most)
		reject_value(array);
	return array;
}

static bool flag_of(const struct json *object, const char *key)
{
	return member(object, key)->type != JSON_FALSE && typed(object, key, JSON_TRUE);
}

static uint64_t count_of(const struct json *object, const char *key, uint64_t most)
{
	const struct json *value = typed(object, key, JSON_NUMBER);
	uint64_t count;
	char *end;

	errno = 0;
	count = strtoull(value->text, &end, 10);
	if (errno || *value->text == '-' || (*end && strchr(".eE", *end)) || count > most)
		reject_value(value);
	return count;
}

static int rank_of(const struct json *object)
{
	return is_null(object, "rank") ? NO_RANK : (int)count_of(object, "rank", INT_MAX - 1);
}

static double rate_of(const struct json *object, const char *key)
{
	return is_null(object, key) ? NAN : strtod(typed(object, key, JSON_NUMBER)->text, NULL);
}

/* NULL for null. */
static const char *text_of(const struct json *object, const char *key)
{
	return is_null(object, key) ? NULL : typed(object, key, JSON_STRING)->text;
}

static void take_text(char *to, size_t size, const struct json *object, const char *key)
{
	const char *text = text_of(object, key);

	copy_printable(to, size, text ? text : "");
}

/* 0 for null. */
static uint64_t bits_of(const struct json *object, const char *key)
{
	const char *text = text_of(object, key);

	if (text && (strncmp(text, "0x", 2) != 0 || !text[2] || strlen(text) > 18 ||
		     text[2 + strspn(text + 2, "0123456789abcdef")]))
		reject_value(member(object, key));
	return text ? strtoull(text, NULL, 16) : 0;
}

/* The index of the value among the names, where NULL stands for null. */
static size_t choice_of(const struct json *object, const char *key, const char *const *names,
			size_t count)
{
	const char *text = text_of(object, key);

	for (size_t i = 0; i < count; i++) {
		if (text && names[i] ? !strcmp(text, names[i]) : text == names[i])
			return i;
	}
	reject_value(member(object, key));
}

/* ---- The report ---- */

static void take_address(struct snapshot_address *address, const struct json *object)
{
	address_set_text(address, text_of(object, "address"));
	address->identity = bits_of(object, "identity");
}

static void take_peer_name(struct snapshot_address *address, const struct json *object)
{
	take_address(address, object);
	address->rank = rank_of(object);
	address->index = is_null(object, "fi_addr") ? FI_ADDR_NOTAVAIL
						    : count_of(object, "fi_addr", UINT64_MAX);
}

static void take_counters(const struct json *object, uint64_t *counters, size_t count,
			  double *rates, size_t rate_count)
{
	for (size_t i = 0; i < count; i++)
		counters[i] =
			count_of(member(object, "counters"), snapshot_labels[i].name, UINT64_MAX);
	for (size_t i = 0; i < rate_count; i++)
		rates[i] = rate_of(member(object, "rates"), snapshot_labels[i].name);
}

static void take_peers(struct view *view, const struct json *array)
{
	view->snapshot.endpoint.peer_count = (uint32_t)array->count;
	view->snapshot.peers = allocate(array->count, sizeof(*view->snapshot.peers));
	view->peer_rates = allocate(array->count, sizeof(*view->peer_rates));
	for (size_t i = 0; i < array->count; i++) {
		struct snapshot_peer *peer = &view->snapshot.peers[i];
		const struct json *object = &array->items[i];

		take_peer_name(&peer->address, object);
		take_text(peer->path, sizeof(peer->path), object, "path");
		take_text(peer->state, sizeof(peer->state), object, "state");
		peer->in_flight = count_of(object, "in_flight", UINT64_MAX);
		take_counters(object, peer->traffic, SNAPSHOT_TRAFFIC, view->peer_rates[i].of,
			      SNAPSHOT_TRAFFIC);
	}
}

static void take_operations(struct snapshot *snapshot, const struct json *array)
{
	const char *kinds[OPERATION_KINDS];

	for (size_t i = 0; i < OPERATION_KINDS; i++)
		kinds[i] = operation_kinds[i].name;
	snapshot->endpoint.operation_count = (uint32_t)array->count;
	snapshot->operations = allocate(array->count, sizeof(*snapshot->operations));
	for (size_t i = 0; i < array->count; i++) {
		struct snapshot_operation *operation = &snapshot->operations[i];
		const struct json *object = &array->items[i];

		operation->role = choice_of(object, "role", role_names, SNAPSHOT_ROLES);
		operation->flags =
			operation_kinds[choice_of(object, "kind", kinds, OPERATION_KINDS)].flags |
			(flag_of(object, "standing") ? FI_MULTI_RECV : 0);
		take_text(operation->state, sizeof(operation->state), object, "state");
		operation->tag = bits_of(object, "tag");
		operation->ignore = bits_of(object, "ignore");
		operation->length = count_of(object, "bytes", UINT64_MAX);
		operation->context = bits_of(object, "context");
		take_peer_name(&operation->peer, object);
	}
}

static void take_view(struct process *process, const struct json *object)
{
	static const char *const types[] = { "FI_EP_RDM", "FI_EP_MSG" };
	struct view *view = process_add_view(process);
	struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;

	take_text(endpoint->provider, sizeof(endpoint->provider), object, "provider");
	endpoint->type = choice_of(object, "type", types, COUNT_OF(types)) ? FI_EP_MSG : FI_EP_RDM;
	take_text(endpoint->domain, sizeof(endpoint->domain), object, "domain");
	take_address(&endpoint->address, object);
	endpoint->address.rank = process->rank;
	view->activity = choice_of(object, "activity", activity_names, ACTIVITIES);
	view->layout = choice_of(object, "tag_layout", layout_names, LAYOUTS);
	view->asked = flag_of(object, "asked");
	view->snapshot.partial = flag_of(object, "partial");
	take_text(view->last_error, sizeof(view->last_error), object, "last_error");
	take_counters(object, endpoint->counters, SNAPSHOT_COUNTERS, view->rates, SNAPSHOT_TOTALS);
	endpoint->untagged_receives = count_of(object, "untagged_receives", UINT64_MAX);
	take_peers(view, array_of(object, "peers", SNAPSHOT_PEER_LIMIT));
	take_operations(&view->snapshot, array_of(object, "operations", SNAPSHOT_OPERATION_LIMIT));
}

/* Containers may share a host's name and a process id. */
static bool same_process(const struct process *a, const struct process *b)
{
	return a->pid == b->pid && a->rank == b->rank && !strcmp(a->host, b->host) &&
	       (!a->view_count || !b->view_count ||
		a->views->snapshot.endpoint.address.identity ==
			b->views->snapshot.endpoint.address.identity);
}

/* A process that was reported before is replaced. */
static struct process *place_for(struct sample *sample, const struct process *process)
{
	for (size_t i = 0; i < sample->count; i++) {
		if (same_process(&sample->processes[i], process)) {
			process_free(&sample->processes[i]);
			return &sample->processes[i];
		}
	}
	sample->processes = enlarge(sample->processes, sample->count, sizeof(*process));
	return &sample->processes[sample->count++];
}

static void take_process(struct sample *sample, const struct json *object)
{
	static const char *const states[] = { "running", "sleeping", "stopped", "ended" };
	const struct json *endpoints = array_of(object, "endpoints", SNAPSHOT_ENDPOINT_LIMIT);
	struct process process = { .pid = (pid_t)count_of(object, "pid", INT_MAX) };

	take_text(process.host, sizeof(process.host), object, "host");
	process.rank = rank_of(object);
	if (!is_null(object, "rank_count"))
		process.rank_count = (int)count_of(object, "rank_count", INT_MAX);
	take_text(process.name, sizeof(process.name), object, "name");
	process.state = states[choice_of(object, "state", states, COUNT_OF(states))];
	process.condition = choice_of(object, "condition", condition_names, PROCESS_CONDITIONS);
	take_text(process.problem, sizeof(process.problem), object, "problem");
	for (size_t i = 0; i < endpoints->count; i++)
		take_view(&process, &endpoints->items[i]);
	*place_for(sample, &process) = process;
}

/* Returns how many there were. */
static size_t take_reports(struct sample *sample, struct json_input input)
{
	size_t count = 0;

	for (; json_has_more(&input); count++) {
		const struct json *processes;
		struct json report;

		if (!json_read(&input, &report))
			reject(input.line, "%s", input.error);
		processes = typed(&report, "processes", JSON_ARRAY);
		for (size_t i = 0; i < processes->count; i++)
			take_process(sample, &processes->items[i]);
		json_free(&report);
	}
	return count;
}

/* ---- The file ---- */

struct streams {
	struct stream **all; /* the first has no label */
	size_t count;
};

static struct stream *add_stream(struct streams *streams, const char *label, size_t length)
{
	struct stream *stream = allocate(1, sizeof(*stream));

	stream->label = memcpy(allocate(length + 1, 1), label, length);
	draft_open(&stream->draft);
	streams->all = enlarge(streams->all, streams->count, sizeof(struct stream *));
	return streams->all[streams->count++] = stream;
}

/* A report starts with a brace on a line of its own, so what stands before that is a label. */
static struct stream *stream_of(struct streams *streams, const char *line)
{
	size_t length = strcspn(line, "{\"");

	for (size_t i = streams->count - 1; i > 0; i--) {
		if (!strncmp(line, streams->all[i]->label, strlen(streams->all[i]->label)))
			return streams->all[i];
	}
	if (length > 2 && !strncmp(line + length - 2, ": {", 3) &&
	    !line[length + 1 + strspn(line + length + 1, "\r\n")])
		return add_stream(streams, line, length);
	return streams->all[0];
}

static void split_lines(struct streams *streams, FILE *file)
{
	size_t room = 0;
	char *line = NULL;

	add_stream(streams, "", 0);
	for (ssize_t length; (length = getline(&line, &room, file)) > 0;) {
		struct stream *stream = stream_of(streams, line);
		size_t label = strlen(stream->label);

		fwrite(line + label, 1, (size_t)length - label, stream->draft.file);
	}
	if (!feof(file))
		fail(1, "cannot read %s: %s", origin, strerror(errno));
	free(line);
}

void sample_merge(struct sample *sample, const char *path)
{
	bool is_input = !strcmp(path, "-");
	struct streams streams = { 0 };
	size_t reports = 0, named;
	FILE *file;

	copy_printable(origin, sizeof(origin) / 2, is_input ? "standard input" : path);
	named = strlen(origin);
	file = is_input ? stdin : fopen(path, "re");
	if (!file)
		fail(1, "cannot open %s: %s", origin, strerror(errno));
	split_lines(&streams, file);
	for (size_t i = 0; i < streams.count; i++) {
		struct stream *stream = streams.all[i];
		char *text = draft_close(&stream->draft);

		if (i) {
			snprintf(origin + named, sizeof(origin) - named, ", label \"%s\"",
				 stream->label);
			make_printable(origin, sizeof(origin));
		}
		reports += take_reports(
			sample, (struct json_input){ text, text + stream->draft.size, .line = 1 });
		free(text);
		free(stream->label);
		free(stream);
	}
	if (!reports)
		fail(1, "%s is empty; did fi_top run on that host?", origin);
	free(streams.all);
	if (!is_input)
		fclose(file);
}
