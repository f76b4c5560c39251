/*
 * A completion queue as a poller of a worker, and the accounting of send queues.
 *
 * A NIC frees a send queue's slot only when a later signalled request has been polled, and loses
 * the whole completion queue if it overflows. Soft devices forgive the first, so we count.
 */
#ifndef WEFT_VERBS_QUEUE_H
#define WEFT_VERBS_QUEUE_H

#include "verbs/device.h"

/* The most that fits a send request of four cache lines on common NICs. */
#define VERBS_INLINE_LIMIT 220
/* Of every datagram queue pair. It is what other libfabric implementations use. */
#define VERBS_QUEUE_KEY 0x11111111

#define VERBS_BATCH_LIMIT 16

/*
 * Requests of one queue pair that came with FI_MORE. They go to the device in one call, which rings
 * its doorbell once: with the next request that has no such flag, or in the next pass.
 */
struct verbs_batch {
	struct ibv_qp *qp;
	size_t count;
	struct task task;
	struct verbs_batched {
		struct ibv_send_wr request;
		struct ibv_sge pieces[IOV_LIMIT];
		uint8_t inlined[VERBS_INLINE_LIMIT];
	} items[VERBS_BATCH_LIMIT];
};

struct verbs_queue {
	struct poller poller;
	struct ibv_cq *cq;
	/* Taken from the device, and not delivered yet. */
	struct ibv_wc *held;
	size_t held_next;
	size_t held_count;
	size_t size;
	/* Of a failed completion only wr_id, status and qp_num mean anything. */
	void (*complete)(struct verbs_queue *queue, const struct ibv_wc *completion);
	/* The queue or the device has failed. Called once. */
	void (*fail)(struct verbs_queue *queue);

	struct verbs_device *device;
	struct worker *worker; /* once started */
	struct ibv_comp_channel *channel;
	struct watch wakeups;
	struct watch device_events;
	bool armed;
	bool failure_reported;
	atomic_bool broken; /* set by any thread that reads the device's events */
	struct verbs_batch batch;
};

/* The caller has zeroed it and set the two callbacks. verbs_queue_close() undoes any part. */
int verbs_queue_open(struct verbs_queue *queue, struct verbs_device *device, size_t size);
int verbs_queue_start(struct verbs_queue *queue, struct worker *worker);
void verbs_queue_stop(struct verbs_queue *queue);
void verbs_queue_close(struct verbs_queue *queue);

/* Posts the batch. It must be empty before its queue pair changes its state or goes. */
void verbs_queue_flush(struct verbs_queue *queue);
/* Copies a request into the batch, and posts that unless more is to come. */
void verbs_queue_batch(struct verbs_queue *queue, struct ibv_qp *qp,
		       const struct ibv_send_wr *request);

/* Delivers all that has completed so far. */
void verbs_queue_drain(struct verbs_queue *queue);

/*
 * Waits until `deadline` for the completion of a request, and delivers nothing, so that it can be
 * called outside the poller's turn.
 */
bool verbs_queue_await(struct verbs_queue *queue, uint64_t wr_id, uint64_t deadline);

/*
 * Drops the held completions of a queue pair that is about to go, since the next may get its
 * number. Those of shared receives, whose ids are even, stay, with the number 0.
 */
void verbs_queue_forget(struct verbs_queue *queue, const struct ibv_qp *qp);

/* Calls `fail` if there is reason to. For timers: another worker may have read the event. */
void verbs_queue_check(struct verbs_queue *queue);

/* The negative error of a failed completion. */
int verbs_completion_error(const struct ibv_wc *completion);

/* Requests are numbered as they are posted. The counts wrap. */
struct verbs_sends {
	struct ibv_qp *qp;
	struct verbs_queue *queue;
	uint32_t inline_size;
	uint32_t depth; /* a power of two */
	uint32_t posted;
	uint32_t signalled; /* `posted` after the last signalled request */
	uint32_t retired;
};

/* The largest power of two within both limits. */
uint32_t verbs_queue_depth(size_t wanted, size_t limit);

/*
 * Makes a queue pair in its initial state, in which receives can be posted, with the most inline
 * data that the device grants. `attributes` has the type, the receive side, the vector limits, and
 * a limit on inline data or 0.
 */
int verbs_sends_open(struct verbs_sends *sends, struct verbs_queue *queue,
		     const struct verbs_port *port, struct ibv_qp_init_attr *attributes);

/* Every request that is outstanding, or posted later, completes with an error. */
void verbs_sends_abort(struct verbs_sends *sends);

static inline uint32_t verbs_sends_outstanding(const struct verbs_sends *sends)
{
	return sends->posted - sends->retired;
}

/* Signals the request if asked to, and often enough besides. Returns 0 or a negative error. */
static inline int verbs_sends_post(struct verbs_sends *sends, struct ibv_send_wr *request)
{
	struct verbs_queue *queue = sends->queue;
	struct ibv_send_wr *refused;
	int error = 0;

	assert(verbs_sends_outstanding(sends) < sends->depth && !request->next);
	/* Signal before the queue fills, since a full one has no slot for a probe. */
	if (sends->posted - sends->signalled >= sends->depth / 4 ||
	    verbs_sends_outstanding(sends) == sends->depth - 1)
		request->send_flags |= IBV_SEND_SIGNALED;
	if (unlikely(queue->batch.count || queue->worker->more))
		verbs_queue_batch(queue, sends->qp, request);
	else
		error = ibv_post_send(sends->qp, request, &refused);
	if (unlikely(error))
		return error > 0 ? -error : error; /* drivers differ */
	sends->posted++;
	if (request->send_flags & IBV_SEND_SIGNALED)
		sends->signalled = sends->posted;
	return 0;
}

/* False if a completion is coming that will retire every request. */
static inline bool verbs_sends_need_probe(const struct verbs_sends *sends)
{
	return sends->signalled != sends->posted || sends->retired == sends->posted;
}

/* A write of nothing: the peer's NIC acknowledges it, and its program never knows. */
static inline struct ibv_send_wr verbs_probe(void)
{
	return (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
}

#endif
