/*
 * The transfers of an FI_EP_MSG endpoint, and its regions. Requests complete in the order in which
 * they were posted, so one completion retires every send before it.
 */
#include <stdlib.h>

#include "verbs/message.h"

#define TRANSMIT_FLAGS                                                                             \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE | \
	 FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)
#define RECEIVE_FLAGS (FI_COMPLETION | FI_MORE)

#define SEND (FI_MSG | FI_SEND)
#define WRITE (FI_RMA | FI_WRITE)
#define READ (FI_RMA | FI_READ)

/* Any transmit call. */
struct call {
	uint64_t kind;
	const struct iovec *iov;
	void **descriptors;
	size_t count;
	void *context;
	uint64_t data;
	uint64_t address;
	uint64_t key;
};

int verbs_open_mr(struct mr *mr)
{
	struct verbs_device *device = mr->domain->device;
	int access = 0;

	if (!verbs_registers_regions(mr->domain))
		return 0;
	if (mr->region->count > 1)
		return refuse(device->provider, FI_LOG_MR, -FI_EINVAL,
			      "a region for FI_EP_MSG is one buffer\n");
	/* An empty region needs no device, and its key must be no rkey. */
	mr->fid.key = UINT64_C(1) << 62 | (uintptr_t)mr;
	if (!mr->region->length)
		return 0;
	if (mr->region->access & (FI_RECV | FI_READ | FI_REMOTE_WRITE))
		access |= IBV_ACCESS_LOCAL_WRITE;
	if ((mr->region->access & FI_REMOTE_WRITE) ||
	    ((mr->region->access & FI_READ) && device->ports.items->iwarp))
		access |= IBV_ACCESS_REMOTE_WRITE;
	if (mr->region->access & FI_REMOTE_READ)
		access |= IBV_ACCESS_REMOTE_READ;
	mr->region->registration =
		verbs_register(device, mr->region->iov->iov_base, mr->region->length, access);
	if (!mr->region->registration)
		return verbs_refuse_memory(device, "a region", mr->region->length, verbs_errno());
	mr->fid.key = ((struct ibv_mr *)mr->region->registration)->rkey;
	return 0;
}

void verbs_close_mr(struct mr *mr)
{
	if (mr->region->registration)
		ibv_dereg_mr(mr->region->registration);
}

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
	if (unlikely(endpoint->phase == MESSAGE_ACCEPTING) && !error) {
		rdma_notify(endpoint->id, IBV_EVENT_COMM_EST);
		verbs_message_connected(endpoint, NULL);
	}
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

/*
 * Empty buffers are left out: some devices read a length of 0 as 2 GiB. A receive's NULL buffer
 * counts as empty. Returns the count.
 */
static int describe(const struct iovec *iov, void **descriptors, size_t count, bool receives,
		    struct ibv_sge *pieces)
{
	int used = 0;

	for (size_t i = 0; i < count; i++) {
		const struct region *region = descriptors ? descriptors[i] : NULL;

		if (!iov[i].iov_len || (receives && !iov[i].iov_base))
			continue;
		if (!region || !region->registration)
			return -FI_EINVAL;
		pieces[used++] =
			(struct ibv_sge){ (uintptr_t)iov[i].iov_base, (uint32_t)iov[i].iov_len,
					  ((const struct ibv_mr *)region->registration)->lkey };
	}
	return used;
}

static int refuse_unregistered(const struct verbs_endpoint *endpoint)
{
	return refuse(endpoint->device->provider, FI_LOG_EP_DATA, -FI_EINVAL,
		      "a buffer has no descriptor; under FI_MR_LOCAL, register it and pass "
		      "fi_mr_desc()\n");
}

/* Copies a short payload: into `small` if it can go inline, and else into the slot's buffer. */
static int copy_payload(struct verbs_endpoint *endpoint, const struct call *call, size_t length,
			uint8_t *small, struct ibv_send_wr *request)
{
	const struct verbs_sends *sends = &endpoint->sends;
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
	iov_gather(copy, call->iov, call->count, 0, length);
	*request->sg_list = (struct ibv_sge){ (uintptr_t)copy, (uint32_t)length, key };
	request->num_sge = length > 0;
	return 0;
}

static enum ibv_wr_opcode opcode_of(uint64_t kind, uint64_t flags)
{
	if (kind == READ)
		return IBV_WR_RDMA_READ;
	if (flags & FI_REMOTE_CQ_DATA)
		return kind == SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
	return kind == SEND ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
}

static int post_transmit(struct verbs_endpoint *endpoint, const struct call *call, size_t length,
			 uint64_t flags)
{
	struct verbs_operation operation = { call->context, flags | call->kind, length };
	/* An acknowledgement may precede the data's placement. The answer to a read cannot. */
	bool confirm = (flags & FI_DELIVERY_COMPLETE) && call->kind != READ;
	struct ibv_sge pieces[IOV_LIMIT];
	uint8_t small[VERBS_INLINE_LIMIT];
	struct ibv_send_wr request = { .sg_list = pieces,
				       .opcode = opcode_of(call->kind, flags),
				       .send_flags = flags & FI_FENCE ? IBV_SEND_FENCE : 0,
				       .imm_data = htobe32((uint32_t)call->data),
				       .wr.rdma = { call->address, (uint32_t)call->key } };
	int error = 0;

	if (unlikely(endpoint->phase != MESSAGE_CONNECTED))
		return -FI_ENOTCONN;
	if (unlikely(verbs_sends_outstanding(&endpoint->sends) + confirm >= endpoint->sends.depth))
		return -FI_EAGAIN;
	request.num_sge = describe(call->iov, call->descriptors, call->count, false, pieces);
	if (call->kind != READ && length <= MESSAGE_INJECT_SIZE &&
	    ((flags & FI_INJECT) || request.num_sge < 0 || length <= endpoint->sends.inline_size))
		error = copy_payload(endpoint, call, length, small, &request);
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

static int check_call(const struct verbs_endpoint *endpoint, uint64_t direction,
		      const struct iovec *iov, size_t count, uint64_t unknown_flags)
{
	const struct endpoint *base = &endpoint->endpoint;

	if (unlikely(!base->enabled))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EOPBADSTATE,
			      "the endpoint is not enabled; call fi_enable first\n");
	if (unlikely((base->caps & direction) != direction))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EOPNOTSUPP,
			      "the endpoint was opened without the capability for that call\n");
	if (unlikely(count > verbs_message_iov_limit(endpoint->device->limits)))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a vector of %zu elements is over the iov_limit\n", count);
	if (unlikely(count && !iov))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a vector with elements is NULL\n");
	if (unlikely(unknown_flags & ~COMPLETION_FLAGS))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EBADFLAGS,
			      "flags %#llx do not apply to a queue pair\n",
			      (unsigned long long)(unknown_flags & ~COMPLETION_FLAGS));
	return 0;
}

static struct verbs_endpoint *endpoint_at(struct fid_ep *fid)
{
	return container_of(handle_of(fid)->endpoint, struct verbs_endpoint, endpoint);
}

static ssize_t transmit(struct fid_ep *fid, const struct call *call, uint64_t flags)
{
	struct verbs_endpoint *endpoint = endpoint_at(fid);
	struct endpoint *base = &endpoint->endpoint;
	enum transfer_kind kind = call->kind == SEND ? TRANSFER_MSG : TRANSFER_RMA;
	int error =
		check_call(endpoint, call->kind, call->iov, call->count, flags & ~TRANSMIT_FLAGS);
	size_t length,
		limit = min_size(base->max_size[kind], endpoint->port->attributes.max_msg_sz);

	if (unlikely(error))
		return error;
	if (call->kind == READ)
		flags &= ~FI_INJECT;
	if (flags & FI_INJECT)
		limit = min_size(base->inject_size[kind], MESSAGE_INJECT_SIZE);
	if (unlikely(iov_has_null(call->iov, call->count)))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "a buffer with a length is NULL\n");
	length = iov_length(call->iov, call->count);
	if (unlikely(length > limit))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EMSGSIZE,
			      "a transfer of %zu bytes is over the %s of %zu\n", length,
			      flags & FI_INJECT ? "inject_size" : "max_msg_size", limit);
	if (unlikely(call->key > UINT32_MAX && length))
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the key is not one that fi_mr_key gave for such a region\n");
	worker_enter(base->worker);
	error = post_transmit(endpoint, call, length, flags & TRANSMIT_FLAGS);
	worker_leave(base->worker);
	return error;
}

/* The flags of a call that has none of its own. */
static uint64_t usual_flags(struct fid_ep *fid)
{
	return (handle_of(fid)->tx_flags & TRANSMIT_FLAGS & ~FI_REMOTE_CQ_DATA) |
	       handle_of(fid)->endpoint->tx_always;
}

static ssize_t transmit_buffer(struct fid_ep *fid, struct call call, const void *buffer,
			       size_t length, void *descriptor, uint64_t flags)
{
	struct iovec iov = { (void *)buffer, length };

	call.iov = &iov;
	call.descriptors = &descriptor;
	call.count = 1;
	return transmit(fid, &call, flags);
}

static ssize_t send_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct call call = { SEND,
			     message->msg_iov,
			     message->desc,
			     message->iov_count,
			     message->context,
			     .data = message->data };

	return transmit(fid, &call, flags | handle_of(fid)->endpoint->tx_always);
}

static ssize_t send_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			   size_t count, fi_addr_t peer, void *context)
{
	struct call call = { SEND, iov, descriptors, count, .context = context };

	return transmit(fid, &call, usual_flags(fid));
}

static ssize_t send_buffer(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			   fi_addr_t peer, void *context)
{
	return transmit_buffer(fid, (struct call){ SEND, .context = context }, buffer, length,
			       descriptor, usual_flags(fid));
}

static ssize_t send_data(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			 uint64_t data, fi_addr_t peer, void *context)
{
	return transmit_buffer(fid, (struct call){ SEND, .context = context, .data = data }, buffer,
			       length, descriptor, usual_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer)
{
	return transmit_buffer(fid, (struct call){ .kind = SEND }, buffer, length, NULL, FI_INJECT);
}

static ssize_t inject_data(struct fid_ep *fid, const void *buffer, size_t length, uint64_t data,
			   fi_addr_t peer)
{
	return transmit_buffer(fid, (struct call){ SEND, .data = data }, buffer, length, NULL,
			       FI_INJECT | FI_REMOTE_CQ_DATA);
}

static int post_receive(struct verbs_endpoint *endpoint, const struct fi_msg *message,
			uint64_t flags)
{
	struct ibv_sge pieces[IOV_LIMIT];
	struct ibv_recv_wr request = { .sg_list = pieces }, *refused;
	int error;

	if (unlikely(endpoint->queue.failure_reported))
		return -FI_EIO;
	if (unlikely(endpoint->receives_posted - endpoint->receives_retired ==
		     endpoint->receive_depth))
		return -FI_EAGAIN;
	request.num_sge =
		describe(message->msg_iov, message->desc, message->iov_count, true, pieces);
	if (unlikely(request.num_sge < 0))
		return refuse_unregistered(endpoint);
	error = -abs(ibv_post_recv(endpoint->sends.qp, &request, &refused));
	if (unlikely(error))
		return refuse(endpoint->device->provider, FI_LOG_EP_DATA, error,
			      "%s refuses a receive: %s\n", endpoint->device->name,
			      fi_strerror(-error));
	endpoint->receives[endpoint->receives_posted++ % endpoint->receive_depth] =
		(struct verbs_operation){ .context = message->context, .flags = flags };
	return 0;
}

static ssize_t receive_message(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
	struct verbs_endpoint *endpoint = endpoint_at(fid);
	struct endpoint *base = &endpoint->endpoint;
	/* Remote CQ data takes a receive even where messages are not in use. */
	int error = check_call(endpoint, base->caps & FI_REMOTE_WRITE ? 0 : FI_RECV,
			       message->msg_iov, message->iov_count, flags & ~RECEIVE_FLAGS);

	if (unlikely(error))
		return error;
	worker_enter(base->worker);
	error = post_receive(endpoint, message, flags | base->rx_always);
	worker_leave(base->worker);
	return error;
}

static ssize_t receive_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			      size_t count, fi_addr_t peer, void *context)
{
	struct fi_msg message = { iov, descriptors, count, peer, context, 0 };

	return receive_message(fid, &message, handle_of(fid)->rx_flags & RECEIVE_FLAGS);
}

static ssize_t receive_buffer(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			      fi_addr_t peer, void *context)
{
	return receive_vector(fid, &(struct iovec){ buffer, length }, &descriptor, 1, peer,
			      context);
}

struct fi_ops_msg verbs_message_ops = {
	.size = sizeof(verbs_message_ops),
	.recv = receive_buffer,
	.recvv = receive_vector,
	.recvmsg = receive_message,
	.send = send_buffer,
	.sendv = send_vector,
	.sendmsg = send_message,
	.inject = inject,
	.senddata = send_data,
	.injectdata = inject_data,
};

static ssize_t access_message(struct fid_ep *fid, uint64_t kind, const struct fi_msg_rma *message,
			      uint64_t flags)
{
	struct endpoint *base = handle_of(fid)->endpoint;
	struct call call = { kind,
			     message->msg_iov,
			     message->desc,
			     message->iov_count,
			     message->context,
			     .data = message->data };

	if (message->rma_iov_count != 1)
		return refuse(base->provider, FI_LOG_EP_DATA, -FI_EINVAL,
			      "the rma_iov_limit is 1, and %zu ranges were given\n",
			      message->rma_iov_count);
	call.address = message->rma_iov->addr;
	call.key = message->rma_iov->key;
	return transmit(fid, &call, flags | base->tx_always);
}

static ssize_t read_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return access_message(fid, READ, message, flags);
}

static ssize_t write_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
	return access_message(fid, WRITE, message, flags);
}

static ssize_t read_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			   size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			   void *context)
{
	struct call call = { READ, iov, descriptors, count, context, 0, address, key };

	return transmit(fid, &call, usual_flags(fid));
}

static ssize_t write_vector(struct fid_ep *fid, const struct iovec *iov, void **descriptors,
			    size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			    void *context)
{
	struct call call = { WRITE, iov, descriptors, count, context, 0, address, key };

	return transmit(fid, &call, usual_flags(fid));
}

static ssize_t read_buffer(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
			   fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return read_vector(fid, &(struct iovec){ buffer, length }, &descriptor, 1, peer, address,
			   key, context);
}

static ssize_t write_buffer(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			    fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return write_vector(fid, &(struct iovec){ (void *)buffer, length }, &descriptor, 1, peer,
			    address, key, context);
}

static ssize_t write_data(struct fid_ep *fid, const void *buffer, size_t length, void *descriptor,
			  uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			  void *context)
{
	return transmit_buffer(fid, (struct call){ WRITE, .context = context, data, address, key },
			       buffer, length, descriptor, usual_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_write(struct fid_ep *fid, const void *buffer, size_t length, fi_addr_t peer,
			    uint64_t address, uint64_t key)
{
	return transmit_buffer(fid, (struct call){ WRITE, .address = address, key }, buffer, length,
			       NULL, FI_INJECT);
}

static ssize_t inject_write_data(struct fid_ep *fid, const void *buffer, size_t length,
				 uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key)
{
	return transmit_buffer(fid, (struct call){ WRITE, .data = data, address, key }, buffer,
			       length, NULL, FI_INJECT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma verbs_rma_ops = {
	.size = sizeof(verbs_rma_ops),
	.read = read_buffer,
	.readv = read_vector,
	.readmsg = read_message,
	.write = write_buffer,
	.writev = write_vector,
	.writemsg = write_message,
	.inject = inject_write,
	.writedata = write_data,
	.injectdata = inject_write_data,
};
