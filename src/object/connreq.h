/*
 * The handle of an FI_CONNREQ. The program answers it once: by fi_accept, fi_reject or fi_close. An
 * endpoint that is opened with it borrows it. A server whose set-up fails may close that endpoint
 * and reject, in either order and in different threads, or may only close the endpoint. So the
 * handle is freed when it has been answered and its borrower has closed. Of those that are never
 * answered, the latest ABANDONED_LIMIT are kept.
 */
#ifndef WEFT_OBJECT_CONNREQ_H
#define WEFT_OBJECT_CONNREQ_H

#include <stdatomic.h>
#include <stdbool.h>

#include <rdma/fabric.h>

#define ABANDONED_LIMIT 4096

/* The first member of an allocation. */
struct connreq {
	struct fid fid;
	void (*reject_connection)(struct connreq *handle);
	atomic_uint holds;
};

/* `reject_connection` ends the connection, and tells one provider's handles from another's. */
void connreq_init(struct connreq *handle, void (*reject_connection)(struct connreq *handle));

/* NULL for anything but a handle that was made with that function. */
struct connreq *connreq_of(struct fid *fid, void (*reject_connection)(struct connreq *handle));

/* Whether it still has the connection. */
bool connreq_is_waiting(const struct connreq *handle);

/* True for one caller only, which must then deal with the connection. */
bool connreq_claim(struct connreq *handle);

/* For a new endpoint. False if the connection is gone, or another endpoint has the handle. */
bool connreq_borrow(struct connreq *handle);

/* For an endpoint that closes. A connection that still waits is rejected. May free the handle. */
void connreq_return(struct connreq *handle);

/* The caller has dealt with the connection, if it was waiting. May free the handle. */
void connreq_answered(struct connreq *handle);

#endif
