/* Carries out the double's requests, in order, and checks every key as the data moves. */
#include "pair.h"

/* Not a status: the request is tried again later. */
#define WAITS (-1)

struct list busy_pairs = { &busy_pairs, &busy_pairs };
static enum wire wire;

static void end_send(struct queue_pair *pair, enum ibv_wc_status status)
{
	const struct ibv_send_wr *request =
		&pair->sends[pair->done++ % pair->limits.max_send_wr].request;
	struct ibv_wc completion = { request->wr_id, status, .qp_num = pair->base.qp_num };

	if (status || (request->send_flags & IBV_SEND_SIGNALED))
		complete(pair->base.send_cq,
			 (struct entry){ completion, &pair->freed, pair->done });
}

static const struct buffers *next_receive(const struct receives *receives)
{
	return receives->taken == receives->posted
		       ? NULL
		       : &receives->ring[receives->taken % receives->size];
}

static void end_receive(struct queue_pair *pair, struct ibv_wc completion)
{
	completion.wr_id = next_receive(pair->receives)->id;
	completion.qp_num = pair->base.qp_num;
	pair->receives->taken++;
	complete(pair->base.recv_cq, (struct entry){ .completion = completion });
}

void break_pair(struct queue_pair *pair)
{
	pair->base.state = IBV_QPS_ERR;
	while (pair->done != pair->posted)
		end_send(pair, IBV_WC_WR_FLUSH_ERR);
	while (next_receive(&pair->own_receives))
		end_receive(pair, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR });
}

static void check_keys(const struct queue_pair *pair, const struct buffers *buffers,
		       unsigned access)
{
	for (const struct ibv_sge *piece = buffers->pieces;
	     piece < buffers->pieces + buffers->count; piece++)
		DEMAND(permits(pair->base.pd, piece->lkey, piece->addr, piece->length, access),
		       "a buffer is registered, with the rights it needs, while its request lasts");
}

/* Skips `offset` bytes of the destination. False if the rest is too short. */
static bool copy(const struct buffers *to, size_t offset, const struct buffers *from)
{
	int target = 0;

	for (int source = 0; source < from->count; source++) {
		for (size_t at = 0, length; at < from->pieces[source].length; at += length) {
			while (target < to->count && offset >= to->pieces[target].length)
				offset -= to->pieces[target++].length;
			if (target == to->count)
				return false;
			length = min_size(from->pieces[source].length - at,
					  to->pieces[target].length - offset);
			memmove(memory_at(to->pieces[target].addr) + offset,
				memory_at(from->pieces[source].addr) + at, length);
			offset += length;
		}
	}
	return true;
}

static void place(struct queue_pair *pair)
{
	if (pair->unplaced.bytes)
		memcpy(memory_at(pair->unplaced.range.addr), pair->unplaced.bytes,
		       pair->unplaced.range.length);
	free(pair->unplaced.bytes);
	pair->unplaced.bytes = NULL;
}

static int access_memory(struct queue_pair *peer, const struct send *send)
{
	bool reads = send->request.opcode == IBV_WR_RDMA_READ;
	unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	struct ibv_sge range = { send->request.wr.rdma.remote_addr, (uint32_t)send->length,
				 send->request.wr.rdma.rkey };
	struct buffers local = send->buffers, remote = { .count = 1 };

	if (!(peer->access & access) || (range.length && wire >= WIRE_DYING) ||
	    (range.length && !permits(peer->base.pd, range.lkey, range.addr, range.length, access)))
		return IBV_WC_REM_ACCESS_ERR;
	if (range.length)
		range.addr = translate(range.lkey, range.addr);
	remote.pieces[0] = range;
	for (int i = 0; i < local.count && !(send->request.send_flags & IBV_SEND_INLINE); i++)
		local.pieces[i].addr = translate(local.pieces[i].lkey, local.pieces[i].addr);
	if (device.places_late && !reads && range.length) {
		peer->unplaced.range = range;
		peer->unplaced.bytes = zeroed(range.length);
		remote.pieces->addr = (uintptr_t)peer->unplaced.bytes;
	}
	copy(reads ? &local : &remote, 0, reads ? &remote : &local);
	return IBV_WC_SUCCESS;
}

static int deliver(struct queue_pair *peer, struct send *send)
{
	enum ibv_wr_opcode opcode = send->request.opcode;
	size_t header = peer->base.qp_type == IBV_QPT_UD ? sizeof(struct ibv_grh) : 0;
	const struct buffers *receive = next_receive(peer->receives);
	struct ibv_wc completion = { .opcode = IBV_WC_RECV,
				     .byte_len = (uint32_t)(header + send->length),
				     .imm_data = send->request.imm_data,
				     .wc_flags = opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM };

	if (opcode == IBV_WR_RDMA_READ || opcode == IBV_WR_RDMA_WRITE)
		return access_memory(peer, send);
	DEMAND(!device.iwarp || (receive && opcode == IBV_WR_SEND),
	       "on iWARP a send finds a receive, and has no immediate data");
	if (!receive) {
		counts.not_ready += !send->waited;
		send->waited = true;
		return WAITS;
	}
	if (wire == WIRE_BARE)
		return IBV_WC_REM_OP_ERR;
	check_keys(peer, receive, IBV_ACCESS_LOCAL_WRITE);
	if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		completion.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		if (access_memory(peer, send))
			return IBV_WC_REM_ACCESS_ERR;
	} else if (!copy(receive, header, &send->buffers)) {
		completion.status = IBV_WC_LOC_LEN_ERR;
	}
	end_receive(peer, completion);
	return completion.status ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS;
}

static int carry_out(struct queue_pair *pair, struct send *send)
{
	const unsigned sink = IBV_ACCESS_LOCAL_WRITE | (device.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	bool datagram = pair->base.qp_type == IBV_QPT_UD;
	struct queue_pair *peer = find_pair(datagram ? send->request.wr.ud.remote_qpn : pair->peer);
	int status;

	if (!(send->request.send_flags & IBV_SEND_INLINE))
		check_keys(pair, &send->buffers,
			   send->request.opcode == IBV_WR_RDMA_READ ? sink : 0);
	if (datagram) {
		if (peer && peer->base.qp_type == IBV_QPT_UD && wire != WIRE_CUT)
			deliver(peer, send);
		return IBV_WC_SUCCESS;
	}
	if (wire == WIRE_CUT || !peer || peer->base.state == IBV_QPS_ERR)
		return IBV_WC_RETRY_EXC_ERR;
	if (peer->base.state < IBV_QPS_RTR) {
		counts.too_early += send->length && send->request.opcode != IBV_WR_SEND;
		return WAITS;
	}
	if (peer->peer != pair->base.qp_num)
		return IBV_WC_RETRY_EXC_ERR;
	DEMAND(device.iwarp || pair->reads_made <= peer->reads_served,
	       "a queue pair makes no more reads at once than its peer serves");
	DEMAND(peer->base.context->device == pair->base.context->device,
	       "each adapter has a network of its own");
	peer->must_listen = false;
	place(peer);
	status = deliver(peer, send);
	counts.refused_accesses += status == IBV_WC_REM_ACCESS_ERR;
	if (status > 0)
		break_pair(peer);
	return status;
}

void run_wire(void)
{
	if (wire == WIRE_HELD)
		return;
	list_for_each_safe(&busy_pairs, struct queue_pair, pair, entry) {
		while (pair->done != pair->posted && !pair->stalled) {
			int status = carry_out(pair,
					       &pair->sends[pair->done % pair->limits.max_send_wr]);

			if (status == WAITS)
				break;
			end_send(pair, (enum ibv_wc_status)status);
			if (status)
				break_pair(pair);
			if (device.slow)
				break;
		}
		if (pair->done == pair->posted)
			list_remove(&pair->entry);
	}
}

void set_wire(enum wire state)
{
	LOCKED;

	wire = state;
	run_wire();
}
