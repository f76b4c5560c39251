/*
 * A buffer is a piece of memory and the region that it lies in, if the program has named one. Lists
 * of buffers travel from a call down to the link. The copies here are for host memory, which is
 * all that a link sees; memory/hmem.h has those for any kind.
 */
#ifndef WEFT_MEMORY_BUFFER_H
#define WEFT_MEMORY_BUFFER_H

#include <sys/uio.h>

#include "memory/copy.h"

/* The most elements in one of a user's lists. */
#define IOV_LIMIT 4

struct buffer {
	void *address;
	size_t length;
	const struct region *region; /* NULL: host memory, with no registration to use */
};

static inline struct buffer host_buffer(const void *address, size_t length)
{
	return (struct buffer){ (void *)address, length, NULL };
}

bool buffer_is_host(const struct buffer *buffer);

/* The address, for code that has the CPU or the kernel touch the memory in place. */
static inline void *buffer_host_address(const struct buffer *buffer)
{
	assert(buffer_is_host(buffer));
	return buffer->address;
}

/* These two give a list's total length, or SIZE_MAX if it overflows. */

static inline size_t iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(length, iov[i].iov_len, &length))
			return SIZE_MAX;
	}
	return length;
}

static inline size_t buffer_length(const struct buffer *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++) {
		if (__builtin_add_overflow(length, iov[i].length, &length))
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
 * These describe up to `length` bytes from `offset` in `slice`, as far as IOV_LIMIT elements go,
 * and return the number used, none of them empty. The second is for host memory.
 */
size_t buffer_slice(struct buffer *slice, const struct buffer *iov, size_t count, size_t offset,
		    size_t length);
size_t buffer_to_iovec(struct iovec *slice, const struct buffer *iov, size_t count, size_t offset,
		       size_t length);

/* These copy up to `length` bytes at `offset` in the list, and return how many there were. */
size_t buffer_gather(void *to, const struct buffer *iov, size_t count, size_t offset,
		     size_t length);
size_t buffer_scatter(const struct buffer *iov, size_t count, size_t offset, const void *from,
		      size_t length);

/* Copies a whole list of host memory, and returns its length. */
size_t iov_gather(void *to, const struct iovec *iov, size_t count);

#endif
