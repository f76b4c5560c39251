/* Walking a transport. Pointers belong to the process that is read, and only PEEK follows them. */
#include "protocol/inspect/snapshot.h"

#include <stdlib.h>

#include "protocol/inspect/inventory.h"
#include "protocol/message/message.h"
#include "protocol/session/channel.h"

#define CHANNEL_LIMIT (4 * SNAPSHOT_PEER_LIMIT)
#define CHANNELS_PER_PEER 8
#define ROUTE_LIMIT ((size_t)1 << 22)
#define ROUTE_BATCH 256

const struct snapshot_label snapshot_labels[SNAPSHOT_COUNTERS] = {
	[SNAPSHOT_SENT] = { "sent", "Messages, RMA operations and atomics sent" },
	[SNAPSHOT_BYTES_SENT] = { "bytes_sent", "Their payload" },
	[SNAPSHOT_RECEIVED] = { "received", "Messages, RMA operations and atomics that arrived" },
	[SNAPSHOT_BYTES_RECEIVED] = { "bytes_received", "Their payload" },
	[SNAPSHOT_ERRORS] = { "errors", "Operations that failed, but for those cancelled" },
	[SNAPSHOT_POLLS] = { "polls", "Progress passes over the endpoint" },
	[SNAPSHOT_TRANSMITS] = { "pending_transmits", "Transmits accepted and not complete" },
	[SNAPSHOT_POSTED] = { "posted_receives", "Receives that wait for a message" },
	[SNAPSHOT_UNEXPECTED] = { "unexpected_messages", "Messages that wait for a receive" },
	[SNAPSHOT_UNEXPECTED_BYTES] = { "unexpected_bytes", "Memory that those messages hold" },
	[SNAPSHOT_COMPLETIONS] = { "unread_completions", "Entries in the endpoint's CQs" },
	[SNAPSHOT_PEERS] = { "peers", "Peers addressed or heard from" },
	[SNAPSHOT_CONNECTIONS] = { "connections", "Open connections" },
};

extern const uint32_t engine_checksum; /* src/Makefile.include generates it */

/* The size tells 32-bit builds from 64-bit ones. */
uint64_t snapshot_build_id(void)
{
	return (uint64_t)sizeof(struct transport) << 32 | engine_checksum;
}

struct route {
	uintptr_t peer;
	uint64_t index;
};

/* A copy of one object, so that each of its fields does not cost a system call. */
struct window {
	uintptr_t from;
	size_t size; /* 0 while it is closed */
	char bytes[sizeof(struct channel_state)];
};

_Static_assert(sizeof(struct peer) <= sizeof(struct channel_state), "a window holds either");

struct walk {
	struct snapshot_reader *reader;
	struct snapshot *snapshot;
	struct route *routes; /* sorted by peer */
	size_t route_count;
	bool partial;
	struct window peer, channel;
};

static bool peek_window(const struct window *window, void *to, const void *from, size_t size)
{
	size_t offset = (uintptr_t)from - window->from;

	if (offset >= window->size || size > window->size - offset)
		return false;
	memcpy(to, window->bytes + offset, size);
	return true;
}

/* What cannot be read is zero, so a walk carries on through NULL to its end. */
static bool peek(struct walk *walk, void *to, const void *from, size_t size)
{
	if (!walk->reader) {
		memcpy(to, from, size);
		return true;
	}
	if (peek_window(&walk->peer, to, from, size) ||
	    peek_window(&walk->channel, to, from, size) ||
	    walk->reader->read(walk->reader, to, from, size))
		return true;
	memset(to, 0, size);
	walk->partial = true;
	return false;
}

static void open_window(struct walk *walk, struct window *window, const void *from, size_t size)
{
	bool copied = walk->reader && walk->reader->read(walk->reader, window->bytes, from, size);

	window->from = (uintptr_t)from;
	window->size = copied ? size : 0;
}

/* A pointer from a freed object may be anything, and then even `&pointer->member` is undefined. */
static const void *displace(const void *pointer, size_t bytes)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the process that is read */
	return (const void *)((uintptr_t)pointer + bytes);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments name types and members */
#define FIELD(object, member) displace(object, offsetof(__typeof__(*(object)), member))
#define PEEK_AS(type, address)                                                                     \
	__extension__({                                                                            \
		type value_;                                                                       \
		peek(walk, &value_, address, sizeof(type));                                        \
		value_;                                                                            \
	})
/* A cast drops the qualifiers of a type. In gcc 8, the comma operator does not. */
#define UNQUALIFIED(value) __typeof__((__typeof__(value))(value))
#define PEEK(object, member) PEEK_AS(UNQUALIFIED((object)->member), FIELD(object, member))
/* A bool read from a changing process may hold any byte. */
#define PEEK_FLAG(object, member) (PEEK_AS(uint8_t, FIELD(object, member)) != 0)
/* NOLINTEND(bugprone-macro-parentheses) */

static void peek_text(struct walk *walk, char *to, const char *from, size_t size)
{
	for (size_t i = 0; from && i < size - 1 && (to[i] = PEEK_AS(char, displace(from, i))); i++)
		continue;
}

struct list_cursor {
	const struct list *head;
	const struct list *at;
	size_t left;
};

/* The object that holds the next entry, or NULL at the end, the limit or a broken link. */
static const void *advance(struct walk *walk, struct list_cursor *cursor, size_t offset)
{
	const struct list *next = PEEK(cursor->at, next);

	if (next == cursor->head || !cursor->left--)
		return NULL;
	if (!next || PEEK(next, previous) != cursor->at) {
		walk->partial = true;
		return NULL;
	}
	cursor->at = next;
	return displace(next, -offset);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments name a type and a variable */
#define walk_list(list, limit, type, item, member)                                                 \
	for (struct list_cursor cursor_##item = { list, list, limit }; cursor_##item.head;         \
	     cursor_##item.head = NULL)                                                            \
		for (const type *item;                                                             \
		     (item = advance(walk, &cursor_##item, offsetof(type, member)));)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Makes room for one more, cleared, in an array that doubles. NULL without memory. */
static void *extend(struct walk *walk, void *array_pointer, size_t count, size_t size)
{
	char **array = array_pointer;
	char *grown = count & (count - 1) ? *array : reallocarray(*array, 2 * count + 1, size);

	if (!grown) {
		walk->partial = true;
		return NULL;
	}
	*array = grown;
	return memset(grown + count * size, 0, size);
}

static int compare_routes(const void *one, const void *other)
{
	const struct route *a = one, *b = other;

	return (a->peer > b->peer) - (a->peer < b->peer);
}

/* Maps peers to their fi_addr_t, since peer->source is set only once a completion needs it. */
static void collect_routes(struct walk *walk, const struct transport *transport)
{
	size_t count =
		PEEK(transport, av) ? min_size(PEEK(transport, route_count), ROUTE_LIMIT) : 0;
	struct peer *const *routes = PEEK(transport, routes);

	for (size_t first = 0; first < count; first += ROUTE_BATCH) {
		size_t length = min_size(count - first, ROUTE_BATCH);
		uintptr_t batch[ROUTE_BATCH];

		if (!peek(walk, batch, displace(routes, first * sizeof(*batch)),
			  length * sizeof(*batch)))
			break;
		for (size_t i = 0; i < length; i++) {
			struct route *route = batch[i] ? extend(walk, &walk->routes,
								walk->route_count, sizeof(*route))
						       : NULL;

			if (route) {
				*route = (struct route){ batch[i], first + i };
				walk->route_count++;
			}
		}
	}
	if (walk->route_count)
		qsort(walk->routes, walk->route_count, sizeof(*walk->routes), compare_routes);
}

static void name_peer(struct walk *walk, const struct peer *peer, struct snapshot_address *address)
{
	const struct route key = { (uintptr_t)peer, 0 }, *route = NULL;
	const struct peer *identity = peer ? PEEK(peer, identity) : NULL;

	address->index = FI_ADDR_NOTAVAIL;
	address->rank = NO_RANK;
	if (!identity)
		return;
	address->rank = PEEK(identity, rank);
	address->identity = PEEK(identity, incarnation);
	if (walk->route_count)
		route = bsearch(&key, walk->routes, walk->route_count, sizeof(key), compare_routes);
	address->index = route ? route->index : PEEK(peer, source);
	address->size = (uint32_t)min_size(PEEK(peer, name_size), ADDRESS_MAX);
	peek(walk, address->bytes, FIELD(peer, name), address->size);
}

static void add_operation(struct walk *walk, const struct peer *peer, const char *state,
			  struct snapshot_operation found)
{
	struct snapshot *snapshot = walk->snapshot;
	uint32_t *count = &snapshot->endpoint.operation_count;
	struct snapshot_operation *operation;

	if (*count == SNAPSHOT_OPERATION_LIMIT)
		return;
	operation = extend(walk, &snapshot->operations, *count, sizeof(*operation));
	if (!operation)
		return;
	++*count;
	*operation = found;
	operation->flags &= COMPLETION_FLAGS | FI_MULTI_RECV;
	if (!(operation->flags & (FI_TAGGED | FI_COLLECTIVE)))
		operation->tag = operation->ignore = 0;
	memcpy(operation->state, state, min_size(strlen(state), sizeof(operation->state) - 1));
	name_peer(walk, peer, &operation->peer);
}

static void add_receive(struct walk *walk, const struct receive *receive)
{
	struct pattern pattern = PEEK(receive, posted.pattern);

	add_operation(walk, pattern.source, SNAPSHOT_AWAITS_MESSAGE,
		      (struct snapshot_operation){ .role = SNAPSHOT_RECEIVE,
						   .flags = PEEK(receive, flags),
						   .tag = pattern.tag,
						   .ignore = pattern.ignore,
						   .length = PEEK(receive, length),
						   .context = (uintptr_t)PEEK(receive, context) });
}

static void add_envelope(struct walk *walk, enum snapshot_role role, struct envelope envelope,
			 const void *context, const char *state)
{
	add_operation(walk, envelope.peer, state,
		      (struct snapshot_operation){ .role = role,
						   .flags = envelope.flags,
						   .tag = envelope.tag,
						   .length = envelope.length,
						   .context = (uintptr_t)context });
}

static void add_message(struct walk *walk, const struct message *message)
{
	const char *state = PEEK_FLAG(message, claimed)			 ? "claimed"
			    : PEEK(message, state) == MESSAGE_RENDEZVOUS ? "data is at the sender"
									 : "waits for a receive";

	add_envelope(walk, SNAPSHOT_MESSAGE, PEEK(message, envelope), NULL, state);
}

static const char *transmit_state(struct walk *walk, const struct op *op)
{
	uint8_t stage = PEEK(op, stage), expects = PEEK(op, expects);

	if (stage != STAGE_SENT)
		return stage == STAGE_WAITING ? "queued" : "being sent";
	if ((expects & EXPECT_CTS) && (PEEK(op, flags) & FI_SEND))
		return SNAPSHOT_AWAITS_RECEIVE;
	return expects || PEEK_FLAG(op, wants_ack) ? "waits for the peer's reply" : "being sent";
}

/* Lists the program's transmits, and matched receives. The engine's own ops have no endpoint. */
static void add_op(struct walk *walk, const struct op *op)
{
	const struct peer *peer = PEEK(op, peer);
	const struct receive *receive;

	if (!PEEK(op, endpoint))
		return;
	if (peer) {
		add_operation(
			walk, peer, transmit_state(walk, op),
			(struct snapshot_operation){ .role = SNAPSHOT_TRANSMIT,
						     .flags = PEEK(op, flags),
						     .tag = PEEK(op, tag),
						     .length = PEEK(op, size),
						     .context = (uintptr_t)PEEK(op, context) });
	} else if ((receive = PEEK(op, receive))) {
		add_envelope(walk, SNAPSHOT_RECEIVE, PEEK(op, envelope), PEEK(receive, context),
			     "matched; waits for the data");
	}
}

static const char *peer_state(struct walk *walk, const struct peer *peer,
			      const struct channel *channel, bool answered)
{
	if (channel && answered) {
		const struct channel_state *state = FIELD(channel, private_to_engine);

		if (PEEK_FLAG(state, blocked))
			return "full";
		return PEEK_FLAG(state, throttled) ? "throttled" : "connected";
	}
	if (channel || PEEK(peer, retry.attempts))
		return "connecting";
	if (PEEK_FLAG(peer, died))
		return "failed";
	return PEEK_FLAG(peer, left) ? "closed" : "unused";
}

static void add_traffic(uint64_t *counters, struct traffic traffic)
{
	counters[SNAPSHOT_SENT] += traffic.sent;
	counters[SNAPSHOT_BYTES_SENT] += traffic.bytes_sent;
	counters[SNAPSHOT_RECEIVED] += traffic.received;
	counters[SNAPSHOT_BYTES_RECEIVED] += traffic.bytes_received;
}

static void add_peer(struct walk *walk, const struct peer *peer)
{
	struct snapshot *snapshot = walk->snapshot;
	struct snapshot_peer *found =
		extend(walk, &snapshot->peers, snapshot->endpoint.peer_count, sizeof(*found));
	const struct channel *current = PEEK(peer, channel);
	const struct link *link = current ? PEEK(current, link) : NULL;
	bool answered = false;
	const char *state;

	if (!found)
		return;
	snapshot->endpoint.peer_count++;
	name_peer(walk, peer, &found->address);
	found->in_flight = PEEK(peer, started);
	if (link)
		peek_text(walk, found->path, PEEK(link, kind), sizeof(found->path));
	walk_list(FIELD(peer, channels), CHANNELS_PER_PEER, struct channel_state, channel,
		  peer_entry) {
		open_window(walk, &walk->channel, channel, sizeof(*channel));
		answered |= PEEK_FLAG(channel, hello_received);
		add_traffic(found->traffic, PEEK(channel, traffic));
		walk_list(FIELD(channel, ops), SNAPSHOT_OLDEST, struct op, op, channel_entry)
			add_op(walk, op);
	}
	state = peer_state(walk, peer, current, answered);
	memcpy(found->state, state, strlen(state));
	walk_list(FIELD(peer, backlog), SNAPSHOT_OLDEST, struct op, op, entry) {
		if (!PEEK(op, channel))
			add_op(walk, op);
	}
}

static const struct queue *queue_at(struct walk *walk, const struct transport *transport,
				    size_t index)
{
	const struct receive_context *receivers = PEEK(transport, receivers);

	if (!receivers || index >= min_size(PEEK(transport, receiver_count), FRAME_CONTEXTS))
		return NULL;
	receivers = displace(receivers, index * sizeof(*receivers));
	return PEEK(receivers, queue);
}

static void add_queue(struct walk *walk, const struct queue *queue)
{
	walk->snapshot->endpoint.untagged_receives += PEEK(queue, matchers[QUEUE_MSG].posted_count);
	for (int kind = 0; kind < QUEUE_KINDS; kind++) {
		const struct matcher *matcher = FIELD(queue, matchers[kind]);

		walk_list(FIELD(matcher, posted), SNAPSHOT_OLDEST, struct receive, receive,
			  posted.entry)
			add_receive(walk, receive);
		walk_list(FIELD(matcher, waiting), SNAPSHOT_OLDEST, struct message, message,
			  waiting.entry)
			add_message(walk, message);
	}
	walk_list(FIELD(queue, claimed), SNAPSHOT_OLDEST, struct message, message, waiting.entry)
		add_message(walk, message);
}

/* Another worker may be writing these, so in this process they are loaded atomically. */
static size_t peek_atomic(struct walk *walk, const atomic_size_t *field)
{
	return walk->reader ? PEEK_AS(size_t, field)
			    : atomic_load_explicit(field, memory_order_relaxed);
}

static uint64_t count_completions(struct walk *walk, const struct cq *cq)
{
	size_t head;

	if (!cq)
		return 0;
	head = peek_atomic(walk, FIELD(cq, head));
	return peek_atomic(walk, FIELD(cq, tail)) - head +
	       peek_atomic(walk, FIELD(cq, overflow_count));
}

static bool count(struct walk *walk, const struct transport *transport, uint64_t *counters)
{
	const struct endpoint *owner = PEEK(transport, owner);
	const struct worker *worker = PEEK(transport, worker);
	const struct cq *tx_cq, *rx_cq;
	const struct queue *queue;

	memset(counters, 0, SNAPSHOT_COUNTERS * sizeof(*counters));
	if (!owner || !worker)
		return false;
	tx_cq = PEEK(owner, tx_cq);
	rx_cq = PEEK(owner, rx_cq);
	add_traffic(counters, PEEK(transport, traffic));
	walk_list(FIELD(transport, channels), CHANNEL_LIMIT, struct channel_state, channel,
		  transport_entry) {
		add_traffic(counters, PEEK(channel, traffic));
		counters[SNAPSHOT_CONNECTIONS] += PEEK(channel, phase) == PHASE_OPEN;
	}
	for (size_t i = 0; (queue = queue_at(walk, transport, i)); i++) {
		counters[SNAPSHOT_UNEXPECTED] += PEEK(queue, claims.count);
		for (int kind = 0; kind < QUEUE_KINDS; kind++) {
			counters[SNAPSHOT_POSTED] += PEEK(queue, matchers[kind].posted_count);
			counters[SNAPSHOT_UNEXPECTED] += PEEK(queue, matchers[kind].waiting_count);
		}
	}
	counters[SNAPSHOT_ERRORS] = PEEK(transport, errors);
	counters[SNAPSHOT_POLLS] = PEEK(worker, passes);
	counters[SNAPSHOT_TRANSMITS] = PEEK(transport, ops.requests);
	counters[SNAPSHOT_UNEXPECTED_BYTES] = PEEK(transport, held_bytes);
	counters[SNAPSHOT_PEERS] = PEEK(transport, directory.table.count);
	counters[SNAPSHOT_COMPLETIONS] = count_completions(walk, tx_cq) +
					 (rx_cq == tx_cq ? 0 : count_completions(walk, rx_cq));
	return true;
}

void snapshot_count(const struct transport *transport, uint64_t counters[SNAPSHOT_COUNTERS])
{
	count(&(struct walk){ 0 }, transport, counters);
}

static bool identify(struct walk *walk, const struct transport *transport,
		     struct snapshot_endpoint *found)
{
	const struct endpoint *owner = PEEK(transport, owner);
	const struct worker *worker = PEEK(transport, worker);
	const struct link *link = PEEK(transport, link);
	const struct transport_role *role = PEEK(transport, role);
	const struct fi_provider *provider = PEEK(transport, provider);
	const struct fi_info *info = owner ? PEEK(owner, info) : NULL;
	const struct fi_domain_attr *domain = info ? PEEK(info, domain_attr) : NULL;
	const struct fi_ep_attr *attributes = info ? PEEK(info, ep_attr) : NULL;

	if (!worker || !link || !role || !provider || !info)
		return false;
	found->type = PEEK(role, type);
	found->address_format = PEEK(info, addr_format);
	found->last_error = (uint32_t)PEEK(transport, last_error);
	found->sleepers = PEEK(worker, sleepers);
	if (found->sleepers && PEEK(worker, standby.duty) == STANDBY_SERVING)
		found->sleepers--;
	/* The standby thread makes passes too, but only the program's calls move `looked_at`. */
	found->attendance = PEEK(worker, standby.duty) == STANDBY_NONE
				    ? PEEK(worker, passes)
				    : PEEK(worker, standby.looked_at);
	found->caps = PEEK(info, caps);
	found->tag_format = attributes ? PEEK(attributes, mem_tag_format) : 0;
	found->address.identity = PEEK(transport, incarnation);
	found->address.rank = PEEK(transport, rank);
	found->address.index = FI_ADDR_NOTAVAIL;
	found->address.size = (uint32_t)min_size(PEEK(link, name_size), ADDRESS_MAX);
	peek(walk, found->address.bytes, FIELD(link, name), found->address.size);
	peek_text(walk, found->provider, PEEK(provider, name), sizeof(found->provider));
	if (domain)
		peek_text(walk, found->domain, PEEK(domain, name), sizeof(found->domain));
	return !walk->partial;
}

bool snapshot_take(struct snapshot_reader *reader, const struct inventory_entry *entry,
		   struct snapshot *snapshot)
{
	struct walk *walk = &(struct walk){ .reader = reader, .snapshot = snapshot };
	const struct transport *transport = PEEK(entry, transport);
	const struct queue *queue;

	*snapshot = (struct snapshot){ .endpoint.version = SNAPSHOT_VERSION };
	if (!transport || !identify(walk, transport, &snapshot->endpoint) ||
	    !count(walk, transport, snapshot->endpoint.counters))
		return false;
	collect_routes(walk, transport);
	for (size_t i = 0; (queue = queue_at(walk, transport, i)); i++)
		add_queue(walk, queue);
	walk_list(FIELD(transport, directory.peers), SNAPSHOT_PEER_LIMIT, struct peer, peer,
		  entry) {
		open_window(walk, &walk->peer, peer, sizeof(*peer));
		add_peer(walk, peer);
	}
	walk->peer.size = walk->channel.size = 0;
	free(walk->routes);
	snapshot->partial = walk->partial;
	/* If it has closed meanwhile, what was read may have been anything. */
	return PEEK(entry, transport) == transport &&
	       PEEK(transport, incarnation) == snapshot->endpoint.address.identity;
}

void snapshot_free(struct snapshot *snapshot)
{
	free(snapshot->peers);
	free(snapshot->operations);
}

ssize_t snapshot_list(struct snapshot_reader *reader, const struct inventory *inventory,
		      const struct inventory_entry **entries)
{
	struct walk *walk = &(struct walk){ .reader = reader };
	ssize_t found = 0;

	if (!inventory || PEEK(inventory, self) != inventory)
		return -1;
	walk_list(FIELD(inventory, entries), SNAPSHOT_ENDPOINT_LIMIT, struct inventory_entry,
		  listed, entry)
		entries[found++] = listed;
	return found;
}
