/* Opening and closing the verbs link and its channels. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "verbs/direct.h"
#include "verbs/verbs.h"

#define SHARED_RECEIVE_LIMIT 4096
#define OWN_RECEIVE_LIMIT 32768
#define BOUNCE_LIMIT 512
#define SEND_BUDGET 4096
/* The least that a queue must hold for credits and signals to keep going round. */
#define DEPTH_LEAST 8
#define RECEIVES_LEAST (2 * (2 + CHANNEL_RESERVE))

#define EAGER_SIZE ((size_t)16 * 1024)
#define CLOSE_TIMEOUT (100 * MILLISECOND)

static_assert(CHANNEL_WINDOW <= FRAGMENT_CREDITS_MASK, "one fragment returns any debt");
static_assert(FRAGMENT_SIZE - FRAGMENT_HEADER_SIZE >= CHANNEL_SEND_MIN, "a send is one fragment");

static struct verbs_link *link_of(struct link *link)
{
	return container_of(link, struct verbs_link, link);
}

void verbs_channel_fail(struct verbs_channel *channel, int error)
{
	if (channel->phase == VERBS_DOWN)
		return;
	channel->phase = VERBS_DOWN;
	list_remove(&channel->room_entry);
	link_channel_down(&channel->channel, error);
}

/*
 * Gives the last frames, such as a goodbye, one round trip. One timeout covers all unresponsive
 * peers, so that close does not wait once for each.
 */
static void flush_before_close(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;
	uint64_t start = clock_now();

	if (channel->phase != VERBS_DOWN)
		verbs_direct_await(channel, start + link->close_timeout);
	if (verbs_sends_outstanding(&channel->sends) && verbs_channel_probe(channel))
		verbs_queue_await(&link->queue, verbs_send_id(channel, channel->sends.posted - 1),
				  start + link->close_timeout);
	link->close_timeout -= min_size(link->close_timeout, clock_now() - start);
}

void verbs_channel_close(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct verbs_link *link = channel->link;

	flush_before_close(channel);
	channel->phase = VERBS_DOWN;
	verbs_connection_close(channel);
	if (channel->resumable)
		hash_remove(&link->by_token, &channel->token_node);
	if (!verbs_is_opener(channel))
		hash_remove(&link->by_opener, &channel->opener_node);
	list_remove(&channel->stalled_entry);
	list_remove(&channel->entry);
	free(channel);
}

static int describe_channel(struct channel *base, char *text, size_t size)
{
	struct verbs_channel *channel = verbs_channel_of(base);

	return snprintf(text, size, "%s on %s to %s", inet_text(&channel->link->address).text,
			channel->link->device->name, inet_text(&channel->peer).text);
}

static const struct channel_ops channel_ops = {
	.send = verbs_channel_send,
	.post = verbs_channel_post,
	.drained = verbs_channel_drained,
	.delivered = verbs_channel_delivered,
	.close = verbs_channel_close,
	.describe = describe_channel,
	.register_buffer = verbs_register_buffer,
	.deregister_buffer = verbs_deregister_buffer,
	.get = verbs_channel_get,
	.put = verbs_channel_put,
	.takes_device = verbs_takes_device,
	.direct = &verbs_direct_ops,
	.trust = verbs_channel_trust,
};

struct verbs_channel *verbs_channel_new(struct verbs_link *link)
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
	verbs_connect_init(channel);
	verbs_zcopies_init(&channel->zcopies);
	channel->guarded = link_exposure(&link->link).has_key && !link->port->iwarp;
	list_init(&channel->stalled_entry);
	list_append(&link->channels, &channel->entry);
	return channel;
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

/*
 * An idle queue pair would never notice that its peer's host has died, and a parked channel not
 * even that its peer has.
 */
static void tick(struct timer *timer)
{
	struct verbs_link *link = container_of(timer, struct verbs_link, tick);

	list_for_each(&link->channels, struct verbs_channel, channel, entry) {
		if (channel->phase == VERBS_PARKED && link_channel_is_awaited(&channel->channel))
			verbs_channel_wake(channel);
		else if (!channel->heard)
			verbs_channel_probe(channel);
		channel->heard = false;
	}
	link->room.refused_at = 0;
	link->bounces_refused = false;
	verbs_link_resume(link);
	verbs_queue_check(&link->queue);
	rcache_sweep(link->device->cache);
	start_tick(link);
}

static void resume(struct task *task)
{
	struct verbs_link *link = container_of(task, struct verbs_link, resumption);

	verbs_link_admit(link);
	verbs_link_resume(link);
}

static void sweep(struct timer *timer)
{
	verbs_link_admit(container_of(timer, struct verbs_link, room.sweep));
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

	/* These are requests that waited for room, so the engine never heard of them. */
	list_for_each_safe(&link->channels, struct verbs_channel, channel, entry)
		verbs_channel_close(&channel->channel);
	assert(!link->outstanding);
	if (link->device->exposes)
		log_info(link->device->provider, FI_LOG_EP_CTRL,
			 "RMA by the NIC: device=%s operations=%" PRIu64 " bytes=%" PRIu64 "\n",
			 link->device->name, link->carried_out.accesses, link->carried_out.bytes);
	timer_stop(&link->room.sweep);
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
	hash_destroy(&link->by_direct_pair);
	hash_destroy(&link->by_token);
	hash_destroy(&link->by_opener);
	if (link->is_rail)
		verbs_device_close(link->device);
	free(link);
}

static int create_shared_queue(struct verbs_link *link)
{
	struct ibv_srq_init_attr attributes = { .attr = { (uint32_t)link->receives.limit, 1, 0 } };

	do
		link->srq = ibv_create_srq(link->device->pd, &attributes);
	while (!link->srq && verbs_make_room(link->device));
	if (!link->srq)
		return verbs_refuse_resource(link->device, "a shared receive queue",
					     link->receives.limit, verbs_errno());
	return verbs_provide_receives(link, 1);
}

/*
 * Of the memlock limit, an eighth is for send buffers, an eighth for receive buffers and half for
 * connections. The rest is left to registrations.
 *
 * The completion queue has room for every receive, for the flush of every send, and for the marker
 * of the channel that is closing.
 */
static int create_queues(struct verbs_link *link, bool shares)
{
	const struct ibv_device_attr *limits = link->device->limits;
	size_t pinnable = verbs_pinnable(), entries = (size_t)limits->max_cqe - 1;
	size_t buffers = max_size(pinnable / 8 / sizeof(struct verbs_buffer),
				  2 * (CHANNEL_WINDOW + CHANNEL_RESERVE));
	size_t receives = shares ? min_size(SHARED_RECEIVE_LIMIT, (size_t)limits->max_srq_wr)
				 : OWN_RECEIVE_LIMIT;
	int error;

	/* Receives that are not shared also come out of the half for connections. */
	receives = min_size(min_size(receives, entries / 2), shares ? buffers : 5 * buffers);
	if (receives < RECEIVES_LEAST || limits->max_qp_wr < DEPTH_LEAST)
		return refuse(
			link->device->provider, FI_LOG_EP_CTRL, -FI_EOPNOTSUPP,
			"the queues of %s are too short for FI_EP_RDM; use the tcp provider\n",
			link->device->name);
	link->receives.limit = shares ? receives : 0;
	link->bounces.limit = min_size(BOUNCE_LIMIT, buffers);
	verbs_room_init(link, pinnable / 2 + (shares ? 0 : pinnable / 8), receives);
	link->budget = min_size(SEND_BUDGET, entries / 2);
	link->outstanding_limit =
		min_size(link->budget + link->room.limit.count, entries - receives);
	error = verbs_queue_open(&link->queue, link->device,
				 receives + link->outstanding_limit + 1);
	if (!error)
		error = verbs_buffers_grow(link, &link->bounces, link->bounces.limit);
	return error || !shares ? error : create_shared_queue(link);
}

static int open_on(struct verbs_device *device, const struct link_config *config,
		   struct link **result)
{
	static const struct link_ops ops = { .start = start_link,
					     .connect = verbs_link_connect,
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
	link->events.watch.ready = verbs_link_read_events;
	list_init(&link->stalled);
	list_init(&link->channels);
	hash_init(&link->by_queue_pair);
	hash_init(&link->by_direct_pair);
	hash_init(&link->by_token);
	hash_init(&link->by_opener);
	timer_init(&link->tick, tick);
	timer_init(&link->room.sweep, sweep);
	task_init(&link->resumption, resume);
	link->port = verbs_device_locate(link->device, config->info, config->name, &link->address);
	error = link->port ? verbs_events_open(&link->events, config->provider) : -FI_EADDRNOTAVAIL;
	if (!error)
		error = verbs_bind(&link->events, config->provider, link->port, RDMA_PS_TCP, true,
				   &link->address, &link->listener);
	if (!error)
		error = verbs_listen(link->listener, config->provider);
	if (!error)
		error = create_queues(link, link->device->limits->max_srq && !link->port->iwarp);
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
