/* Reading the lists that people type, and building text in a buffer of fixed size. */
#ifndef WEFT_BASE_TEXT_H
#define WEFT_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include <rdma/fabric.h>

/* A piece of a longer string, so not terminated. */
struct word {
	const char *start;
	size_t length;
};

/* The arguments of a "%.*s". */
#define WORD_FORMAT(word) (int)(word).length, (word).start

/* All of a string but the space around it. NULL gives an empty word. */
struct word word_of(const char *string);

/* Takes the next item off a list, without the space around it. Empty items are passed over. */
bool word_next(struct word *list, char separator, struct word *item);

/* Takes a leading character off, if it is there. */
bool word_strip(struct word *word, char mark);

/* These ignore letter case. */
bool word_equals(struct word a, struct word b);
bool word_is(struct word word, const char *string);
bool word_starts_with(struct word word, const char *prefix);

/* How many letters must be added, dropped, changed or swapped to turn one word into the other. */
size_t word_distance(struct word a, struct word b);

/* Whether "a,b" holds the name, or "^a,b" does not. An empty list admits every name. */
bool word_list_admits(struct word list, const char *name);

/* Always terminated. What does not fit is cut off. */
struct text {
	char *buffer;
	size_t size;
	size_t length;
};

struct text text_in(char *buffer, size_t size);
void text_add(struct text *text, const char *format, ...) FI_FORMAT_PRINTF(2, 3);

#endif
