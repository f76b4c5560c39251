/* The names of the API's constants, for fi_tostr. */
#ifndef CORE_CONSTANTS_H
#define CORE_CONSTANTS_H

#include "core/text.h"

/* Types that fi_tostr prints only as fields. They continue enum fi_type. */
enum {
	TYPE_RESOURCE_MGMT = FI_TYPE_WAIT_OBJ + 1,
	TYPE_AV_FLAGS,
	TYPE_CQ_FLAGS,
	TYPE_MR_ACCESS,
	TYPE_CNTR_EVENTS,
	TYPE_BUS,
	TYPE_LINK_STATE,
};

/* How many bytes a value of this type has: 4, 8, or 0 if it is no enumeration or set of flags. */
size_t core_constant_size(unsigned int type);

bool core_constant_is_flags(unsigned int type);

/* Adds the enumerator's name, or the names of the flags with commas between them. */
void core_constant_print(struct text *text, unsigned int type, uint64_t value);

#endif
