/* Handing over and describing err_data. */
#include "object/error_data.h"

#include <stdio.h>
#include <string.h>

void error_data_give(void **data, size_t *size, void *ours, size_t our_size, int prov_errno,
		     const void *lent_before)
{
	if (size && *size && *data && *data != lent_before) {
		*size = min_size(*size, our_size);
		memcpy(*data, ours, *size);
		if (*size && (prov_errno & ERROR_HAS_TEXT))
			((char *)*data)[*size - 1] = '\0';
		return;
	}
	*data = our_size ? ours : NULL;
	if (size)
		*size = our_size;
}

const char *error_describe(int prov_errno, const void *data, char *buffer, size_t size)
{
	bool has_text = prov_errno > 0 && (prov_errno & ERROR_HAS_TEXT);
	const char *text =
		has_text && data ? data
				 : fi_strerror(has_text ? prov_errno ^ ERROR_HAS_TEXT : prov_errno);

	if (!buffer || !size)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}
