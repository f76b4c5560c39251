/* Removes the blanks that scripts and Windows line ends leave in the value of a setting. */
#ifndef WEFT_BASE_TRIM_H
#define WEFT_BASE_TRIM_H

#include <stdbool.h>

/* A space, a tab or any part of a line end, whatever the locale. */
static inline bool is_blank(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

/*
 * The text without blanks at its ends or next to any of the separators. The caller frees nothing:
 * the result is the text itself, or a copy that lasts as long as the process. NULL gives NULL.
 * When memory runs out, the text is returned as it is.
 */
const char *trim_list(const char *text, const char *separators);

static inline const char *trim_value(const char *text)
{
	return trim_list(text, "");
}

#endif
