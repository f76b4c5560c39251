/*
 * The double's queue pairs, and the checks on what is posted to them. A send's slot is free only
 * when its completion, or a later one, has been polled.
 */
#include "pair.h"

#define MAX_PAIRS 65536

struct shared_queue {
	struct ibv_srq base;
	struct receives receives;
	int users;
};

struct double_path last_path;
static struct queue_pair *pairs[MAX_PAIRS];

struct queue_pair *find_pair(uint32_t number)
{
	return number < MAX_PAIRS ? pairs[number] : NULL;
}

void stall_connections(bool stalled)
{
	LOCKED;

	for (size_t number = 0; number < MAX_PAIRS; number++) {
		if (pairs[number])
			pairs[number]->stalled = stalled;
	}
}

static struct receives make_receives(uint32_t size, uint32_t max_pieces)
{
	return (struct receives){ zeroed((size + 1) * sizeof(struct buffers)), size, max_pieces, 0,
				  0 };
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attributes)
{
	struct shared_queue *queue;
	LOCKED;

	DEMAND(device.limits.max_srq && (int)attributes->attr.max_wr <= device.limits.max_srq_wr &&
		       (int)attributes->attr.max_sge <= device.limits.max_srq_sge,
	       "a shared receive queue is within the limits");
	if (!pin(pd->context, queue_bytes(attributes->attr.max_wr)))
		return NULL;
	queue = zeroed(sizeof(*queue));
	queue->base.context = pd->context;
	queue->base.pd = pd;
	queue->receives = make_receives(attributes->attr.max_wr, attributes->attr.max_sge);
	count_user(pd, 1);
	return &queue->base;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
	struct shared_queue *queue = (struct shared_queue *)srq;
	LOCKED;

	DEMAND(!queue->users, "a shared receive queue outlasts its queue pairs");
	count_user(srq->pd, -1);
	unpin(srq->context, queue_bytes(queue->receives.size));
	free(queue->receives.ring);
	free(queue);
	return 0;
}

static void count_uses(struct ibv_qp *qp, int change)
{
	count_user(qp->pd, change);
	count_cq_user(qp->send_cq, change);
	if (qp->srq)
		((struct shared_queue *)qp->srq)->users += change;
	counts.queue_pairs += (size_t)change;
}

/* As on hardware, the number of one that has gone is given out again. */
struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	struct ibv_qp_cap *asked = &attributes->cap;
	struct queue_pair *pair;
	uint32_t number = 2;
	LOCKED;

	DEMAND((int)max_size(asked->max_send_wr, asked->max_recv_wr) <= device.limits.max_qp_wr &&
		       (int)max_size(asked->max_send_sge, asked->max_recv_sge) <=
			       device.limits.max_sge,
	       "a queue pair is within the limits");
	CHECK(attributes->send_cq == attributes->recv_cq && !attributes->sq_sig_all);
	if (device.clamps_inline && asked->max_inline_data > device.inline_size)
		asked->max_inline_data = device.inline_size;
	if (asked->max_inline_data > device.inline_size) {
		errno = EINVAL;
		return NULL;
	}
	if (!pin(pd->context, device.rings(attributes)))
		return NULL;
	while (pairs[number])
		number++;
	pair = pairs[number] = zeroed(sizeof(*pair));
	pair->base = (struct ibv_qp){ .context = pd->context,
				      .pd = pd,
				      .send_cq = attributes->send_cq,
				      .recv_cq = attributes->recv_cq,
				      .srq = attributes->srq,
				      .qp_num = number,
				      .qp_type = attributes->qp_type };
	pair->limits = *asked;
	pair->pinned = device.rings(attributes);
	pair->sends = zeroed(asked->max_send_wr * sizeof(*pair->sends));
	pair->own_receives = make_receives(asked->max_recv_wr, asked->max_recv_sge);
	pair->receives = attributes->srq ? &((struct shared_queue *)attributes->srq)->receives
					 : &pair->own_receives;
	list_init(&pair->entry);
	count_uses(&pair->base, 1);
	return &pair->base;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct queue_pair *pair = (struct queue_pair *)qp;
	LOCKED;

	DEMAND(!purge(qp->recv_cq, qp->qp_num) || !qp->srq,
	       "a queue pair takes no shared receive to its grave");
	pairs[qp->qp_num] = NULL;
	list_remove(&pair->entry);
	count_uses(qp, -1);
	unpin(qp->context, pair->pinned);
	free(pair->unplaced.bytes);
	free(pair->own_receives.ring);
	free(pair->sends);
	free(pair);
	if (anyone_sleeps())
		run_wire();
	return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
	struct queue_pair *pair = (struct queue_pair *)qp;
	enum ibv_qp_state next = attributes->qp_state;
	LOCKED;

	DEMAND(next == IBV_QPS_ERR || next == qp->state + 1 ||
		       (next == qp->state && (next == IBV_QPS_INIT || next == IBV_QPS_RTS)),
	       "a queue pair goes through its states in order");
	DEMAND(attributes->max_dest_rd_atomic <= device.limits.max_qp_rd_atom &&
		       attributes->max_rd_atomic <= device.limits.max_qp_init_rd_atom,
	       "read depths are within the limits");
	DEMAND(!(mask & IBV_QP_PKEY_INDEX) || attributes->pkey_index == PARTITION_INDEX,
	       "a queue pair is in its interface's partition");
	qp->state = next;
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		pair->reads_made = attributes->max_rd_atomic;
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		pair->reads_served = attributes->max_dest_rd_atomic;
	if (mask & IBV_QP_ACCESS_FLAGS)
		pair->access = attributes->qp_access_flags;
	counts.pairs_opened_to_peers += next == IBV_QPS_RTS && pair->access;
	if (mask & IBV_QP_DEST_QPN)
		pair->peer = attributes->dest_qp_num;
	if (mask & IBV_QP_MIN_RNR_TIMER)
		last_path.rnr_timer = attributes->min_rnr_timer;
	if (mask & IBV_QP_TIMEOUT) {
		last_path.ack_timeout = attributes->timeout;
		last_path.retry_count = attributes->retry_cnt;
	}
	if (next == IBV_QPS_ERR)
		break_pair(pair);
	if (anyone_sleeps())
		run_wire();
	return 0;
}

void join_queue_pairs(uint32_t connecting, uint32_t accepting)
{
	pairs[connecting]->base.state = IBV_QPS_RTS;
	pairs[connecting]->peer = accepting;
	pairs[accepting]->must_listen = true;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path)
{
	struct ibv_ah *handle = zeroed(sizeof(*handle));
	LOCKED;

	if (device.infiniband)
		DEMAND(!path->is_global && path->dlid == LID, "a path in the subnet goes by LID");
	else
		DEMAND(path->is_global && path->grh.sgid_index == ROUTABLE_GID,
		       "a path starts at the RoCE v2 entry of the address");
	counts.paths++;
	*handle = (struct ibv_ah){ pd->context, pd, 0 };
	count_user(pd, 1);
	return handle;
}

int ibv_destroy_ah(struct ibv_ah *handle)
{
	LOCKED;

	list_for_each(&busy_pairs, struct queue_pair, pair, entry) {
		for (uint64_t i = pair->done; i < pair->posted; i++)
			DEMAND(pair->base.qp_type != IBV_QPT_UD ||
				       pair->sends[i % pair->limits.max_send_wr].request.wr.ud.ah !=
					       handle,
			       "a path outlasts the sends that take it");
	}
	counts.paths--;
	count_user(handle->pd, -1);
	free(handle);
	return 0;
}

/* Returns their length. */
static size_t take_buffers(struct buffers *buffers, uint64_t id, const struct ibv_sge *pieces,
			   int count, size_t limit)
{
	size_t length = 0;

	DEMAND((size_t)count <= min_size(limit, MAX_PIECES),
	       "a request has no more buffers than allowed");
	*buffers = (struct buffers){ .id = id, .count = count };
	for (int i = 0; i < count; i++) {
		DEMAND(pieces[i].length, "no buffer has length 0, which means 2 GiB");
		buffers->pieces[i] = pieces[i];
		length += pieces[i].length;
	}
	return length;
}

static void add_receive(struct receives *receives, const struct ibv_recv_wr *request)
{
	CHECK(!request->next);
	DEMAND(receives->posted - receives->taken < receives->size,
	       "a receive queue never overflows");
	take_buffers(&receives->ring[receives->posted++ % receives->size], request->wr_id,
		     request->sg_list, request->num_sge, receives->max_pieces);
	if (anyone_sleeps())
		run_wire();
}

int post_shared(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	LOCKED;

	add_receive(&((struct shared_queue *)srq)->receives, request);
	return 0;
}

int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	struct queue_pair *pair = (struct queue_pair *)qp;
	LOCKED;

	DEMAND(qp->state != IBV_QPS_RESET, "receives are posted from the initial state on");
	add_receive(&pair->own_receives, request);
	if (qp->state == IBV_QPS_ERR)
		break_pair(pair);
	return 0;
}

static void take_inline(struct send *send)
{
	uint8_t *at = send->inlined;

	for (int i = 0; i < send->buffers.count; i++)
		at = mempcpy(at, memory_at(send->buffers.pieces[i].addr),
			     send->buffers.pieces[i].length);
	send->buffers.count = 1;
	send->buffers.pieces[0] =
		(struct ibv_sge){ (uintptr_t)send->inlined, (uint32_t)send->length, 0 };
	counts.inlined++;
}

static void count_request(const struct ibv_qp *qp, const struct send *send)
{
	enum ibv_wr_opcode opcode = send->request.opcode;

	counts.signalled += !!(send->request.send_flags & IBV_SEND_SIGNALED);
	if (!send->length) {
		counts.empty++;
	} else if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM) {
		counts.sends++;
		counts.bytes_sent += send->length;
	} else {
		*(opcode == IBV_WR_RDMA_READ ? &counts.reads : &counts.writes) += 1;
		counts.last_rdma_buffer = memory_at(send->buffers.pieces->addr);
		counts.reads_by_second += opcode == IBV_WR_RDMA_READ &&
					  qp->context->device == manager_context(1)->device;
	}
}

static bool follows_unfenced_read(const struct queue_pair *pair)
{
	for (uint64_t i = pair->posted; i > pair->done; i--) {
		const struct send *send = &pair->sends[(i - 1) % pair->limits.max_send_wr];

		if (send->request.send_flags & IBV_SEND_FENCE)
			break;
		if (send->request.opcode == IBV_WR_RDMA_READ && send->length)
			return true;
	}
	return false;
}

static void add_send(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
	struct queue_pair *pair = (struct queue_pair *)qp;
	bool reads = request->opcode == IBV_WR_RDMA_READ;
	size_t pieces = pair->limits.max_send_sge;
	struct send *send;

	DEMAND(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR,
	       "sends wait for the connection");
	DEMAND(!pair->must_listen || qp->state == IBV_QPS_ERR,
	       "on iWARP the connecting side sends first");
	DEMAND(pair->posted - pair->freed < pair->limits.max_send_wr,
	       "a send queue never overflows");
	send = &pair->sends[pair->posted++ % pair->limits.max_send_wr];
	send->request = *request;
	send->waited = false;
	send->length =
		take_buffers(&send->buffers, request->wr_id, request->sg_list, request->num_sge,
			     reads ? min_size(pieces, (size_t)device.limits.max_sge_rd) : pieces);
	DEMAND(send->length <= device.max_message, "a message is within max_msg_sz");
	if (request->send_flags & IBV_SEND_INLINE) {
		DEMAND(!reads && send->length <= pair->limits.max_inline_data,
		       "inline data is within what was granted");
		take_inline(send);
	}
	DEMAND(!device.demands_fences || request->opcode != IBV_WR_RDMA_WRITE || !send->length ||
		       !follows_unfenced_read(pair),
	       "only a fence keeps a write from changing what an earlier read returns");
	count_request(qp, send);
	if (list_empty(&pair->entry))
		list_append(&busy_pairs, &pair->entry);
	if (qp->state == IBV_QPS_ERR)
		break_pair(pair);
}

int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	LOCKED;

	counts.doorbells++;
	for (; request; request = request->next)
		add_send(qp, request);
	if (anyone_sleeps())
		run_wire();
	return 0;
}
