/* Handing over and describing err_data. */
#include "object/error_data.h"

#include <stdio.h>
#include <string.h>

/* A device's own code may be negative, and then has that bit too. */
static bool has_text(int prov_errno)
{
	return prov_errno > 0 && (prov_errno & ERROR_HAS_TEXT);
}

void error_data_give(void **data, size_t *size, void *ours, size_t our_size, int prov_errno,
		     const void *lent_before)
{
	if (size && *size && *data && *data != lent_before) {
		*size = min_size(*size, our_size);
		memcpy(*data, ours, *size);
		if (*size && has_text(prov_errno))
			((char *)*data)[*size - 1] = '\0';
		return;
	}
	*data = our_size ? ours : NULL;
	if (size)
		*size = our_size;
}

const char *error_describe(int prov_errno, const void *data, char *buffer, size_t size)
{
	int error = has_text(prov_errno) ? prov_errno ^ ERROR_HAS_TEXT : prov_errno;
	const char *text = has_text(prov_errno) && data ? data : fi_strerror(error);

	if (!buffer || !size)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}
