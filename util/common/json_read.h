/* Reads JSON into a tree. The input may be anything, and what is not JSON is refused. */
#ifndef WEFT_UTIL_COMMON_JSON_READ_H
#define WEFT_UTIL_COMMON_JSON_READ_H

#include <stdbool.h>
#include <stddef.h>

enum json_type {
	JSON_NULL,
	JSON_FALSE,
	JSON_TRUE,
	JSON_NUMBER,
	JSON_STRING,
	JSON_ARRAY,
	JSON_OBJECT
};

/* Its texts lie in the input. */
struct json {
	enum json_type type;
	unsigned int line;
	const char *key; /* in an object */
	/* A string, with U+FFFD for NUL. Or where a number starts, for strtod() and its kin. */
	const char *text;
	struct json *items;
	size_t count;
};

struct json_input {
	char *at;  /* strings are decoded in place */
	char *end; /* points at a NUL */
	unsigned int line;
	const char *error; /* what was wrong at that line */
};

/* Skips white space, and tells whether anything is left. */
bool json_has_more(struct json_input *input);

/* Takes the next value, or sets `error` and returns false. Free the value in either case. */
bool json_read(struct json_input *input, struct json *value);
void json_free(struct json *value);

/* NULL if there is no such member, or if that is no object. */
const struct json *json_member(const struct json *object, const char *key);

#endif
