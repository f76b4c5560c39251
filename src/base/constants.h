/* The names of the API's constants, for fi_tostr and for messages. */
#ifndef WEFT_BASE_CONSTANTS_H
#define WEFT_BASE_CONSTANTS_H

#include "base/text.h"

/* Types that fi_tostr prints only as fields. They continue enum fi_type. */
enum {
	TYPE_RESOURCE_MGMT = FI_TYPE_WAIT_OBJ + 1,
	TYPE_COMP_ORDER,
	TYPE_AV_FLAGS,
	TYPE_CQ_FLAGS,
	TYPE_MR_ACCESS,
	TYPE_CNTR_EVENTS,
	TYPE_BUS,
	TYPE_LINK_STATE,
};

/* How many bytes a value of this type has: 4, 8, or 0 if it is no enumeration or set of flags. */
size_t constant_size(unsigned int type);

bool constant_is_flags(unsigned int type);

/* Adds the enumerator's name, or those of the flags, and returns the bits that have no name. */
uint64_t constant_print(struct text *text, unsigned int type, uint64_t value,
			const char *separator);

#endif
