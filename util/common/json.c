/* The tools' JSON writer; see json.h. */
#include "json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"
#include "tool.h"

static int depth;
static bool has_member;

static void put_quoted(const char *text)
{
	size_t size = 6 * strlen(text) + 1;
	char *escaped = allocate(size, 1);

	printf("\"%s\"", escape_json(escaped, size, text));
	free(escaped);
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
