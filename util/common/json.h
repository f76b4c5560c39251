/*
 * Writes one indented JSON document to standard output. A key is NULL for the document itself and
 * inside an array. Any text gives valid JSON: bytes that are not UTF-8 become U+FFFD.
 */
#ifndef WEFT_UTIL_COMMON_JSON_H
#define WEFT_UTIL_COMMON_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* bracket is '{' or '[' to open, and '}' or ']' to close. */
void json_open(const char *key, char bracket);
void json_close(char bracket);

/* NULL gives null. */
void json_text(const char *key, const char *text);
void json_count(const char *key, uint64_t value);
void json_real(const char *key, double value);
void json_flag(const char *key, bool value);

#endif
