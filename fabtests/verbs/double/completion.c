/* The double's completion queues, which hold exactly what was asked for, and their channels. */
#include <sys/eventfd.h>

#include "model.h"

struct queue {
	struct ibv_cq base;
	size_t first, count;
	int users;
	bool armed;
	unsigned unacknowledged;
	struct entry entries[];
};

/* It serves one queue. */
struct channel {
	struct ibv_comp_channel base;
	struct queue *woken;
};

static size_t armed_queues;

static struct entry *entry_at(struct queue *queue, size_t index)
{
	return &queue->entries[(queue->first + index) % (size_t)queue->base.cqe];
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = zeroed(sizeof(*channel));

	channel->base = (struct ibv_comp_channel){ context, eventfd(0, EFD_CLOEXEC), 0 };
	return &channel->base;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	DEMAND(!channel->refcnt, "a channel outlasts its completion queue");
	close(channel->fd);
	free(channel);
	return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *owner,
			     struct ibv_comp_channel *channel, int vector)
{
	struct queue *queue;
	LOCKED;

	DEMAND(size > 0 && size <= device.limits.max_cqe, "a completion queue is within max_cqe");
	if (!pin(context, queue_bytes((size_t)size)))
		return NULL;
	CHECK(channel && !channel->refcnt++);
	queue = zeroed(sizeof(*queue) + (size_t)size * sizeof(struct entry));
	queue->base.context = context;
	queue->base.channel = channel;
	queue->base.cq_context = owner;
	queue->base.cqe = size;
	note_cq(&queue->base);
	return &queue->base;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct queue *queue = (struct queue *)cq;
	LOCKED;

	DEMAND(!queue->users, "a completion queue outlasts its queue pairs");
	DEMAND(!queue->unacknowledged, "every completion event is acknowledged");
	unpin(cq->context, queue_bytes((size_t)cq->cqe));
	armed_queues -= queue->armed;
	cq->channel->refcnt--;
	free(queue);
	return 0;
}

void count_cq_user(struct ibv_cq *cq, int change)
{
	((struct queue *)cq)->users += change;
}

bool anyone_sleeps(void)
{
	return armed_queues;
}

void complete(struct ibv_cq *cq, struct entry entry)
{
	struct queue *queue = (struct queue *)cq;
	struct ibv_wc *completion = &entry.completion;

	DEMAND(queue->count < (size_t)cq->cqe, "a completion queue never overflows");
	/* The other fields of a failure mean nothing. */
	if (completion->status) {
		completion->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		completion->byte_len = completion->wc_flags = UINT32_MAX;
	}
	*entry_at(queue, queue->count++) = entry;
	if (queue->armed) {
		queue->armed = false;
		armed_queues--;
		((struct channel *)cq->channel)->woken = queue;
		set_readable(cq->channel->fd, true);
	}
}

size_t purge(struct ibv_cq *cq, uint32_t queue_pair)
{
	struct queue *queue = (struct queue *)cq;
	size_t kept = 0, receives = 0;

	for (size_t i = 0; i < queue->count; i++) {
		if (entry_at(queue, i)->completion.qp_num != queue_pair)
			*entry_at(queue, kept++) = *entry_at(queue, i);
		else
			receives += !entry_at(queue, i)->freed;
	}
	queue->count = kept;
	return receives;
}

/* Requests that wait are not tried again by every poll, which thousands of endpoints would feel. */
static void run_wire_after_changes(void)
{
	static uint64_t last_poll, polls_in_a_row;

	polls_in_a_row = model_calls == last_poll + 1 ? polls_in_a_row + 1 : 0;
	last_poll = model_calls;
	/* One queue pair's failure can end the wait of another, which the second run sees. */
	if (polls_in_a_row < 2 || device.slow)
		run_wire();
}

int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
	struct queue *queue = (struct queue *)cq;
	int taken = 0;
	LOCKED;

	run_wire_after_changes();
	for (; taken < count && queue->count; queue->first++, queue->count--) {
		const struct entry *entry = entry_at(queue, 0);

		if (entry->freed)
			*entry->freed = entry->count;
		completions[taken++] = entry->completion;
	}
	return taken;
}

/* What completed before the request gives no event. */
int request_notice(struct ibv_cq *cq, int solicited_only)
{
	struct queue *queue = (struct queue *)cq;
	LOCKED;

	run_wire();
	armed_queues += !queue->armed;
	queue->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *base, struct ibv_cq **cq, void **owner)
{
	struct channel *channel = (struct channel *)base;
	LOCKED;

	if (!channel->woken)
		return failing(EAGAIN);
	channel->woken->unacknowledged++;
	*cq = &channel->woken->base;
	*owner = (*cq)->cq_context;
	channel->woken = NULL;
	set_readable(base->fd, false);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	LOCKED;

	((struct queue *)cq)->unacknowledged -= count;
}
