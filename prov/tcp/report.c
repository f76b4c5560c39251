/*
 * Reports are the link's own frames. One says how much of the peer's stream has been read, so that
 * the peer can free it. They travel with other frames where they can. They count as part of the
 * stream, but are not themselves reported.
 */
#include "tcp/channel.h"

#define REPORT_DELAY (100 * MILLISECOND)
#define FIRST_REPORT 1024

void tcp_report(struct tcp_channel *channel, uint64_t flags)
{
	bool asks = channel->must_ask || (flags & TCP_REPORT_ASKS);
	char *bytes;

	if (channel->phase >= TCP_PHASE_BROKEN)
		return;
	bytes = tcp_output_append(&channel->output, sizeof(struct tcp_header), 0);
	if (!bytes) {
		tcp_channel_break(channel, -FI_ENOMEM);
		return;
	}
	tcp_put_header(bytes, TCP_REPORT, channel->taken, flags | (asks ? TCP_REPORT_ASKS : 0));
	channel->reported = channel->taken;
	channel->must_ask = channel->must_report = false;
	list_remove(&channel->unreported_entry);
	if (asks)
		channel->asked = channel->output.end;
}

void tcp_take_report(struct tcp_channel *channel, uint64_t position, uint64_t flags)
{
	struct tcp_output *output = &channel->output;

	if (position > output->written) {
		link_channel_down(&channel->base, -FI_EPROTO);
		return;
	}
	/* After a resumption, old reports come again. */
	if (position > output->confirmed)
		tcp_output_confirm(output, position);
	if (flags & TCP_REPORT_ASKS)
		channel->must_report = true;
	if (flags & TCP_REPORT_PARKS)
		channel->parked_at = channel->taken;
	if (channel->refused_size && channel->phase < TCP_PHASE_BROKEN)
		tcp_measure_window(channel);
}

void tcp_schedule_report(struct tcp_channel *channel)
{
	struct tcp_poller *poller = channel->poller;

	if (channel->phase >= TCP_PHASE_BROKEN || channel->taken == channel->reported)
		return;
	list_append(&poller->unreported, &channel->unreported_entry);
	if (!timer_running(&poller->report_timer))
		timer_start(poller->worker, &poller->report_timer, REPORT_DELAY);
}

void tcp_report_timer_expired(struct timer *timer)
{
	struct tcp_poller *poller = container_of(timer, struct tcp_poller, report_timer);

	list_for_each_safe(&poller->unreported, struct tcp_channel, channel, unreported_entry) {
		/* A peer that is still sending will ask when it needs a report. */
		if (channel->taken != channel->taken_at_timer) {
			channel->taken_at_timer = channel->taken;
			continue;
		}
		list_remove(&channel->unreported_entry);
		/* The peer keeps too little of a short stream to be worth waking. */
		if (channel->taken >= FIRST_REPORT) {
			tcp_report(channel, 0);
			tcp_flush(channel);
		}
	}
	if (!list_empty(&poller->unreported))
		timer_start(poller->worker, timer, REPORT_DELAY);
}
