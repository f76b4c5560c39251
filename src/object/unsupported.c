/* What stands in for the calls that an object does not have. */
#include "object/unsupported.h"

#include <stdio.h>

ssize_t unsupported(void)
{
	return -FI_ENOSYS;
}

int fid_describe(const struct fid *fid, char *text, size_t size)
{
	snprintf(text, size, "object %p of class %zu, context %p", (const void *)fid, fid->fclass,
		 fid->context);
	return 0;
}

struct fi_ops_ep unsupported_endpoint_ops = { PASSIVE_EP_OPS, UNSUPPORTED(fi_ops_ep, getopt),
					      UNSUPPORTED(fi_ops_ep, setopt) };

struct fi_ops_cm unsupported_cm_ops = { CONNECTIONLESS_CM_OPS, UNSUPPORTED(fi_ops_cm, setname),
					UNSUPPORTED(fi_ops_cm, getname),
					UNSUPPORTED(fi_ops_cm, join) };
