/* Reads values as people type them: "Yes", " 64k", "1.5 MiB", "0x100". */
#include <limits.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/duration.h"
#include "core/param.h"

bool core_parse_bool(struct word word, bool *value)
{
	static const char *const spellings[][2] = {
		{ "0", "1" },
		{ "no", "yes" },
		{ "n", "y" },
		{ "off", "on" },
		{ "false", "true" },
		{ "disable", "enable" },
		{ "disabled", "enabled" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		if (word_is(word, spellings[i][0]) || word_is(word, spellings[i][1])) {
			*value = word_is(word, spellings[i][1]);
			return true;
		}
	}
	return false;
}

static void advance(struct word *word, size_t count)
{
	word->start += count;
	word->length -= count;
}

static unsigned int digit_value(char c)
{
	if (c >= '0' && c <= '9')
		return (unsigned int)(c - '0');
	c |= 'a' - 'A';
	return c >= 'a' && c <= 'f' ? (unsigned int)(c - 'a') + 10 : UINT_MAX;
}

/* Appends a run of digits to *number. Returns how many, or 0 if the number grows too large. */
static size_t take_digits(struct word *word, unsigned int base, uint64_t *number)
{
	size_t count = 0;

	for (; word->length && digit_value(*word->start) < base; advance(word, 1), count++) {
		if (__builtin_mul_overflow(*number, base, number) ||
		    __builtin_add_overflow(*number, digit_value(*word->start), number))
			return 0;
	}
	return count;
}

/* The size of a unit such as "k", "KB" or "KiB", all of which are 1024. 0 if it is none. */
static uint64_t unit_size(struct word unit)
{
	static const char *const prefixes[] = { "k", "m", "g", "t" };

	word_strip(&unit, ' ');
	if (!unit.length || word_is(unit, "b"))
		return 1;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (!word_starts_with(unit, prefixes[i]))
			continue;
		advance(&unit, 1);
		if (!unit.length || word_is(unit, "b") || word_is(unit, "ib"))
			return UINT64_C(1024) << 10 * i;
		break;
	}
	return 0;
}

static bool parse_magnitude(struct word word, uint64_t limit, uint64_t *value)
{
	unsigned int base = word_starts_with(word, "0x") ? 16 : 10;
	uint64_t number = 0, unit;
	size_t decimals = 0;

	if (base == 16)
		advance(&word, 2);
	if (!take_digits(&word, base, &number))
		return false;
	if (base == 10 && word_starts_with(word, ".")) {
		advance(&word, 1);
		decimals = take_digits(&word, base, &number);
		if (!decimals)
			return false;
	}
	unit = unit_size(word);
	if (!unit || __builtin_mul_overflow(number, unit, &number))
		return false;
	for (; decimals; decimals--, number /= 10) {
		/* "0.1k" may round down, but "0.5" must not become zero. */
		if (number % 10 && (unit == 1 || number < 10))
			return false;
	}
	*value = number;
	return number <= limit;
}

bool core_parse_int(struct word word, int *value)
{
	bool negative = word_strip(&word, '-');
	uint64_t magnitude;

	if (!negative)
		word_strip(&word, '+');
	if (!parse_magnitude(word, (uint64_t)INT_MAX + negative, &magnitude))
		return false;
	*value = (int)(negative ? -(int64_t)magnitude : (int64_t)magnitude);
	return true;
}

bool core_parse_size(struct word word, size_t *value)
{
	uint64_t magnitude;

	word_strip(&word, '+');
	if (!parse_magnitude(word, SIZE_MAX, &magnitude))
		return false;
	*value = (size_t)magnitude;
	return true;
}

bool core_parse_milliseconds(const char *text, int *value)
{
	uint64_t nanoseconds;

	if (!duration_parse(text, MILLISECOND, &nanoseconds) || nanoseconds / MILLISECOND > INT_MAX)
		return false;
	*value = (int)(nanoseconds / MILLISECOND);
	return true;
}
