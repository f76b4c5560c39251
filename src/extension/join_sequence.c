/*
 * Numbering joins. A notice's CQ data is the join's number, with RENUMBERED if that number takes
 * the place of one that was sent before. Or it is PROBE, which the receiver ignores.
 */
#include "extension/join_sequence.h"

#include <stdlib.h>

#include "protocol/transfer/request.h"

#define RENUMBERED (UINT64_C(1) << 63)
#define PROBE UINT64_MAX

static uint64_t group_id(const struct join_sequence *sequence, uint64_t number)
{
	return hash_word(sequence->digest + number);
}

/* Notices are tagged as for join number UINT64_MAX, which no real join reaches. */
static uint64_t notice_tag(const struct join_sequence *sequence, size_t member)
{
	return group_tag(group_id(sequence, UINT64_MAX), member);
}

static size_t next_member(const struct rank_map *rank_map)
{
	return (rank_map->self + 1) % rank_map->count;
}

void join_sequence_send_notices(struct join_sequence *sequence)
{
	list_for_each(&sequence->joining, struct group, group, joining_entry) {
		if (group->notice_due && !group->error) {
			size_t member = next_member(&group->rank_map);

			group->notice_due = false;
			group_notify(group, member, notice_tag(sequence, member),
				     group->number | (group->renumbered ? RENUMBERED : 0));
		}
		if (group->probing_next)
			break;
	}
}

void join_sequence_notify(struct group *group, size_t member)
{
	if (member != next_member(&group->rank_map))
		return;
	group->notice_due = true;
	join_sequence_send_notices(group->sequence);
}

static void probe_done(struct completion_hook *hook, struct endpoint *endpoint,
		       const struct fi_cq_err_entry *result)
{
	struct group *group = container_of(hook, struct group, probe_hook);

	group->probes_pending--;
	task_schedule(group->context->endpoint.worker, &group->task);
}

static void probe_of_next_done(struct completion_hook *hook, struct endpoint *endpoint,
			       const struct fi_cq_err_entry *result)
{
	struct group *group = container_of(hook, struct group, next_probe_hook);

	group->probing_next = false;
	/* If the probe has failed, so has the notice that went before it. */
	group->notice_due |= result && result->err;
	probe_done(&group->probe_hook, endpoint, result);
}

static void probe(struct group *group, size_t member)
{
	bool is_next = member == next_member(&group->rank_map);
	struct request request = {
		.flags = FI_COLLECTIVE | FI_SEND | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE |
			 COMPLETE_BY_HOOK,
		.context = is_next ? &group->next_probe_hook : &group->probe_hook,
		.address = group->rank_map.members[member].address,
		.tag = notice_tag(group->sequence, member),
		.data = PROBE,
	};
	struct completion_hook *hook = request.context;

	group->probes_pending++;
	group->probing_next |= is_next;
	if (request_start(group->context, &request))
		hook->done(hook, &group->context->endpoint, NULL);
}

void join_sequence_probe(struct group *group)
{
	const struct rank_map *rank_map = &group->rank_map;

	group->probe_hook.done = probe_done;
	group->next_probe_hook.done = probe_of_next_done;
	for (size_t member = 0; rank_map->self != NO_MEMBER && member < rank_map->count; member++) {
		if (member != rank_map->self &&
		    transport_has_channel(group->context->transport,
					  rank_map->members[member].address))
			probe(group, member);
	}
}

static void number_join(struct join_sequence *sequence, struct group *group, bool renumbered)
{
	group->number = sequence->joins++;
	group->renumbered = renumbered;
	group->id = group_id(sequence, group->number);
	if (sequence->self != NO_MEMBER)
		join_sequence_notify(group, next_member(&group->rank_map));
}

/* Gives `number` to the oldest join that can still succeed, or else to the next new join. */
static void catch_up(struct join_sequence *sequence, uint64_t number)
{
	bool first = true;

	list_for_each_safe(&sequence->joining, struct group, group, joining_entry) {
		if (group->error)
			list_remove(&group->joining_entry);
	}
	if (number <=
	    (list_empty(&sequence->joining)
		     ? sequence->joins
		     : list_first(&sequence->joining, struct group, joining_entry)->number))
		return;
	sequence->joins = number;
	list_for_each(&sequence->joining, struct group, group, joining_entry) {
		number_join(sequence, group, first);
		group_restart(group);
		first = false;
	}
}

static void notice_arrived(struct completion_hook *hook, struct endpoint *endpoint,
			   const struct fi_cq_err_entry *result)
{
	struct join_sequence *sequence = container_of(hook, struct join_sequence, notice_hook);

	sequence->notice_posted = false;
	if (!result || result->err)
		return;
	sequence->notice = result->data;
	sequence->has_notice = result->data != PROBE;
	task_schedule(endpoint->worker, &sequence->task);
}

static void read_notice(struct join_sequence *sequence)
{
	uint64_t number = sequence->notice & ~RENUMBERED;

	sequence->has_notice = false;
	if (!sequence->confirmed &&
	    (number > sequence->expected || (sequence->notice & RENUMBERED)))
		catch_up(sequence, number);
	sequence->expected = number + 1;
}

/* Reads all the notices that have come. If the receive cannot be posted, the next join tries. */
static void read_notices(struct task *task)
{
	struct join_sequence *sequence = container_of(task, struct join_sequence, task);

	while (!sequence->notice_posted && sequence->self != NO_MEMBER) {
		struct request request = { .flags = FI_COLLECTIVE | FI_RECV | COMPLETE_BY_HOOK,
					   .context = &sequence->notice_hook,
					   .address = FI_ADDR_UNSPEC,
					   .tag = notice_tag(sequence, sequence->self) };

		if (sequence->has_notice)
			read_notice(sequence);
		sequence->notice_posted = true;
		if (request_start(sequence->context, &request)) {
			sequence->notice_posted = false;
			break;
		}
	}
}

struct join_sequence *join_sequence_new(struct context *context, const struct rank_map *rank_map)
{
	struct join_sequence *sequence = calloc(1, sizeof(*sequence));

	if (!sequence)
		return NULL;
	sequence->context = context;
	sequence->digest = rank_map->digest;
	sequence->self = rank_map->self;
	sequence->notice_hook.done = notice_arrived;
	list_init(&sequence->joining);
	task_init(&sequence->task, read_notices);
	return sequence;
}

void join_sequence_start_group(struct join_sequence *sequence, struct group *group,
			       struct collective_op *join)
{
	read_notices(&sequence->task);
	group->sequence = sequence;
	list_append(&sequence->joining, &group->joining_entry);
	number_join(sequence, group, false);
	group_start(group, join);
}

bool join_sequence_blocks(const struct group *group)
{
	return !group->sequence->confirmed &&
	       group->sequence->joining.next != &group->joining_entry;
}

void join_sequence_end_join(struct group *group)
{
	struct join_sequence *sequence = group->sequence;

	list_remove(&group->joining_entry);
	if (sequence->confirmed)
		return;
	sequence->confirmed = !group->error;
	list_for_each(&sequence->joining, struct group, next, joining_entry) {
		if (join_sequence_blocks(next))
			break;
		task_schedule(sequence->context->endpoint.worker, &next->task);
	}
}

void join_sequence_stop(struct join_sequence *sequence)
{
	receive_cancel(&sequence->context->endpoint, sequence->context->queue,
		       &sequence->notice_hook);
	task_cancel(&sequence->task);
}
