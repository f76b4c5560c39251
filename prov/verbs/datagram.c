/*
 * A datagram is one send with no header, copied through buffers of our own on both sides. So
 * nothing needs registering, and datagrams wait for their receives as they would in a socket.
 */
#include "verbs/datagram.h"

#include <stdlib.h>

#include "object/datagram.h"
#include "object/unsupported.h"
#include "verbs/paths.h"
#include "verbs/queue.h"

#define SEND_DEPTH 64
#define RECEIVE_DEPTH 256
#define CLOSE_TIMEOUT (100 * MILLISECOND)

struct verbs_datagram {
	struct datagram datagram;
	struct verbs_device *device;
	const struct verbs_port *port;
	struct verbs_ud_address name;
	struct verbs_paths paths;
	struct verbs_queue queue;
	struct verbs_sends sends;

	/* Receive buffers, which fill in order, and then one for each send slot. */
	struct verbs_block *buffers;
	size_t buffer_size;
	uint32_t receive_depth;
	uint32_t arrived;
	uint32_t delivered;
	uint32_t sizes[RECEIVE_DEPTH]; /* with the route header; 0 for a failure */
	struct poller deliverer;
	struct timer tick;
};

static struct verbs_datagram *datagram_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct verbs_datagram, datagram.endpoint);
}

static uint8_t *buffer_at(const struct verbs_datagram *endpoint, size_t index)
{
	return (uint8_t *)endpoint->buffers->memory + index * endpoint->buffer_size;
}

static void post_receive(struct verbs_datagram *endpoint, uint32_t index)
{
	struct ibv_sge piece = { (uintptr_t)buffer_at(endpoint, index),
				 (uint32_t)endpoint->buffer_size, endpoint->buffers->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &piece, .num_sge = 1 }, *refused;

	if (ibv_post_recv(endpoint->sends.qp, &request, &refused))
		endpoint->queue.broken = true;
}

static bool can_deliver(struct verbs_datagram *endpoint)
{
	return datagram_next(&endpoint->datagram) &&
	       (endpoint->delivered != endpoint->arrived || endpoint->queue.failure_reported);
}

static int deliver(struct poller *poller)
{
	struct verbs_datagram *endpoint = container_of(poller, struct verbs_datagram, deliverer);
	int work = 0;

	for (; can_deliver(endpoint); work = 1) {
		struct datagram_receive *receive = datagram_next(&endpoint->datagram);
		uint32_t index = endpoint->delivered % endpoint->receive_depth;
		size_t length = endpoint->sizes[index] - sizeof(struct ibv_grh);

		if (endpoint->queue.failure_reported) {
			datagram_fail(&endpoint->datagram, receive, -FI_EIO);
			continue;
		}
		if (endpoint->sizes[index] >= sizeof(struct ibv_grh)) {
			struct buffer buffers[IOV_LIMIT];

			region_describe(NULL, buffers, receive->iov, NULL, receive->count);
			buffer_scatter(buffers, receive->count, 0,
				       buffer_at(endpoint, index) + sizeof(struct ibv_grh), length);
			datagram_received(&endpoint->datagram, receive, length, NULL, 0);
		}
		endpoint->delivered++;
		post_receive(endpoint, index);
	}
	return work;
}

static bool arm_deliverer(struct poller *poller)
{
	return !can_deliver(container_of(poller, struct verbs_datagram, deliverer));
}

static void complete(struct verbs_queue *queue, const struct ibv_wc *completion)
{
	struct verbs_datagram *endpoint = container_of(queue, struct verbs_datagram, queue);
	bool sent = completion->wr_id & 1;

	if (sent)
		endpoint->sends.retired = (uint32_t)(completion->wr_id >> 1) + 1;
	else
		endpoint->sizes[endpoint->arrived++ % endpoint->receive_depth] =
			completion->status ? 0 : completion->byte_len;
	/* A datagram that is too long is only dropped. Any other error stops the queue pair. */
	if (completion->status && (sent || completion->status != IBV_WC_LOC_LEN_ERR)) {
		queue->broken = true;
		verbs_queue_check(queue);
	}
}

static void queue_failed(struct verbs_queue *queue)
{
	log_warn(queue->device->provider, FI_LOG_EP_DATA,
		 "a datagram queue pair of %s has failed; see dmesg, and open another endpoint\n",
		 queue->device->name);
}

static void start_tick(struct verbs_datagram *endpoint)
{
	timer_start(endpoint->datagram.endpoint.worker, &endpoint->tick,
		    verbs_tick_period(endpoint->device));
}

static void tick(struct timer *timer)
{
	struct verbs_datagram *endpoint = container_of(timer, struct verbs_datagram, tick);

	verbs_queue_check(&endpoint->queue);
	start_tick(endpoint);
}

static uint64_t send_id(uint32_t number)
{
	return (uint64_t)number << 1 | 1;
}

static int send_datagram(struct datagram *base, const struct request *send)
{
	struct verbs_datagram *endpoint = container_of(base, struct verbs_datagram, datagram);
	struct verbs_sends *sends = &endpoint->sends;
	uint8_t *copy = buffer_at(endpoint, endpoint->receive_depth + sends->posted % sends->depth);
	struct ibv_sge piece = { (uintptr_t)copy, (uint32_t)send->length,
				 endpoint->buffers->mr->lkey };
	struct ibv_send_wr request = { .wr_id = send_id(sends->posted),
				       .sg_list = &piece,
				       .num_sge = send->length > 0,
				       .opcode = IBV_WR_SEND,
				       .send_flags = IBV_SEND_SIGNALED };
	int error;

	if (unlikely(endpoint->queue.failure_reported))
		return -FI_EIO;
	if (unlikely(verbs_paths_are_stale(&endpoint->paths))) {
		verbs_queue_drain(&endpoint->queue);
		if (verbs_sends_outstanding(sends))
			return -FI_EAGAIN;
		verbs_paths_forget(&endpoint->paths);
	}
	error = verbs_paths_direct(&endpoint->paths, send->address, &request);
	if (error)
		return error;
	if (verbs_sends_outstanding(sends) == sends->depth)
		verbs_queue_drain(&endpoint->queue);
	if (verbs_sends_outstanding(sends) == sends->depth)
		return -FI_EAGAIN;
	iov_gather(copy, send->iov, send->count);
	if (send->length <= sends->inline_size)
		request.send_flags |= IBV_SEND_INLINE;
	return verbs_sends_post(sends, &request);
}

static int create_queues(struct verbs_datagram *endpoint)
{
	const struct ibv_device_attr *limits = endpoint->device->limits;
	size_t limit = min_size((size_t)limits->max_qp_wr, (size_t)limits->max_cqe / 2);
	size_t mtu = verbs_port_mtu(endpoint->port);
	uint32_t depth = verbs_queue_depth(SEND_DEPTH, limit);
	uint32_t receives = verbs_queue_depth(RECEIVE_DEPTH, limit);
	struct ibv_qp_init_attr attributes = { .cap = { depth, receives, 1, 1, 0 },
					       .qp_type = IBV_QPT_UD };
	struct ibv_qp_attr receiving = { .qp_state = IBV_QPS_RTR };
	struct ibv_qp_attr sending = { .qp_state = IBV_QPS_RTS };
	int error = verbs_queue_open(&endpoint->queue, endpoint->device, depth + receives);

	endpoint_limit_sizes(&endpoint->datagram.endpoint, mtu, mtu);
	endpoint->receive_depth = receives;
	endpoint->buffer_size = mtu + CACHE_LINE;
	if (!error)
		error = verbs_block_add(endpoint->device,
					(depth + receives) * endpoint->buffer_size,
					&endpoint->buffers);
	if (!error)
		error = verbs_sends_open(&endpoint->sends, &endpoint->queue, endpoint->port,
					 &attributes);
	if (error)
		return error;
	for (uint32_t i = 0; i < receives; i++)
		post_receive(endpoint, i);
	endpoint->name.queue_pair = endpoint->sends.qp->qp_num;
	error = -ibv_modify_qp(endpoint->sends.qp, &receiving, IBV_QP_STATE);
	return error ? error
		     : -ibv_modify_qp(endpoint->sends.qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static int take_address(struct verbs_datagram *endpoint, const struct fi_info *info)
{
	const struct verbs_ports *ports = &endpoint->device->ports;
	struct fi_provider *provider = endpoint->device->provider;
	bool given = info->src_addr && info->src_addrlen == sizeof(endpoint->name);
	struct verbs_ud_address source = { 0 };
	union inet_address address;
	int error;

	if (given)
		memcpy(&source, info->src_addr, sizeof(source));
	for (size_t i = 0; i < ports->count && !endpoint->port; i++) {
		if (!given || verbs_ud_names_port(&source, &ports->items[i]))
			endpoint->port = &ports->items[i];
	}
	if (!endpoint->port)
		return refuse(provider, FI_LOG_EP_CTRL, -FI_EADDRNOTAVAIL,
			      "the source address is not one of %s\n", endpoint->device->name);
	address = endpoint->port->interface.address;
	inet_set_port(&address, source.service);
	error = verbs_paths_open(&endpoint->paths, endpoint->device, endpoint->port, &address);
	endpoint->name = verbs_ud_at_port(endpoint->port, inet_port(&address));
	return error;
}

static int enable(struct endpoint *base)
{
	struct verbs_datagram *endpoint = datagram_of(base);
	int error = verbs_queue_start(&endpoint->queue, base->worker);

	if (!error)
		error = verbs_paths_start(&endpoint->paths, base->worker, base->av,
					  endpoint->name.queue_pair);
	if (error) {
		verbs_queue_stop(&endpoint->queue);
		return error;
	}
	worker_add_poller(base->worker, &endpoint->deliverer);
	start_tick(endpoint);
	return 0;
}

static void disable(struct endpoint *base)
{
	struct verbs_datagram *endpoint = datagram_of(base);

	if (verbs_sends_outstanding(&endpoint->sends))
		verbs_queue_await(&endpoint->queue, send_id(endpoint->sends.posted - 1),
				  clock_now() + CLOSE_TIMEOUT);
	timer_stop(&endpoint->tick);
	worker_remove_poller(&endpoint->deliverer);
	verbs_paths_stop(&endpoint->paths, base->worker);
	verbs_queue_stop(&endpoint->queue);
}

static void destroy(struct endpoint *base)
{
	struct verbs_datagram *endpoint = datagram_of(base);

	if (endpoint->sends.qp)
		ibv_destroy_qp(endpoint->sends.qp);
	verbs_paths_close(&endpoint->paths);
	verbs_queue_close(&endpoint->queue);
	verbs_blocks_free(endpoint->buffers);
	datagram_destroy(&endpoint->datagram);
}

static int get_name(fid_t fid, void *name, size_t *size)
{
	const struct verbs_datagram *endpoint = datagram_of(endpoint_of(fid));

	return endpoint_copy_name(&endpoint->name, sizeof(endpoint->name), name, size);
}

int verbs_open_datagram(struct domain *domain, struct fi_info *info, struct fid_ep **result,
			void *context)
{
	static const struct endpoint_class class = {
		.enable = enable, .disable = disable, .destroy = destroy, DATAGRAM_CLASS
	};
	static struct fi_ops_cm cm_ops = {
		CONNECTIONLESS_CM_OPS,
		.getname = get_name,
		UNSUPPORTED(fi_ops_cm, setname),
		UNSUPPORTED(fi_ops_cm, join),
	};
	struct verbs_datagram *endpoint =
		datagram_new(sizeof(*endpoint), &class, domain, info, context);
	int error;

	if (!endpoint)
		return -FI_ENOMEM;
	endpoint->datagram.endpoint.handle.fid.cm = &cm_ops;
	endpoint->datagram.send = send_datagram;
	endpoint->device = domain->device;
	endpoint->queue.complete = complete;
	endpoint->queue.fail = queue_failed;
	endpoint->deliverer = (struct poller){ .poll = deliver, .arm = arm_deliverer };
	timer_init(&endpoint->tick, tick);
	error = take_address(endpoint, info);
	if (!error)
		error = create_queues(endpoint);
	return endpoint_opened(&endpoint->datagram.endpoint, error, result);
}
