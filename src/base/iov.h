/* Scatter-gather lists. */
#ifndef WEFT_BASE_IOV_H
#define WEFT_BASE_IOV_H

#include <sys/uio.h>

#include "base/copy.h"

/* The most elements in one of a user's lists. */
#define IOV_LIMIT 4

/* The total length, or SIZE_MAX if it overflows. */
static inline size_t iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(length, iov[i].iov_len, &length))
			return SIZE_MAX;
	}
	return length;
}

/* Whether an element has a length and no memory. */
static inline bool iov_has_null(const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!iov[i].iov_base && iov[i].iov_len)
			return true;
	}
	return false;
}

/*
 * Describes up to `length` bytes from `offset` in `slice`, as far as IOV_LIMIT elements go.
 * Returns the number used, none of them empty.
 */
size_t iov_slice(struct iovec *slice, const struct iovec *iov, size_t count, size_t offset,
		 size_t length);

/* These copy up to `length` bytes at `offset` in the list, and return how many there were. */
size_t iov_gather(void *to, const struct iovec *iov, size_t count, size_t offset, size_t length);
size_t iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from,
		   size_t length);

#endif
