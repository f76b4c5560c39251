/* The tools' JSON reader; see json_read.h. */
#include "json_read.h"

#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "tool.h"

#define DEPTH_LIMIT 32
#define DIGITS "0123456789"

static bool refuse(struct json_input *input, const char *why)
{
	input->error = input->at == input->end ? "the input is cut short" : why;
	return false;
}

bool json_has_more(struct json_input *input)
{
	for (; *input->at && strchr(" \t\r\n", *input->at); input->at++)
		input->line += *input->at == '\n';
	return input->at < input->end;
}

static bool take_one_of(struct json_input *input, const char *characters)
{
	bool found = *input->at && strchr(characters, *input->at);

	input->at += found;
	return found;
}

static bool take_mark(struct json_input *input, const char *mark)
{
	return json_has_more(input) && take_one_of(input, mark);
}

static bool take_word(struct json_input *input, const char *word)
{
	for (; *word && *input->at == *word; word++)
		input->at++;
	return !*word || refuse(input, "a value was expected");
}

static bool take_digits(struct json_input *input)
{
	size_t count = strspn(input->at, DIGITS);

	input->at += count;
	return count || refuse(input, "a value was expected");
}

static bool take_number(struct json_input *input)
{
	take_one_of(input, "-");
	if (!take_one_of(input, "0") && !take_digits(input))
		return false;
	if (take_one_of(input, ".") && !take_digits(input))
		return false;
	if (!take_one_of(input, "eE"))
		return true;
	take_one_of(input, "+-");
	return take_digits(input);
}

/* The four digits after "\u". */
static bool take_unit(struct json_input *input, uint32_t *unit)
{
	char digits[5] = "";

	for (int i = 0; i < 4; i++) {
		digits[i] = *input->at;
		if (!take_one_of(input, DIGITS "abcdefABCDEF"))
			return refuse(input, "a string has a malformed escape");
	}
	*unit = (uint32_t)strtoul(digits, NULL, 16);
	return true;
}

static char *put_utf8(char *to, uint32_t point)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);

	*to++ = (char)(leads[more] | point >> 6 * more);
	while (more--)
		*to++ = (char)(0x80 | (point >> 6 * more & 0x3f));
	return to;
}

/* What follows a backslash. It is never shorter than what it stands for. */
static bool take_escape(struct json_input *input, char **to)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
	uint32_t point, low;

	if (take_one_of(input, letters)) {
		*(*to)++ = meanings[strchr(letters, input->at[-1]) - letters];
		return true;
	}
	if (!take_one_of(input, "u") || !take_unit(input, &point))
		return refuse(input, "a string has a malformed escape");
	if (point >> 10 == 0xd800 >> 10 && !strncmp(input->at, "\\u", 2)) {
		struct json_input ahead = { .at = input->at + 2, .end = input->end };

		if (take_unit(&ahead, &low) && low >> 10 == 0xdc00 >> 10) {
			point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
			input->at = ahead.at;
		}
	}
	if (!point || (point >= 0xd800 && point <= 0xdfff))
		point = REPLACEMENT_CHARACTER;
	*to = put_utf8(*to, point);
	return true;
}

/* What follows the opening quote. */
static bool take_string(struct json_input *input, const char **text)
{
	char *to = input->at;

	*text = to;
	while (*input->at != '"') {
		if ((unsigned char)*input->at < ' ')
			return refuse(input, "a string is not closed");
		if (!take_one_of(input, "\\"))
			*to++ = *input->at++;
		else if (!take_escape(input, &to))
			return false;
	}
	input->at++;
	*to = '\0';
	return true;
}

static bool take_key(struct json_input *input, const char **key)
{
	if (!take_mark(input, "\""))
		return refuse(input, "a key was expected");
	return take_string(input, key) &&
	       (take_mark(input, ":") || refuse(input, "a colon was expected"));
}

/* NOLINTBEGIN(misc-no-recursion): DEPTH_LIMIT bounds it */
static bool take_value(struct json_input *input, struct json *value, int depth);

static bool take_items(struct json_input *input, struct json *value, int depth)
{
	const char *close = value->type == JSON_OBJECT ? "}" : "]";

	if (depth == DEPTH_LIMIT)
		return refuse(input, "values are nested too deeply");
	if (take_mark(input, close))
		return true;
	do {
		struct json *item;

		value->items = enlarge(value->items, value->count, sizeof(*item));
		item = memset(&value->items[value->count++], 0, sizeof(*item));
		if ((value->type == JSON_OBJECT && !take_key(input, &item->key)) ||
		    !take_value(input, item, depth + 1))
			return false;
	} while (take_mark(input, ","));
	return take_mark(input, close) ||
	       refuse(input, "a comma or a closing bracket was expected");
}

static bool take_value(struct json_input *input, struct json *value, int depth)
{
	json_has_more(input);
	value->line = input->line;
	switch (*input->at) {
	case '{':
	case '[':
		value->type = *input->at++ == '{' ? JSON_OBJECT : JSON_ARRAY;
		return take_items(input, value, depth);
	case '"':
		value->type = JSON_STRING;
		input->at++;
		return take_string(input, &value->text);
	case 'n':
		value->type = JSON_NULL;
		return take_word(input, "null");
	case 'f':
		value->type = JSON_FALSE;
		return take_word(input, "false");
	case 't':
		value->type = JSON_TRUE;
		return take_word(input, "true");
	default:
		value->type = JSON_NUMBER;
		value->text = input->at;
		return take_number(input);
	}
}

void json_free(struct json *value)
{
	for (size_t i = 0; i < value->count; i++)
		json_free(&value->items[i]);
	free(value->items);
}
/* NOLINTEND(misc-no-recursion) */

bool json_read(struct json_input *input, struct json *value)
{
	*value = (struct json){ 0 };
	return take_value(input, value, 0);
}

const struct json *json_member(const struct json *object, const char *key)
{
	for (size_t i = 0; object->type == JSON_OBJECT && i < object->count; i++) {
		if (!strcmp(object->items[i].key, key))
			return &object->items[i];
	}
	return NULL;
}
