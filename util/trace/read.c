/* Reading a process's file, whose layout src/hook/event.h and trace_file.h describe. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../common/json_read.h"
#include "base/escape.h"
#include "hook/event.h"
#include "trace.h"

/* 18 years of uptime, and the year 2116. They keep sums of times from overflowing. */
#define TIME_LIMIT (INT64_MAX / 16)
#define TIME_OF_DAY_LIMIT (INT64_MAX / 2)

const char *shown(const char *text)
{
	static char buffer[1024];

	return escape_json(buffer, sizeof(buffer), text);
}

static _Noreturn void refuse_line(const struct reader *reader, const char *why)
{
	if (reader->line <= 1)
		fail(1, "%s is not a file that FI_HOOK=trace wrote", shown(reader->path));
	fail(1, "%s:%zu: the file is damaged: %s", shown(reader->path), reader->line, why);
}

void reader_open(struct reader *reader, const char *path)
{
	*reader = (struct reader){ .path = path, .file = fopen(path, "re") };
	if (!reader->file)
		fail(1, "cannot read %s: %s", shown(path), strerror(errno));
}

void reader_close(struct reader *reader)
{
	free(reader->buffer);
	fclose(reader->file);
}

static void expect(const struct reader *reader, const char **at, const char *text)
{
	if (strncmp(*at, text, strlen(text)) != 0)
		refuse_line(reader, "this is no event");
	*at += strlen(text);
}

static long long take_number(const struct reader *reader, const char **at, const char *before,
			     long long most)
{
	long long number;
	char *end;

	expect(reader, at, before);
	number = strtoll(*at, &end, 10);
	if (**at < '0' || **at > '9' || number > most)
		refuse_line(reader, "a number is out of range");
	*at = end;
	return number;
}

static void take_head(struct reader *reader)
{
	const char *at = reader->text;

	expect(reader, &at, "{\"ph\":\"");
	if (!*at || !strchr("bneBEXM", *at))
		refuse_line(reader, "this is no event");
	reader->phase = *at++;
	reader->time = 1000 * take_number(reader, &at, "\",\"ts\":", TIME_LIMIT / 1000);
	reader->time += take_number(reader, &at, ".", 999);
	reader->pid = take_number(reader, &at, ",\"pid\":", INT32_MAX);
	reader->thread = take_number(reader, &at, ",\"tid\":", INT32_MAX);
	expect(reader, &at, ",");
	reader->rest = at;
}

/* A last line without its end is left out: the file was cut, or its writer killed. */
bool reader_next(struct reader *reader)
{
	ssize_t length = reader->at_end ? 0 : getline(&reader->buffer, &reader->size, reader->file);
	char *text = reader->buffer;

	if (ferror(reader->file))
		fail(1, "cannot read %s: %s", shown(reader->path), strerror(errno));
	if (length <= 0)
		return false;
	if (!reader->line && text[0] != '[' && text[strspn(text, " ")])
		refuse_line(reader, NULL);
	if (text[length - 1] != '\n')
		return false;
	reader->line++;
	length -= length > 1 && text[length - 2] == '\r' ? 2 : 1;
	if (length < 2 || (text[length - 1] != ',' && text[length - 1] != ']'))
		refuse_line(reader, "this is no event");
	reader->at_end = text[length - 1] == ']';
	text[length - 1] = '\0';
	reader->text = text + (reader->line == 1);
	take_head(reader);
	return true;
}

static const char *text_of(const struct json *object, const char *key)
{
	const struct json *member = object ? json_member(object, key) : NULL;

	return member && member->type == JSON_STRING ? member->text : "";
}

/* -1 if there is none. */
static long long number_of(const struct json *object, const char *key)
{
	const struct json *member = object ? json_member(object, key) : NULL;

	return member && member->type == JSON_NUMBER ? strtoll(member->text, NULL, 10) : -1;
}

static void take_header(struct timeline *timeline, const struct reader *reader,
			const struct json *arguments)
{
	long long version = number_of(arguments, "weft_trace");
	long long start = number_of(arguments, "clock_start");

	if (version < 0)
		refuse_line(reader, NULL);
	if (version != TRACE_VERSION)
		fail(1, "%s was written by another release of Weft; use that one's fi_trace",
		     shown(reader->path));
	timeline->pid = reader->pid;
	timeline->rank = number_of(arguments, "rank");
	timeline->host = duplicate(text_of(arguments, "host"));
	timeline->clock_name = duplicate(text_of(arguments, "clock"));
	timeline->clock_start = start < 0 || start > TIME_OF_DAY_LIMIT ? 0 : start;
}

static void take_event(struct timeline *timeline, const struct reader *reader,
		       const struct json *event)
{
	const char *name = text_of(event, "name"), *arrow = text_of(event, "bind_id");
	long long dropped = number_of(json_member(event, "args"), "events");

	timeline->first = reader->time < timeline->first ? reader->time : timeline->first;
	timeline->sent += !strcmp(name, "sent");
	timeline->arrived += !strcmp(name, "arrived");
	timeline->dropped += dropped > 0 ? (uint64_t)dropped : 0;
	/* A thread's last wait may end after the fabric has closed. */
	if (reader->phase != EVENT_LEAVE)
		timeline->is_closed = !strcmp(name, "closed");
	if (!*arrow)
		return;
	timeline->marks = enlarge(timeline->marks, timeline->mark_count, sizeof(struct mark));
	timeline->marks[timeline->mark_count++] =
		(struct mark){ .arrow = strtoull(arrow, NULL, 16),
			       .time = reader->time,
			       .line = reader->line,
			       .is_tail = json_member(event, "flow_out") };
}

static bool is_utf8(const char *text)
{
	size_t length = 1;

	for (uint32_t point; *text && length; text += length)
		length = utf8_decode(text, &point);
	return length;
}

bool timeline_read(struct timeline *timeline, const char *path)
{
	struct reader reader;

	*timeline = (struct timeline){ .path = duplicate(path), .first = INT64_MAX };
	reader_open(&reader, path);
	while (reader_next(&reader)) {
		struct json_input input = { reader.text, strchr(reader.text, '\0'), 1, NULL };
		struct json event;

		if (!is_utf8(reader.text))
			refuse_line(&reader, "this is not UTF-8");
		if (!json_read(&input, &event) || json_has_more(&input))
			refuse_line(&reader, input.error ? input.error : "text follows the event");
		if (reader.line == 1)
			take_header(timeline, &reader, json_member(&event, "args"));
		else
			take_event(timeline, &reader, &event);
		json_free(&event);
	}
	timeline->lines = reader.line;
	reader_close(&reader);
	return timeline->lines > 1;
}

void timeline_free(struct timeline *timeline)
{
	free(timeline->path);
	free(timeline->host);
	free(timeline->clock_name);
	free(timeline->marks);
}
