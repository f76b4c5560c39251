/* Words and bounded text. Nothing here allocates or depends on the locale's idea of a letter. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/text.h"
#include "base/trim.h"

/* word_distance() treats longer words as unrelated. */
#define DISTANCE_LIMIT 32

static int lower(char c)
{
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

static struct word trim(const char *start, size_t length)
{
	for (; length && is_blank(*start); length--)
		start++;
	while (length && is_blank(start[length - 1]))
		length--;
	return (struct word){ start, length };
}

struct word word_of(const char *string)
{
	return string ? trim(string, strlen(string)) : trim("", 0);
}

bool word_next(struct word *list, char separator, struct word *item)
{
	while (list->length) {
		const char *end = memchr(list->start, separator, list->length);
		size_t length = end ? (size_t)(end - list->start) : list->length;
		size_t taken = end ? length + 1 : length;

		*item = trim(list->start, length);
		list->start += taken;
		list->length -= taken;
		if (item->length)
			return true;
	}
	return false;
}

bool word_strip(struct word *word, char mark)
{
	if (!word->length || *word->start != mark)
		return false;
	*word = trim(word->start + 1, word->length - 1);
	return true;
}

bool word_equals(struct word a, struct word b)
{
	if (a.length != b.length)
		return false;
	for (size_t i = 0; i < a.length; i++) {
		if (lower(a.start[i]) != lower(b.start[i]))
			return false;
	}
	return true;
}

bool word_is(struct word word, const char *string)
{
	return word_equals(word, (struct word){ string, strlen(string) });
}

bool word_starts_with(struct word word, const char *prefix)
{
	size_t length = strlen(prefix);

	return word.length >= length && word_is((struct word){ word.start, length }, prefix);
}

size_t word_distance(struct word a, struct word b)
{
	size_t cost[DISTANCE_LIMIT + 1][DISTANCE_LIMIT + 1];

	if (a.length > DISTANCE_LIMIT || b.length > DISTANCE_LIMIT)
		return a.length + b.length;
	for (size_t i = 0; i <= DISTANCE_LIMIT; i++)
		cost[i][0] = cost[0][i] = i;
	for (size_t i = 1; i <= a.length; i++) {
		for (size_t j = 1; j <= b.length; j++) {
			int x = lower(a.start[i - 1]), y = lower(b.start[j - 1]);
			size_t best = min_size(cost[i - 1][j], cost[i][j - 1]) + 1;

			best = min_size(best, cost[i - 1][j - 1] + (x != y));
			if (i > 1 && j > 1 && x == lower(b.start[j - 2]) &&
			    y == lower(a.start[i - 2]))
				best = min_size(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[a.length][b.length];
}

bool word_list_admits(struct word list, const char *name)
{
	bool negated = word_strip(&list, '^'), empty = true;
	struct word item;

	while (word_next(&list, ',', &item)) {
		if (word_is(item, name))
			return !negated;
		empty = false;
	}
	return negated || empty;
}

struct text text_in(char *buffer, size_t size)
{
	buffer[0] = '\0';
	return (struct text){ .buffer = buffer, .size = size };
}

void text_add(struct text *text, const char *format, ...)
{
	size_t room = text->size - text->length;
	va_list arguments;
	int length;

	va_start(arguments, format);
	length = vsnprintf(text->buffer + text->length, room, format, arguments);
	va_end(arguments);
	if (length > 0)
		text->length += min_size((size_t)length, room - 1);
}
