/*
 * Conversions between float and the binary formats narrower than it. All have subnormals. All but
 * E4M3 have infinities and NaNs as in IEEE 754; E4M3 uses its top exponent for numbers, up to 448,
 * keeps one NaN for each sign, and overflows to that.
 */
#ifndef WEFT_BASE_MINIFLOAT_H
#define WEFT_BASE_MINIFLOAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct minifloat {
	int exponent_bits;
	int fraction_bits;
	bool has_infinity;
};

#define MINIFLOAT_HALF ((struct minifloat){ 5, 10, true })
#define MINIFLOAT_BRAIN ((struct minifloat){ 8, 7, true })
#define MINIFLOAT_E4M3 ((struct minifloat){ 4, 3, false })
#define MINIFLOAT_E5M2 ((struct minifloat){ 5, 2, true })

#define FLOAT_FRACTION_BITS 23
#define FLOAT_BIAS 127
#define FLOAT_INFINITY 0x7f800000U

static inline float float_from_bits(uint32_t bits)
{
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value;
}

static inline uint32_t float_bits(float value)
{
	uint32_t bits;

	memcpy(&bits, &value, sizeof(bits));
	return bits;
}

/* What turns the format's exponent field into that of a float. */
static inline uint32_t minifloat_rebias(struct minifloat format)
{
	return FLOAT_BIAS - ((1U << (format.exponent_bits - 1)) - 1);
}

/* The power of two at which a float's last place is worth one subnormal step of the format. */
static inline float minifloat_subnormal_anchor(struct minifloat format)
{
	uint32_t exponent =
		minifloat_rebias(format) + 1 + FLOAT_FRACTION_BITS - format.fraction_bits;

	return float_from_bits(exponent << FLOAT_FRACTION_BITS);
}

/* The first magnitude that is not a finite number. */
static inline uint32_t minifloat_overflow(struct minifloat format)
{
	uint32_t all_ones = (1U << (format.exponent_bits + format.fraction_bits)) - 1;

	return format.has_infinity ? all_ones >> format.fraction_bits << format.fraction_bits
				   : all_ones;
}

static inline float minifloat_widen(struct minifloat format, uint32_t code)
{
	int width = format.exponent_bits + format.fraction_bits;
	uint32_t magnitude = code & ((1U << width) - 1);
	uint32_t bits = magnitude << (FLOAT_FRACTION_BITS - format.fraction_bits);
	float anchor = minifloat_subnormal_anchor(format);

	if (magnitude >= minifloat_overflow(format))
		bits |= FLOAT_INFINITY;
	else if (magnitude >> format.fraction_bits)
		bits += minifloat_rebias(format) << FLOAT_FRACTION_BITS;
	else
		bits = float_bits(float_from_bits(float_bits(anchor) + magnitude) - anchor);
	return float_from_bits(code >> width << 31 | bits);
}

static inline uint32_t minifloat_narrow(struct minifloat format, float value)
{
	int width = format.exponent_bits + format.fraction_bits;
	int dropped = FLOAT_FRACTION_BITS - format.fraction_bits;
	uint32_t sign = float_bits(value) >> 31 << width;
	uint32_t bits = float_bits(value) & INT32_MAX;
	uint32_t overflow = minifloat_overflow(format);
	float anchor = minifloat_subnormal_anchor(format);
	uint32_t magnitude;

	if (bits > FLOAT_INFINITY)
		return sign | ((1U << width) - 1);
	/* For a subnormal result, the addition itself does the rounding. */
	if (bits >> FLOAT_FRACTION_BITS <= minifloat_rebias(format))
		return sign | (float_bits(float_from_bits(bits) + anchor) - float_bits(anchor));
	bits -= minifloat_rebias(format) << FLOAT_FRACTION_BITS;
	magnitude = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
	return sign | (magnitude < overflow ? magnitude : overflow);
}

#endif
