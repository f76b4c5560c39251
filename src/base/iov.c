/* Scatter-gather lists. */
#include "base/iov.h"

#include <stdint.h>

/* Takes the part of one element that lies in the range, and moves the range past it. */
static struct iovec take(const struct iovec *element, size_t *offset, size_t *length)
{
	struct iovec part = { NULL, 0 };

	if (*offset >= element->iov_len) {
		*offset -= element->iov_len;
		return part;
	}
	/* As integers, because a region may start at NULL and span the address space. */
	part.iov_base = (void *)((uintptr_t)element->iov_base + *offset);
	part.iov_len = min_size(element->iov_len - *offset, *length);
	*offset = 0;
	*length -= part.iov_len;
	return part;
}

size_t iov_slice(struct iovec *slice, const struct iovec *iov, size_t count, size_t offset,
		 size_t length)
{
	size_t used = 0;

	for (size_t i = 0; i < count && length && used < IOV_LIMIT; i++) {
		slice[used] = take(&iov[i], &offset, &length);
		used += slice[used].iov_len != 0;
	}
	return used;
}

size_t iov_gather(void *to, const struct iovec *iov, size_t count, size_t offset, size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && length; i++) {
		struct iovec part = take(&iov[i], &offset, &length);

		copy_bytes((char *)to + done, part.iov_base, part.iov_len);
		done += part.iov_len;
	}
	return done;
}

size_t iov_scatter(const struct iovec *iov, size_t count, size_t offset, const void *from,
		   size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && length; i++) {
		struct iovec part = take(&iov[i], &offset, &length);

		copy_bytes(part.iov_base, (const char *)from + done, part.iov_len);
		done += part.iov_len;
	}
	return done;
}
