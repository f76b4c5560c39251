/* Reads a length of time. It avoids strtod, whose decimal point depends on the locale. */
#include "base/duration.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/trim.h"

#define DIGITS "0123456789"

static const struct {
	const char *name;
	uint64_t nanoseconds;
} units[] = {
	{ "us", MICROSECOND }, { "ms", MILLISECOND },  { "s", SECOND },	       { "sec", SECOND },
	{ "m", 60 * SECOND },  { "min", 60 * SECOND }, { "h", 3600 * SECOND },
};

static const char *skip_blanks(const char *text)
{
	while (is_blank(*text))
		text++;
	return text;
}

/* The nanoseconds in the unit that is all of the text, or 0 if it is none. */
static uint64_t unit_named(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		size_t length = strlen(units[i].name);

		if (!strncasecmp(text, units[i].name, length) && !*skip_blanks(text + length))
			return units[i].nanoseconds;
	}
	return 0;
}

bool duration_parse(const char *text, uint64_t unit, uint64_t *nanoseconds)
{
	const char *fraction, *suffix;
	uint64_t whole, total;
	size_t decimals = 0;
	char *end;
	int base;

	text = skip_blanks(text);
	text += *text == '+';
	if (!strspn(text, DIGITS))
		return false;
	base = strncasecmp(text, "0x", 2) ? 10 : 16;
	whole = strtoull(text, &end, base);
	fraction = end;
	if (base == 10 && *fraction == '.') {
		decimals = strspn(++fraction, DIGITS);
		if (!decimals)
			return false;
	}
	suffix = skip_blanks(fraction + decimals);
	if (*suffix)
		unit = unit_named(suffix);
	if (!unit)
		return false;

	total = whole > DURATION_LIMIT / unit ? DURATION_LIMIT : whole * unit;
	for (size_t i = 0; i < decimals; i++) {
		unit /= 10;
		total += (uint64_t)(fraction[i] - '0') * unit;
	}
	*nanoseconds = total < DURATION_LIMIT ? total : DURATION_LIMIT;
	return true;
}
