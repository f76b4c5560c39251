/*
 * Serving a peer's RMA and atomics. Every range is checked before any byte moves, and its region
 * stays pinned until the access has ended.
 */
#include "protocol/rma/target.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "link/direct.h"
#include "object/counter.h"
#include "protocol/session/channel.h"
#include "protocol/session/observe.h"
#include "protocol/session/transmit.h"
#include "protocol/transfer/cancel.h"
#include "protocol/transfer/rendezvous.h"

/*
 * A peer that tries more unknown keys than this in one period is dropped, since it is guessing. A
 * correct peer uses such keys only when regions close while its operations are in flight: by
 * default at most 1,024 operations, mostly with the same key.
 */
#define WRONG_KEY_LIMIT 65536
#define WRONG_KEY_PERIOD (60 * SECOND)

/* NOLINTNEXTLINE(misc-redundant-expression): the two limits are equal today */
_Static_assert(ATOMIC_LIMIT <= HMEM_ATOMIC_LIMIT, "device memory takes every atomic");

struct access {
	struct region_reader *reader;
	struct receive_context *receiver;
	uint64_t flags; /* of its completion */
	uint64_t data;
	size_t length;
	const char *refusal; /* why the access was refused; it then has no buffers */
	struct rts rts;	     /* of a long write */
	bool in_turn;	     /* it is among those that start one after another */
	struct op *next;     /* and this one starts when it has ended */
	bool on_device;
	size_t region_count;
	struct region *regions[IOV_LIMIT];
	size_t count;
	struct buffer iov[IOV_LIMIT * IOV_LIMIT];
};

static void unpin(struct access *access)
{
	while (access->region_count)
		region_unpin(access->reader, access->regions[--access->region_count]);
}

static void add_range(struct transport *transport, struct access *access,
		      const struct fi_rma_iov *range, uint64_t rights)
{
	struct region *region = region_pin(access->reader, range, rights, &access->refusal);

	if (region) {
		access->regions[access->region_count++] = region;
		access->on_device |= region->kind != FI_HMEM_SYSTEM;
		access->count +=
			buffer_slice(access->iov + access->count, region->iov, region->count,
				     range->addr - region->base, range->len);
		return;
	}
	log_warn(transport->provider, FI_LOG_MR,
		 "refused a peer's access to %zu bytes at %#" PRIx64 " with key %#" PRIx64 ": %s\n",
		 range->len, range->addr, range->key, access->refusal);
	unpin(access);
	access->count = 0;
}

/* For a notice. The access was valid when it was made, and its region may have closed since. */
static void note_range(struct access *access, const struct fi_rma_iov *range)
{
	const char *why;
	struct region *region = region_pin(
		access->reader, &(struct fi_rma_iov){ range->addr, 0, range->key }, 0, &why);

	if (region)
		access->regions[access->region_count++] = region;
}

/* Counts an unknown key, and returns true past the limit. Repeating the last key is not a guess. */
static bool guesses_keys(struct channel *channel, uint64_t key)
{
	struct wrong_keys *wrong = &state_of(channel)->wrong_keys;
	uint64_t now = state_of(channel)->transport->worker->clock();

	if (now >= wrong->count_until) {
		wrong->count = 0;
		wrong->count_until = now + WRONG_KEY_PERIOD;
	}
	wrong->count += key != wrong->last_key;
	wrong->last_key = key;
	return wrong->count > WRONG_KEY_LIMIT;
}

/* Takes the ranges off the frame; a notice needs no rights. False if the channel has failed. */
static bool open_access(struct channel *channel, struct frame *frame, uint64_t flags,
			uint64_t rights, struct access *access)
{
	struct transport *transport = state_of(channel)->transport;
	size_t count = frame->tag & ACCESS_RANGES_MASK;
	struct wire_range wire[IOV_LIMIT];
	bool valid = count <= IOV_LIMIT && frame_take(frame, wire, count * sizeof(wire[0]));

	access->reader = &transport->regions;
	access->receiver = &transport->receivers[frame_context(frame->control)];
	access->flags = flags | (frame->control & FRAME_CQ_DATA ? FI_REMOTE_CQ_DATA : 0);
	access->data = frame->data;
	access->refusal = NULL;
	access->in_turn = false;
	access->next = NULL;
	access->on_device = false;
	access->length = access->region_count = access->count = 0;
	for (size_t i = 0; valid && i < count; i++)
		valid = !__builtin_add_overflow(access->length, le64toh(wire[i].length),
						&access->length);
	if (!valid) {
		channel_violation(channel, "malformed ranges");
		return false;
	}
	for (size_t i = 0; i < count && !access->refusal; i++) {
		struct fi_rma_iov range = { le64toh(wire[i].address), le64toh(wire[i].length),
					    le64toh(wire[i].key) };

		if (rights)
			add_range(transport, access, &range, rights);
		else
			note_range(access, &range);
		if (access->refusal == region_unknown_key && guesses_keys(channel, range.key)) {
			channel_violation(channel, "too many wrong memory keys");
			return false;
		}
	}
	HOOKED(observe_access(channel, flags, access->length));
	state_of(channel)->traffic.received++;
	state_of(channel)->traffic.bytes_received += access->length;
	return true;
}

static void count_in_regions(const struct access *access, struct worker *worker)
{
	for (size_t i = 0; i < access->region_count; i++) {
		struct counter *counter = access->regions[i]->counter;

		for (size_t earlier = 0; counter && earlier < i; earlier++) {
			if (access->regions[earlier]->counter == counter)
				counter = NULL;
		}
		if (counter)
			counter_count(counter, worker, access->length, false);
	}
}

/* A fetching atomic is a read to the endpoint's counters, but `wrote` is true for the region's. */
static void close_access(struct channel *channel, struct access *access, bool done, bool wrote)
{
	struct transport *transport = state_of(channel)->transport;
	struct endpoint *endpoint = access->receiver->endpoint;
	bool has_data = access->flags & FI_REMOTE_CQ_DATA;

	if (done && !access->refusal && wrote)
		count_in_regions(access, transport->worker);
	unpin(access);
	if (!done || access->refusal || !endpoint)
		return;
	endpoint_complete(
		endpoint, access->flags & FI_REMOTE_READ ? COUNT_REMOTE_READ : COUNT_REMOTE_WRITE,
		has_data ? FI_COMPLETION : 0,
		(struct completion){ { NULL, access->flags, access->length, NULL, access->data, 0 },
				     has_data && (endpoint->caps & FI_SOURCE)
					     ? transport_source(transport, state_of(channel)->peer)
					     : FI_ADDR_NOTAVAIL });
}

static void drop_access(struct channel *channel, struct access *access, const char *what)
{
	unpin(access);
	channel_violation(channel, what);
}

static bool take_notice(struct channel *channel, struct frame *frame, uint64_t direction)
{
	struct access access;

	if (!(frame->control & FRAME_CARRIED_OUT))
		return false;
	if (!channel->ops->direct)
		channel_violation(channel, "a notice of an access that its link cannot make");
	else if (open_access(channel, frame, FI_RMA | direction, 0, &access))
		close_access(channel, &access, true, direction == FI_REMOTE_WRITE);
	return true;
}

static void pull(struct op *op)
{
	struct rts rts = ((const struct access *)op->buffer)->rts;

	rendezvous_pull(op, &rts);
}

static void end_turn(struct channel *channel, const struct access *access)
{
	struct channel_state *state = state_of(channel);

	state->long_writes--;
	if (!access->next)
		state->last_long_write = NULL;
	else if (state->phase == PHASE_OPEN)
		pull(access->next);
}

static void long_access_done(struct op *op)
{
	struct access *access = op->buffer;

	close_access(op->channel, access, !op->error, access->flags & FI_REMOTE_WRITE);
	if (access->refusal)
		state_of(op->channel)->frame_refusal = access->refusal;
	if (access->in_turn)
		end_turn(op->channel, access);
}

/* For an access that outlasts its frame. Returns its operation, or NULL if the channel failed. */
static struct op *keep_access_open(struct channel *channel, struct access *access)
{
	struct access *kept = malloc(sizeof(*kept));
	struct op *op = kept ? op_new_reply(channel, long_access_done) : NULL;

	if (!op) {
		free(kept);
		unpin(access);
		link_channel_down(channel, -FI_ENOMEM);
		return NULL;
	}
	region_keep_pins(access->reader);
	*kept = *access;
	op->buffer = kept;
	op->stage = STAGE_SENT;
	op->iov = kept->iov;
	op->count = kept->count;
	op->length = kept->length;
	if (unlikely(kept->on_device)) {
		op->flags = kept->flags & FI_REMOTE_WRITE;
		pipeline_begin(op);
	}
	return op;
}

static void begin_long_write(struct channel *channel, struct access *access)
{
	struct channel_state *state = state_of(channel);
	struct op *op = keep_access_open(channel, access);
	struct op *previous = access->in_turn ? state->last_long_write : NULL;

	if (!op)
		return;
	if (access->in_turn) {
		state->last_long_write = op;
		state->long_writes++;
	}
	if (previous)
		((struct access *)previous->buffer)->next = op;
	else
		pull(op);
}

/* Copies a short access's bytes to or from device memory. A failure refuses the access. */
static out_of_line void copy_on_device(struct channel *channel, struct access *access, void *bytes)
{
	struct transport *transport = state_of(channel)->transport;
	struct device_error *error = &transport->pipeline.failure;
	bool reads = access->flags & FI_REMOTE_READ;

	pipeline_log(transport, PATH_WHOLE, reads, access->length);
	if (reads ? hmem_gather(bytes, access->iov, access->count, 0, access->length, error)
		  : hmem_scatter(access->iov, access->count, 0, bytes, access->length, error))
		access->refusal = error->reason;
}

static void take_rendezvous_write(struct channel *channel, struct frame *frame,
				  struct access *access)
{
	size_t length;

	if (!rendezvous_take_rts(frame, &access->rts, &length) || length != access->length ||
	    state_of(channel)->long_writes >= LONG_WRITE_LIMIT) {
		drop_access(channel, access, "a malformed write");
		return;
	}
	access->rts.has_key = !(frame->tag & ACCESS_NO_KEY);
	access->in_turn = frame->tag & ACCESS_IN_TURN;
	if (access->refusal)
		rendezvous_say_done(channel, access->rts.id, -FI_EACCES, access->refusal);
	else
		begin_long_write(channel, access);
}

void target_on_write(struct channel *channel, struct frame *frame)
{
	struct access access;

	if (take_notice(channel, frame, FI_REMOTE_WRITE) ||
	    !open_access(channel, frame, FI_RMA | FI_REMOTE_WRITE, FI_REMOTE_WRITE, &access))
		return;
	if (frame->control & FRAME_KEYED) {
		take_rendezvous_write(channel, frame, &access);
	} else if (frame->length == access.length) {
		if (unlikely(access.on_device))
			copy_on_device(channel, &access, (void *)frame->payload);
		else
			buffer_scatter(access.iov, access.count, 0, frame->payload, frame->length);
		state_of(channel)->frame_refusal = access.refusal;
		close_access(channel, &access, true, true);
	} else if (frame->length || state_of(channel)->incoming_op) {
		drop_access(channel, &access, "a malformed write");
	} else {
		state_of(channel)->incoming_op = keep_access_open(channel, &access);
	}
}

/* Ends a read or a fetch whose result is at hand. */
static void reply(struct channel *channel, uint64_t id, const struct access *access,
		  const void *result)
{
	if (access->refusal)
		rendezvous_say_done(
			channel, id,
			transport_refusal_error(state_of(channel)->transport, access->refusal),
			access->refusal);
	else
		transmit_control(channel, OP_DATA | FRAME_MAY_WAIT, id, 0, result, access->length);
}

void target_on_read(struct channel *channel, struct frame *frame)
{
	struct rts rts = { .id = frame->tag >> ACCESS_ID_SHIFT };
	char result[READ_COPY_LIMIT];
	struct access access;
	size_t length;
	struct op *op;

	frame->control &= ~FRAME_CQ_DATA;
	if (take_notice(channel, frame, FI_REMOTE_READ) ||
	    !open_access(channel, frame, FI_RMA | FI_REMOTE_READ, FI_REMOTE_READ, &access))
		return;
	if (access.refusal || access.length <= READ_COPY_LIMIT) {
		bool in_place = access.count == 1 && !access.on_device;

		if (unlikely(access.on_device))
			copy_on_device(channel, &access, result);
		else if (!in_place)
			buffer_gather(result, access.iov, access.count, 0, sizeof(result));
		reply(channel, rts.id, &access,
		      in_place ? buffer_host_address(access.iov) : result);
		close_access(channel, &access, true, false);
	} else if ((frame->control & FRAME_KEYED) &&
		   (!rendezvous_take_rts(frame, &rts, &length) || length != access.length)) {
		drop_access(channel, &access, "a malformed read");
	} else if ((op = keep_access_open(channel, &access))) {
		rendezvous_push(op, &rts);
	}
}

void target_on_recall(struct channel *channel, struct frame *frame)
{
	if (!channel->ops->direct || !channel->ops->direct->offer) {
		channel_violation(channel, "a recall of a read that was no offer");
		return;
	}
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (op->done == long_access_done && op->body_opcode == OP_DATA &&
		    op->remote_id == frame->tag) {
			cancel_reply(op);
			return;
		}
	}
}

static void refuse_split_elements(struct access *access, size_t element)
{
	for (size_t i = 0; i < access->count; i++) {
		if (access->iov[i].length % element) {
			access->refusal = "an element straddles two buffers of the region";
			access->count = 0;
		}
	}
}

void target_on_atomic(struct channel *channel, struct frame *frame)
{
	enum fi_datatype datatype = (uint8_t)(frame->tag >> ACCESS_DATATYPE_SHIFT);
	enum fi_op op = (uint8_t)(frame->tag >> ACCESS_OP_SHIFT);
	enum arithmetic_form form = (frame->tag >> ACCESS_FORM_SHIFT) & 0xf;
	bool fetches = form != ARITHMETIC_BASE, writes = op != FI_ATOMIC_READ;
	size_t element = datatype_size(datatype), done = 0;
	char result[ATOMIC_LIMIT];
	struct access access;

	if (!open_access(channel, frame, FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE),
			 (fetches ? FI_REMOTE_READ : 0) | (writes ? FI_REMOTE_WRITE : 0), &access))
		return;
	if (!arithmetic_valid(form, datatype, op) || access.length > ATOMIC_LIMIT ||
	    frame->length != access.length * (writes + (form == ARITHMETIC_COMPARE))) {
		drop_access(channel, &access, "a malformed atomic");
		return;
	}
	refuse_split_elements(&access, element);
	for (size_t i = 0; i < access.count && !access.refusal; done += access.iov[i++].length) {
		struct device_error *error = &state_of(channel)->transport->pipeline.failure;
		const void *operand = writes ? frame->payload + done : NULL;
		const void *compare =
			form == ARITHMETIC_COMPARE ? frame->payload + access.length + done : NULL;
		void *old = fetches ? result + done : NULL;

		if (likely(!access.on_device) || buffer_is_host(&access.iov[i]))
			arithmetic_atomic(datatype, op, buffer_host_address(&access.iov[i]),
					  operand, compare, old, access.iov[i].length / element);
		else if (hmem_atomic(datatype, op, &access.iov[i], operand, compare, old, error))
			access.refusal = error->reason;
	}
	if (fetches)
		reply(channel, frame->tag >> ACCESS_ID_SHIFT, &access, result);
	else
		state_of(channel)->frame_refusal = access.refusal;
	close_access(channel, &access, true, writes);
}
