/* Writing events as JSON. printf would take several times as long as the message that it traces. */
#include "hook/event.h"

#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "base/escape.h"
#include "hook/trace_file.h"

/* No event has more than four texts, so every event fits. */
#define TEXT_LIMIT 384

static void put_bytes(struct event *event, const char *bytes, size_t length)
{
	assert(length <= sizeof(event->text) - event->length);
	memcpy(event->text + event->length, bytes, length);
	event->length += length;
}

static inline void put(struct event *event, const char *text)
{
	put_bytes(event, text, strlen(text));
}

static inline void put_digits(struct event *event, uint64_t number, unsigned int base, size_t least)
{
	char digits[20];
	size_t count = 0;

	for (; number || count < least; number /= base)
		digits[sizeof(digits) - ++count] = "0123456789abcdef"[number % base];
	put_bytes(event, digits + sizeof(digits) - count, count);
}

/* As a string, since JavaScript would round a number of 64 bits. */
static void put_hex(struct event *event, uint64_t number)
{
	put(event, "\"0x");
	put_digits(event, number, 16, 1);
	put(event, "\"");
}

bool event_start(struct event *event, enum event_phase phase, const char *name, struct moment at,
		 uint64_t id)
{
	if (!(hooks_enabled & HOOK_TRACE))
		return false;
	event->length = 0;
	event->has_arguments = false;
	put(event, "{\"ph\":\"");
	put_bytes(event, &(char){ (char)phase }, 1);
	put(event, "\",\"ts\":");
	put_digits(event, at.time / 1000, 10, 1);
	put(event, ".");
	put_digits(event, at.time % 1000, 10, 3);
	put(event, ",\"pid\":");
	put_digits(event, (uint64_t)trace_file_pid(), 10, 1);
	put(event, ",\"tid\":");
	put_digits(event, (uint64_t)at.thread, 10, 1);
	put(event, ",\"cat\":\"weft\",\"name\":\"");
	put(event, name);
	put(event, "\"");
	if (phase == EVENT_MARK) {
		put(event, ",\"dur\":0");
	} else if (id) {
		put(event, ",\"id2\":{\"local\":");
		put_hex(event, id);
		put(event, "}");
	}
	return true;
}

void event_arrow(struct event *event, uint64_t id, bool is_tail)
{
	put(event, ",\"bind_id\":");
	put_hex(event, id);
	put(event, is_tail ? ",\"flow_out\":true" : ",\"flow_in\":true");
}

static void put_key(struct event *event, const char *key)
{
	put(event, event->has_arguments ? ",\"" : ",\"args\":{\"");
	put(event, key);
	put(event, "\":");
	event->has_arguments = true;
}

void event_word(struct event *event, const char *key, const char *word)
{
	put_key(event, key);
	put(event, "\"");
	put(event, word);
	put(event, "\"");
}

void event_text(struct event *event, const char *key, const char *text)
{
	char escaped[TEXT_LIMIT];

	event_word(event, key, escape_json(escaped, sizeof(escaped), text));
}

void event_number(struct event *event, const char *key, uint64_t number)
{
	put_key(event, key);
	put_digits(event, number, 10, 1);
}

void event_hex(struct event *event, const char *key, uint64_t number)
{
	put_key(event, key);
	put_hex(event, number);
}

void event_error(struct event *event, int error)
{
	if (error)
		event_text(event, "error", fi_strerror(abs(error)));
}

void event_finish(struct event *event)
{
	put(event, event->has_arguments ? "}}" : "}");
}

void event_write(struct event *event)
{
	event_finish(event);
	trace_file_append(event);
}
