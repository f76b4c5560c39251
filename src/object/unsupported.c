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

struct fi_ops_msg unsupported_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	UNSUPPORTED(fi_ops_msg, recv),
	UNSUPPORTED(fi_ops_msg, recvv),
	UNSUPPORTED(fi_ops_msg, recvmsg),
	UNSUPPORTED(fi_ops_msg, send),
	UNSUPPORTED(fi_ops_msg, sendv),
	UNSUPPORTED(fi_ops_msg, sendmsg),
	UNSUPPORTED(fi_ops_msg, inject),
	UNSUPPORTED(fi_ops_msg, senddata),
	UNSUPPORTED(fi_ops_msg, injectdata),
};

struct fi_ops_tagged unsupported_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	UNSUPPORTED(fi_ops_tagged, recv),
	UNSUPPORTED(fi_ops_tagged, recvv),
	UNSUPPORTED(fi_ops_tagged, recvmsg),
	UNSUPPORTED(fi_ops_tagged, send),
	UNSUPPORTED(fi_ops_tagged, sendv),
	UNSUPPORTED(fi_ops_tagged, sendmsg),
	UNSUPPORTED(fi_ops_tagged, inject),
	UNSUPPORTED(fi_ops_tagged, senddata),
	UNSUPPORTED(fi_ops_tagged, injectdata),
};

struct fi_ops_rma unsupported_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	UNSUPPORTED(fi_ops_rma, read),
	UNSUPPORTED(fi_ops_rma, readv),
	UNSUPPORTED(fi_ops_rma, readmsg),
	UNSUPPORTED(fi_ops_rma, write),
	UNSUPPORTED(fi_ops_rma, writev),
	UNSUPPORTED(fi_ops_rma, writemsg),
	UNSUPPORTED(fi_ops_rma, inject),
	UNSUPPORTED(fi_ops_rma, writedata),
	UNSUPPORTED(fi_ops_rma, injectdata),
};

struct fi_ops_atomic unsupported_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	UNSUPPORTED(fi_ops_atomic, write),
	UNSUPPORTED(fi_ops_atomic, writev),
	UNSUPPORTED(fi_ops_atomic, writemsg),
	UNSUPPORTED(fi_ops_atomic, inject),
	UNSUPPORTED(fi_ops_atomic, readwrite),
	UNSUPPORTED(fi_ops_atomic, readwritev),
	UNSUPPORTED(fi_ops_atomic, readwritemsg),
	UNSUPPORTED(fi_ops_atomic, compwrite),
	UNSUPPORTED(fi_ops_atomic, compwritev),
	UNSUPPORTED(fi_ops_atomic, compwritemsg),
	UNSUPPORTED(fi_ops_atomic, writevalid),
	UNSUPPORTED(fi_ops_atomic, readwritevalid),
	UNSUPPORTED(fi_ops_atomic, compwritevalid),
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
