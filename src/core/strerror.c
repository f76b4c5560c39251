/* Words for error codes. Those below FI_ERRNO_OFFSET are the system's own. */
#include <string.h>

#include <rdma/fabric.h>

#include "base/compiler.h"
#include "core/export.h"

#define TEXT(code) [(code)-FI_ERRNO_OFFSET]

static const char *const texts[] = {
	TEXT(FI_EOTHER) = "Unspecified error",
	TEXT(FI_ETOOSMALL) = "Buffer is too small",
	TEXT(FI_EOPBADSTATE) = "Object's state does not allow the operation",
	TEXT(FI_EAVAIL) = "An error entry is waiting to be read",
	TEXT(FI_EBADFLAGS) = "Flags not supported",
	TEXT(FI_ENOEQ) = "No event queue is bound",
	TEXT(FI_EDOMAIN) = "Wrong resource domain",
	TEXT(FI_ENOCQ) = "No completion queue is bound",
	TEXT(FI_ECRC) = "CRC error",
	TEXT(FI_ETRUNC) = "Message was truncated",
	TEXT(FI_ENOKEY) = "No such key",
	TEXT(FI_ENOAV) = "No address vector is bound",
	TEXT(FI_EOVERRUN) = "Queue overflowed",
	TEXT(FI_ENORX) = "Receiver has no buffer posted",
	TEXT(FI_ENOMR) = "Too many memory registrations",
	TEXT(FI_EFIREWALLADDR) = "Host is behind a firewall",
};

_Static_assert(ARRAY_SIZE(texts) == FI_ERRNO_MAX - FI_ERRNO_OFFSET, "every code has a text");

CORE_EXPORT const char *fi_strerror(int errnum)
{
	unsigned int code = errnum < 0 ? -(unsigned int)errnum : (unsigned int)errnum;

	if (code < FI_ERRNO_OFFSET)
		return strerror((int)code);
	return texts[code < FI_ERRNO_MAX ? code - FI_ERRNO_OFFSET : 0];
}
