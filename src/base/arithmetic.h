/*
 * The arithmetic of atomics and reductions: every operation of fi_atomic(3) on every datatype for
 * which it has a meaning. Integers wrap around. Complex numbers have no order, and only integers
 * have bits. The 8- and 16-bit floats are computed as float, then rounded to nearest, ties to even.
 */
#ifndef WEFT_BASE_ARITHMETIC_H
#define WEFT_BASE_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>

#include <rdma/fi_domain.h>

/* The three families of calls: fi_atomic(), fi_fetch_atomic() and fi_compare_atomic(). */
enum arithmetic_form {
	ARITHMETIC_BASE,
	ARITHMETIC_FETCH,
	ARITHMETIC_COMPARE,
};

/* The bytes in one element, or 0 for an unknown datatype. */
size_t datatype_size(enum fi_datatype datatype);

/* Takes any values, a peer's too. The functions below take only pairs that are valid. */
bool arithmetic_valid(enum arithmetic_form form, enum fi_datatype datatype, enum fi_op op);

/*
 * Updates each element of target atomically, and stores the old values in result unless that is
 * NULL. compare is read only by the comparing operations, and operand not by FI_ATOMIC_READ. result
 * may be the same array as operand or compare. Nothing needs to be aligned.
 *
 * Naturally aligned elements of up to 16 bytes use the processor's atomics, and so are atomic
 * against the program's own and against other processes. The others take a lock, which only this
 * copy of the engine respects.
 */
void arithmetic_atomic(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		       const void *compare, void *result, size_t count);

/* target[i] = target[i] op operand[i], not atomically, for arrays that do not overlap. */
void arithmetic_reduce(enum fi_datatype datatype, enum fi_op op, void *target, const void *operand,
		       size_t count);

#endif
