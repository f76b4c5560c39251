/* Polls a completion queue, sleeps on its channel, and makes the queue pairs that feed it. */
#include "verbs/queue.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"

#define BATCH 16
#define INLINE_LEAST 24
#define FULL_MEMBER 0x8000

/* Moves completions from the device to the end of those held. Returns how many. */
static inline int collect(struct verbs_queue *queue)
{
	int count;

	if (queue->held_next == queue->held_count)
		queue->held_next = queue->held_count = 0;
	count = ibv_poll_cq(queue->cq, (int)min_size(BATCH, queue->size - queue->held_count),
			    queue->held + queue->held_count);
	if (unlikely(count < 0)) {
		queue->broken = true;
		return 0;
	}
	queue->held_count += (size_t)count;
	return count;
}

static int poll_queue(struct poller *poller)
{
	struct verbs_queue *queue = container_of(poller, struct verbs_queue, poller);

	if (likely(queue->held_next == queue->held_count) && !collect(queue))
		return 0;
	while (queue->held_next < queue->held_count)
		queue->complete(queue, &queue->held[queue->held_next++]);
	return 1;
}

void verbs_queue_flush(struct verbs_queue *queue)
{
	struct verbs_batch *batch = &queue->batch;
	struct ibv_send_wr *refused;

	/* Each request was within the limits, so it is the device that has failed. */
	if (batch->count && ibv_post_send(batch->qp, &batch->items->request, &refused))
		queue->broken = true;
	batch->count = 0;
	task_cancel(&batch->task);
}

static void flush_in_pass(struct task *task)
{
	verbs_queue_flush(container_of(task, struct verbs_queue, batch.task));
}

void verbs_queue_batch(struct verbs_queue *queue, struct ibv_qp *qp,
		       const struct ibv_send_wr *request)
{
	struct verbs_batch *batch = &queue->batch;
	struct verbs_batched *item;

	if (batch->qp != qp)
		verbs_queue_flush(queue);
	batch->qp = qp;
	item = &batch->items[batch->count];
	if (batch->count++)
		item[-1].request.next = &item->request;
	item->request = *request;
	item->request.sg_list = item->pieces;
	for (int i = 0; i < request->num_sge; i++)
		item->pieces[i] = request->sg_list[i];
	if ((request->send_flags & IBV_SEND_INLINE) && request->num_sge) {
		assert(request->num_sge == 1 && item->pieces->length <= sizeof(item->inlined));
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		memcpy(item->inlined, (void *)(uintptr_t)item->pieces->addr, item->pieces->length);
		item->pieces->addr = (uintptr_t)item->inlined;
	}
	if (queue->worker->more && batch->count < VERBS_BATCH_LIMIT)
		task_schedule_after_batch(queue->worker, &batch->task);
	else
		verbs_queue_flush(queue);
}

void verbs_queue_drain(struct verbs_queue *queue)
{
	/* The bound is for other queue pairs, which may keep the queue from ever being empty. */
	for (size_t round = 0; round < queue->size / BATCH + 2; round++) {
		if (!poll_queue(&queue->poller))
			break;
	}
}

bool verbs_queue_await(struct verbs_queue *queue, uint64_t wr_id, uint64_t deadline)
{
	size_t looked = 0;

	verbs_queue_flush(queue);
	queue->held_count -= queue->held_next;
	memmove(queue->held, queue->held + queue->held_next,
		queue->held_count * sizeof(*queue->held));
	queue->held_next = 0;
	for (;;) {
		for (; looked < queue->held_count; looked++) {
			if (queue->held[looked].wr_id == wr_id)
				return true;
		}
		if (collect(queue))
			continue;
		if (queue->broken || queue->device->failed || clock_now() >= deadline)
			return false;
		sched_yield();
	}
}

void verbs_queue_forget(struct verbs_queue *queue, const struct ibv_qp *qp)
{
	size_t kept = queue->held_next;

	for (size_t i = kept; i < queue->held_count; i++) {
		struct ibv_wc completion = queue->held[i];

		if (completion.qp_num == qp->qp_num) {
			if (!qp->srq || (completion.wr_id & 1))
				continue;
			completion.qp_num = 0;
		}
		queue->held[kept++] = completion;
	}
	queue->held_count = kept;
}

static bool arm_queue(struct poller *poller)
{
	struct verbs_queue *queue = container_of(poller, struct verbs_queue, poller);

	if (!queue->armed && ibv_req_notify_cq(queue->cq, 0))
		queue->broken = true;
	queue->armed = true;
	collect(queue);
	return queue->held_next == queue->held_count;
}

static void read_wakeups(struct watch *watch, uint32_t events)
{
	struct verbs_queue *queue = container_of(watch, struct verbs_queue, wakeups);
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(queue->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	queue->armed = false;
	verbs_queue_check(queue);
}

static void read_device_events(struct watch *watch, uint32_t events)
{
	struct verbs_queue *queue = container_of(watch, struct verbs_queue, device_events);

	verbs_device_read_events(queue->device);
	verbs_queue_check(queue);
}

void verbs_queue_check(struct verbs_queue *queue)
{
	if (queue->failure_reported || !(queue->broken || queue->device->failed))
		return;
	queue->failure_reported = true;
	/* The descriptors of a device that is gone stay readable. */
	worker_watch(queue->worker, &queue->wakeups, 0);
	worker_watch(queue->worker, &queue->device_events, 0);
	queue->fail(queue);
}

int verbs_queue_open(struct verbs_queue *queue, struct verbs_device *device, size_t size)
{
	queue->device = device;
	queue->size = size;
	task_init(&queue->batch.task, flush_in_pass);
	queue->poller = (struct poller){ .poll = poll_queue, .arm = arm_queue };
	/* A copy, since several queues may be in one worker's epoll set. */
	queue->device_events = (struct watch){
		.fd = descriptor_adopt(fcntl(device->context->async_fd, F_DUPFD_CLOEXEC, 0)),
		.ready = read_device_events,
	};
	if (queue->device_events.fd >= 0)
		queue->held = malloc(size * sizeof(*queue->held));
	if (queue->held)
		queue->channel = ibv_create_comp_channel(device->context);
	if (queue->channel && !fcntl(queue->channel->fd, F_SETFL, O_NONBLOCK)) {
		do
			queue->cq =
				ibv_create_cq(device->context, (int)size, queue, queue->channel, 0);
		while (!queue->cq && verbs_make_room(device));
	}
	if (!queue->cq)
		return verbs_refuse_resource(device, "a completion queue", size, verbs_errno());
	queue->wakeups = (struct watch){ .fd = queue->channel->fd, .ready = read_wakeups };
	return 0;
}

int verbs_queue_start(struct verbs_queue *queue, struct worker *worker)
{
	int error = worker_watch(worker, &queue->wakeups, EPOLLIN);

	if (!error)
		error = worker_watch(worker, &queue->device_events, EPOLLIN);
	if (error) {
		worker_watch(worker, &queue->wakeups, 0);
		return error;
	}
	queue->worker = worker;
	worker_add_poller(worker, &queue->poller);
	return 0;
}

void verbs_queue_stop(struct verbs_queue *queue)
{
	if (!queue->worker)
		return;
	verbs_queue_flush(queue);
	worker_remove_poller(&queue->poller);
	worker_watch(queue->worker, &queue->wakeups, 0);
	worker_watch(queue->worker, &queue->device_events, 0);
	queue->worker = NULL;
}

void verbs_queue_close(struct verbs_queue *queue)
{
	if (!queue->device)
		return;
	if (queue->cq)
		ibv_destroy_cq(queue->cq);
	if (queue->channel)
		ibv_destroy_comp_channel(queue->channel);
	descriptor_close(queue->device_events.fd);
	free(queue->held);
}

int verbs_completion_error(const struct ibv_wc *completion)
{
	switch (completion->status) {
	case IBV_WC_WR_FLUSH_ERR:
		return -FI_ECANCELED;
	case IBV_WC_RETRY_EXC_ERR:
	case IBV_WC_RNR_RETRY_EXC_ERR:
	case IBV_WC_RESP_TIMEOUT_ERR:
		return -FI_ETIMEDOUT;
	case IBV_WC_LOC_LEN_ERR:
		return -FI_ETRUNC;
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
	case IBV_WC_REM_ACCESS_ERR:
		return -FI_EACCES;
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return -FI_EREMOTEIO;
	default:
		return -FI_EIO;
	}
}

uint32_t verbs_queue_depth(size_t wanted, size_t limit)
{
	uint32_t depth = 1;

	while ((size_t)depth * 2 <= min_size(wanted, limit))
		depth *= 2;
	return depth;
}

/* No call tells how much inline data a device takes, so this asks for less until it agrees. */
static int create_pair(struct verbs_sends *sends, struct verbs_device *device,
		       const struct ibv_qp_init_attr *attributes)
{
	uint32_t wanted = attributes->cap.max_inline_data, size = device->inline_size;
	bool tells_limit = !wanted || wanted >= size;

	if (!tells_limit)
		size = wanted;
	for (;;) {
		struct ibv_qp_init_attr request = *attributes;

		request.cap.max_inline_data = size;
		sends->qp = ibv_create_qp(device->pd, &request);
		if (sends->qp) {
			/* hns grants less than it is asked for without an error. */
			size = (uint32_t)min_size(size, request.cap.max_inline_data);
			break;
		}
		if (verbs_make_room(device))
			continue;
		if (!size)
			return verbs_refuse_resource(device, "a queue pair", sends->depth,
						     verbs_errno());
		tells_limit &= errno != ENOMEM;
		size = size > INLINE_LEAST ? size * 2 / 3 : 0;
	}
	sends->inline_size = size;
	/* Remember the size that worked, unless a larger one only lacked memory. */
	if (tells_limit)
		device->inline_size = size;
	return 0;
}

/*
 * rdma_cm names a partition as its full members know it. Only InfiniBand has more than one, and
 * rdma_cm has the last word on that of a connection.
 */
static int find_partition(const struct verbs_device *device, const struct verbs_port *port,
			  enum ibv_qp_type type)
{
	int index = ibv_get_pkey_index(device->context, port->number, htobe16(port->partition));

	if (index < 0)
		index = ibv_get_pkey_index(device->context, port->number,
					   htobe16(port->partition & ~FULL_MEMBER));
	if (index < 0 && type == IBV_QPT_UD &&
	    port->attributes.link_layer == IBV_LINK_LAYER_INFINIBAND)
		return refuse(
			device->provider, FI_LOG_EP_CTRL, -FI_EADDRNOTAVAIL,
			"port %u of %s is not in the partition %#x of its interface; check the "
			"subnet manager's configuration\n",
			port->number, device->name, port->partition);
	return index < 0 ? 0 : index;
}

int verbs_sends_open(struct verbs_sends *sends, struct verbs_queue *queue,
		     const struct verbs_port *port, struct ibv_qp_init_attr *attributes)
{
	struct verbs_device *device = queue->device;
	int partition = find_partition(device, port, attributes->qp_type);
	struct ibv_qp_attr initial = { .qp_state = IBV_QPS_INIT,
				       .port_num = port->number,
				       .pkey_index = (uint16_t)partition,
				       .qkey = VERBS_QUEUE_KEY };
	int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
		   (attributes->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	int error;

	attributes->send_cq = attributes->recv_cq = queue->cq;
	*sends = (struct verbs_sends){ .queue = queue, .depth = attributes->cap.max_send_wr };
	error = partition < 0 ? partition : create_pair(sends, device, attributes);
	if (error)
		return error;
	error = -ibv_modify_qp(sends->qp, &initial, mask);
	if (!error)
		return 0;
	ibv_destroy_qp(sends->qp);
	sends->qp = NULL;
	return refuse(device->provider, FI_LOG_EP_CTRL, error,
		      "cannot put a queue pair on port %u of %s: %s\n", port->number, device->name,
		      fi_strerror(-error));
}

void verbs_sends_abort(struct verbs_sends *sends)
{
	verbs_queue_flush(sends->queue);
	ibv_modify_qp(sends->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}
