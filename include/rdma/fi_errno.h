/*
 * Error codes. Calls return them negated; error entries of queues hold them positive.
 * See fi_errno(3).
 */
#ifndef RDMA_FI_ERRNO_H
#define RDMA_FI_ERRNO_H

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_SUCCESS 0

/* Codes that the system also has keep its values. */
#define FI_EPERM EPERM
#define FI_ENOENT ENOENT
#define FI_EINTR EINTR
#define FI_EIO EIO
#define FI_E2BIG E2BIG
#define FI_EBADF EBADF
#define FI_EAGAIN EAGAIN
#define FI_ENOMEM ENOMEM
#define FI_EACCES EACCES
#define FI_EFAULT EFAULT
#define FI_EBUSY EBUSY
#define FI_ENODEV ENODEV
#define FI_EINVAL EINVAL
#define FI_EMFILE EMFILE
#define FI_ENOSPC ENOSPC
#define FI_ENOSYS ENOSYS
#define FI_EWOULDBLOCK EWOULDBLOCK
#define FI_ENOMSG ENOMSG
#define FI_ENODATA ENODATA
#define FI_EPROTO EPROTO
#define FI_EOVERFLOW EOVERFLOW
#define FI_EMSGSIZE EMSGSIZE
#define FI_ENOPROTOOPT ENOPROTOOPT
#define FI_EOPNOTSUPP EOPNOTSUPP
#define FI_EADDRINUSE EADDRINUSE
#define FI_EADDRNOTAVAIL EADDRNOTAVAIL
#define FI_ENETDOWN ENETDOWN
#define FI_ENETUNREACH ENETUNREACH
#define FI_ECONNABORTED ECONNABORTED
#define FI_ECONNRESET ECONNRESET
#define FI_ENOBUFS ENOBUFS
#define FI_EISCONN EISCONN
#define FI_ENOTCONN ENOTCONN
#define FI_ESHUTDOWN ESHUTDOWN
#define FI_ETIMEDOUT ETIMEDOUT
#define FI_ECONNREFUSED ECONNREFUSED
#define FI_EHOSTDOWN EHOSTDOWN
#define FI_EHOSTUNREACH EHOSTUNREACH
#define FI_EALREADY EALREADY
#define FI_EINPROGRESS EINPROGRESS
#define FI_EREMOTEIO EREMOTEIO
#define FI_ECANCELED ECANCELED
#define FI_EKEYREJECTED EKEYREJECTED

/* Every code from this value up is particular to fabrics. */
#define FI_ERRNO_OFFSET 256

enum {
	FI_EOTHER = FI_ERRNO_OFFSET, /* no better code fits */
	FI_ETOOSMALL,		     /* the caller's buffer is too short */
	FI_EOPBADSTATE,		     /* the object's state forbids the call */
	FI_EAVAIL,		     /* an error entry waits to be read */
	FI_EBADFLAGS,		     /* unsupported flags */
	FI_ENOEQ,		     /* no event queue is bound */
	FI_EDOMAIN,		     /* the object is of another domain */
	FI_ENOCQ,		     /* no completion queue is bound */
	FI_ECRC,		     /* a checksum failed */
	FI_ETRUNC,		     /* the data did not fit */
	FI_ENOKEY,		     /* a key is missing */
	FI_ENOAV,		     /* no address vector is bound */
	FI_EOVERRUN,		     /* a queue overflowed */
	FI_ENORX,		     /* the peer had no receive posted */
	FI_ENOMR,		     /* too many memory regions */
	FI_EFIREWALLADDR,	     /* the peer is behind a firewall */
	FI_ERRNO_MAX,
};

/* Describes a positive error code. The text is static. */
const char *fi_strerror(int errnum);

#ifdef __cplusplus
}
#endif

#endif
