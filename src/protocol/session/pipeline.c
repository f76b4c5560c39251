/* Both ends of the pipeline. op->chunks[0] is the link's side, and op->chunks[1] the device's. */
#include "protocol/session/pipeline.h"

#include <stdlib.h>

#include "protocol/session/channel.h"

/* The most chunks that one channel's link may keep. Once the pool is empty, it may keep one. */
#define SEND_WINDOW 8

void pipeline_log(struct transport *transport, enum device_path path, bool sends, size_t length)
{
	static const char *const paths[] = { [PATH_WHOLE] = "by one copy through host memory",
					     [PATH_PIPELINE] = "by the pipeline of host buffers",
					     [PATH_DIRECT] = "directly, with no host buffer" };
	unsigned int bit = 1U << (2 * path + sends);
	enum fi_log_level level = transport->pipeline.logged & bit ? FI_LOG_DEBUG : FI_LOG_INFO;

	transport->pipeline.logged |= bit;
	if (fi_log_enabled(transport->provider, level, FI_LOG_EP_DATA))
		fi_log(transport->provider, level, FI_LOG_EP_DATA, __func__, __LINE__,
		       "%zu bytes go %s device memory %s\n", length, sends ? "from" : "to",
		       paths[path]);
}

void pipeline_stop(struct op *op)
{
	chunk_put(op->chunks[0]);
	chunk_put(op->chunks[1]);
	op->chunks[0] = op->chunks[1] = NULL;
}

int pipeline_check(struct op *op, int status, const struct device_error *error)
{
	if (status)
		op_note_error(op, status, error->reason, strlen(error->reason));
	return status;
}

int pipeline_copy_whole(struct op *op)
{
	struct device_error error;

	pipeline_log(op->transport, PATH_WHOLE, true, op->length);
	op->buffer = malloc(op->length + 1);
	if (!op->buffer)
		return op->error = -FI_ENOMEM;
	if (pipeline_check(op, hmem_gather(op->buffer, op->iov, op->count, 0, op->length, &error),
			   &error))
		return op->error;
	op_set_payload(op, &(struct buffer){ op->buffer, op->length, NULL }, 1, op->length);
	op->flags &= ~FI_HMEM;
	return 0;
}

static struct chunk *get_chunk(struct op *op, size_t offset)
{
	struct chunk *chunk = chunk_get(&op->transport->pipeline.chunks, op->iov, op->count);

	if (chunk)
		chunk->offset = offset;
	else
		op_note_error(op, -FI_ENOMEM, NULL, 0);
	return chunk;
}

static void start_copy(struct op *op, struct chunk *chunk, enum device_direction direction)
{
	struct device_error error;

	pipeline_check(op, chunk_start(chunk, direction, op->iov, op->count, &error), &error);
}

static void await_copy(struct op *op, struct chunk *chunk)
{
	struct device_error error;

	if (chunk)
		pipeline_check(op, chunk_wait(chunk, &error), &error);
}

static struct chunk *start_reading(struct op *op, size_t offset)
{
	struct chunk *chunk = get_chunk(op, offset);

	if (chunk) {
		chunk->length = min_size(op->length - offset,
					 min_size(op->channel->frame_size, CHUNK_SIZE));
		start_copy(op, chunk, DEVICE_TO_HOST);
	}
	return chunk;
}

const struct chunk *pipeline_next(struct op *op)
{
	const struct chunk_pool *pool = &op->transport->pipeline.chunks;
	size_t kept = state_of(op->channel)->chunks_lent, end;

	if (op->error || kept >= (op->chunks[0] || chunk_pool_has_more(pool) ? SEND_WINDOW : 1))
		return NULL;
	if (!op->chunks[0] && !op->moved)
		pipeline_log(op->transport, PATH_PIPELINE, true, op->length);
	if (!op->chunks[0])
		op->chunks[0] = start_reading(op, op->moved);
	if (op->error)
		return NULL;
	end = op->moved + op->chunks[0]->length;
	if (!op->chunks[1] && end < op->length && chunk_pool_has_more(pool))
		op->chunks[1] = start_reading(op, end);
	await_copy(op, op->chunks[0]);
	return op->error ? NULL : op->chunks[0];
}

void pipeline_sent(struct op *op, struct transfer *transfer)
{
	if (transfer && transfer->memory != TRANSFER_COPIED) {
		transfer->chunk = op->chunks[0];
		state_of(op->channel)->chunks_lent++;
	} else {
		chunk_put(op->chunks[0]);
	}
	op->chunks[0] = op->chunks[1];
	op->chunks[1] = NULL;
}

void pipeline_transfer_done(struct channel *channel, struct transfer *transfer)
{
	chunk_put(transfer->chunk);
	state_of(channel)->chunks_lent--;
	channel_schedule(channel);
}

/* Starts to store the chunk that the link has been filling, and frees the one before it. */
static void start_storing(struct op *op)
{
	if (op->chunks[0] && !op->error)
		start_copy(op, op->chunks[0], HOST_TO_DEVICE);
	await_copy(op, op->chunks[1]);
	chunk_put(op->chunks[1]);
	op->chunks[1] = op->chunks[0];
	op->chunks[0] = NULL;
}

static struct op *op_of(struct sink *sink)
{
	return container_of(sink, struct channel_state, sink)->sink_op;
}

static struct iovec staged_room(struct sink *sink)
{
	struct op *op = op_of(sink);
	struct chunk *chunk;

	/* A cancelled or failed operation, or a buffer that is too short, drops the rest. */
	if (sink->offset >= buffer_length(sink->iov, sink->count) || op->error)
		return (struct iovec){ NULL, 0 };
	if (!op->chunks[0] && !sink->offset)
		pipeline_log(op->transport, PATH_PIPELINE, false, op->length);
	if (!op->chunks[0])
		op->chunks[0] = get_chunk(op, sink->offset);
	chunk = op->chunks[0];
	if (!chunk)
		return (struct iovec){ NULL, 0 };
	assert(chunk->offset + chunk->length == sink->offset);
	return (struct iovec){ chunk->bytes + chunk->length,
			       min_size(CHUNK_SIZE - chunk->length, sink->left) };
}

static void staged_filled(struct sink *sink, size_t length)
{
	struct op *op = op_of(sink);

	if (length && (op->chunks[0]->length += length) == CHUNK_SIZE) {
		start_storing(op);
		/* With the pool empty, a peer that stalls must not keep two chunks. */
		if (!chunk_pool_has_more(&op->transport->pipeline.chunks))
			start_storing(op);
	}
}

static void staged_copy(struct sink *sink, const void *bytes, size_t length)
{
	struct iovec room;

	while (length && (room = staged_room(sink)).iov_len) {
		size_t part = min_size(room.iov_len, length);

		copy_bytes(room.iov_base, bytes, part);
		sink_advance(sink, part);
		bytes = (const char *)bytes + part;
		length -= part;
	}
	sink->offset += length;
	sink->left -= length;
}

const struct staged_sink_ops pipeline_sink_ops = { staged_room, staged_filled, staged_copy };

void pipeline_finish(struct op *op)
{
	struct device_error *failure = &op->transport->pipeline.failure;

	start_storing(op);
	start_storing(op);
	/* A receive reports its own failure, but that of a write can reach only its initiator. */
	if (op->error && (op->flags & FI_REMOTE_WRITE)) {
		device_fail(failure, 0, 0, "%s", op->why ? op->why : fi_strerror(-op->error));
		state_of(op->channel)->frame_refusal = failure->reason;
	}
}
