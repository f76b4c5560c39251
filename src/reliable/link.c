/*
 * The reliable link: the engine's calls, and the sessions' turns. A pass receives in the poller and
 * sends in one task at its end, so that replies and acknowledgements share packets.
 */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "object/fabric.h"
#include "reliable/session.h"

/* Every segment has room for a whole packet, and larger ones would gain little. */
#define MTU_MOST 16384
/* RESET is sent several times: after we exit, nobody is left to send it again. */
#define CLOSE_REPEATS 3
#define FIRST_PARTING_PAUSE (50 * MICROSECOND)
#define STALL_RETRY (50 * MICROSECOND)
/* The worker's own look at its timers is too rare for round trips of microseconds. */
#define POLLS_PER_CLOCK_READ 8

static struct reliable_link *link_of(struct link *link)
{
	return container_of(link, struct reliable_link, link);
}

/* Turns */

static void set_alarm(struct reliable_link *link, uint64_t deadline, uint64_t now)
{
	if (!timer_running(&link->alarm) || deadline < link->alarm.deadline - 1)
		timer_start(link->link.worker, &link->alarm, deadline > now ? deadline - now : 0);
}

void session_wake_at(struct session *session, uint64_t deadline, uint64_t now)
{
	struct reliable_link *link = session_link(session);

	if (list_empty(&session->waiting_entry))
		list_append(&link->waiting, &session->waiting_entry);
	set_alarm(link, deadline, now);
}

/* Returns the session's next deadline. */
static uint64_t session_wake(struct session *session, uint64_t now)
{
	uint64_t *ack_at = &session->receiver.ack_at;
	uint64_t *probe_at = &session->sender.probe_at;

	if (session->phase == SESSION_DOWN)
		return NEVER;
	if (*ack_at <= now) {
		*ack_at = NEVER;
		session_owe(session, PACKET_ACK);
	}
	if (*probe_at <= now) {
		sender_back_off(session, now);
		session_owe(session, session->phase == SESSION_OPEN ? PACKET_PROBE : PACKET_OPEN);
	}
	return *ack_at < *probe_at ? *ack_at : *probe_at;
}

static void alarm_expire(struct timer *timer)
{
	struct reliable_link *link = container_of(timer, struct reliable_link, alarm);
	uint64_t now = link->link.worker->clock();
	uint64_t first = NEVER;
	uint64_t scan_time = 0;

	list_for_each_safe(&link->waiting, struct session, session, waiting_entry) {
		uint64_t deadline = session_wake(session, now);

		if (deadline == NEVER)
			list_remove(&session->waiting_entry);
		else if (deadline < first)
			first = deadline;
		scan_time += MICROSECOND;
	}
	/* With many sessions waiting, deadlines are gathered so that scans take little time. */
	timer_stop(timer);
	if (first != NEVER)
		set_alarm(link, first > now + scan_time ? first : now + scan_time, now);
}

/* Returns false if the port has no room. */
static bool session_flush(struct session *session)
{
	if (session->phase == SESSION_DOWN)
		return true;
	sender_offer_room(session);
	if (session->phase == SESSION_OPEN && !sender_transmit(session))
		return false;
	while (session->owed) {
		enum packet_type type = __builtin_ctz(session->owed);

		if (!session_send_control(session, type))
			return false;
		session->owed &= ~(1U << type);
	}
	return true;
}

static void free_sessions(struct list *sessions)
{
	list_for_each_safe(sessions, struct session, session, entry)
		session_free(session);
}

static void flush(struct task *task)
{
	struct reliable_link *link = container_of(task, struct reliable_link, flush);

	/* The link lives on, and will tell those peers when they ask. */
	free_sessions(&link->parting);
	link->in_turn = true;
	link->stalled = false;
	while (!link->stalled && !list_empty(&link->ready)) {
		struct session *session = list_first(&link->ready, struct session, ready_entry);

		link->stalled = !session_flush(session);
		list_remove(&session->ready_entry);
		if (link->stalled)
			list_append(&link->ready, &session->ready_entry);
	}
	link->in_turn = false;
	task_cancel(task);
}

static void fail_link(struct reliable_link *link, int error)
{
	link->error = error;
	list_for_each(&link->sessions, struct session, session, entry) {
		session->peer_gone = true;
		session_fail(session, error);
	}
	free_sessions(&link->accepting);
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
			arrival_take(link, &packets[i], now);
		link->in_turn = false;
		/* Behind the engine's tasks, whose frames can then carry our acknowledgements. */
		if (!list_empty(&link->ready)) {
			task_cancel(&link->flush);
			task_schedule(link->link.worker, &link->flush);
		}
	} else if (unlikely(count < 0)) {
		fail_link(link, count);
	} else if (timer_running(&link->alarm) && ++link->polls % POLLS_PER_CLOCK_READ == 0 &&
		   link->link.worker->clock() >= link->alarm.deadline) {
		alarm_expire(&link->alarm);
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

		set_alarm(link, now + longest, now);
	}
	return !port->ops->arm || port->ops->arm(port);
}

/* The engine's calls */

static void say_farewell(struct session *session)
{
	unsigned int kind = PACKET_RESET | (session->failed ? PACKET_ABORTED : 0);

	for (int i = 0; i < CLOSE_REPEATS; i++)
		sender_repeat_last_words(session);
	for (int i = 0; i < CLOSE_REPEATS; i++)
		session_send(session, session_header(session, kind), NULL, 0);
}

static void close_channel(struct channel *channel)
{
	struct session *session = session_of(channel);
	struct reliable_link *link = session_link(session);
	bool has_peer = session->acceptor && !session->peer_gone;

	if (has_peer)
		say_farewell(session);
	if (!has_peer || !link->port->parting_time) {
		session_free(session);
		return;
	}
	session->phase = SESSION_DOWN;
	list_remove(&session->entry);
	list_append(&link->parting, &session->entry);
	task_schedule(link->link.worker, &link->flush);
}

static int describe_channel(struct channel *channel, char *text, size_t size)
{
	struct session *session = session_of(channel);
	struct packet_port *port = session_link(session)->port;
	char local[ADDRESS_MAX];
	char remote[ADDRESS_MAX];

	port->ops->print(port, session->has_local ? session->local : port->address, local,
			 sizeof(local));
	port->ops->print(port, session->address, remote, sizeof(remote));
	return snprintf(text, size, "%s to %s", local, remote);
}

static size_t remote_address(struct channel *channel, void *address)
{
	struct session *session = session_of(channel);
	size_t size = session_link(session)->port->address_size;

	memcpy(address, session->address, size);
	return size;
}

/* The program may exit next, so the peer first gets the acknowledgement that was being delayed. */
static bool channel_drained(struct channel *channel)
{
	struct session *session = session_of(channel);

	if (session->phase == SESSION_OPEN && session->receiver.ack_at != NEVER &&
	    !session->sender.held_until)
		receiver_send_ack(session);
	return sender_drained(session);
}

static bool channel_delivered(struct channel *channel)
{
	return !session_of(channel)->sender.injected || channel_drained(channel);
}

static const struct channel_ops channel_ops = {
	.send = sender_send,
	.post = sender_post,
	.drained = channel_drained,
	.delivered = channel_delivered,
	.close = close_channel,
	.describe = describe_channel,
};

/* For a port with hosts, whose addresses a NAT may change. */
static const struct channel_ops routed_channel_ops = {
	.send = sender_send,
	.post = sender_post,
	.drained = channel_drained,
	.delivered = channel_delivered,
	.close = close_channel,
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

static int connect_link(struct link *base, const void *address, struct channel **channel)
{
	struct reliable_link *link = link_of(base);
	struct session *session;

	if (link->error)
		return link->error;
	session = session_new_opener(link, address);
	if (!session)
		return -FI_ENOMEM;
	session->sender.blocked = true;
	if (!session_send_control(session, PACKET_OPEN))
		session_owe(session, PACKET_OPEN);
	sender_back_off(session, session_now(session));
	*channel = &session->channel;
	return 0;
}

/* Any RESET shows that the peer is done with the session. Returns what the port's receive did. */
static int take_partings(struct reliable_link *link)
{
	struct incoming_packet packets[PACKET_BURST];
	int count = link->port->ops->receive(link->port, packets, PACKET_BURST);

	for (int i = 0; i < count; i++) {
		struct packet_header header;
		struct session *session;

		if (packets[i].refused || packets[i].host_is_up)
			continue;
		header = packet_read(packets[i].header);
		if (packet_type(&header) != PACKET_RESET)
			continue;
		session_send_reset(link, &header, &packets[i]);
		session = session_find(link, &header, !(header.kind & PACKET_FROM_OPENER),
				       packets[i].address);
		if (session)
			session_free(session);
	}
	return count;
}

static void await_partings(struct reliable_link *link)
{
	uint64_t deadline = clock_now() + link->port->parting_time;
	uint64_t pause = FIRST_PARTING_PAUSE;

	while (!list_empty(&link->parting) && clock_now() < deadline) {
		int count = take_partings(link);

		if (count < 0)
			break;
		if (count)
			continue;
		if (pause > FIRST_PARTING_PAUSE) {
			list_for_each(&link->parting, struct session, session, entry)
				say_farewell(session);
		}
		nanosleep(&(struct timespec){ .tv_nsec = (long)pause }, NULL);
		pause = min_size(2 * pause, link->port->parting_time / 8);
	}
	free_sessions(&link->parting);
}

static void close_link(struct link *base)
{
	struct reliable_link *link = link_of(base);

	assert(list_empty(&link->sessions));
	free_sessions(&link->accepting);
	await_partings(link);
	worker_remove_poller(&link->poller);
	task_cancel(&link->flush);
	timer_stop(&link->alarm);
	timer_stop(&link->watchdog);
	link->port->ops->close(link->port);
	hash_destroy(&link->table);
	hash_destroy(&link->hosts);
	pool_destroy(&link->segments);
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
	link->channel_ops = port->ops->host_id ? &routed_channel_ops : &channel_ops;
	link->has_thread = config->domain && config->domain->automatic;
	link->provider = config->provider;
	link->settings = config->settings;
	link->mtu = min_size(port->mtu, MTU_MOST);
	link->window = max_size(min_size(port->capacity, WINDOW_MAX), 1);
	link->poller = (struct poller){ .poll = poll_port, .arm = arm_port };
	list_init(&link->poller.entry);
	task_init(&link->flush, flush);
	timer_init(&link->alarm, alarm_expire);
	watchdog_init(link);
	hash_init(&link->table);
	hash_init(&link->hosts);
	list_init(&link->sessions);
	list_init(&link->accepting);
	list_init(&link->parting);
	list_init(&link->ready);
	list_init(&link->waiting);
	pool_init(&link->segments, sizeof(struct segment) + link->mtu);
	random_fill(&link->incarnation, sizeof(link->incarnation));
	*result = &link->link;
	return 0;
}
