/*
 * Runs a group's schedules, and spreads a failure to all its members.
 *
 * A message's tag names the group and the member that it is for, and its lowest bits are the
 * flags below. Its CQ data has a member's number in the upper half: the sender, or for a failure
 * notice the failed member. The lower half is the call's signature, or for a failure notice the
 * error.
 */
#include "extension/group.h"

#include <stdio.h>
#include <stdlib.h>

#include "extension/join_sequence.h"
#include "object/error_data.h"
#include "object/offer.h"
#include "protocol/transfer/request.h"

#define FAILURE_NOTICE 1
/*
 * Marks what a member sends once its join has succeeded. A member receives such messages only after
 * its own join has: a replacement starts with the id of the old, broken group, and must not get
 * that group's failure notices. It also keeps a join's message that was sent twice from being taken
 * for data.
 */
#define AFTER_JOIN 2
#define TAG_SHIFT 2
#define NUMBER_SHIFT 32

struct collective_op *collective_op_new(const struct collective_call *call, uint64_t flags,
					void *context)
{
	struct collective_op *op = calloc(1, sizeof(*op));

	if (!op)
		return NULL;
	list_init(&op->entry);
	op->flags = flags;
	op->context = context;
	if (!schedule_make(&op->schedule, call))
		return op;
	collective_op_free(op);
	return NULL;
}

void collective_op_free(struct collective_op *op)
{
	list_remove(&op->entry);
	schedule_free(&op->schedule);
	free(op);
}

static struct collective_op *current_op(const struct group *group)
{
	return list_empty(&group->ops) ? NULL
				       : list_first(&group->ops, struct collective_op, entry);
}

static size_t partner_of(const struct group *group, const struct collective_op *op,
			 const struct step *step)
{
	return op->is_join ? step->partner : group->rank_map.numbers[step->partner];
}

/* The tag includes the member's number, since two members may share one receive context. */
uint64_t group_tag(uint64_t id, size_t number)
{
	return (id + number) << TAG_SHIFT;
}

static void wake(struct group *group)
{
	task_schedule(group->context->endpoint.worker, &group->task);
}

static void note_failure(struct group *group, int error, size_t failed_member)
{
	if (group->error)
		return;
	group->error = error;
	group->failed_member = failed_member;
}

/* NULL if its address has left the AV. */
static struct peer *peer_of(struct group *group, size_t number)
{
	struct peer *peer;
	size_t context;

	if (transport_route(group->context->transport, group->rank_map.members[number].address,
			    &peer, &context))
		return NULL;
	/* After the join, a refused connection means that the member has died: do not retry it. */
	peer->was_up |= group->joined;
	return peer;
}

static void transfer_done(struct completion_hook *hook, struct endpoint *endpoint,
			  const struct fi_cq_err_entry *result)
{
	struct group_transfer *transfer = container_of(hook, struct group_transfer, hook);
	struct group *group = transfer->group;
	int error = result ? -result->err : -FI_ECANCELED;

	if (error == -FI_ETRUNC || (!error && (result->flags & FI_RECV) &&
				    (uint32_t)result->data != current_op(group)->signature))
		error = -FI_EINVAL;
	transfer->must_retry =
		transfer->may_retry && (error == -FI_ECONNRESET || error == -FI_ECONNREFUSED);
	if (error && !transfer->must_retry && !group->restarting) {
		/* It may be a copy that failed, and only the transfer has the driver's words. */
		if (!group->error && result && result->err_data &&
		    current_op(group)->schedule.call.hmem)
			device_fail(&group->copy_error, 0, 0, "%s", (const char *)result->err_data);
		note_failure(group, error, transfer->partner);
	}
	if (--group->transfers_pending == 0 || error)
		wake(group);
}

/* Connects to the sender, so that its death fails our receive. If a session with it has ended since
 * the join, its message may be lost, so the receive fails now. */
static void watch_sender(struct group *group, struct peer *peer)
{
	if (group->joined && peer->lost_at > group->joined_at)
		receive_fail_collective(peer, -FI_ECONNRESET);
	else
		peer_connect(peer);
}

static void post_transfer(struct group *group, const struct collective_op *op,
			  struct group_transfer *transfer)
{
	const struct rank_map *rank_map = &group->rank_map;
	const struct step *step = transfer->step;
	size_t partner = transfer->partner, pending = group->transfers_pending++;
	bool sends = step->kind == STEP_SEND;
	struct peer *peer = peer_of(group, partner);
	struct buffer buffer =
		schedule_buffer(&op->schedule, sends ? step->from : step->to, step->length);
	struct request request = {
		.flags = FI_COLLECTIVE | COMPLETE_BY_HOOK |
			 (sends ? FI_SEND | FI_REMOTE_CQ_DATA : FI_RECV) |
			 (sends && op->is_join ? FI_DELIVERY_COMPLETE : 0),
		.context = &transfer->hook,
		.address = rank_map->members[partner].address,
		.tag = group_tag(group->id, sends ? partner : rank_map->self) |
		       (op->is_join ? 0 : AFTER_JOIN),
		.data = (uint64_t)rank_map->self << NUMBER_SHIFT | op->signature,
		.iov = &(struct iovec){ buffer.address, buffer.length },
		.descriptors = buffer.region ? (void *[]){ (void *)buffer.region } : NULL,
		.count = 1,
		.length = step->length,
	};
	int error;

	error = peer ? request_start(group->context, &request) : -FI_EADDRNOTAVAIL;
	if (error) {
		group->transfers_pending--;
		note_failure(group, error, partner);
	} else if (!sends && group->transfers_pending > pending) {
		watch_sender(group, peer);
	}
}

static void start_step(struct group *group, const struct collective_op *op, const struct step *step)
{
	struct group_transfer *transfer = &group->transfers[group->transfers_used++];

	assert(group->transfers_used <= SCHEDULE_WINDOW);
	*transfer = (struct group_transfer){ .hook = { transfer_done },
					     .group = group,
					     .partner = partner_of(group, op, step),
					     .step = step,
					     .may_retry = op->is_join };
	post_transfer(group, op, transfer);
}

/*
 * A member may die, and be replaced at its address, after the join has probed it. So a join's sends
 * wait for delivery, and each transfer gets a second try, which makes a new connection.
 */
static void retry_transfers(struct group *group, const struct collective_op *op)
{
	for (size_t i = 0; i < group->transfers_used && !group->error; i++) {
		struct group_transfer *transfer = &group->transfers[i];

		if (!transfer->must_retry)
			continue;
		transfer->may_retry = transfer->must_retry = false;
		if (transfer->step->kind == STEP_SEND)
			join_sequence_notify(group, transfer->partner);
		post_transfer(group, op, transfer);
	}
}

static bool must_retry(const struct group *group)
{
	for (size_t i = 0; i < group->transfers_used; i++) {
		if (group->transfers[i].must_retry)
			return true;
	}
	return false;
}

/* Takes all the steps that it can. Returns true at the end of the schedule. */
static bool run(struct group *group, struct collective_op *op)
{
	for (; op->next_step < op->schedule.count && !group->error; op->next_step++) {
		const struct step *step = &op->schedule.steps[op->next_step];
		int error;

		if (step->kind == STEP_SEND || step->kind == STEP_RECEIVE) {
			start_step(group, op, step);
			continue;
		}
		while (op->is_join && !group->error && must_retry(group))
			retry_transfers(group, op);
		if (group->transfers_pending)
			return false;
		group->transfers_used = 0;
		error = group->error ? 0
				     : schedule_compute(&op->schedule, step, &group->copy_error);
		if (error)
			note_failure(group, error, group->rank_map.self);
	}
	return !group->error;
}

static void ignore_outcome(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
}

void group_notify(struct group *group, size_t number, uint64_t tag, uint64_t data)
{
	static const struct completion_hook no_report = { ignore_outcome };

	if (number == group->rank_map.self || !peer_of(group, number))
		return;
	request_start(group->context,
		      &(struct request){ .flags = FI_COLLECTIVE | FI_SEND | FI_REMOTE_CQ_DATA |
						  COMPLETE_BY_HOOK,
					 .context = (void *)&no_report,
					 .address = group->rank_map.members[number].address,
					 .tag = tag,
					 .data = data });
}

static void send_failure(struct group *group, size_t number)
{
	group_notify(group, number,
		     group_tag(group->id, number) | FAILURE_NOTICE |
			     (group->joined ? AFTER_JOIN : 0),
		     (uint64_t)group->failed_member << NUMBER_SHIFT | (uint32_t)-group->error);
}

static void send_failure_once(struct group *group, size_t number)
{
	struct group_member *member = &group->rank_map.members[number];

	if (!member->failure_sent)
		send_failure(group, number);
	member->failure_sent = true;
}

static void cancel_receives(struct group *group)
{
	struct context *context = group->context;

	for (size_t i = 0; i < group->transfers_used; i++)
		receive_cancel(&context->endpoint, context->queue, &group->transfers[i].hook);
	receive_cancel(&context->endpoint, context->queue, &group->notice_hook);
}

/*
 * Notices go to the members 1, 2, 4 and so on places away in both directions, so that dead members
 * do not stop them. Members that have finished and left pass nothing on, so those that wait for
 * this one are told directly.
 */
static void announce_failure(struct group *group)
{
	const struct collective_op *op = current_op(group);
	size_t self = group->rank_map.self, count = group->rank_map.count;

	group->failure_sent = true;
	cancel_receives(group);
	for (size_t distance = 1; distance < count; distance *= 2) {
		send_failure_once(group, (self + distance) % count);
		send_failure_once(group, (self + count - distance) % count);
	}
	for (size_t i = 0; op && i < op->schedule.count; i++) {
		if (op->schedule.steps[i].kind == STEP_SEND)
			send_failure_once(group, partner_of(group, op, &op->schedule.steps[i]));
	}
}

static void notice_arrived(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
	struct group *group = container_of(hook, struct group, notice_hook);
	size_t number;

	group->notice_posted = false;
	wake(group);
	if (!result || !(result->flags & FI_REMOTE_CQ_DATA))
		return;
	number = min_size(result->data >> NUMBER_SHIFT, group->rank_map.count - 1);
	if (result->tag & FAILURE_NOTICE)
		note_failure(group, wire_error((uint32_t)result->data), number);
	else
		group->straggler = number;
}

static void post_failure_receive(struct group *group)
{
	int error;

	group->notice_posted = true;
	error = request_start(
		group->context,
		&(struct request){
			.flags = FI_COLLECTIVE | FI_RECV | COMPLETE_BY_HOOK,
			.context = &group->notice_hook,
			.address = FI_ADDR_UNSPEC,
			.tag = group_tag(group->id, group->rank_map.self) | FAILURE_NOTICE,
			.ignore = (group->joined || group->failure_sent ? AFTER_JOIN : 0) |
				  (group->failure_sent ? FAILURE_NOTICE : 0) });
	if (error)
		note_failure(group, error, group->rank_map.self);
}

/* Returns the size of the sentence, with its terminator. */
static size_t explain(struct group *group, const struct collective_op *op, char *text, size_t size)
{
	const struct peer *peer = peer_of(group, group->failed_member);
	const char *why = fi_strerror(-group->error);
	char name[ADDRESS_MAX];
	int length;

	if (group->copy_error.reason[0])
		why = group->copy_error.reason;
	else if (group->error == -FI_EINVAL)
		why = op->is_join ? "the members' sets are in different orders"
				  : "the members called different collectives, or with different "
				    "counts, datatypes, operations or roots";
	else if (group->error == -FI_ECANCELED)
		why = "it closed the group with a call unfinished";
	length = snprintf(text, size, "the group broke at rank %u (%s): %s",
			  group->rank_map.members[group->failed_member].rank,
			  peer ? peer_describe(peer, name, sizeof(name)) : "removed from the AV",
			  why);
	return min_size((size_t)length + 1, size);
}

static void report(struct group *group, const struct collective_op *op)
{
	struct endpoint *endpoint = &group->context->endpoint;
	struct fi_cq_err_entry result = { .op_context = op->context,
					  .flags = FI_COLLECTIVE | FI_SEND,
					  .err = -group->error,
					  .src_addr = FI_ADDR_NOTAVAIL };
	char text[OFFER_ERROR_DATA_SIZE];

	if (group->error) {
		result.prov_errno = result.err | ERROR_HAS_TEXT;
		result.err_data = text;
		result.err_data_size = explain(group, op, text, sizeof(text));
		result.src_addr = group->rank_map.members[group->failed_member].address;
	}
	if (!op->is_join)
		endpoint_report(endpoint, op->flags, &result);
	else if (!group->error)
		eq_write_event(endpoint->eq, FI_JOIN_COMPLETE, &group->fid.fid, op->context, 0);
	else if (!group->closed)
		eq_write_error(endpoint->eq,
			       &(struct fi_eq_err_entry){
				       &group->fid.fid, op->context, result.src_addr, result.err,
				       result.prov_errno, text, result.err_data_size });
}

static void end_join(struct group *group)
{
	struct context *context = group->context;

	group->joined = !group->error;
	group->joined_at = context->endpoint.worker->clock();
	join_sequence_end_join(group);
	/* advance() posts the receive again, so that it also matches notices with AFTER_JOIN. */
	if (group->joined)
		receive_cancel(&context->endpoint, context->queue, &group->notice_hook);
}

static void finish(struct group *group, struct collective_op *op)
{
	if (op->is_join)
		end_join(group);
	group->op_count--;
	report(group, op);
	collective_op_free(op);
}

static void advance(struct task *task)
{
	struct group *group = container_of(task, struct group, task);
	struct collective_op *op;

	if (group->stopped)
		return;
	join_sequence_send_notices(group->sequence);
	if (!group->error && join_sequence_blocks(group))
		return;
	if (group->restarting && !group->error) {
		if (group->transfers_pending)
			return;
		group->restarting = false;
		group->transfers_used = 0;
		current_op(group)->next_step = 0;
	}
	if (!group->notice_posted && !group->error && group->rank_map.self != NO_MEMBER)
		post_failure_receive(group);
	while (!group->probes_pending && (op = current_op(group)) && run(group, op))
		finish(group, op);
	if (group->error && !group->failure_sent)
		announce_failure(group);
	while (group->error && (group->straggler != NO_MEMBER || !group->notice_posted)) {
		if (group->straggler != NO_MEMBER)
			send_failure(group, group->straggler);
		group->straggler = NO_MEMBER;
		if (!group->notice_posted)
			post_failure_receive(group);
	}
	/* The application gets its buffers back only when no transfer can touch them. */
	while (group->error && !group->transfers_pending && (op = current_op(group)))
		finish(group, op);
}

/* A digest of all on which the members must agree. */
static uint32_t sign(struct group *group, const struct collective_call *call)
{
	uint64_t words[] = { group->call_count++,
			     group->rank_map.order,
			     call->kind,
			     call->datatype,
			     call->op,
			     call->count,
			     call->root };
	uint64_t digest = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		digest = hash_word(digest + words[i] + 1);
	return (uint32_t)digest;
}

void group_submit(struct group *group, struct collective_op *op)
{
	op->signature = sign(group, &op->schedule.call);
	list_append(&group->ops, &op->entry);
	group->op_count++;
	advance(&group->task);
}

void group_start(struct group *group, struct collective_op *join)
{
	list_init(&group->ops);
	task_init(&group->task, advance);
	group->notice_hook.done = notice_arrived;
	group->straggler = NO_MEMBER;
	join->is_join = true;
	join_sequence_probe(group);
	group_submit(group, join);
}

void group_restart(struct group *group)
{
	group->restarting = true;
	cancel_receives(group);
	wake(group);
}

bool group_close(struct group *group)
{
	group->closed = true;
	if (group->op_count)
		note_failure(group, -FI_ECANCELED, group->rank_map.self);
	advance(&group->task);
	if (group->error)
		return false;
	group_stop(group);
	return !group->notice_posted;
}

void group_stop(struct group *group)
{
	group->stopped = true;
	cancel_receives(group);
}

void group_destroy(struct group *group)
{
	assert(!group->transfers_pending && !group->probes_pending);
	task_cancel(&group->task);
	list_remove(&group->joining_entry);
	list_for_each_safe(&group->ops, struct collective_op, op, entry)
		collective_op_free(op);
	rank_map_destroy(&group->rank_map);
	free(group);
}
