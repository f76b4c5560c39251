/* Turns any bytes into text that neither a JSON reader nor a terminal will obey. */
#ifndef WEFT_BASE_ESCAPE_H
#define WEFT_BASE_ESCAPE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define REPLACEMENT_CHARACTER 0xfffd

/* Decodes the character at `text`, and returns its length. 0: those bytes are not UTF-8. */
static inline size_t utf8_decode(const char *text, uint32_t *point)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t length = *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : 2;

	*point = *bytes;
	if (*bytes < 0xc0 || *bytes > 0xf4)
		return *bytes < 0x80;
	*point &= 0x7fU >> length;
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*point = *point << 6 | (bytes[i] & 0x3f);
	}
	if (*point < least[length] || *point > 0x10ffff || (*point >= 0xd800 && *point <= 0xdfff))
		return 0;
	return length;
}

/* The control characters, and those that break a line or change the direction of writing. */
static inline bool is_control_character(uint32_t point)
{
	return point < ' ' || (point >= 0x7f && point <= 0x9f) || point == 0x61c ||
	       point == 0x200e || point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

/*
 * Writes what stands between the quotes of a JSON string, and returns `to`. A byte that is not
 * UTF-8 becomes U+FFFD. The text is cut at a whole character; 6 bytes for each of its own, and one
 * more, always hold it.
 */
static inline char *escape_json(char *to, size_t size, const char *text)
{
	size_t used = 0;

	while (*text) {
		uint32_t point;
		size_t length = utf8_decode(text, &point);
		char piece[16] = "";

		if (!length || is_control_character(point))
			snprintf(piece, sizeof(piece), "\\u%04x",
				 length ? point : REPLACEMENT_CHARACTER);
		else if (point == '"' || point == '\\')
			snprintf(piece, sizeof(piece), "\\%c", *text);
		else
			memcpy(piece, text, length);
		if (used + strlen(piece) >= size)
			break;
		used = (size_t)(stpcpy(to + used, piece) - to);
		text += length ? length : 1;
	}
	to[used] = '\0';
	return to;
}

#endif
