/* The err_data of error entries, which CQs and EQs hand over and describe in the same way. */
#ifndef WEFT_OBJECT_ERROR_DATA_H
#define WEFT_OBJECT_ERROR_DATA_H

#include "object/fabric.h"

/* In prov_errno: err_data is a sentence, not an address or a peer's private data. */
#define ERROR_HAS_TEXT 0x10000

/*
 * Copies the data to the application's buffer if it gave one, and otherwise lends it. A NULL
 * `size` stands for a program older than that field. A reused entry may still point at
 * `lent_before`, which must not be taken for the program's buffer.
 */
void error_data_give(void **data, size_t *size, void *ours, size_t our_size, int prov_errno,
		     const void *lent_before);

/* fi_cq_strerror and fi_eq_strerror. */
const char *error_describe(int prov_errno, const void *data, char *buffer, size_t size);

/* Whether the program that opened the fabric knows this version's fields. */
static inline bool fabric_knows(const struct fabric *fabric, uint32_t major, uint32_t minor)
{
	return FI_VERSION_GE(fabric->fid.api_version, FI_VERSION(major, minor));
}

#endif
