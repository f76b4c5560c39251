/* The simulated network and the stand-in engine. A broken promise of the link's aborts. */
#include "packet_network.h"

#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"

/*
 * An address is a host's index, plus LIVENESS_PORT for that port, plus a multiple of MAPPING behind
 * a NAT.
 */
#define LIVENESS_PORT 0x100
#define MAPPING 0x200
#define PATTERN_SIZE ((size_t)512 * 1024)
#define PATTERN_SHIFTS 4099

#define require(condition) ((condition) ? (void)0 : broken(#condition, __LINE__))

struct parcel {
	struct list entry;
	uint64_t due;
	uint32_t from;
	uint32_t to;
	bool refused;
	bool host_is_up;
	size_t length;
	uint8_t bytes[];
};

struct network network;
static uint8_t pattern[PATTERN_SIZE];

static _Noreturn void broken(const char *condition, int line)
{
	fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, line, condition);
	abort();
}

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	require(memory);
	return memory;
}

uint64_t network_random(uint64_t limit)
{
	network.random += UINT64_C(0x9e3779b97f4a7c15);
	return hash_word(hash_word(network.random)) % limit;
}

static bool chance(unsigned int percent)
{
	return network_random(100) < percent;
}

static uint64_t virtual_clock(void)
{
	return network.now;
}

int fi_log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem)
{
	return level == FI_LOG_WARN;
}

void fi_log(const struct fi_provider *provider, enum fi_log_level level,
	    enum fi_log_subsys subsystem, const char *function, int line, const char *format, ...)
{
	network.warnings++;
}

/* The network */

static void free_parcels(struct list *list)
{
	list_for_each_safe(list, struct parcel, parcel, entry)
		free(parcel);
	list_init(list);
}

static struct parcel *copy_parcel(const struct parcel *parcel)
{
	size_t size = sizeof(*parcel) + PACKET_HEADER_SIZE + parcel->length;

	return memcpy(allocate(size), parcel, size);
}

static void enqueue(struct parcel *parcel, uint64_t delay)
{
	struct host *host = &network.hosts[parcel->to % LIVENESS_PORT];
	struct list *position = &host->inbox;

	parcel->due = network.now + delay;
	while (position->previous != &host->inbox &&
	       container_of(position->previous, struct parcel, entry)->due > parcel->due)
		position = position->previous;
	list_append(position, &parcel->entry);
	host->inbox_count++;
}

static void carry(const struct parcel *original)
{
	struct host *target = &network.hosts[original->to % LIVENESS_PORT];
	bool refused = (original->to & LIVENESS_PORT) ||
		       original->to / MAPPING != target->mapping || !target->link ||
		       target->rejects;
	uint64_t delay = network.delay;
	struct parcel *parcel;

	if (network.hosts[original->from % LIVENESS_PORT].cut_off || target->cut_off ||
	    chance(network.loss) || (network.black_hole && original->length > network.black_hole) ||
	    (refused && (!network.refusals || network.now < target->next_refusal)))
		return;
	if (!refused && target->inbox_count >= 2 * network.capacity) {
		network.overflows++;
		return;
	}
	parcel = copy_parcel(original);
	if (refused) {
		parcel->from = original->to;
		parcel->to = original->from;
		parcel->refused = true;
		target->next_refusal = network.now + network.refusal_interval;
		delay *= 2;
	}
	enqueue(parcel, delay + (chance(network.reordering) ? network_random(8 * delay) : 0));
}

static struct parcel *new_parcel(uint32_t from, uint32_t to, const void *header, size_t length)
{
	struct parcel *parcel = allocate(sizeof(*parcel) + PACKET_HEADER_SIZE + length);

	*parcel = (struct parcel){ .from = from, .to = to, .length = length };
	memcpy(parcel->bytes, header, PACKET_HEADER_SIZE);
	return parcel;
}

void network_inject(int from, int to, const void *header, const void *payload, size_t length,
		    bool refused)
{
	struct parcel *parcel = new_parcel(from, to, header, length);

	copy_bytes(parcel->bytes + PACKET_HEADER_SIZE, payload, length);
	parcel->refused = refused;
	enqueue(parcel, 0);
}

void network_replay(void)
{
	network.recording = false;
	list_for_each(&network.record, struct parcel, parcel, entry) {
		carry(parcel);
		network_run(network.delay);
	}
}

static size_t port_send(struct packet_port *port, const struct outgoing_packet *packets,
			size_t count)
{
	struct host *host = container_of(port, struct host, port);
	size_t taken = chance(network.stalls) ? network_random(count) : count;

	require(count && count <= PACKET_BURST);
	network.send_calls++;
	for (const struct outgoing_packet *packet = packets; packet < packets + taken; packet++) {
		struct parcel *parcel = new_parcel(host - network.hosts + host->mapping * MAPPING,
						   *(const uint32_t *)packet->address,
						   packet->header, packet->length);

		require(packet->length <= port->mtu && packet->count <= PACKET_IOV_MAX);
		require(iov_length(packet->iov, packet->count) == packet->length);
		iov_gather(parcel->bytes + PACKET_HEADER_SIZE, packet->iov, packet->count);
		network.last_header = packet_read(packet->header);
		network.packets[packet_type(&network.last_header)]++;
		if (packet_type(&network.last_header) == PACKET_CHALLENGE ||
		    packet_type(&network.last_header) == PACKET_RESPONSE)
			memcpy(&network.last_challenge, parcel->bytes + PACKET_HEADER_SIZE,
			       sizeof(network.last_challenge));
		carry(parcel);
		if (chance(network.duplication))
			carry(parcel);
		if (network.recording)
			list_append(&network.record, &parcel->entry);
		else
			free(parcel);
	}
	return taken;
}

static int port_receive(struct packet_port *port, struct incoming_packet *packets, size_t count)
{
	struct host *host = container_of(port, struct host, port);
	int found = 0;

	free_parcels(&host->lent);
	if (host->failure)
		return host->failure;
	list_for_each_safe(&host->inbox, struct parcel, parcel, entry) {
		if ((size_t)found == count || parcel->due > network.now)
			break;
		list_remove(&parcel->entry);
		list_append(&host->lent, &parcel->entry);
		host->inbox_count--;
		packets[found++] =
			(struct incoming_packet){ .address = &parcel->from,
						  .header =
							  parcel->host_is_up ? NULL : parcel->bytes,
						  .payload = parcel->bytes + PACKET_HEADER_SIZE,
						  .length = parcel->length,
						  .refused = parcel->refused,
						  .host_is_up = parcel->host_is_up };
	}
	return found;
}

static uint64_t port_host_id(struct packet_port *port, const void *address)
{
	uint32_t number = *(const uint32_t *)address;

	return number % LIVENESS_PORT + (number >= MAPPING ? MAPPING : 0);
}

/* A NAT answers even if the host behind it has gone. */
static bool port_ping(struct packet_port *port, const void *address)
{
	static const uint8_t no_header[PACKET_HEADER_SIZE];
	struct host *host = container_of(port, struct host, port);
	uint32_t to = *(const uint32_t *)address;

	network.pings_sent++;
	if (network.pings && !host->cut_off && (to >= MAPPING || !network.hosts[to].cut_off)) {
		struct parcel *parcel = new_parcel(to, host - network.hosts, no_header, 0);

		parcel->host_is_up = true;
		enqueue(parcel, 2 * network.delay);
	}
	return true;
}

static void port_liveness_address(struct packet_port *port, const void *address,
				  uint32_t liveness_port, void *result)
{
	*(uint32_t *)result = *(const uint32_t *)address + LIVENESS_PORT;
}

static int port_print(struct packet_port *port, const void *address, char *text, size_t size)
{
	return snprintf(text, size, "host %u", *(const uint32_t *)address);
}

static void port_close(struct packet_port *port)
{
	struct host *host = container_of(port, struct host, port);

	free_parcels(&host->inbox);
	free_parcels(&host->lent);
	host->inbox_count = 0;
}

static const struct packet_port_ops port_ops = { .send = port_send,
						 .receive = port_receive,
						 .host_id = port_host_id,
						 .ping_host = port_ping,
						 .liveness_address = port_liveness_address,
						 .print = port_print,
						 .close = port_close };

/* The stand-in engine */

/* Mostly short, with some of every order of size. */
static size_t flow_length(uint64_t number)
{
	uint64_t hash = hash_word(hash_word(number + 1));

	return (hash >> 8) % ((network.longest_frame >> (hash % 12)) + 1);
}

static uint8_t *flow_bytes(uint64_t number)
{
	return pattern + number % PATTERN_SHIFTS;
}

static struct flow *flow_of(struct channel *channel)
{
	return (struct flow *)channel->private_to_engine[0];
}

static struct flow *add_flow(struct channel *channel)
{
	struct host *host = (struct host *)channel->link->transport;
	struct flow *flow = &host->flows[host->flow_count++];

	require(host->flow_count <= FLOWS_PER_HOST);
	require(channel->send_size >= CHANNEL_SEND_MIN && channel->frame_size >= CHANNEL_FRAME_MIN);
	*flow = (struct flow){ .channel = channel };
	list_init(&flow->transfers);
	channel->private_to_engine[0] = (uintptr_t)flow;
	return flow;
}

static int post_frame(struct flow *flow, uint64_t control, size_t length)
{
	struct transfer *transfer = allocate(sizeof(*transfer));
	uint8_t *bytes = flow_bytes(flow->sent);
	size_t cut = length / 3;
	int result;

	*transfer = (struct transfer){ .control = control,
				       .tag = flow->sent,
				       .data = ~flow->sent,
				       .iov = { host_buffer(bytes, cut), host_buffer(NULL, 0),
						host_buffer(bytes + cut, length - cut) },
				       .count = 3 };
	result = flow->channel->ops->post(flow->channel, transfer);
	if (result != LINK_PENDING) {
		free(transfer);
		return result;
	}
	list_append(&flow->transfers, &transfer->entry);
	flow->lent++;
	return 0;
}

/* Only flow_move_lent() makes a transfer of one piece. */
static void free_copy(struct transfer *transfer)
{
	if (transfer->count == 1)
		free(transfer->iov[0].address);
}

void flow_pump(struct flow *flow)
{
	while (flow->sent < flow->quota && !flow->blocked) {
		struct channel *channel = flow->channel;
		size_t length = flow_length(flow->sent);
		uint64_t control = frame_with_length(network.hint, length);
		int result = length > channel->send_size || flow->sent % 5 == 4
				     ? post_frame(flow, control, length)
				     : channel->ops->send(channel, control, flow->sent, ~flow->sent,
							  flow_bytes(flow->sent), length);

		require(result == 0 || result == -FI_EAGAIN);
		flow->blocked = result != 0;
		flow->sent += result == 0;
	}
}

void flow_move_lent(struct flow *flow)
{
	list_for_each(&flow->transfers, struct transfer, transfer, entry) {
		size_t length = frame_length(transfer->control);
		void *copy = allocate(length);

		buffer_gather(copy, transfer->iov, transfer->count, 0, length);
		if (transfer->count == 1)
			explicit_bzero(transfer->iov[0].address, length);
		free_copy(transfer);
		transfer->iov[0] = host_buffer(copy, length);
		transfer->count = 1;
	}
}

void flow_acknowledge(struct flow *flow)
{
	require(network.unchecked);
	require(flow->channel->ops->send(flow->channel, FRAME_MAY_WAIT | FRAME_CONTINUES, 0, 0,
					 NULL, 0) == 0);
}

void flow_close(struct flow *flow)
{
	if (!flow->channel)
		return;
	list_for_each_safe(&flow->transfers, struct transfer, transfer, entry) {
		free_copy(transfer);
		free(transfer);
	}
	free(flow->arriving.address);
	flow->channel->ops->close(flow->channel);
	flow->channel = NULL;
}

void link_channel_accepted(struct channel *channel)
{
	add_flow(channel);
}

void link_channel_writable(struct channel *channel)
{
	flow_of(channel)->blocked = false;
	flow_pump(flow_of(channel));
}

void link_channel_down(struct channel *channel, int error)
{
	require(error < 0 && !flow_of(channel)->error);
	flow_of(channel)->error = error;
}

void link_transfer_done(struct channel *channel, struct transfer *transfer)
{
	struct flow *flow = flow_of(channel);

	require(!flow->error && flow->transfers.next == &transfer->entry);
	list_remove(&transfer->entry);
	free_copy(transfer);
	free(transfer);
	flow->lent--;
	flow_pump(flow);
}

static void check_words(struct flow *flow, uint64_t control, uint64_t tag, uint64_t data)
{
	require(!flow->error && !flow->arriving.address);
	require(network.unchecked || (tag == flow->received && data == ~tag &&
				      frame_length(control) == flow_length(tag)));
}

static void check_payload(struct flow *flow, const void *payload, size_t length)
{
	/* Bytes that cannot be checked are still read, for a sanitizer to see. */
	if (network.unchecked)
		hash_bytes(payload, length);
	else
		require(memcmp(payload, flow_bytes(flow->received), length) == 0);
	flow->received++;
}

void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload)
{
	check_words(flow_of(channel), control, tag, data);
	if (flow_of(channel)->acknowledges && !(control & FRAME_CONTINUES))
		flow_acknowledge(flow_of(channel));
	check_payload(flow_of(channel), payload, frame_length(control));
}

struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data)
{
	struct flow *flow = flow_of(channel);
	size_t length = frame_length(control);

	check_words(flow, control, tag, data);
	flow->arriving = host_buffer(allocate(length), length);
	flow->sink = (struct sink){ .left = length, .iov = &flow->arriving, .count = 1 };
	return &flow->sink;
}

void link_receive_end(struct channel *channel)
{
	struct flow *flow = flow_of(channel);

	require(!flow->sink.left);
	check_payload(flow, flow->arriving.address, flow->arriving.length);
	free(flow->arriving.address);
	flow->arriving.address = NULL;
}

/* Hosts */

void host_start(int index)
{
	struct link_config config = { .settings = &network.settings, .listen = true };
	struct host *host = &network.hosts[index];
	uint32_t address = index;

	host->port = (struct packet_port){ .ops = &port_ops,
					   .kind = "simulated",
					   .address_size = sizeof(address),
					   .mtu = network.mtu,
					   .capacity = network.capacity,
					   .reports_refusal = network.refusals,
					   .liveness_port = network.refusals,
					   .close_timeout = network.close_timeout };
	memcpy(host->port.address, &address, sizeof(address));
	host->flow_count = 0;
	require(worker_create(virtual_clock, &host->worker) == 0);
	require(reliable_open_link(&config, &host->port, &host->link) == 0);
	host->link->worker = host->worker;
	host->link->transport = (struct transport *)host;
	require(host->link->ops->start(host->link) == 0);
}

void host_stop(int index, bool killed)
{
	struct host *host = &network.hosts[index];
	bool cut_off = host->cut_off;

	if (!host->link)
		return;
	host->cut_off |= killed;
	for (size_t i = 0; i < host->flow_count; i++)
		flow_close(&host->flows[i]);
	host->link->ops->close(host->link);
	worker_release(host->worker);
	host->link = NULL;
	host->cut_off = cut_off;
}

struct flow *host_connect(int from, int to, uint64_t quota)
{
	struct link *link = network.hosts[from].link;
	struct channel *channel;
	uint32_t address = to;
	struct flow *flow;

	require(link->ops->connect(link, &address, &channel) == 0);
	flow = add_flow(channel);
	flow->quota = quota;
	flow_pump(flow);
	return flow;
}

/* Makes a pass, and returns when the host will next have something to do, as a sleeper would. */
static uint64_t host_turn(struct host *host)
{
	struct worker *worker = host->worker;
	uint64_t next = NEVER;

	if (!host->link || host->asleep)
		return NEVER;
	worker_progress(worker);
	list_for_each(&worker->pollers, struct poller, poller, entry)
		require(poller->arm(poller));
	if (!list_empty(&worker->tasks))
		return network.now;
	if (!heap_empty(&worker->timers))
		next = worker->timers.first->key;
	return next;
}

void network_run(uint64_t duration)
{
	for (uint64_t end = network.now + duration; network.now < end;) {
		uint64_t next = end;

		for (int i = 0; i < HOSTS; i++)
			next = min_size(next, host_turn(&network.hosts[i]));
		for (struct host *host = network.hosts; host < network.hosts + HOSTS; host++) {
			if (host->link && !host->asleep && !host->failure && host->inbox_count)
				next = min_size(
					next, list_first(&host->inbox, struct parcel, entry)->due);
		}
		network.now = max_size(next, network.now + MICROSECOND);
	}
}

static bool settled(void)
{
	for (struct host *host = network.hosts; host < network.hosts + HOSTS; host++) {
		for (struct flow *flow = host->flows; flow < host->flows + host->flow_count;
		     flow++) {
			if (flow->channel && !flow->error &&
			    (flow->sent < flow->quota ||
			     !flow->channel->ops->drained(flow->channel)))
				return false;
		}
	}
	return true;
}

bool network_settle(uint64_t limit)
{
	uint64_t end = network.now + limit;

	while (!settled() && network.now < end)
		network_run(max_size(MILLISECOND, network.delay));
	return settled();
}

void network_init(uint64_t seed)
{
	memset(&network, 0, sizeof(network));
	network.now = SECOND;
	network.random = seed;
	network.delay = 20 * MICROSECOND;
	network.mtu = 1448;
	network.capacity = 256;
	network.refusals = true;
	network.longest_frame = CHANNEL_FRAME_MIN;
	network.settings.connect_timeout = 10 * SECOND;
	network.settings.silent_connect_timeout = 30 * SECOND;
	network.settings.peer_timeout = 30 * SECOND;
	list_init(&network.record);
	for (int i = 0; i < HOSTS; i++) {
		list_init(&network.hosts[i].inbox);
		list_init(&network.hosts[i].lent);
	}
	for (size_t i = pattern[0] ? PATTERN_SIZE : 0; i < PATTERN_SIZE; i++)
		pattern[i] = hash_word(hash_word(i)) | !i;
}

void network_destroy(void)
{
	for (int i = 0; i < HOSTS; i++)
		host_stop(i, true);
	for (int i = 0; i < HOSTS; i++)
		port_close(&network.hosts[i].port);
	free_parcels(&network.record);
}
