/* The tables of calls that an endpoint starts with, before it fills in those that it has. */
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

struct fi_ops_ep unsupported_endpoint_ops = {
	.size = sizeof(struct fi_ops_ep),
	UNSUPPORTED(fi_ops_ep, cancel),
	UNSUPPORTED(fi_ops_ep, getopt),
	UNSUPPORTED(fi_ops_ep, setopt),
	UNSUPPORTED(fi_ops_ep, tx_ctx),
	UNSUPPORTED(fi_ops_ep, rx_ctx),
	UNSUPPORTED(fi_ops_ep, rx_size_left),
	UNSUPPORTED(fi_ops_ep, tx_size_left),
};

struct fi_ops_cm unsupported_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	UNSUPPORTED(fi_ops_cm, setname),
	UNSUPPORTED(fi_ops_cm, getname),
	UNSUPPORTED(fi_ops_cm, getpeer),
	UNSUPPORTED(fi_ops_cm, connect),
	UNSUPPORTED(fi_ops_cm, listen),
	UNSUPPORTED(fi_ops_cm, accept),
	UNSUPPORTED(fi_ops_cm, reject),
	UNSUPPORTED(fi_ops_cm, shutdown),
	UNSUPPORTED(fi_ops_cm, join),
};

struct fi_ops_collective unsupported_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	UNSUPPORTED(fi_ops_collective, barrier),
	UNSUPPORTED(fi_ops_collective, broadcast),
	UNSUPPORTED(fi_ops_collective, alltoall),
	UNSUPPORTED(fi_ops_collective, allreduce),
	UNSUPPORTED(fi_ops_collective, allgather),
	UNSUPPORTED(fi_ops_collective, reduce_scatter),
	UNSUPPORTED(fi_ops_collective, reduce),
	UNSUPPORTED(fi_ops_collective, scatter),
	UNSUPPORTED(fi_ops_collective, gather),
	UNSUPPORTED(fi_ops_collective, msg),
	UNSUPPORTED(fi_ops_collective, barrier2),
};
