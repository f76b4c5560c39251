/*
 * The reliable link's operations, poller and timer. A pass receives in the poller and sends in one
 * task at its end, so that replies and acknowledgements share packets.
 */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "reliable/channel.h"

/* See probe_patience(). */
#define FEW_LATE 8
#define PATIENCE_FOR_EACH (32 * MILLISECOND)
#define PATIENCE_MAX (8 * SECOND)

/* Every slot has room for a whole packet, and larger ones would gain little. */
#define MTU_MAX 16384
#define STALL_RETRY (50 * MICROSECOND)
/* The worker checks its timers too seldom for round trips of microseconds, so the poller does. */
#define POLLS_PER_CLOCK_READ 8

static struct reliable_link *link_of(struct link *link)
{
	return container_of(link, struct reliable_link, link);
}

static void set_timer(struct reliable_link *link, uint64_t deadline, uint64_t now)
{
	if (!timer_running(&link->timer) || deadline < link->timer.deadline - 1)
		timer_start(link->link.worker, &link->timer, deadline > now ? deadline - now : 0);
}

void reliable_wake_at(struct reliable_channel *channel, uint64_t deadline, uint64_t now)
{
	struct reliable_link *link = reliable_link(channel);

	if (list_empty(&channel->waiting_entry))
		list_append(&link->waiting, &channel->waiting_entry);
	set_timer(link, deadline, now);
}

/* Whether a probe has had no answer, and the next one is due. */
static bool is_late(const struct reliable_channel *channel, uint64_t now)
{
	return channel->phase != RELIABLE_DOWN && channel->sender.backoff &&
	       channel->sender.probe_at <= now;
}

/*
 * How long a late channel's next probe must wait. Many unanswered probes at once mean busy hosts
 * more often than lost packets, and more probes would keep those hosts busier.
 */
static uint64_t probe_patience(struct reliable_link *link, uint64_t now)
{
	uint64_t late = 0;

	list_for_each(&link->waiting, struct reliable_channel, channel, waiting_entry)
		late += is_late(channel, now);
	return late <= FEW_LATE ? 0 : min_size(late * PATIENCE_FOR_EACH, PATIENCE_MAX);
}

/* Returns the channel's next deadline. */
static uint64_t expire_deadlines(struct reliable_channel *channel, uint64_t now, uint64_t patience)
{
	uint64_t *ack_at = &channel->receiver.ack_at;
	uint64_t *probe_at = &channel->sender.probe_at;

	if (channel->phase == RELIABLE_DOWN)
		return NEVER;
	if (*ack_at <= now) {
		*ack_at = NEVER;
		reliable_queue_control(channel, PACKET_ACK);
	}
	/* Look again well before then, since the answers that come meanwhile shorten the wait. */
	if (is_late(channel, now) && now - *probe_at < patience)
		return min_size(*ack_at, now + patience / 16);
	if (*probe_at <= now) {
		sender_back_off(channel, now);
		reliable_queue_control(channel, channel->phase == RELIABLE_OPEN ? PACKET_PROBE
										: PACKET_OPEN);
	}
	return *ack_at < *probe_at ? *ack_at : *probe_at;
}

static void timer_expired(struct timer *timer)
{
	struct reliable_link *link = container_of(timer, struct reliable_link, timer);
	uint64_t now = link->link.worker->clock();
	uint64_t patience = probe_patience(link, now);
	uint64_t first = NEVER;
	uint64_t scan_time = 0;

	list_for_each_safe(&link->waiting, struct reliable_channel, channel, waiting_entry) {
		uint64_t deadline = expire_deadlines(channel, now, patience);

		if (deadline == NEVER)
			list_remove(&channel->waiting_entry);
		else if (deadline < first)
			first = deadline;
		scan_time += MICROSECOND;
	}
	/* Leave a microsecond for each channel between scans, which bounds their cost. */
	timer_stop(timer);
	if (first != NEVER)
		set_timer(link, first > now + scan_time ? first : now + scan_time, now);
}

static bool end_turn(struct reliable_channel *channel, struct ack_batch *acks)
{
	if (channel->phase == RELIABLE_DOWN)
		return true;
	sender_notify_writable(channel);
	if (channel->phase == RELIABLE_OPEN && !sender_transmit(channel))
		return false;
	if (channel->pending_control == 1U << PACKET_ACK && receiver_gather_ack(channel, acks))
		return true;
	while (channel->pending_control) {
		enum packet_type type = __builtin_ctz(channel->pending_control);

		if (!reliable_send_control(channel, type))
			return false;
		channel->pending_control &= ~(1U << type);
	}
	return true;
}

static void flush(struct task *task)
{
	struct reliable_link *link = container_of(task, struct reliable_link, flush);
	struct ack_batch acks;

	acks.count = 0;
	/* The link is still open, so it can answer those peers with a RESET. */
	reliable_free_all(&link->closing);
	link->in_turn = true;
	link->stalled = false;
	while (!link->stalled && !list_empty(&link->ready)) {
		struct reliable_channel *channel =
			list_first(&link->ready, struct reliable_channel, ready_entry);

		link->stalled = !end_turn(channel, &acks);
		list_remove(&channel->ready_entry);
		if (link->stalled)
			list_append(&link->ready, &channel->ready_entry);
		if (acks.count == PACKET_BURST || link->stalled || list_empty(&link->ready))
			link->stalled |= !receiver_send_gathered(link, &acks);
	}
	link->in_turn = false;
	task_cancel(task);
}

static void fail_link(struct reliable_link *link, int error)
{
	link->error = error;
	list_for_each(&link->channels, struct reliable_channel, channel, entry) {
		channel->peer_gone = true;
		reliable_fail(channel, error);
	}
	reliable_free_all(&link->accepting);
}

static int poll_port(struct poller *poller)
{
	struct reliable_link *link = container_of(poller, struct reliable_link, poller);
	struct incoming_packet packets[PACKET_BURST];
	int count = link->error ? 0 : link->port->ops->receive(link->port, packets, PACKET_BURST);

	if (count > 0) {
		uint64_t now = link->link.worker->clock();

		link->in_turn = true;
		for (int i = 0; i < count; i++)
			input_take(link, &packets[i], now);
		link->in_turn = false;
		/* Flush after the engine's tasks, whose frames can then carry our ACKs. */
		if (!list_empty(&link->ready)) {
			task_cancel(&link->flush);
			task_schedule(link->link.worker, &link->flush);
		}
	} else if (unlikely(count < 0)) {
		fail_link(link, count);
	} else if (timer_running(&link->timer) && ++link->polls % POLLS_PER_CLOCK_READ == 0 &&
		   link->link.worker->clock() >= link->timer.deadline) {
		timer_expired(&link->timer);
	}
	if (unlikely(link->stalled))
		task_schedule(link->link.worker, &link->flush);
	return count != 0;
}

static bool arm_port(struct poller *poller)
{
	struct reliable_link *link = container_of(poller, struct reliable_link, poller);
	struct packet_port *port = link->port;
	uint64_t longest = link->stalled ? STALL_RETRY : port->longest_sleep;

	if (link->error)
		return true;
	if (longest) {
		uint64_t now = link->link.worker->clock();

		set_timer(link, now + longest, now);
	}
	return !port->ops->arm || port->ops->arm(port);
}

static int describe_channel(struct channel *base, char *text, size_t size)
{
	struct reliable_channel *channel = reliable_channel(base);
	struct packet_port *port = reliable_link(channel)->port;
	char local[ADDRESS_MAX];
	char remote[ADDRESS_MAX];

	port->ops->print(port, channel->has_local ? channel->local : port->address, local,
			 sizeof(local));
	port->ops->print(port, channel->address, remote, sizeof(remote));
	return snprintf(text, size, "%s to %s", local, remote);
}

static size_t remote_address(struct channel *base, void *address, uint16_t *local_port)
{
	struct reliable_channel *channel = reliable_channel(base);
	size_t size = reliable_link(channel)->port->address_size;

	memcpy(address, channel->address, size);
	return size;
}

/* The program may exit next, so the peer first gets the acknowledgement that was being delayed. */
static bool channel_drained(struct channel *base)
{
	struct reliable_channel *channel = reliable_channel(base);

	if (channel->phase == RELIABLE_OPEN && channel->receiver.ack_at != NEVER)
		receiver_send_ack(channel);
	return sender_drained(channel);
}

static bool channel_delivered(struct channel *base)
{
	return !reliable_channel(base)->sender.injected || channel_drained(base);
}

static void flush_channel(struct channel *base)
{
	struct reliable_channel *channel = reliable_channel(base);

	if (channel->phase == RELIABLE_OPEN)
		sender_transmit(channel);
}

const struct channel_ops reliable_channel_ops = {
	.send = sender_send,
	.post = sender_post,
	.drained = channel_drained,
	.delivered = channel_delivered,
	.flush = flush_channel,
	.close = reliable_close_channel,
	.describe = describe_channel,
	.remote_address = remote_address,
};

static int start_link(struct link *base)
{
	struct reliable_link *link = link_of(base);
	struct packet_port *port = link->port;
	int error = port->ops->start ? port->ops->start(port, base->worker) : 0;

	if (!error)
		worker_add_poller(base->worker, &link->poller);
	return error;
}

static int connect_link(struct link *base, const void *address, struct channel **result)
{
	struct reliable_link *link = link_of(base);
	struct reliable_channel *channel;

	if (link->error)
		return link->error;
	channel = reliable_new_opener(link, address);
	if (!channel)
		return -FI_ENOMEM;
	channel->sender.blocked = true;
	if (!reliable_send_control(channel, PACKET_OPEN))
		reliable_queue_control(channel, PACKET_OPEN);
	sender_back_off(channel, reliable_now(channel));
	*result = &channel->base;
	return 0;
}

static void close_link(struct link *base)
{
	struct reliable_link *link = link_of(base);

	assert(list_empty(&link->channels));
	reliable_free_all(&link->accepting);
	reliable_await_closing(link);
	worker_remove_poller(&link->poller);
	task_cancel(&link->flush);
	timer_stop(&link->timer);
	timer_stop(&link->watchdog);
	link->port->ops->close(link->port);
	hash_destroy(&link->table);
	hash_destroy(&link->hosts);
	pool_destroy(&link->slots);
	free(link);
}

static const struct link_ops link_ops = {
	.start = start_link,
	.connect = connect_link,
	.close = close_link,
};

int reliable_open_link(const struct link_config *config, struct packet_port *port,
		       struct link **result)
{
	struct reliable_link *link = calloc(1, sizeof(*link));

	assert(port->mtu >= PACKET_PAYLOAD_MIN && port->address_size <= PACKET_ADDRESS_MAX);
	if (!link) {
		port->ops->close(port);
		return -FI_ENOMEM;
	}
	link->link.ops = &link_ops;
	link->link.kind = port->kind;
	link->link.name_size = port->address_size;
	memcpy(link->link.name, port->address, port->address_size);
	link->port = port;
	link->provider = config->provider;
	link->settings = config->settings;
	link->mtu = min_size(port->mtu, MTU_MAX);
	link->window = max_size(min_size(port->capacity, WINDOW_MAX), 1);
	link->poller = (struct poller){ .poll = poll_port, .arm = arm_port };
	list_init(&link->poller.entry);
	task_init(&link->flush, flush);
	timer_init(&link->timer, timer_expired);
	timer_init(&link->watchdog, watchdog_expired);
	hash_init(&link->table);
	hash_init(&link->hosts);
	list_init(&link->channels);
	list_init(&link->accepting);
	list_init(&link->closing);
	list_init(&link->ready);
	list_init(&link->waiting);
	pool_init(&link->slots, sizeof(struct send_slot) + link->mtu);
	random_fill(&link->incarnation, sizeof(link->incarnation));
	*result = &link->link;
	return 0;
}
