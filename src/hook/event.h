/*
 * One line of a timeline: a JSON object in the trace-event format. fi_trace relies on the order of
 * its first members, which is ph, ts, pid, tid. Times are microseconds of CLOCK_MONOTONIC.
 */
#ifndef WEFT_HOOK_EVENT_H
#define WEFT_HOOK_EVENT_H

#include "hook/hook.h"

#define TRACE_VERSION 1
#define TRACE_SUFFIX ".weft.json"

#define EVENT_LIMIT 2048

enum event_phase {
	/* A span of the process, which may overlap others. Its name and id join these three. */
	EVENT_BEGIN = 'b',
	EVENT_STEP = 'n',
	EVENT_END = 'e',
	/* A span of the thread. */
	EVENT_ENTER = 'B',
	EVENT_LEAVE = 'E',
	/* An instant of the thread, as a span of no length, since an arrow needs a span. */
	EVENT_MARK = 'X',
	EVENT_METADATA = 'M',
};

struct event {
	size_t length;
	bool has_arguments;
	char text[EVENT_LIMIT];
};

/* Returns false if there is no trace to write to. `name` needs no escapes. */
bool event_start(struct event *event, enum event_phase phase, const char *name, struct moment at,
		 uint64_t id);

/* Makes a mark the tail or the head of an arrow. It comes before any argument. */
void event_arrow(struct event *event, uint64_t id, bool is_tail);

/* Arguments. A word is the library's own; text may hold any bytes, and is cut if it is long. */
void event_word(struct event *event, const char *key, const char *word);
void event_text(struct event *event, const char *key, const char *text);
void event_number(struct event *event, const char *key, uint64_t number);
void event_hex(struct event *event, const char *key, uint64_t number);
/* Adds nothing for 0. */
void event_error(struct event *event, int error);

void event_finish(struct event *event);

/* Finishes the event and adds it to the file. */
void event_write(struct event *event);

#endif
