/*
 * Running plans, and failing together.
 *
 * A message's tag names the group and the member that it is for, and its lowest bits are the
 * flags below. Its CQ data has a member's number in the upper half: the sender, or for an alarm the
 * culprit. The lower half is the call's signature, or for an alarm the error.
 */
#include "extension/group.h"

#include <stdio.h>
#include <stdlib.h>

#include "extension/tally.h"
#include "object/error_data.h"
#include "object/offer.h"
#include "protocol/transfer/request.h"

#define ALARM 1
/*
 * Marks what a member sends once its join has succeeded. Nobody takes that until their own has: a
 * member's replacement starts with the id of the old, broken group, and must not hear its alarms.
 * It also keeps a join's message that was sent twice from being taken for data.
 */
#define AFTER_JOIN 2
#define TAG_SHIFT 2
#define NUMBER_SHIFT 32

struct job *job_new(const struct call *call, uint64_t flags, void *context)
{
	struct job *job = calloc(1, sizeof(*job));

	if (!job)
		return NULL;
	list_init(&job->entry);
	job->flags = flags;
	job->context = context;
	if (!plan_make(&job->plan, call))
		return job;
	job_free(job);
	return NULL;
}

void job_free(struct job *job)
{
	list_remove(&job->entry);
	plan_free(&job->plan);
	free(job);
}

static struct job *current_job(const struct group *group)
{
	return list_empty(&group->jobs) ? NULL : list_first(&group->jobs, struct job, entry);
}

static size_t partner_of(const struct group *group, const struct job *job, const struct step *step)
{
	return job->is_join ? step->partner : group->lineup.numbers[step->partner];
}

/* Endpoints that share a receive context may be members of one group, hence the number. */
uint64_t group_tag(uint64_t id, size_t number)
{
	return (id + number) << TAG_SHIFT;
}

static void wake(struct group *group)
{
	task_schedule(group->context->endpoint.worker, &group->task);
}

static void note_failure(struct group *group, int error, size_t culprit)
{
	if (group->error)
		return;
	group->error = error;
	group->culprit = culprit;
}

/* NULL if its address has left the AV. */
static struct peer *peer_of(struct group *group, size_t number)
{
	struct peer *peer;
	size_t context;

	if (transport_route(group->context->transport, group->lineup.members[number].address, &peer,
			    &context))
		return NULL;
	/* It has joined, so a refused connection means that it is gone, not that it is late. */
	peer->was_up |= group->joined;
	return peer;
}

static void landed(struct completion_hook *hook, struct endpoint *endpoint,
		   const struct fi_cq_err_entry *result)
{
	struct flight *flight = container_of(hook, struct flight, hook);
	struct group *group = flight->group;
	int error = result ? -result->err : -FI_ECANCELED;

	if (error == -FI_ETRUNC || (!error && (result->flags & FI_RECV) &&
				    (uint32_t)result->data != current_job(group)->signature))
		error = -FI_EINVAL;
	flight->must_retry =
		flight->may_retry && (error == -FI_ECONNRESET || error == -FI_ECONNREFUSED);
	if (error && !flight->must_retry && !group->restarting)
		note_failure(group, error, flight->partner);
	if (--group->flights_pending == 0 || error)
		wake(group);
}

/* Only a connection tells of a death, and one that was lost may have taken messages with it. */
static void watch_sender(struct group *group, struct peer *peer)
{
	if (group->joined && peer->lost_at > group->joined_at)
		receive_fail_collective(peer, -FI_ECONNRESET);
	else
		peer_connect(peer);
}

static void launch(struct group *group, const struct job *job, struct flight *flight)
{
	const struct lineup *lineup = &group->lineup;
	const struct step *step = flight->step;
	size_t partner = flight->partner, pending = group->flights_pending++;
	bool sends = step->kind == STEP_SEND;
	struct peer *peer = peer_of(group, partner);
	struct buffer buffer = plan_buffer(&job->plan, sends ? step->from : step->to, step->length);
	struct request request = {
		.flags = FI_COLLECTIVE | COMPLETE_BY_HOOK |
			 (sends ? FI_SEND | FI_REMOTE_CQ_DATA : FI_RECV) |
			 (sends && job->is_join ? FI_DELIVERY_COMPLETE : 0),
		.context = &flight->hook,
		.address = lineup->members[partner].address,
		.tag = group_tag(group->id, sends ? partner : lineup->self) |
		       (job->is_join ? 0 : AFTER_JOIN),
		.data = (uint64_t)lineup->self << NUMBER_SHIFT | job->signature,
		.iov = &(struct iovec){ buffer.address, buffer.length },
		.descriptors = buffer.region ? (void *[]){ (void *)buffer.region } : NULL,
		.count = 1,
		.length = step->length,
	};
	int error;

	error = peer ? request_start(group->context, &request) : -FI_EADDRNOTAVAIL;
	if (error) {
		group->flights_pending--;
		note_failure(group, error, partner);
	} else if (!sends && group->flights_pending > pending) {
		watch_sender(group, peer);
	}
}

static void start_step(struct group *group, const struct job *job, const struct step *step)
{
	struct flight *flight = &group->flights[group->flights_used++];

	assert(group->flights_used <= PLAN_WINDOW);
	*flight = (struct flight){ .hook = { landed },
				   .group = group,
				   .partner = partner_of(group, job, step),
				   .step = step,
				   .may_retry = job->is_join };
	launch(group, job, flight);
}

/*
 * A join may find a connection to a member's predecessor, whose death was not known here yet. So
 * its sends wait for delivery, and each transfer gets a second try, which makes a new connection.
 */
static void retry_flights(struct group *group, const struct job *job)
{
	for (size_t i = 0; i < group->flights_used && !group->error; i++) {
		struct flight *flight = &group->flights[i];

		if (!flight->must_retry)
			continue;
		flight->may_retry = flight->must_retry = false;
		if (flight->step->kind == STEP_SEND)
			tally_notify(group, flight->partner);
		launch(group, job, flight);
	}
}

static bool must_retry(const struct group *group)
{
	for (size_t i = 0; i < group->flights_used; i++) {
		if (group->flights[i].must_retry)
			return true;
	}
	return false;
}

/* Takes all the steps that it can. Returns true at the end of the plan. */
static bool run(struct group *group, struct job *job)
{
	for (; job->next_step < job->plan.count && !group->error; job->next_step++) {
		const struct step *step = &job->plan.steps[job->next_step];

		if (step->kind == STEP_SEND || step->kind == STEP_RECEIVE) {
			start_step(group, job, step);
			continue;
		}
		while (job->is_join && !group->error && must_retry(group))
			retry_flights(group, job);
		if (group->flights_pending)
			return false;
		group->flights_used = 0;
		plan_compute(&job->plan, step);
	}
	return !group->error;
}

static void ignore_outcome(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
}

void group_notify(struct group *group, size_t number, uint64_t tag, uint64_t data)
{
	static const struct completion_hook unheeded = { ignore_outcome };

	if (number == group->lineup.self || !peer_of(group, number))
		return;
	request_start(group->context,
		      &(struct request){ .flags = FI_COLLECTIVE | FI_SEND | FI_REMOTE_CQ_DATA |
						  COMPLETE_BY_HOOK,
					 .context = (void *)&unheeded,
					 .address = group->lineup.members[number].address,
					 .tag = tag,
					 .data = data });
}

static void send_alarm(struct group *group, size_t number)
{
	group_notify(group, number,
		     group_tag(group->id, number) | ALARM | (group->joined ? AFTER_JOIN : 0),
		     (uint64_t)group->culprit << NUMBER_SHIFT | (uint32_t)-group->error);
}

static void alarm_once(struct group *group, size_t number)
{
	struct member *member = &group->lineup.members[number];

	if (!member->alarmed)
		send_alarm(group, number);
	member->alarmed = true;
}

static void cancel_receives(struct group *group)
{
	struct context *context = group->context;

	for (size_t i = 0; i < group->flights_used; i++)
		receive_cancel(&context->endpoint, context->queue, &group->flights[i].hook);
	receive_cancel(&context->endpoint, context->queue, &group->listener);
}

/*
 * Alarms spread by powers of two in both directions, which gets them around the dead. Members that
 * have finished and left pass nothing on, so those that wait for this one are told directly.
 */
static void raise_alarm(struct group *group)
{
	const struct job *job = current_job(group);
	size_t self = group->lineup.self, count = group->lineup.count;

	group->alarmed = true;
	cancel_receives(group);
	for (size_t distance = 1; distance < count; distance *= 2) {
		alarm_once(group, (self + distance) % count);
		alarm_once(group, (self + count - distance) % count);
	}
	for (size_t i = 0; job && i < job->plan.count; i++) {
		if (job->plan.steps[i].kind == STEP_SEND)
			alarm_once(group, partner_of(group, job, &job->plan.steps[i]));
	}
}

static void heard(struct completion_hook *hook, struct endpoint *endpoint,
		  const struct fi_cq_err_entry *result)
{
	struct group *group = container_of(hook, struct group, listener);
	size_t number;

	group->listening = false;
	wake(group);
	if (!result || !(result->flags & FI_REMOTE_CQ_DATA))
		return;
	number = min_size(result->data >> NUMBER_SHIFT, group->lineup.count - 1);
	if (result->tag & ALARM)
		note_failure(group, wire_error((uint32_t)result->data), number);
	else
		group->straggler = number;
}

static void listen_for_alarm(struct group *group)
{
	int error;

	group->listening = true;
	error = request_start(
		group->context,
		&(struct request){ .flags = FI_COLLECTIVE | FI_RECV | COMPLETE_BY_HOOK,
				   .context = &group->listener,
				   .address = FI_ADDR_UNSPEC,
				   .tag = group_tag(group->id, group->lineup.self) | ALARM,
				   .ignore = (group->joined || group->alarmed ? AFTER_JOIN : 0) |
					     (group->alarmed ? ALARM : 0) });
	if (error)
		note_failure(group, error, group->lineup.self);
}

/* Returns the size of the sentence, with its terminator. */
static size_t explain(struct group *group, const struct job *job, char *text, size_t size)
{
	const struct peer *peer = peer_of(group, group->culprit);
	const char *why = fi_strerror(-group->error);
	char name[ADDRESS_MAX];
	int length;

	if (group->error == -FI_EINVAL)
		why = job->is_join ? "the members' sets are in different orders"
				   : "the members called different collectives, or with different "
				     "counts, datatypes, operations or roots";
	else if (group->error == -FI_ECANCELED)
		why = "it closed the group with a call unfinished";
	length = snprintf(text, size, "the group broke at rank %u (%s): %s",
			  group->lineup.members[group->culprit].rank,
			  peer ? peer_describe(peer, name, sizeof(name)) : "removed from the AV",
			  why);
	return min_size((size_t)length + 1, size);
}

static void report(struct group *group, const struct job *job)
{
	struct endpoint *endpoint = &group->context->endpoint;
	struct fi_cq_err_entry result = { .op_context = job->context,
					  .flags = FI_COLLECTIVE | FI_SEND,
					  .err = -group->error,
					  .src_addr = FI_ADDR_NOTAVAIL };
	char text[OFFER_ERROR_DATA_SIZE];

	if (group->error) {
		result.prov_errno = result.err | ERROR_HAS_TEXT;
		result.err_data = text;
		result.err_data_size = explain(group, job, text, sizeof(text));
		result.src_addr = group->lineup.members[group->culprit].address;
	}
	if (!job->is_join)
		endpoint_report(endpoint, job->flags, &result);
	else if (!group->error)
		eq_write_event(endpoint->eq, FI_JOIN_COMPLETE, &group->fid.fid, job->context, 0);
	else if (!group->closed)
		eq_write_error(endpoint->eq,
			       &(struct fi_eq_err_entry){
				       &group->fid.fid, job->context, result.src_addr, result.err,
				       result.prov_errno, text, result.err_data_size });
}

static void end_join(struct group *group)
{
	struct context *context = group->context;

	group->joined = !group->error;
	group->joined_at = context->endpoint.worker->clock();
	tally_end_join(group);
	/* The listener is posted again, for the alarms of members that have joined too. */
	if (group->joined)
		receive_cancel(&context->endpoint, context->queue, &group->listener);
}

static void finish(struct group *group, struct job *job)
{
	if (job->is_join)
		end_join(group);
	group->job_count--;
	report(group, job);
	job_free(job);
}

static void advance(struct task *task)
{
	struct group *group = container_of(task, struct group, task);
	struct job *job;

	if (group->stopped || (!group->error && tally_holds(group)))
		return;
	if (group->restarting && !group->error) {
		if (group->flights_pending)
			return;
		group->restarting = false;
		group->flights_used = 0;
		current_job(group)->next_step = 0;
	}
	if (!group->listening && !group->error && group->lineup.self != LINEUP_NONE)
		listen_for_alarm(group);
	while ((job = current_job(group)) && run(group, job))
		finish(group, job);
	if (group->error && !group->alarmed)
		raise_alarm(group);
	while (group->error && (group->straggler != LINEUP_NONE || !group->listening)) {
		if (group->straggler != LINEUP_NONE)
			send_alarm(group, group->straggler);
		group->straggler = LINEUP_NONE;
		if (!group->listening)
			listen_for_alarm(group);
	}
	/* The application gets its buffers back only when no transfer can touch them. */
	while (group->error && !group->flights_pending && (job = current_job(group)))
		finish(group, job);
}

/* A digest of all on which the members must agree. */
static uint32_t sign(struct group *group, const struct call *call)
{
	uint64_t words[] = { group->sequence++, group->lineup.order, call->kind, call->datatype,
			     call->op,		call->count,	     call->root };
	uint64_t digest = 0;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		digest = hash_word(digest + words[i] + 1);
	return (uint32_t)digest;
}

void group_submit(struct group *group, struct job *job)
{
	job->signature = sign(group, &job->plan.call);
	list_append(&group->jobs, &job->entry);
	group->job_count++;
	advance(&group->task);
}

void group_start(struct group *group, struct job *join)
{
	list_init(&group->jobs);
	task_init(&group->task, advance);
	group->listener.done = heard;
	group->straggler = LINEUP_NONE;
	join->is_join = true;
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
	if (group->job_count)
		note_failure(group, -FI_ECANCELED, group->lineup.self);
	advance(&group->task);
	if (group->error)
		return false;
	group_stop(group);
	return !group->listening;
}

void group_stop(struct group *group)
{
	group->stopped = true;
	cancel_receives(group);
}

void group_destroy(struct group *group)
{
	assert(!group->flights_pending);
	task_cancel(&group->task);
	list_remove(&group->tally_entry);
	list_for_each_safe(&group->jobs, struct job, job, entry)
		job_free(job);
	lineup_destroy(&group->lineup);
	free(group);
}
