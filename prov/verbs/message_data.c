/*
 * The transfers of an FI_EP_MSG endpoint. Work requests complete in the order in
 * which they were posted, so one completion retires every send before it.
 */
#include <stdlib.h>

#include "object/request.h"
#include "verbs/message.h"

static void report(struct verbs_endpoint *endpoint, const struct verbs_operation *operation,
		   struct fi_cq_err_entry *result)
{
	result->op_context = operation->context;
	result->src_addr = FI_ADDR_NOTAVAIL;
	endpoint_report(&endpoint->endpoint, operation->flags, result);
}

static bool is_silent_inject(uint64_t flags)
{
	return (flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

static void retire_transmit(struct verbs_endpoint *endpoint, int error, int status)
{
	struct verbs_sends *sends = &endpoint->sends;
	struct verbs_operation operation = endpoint->transmits[sends->retired++ % sends->depth];
	struct fi_cq_err_entry result = { .flags = operation.flags & COMPLETION_FLAGS,
					  .len = operation.length,
					  .prov_errno = status };

	if (error && error != -FI_ECANCELED)
		endpoint->cause = error;
	if (!operation.flags)
		return;
	if (error) {
		result.err = endpoint->cause ? -endpoint->cause : -error;
		endpoint->cause = 0;
	}
	endpoint->injects -= is_silent_inject(operation.flags);
	report(endpoint, &operation, &result);
}

static void retire_receive(struct verbs_endpoint *endpoint, struct fi_cq_err_entry *result)
{
	struct verbs_operation operation =
		endpoint->receives[endpoint->receives_retired++ % endpoint->receive_depth];

	if (result->flags & FI_REMOTE_CQ_DATA)
		operation.flags |= FI_COMPLETION;
	report(endpoint, &operation, result);
}

static void complete_receive(struct verbs_endpoint *endpoint, const struct ibv_wc *completion,
			     int error)
{
	struct fi_cq_err_entry result = { .flags = FI_MSG | FI_RECV,
					  .err = -error,
					  .prov_errno = (int)completion->status };

	if (!error) {
		result.len = completion->byte_len;
		if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
			result.flags = FI_RMA | FI_REMOTE_WRITE;
		if (completion->wc_flags & IBV_WC_WITH_IMM) {
			result.flags |= FI_REMOTE_CQ_DATA;
			result.data = be32toh(completion->imm_data);
		}
	}
	retire_receive(endpoint, &result);
}

void verbs_message_complete(struct verbs_queue *queue, const struct ibv_wc *completion)
{
	struct verbs_endpoint *endpoint = container_of(queue, struct verbs_endpoint, queue);
	int error = completion->status ? verbs_completion_error(completion) : 0;

	if (unlikely(queue->failure_reported))
		return;
	endpoint->heard = true;
	endpoint->must_listen = false;
	/* Data may overtake the message that confirms the connection. */
	if (unlikely(endpoint->phase == MESSAGE_ACCEPTING) && !error)
		verbs_message_connected(endpoint, NULL);
	if (completion->wr_id & 1) {
		while (verbs_message_id(endpoint->sends.retired) != completion->wr_id)
			retire_transmit(endpoint, 0, 0);
		retire_transmit(endpoint, error, (int)completion->status);
	} else {
		complete_receive(endpoint, completion, error);
	}
	if (unlikely(error))
		verbs_message_ended(endpoint, error == -FI_ECANCELED ? -FI_ECONNRESET : error,
				    NULL);
}

void verbs_message_abandon(struct verbs_endpoint *endpoint, int error)
{
	struct fi_cq_err_entry result = { .flags = FI_MSG | FI_RECV, .err = -error };

	while (verbs_sends_outstanding(&endpoint->sends))
		retire_transmit(endpoint, error, 0);
	while (endpoint->receives_retired != endpoint->receives_posted)
		retire_receive(endpoint, &result);
}

static int submit(struct verbs_endpoint *endpoint, struct ibv_send_wr *request,
		  struct verbs_operation operation)
{
	struct verbs_sends *sends = &endpoint->sends;
	int error;

	endpoint->transmits[sends->posted % sends->depth] = operation;
	request->wr_id = verbs_message_id(sends->posted);
	error = verbs_sends_post(sends, request);
	if (unlikely(error))
		return refuse(endpoint->device->provider, FI_LOG_EP_DATA, error,
			      "%s refuses a request: %s\n", endpoint->device->name,
			      fi_strerror(-error));
	endpoint->must_listen = false;
	endpoint->injects += is_silent_inject(operation.flags);
	return 0;
}

void verbs_message_probe(struct verbs_endpoint *endpoint)
{
	struct ibv_send_wr probe = verbs_probe();

	if (verbs_sends_need_probe(&endpoint->sends) && !endpoint->must_listen)
		submit(endpoint, &probe, (struct verbs_operation){ 0 });
}

/* Returns the count. Empty buffers are left out: some devices read a length of 0 as 2 GiB. */
static int describe(const struct verbs_endpoint *endpoint, const struct request *call,
		    struct ibv_sge *pieces)
{
	size_t left = call->length; /* a read may be shorter than its buffers */
	const struct region_table *regions = &endpoint->endpoint.domain->regions;
	int used = 0;

	for (size_t i = 0; i < call->count; i++) {
		/* The NIC checks where the buffer ends: a message may never get that far. */
		const struct region *region =
			call->descriptors
				? region_of(regions, call->descriptors[i], call->iov[i].iov_base, 0)
				: NULL;
		size_t length = min_size(call->iov[i].iov_len, left);

		if (!length)
			continue;
		if (!region || !region->registration)
			return -FI_EINVAL;
		pieces[used++] = (struct ibv_sge){
			(uintptr_t)call->iov[i].iov_base, (uint32_t)length,
			((const struct verbs_region *)region->registration)->mr->lkey
		};
		left -= length;
	}
	return used;
}

static int refuse_unregistered(const struct verbs_endpoint *endpoint)
{
	return refuse(endpoint->device->provider, FI_LOG_EP_DATA, -FI_EINVAL,
		      "a buffer has no descriptor, or lies outside its region; under FI_MR_LOCAL, "
		      "register it and pass "
		      "fi_mr_desc()\n");
}

/* Copies a short payload: into `small` if it can go inline, and else into the slot's buffer. */
static int copy_payload(struct verbs_endpoint *endpoint, const struct request *call, uint8_t *small,
			struct ibv_send_wr *request)
{
	const struct verbs_sends *sends = &endpoint->sends;
	size_t length = call->length;
	uint8_t *copy = small;
	uint32_t key = 0;

	if (length <= sends->inline_size) {
		request->send_flags |= IBV_SEND_INLINE;
	} else {
		int error = endpoint->bounces
				    ? 0
				    : verbs_block_add(endpoint->device,
						      (size_t)sends->depth * MESSAGE_INJECT_SIZE,
						      &endpoint->bounces);

		if (error)
			return error;
		copy = (uint8_t *)endpoint->bounces->memory +
		       (size_t)(sends->posted % sends->depth) * MESSAGE_INJECT_SIZE;
		key = endpoint->bounces->mr->lkey;
	}
	iov_gather(copy, call->iov, call->count);
	*request->sg_list = (struct ibv_sge){ (uintptr_t)copy, (uint32_t)length, key };
	request->num_sge = length > 0;
	return 0;
}

static enum ibv_wr_opcode opcode_of(uint64_t flags)
{
	if (flags & FI_READ)
		return IBV_WR_RDMA_READ;
	if (flags & FI_REMOTE_CQ_DATA)
		return flags & FI_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
	return flags & FI_SEND ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
}

static int post_transmit(struct verbs_endpoint *endpoint, const struct request *call)
{
	uint64_t flags = endpoint_tx_flags(&endpoint->endpoint, call->flags);
	size_t length = call->length;
	struct verbs_operation operation = { call->context, flags, length };
	struct fi_rma_iov range = call->remote ? call->remote->ranges[0] : (struct fi_rma_iov){ 0 };
	/* An ACK may precede the data's placement, so FI_DELIVERY_COMPLETE adds an empty read. */
	bool confirm = (flags & FI_DELIVERY_COMPLETE) && !(flags & FI_READ);
	struct ibv_sge pieces[IOV_LIMIT];
	uint8_t small[VERBS_INLINE_LIMIT];
	struct ibv_send_wr request = { .sg_list = pieces,
				       .opcode = opcode_of(flags),
				       .send_flags = flags & FI_FENCE ? IBV_SEND_FENCE : 0,
				       .imm_data = htobe32((uint32_t)call->data),
				       .wr.rdma = { range.addr, (uint32_t)range.key } };
	int error = 0;

	if (unlikely(endpoint->phase != MESSAGE_CONNECTED))
		return -FI_ENOTCONN;
	if (unlikely(verbs_sends_outstanding(&endpoint->sends) + confirm >= endpoint->sends.depth))
		return -FI_EAGAIN;
	request.num_sge = describe(endpoint, call, pieces);
	if (!(flags & FI_READ) && length <= MESSAGE_INJECT_SIZE &&
	    ((flags & FI_INJECT) || request.num_sge < 0 || length <= endpoint->sends.inline_size))
		error = copy_payload(endpoint, call, small, &request);
	else if (request.num_sge < 0)
		error = refuse_unregistered(endpoint);
	if (!error && confirm) {
		error = submit(endpoint, &request, (struct verbs_operation){ 0 });
		request = (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ };
	}
	if ((flags & FI_COMPLETION) || endpoint->endpoint.counters[COUNT_SEND] ||
	    endpoint->endpoint.counters[COUNT_WRITE] || endpoint->endpoint.counters[COUNT_READ])
		request.send_flags |= IBV_SEND_SIGNALED;
	return error ? error : submit(endpoint, &request, operation);
}

static int post_receive(struct verbs_endpoint *endpoint, const struct request *call)
{
	struct ibv_sge pieces[IOV_LIMIT];
	struct ibv_recv_wr request = { .sg_list = pieces }, *refused;
	int error;

	if (unlikely(endpoint->queue.failure_reported))
		return -FI_EIO;
	if (unlikely(endpoint->receives_posted - endpoint->receives_retired ==
		     endpoint->receive_depth))
		return -FI_EAGAIN;
	request.num_sge = describe(endpoint, call, pieces);
	if (unlikely(request.num_sge < 0))
		return refuse_unregistered(endpoint);
	error = -abs(ibv_post_recv(endpoint->sends.qp, &request, &refused));
	if (unlikely(error))
		return refuse(endpoint->device->provider, FI_LOG_EP_DATA, error,
			      "%s refuses a receive: %s\n", endpoint->device->name,
			      fi_strerror(-error));
	endpoint->receives[endpoint->receives_posted++ % endpoint->receive_depth] =
		(struct verbs_operation){ .context = call->context,
					  .flags = call->flags | endpoint->endpoint.rx_always };
	return 0;
}

/* Checks only the limits that the device adds to those of every endpoint. */
int verbs_message_submit(struct endpoint *base, const struct request *request)
{
	struct verbs_endpoint *endpoint = container_of(base, struct verbs_endpoint, endpoint);
	const struct remote *remote = request->remote;

	if (unlikely(request->count > verbs_message_iov_limit(endpoint->device->limits)))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a vector of %zu elements is over the iov_limit\n", request->count);
	if (request->flags & FI_RECV)
		return post_receive(endpoint, request);
	/* fi_setname may have moved the endpoint to another port since its sizes were set. */
	if (unlikely(request->length > endpoint->port->attributes.max_msg_sz))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EMSGSIZE,
			      "%zu bytes are over the port's limit\n", request->length);
	if (remote && unlikely(remote->range_count != 1))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the rma_iov_limit is 1, and %zu ranges were given\n",
			      remote->range_count);
	if (remote && unlikely(remote->ranges->key > UINT32_MAX && request->length))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the key is not one that fi_mr_key gave for such a region\n");
	return post_transmit(endpoint, request);
}
