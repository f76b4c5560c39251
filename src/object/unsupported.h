/* Table slots for calls that an object does not have. They all return -FI_ENOSYS. */
#ifndef WEFT_OBJECT_UNSUPPORTED_H
#define WEFT_OBJECT_UNSUPPORTED_H

#include <rdma/fi_cm.h>

/*
 * One function stands in for all signatures. It ignores its arguments, which the caller cleans up
 * on every Linux ABI, and its result reads the same as an int and as an ssize_t.
 */
ssize_t unsupported(void);

/* In the initialiser of a struct `table`: `UNSUPPORTED(fi_ops_cm, join),` */
#define UNSUPPORTED(table, slot)                                                                   \
	.slot = (__typeof__(((struct table *)0)->slot))(void (*)(void))unsupported

/* Starts a struct fi_ops; the rest is close, bind and control. */
#define FID_OPS_BASE                                                                               \
	.size = sizeof(struct fi_ops), UNSUPPORTED(fi_ops, ops_open),                              \
	UNSUPPORTED(fi_ops, ops_set), .tostr = fid_describe

/* Starts the struct fi_ops_ep of an object without data calls; the rest is getopt and setopt. */
#define PASSIVE_EP_OPS                                                                             \
	.size = sizeof(struct fi_ops_ep), UNSUPPORTED(fi_ops_ep, cancel),                          \
	UNSUPPORTED(fi_ops_ep, tx_ctx), UNSUPPORTED(fi_ops_ep, rx_ctx),                            \
	UNSUPPORTED(fi_ops_ep, rx_size_left), UNSUPPORTED(fi_ops_ep, tx_size_left)

/* Starts a struct fi_ops_cm; the rest is setname, getname and join. */
#define CONNECTIONLESS_CM_OPS                                                                      \
	.size = sizeof(struct fi_ops_cm), UNSUPPORTED(fi_ops_cm, getpeer),                         \
	UNSUPPORTED(fi_ops_cm, connect), UNSUPPORTED(fi_ops_cm, listen),                           \
	UNSUPPORTED(fi_ops_cm, accept), UNSUPPORTED(fi_ops_cm, reject),                            \
	UNSUPPORTED(fi_ops_cm, shutdown)

int fid_describe(const struct fid *fid, char *text, size_t size);

extern struct fi_ops_ep unsupported_endpoint_ops;
extern struct fi_ops_cm unsupported_cm_ops;

#endif
