/*
 * Trims settings. Callers keep the pointer, as they would one from getenv, so a trimmed copy is
 * never freed. Equal copies are shared, which bounds them by the number of different values.
 */
#include "base/trim.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct trimmed_copy {
	struct trimmed_copy *next;
	char text[];
};

/* Only ever pushed to, so it needs no lock, and a fork cannot catch it half changed. */
static _Atomic(struct trimmed_copy *) copies;

static void copy_trimmed(char *to, const char *text, const char *separators)
{
	char *item = to;

	for (;; text++) {
		bool ends_item = !*text || strchr(separators, *text);

		while (ends_item && to > item && is_blank(to[-1]))
			to--;
		if (to > item || !is_blank(*text))
			*to++ = *text;
		if (!*text)
			return;
		if (ends_item)
			item = to;
	}
}

static const char *keep(struct trimmed_copy *copy)
{
	/* Pairs with the exchange below. */
	copy->next = atomic_load(&copies);
	for (const struct trimmed_copy *kept = copy->next; kept; kept = kept->next) {
		if (!strcmp(kept->text, copy->text)) {
			free(copy);
			return kept->text;
		}
	}
	while (!atomic_compare_exchange_weak(&copies, &copy->next, copy))
		;
	return copy->text;
}

const char *trim_list(const char *text, const char *separators)
{
	struct trimmed_copy *copy = text ? malloc(sizeof(*copy) + strlen(text) + 1) : NULL;

	if (!copy)
		return text;
	copy_trimmed(copy->text, text, separators);
	if (strcmp(copy->text, text) != 0)
		return keep(copy);
	free(copy);
	return text;
}
