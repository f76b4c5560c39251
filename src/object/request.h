/*
 * A request is any data call of the API, in one form. src/api builds and checks it, and then hands
 * it to the endpoint's class. It lasts only for that call, and so do the lists that it points to.
 */
#ifndef WEFT_OBJECT_REQUEST_H
#define WEFT_OBJECT_REQUEST_H

#include <rdma/fi_rma.h>

#include "base/arithmetic.h"
#include "memory/buffer.h"

/* The flags that every class of endpoint accepts. A class lists the others that it has. */
#define REQUEST_BASIC_FLAGS                                                                        \
	(FI_COMPLETION | FI_MORE | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE)

struct request {
	/* Its kind, as in its completion (FI_TAGGED | FI_SEND, say), and the flags of the call. */
	uint64_t flags;
	void *context;
	fi_addr_t address;
	uint64_t tag;
	uint64_t ignore;
	uint64_t data;
	const struct iovec *iov;
	void **descriptors; /* one for each element of iov, or NULL */
	size_t count;
	const struct remote *remote; /* for RMA and atomics */

	/* Filled in by request_check(). */
	size_t length;
	size_t least_free; /* FI_OPT_MIN_MULTI_RECV at the time of the call */
};

struct remote {
	struct fi_rma_iov ranges[IOV_LIMIT];
	size_t range_count;

	/* For atomics, with every list in bytes. */
	enum arithmetic_form form;
	enum fi_datatype datatype;
	enum fi_op op;
	struct buffer compare[IOV_LIMIT];
	size_t compare_count;
	struct buffer result[IOV_LIMIT];
	size_t result_count;
};

/* A request with room for the lists that it points to. It must not be moved. */
struct whole_request {
	struct request request;
	struct iovec iov[IOV_LIMIT];
	void *descriptors[IOV_LIMIT];
	struct remote remote;
};

#endif
