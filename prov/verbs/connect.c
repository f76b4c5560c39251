/*
 * Finding the link's channels a connection: a first one, whose failures the engine deals with, and
 * later ones for a parked channel, which are retried here. Either side can wake a parked channel,
 * by a request that names its token.
 *
 * A request, ours or a peer's, waits until there is room for its queue pair.
 */
#include "base/random.h"
#include "verbs/direct.h"

/* The private data of a request, of its answer, and of a rejection. */
struct greeting {
	uint64_t magic;
	uint16_t version;
	uint16_t window;
	uint32_t fragment_size;
	uint64_t token;
	uint16_t port; /* on which the sender listens */
	uint8_t kind;
	uint8_t direct_flags; /* these two are a struct verbs_direct_terms */
	uint32_t direct_pair;
};

enum greeting_kind {
	GREETING_NEW,
	GREETING_RESUME,
	GREETING_GONE,	/* no channel has that token */
	GREETING_LATER, /* the channel has a connection, or is making one */
};

#define GREETING_VERSION 2
static_assert(sizeof(struct greeting) == 32, "the greeting is a wire format");

/* InfiniBand's reason for rejecting a request to a port where nothing listens. */
#define REJECTED_NO_LISTENER 8
#define DOUBLINGS 7
#define HOST_TEST_LEAST (500 * MILLISECOND)

static struct greeting make_greeting(const struct verbs_link *link, enum greeting_kind kind)
{
	return (struct greeting){ .magic = htole64(WIRE_MAGIC),
				  .version = htole16(GREETING_VERSION),
				  .fragment_size = htole32(FRAGMENT_SIZE),
				  .port = htole16(inet_port(&link->address)),
				  .kind = (uint8_t)kind };
}

static struct greeting greet(struct verbs_channel *channel, bool peer_may_be_direct)
{
	struct verbs_direct_terms direct = verbs_direct_open(channel, peer_may_be_direct);
	struct greeting greeting =
		make_greeting(channel->link, channel->resumable ? GREETING_RESUME : GREETING_NEW);

	greeting.window = htole16((uint16_t)channel->window);
	greeting.token = htole64(channel->token);
	greeting.direct_flags = direct.flags;
	greeting.direct_pair = htole32(direct.queue_pair);
	return greeting;
}

static void note_terms(struct verbs_channel *channel, const struct verbs_event *event,
		       const struct greeting *greeting)
{
	channel->credits = le16toh(greeting->window);
	channel->responder_resources = event->responder_resources;
	channel->initiator_depth = event->initiator_depth;
	channel->peer_direct = (struct verbs_direct_terms){ le32toh(greeting->direct_pair),
							    greeting->direct_flags };
}

static bool read_greeting(const struct verbs_event *event, struct greeting *greeting)
{
	memcpy(greeting, event->data, sizeof(*greeting));
	return greeting->magic == htole64(WIRE_MAGIC) &&
	       greeting->version == htole16(GREETING_VERSION) &&
	       greeting->fragment_size == htole32(FRAGMENT_SIZE);
}

static int check_greeting(const struct verbs_link *link, const struct verbs_event *event,
			  struct greeting *greeting)
{
	union inet_address peer = verbs_address(rdma_get_peer_addr(event->id));

	if (read_greeting(event, greeting) && greeting->window)
		return 0;
	return refuse(link->device->provider, FI_LOG_EP_CTRL, -EPROTO,
		      "the peer at %s speaks another protocol; every process of a job must use the "
		      "same libfabric and endpoint type\n",
		      inet_host_text(&peer).text);
}

/* Our attempts */

static int begin_attempt(struct verbs_channel *channel)
{
	struct verbs_link *link = channel->link;
	union inet_address peer = channel->peer;

	channel->phase = VERBS_CONNECTING;
	if (channel->tests_host)
		inet_set_port(&peer, 0);
	if (rdma_create_id(link->events.channel, &channel->id, channel, RDMA_PS_TCP))
		return verbs_errno();
	return verbs_resolve(link->device, link->port, channel->id, &link->address, &peer);
}

int verbs_link_connect(struct link *base, const void *address, struct channel **result)
{
	struct verbs_link *link = container_of(base, struct verbs_link, link);
	struct verbs_channel *channel;
	int error;

	if (link->queue.failure_reported)
		return -FI_EIO;
	channel = verbs_channel_new(link);
	if (!channel)
		return -FI_ENOMEM;
	channel->peer = verbs_address(address);
	random_fill(&channel->token, sizeof(channel->token));
	channel->token &= ~UINT64_C(1);
	error = begin_attempt(channel);
	if (error)
		verbs_channel_close(&channel->channel);
	else
		*result = &channel->channel;
	return error;
}

static int send_request(struct verbs_channel *channel)
{
	struct greeting greeting = greet(channel, true);
	struct verbs_link *link = channel->link;

	if (channel->tests_host)
		timer_start(link->link.worker, &channel->timer,
			    max_size(link->device->settings->peer_timeout / 8, HOST_TEST_LEAST));
	return verbs_connect(link->device, channel->id, channel->sends.qp, &greeting,
			     sizeof(greeting));
}

static int take_answer(struct verbs_channel *channel, const struct verbs_event *answer,
		       struct list *opened)
{
	struct greeting greeting;
	int error = check_greeting(channel->link, answer, &greeting);

	if (!error && answer->type == RDMA_CM_EVENT_CONNECT_RESPONSE)
		error = verbs_establish(channel->link->device, channel->sends.qp, answer,
					channel->guarded);
	if (error)
		return error;
	verbs_connection_answered(channel);
	note_terms(channel, answer, &greeting);
	verbs_direct_join(channel);
	channel->phase = channel->resumable ? VERBS_CONFIRMING : VERBS_OPEN;
	channel->connected = true;
	channel->refused = true;
	list_remove(&channel->stalled_entry);
	list_append(opened, &channel->stalled_entry);
	return 0;
}

/*
 * Only -FI_ECONNREFUSED ends a parked channel. Other rejections come from a request that was
 * dropped, and on iWARP, which gives no reason, from a listener whose backlog is full.
 */
static int read_rejection(const struct verbs_channel *channel, const struct verbs_event *event)
{
	const struct verbs_link *link = channel->link;
	struct greeting greeting;

	if (channel->tests_host)
		return LINK_NO_ANSWER;
	if (!channel->resumable)
		return -FI_ECONNREFUSED;
	if (read_greeting(event, &greeting))
		return greeting.kind == GREETING_LATER ? LINK_NO_ANSWER : -FI_ECONNREFUSED;
	if (link->port->iwarp
		    ? clock_now() - channel->answered_at >= link->device->settings->connect_timeout
		    : event->status == REJECTED_NO_LISTENER)
		return -FI_ECONNREFUSED;
	return -FI_ECONNABORTED;
}

/*
 * A request goes unanswered when the peer's host is down, and also when the peer has not polled for
 * a minute or its backlog is full. A second request, to port 0, where nothing can listen, tells
 * which: the kernel of a host that is up rejects it.
 */
static int take_silence(struct verbs_channel *channel)
{
	if (channel->tests_host)
		return -FI_ETIMEDOUT;
	channel->tests_host = true;
	verbs_channel_release(channel, true);
	return 0;
}

static int advance_attempt(struct verbs_channel *channel, const struct verbs_event *event,
			   struct list *opened)
{
	switch (event->type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return verbs_resolve_route(channel->id);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		list_append(&channel->link->room.connecting, &channel->room_entry);
		return 0;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
	case RDMA_CM_EVENT_ESTABLISHED:
		return take_answer(channel, event, opened);
	case RDMA_CM_EVENT_REJECTED:
		return read_rejection(channel, event);
	case RDMA_CM_EVENT_UNREACHABLE:
		return event->status == -ETIMEDOUT ? take_silence(channel) : -FI_EHOSTUNREACH;
	default:
		/* The engine gives silence the whole peer timeout. */
		return verbs_query_went_unanswered(event) ? -FI_ETIMEDOUT
							  : verbs_event_error(event);
	}
}

/* Losing a connection */

void verbs_channel_release(struct verbs_channel *channel, bool retry)
{
	channel->phase = VERBS_RELEASING;
	channel->retries = retry;
	/* One that has a queue pair keeps its place among those, which are being walked. */
	if (!channel->sends.qp)
		list_remove(&channel->room_entry);
	task_schedule(channel->link->link.worker, &channel->task);
}

static void note_sign_of_life(struct verbs_channel *channel)
{
	channel->answered_at = clock_now();
	channel->overdue = false;
}

/* The peer timeout may have passed while we did not poll, so one more attempt follows it. */
static void lose_attempt(struct verbs_channel *channel, int error)
{
	channel->tests_host = false;
	if (error == LINK_NO_ANSWER)
		note_sign_of_life(channel);
	if (error == -FI_ECONNREFUSED) {
		verbs_channel_fail(channel, -FI_ECONNRESET);
	} else if (error == -EPROTO || channel->overdue) {
		verbs_channel_fail(channel, error);
	} else {
		channel->overdue = clock_now() - channel->answered_at >
				   channel->link->device->settings->peer_timeout;
		verbs_channel_release(channel, true);
	}
}

void verbs_channel_lose(struct verbs_channel *channel, int error)
{
	enum verbs_phase phase = channel->phase;

	if (phase >= VERBS_RELEASING)
		return;
	if (channel->resumable && (phase == VERBS_CONNECTING || phase == VERBS_CONFIRMING))
		lose_attempt(channel, error);
	else if (channel->resumable &&
		 (phase < VERBS_OPEN || (phase == VERBS_PARKING && channel->peer_parks)))
		verbs_channel_release(channel, false);
	else if (phase == VERBS_REQUESTED)
		verbs_channel_close(&channel->channel);
	else
		verbs_channel_fail(channel, error);
}

static void end_connection(struct verbs_channel *channel, int error)
{
	if (channel->connected) {
		/* It stays parked only if nothing has arrived, so nothing may arrive later. */
		if (channel->resumable && channel->phase < VERBS_OPEN)
			verbs_connection_flush(channel);
		/* Deliver the frames that the peer sent before it disconnected. */
		verbs_queue_drain(&channel->link->queue);
		/* A connection that rdma_cm has not confirmed at both ends ends in a rejection. */
		if (error == -FI_ECONNREFUSED)
			error = -FI_ECONNRESET;
	}
	verbs_channel_lose(channel, error);
}

void verbs_channel_wake(struct verbs_channel *channel)
{
	if (channel->phase != VERBS_PARKED || timer_running(&channel->timer))
		return;
	channel->tries = 0;
	channel->tests_host = false;
	note_sign_of_life(channel);
	task_schedule(channel->link->link.worker, &channel->task);
}

static void finish_release(struct verbs_channel *channel)
{
	verbs_connection_close(channel);
	channel->phase = VERBS_PARKED;
	/* With a credit, every send gets as far as asking for room, which wakes the channel. */
	channel->credits = 1;
	if (channel->retries) {
		channel->tries += channel->tries < DOUBLINGS;
		timer_start(channel->link->link.worker, &channel->timer,
			    MILLISECOND << channel->tries);
	} else {
		verbs_channel_resume(channel);
	}
}

static void try_again(struct verbs_channel *channel)
{
	int error = begin_attempt(channel);

	if (error)
		verbs_channel_lose(channel, error);
}

static void run_task(struct task *task)
{
	struct verbs_channel *channel = container_of(task, struct verbs_channel, task);

	if (channel->phase == VERBS_RELEASING)
		finish_release(channel);
	else if (channel->phase == VERBS_PARKED)
		try_again(channel);
}

static void timer_expired(struct timer *timer)
{
	struct verbs_channel *channel = container_of(timer, struct verbs_channel, timer);

	if (channel->phase == VERBS_PARKED)
		try_again(channel);
	else if (channel->phase == VERBS_CONNECTING)
		verbs_channel_lose(channel, -FI_ETIMEDOUT);
}

void verbs_connect_init(struct verbs_channel *channel)
{
	list_init(&channel->room_entry);
	task_init(&channel->task, run_task);
	timer_init(&channel->timer, timer_expired);
}

/* Peers' requests */

static void reject(struct verbs_link *link, struct rdma_cm_id *id, enum greeting_kind kind)
{
	struct greeting greeting = make_greeting(link, kind);

	rdma_reject(id, &greeting, sizeof(greeting));
	rdma_destroy_id(id);
}

static bool can_take_request(const struct verbs_channel *channel)
{
	switch (channel->phase) {
	case VERBS_CONNECTING:
		/* Of two requests that cross, the opener's wins. */
		return !verbs_is_opener(channel) || !channel->attempting;
	case VERBS_PARKING:
		return channel->peer_parks;
	default:
		return channel->phase == VERBS_REQUESTED || channel->phase >= VERBS_RELEASING;
	}
}

/* Returns the channel, with no connection, or NULL and the answer to give. */
static struct verbs_channel *find_parked(struct verbs_link *link, uint64_t token,
					 enum greeting_kind *answer)
{
	struct hash_node *node = hash_find(&link->by_token, hash_word(token));
	struct verbs_channel *channel;

	if (!node)
		return NULL;
	channel = container_of(node, struct verbs_channel, token_node);
	/* The peer's last fragment on the old connection may be unread. */
	if (channel->phase == VERBS_PARKING)
		verbs_queue_drain(&link->queue);
	if (channel->phase == VERBS_ACCEPTED)
		end_connection(channel, -FI_ECONNRESET);
	if (channel->phase == VERBS_DOWN)
		return NULL;
	*answer = GREETING_LATER;
	if (!can_take_request(channel))
		return NULL;
	verbs_connection_close(channel);
	return channel;
}

/*
 * rdma_cm tells nobody when a request times out, so it would be accepted and take up room. But a
 * peer makes one request at a time, and its next shows that it has given that one up.
 */
static void drop_earlier_request(struct verbs_link *link, const union inet_address *peer)
{
	for (struct hash_node *node = hash_chain(&link->by_opener, hash_bytes(peer, sizeof(*peer)));
	     node; node = node->next) {
		struct verbs_channel *channel =
			container_of(node, struct verbs_channel, opener_node);

		if (!channel->resumable && channel->phase < VERBS_OPEN &&
		    inet_same_host(&channel->peer, peer) &&
		    inet_port(&channel->peer) == inet_port(peer)) {
			end_connection(channel, -FI_ECONNRESET);
			return;
		}
	}
}

static struct verbs_channel *new_accepted(struct verbs_link *link, struct rdma_cm_id *id,
					  uint16_t port, uint64_t token)
{
	union inet_address peer = verbs_address(rdma_get_peer_addr(id));
	struct verbs_channel *channel;

	inet_set_port(&peer, port);
	drop_earlier_request(link, &peer);
	channel = verbs_channel_new(link);
	if (!channel)
		return NULL;
	channel->token = token | 1;
	channel->peer = peer;
	hash_insert(&link->by_opener, &channel->opener_node, hash_bytes(&peer, sizeof(peer)));
	return channel;
}

static void take_request(struct verbs_link *link, const struct verbs_event *request)
{
	enum greeting_kind answer = GREETING_GONE;
	struct verbs_channel *channel = NULL;
	struct greeting greeting;
	int error = check_greeting(link, request, &greeting);
	uint64_t token = le64toh(greeting.token) ^ 1;

	if (!error && greeting.kind == GREETING_RESUME)
		channel = find_parked(link, token, &answer);
	else if (!error)
		channel = new_accepted(link, request->id, le16toh(greeting.port), token);
	if (!channel) {
		reject(link, request->id, answer);
		return;
	}
	channel->phase = VERBS_REQUESTED;
	channel->id = request->id;
	channel->id->context = channel;
	note_terms(channel, request, &greeting);
	list_append(&link->room.accepting, &channel->room_entry);
}

static int send_answer(struct verbs_channel *channel)
{
	const struct verbs_event request = { .id = channel->id,
					     .responder_resources = channel->responder_resources,
					     .initiator_depth = channel->initiator_depth };
	struct greeting greeting = greet(channel, channel->peer_direct.queue_pair);
	int error;

	verbs_direct_join(channel);
	error = verbs_accept(channel->link->device, channel->sends.qp, &request, &greeting,
			     sizeof(greeting), channel->guarded);
	if (error)
		return error;
	channel->phase = VERBS_ACCEPTED;
	channel->connected = true;
	if (!channel->resumable)
		link_channel_accepted(&channel->channel);
	return 0;
}

/* The link's turns */

static bool admit_first(struct list *waiting, bool attempt)
{
	struct verbs_channel *channel;
	int error;

	if (list_empty(waiting))
		return false;
	channel = list_first(waiting, struct verbs_channel, room_entry);
	error = verbs_connection_open(channel, attempt);
	if (error == -FI_EAGAIN)
		return false;
	if (!error)
		error = attempt ? send_request(channel) : send_answer(channel);
	if (error)
		verbs_channel_lose(channel, error);
	return true;
}

void verbs_link_admit(struct verbs_link *link)
{
	struct verbs_room *room = &link->room;

	for (bool more = true; more;) {
		more = admit_first(&room->accepting, false);
		more |= admit_first(&room->connecting, true);
	}
	if (!list_empty(&room->accepting) || !list_empty(&room->connecting))
		verbs_link_make_way(link);
}

static void take_event(struct verbs_channel *channel, const struct verbs_event *event,
		       struct list *opened)
{
	int error = channel->phase == VERBS_CONNECTING ? advance_attempt(channel, event, opened)
						       : verbs_event_error(event);

	/* rdma_cm has stopped waiting for the confirmation, but data may have come since. */
	if (event->type == RDMA_CM_EVENT_UNREACHABLE && channel->connected) {
		verbs_queue_drain(&channel->link->queue);
		if (channel->phase >= VERBS_OPEN)
			return;
	}
	if (error)
		end_connection(channel, error);
}

void verbs_link_read_events(struct watch *watch, uint32_t events)
{
	struct verbs_link *link = container_of(watch, struct verbs_link, events.watch);
	struct verbs_event event;
	struct list opened;

	list_init(&opened);
	while (verbs_events_next(&link->events, &event)) {
		struct verbs_channel *channel = event.id->context;

		if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
			take_request(link, &event);
		else if (channel && channel->phase < VERBS_RELEASING)
			take_event(channel, &event, &opened);
	}
	/*
	 * Answer and send only after all events are read: a connection's end may be right behind
	 * its start, and can be retried only if nothing was sent.
	 */
	verbs_link_admit(link);
	list_splice(&link->stalled, &opened);
	verbs_link_resume(link);
}
