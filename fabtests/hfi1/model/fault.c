/*
 * Decides when a fault strikes, and plays the ones that stop an adapter.
 *
 * A fault with a period of N first strikes after exactly N packets, and from then on at random
 * intervals of N to 2N, so that it cannot fall into step with a sender's retransmissions.
 */
#include "model.h"

#define FREEZE_TIME (2 * MILLISECOND)
#define DOWN_TIME (30 * MILLISECOND)

bool fault_chance(enum event fault)
{
	if (host.rate[fault] <= 0 || (double)(host_random() % 1000000) >= host.rate[fault] * 10000)
		return false;
	host_note(fault);
	return true;
}

static bool fault_due(enum event fault)
{
	uint64_t period = (uint64_t)host.rate[fault];

	if (!period || --host.countdown[fault])
		return false;
	host.countdown[fault] = period + host_random() % period;
	host_note(fault);
	return true;
}

void fault_publish_status(unsigned unit)
{
	const struct unit *state = &host.units[unit];

	for (struct context *context = NULL; (context = next_context(context));) {
		_Atomic uint64_t *status = region_words(context, REGION_STATUS);

		if (context->unit != unit)
			continue;
		status[0] = HFI1_STATUS_INITTED | HFI1_STATUS_CHIP_PRESENT |
			    (state->failed ? HFI1_STATUS_HWERROR : 0);
		status[1] = state->down ? 0 : HFI1_STATUS_IB_CONF | HFI1_STATUS_IB_READY;
	}
}

/* As in the driver, the event words are the only sign: no credit is written, and nobody wakes. */
static void freeze(unsigned unit, uint64_t events)
{
	host.units[unit].frozen_until = clock_now() + FREEZE_TIME;
	fault_publish_status(unit);
	for (struct context *context = NULL; (context = next_context(context));) {
		if (context->unit != unit)
			continue;
		context->halted = context->frozen = true;
		context->receiving = false;
		sdma_abort(context);
		*region_words(context, REGION_EVENTS) |= HFI1_EVENT_FROZEN | events;
	}
}

/* Called after each packet that a context sends. */
void fault_count_packet(struct context *context)
{
	struct unit *unit = &host.units[context->unit];

	if (fault_due(EVENT_HALT))
		send_halt(context);
	if (fault_due(EVENT_FREEZE))
		freeze(context->unit, 0);
	if (fault_due(EVENT_LINK_DOWN)) {
		unit->down = true;
		unit->down_until = clock_now() + DOWN_TIME;
		freeze(context->unit, HFI1_EVENT_LINKDOWN);
	}
	if (fault_due(EVENT_NEW_LID)) {
		unit->renumbered = !unit->renumbered;
		freeze(context->unit, HFI1_EVENT_LINKDOWN | HFI1_EVENT_LID_CHANGE);
	}
	if (fault_due(EVENT_FAILURE)) {
		unit->failed = true;
		freeze(context->unit, 0);
	}
}

void fault_step(void)
{
	for (unsigned unit = 0; unit < MAX_UNITS; unit++) {
		if (host.units[unit].down && clock_now() >= host.units[unit].down_until) {
			host.units[unit].down = false;
			fault_publish_status(unit);
		}
	}
}
