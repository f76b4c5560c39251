/*
 * The part of a passive endpoint that is the same on any transport: its EQ, its options, and its
 * worker, which reading that EQ drives. A class embeds a struct listener at the start of its own.
 */
#ifndef WEFT_OBJECT_LISTENER_H
#define WEFT_OBJECT_LISTENER_H

#include "object/connreq.h"
#include "object/endpoint.h"

struct listener;

struct listener_class {
	size_t size; /* of the struct that starts with the listener */
	size_t cm_data_size;
	/* The last step of opening. */
	int (*init)(struct listener *listener);
	int (*set_name)(struct listener *listener, void *name, size_t size);
	int (*get_name)(struct listener *listener, void *name, size_t *size);
	/* fi_reject. `handle` is unchecked, and `data` is NULL only if `size` is 0. */
	int (*reject)(struct listener *listener, struct fid *handle, const void *data, size_t size);
	/* These two are called inside the worker, and stop only after a start that succeeded. */
	int (*start)(struct listener *listener, struct worker *worker);
	void (*stop)(struct listener *listener);
	/* Frees what the class has added, also after an init that failed. */
	void (*destroy)(struct listener *listener);
};

struct listener {
	struct fid_pep fid;
	const struct listener_class *class;
	struct fabric *fabric;
	struct fi_info *info; /* a copy of what it was opened with */
	struct eq *eq;
	struct worker *worker; /* set while it listens */
};

static inline struct listener *listener_of(struct fid *fid)
{
	return container_of(fid, struct listener, fid.fid);
}

int listener_open(const struct listener_class *class, struct fabric *fabric,
		  const struct fi_info *info, struct fid_pep **result, void *context);

/*
 * Writes FI_CONNREQ with a copy of `info`, which has the addresses of the two ends. If that fails,
 * the request is rejected and freed.
 */
void listener_announce(struct listener *listener, struct connreq *request,
		       const struct fi_info *info, const void *data, size_t size);

/* Harmless for one that does not listen. */
void listener_stop(struct listener *listener);

#endif
