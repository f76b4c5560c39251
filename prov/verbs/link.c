/* Opening, connecting and closing the verbs link and its channels. */
#include <stdio.h>
#include <stdlib.h>

#include "verbs/channel.h"
#include "verbs/verbs.h"

#define RECEIVE_LIMIT 4096
#define BOUNCE_LIMIT 512
#define SEND_BUDGET 4096
/* The least that a queue must hold for credits and signals to keep going round. */
#define QUEUE_LEAST 8

#define EAGER_SIZE ((size_t)16 * 1024)
#define CLOSE_TIMEOUT (100 * MILLISECOND)
#define FLUSH_TIMEOUT (500 * MILLISECOND)

/* The private data of a request and of its answer. */
struct greeting {
	uint64_t magic;
	uint16_t version;
	uint16_t window;
	uint32_t fragment_size;
};

#define GREETING_VERSION 1
static_assert(sizeof(struct greeting) == 16, "the greeting is a wire format");
static_assert(CHANNEL_WINDOW <= FRAGMENT_CREDITS_MASK, "one fragment returns any debt");
static_assert(FRAGMENT_SIZE - FRAGMENT_HEADER_SIZE >= CHANNEL_SEND_MIN, "a send is one fragment");

static struct verbs_link *link_of(struct link *link)
{
	return container_of(link, struct verbs_link, link);
}

static struct greeting make_greeting(const struct verbs_link *link)
{
	return (struct greeting){ htole64(WIRE_MAGIC), htole16(GREETING_VERSION),
				  htole16(link->window), htole32(FRAGMENT_SIZE) };
}

static int read_greeting(struct verbs_channel *channel, const struct verbs_event *event)
{
	struct greeting own = make_greeting(channel->link), greeting;
	union inet_address peer = verbs_address(rdma_get_peer_addr(channel->id));

	memcpy(&greeting, event->data, sizeof(greeting));
	channel->credits = le16toh(greeting.window);
	if (greeting.magic == own.magic && greeting.version == own.version &&
	    greeting.fragment_size == own.fragment_size && channel->credits)
		return 0;
	return refuse(channel->link->device->provider, FI_LOG_EP_CTRL, -EPROTO,
		      "the peer at %s speaks another protocol; every process of a job must use the "
		      "same libfabric and endpoint type\n",
		      inet_host_text(&peer).text);
}

void verbs_channel_fail(struct verbs_channel *channel, int error)
{
	if (channel->phase == VERBS_DOWN)
		return;
	channel->phase = VERBS_DOWN;
	link_channel_down(&channel->channel, error);
}

/* Posts one more request, in the slot that is kept for it if need be, and waits for that. */
static void await_marker(struct verbs_channel *channel)
{
	struct ibv_send_wr marker = verbs_probe();
	uint32_t number = channel->sends.posted;

	marker.wr_id = verbs_send_id(channel, number);
	if (verbs_sends_post(&channel->sends, &marker))
		return;
	channel->slots[number % CHANNEL_DEPTH] = (struct verbs_slot){ 0 };
	channel->link->outstanding++;
	verbs_queue_await(&channel->link->queue, marker.wr_id, clock_now() + FLUSH_TIMEOUT);
}

/*
 * Gives the last frames, such as a goodbye, one round trip. One timeout covers all unresponsive
 * peers, so that close does not wait once for each.
 */
static void flush_before_close(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;
	uint64_t start = clock_now();

	if (!verbs_sends_outstanding(&channel->sends) || !verbs_channel_has_room(channel))
		return;
	verbs_channel_probe(channel);
	verbs_queue_await(&link->queue, verbs_send_id(channel, channel->sends.posted - 1),
			  start + link->close_timeout);
	link->close_timeout -= min_size(link->close_timeout, clock_now() - start);
}

/*
 * Destroying a queue pair discards its completions, and with them the shared receives that it has
 * taken, so they are collected first. Not every device reports "last WQE reached", but all of them
 * flush a request.
 */
static void destroy_queue_pair(struct verbs_channel *channel)
{
	if (channel->connected) {
		verbs_sends_abort(&channel->sends);
		await_marker(channel);
	}
	hash_remove(&channel->link->by_queue_pair, &channel->node);
	ibv_destroy_qp(channel->sends.qp);
	verbs_channel_retire(channel, channel->sends.posted);
	verbs_queue_forget(&channel->link->queue, (uint32_t)verbs_send_id(channel, 0));
}

static void close_channel(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct verbs_link *link = channel->link;

	flush_before_close(channel);
	channel->phase = VERBS_DOWN;
	if (channel->connected)
		rdma_disconnect(channel->id);
	if (channel->sends.qp)
		destroy_queue_pair(channel);
	if (channel->id)
		rdma_destroy_id(channel->id);
	list_remove(&channel->stalled_entry);
	list_remove(&channel->entry);
	free(channel);
	if (!list_empty(&link->stalled))
		task_schedule(link->link.worker, &link->resumption);
}

static int describe_channel(struct channel *base, char *text, size_t size)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	union inet_address peer = verbs_address(rdma_get_peer_addr(channel->id));

	return snprintf(text, size, "%s on %s to %s", inet_text(&channel->link->address).text,
			channel->link->device->name, inet_text(&peer).text);
}

static const struct channel_ops channel_ops = {
	.send = verbs_channel_send,
	.post = verbs_channel_post,
	.drained = verbs_channel_drained,
	.delivered = verbs_channel_delivered,
	.close = close_channel,
	.describe = describe_channel,
	.register_buffer = verbs_register_buffer,
	.deregister_buffer = verbs_deregister_buffer,
	.get = verbs_channel_get,
	.put = verbs_channel_put,
};

static struct verbs_channel *new_channel(struct verbs_link *link)
{
	struct verbs_channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return NULL;
	channel->channel.ops = &channel_ops;
	channel->channel.link = &link->link;
	channel->channel.send_size = FRAGMENT_SIZE - FRAGMENT_HEADER_SIZE;
	channel->channel.frame_size = CHANNEL_FRAME_MIN;
	channel->channel.eager_size = EAGER_SIZE;
	channel->channel.zcopy_size = EAGER_SIZE + 1;
	channel->channel.zcopy_pieces = true;
	channel->channel.safety = SAFE_WHEN_DONE;
	channel->link = link;
	channel->serial = link->serial++;
	list_init(&channel->zcopies.waiting);
	list_init(&channel->stalled_entry);
	list_append(&link->channels, &channel->entry);
	return channel;
}

static int create_queue_pair(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;
	struct ibv_qp_init_attr attributes = {
		.srq = link->srq,
		.cap = { .max_send_wr = link->depth, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	int error = verbs_provide_receives(link, link->by_queue_pair.count + 1);

	if (error && link->port->iwarp)
		return refuse(link->device->provider, FI_LOG_EP_CTRL, error,
			      "on iWARP each peer needs receives of its own, and %s has them for "
			      "only %zu\n",
			      link->device->name, link->by_queue_pair.count);
	error = verbs_sends_open(&channel->sends, &link->queue, link->port, &attributes);
	if (!error)
		hash_insert(&link->by_queue_pair, &channel->node,
			    hash_word(channel->sends.qp->qp_num));
	return error;
}

static int connect_link(struct link *base, const void *address, struct channel **result)
{
	struct verbs_link *link = link_of(base);
	union inet_address peer = verbs_address(address);
	struct verbs_channel *channel;
	int error;

	if (link->queue.failure_reported)
		return -FI_EIO;
	channel = new_channel(link);
	if (!channel)
		return -FI_ENOMEM;
	if (rdma_create_id(link->events.channel, &channel->id, channel, RDMA_PS_TCP))
		error = verbs_errno();
	else
		error = verbs_resolve(link->device, channel->id, &link->address, &peer);
	if (error)
		close_channel(&channel->channel);
	else
		*result = &channel->channel;
	return error;
}

static void accept_request(struct verbs_link *link, const struct verbs_event *request)
{
	struct verbs_channel *channel = new_channel(link);
	struct greeting greeting = make_greeting(link);

	if (!channel) {
		rdma_destroy_id(request->id);
		return;
	}
	channel->id = request->id;
	channel->id->context = channel;
	if (read_greeting(channel, request) || create_queue_pair(channel) ||
	    verbs_accept(link->device, channel->sends.qp, request, &greeting, sizeof(greeting))) {
		rdma_reject(channel->id, NULL, 0);
		close_channel(&channel->channel);
		return;
	}
	channel->phase = VERBS_ACCEPTED;
	channel->connected = true;
	link_channel_accepted(&channel->channel);
}

static int send_request(struct verbs_channel *channel)
{
	struct greeting greeting = make_greeting(channel->link);
	int error = create_queue_pair(channel);

	if (error)
		return error;
	return verbs_connect(channel->link->device, channel->id, channel->sends.qp, &greeting,
			     sizeof(greeting));
}

static int take_answer(struct verbs_channel *channel, const struct verbs_event *answer,
		       struct list *opened)
{
	int error = read_greeting(channel, answer);

	if (!error && answer->type == RDMA_CM_EVENT_CONNECT_RESPONSE)
		error = verbs_establish(channel->link->device, channel->sends.qp, answer);
	if (error)
		return error;
	channel->phase = VERBS_OPEN;
	channel->connected = true;
	channel->refused = true;
	list_append(opened, &channel->stalled_entry);
	return 0;
}

static int advance(struct verbs_channel *channel, const struct verbs_event *event,
		   struct list *opened)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return verbs_resolve_route(channel->id);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return send_request(channel);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_ESTABLISHED:
		channel->established = true;
		return channel->phase == VERBS_CONNECTING ? take_answer(channel, event, opened) : 0;
	default:
		return verbs_event_error(event);
	}
}

static void read_events(struct watch *watch, uint32_t events)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, events.watch);
	struct verbs_event event;
	struct list opened;

	list_init(&opened);
	while (verbs_events_next(&link->events, &event)) {
		struct verbs_channel *channel = event.id->context;
		int error = 0;

		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			accept_request(link, &event);
		else if (channel && channel->phase != VERBS_DOWN)
			error = advance(channel, &event, &opened);
		if (error) {
			/* Deliver the frames that the peer sent before it disconnected. */
			verbs_queue_drain(&link->queue);
			verbs_channel_fail(channel, error);
		}
	}
	/*
	 * Send only after all events are read: a connection's end may be right behind its start,
	 * and can be retried only if nothing was sent.
	 */
	list_splice(&link->stalled, &opened);
	verbs_link_resume(link);
}

static void fail_all(struct verbs_queue *queue)
{
	struct verbs_link *link = container_of(queue, struct verbs_link, queue);

	list_for_each(&link->channels, struct verbs_channel, channel, entry)
		verbs_channel_fail(channel, -FI_EIO);
}

static void start_tick(struct verbs_link *link)
{
	link->close_timeout = CLOSE_TIMEOUT;
	timer_start(link->link.worker, &link->tick, verbs_tick_period(link->device));
}

/* An idle queue pair would never notice that its peer's host has died. */
static void tick(struct timer *timer)
{
	struct verbs_link *link = container_of(timer, struct verbs_link, tick);

	list_for_each(&link->channels, struct verbs_channel, channel, entry) {
		if (!channel->heard)
			verbs_channel_probe(channel);
		channel->heard = false;
	}
	verbs_queue_check(&link->queue);
	rcache_sweep(link->device->cache);
	start_tick(link);
}

static void resume(struct task *task)
{
	verbs_link_resume(container_of(task, struct verbs_link, resumption));
}

static int start_link(struct link *base)
{
	struct verbs_link *link = link_of(base);
	int error = verbs_queue_start(&link->queue, base->worker);

	if (!error)
		error = worker_watch(base->worker, &link->events.watch, EPOLLIN);
	if (!error)
		start_tick(link);
	return error;
}

static void close_link(struct link *base)
{
	struct verbs_link *link = link_of(base);

	assert(list_empty(&link->channels) && !link->outstanding);
	timer_stop(&link->tick);
	task_cancel(&link->resumption);
	if (link->events.watch.events)
		worker_watch(base->worker, &link->events.watch, 0);
	verbs_queue_stop(&link->queue);
	if (link->listener)
		rdma_destroy_id(link->listener);
	verbs_events_close(&link->events);
	if (link->srq)
		ibv_destroy_srq(link->srq);
	verbs_queue_close(&link->queue);
	verbs_blocks_free(link->receives.blocks);
	verbs_blocks_free(link->bounces.blocks);
	hash_destroy(&link->by_queue_pair);
	if (link->is_rail)
		verbs_device_close(link->device);
	free(link);
}

/* Buffers never shrink, so those of each kind leave most of the memlock limit to other uses. */
static size_t buffer_limit(void)
{
	return max_size(verbs_pinnable() / 4 / sizeof(struct verbs_buffer),
			CHANNEL_WINDOW + CHANNEL_RESERVE);
}

/*
 * The completion queue has room for every receive, for the flush of every send, and for the marker
 * of the channel that is closing. That holds with any number of peers, since they share both.
 */
static int create_queues(struct verbs_link *link)
{
	const struct ibv_device_attr *limits = link->device->limits;
	size_t half = (size_t)(limits->max_cqe - 1) / 2;
	size_t receives = min_size(min_size(RECEIVE_LIMIT, (size_t)limits->max_srq_wr), half);
	struct ibv_srq_init_attr attributes = { .attr = { (uint32_t)receives, 1, 0 } };
	size_t buffers = buffer_limit();
	int error;

	link->depth = verbs_queue_depth(CHANNEL_DEPTH, (size_t)limits->max_qp_wr);
	if (!limits->max_srq || receives < QUEUE_LEAST || link->depth < QUEUE_LEAST)
		return refuse(link->device->provider, FI_LOG_EP_CTRL, -FI_EOPNOTSUPP,
			      "FI_EP_RDM needs shared receive queues, and queues of %d entries, "
			      "which %s lacks; use the tcp provider\n",
			      QUEUE_LEAST, link->device->name);
	link->receives.limit = link->port->iwarp ? receives : min_size(receives, buffers);
	link->bounces.limit = min_size(BOUNCE_LIMIT, buffers);
	link->budget = min_size(SEND_BUDGET, half);
	link->window = verbs_queue_depth(CHANNEL_WINDOW, receives / 2 - CHANNEL_RESERVE);
	error = verbs_queue_open(&link->queue, link->device, receives + link->budget + 1);
	if (error)
		return error;
	do
		link->srq = ibv_create_srq(link->device->pd, &attributes);
	while (!link->srq && verbs_make_room(link->device));
	if (!link->srq)
		return verbs_refuse_resource(link->device, "a shared receive queue", receives,
					     verbs_errno());
	error = verbs_buffers_grow(link, &link->bounces);
	return error ? error : verbs_provide_receives(link, 1);
}

static int open_on(struct verbs_device *device, const struct link_config *config,
		   struct link **result)
{
	static const struct link_ops ops = { .start = start_link,
					     .connect = connect_link,
					     .close = close_link };
	struct verbs_link *link = calloc(1, sizeof(*link));
	int error;

	if (!link)
		return -FI_ENOMEM;
	link->link.ops = &ops;
	link->link.kind = "verbs";
	link->device = device;
	link->queue.complete = verbs_link_complete;
	link->queue.fail = fail_all;
	link->events.watch.ready = read_events;
	list_init(&link->stalled);
	list_init(&link->channels);
	hash_init(&link->by_queue_pair);
	timer_init(&link->tick, tick);
	task_init(&link->resumption, resume);
	link->port = verbs_device_locate(link->device, config->info, config->name, &link->address);
	error = link->port ? verbs_events_open(&link->events, config->provider) : -FI_EADDRNOTAVAIL;
	if (!error)
		error = verbs_bind(&link->events, config->provider, RDMA_PS_TCP, true,
				   &link->address, &link->listener);
	if (!error)
		error = verbs_listen(link->listener, config->provider);
	if (!error)
		error = create_queues(link);
	if (error) {
		close_link(&link->link);
		return error;
	}
	link->link.name_size = inet_size(&link->address);
	memcpy(link->link.name, &link->address, link->link.name_size);
	*result = &link->link;
	return 0;
}

int verbs_open_link(const struct link_config *config, struct link **result)
{
	return open_on(config->domain->device, config, result);
}

int verbs_open_rail(const struct link_config *config, const char *name, struct link **result)
{
	/* The wildcard stands for the device's first address of that family, in any subnet. */
	union inet_address wildcard = {
		.any.sa_family = ((const struct sockaddr *)config->name)->sa_family
	};
	struct link_config rail = *config;
	struct verbs_device *device;
	int error = verbs_device_open(config->domain, name, &device);

	if (error)
		return error;
	rail.name = &wildcard;
	rail.info = &(struct fi_info){ 0 };
	error = open_on(device, &rail, result);
	if (error)
		verbs_device_close(device);
	else
		link_of(*result)->is_rail = true;
	return error;
}
