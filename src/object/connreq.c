/* The lifetime of a connection request's handle. */
#include "object/connreq.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "object/unsupported.h"

/* Whoever clears the last of these frees the handle. */
enum hold {
	WAITING = 1, /* only together with UNANSWERED */
	UNANSWERED = 2,
	LENT = 4, /* to an endpoint, and after it to `abandoned` */
};

/* Handles whose endpoints closed without an answer. The program may still reject them. */
static struct {
	struct connreq *_Atomic handles[ABANDONED_LIMIT];
	atomic_size_t count;
} abandoned;

static void release(struct connreq *handle, unsigned int holds)
{
	if (handle && !(atomic_fetch_and(&handle->holds, ~holds) & ~holds))
		free(handle);
}

static void replace_abandoned(size_t slot, struct connreq *handle)
{
	release(atomic_exchange(&abandoned.handles[slot], handle), UNANSWERED | LENT);
}

__attribute__((destructor)) static void free_abandoned(void)
{
	for (size_t slot = 0; slot < min_size(abandoned.count, ABANDONED_LIMIT); slot++)
		replace_abandoned(slot, NULL);
}

static void end_waiting(struct connreq *handle)
{
	if (connreq_claim(handle))
		handle->reject_connection(handle);
}

static int close_handle(struct fid *fid)
{
	struct connreq *handle = container_of(fid, struct connreq, fid);

	end_waiting(handle);
	connreq_answered(handle);
	return 0;
}

static struct fi_ops handle_ops = { FID_OPS_BASE, .close = close_handle, UNSUPPORTED(fi_ops, bind),
				    UNSUPPORTED(fi_ops, control) };

void connreq_init(struct connreq *handle, void (*reject_connection)(struct connreq *handle))
{
	*handle = (struct connreq){ .fid = { FI_CLASS_CONNREQ, NULL, &handle_ops },
				    .reject_connection = reject_connection,
				    .holds = WAITING | UNANSWERED };
}

struct connreq *connreq_of(struct fid *fid, void (*reject_connection)(struct connreq *handle))
{
	struct connreq *handle;

	if (!fid || fid->ops != &handle_ops)
		return NULL;
	handle = container_of(fid, struct connreq, fid);
	return handle->reject_connection == reject_connection ? handle : NULL;
}

bool connreq_is_waiting(const struct connreq *handle)
{
	return atomic_load(&handle->holds) & WAITING;
}

bool connreq_claim(struct connreq *handle)
{
	return atomic_fetch_and(&handle->holds, ~(unsigned int)WAITING) & WAITING;
}

bool connreq_borrow(struct connreq *handle)
{
	unsigned int untouched = WAITING | UNANSWERED;

	return atomic_compare_exchange_strong(&handle->holds, &untouched, untouched | LENT);
}

void connreq_return(struct connreq *handle)
{
	end_waiting(handle);
	if (atomic_load(&handle->holds) & UNANSWERED)
		replace_abandoned(atomic_fetch_add(&abandoned.count, 1) % ABANDONED_LIMIT, handle);
	else
		release(handle, LENT);
}

void connreq_answered(struct connreq *handle)
{
	release(handle, WAITING | UNANSWERED);
}
