/*
 * Numbering joins. A notice's CQ data is the join's number, with RENUMBERED if that number takes
 * the place of one that was sent before.
 */
#include "extension/tally.h"

#include <stdlib.h>

#include "protocol/transfer/request.h"

#define RENUMBERED (UINT64_C(1) << 63)

static uint64_t group_id(const struct tally *tally, uint64_t number)
{
	return hash_word(tally->digest + number);
}

/* Notices use the id of a join whose number is never reached. */
static uint64_t notice_tag(const struct tally *tally, size_t member)
{
	return group_tag(group_id(tally, UINT64_MAX), member);
}

static size_t next_member(const struct lineup *lineup)
{
	return (lineup->self + 1) % lineup->count;
}

void tally_notify(struct group *group, size_t member)
{
	if (member == next_member(&group->lineup))
		group_notify(group, member, notice_tag(group->tally, member),
			     group->number | (group->renumbered ? RENUMBERED : 0));
}

static void number_join(struct tally *tally, struct group *group, bool renumbered)
{
	group->number = tally->joins++;
	group->renumbered = renumbered;
	group->id = group_id(tally, group->number);
	if (tally->self != LINEUP_NONE)
		tally_notify(group, next_member(&group->lineup));
}

/* Gives `number` to the oldest join that can still succeed, or else to the next. */
static void catch_up(struct tally *tally, uint64_t number)
{
	bool first = true;

	list_for_each_safe(&tally->joining, struct group, group, tally_entry) {
		if (group->error)
			list_remove(&group->tally_entry);
	}
	if (number <= (list_empty(&tally->joining)
			       ? tally->joins
			       : list_first(&tally->joining, struct group, tally_entry)->number))
		return;
	tally->joins = number;
	list_for_each(&tally->joining, struct group, group, tally_entry) {
		number_join(tally, group, first);
		group_restart(group);
		first = false;
	}
}

static void heard(struct completion_hook *hook, struct endpoint *endpoint,
		  const struct fi_cq_err_entry *result)
{
	struct tally *tally = container_of(hook, struct tally, listener);

	tally->listening = false;
	if (!result || result->err)
		return;
	tally->notice = result->data;
	tally->has_notice = true;
	task_schedule(endpoint->worker, &tally->task);
}

static void read_notice(struct tally *tally)
{
	uint64_t number = tally->notice & ~RENUMBERED;

	tally->has_notice = false;
	if (!tally->confirmed && (number > tally->expected || (tally->notice & RENUMBERED)))
		catch_up(tally, number);
	tally->expected = number + 1;
}

/* Reads all the notices that have come. If the receive cannot be posted, the next join tries. */
static void listen_for_notices(struct task *task)
{
	struct tally *tally = container_of(task, struct tally, task);

	while (!tally->listening && tally->self != LINEUP_NONE) {
		struct request request = { .flags = FI_COLLECTIVE | FI_RECV | COMPLETE_BY_HOOK,
					   .context = &tally->listener,
					   .address = FI_ADDR_UNSPEC,
					   .tag = notice_tag(tally, tally->self) };

		if (tally->has_notice)
			read_notice(tally);
		tally->listening = true;
		if (request_start(tally->context, &request)) {
			tally->listening = false;
			break;
		}
	}
}

struct tally *tally_new(struct context *context, const struct lineup *lineup)
{
	struct tally *tally = calloc(1, sizeof(*tally));

	if (!tally)
		return NULL;
	tally->context = context;
	tally->digest = lineup->digest;
	tally->self = lineup->self;
	tally->listener.done = heard;
	list_init(&tally->joining);
	task_init(&tally->task, listen_for_notices);
	return tally;
}

void tally_start_group(struct tally *tally, struct group *group, struct job *join)
{
	listen_for_notices(&tally->task);
	group->tally = tally;
	list_append(&tally->joining, &group->tally_entry);
	number_join(tally, group, false);
	group_start(group, join);
}

bool tally_holds(const struct group *group)
{
	return !group->tally->confirmed && group->tally->joining.next != &group->tally_entry;
}

void tally_end_join(struct group *group)
{
	struct tally *tally = group->tally;

	list_remove(&group->tally_entry);
	if (tally->confirmed)
		return;
	tally->confirmed = !group->error;
	list_for_each(&tally->joining, struct group, next, tally_entry) {
		if (tally_holds(next))
			break;
		task_schedule(tally->context->endpoint.worker, &next->task);
	}
}

void tally_stop(struct tally *tally)
{
	receive_cancel(&tally->context->endpoint, tally->context->queue, &tally->listener);
	task_cancel(&tally->task);
}
