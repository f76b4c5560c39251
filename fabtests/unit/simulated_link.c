/* The simulated link. The streams carry frames as TCP does, so that a test can write any bytes. */
#include "simulated_link.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "object/mr.h"
#include "protocol/session/wire.h"

#define HEADER_SIZE (3 * sizeof(uint64_t))

struct sim_link {
	struct link base;
	struct list entry;
	struct poller poller;
	uint32_t address;
	bool listens;
	bool dead;
};

/* Bytes from `start` to `visible` have arrived, and those up to `end` are held by the sender. */
struct stream {
	char *bytes;
	size_t start, visible, end, size;
	uint64_t total; /* ever added, and not lost */
};

struct sim_end {
	struct channel base;
	struct list entry;
	struct sim_link *link; /* NULL while raw or released */
	struct sim_end *other; /* NULL while connecting, and once broken */
	uint32_t remote;
	bool connecting;
	bool unaccepted;
	bool refused;
	bool ended;
	bool in_upcall;
	bool accepted;
	bool parked;
	bool awaits_resumption; /* by the other end, which then has `replay_from` and on sent */
	int failure;		/* of connecting */
	uint64_t replay_from;
	uint64_t delivered;   /* of its output, when it was disconnected */
	struct stream output; /* all that it has ever written */
	struct stream input;
	struct sink *sink;
	size_t padding; /* still to come, of the frame that has the sink */
	struct list transfers;
	struct list gets, puts;
	struct list accesses;
	bool declining; /* every access that is pending */
	struct task flush;
};

struct registration {
	struct list entry;
	struct buffer buffer;
	uint64_t key;
	uint64_t access;
};

/* A direct access that has been kept for later. */
struct kept_access {
	struct list entry;
	struct zcopy *zcopy;
	struct direct_request request;
};

/* The keys of registrations that were revoked. */
static struct stream revoked;

struct simulation sim;
static struct list links = { &links, &links };
static struct list ends = { &ends, &ends };
static struct list registrations = { &registrations, &registrations };
static bool raw_is_dead;

void sim_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: with seed %" PRIu64 ", this is false: %s\n", file, line, sim.seed,
		condition);
	abort();
}

/* Counts the bytes that lie in regions. Each of those must be one that open_mr() has seen. */
static void count_region_bytes(const struct buffer *iov, size_t count, size_t offset, size_t length)
{
	struct buffer parts[IOV_LIMIT];

	count = sim.registers_regions ? buffer_slice(parts, iov, count, offset, length) : 0;
	for (size_t i = 0; i < count; i++) {
		const struct registration *whole =
			parts[i].region ? parts[i].region->registration : NULL;

		require(buffer_is_host(&parts[i]));
		if (!parts[i].region)
			continue;
		require((size_t)((char *)parts[i].address - (char *)whole->buffer.address) +
				parts[i].length <=
			whole->buffer.length);
		sim.region_bytes += parts[i].length;
	}
}

void sim_reset(uint64_t seed)
{
	require(list_empty(&links) && list_empty(&ends) && list_empty(&registrations));
	raw_is_dead = false;
	free(revoked.bytes);
	revoked = (struct stream){ 0 };
	sim = (struct simulation){ .seed = seed,
				   .random = seed,
				   .now = SECOND,
				   .weather = { .capacity = 256 << 10,
						.piece = 1 << 20,
						.eager_size = 16 << 10,
						.zcopy_size = SIZE_MAX,
						.padding = 25 } };
}

uint64_t sim_random(uint64_t bound)
{
	sim.random += UINT64_C(0x9e3779b97f4a7c15);
	return hash_word(hash_word(sim.random)) % bound;
}

bool sim_chance(unsigned int percent)
{
	return sim_random(100) < percent;
}

void sim_choose_weather(void)
{
	struct weather *weather = &sim.weather;

	weather->capacity = (size_t)256 << sim_random(12);
	weather->piece = (size_t)1024 << sim_random(10);
	weather->eager_size = (size_t)64 << sim_random(13);
	weather->zcopy_size = sim_chance(50) ? SIZE_MAX : (size_t)1 << sim_random(17);
	weather->instant = sim_chance(50);
	weather->stalls = sim_chance(50) ? sim_random(80) : 0;
	weather->refusals = sim_chance(50) ? sim_random(40) : 0;
	weather->lending = 50 * sim_random(3);
	weather->padding = 25 * sim_random(5);
	weather->resumes = weather->zcopy_size == SIZE_MAX && sim_chance(70);
	weather->direct = weather->zcopy_size == SIZE_MAX ? 0 : sim_random(SIM_DIRECT_KINDS);
	weather->absence = 30 * sim_random(3);
}

static struct sim_end *end_of(struct channel *channel)
{
	return container_of(channel, struct sim_end, base);
}

static struct sim_link *link_of(struct link *link)
{
	return container_of(link, struct sim_link, base);
}

static char *extend(struct stream *stream, size_t length)
{
	if (stream->start == stream->end)
		stream->start = stream->visible = stream->end = 0;
	if (stream->end + length >= stream->size) {
		stream->size = 2 * (stream->end + length) + 1;
		stream->bytes = realloc(stream->bytes, stream->size);
		require(stream->bytes);
	}
	stream->end += length;
	stream->total += length;
	sim.events++;
	return stream->bytes + stream->end - length;
}

static uint64_t arrived(const struct stream *stream)
{
	return stream->total - (stream->end - stream->visible);
}

static void drop_unseen(struct stream *stream)
{
	stream->total = arrived(stream);
	stream->end = stream->visible;
}

/* Records the bytes that an end has just added to the other's input. */
static void record(struct sim_end *end)
{
	const struct stream *input = &end->other->input;
	size_t length = input->total - end->output.total;

	copy_bytes(extend(&end->output, length), input->bytes + input->end - length, length);
	if (sim.tap)
		sim.tap(end->remote, input->bytes + input->end - length, length);
}

static size_t padding_of(uint64_t control)
{
	return !frame_length(control) && (control & SIM_PADDED) ? SIM_PADDING : 0;
}

static void write_header(struct stream *stream, uint64_t control, uint64_t tag, uint64_t data)
{
	uint64_t mark = !frame_length(control) && sim_chance(sim.weather.padding) ? SIM_PADDED : 0;
	uint64_t words[] = { htole64(control | mark), htole64(tag), htole64(data) };
	size_t padding = padding_of(control | mark);

	memcpy(extend(stream, HEADER_SIZE), words, HEADER_SIZE);
	memset(extend(stream, padding), 0, padding);
}

static bool peek_header(const struct stream *stream, uint64_t words[3])
{
	if (stream->visible - stream->start < HEADER_SIZE)
		return false;
	memcpy(words, stream->bytes + stream->start, HEADER_SIZE);
	for (int i = 0; i < 3; i++)
		words[i] = le64toh(words[i]);
	return true;
}

static void flush(struct task *task)
{
	struct sim_end *other = container_of(task, struct sim_end, flush)->other;

	if (other)
		other->input.visible = other->input.end;
}

static void flush_unless_hinted(struct sim_end *end, uint64_t control)
{
	record(end);
	if (control & FRAME_MAY_WAIT)
		task_schedule(end->link->base.worker, &end->flush);
	else
		flush(&end->flush);
}

static bool is_full(const struct sim_end *end)
{
	return !end->other || end->awaits_resumption ||
	       end->other->input.end - end->other->input.start >= sim.weather.capacity;
}

static bool takes_frame(struct sim_end *end, uint64_t control, bool queues)
{
	bool room = !is_full(end) && (queues || list_empty(&end->transfers)) &&
		    (!sim_chance(sim.weather.refusals));

	/* As a link with fixed buffers must, it keeps room for the last frame. */
	if (end->base.closing && end->other && !end->awaits_resumption &&
	    list_empty(&end->transfers))
		room = true;
	end->refused |= !room;
	sim.frames[frame_opcode(control)] += room;
	sim.continued[frame_opcode(control)] += room && (control & FRAME_CONTINUES);
	sim.completed += room && (control & FRAME_COMPLETED);
	return room;
}

static int send_frame(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		      const void *payload, size_t length)
{
	struct sim_end *end = end_of(channel);

	require(length == frame_length(control) && length <= channel->send_size);
	if (!takes_frame(end, control, false))
		return -FI_EAGAIN;
	write_header(&end->other->input, control, tag, data);
	copy_bytes(extend(&end->other->input, length), payload, length);
	flush_unless_hinted(end, control);
	return 0;
}

/* Returns true when all of it has been written. */
static bool write_transfer(struct sim_end *end, struct transfer *transfer, size_t limit)
{
	size_t length = frame_length(transfer->control);
	size_t part = min_size(limit, length - transfer->link_offset);

	if (!transfer->link_offset)
		write_header(&end->other->input, transfer->control, transfer->tag, transfer->data);
	buffer_gather(extend(&end->other->input, part), transfer->iov, transfer->count,
		      transfer->link_offset, part);
	transfer->link_offset += part;
	flush_unless_hinted(end, transfer->control);
	return transfer->link_offset == length;
}

static int post_frame(struct channel *channel, struct transfer *transfer)
{
	struct sim_end *end = end_of(channel);
	size_t length = frame_length(transfer->control);

	require(length == buffer_length(transfer->iov, transfer->count));
	require(length <= channel->frame_size);
	if (!takes_frame(end, transfer->control, true))
		return -FI_EAGAIN;
	count_region_bytes(transfer->iov, transfer->count, 0, length);
	transfer->link_offset = 0;
	if (list_empty(&end->transfers) && !sim_chance(sim.weather.lending)) {
		write_transfer(end, transfer, length);
		return 0;
	}
	list_append(&end->transfers, &transfer->link_entry);
	return LINK_PENDING;
}

static bool delivered(struct channel *channel)
{
	struct sim_end *end = end_of(channel);

	if (!end->other || end->awaits_resumption)
		return end->delivered == end->output.total;
	return list_empty(&end->flush.entry);
}

static bool drained(struct channel *channel)
{
	return list_empty(&end_of(channel)->transfers) && delivered(channel);
}

static void part_from(struct sim_end *end, struct sim_end *other)
{
	/* In the middle of a resumption, the other end is still the fresh channel. */
	if (!end->awaits_resumption)
		end->delivered = arrived(&other->input);
	drop_unseen(&other->input);
	end->other = NULL;
}

/* Parts two ends. What either has not seen of the other's output is lost. */
static void disconnect(struct sim_end *end)
{
	struct sim_end *other = end->other;

	if (other) {
		part_from(end, other);
		part_from(other, end);
	}
	end->connecting = false;
	sim.events++;
}

static uint64_t position(struct channel *channel)
{
	return arrived(&end_of(channel)->input);
}

static void replay(struct sim_end *end)
{
	struct stream *input = &end->other->input;
	size_t length = end->output.total - end->replay_from;

	require(input->total == end->replay_from);
	if (length)
		copy_bytes(extend(input, length), end->output.bytes + end->replay_from, length);
	input->visible = input->end;
	end->awaits_resumption = false;
}

static int resume(struct channel *channel, struct channel *fresh_channel, uint64_t from)
{
	struct sim_end *end = end_of(channel), *fresh = end_of(fresh_channel);

	require(end->ended && !end->other && fresh->in_upcall);
	if (!fresh->other)
		return -FI_ECONNRESET;
	if (from > end->output.total)
		return -FI_EPROTO;
	end->other = fresh->other;
	end->other->other = end;
	fresh->other = NULL;
	end->ended = end->parked = false;
	end->replay_from = from;
	end->awaits_resumption = true;
	sim.resumptions++;
	sim.events++;
	if (end->other == sim.raw) {
		sim.raw->input.total = from;
		replay(end);
	} else if (!fresh->accepted && end->other->awaits_resumption) {
		replay(end);
		replay(end->other);
	}
	return 0;
}

static void cut(struct channel *channel)
{
	disconnect(end_of(channel));
}

static bool park(struct channel *channel)
{
	struct sim_end *end = end_of(channel);

	if (!end->other || end->awaits_resumption || end->refused || !drained(channel))
		return false;
	end->parked = end->other->parked = true;
	sim.parkings++;
	disconnect(end);
	return true;
}

static void free_end(struct sim_end *end)
{
	disconnect(end);
	task_cancel(&end->flush);
	list_remove(&end->entry);
	list_for_each_safe(&end->accesses, struct kept_access, kept, entry)
		free(kept);
	free(end->input.bytes);
	free(end->output.bytes);
	free(end);
}

static void close_channel(struct channel *channel)
{
	require(!end_of(channel)->in_upcall);
	sim.channels--;
	free_end(end_of(channel));
}

static int describe(struct channel *channel, char *text, size_t size)
{
	return snprintf(text, size, "to %" PRIu32, end_of(channel)->remote);
}

static size_t remote_address(struct channel *channel, void *address, uint16_t *local_port)
{
	const struct sim_end *end = end_of(channel);
	bool translated = end->remote == SIM_RAW_ADDRESS && sim.raw_seen_as;

	memcpy(address, translated ? &sim.raw_seen_as : &end->remote, sizeof(end->remote));
	return sizeof(end->remote);
}

static struct registration *add_registration(const struct buffer *buffer, uint64_t access)
{
	struct registration *registration = malloc(sizeof(*registration));

	require(registration);
	*registration =
		(struct registration){ .buffer = *buffer, .key = ++sim.events, .access = access };
	list_append(&registrations, &registration->entry);
	sim.registrations++;
	return registration;
}

static int register_buffer(struct channel *channel, const struct buffer *buffer,
			   enum buffer_use use, struct remote_buffer *remote, void **handle)
{
	struct registration *registration;

	if (sim_chance(sim.weather.refusals) || sim.weather.unregistrable)
		return -FI_ENOMEM;
	registration =
		add_registration(buffer, use == PEER_PUTS_READ ? FI_REMOTE_WRITE : FI_REMOTE_READ);
	count_region_bytes(buffer, 1, 0, buffer->length);
	*remote = (struct remote_buffer){ .key = registration->key };
	*handle = registration;
	return 0;
}

static void deregister_buffer(struct link *link, void *handle)
{
	list_remove(&((struct registration *)handle)->entry);
	sim.registrations--;
	free(handle);
}

static int open_domain(struct domain *domain)
{
	domain->uses_descriptors = sim.registers_regions;
	return 0;
}

static int open_mr(struct mr *mr)
{
	if (mr->domain->uses_descriptors) {
		struct registration *registration =
			add_registration(mr->region->iov, mr->region->access);

		mr->region->registration = registration;
		mr->fid.key = registration->key;
	}
	return 0;
}

static void close_mr(struct mr *mr)
{
	if (mr->region->registration)
		deregister_buffer(NULL, mr->region->registration);
}

static bool revoke_registration(struct channel *channel, void *handle)
{
	const struct registration *registration = handle;

	memcpy(extend(&revoked, sizeof(registration->key)), &registration->key,
	       sizeof(registration->key));
	return true;
}

static bool is_revoked(uint64_t key)
{
	for (size_t at = 0; at < revoked.end; at += sizeof(key)) {
		if (!memcmp(revoked.bytes + at, &key, sizeof(key)))
			return true;
	}
	return false;
}

static int do_zcopy(struct sim_end *end, const struct zcopy *zcopy, bool put)
{
	require(zcopy->length == buffer_length(zcopy->iov, zcopy->count));
	sim.events++;
	if (!end->other || end->remote == SIM_RAW_ADDRESS)
		return -FI_ECONNRESET;
	if (is_revoked(zcopy->remote.key))
		return -FI_EPERM;
	list_for_each(&registrations, struct registration, registration, entry) {
		char *remote = (char *)registration->buffer.address + zcopy->remote.address;

		if (registration->key != zcopy->remote.key)
			continue;
		if (zcopy->remote.address + zcopy->length > registration->buffer.length ||
		    !(registration->access & (put ? FI_REMOTE_WRITE : FI_REMOTE_READ))) {
			/* A program may misuse a region, but a rendezvous must never be refused. */
			require(sim.registers_regions);
			return -FI_EACCES;
		}
		count_region_bytes(zcopy->iov, zcopy->count, 0, zcopy->length);
		if (put)
			buffer_gather(remote, zcopy->iov, zcopy->count, 0, zcopy->length);
		else
			buffer_scatter(zcopy->iov, zcopy->count, 0, remote, zcopy->length);
		sim.zcopies++;
		return 0;
	}
	sim_fail(__FILE__, __LINE__, "memory stays exposed while its channel is open");
}

static int start_zcopy(struct sim_end *end, struct zcopy *zcopy, bool put)
{
	if (sim_chance(sim.weather.refusals))
		return -FI_EPERM;
	if (!sim_chance(sim.weather.lending))
		return do_zcopy(end, zcopy, put);
	list_append(put ? &end->puts : &end->gets, &zcopy->link_entry);
	return LINK_PENDING;
}

static int get(struct channel *channel, struct zcopy *zcopy)
{
	return start_zcopy(end_of(channel), zcopy, false);
}

static int put(struct channel *channel, struct zcopy *zcopy)
{
	return start_zcopy(end_of(channel), zcopy, true);
}

static enum route route(struct channel *channel, uint64_t flags, size_t length)
{
	const struct sim_end *end = end_of(channel);

	if (!link_channel_is_open(channel) || !end->other || !end->other->link)
		return ROUTE_FRAMES;
	if (!channel->ops->direct->offer)
		return sim_chance(sim.weather.refusals) ? ROUTE_FRAMES : ROUTE_DIRECT;
	if (!end->refused && !sim_chance(sim.weather.absence))
		return ROUTE_OFFER;
	return sim_chance(50) ? ROUTE_DIRECT : ROUTE_DIRECT_OR_OFFER;
}

/* Checks the ranges against the target's own table, and moves the data if `moves`. */
static int reach_regions(struct sim_end *end, struct zcopy *zcopy,
			 const struct direct_request *request, bool moves)
{
	struct exposure target = link_exposure(&end->other->link->base);
	uint64_t right = request->flags & FI_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	struct region_reader reader = { .table = target.regions, .endpoint = target.endpoint };
	size_t offset = 0;

	zcopy->counted = target.counted & request->flags;
	for (size_t i = 0; i < request->range_count; offset += request->ranges[i++].len) {
		const struct fi_rma_iov *range = &request->ranges[i];
		struct region *region = region_pin(&reader, range, right, &zcopy->why);
		char *place;

		if (!region)
			return -FI_EACCES;
		zcopy->counted |= region->counter && right == FI_REMOTE_WRITE;
		place = (char *)region->iov->address + (range->addr - region->base);
		if (moves && right == FI_REMOTE_READ)
			buffer_scatter(zcopy->iov, zcopy->count, offset, place, range->len);
		else if (moves)
			buffer_gather(place, zcopy->iov, zcopy->count, offset, range->len);
		region_unpin(&reader, region);
	}
	require(offset == zcopy->length);
	return 0;
}

static int do_access(struct sim_end *end, struct zcopy *zcopy, const struct direct_request *request)
{
	int result;

	sim.events++;
	if (!end->other || sim_chance(sim.weather.refusals))
		return LINK_DECLINED;
	result = reach_regions(end, zcopy, request, false);
	if (!result)
		reach_regions(end, zcopy, request, true);
	sim.accesses += !result;
	sim.repeats += !result && request->repeats;
	return result;
}

static int start_access(struct channel *channel, struct zcopy *zcopy,
			const struct direct_request *request)
{
	struct sim_end *end = end_of(channel);
	bool ordered = channel->ops->direct->order;
	struct kept_access *kept;

	if (channel->ops->direct->offer && sim_chance(sim.weather.refusals))
		return -FI_EAGAIN;
	if (channel->ops->direct->offer ||
	    (list_empty(&end->accesses) && !sim_chance(sim.weather.lending)))
		return do_access(end, zcopy, request);
	reach_regions(end, zcopy, request, false);
	kept = malloc(sizeof(*kept));
	require(kept);
	*kept = (struct kept_access){ .zcopy = zcopy, .request = *request };
	list_append(ordered || sim_chance(50) ? &end->accesses : end->accesses.next, &kept->entry);
	return LINK_PENDING;
}

static void finish_access(struct sim_end *end)
{
	struct kept_access *kept = list_first(&end->accesses, struct kept_access, entry);
	int result;

	if (list_empty(&end->accesses))
		return;
	sim.events++;
	list_remove(&kept->entry);
	result = end->declining ? LINK_DECLINED : do_access(end, kept->zcopy, &kept->request);
	end->declining = result == LINK_DECLINED && end->base.ops->direct->order &&
			 !list_empty(&end->accesses);
	link_zcopy_done(&end->base, kept->zcopy, result);
	free(kept);
}

/* A ticket is the position of the frame in the stream. */
static int offer(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		 const struct buffer *iov, size_t count, uint64_t *ticket)
{
	struct sim_end *end = end_of(channel);
	size_t length = frame_length(control);

	require(length == buffer_length(iov, count) && count <= IOV_LIMIT + 1);
	require(length <= OFFER_DATA_LIMIT + IOV_LIMIT * sizeof(struct wire_range));
	if (!takes_frame(end, control, false))
		return -FI_EAGAIN;
	*ticket = end->output.total;
	write_header(&end->other->input, control, tag, data);
	buffer_gather(extend(&end->other->input, length), iov, count, 0, length);
	flush_unless_hinted(end, 0);
	return 0;
}

/* How much of the end's output the peer has begun on. */
static uint64_t taken(const struct sim_end *end)
{
	const struct stream *input = &end->other->input;

	return input->total - (input->end - input->start);
}

static bool has_read(struct channel *channel, uint64_t ticket, bool (*matters)(uint64_t))
{
	const struct sim_end *end = end_of(channel);

	if (!end->other || end->other->sink || (ticket == UINT64_MAX && !drained(channel)))
		return false;
	for (uint64_t at = taken(end), control; at < min_size(ticket, end->output.total);
	     at += HEADER_SIZE + padding_of(control) + frame_length(control)) {
		memcpy(&control, end->output.bytes + at, sizeof(control));
		control = le64toh(control);
		if (matters(control))
			return false;
	}
	return true;
}

static int recall(struct channel *channel, uint64_t ticket, struct zcopy *zcopy,
		  const struct direct_request *request)
{
	struct sim_end *end = end_of(channel);
	uint64_t control;
	char *header;

	if (!end->other)
		return -FI_EAGAIN;
	if (taken(end) > ticket)
		return -FI_EALREADY;
	header = end->other->input.bytes + end->other->input.start + (ticket - taken(end));
	memcpy(&control, header, sizeof(control));
	if (request->flags & FI_INJECT) {
		char *past = header + HEADER_SIZE + frame_length(le64toh(control));

		zcopy->iov[0] = host_buffer(past - zcopy->length, zcopy->length);
		zcopy->count = 1;
	}
	/* A stream cannot drop a frame, so a refusal is left to the target. */
	if (do_access(end, zcopy, request))
		return LINK_DECLINED;
	control = htole64((le64toh(control) | FRAME_CARRIED_OUT) & ~FRAME_WANTS_ACK);
	memcpy(header, &control, sizeof(control));
	sim.recalls++;
	return 0;
}

static const struct direct_ops direct_ops[SIM_DIRECT_KINDS] = {
	[SIM_DIRECT] = { .route = route, .access = start_access },
	[SIM_DIRECT_ORDERED] = { .route = route,
				 .access = start_access,
				 .order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAW },
	[SIM_DIRECT_OFFERS] = { route, start_access, 0, has_read, offer, .recall = recall },
};

static struct sim_end *new_end(struct sim_link *link, uint32_t remote)
{
	static const struct channel_ops plain = { .send = send_frame,
						  .post = post_frame,
						  .drained = drained,
						  .delivered = delivered,
						  .close = close_channel,
						  .describe = describe };
	static const struct resume_ops resume_ops = { position, resume, cut };
	static struct channel_ops with_zcopy, resumable;
	struct sim_end *end = calloc(1, sizeof(*end));

	require(end);
	with_zcopy = plain;
	with_zcopy.register_buffer = register_buffer;
	with_zcopy.deregister_buffer = deregister_buffer;
	with_zcopy.get = get;
	with_zcopy.put = put;
	with_zcopy.revoke = revoke_registration;
	with_zcopy.direct = sim.weather.direct ? &direct_ops[sim.weather.direct] : NULL;
	resumable = plain;
	resumable.remote_address = sim.raw_seen_as ? remote_address : NULL;
	resumable.resume = &resume_ops;
	resumable.park = park;
	end->base =
		(struct channel){ .ops = sim.weather.zcopy_size == SIZE_MAX ? &plain : &with_zcopy,
				  .link = link ? &link->base : NULL,
				  .send_size = CHANNEL_SEND_MIN,
				  .frame_size = CHANNEL_FRAME_MIN,
				  .safety = sim.weather.needs_acks ? SAFE_WHEN_ACKED
								   : SAFE_WHEN_ACCEPTED,
				  .burst_size = sim.weather.burst_size,
				  .eager_size = sim.weather.eager_size,
				  .zcopy_size = sim.weather.zcopy_size };
	if (sim.weather.resumes)
		end->base.ops = &resumable;
	end->link = link;
	end->remote = remote;
	list_init(&end->transfers);
	list_init(&end->gets);
	list_init(&end->puts);
	list_init(&end->accesses);
	task_init(&end->flush, flush);
	list_append(&ends, &end->entry);
	sim.events++;
	return end;
}

/* Leaves the end without another if nobody listens. */
static void reach(struct sim_end *end, uint32_t from)
{
	end->connecting = false;
	if (end->remote == sim.unreachable || from == sim.unreachable) {
		end->failure = -FI_ETIMEDOUT;
		return;
	}
	if (end->remote == SIM_RAW_ADDRESS && !sim.raw && !raw_is_dead)
		end->other = sim.raw = new_end(NULL, from);
	list_for_each(&links, struct sim_link, link, entry) {
		if (link->address == end->remote && link->listens && !link->dead) {
			end->other = new_end(link, from);
			end->other->unaccepted = end->other->accepted = true;
		}
	}
	if (end->other)
		end->other->other = end;
	else
		end->failure = -FI_ECONNREFUSED;
}

/* Often leaves some: a peek makes a pass before it looks, and could never meet the frame open. */
static void skip_padding(struct sim_end *end)
{
	size_t part = 1 + sim_random(min_size(end->padding, sim.weather.piece));

	part = min_size(part, end->input.visible - end->input.start);
	end->input.start += part;
	end->padding -= part;
	sim.events += part != 0;
}

static void deliver(struct sim_end *end)
{
	struct stream *input = &end->input;
	size_t budget = 1 + sim_random(sim.weather.piece);
	uint64_t words[3];

	if (end->padding)
		skip_padding(end);
	while (budget && !end->padding && (end->sink || peek_header(input, words))) {
		size_t part;

		if (!end->sink) {
			part = frame_length(words[0]);
			input->start += HEADER_SIZE;
			sim.events++;
			end->padding = padding_of(words[0]);
			sim.padded_frames += end->padding != 0;
			if (!end->padding &&
			    part <= min_size(budget, input->visible - input->start)) {
				/* A copy of its own size, so that a sanitizer sees an overrun. */
				char *payload = malloc(part ? part : 1);

				require(payload);
				memcpy(payload, input->bytes + input->start, part);
				input->start += part;
				budget -= min_size(budget, HEADER_SIZE + part);
				link_receive(&end->base, words[0], words[1], words[2], payload);
				free(payload);
				continue;
			}
			end->sink = link_receive_begin(&end->base, words[0], words[1], words[2]);
		}
		part = min_size(min_size(budget, end->sink->left), input->visible - input->start);
		count_region_bytes(end->sink->iov, end->sink->count, end->sink->offset, part);
		sink_copy(end->sink, input->bytes + input->start, part);
		input->start += part;
		budget -= part;
		sim.events += part != 0;
		if (end->sink->left || end->padding)
			return;
		end->sink = NULL;
		link_receive_end(&end->base);
	}
}

static void finish_zcopy(struct sim_end *end, struct list *copies, bool put)
{
	struct zcopy *zcopy = list_first(copies, struct zcopy, link_entry);

	if (list_empty(copies))
		return;
	list_remove(&zcopy->link_entry);
	if (is_revoked(zcopy->remote.key))
		link_zcopy_done(&end->base, zcopy, LINK_DECLINED);
	else
		link_zcopy_done(&end->base, zcopy, do_zcopy(end, zcopy, put));
}

static void take_turn(struct sim_end *end)
{
	struct transfer *transfer = list_first(&end->transfers, struct transfer, link_entry);
	struct stream *input = &end->input;

	if (end->connecting)
		reach(end, end->link->address);
	if (end->unaccepted) {
		end->unaccepted = false;
		sim.channels++;
		sim.events++;
		link_channel_accepted(&end->base);
	}
	if (!list_empty(&end->transfers) && !is_full(end) &&
	    write_transfer(end, transfer, 1 + sim_random(sim.weather.piece))) {
		list_remove(&transfer->link_entry);
		link_transfer_done(&end->base, transfer);
	}
	deliver(end);
	finish_zcopy(end, &end->gets, false);
	finish_zcopy(end, &end->puts, true);
	finish_access(end);
	if (end->refused && !is_full(end) && list_empty(&end->transfers)) {
		end->refused = false;
		sim.events++;
		link_channel_writable(&end->base);
	}
	if (!end->other && input->visible - input->start < (end->sink ? 1 : HEADER_SIZE)) {
		end->ended = true;
		sim.lost_paddings += end->padding != 0;
		sim.events++;
		if (end->failure || !end->base.ops->resume)
			link_channel_down(&end->base, end->failure ? end->failure : -FI_ECONNRESET);
		else
			link_channel_interrupted(&end->base, end->parked ? 0 : -FI_ECONNRESET);
	}
}

static int poll_link(struct poller *poller)
{
	struct sim_link *link = container_of(poller, struct sim_link, poller);
	void (*meanwhile)(void) = sim.meanwhile;
	uint64_t events = sim.events;

	list_for_each(&ends, struct sim_end, end, entry) {
		if (end->link != link || end->ended || sim_chance(sim.weather.stalls))
			continue;
		end->in_upcall = true;
		take_turn(end);
		end->in_upcall = false;
	}
	if (meanwhile) {
		sim.meanwhile = NULL;
		meanwhile();
		sim.meanwhile = meanwhile;
	}
	/* Always busy for a call that blocks, so that it does not sleep in real time. */
	return meanwhile || sim.events != events;
}

static int start(struct link *base)
{
	worker_add_poller(base->worker, &link_of(base)->poller);
	return 0;
}

static int connect_channel(struct link *base, const void *address, struct channel **channel)
{
	struct sim_link *link = link_of(base);
	struct sim_end *end;

	if (link->dead)
		return -FI_ENETDOWN;
	end = new_end(link, *(const uint32_t *)address);
	end->connecting = true;
	if (sim.weather.instant)
		reach(end, link->address);
	if (end->failure == -FI_ECONNREFUSED) {
		free_end(end);
		return -FI_ECONNREFUSED;
	}
	sim.channels++;
	*channel = &end->base;
	return 0;
}

static void close_link(struct link *base)
{
	struct sim_link *link = link_of(base);

	list_for_each_safe(&ends, struct sim_end, end, entry) {
		if (end->link == link) {
			require(end->unaccepted);
			free_end(end);
		}
	}
	worker_remove_poller(&link->poller);
	list_remove(&link->entry);
	free(link);
}

static void release(struct channel *channel)
{
	require(!end_of(channel)->in_upcall);
	end_of(channel)->link = NULL;
}

static int adopt(struct link *link, struct channel *channel)
{
	end_of(channel)->link = link_of(link);
	channel->link = link;
	return 0;
}

static int open_link(const struct link_config *config, struct link **result)
{
	static const struct link_ops ops = { start, connect_channel, close_link, release, adopt };
	struct sim_link *link = calloc(1, sizeof(*link));

	require(link);
	link->base = (struct link){ .ops = &ops, .kind = "sim", .name_size = sizeof(uint32_t) };
	link->address = config->name ? *(const uint32_t *)config->name : UINT32_MAX;
	memcpy(link->base.name, &link->address, sizeof(link->address));
	link->listens = config->listen;
	link->poller.poll = poll_link;
	list_init(&link->poller.entry);
	list_append(&links, &link->entry);
	*result = &link->base;
	return 0;
}

static void lose_tail(struct stream *stream)
{
	if (sim_chance(50))
		stream->visible -= sim_random(stream->visible - stream->start + 1);
}

void sim_cut(uint32_t one, uint32_t other)
{
	list_for_each(&ends, struct sim_end, end, entry) {
		if (!end->link || end->link->address != one || (other && end->remote != other))
			continue;
		/* What a host has acknowledged is delivered, so a connection loses a tail only
		 * once. */
		if (end->other) {
			lose_tail(&end->other->input);
			lose_tail(&end->input);
		}
		disconnect(end);
	}
}

void sim_run_short_of_descriptors(uint32_t address)
{
	list_for_each(&links, struct sim_link, link, entry) {
		if (link->address == address && link->base.transport)
			link_note_descriptor(&link->base, -EMFILE);
	}
}

void sim_kill(uint32_t address)
{
	list_for_each(&links, struct sim_link, link, entry)
		link->dead |= link->address == address;
	raw_is_dead |= address == SIM_RAW_ADDRESS;
	sim_cut(address, 0);
}

void sim_raw_connect(uint32_t address)
{
	sim.raw = new_end(NULL, address);
	reach(sim.raw, SIM_RAW_ADDRESS);
	require(sim.raw->other);
}

void sim_raw_write(const void *bytes, size_t size)
{
	if (!sim_raw_dropped())
		copy_bytes(extend(&sim.raw->other->input, size), bytes, size);
	flush(&sim.raw->flush);
}

void sim_raw_frame(uint64_t control, uint64_t tag, uint64_t data, const void *payload, size_t size)
{
	if (!sim_raw_dropped())
		write_header(&sim.raw->other->input, frame_with_length(control, size), tag, data);
	sim_raw_write(payload, size);
}

bool sim_raw_read(uint64_t words[3], void *payload, size_t room)
{
	struct stream *input = &sim.raw->input;
	size_t size;

	if (!peek_header(input, words))
		return false;
	size = HEADER_SIZE + padding_of(words[0]) + frame_length(words[0]);
	if (input->visible - input->start < size)
		return false;
	copy_bytes(payload, input->bytes + input->start + HEADER_SIZE,
		   min_size(room, frame_length(words[0])));
	input->start += size;
	sim.events++;
	return true;
}

bool sim_raw_dropped(void)
{
	return !sim.raw->other;
}

void sim_raw_close(void)
{
	if (sim.raw)
		free_end(sim.raw);
	sim.raw = NULL;
}

static size_t address_size(uint32_t format)
{
	return sizeof(uint32_t);
}

static int canonical(uint32_t format, const void *address, void *result)
{
	memcpy(result, address, sizeof(uint32_t));
	return *(uint32_t *)result ? (int)sizeof(uint32_t) : -FI_EINVAL;
}

static int print(uint32_t format, const void *address, char *text, size_t size)
{
	return snprintf(text, size, "sim://%" PRIu32, *(const uint32_t *)address);
}

static uint64_t read_clock(void)
{
	return sim.now;
}

static bool same_host(const void *one, const void *other)
{
	return !((*(const uint32_t *)one ^ *(const uint32_t *)other) & 0xff);
}

static uint16_t transport_of(const void *address)
{
	return (uint16_t)(*(const uint32_t *)address >> 8);
}

static void set_port(void *address, uint16_t port)
{
	*(uint32_t *)address = (*(uint32_t *)address & 0xff0000ff) | (uint32_t)port << 8;
}

/* Stands for loopback, which every host has. */
static bool is_local(const void *address)
{
	return same_host(address, &(uint32_t){ 127 });
}

static size_t list_aliases(struct fi_provider *provider, const void *place, const void *name,
			   void *aliases, size_t room)
{
	return 0;
}

static bool is_guess(struct fi_provider *provider, const void *name)
{
	return false;
}

static const struct host_ops hosts = { same_host, transport_of, set_port,
				       is_local,  list_aliases, is_guess };

static struct fi_provider provider = { .name = "sim" };
static const struct address_ops addresses = {
	.size = address_size, .canonical = canonical, .print = print, .hosts = &hosts
};

const struct transport_class sim_transport = { .provider = &provider,
					       .addresses = &addresses,
					       .open_link = open_link,
					       .connected = true,
					       .open_domain = open_domain,
					       .open_mr = open_mr,
					       .close_mr = close_mr,
					       .clock = read_clock };
