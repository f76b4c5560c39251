/* The tools' JSON writer; see json.h. */
#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static int depth;
static bool has_member;

/* The length of the well-formed multi-byte UTF-8 sequence at text, or 0. */
static int sequence_length(const unsigned char *text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	int length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
	uint32_t point = *text & (0x7fU >> length);

	if (*text < 0xc0 || *text > 0xf4)
		return 0;
	for (int i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (text[i] & 0x3f);
	}
	if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
		return 0;
	return length;
}

static void put_quoted(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		int length = sequence_length(at);

		if (length) {
			fwrite(at, 1, length, stdout);
			at += length - 1;
		} else if (*at == '"' || *at == '\\') {
			printf("\\%c", *at);
		} else if (*at < ' ' || *at > '~') {
			printf("\\u%04x", *at < 0x80 ? *at : 0xfffd);
		} else {
			putchar(*at);
		}
	}
	putchar('"');
}

static void begin_member(const char *key)
{
	if (depth)
		printf("%s\n%*s", has_member ? "," : "", 2 * depth, "");
	has_member = true;
	if (key) {
		put_quoted(key);
		fputs(": ", stdout);
	}
}

void json_open(const char *key, char bracket)
{
	begin_member(key);
	putchar(bracket);
	depth++;
	has_member = false;
}

void json_close(char bracket)
{
	depth--;
	if (has_member)
		printf("\n%*s", 2 * depth, "");
	printf("%c%s", bracket, depth ? "" : "\n");
	has_member = true;
}

void json_text(const char *key, const char *text)
{
	begin_member(key);
	if (text)
		put_quoted(text);
	else
		fputs("null", stdout);
}

void json_count(const char *key, uint64_t value)
{
	begin_member(key);
	printf("%" PRIu64, value);
}

void json_real(const char *key, double value)
{
	begin_member(key);
	if (isfinite(value))
		printf("%.6g", value);
	else
		fputs("null", stdout);
}

void json_flag(const char *key, bool value)
{
	begin_member(key);
	fputs(value ? "true" : "false", stdout);
}
