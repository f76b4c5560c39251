/* Recalling the offers that a target has left lying. */
#include "protocol/session/recall.h"

#include "protocol/session/channel.h"
#include "protocol/session/direct.h"
#include "protocol/session/transmit.h"

/* A target that polls answers in a small part of this, and a direct access takes a tenth. */
#define ANSWER_TIME (20 * MICROSECOND)
/* The same for the next piece of a reply, where a wrong guess wastes more. */
#define REPLY_TIME (300 * MICROSECOND)
/* While nothing moves, the pause between looks grows to this. */
#define LONGEST_PAUSE (100 * MILLISECOND)
/* Reading the clock on every pass would delay the answers of a target that polls. */
#define PASSES_PER_LOOK 8

static void watch(struct channel *channel)
{
	struct channel_state *state = state_of(channel);
	struct recaller *recaller = &state->transport->recaller;

	if (!list_empty(&state->stall.entry))
		return;
	state->stall.since = 0;
	list_append(&recaller->channels, &state->stall.entry);
	if (list_empty(&recaller->poller.entry))
		worker_add_poller(state->transport->worker, &recaller->poller);
}

void recall_watch(struct op *op)
{
	op->offered = true;
	state_of(op->channel)->stall.offers++;
	watch(op->channel);
}

void recall_forget(struct op *op)
{
	struct stall *stall = &state_of(op->channel)->stall;

	op->offered = false;
	stall->offers--;
	stall->since = 0;
}

void recall_retry_later(struct channel *channel)
{
	struct channel_state *state = state_of(channel);

	if (list_empty(&state->stall.entry) || !state->stall.since)
		state->transport->recaller.next_look = 0;
	state->stall.retries = true;
	watch(channel);
}

/* Whether the target cannot have carried out anything of ours that must follow the read. */
static bool may_repeat(const struct op *op)
{
	const unsigned int writes =
		GATE_BIT(GATE_WRITE) | GATE_BIT(GATE_LONG_WRITE) | GATE_BIT(GATE_ATOMIC);

	return op->gate == GATE_LONG_READ ||
	       (op->gate == GATE_READ && !(op->peer->gates & writes) &&
		op->messages == channel_messages_sent(op->channel));
}

/* Reports a read, which then stays only to drop what is left of its reply, as a cancelled one does.
 */
static void end_early(struct op *op)
{
	struct channel *channel = op->channel;

	/* The reply pins the target's region until it has ended. */
	if (op->gate == GATE_LONG_READ)
		transmit_control(channel, OP_RECALL, op->id, RECALL_READ, NULL, 0);
	op->count = 0;
	if (state_of(channel)->sink_op == op)
		state_of(channel)->sink.count = 0;
	recall_forget(op);
	gate_leave(op);
	op->gate = GATE_NONE;
	op_report_early(op);
}

static bool repeat(struct op *op)
{
	struct direct_request request;
	int result;

	direct_describe(op, &request);
	request.repeats = true;
	result = op->channel->ops->direct->access(op->channel, &op->zcopy, &request);
	if (!result)
		end_early(op);
	else if (result != -FI_EAGAIN)
		recall_forget(op);
	return !result;
}

/* Returns true if later operations need wait for this one no longer. */
static bool recall(struct op *op, uint64_t waited)
{
	struct channel *channel = op->channel;
	struct direct_request request;
	int result;

	/* The link has had no room for it, so it is planned anew. */
	if (op->stage == STAGE_FIRST) {
		op_requeue(op);
		return true;
	}
	if (direct_awaits_message(op, channel, op->ticket))
		return false;
	direct_describe(op, &request);
	result = channel->ops->direct->recall(channel, op->ticket, &op->zcopy, &request);
	if (result == LINK_DECLINED)
		recall_forget(op);
	else if (result == -FI_EALREADY)
		return waited >= REPLY_TIME && may_repeat(op) && repeat(op);
	if (result == LINK_DECLINED || result == -FI_EAGAIN)
		return false;
	direct_end(op, result);
	return true;
}

/* Goes through the operations in the order of their starts, and lets none pass one that stays. */
static void recall_offers(struct channel *channel, uint64_t waited)
{
	unsigned int ahead = 0;

	list_for_each_safe(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (op->offered && op->cancelled)
			recall_forget(op);
		if (!op->offered || (ahead & gates_before_direct(op, channel)) ||
		    !recall(op, waited))
			ahead |= GATE_BIT(op->gate);
	}
}

static void look_at(struct channel *channel, uint64_t now)
{
	struct stall *stall = &state_of(channel)->stall;
	uint64_t waited;

	/* A piece of a long payload, which may be a reply, shows that the peer has polled. */
	if (stall->sink_offset != state_of(channel)->sink.offset)
		stall->since = 0;
	stall->sink_offset = state_of(channel)->sink.offset;
	if (stall->since && now - stall->since >= ANSWER_TIME && stall->offers)
		recall_offers(channel, now - stall->since);
	/* Set first, so that recall_retry_later() does not take the retry for a new wait. */
	if (!stall->since)
		stall->since = now;
	stall->retries = false;
	transmit_pump(channel);
	if (!stall->since)
		stall->since = now;
	waited = now - stall->since;
	if (!stall->retries && waited < ANSWER_TIME)
		stall->due = stall->since + ANSWER_TIME;
	else
		stall->due = now + min_size(waited / 2, LONGEST_PAUSE);
}

static void look(struct recaller *recaller, uint64_t now)
{
	uint64_t next = NEVER;

	list_for_each_safe(&recaller->channels, struct channel_state, state, stall.entry) {
		struct stall *stall = &state->stall;

		if (state->phase == PHASE_DOWN || (!stall->offers && !stall->retries)) {
			list_remove(&stall->entry);
			continue;
		}
		if (!stall->since || now >= stall->due)
			look_at(channel_at(stall, stall), now);
		next = min_size(next, stall->due);
	}
	/* An answer may end a long pause at any time. */
	recaller->next_look = min_size(next, now + ANSWER_TIME);
}

static struct worker *worker_of(struct poller *poller)
{
	return container_of(poller, struct transport, recaller.poller)->worker;
}

static int look_if_due(struct recaller *recaller)
{
	const struct transport *transport = container_of(recaller, struct transport, recaller);
	uint64_t now = transport->worker->clock();
	size_t requests = transport->ops.requests;

	if (now < recaller->next_look)
		return 0;
	look(recaller, now);
	if (list_empty(&recaller->channels))
		recall_stop(recaller);
	return transport->ops.requests != requests;
}

/* The countdown stays at 1 for a program that polls seldom, so that one skips no pass. */
static int poll_stalls(struct poller *poller)
{
	if (worker_of(poller)->countdown % PASSES_PER_LOOK != 1)
		return 0;
	return look_if_due(container_of(poller, struct recaller, poller));
}

static bool arm(struct poller *poller)
{
	struct recaller *recaller = container_of(poller, struct recaller, poller);
	struct worker *worker = worker_of(poller);
	uint64_t now = worker->clock(), next = NEVER;

	list_for_each(&recaller->channels, struct channel_state, state, stall.entry) {
		struct stall *stall = &state->stall;

		if (!stall->offers && !stall->retries)
			continue;
		if (!stall->since) {
			stall->since = now;
			stall->due = now + ANSWER_TIME;
		}
		next = min_size(next, stall->due);
	}
	if (next == NEVER) {
		timer_stop(&recaller->alarm);
		return true;
	}
	recaller->next_look = min_size(recaller->next_look, next);
	timer_start(worker, &recaller->alarm, next > now ? next - now : 0);
	return true;
}

static void wake(struct timer *timer)
{
	look_if_due(container_of(timer, struct recaller, alarm));
}

void recall_init(struct recaller *recaller)
{
	recaller->poller.poll = poll_stalls;
	recaller->poller.arm = arm;
	list_init(&recaller->poller.entry);
	list_init(&recaller->channels);
	timer_init(&recaller->alarm, wake);
}

void recall_stop(struct recaller *recaller)
{
	worker_remove_poller(&recaller->poller);
	timer_stop(&recaller->alarm);
}
