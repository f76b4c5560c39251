/*
 * The room for a link's connections, and their queue pairs. A driver pins a queue pair's rings and
 * charges them to the memlock limit, but no call tells how much. So we charge what mlx5, hns and
 * irdma take at most, and take a refusal by the device to mean that the room is full too.
 *
 * The first connections are large, and the rest small. Our own attempts get at most half of the
 * room: if every process spent all of it on connecting, none could accept.
 */
#include <unistd.h>

#include "verbs/direct.h"

#define SMALL_DEPTH 32
/* The windows where receives are not shared, and each credit pins a buffer. */
#define LARGE_OWN_WINDOW 32
#define SMALL_OWN_WINDOW 8
/* Large connections take a quarter of the room, and at most this. */
#define LARGE_BYTES_LIMIT ((size_t)32 << 20)

/* mlx5 takes 448 bytes for a request with all its inline data, and rounds the ring up. */
#define REQUEST_BYTES 512
/* hns has at least 64 requests of 320 bytes, and irdma 16 KiB and a page for its doorbell. */
#define SEND_RING_LEAST ((size_t)20 * 1024)
#define RECEIVE_RING_BYTES 4096

/* The queue pair for direct access. irdma, which has no shared receives, takes twice as much. */
#define DIRECT_RING_BYTES ((size_t)20 * 1024)

#define FLUSH_TIMEOUT (500 * MILLISECOND)

static size_t whole_pages(size_t size)
{
	size_t page = (size_t)getpagesize();

	return (size + page - 1) / page * page;
}

static size_t connection_cost(const struct verbs_link *link,
			      const struct verbs_connection_size *size)
{
	size_t ring = max_size((size_t)size->depth * REQUEST_BYTES, SEND_RING_LEAST);
	size_t direct = link->device->exposes ? whole_pages(DIRECT_RING_BYTES) : 0;

	if (link->receives.limit)
		return direct + whole_pages(ring);
	return 2 * direct + whole_pages(ring + 2 * RECEIVE_RING_BYTES) +
	       whole_pages((size->window + CHANNEL_RESERVE) * sizeof(struct verbs_buffer));
}

void verbs_room_init(struct verbs_link *link, size_t pinnable, size_t receives)
{
	struct verbs_room *room = &link->room;
	size_t requests = (size_t)link->device->limits->max_qp_wr;
	/* Two connections always fit, as one to ourselves needs. */
	size_t window = receives / 2 - CHANNEL_RESERVE;

	room->large.depth = verbs_queue_depth(CHANNEL_DEPTH, requests);
	room->small.depth = verbs_queue_depth(SMALL_DEPTH, requests);
	if (link->receives.limit) {
		room->large.window = room->small.window = verbs_queue_depth(CHANNEL_WINDOW, window);
	} else {
		window = min_size(window, requests - CHANNEL_RESERVE);
		room->large.window = verbs_queue_depth(LARGE_OWN_WINDOW, window);
		room->small.window = verbs_queue_depth(SMALL_OWN_WINDOW, window);
		pinnable = min_size(pinnable, receives * sizeof(struct verbs_buffer));
	}
	room->limit.bytes = max_size(pinnable, 2 * connection_cost(link, &room->small));
	room->limit.count = min_size(link->device->tuning.max_connections,
				     room->limit.bytes / connection_cost(link, &room->small));
	if (!link->receives.limit)
		room->limit.count = min_size(room->limit.count,
					     receives / (room->small.window + CHANNEL_RESERVE));
	list_init(&room->connected);
	list_init(&room->accepting);
	list_init(&room->connecting);
}

static const struct verbs_connection_size *next_size(const struct verbs_link *link)
{
	const struct verbs_room *room = &link->room;
	size_t share = min_size(room->limit.bytes / 4, LARGE_BYTES_LIMIT);

	return room->used.bytes + connection_cost(link, &room->large) <= share ? &room->large
									       : &room->small;
}

/* Whether one more connection fits in the whole room, or with 2 `parts` in half of it. */
static bool fits(const struct verbs_link *link, const struct verbs_usage *usage, size_t parts)
{
	const struct verbs_room *room = &link->room;

	return usage->count < (room->refused_at ? room->refused_at : room->limit.count) / parts &&
	       usage->bytes + connection_cost(link, next_size(link)) <= room->limit.bytes / parts;
}

bool verbs_attempts_are_full(const struct verbs_link *link)
{
	return !fits(link, &link->room.attempts, 2);
}

static int report_full(struct verbs_link *link)
{
	struct verbs_room *room = &link->room;

	if (!room->warned && room->used.count < link->device->tuning.max_connections)
		log_warn(link->device->provider, FI_LOG_EP_CTRL,
			 "an endpoint on %s has room for only %zu connections, so its peers take "
			 "turns; if \"ulimit -l\" is not unlimited, raise it\n",
			 link->device->name, room->used.count);
	room->warned = true;
	return -FI_EAGAIN;
}

static int create_queue_pair(struct verbs_channel *channel,
			     const struct verbs_connection_size *size)
{
	struct verbs_link *link = channel->link;
	struct ibv_qp_init_attr attributes = {
		.srq = link->srq,
		.cap = { .max_send_wr = size->depth,
			 .max_send_sge = 1,
			 .max_recv_wr = link->srq ? 0 : size->window + CHANNEL_RESERVE,
			 .max_recv_sge = !link->srq },
		.qp_type = IBV_QPT_RC,
	};
	int error = verbs_sends_open(&channel->sends, &link->queue, link->port, &attributes);

	channel->serial = link->serial++;
	channel->window = size->window;
	if (error)
		return error;
	if (link->srq)
		verbs_provide_receives(link, link->room.used.count + 1);
	else
		error = verbs_provide_own_receives(channel);
	if (error) {
		ibv_destroy_qp(channel->sends.qp);
		channel->sends.qp = NULL;
		verbs_blocks_free(channel->receives);
		channel->receives = NULL;
	}
	return error;
}

static void charge(struct verbs_usage *usage, const struct verbs_channel *channel)
{
	usage->count++;
	usage->bytes += channel->cost;
}

static void refund(struct verbs_usage *usage, const struct verbs_channel *channel)
{
	usage->count--;
	usage->bytes -= channel->cost;
}

int verbs_connection_open(struct verbs_channel *channel, bool attempt)
{
	struct verbs_link *link = channel->link;
	struct verbs_room *room = &link->room;
	const struct verbs_connection_size *size = next_size(link);
	int error;

	if (attempt && verbs_attempts_are_full(link))
		return -FI_EAGAIN;
	if (!fits(link, &room->used, 1))
		return report_full(link);
	error = create_queue_pair(channel, size);
	if (error == -FI_ENOMEM && room->used.count >= 2) {
		room->refused_at = room->used.count;
		return report_full(link);
	}
	list_remove(&channel->room_entry);
	if (error)
		return error;
	channel->cost = connection_cost(link, size);
	channel->attempting = attempt;
	channel->since = clock_now();
	channel->swept_traffic = UINT64_MAX;
	charge(&room->used, channel);
	if (attempt)
		charge(&room->attempts, channel);
	list_append(&room->connected, &channel->room_entry);
	hash_insert(&link->by_queue_pair, &channel->node, hash_word(channel->sends.qp->qp_num));
	return 0;
}

void verbs_connection_answered(struct verbs_channel *channel)
{
	if (channel->attempting)
		refund(&channel->link->room.attempts, channel);
	channel->attempting = false;
}

/*
 * Not every device reports "last WQE reached", but all of them flush a request. The last slot of
 * the send queue is kept for that one.
 */
void verbs_connection_flush(struct verbs_channel *channel)
{
	struct ibv_send_wr marker = verbs_probe();
	uint32_t number = channel->sends.posted;

	if (channel->flushed)
		return;
	channel->flushed = true;
	verbs_sends_abort(&channel->sends);
	marker.wr_id = verbs_send_id(channel, number);
	if (verbs_sends_post(&channel->sends, &marker))
		return;
	channel->slots[number % CHANNEL_DEPTH] = (struct verbs_slot){ 0 };
	channel->link->outstanding++;
	verbs_queue_await(&channel->link->queue, marker.wr_id, clock_now() + FLUSH_TIMEOUT);
}

/*
 * Destroying a queue pair discards its completions, and with them the shared receives that it has
 * taken, so they are collected first. None can follow the peer's FRAGMENT_PARKS.
 */
static void destroy_queue_pair(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;

	if (channel->connected && link->srq && !channel->peer_parks)
		verbs_connection_flush(channel);
	hash_remove(&link->by_queue_pair, &channel->node);
	verbs_queue_flush(&link->queue);
	verbs_queue_forget(&link->queue, channel->sends.qp);
	ibv_destroy_qp(channel->sends.qp);
	verbs_channel_retire(channel, channel->sends.posted);
	verbs_blocks_free(channel->receives);
	verbs_connection_answered(channel);
	refund(&link->room.used, channel);
	task_schedule(link->link.worker, &link->resumption);
}

void verbs_connection_close(struct verbs_channel *channel)
{
	verbs_direct_close(channel);
	if (channel->connected)
		rdma_disconnect(channel->id);
	if (channel->sends.qp)
		destroy_queue_pair(channel);
	if (channel->id)
		rdma_destroy_id(channel->id);
	list_remove(&channel->room_entry);
	task_cancel(&channel->task);
	timer_stop(&channel->timer);
	channel->id = NULL;
	channel->sends = (struct verbs_sends){ 0 };
	channel->receives = NULL;
	channel->connected = channel->flushed = channel->peer_parks = false;
	channel->owed = 0;
}
