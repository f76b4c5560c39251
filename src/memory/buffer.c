/* Slicing and copying lists of buffers. */
#include "memory/region.h"

bool buffer_is_host(const struct buffer *buffer)
{
	return !buffer->region || buffer->region->kind == FI_HMEM_SYSTEM;
}

/* Takes the part of one element that lies in the range, and moves the range past it. */
static struct buffer take(const struct buffer *element, size_t *offset, size_t *length)
{
	struct buffer part = { NULL, 0, element->region };

	if (*offset >= element->length) {
		*offset -= element->length;
		return part;
	}
	/* As integers, because a region may start at NULL and span the address space. */
	part.address = (void *)((uintptr_t)element->address + *offset);
	part.length = min_size(element->length - *offset, *length);
	*offset = 0;
	*length -= part.length;
	return part;
}

size_t buffer_slice(struct buffer *slice, const struct buffer *iov, size_t count, size_t offset,
		    size_t length)
{
	size_t used = 0;

	for (size_t i = 0; i < count && length && used < IOV_LIMIT; i++) {
		slice[used] = take(&iov[i], &offset, &length);
		used += slice[used].length != 0;
	}
	return used;
}

size_t buffer_to_iovec(struct iovec *slice, const struct buffer *iov, size_t count, size_t offset,
		       size_t length)
{
	size_t used = 0;

	for (size_t i = 0; i < count && length && used < IOV_LIMIT; i++) {
		struct buffer part = take(&iov[i], &offset, &length);

		slice[used] = (struct iovec){ buffer_host_address(&part), part.length };
		used += part.length != 0;
	}
	return used;
}

size_t buffer_gather(void *to, const struct buffer *iov, size_t count, size_t offset, size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && length; i++) {
		struct buffer part = take(&iov[i], &offset, &length);

		copy_bytes((char *)to + done, buffer_host_address(&part), part.length);
		done += part.length;
	}
	return done;
}

size_t buffer_scatter(const struct buffer *iov, size_t count, size_t offset, const void *from,
		      size_t length)
{
	size_t done = 0;

	for (size_t i = 0; i < count && length; i++) {
		struct buffer part = take(&iov[i], &offset, &length);

		copy_bytes(buffer_host_address(&part), (const char *)from + done, part.length);
		done += part.length;
	}
	return done;
}

size_t iov_gather(void *to, const struct iovec *iov, size_t count)
{
	size_t done = 0;

	for (size_t i = 0; i < count; done += iov[i++].iov_len)
		copy_bytes((char *)to + done, iov[i].iov_base, iov[i].iov_len);
	return done;
}
