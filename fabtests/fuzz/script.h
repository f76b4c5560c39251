/* An input as a list of choices. Once it has run out, every choice is 0. */
#ifndef WEFT_FUZZ_SCRIPT_H
#define WEFT_FUZZ_SCRIPT_H

#include "base/compiler.h"

struct script {
	const uint8_t *next;
	size_t left;
};

static inline uint8_t take_byte(struct script *script)
{
	if (!script->left)
		return 0;
	script->left--;
	return *script->next++;
}

/* A length, and then that many bytes, or as many as are left. */
static inline const uint8_t *take_bytes(struct script *script, size_t *size)
{
	size_t wanted = take_byte(script);

	*size = min_size(wanted, script->left);
	script->left -= *size;
	script->next += *size;
	return script->next - *size;
}

/* Any magnitude, and near to powers of two more often than not. */
static inline uint32_t take_number(struct script *script)
{
	uint32_t mantissa = take_byte(script), shift = take_byte(script);

	return (mantissa << shift % 32) - (shift >> 7);
}

static inline void corrupt(struct script *script, void *memory, size_t size)
{
	size_t index = take_byte(script), how = take_byte(script);
	uint32_t *word = (uint32_t *)memory + index % (size / sizeof(*word));
	uint32_t number = take_number(script);

	*word = how % 3 == 0 ? number : how % 3 == 1 ? *word + number : *word - number;
}

#endif
