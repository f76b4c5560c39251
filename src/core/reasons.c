/* Holds "no match" lines back for the calling thread. A line that cannot be held is written. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/reasons.h"

struct held_line {
	struct held_line *next;
	struct log_line line;
	char message[];
};

/* A key, because _Thread_local would make the library depend on the dynamic loader. */
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;

static void create_key(void)
{
	have_key = !pthread_key_create(&key, NULL);
}

__attribute__((destructor)) static void delete_key(void)
{
	if (have_key)
		pthread_key_delete(key);
	have_key = false;
}

static struct reasons *current(void)
{
	pthread_once(&key_once, create_key);
	return have_key ? pthread_getspecific(key) : NULL;
}

void core_reasons_begin(struct reasons *reasons)
{
	*reasons = (struct reasons){ .nested = current() != NULL };
	if (have_key && !reasons->nested)
		pthread_setspecific(key, reasons);
}

void core_reasons_end(struct reasons *reasons, enum fi_log_level level)
{
	if (have_key && !reasons->nested)
		pthread_setspecific(key, NULL);
	while (reasons->first) {
		struct held_line *held = reasons->first;

		reasons->first = held->next;
		held->line.level = level;
		if (fi_log_enabled(held->line.provider, level, held->line.subsystem))
			core_log_write(&held->line);
		free(held);
	}
}

bool core_reasons_hold(const struct log_line *line)
{
	size_t size = strlen(line->message) + 1;
	struct held_line **end, *held;
	struct reasons *reasons;

	if (line->level != FI_LOG_WARN ||
	    strncmp(line->message, CORE_NO_MATCH, strlen(CORE_NO_MATCH)) != 0)
		return false;
	reasons = current();
	if (!reasons)
		return false;
	for (end = &reasons->first; *end; end = &(*end)->next) {
		if ((*end)->line.provider == line->provider &&
		    !strcmp((*end)->message, line->message))
			return true;
	}
	held = malloc(sizeof(*held) + size);
	if (!held)
		return false;
	held->next = NULL;
	held->line = *line;
	held->line.message = memcpy(held->message, line->message, size);
	*end = held;
	return true;
}

bool core_reasons_given(const struct fi_provider *provider)
{
	struct reasons *reasons = current();

	for (struct held_line *held = reasons ? reasons->first : NULL; held; held = held->next) {
		if (held->line.provider == provider)
			return true;
	}
	return false;
}
