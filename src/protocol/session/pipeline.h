/*
 * How an operation with device memory meets a link that knows only the host's. FI_HMEM in its flags
 * says that its payload has some.
 *
 * A short payload is copied whole. A long one passes through two chunks in turn: the sender copies
 * the next while the link takes this one, and the receiver copies the last while the link fills
 * this one. A failed copy becomes the operation's error, with the driver's reason.
 */
#ifndef WEFT_PROTOCOL_SESSION_PIPELINE_H
#define WEFT_PROTOCOL_SESSION_PIPELINE_H

#include "memory/chunk.h"
#include "protocol/session/op.h"

/* The longest device payload that is sent in an operation's first frame. */
#define PIPELINE_WHOLE_LIMIT ((size_t)32 * 1024)

enum device_path {
	PATH_WHOLE,
	PATH_PIPELINE,
	PATH_DIRECT,
};

/* A transport's. It starts as zeroes. */
struct pipeline {
	struct chunk_pool chunks;
	/* Of the copy for the frame in hand. Its reason may be the channel's frame_refusal. */
	struct device_error failure;
	unsigned int logged; /* a bit for each path and direction */
};

/* Says which path a payload takes: at level info for an endpoint's first, and debug for the rest.
 */
void pipeline_log(struct transport *transport, enum device_path path, bool sends, size_t length);

/* Marks an operation whose payload has device memory. */
static inline void pipeline_begin(struct op *op)
{
	op->flags |= FI_HMEM;
	op->chunks[0] = op->chunks[1] = NULL;
}

/* Waits for the operation's copies, and drops what it has not sent or stored. */
void pipeline_stop(struct op *op);

/* Makes a failed copy the operation's error. Returns `status`, which may be 0. */
int pipeline_check(struct op *op, int status, const struct device_error *error);

/* Replaces the payload with a copy in host memory, and clears FI_HMEM. Returns 0 or an error. */
int pipeline_copy_whole(struct op *op);

/*
 * The payload's next bytes, from op->moved. NULL if the operation has failed, or if the link must
 * first give a chunk back, which schedules the channel.
 */
const struct chunk *pipeline_next(struct op *op);

/* The link has taken that chunk, and keeps it if `transfer` is not NULL. */
void pipeline_sent(struct op *op, struct transfer *transfer);

/* For a transfer with a chunk, once the link has done with it. */
void pipeline_transfer_done(struct channel *channel, struct transfer *transfer);

extern const struct staged_sink_ops pipeline_sink_ops;

/* The `staged` of a sink that takes this operation's payload. */
static inline const struct staged_sink_ops *pipeline_sink(const struct op *op)
{
	return unlikely(op->flags & FI_HMEM) ? &pipeline_sink_ops : NULL;
}

/* The last byte has come in: returns once all are on the device. */
void pipeline_finish(struct op *op);

#endif
